"""Hands each attempt to the least busy worker, and to another if that one dies."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Sequence

from ...errors import InputError, RunPaused
from ...grading.judge.review import Save
from ...trace import NO_USAGE, Grade, Trace, total_usage
from ..executor import AttemptLost, OnSpend
from ..preflight import HEAD_START
from ..state import Reviews, Slot
from . import messages as m
from .remote import Remote, WorkerGone
from .supervisor import Supervisor

_LOSSES_BEFORE_ISOLATION = 2  # then an attempt gets a worker to itself, so that it can take no others with it
_MOST_LOSSES = 6
_KEPT_DYING = (
    f"its worker died {_MOST_LOSSES} times, {_MOST_LOSSES - _LOSSES_BEFORE_ISOLATION} of them with no other attempt"
)
_KEPT_FREEZING = "its worker kept freezing, even with no other attempt"


class Pool:
    """An `Executor` that runs attempts on workers."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.pause: RunPaused | None = None
        self._supervisor = supervisor
        self._holders: dict[Slot, Remote] = {}  # between running and grading
        self._places = itertools.count()
        self._losses: Counter[Slot] = Counter()
        self._froze: set[Slot] = set()
        self._others_may_start: float | None = None  # until then, a preflight's first attempt is alone

    @property
    def notes(self) -> Sequence[str]:
        deaths = self._supervisor.deaths
        died = f"{deaths} worker{'s' * (deaths > 1)} died or froze, and unfinished attempts were started again."
        return [*self._supervisor.notes, *([died] if deaths else [])]

    @property
    def awaits_preflight(self) -> bool:
        return not self._supervisor.preflight_passed

    async def probe(self) -> None:
        for _ in range(_MOST_LOSSES):
            remote = await self._take(alone=False)
            try:
                await remote.ask(m.Probe)
                return
            except WorkerGone:
                continue
            finally:
                self._release(remote, alone=False)
        raise RunPaused("workers keep dying in the preflight")

    async def run(self, slot: Slot, on_spend: OnSpend) -> Trace:
        if self._losses[slot] >= _MOST_LOSSES:
            why = _KEPT_FREEZING if slot in self._froze else _KEPT_DYING
            return Trace(*slot, usage=NO_USAGE, ending="infrastructure_error", error=why)
        spent = Trace(*slot)

        def listen(report: m.Spent | m.NewJudgement) -> None:
            assert isinstance(report, m.Spent)
            spent.usage = report.so_far
            on_spend(spent, report.usage)

        is_first = await self._wait_for_preflight()
        alone = self._losses[slot] >= _LOSSES_BEFORE_ISOLATION
        remote = await self._take(alone=alone)
        try:
            trace = (await remote.ask(lambda ticket: m.RunAttempt(ticket, slot), listen)).trace
        except WorkerGone:
            self._losses[slot] += _LOSSES_BEFORE_ISOLATION if remote.is_frozen else 1  # a freeze takes long to tell
            if remote.is_frozen:
                self._froze.add(slot)
            raise AttemptLost from None
        except RunPaused:
            self._release(remote, alone=alone)
            raise
        except InputError:
            is_first = False  # the run is stopping, so the others need never start
            raise
        finally:
            if is_first:
                self._others_may_start = 0
                self._supervisor.announce()
        assert trace is not None
        self._holders[slot] = remote
        return trace

    async def grade(self, slot: Slot, trace: Trace, earlier: Reviews, save: Save) -> Grade:
        """The trace is stored by now, so a death costs no second attempt, and no verdict that was paid for."""
        reviews = Reviews(list(earlier.judgements), earlier.labels)

        def listen(report: m.Spent | m.NewJudgement) -> None:
            assert isinstance(report, m.NewJudgement)
            reviews.judgements.append(report.judgement)
            save(report.judgement)

        holder = self._holders.pop(slot, None)
        for losses in range(self._losses.pop(slot, 0), _MOST_LOSSES):
            alone, sent = losses >= _LOSSES_BEFORE_ISOLATION, None if holder else trace
            remote, holder = holder or await self._take(alone=alone), None
            try:
                done = await remote.ask(lambda ticket: m.GradeAttempt(ticket, slot, reviews, sent), listen)  # noqa: B023
            except WorkerGone:
                continue
            finally:
                self._release(remote, alone=alone)
            if done.pause:
                self.pause = RunPaused(done.pause)
            assert done.grade is not None
            return done.grade
        return Grade("errored", error=_KEPT_DYING, judge_usage=total_usage(each.usage for each in reviews.judgements))

    async def _wait_for_preflight(self) -> bool:
        """Wait while the first attempt has its head start. Returns whether this is that attempt."""
        if self._supervisor.preflight_passed:
            return False
        if self._others_may_start is None:
            self._others_may_start = time.monotonic() + HEAD_START
            return True
        while not self._supervisor.preflight_passed and (seconds := self._others_may_start - time.monotonic()) > 0:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._supervisor.wait_for_change()
        return False

    async def _take(self, *, alone: bool) -> Remote:
        while True:
            while not (free := [remote for remote in self._supervisor.ready if not remote.is_reserved]):
                await self._supervisor.wait_for_change()
            remote = min(free, key=lambda each: each.load)
            remote.load += 1
            remote.is_reserved = alone
            while alone and remote.load > 1 and not remote.is_gone:
                await self._supervisor.wait_for_change()
            if not remote.is_gone:
                if not remote.has_worked:
                    remote.has_worked = True
                    remote.tell(m.Position(next(self._places)))
                return remote

    def _release(self, remote: Remote, *, alone: bool) -> None:
        remote.load -= 1
        if remote.is_reserved:
            remote.is_reserved = not alone
            self._supervisor.announce()
