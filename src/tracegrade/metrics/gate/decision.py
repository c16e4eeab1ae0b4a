"""Applies a gate's rules to a run, with a verdict and a reason for each."""

import fnmatch
import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, Literal, NotRequired, TypedDict

from ...errors import InputError
from ..estimators import mean_rate
from ..outcomes import TaskOutcomes
from ..paired import estimate
from ..reuse import repeat_warning
from .results import MetricRange, RunResults
from .rules import PASS_K, TRAFFIC_METRICS, UNREVIEWED, Limit, Rules
from .sequential import LEVEL, settles_above

GateVerdict = Literal["pass", "fail", "inconclusive"]

_NAMES = {"success": "the success rate", "worst_trial": "the worst trial", "spread": "the spread between trials"}
_MAX_NAMED = 5


class RuleResult(TypedDict):
    """The verdict on one rule of a gate. A rule that is not `blocking` gives "warn" where it does not pass.

    `value` is the metric over the `scored` attempts; `low` and `high` bound it over all that were `planned`.
    `tasks` names the tasks at fault, for `must_pass`, `max_regression` and a failed ceiling on broken rules, tool
    errors or loops. `unreviewed` counts the unreviewed tasks that the rule rests on, if there are any.
    """

    rule: str
    verdict: GateVerdict | Literal["warn"]
    value: float | None
    limit: float
    tag: str | None
    blocking: bool
    low: float | None
    high: float | None
    reason: str
    scored: int
    planned: int
    tasks: NotRequired[list[str]]
    unreviewed: NotRequired[int]


class GateDecision(TypedDict):
    """The worst verdict among the blocking rules, with the result of each rule."""

    verdict: GateVerdict
    rules: list[RuleResult]
    warnings: list[str]


def decide(rules: Rules, run: RunResults, baseline: RunResults | None = None) -> GateDecision:
    """Apply the rules. A task of `baseline` is paired only with the task of the same id in `run`."""
    # Each rule that may be settled early gets its share of the level.
    level = LEVEL / max(1, sum(limit.metric == "success" for limit in rules.limits) + (baseline is not None))
    results = [_limit(limit, run, rules.confident, level) for limit in rules.limits]
    if rules.must_pass:
        results.append(_must_pass(rules, run))
    if baseline is not None:
        results.append(_no_regression(rules, run, baseline, level))
    warnings = _hold_unreviewed(results, rules.allow_unreviewed)
    verdicts = {result["verdict"] for result in results if result["blocking"]}
    tasks = run.outcomes.values()
    if not verdicts:
        warnings.append("No rule is blocking, so this gate cannot fail.")
    needs_outcomes = len(results) > sum(limit.metric in TRAFFIC_METRICS for limit in rules.limits)
    if run.trials == 1 and needs_outcomes:
        warnings.append("One trial only: nothing shows how much the result varies from run to run.")
    if whole := sum(tally.reuse.is_whole for tally in run.tallies if tally.reuse):
        warnings.append(f"{repeat_warning(whole, len(run.tags) * run.trials)}.")
    if flagged := sum(task.passed_contaminated for task in tasks):
        warnings.append(f"Passed attempts that may have seen the answers, and are counted all the same: {flagged}.")
    verdict: GateVerdict = "fail" if "fail" in verdicts else "inconclusive" if "inconclusive" in verdicts else "pass"
    return {"verdict": verdict, "rules": results, "warnings": warnings}


def _hold_unreviewed(results: list[RuleResult], allowed: bool) -> list[str]:
    """A draft expects what an agent once did, so passing it does not show that the agent is right. Returns warnings."""
    resting = [result for result in results if result["blocking"] and "unreviewed" in result]
    if resting and allowed:
        return ["This gate rests on unreviewed tasks, and is allowed to pass all the same."]
    passing = [result for result in resting if result["verdict"] == "pass"]
    for result in passing:
        result["verdict"] = "inconclusive"
        result["reason"] += (
            f", but it rests on {result['unreviewed']:,} unreviewed task{'s' * (result['unreviewed'] > 1)}"
        )
    advice = (
        "A gate cannot pass on unreviewed tasks. Approve them with `tracegrade review` and `grade` the run again, or "
        "let them count with `gate --allow-unreviewed`, or `allow_unreviewed = true` in the gate's settings."
    )
    return [advice] if passing else []


