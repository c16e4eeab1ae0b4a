"""Time limits for tool calls and model requests."""

import asyncio
from types import TracebackType
from typing import Self

from .activity import Activity

# Most calls end sooner than this, so their timers are never set. One timer on the loop stands in for them all.
_TIMER_DELAY = 1.0

_without_timer: dict[asyncio.AbstractEventLoop, set["Deadline"]] = {}


class Deadline:
    """Like `asyncio.timeout`, but it does not count the time for which other attempts block the event loop.

    Use it with a plain `with`, inside a task. None is no limit.
    """

    expired = False
    was_silent = False  # whether a server had sent nothing for the second half of the time
    _timer: asyncio.TimerHandle | None = None
    _group: set["Deadline"] | None = None

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds

    def __enter__(self) -> Self:
        if self._seconds is None:
            return self
        self._loop = loop = asyncio.get_running_loop()
        task = asyncio.current_task(loop)
        assert task is not None
        self._task, self._cancelling, self._activity = task, task.cancelling(), Activity.current()
        self._due = loop.time() - self._activity.blocked + self._seconds
        if self._seconds < 2 * _TIMER_DELAY:
            self._set_timer()
        else:
            group = _without_timer.get(loop)
            self._group = _new_group(loop) if group is None else group
            self._group.add(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._timer:
            self._timer.cancel()
        elif self._group:
            self._group.discard(self)
        if self.expired and self._task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
            raise TimeoutError from error

    def _left(self) -> float:
        return self._due + self._activity.blocked - self._loop.time()

    def _set_timer(self) -> None:
        assert self._seconds is not None
        self._timer = self._loop.call_later(self._left() - self._seconds / 2, self._at_half_time)

    def _at_half_time(self) -> None:
        self._timer = self._loop.call_later(self._left(), self._at_end, self._activity.network_waits())

    def _at_end(self, waits: set[object]) -> None:
        if (left := self._left()) > 0.001:
            self._timer = self._loop.call_later(left, self._at_end, waits)
        else:
            self.was_silent = bool(waits) and waits == self._activity.network_waits()
            self._timer = self._loop.call_later(0, self._expire)  # after any reply that has already arrived

    def _expire(self) -> None:
        self.expired = True
        self._task.cancel()


def _new_group(loop: asyncio.AbstractEventLoop) -> set[Deadline]:
    for other in list(_without_timer):
        if other.is_closed():  # before its timer fired
            _without_timer.pop(other, None)
    loop.call_later(_TIMER_DELAY, _set_timers, loop)
    return _without_timer.setdefault(loop, set())


def _set_timers(loop: asyncio.AbstractEventLoop) -> None:
    for deadline in _without_timer.pop(loop):
        deadline._set_timer()
