"""How well a judge agrees with labels, and the success rate once its errors are allowed for."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import TypedDict

from msgspec import Struct
from msgspec.structs import astuple

from ..trace import Confusion, Status, Tally
from .estimators import Estimate, Proportion, proportion, wilson_interval

THRESHOLDS = {"labels": 30, "labels_of_each_kind": 10, "kappa": 0.6, "sensitivity": 0.8, "specificity": 0.8}

_Z = NormalDist().inv_cdf(0.975)


class Agreement(TypedDict):
    """A judge's verdicts against labels. `shortfalls` says why it does not count as calibrated; empty if it does."""

    labels: int
    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int
    agreement: Proportion
    kappa: Estimate
    sensitivity: Proportion
    specificity: Proportion
    shortfalls: list[str]


class CorrectedRate(Estimate):
    """The success rate corrected for the judge's errors. `reason` says why there is no value, if there is none."""

    reason: str | None


def confusion(pairs: Iterable[tuple[bool, bool]]) -> Confusion:
    """The confusion matrix of pairs of a label and the judge's verdict."""
    counts = Counter(pairs)
    return Confusion(counts[True, True], counts[True, False], counts[False, True], counts[False, False])


def agreement(table: Confusion) -> Agreement:
    """Measure a judge against labels, and say what keeps it from counting as calibrated."""
    tp, fn, fp, tn = cells = astuple(table)
    kappa, sensitivity, specificity = _kappa(cells), proportion(tp, tp + fn), proportion(tn, tn + fp)
    shortfalls = []
    if sum(cells) < THRESHOLDS["labels"] or min(tp + fn, fp + tn) < THRESHOLDS["labels_of_each_kind"]:
        shortfalls.append(
            f"{tp + fn} labels say pass and {fp + tn} fail, where {THRESHOLDS['labels_of_each_kind']} of each "
            f"and {THRESHOLDS['labels']} in all are needed"
        )
    for name, measure in (("kappa", kappa), ("sensitivity", sensitivity), ("specificity", specificity)):
        if (value := measure["value"]) is not None and value < THRESHOLDS[name]:
            shortfalls.append(f"{name} is {value:.3f}, below {THRESHOLDS[name]}")
    return {
        "labels": sum(cells),
        "true_positives": tp,
        "false_negatives": fn,
        "false_positives": fp,
        "true_negatives": tn,
        "agreement": proportion(tp + tn, sum(cells)),
        "kappa": kappa,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "shortfalls": shortfalls,
    }


def _kappa(cells: Sequence[int]) -> Estimate:
    tp, fn, fp, tn = cells
    if not (fn or fp or (tp and tn)):  # one kind throughout: chance alone agrees every time
        return {"value": None, "low": None, "high": None}
    value, _ = _kappa_and_error(*cells)
    # An empty cell makes the error too small, and 0 at full agreement. Half a label in each cell corrects that.
    centre, error = _kappa_and_error(*(cell + (0 if all(cells) else 0.5) for cell in cells))
    low, high = min(value, centre - _Z * error), max(value, centre + _Z * error)
    return {"value": value, "low": max(-1.0, low), "high": min(1.0, high)}


def _kappa_and_error(tp: float, fn: float, fp: float, tn: float) -> tuple[float, float]:
    """Cohen's kappa, with the large-sample standard error of Fleiss, Cohen and Everitt (1969)."""
    count = tp + fn + fp + tn
    kappa = 2 * (tp * tn - fn * fp) / ((tp + fp) * (fp + tn) + (tp + fn) * (fn + tn))
    labelled, judged = (tp + fn) / count, (tp + fp) / count
    chance = labelled * judged + (1 - labelled) * (1 - judged)
    agreeing = tp * (1 - (labelled + judged) * (1 - kappa)) ** 2 + tn * (1 - (2 - labelled - judged) * (1 - kappa)) ** 2
    differing = (1 - kappa) ** 2 * (fn * (judged + 1 - labelled) ** 2 + fp * (1 - judged + labelled) ** 2)
    variance = (agreeing + differing) / count - (kappa - chance * (1 - kappa)) ** 2
    return kappa, math.sqrt(max(0.0, variance) / count) / (1 - chance)


