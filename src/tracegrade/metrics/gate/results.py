"""A run's results as a gate reads them: each metric, with the range in which it could still end up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from ...trace import Tally
from ..estimators import Score, mean_interval, mean_rate, pass_at_k, pass_hat_k
from ..outcomes import TaskOutcomes, consistency, outcomes_by_task, scores
from ..totals import SuiteScores, ratio, totals_of
from ..traffic import Traffic
from .rules import PASS_K, SCORE, STEP_METRICS, TRAFFIC_METRICS

_UNKNOWN = {
    "broken_rules": "no suite's rules were applied, or one crashed",
    "loops": "loops were not counted: `grade` the run again",
    "cost": "there is no usage or no price",
}


class MetricRange(NamedTuple):
    """A metric's value over the scored attempts, and its bounds over all planned ones. None is unknown."""

    value: float | None
    low: float | None
    high: float | None
    why_open: str = ""


@dataclass(frozen=True)
class RunResults:
    """The tallies of a run that may be unfinished, with the tasks and trials that were planned."""

    tags: Mapping[str, Sequence[str]]  # by task
    trials: int
    tallies: Sequence[Tally]
    provisional: bool = False  # the judge of outcomes is neither calibrated nor trusted by name
    steps_provisional: bool = False
    order: Sequence[tuple[str, int]] | None = None  # the random order of a run that may stop early
    gpus: float | None = None
    is_import: bool = False  # so no attempt is still to come
    shares: Sequence[Tally] | None = None  # what one day or one import added to each of the tallies

    @cached_property
    def outcomes(self) -> dict[str, TaskOutcomes]:
        return outcomes_by_task(self.tags, self.trials, self.tallies, provisional=self.provisional)

    def of_tasks(self, tasks: Sequence[str]) -> "RunResults":
        tags = {task: self.tags[task] for task in tasks}
        order = self.order and [slot for slot in self.order if slot[0] in tags]
        tallies = [tally for tally in self.tallies if tally.task in tags]
        shares = self.shares and [tally for tally in self.shares if tally.task in tags]
        return replace(self, tags=tags, tallies=tallies, order=order, shares=shares)

    def open_attempts(self) -> str:
        """A phrase that counts the attempts without a final result; empty if there are none."""
        tasks = self.outcomes.values()
        statuses = [tally.status for tally in self.tallies]
        planned = len(tasks) * self.trials
        judged = sum(tally.judge_decided for tally in self.tallies) * self.provisional
        unjudged = sum(task.unjudged for task in tasks)
        counts = {
            "errored": statuses.count("errored"),
            "unscored": statuses.count("unscored") - unjudged,
            "unscored for want of a judge": unjudged,
            "stored as passed without a judge": sum(task.passed_unchecked for task in tasks),
            "missing": planned - len(statuses),
            "decided by a provisional judge": judged,
        }
        listed = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
        return listed and f"of {planned} attempts, {listed}"

    def read(self, metric: str, *, confident: bool) -> MetricRange:
        """A metric by name. With `confident`, the bounds of success and pass^k include the 95% interval."""
        if metric in TRAFFIC_METRICS:
            return self._of_traffic(*TRAFFIC_METRICS[metric])
        tasks = list(self.outcomes.values())
        if not scores(tasks):
            return MetricRange(None, None, None, f"no attempt is scored: {self.open_attempts()}")
        if metric == "success" or PASS_K.fullmatch(metric):
            return self._of_task_means(metric, tasks, confident)
        if metric in ("worst_trial", "spread"):
            return self._of_trials(metric, tasks)
        if metric.startswith(SCORE):
            return self._of_score(metric.removeprefix(SCORE))
        return self._of_counts(metric)

    def _of_traffic(self, total: str, per: str | None) -> MetricRange:
        """What is unknown can only add to a total, so the known part may be above a ceiling already."""
        traffic = Traffic.of(self.shares or self.tallies)
        missing = 0 if self.is_import else len(self.tags) * self.trials - traffic.attempts
        divisor = {None: 1, "attempts": traffic.attempts + missing, "calls": traffic.calls}[per]
        if per == "calls" and (missing or not divisor):
            return MetricRange(None, None, None, self.open_attempts() if missing else "no call was made")
        known = traffic.known[total] / divisor
        if unknown := traffic.unknown[total]:
            return MetricRange(
                None, known, None, f"for {unknown:,} of {traffic.attempts:,} attempts, {_UNKNOWN[total]}"
            )
        return MetricRange(None, known, None, self.open_attempts()) if missing else MetricRange(known, known, known)

    def _of_score(self, name: str) -> MetricRange:
        sums = SuiteScores()
        sums.add(self.tallies)
        if name not in sums:
            known = f"the scores are {', '.join(sums)}" if sums else "no check returned one"
            return MetricRange(None, None, None, f"no attempt has a score named {name!r}; {known}")
        total, why_open = sums[name], self.open_attempts()
        if total.unknown_parts:
            return MetricRange(None, None, None, f"it is unknown for {total.unknown_parts} of {total.parts} attempts")
        value = total.known / total.parts
        return MetricRange(value, None, None, why_open) if why_open else MetricRange(value, value, value)

    def _of_task_means(self, metric: str, tasks: Sequence[TaskOutcomes], confident: bool) -> MetricRange:
        found = PASS_K.fullmatch(metric)
        k, estimator = (int(found[2]), pass_hat_k if found[1] == "hat" else pass_at_k) if found else (1, pass_hat_k)
        if k > self.trials:
            return MetricRange(None, None, None, f"it needs {k} trials, and the run has {self.trials}")

        def mean(given: Sequence[Score]) -> float | None:
            return float(mean_rate(given)) if k == 1 else estimator(given, k)

        def interval(given: Sequence[Score]) -> tuple[float, float]:
            return mean_interval([estimator([score], k) or 0 for score in given])

        worst, best = [task.at_worst for task in tasks], [task.at_best for task in tasks]
        low, high = (interval(worst)[0], interval(best)[1]) if confident else (mean(worst), mean(best))
        return MetricRange(mean(scores(tasks)), low, high, self.open_attempts())

    def _of_trials(self, metric: str, tasks: Sequence[TaskOutcomes]) -> MetricRange:
        if metric == "spread" and self.trials < 2:
            return MetricRange(None, None, None, "one trial has no spread")
        trials, size = range(self.trials), len(tasks)
        least = [sum(task.settled.get(trial) is True for task in tasks) for trial in trials]
        most = [sum(task.settled.get(trial) is not False for task in tasks) for trial in trials]
        seen = consistency(tasks, self.trials)
        if metric == "worst_trial":
            return MetricRange(seen["min"], min(least) / size, min(most) / size, self.open_attempts())
        # The widest gap between two different trials has one of the two highest and one of the two lowest.
        highest, lowest = sorted(trials, key=most.__getitem__)[-2:], sorted(trials, key=least.__getitem__)[:2]
        widest = max(most[one] - least[other] for one in highest for other in lowest if one != other)
        value = round((seen["max"] or 0) - (seen["min"] or 0), 12) if seen["complete_trials"] > 1 else None
        return MetricRange(value, max(0, max(least) - min(most)) / size, widest / size, self.open_attempts())

    def _of_counts(self, metric: str) -> MetricRange:
        totals = totals_of(self.tallies)
        scored = (tally for tally in self.tallies if tally.status in ("passed", "failed"))
        met = [tally.status == "passed" for tally in scored if tally.faults_met]
        ratios: dict[str, Any] = {**totals.ratios(), "gpu_seconds_per_success": totals.gpu_seconds(self.gpus)}
        value = (ratios | {"recovery_rate": ratio(sum(met), len(met))})[metric]["value"]
        why_open = self.open_attempts()
        if metric in STEP_METRICS:  # these rest on the steps, whatever became of the outcome
            graded = sum(tally.status != "errored" for tally in self.tallies)
            why_open = why_open if graded < len(self.tags) * self.trials else ""
            if metric == "step_score" and self.steps_provisional and any(each.steps_judged for each in self.tallies):
                why_open = why_open or "some steps were graded by a provisional judge"
        if value is None:
            return MetricRange(None, None, None, why_open)
        # An attempt without a result could add any number of steps, calls or dollars.
        return MetricRange(value, None, None, why_open) if why_open else MetricRange(value, value, value)
