"""Metrics that only a whole run reports: spend, errors and flags, and success with faults or contamination."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypedDict

from ..trace import NO_USAGE, Tally, Usage
from .estimators import Estimate, Score, mean_rate, rate_interval
from .labels import LabelledOutcomes, labelled_outcomes
from .outcomes import TaskOutcomes
from .reuse import Reused, ReuseTotals
from .totals import Amount, Ratio, Spend, SpendSummary, ratio

MAX_ERRORS_LISTED = 20
MAX_LISTED = 100

_Scores = dict[str, list[int]]  # by task: passes and scored attempts


class ErrorCount(TypedDict):
    """An error message, and the number of attempts that it ended."""

    message: str
    attempts: int


class RunDetails(Reused):
    """Counts and totals of a whole run. `spend` has the keys agent, simulator, judge, abandoned and total."""

    verdicts: dict[str, int]
    seconds: float | None
    spend: dict[str, SpendSummary]
    endings: dict[str, int]
    flags: dict[str, int]
    errors: list[ErrorCount]
    labelled: LabelledOutcomes


class Details:
    """Sums a run's spend and time, and counts its verdicts, endings, flags and errors."""

    def __init__(self, abandoned: Sequence[Usage]) -> None:
        self._spend = {"agent": Spend(), "simulator": Spend(), "judge": Spend(), "abandoned": Spend(abandoned)}
        self._total_cost = Spend(abandoned).cost
        self._seconds = Amount()
        self._errors: Counter[str] = Counter()
        self._endings: Counter[str] = Counter()
        self._flags: dict[str, int] = defaultdict(int)
        self._verdicts: dict[str, int] = defaultdict(int)
        self._reuse = ReuseTotals()
        self._labelled: list[Tally] = []
        self.unchecked = 0

    def add(self, tallies: Sequence[Tally]) -> None:
        self._spend["agent"].add([each.usage for each in tallies])
        self._spend["simulator"].add([each.user_usage for each in tallies if each.user_usage is not NO_USAGE])
        self._spend["judge"].add([each.judge_usage for each in tallies if each.judge_usage is not NO_USAGE])
        self._reuse.add(tallies)
        self._labelled += [each for each in tallies if each.labelled]
        self._seconds.add([each.seconds for each in tallies])
        self._endings.update([each.ending for each in tallies])
        self._errors.update([each.reason or each.ending for each in tallies if each.status == "errored"])
        self.unchecked += sum([each.unchecked > 0 for each in tallies if each.unchecked])
        verdicts, flags = self._verdicts, self._flags
        costs: list[float | None] = []
        for tally in tallies:
            for name, count in tally.verdicts.items():
                verdicts[name] += count
            if tally.flags:
                for name, count in tally.flags.items():
                    flags[name] += count
            agent, user, judged = tally.usage.cost, tally.user_usage.cost, tally.judge_usage.cost
            conversation_cost = None if agent is None or user is None else agent + user
            costs.append(conversation_cost)
            # Apart, so that a known cost is not lost in an unknown one; together if both are unknown, to count once.
            if judged or (judged is None and conversation_cost is not None):
                costs.append(judged)
            if "reply_cut" in tally.flags:  # billed, but never counted
                self._spend["abandoned"].add([Usage()])
                if conversation_cost is not None and judged is not None:
                    costs.append(None)
        self._total_cost.add(costs)

    def to_json(self) -> RunDetails:
        total = Spend([each.tokens for each in self._spend.values()])
        total.cost = self._total_cost
        errors = list(_largest_first(self._errors).items())[:MAX_ERRORS_LISTED]
        return {
            "verdicts": _largest_first(self._verdicts),
            "seconds": self._seconds.value,
            "spend": {name: spend.to_json() for name, spend in (self._spend | {"total": total}).items()},
            **self._reuse.to_json(total),
            "endings": _largest_first(self._endings),
            "flags": _largest_first(self._flags),
            "errors": [{"message": message, "attempts": count} for message, count in errors],
            "labelled": labelled_outcomes(self._labelled),
        }


