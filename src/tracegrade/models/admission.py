"""Rate limiting: when a request to a model may be sent.

`Admission` is the queue. It asks `RateLimiter` about the user's caps, `AdaptiveLimit` about the server's 429s, and
the system about open files.
"""

import asyncio
import contextlib
import math
import sys
import time
from collections import deque
from dataclasses import dataclass
from functools import cache
from weakref import WeakValueDictionary

from ..trace import Step, Usage
from .base import Model, WhileQueued

_CATCH_UP = 0.02  # seconds of unused allowance that are kept, since timers fire late
_BYTES_PER_TOKEN = 4
_FIRST_REPLY_TOKENS = 1000.0  # a cautious guess; what it overcharges is given back

_first_wait = 0.0  # as a share of the time between two requests

RATE_LIMIT_SPAN = 70.0  # seconds; most limits count by the minute

_GAIN = 0.03  # of a refusal's step, for each reply: about this share of requests is refused at a steady limit
# After so many replies and seconds without a refusal the gain grows, so that a limit which was lifted is soon left.
_QUIET_REPLIES, _QUIET_SECONDS = 12, 2.0
_RATE_SAMPLE = 20  # replies
_CLOSED_AFTER = 6  # refusals in a row
_FIRST_HOLD, _LONGEST_HOLD = 0.05, 5.0
_FIRST_ANSWER_SPAN = 5.0  # seconds after which a server that has never answered counts as down

_OPEN_FILE_LIMITS = (65_536, 10_240)  # macOS refuses more than the second, whatever its hard limit says

FEW_FILES = (
    "Requests had to queue, because the system allows too few open files for this concurrency. "
    "Raise the hard limit (ulimit -Hn)."
)
# New connections in each pass of the event loop. Thousands started together would each wait for all the others' work
# at every stage, and stay in lockstep for the rest of the run.
_RAMP = 32


class RateLimiter:
    """The user's caps on requests and tokens a minute. Requests are spread evenly, so there is no burst.

    A request's tokens are known only from its reply, so it is charged an estimate, which is then corrected.
    """

    def __init__(self, requests_per_minute: float | None, tokens_per_minute: float | None) -> None:
        self._per_request = 60 / requests_per_minute if requests_per_minute else 0.0
        self._per_token = 60 / tokens_per_minute if tokens_per_minute else 0.0
        self._requests_paid_at = self._tokens_paid_at = 0.0
        self._tokens_per_byte, self._reply_tokens = 1 / _BYTES_PER_TOKEN, _FIRST_REPLY_TOKENS
        self._replies = 0
        if _first_wait:
            now = time.monotonic()
            self._requests_paid_at = now + _first_wait * self._per_request
            self._tokens_paid_at = now + _first_wait * _FIRST_REPLY_TOKENS * self._per_token

    @property
    def opens_at(self) -> float:
        return max(self._requests_paid_at, self._tokens_paid_at)

    def charge(self, now: float, size: int, *, has_waited: bool) -> float:
        """The tokens that a request of `size` bytes is expected to use."""
        tokens = size * self._tokens_per_byte + self._reply_tokens
        since = now - _CATCH_UP if has_waited else now
        self._requests_paid_at = max(self._requests_paid_at, since) + self._per_request
        self._tokens_paid_at = max(self._tokens_paid_at, since) + tokens * self._per_token
        return tokens

    def refund(self, tokens: float) -> None:
        self._tokens_paid_at -= tokens * self._per_token

    def correct(self, now: float, charged: float, size: int, prompt: int | None, reply: int | None, text: int) -> None:
        """Where the server gave no counts, the sizes of the request and of the reply's `text` stand in."""
        prompt = size // _BYTES_PER_TOKEN if prompt is None else prompt
        reply = text // _BYTES_PER_TOKEN if reply is None else reply
        if prompt + reply > charged:
            self._tokens_paid_at = max(self._tokens_paid_at, now - _CATCH_UP)
        self.refund(charged - prompt - reply)
        self._replies += 1
        weight = max(0.1, 1 / self._replies)
        self._tokens_per_byte += (prompt / max(size, 1) - self._tokens_per_byte) * weight
        self._reply_tokens += (reply - self._reply_tokens) * weight


def stagger_requests(place: int, among: int) -> None:
    """Delay the first request, so that processes that each have a share of the caps do not send together."""
    global _first_wait
    _first_wait = place % among / among


@cache
def rate_limiter_for(
    server: str, model: str, requests_per_minute: float | None, tokens_per_minute: float | None
) -> RateLimiter:
    """One for the whole process, so that a new client or event loop brings no new allowance."""
    return RateLimiter(requests_per_minute, tokens_per_minute)


