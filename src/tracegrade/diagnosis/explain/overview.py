"""Explanations across a run: what to fix first, where the trials of flaky tasks diverge, and success by length."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import TypedDict

from ..._util.values import brief, normalise_numbers, shorten
from ...metrics.estimators import mean_rate
from ...metrics.outcomes import SuccessRate, TaskOutcomes, success_rate
from ...trace import Attempt, Step, Trace
from .attempt import AttemptExplanation

_MAX_LENGTHS = 8


class AttemptId(TypedDict):
    """Names one attempt of a run."""

    task: str
    trial: int


class FailureGroup(TypedDict):
    """Attempts that share their first mistake, and the run's success rate if that mistake alone were fixed."""

    count: int
    with_other_causes: int
    success_rate_if_mended: float | None
    attempts: list[AttemptId]


class DetailGroup(FailureGroup):
    """The attempts of one cause whose first mistake is in the same tool and arguments."""

    detail: str
    tool: str | None
    arguments: list[str]


class CauseGroup(FailureGroup):
    """The attempts whose first mistake is of one kind, which is the `cause`."""

    cause: str
    details: list[DetailGroup]


class TrialAction(TypedDict):
    """What one trial did at a step."""

    trial: int
    did: str


class FlakyTask(TypedDict):
    """A task that both passed and failed, and the first `step` at which two such trials differ, if any does."""

    task: str
    passed: int
    failed: int
    step: int | None
    passing: TrialAction
    failing: TrialAction


class LengthGroup(TypedDict):
    """The success rate of the tasks whose references have this many calls."""

    min_calls: int
    max_calls: int
    tasks: int
    success_rate: SuccessRate


def debugging_queue(
    explanations: Sequence[AttemptExplanation], outcomes: Mapping[str, TaskOutcomes]
) -> list[CauseGroup]:
    """Group the attempts by the kind of their first mistake, and within it by tool and arguments. Largest first."""
    queue: list[CauseGroup] = []
    for cause, members in _grouped(explanations, lambda each: each["cause"]).items():
        details: list[DetailGroup] = []
        for detail, alike in _grouped(members, lambda each: each["mistakes"][0]["detail"]).items():
            firsts = [each["mistakes"][0] for each in alike]
            arguments = sorted({name for first in firsts for name in first["arguments"]})
            group = _group(alike, outcomes, detail)
            details.append({"detail": detail, "tool": firsts[0]["tool"], "arguments": arguments, **group})
        details.sort(key=lambda each: (*_priority(each), each["detail"]))
        queue.append({"cause": cause, **_group(members, outcomes), "details": details})
    return sorted(queue, key=lambda each: (*_priority(each), each["cause"]))


def _grouped(
    explanations: Sequence[AttemptExplanation], key: Callable[[AttemptExplanation], str]
) -> dict[str, list[AttemptExplanation]]:
    groups: dict[str, list[AttemptExplanation]] = {}
    for each in explanations:
        groups.setdefault(key(each), []).append(each)
    return groups


def _group(
    members: Sequence[AttemptExplanation], outcomes: Mapping[str, TaskOutcomes], detail: str | None = None
) -> FailureGroup:
    # An attempt with a mistake of another sort would still fail.
    alone = [each for each in members if len(each["causes"]) == 1]
    alone = [each for each in alone if all(detail in (None, one["detail"]) for one in each["mistakes"])]
    known = [each for each in members if each["edits"] or each["failure"] in ("said", "ending")]
    fixed = Counter(each["task"] for each in alone if each["edits"] or each["failure"] in ("said", "ending"))
    scores = [(task.passed + fixed[id], task.scored) for id, task in outcomes.items() if task.scored]
    return {
        "count": len(members),
        "with_other_causes": len(members) - len(alone),
        "success_rate_if_mended": float(mean_rate(scores)) if known else None,
        "attempts": [{"task": each["task"], "trial": each["trial"]} for each in members],
    }


def _priority(group: FailureGroup) -> tuple[int, float]:
    return -group["count"], -(group["success_rate_if_mended"] or 0)


def trial_divergence(attempts: Sequence[Attempt]) -> FlakyTask | None:
    """The first step at which a failed trial differs from every passed one. None unless the task has both."""
    passed, failed = ([each.trace for each in attempts if each.status == status] for status in ("passed", "failed"))
    passed.sort(key=lambda trace: len(trace.calls))
    if not (passed and failed):
        return None

    def shared(first: Sequence[Step], second: Sequence[Step]) -> int:
        # Wording varies from trial to trial, so it counts only where the calls are the same throughout.
        for view in (_calls_of, lambda step: step.text):
            for index, pair in enumerate(zip_longest(first, second)):
                if None in pair or view(pair[0]) != view(pair[1]):
                    return index
        return len(first)

    divergences = []
    for bad in failed:
        length, good = max(((shared(bad.steps, each.steps), each) for each in passed), key=lambda pair: pair[0])
        divergences.append((length, bad, good))
    length, bad, good = min(divergences, key=lambda each: each[0])
    are_alike = length == len(bad.steps) == len(good.steps)

    def action(trace: Trace) -> TrialAction:
        return {"trial": trace.trial, "did": _in_brief(trace.steps[length]) if length < len(trace.steps) else "nothing"}

    return {
        "task": bad.task,
        "passed": len(passed),
        "failed": len(failed),
        "step": None if are_alike else length + 1,
        "passing": action(good),
        "failing": action(bad),
    }


def _calls_of(step: Step) -> list[str]:
    calls = ((call.tool, sorted(normalise_numbers(call.arguments).items()), call.injected) for call in step.calls)
    return sorted(map(repr, calls))


def _in_brief(step: Step) -> str:
    calls = [
        f"{call.tool}({', '.join(brief(value, 40) for value in call.arguments.values())})"
        + (f" [injected {call.injected}]" if call.injected else "")
        for call in step.calls
    ]
    return shorten(", ".join(calls), 120) or f"said {brief(step.text, 70)}"


def success_by_length(lengths: Mapping[str, int], outcomes: Mapping[str, TaskOutcomes]) -> Iterator[LengthGroup]:
    """A task's length is the number of calls in its reference. Many lengths are put into ranges that double."""
    is_binned = len(set(lengths.values())) > _MAX_LENGTHS
    groups: dict[int, list[str]] = {}
    for task, length in lengths.items():
        groups.setdefault(((length - 1).bit_length() + 1) * (length > 0) if is_binned else length, []).append(task)
    for _, tasks in sorted(groups.items()):
        found = [lengths[task] for task in tasks]
        rate = success_rate([outcomes[task] for task in tasks])
        yield {"min_calls": min(found), "max_calls": max(found), "tasks": len(tasks), "success_rate": rate}
