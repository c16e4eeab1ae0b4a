"""Finds the values that a call generates, such as ids, by comparing two runs of it, and maps them to new ones."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .._util.values import MARKERS, Tokens, normalise_numbers, scalars, split_pointer
from ..trace import Call, Change
from .times import ISO_DATE, TIME, readings

_PADDED_BASE64 = r"(?<![\w+/-])(?:[a-z]+_)?(?:[A-Za-z\d+/]{4}){2,64}[A-Za-z\d+/]{2}[A-Za-z\d+/=]=(?![\w=])"
# Splitting a text gives its words at the odd positions, and what stands between them at the even ones.
_split = re.compile(rf"({TIME}|{_PADDED_BASE64}|\d+\.\d+(?![\w-])|(?:(?!{ISO_DATE})[\w-])+)", re.ASCII).split
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ID_WORDS = frozenset({"id", "uuid", "guid", "pk", "key", "ref", "reference", "number", "no", "num", "seq", "token"})
_LINK_WORDS = frozenset({"parent", "child", "source", "target", "from", "to", "of", "by", "on", "duplicate", "depend"})
_RANK_WORDS = frozenset(
    {"rank", "ranking", "position", "pos", "priority", "seat", "place", "slot", "step", "turn", "sort", "ordinal"}
    | {"queue", "waitlist", "track", "seed"}
)
_LONGEST_ID = 200

Place = tuple[Tokens, bool]  # a path without its numbers, and whether the keys there are meant, or the value


class Leaf(NamedTuple):
    """A scalar or a key that a change wrote. A key has the path of its container."""

    path: Tokens
    value: Any
    is_key: bool = False
    is_fresh: bool = True  # nothing stood there before

    @property
    def text(self) -> str:
        return text_of(self.value)

    @property
    def place(self) -> Place:
        return place_of(self.path, self.is_key)

    @property
    def names(self) -> list[str]:
        """The names on its path, without the keys of rows and the tags of types."""
        return ["", "", *(token for token in self.path if not (token.startswith("$") or has_digit(token)))]

    @property
    def is_own_id(self) -> bool:
        return self.is_key or self.names[-1].lower().strip("_") == "id"

    @property
    def looks_like_id(self) -> bool:
        return self.is_key or is_id_name(self.names[-1])

    @property
    def is_rank(self) -> bool:
        """Whether its name says that it is a place in an order, as `seat_number` does and `seat_id` does not."""
        words = name_words(self.names[-1])
        is_field = not (self.is_key or self.path[-1].isdigit()) if self.path else False
        return is_field and bool(words & _RANKS) and not words & _IDS - _NUMBERS

    @property
    def collection(self) -> str:
        """The name of the dict, list or table that its row is in."""
        return self.names[-1 if self.is_key else -2]


def place_of(path: Tokens, is_key: bool = False) -> Place:
    return tuple(token for token in path if not token.isdigit()), is_key


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else str(normalise_numbers(value))


def parts_of(value: Any) -> list[str]:
    return _split(value) if isinstance(value, str) else ["", text_of(value), ""]


def words_in(value: Any) -> set[str]:
    return {word for each in scalars(value) for word in parts_of(each)[1::2]}


@lru_cache(maxsize=256)
def _distinctive_words(reply: str | None) -> frozenset[str]:
    """Kept, since replays meet the same long replies again and again."""
    return frozenset(filter(is_distinctive, words_in(reply)))


def has_digit(word: str) -> bool:
    return any(map(str.isdigit, word))


def is_distinctive(word: str) -> bool:
    """Whether it is unlikely to stand anywhere else by coincidence."""
    return "." not in word and (len(word) >= 16 or (len(word) >= 6 and has_digit(word)))


@lru_cache(maxsize=1024)
def name_words(name: str) -> frozenset[str]:
    """Singular and plural come out alike: `ticketId` and `tickets` share a word."""
    return frozenset(re.sub(r"(?<=..)(ies|es|s|e|y)$", "", word.lower()) for word in _NAME_WORD.findall(name))


_IDS, _LINKS, _RANKS, _NUMBERS = (
    frozenset().union(*map(name_words, words))
    for words in (_ID_WORDS, _LINK_WORDS, _RANK_WORDS, ("number", "no", "num", "seq"))
)


def is_id_name(name: str) -> bool:
    return bool(name_words(name) & _IDS)


def names_collection(name: str, collection: str) -> bool:
    return bool(name_words(name) & name_words(collection) - _IDS - _LINKS)


def spans_in(word: str) -> Iterator[tuple[str, str, str]]:
    """The word, and then each run of its pieces with what stands around it: `ticket-T1` holds `T1`."""
    yield "", word, ""
    if len(word) <= _LONGEST_ID and (cuts := [at for at, letter in enumerate(word) if letter in "-_"]):
        for start in (0, *(at + 1 for at in cuts)):
            for end in (len(word), *reversed(cuts)):
                if 0 < end - start < len(word):
                    yield word[:start], word[start:end], word[end:]


def is_composite_key(key: str, row: Any) -> bool:
    """Whether a key only repeats several of its row's columns, as `7,2` does for line 2 of order 7."""
    return "," in key and isinstance(row, dict) and set(key.split(",")) <= set(map(text_of, row.values()))


