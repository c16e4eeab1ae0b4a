"""Learns which parts of a reference's final state are generated (ids, times, random values) by running it again."""

import itertools
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .._util.values import Tokens, is_number, same, split_pointer
from ..environments.nodes import ARRAYS
from ..environments.state import State
from ..trace import Call
from .generated import (
    Leaf,
    Place,
    differing_words,
    has_digit,
    is_composite_key,
    is_distinctive,
    leaves_of,
    name_words,
    names_collection,
    paired_leaves,
    parts_of,
    place_of,
    spans_in,
    text_of,
    words_in,
)
from .lineage import lineage
from .times import Period, is_now, readings

OTHER_WORDS = " in other words"  # added to free text, to see where it ends up
# While a reference runs through an app, these stand in for the words of its model and of a simulated user.
SCRIPTED_TEXT, SCRIPTED_OPENING, SCRIPTED_CONSENT = "Done as scripted", "Hello as scripted", "Yes, I confirm."
SCRIPTED = re.compile("|".join(map(re.escape, (SCRIPTED_TEXT, SCRIPTED_OPENING, SCRIPTED_CONSENT))), re.IGNORECASE)
WHOLE = 0  # the position of a blank that is not one word, but all of a value

_PREFIX = re.compile(r".*[A-Za-z0-9][-_]|[A-Z]+(?=\d+$)")
_DATE_STAMP = re.compile(r"(?<!\d)20\d\d(?:[01]\d(?:[0-3]\d(?:[-_T]?\d{4}(?:\d\d)?(?!\d))?)?|(?=[-_]))")
_POSITIONS = frozenset().union(*map(name_words, ("position", "index", "before", "after", "front", "top")))
_COUNTERS = frozenset().union(*map(name_words, ("id", "next", "last", "seq", "sequence", "counter", "serial")))
_DIGESTS = frozenset().union(
    *map(name_words, ("hash", "hashed", "digest", "salt", "password", "pw", "pwd", "signature", "encrypted", "cipher"))
)
# Lists whose order is what they are for. The order of a queue of messages or jobs is that of independent actions.
_ORDERED = re.compile(
    r"(play|wait|waiting|set)_?list$|(?<![a-z])(queue|stack|ranking|itinerary|route|agenda|lineup|up_?next"
    r"|steps|stops|legs|stages|tracks|instructions|chapters|slides|(sort|running|play|batting|turn)_?order)$"
)
_OUTBOX = re.compile(r"mail|sms|message|notif|event|job|task|hook|out(box|going|bound)")
_HOLDS_ORDERED = re.compile(r"(play|wait|waiting|set)_?lists?$|(?<![a-z])(queues|rankings|itineraries)$")
_ITEMS = frozenset({"items", "entries", "songs", "videos", "people", "names"})
_ENOUGH_DRAWS = 6
_DRAWS_PER_OPTION = 5  # with as many, an option that was never drawn is unlikely
_MAX_STEP = 100  # from one value of a counter to the next; ids further apart are random


class Blank(NamedTuple):
    """A part of a value that is compared by kind. An `id` must also be the same wherever it stands.

    `time` was seen to follow the clock. `date` may: it stood still, and no argument gave it.
    """

    kind: Literal["id", "time", "date", "stamp", "chance", "free"]
    before: str = ""
    after: str = ""
    collection: str = ""  # of an id that is a number, and so not unique in the whole state


class Id(NamedTuple):
    """What is known of a generated id: its fixed prefix, and whether it comes from a counter."""

    prefix: str = ""
    is_counted: bool = False  # it has the next number, so that only the order of creation changes it


Blanks = dict[int, Blank]  # by position among a value's parts


