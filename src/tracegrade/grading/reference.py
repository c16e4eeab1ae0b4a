"""A task's reference calls, arranged so that a call is compared with few of them."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..suite.calls import ReferenceCall
from ..trace import Call
from .lazy import lazy


class Expected:
    """A reference call, and what came of it if it was run."""

    __slots__ = ("call", "changes", "exactly", "meets_error", "ran")

    def __init__(self, call: ReferenceCall, ran: Call | None = None) -> None:
        self.call, self.ran = call, ran
        self.changes = None if ran is None else ran.changes
        self.meets_error = call.error_expected if ran is None else ran.error is not None
        self.exactly = call.arguments if _equality_is_enough(call.arguments.values()) else None


def _equality_is_enough(values: Iterable[Any]) -> bool:
    """Not for matchers, nor for 0 and 1, which Python takes to equal false and true."""
    for value in values:
        kind = type(value)
        if kind is dict or kind is list:
            if not _equality_is_enough(value.values() if kind is dict else value):
                return False
        elif kind is not str and (kind not in (int, float) or value in (0, 1)):
            return False
    return True


class OfOneTool:
    """Places in the reference. `name` is the argument, mostly an id, that best tells these calls apart."""

    __slots__ = ("by_first_change", "by_value", "indexes", "name")

    def __init__(self, reference: Sequence[Expected], indexes: list[int]) -> None:
        self.indexes = indexes
        self.name: str | None = None
        self.by_value: dict[str | int, list[int]] = {}
        self.by_first_change: dict[str, list[int]] = {}
        calls = [reference[index].call for index in indexes]
        for name in calls[0].arguments:
            if all(call.compare is None and type(call.arguments.get(name)) in (str, int) for call in calls):
                by_value: dict[str | int, list[int]] = {}
                for index, call in zip(indexes, calls, strict=True):
                    by_value.setdefault(call.arguments[name], []).append(index)
                if len(by_value) > len(self.by_value):
                    self.name, self.by_value = name, by_value
        for index in indexes:
            if changes := reference[index].changes:
                self.by_first_change.setdefault(changes[0].path, []).append(index)


class Reference(list[Expected]):
    """Never changed once it is made."""

    @lazy
    def of_agent(self) -> "Reference":
        return Reference([expected for expected in self if expected.call.actor == "agent"])

    @lazy
    def by_tool(self) -> dict[str, OfOneTool]:
        places: dict[str, list[int]] = {}
        for index, expected in enumerate(self):
            places.setdefault(expected.call.tool, []).append(index)
        return {tool: OfOneTool(self, indexes) for tool, indexes in places.items()}
