"""Runs a known list of calls in batches, each in one thread hand-off, which costs more than most tools do."""

import contextlib
import inspect
import time
from collections.abc import Mapping, Sequence
from typing import Any

from .._util.deadlines import Deadline
from .._util.threads import in_thread, is_async
from .._util.values import MISSING, normalise_numbers
from ..trace import Call, Change
from .base import Reply, Session
from .diff import EXACT
from .execution import execute, reply_of, time_out
from .memory import MemorySession
from .state import State
from .tools import Tool
from .views import record_copy

_BATCH_SECONDS = 0.01  # no call starts later in a batch, so one time limit serves for all of them


async def execute_batch(
    session: MemorySession, tools: Mapping[str, Tool], calls: Sequence[Call], timeout: float | None
) -> None:
    """Has the same effect as `execute` on each call in turn."""
    at = 0
    while at < len(calls):
        if not _plain_tool(session, tools, calls[at]):
            await execute(session, tools, calls[at], timeout)
            at += 1
            continue
        batch, deadline = _Batch(session), Deadline(timeout and timeout + _BATCH_SECONDS)
        with contextlib.suppress(TimeoutError), deadline:
            await in_thread(batch.run, tools, calls[at:])
        done, unfinished = batch.done[:], batch.unfinished  # a copy, since an abandoned thread may add to the list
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
    return tool if tool.function not in session.environment.trusted and session.needs_no_objects(tool) else None


class _UnfinishedCall(Session):
    """A call that a batch began and could not finish. It acts as a session, so that `execute` can finish it."""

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


class _Batch:
    """Runs plain calls in a thread. It changes neither the calls nor the session, so the thread can be abandoned."""

    def __init__(self, session: MemorySession) -> None:
        self._session = session
        self.done: list[tuple[Reply, State, float]] = []
        self.unfinished: _UnfinishedCall | None = None
        self._deadline = time.perf_counter() + _BATCH_SECONDS

    def run(self, tools: Mapping[str, Tool], calls: Sequence[Call]) -> None:
        """Stops at the first call that needs `execute`: one that is async, invalid or raises, for example."""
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
            self.unfinished = current = _UnfinishedCall(session, objects, len(self.done))
            try:
                current.value = tool.function(objects, **arguments)
            except BaseException as error:
                current.error = error
                return
            if inspect.isawaitable(current.value) or not session.environment.can_drop(objects):
                return
            try:
                root = record_copy(objects, state.root)
                reply = reply_of(current.value, EXACT.changes(state.root, root))
            except Exception:  # `execute` meets it again, and says what it is
                return
            state = state if root is state.root else State(root)
            self.done.append((reply, state, time.perf_counter() - started))
