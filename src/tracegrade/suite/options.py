"""`TaskOptions`: a benchmark's own rules for running and scoring a task."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from ..environments.base import BaseEnvironment
from ..trace import Ending, Grade, Trace

T = TypeVar("T")


class Ask(Protocol):
    """Asks the run's judge a question, or returns the stored answer.

    `read` parses the reply, and raises ValueError to have the question asked once more. If there is no answer, an
    exception passes through the caller, and the attempt is left unchecked or errored.
    """

    async def __call__(self, instructions: str, data: str, read: Callable[[str], T], /) -> T: ...


Judging = Callable[[Trace, Grade, Ask], Awaitable[None]]
Stop = Callable[[Trace], tuple[Ending, str | None] | None]


class TurnGoals(NamedTuple):
    """A goal that is checked after every turn, so that a call must be made in its own turn.

    Args:
        reference_turns: the turn of each reference call, from 1.
        first_missed: the first turn of a trace after which the goal does not hold, or None.
    """

    reference_turns: Sequence[int]
    first_missed: Callable[[Trace], int | None]


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """How a task is run and scored, where a benchmark's rules differ from the defaults.

    Args:
        environment: the task's own environment and tools, in place of the suite's.
        limits: fields of `Limits` for this task. A limit that the user sets wins.
        forgiven: endings, such as "max_steps", that do not fail the attempt: the checks alone decide.
        stop: called before each step. It returns None to go on, or an ending and its reason. ("finished", None) ends
            the attempt without failing it.
        user: makes the task's user, from the attempt's recorder and the user model's client.
        withheld: tools that the agent is not given at first, each with the first turn in which it is.
        fresh_turns: turns at which the agent stops seeing the earlier conversation.
        reference_is_script: the reference only shows that the task can be done. Steps are not compared with it.
        reads_allowed: an empty reference means that nothing may be written, not that no tool may be called.
        errors_inherited: the reference calls that fail were marked by a loader, not by the task's author, so `audit`
            still reports them.
        judging: replaces the judge's usual question about the rubric. It settles the grade's `unchecked`, and may
            change its status, checks and scores. It should change nothing before its last answer has come.
        turn_goals: lets `explain` repair an attempt turn by turn. The task's checks still decide the outcome.
    """

    environment: BaseEnvironment | None = None
    limits: Mapping[str, float | None] = field(default_factory=dict)
    forgiven: frozenset[Ending] = frozenset()
    stop: Stop | None = None
    user: Callable[[Any, Any], Any] | None = None
    withheld: Mapping[str, int] = field(default_factory=dict)
    fresh_turns: frozenset[int] = frozenset()
    reference_is_script: bool = False
    reads_allowed: bool = False
    errors_inherited: bool = False
    judging: Judging | None = None
    turn_goals: TurnGoals | None = None


DEFAULT_OPTIONS = TaskOptions()
OUT_OF_BUDGET: frozenset[Ending] = frozenset({"max_steps", "max_seconds", "max_cost"})
