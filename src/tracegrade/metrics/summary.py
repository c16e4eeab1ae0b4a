"""Every metric of a run, as the JSON document that reports are made from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from operator import attrgetter
from typing import TypedDict

from ..trace import Status, Tally, Usage
from .details import Details, RunDetails, SubsetMetrics, Subsets
from .estimators import pass_at_k, pass_hat_k
from .outcomes import Consistency, SuccessRate, TaskOutcomes, consistency, scores, success_rate
from .totals import AttemptCounts, NamedScores, Ratio, Ratios, SuiteScores, Totals, ratio, sum_totals, totals_of

PASS_K_CONVENTION = "mean over scored tasks of C(c,k)/C(n,k) and 1 - C(n-c,k)/C(n,k), for c passes in n scored attempts"
MAX_K = 100

_BATCH = 512
_NOTHING, _NO_SCORES = Totals(), SuiteScores()


class UncheckedCounts(TypedDict):
    """Attempts with criteria that no judge has decided, and how many of them passed every other check."""

    attempts: int
    passed: int


class PassKBasis(TypedDict):
    """The formula behind `pass_hat_k` and `pass_at_k`, and the data that it was applied to."""

    convention: str
    tasks: int
    fewest_scored: int


class RunMetrics(Ratios, NamedScores, RunDetails, SubsetMetrics):
    """The metrics of a whole run. `pass_hat_k` and `pass_at_k` are keyed by k, as text."""

    tasks: int
    tasks_planned: int
    trials: int
    turns: int
    steps: int
    calls: int
    user_calls: int
    tool_errors: int
    retries: int
    attempts: AttemptCounts
    missing: int
    reruns: int
    unchecked: UncheckedCounts
    success_rate: SuccessRate
    consistency: Consistency
    pass_hat_k: dict[str, float | None]
    pass_at_k: dict[str, float | None]
    pass_k_basis: PassKBasis
    gpu_seconds_per_success: Ratio


class BriefTaskMetrics(NamedScores):
    """The part of a task's metrics that a printed report shows. `statuses` has one entry for each trial."""

    task: str
    tags: list[str]
    statuses: list[Status | None]
    attempts: AttemptCounts
    success_rate: Ratio
    passed_unchecked: int
    judge_decided: int
    label_decided: int
    step_score: Ratio
    reason: str | None


class TaskMetrics(BriefTaskMetrics, Ratios):
    """The metrics of one task. `reason` is that of its first attempt that did not pass."""


class TagMetrics(Ratios, NamedScores):
    """The metrics of the tasks that have one tag."""

    tag: str
    tasks: int
    attempts: AttemptCounts
    success_rate: SuccessRate
    consistency: Consistency


def batches(tallies: Iterable[Tally]) -> Iterator[list[Tally]]:
    """Split tallies into lists long enough to sum by column, and short enough for the processor's cache."""
    rest = iter(tallies)
    while batch := list(islice(rest, _BATCH)):
        yield batch


