"""An attempt's limits: those that the user gives, then the task's own, then the defaults."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .._util.values import is_number
from ..errors import InputError


class AttemptLimits(NamedTuple):
    """The limits in force for one attempt. None is no limit."""

    max_steps: int | None = 100
    max_seconds: float | None = 1800
    max_cost: float | None = None
    tool_timeout: float | None = 120


DEFAULT_LIMITS = AttemptLimits()


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Budgets for each attempt. An attempt that exhausts one has failed.

    None is no limit. One that is left at "default" is the task's own, as some published suites set, or else as below.

    Args:
        max_steps: steps in one attempt; by default 100.
        max_seconds: the agent's and its tools' time in one attempt, without retry waits, the user's turns, and
            time in which other attempts blocked the event loop; by default 1800.
        max_cost: the agent's spend in one attempt, in US dollars; by default unlimited.
        tool_timeout: seconds for one call, after which the agent gets an error reply and goes on; by default 120.
    """

    max_steps: int | Literal["default"] | None = "default"
    max_seconds: float | Literal["default"] | None = "default"
    max_cost: float | Literal["default"] | None = "default"
    tool_timeout: float | Literal["default"] | None = "default"

    def __post_init__(self) -> None:
        for name, value in _given(self).items():
            if value is not None and not (is_number(value) and 0 < value < float("inf")):
                raise InputError(f"{name} must be a number above 0, not {value!r}")


def limits_for(limits: Limits, task_limits: Mapping[str, Any] | None = None) -> AttemptLimits:
    """The limits in force for a task that has these of its own."""
    return AttemptLimits(**{**(task_limits or {}), **_given(limits)})


def limits_config(limits: Limits, set_by_tasks: Iterable[str]) -> dict[str, Any]:
    """The limits as a run stores them: without those left to the tasks, so that `Limits(**stored)` leaves them too."""
    left_to_tasks = set(set_by_tasks) - _given(limits).keys()
    return {name: value for name, value in limits_for(limits)._asdict().items() if name not in left_to_tasks}


def _given(limits: Limits) -> dict[str, Any]:
    return {name: value for name, value in vars(limits).items() if value != "default"}