def leaves_of(change: Change) -> list[Leaf]:
    path = split_pointer(change.path)
    if change.op == "remove" or MARKERS.intersection(path):
        return []
    own_key = [Leaf(path[:-1], path[-1], True)] if change.op == "add" and path else []
    return own_key + list(_leaves(change.after, path, change.before in (None, "")))


def _leaves(value: Any, path: Tokens, is_fresh: bool) -> Iterator[Leaf]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in MARKERS:
                yield Leaf(path, key, True, is_fresh)
                yield from _leaves(item, (*path, key), is_fresh)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, (*path, str(index)), is_fresh)
    else:
        yield Leaf(path, value, False, is_fresh)


def paired_leaves(first: Call, second: Call) -> list[tuple[Leaf, Leaf]]:
    """What two runs of a call wrote, side by side."""
    runs = [[leaves_of(change) for change in call.changes or ()] for call in (first, second)]
    tokens = set.intersection(*({token for row in run for leaf in row for token in leaf.path} for run in runs))
    words = set.intersection(*(words_in([leaf.value for row in run for leaf in row]) for run in runs))

    def column(leaf: Leaf) -> Place:
        return tuple(token if token in tokens and not token.isdigit() else "*" for token in leaf.path), leaf.is_key

    def content(row: list[Leaf]) -> list[tuple[Place, list[str]]]:
        return [(column(leaf), sorted(words_in(leaf.value) & words)) for leaf in row if not leaf.is_key]

    columns: dict[Place, tuple[list[Leaf], list[Leaf]]] = defaultdict(lambda: ([], []))
    for side, run in enumerate(runs):
        # A table may list new rows by their random keys.
        for row in sorted(run, key=content):
            for leaf in row:
                columns[column(leaf)][side].append(leaf)
    pairs: list[tuple[Leaf, Leaf]] = []
    for sides in columns.values():
        if len(sides[0]) != len(sides[1]):  # as where only the first call makes a container
            sides = (
                [leaf for leaf in sides[0] if has_digit(leaf.text)],
                [leaf for leaf in sides[1] if has_digit(leaf.text)],
            )
        if len(sides[0]) == len(sides[1]):
            pairs += zip(*sides, strict=True)
    return pairs


def differing_words(first: Any, second: Any) -> dict[int, tuple[str, str]] | None:
    """By position. None if the two differ in more than words."""
    if type(first) is type(second) is str and first.count('"') != second.count('"'):  # spares splitting long replies
        return None
    one, other = parts_of(first), parts_of(second)
    if one[::2] != other[::2]:
        return None
    return {at: (one[at], other[at]) for at in range(1, len(one), 2) if one[at] != other[at]}


def passes_on_ids(calls: Sequence[Call]) -> bool:
    """Whether an argument may be something that an earlier call generated."""
    made: set[str] = set()
    for call in calls:
        given = words_in(call.arguments)
        if made and any(span in made for word in given for _, span, _ in spans_in(word)):
            return True
        leaves = [leaf for change in call.changes or () for leaf in leaves_of(change) if leaf.is_fresh]
        made |= words_in([leaf.value for leaf in leaves if leaf.looks_like_id])
        written = filter(is_distinctive, words_in([leaf.value for leaf in leaves]))
        made |= _distinctive_words(call.result).union(written) - given
    return False


