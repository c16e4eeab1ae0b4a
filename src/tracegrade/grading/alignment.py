"""The goal in the terms of one attempt: with its generated ids, its times and its order of creation.

New rows and generated ids form a graph, once for the goal and once for the attempt. Nodes are paired by colour
refinement, in time linear in the rows. The goal is then rewritten and compared as any other, so a poor pairing can
fail an attempt but never pass one.
"""

import copy
import itertools
import math
import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import msgspec

from .._util.values import MISSING, SET, TAG, Tokens, is_number, is_typed, join_pointer, split_pointer
from ..environments.diff import Comparison, is_content_key
from ..environments.nodes import ARRAYS, OBJECTS, child, thaw
from ..environments.state import State
from ..suite.task import Task
from ..trace import Call, Change, Trace
from .answer_key import AnswerKey, renaming_for
from .generated import Renaming, is_composite_key, is_distinctive, parts_of, place_of, text_of, words_in
from .lineage import Touched, touched_by
from .matching import NO_INFO, call_key
from .solutions import Expected, LoadedSolution, Reference
from .times import DAY, Period, equally_far, readings
from .variation import WHOLE, Blank, Blanks, Variation, distance, skeleton, undated

# Limits on colour refinement, which stops once it separates no more rows. A chain takes a round for each link.
_MIN_ROUNDS, _MAX_VISITS = 6, 50_000
_MAX_NEAR_MISSES = 30  # in one container, that are compared each with each
_MAX_LOG_ENTRIES = 1000
_CLOCK_SLACK = 2  # seconds
_KEY = ("", "key")  # among a row's cells
_IS_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE).fullmatch


class _Cell(NamedTuple):
    """A value with generated parts (blanks), and the words that fill them."""

    value: Any
    blanks: Blanks
    words: dict[int, str]
    path: Tokens


@dataclass(eq=False, slots=True)
class _Node:
    """A new row, or a generated id. The rest of the state is one more row, the root."""

    slot: Tokens
    path: Tokens = ()
    value: Any = None
    parent: "_Node | None" = None
    place: Tokens = ()  # of its container, from the parent
    is_listed: bool = False
    content: set[Hashable] = field(default_factory=set)
    cells: dict[Tokens, _Cell] = field(default_factory=dict)
    children: list["_Node"] = field(default_factory=list)
    edges: list[tuple[Hashable, "_Node"]] = field(default_factory=list)
    colour: int = 0
    partner: "_Node | None" = None

    def link(self, label: Hashable, other: "_Node") -> None:
        self.edges.append(((label, 0), other))
        other.edges.append(((label, 1), self))


class _Templates:
    """The goal's values with their blanks left out, by slot: a path with `*` for each row."""

    def __init__(self) -> None:
        self._slots: dict[Tokens, dict[tuple[tuple[int, Blank], ...], set[Hashable]]] = defaultdict(dict)

    def add(self, slot: Tokens, value: Any, blanks: Blanks) -> None:
        self._slots[slot].setdefault(tuple(sorted(blanks.items())), set()).add(_cut(value, blanks)[0])

    def blanks_for(self, slot: Tokens, value: Any) -> Blanks:
        """Those of the closest template that fits. A whole value is the loosest blank, and an id the strictest."""
        shapes = self._slots.get(slot, {})
        for shape in sorted(shapes, key=lambda shape: sum(9 if at == WHOLE else 1 for at, _ in shape)):
            if _cut(value, dict(shape))[0] in shapes[shape]:
                return dict(shape)
        return {}


def _cut(value: Any, blanks: Blanks) -> tuple[Hashable, dict[int, str]]:
    """Split a value into its fixed text and the words in its blanks. The text is None if the blanks do not fit."""
    if not blanks:
        return (f"{value:.9g}" if isinstance(value, float) and value % 1 else text_of(value)), {}
    parts, words = [text_of(value)] if WHOLE in blanks else parts_of(value), {}
    for at, blank in blanks.items():
        if at >= len(parts) or not (parts[at].startswith(blank.before) and parts[at].endswith(blank.after)):
            return None, {}
        words[at] = parts[at].removeprefix(blank.before).removesuffix(blank.after)
        parts[at] = f"{blank.before}\0{blank.after}"
    return tuple(parts), words