def _limit(limit: Limit, run: RunResults, confident: bool, level: float) -> RuleResult:
    if limit.tag is not None:
        tagged = [task for task, tags in run.tags.items() if limit.tag in tags]
        if not tagged:
            known = ", ".join(sorted({tag for tags in run.tags.values() for tag in tags})) or "none"
            raise InputError(f"no task of the run has the tag {limit.tag!r}; its tags are: {known}")
        run = run.of_tasks(tagged)
    reading = run.read(limit.metric, confident=confident)
    if not limit.blocking and reading.value is not None:
        reading = reading._replace(low=reading.value, high=reading.value)  # a warning need not wait for certainty
    verdict = _verdict(reading, limit.value, limit.is_floor)
    on_interval = confident and (limit.metric == "success" or PASS_K.fullmatch(limit.metric) is not None)
    show = _formatter(limit, reading)
    name = _NAMES.get(limit.metric, limit.metric)
    bound = f"the {'floor' if limit.is_floor else 'ceiling'} of {_plain(limit)}"
    reason = _reason(name, reading, on_interval, show, verdict, bound, limit.is_floor)
    is_open = verdict == "inconclusive" and limit.metric == "success" and limit.is_floor and not confident
    if is_open and (early := _settled_early(run, Fraction(str(limit.value)), level)):
        verdict, reason = early[0], f"{name} is {show(reading.value)} so far; {early[1]} {bound}"
    result = _result(limit.name, verdict, reading, limit.value, reason, run)
    if limit.metric in TRAFFIC_METRICS:  # these rest on no task's checks
        result.pop("unreviewed", None)
        total = TRAFFIC_METRICS[limit.metric][0]
        if verdict == "fail" and not limit.is_floor and total != "cost":
            result["tasks"] = list(
                dict.fromkeys(tally.task for tally in run.shares or run.tallies if getattr(tally, total))
            )
    result["tag"], result["blocking"] = limit.tag, limit.blocking
    if not limit.blocking and verdict != "pass":
        result["verdict"] = "warn"
    return result


def _result(
    name: str, verdict: GateVerdict, reading: MetricRange, limit: float, reason: str, run: RunResults
) -> RuleResult:
    tasks = run.outcomes.values()
    result: RuleResult = {
        "rule": name,
        "verdict": verdict,
        "value": reading.value,
        "limit": limit,
        "tag": None,
        "blocking": True,
        "low": reading.low,
        "high": reading.high,
        "reason": reason,
        "scored": sum(task.scored for task in tasks),
        "planned": len(tasks) * run.trials,
    }
    if unreviewed := sum(UNREVIEWED in tags for tags in run.tags.values()):
        result["unreviewed"] = unreviewed
    return result


def _verdict(reading: MetricRange, limit: float, is_floor: bool) -> GateVerdict:
    if reading.low is None:
        return "inconclusive"
    # A sum's last bit must not tip a gate.
    low, high = round(reading.low, 12), math.inf if reading.high is None else round(reading.high, 12)
    if low >= limit if is_floor else high <= limit:
        return "pass"
    return "fail" if (high < limit if is_floor else low > limit) else "inconclusive"


def _reason(
    name: str,
    reading: MetricRange,
    on_interval: bool,
    show: Callable[[Any], str],
    verdict: str,
    bound: str,
    is_floor: bool,
) -> str:
    if reading.low is None:
        found = f"{name} is {'unknown' if reading.value is None else show(reading.value) + ' so far'}"
    elif reading.high is None:
        found = f"{name} is {'at least ' + show(reading.low) if reading.low else 'unknown'}"
    elif on_interval:
        found = f"the 95% interval of {name} is {show(reading.low)} to {show(reading.high)}"
    elif reading.low == reading.high:
        found = f"{name} is {show(reading.low)}"
    else:
        found = f"{name} lies between {show(reading.low)} and {show(reading.high)}"
    missed = "is below" if is_floor else "is above"
    relation = {"pass": "meets", "fail": missed, "inconclusive": "does not settle"}[verdict]
    return f"{found}, which {relation} {bound}" + (f" ({reading.why_open})" if reading.why_open else "")


def _plain(limit: Limit) -> str:
    return f"{limit.value * 100:.10g}%" if limit.is_percentage else f"{limit.value:g}"


def _formatter(limit: Limit, reading: MetricRange) -> Callable[[Any], str]:
    """With enough places that 79.96% is never printed as 80.0% beside a floor of 80%."""
    form, least = ("%", 1) if limit.is_percentage else ("g", 4)
    values = [value for value in reading[1:3] if isinstance(value, int | float) and round(value, 12) != limit.value]
    clashes = (
        places
        for places in range(least, 13)
        if all(f"{each:.{places}{form}}" != f"{limit.value:.{places}{form}}" for each in values)
    )
    places = next(clashes, 12)
    if limit.metric in ("broken_rules", "tool_errors", "loops"):
        return lambda value: f"{value:,.0f}"
    return lambda value: f"{value:.{places}{form}}"


