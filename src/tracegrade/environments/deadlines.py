"""Time limits for calls. Most end within microseconds, so a timer is set only for those that last."""

import asyncio
import weakref

from .._util.activity import Activity

_GRACE = 0.05  # seconds after which a call's timer is set, for the time that it would have had anyway

_waiting: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, set[Limit]]" = weakref.WeakKeyDictionary()


class Limit:
    """Has an entered deadline expire after `seconds`, not counting the time that other attempts block the loop."""

    __slots__ = ("_activity", "_deadline", "_due", "_loop", "_timer", "_waiting", "_waits", "was_silent")

    def __init__(self, deadline: asyncio.Timeout, seconds: float | None) -> None:
        self.was_silent = False  # whether it expired while a server kept the call waiting
        self._timer: asyncio.TimerHandle | None = None
        self._waiting: set[Limit] | None = None
        if seconds is None:
            return
        self._loop = loop = asyncio.get_running_loop()
        self._deadline, self._activity = deadline, Activity.current()
        self._due = loop.time() - self._activity.blocked + seconds
        if seconds < 2 * _GRACE:
            self._set_timer()
            return
        if (waiting := _waiting.get(loop)) is None:
            waiting = _waiting[loop] = set()
            loop.call_later(_GRACE, _set_timers, loop)
        self._waiting = waiting
        waiting.add(self)

    def cancel(self) -> None:
        """Before the deadline is left."""
        if self._timer:
            self._timer.cancel()
        elif self._waiting:
            self._waiting.discard(self)

    def _left(self) -> float:
        return self._due + self._activity.blocked - self._loop.time()

    def _set_timer(self) -> None:
        self._timer = self._loop.call_later(self._left() / 2, self._at_half_time)

    def _at_half_time(self) -> None:
        self._waits = self._activity.network_waits()
        self._timer = self._loop.call_later(self._left(), self._expire)

    def _expire(self) -> None:
        if (left := self._left()) > 0.001:
            self._timer = self._loop.call_later(left, self._expire)
        else:
            self.was_silent = bool(self._waits) and self._waits == self._activity.network_waits()
            self._deadline.reschedule(0)


def _set_timers(loop: asyncio.AbstractEventLoop) -> None:
    for limit in _waiting.pop(loop):
        limit._set_timer()