class RollUp:
    """Sums tallies by task, and from those sums by tag and for the run. Fastest if a task's tallies come together."""

    def __init__(
        self, tags_by_task: Mapping[str, Sequence[str]], trials: int, abandoned: Sequence[tuple[Usage, bool]] = ()
    ) -> None:
        self.outcomes = {task: TaskOutcomes(trials) for task in tags_by_task}
        self._tags, self._trials = tags_by_task, trials
        self._reruns = sum(run_again for _, run_again in abandoned)
        self._details, self._subsets = Details([usage for usage, _ in abandoned]), Subsets()
        self._totals: dict[str, Totals] = {}
        self.scores: dict[str, SuiteScores] = defaultdict(SuiteScores)  # by task
        self._first_failure: dict[str, tuple[bool, int, str]] = {}

    def add(self, tallies: Sequence[Tally]) -> None:
        self._details.add(tallies)
        self._subsets.add(tallies)
        for task, consecutive in groupby(tallies, attrgetter("task")):
            own, outcomes = list(consecutive), self.outcomes[task]
            for tally in own:
                outcomes.add(tally)
                if tally.reason:
                    failure = (tally.status != "failed", tally.trial, tally.reason)
                    if failure < self._first_failure.setdefault(task, failure):
                        self._first_failure[task] = failure
            totals = totals_of(own)
            self._totals[task] = sum_totals([self._totals[task], totals]) if task in self._totals else totals
        for task, consecutive in groupby([each for each in tallies if each.scores], attrgetter("task")):
            self.scores[task].add(consecutive)

    def overall(self, gpus: float | None = None) -> RunMetrics:
        tasks, trials = list(self.outcomes.values()), self._trials
        totals, scored = sum_totals(list(self._totals.values())), scores(tasks)
        suite_scores = SuiteScores()
        for own in self.scores.values():
            suite_scores.include(own)
        ks = range(1, min(trials, MAX_K) + 1)
        return {
            "tasks": len(self._totals),
            "tasks_planned": len(tasks),
            "trials": trials,
            "turns": totals.turns,
            "steps": totals.steps,
            "calls": totals.calls,
            "user_calls": totals.user_calls,
            "tool_errors": totals.tool_errors,
            "retries": totals.retries,
            "attempts": totals.attempts(len(tasks) * trials),
            "missing": len(tasks) * trials - totals.finished,
            "reruns": self._reruns,
            "unchecked": {"attempts": self._details.unchecked, "passed": sum(task.awaiting_judge for task in tasks)},
            "success_rate": success_rate(tasks),
            "consistency": consistency(tasks, trials),
            "pass_hat_k": {str(k): pass_hat_k(scored, k) for k in ks},
            "pass_at_k": {str(k): pass_at_k(scored, k) for k in ks},
            "pass_k_basis": {
                "convention": PASS_K_CONVENTION,
                "tasks": len(scored),
                "fewest_scored": min((attempts for _, attempts in scored), default=0),
            },
            **totals.ratios(),
            **suite_scores.to_json(),
            "gpu_seconds_per_success": totals.gpu_seconds(gpus),
            **self._details.to_json(),
            **self._subsets.to_json(self.outcomes),
        }

    def task_rows(self) -> Iterator[TaskMetrics]:
        for row in self.brief_task_rows():
            yield {**row, **self._totals.get(row["task"], _NOTHING).ratios()}

    def brief_task_rows(self) -> Iterator[BriefTaskMetrics]:
        trials = self._trials
        for task, outcomes in self.outcomes.items():
            totals, failure = self._totals.get(task, _NOTHING), self._first_failure.get(task)
            yield {
                "task": task,
                "tags": list(self._tags[task]),
                "statuses": list(map(outcomes.statuses.get, range(trials))),
                "attempts": totals.attempts(trials),
                "success_rate": ratio(outcomes.passed, outcomes.scored),
                "passed_unchecked": outcomes.awaiting_judge,
                "judge_decided": outcomes.judge_decided,
                "label_decided": outcomes.label_decided,
                "step_score": totals.step_score(),
                **self.scores.get(task, _NO_SCORES).to_json(),
                "reason": failure[2] if failure else None,
            }

    def tag_rows(self) -> list[TagMetrics]:
        tagged: dict[str, list[str]] = defaultdict(list)
        suite_scores: dict[str, SuiteScores] = defaultdict(SuiteScores)
        for task, tags in self._tags.items():
            for tag in tags:
                tagged[tag].append(task)
        for task, own in self.scores.items():
            for tag in self._tags[task]:
                suite_scores[tag].include(own)
        return [self._tag_row(tag, tagged[tag], suite_scores[tag]) for tag in sorted(tagged)]

    def _tag_row(self, tag: str, tasks: Sequence[str], named: SuiteScores) -> TagMetrics:
        outcomes = [self.outcomes[task] for task in tasks]
        totals = sum_totals([self._totals.get(task, _NOTHING) for task in tasks])
        return {
            "tag": tag,
            "tasks": len(tasks),
            "attempts": totals.attempts(len(tasks) * self._trials),
            "success_rate": success_rate(outcomes),
            "consistency": consistency(outcomes, self._trials),
            **totals.ratios(),
            **named.to_json(),
        }
