"""One attempt's workspace, as the runner drives it."""

import contextlib
import inspect
import threading
from collections.abc import Iterator
from typing import Any

from ..._util.threads import in_thread, run_blocking
from ...errors import InfrastructureError
from ...trace import Change
from ..base import BaseEnvironment, Reply, Session
from ..execution import reply_of
from ..tools import Tool
from .tree import PathTest
from .workspace import Workspace

_SECONDS_TO_STOP = 60


class ShellSession(Session):
    """Runs an attempt's calls in its workspace, one at a time, and records the changes to the files."""

    def __init__(self, environment: BaseEnvironment, workspace: Workspace, is_unrecorded: PathTest) -> None:
        super().__init__(environment)
        self._workspace, self._is_unrecorded = workspace, is_unrecorded
        self._busy = threading.Lock()  # held until a cancelled call has really ended
        self._unreported: list[Change] = []

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        cancelled = threading.Event()
        try:
            value = await in_thread(self._call, tool, arguments, cancelled)
        finally:
            cancelled.set()
        reply = reply_of(value, self._unreported)
        self._unreported = []
        return reply

    async def changes_despite_error(self) -> list[Change]:
        return await in_thread(self._take_unreported)

    async def close(self) -> None:
        await in_thread(self._close)

    def _call(self, tool: Tool, arguments: dict[str, Any], cancelled: threading.Event) -> Any:
        with self._exclusive():
            if cancelled.is_set():
                return None
            self._workspace.cancelled = cancelled
            try:
                value = tool.function(self._workspace, **arguments)
                return run_blocking(value) if inspect.iscoroutine(value) else value
            finally:
                self._unreported += self._workspace.take_changes(self._is_unrecorded)

    def _take_unreported(self) -> list[Change]:
        with self._exclusive():
            changes, self._unreported = self._unreported, []
            return changes

    def _close(self) -> None:
        self._workspace.cancelled.set()
        try:
            with self._exclusive():
                pass
        finally:
            self._workspace.close()

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self._busy.acquire(timeout=_SECONDS_TO_STOP):
            raise InfrastructureError("a tool that ran out of time is still at work in the workspace")
        try:
            yield
        finally:
            self._busy.release()
