"""`tracegrade show`: one attempt with its verdicts."""

from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from ..diagnosis.calibration import JudgeCounts, calibration_status
from ..metrics.tally import tally
from ..store.run import Run, StrPath, read_statuses, read_task
from ..trace import (
    Attempt,
    Call,
    CallError,
    CallGrade,
    Change,
    CheckResult,
    Ending,
    FaultKind,
    Message,
    MisstatementKind,
    Status,
    Step,
    StepGrade,
    Subject,
    Trace,
    Usage,
    Verdict,
    VerdictSource,
)
from .displayed import displayed


class UsageDetail(TypedDict):
    """The fields of a `Usage`, with their sum in `tokens`."""

    input: int | None
    output: int | None
    cache_read: int | None
    cache_write: int | None
    cache_write_1h: int | None
    reasoning: int | None
    cost: float | None
    tokens: int | None


class ChangeDetail(TypedDict):
    """The fields of a `Change`."""

    op: Literal["add", "replace", "remove"]
    path: str
    before: Any
    after: Any


class OverruledGrade(TypedDict):
    """The grade that a step or a call had before it was labelled."""

    verdict: Verdict | None
    reason: str | None
    source: VerdictSource | None


class CallDetail(TypedDict):
    """A `Call` with its grade. A user's call has no grade."""

    id: str
    tool: str
    arguments: dict[str, Any]
    raw_arguments: str | None
    actor: Literal["agent", "user"]
    result: str | None
    error: CallError | None
    injected: FaultKind | None
    changes: list[ChangeDetail] | None
    seconds: float | None
    verdict: Verdict | None
    reason: str | None
    source: VerdictSource | None
    overruled: NotRequired[OverruledGrade]


class MisstatementDetail(TypedDict):
    """A `Misstatement`."""

    kind: MisstatementKind
    value: str
    reason: str


class StepDetail(TypedDict):
    """A `Step` with its grade."""

    index: int
    turn: int
    verdict: Verdict | None
    reason: str | None
    source: VerdictSource | None
    overruled: NotRequired[OverruledGrade]
    misstatements: NotRequired[list[MisstatementDetail]]
    text: str
    reasoning: str | None
    agent: str | None
    started_by: str | None
    nested_in: str | None  # the id of the call that waits for this step: its sub-agent's, and not a hand-off
    calls: list[CallDetail]
    flags: list[str]
    usage: UsageDetail
    seconds: float | None


class MessageDetail(TypedDict):
    """A `Message`, with the number of the step that it follows, or 0."""

    role: Literal["system", "user"]
    turn: int
    after_step: int
    text: str
    calls: list[CallDetail]


class CheckDetail(TypedDict):
    """The fields of a `CheckResult`."""

    kind: str
    passed: bool
    message: str
    paths: list[str]
    expected: Any
    actual: Any
    step: int | None
    scores: dict[str, float | None]
    unchecked: list[str]


class JudgeVerdict(TypedDict):
    """A judge's verdict on one `subject`: a criterion's text, or a step's number."""

    subject: Subject
    met: bool
    reason: str


class JudgementDetail(TypedDict):
    """One request to the judge: its verdicts or its error, and its raw replies."""

    kind: str
    verdicts: list[JudgeVerdict]
    error: str | None
    replies: list[str]


class JudgeDetail(TypedDict):
    """The judge's part in one attempt, and whether the outcome or the steps rest on verdicts that are provisional."""

    model: str
    provisional: bool
    steps_provisional: bool
    judgements: list[JudgementDetail]
    usage: UsageDetail


class LabellingDetail(TypedDict):
    """People's labels on an attempt's `outcome` and `criteria`, and the status that it `was` given without them."""

    outcome: bool | None
    criteria: dict[str, bool]
    was: Status


class AttemptDetail(TypedDict):
    """What `show` and `serve` return, and `show --json` prints: one attempt's `Trace` and `Grade`, side by side.

    `trials` has the status of each of the task's trials, by its number as text.
    """

    task: str
    trial: int
    status: Status
    reason: str | None
    ending: Ending
    tags: list[str]
    trials: dict[str, Status]
    messages: list[MessageDetail]
    steps: list[StepDetail]
    checks: list[CheckDetail]
    state_passed: bool | None
    scores: NotRequired[dict[str, float | None]]
    unchecked: list[str]
    judge: JudgeDetail | None
    labelling: NotRequired[LabellingDetail]
    divergences: list[str]
    contamination: list[str]
    faults: list[str]
    usage: UsageDetail
    user_usage: UsageDetail
    seconds: float | None


def show(run: Run | StrPath, task: str, trial: int | None = None) -> AttemptDetail:
    """One attempt with its verdicts: the document that `show --json` prints. By default, the task's first trial."""
    run = Run(Path(run))
    trials = read_statuses(run, task)
    attempt = run.attempt(task, min(trials, default=0) if trial is None else trial)
    detail = attempt_detail(attempt)
    detail["tags"] = read_task(run, task).tags
    detail["trials"] = {str(number): status for number, status in trials.items()}
    detail["judge"] = _judge_json(run, attempt)
    return displayed("show", detail)