@dataclass(slots=True)
class Variation:
    """The parts of a goal state that may differ in a correct attempt."""

    period: Period
    blanks: dict[tuple[Place, str], Blanks] = field(default_factory=dict)  # of each value, by its place and its text
    ids: dict[tuple[str, str], Id] = field(default_factory=dict)  # by collection and word
    unlinked: set[tuple[str, str]] = field(default_factory=set)  # ids given more than once, as to lines of orders
    written_by: dict[str, int] = field(default_factory=dict)  # the call that wrote each `date`, range or option
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of random numbers that were often drawn
    options: dict[str, set[str]] = field(default_factory=dict)  # of random choices among a few values
    appended: dict[Tokens, dict[int, int]] = field(default_factory=dict)  # by list and index, the call that added it
    opaque: set[int] = field(default_factory=set)  # calls whose arguments a random value hides, as a salted hash does
    read_clock: set[int] = field(default_factory=set)  # calls whose tools may read the real clock

    def __bool__(self) -> bool:
        """Free text alone needs no matching of rows."""
        return bool(self.appended) or any(
            blank.kind != "free" for blanks in self.blanks.values() for blank in blanks.values()
        )

    def blanks_of(self, leaf: Leaf) -> Blanks:
        return self.blanks.get((leaf.place, leaf.text), {})


def undated(word: str) -> str:
    return _DATE_STAMP.sub("#", word)


def skeleton(word: str) -> str:
    return re.sub(r"\d+", "#", word)


def distance(first: str, second: str) -> float:
    """Between the last numbers of two words that differ in numbers alone."""
    if skeleton(first) != skeleton(second) or not has_digit(first):
        return float("inf")
    one, other = (int(re.findall(r"\d{1,18}", word)[-1]) for word in (first, second))
    return abs(one - other)