class _Graph:
    """The rows and ids that a state adds to the start. The goal's graph has a `variation`, and fills the templates."""

    def __init__(
        self, start: State, state: State, comparison: Comparison, templates: _Templates, variation: Variation | None
    ) -> None:
        self._comparison, self._templates, self._variation = comparison, templates, variation
        self.root = _Node(())
        self.rows: list[_Node] = []
        self.ids: dict[tuple[str, str], _Node] = {}
        self._walk(self.root, (), (), (), start.root, state.root, touched_by(start.diff(state)))

    def _walk(
        self, row: _Node, at: Tokens, slot: Tokens, path: Tokens, old: Any, new: Any, touched: Touched | None
    ) -> None:
        if new is MISSING or self._comparison.ignores(path):
            return
        if isinstance(new, ARRAYS):
            for index in range(len(new)) if touched is None else sorted(map(int, touched)):
                if index < len(new):
                    self._row(row, at, slot, (*path, str(index)), new[index]).is_listed = True
        elif isinstance(new, OBJECTS):
            for key in new if touched is None else filter(new.__contains__, touched):
                before, value = child(old, key), new[key]
                if before is MISSING and (blanks := self._blanks(slot, path, key, value)):
                    self._fill(self._row(row, at, slot, (*path, key), value), _KEY, path, key, blanks)
                else:
                    below = None if touched is None else touched[key]
                    self._walk(row, (*at, key), (*slot, key), (*path, key), before, value, below)
        else:
            self._fill(row, at, path, new, self._blanks(slot, path, new))

    def _row(self, parent: _Node, at: Tokens, slot: Tokens, path: Tokens, value: Any) -> _Node:
        row = _Node((*slot, "*"), path, value, parent, at)
        self.rows.append(row)
        parent.children.append(row)
        if parent is not self.root:
            row.link(at, parent)
        self._walk(row, (), row.slot, path, MISSING, value, None)
        return row

    def _blanks(self, slot: Tokens, path: Tokens, value: Any, row: Any = MISSING) -> Blanks:
        """Of a value, or of the key of a `row`."""
        if row is not MISSING:
            if is_composite_key(value, row) or (isinstance(row, dict) and is_content_key(value, thaw(row))):
                return {WHOLE: Blank("chance")}
            slot = (*slot, *_KEY)
        if self._variation is None:
            return self._templates.blanks_for(slot, value)
        blanks = self._variation.blanks.get((place_of(path, row is not MISSING), text_of(value)), {})
        self._templates.add(slot, value, blanks)
        return blanks

    def _fill(self, row: _Node, at: Tokens, path: Tokens, value: Any, blanks: Blanks) -> None:
        rest, words = _cut(value, blanks)
        row.content.add((at, rest))
        if blanks:
            row.cells[at] = _Cell(value, blanks, words, path)
        for position, blank in blanks.items():
            if blank.kind == "id":
                name = blank.collection, words[position]
                node = self.ids.get(name) or self.ids.setdefault(name, _Node((blank.collection,), value=name))
                if row is self.root:
                    node.content.add((at, position))
                else:
                    row.link((at, position), node)


def _grouped(goal: Iterable[Any], made: Iterable[Any], key: Callable[[Any], Hashable]) -> list[tuple[deque[Any], ...]]:
    """The items of both sides that are alike."""
    groups: dict[Hashable, tuple[deque[Any], deque[Any]]] = defaultdict(lambda: (deque(), deque()))
    for side, items in enumerate((goal, made)):
        for item in items:
            groups[key(item)][side].append(item)
    return [group for group in groups.values() if all(group)]


