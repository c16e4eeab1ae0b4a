"""Running and grading single attempts. Storing them is the scheduler's job, so these can run in another process."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from .._util.logs import current_attempt, logger
from ..agents.tool_loop import ToolLoop
from ..errors import RunPaused
from ..grading.answer_key import AnswerKey
from ..grading.attempt import grade_without_blocking
from ..grading.judge.review import Reviewer, Save
from ..trace import Grade, Trace, Usage
from .attempt import new_trace, run_attempt
from .context import RunContext
from .preflight import Preflight
from .state import Reviews, Slot

OnSpend = Callable[[Trace, Usage], None]


class AttemptLost(Exception):
    """The process that was running the attempt has died, so it must be run again."""


class Executor(Protocol):
    """Runs and grades attempts for the scheduler: `LocalExecutor` in this process, `Pool` on workers."""

    @property
    def pause(self) -> RunPaused | None:
        """Why no more attempts should start."""

    @property
    def notes(self) -> Sequence[str]: ...

    @property
    def awaits_preflight(self) -> bool:
        """Whether a preflight has yet to pass."""

    async def probe(self) -> None:
        """Run the full preflight now."""

    async def run(self, slot: Slot, on_spend: OnSpend) -> Trace:
        """Run one attempt. Raises AttemptLost if its process dies."""

    async def grade(self, slot: Slot, trace: Trace, earlier: Reviews, save: Save) -> Grade:
        """Grade it, passing each new verdict of the judge to `save`."""


class LocalExecutor:
    """An `Executor` in this process. `expects_calls` is as for `Preflight`, or None for no preflight."""

    def __init__(self, context: RunContext, keys: Mapping[str, AnswerKey], expects_calls: bool | None) -> None:
        self._context, self._keys = context, keys
        self._own_judging = {id: key.task.options.judging for id, key in keys.items() if key.task.options.judging}
        self.preflight: Preflight | None = None
        if expects_calls is not None and isinstance(context.agent, ToolLoop):
            expects_calls &= not context.reused  # the first reply that is asked for may well be a closing one
            self.preflight = Preflight(context.agent.client, expects_calls=expects_calls)
            self._context = dataclasses.replace(context, agent=ToolLoop(context.agent.label, self.preflight))

    @property
    def pause(self) -> RunPaused | None:
        return self._context.judge.pause if self._context.judge else None

    @property
    def notes(self) -> Sequence[str]:
        return self._context.notes

    @property
    def awaits_preflight(self) -> bool:
        return self.preflight is not None and not self.preflight.passed

    async def probe(self) -> None:
        if self.preflight:
            await self.preflight.probe_up_front()

    async def run(self, slot: Slot, on_spend: OnSpend) -> Trace:
        context, key = self._context, self._keys[slot[0]]
        current_attempt.set(slot)
        logger.debug("started")
        trace = new_trace(context.suite, key.task, slot[1])
        if context.faults:
            trace.faults = list(map(str, context.faults.for_attempt(key, trace.trial)))
        if context.prefix:
            context.prefix.start(trace)
        await run_attempt(context, key, trace, on_spend)
        return trace

    async def grade(self, slot: Slot, trace: Trace, earlier: Reviews, save: Save) -> Grade:
        current_attempt.set(slot)
        grade = await grade_without_blocking(trace, self._keys[slot[0]])
        judge = self._context.judge
        if not (judge or earlier.judgements or earlier.labels or trace.recorded):
            return grade
        reused = self._context.reused if judge else None
        before = reused and reused.attempt(trace, self._keys[slot[0]])
        # One for each attempt, since a reviewer keeps every judgement that it has seen.
        reviewer = Reviewer(
            judge.config if judge else None, judge, earlier.judgements, earlier.labels, self._own_judging
        )
        reviewer.reuse = before.judgement if before else None
        await reviewer.review(trace, grade, save)
        return grade
