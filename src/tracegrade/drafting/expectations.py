"""Turns state changes into a task file's `expect` and `ignore`."""

import functools
import re
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from .._util.values import (
    ABSENT,
    MARKERS,
    MISSING,
    Tokens,
    digest,
    is_number,
    is_typed,
    join_pointer,
    plain,
    same,
    scalars,
    split_pointer,
)
from ..environments.diff import Comparison
from ..environments.nodes import ARRAYS, thaw
from ..environments.state import State
from ..grading.generated import parts_of, words_in
from ..grading.times import DAY, Period, is_now, readings
from ..trace import Change

_ANY_TEXT = {"$regex": r"\S"}
_RANDOM = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_RECENT = 3600  # seconds: a time this near was read from the clock


def escaped(value: Any) -> Any:
    """Escape the keys of plain data, so that none is read as a matcher."""
    if isinstance(value, dict):
        return {_escaped_key(key): escaped(item) for key, item in value.items()}
    return list(map(escaped, value)) if isinstance(value, list) else value


def _escaped_key(key: str) -> str:
    return f"${key}" if re.match(r"\$[A-Za-z$]", key) else key


class Expectations:
    """The `expect` and `ignore` that describe the change from `start` to `goal`.

    `dates` lists the paths, left out of both, whose dates may be counted from today, as a deadline is.

    Args:
        again: the goal of a second replay. What differs in it was generated, as times and random ids are.
        given: the values in the calls' arguments. A row whose key is among them has no generated id.
        read: the words in the replies to the calls before the first write. A date among them is a copy.
        is_loose: whether a text at a pointer may be any text.
    """

    def __init__(
        self,
        start: State,
        goal: State,
        again: State,
        comparison: Comparison,
        given: Collection[str],
        read: Collection[str],
        is_loose: Callable[[str, str], bool],
    ) -> None:
        self._start, self._goal, self._again = start, goal, again
        self._comparison, self._given, self._is_loose = comparison, given, is_loose
        self._read = read
        self.expect: dict[str, Any] = {}
        self.ignore: list[str] = []
        self.dates: list[str] = []
        self.asks_for_a_change = False  # whether the start state fails `expect`
        changes, repeated = start.diff(goal, comparison), start.diff(again, comparison)
        wholes = dict.fromkeys(filter(None, map(self._list_to_give_whole, changes)))
        for path in wholes:
            if not any(path[:end] in wholes for end in range(len(path))):
                self._expect(path, goal.get(path))
        rows: dict[str, list[Any]] = {}
        for change, twin in zip(changes, _twins(changes, repeated), strict=True):
            path = split_pointer(change.path)
            if any(path[:end] in wholes for end in range(len(path))):
                continue
            if change.op == "remove":
                self.expect[change.path] = dict(ABSENT)
                self.asks_for_a_change = True
            elif change.op == "add" and self._is_new_row(path, change, twin):
                rows.setdefault(join_pointer(path[:-1]), []).append(self._fields(path, change.after, twin.after))
            else:
                self._expect(path, change.after)
        self.expect |= {holder: _added(each) for holder, each in rows.items()}
        self.asks_for_a_change |= bool(rows)

    def _list_to_give_whole(self, change: Change) -> Tokens | None:
        """The path of a list that must be expected whole, since it is unordered or its rows have shifted."""
        path = split_pointer(change.path)
        for end in range(1, len(path)):
            old = self._start.node(path[:end])
            if not isinstance(old, ARRAYS):
                continue
            is_row, is_unordered = end == len(path) - 1, self._comparison.is_unordered(path[:end])
            if is_row and change.op == "add" and (is_unordered or int(path[-1]) >= len(old)):
                continue
            if is_unordered or (is_row and change.op != "replace"):
                return path[:end]
        return None

    def _is_new_row(self, path: Tokens, change: Change, twin: Change) -> bool:
        if isinstance(self._start.node(path[:-1]), ARRAYS) or twin.path != change.path:
            return True
        return isinstance(change.after, dict) and path[-1] not in self._given and any(map(str.isdigit, path[-1]))

    def _fields(self, path: Tokens, row: Any, twin: Any) -> Any:
        if is_typed(row) or not (isinstance(row, dict) and isinstance(twin, dict)):
            return self._loosened(path, row, twin)
        is_keyed = not isinstance(self._start.node(path[:-1]), ARRAYS)

        def is_generated(name: str, value: Any) -> bool:
            is_id = name.lower() == "id" or (is_keyed and path[-1] in scalars(value))
            if is_id and str(value) not in self._given:
                return True
            is_whole = is_typed(value) or not isinstance(value, dict | list)
            return (
                is_whole
                and not self._is_worded((*path, name), value)
                and self._varies((*path, name), value, twin.get(name, MISSING))
            )

        return self._loosened(path, {name: value for name, value in row.items() if not is_generated(name, value)}, twin)

    def _expect(self, path: Tokens, value: Any) -> None:
        pointer, before, twin = join_pointer(path), self._start.node(path), self._again.node(path)
        is_whole = is_typed(value) or not isinstance(value, dict | list)
        if not self._comparison.is_unordered(path) or is_whole:
            twin = thaw(twin)
        elif self._comparison.equal(self._goal.node(path), twin, path):
            twin = value
        if is_whole and not self._is_worded(path, value) and self._varies(path, value, twin):
            if pointer in self.dates:
                return
            if before not in (None, MISSING, "") or not isinstance(plain(value), str):
                self.ignore.append(pointer)
                return
        expected = self.expect[pointer] = self._loosened(path, value, thaw(twin))
        self.asks_for_a_change |= expected != _ANY_TEXT or not (isinstance(before, str) and before.strip())

    def _loosened(self, path: Tokens, value: Any, twin: Any) -> Any:
        if isinstance(value, dict) and not is_typed(value):
            twins = twin if isinstance(twin, dict) else {}
            return {
                _escaped_key(key): self._loosened((*path, key), item, twins.get(key, MISSING))
                for key, item in value.items()
                if key not in MARKERS and not self._comparison.ignores((*path, key))
            }
        if isinstance(value, list):
            others = twin if isinstance(twin, list) and len(twin) == len(value) else value
            return [self._loosened((*path, str(at)), item, others[at]) for at, item in enumerate(value)]
        if self._is_worded(path, value):
            return dict(_ANY_TEXT)
        if self._varies(path, value, twin):
            return {"$approx": 0, "tolerance": 1e300} if is_number(value) else dict(_ANY_TEXT)
        return plain(value)

    def _is_worded(self, path: Tokens, value: Any) -> bool:
        return isinstance(value, str) and bool(value.strip()) and self._is_loose(join_pointer(path), value)

    def _varies(self, path: Tokens, value: Any, twin: Any) -> bool:
        """Whether the value was generated. Two replays may well read the same time from the clock."""
        if not same(value, twin):
            return True
        for word in parts_of(plain(value))[1::2]:
            if self._goal is self._again and _RANDOM.fullmatch(word) and word not in self._words_at_start:
                return True
            if not readings(word) or word in self._read or any(word[:10] in each for each in self._given):
                continue
            if is_now(word, Period(time.time() - _RECENT, time.time())):
                return True
            if not (is_number(value) or word.isdecimal() or self._is_moved(path, word)):
                self.dates += [join_pointer(path)] * (join_pointer(path) not in self.dates)
                return True
        return False

    @functools.cached_property
    def _words_at_start(self) -> set[str]:
        return words_in(self._start.get())

    def _is_moved(self, path: Tokens, word: str) -> bool:
        """Whether a date is the old one, or one that an argument gives, moved by a number of days that one gives."""
        before = self._start.node(path)
        origins = words_in([*self._given, None if before is MISSING else thaw(before)])
        days = (
            abs(new.seconds - old.seconds) / DAY for each in origins for old in readings(each) for new in readings(word)
        )
        return any(each >= 1 and str(round(each)) in self._given for each in days)


def _twins(changes: Sequence[Change], repeated: Sequence[Change]) -> list[Change]:
    """For each change, its like in the second replay. New rows under random keys come in any order."""
    by_path = {each.path: each for each in repeated}
    own = {each.path for each in changes}
    spare = [each for each in repeated if each.path not in own and each.op == "add"]
    twins = []
    for change in changes:
        twin = by_path.get(change.path)
        near = [each for each in spare if each.path.rpartition("/")[0] == change.path.rpartition("/")[0]]
        if twin is None and near:
            values = set(scalars(change.after))
            spare.remove(twin := max(near, key=lambda each: len(values.intersection(scalars(each.after)))))
        twins.append(twin or change)
    return twins


def _added(rows: list[Any]) -> Any:
    matchers = []
    for at, row in enumerate(rows):
        if not any(same(row, earlier) for earlier in rows[:at]):
            times = sum(same(row, other) for other in rows)
            matchers.append({"$added": row, "count": times} if times > 1 else {"$added": row})
    matchers.sort(key=digest)  # so that the order of independent calls makes no other outcome
    return matchers if len(matchers) > 1 else matchers[0]
