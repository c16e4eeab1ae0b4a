"""One event loop for all the runs of a process.

Frameworks keep their HTTP clients in globals, and a pooled connection dies with the loop that opened it. On each
run's own loop, a second `evaluate` or a `fork` would meet "Event loop is closed".
"""

import asyncio
import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ..._util.threads import _DaemonExecutor


class _ContextExecutor(_DaemonExecutor):
    """`run_in_executor` passes on no context, by which a nested agent's calls find their attempt."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(contextvars.copy_context().run, function, *args, **kwargs)


@functools.cache
def lasting_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_ContextExecutor())

    def run() -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # the task that raised it also holds it
                loop.run_forever()

    threading.Thread(target=run, name="tracegrade-frameworks", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lasting_loop.cache_clear)
