"""`tracegrade report`: every metric of a run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from ..diagnosis.calibration import CalibrationStatus, JudgeCounts, calibration_status
from ..diagnosis.card import ComparabilityCard, TaskStats
from ..errors import InputError
from ..metrics.gate.rules import UNREVIEWED
from ..metrics.recorded import ImportMetrics, RecordedResults
from ..metrics.summary import BriefTaskMetrics, RollUp, RunMetrics, TagMetrics, TaskMetrics, batches
from ..metrics.traffic import Traffic, share_of
from ..published.left_out import left_out_note, tasks_left_out
from ..runner.shards import Shard
from ..store.arrivals import read_arrivals, read_earlier, read_timezone
from ..store.run import Run, StrPath, read_abandoned, read_info, read_outlines, read_tallies
from ..store.schema import FORMAT_VERSION
from .displayed import displayed


class ShardSummary(TypedDict):
    """Which shard of a run a file holds, and how many of that shard's attempts are planned and missing."""

    number: int
    of: int
    planned: int
    missing: int


class _Sharded(TypedDict, total=False):
    shard: ShardSummary


class TaskSummary(TaskMetrics):
    """A task's metrics, with the digest of its content."""

    digest: str


class Summary(RunMetrics, ImportMetrics, _Sharded):
    """What `summarize` returns, and `report --json` prints. docs/reference/metrics.md defines each metric.

    `run` is the file's path, and `config` holds every setting that can change a result. `judge` is None if the run has
    none. `cut_short` is true if the run stopped once its gate was settled. `commit` and `dirty` are None if it
    records no git commit. `tasks_left_out` counts the tasks of a published suite at which every attempt errored.
    """

    run: str
    suite: str
    agent: str
    by_task: list[TaskSummary]
    by_tag: list[TagMetrics]
    judge: CalibrationStatus | None
    notes: list[str]
    imported: list[dict[str, str]]
    config: dict[str, Any]
    suite_digest: str
    card: ComparabilityCard
    cut_short: bool
    tasks_left_out: int
    created_at: str
    label: str | None
    commit: str | None
    dirty: bool | None
    format_version: int


def open_run(path: StrPath) -> Run:
    """Open a run file for reading."""
    return Run(path)


def summarize(run: Run | StrPath, *, gpus: float | None = None, calibration: StrPath | None = None) -> Summary:
    """Every metric of a run: the document that `report --json` prints.

    `gpus` and the judge's `calibration` file override the run's own.
    """
    summary, rows = _summary(run, gpus, calibration, brief=False)
    summary["by_task"] = list(rows.in_full())
    return displayed("summarize", summary)


def lazy_summary(
    run: Run | StrPath, *, gpus: float | None = None, calibration: StrPath | None = None, brief: bool = False
) -> dict[str, Any]:
    """`summarize`, but each row of `by_task` is made when it is read, so a large suite needs little memory."""
    summary, rows = _summary(run, gpus, calibration, brief=brief)
    return {**summary, "by_task": rows}


def _summary(
    run: Run | StrPath, gpus: float | None, calibration: StrPath | None, *, brief: bool
) -> tuple[Summary, "_TaskRows"]:
    if gpus is not None and not 0 < gpus < float("inf"):
        raise InputError(f"gpus must be a number above 0, not {gpus!r}")
    run = Run(Path(run))
    info = read_info(run)
    task_stats = TaskStats(info, read_outlines(run))
    roll_up = RollUp(task_stats.tags, info.trials, read_abandoned(run))
    recorded = RecordedResults(replayed=info.replayed) if info.imported and "fork" not in info.config else None
    judged = JudgeCounts() if "judge" in info.config else None
    arrivals = read_arrivals(run) if recorded else {}
    earlier = read_earlier(run) if arrivals else {}
    days: dict[str, Traffic] = defaultdict(Traffic)
    for batch in batches(read_tallies(run)):
        roll_up.add(batch)
        for tally in batch if arrivals else ():
            if arrival := arrivals.get((tally.task, tally.trial)):
                parts = [*earlier.get((tally.task, tally.trial), ()), (arrival, tally)]
                for day, is_timed in {each.day: each.is_timed for each, _ in parts}.items():
                    days[day].add(share_of([(counts, each.day == day) for each, counts in parts]))
                    days[day].undated += not is_timed
        if recorded:
            recorded.add(batch)
        if judged:
            judged.add(batch)
    metrics = roll_up.overall(gpus or info.gpus)
    left_out = tasks_left_out(info, roll_up)
    summary: Summary = {
        "run": str(run.path),
        "suite": info.suite,
        "agent": info.agent,
        **(_Sharded(shard=_shard_json(Shard(*info.shard), metrics)) if info.shard else _Sharded()),
        **metrics,
        "by_task": [],
        "by_tag": roll_up.tag_rows(),
        **(recorded.to_json() if recorded else ImportMetrics()),
        "judge": calibration_status(run, calibration, judged),
        "notes": [*left_out_note(left_out, task_stats.tags), *_unreviewed(task_stats), *info.notes],
        "imported": info.imported,
        "config": info.config,
        "suite_digest": task_stats.suite_digest,
        "card": task_stats.card(metrics),
        "cut_short": info.cut_short,
        "tasks_left_out": len(left_out),
        "created_at": info.created_at,
        "label": info.label,
        "commit": info.commit,
        "dirty": info.dirty if info.commit else None,
        "format_version": FORMAT_VERSION,
    }
    if days:
        summary["by_day"], summary["timezone"] = [days[day].to_json(day) for day in sorted(days)], read_timezone(run)
    return summary, _TaskRows(roll_up, task_stats, brief)


@dataclass
class _TaskRows:
    roll_up: RollUp
    task_stats: TaskStats
    brief: bool

    def __iter__(self) -> Iterator[BriefTaskMetrics]:
        return self.roll_up.brief_task_rows() if self.brief else self.in_full()

    def in_full(self) -> Iterator[TaskSummary]:
        for row in self.roll_up.task_rows():
            yield {**row, "digest": self.task_stats.digests[row["task"]]}


def _shard_json(shard: Shard, metrics: RunMetrics) -> ShardSummary:
    planned = shard.size(metrics["tasks_planned"], metrics["trials"])
    finished = metrics["attempts"]["planned"] - metrics["missing"]
    return {"number": shard.number, "of": shard.of, "planned": planned, "missing": planned - finished}


def _unreviewed(task_stats: TaskStats) -> list[str]:
    drafts, tasks = sum(UNREVIEWED in tags for tags in task_stats.tags.values()), len(task_stats.tags)
    advice = "their checks may be wrong. Approve them with `tracegrade review`"
    return [f"Unreviewed drafts make up {drafts:,} of the {tasks:,} tasks, and {advice}."] if drafts else []
