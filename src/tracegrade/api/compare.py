"""`tracegrade compare`."""

from pathlib import Path
from typing import Literal, TypedDict

from ..diagnosis.calibration import CalibrationStatus, JudgeCounts, calibration_status, is_provisional
from ..diagnosis.card import ComparabilityCard, TaskStats, changes_under_test, setting_warnings
from ..diagnosis.prompts import PromptChange, prompt_changes, replaced_changes
from ..errors import InputError
from ..metrics.comparison import PairedTest, RunPair, ScoreTest, compare_pairs, compare_scores, frontier
from ..metrics.labels import LabelledOutcomes, describe_labels
from ..metrics.outcomes import Consistency, SuccessRate
from ..metrics.reuse import repeat_warning
from ..metrics.summary import RollUp, RunMetrics, UncheckedCounts, batches
from ..metrics.totals import AttemptCounts, Ratio
from ..runner.baseline import baseline_for
from ..runner.shards import part_of_run
from ..store.differences import same_tasks, whole_run_info
from ..store.run import Run, StrPath, read_outlines, read_tallies, read_tasks
from .displayed import displayed


class ComparedMetrics(TypedDict):
    """The metrics that a comparison shows for each run, over the compared tasks."""

    trials: int
    attempts: AttemptCounts
    missing: int
    unchecked: UncheckedCounts
    labelled: LabelledOutcomes
    success_rate: SuccessRate
    consistency: Consistency
    pass_hat_k: dict[str, float | None]
    pass_at_k: dict[str, float | None]
    step_score: Ratio
    tool_call_precision: Ratio
    argument_accuracy: Ratio
    steps: int
    calls: int
    steps_per_success: Ratio
    calls_per_success: Ratio
    seconds_per_success: Ratio
    tokens_per_success: Ratio
    cost_per_success: Ratio
    cost_per_attempt: float | None
    scores: dict[str, Ratio]


class ComparedRun(ComparedMetrics):
    """One run of a comparison. `changes` and `prompt_changes` say how its agent differs from the first run's.

    `on_frontier` is true if no other run is as good in both success and cost, and better in one; None if unknown.
    """

    run: str
    agent: str
    changes: list[str]
    prompt_changes: list[PromptChange]
    card: ComparabilityCard
    judge: CalibrationStatus | None
    on_frontier: bool | None


class RunComparison(PairedTest):
    """What `compare` returns, and `compare --json` prints.

    `verdict`, `difference` and the other keys of a paired test are for the second run against the first; `pairs` has
    them for every pair. `provisional` is true if a judge that is not calibrated decided outcomes.
    """

    suite: str
    tasks: int
    left_out: int
    provisional: bool
    correction: Literal["holm"] | None
    pairs: list[RunPair]
    scores: list[ScoreTest]
    runs: list[ComparedRun]
    warnings: list[str]