def _settled_early(run: RunResults, floor: Fraction, level: float) -> tuple[GateVerdict, str] | None:
    """A verdict from a run's first attempts, if they settle it.

    Only an unbroken prefix of the random order counts, since attempts that finish early are a biased sample.
    """
    if not run.order:
        return None
    results = []
    for task, trial in run.order:
        if trial not in run.outcomes[task].statuses:
            break
        results.append(run.outcomes[task].settled.get(trial))
    planned = len(run.order)
    needed = math.ceil(floor * planned)
    # An attempt without a result counts against whichever verdict is being tested.
    after: dict[GateVerdict, int | None] = {
        "pass": settles_above((each is True for each in results), planned, needed - 1, level),
        "fail": settles_above((each is False for each in results), planned, planned - needed, level),
    }
    settled = [(count, verdict) for verdict, count in after.items() if count]
    if len(settled) != 1:
        return None
    count, verdict = settled[0]
    sample = f"the first {count} of {planned} attempts, in random order, show with {1 - LEVEL:.0%} confidence"
    return verdict, f"{sample} that the whole run would {'meet' if verdict == 'pass' else 'miss'}"


def _must_pass(rules: Rules, run: RunResults) -> RuleResult:
    chosen: dict[str, None] = {}
    for pattern in rules.must_pass:
        found = [pattern] if pattern in run.tags else [task for task in run.tags if fnmatch.fnmatchcase(task, pattern)]
        if not found:
            raise InputError(f"must_pass names {pattern!r}, which fits no task of the run")
        chosen.update(dict.fromkeys(found))
    run = run.of_tasks(list(chosen))
    failed = [id for id, task in run.outcomes.items() if task.at_best[0] < task.planned]
    unsure = [id for id, task in run.outcomes.items() if task.at_worst[0] < task.planned]
    named = failed or unsure
    listed = ", ".join(named[:_MAX_NAMED]) + (f" and {len(named) - _MAX_NAMED} more" if named[_MAX_NAMED:] else "")
    verdict: GateVerdict
    if failed:
        verdict, reason = "fail", f"did not always pass: {listed}"
    elif unsure:
        verdict, reason = "inconclusive", f"may not always pass: {listed} ({run.open_attempts()})"
    else:
        verdict, reason = "pass", f"every attempt at the {len(chosen)} named task{'s' * (len(chosen) > 1)} passed"
    reading = MetricRange(len(chosen) - len(unsure), len(chosen) - len(unsure), len(chosen) - len(failed))
    return _result("must_pass", verdict, reading, len(chosen), reason, run) | {"tasks": named}


def _no_regression(rules: Rules, run: RunResults, baseline: RunResults, level: float) -> RuleResult:
    """Over all the baseline's tasks: one that the run lacks could have regressed entirely."""
    margin = rules.max_regression or 0
    common = [task for task in baseline.tags if task in run.tags]
    run = run.of_tasks(common)
    before = baseline.outcomes
    after: Mapping[str, TaskOutcomes] = {task: run.outcomes.get(task, TaskOutcomes(1)) for task in before}
    worst = [Fraction(*after[task].at_worst) - Fraction(*before[task].at_best) for task in before]
    best = [Fraction(*after[task].at_best) - Fraction(*before[task].at_worst) for task in before]
    low, high = float(sum(worst) / len(worst)), float(sum(best) / len(best))
    if rules.confident:
        low, high = estimate(worst)[0]["low"], estimate(best)[0]["high"]
    both = [task for task in common if before[task].scored and after[task].scored]
    changes = [
        Fraction(after[id].passed, after[id].scored) - Fraction(before[id].passed, before[id].scored) for id in both
    ]
    lacking = len(before) - len(common)
    gaps = [
        lacking and f"{lacking} of the baseline's {len(before)} tasks are not in this run as they were",
        run.open_attempts(),
        baseline.open_attempts() and f"in the baseline, {baseline.open_attempts()}",
    ]
    value = float(sum(changes) / len(changes)) if changes else None
    reading = MetricRange(value, low, high, "; ".join(gap for gap in gaps if isinstance(gap, str) and gap))
    verdict = _verdict(reading, -margin, True) if changes else "inconclusive"
    if verdict == "pass" and lacking * 2 > len(before):
        verdict = "inconclusive"  # however wide the margin, or weak the baseline
    name, bound = "the change from the baseline", f"the margin of {-margin * 100 or 0:.10g} points"
    reason = _reason(name, reading, rules.confident, lambda each: f"{each * 100:+.2f}", verdict, bound, True)
    if verdict == "inconclusive" and value is not None and not (rules.confident or lacking or baseline.open_attempts()):
        floor = mean_rate([task.at_worst for task in before.values()]) - Fraction(str(margin))
        if early := _settled_early(run, floor, level):
            verdict, reason = early[0], f"{name} is {value * 100:+.2f} so far; {early[1]} {bound}"
    regressed = [task for task, change in zip(both, changes, strict=True) if change < 0]
    return _result("max_regression", verdict, reading, margin, reason, run) | {"tasks": regressed}
