"""Mapping a pure function over this machine's cores. The children are forked, so they have the suite already."""

import contextlib
import os
import signal
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_CORES = 8  # beyond these, the one process that reads and writes cannot keep up


def usable_cores() -> int:
    """1 except on Linux: Windows cannot fork, and macOS's libraries may crash in a forked process."""
    cores = getattr(os, "sched_getaffinity", None)
    return min(len(cores(0)), _MOST_CORES) if cores else 1


def map_on_cores(function: Callable[[T], R], items: Iterable[T], cores: int) -> Generator[R, None, None]:
    """`map`, in order. An item that a child fails or dies on is done again here, so that its error is raised here."""
    children: dict[Connection, int] = {}
    busy: deque[tuple[Connection, T]] = deque()

    def result_of(pipe: Connection, item: T) -> Any:
        try:
            return pipe.recv()
        except (EOFError, OSError):
            return function(item)

    try:
        with contextlib.suppress(OSError):  # with no more processes to be had, fewer will do
            while cores > 1 and len(children) < cores:
                _fork(function, children)
        if not children:
            yield from map(function, items)
            return
        idle = list(children)
        for item in items:
            results = []
            if not idle:
                idle.append(busy[0][0])
                results.append(result_of(*busy.popleft()))
            busy.append((pipe := idle.pop(), item))
            with contextlib.suppress(OSError):
                pipe.send(item)
            yield from results
        while busy:
            yield result_of(*busy.popleft())
    finally:
        for pipe, process in children.items():
            pipe.close()
            with contextlib.suppress(OSError):
                os.kill(process, signal.SIGKILL)
                os.waitpid(process, 0)


def _fork(function: Callable[[Any], Any], children: dict[Connection, int]) -> None:
    ours, theirs = Pipe()
    with theirs, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of idle tool threads, whose locks a child never takes
        if (process := os.fork()) == 0:
            _serve(function, theirs, [ours, *children])
    children[ours] = process


def _serve(function: Callable[[Any], Any], pipe: Connection, inherited: list[Connection]) -> NoReturn:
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
