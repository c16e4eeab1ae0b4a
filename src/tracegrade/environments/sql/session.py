"""One attempt's calls on its copy of the database."""

import asyncio
import inspect
import random
import threading
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, Final, TypeVar

from ..._util.threads import in_thread, run_blocking
from ..._util.values import MISSING, join_pointer, scalars
from ...errors import InfrastructureError
from ...trace import Call, Change
from ..base import BaseEnvironment, Reply, Session
from ..diff import EXACT
from ..execution import reply_of
from ..nodes import LargeDict, thaw
from ..state import State
from ..tools import Tool
from .backend import Copy, ToolJob

T = TypeVar("T")

PATIENCE_SECONDS: Final = 300


async def without_tool_timeout(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Do tracegrade's own work on the database, to which a tool's time-out does not apply."""
    try:
        return await asyncio.wait_for(in_thread(function, *args, **kwargs), PATIENCE_SECONDS)
    except TimeoutError:
        raise InfrastructureError(f"the database did not answer within {PATIENCE_SECONDS} seconds") from None


class SQLSession(Session):
    """Runs an attempt's calls on its copy of the database, and records the rows that each changes."""

    def __init__(
        self, environment: BaseEnvironment, copy: Copy, start: State, on_connect: Callable[[Any], object] | None
    ) -> None:
        super().__init__(environment)
        self._copy, self._on_connect = copy, on_connect
        self._rows: dict[str, LargeDict] = {name: _table(rows) for name, rows in start.root.items()}
        self._writes: Counter[str] = Counter()  # by tool, the calls that changed something
        self._tool = ""
        self._job: ToolJob | None = None
        # A time-out can strike while changes are being read, so they wait here until they are reported.
        self._unreported: list[Change] = []
        self._in_use = threading.Lock()

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        unencodable: list[Exception] = []

        def work(connection: Any) -> Reply:
            if self._on_connect:
                self._on_connect(connection)
            value = tool.function(connection, **arguments)
            # The connection blocks, so an async tool gets an event loop of its own.
            value = run_blocking(_awaited(value)) if inspect.isawaitable(value) else value
            try:
                return reply_of(value, [])
            except (TypeError, ValueError) as error:  # the tool returned, so its writes are still to be committed
                unencodable.append(error)
                return Reply("", [])

        seed = f"{self.environment.seed}/sql/{tool.name}/{self.answered[tool.name]}/{self._writes[tool.name]}"
        self._tool, self._job = tool.name, (job := ToolJob(work, random.Random(seed)))
        try:
            reply = await in_thread(self._run, job)
            await in_thread(self._read_changes, job, failed=False)
            if unencodable:
                raise unencodable[0]
        finally:
            job.abandoned = True
        return reply._replace(changes=self._report())

    async def changes_despite_error(self) -> list[Change]:
        if self._job:
            await without_tool_timeout(self._read_changes, self._job, failed=True)
        return self._report()

    def may_hold(self, text: str) -> bool:
        return any(text in str(value) for value in scalars(thaw(self._rows)))

    def has_lost_writes(self, tool: Tool, call: Call) -> bool:
        if call.error == "timeout" or (job := self._job) is None:
            return True
        return job.has_written and (job.left_transaction_open or not call.changes)

    def changes_by_others(self) -> list[Change]:
        """In a copy that is shared with another process. It blocks."""
        self._read_changes(None, failed=False)
        return self._report()

    async def close(self) -> None:
        await without_tool_timeout(self._remove_copy)

    def _run(self, job: ToolJob) -> Reply:
        try:
            return self._copy.run(job)
        finally:
            job.done.set()

    def _remove_copy(self) -> None:
        with self._in_use:
            self._copy.close()

    def _report(self) -> list[Change]:
        changes, self._unreported = self._unreported, []
        self._writes[self._tool] += bool(changes)
        self.unrecorded, self._copy.written_outside = tuple(sorted(self._copy.written_outside)), set()
        return changes

    def _read_changes(self, job: ToolJob | None, *, failed: bool) -> None:
        with self._in_use:
            if job and job.abandoned and not failed:
                return
            if job and not job.done.is_set():
                self._copy.stop(job)
            touched = self._copy.touched(self._rows, failed=failed)
            for name in sorted(self._rows.keys() - self._copy.tables.keys()):
                self._unreported.append(Change("remove", join_pointer([name]), before=thaw(self._rows.pop(name))))
            for name, rows in sorted(touched.items()):
                if name not in self._rows:
                    self._rows[name] = _table({})
                    self._unreported.append(Change("add", join_pointer([name]), after={}))
                known, edits = self._rows[name], {}
                for key in sorted(rows):
                    if changes := list(EXACT.diff(known.get(key, MISSING), rows[key], (name, key))):
                        self._unreported += changes
                        edits[key] = rows[key]
                self._rows[name] = known.edited(edits)


def _table(rows: Any) -> LargeDict:
    return rows if isinstance(rows, LargeDict) else LargeDict(rows, {}, len(rows))


async def _awaited(value: Awaitable[T]) -> T:
    return await value
