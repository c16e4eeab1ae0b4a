"""The state that an attempt left, built only if a check needs more than its changes tell."""

from collections.abc import Sequence
from typing import Any

from .._util.values import Tokens
from ..environments.state import State
from ..suite.matchers import PLAIN
from ..trace import Change
from .lazy import lazy

_SCALARS = PLAIN | {float}


class FinalState:
    def __init__(self, start: State, changes: Sequence[Change]) -> None:
        self.start, self.changes = start, changes
        # The last value at each pointer, provided that the state kept its shape: one scalar for another, each time.
        self.overwritten: dict[str, Any] | None = {}
        for change in changes:
            if change.op != "replace" or type(change.after) not in _SCALARS or type(change.before) not in _SCALARS:
                self.overwritten = None
                break
            self.overwritten[change.path] = change.after

    @lazy
    def state(self) -> State:
        return self.start.apply(self.changes)

    def expand(self, pattern: Tokens) -> list[Tokens]:
        return (self.state if self.overwritten is None else self.start).expand(pattern)

    def node(self, path: Tokens, pointer: str) -> Any:
        """The value at a path, which is given in both forms."""
        if self.overwritten is not None:
            if pointer in self.overwritten:
                return self.overwritten[pointer]
            # A list's index may be spelt in several ways, as 1 and 01.
            if "/0" not in pointer and type(value := self.start.node(path)) in _SCALARS:
                return value
        return self.state.node(path)