def attempt_detail(attempt: Attempt) -> AttemptDetail:
    """As much as the attempt itself tells: no tags, other trials or judge."""
    trace, grade = attempt.trace, attempt.grade
    steps = trace.steps
    messages: list[MessageDetail] = []
    after_step = 0
    for event in trace.events:
        if isinstance(event, Message):
            calls = [_call_json(call, None) for call in event.calls]
            messages.append(
                {"role": event.role, "turn": event.turn, "after_step": after_step, "text": event.text, "calls": calls}
            )
        else:
            after_step = event.index
    detail: AttemptDetail = {
        "task": trace.task,
        "trial": trace.trial,
        "status": grade.status,
        "reason": grade.reason,
        "ending": trace.ending,
        "tags": [],
        "trials": {},
        "messages": messages,
        "steps": list(map(_step_json, steps, grade.steps or [StepGrade()] * len(steps), _nesting(trace))),
        "checks": list(map(_check_json, grade.checks)),
        "state_passed": grade.state_passed,
        "unchecked": grade.unchecked,
        "judge": None,
        "divergences": trace.divergences,
        "contamination": grade.contamination,
        "faults": trace.faults,
        "usage": _usage_json(trace.usage),
        "user_usage": _usage_json(trace.user_usage),
        "seconds": trace.seconds,
    }
    if grade.scores and grade.status != "errored":
        detail["scores"] = grade.scores
    if labelling := grade.labelling:
        criteria = {str(label.subject): label.met for label in labelling.labels if not label.on_outcome}
        detail["labelling"] = {"outcome": labelling.outcome, "criteria": criteria, "was": labelling.status}
    return detail


def _judge_json(run: Run, attempt: Attempt) -> JudgeDetail | None:
    if not attempt.grade.judgements or (status := calibration_status(run, counts=JudgeCounts())) is None:
        return None
    counts = tally(attempt.trace, attempt.grade)
    return {
        "model": status["model"],
        "provisional": status["provisional"] and counts.judge_decided,
        "steps_provisional": status["steps_provisional"] and counts.steps_judged > 0,
        "judgements": [
            {
                "kind": each.kind,
                "verdicts": [{"subject": r.subject, "met": r.met, "reason": r.reason} for r in each.rulings],
                "error": each.error,
                "replies": each.replies,
            }
            for each in attempt.grade.judgements
        ],
        "usage": _usage_json(attempt.grade.judge_usage),
    }


def _nesting(trace: Trace) -> list[str | None]:
    if not any(step.started_by for step in trace.steps):
        return [None] * len(trace.steps)
    from ..app.conversations import sub_agents_of

    callers = {step.index: id for id, steps in sub_agents_of(trace).items() for step in steps}
    return [callers.get(step.index) for step in trace.steps]


def _step_json(step: Step, grade: StepGrade, nested_in: str | None) -> StepDetail:
    grades: list[CallGrade | None] = [*grade.calls] or [None] * len(step.calls)
    detail: StepDetail = {
        "index": step.index,
        "turn": step.turn,
        "verdict": grade.verdict,
        "reason": grade.reason or None,
        "source": grade.source,
        "text": step.text,
        "reasoning": step.reasoning,
        "agent": step.agent,
        "started_by": step.started_by,
        "nested_in": nested_in,
        "calls": list(map(_call_json, step.calls, grades)),
        "flags": step.flags,
        "usage": _usage_json(step.usage or Usage()),
        "seconds": step.seconds,
    }
    if grade.misstatements:
        detail["misstatements"] = [
            {"kind": each.kind, "value": each.value, "reason": each.reason} for each in grade.misstatements
        ]
    if grade.overruled:
        detail["overruled"] = _overruled_json(grade.overruled)
        for call, before in zip(detail["calls"], grade.overruled.calls, strict=False):
            if call["source"] == "label":
                call["overruled"] = _overruled_json(before)
    return detail


def _overruled_json(grade: StepGrade | CallGrade) -> OverruledGrade:
    return {"verdict": grade.verdict, "reason": grade.reason or None, "source": grade.source}


def _call_json(call: Call, grade: CallGrade | None) -> CallDetail:
    return {
        "id": call.id,
        "tool": call.tool,
        "arguments": call.arguments,
        "raw_arguments": call.raw_arguments,
        "actor": call.actor,
        "result": call.result,
        "error": call.error,
        "injected": call.injected,
        "changes": None if call.changes is None else list(map(_change_json, call.changes)),
        "seconds": call.seconds,
        "verdict": grade.verdict if grade else None,
        "reason": grade.reason if grade else None,
        "source": grade.source if grade else None,
    }


def _change_json(change: Change) -> ChangeDetail:
    return {"op": change.op, "path": change.path, "before": change.before, "after": change.after}


def _check_json(check: CheckResult) -> CheckDetail:
    return {
        "kind": check.kind,
        "passed": check.passed,
        "message": check.message,
        "paths": check.paths,
        "expected": check.expected,
        "actual": check.actual,
        "step": check.step,
        "scores": check.scores,
        "unchecked": check.unchecked,
    }


def _usage_json(usage: Usage) -> UsageDetail:
    return {
        "input": usage.input,
        "output": usage.output,
        "cache_read": usage.cache_read,
        "cache_write": usage.cache_write,
        "cache_write_1h": usage.cache_write_1h,
        "reasoning": usage.reasoning,
        "cost": usage.cost,
        "tokens": usage.tokens,
    }
