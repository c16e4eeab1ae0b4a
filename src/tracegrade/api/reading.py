"""`tracegrade report` and `show`, as the JSON documents that they print."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..errors import InputError
from ..metrics.recorded import RecordedResults
from ..metrics.summary import RollUp, batches
from ..metrics.tally import tally
from ..runner.shards import Shard
from ..store.run import Run, StrPath, read_abandoned, read_info, read_outlines, read_statuses, read_tallies, read_task
from ..store.schema import FORMAT_VERSION
from ..trace import Attempt, Call, CallGrade, Message, Step, StepGrade, Usage
from .card import Census
from .standing import JudgeCounts, judge_standing

_UNREVIEWED = "unreviewed"  # as in suite.task, whose import would slow every report


def open_run(path: StrPath) -> Run:
    """Open a run file for reading."""
    return Run(path)


def summarize(run: Run | StrPath, *, gpus: float | None = None, calibration: StrPath | None = None) -> dict[str, Any]:
    """Every metric of a run: the document that `report --json` prints.

    `gpus` and the judge's `calibration` file override the run's own.
    """
    summary = lazy_summary(run, gpus=gpus, calibration=calibration)
    return summary | {"by_task": list(summary["by_task"])}


def lazy_summary(
    run: Run | StrPath, *, gpus: float | None = None, calibration: StrPath | None = None, brief: bool = False
) -> dict[str, Any]:
    """Its `by_task` makes each row when it is read, so that a suite of any size can be printed in little memory."""
    if gpus is not None and not 0 < gpus < float("inf"):
        raise InputError(f"gpus must be a number above 0, not {gpus!r}")
    run = Run(Path(run))
    info = read_info(run)
    census = Census(info, read_outlines(run))
    roll_up = RollUp(census.tags, info.trials, read_abandoned(run))
    recorded = RecordedResults(replayed=info.replayed) if info.imported and "fork" not in info.config else None
    judged = JudgeCounts() if "judge" in info.config else None
    for batch in batches(read_tallies(run)):
        roll_up.add(batch)
        if recorded:
            recorded.add(batch)
        if judged:
            judged.add(batch)
    metrics = roll_up.overall(gpus or info.gpus)
    return {
        "run": str(run.path),
        "suite": info.suite,
        "agent": info.agent,
        **({"shard": _shard_json(Shard(*info.shard), metrics)} if info.shard else {}),
        **metrics,
        "by_task": _TaskRows(roll_up, census, brief),
        "by_tag": roll_up.tag_rows(),
        **(recorded.to_json() if recorded else {}),
        "judge": judge_standing(run, calibration, judged),
        "notes": [*_unreviewed(census), *info.notes],
        "imported": info.imported,
        "config": info.config,
        "suite_digest": census.suite_digest,
        "card": census.card(metrics),
        "cut_short": info.cut_short,
        "created_at": info.created_at,
        "format_version": FORMAT_VERSION,
    }


@dataclass
class _TaskRows:
    roll_up: RollUp
    census: Census
    brief: bool

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for row in self.roll_up.task_rows(brief=self.brief):
            row["digest"] = self.census.digests[row["task"]]
            yield row


def _shard_json(shard: Shard, metrics: dict[str, Any]) -> dict[str, int]:
    planned = shard.size(metrics["tasks_planned"], metrics["trials"])
    finished = metrics["attempts"]["planned"] - metrics["missing"]
    return {"number": shard.number, "of": shard.of, "planned": planned, "missing": planned - finished}


def _unreviewed(census: Census) -> list[str]:
    drafts, tasks = sum(_UNREVIEWED in tags for tags in census.tags.values()), len(census.tags)
    advice = f"their checks may be wrong. Read each, then remove its tag `{_UNREVIEWED}`"
    return [f"Unreviewed drafts make up {drafts:,} of the {tasks:,} tasks, and {advice}."] if drafts else []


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
    if not attempt.grade.judgements or (standing := judge_standing(run, counts=JudgeCounts())) is None:
        return None
    counts = tally(attempt.trace, attempt.grade)
    return {
        "model": standing["model"],
        "provisional": standing["provisional"] and counts.judge_decided,
        "steps_provisional": standing["steps_provisional"] and counts.steps_judged > 0,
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
