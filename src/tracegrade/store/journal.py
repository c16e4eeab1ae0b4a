"""Commits a live run's records from a thread, so that waiting for the disk stalls no attempt."""

import asyncio
import collections
import contextlib
import queue
import threading
from typing import Self

from .disk import NoSpaceError
from .writer import STORE_GRADE, RunWriter, Statement

_Entry = tuple[list[Statement], "asyncio.Future[None] | None"]

_LONGEST_WAIT = 0.1  # seconds for which a grade waits for a commit to share
_SECONDS_IF_INTERRUPTED = 5


class Journal:
    """A queue of statements, committed in order. Those that arrive during one commit share the next."""

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._entries: collections.deque[_Entry] = collections.deque()
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_woken = False
        self._is_closing = False
        self._closed = threading.Event()
        self._failure: Exception | None = None
        self._has_lost_entries = False
        self._loop = asyncio.get_running_loop()

    def __enter__(self) -> Self:
        self._writer.file.lock.reserve_space()
        threading.Thread(target=self._drain, name="tracegrade-journal", daemon=True).start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            self._is_closing = True
            self._wakeups.put(None)
            self._closed.wait()
        except KeyboardInterrupt:  # a second Ctrl-C: what is queued has been paid for
            self._wakeups.put(None)
            self._closed.wait(_SECONDS_IF_INTERRUPTED)
            raise
        if self._failure and kind is None:
            raise self._failure

    def write(self, statements: list[Statement]) -> None:
        self._entries.append((statements, None))
        # A commit costs more than a model call. A grade can wait for one, since a resume would make it again.
        if any(query != STORE_GRADE for query, _ in statements):
            self._wake()

    async def write_durably(self, statements: list[Statement]) -> None:
        done: asyncio.Future[None] = self._loop.create_future()
        self._entries.append((statements, done))
        self._wake()
        await done
        if self._failure:
            raise self._failure

    def _wake(self) -> None:
        if not self._is_woken:
            self._is_woken = True
            self._wakeups.put(None)

    def _drain(self) -> None:
        try:
            is_last = False
            while not is_last:
                with contextlib.suppress(queue.Empty):
                    self._wakeups.get(timeout=_LONGEST_WAIT)
                self._is_woken = False  # first, so that an entry is either taken now or wakes the thread again
                is_last = self._is_closing
                entries = [self._entries.popleft() for _ in range(len(self._entries))]
                if entries and not self._has_lost_entries:
                    self._commit([statement for statements, _ in entries for statement in statements])
                if waiting := [done for _, done in entries if done is not None]:
                    with contextlib.suppress(RuntimeError):  # the loop is closed: nobody waits any more
                        self._loop.call_soon_threadsafe(_release, waiting)
        finally:
            self._closed.set()

    def _commit(self, statements: list[Statement]) -> None:
        """Any failure stops the run. On a full disk, the reserved space takes the results that come in meanwhile."""
        try:
            self._writer.commit(statements)
        except Exception as error:
            self._failure = self._failure or error
            if isinstance(error, NoSpaceError) and self._writer.file.lock.free_space():
                self._commit(statements)
            else:
                self._has_lost_entries = True  # later entries build on the lost ones, as a grade does on its trace


def _release(waiting: "list[asyncio.Future[None]]") -> None:
    for done in waiting:
        if not done.done():
            done.set_result(None)
