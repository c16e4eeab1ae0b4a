"""`RunContext`: a run's configuration once it is resolved into a loaded suite, an agent and clients."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..agents.base import Agent
from ..agents.limits import Limits
from ..agents.recorder import Recorder
from ..agents.texts import Texts
from ..environments.base import Session
from ..grading.answer_key import AnswerKey
from ..grading.generated import Renaming
from ..grading.judge.model import Judge
from ..models.base import Client
from ..store.ownership import Ownership
from ..suite.suite import Suite, environments_of
from ..suite.task import Task
from ..trace import NO_USAGE, Calibration, Call, Event, Recorded, Step, Trace
from .config import RunConfig
from .faults import FaultPlan
from .gate import Gate
from .reuse import ReusedRun
from .shards import Shard


@dataclass(frozen=True, kw_only=True)
class Prefix:
    """The part of an earlier attempt from which the attempts of a fork continue."""

    key: AnswerKey  # of the attempt's task
    original: Ownership  # a fork holds part of that run, so it is the user's own only if that run is
    events: Sequence[Event]  # up to the middle of a turn, or its opening message
    restore: Callable[[Session, Trace], Awaitable[None]]  # brings a fresh session to the state after them
    calls: Sequence[Call] = ()  # the next step, made for the agent
    is_last_turn: bool = False  # the user has nothing more to say
    recorded: Recorded | None = None  # an imported attempt's goal
    faults: Sequence[str] = ()  # the original's, which are injected at the same calls
    config: dict[str, Any]
    notes: Sequence[str] = ()

    def start(self, trace: Trace) -> None:
        """Copy the earlier events into a new trace."""
        trace.events, trace.recorded = copy.deepcopy(list(self.events)), self.recorded
        trace.faults = list(self.faults)

    async def make_calls(self, recorder: Recorder) -> None:
        """Take the step that the user gave in place of the agent's, if any."""
        if self.calls:
            recorder.check_budgets()
            # They were written with the original's generated ids, and this attempt has its own.
            names = Renaming()
            for old, new in zip(self.events, recorder.trace.events, strict=False):
                for pair in zip(old.calls, new.calls, strict=False):
                    names.learn(*pair)
            step = Step(0, 0, calls=[names.applied(call) for call in copy.deepcopy(self.calls)], usage=NO_USAGE)
            recorder.begin(step)
            for call in step.calls:
                await recorder.run(call)


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What all attempts of a run share. `resolve` makes it, and options that need no resolving are read in `config`."""

    config: RunConfig
    suite: Suite
    tasks: Sequence[Task]
    agent: Agent
    user_client: Client | None
    judge: Judge | None
    limits: Limits
    faults: FaultPlan | None
    shard: Shard | None
    gate: Gate | None
    calibration: Calibration | None
    out: Path
    prefix: Prefix | None  # only in a fork
    texts: Texts | None = None
    needs_all_texts: bool = True  # whether it is an error that one of them matches nothing
    reused: ReusedRun | None = None
    task_by_task: bool = False  # for drafting, which can use a task only once all its trials have run

    @property
    def secrets(self) -> list[str]:
        """Every credential in use, to keep out of the run file and of messages."""
        user_secrets = self.user_client.secrets if self.user_client else ()
        judge_secrets = self.judge.client.secrets if self.judge else ()
        return [*self.agent.secrets, *user_secrets, *judge_secrets, *self.suite.environment.secrets]

    @property
    def notes(self) -> list[str]:
        """What the agent, the environments and the models have to tell the user."""
        user_notes = self.user_client.notes if self.user_client else ()
        judge_notes = self.judge.notes if self.judge else ()
        environments = environments_of(self.suite, self.suite.tasks)
        own = [*self.agent.notes, *dict.fromkeys(note for each in environments for note in each.notes)]
        own += self.texts.notes if self.texts else ()
        own += self.reused.notes if self.reused else ()
        return [*own, *(f"Simulated user: {note}" for note in user_notes), *judge_notes]

    async def close(self) -> None:
        """Close the agent's and the models' connections."""
        await self.agent.close()
        if self.user_client:
            await self.user_client.close()
        if self.judge:
            await self.judge.client.close()
