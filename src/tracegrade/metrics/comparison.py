"""Compares runs of one suite, pair by pair."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import combinations
from typing import Literal, TypedDict

from .estimators import Estimate
from .outcomes import TaskOutcomes
from .paired import ALPHA, Sensitivity, estimate, estimate_scores, holm, p_value, sensitivity
from .totals import SuiteScores

Outcomes = Mapping[str, TaskOutcomes]


class PairedTest(TypedDict):
    """A later run against an earlier one, over the tasks that both scored.

    `difference` is the later success rate minus the earlier. `p_adjusted` allows for the number of pairs compared.
    `fixed` and `regressed` are the ids of the tasks whose pass rate rose or fell.
    """

    verdict: Literal["better", "worse", "no detectable difference", "inconclusive"]
    difference: Estimate
    p_value: float | None
    p_adjusted: float | None
    fixed: list[str]
    regressed: list[str]
    paired_tasks: int
    sensitivity: Sensitivity | None


class RunPair(PairedTest):
    """Run `b` against run `a`; both are positions in the list of runs."""

    a: int
    b: int


class ScoreTest(TypedDict):
    """One named score in run `b` against run `a`, paired by task."""

    score: str
    a: int
    b: int
    verdict: Literal["higher", "lower", "no detectable difference", "inconclusive"]
    difference: Estimate
    p_value: float | None
    p_adjusted: float | None
    paired_tasks: int


def compare_pairs(runs: Sequence[Outcomes]) -> dict[tuple[int, int], PairedTest]:
    """Every later run against every earlier one, by their positions. All must have the same tasks."""
    pairs = {(a, b): _pair(runs[a], runs[b]) for a, b in combinations(range(len(runs)), 2)}
    p_values = {key: pair["p_value"] for key, pair in pairs.items() if pair["p_value"] is not None}
    for (a, b), adjusted in zip(p_values, holm(list(p_values.values())), strict=True):
        pair = pairs[a, b]
        pair["p_adjusted"] = adjusted
        if adjusted >= ALPHA:
            pair["verdict"] = "no detectable difference"
        else:
            pair["verdict"] = "better" if (pair["difference"]["value"] or 0) > 0 else "worse"
        if not _holds_for_any_judge_verdicts(runs[a], runs[b], pair["verdict"]):
            pair["verdict"] = "inconclusive"
    return pairs


def _holds_for_any_judge_verdicts(first: Outcomes, second: Outcomes, verdict: str) -> bool:
    """Whether the verdict stands however a judge decides the unscored attempts.

    Without its judge, a task's failures are scored and its passes are not, so the scored attempts are a biased sample.
    """
    if not any(task.awaiting_judge for run in (first, second) for task in run.values()):
        return True
    if verdict not in ("better", "worse"):
        return False
    ahead, behind = (second, first) if verdict == "better" else (first, second)
    leads = [
        Fraction(one.passed - one.passed_unchecked, one.scored + one.unjudged)
        - Fraction(other.passed + other.unjudged, other.scored + other.unjudged)
        for one, other in ((ahead[task], behind[task]) for task in first)
        if one.scored + one.unjudged and other.scored + other.unjudged
    ]
    return sum(leads) > 0 and p_value(leads) < ALPHA


def _pair(first: Outcomes, second: Outcomes) -> PairedTest:
    scores = {
        task: ((first[task].passed, first[task].scored), (second[task].passed, second[task].scored))
        for task in first
        if first[task].scored and second[task].scored
    }
    changes = {task: Fraction(*after) - Fraction(*before) for task, (before, after) in scores.items()}
    unknown = Estimate(value=None, low=None, high=None)
    difference, p = estimate(list(changes.values())) if changes else (unknown, None)
    return {
        "verdict": "inconclusive",
        "difference": {**difference},
        "p_value": p,
        "p_adjusted": None,
        "fixed": [task for task, change in changes.items() if change > 0],
        "regressed": [task for task, change in changes.items() if change < 0],
        "paired_tasks": len(changes),
        "sensitivity": sensitivity(list(scores.values())) if changes else None,
    }


def compare_scores(runs: Sequence[Mapping[str, SuiteScores]]) -> list[ScoreTest]:
    """Each score of every later run against every earlier one. A run maps its tasks to their scores."""
    names = dict.fromkeys(name for run in runs for scores in run.values() for name in scores)
    rows = [_score_test(name, runs, a, b) for name in names for a, b in combinations(range(len(runs)), 2)]
    tested = [row for row in rows if row["p_value"] is not None]
    for row, adjusted in zip(tested, holm([row["p_value"] or 0 for row in tested]), strict=True):
        row["p_adjusted"] = adjusted
        if adjusted >= ALPHA:
            row["verdict"] = "no detectable difference"
        else:
            row["verdict"] = "higher" if (row["difference"]["value"] or 0) > 0 else "lower"
    return rows


def _score_test(name: str, runs: Sequence[Mapping[str, SuiteScores]], a: int, b: int) -> ScoreTest:
    first, second = runs[a], runs[b]
    sums = [(own[name], second[task][name]) for task, own in first.items() if name in own.keys() & second.get(task, {})]
    means = [(before.known / before.parts, after.known / after.parts) for before, after in sums]
    # Unknown scores are not left out: those that wait for a judge are no random sample.
    is_known = sums and not any(each.unknown_parts for pair in sums for each in pair)
    difference, p = estimate_scores(means) if is_known else (Estimate(value=None, low=None, high=None), None)
    return {
        "score": name,
        "a": a,
        "b": b,
        "verdict": "inconclusive",
        "difference": {**difference},
        "p_value": p,
        "p_adjusted": None,
        "paired_tasks": len(sums),
    }


def frontier(points: Sequence[tuple[float | None, float | None]]) -> list[bool | None]:
    """For each success rate and cost: is no other at least as good in both, and better in one? None if unknown."""
    known = [(rate, cost) for rate, cost in points if rate is not None and cost is not None]
    return [
        None
        if rate is None or cost is None
        else not any(other != (rate, cost) and other[0] >= rate and other[1] <= cost for other in known)
        for rate, cost in points
    ]
