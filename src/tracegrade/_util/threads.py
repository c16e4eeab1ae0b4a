"""Runs users' blocking code off the event loop.

A hung tool must stall neither other attempts nor the exit, so these threads are daemons, and a new one starts
whenever none is free. `ThreadPoolExecutor` joins its threads at exit. anyio's `to_thread` can abandon them, but
made a model call about 40% dearer in benchmarks/overhead.py.
"""

import ast
import asyncio
import collections
import contextlib
import contextvars
import functools
import gc
import inspect
import os
import threading
import types
import weakref
from collections.abc import Callable, Coroutine, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from .activity import in_activity

T = TypeVar("T")

WORKER_NAME = "tracegrade-worker"

_IDLE_SECONDS = 30
_GRACE_SECONDS = 3
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


_Job = Callable[[], Callable[[], object]]  # returns how to announce its result
_Outcome = tuple[Any, BaseException | None]


class _Pool:
    """While a job waits, one thread is awake and free to take it. So quick jobs share a thread; slow ones do not."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jobs: collections.deque[_Job] = collections.deque()
        self._lock = threading.Lock()
        self._free = 0
        self._asleep: list[threading.Lock] = []

    def submit(self, job: _Job) -> None:
        self.jobs.append(job)
        self.wake()

    def wake(self) -> None:
        with self._lock:
            if self._free or not self.jobs:
                return
            self._free += 1
            if self._asleep:
                return self._asleep.pop().release()
        try:
            threading.Thread(target=self._work, name=WORKER_NAME, daemon=True).start()
        except RuntimeError:  # the system allows no more threads, so the job waits for a busy one
            with self._lock:
                self._free -= 1

    def _work(self) -> None:
        wakeup = threading.Lock()
        wakeup.acquire()
        while job := self._next(wakeup):
            if self.jobs and not self._free:
                self.wake()
            announce = job()
            with self._lock:
                self._free += 1
            with contextlib.suppress(RuntimeError):  # the loop is closed: nobody waits any more
                announce()
            del job, announce

    def _next(self, wakeup: threading.Lock) -> _Job | None:
        while True:
            with self._lock:
                self._free -= 1
                if self.jobs:
                    return self.jobs.popleft()
                self._asleep.append(wakeup)
            if not wakeup.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    if not wakeup.acquire(blocking=False):
                        self._asleep.remove(wakeup)
                        return None


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


class _Batcher:
    """One loop's jobs and results. Those that come together share a wake-up, which saves an eighth of a call's CPU."""

    def __init__(self) -> None:
        self._results: collections.deque[tuple[asyncio.Future[_Outcome], _Outcome]] = collections.deque()
        self._is_waking = self._is_sending = False

    def send(self, future: asyncio.Future[_Outcome], work: Callable[[], Any]) -> None:
        _pool.jobs.append(functools.partial(self._run, future, work))
        if not self._is_sending:
            self._is_sending = True
            future.get_loop().call_soon(self._wake_pool)

    def _wake_pool(self) -> None:
        self._is_sending = False
        _pool.wake()

    def _run(self, future: asyncio.Future[_Outcome], work: Callable[[], Any]) -> Callable[[], object]:
        try:
            return functools.partial(self._post, future, (work(), None))
        except BaseException as error:
            return functools.partial(self._post, future, (None, error))

    def _post(self, future: asyncio.Future[_Outcome], outcome: _Outcome) -> None:
        self._results.append((future, outcome))
        if not self._is_waking:
            self._is_waking = True
            future.get_loop().call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._is_waking = False  # first, so that whatever is posted from now on is seen here or wakes the loop again
        while self._results:
            future, outcome = self._results.popleft()
            if not future.done():
                future.set_result(outcome)


_batchers: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Batcher]" = weakref.WeakKeyDictionary()


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run a function in a thread. Cancelling the wait abandons the thread, and its result is dropped."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[_Outcome] = loop.create_future()
    batcher = _batchers.get(loop) or _batchers.setdefault(loop, _Batcher())
    batcher.send(future, functools.partial(contextvars.copy_context().run, in_activity(function), *args, **kwargs))
    value, error = await future
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]


@contextlib.contextmanager
def collector_off() -> Iterator[None]:
    """Pause the garbage collector, if it is on."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def parse_source(source: str | bytes) -> ast.Module:
    """`ast.parse` with the garbage collector off.

    Some releases of Python 3.11 raise SystemError if a finaliser lets another parse begin in the middle of one.
    """
    with collector_off():
        return ast.parse(source)


def is_async(function: Callable[..., Any]) -> bool:
    if type(function) is types.FunctionType and not function.__dict__:  # the usual case, asked on every call
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call_user_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a plain one in a thread."""
    value = function(*args, **kwargs) if is_async(function) else await in_thread(function, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run` that also works where a loop is already running, as in a notebook."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _run_in_new_thread(coroutine, loop)
    return _run(coroutine)


class DaemonExecutor(ThreadPoolExecutor):
    """The pool as a loop's default executor, which `asyncio.to_thread` uses in users' async code."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        function = in_activity(function)

        def job() -> Callable[[], object]:
            try:
                return functools.partial(future.set_result, function(*args, **kwargs))
            except BaseException as error:
                return functools.partial(future.set_exception, error)

        _pool.submit(job)
        return future


@contextlib.contextmanager
def _fewer_collections() -> Iterator[None]:
    """With thousands of attempts in flight, the collector's usual rate takes a third of the CPU and frees little."""
    usual = gc.get_threshold()
    if threading.current_thread() is threading.main_thread() and 0 < usual[0] < _OBJECTS_BETWEEN_COLLECTIONS:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *usual[1:])
        try:
            yield
        finally:
            gc.set_threshold(*usual)
    else:
        yield


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run` that does not wait for ever on tasks and threads that users' code left behind."""
    runner = asyncio.Runner()
    loop = runner.get_loop()
    loop.set_default_executor(DaemonExecutor())
    try:
        with _fewer_collections():
            return runner.run(coroutine)
    finally:
        for task in (left := asyncio.all_tasks(loop)):
            task.cancel()
        if left and loop.run_until_complete(asyncio.wait(left, timeout=_GRACE_SECONDS))[1]:
            # Tasks that ignore every signal to stop print tracebacks when collected. What a daemon holds never is.
            threading.Thread(target=lambda tasks: threading.Event().wait(), args=[left], daemon=True).start()
            asyncio.set_event_loop(None)
            loop.close()
        else:
            runner.close()


# The callbacks that wait on the caller's loop, and how many there were when it stopped.
_callers_queue: contextvars.ContextVar[tuple[Sized, int]] = contextvars.ContextVar("callers_queue", default=((), 0))


def is_callers_loop_awaited() -> bool:
    """Whether work has been handed to the loop that `run_blocking` blocks, where it cannot run."""
    queue, length = _callers_queue.get()
    return len(queue) > length


def _run_in_new_thread(coroutine: Coroutine[Any, Any, T], caller: asyncio.AbstractEventLoop) -> T:
    result: Future[T] = Future()
    cancel: Future[Callable[[], object]] = Future()

    async def main() -> T:
        _callers_queue.set((queue := getattr(caller, "_ready", ()), len(queue)))
        task = asyncio.ensure_future(coroutine)
        cancel.set_result(functools.partial(asyncio.get_running_loop().call_soon_threadsafe, task.cancel))
        return await task

    def run() -> None:
        try:
            result.set_result(_run(main()))
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        return result.result()
    except KeyboardInterrupt:
        with contextlib.suppress(RuntimeError):
            cancel.result()()
        thread.join()
        raise