def _largest_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


class SubsetRate(Estimate):
    """The success rate over some of a run's attempts."""

    scored: int
    tasks: int


class FaultSummary(TypedDict):
    """Success with and without injected faults. `same_tasks` says whether both rates cover the same tasks."""

    injected: int
    recovery_rate: Ratio
    success_rate_with: SubsetRate
    success_rate_without: SubsetRate
    same_tasks: bool


class FlaggedAttempt(TypedDict):
    """An attempt that may have seen the answers, with the signs of it."""

    task: str
    trial: int
    signs: list[str]


class ContaminationSummary(TypedDict):
    """The number of attempts that may have seen the answers, the first of them, and the success rate without them."""

    flagged: int
    attempts: list[FlaggedAttempt]
    success_rate_without: SubsetRate


class SubsetMetrics(TypedDict):
    """`faults` is None if no fault was planned."""

    faults: FaultSummary | None
    contamination: ContaminationSummary


class Subsets:
    """Counts the attempts with faults or contamination. The rate without them is found by subtraction."""

    def __init__(self) -> None:
        self._with_faults: _Scores = {}
        self._met_fault: _Scores = {}
        self._contaminated: _Scores = {}
        self._injected = self._flagged = 0
        self._listed: list[tuple[str, int, list[str]]] = []

    def add(self, tallies: Iterable[Tally]) -> None:
        for tally in [each for each in tallies if each.contamination or each.faults_planned or each.faults_met]:
            if tally.contamination:
                self._flagged += 1
                self._listed.append((tally.task, tally.trial, tally.contamination))
            if tally.status not in ("passed", "failed"):
                continue
            self._injected += tally.faults_met
            for group, belongs in (
                (self._with_faults, tally.faults_planned),
                (self._met_fault, tally.faults_met),
                (self._contaminated, tally.contamination),
            ):
                if belongs:
                    score = group.setdefault(tally.task, [0, 0])
                    score[0] += tally.status == "passed"
                    score[1] += 1
        self._listed = sorted(self._listed)[:MAX_LISTED]

    def to_json(self, outcomes: Mapping[str, TaskOutcomes]) -> SubsetMetrics:
        contamination: ContaminationSummary = {
            "flagged": self._flagged,
            "attempts": [{"task": task, "trial": trial, "signs": signs} for task, trial, signs in self._listed],
            "success_rate_without": _rate([score for _, score in _others(outcomes, self._contaminated)]),
        }
        return {"faults": self._faults(outcomes) if self._with_faults else None, "contamination": contamination}

    def _faults(self, outcomes: Mapping[str, TaskOutcomes]) -> FaultSummary:
        # Split by whether faults were planned, not met: an agent that gives up early meets none.
        with_faults = {task: (passes, scored) for task, (passes, scored) in self._with_faults.items()}
        without = dict(_others(outcomes, self._with_faults))
        both = with_faults.keys() & without.keys()
        sides = {
            name: _rate([score for task, score in scores.items() if task in both or not both])
            for name, scores in (("with", with_faults), ("without", without))
        }
        recovered, met = (sum(score[part] for score in self._met_fault.values()) for part in (0, 1))
        return {
            "injected": self._injected,
            "recovery_rate": ratio(recovered, met),
            "success_rate_with": sides["with"],
            "success_rate_without": sides["without"],
            "same_tasks": bool(both),
        }


def _others(outcomes: Mapping[str, TaskOutcomes], group: _Scores) -> Iterator[tuple[str, Score]]:
    for task, own in outcomes.items():
        passes, scored = group.get(task, (0, 0))
        if own.scored > scored:
            yield task, (own.passed - passes, own.scored - scored)


def _rate(scores: list[Score]) -> SubsetRate:
    low, high = rate_interval(scores) if scores else (None, None)
    value = float(mean_rate(scores)) if scores else None
    return {"value": value, "low": low, "high": high, "scored": sum(each[1] for each in scores), "tasks": len(scores)}
