"""Fault injection: makes the planned calls of one attempt fail."""

from collections.abc import Mapping, Sequence

from .._util.values import normalise_numbers
from ..environments.base import Reply
from ..environments.tools import Tool
from ..suite.faults import Fault
from ..trace import Call, FaultKind

# A lost reply reads like a time-out, since in real systems the caller cannot tell them apart either.
_REPLIES: dict[FaultKind, str] = {
    "error": "Error: 503 Service unavailable.",
    "timeout": "Error: The request timed out.",
    "rate_limit": "Error: 429 Too many requests. Try again shortly.",
    "lost_reply": "Error: The request timed out.",
}


def _was_counted(call: Call, fault: Fault) -> bool:
    if call.actor != "agent" or fault.tool not in (None, call.tool):
        return False
    if fault.kind == "lost_reply":
        return call.injected == "lost_reply" or bool(call.changes and not call.error)
    return call.error not in ("unknown_tool", "invalid_arguments")


class Injector:
    """Counts an attempt's calls, and replaces the replies of those that a fault is planned for."""

    def __init__(self, faults: Sequence[Fault], earlier: Sequence[Call]) -> None:
        """`earlier` are the calls of a fork's prefix, which count toward each fault's turn."""
        self._faults = faults
        self._counts = [sum(_was_counted(call, fault) for call in earlier) for fault in faults]

    def instead_of(self, call: Call, tools: Mapping[str, Tool]) -> Reply | None:
        """The error reply, if a fault stops this call from running.

        An invalid call is the agent's mistake, and not counted.
        """
        if call.tool not in tools or call.raw_arguments is not None:
            return None
        try:
            tools[call.tool].bind(normalise_numbers(call.arguments))
        except ValueError:
            return None
        reply = self._inject(call, after_running=False)
        if reply:
            call.changes = []
        return reply

    def after(self, call: Call) -> Reply | None:
        """The error reply, if this write has run and its reply is to be lost."""
        return self._inject(call, after_running=True) if call.changes and not call.error else None

    def due(self, target: str, *, after_running: bool) -> FaultKind | None:
        """Count a call of this tool, or a request to this service, and give the fault that falls on it."""
        due = []
        for index, fault in enumerate(self._faults):
            if (fault.kind == "lost_reply") == after_running and fault.tool in (None, target):
                self._counts[index] += 1
                if 0 <= self._counts[index] - (fault.nth or 1) < fault.times:
                    due.append(fault.kind)
        return due[0] if due else None

    def _inject(self, call: Call, *, after_running: bool) -> Reply | None:
        if (kind := self.due(call.tool, after_running=after_running)) is None:
            return None
        call.injected, call.error, call.result = kind, "tool_error", _REPLIES[kind]
        return Reply(call.result, [])
