"""Clients and rate-limited servers on a clock that jumps, so that minutes of traffic take a moment."""

import asyncio
import contextlib
import random
import selectors
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

from tracegrade.errors import InfrastructureError
from tracegrade.models import admission, http
from tracegrade.models.base import Model
from tracegrade.models.chat import OPENAI
from tracegrade.models.endpoint import Endpoint
from tracegrade.models.failures import Failure
from tracegrade.trace import Step, Usage

TRAVEL = 0.001  # seconds, each way


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now, loop = 0.0, self

        class Jump(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "every request waits for ever"
                loop.now += max(timeout, 1e-6)
                return []

        super().__init__(Jump())

    def time(self):
        return self.now


@dataclass
class Traffic:
    """`refuses(traffic, now)` gives a status for each request that is to fail."""

    refuses: object
    latency: float
    in_flight: int = 0
    admitted: list = field(default_factory=list)  # times
    refused: int = 0
    errored: int = 0
    seconds: float = 0
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    async def exchange(self, *request):
        await asyncio.sleep(TRAVEL)
        now = asyncio.get_running_loop().time()
        if status := self.refuses(self, now):
            self.refused += 1
            await asyncio.sleep(TRAVEL)
            return Failure("transient", f"HTTP {status}", from_api=True, status=status)
        self.admitted.append(now)
        self.in_flight += 1
        await asyncio.sleep(self.latency * self.rng.uniform(0.5, 1.5))
        self.in_flight -= 1
        await asyncio.sleep(TRAVEL)
        return Step(0, 0, usage=Usage(900, 100))


def simulate(refuses, *, latency, lanes, calls, **settings):
    """The real transport, with only the exchange on the wire replaced."""
    traffic, left = Traffic(refuses, latency), iter(range(calls))
    model = Model("openai/simulated", base_url="http://127.0.0.1/v1", **settings)
    transport = http.Transport(Endpoint(model, OPENAI), model, print)
    transport._try = traffic.exchange

    async def lane():
        for _ in left:
            try:
                await transport.post(b"x" * 400, None, None, lambda seconds: None, contextlib.nullcontext)
            except InfrastructureError:
                traffic.errored += 1

    async def everything():
        await asyncio.gather(*(lane() for _ in range(lanes)))

    with contextlib.closing(JumpingLoop()) as loop, contextlib.ExitStack() as patches:
        for module in (admission, http):
            patches.enter_context(mock.patch.object(module, "time", SimpleNamespace(monotonic=loop.time)))
        patches.enter_context(mock.patch.multiple(http, FIRST_PAUSE=0.5, _jitter=random.Random(0)))
        patches.callback(admission.rate_limiter_for.cache_clear)
        loop.run_until_complete(everything())
        traffic.seconds = loop.time()
    return traffic


def at_a_time(most):
    return lambda traffic, now: traffic.in_flight >= most and 429


def each_window(most, seconds=1):
    return lambda t, now: len(t.admitted) >= most and t.admitted[-most] // seconds == now // seconds and 429


def from_a_bucket(rate, size):
    level, filled = size, 0.0

    def refuses(traffic, now):
        nonlocal level, filled
        level, filled = min(size, level + (now - filled) * rate), now
        if level < 1:
            return 429
        level -= 1

    return refuses


def at_random(share, status=429):
    return lambda traffic, now: traffic.rng.random() < share and status