class JudgedTally(Struct, gc=False):
    """The fields of a `Tally` that `corrected_success` needs."""

    task: str
    status: Status
    judge_decided: bool
    criteria_met: int
    criteria_unmet: int


def corrected_success(tallies: Iterable[Tally | JudgedTally], table: Confusion) -> CorrectedRate:
    """The success rate that a faultless judge would have given. The value is None, with a reason, where undefined.

    A verdict v (1 or 0) becomes (v + specificity - 1) / (sensitivity + specificity - 1), whose expectation is the
    truth (Rogan and Gladen, 1978). An attempt that the judge decided is worth the product over its criteria, which
    takes the judge's errors on them to be independent. Every other attempt keeps its status. The interval adds in
    quadrature how far the rate moves within the intervals of the tasks, the sensitivity and the specificity.
    """
    tasks: dict[str, list[Tally | JudgedTally]] = defaultdict(list)
    for tally in tallies:
        if tally.status in ("passed", "failed"):
            tasks[tally.task].append(tally)
    tp, fn, fp, tn = astuple(table)
    if not tasks:
        return _undefined("no attempt is scored")
    if not (tp + fn and fp + tn):
        return _undefined("it needs labels of both kinds")
    if tp * tn <= fn * fp:
        return _undefined("the judge is no better than chance")

    def rates(sensitivity: float, specificity: float) -> list[float]:
        youden_index = sensitivity + specificity - 1
        met, unmet = specificity / youden_index, (specificity - 1) / youden_index
        return [_mean([_corrected_outcome(tally, met, unmet) for tally in attempts]) for attempts in tasks.values()]

    sensitivity, specificity = tp / (tp + fn), tn / (tn + fp)
    by_task = rates(sensitivity, specificity)
    estimate = _mean(by_task)
    ceiling = _mean([_mean([_corrected_outcome(tally, 1, 1) for tally in attempts]) for attempts in tasks.values()])
    floor = _mean([_mean([_corrected_outcome(tally, 0, 0) for tally in attempts]) for attempts in tasks.values()])
    ranges = [_over_tasks(by_task)]
    for ends in (
        [(end, specificity) for end in wilson_interval(tp, tp + fn)],
        [(sensitivity, end) for end in wilson_interval(tn, tn + fp)],
    ):
        could_be_chance = sum(ends[0]) <= 1
        ranges.append([estimate - 1, estimate + 1] if could_be_chance else [_mean(rates(*end)) for end in ends])
    down = math.hypot(*(max(0.0, estimate - min(each)) for each in ranges))
    up = math.hypot(*(max(0.0, max(each) - estimate) for each in ranges))
    value = min(ceiling, max(floor, estimate))
    return {"value": value, "low": max(0.0, value - down), "high": min(1.0, value + up), "reason": None}


def _corrected_outcome(tally: Tally | JudgedTally, met: float, unmet: float) -> float:
    if not tally.judge_decided:
        return float(tally.status == "passed")
    return met**tally.criteria_met * unmet**tally.criteria_unmet


def _over_tasks(rates: Sequence[float]) -> list[float]:
    """As `estimators.rate_interval`, for rates that may lie outside 0 to 1."""
    added = _Z**2 / 2
    count = len(rates) + 2 * added
    mean = (math.fsum(rates) + added) / count
    margin = _Z * math.sqrt(((math.fsum(rate * rate for rate in rates) + added) / count - mean**2) / count)
    return [mean - margin, mean + margin]


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def _undefined(reason: str) -> CorrectedRate:
    return {"value": None, "low": None, "high": None, "reason": reason}