class _Estimate:
    """An estimate of the server's limit. Each 429 lowers it by a step, and each reply raises it a little."""

    def __init__(self, value: float, *, is_rate: bool = False) -> None:
        self.value, self.is_rate = value, is_rate
        self._gain = _GAIN
        self._begin_descent()

    def increase(self, quiet_replies: int, most: float) -> None:
        self._replies += 1
        self._gain = max(_GAIN, self._gain * 0.999)
        gain = max(self._gain, min(4 if self.is_rate else 1, _GAIN * 1.3 ** min(quiet_replies, 100)))
        self.value = min(self.value + self._step * gain, most)
        if self.value >= self._top:
            self._begin_descent()

    def decrease(self) -> None:
        self._refusals += 1
        self.value -= self._step
        if self.value <= self._top / 3:
            # A server that gets thrice what it admits refuses most of it. If it refused less, load was not the cause.
            if self._replies > self._refusals:
                self.value, self._gain = self._top, 2 * self._refusals / self._replies
            else:
                self.value, self._gain = max(self.value, 1 / _LONGEST_HOLD if self.is_rate else 1), _GAIN
            self._begin_descent()

    @property
    def _step(self) -> float:
        return self.value / 20 if self.is_rate else min(1.0, self.value / 5)

    def _begin_descent(self) -> None:
        self._top, self._replies, self._refusals = self.value, 0, 0


class AdaptiveLimit:
    """What a server admits, learnt from its 429s: a number of requests at a time, or a number a second.

    There is no limit at first. A server that refuses even a lone request counts as closed, and is tried at growing
    intervals. If that recurs, the server limits by time, so requests are spaced at the rate that it admitted.
    """

    def __init__(self) -> None:
        self.slots = math.inf  # requests in flight
        self.opens_at = 0.0  # no request is sent before this time
        self._limit: _Estimate | None = None
        self._most_rate = 0.0  # beyond which spacing ends
        self._replies_in_a_row = self._refusals_in_a_row = self._quiet_replies = 0
        self._last_refusal = self._first_refusal = self._reopened_at = -math.inf
        self._has_answered = False
        self._closed_at: float | None = None
        self._counting_since, self._counted = 0.0, 0

    def sent(self, now: float) -> None:
        if self._closed_at is not None:
            self._hold(now, self._closed_at)
        elif self._limit and self._limit.is_rate:
            self.opens_at = max(self.opens_at, now - 0.005) + 1 / self._limit.value  # timers fire late

    def answered(self, now: float, demand: int) -> None:
        """`demand` is the most requests that ever wanted to be in flight together."""
        self._has_answered, self._refusals_in_a_row = True, 0
        self._replies_in_a_row += 1
        self._counted += 1
        if self._closed_at is not None:
            self._reopen(now)
        elif limit := self._limit:
            self._quiet_replies += self._replies_in_a_row > _QUIET_REPLIES and now - self._last_refusal > _QUIET_SECONDS
            if limit.is_rate:
                limit.increase(self._quiet_replies, self._most_rate)
                self._limit = None if limit.value >= self._most_rate else limit
            else:
                limit.increase(self._quiet_replies, 2.0 * demand)
                self.slots = limit.value

    def refused(self, now: float, in_flight: int, demand: int) -> None:
        if not self._refusals_in_a_row:
            self._first_refusal = now
        self._last_refusal, self._replies_in_a_row, self._quiet_replies = now, 0, 0
        self._refusals_in_a_row += 1
        if self._closed_at is not None or self._is_down(now, in_flight):
            return
        if self._refusals_in_a_row >= _CLOSED_AFTER and not in_flight:
            self._closed_at, self.slots, self._limit = now, math.inf, None
            self._hold(now, now)
            return
        self._limit = limit = self._limit or _Estimate(demand)
        limit.decrease()
        if not limit.is_rate:
            self.slots = limit.value

    def reset_if_down(self, now: float, in_flight: int) -> None:
        """Stop holding requests back from a server that has long admitted nothing, so that they fail soon."""
        if self._is_down(now, in_flight):
            self.slots, self.opens_at, self._limit, self._closed_at = math.inf, 0.0, None, None

    def _is_down(self, now: float, in_flight: int) -> bool:
        span = RATE_LIMIT_SPAN if self._has_answered else _FIRST_ANSWER_SPAN
        return bool(self._refusals_in_a_row) and not in_flight and now - self._first_refusal > span

    def _hold(self, now: float, closed_at: float) -> None:
        self.opens_at = now + min(max(_FIRST_HOLD, (now - closed_at) / 2), _LONGEST_HOLD)

    def _reopen(self, now: float) -> None:
        self._closed_at, self.opens_at = None, 0.0
        is_first = now - self._reopened_at > 2 * RATE_LIMIT_SPAN  # one closure says nothing about a rate
        self._reopened_at = now
        if not is_first:
            rate = max(self._counted / max(now - self._counting_since, 0.001), 1 / _LONGEST_HOLD)
            self._limit, self._most_rate = _Estimate(rate, is_rate=True), 16 * rate
        if is_first or self._counted >= _RATE_SAMPLE:
            self._counting_since, self._counted = now, 0