class VariationLearner:
    """Compares further runs of a reference's calls with the first run, whose values the result describes."""

    def __init__(self, start: State, goal: State, calls: Sequence[Call], period: Period) -> None:
        self._start, self._goal, self._calls = start, goal, calls
        self._leaves = [
            [leaf for change in call.changes or () for leaf in leaves_of(change) if not self._is_index(leaf)]
            for call in calls
        ]
        self._again: dict[tuple[int, Leaf], list[Any]] = defaultdict(list)
        self._runs = 1
        self._differed_from: dict[tuple[int, Leaf], int] = {}  # the first run with another value
        self._shifted: dict[tuple[int, Leaf], list[tuple[Leaf, Call]]] = defaultdict(list)
        self._by_number: dict[str, dict[str, set[str]]] = {}  # an id's collections, and what it became in each
        self._last_shift: tuple[int, Any, dict[Leaf, Any]] = (-1, None, {})
        self._counting: set[tuple[int, Leaf]] = set()  # numbers that move when the same call is made twice
        self._made_by: dict[tuple[str, str], int] = {}  # the call that first gave each id
        self._homes: dict[tuple[str, str], Tokens] = {}
        self._referred_to: dict[tuple[str, str], bool] = {}  # by collection and field
        self._found = Variation(period)

    def _is_index(self, leaf: Leaf) -> bool:
        return leaf.is_key and isinstance(self._goal.node(leaf.path), ARRAYS)

    def repeated(self, calls: Sequence[Call]) -> None:
        """Add a run of the same calls in a new session. What differs is random, a time, or free text."""
        for at, call in enumerate(calls):
            for one, other in paired_leaves(self._calls[at], call) if call.changes != self._calls[at].changes else ():
                if not same(one.value, other.value):
                    self._again[at, one].append(other.value)
                    self._differed_from.setdefault((at, one), self._runs)
        self._runs += 1

    def shifted(self, at: int, call: Call) -> None:
        """Add one call, made after a different number of creations. What differs may come from a counter."""
        values = {}
        for one, other in paired_leaves(self._calls[at], call):
            values[one] = other.value
            if not same(one.value, other.value):
                self._shifted[at, one].append((other, call))
        *previous, before = self._last_shift
        if previous == [at, call.arguments]:
            self._counting |= {(at, leaf) for leaf in before.keys() & values if before[leaf] != values[leaf]}
        self._last_shift = at, call.arguments, values

    def may_count(self) -> list[int]:
        """The calls that wrote a new number which could come from a counter."""
        numbered = {
            at: [
                leaf
                for leaf in leaves
                if leaf.is_fresh and has_digit(leaf.text) and (at, leaf) not in self._again and not readings(leaf.text)
            ]
            for at, leaves in enumerate(self._leaves)
        }
        found = [at for at, leaves in numbered.items() if leaves]
        has_ids = any(leaf.looks_like_id and len(leaf.text) < 32 for at in found for leaf in numbered[at])
        return found if has_ids or len(found) > 1 else []

    def free_text(self) -> frozenset[tuple[Place, str]]:
        return frozenset((leaf.place, leaf.text) for (_, leaf), seen in self._again.items() if _is_free(leaf, seen))

    def variation(self) -> Variation:
        found, chosen = self._found, words_in([call.arguments for call in self._calls])
        for at, leaves in enumerate(self._leaves):
            given, known = words_in(self._calls[at].arguments), len(found.ids)
            # A row's own id comes first, then other ids, and then the texts that may hold them.
            for leaf in sorted(leaves, key=lambda leaf: (not leaf.is_own_id, len(leaf.path), len(leaf.text))):
                if blanks := self._blanks(at, leaf, given, chosen):
                    found.blanks.setdefault((leaf.place, leaf.text), {}).update(blanks)
                    self._note_options(at, leaf)
            if len(found.ids) > known:
                self._note_counters(at)
            made = {word for _, word in itertools.islice(reversed(found.ids), len(found.ids) - known)}
            self._made_by |= dict.fromkeys(itertools.islice(reversed(found.ids), len(found.ids) - known), at)
            if given and (self._is_opaque(at, made) or self._hashes_an_argument(at, given)):
                found.opaque.add(at)
        self._note_appended()
        return found

    def _is_opaque(self, at: int, new_ids: set[str]) -> bool:
        """Whether a call leaves a random value and, times aside, nothing else: no sign of its arguments."""
        values = [leaf for leaf in self._leaves[at] if not (leaf.is_key or readings(leaf.text))]
        return bool(values) and all(
            (at, leaf) in self._again
            and not leaf.looks_like_id
            and (leaf.text in new_ids or any(each.kind == "chance" for each in self._found.blanks_of(leaf).values()))
            for leaf in values
        )

    def _hashes_an_argument(self, at: int, given: set[str]) -> bool:
        """Whether a call stores a salted hash or the like, and an argument that shows nowhere else may be in it."""
        leaves = self._leaves[at]
        hashed = [leaf for leaf in leaves if (at, leaf) in self._again and name_words(leaf.names[-1]) & _DIGESTS]
        is_hash = any(is_distinctive(word) and not readings(word) for leaf in hashed for word in words_in(leaf.value))
        return is_hash and not given <= words_in([[leaf.value, *leaf.path] for leaf in leaves])

    def _note_options(self, at: int, leaf: Leaf) -> None:
        """An argument may decide what a tool chooses from, such as the team whose member gets a ticket."""
        again = self._again.get((at, leaf), [])
        options = {leaf.text, *map(text_of, again)}
        # A time or a counter never comes back to its first value.
        came_back = again and len(again) < self._runs - self._differed_from[at, leaf]
        if came_back and len(options) * _DRAWS_PER_OPTION <= self._runs and not _is_free(leaf, again):
            self._found.options.setdefault(leaf.text, set()).update(options)
            self._found.written_by[leaf.text] = at

    def _blanks(self, at: int, leaf: Leaf, given: set[str], chosen: set[str]) -> Blanks:
        again, parts = self._again.get((at, leaf), []), parts_of(leaf.value)
        if _is_free(leaf, again):
            return {WHOLE: Blank("free")}
        if not leaf.is_key and SCRIPTED.search(leaf.text):
            shifted = [other.value for other, _ in self._shifted.get((at, leaf), ())]
            return {WHOLE: _around_scripted_text([leaf.value, *again, *shifted])}
        if leaf.is_key and "," in leaf.text and is_composite_key(leaf.text, self._goal.node((*leaf.path, leaf.text))):
            return {WHOLE: Blank("chance")} if again or (at, leaf) in self._shifted else {}
        differences = [differing_words(leaf.value, value) for value in again]
        if None in differences:
            return {WHOLE: _between_common_ends([leaf.value, *again])}
        shifts = [
            (differing_words(leaf.value, other.value) or {}, other, call)
            for other, call in self._shifted.get((at, leaf), ())
        ]
        blanks: Blanks = {}
        for position in range(1, len(parts), 2):
            word = parts[position]
            others = [each[position][1] for each in differences if each and position in each]
            moved = [(each[position][1], other.is_fresh) for each, other, _ in shifts if position in each]
            blank = None
            # Digits that could be a Unix time may as well be a random number, or an id.
            is_other_number = word.isdecimal() and (
                ("", word) in self._found.ids
                or (leaf.looks_like_id and bool(others or moved))
                or not all(readings(new) and new[:5] == word[:5] for new in others)
            )
            if readings(word) and not is_other_number:
                blank = self._time(at, word, bool(others), chosen)
            elif not others and self._is_only_counted(at, leaf, word):
                continue
            elif has_digit(word) or others or moved or is_distinctive(word) or ("", word) in self._found.ids:
                blank = self._known_id(at, leaf, word, {*others, *(new for new, _ in moved)}, given)
                if blank is None and (others or moved):
                    blank = self._new_id(at, leaf, word, others, [new for new, is_fresh in moved if is_fresh], given)
                if blank is None and others:
                    blank = Blank("chance")
                    self._note_range(at, leaf.value, again)
                elif blank is None and word not in chosen and time.strftime("%Y%m%d") in word:
                    blank = Blank("stamp")
            if blank:
                blanks[position] = blank
        return blanks

    def _is_only_counted(self, at: int, leaf: Leaf, word: str) -> bool:
        """Whether a value is compared as it is, though it may move with an id, as `rank = len(rows) + 1` does."""
        if leaf.is_rank:
            return not is_distinctive(word)
        if leaf.looks_like_id or not (word == leaf.text and word.isdecimal()) or leaf.path[-1].isdigit():
            return False
        # Beside its row's own id, and counted like it.
        return (
            (at, leaf) in self._counting
            and not self._acts_as_id(at, leaf)
            and any(
                each.is_own_id and not each.is_key and each.path[:-1] == leaf.path[:-1] for each in self._leaves[at]
            )
        )

    def _acts_as_id(self, at: int, leaf: Leaf) -> bool:
        """Whether a number whose name does not say so is in its row's key, names the row, or is referred to."""
        name = leaf.names[-1]
        if names_collection(name, leaf.collection) or any("," in token for token in leaf.path[-2:-1]):
            return True

        if (leaf.collection, name) not in self._referred_to:
            leaves = [each for leaves in self._leaves for each in leaves if not each.is_key]
            column = {each.text for each in leaves if (each.collection, each.names[-1]) == (leaf.collection, name)}
            uses = [(each.names[-1], each.value) for each in leaves if each.collection != leaf.collection]
            uses += [each for call in self._calls[at + 1 :] for each in call.arguments.items()]
            self._referred_to[leaf.collection, name] = any(
                (names_collection(other, name) or names_collection(other, leaf.collection)) and column & words_in(value)
                for other, value in uses
            )
        return self._referred_to[leaf.collection, name]

    def _note_range(self, at: int, value: Any, others: list[Any]) -> None:
        """Record a range for a random number: wide, but not so wide that an argument plus noise goes unchecked."""
        if len(others) >= _ENOUGH_DRAWS and all(map(is_number, drawn := [value, *others])):
            margin = 3 * (max(drawn) - min(drawn))
            self._found.ranges[text_of(value)] = min(drawn) - margin, max(drawn) + margin
            self._found.written_by[text_of(value)] = at

    def _time(self, at: int, word: str, varies: bool, chosen: set[str]) -> Blank | None:
        if word in chosen:
            return None
        if varies or is_now(word, self._found.period):
            return Blank("time")
        self._found.written_by[word] = at
        return Blank("date")

    def _known_id(self, at: int, leaf: Leaf, word: str, became: set[str], given: set[str]) -> Blank | None:
        for before, span, after in spans_in(word):
            if ("", span) in self._found.ids and (became or not span.isdecimal()):
                if before + after and leaf.is_own_id and span not in given and became:
                    continue  # the id of a child, made from its parent's and a number of its own
                self._note_home(leaf, "", span, given)
                return Blank("id", before, after)
            # A number is an id only if it moved when that id did.
            moved = {new.removeprefix(before).removesuffix(after) for new in became}
            options = [name for name, news in self._by_number.get(span, {}).items() if news & moved]
            if span == leaf.text and not leaf.is_own_id and (at, leaf) in self._counting:
                options = self._counters_among(at, leaf, options)
            named = [name for name in options if names_collection(leaf.names[-1], name)]
            if leaf.is_own_id and word.isdecimal() and not named:
                options = [name for name in options if name == leaf.collection or (leaf.is_key and span in given)]
            elif options and not named and not before + after:
                named = [name for name in options if names_collection(leaf.text, name)]
            if options := named or options:
                self._note_home(leaf, options[0], span, given)
                return Blank("id", before, after, options[0])
        return None

    def _counters_among(self, at: int, leaf: Leaf, collections: list[str]) -> list[str]:
        """A number that counts its tool's calls is no link to another tool's row, which a repeat would leave alone.

        If an earlier call gave it too, it is counted within each parent, as the lines of an order are.
        """
        if (own := (f"{leaf.collection} {leaf.names[-1]}", leaf.text)) in self._made_by and self._made_by[own] != at:
            self._found.unlinked.add(own)
            return [own[0]]
        tool = self._calls[at].tool
        return [name for name in collections if self._calls[self._made_by.get((name, leaf.text), at)].tool == tool]

    def _new_id(
        self, at: int, leaf: Leaf, word: str, others: list[str], moved: list[str], given: set[str]
    ) -> Blank | None:
        step = min((distance(word, new) for new in others or moved), default=float("inf"))
        is_numeric = all(map(str.isdecimal, (word, *others))) and not is_distinctive(word)
        if others:
            is_id = leaf.looks_like_id or is_distinctive(word)
        elif not (moved and leaf.is_fresh) or (word in given and not is_numeric) or "." in word:
            is_id = False
        elif step <= _MAX_STEP:
            is_id = leaf.looks_like_id or not word.lstrip("-").isdecimal()
            is_id = is_id or (step == 1 and self._acts_as_id(at, leaf))
        else:  # from a seeded source, such as that of a ToolContext
            is_alike = skeleton(word) == skeleton(moved[0]) or len(word) == len(moved[0])
            is_id = is_alike and (leaf.looks_like_id or (is_distinctive(word) and not word.isdecimal()))
        if not is_id:
            return None
        collection = leaf.collection + ("" if self._names_row(leaf) else f" {leaf.names[-1]}") if is_numeric else ""
        prefixes = [found[0] if (found := _PREFIX.match(undated(each))) else "" for each in (word, *others, *moved)]
        prefix = "".join(_common_start(prefixes))
        if len(set(prefixes)) > 1:
            prefix = prefix[: max(prefix.rfind("-"), prefix.rfind("_")) + 1]
        self._found.ids[collection, word] = Id(prefix, not others and step <= _MAX_STEP)
        if is_numeric:
            self._by_number.setdefault(word, {}).setdefault(collection, set()).update(others, moved)
        self._note_home(leaf, collection, word, given)
        return Blank("id", collection=collection)

    def _names_row(self, leaf: Leaf) -> bool:
        """A `number` in a composite key names its row only within the parent."""
        return leaf.looks_like_id and (leaf.is_own_id or not any("," in token for token in leaf.path[-2:-1]))

    def _note_home(self, leaf: Leaf, collection: str, word: str, given: set[str]) -> None:
        """One id in two collections of the same name is counted within each parent."""
        if leaf.is_own_id and (word not in given or word.isdecimal()):
            named = [at for at, token in enumerate(leaf.path) if token == leaf.collection]
            home = leaf.path[: named[-1]] if named else ()
            if self._homes.setdefault((leaf.collection, word), home) != home:
                self._found.unlinked.add((collection, word))

    def _note_counters(self, at: int) -> None:
        """A stored `next_id` moves with the ids that it gives."""
        for change in self._calls[at].changes or ():
            path = split_pointer(change.path)
            is_step = type(change.after) is int and is_number(change.before) and change.after == change.before + 1
            if is_step and any(name_words(token) & _COUNTERS for token in path):
                self._found.blanks[place_of(path), str(change.after)] = {1: Blank("chance")}

    def _note_appended(self) -> None:
        """The lists that several calls added to, each at an end, and whose order no call chose."""
        adding = defaultdict(set)
        for at, call in enumerate(self._calls):
            for change in call.changes or ():
                adding[place_of(split_pointer(change.path)[:1])].add(at)
        if all(len(calls) < 2 for calls in adding.values()) and not isinstance(self._goal.root, ARRAYS):
            return
        is_placed = [any(name_words(name) & _POSITIONS for name in call.arguments) for call in self._calls]
        given = [value for call in self._calls for value in call.arguments.values() if isinstance(value, list)]
        for path, node in lineage(self._start, self._calls).lists():
            added = {at: row.added_by for at, row in enumerate(node.rows or ()) if row.added_by is not None}
            calls = set(added.values())
            if len(calls) > 1 and not (node.is_arranged or _is_ordered(path) or any(is_placed[at] for at in calls)):
                rows = self._goal.get(path) if given else None
                if not any(same(rows, value) for value in given):
                    self._found.appended[path] = added


