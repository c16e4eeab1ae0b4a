"""Running calls that are known beforehand, with one visit to a thread for many: a visit costs more than most tools."""

import contextlib
import inspect
import time
from collections.abc import Mapping, Sequence
from typing import Any

from .._util.deadlines import Deadline
from .._util.threads import in_thread, is_async
from .._util.values import MISSING, normalise_numbers
from ..environments.base import Reply, Session
from ..environments.diff import EXACT
from ..environments.execution import execute, reply_of, time_out
from ..environments.memory import MemorySession
from ..environments.state import State
from ..environments.tools import Tool
from ..environments.views import settle
from ..trace import Call, Change

_VISIT_SECONDS = 0.01  # no call starts later in a visit, so one time limit serves for all of them


async def execute_in_a_row(
    session: MemorySession, tools: Mapping[str, Tool], calls: Sequence[Call], timeout: float | None
) -> None:
    """To the same effect as `execute` on each call in turn."""
    at = 0
    while at < len(calls):
        visit, deadline = _Visit(session), Deadline(timeout and timeout + _VISIT_SECONDS)
        if _plain_tool(session, tools, calls[at]):
            with contextlib.suppress(TimeoutError), deadline:
                await in_thread(visit.run, tools, calls[at:])
        done, unfinished = visit.done[:], visit.unfinished  # a copy, since an abandoned thread may add to the list
        for call, (reply, session.state, seconds) in zip(calls[at:], done, strict=False):
            call.result, call.changes, call.seconds = reply.text, reply.changes, round(seconds, 6)
            session.answered[call.tool] += 1
        at += len(done)
        if unfinished and unfinished.number == len(done):
            if unfinished.error is not None or unfinished.value is not MISSING:
                await execute(unfinished, tools, calls[at], timeout)
            else:
                time_out(calls[at], timeout, is_outage=deadline.was_silent)
                calls[at].changes = session.record_failed(unfinished.objects)
            at += 1
        elif not done:
            await execute(session, tools, calls[at], timeout)
            at += 1


def _plain_tool(session: MemorySession, tools: Mapping[str, Tool], call: Call) -> Tool | None:
    tool = tools.get(call.tool)
    if tool is None or tool.context or call.raw_arguments is not None or is_async(tool.function):
        return None
    return tool if session.needs_no_objects(tool) else None


class _Started(Session):
    """A call that a visit began. It stands in for the session, so that `execute` can see the call to its end."""

    def __init__(self, session: MemorySession, objects: Any, number: int) -> None:
        self.environment, self.answered = session.environment, session.answered
        self._session, self.objects, self.number = session, objects, number
        self.value: Any = MISSING
        self.error: BaseException | None = None

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        return await self._session.finish(self.objects, self._outcome())

    async def _outcome(self) -> Any:
        if self.error is not None:
            raise self.error
        return await self.value if inspect.isawaitable(self.value) else self.value

    async def changes_despite_error(self) -> list[Change]:
        return await self._session.changes_despite_error()


class _Visit:
    """Changes neither the calls nor the session, so its thread can be abandoned."""

    def __init__(self, session: MemorySession) -> None:
        self._session = session
        self.done: list[tuple[Reply, State, float]] = []
        self.unfinished: _Started | None = None
        self._deadline = time.perf_counter() + _VISIT_SECONDS

    def run(self, tools: Mapping[str, Tool], calls: Sequence[Call]) -> None:
        """Stops at the first call that is out of the ordinary, before it or part of the way through."""
        session, state = self._session, self._session.state
        for call in calls:
            if (tool := _plain_tool(session, tools, call)) is None:
                return
            try:
                arguments = tool.bind(normalise_numbers(call.arguments))
            except ValueError:
                return
            if (started := time.perf_counter()) > self._deadline:
                return
            objects = session.environment.copy_for(tool, state)
            self.unfinished = current = _Started(session, objects, len(self.done))
            try:
                current.value = tool.function(objects, **arguments)
            except BaseException as error:
                current.error = error
                return
            if inspect.isawaitable(current.value) or not session.environment.can_drop(objects):
                return
            try:
                root = settle(objects, state.root)
                reply = reply_of(current.value, EXACT.changes(state.root, root))
            except Exception:  # `execute` meets it again, and says what it is
                return
            state = state if root is state.root else State(root)
            self.done.append((reply, state, time.perf_counter() - started))
