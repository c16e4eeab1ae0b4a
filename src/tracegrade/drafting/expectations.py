"""Turns state changes into a task file's `expect` and `ignore`."""

import re
from collections.abc import Callable, Collection
from typing import Any

from .._util.values import MARKERS, MISSING, Tokens, is_typed, join_pointer, plain, same, scalars, split_pointer
from ..environments.diff import Comparison
from ..environments.nodes import ARRAYS
from ..environments.state import State
from ..trace import Change

_ANY_TEXT = {"$regex": r"\S"}


def escaped(value: Any) -> Any:
    """Escape the keys of plain data, so that none is read as a matcher."""
    if isinstance(value, dict):
        return {_escaped_key(key): escaped(item) for key, item in value.items()}
    return list(map(escaped, value)) if isinstance(value, list) else value


def _escaped_key(key: str) -> str:
    return f"${key}" if re.match(r"\$[A-Za-z$]", key) else key


class Expectations:
    """The `expect` and `ignore` that describe the change from `start` to `goal`.

    Args:
        again: the goal of a second replay. What differs in it was generated, as times and random ids are.
        given: the values in the calls' arguments. A row whose key is among them has no generated id.
        is_loose: whether a text at a pointer may be any text.
    """

    def __init__(
        self,
        start: State,
        goal: State,
        again: State,
        comparison: Comparison,
        given: Collection[str],
        is_loose: Callable[[str, str], bool],
    ) -> None:
        self._start, self._goal, self._again = start, goal, again
        self._comparison, self._given, self._is_loose = comparison, given, is_loose
        self.expect: dict[str, Any] = {}
        self.ignore: list[str] = []
        changes, repeated = start.diff(goal, comparison), start.diff(again, comparison)
        wholes = dict.fromkeys(filter(None, map(self._list_to_give_whole, changes)))
        for path in wholes:
            if not any(path[:end] in wholes for end in range(len(path))):
                self._expect(path, goal.get(path))
        rows: dict[str, list[Any]] = {}
        for change, twin in zip(changes, repeated if len(repeated) == len(changes) else changes, strict=True):
            path = split_pointer(change.path)
            if any(path[:end] in wholes for end in range(len(path))):
                continue
            if change.op == "remove":
                self.expect[change.path] = {"$absent": True}
            elif change.op == "add" and self._is_new_row(path, change, twin):
                rows.setdefault(join_pointer(path[:-1]), []).append(self._fields(path, change.after, twin.after))
            else:
                self._expect(path, change.after)
        self.expect |= {holder: _added(each) for holder, each in rows.items()}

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
            return self._loosened(path, row) if same(row, twin) or not isinstance(plain(row), str) else dict(_ANY_TEXT)
        is_keyed = not isinstance(self._start.node(path[:-1]), ARRAYS)

        def is_generated(name: str, value: Any) -> bool:
            is_id = name.lower() == "id" or (is_keyed and path[-1] in scalars(value))
            return not same(value, twin.get(name, MISSING)) or (is_id and str(value) not in self._given)

        return self._loosened(path, {name: value for name, value in row.items() if not is_generated(name, value)})

    def _expect(self, path: Tokens, value: Any) -> None:
        varying = [change.path for change in self._comparison.diff(self._goal.node(path), self._again.node(path), path)]
        self.ignore += varying
        if join_pointer(path) not in varying:
            self.expect[join_pointer(path)] = self._loosened(path, value, varying)

    def _loosened(self, path: Tokens, value: Any, varying: Collection[str] = ()) -> Any:
        if is_typed(value):
            return dict(_ANY_TEXT) if join_pointer(path) in varying else plain(value)
        if isinstance(value, dict):
            return {
                _escaped_key(key): self._loosened((*path, key), item, varying)
                for key, item in value.items()
                if key not in MARKERS
                and not (self._comparison.ignores((*path, key)) or join_pointer((*path, key)) in varying)
            }
        if isinstance(value, list):
            return [self._loosened((*path, str(at)), item, varying) for at, item in enumerate(value)]
        pointer = join_pointer(path)
        is_any = isinstance(value, str) and value.strip() and (pointer in varying or self._is_loose(pointer, value))
        return dict(_ANY_TEXT) if is_any else value


def _added(rows: list[Any]) -> Any:
    matchers = []
    for at, row in enumerate(rows):
        if not any(same(row, earlier) for earlier in rows[:at]):
            times = sum(same(row, other) for other in rows)
            matchers.append({"$added": row, "count": times} if times > 1 else {"$added": row})
    return matchers if len(matchers) > 1 else matchers[0]