class Renaming:
    """The ids of one run, and what they are in another. An agent would have passed on those that it was told.

    A small number is an id only where a name says so. `start` has the names at the top of the state: `customer_id`
    means a customer if there are `customers`, whichever ticket has the same number.
    """

    def __init__(self, start: Iterable[str] = ()) -> None:
        self._collections = list(start)
        self._words: dict[str, str] = {}
        self._numbers: dict[str, dict[str, str]] = {}  # by number, and then by collection

    def __bool__(self) -> bool:
        return bool(self._words or self._numbers)

    def add(self, collection: str, old: str, new: str) -> None:
        if old.isdecimal() and not is_distinctive(old):
            self._numbers.setdefault(old, {})[collection] = new
        else:
            self._words[old] = new

    def learn(self, old: Call, new: Call, *, edited: bool = False) -> None:
        """Learn new ids from two runs of one call.

        If earlier calls were `edited`, replies may differ in more than ids.
        """
        has_not_run = old.result is None and not old.changes
        if has_not_run or ((edited or old.result == new.result) and old.changes == new.changes):
            return
        given = words_in(old.arguments)
        told = differing_words(old.result, new.result) if old.result != new.result else None
        in_reply = dict((told or {}).values())
        for one, other in paired_leaves(old, new) if old.changes != new.changes else ():
            if not (one.is_fresh and other.is_fresh) or one.value == other.value:
                continue
            for was, now in (differing_words(one.value, other.value) or {}).values():
                is_incidental = edited and not (one.is_own_id or (was in in_reply and was not in given))
                if is_incidental or (readings(was) and not one.looks_like_id):
                    continue
                if not was.isdecimal() or is_distinctive(was):
                    if was not in given and (one.looks_like_id or is_distinctive(was) or was in in_reply):
                        self.add("", was, in_reply.get(was, now))
                elif one.is_own_id:
                    if was in in_reply or not one.is_key:  # a key may be the index of a list
                        self.add(one.collection, was, now)
                elif was in in_reply and one.looks_like_id and was not in self._numbers:
                    self.add(one.collection, was, now)
                elif was in in_reply and was == one.text and not (edited or one.is_rank or was in self._numbers):
                    self.add(one.names[-1], was, now)  # followed only into arguments that are named like its field
        for was, now in () if edited else in_reply.items():
            if is_distinctive(was) and was not in given and not readings(was):
                self.add("", was, now)

    def applied(self, call: Call) -> Call:
        """A copy of the call, not yet run, with the new ids in its arguments."""
        return Call(call.tool, self.arguments(call.tool, call.arguments), call.id, call.actor, turn=call.turn)

    def arguments(self, tool: str, arguments: Any) -> Any:
        return self._renamed(arguments, "", tool) if self else arguments

    def text(self, text: str) -> str:
        parts = parts_of(text)
        parts[1::2] = map(self._word, parts[1::2])
        return "".join(parts)

    def path(self, path: Tokens) -> Tokens:
        return tuple(self._renamed(token, above, "") for above, token in zip(("", *path), path, strict=False))

    def _word(self, word: str) -> str:
        spans = (before + self._words[span] + after for before, span, after in spans_in(word) if span in self._words)
        return next(spans, word)

    def _renamed(self, value: Any, name: str, tool: str) -> Any:
        if isinstance(value, dict):
            return {key: self._renamed(item, key, tool) for key, item in value.items()}
        if isinstance(value, list):
            return [self._renamed(item, name, tool) for item in value]
        if type(value) not in (str, int):
            return value
        new = self._number(str(value), name, tool) if str(value) in self._numbers else self.text(str(value))
        return int(new) if type(value) is int and new.removeprefix("-").isdecimal() else new

    def _number(self, number: str, name: str, tool: str) -> str:
        options, words = self._numbers[number], name_words(name)
        if words & {"count", "total", "max", "min"}:
            return number
        is_general = bool(words) and words <= _IDS | _LINKS  # such as `id` or `parent`; the tool's name may say of what
        for hint in (name, tool) if is_general else (name,):
            for collection, new in options.items():
                if names_collection(hint, collection):
                    return new
            if "parent" not in words and any(names_collection(hint, each) for each in self._collections):
                return number
        return next(iter(options.values())) if is_general or "id" in words else number
