"""`tracegrade report`: every metric of a run."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..diagnosis.calibration import JudgeCounts, calibration_status
from ..diagnosis.card import TaskStats
from ..errors import InputError
from ..metrics.recorded import RecordedResults
from ..metrics.summary import RollUp, batches
from ..runner.shards import Shard
from ..store.run import Run, StrPath, read_abandoned, read_info, read_outlines, read_tallies
from ..store.schema import FORMAT_VERSION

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
    """`summarize`, but each row of `by_task` is made when it is read, so a large suite needs little memory."""
    if gpus is not None and not 0 < gpus < float("inf"):
        raise InputError(f"gpus must be a number above 0, not {gpus!r}")
    run = Run(Path(run))
    info = read_info(run)
    task_stats = TaskStats(info, read_outlines(run))
    roll_up = RollUp(task_stats.tags, info.trials, read_abandoned(run))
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
        "by_task": _TaskRows(roll_up, task_stats, brief),
        "by_tag": roll_up.tag_rows(),
        **(recorded.to_json() if recorded else {}),
        "judge": calibration_status(run, calibration, judged),
        "notes": [*_unreviewed(task_stats), *info.notes],
        "imported": info.imported,
        "config": info.config,
        "suite_digest": task_stats.suite_digest,
        "card": task_stats.card(metrics),
        "cut_short": info.cut_short,
        "created_at": info.created_at,
        "format_version": FORMAT_VERSION,
    }


@dataclass
class _TaskRows:
    roll_up: RollUp
    task_stats: TaskStats
    brief: bool

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for row in self.roll_up.task_rows(brief=self.brief):
            row["digest"] = self.task_stats.digests[row["task"]]
            yield row


def _shard_json(shard: Shard, metrics: dict[str, Any]) -> dict[str, int]:
    planned = shard.size(metrics["tasks_planned"], metrics["trials"])
    finished = metrics["attempts"]["planned"] - metrics["missing"]
    return {"number": shard.number, "of": shard.of, "planned": planned, "missing": planned - finished}


def _unreviewed(task_stats: TaskStats) -> list[str]:
    drafts, tasks = sum(_UNREVIEWED in tags for tags in task_stats.tags.values()), len(task_stats.tags)
    advice = f"their checks may be wrong. Read each, then remove its tag `{_UNREVIEWED}`"
    return [f"Unreviewed drafts make up {drafts:,} of the {tasks:,} tasks, and {advice}."] if drafts else []
