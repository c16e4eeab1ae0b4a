"""Runs many attempts at once, storing each before it is graded."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from .._util.logs import logger
from .._util.secrets import scrub
from ..errors import RunPaused
from ..store.journal import Journal
from ..store.writer import RunWriter
from ..trace import Judgement, Tally, Trace, Usage
from .executor import AttemptLost, Executor
from .grading import store_grade
from .state import Progress, Reviews, RunState, Slot

_SPEND_EVERY = 0.1  # seconds; the most spend that a hard kill can leave unrecorded
_NO_REVIEWS = Reviews()


class _OverBudget(RunPaused):
    """The run has spent its `max_run_cost`."""


@dataclass
class Scheduler:
    """Keeps `concurrency` attempts in flight, and stores each one's spend, trace and grade as they come."""

    executor: Executor
    writer: RunWriter
    state: RunState
    on_progress: Callable[[Progress], None] | None = None
    max_run_cost: float | None = None
    on_tally: Callable[[Tally], None] | None = None  # may raise RunPaused, to start no more attempts
    has_spent: bool = False  # whether any attempt has spent or finished, so that the run file is worth keeping
    longest_stall: float = 0  # seconds for which the event loop ran nothing else
    _unsaved_spend: dict[Slot, Trace] = field(default_factory=dict)
    _pause: RunPaused | None = None

    async def run(self, slots: Iterable[Slot], concurrency: int) -> None:
        """Raises RunPaused, once the attempts in flight have ended, if some could not be started."""
        waiting, progress = iter(slots), self.state.progress
        self._notify()
        with Journal(self.writer) as journal:

            async def work() -> None:
                for slot in waiting:
                    if self._is_paused():
                        return
                    await self._attempt(slot, journal)

            saver = asyncio.create_task(self._save_spend_regularly(journal))
            workers = [asyncio.create_task(work()) for _ in range(min(concurrency, progress.planned - progress.done))]
            try:
                await asyncio.gather(*workers)
            finally:
                for task in (saver, *workers):
                    task.cancel()
                await asyncio.gather(saver, *workers, return_exceptions=True)
                self._save_spend(journal)
        if isinstance(self._pause, _OverBudget):  # worded now, since the attempts in flight have spent more
            raise RunPaused(f"the run has spent ${progress.cost:.4g} of its budget of ${self.max_run_cost:g}")
        if self._pause:
            raise self._pause

    def _is_paused(self) -> bool:
        spent = self.state.progress.cost or 0
        if self._pause is None and self.max_run_cost is not None and spent >= self.max_run_cost:
            self._pause = _OverBudget()
        return self._pause is not None

    async def _attempt(self, slot: Slot, journal: Journal) -> None:
        state, writer = self.state, self.writer

        def save(judgement: Judgement) -> None:
            journal.write(writer.judgement(judgement))

        try:
            while (trace := await self._run(slot, journal)) is None:
                if self._is_paused():
                    return
            self._unsaved_spend.pop(slot, None)
            self.has_spent = True
            replaced = writer.abandon(state.errored.pop(slot)) if slot in state.errored else []
            await journal.write_durably(replaced + writer.trace(trace))
            grade = await self.executor.grade(slot, trace, state.reviews.pop(slot, _NO_REVIEWS), save)
        except RunPaused as pause:
            self._pause = pause
            return
        state.progress.spend(grade.judge_usage - grade.judge_saved)
        self._pause = self._pause or self.executor.pause
        counts = store_grade(writer, journal.write, trace, grade)
        state.count(counts)
        if counts.reason:
            counts.reason = scrub(counts.reason)
        logger.debug("%s%s", counts.status, f": {counts.reason}" if counts.reason else "", extra={"attempt": slot})
        state.progress.last = counts
        self._notify()
        try:
            if self.on_tally:
                self.on_tally(counts)
        except RunPaused as pause:
            self._pause = self._pause or pause

    async def _run(self, slot: Slot, journal: Journal) -> Trace | None:
        try:
            return await self.executor.run(slot, self._on_spend)
        except AttemptLost:
            logger.info("its worker was lost, so it starts again", extra={"attempt": slot})
            self._save_spend(journal)
            # Or the next try's spend would take the place of this one's.
            journal.write(self.writer.abandon_in_flight(slot))
            return None

    def _notify(self) -> None:
        if self.on_progress:
            self.on_progress(self.state.progress)

    def _on_spend(self, trace: Trace, usage: Usage) -> None:
        self.has_spent = True
        self.state.progress.spend(usage)
        self._unsaved_spend[trace.task, trace.trial] = trace

    async def _save_spend_regularly(self, journal: Journal) -> None:
        while True:
            asleep = time.monotonic()
            await asyncio.sleep(_SPEND_EVERY)
            self.longest_stall = max(self.longest_stall, time.monotonic() - asleep - _SPEND_EVERY)
            self._save_spend(journal)

    def _save_spend(self, journal: Journal) -> None:
        unsaved, self._unsaved_spend = self._unsaved_spend, {}
        if unsaved:
            spends = [self.writer.spend_so_far(*slot, each.paid) for slot, each in unsaved.items()]
            journal.write([statement for statements in spends for statement in statements])
