"""Event loops that last as long as the process, each in a thread of its own.

A pooled connection dies with the loop that opened it, and each run or replay has a new loop. So code that keeps
connections from one to the next runs on a background loop.
"""

import asyncio
import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from .threads import DaemonExecutor

T = TypeVar("T")


class _ContextExecutor(DaemonExecutor):
    """Passes on the context, which `run_in_executor` does not. A nested agent's calls find their attempt by it."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(contextvars.copy_context().run, function, *args, **kwargs)


class BackgroundLoop:
    """An event loop that starts when it is first used."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id, since a thread does not survive a fork
        self._lock = threading.Lock()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if (loop := self._loops.get(os.getpid())) is None:
                loop = self._loops[os.getpid()] = asyncio.new_event_loop()
                loop.set_default_executor(_ContextExecutor())
                threading.Thread(target=_run, args=[loop], name=f"tracegrade-{self._name}", daemon=True).start()
        return loop

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Start a coroutine on this loop, from any thread."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Await, from another loop, a coroutine that runs on this one."""
        return await asyncio.wrap_future(self.submit(coroutine))


def _run(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # the task that raised it also holds it
            loop.run_forever()


# Kept apart, so that an agent that blocks its loop cannot stop tools from answering or servers from being shut down.
FRAMEWORK_LOOP = BackgroundLoop("frameworks")  # for agent frameworks, which keep their HTTP clients in globals
MCP_LOOP = BackgroundLoop("mcp")  # for sessions with MCP servers
