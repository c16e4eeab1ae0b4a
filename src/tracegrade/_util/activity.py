"""Where an attempt's time goes: its tasks and threads, what they wait for, and how long others held the event loop.

Attempts share an event loop, so one that blocks it stops them all. A thread samples the running task 50 times a
second, so that time limits can leave out the time that other attempts took.
"""

import asyncio
import contextvars
import gc
import inspect
import linecache
import os
import re
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any, TypeVar

T = TypeVar("T")

HTTP_CLIENTS = ("http.client", "urllib", "requests", "httpx", "httpcore", "aiohttp", "botocore", "grpc")
_DATABASES = ("psycopg", "psycopg_pool", "asyncpg", "pg8000", "pymysql", "aiomysql", "MySQLdb", "mysql", "pyodbc")
_NETWORK = (
    *(*HTTP_CLIENTS, *_DATABASES, "redis", "pymongo", "websockets", "socket", "ssl"),
    *("h11", "openai._base_client", "openai._streaming", "anthropic._base_client", "anthropic._streaming"),
)
# Sockets and some drivers are written in C, so that the innermost frame is their caller's.
_BLOCKING_CALL = r"\.(recv|recv_into|recvfrom|sendall|connect|execute|executemany|commit)\("
_WAITING = ("asyncio", "anyio", "selectors", "threading", "concurrent", "contextlib")  # on behalf of their callers
SAMPLER_NAME = "tracegrade-sampler"
_SAMPLE_SECONDS = 0.02

_current: contextvars.ContextVar["Activity | None"] = contextvars.ContextVar("activity", default=None)
_OWNER = "_tracegrade_activity"  # an attribute of tasks: each request starts one, and a weak dictionary costs more


class Activity:
    """The work of one attempt: the running task, and every task and thread that it starts from now on."""

    def __init__(self) -> None:
        self._tasks: list[weakref.ref[asyncio.Task[Any]]] = []
        self._threads: set[int] = set()
        self._busy = _sampler.start(asyncio.get_running_loop())
        self._not_blocked = self._busy.seconds  # grows by the time for which its own tasks run
        self.adopt()

    @staticmethod
    def current() -> "Activity":
        return _current.get() or Activity()

    @property
    def blocked(self) -> float:
        """Seconds for which other tasks have held a shared event loop."""
        return self._busy.seconds - self._not_blocked

    def adopt(self) -> None:
        """Count the running task as part of this activity."""
        _current.set(self)
        if task := asyncio.current_task():
            self.add(task)

    def release(self, task: "asyncio.Task[Any]") -> None:
        """Stop counting a task, until it is added again."""
        setattr(task, _OWNER, None)

    def network_waits(self) -> set[object]:
        """The reads and connects that are pending. Each stays the same until more than a keep-alive arrives."""
        stacks = [_stack_of(task) for ref in self._tasks if (task := ref()) and _owner_of(task) is self]
        threads = sys._current_frames() if self._threads else {}
        for ident in threads.keys() & self._threads.copy():
            stacks.append([frame for frame, _ in traceback.walk_stack(threads[ident])][::-1])
            for frame in stacks[-1]:
                if frame.f_code is asyncio.BaseEventLoop.run_forever.__code__:  # the code runs a loop of its own
                    stacks += map(_stack_of, asyncio.all_tasks(frame.f_locals["self"]))
        return {_identity_of_wait(stack) for stack in stacks if is_network_wait(stack) or _is_socket_wait(stack)}

    def add(self, task: "asyncio.Task[Any]") -> None:
        setattr(task, _OWNER, self)
        if len(self._tasks) % 1024 == 1023:
            self._tasks = [ref for ref in self._tasks if ref()]
        self._tasks.append(weakref.ref(task))


def in_activity(function: Callable[..., T]) -> Callable[..., T]:
    """A function for another thread, which belongs to the caller's activity while it runs."""
    if (activity := _current.get()) is None:
        return function

    def run(*args: Any, **kwargs: Any) -> T:
        activity._threads.add(ident := threading.get_ident())
        try:
            return function(*args, **kwargs)
        finally:
            activity._threads.discard(ident)

    return run


def share(loop: asyncio.AbstractEventLoop) -> None:
    """Declare a further loop on which attempts run tasks."""
    if loop not in _sampler.further:
        loop.set_task_factory(_new_task)
        _sampler.further = (*_sampler.further, loop)


def is_network_wait(stack: Sequence[FrameType]) -> bool:
    """Whether a stack, outermost frame first, ends in a network client."""
    frame = _innermost(stack)
    if frame is None or not _is_in(frame, _NETWORK) or _module(frame).startswith("aiohttp.web"):
        return False
    # The private copy of a SQL environment has no other clients, so there a slow query is the call's own doing.
    is_private = any(_module(each).startswith("tracegrade.environments.sql") for each in stack)
    return not (is_private and _is_in(frame, _DATABASES))