def room_for_connections(wanted: int) -> int:
    """How many connections fit within the limit on open files, which is raised when it comes near."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return sys.maxsize
    for limit in _OPEN_FILE_LIMITS:
        limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        if soft < min(limit, 4 * wanted):
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                soft = limit
    return max(1, soft - min(soft // 4, 512))


@dataclass(slots=True)
class Ticket:
    """One admitted request."""

    size: int  # of the request, in bytes
    sent_at: float = 0.0
    tokens: float = 0.0  # charged in advance


class Admission:
    """The queue in front of a model. A request goes when the server's 429s, the user's caps and the system allow."""

    def __init__(self, limiter: RateLimiter | None) -> None:
        self.is_short_of_files = False
        self._limiter, self._adaptive = limiter, AdaptiveLimit()
        self._queue: deque[tuple[Ticket, asyncio.Future[None]]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._in_flight = self._demand = 0
        self._room = 1  # connections that the system allows
        self._ramp, self._is_ramping = _RAMP, False

    async def enter(self, size: int, while_queued: WhileQueued) -> Ticket:
        """Wait for the request's turn. Every ticket must be given to `leave`."""
        ticket, now = Ticket(size), time.monotonic()
        if (demand := self._in_flight + len(self._queue) + 1) > self._demand:
            self._demand, self._room = demand, max(1, room_for_connections(demand) // len(_shared or [self]))
            self.is_short_of_files |= demand > self._room
        if not self._queue and self._has_slot() and self._opens_at() <= now:
            self._admit(ticket, now, has_waited=False)
            return ticket
        turn = asyncio.get_running_loop().create_future()
        with while_queued():
            self._queue.append((ticket, turn))
            if len(self._queue) == 1:
                self._advance()
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():  # its turn had just come
                    self.leave(ticket)
                raise
        return ticket

    def leave(self, ticket: Ticket, *, answered: bool = False, status: int | None = None) -> None:
        """End a request. `status` is that of the server's error reply, which uses no tokens."""
        self._in_flight -= 1
        now = time.monotonic()
        if answered:
            self._adaptive.answered(now, self._demand)
        else:
            if status == 429:
                self._adaptive.refused(now, self._in_flight, self._demand)
            self._adaptive.reset_if_down(now, self._in_flight)
        if status and self._limiter:
            self._limiter.refund(ticket.tokens)
        if self._queue:
            self._advance()

    def count(self, ticket: Ticket, usage: Usage, step: Step | None) -> None:
        """Replace an answered request's estimate by the tokens that it used."""
        if self._limiter:
            parts = (step.text, step.reasoning or "", *(str(call.arguments) for call in step.calls)) if step else ()
            counts = usage.prompt_tokens, usage.completion_tokens, sum(map(len, parts))
            self._limiter.correct(time.monotonic(), ticket.tokens, ticket.size, *counts)
            self._advance()

    def _has_slot(self) -> bool:
        return not self._in_flight or self._in_flight + 1 <= min(self._adaptive.slots, self._room, self._ramp)

    def _opens_at(self) -> float:
        return max(self._adaptive.opens_at, self._limiter.opens_at) if self._limiter else self._adaptive.opens_at

    def _admit(self, ticket: Ticket, now: float, *, has_waited: bool) -> None:
        self._in_flight += 1
        ticket.sent_at = now
        self._adaptive.sent(now)
        if self._limiter:
            ticket.tokens = self._limiter.charge(now, ticket.size, has_waited=has_waited)

    def _advance(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._queue and self._has_slot():
            ticket, turn = self._queue[0]
            if not turn.cancelled():
                now = time.monotonic()
                if (wait := self._opens_at() - now) > 0:
                    self._timer = turn.get_loop().call_later(wait, self._advance)
                    return
                self._admit(ticket, now, has_waited=True)
                turn.set_result(None)
            self._queue.popleft()
        if self._queue and self._in_flight >= self._ramp and not self._is_ramping:
            self._is_ramping = True
            asyncio.get_running_loop().call_soon(self._ramp_up)

    def _ramp_up(self) -> None:
        self._ramp, self._is_ramping = self._ramp + _RAMP, False
        self._advance()


_shared: WeakValueDictionary[tuple[object, ...], Admission] = WeakValueDictionary()


def admission_for(server: str, model: Model) -> Admission:
    """The queue that is shared by all clients on this event loop that have the same server, model and caps."""
    caps = model.requests_per_minute, model.tokens_per_minute
    key = server, model.name.partition("/")[2], *caps
    admission = Admission(rate_limiter_for(*key) if any(caps) else None)
    return _shared.setdefault((asyncio.get_running_loop(), *key), admission)
