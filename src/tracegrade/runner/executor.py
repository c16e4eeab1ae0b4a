"""Playing and grading attempts, apart from storing them, so that either can be done in another process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from ..agents.tool_loop import ToolLoop
from ..errors import RunPaused
from ..grading.answer_key import AnswerKey
from ..grading.attempt import grade_without_blocking
from ..grading.judge.review import Reviewer, Save
from ..trace import Grade, Judgement, Label, Trace, Usage
from .attempt import RunContext, new_trace, run_attempt
from .preflight import Preflight

Slot = tuple[str, int]  # a task's id and a trial
OnSpend = Callable[[Trace, Usage], None]


class Reviews(Struct, omit_defaults=True):
    """What the run file already holds about a slot."""

    judgements: list[Judgement] = []
    labels: list[Label] = []


class AttemptLost(Exception):
    """The process that was playing it has died, and it should be played again."""


class Executor(Protocol):
    @property
    def pause(self) -> RunPaused | None:
        """Why no more attempts should start."""

    @property
    def notes(self) -> Sequence[str]: ...

    @property
    def is_unproven(self) -> bool:
        """Whether a preflight has yet to pass."""

    async def probe(self) -> None: ...

    async def play(self, slot: Slot, on_spend: OnSpend) -> Trace: ...

    async def grade(self, slot: Slot, trace: Trace, earlier: Reviews, save: Save) -> Grade: ...


class LocalExecutor:
    """`expects_calls` is as for `Preflight`, or None for no preflight."""

    def __init__(self, context: RunContext, keys: Mapping[str, AnswerKey], expects_calls: bool | None) -> None:
        self._context, self._keys = context, keys
        self._own_judging = {id: key.task.options.judging for id, key in keys.items() if key.task.options.judging}
        self.preflight: Preflight | None = None
        if expects_calls is not None and isinstance(context.agent, ToolLoop):
            self.preflight = Preflight(context.agent.client, expects_calls=expects_calls)
            context.agent.ask = self.preflight.next_step

    @property
    def pause(self) -> RunPaused | None:
        return self._context.judge.pause if self._context.judge else None

    @property
    def notes(self) -> Sequence[str]:
        return [*self._context.notes, *(self.preflight.notes if self.preflight else ())]

    @property
    def is_unproven(self) -> bool:
        return self.preflight is not None and not self.preflight.passed

    async def probe(self) -> None:
        if self.preflight:
            await self.preflight.probe_up_front()

    async def play(self, slot: Slot, on_spend: OnSpend) -> Trace:
        context, key = self._context, self._keys[slot[0]]
        trace = new_trace(context.suite, key.task, slot[1])
        if context.faults:
            trace.faults = list(map(str, context.faults.for_attempt(key, trace.trial)))
        if context.prefix:
            context.prefix.start(trace)
        await run_attempt(context, key.task, key.start, trace, on_spend)
        return trace

    async def grade(self, slot: Slot, trace: Trace, earlier: Reviews, save: Save) -> Grade:
        grade = await grade_without_blocking(trace, self._keys[slot[0]])
        judge = self._context.judge
        if not (judge or earlier.judgements or earlier.labels or trace.recorded):
            return grade
        # One for each attempt, since a reviewer keeps every judgement that it has seen.
        reviewer = Reviewer(
            judge.config if judge else None, judge, earlier.judgements, earlier.labels, self._own_judging
        )
        await reviewer.review(trace, grade, save)
        return grade
