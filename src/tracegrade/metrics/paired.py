"""Statistics of per-task differences between two runs. The task is the unit."""

import math
from collections.abc import Sequence
from fractions import Fraction
from statistics import NormalDist
from typing import TypedDict

from .estimators import Score

ALPHA = 0.05
POWER = 0.8

_NORMAL = NormalDist()
_Z = _NORMAL.inv_cdf(1 - ALPHA / 2)
_Z_TO_DETECT = _Z + _NORMAL.inv_cdf(POWER)
_MAX_EXACT_WORK = 3_000_000
_MIN_CHANGED, _CHANGED_TO_DETECT = 6, 7.9
_MIN_DIFFERENCE = 0.05  # what to plan for when the runs are level


class Interval(TypedDict):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


class Sensitivity(TypedDict):
    """The smallest difference that a comparison detects with this `power`, and the data needed for `to_detect`."""

    smallest_detectable: float | None
    power: float
    to_detect: float
    more_tasks: int
    more_trials: int | None
    more_trials_is_a_minimum: bool


def _moments(differences: Sequence[Fraction]) -> tuple[float, float, int]:
    """Mean, variance and count after adding one task that was fixed and one that regressed."""
    count = len(differences) + 2
    mean = math.fsum(differences) / count
    return mean, (math.fsum(float(each) ** 2 for each in differences) + 2) / count - mean**2, count


def difference_interval(differences: Sequence[Fraction]) -> tuple[float, float]:
    """A 95% interval for the mean difference. With one trial it is Bonett and Price's for paired proportions."""
    mean, variance, count = _moments(differences)
    margin = _Z * math.sqrt(variance / count)
    value = math.fsum(differences) / len(differences)
    return max(-1.0, min(value, mean - margin)), min(1.0, max(value, mean + margin))


def p_value(differences: Sequence[Fraction]) -> float:
    """The two-sided sign-flip test: how often random signs give a sum this far from 0.

    It is exact, and with one trial it is McNemar's exact test. Very large cases take the normal approximation.
    """
    changed = [each for each in differences if each]
    scale = math.lcm(*(each.denominator for each in changed))
    sizes = [int(abs(each) * scale) for each in changed]
    observed, total = int(abs(sum(changed, Fraction(0))) * scale), sum(sizes)
    if observed == 0:
        return 1.0
    if total * len(sizes) > _MAX_EXACT_WORK:
        spread = math.sqrt(sum(size * size for size in sizes))
        return min(1.0, 2 * _NORMAL.cdf(-(observed - math.gcd(*sizes)) / spread))
    # The chance of each sum of the sizes that get a minus sign, as far as the tail reaches.
    chances = [1.0] + [0.0] * ((total - observed) // 2)
    for size in sizes:
        shifted = [0.0] * size + chances
        chances = [(stays + moves) / 2 for stays, moves in zip(chances, shifted, strict=False)]
    return min(1.0, 2 * math.fsum(chances))


def estimate(differences: Sequence[Fraction], p: float | None = None) -> tuple[Interval, float]:
    """The difference with its interval, and the p-value. At 0 the exact test decides, so the two never disagree."""
    value = float(sum(differences, Fraction(0)) / len(differences))
    low, high = difference_interval(differences)
    p = p_value(differences) if p is None else p
    if p >= ALPHA:
        low, high = min(low, 0.0), max(high, 0.0)
    elif value > 0:
        low = max(low, 0.0)
    else:
        high = min(high, 0.0)
    return {"value": value, "low": low, "high": high}, p


def estimate_scores(pairs: Sequence[tuple[float, float]]) -> tuple[Interval, float]:
    """`estimate` for each task's mean score in two runs. Scores of 0 and 1 give what passes and failures would.

    The scale is taken to be 0 to 1, or as much wider as the scores are. The test rounds the differences to
    thousandths of the largest, which keeps it exact.
    """
    seen = [score for pair in pairs for score in pair]
    scale = max(1.0, *seen) - min(0.0, *seen)
    differences = [Fraction(round(after - before, 10)) / Fraction(scale) for before, after in pairs]
    largest = max(map(abs, differences)) or 1
    difference, p = estimate(differences, p_value([round(each / largest, 3) for each in differences]))
    return {
        "value": difference["value"] * scale,
        "low": difference["low"] * scale,
        "high": difference["high"] * scale,
    }, p


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false alarm among them all stays at the level."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, p_values[index] * (len(p_values) - rank)))
        adjusted[index] = highest
    return adjusted


def sensitivity(pairs: Sequence[tuple[Score, Score]]) -> Sensitivity:
    """What a suite with this much disagreement detects four times in five, and what it would take to detect more."""
    differences = [Fraction(*second) - Fraction(*first) for first, second in pairs]
    _, variance, _ = _moments(differences)
    tasks, trials = len(pairs), min(attempts for pair in pairs for _, attempts in pair)
    sizes = [float(abs(each)) for each in differences if each]
    # However large the changes, the exact test needs six tasks that changed. To see six reliably, about eight must.
    least_shift = _CHANGED_TO_DETECT * (math.fsum(sizes) / len(sizes) if sizes else 1)
    smallest = max(_Z_TO_DETECT * math.sqrt(variance / tasks), least_shift / tasks)
    is_too_small = tasks < _MIN_CHANGED
    target = max(abs(math.fsum(differences)) / tasks, _MIN_DIFFERENCE)
    # More trials shrink only the part of the variance that is noise within tasks. One trial cannot tell how much is.
    noise = variance
    if trials > 1:
        within = (passes * (n - passes) / (n * n * (n - 1)) for pair in pairs for passes, n in pair)
        noise = min(variance, math.fsum(within) / tasks)
    room = tasks * (target / _Z_TO_DETECT) ** 2 - (variance - noise)
    return {
        "smallest_detectable": smallest if smallest <= 1 and not is_too_small else None,
        "power": POWER,
        "to_detect": target,
        "more_tasks": max(
            0, math.ceil(max(variance * (_Z_TO_DETECT / target) ** 2, least_shift / target, _MIN_CHANGED)) - tasks
        ),
        "more_trials": max(0, math.ceil(trials * noise / room) - trials) if room > 0 and not is_too_small else None,
        "more_trials_is_a_minimum": trials == 1,
    }
