"""One worker, as the writer sees it."""

import asyncio
import itertools
import math
from collections.abc import AsyncIterator, Callable

import msgspec

from ..._util.json_text import encode
from ..._util.logs import logger
from ...errors import InputError, RunPaused
from . import messages as m
from .links import Link

Listener = Callable[[m.Spent | m.NewJudgement], None]

_SECONDS_OF_GRACE = 15
_RAISED = {"input": InputError, "pause": RunPaused, "crash": RuntimeError}


class WorkerGone(Exception):
    """The worker died or froze before it answered."""

    pass


class Remote:
    """Sends orders to one worker, and matches its reports to them."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.load = 0  # attempts that it is running or grading
        self.is_reserved = False  # for one attempt alone
        self.has_worked = self.is_gone = False
        self.status = m.Heartbeat([], 0)
        self.is_frozen = False
        self._silence, self._longest_attempt = 0.0, math.inf
        self._tickets = itertools.count()
        self._open: dict[int, tuple[asyncio.Future[m.Done | m.Raised | None], Listener]] = {}
        self._outbox: list[bytes] = []

    def tell(self, order: m.Order | m.Setup) -> None:
        """Orders that are given in one turn of the event loop go as one batch."""
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox.append(encode(order) + b"\n")

    async def ask(self, order: Callable[[int], m.Order], listener: Listener = lambda report: None) -> m.Done:
        """Send an order and wait for its answer. `order` makes it from a ticket."""
        if self.is_gone:
            raise WorkerGone
        ticket = next(self._tickets)
        future: asyncio.Future[m.Done | m.Raised | None] = asyncio.get_running_loop().create_future()
        self._open[ticket] = future, listener
        self.tell(order(ticket))
        try:
            answer = await future
        finally:
            del self._open[ticket]
        if answer is None:
            raise WorkerGone
        if isinstance(answer, m.Raised):
            raise _RAISED[answer.kind](answer.text)
        return answer

    async def read_reports(self) -> AsyncIterator[m.Ready | m.PreflightPassed | m.Raised]:
        """Delivers answers until the worker is gone, and yields the reports that answer nothing."""
        decode, unfinished = msgspec.json.Decoder(m.Report).decode, bytearray()
        is_first = True
        while data := await self.link.receive():
            self._silence = 0
            unfinished += data
            if b"\n" not in data:
                continue
            *lines, unfinished = unfinished.split(b"\n")
            for line in lines:
                if is_first and not line.startswith(b'{"type":'):
                    continue  # something printed while Python was starting
                is_first = False
                report = decode(line)
                if isinstance(report, m.Ready):
                    self._longest_attempt = report.longest_attempt or math.inf
                if isinstance(report, m.Heartbeat):
                    self.status = report
                elif isinstance(report, m.Logged):
                    logger.log(report.level, "%s (%s)", report.text, self.link.name, extra={"attempt": None})
                elif isinstance(report, m.Ready | m.PreflightPassed) or report.ticket is None:
                    yield report
                elif report.ticket in self._open:
                    future, listener = self._open[report.ticket]
                    if isinstance(report, m.Spent | m.NewJudgement):
                        listener(report)
                    elif not future.done():
                        future.set_result(report)

    def note_silence(self, seconds: float) -> None:
        """A worker reports every few seconds unless code blocks it, which each attempt may do for all of its time."""
        self._silence += seconds
        if self._silence > self._longest_attempt * max(1, self.load) + _SECONDS_OF_GRACE and not self.is_frozen:
            self.is_frozen = True
            self.link.kill()

    def give_up(self) -> None:
        """Fail its open orders. Nothing that it sends from now on is read, so no attempt can be stored twice."""
        self.is_gone = True
        for future, _ in self._open.values():
            if not future.done():
                future.set_result(None)

    def _flush(self) -> None:
        batch, self._outbox = self._outbox, []
        self.link.send(b"".join(batch))
