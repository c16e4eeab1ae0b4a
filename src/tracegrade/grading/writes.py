"""Relates the changes that each write made to the outcome checks that failed."""

from collections.abc import Iterable, Sequence
from typing import Any

from .._util.values import MISSING, Tokens, digest, normalise_numbers, overlap, same, split_pointer
from ..environments.diff import Comparison
from ..trace import Call, Change, CheckResult
from .lazy import lazy


def paths_of(changes: Iterable[Change] | None) -> list[Tokens]:
    return [split_pointer(change.path) for change in changes or ()]


def touch(patterns: Iterable[Tokens], paths: Sequence[Tokens]) -> bool:
    """Whether any pattern is at, above or below any of the paths."""
    for pattern in patterns:
        for path in paths:
            if overlap(pattern, path):
                return True
    return False


class UndoIndex:
    """The values that calls changed, so that a later call which puts one back is found at once."""

    def __init__(self) -> None:
        self._changed_by: dict[tuple[str, str | None], int] = {}

    def add(self, position: int, call: Call) -> None:
        for change in call.changes or ():
            self._changed_by.setdefault((change.path, _mark(value_before(change))), position)

    def undone_by(self, call: Call) -> int | None:
        marks = [(change.path, _mark(value_after(change))) for change in call.changes or ()]
        return min((self._changed_by[mark] for mark in marks if mark in self._changed_by), default=None)


def _mark(value: Any) -> str | None:
    """Rounding noise is left out."""
    if value is MISSING:
        return None
    return digest(normalise_numbers(round(value, 8) if isinstance(value, float) else value))


class WriteEffects:
    """Finds which of a call's changes lasted, and which failed check is about them."""

    def __init__(self, calls: Sequence[Call], checks: Sequence[CheckResult], comparison: Comparison) -> None:
        self._calls, self._comparison = calls, comparison
        self._failed = [
            (check, list(map(split_pointer, check.paths or [""] * (check.kind == "python"))))
            for check in checks
            if not check.passed and check.on_state
        ]

    @lazy
    def _restored(self) -> set[str]:
        """Paths that ended as they began."""
        first: dict[str, Any] = {}
        last: dict[str, Any] = {}
        for call in self._calls:
            for change in call.changes or ():
                first.setdefault(change.path, value_before(change))
                last[change.path] = value_after(change)
        return {path for path in first if same(first[path], last[path])}

    def net_changes(self, call: Call) -> list[Tokens]:
        """The paths that a call changed, that matter, and that did not end as they began."""
        paths = [split_pointer(change.path) for change in call.changes or () if change.path not in self._restored]
        return [path for path in paths if not self._comparison.ignores(path)] if self._comparison.ignore else paths

    def failure_at(self, paths: Sequence[Tokens]) -> CheckResult | None:
        """A failed check on any of these paths. A Python check that names no path may be about any."""
        if not self._failed:
            return None
        at, above, wild = self._failed_by_path
        found = [number for number in wild if touch(self._failed[number][1], paths)]
        found += [above[path] for path in paths if path in above]
        found += [at[path[:end]] for path in paths for end in range(len(path)) if path[:end] in at]
        return self._failed[min(found)][0] if found else None

    @lazy
    def _failed_by_path(self) -> tuple[dict[Tokens, int], dict[Tokens, int], list[int]]:
        """The first failed check at each path, the first at or below it, and those with wildcards."""
        at: dict[Tokens, int] = {}
        above: dict[Tokens, int] = {}
        for number, (_, patterns) in enumerate(self._failed):
            for pattern in patterns:
                at.setdefault(pattern, number)
                for end in range(len(pattern) + 1):
                    above.setdefault(pattern[:end], number)
        wild = [number for number, (_, patterns) in enumerate(self._failed) if any("*" in each for each in patterns)]
        return at, above, wild


def value_before(change: Change) -> Any:
    return MISSING if change.op == "add" else change.before


def value_after(change: Change) -> Any:
    return MISSING if change.op == "remove" else change.after