def compare(*runs: Run | StrPath, common_tasks: bool = False, calibration: StrPath | None = None) -> RunComparison:
    """Set runs of one suite against each other, task by task: the document that `compare --json` prints.

    `difference`, `p_value`, `fixed` and `regressed` are of the second run against the first; `pairs` has them all.
    Runs whose tasks or checks differ are refused, unless `common_tasks` narrows the comparison to those they share.
    The first may be a folder, which means its latest comparable run on an ancestor of the second's commit.
    """
    if len(runs) < 2:
        raise InputError("compare needs two runs or more")
    opened = [Run(Path(run)) for run in runs[1:]]
    opened.insert(0, baseline_for(opened[0], runs[0], common_tasks))
    infos = [whole_run_info(run) for run in opened]
    records = [read_tasks(run) for run in opened]
    shared = {task.id for task in records[0]}
    for run, tasks in zip(opened[1:], records[1:], strict=True):
        shared &= same_tasks(opened[0].path, records[0], run.path, tasks, common_tasks)
    if not shared:
        raise InputError("no task is the same in all these runs")
    left_out = len({task.id for tasks in records for task in tasks}) - len(shared)
    warnings = [f"Only the {len(shared)} common tasks are compared; {left_out} are left out."] * bool(left_out)
    rows: list[ComparedRun] = []
    outcomes, scores = [], []
    for run, info in zip(opened, infos, strict=True):
        task_stats = TaskStats(info, (task for task in read_outlines(run) if task.id in shared))
        roll_up, judged = RollUp(task_stats.tags, info.trials), JudgeCounts()
        for batch in batches(read_tallies(run)):
            roll_up.add([tally for tally in batch if tally.task in shared])
            judged.add(batch if "judge" in info.config else ())
        outcomes.append(roll_up.outcomes)
        scores.append(roll_up.scores)
        summary = roll_up.overall()
        is_app = run is not opened[0] and info.is_app
        in_order = [task.id for task in records[0] if task.id in shared] if is_app else []
        rows.append(
            {
                "run": str(run.path),
                "agent": info.agent,
                **compared_metrics(summary),
                "changes": changes_under_test(infos[0], info),
                "prompt_changes": (
                    prompt_changes(opened[0], run, in_order)
                    if is_app
                    else replaced_changes(infos[0], info, len(shared))
                ),
                "card": task_stats.card(summary),
                "judge": calibration_status(run, calibration, judged),
                "on_frontier": None,
            }
        )
        warnings += [f"{run.path}: {warning}." for warning in (*setting_warnings(infos[0], info), *_gaps(rows[-1]))]
        if "reuse" in summary and (whole := summary["reuse"]["whole_attempts"]):
            warnings.append(f"{run.path}: {repeat_warning(whole, summary['attempts']['planned'])}.")
        if shard := part_of_run(info):
            warnings.append(f"{run.path}: it is only shard {shard} of a run.")
    best = frontier([(row["success_rate"]["value"], row["cost_per_attempt"]) for row in rows])
    pairs = compare_pairs(outcomes)
    comparison: RunComparison = {
        "suite": infos[0].suite,
        "tasks": len(shared),
        "left_out": left_out,
        **pairs[0, 1],
        "provisional": any(is_provisional(row["judge"]) for row in rows),
        "correction": "holm" if len(pairs) > 1 else None,
        "pairs": [{"a": a, "b": b, **pair} for (a, b), pair in pairs.items()],
        "scores": compare_scores(scores),
        "runs": [{**row, "on_frontier": is_best} for row, is_best in zip(rows, best, strict=True)],
        "warnings": warnings,
    }
    return displayed("compare", comparison)


def compared_metrics(summary: RunMetrics) -> ComparedMetrics:
    attempts, cost = summary["attempts"]["planned"] - summary["missing"], summary["spend"]["agent"]["cost"]
    return {
        "trials": summary["trials"],
        "attempts": summary["attempts"],
        "missing": summary["missing"],
        "unchecked": summary["unchecked"],
        "labelled": summary["labelled"],
        "success_rate": summary["success_rate"],
        "consistency": summary["consistency"],
        "pass_hat_k": summary["pass_hat_k"],
        "pass_at_k": summary["pass_at_k"],
        "step_score": summary["step_score"],
        "tool_call_precision": summary["tool_call_precision"],
        "argument_accuracy": summary["argument_accuracy"],
        "steps": summary["steps"],
        "calls": summary["calls"],
        "steps_per_success": summary["steps_per_success"],
        "calls_per_success": summary["calls_per_success"],
        "seconds_per_success": summary["seconds_per_success"],
        "tokens_per_success": summary["tokens_per_success"],
        "cost_per_success": summary["cost_per_success"],
        "cost_per_attempt": cost / attempts if attempts and cost is not None else None,
        "scores": summary.get("scores", {}),
    }


def _gaps(row: ComparedRun) -> list[str]:
    rate, gaps = row["success_rate"], []
    if rate["scored"] < rate["planned"]:
        gaps.append(f"only {rate['scored']} of {rate['planned']} attempts are scored")
    if row["unchecked"]["passed"]:
        gaps.append(f"{row['unchecked']['passed']} attempts are undecided until `tracegrade grade --judge` is run")
    if labels := describe_labels(row["labelled"]):
        gaps.append(f"people's labels {labels}")
    if is_provisional(row["judge"]):
        gaps.append("its outcomes are provisional, since its judge is not calibrated")
    return gaps