def _is_ordered(path: Tokens) -> bool:
    """Whether a list's name says that its order matters: `playlist`, `queues/billing` or `playlists/p1/songs`."""
    names = ["", "", "", *(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", token).lower() for token in path)]
    if _OUTBOX.search(names[-1]):
        return False
    holders = names[-3:-1] if names[-1] in _ITEMS else names[-2:-1]
    return bool(_ORDERED.search(names[-1]) or any(map(_HOLDS_ORDERED.search, holders)))


def _is_free(leaf: Leaf, seen: Iterable[Any]) -> bool:
    return not leaf.is_key and any(isinstance(value, str) and OTHER_WORDS in value for value in seen)


def _common_start(texts: Iterable[Sequence[str]]) -> list[str]:
    return [each[0] for each in itertools.takewhile(lambda each: len(set(each)) == 1, zip(*texts, strict=False))]


def _around_scripted_text(values: Sequence[Any]) -> Blank:
    """An attempt has other words. The app's own text before and after them is compared, unless it varies too."""
    pieces = [SCRIPTED.split(text_of(value)) for value in values]
    ends = [{each[at] for each in pieces} for at in (0, -1)]
    is_fixed = [len(end) == 1 and not any(map(readings, words_in(list(end)))) for end in ends]
    return Blank("chance", *(min(end) if fixed else "" for end, fixed in zip(ends, is_fixed, strict=True)))


def _between_common_ends(values: Sequence[Any]) -> Blank:
    parts = [parts_of(value) for value in values]
    start = len(_common_start(parts))
    end = _common_start([each[start:][::-1] for each in parts])[::-1]
    ends = "".join(parts[0][:start]), "".join(end)
    # Ends with digits may hold a time that has not moved yet, and punctuation alone may be part of what is random.
    return Blank("chance", *(text if re.search(r"\w", text) and not has_digit(text) else "" for text in ends))
