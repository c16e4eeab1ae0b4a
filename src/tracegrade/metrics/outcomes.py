"""Which attempts passed: per task and per trial, and what the attempts without a result could still change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from ..trace import Status, Tally
from .estimators import Estimate, Score, mean_rate, rate_interval


class SuccessRate(Estimate):
    """The mean over tasks of the share of scored attempts that passed, with its 95% interval.

    `at_worst` and `at_best` are the rate if every planned attempt without a result failed, or passed.
    """

    scored: int
    planned: int
    at_worst: float
    at_best: float


class Consistency(TypedDict):
    """The success rate of each trial, with its counts. `min` and `max` are over the complete trials."""

    per_trial: list[float | None]
    min: float | None
    max: float | None
    passed: list[int]
    scored: list[int]
    complete_trials: int


@dataclass(slots=True)
class TaskOutcomes:
    """The statuses of one task's trials. `at_worst` and `at_best` count those without a result as failed, or passed."""

    planned: int
    statuses: dict[int, Status] = field(default_factory=dict)  # by trial
    settled: dict[int, bool] = field(default_factory=dict)  # by trial: the results that nothing could overturn
    passed: int = 0
    failed: int = 0
    unjudged: int = 0  # unscored for want of a judge
    passed_unchecked: int = 0  # an earlier release stored such attempts as passed, which a judge could overturn
    passed_contaminated: int = 0
    judge_decided: int = 0
    label_decided: int = 0
    settled_passes: int = 0

    def add(self, tally: Tally, *, provisional: bool = False) -> None:
        """With a `provisional` judge, the attempts that it decided could still go either way."""
        status = self.statuses[tally.trial] = tally.status
        if tally.judge_decided:
            self.judge_decided += 1
        elif tally.labelled:
            self.label_decided += tally.labelled.decides
        if status == "passed":
            self.passed += 1
            if tally.contamination:
                self.passed_contaminated += 1
            if tally.unchecked:
                self.passed_unchecked += 1
                return
        elif status == "failed":
            self.failed += 1
        else:
            self.unjudged += status == "unscored" and tally.unchecked > 0
            return
        if not (provisional and tally.judge_decided):
            has_passed = self.settled[tally.trial] = status == "passed"
            self.settled_passes += has_passed

    @property
    def scored(self) -> int:
        return self.passed + self.failed

    @property
    def awaiting_judge(self) -> int:
        return self.unjudged + self.passed_unchecked

    @property
    def at_worst(self) -> Score:
        return self.settled_passes, self.planned

    @property
    def at_best(self) -> Score:
        return self.planned - len(self.settled) + self.settled_passes, self.planned


def outcomes_by_task(
    task_ids: Iterable[str], trials: int, tallies: Iterable[Tally], *, provisional: bool = False
) -> dict[str, TaskOutcomes]:
    outcomes = {task: TaskOutcomes(trials) for task in task_ids}
    for tally in tallies:
        outcomes[tally.task].add(tally, provisional=provisional)
    return outcomes


def scores(tasks: Iterable[TaskOutcomes]) -> list[Score]:
    """The passes and scored attempts of each task that has any scored."""
    return [(task.passed, task.passed + task.failed) for task in tasks if task.passed or task.failed]


def success_rate(tasks: Sequence[TaskOutcomes]) -> SuccessRate:
    scored = scores(tasks)
    low, high = rate_interval(scored) if scored else (None, None)
    return {
        "value": float(mean_rate(scored)) if scored else None,
        "low": low,
        "high": high,
        "scored": sum([attempts for _, attempts in scored]),
        "planned": sum(task.planned for task in tasks),
        "at_worst": float(mean_rate([task.at_worst for task in tasks])),
        "at_best": float(mean_rate([task.at_best for task in tasks])),
    }


def consistency(tasks: Sequence[TaskOutcomes], trials: int) -> Consistency:
    passed, scored = [0] * trials, [0] * trials
    for task in tasks:
        for trial, status in task.statuses.items():
            if status == "passed":
                passed[trial] += 1
                scored[trial] += 1
            elif status == "failed":
                scored[trial] += 1
    rates = [passes / count if count else None for passes, count in zip(passed, scored, strict=True)]
    # Tasks that a run passed over on its way to a second trial do not make the first incomplete.
    attempted = sum(bool(task.statuses) for task in tasks) if any(scored[1:]) else len(tasks)
    complete = [passes / count for passes, count in zip(passed, scored, strict=True) if count == attempted > 0]
    return {
        "per_trial": rates,
        "min": min(complete, default=None),
        "max": max(complete, default=None),
        "passed": passed,
        "scored": scored,
        "complete_trials": len(complete),
    }
