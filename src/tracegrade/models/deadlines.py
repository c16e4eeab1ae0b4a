"""One timer for all requests with the same time-out. A timer for each shows in the CPU per call."""

import asyncio
from typing import Any

from .._util.activity import unblocked_time

Task = asyncio.Task[Any]


class Deadlines:
    """Cancels a task that is still watched when its time is up, not counting time in which the loop was blocked."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due: dict[Task, float] = {}  # soonest first, since all get the same time
        self._expired: set[Task] = set()
        self._timer: asyncio.TimerHandle | None = None

    def watch(self) -> Task:
        task = asyncio.current_task()
        assert task is not None
        self._due[task] = unblocked_time() + self._seconds
        if self._timer is None:
            self._timer = task.get_loop().call_later(self._seconds, self._expire)
        return task

    def release(self, task: Task) -> bool:
        """Whether the task's time ran out, and nobody else has cancelled it."""
        if self._due.pop(task, None) is not None or task not in self._expired:
            return False
        self._expired.remove(task)
        return task.uncancel() == 0

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        self._timer, now = None, unblocked_time()
        for task, due in list(self._due.items()):
            if due > now:
                self._timer = task.get_loop().call_later(due - now, self._expire)
                return
            del self._due[task]
            self._expired.add(task)
            task.cancel()
