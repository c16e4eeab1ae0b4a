"""Mapping a pure function over this machine's cores. The children are forked, so they have the suite already."""

import asyncio
import contextlib
import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from .activity import SAMPLER_NAME
from .threads import WORKER_NAME, run_blocking

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

T = TypeVar("T")
R = TypeVar("R")

MIN_SECONDS = 0.1  # of work still to do; forking for less gains nothing
_MOST_CORES = 8  # beyond these, the one process that reads and writes cannot keep up
_LOOK_AHEAD = 32  # items
_NOT_DONE = object()


def usable_cores() -> int:
    """1 except on Linux: Windows cannot fork, and macOS's libraries may crash in a forked process.

    Also 1 while other threads run, as in a server or a notebook, since a child would never see their locks released.
    """
    cores = getattr(os, "sched_getaffinity", None)
    threads = [each for each in threading.enumerate() if each.name not in (WORKER_NAME, SAMPLER_NAME)]
    return min(len(cores(0)), _MOST_CORES) if cores and len(threads) == 1 else 1


async def map_on_cores(
    function: Callable[[T], Coroutine[Any, Any, R]], items: Iterable[T] | AsyncIterable[T], *, may_fork: bool
) -> AsyncGenerator[R, None]:
    """`map`, in order. It begins in this process, and forks once the time so far shows that enough work is left.

    Items and results are then pickled. An item that a child fails or dies on is done again here, so that its error is
    raised here.
    """
    cores = usable_cores() if may_fork else 1
    source, ahead = _as_async(items), deque[T]()

    async def has_more() -> bool:
        while (
            len(ahead) < (_LOOK_AHEAD if cores > 1 else 1) and (item := await anext(source, _NOT_DONE)) is not _NOT_DONE
        ):
            ahead.append(item)  # type: ignore[arg-type]
        return bool(ahead)

    done, spent = 0, 0.0
    while await has_more():
        is_long = spent >= MIN_SECONDS / 4 and spent * len(ahead) >= MIN_SECONDS * done
        if cores > 1 and len(ahead) > 1 and (is_long or spent >= MIN_SECONDS * 4):
            break
        began = time.process_time()
        result = await function(ahead.popleft())
        done, spent = done + 1, spent + time.process_time() - began
        yield result
        await asyncio.sleep(0)  # or Ctrl-C would have no effect until the end
    else:
        return
    with contextlib.closing(_Children(lambda item: run_blocking(function(item)), min(cores, len(ahead)))) as children:
        sent: deque[_Job] = deque()
        while await has_more() or sent:
            while ahead and len(sent) < _LOOK_AHEAD and not children.are_busy:
                sent.append(children.start(ahead.popleft()))
            if sent[0].is_running:
                children.wait()
            else:
                job = sent.popleft()
                yield await function(job.item) if job.result is _NOT_DONE else job.result
            await asyncio.sleep(0)


async def _as_async(items: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


class _Job:
    def __init__(self, item: Any) -> None:
        self.item, self.is_running = item, False
        self.result: Any = _NOT_DONE


class _Children:
    """Forked processes, each of which does one job at a time."""

    def __init__(self, function: Callable[[Any], Any], count: int) -> None:
        self._processes: dict[Connection, int] = {}
        self._running: dict[Connection, _Job] = {}
        with contextlib.suppress(OSError):  # with no more processes to be had, fewer will do
            for _ in range(count):
                self._fork(function)
        self._idle = list(self._processes)

    @property
    def are_busy(self) -> bool:
        return bool(self._running) and not self._idle

    def start(self, item: Any) -> _Job:
        """The job is left undone if no child is alive."""
        job = _Job(item)
        if self._idle:
            self._running[pipe := self._idle.pop()], job.is_running = job, True
            with contextlib.suppress(OSError):
                pipe.send(item)
        return job

    def wait(self) -> None:
        """Take in the results that are ready, waiting a moment for one."""
        from multiprocessing.connection import wait

        ready = wait(self._running, timeout=0.1)
        for pipe in [each for each in self._running if each in ready]:
            job = self._running.pop(pipe)
            job.is_running = False
            with contextlib.suppress(EOFError, OSError):
                job.result = pipe.recv()
                self._idle.append(pipe)

    def close(self) -> None:
        for pipe, process in self._processes.items():
            pipe.close()
            with contextlib.suppress(OSError):
                os.kill(process, signal.SIGKILL)
                os.waitpid(process, 0)

    def _fork(self, function: Callable[[Any], Any]) -> None:
        from multiprocessing.connection import Pipe

        ours, theirs = Pipe()
        with theirs, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of idle tool threads, whose locks a child never takes
            if (process := os.fork()) == 0:
                _serve(function, theirs, [ours, *self._processes])
        self._processes[ours] = process


def _serve(function: Callable[[Any], Any], pipe: "Connection", inherited: "list[Connection]") -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        for other in inherited:
            other.close()  # or the pipe would stay open, and this process alive, after the parent was killed
        while True:
            pipe.send(function(pipe.recv()))
    finally:
        os._exit(0)  # with no clean-up, which would close the parent's files
