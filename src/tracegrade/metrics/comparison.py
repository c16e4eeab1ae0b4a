"""Runs of one suite against each other."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import combinations
from typing import Any

from .outcomes import TaskOutcomes
from .paired import ALPHA, estimate, estimate_scores, holm, p_value, sensitivity
from .totals import SuiteScores

Outcomes = Mapping[str, TaskOutcomes]


def compare_pairs(runs: Sequence[Outcomes]) -> list[dict[str, Any]]:
    """Every later run against every earlier one. All have the same tasks."""
    pairs = [{"a": a, "b": b, **_pair(runs[a], runs[b])} for a, b in combinations(range(len(runs)), 2)]
    tested = [pair for pair in pairs if pair["p_value"] is not None]
    for pair, adjusted in zip(tested, holm([pair["p_value"] for pair in tested]), strict=True):
        pair["p_adjusted"] = adjusted
        better = "better" if pair["difference"]["value"] > 0 else "worse"
        pair["verdict"] = better if adjusted < ALPHA else "no detectable difference"
        if not _holds_whatever_a_judge_says(runs[pair["a"]], runs[pair["b"]], pair["verdict"]):
            pair["verdict"] = "inconclusive"
    return pairs


def _holds_whatever_a_judge_says(first: Outcomes, second: Outcomes, verdict: str) -> bool:
    """Without its judge, a task's failures are scored and its passes are not, so the scored attempts are no sample."""
    if not any(task.unjudged for run in (first, second) for task in run.values()):
        return True
    if verdict not in ("better", "worse"):
        return False
    ahead, behind = (second, first) if verdict == "better" else (first, second)
    leads = [
        Fraction(one.passed, one.scored + one.unjudged)
        - Fraction(other.passed + other.unjudged, other.scored + other.unjudged)
        for one, other in ((ahead[task], behind[task]) for task in first)
        if one.scored + one.unjudged and other.scored + other.unjudged
    ]
    return sum(leads) > 0 and p_value(leads) < ALPHA


def _pair(first: Outcomes, second: Outcomes) -> dict[str, Any]:
    scores = {
        task: ((first[task].passed, first[task].scored), (second[task].passed, second[task].scored))
        for task in first
        if first[task].scored and second[task].scored
    }
    changes = {task: Fraction(*after) - Fraction(*before) for task, (before, after) in scores.items()}
    unknown = dict.fromkeys(("value", "low", "high"))
    difference, p = estimate(list(changes.values())) if changes else (unknown, None)
    return {
        "verdict": "inconclusive",
        "difference": difference,
        "p_value": p,
        "p_adjusted": None,
        "fixed": [task for task, change in changes.items() if change > 0],
        "regressed": [task for task, change in changes.items() if change < 0],
        "paired_tasks": len(changes),
        "sensitivity": sensitivity(list(scores.values())) if changes else None,
    }


def compare_scores(runs: Sequence[Mapping[str, SuiteScores]]) -> list[dict[str, Any]]:
    """Each score of every later run against every earlier one. A run maps its tasks to their scores."""
    names = dict.fromkeys(name for run in runs for scores in run.values() for name in scores)
    rows = [
        {"score": name, "a": a, "b": b, **_score_pair(name, runs[a], runs[b])}
        for name in names
        for a, b in combinations(range(len(runs)), 2)
    ]
    tested = [row for row in rows if row["p_value"] is not None]
    for row, adjusted in zip(tested, holm([row["p_value"] for row in tested]), strict=True):
        direction = "higher" if row["difference"]["value"] > 0 else "lower"
        row |= {"p_adjusted": adjusted, "verdict": direction if adjusted < ALPHA else "no detectable difference"}
    return rows


def _score_pair(name: str, first: Mapping[str, SuiteScores], second: Mapping[str, SuiteScores]) -> dict[str, Any]:
    sums = [(own[name], second[task][name]) for task, own in first.items() if name in own.keys() & second.get(task, {})]
    means = [(before.known / before.parts, after.known / after.parts) for before, after in sums]
    # Unknown scores are not left out: those that wait for a judge are no random sample.
    is_known = sums and not any(each.unknown_parts for pair in sums for each in pair)
    difference, p = estimate_scores(means) if is_known else (dict.fromkeys(("value", "low", "high")), None)
    return {
        "verdict": "inconclusive",
        "difference": difference,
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
