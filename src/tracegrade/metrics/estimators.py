"""Estimators over tasks. A task's attempts are alike, so the task is the unit, never the attempt."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from statistics import NormalDist
from typing import TypedDict

Score = tuple[int, int]  # a task's passes, and its attempts

_Z = NormalDist().inv_cdf(0.975)


class Estimate(TypedDict):
    """A value with its 95% interval. All three are None where there is no data."""

    value: float | None
    low: float | None
    high: float | None


class Proportion(Estimate):
    """A share with its counts and its 95% Wilson interval."""

    numerator: int
    denominator: int


def mean_rate(scores: Sequence[Score]) -> Fraction:
    """The mean over tasks of passes / attempts. Exact, so that neither order nor rounding can tip a gate."""
    passes_by_size: dict[int, int] = {}
    for passes, attempts in scores:
        passes_by_size[attempts] = passes_by_size.get(attempts, 0) + passes
    return sum((Fraction(passes, size) for size, passes in passes_by_size.items()), Fraction(0)) / len(scores)


def rate_interval(scores: Sequence[Score]) -> tuple[float, float]:
    """`mean_interval` of the tasks' pass rates."""
    return mean_interval([passes / attempts for passes, attempts in scores])


def mean_interval(rates: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the mean of the tasks' rates.

    The normal interval, after adding z²/2 tasks that always pass and z²/2 that always fail. With one trial this is
    the Agresti-Coull interval. The added tasks keep it honest for small suites, and at 0% and 100%.
    """
    added = _Z**2 / 2
    count = len(rates) + 2 * added
    mean = (math.fsum(rates) + added) / count
    variance = (math.fsum(rate * rate for rate in rates) + added) / count - mean**2
    margin = _Z * math.sqrt(variance / count)
    value = math.fsum(rates) / len(rates)
    return max(0.0, min(value, mean - margin)), min(1.0, max(value, mean + margin))


def pass_hat_k(scores: Sequence[Score], k: int) -> float | None:
    """The chance that k attempts at a task all pass: the mean of C(c,k)/C(n,k). None if a task has fewer than k."""
    return _mean_chance(scores, k, lambda passes, attempts: math.comb(passes, k) / math.comb(attempts, k))


def pass_at_k(scores: Sequence[Score], k: int) -> float | None:
    """The chance that one of k attempts passes: the mean of 1 - C(n-c,k)/C(n,k). None if a task has fewer than k."""

    def chance(passes: int, attempts: int) -> float:
        return (math.comb(attempts, k) - math.comb(attempts - passes, k)) / math.comb(attempts, k)

    return _mean_chance(scores, k, chance)


def _mean_chance(scores: Sequence[Score], k: int, chance: Callable[[int, int], float]) -> float | None:
    distinct = set(scores)
    if not distinct or any(attempts < k for _, attempts in distinct):
        return None
    chances = {score: chance(*score) for score in distinct}
    return math.fsum(map(chances.__getitem__, scores)) / len(scores)


def proportion(hits: int, count: int) -> Proportion:
    low, high = wilson_interval(hits, count) if count else (None, None)
    return {"value": hits / count if count else None, "low": low, "high": high, "numerator": hits, "denominator": count}


def wilson_interval(passes: int, attempts: int) -> tuple[float, float]:
    """Wilson's 95% score interval. Only for independent attempts, such as the continuations of one fork."""
    centre = (passes + _Z**2 / 2) / (attempts + _Z**2)
    margin = _Z * math.sqrt(passes * (attempts - passes) / attempts + _Z**2 / 4) / (attempts + _Z**2)
    return 0.0 if passes == 0 else centre - margin, 1.0 if passes == attempts else centre + margin