def _is_socket_wait(stack: Sequence[FrameType]) -> bool:
    """Whether a stack ends in a call on a bare socket, an asyncio stream over one, or a driver written in C."""
    if not stack:
        return False
    last = stack[-1]
    if _module(last) == "asyncio.streams":
        transport = getattr(last.f_locals.get("self"), "_transport", None)
        return transport is not None and transport.get_extra_info("socket") is not None  # and not a subprocess's pipe
    if _is_in(last, ("asyncio",)):
        return last.f_code.co_name.startswith("sock_")
    if _is_in(last, _DATABASES) or not re.search(
        _BLOCKING_CALL, linecache.getline(last.f_code.co_filename, last.f_lineno or 0)
    ):
        return False
    values = [*last.f_locals.values(), *map(last.f_globals.get, last.f_code.co_names)]
    values += [each for value in values if not inspect.ismodule(value) for each in gc.get_referents(value)[:50]]
    return any(str(type(each).__module__).partition(".")[0].rstrip("2") in ("socket", *_DATABASES) for each in values)


def _identity_of_wait(stack: Sequence[FrameType]) -> object:
    """The call that returns once the server has something to say, however many keep-alives come first."""
    for frame in stack:
        if frame.f_code.co_name == "read_past_keep_alives":
            return frame
        if _module(frame).endswith("._streaming") and "sse" in frame.f_code.co_varnames:  # of openai or anthropic
            event = frame.f_locals.get("sse")
            return frame, None if getattr(event, "event", None) == "ping" else event
    outermost = stack[-1]
    for frame in reversed(stack):
        if _is_in(frame, _NETWORK):
            outermost = frame
        elif not _is_in(frame, _WAITING):
            break
    # A generator outlasts the pieces that it yields.
    is_generator = outermost.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR)
    return _innermost(stack) if is_generator else outermost


def _owner_of(task: "asyncio.Task[Any]") -> Activity | None:
    return getattr(task, _OWNER, None)


def _innermost(stack: Sequence[FrameType]) -> FrameType | None:
    return next((frame for frame in reversed(stack) if not _is_in(frame, _WAITING)), None)


def _is_in(frame: FrameType, packages: tuple[str, ...]) -> bool:
    module = _module(frame)
    return module in packages or module.partition(".")[0].rstrip("23") in packages  # as in urllib3


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _stack_of(task: "asyncio.Task[Any]") -> list[FrameType]:
    return list(_frames_awaited(task.get_coro()))


def _frames_awaited(awaited: Any) -> Iterator[FrameType]:
    while awaited is not None:
        if isinstance(awaited, CoroutineType):
            frame, awaited = awaited.cr_frame, awaited.cr_await
        elif isinstance(awaited, AsyncGeneratorType):
            frame, awaited = awaited.ag_frame, awaited.ag_await
        elif isinstance(awaited, GeneratorType):
            frame, awaited = awaited.gi_frame, awaited.gi_yieldfrom
        else:  # what `async for` and `__await__` wrap has no attribute that names it
            inner = (each for each in gc.get_referents(awaited) if isinstance(each, CoroutineType | AsyncGeneratorType))
            frame, awaited = None, next(inner, None)
        if frame:
            yield frame


def _new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
    task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
    if activity := _current.get():
        activity.add(task)
    return task


class _BusyTime:
    """How long tasks have held one event loop."""

    seconds = 0.0


class _Sampler:
    def __init__(self) -> None:
        # By loop, since one that another run uses, such as a notebook's, holds up none of this run's attempts.
        self.busy: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _BusyTime] = weakref.WeakKeyDictionary()
        self.reset()

    def reset(self) -> None:
        self.further: tuple[asyncio.AbstractEventLoop, ...] = ()
        self._loops: list[asyncio.AbstractEventLoop] = []  # the thread runs for as long as there are any
        self._lock = threading.Lock()

    def start(self, loop: asyncio.AbstractEventLoop) -> _BusyTime:
        if loop in self._loops:
            return self.busy[loop]
        if loop.get_task_factory() is None:
            loop.set_task_factory(_new_task)
        with self._lock:
            busy = self.busy.setdefault(loop, _BusyTime())
            if not self._loops:
                threading.Thread(target=self._sample, name=SAMPLER_NAME, daemon=True).start()
            self._loops = [*self._loops, loop]
        return busy

    def _sample(self) -> None:
        before = time.monotonic()
        while True:
            time.sleep(_SAMPLE_SECONDS)
            with self._lock:
                self._loops = [loop for loop in self._loops if loop.is_running()]
                if not self._loops:
                    return
            now = time.monotonic()
            self._count(now - before)
            before = now

    def _count(self, seconds: float) -> None:
        for loop in self._loops:
            if running := [task for each in (loop, *self.further) if (task := asyncio.current_task(each))]:
                busy = self.busy[loop]
                busy.seconds += seconds
                for activity in filter(None, set(map(_owner_of, running))):
                    activity._not_blocked += seconds if activity._busy is busy else 0


_sampler = _Sampler()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_sampler.reset)