def _pair_alike(goal: list[_Node], made: list[_Node]) -> None:
    """Pair the nodes whose content and links are the same."""
    nodes, count = goal + made, 0
    marks: list[Hashable] = [(node.slot, frozenset(node.content)) for node in nodes]
    for _ in range(max(_MIN_ROUNDS, _MAX_VISITS // (len(nodes) or 1))):
        colours: dict[Hashable, int] = {}
        for node, mark in zip(nodes, marks, strict=True):
            node.colour = colours.setdefault(mark, len(colours))
        if count == (count := len(colours)):
            break
        marks = [
            (node.colour, frozenset(Counter((label, other.colour) for label, other in node.edges).items()))
            for node in nodes
        ]
    seeds = _grouped(sorted(goal, key=_times_in), sorted(made, key=_times_in), lambda node: node.colour)
    for seed in sorted(seeds, key=lambda group: len(group[0])):
        # A choice is followed along its links before the next is made, so that look-alikes are not crossed.
        waiting = [seed]
        while waiting:
            for side in waiting[-1]:
                while side and side[0].partner:
                    side.popleft()
            if not all(waiting[-1]):
                waiting.pop()
                continue
            one, other = waiting[-1][0][0], waiting[-1][1][0]
            one.partner, other.partner = other, one
            linked = _grouped(one.edges, other.edges, lambda edge: (edge[0], edge[1].colour))
            for group in sorted(linked, key=lambda group: -len(group[0])):
                waiting.append(tuple(deque(sorted((node for _, node in side), key=_times_in)) for side in group))


def _pair_the_rest(goal: _Node, made: _Node) -> None:
    """Below two rows: those with the same content but other links, and then the near misses."""
    for key in (lambda row: (row.place, frozenset(row.content)), lambda row: row.place):
        sides = (sorted((row for row in side.children if not row.partner), key=_times_in) for side in (goal, made))
        for ones, others in _grouped(next(sides), next(sides), key):
            pairs = list(zip(ones, others, strict=False))
            if len(ones) * len(others) <= _MAX_NEAR_MISSES**2:
                pairs = sorted(itertools.product(ones, others), key=lambda pair: len(pair[0].content ^ pair[1].content))
            for one, other in pairs:
                if not (one.partner or other.partner):
                    one.partner, other.partner = other, one
    for row in goal.children:
        if row.partner:
            _pair_the_rest(row, row.partner)


def _times_in(row: _Node) -> list[float]:
    """Rows that differ in times alone are paired in the order of those."""
    cells = [row.cells[at] for at in sorted(row.cells)]
    words = [cell.words[at] for cell in cells for at, blank in cell.blanks.items() if blank.kind in ("time", "date")]
    # The furthest first: that is the one that an argument may have moved.
    return sorted((found[0].seconds for word in words if (found := readings(word))), reverse=True)


class _Alignment:
    """Pairs the goal's new rows and ids with an attempt's, and rewrites the goal to match."""

    def __init__(self, key: AnswerKey, variation: Variation, calls: Sequence[Call], period: Period) -> None:
        self._key, self._variation, self._period = key, variation, period
        self.doubt: str | None = None
        self._goal, comparison, templates = key.goal or key.start, key.grading.comparison, _Templates()
        self._calls = [call for call in calls if call.changes]
        final = key.start.apply(change for call in self._calls for change in call.changes or ())
        self._wanted = wanted = _Graph(key.start, self._goal, comparison, templates, variation)
        made = _Graph(key.start, final, comparison, templates, None)
        self._reach = len(self._calls) + len(wanted.ids) + len(made.ids)  # how far this attempt can move a counter
        if any(info.replies_vary for info in key.grading.tools.values()):  # an app takes ids for its own logs too
            self._reach += _MAX_LOG_ENTRIES
        wanted.root.partner = made.root
        _pair_alike([*wanted.rows, *wanted.ids.values()], [*made.rows, *made.ids.values()])
        _pair_the_rest(wanted.root, made.root)
        self._new_ids = self._pair_ids()
        self.names = renaming_for(key.start)
        for (collection, old), new in self._new_ids.items():
            self.names.add(collection, old, new)
        self._chosen = words_in([call.arguments for call in calls])
        self._copied, self._is_copy = self._compare_calls()

    def _pair_ids(self) -> dict[tuple[str, str], str]:
        """Pair ids one to one. A row's own id is paired first, so that a wrong link shows as a wrong link."""
        cells = [
            (at != _KEY and at[-1:] != ("id",), cell, row.partner.cells[at])
            for row in (*self._wanted.rows, self._wanted.root)
            for at, cell in row.cells.items()
            if row.partner and at in row.partner.cells
        ]
        new: dict[tuple[str, str], str] = {}
        old: dict[tuple[str, str], str] = {}
        for _, cell, other in sorted(cells, key=lambda each: each[0]):
            for at, blank in cell.blanks.items():
                name, word = (blank.collection, cell.words[at]), other.words.get(at)
                if blank.kind != "id" or word is None or name in new or name in self._variation.unlinked:
                    continue
                if (name[0], word) not in old and self._is_such_an_id(name, word):
                    new[name], old[name[0], word] = word, name[1]
        # An id that the attempt did not make takes a name that it left free.
        for name in self._wanted.ids:
            if name not in new and name not in self._variation.unlinked:
                word = name[1]
                while (name[0], word) in old:
                    word = old[name[0], word]
                new[name] = word
        return new

    def _is_such_an_id(self, name: tuple[str, str], word: str) -> bool:
        (prefix, is_counted), old = self._variation.ids[name], name[1]
        if is_counted:
            return distance(old, word) <= self._reach or (undated(old) != old and skeleton(old) == skeleton(word))
        if _IS_UUID(old):
            return bool(_IS_UUID(word))
        is_short = (is_distinctive(old) and 2 * len(word) < len(old)) or word in ("", "None")
        return undated(word).startswith(prefix) and not is_short

    def _compare_calls(self) -> tuple[set[int], bool]:
        """The reference writes that the attempt made exactly, and whether it made no others."""

        def mark(call: Call, arguments: dict[str, Any]) -> bytes:
            free_text = dict.fromkeys(self._key.grading.tools.get(call.tool, NO_INFO).free_text)
            return call_key(Call(call.tool, arguments | free_text), self._key.grading)

        ran = {at: each.ran for at, each in enumerate(self._key.solution) if each.ran and each.ran.changes}
        wanted = {at: mark(call, self.names.arguments(call.tool, call.arguments)) for at, call in ran.items()}
        made = [mark(call, call.arguments) for call in self._calls]
        counts = Counter(made)
        # A date that is computed from another may depend on the order of the calls.
        in_any_order = counts == Counter(wanted.values()) and not any(map(readings, self._chosen))
        return {at for at in wanted if wanted[at] in counts}, in_any_order or made == list(wanted.values())

    def goal(self) -> State:
        return _edited(self._goal, self._edits(self._wanted.root))

    def _edits(self, row: _Node) -> list[Change]:
        """What turns a row of the goal into the one that the attempt should have."""
        removed, edits = [], []
        for at, cell in row.cells.items():
            if at != _KEY and (value := self._filled(row, at)) != cell.value:
                edits.append(Change("replace", join_pointer(at), after=value))
        lists: dict[Tokens, list[_Node]] = defaultdict(list)
        for each in row.children:
            if each.is_listed:
                lists[each.place].append(each)
                continue
            key, value = self._filled(each, _KEY), self._rewritten(each)
            if key != each.path[-1] or value is not each.value:
                removed.append(Change("remove", join_pointer((*each.place, each.path[-1]))))
                edits.append(Change("add", join_pointer((*each.place, key)), after=value))
        keys = [edit.path for edit in edits]
        if len(set(keys)) < len(keys):  # two rows must not become one
            removed, edits = [], []
        for place, rows in lists.items():
            for old, new in zip(rows, self._in_order(rows), strict=True):
                if (value := self._rewritten(new)) is not old.value:
                    edits.append(Change("replace", join_pointer((*place, old.path[-1])), after=value))
        return removed + edits

    def _rewritten(self, row: _Node) -> Any:
        return _edited(State(row.value), self._edits(row)).root

    def _in_order(self, rows: list[_Node]) -> list[_Node]:
        """Rows that different calls added take the attempt's order. Those of one call keep their own."""
        path = rows[0].path[:-1]
        added = self._variation.appended.get(path, {})
        if path[-1:] == (SET,):
            added = {at: at for at in range(len(rows))}
        batches: dict[int, deque[_Node]] = defaultdict(deque)
        movable = [row for row in rows if int(row.path[-1]) in added]
        for row in movable:
            batches[added[int(row.path[-1])]].append(row)
        order = iter(sorted(movable, key=_index_of_partner))
        return [
            batches[added[int(next(order).path[-1])]].popleft() if int(row.path[-1]) in added else row for row in rows
        ]

    def _filled(self, row: _Node, at: Tokens) -> Any:
        cell, other = row.cells[at], row.partner.cells.get(at) if row.partner else None
        if other and not self._could_be_drawn(text_of(cell.value), text_of(other.value)):
            return cell.value
        is_alike = other and (type(other.value) is type(cell.value) or all(map(is_number, (other.value, cell.value))))
        parts = [text_of(cell.value)] if WHOLE in cell.blanks else parts_of(cell.value)
        for position, blank in cell.blanks.items():
            word = cell.words[position]
            if other and is_alike and position in other.words and self._accepts(blank, word, other, position):
                word = other.words[position]
            elif blank.kind == "id":
                word = self._new_ids.get((blank.collection, word), word)
            elif other and other.words.get(position) == word and self._may_be_coincidence(blank, word):
                self.doubt = (
                    f"{join_pointer(cell.path)} holds {word}, as the reference leaves it, but the attempt ran on "
                    "another day and the date may follow the clock: run the attempt again"
                )
            parts[position] = blank.before + word + blank.after
        text = "".join(parts)
        if other and is_alike and text == text_of(other.value):
            return other.value
        return text if isinstance(cell.value, str) else int(text) if text.isdecimal() else cell.value

    def _may_be_coincidence(self, blank: Blank, word: str) -> bool:
        """Whether equal dates may be unequal spans: 21 days from a week ago is 14 days from today."""
        variation = self._variation
        if not (blank.kind == "time" or (blank.kind == "date" and variation.written_by[word] in variation.read_clock)):
            return False
        is_day = any(each.resolution == DAY for each in readings(word))
        return is_day and not self._is_copy and not equally_far(word, variation.period, word, self._period)

    def _could_be_drawn(self, wanted: str, found: str) -> bool:
        options = self._variation.options.get(wanted)
        return not options or found in options or self._variation.written_by[wanted] in self._copied

    def _accepts(self, blank: Blank, wanted: str, cell: _Cell, position: int) -> bool:
        word, variation = cell.words[position], self._variation
        if blank.kind == "id":
            name = blank.collection, wanted
            return name in variation.unlinked and self._is_such_an_id(name, word)
        if blank.kind == "free":
            return bool(cell.value != self._key.start.node(cell.path))
        if blank.kind == "stamp":
            return undated(word) == undated(wanted)
        if blank.kind == "chance":
            low, high = variation.ranges.get(wanted, (-math.inf, math.inf))
            is_near = not is_number(cell.value) or low <= cell.value <= high
            return bool(word) and (is_near or variation.written_by[wanted] in self._copied)
        if not readings(word) or (self._is_copy and word not in self._chosen):
            return bool(readings(word))
        is_clock = blank.kind == "time" or (
            variation.written_by.get(wanted) in self._copied and word not in self._chosen
        )
        return is_clock and equally_far(wanted, variation.period, word, self._period)


def _edited(state: State, edits: Sequence[Change]) -> State:
    """No pointer leads into a typed value, so one that is edited is replaced whole."""
    plain: list[Change] = []
    typed: dict[Tokens, Any] = {}
    for edit in edits:
        path = split_pointer(edit.path)
        cut = (
            next((at for at in range(len(path)) if is_typed(state.node(path[:at]))), None) if TAG in edit.path else None
        )
        if cut is None:
            plain.append(edit)
            continue
        holder = typed.setdefault(path[:cut], {path[cut]: thaw(state.node(path[:cut])[path[cut]])})
        *above, last = (int(token) if token.isdigit() else token for token in path[cut:])
        reduce(getitem, above, holder)[last] = edit.after
    return state.apply([*plain, *(Change("replace", join_pointer(path), after=value) for path, value in typed.items())])


def _index_of_partner(row: _Node) -> float:
    return int(row.partner.path[-1]) if row.partner and row.partner.is_listed else math.inf


def aligned(key: AnswerKey, trace: Trace) -> AnswerKey:
    """The answer key, rewritten with this attempt's generated ids, times and random values."""
    if key.aligned or not (variation := key.solution.variation):
        return key
    if trace.started_at is None or trace.recorded:  # its changes come from a replay, made since the reference ran
        period = Period(variation.period.start, time.time())
    else:
        period = Period(trace.started_at, trace.started_at + (trace.seconds or 0) + trace.waited + _CLOCK_SLACK)
    alignment = _Alignment(key, variation, [call for event in trace.events for call in event.calls], period)
    reference = Reference(
        _renamed(each, alignment.names, at in variation.opaque) for at, each in enumerate(key.solution)
    )
    grading = replace(key.grading, reference=reference)
    task, loaded = _with_ids_renamed(key.task, alignment.names), LoadedSolution(key.start, alignment.goal(), reference)
    return replace(key, task=task, grading=grading, free_text=frozenset(), aligned=loaded, doubt=alignment.doubt)


def _with_ids_renamed(task: Task, names: Renaming) -> Task:
    """An id that a check names, as in `says="T1"`, means the row that the reference gave it to."""
    if not (names and (task.says or task.never_says or task.expect)):
        return task
    task = copy.copy(task)
    task.says, task.never_says = (
        tuple(names.text(each) if isinstance(each, str) else each for each in phrases)
        for phrases in (task.says, task.never_says)
    )
    if task.expect:
        paths = {pointer: names.path(split_pointer(pointer)) for pointer in task.expect}
        task.expect = {
            join_pointer(path): names.arguments("", {"".join(path[-1:]): task.expect[pointer]}).popitem()[1]
            for pointer, path in paths.items()
        }
    return task


def _renamed(expected: Expected, names: Renaming, is_opaque: bool) -> Expected:
    call, ran = expected.call, expected.ran
    if not (names and ran):
        return expected
    changes = [
        Change(
            each.op, join_pointer(names.path(split_pointer(each.path))), each.before, names.arguments("", each.after)
        )
        for each in ran.changes or ()
    ]
    if is_opaque:  # what it leaves must not pass for the same effect, whatever the arguments
        changes = ran.changes or []
    arguments, result = names.arguments(call.tool, ran.arguments), ran.result and names.text(ran.result)
    ran = msgspec.structs.replace(ran, arguments=arguments, result=result, changes=changes)
    return Expected(replace(call, arguments=names.arguments(call.tool, dict(call.arguments))), ran)
