"""`tracegrade show`: one attempt with its verdicts."""

from pathlib import Path
from typing import Any

import msgspec

from ..diagnosis.calibration import JudgeCounts, calibration_status
from ..metrics.tally import tally
from ..store.run import Run, StrPath, read_statuses, read_task
from ..trace import Attempt, Call, CallGrade, Message, Step, StepGrade, Usage


def show(run: Run | StrPath, task: str, trial: int | None = None) -> dict[str, Any]:
    """One attempt with its verdicts: the document that `show --json` prints. By default, the task's first trial."""
    run = Run(Path(run))
    trials = read_statuses(run, task)
    attempt = run.attempt(task, min(trials, default=0) if trial is None else trial)
    trace, grade = attempt.trace, attempt.grade
    steps = trace.steps
    messages, after_step = [], 0
    for event in trace.events:
        if isinstance(event, Message):
            calls = [_call_json(call, None) for call in event.calls]
            messages.append(
                {"role": event.role, "turn": event.turn, "after_step": after_step, "text": event.text, "calls": calls}
            )
        else:
            after_step = event.index
    return {
        "task": trace.task,
        "trial": trace.trial,
        "status": grade.status,
        "reason": grade.reason,
        "ending": trace.ending,
        "tags": read_task(run, task).tags,
        "trials": {str(number): status for number, status in trials.items()},
        "messages": messages,
        "steps": list(map(_step_json, steps, grade.steps or [StepGrade()] * len(steps))),
        "checks": [msgspec.structs.asdict(check) for check in grade.checks],
        "state_passed": grade.state_passed,
        **({"scores": grade.scores} if grade.scores and grade.status != "errored" else {}),
        "unchecked": grade.unchecked,
        "judge": _judge_json(run, attempt),
        "divergences": trace.divergences,
        "contamination": grade.contamination,
        "faults": trace.faults,
        "usage": _usage_json(trace.usage),
        "user_usage": _usage_json(trace.user_usage),
        "seconds": trace.seconds,
    }


def _judge_json(run: Run, attempt: Attempt) -> dict[str, Any] | None:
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
                "verdicts": msgspec.to_builtins(each.rulings),
                "error": each.error,
                "replies": each.replies,
            }
            for each in attempt.grade.judgements
        ],
        "usage": _usage_json(attempt.grade.judge_usage),
    }


def _step_json(step: Step, grade: StepGrade) -> dict[str, Any]:
    grades: list[CallGrade | None] = [*grade.calls] or [None] * len(step.calls)
    return {
        "index": step.index,
        "turn": step.turn,
        "verdict": grade.verdict,
        "reason": grade.reason or None,
        "source": grade.source,
        "text": step.text,
        "reasoning": step.reasoning,
        "agent": step.agent,
        "started_by": step.started_by,
        "calls": list(map(_call_json, step.calls, grades)),
        "flags": step.flags,
        "usage": _usage_json(step.usage or Usage()),
        "seconds": step.seconds,
    }


def _call_json(call: Call, grade: CallGrade | None) -> dict[str, Any]:
    return {
        "tool": call.tool,
        "arguments": call.arguments,
        "raw_arguments": call.raw_arguments,
        "actor": call.actor,
        "result": call.result,
        "error": call.error,
        "injected": call.injected,
        "changes": None if call.changes is None else [msgspec.structs.asdict(change) for change in call.changes],
        "seconds": call.seconds,
        **{name: getattr(grade, name, None) for name in ("verdict", "reason", "source")},
    }


def _usage_json(usage: Usage) -> dict[str, Any]:
    return {**msgspec.structs.asdict(usage), "tokens": usage.tokens}
