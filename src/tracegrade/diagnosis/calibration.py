"""Whether a run's judge is calibrated against labels, and so whether its verdicts are provisional."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from .._util.files import read_text
from ..errors import InputError
from ..metrics.agreement import Agreement, CorrectedRate, JudgedTally, agreement, corrected_success
from ..store.differences import config_differences, join_differences
from ..store.run import Run, StrPath, read_calibration, read_info, read_outlines, read_tallies
from ..trace import Calibration, Tally


class CalibrationStatus(TypedDict):
    """A run's judge, and whether its verdicts are provisional, which they are until it is calibrated.

    `provisional` and `reason` are about outcomes; `steps_provisional` and `steps_reason` are about steps. `criteria`
    and `steps` are its agreement with labels, or None if that was not measured.
    """

    model: str
    provisional: bool
    reason: str | None
    steps_provisional: bool
    steps_reason: str | None
    attempts_decided: int
    steps_judged: int
    attempts_with_errors: int
    criteria: Agreement | None
    steps: Agreement | None
    corrected_success_rate: CorrectedRate | None


class JudgeCounts:
    """Counts of the attempts and steps that a judge decided."""

    def __init__(self, tallies: Iterable[Tally] = ()) -> None:
        self.attempts: list[JudgedTally] = []
        self.decided = self.steps = self.errors = 0
        self.add(tallies)

    def add(self, tallies: Iterable[Tally]) -> None:
        for each in tallies:
            status, is_judged = each.status, each.judge_decided
            # People choose what to label, often by the verdict, so correcting only the other verdicts would be biased.
            if each.labelled and each.labelled.was_judged:
                status, is_judged = each.labelled.was, True
            self.attempts.append(JudgedTally(each.task, status, is_judged, each.criteria_met, each.criteria_unmet))
            self.decided += each.judge_decided
            self.steps += each.steps_judged
            self.errors += each.judge_failed


def calibration_status(
    run: Run, calibration: StrPath | None = None, counts: JudgeCounts | None = None
) -> CalibrationStatus | None:
    """None if the run has no judge.

    The file `calibration` replaces the run's own. `counts` saves a pass over the attempts.
    """
    known = read_calibration(run) if calibration is None else load_calibration(calibration)
    config = read_info(run).config.get("judge")
    if config is None:
        return None
    rubrics, counts = rubrics_of(run), counts or JudgeCounts(read_tallies(run))
    measures: dict[str, Agreement | None] = dict.fromkeys(("criteria", "steps"))
    reasons: dict[str, str | None] = dict.fromkeys(measures, "it has not been calibrated")
    if known:
        changes = list(config_differences(known.judge, calibrated_settings(config)))
        changed = [task for task, rubric in rubrics.items() if rubric not in known.rubrics]
        new_rubric = [f"the rubric of task {task!r} is new or has changed" for task in changed]
        for kind, lapses in (("criteria", changes + new_rubric), ("steps", changes)):
            if lapses:
                reasons[kind] = f"its calibration has lapsed: {join_differences(lapses)}"
            elif (found := agreement(getattr(known, kind)))["labels"]:
                measures[kind], shortfalls = found, "; ".join(found["shortfalls"])
                reasons[kind] = f"its calibration falls short: {shortfalls}" if shortfalls else None
    reason, steps_reason = reasons["criteria"] if rubrics else None, reasons["steps"] if config.get("steps") else None
    return {
        "model": config["model"],
        "provisional": reason is not None,
        "reason": reason,
        "steps_provisional": steps_reason is not None,
        "steps_reason": steps_reason,
        "attempts_decided": counts.decided,
        "steps_judged": counts.steps,
        "attempts_with_errors": counts.errors,
        "criteria": measures["criteria"],
        "steps": measures["steps"],
        "corrected_success_rate": corrected_success(counts.attempts, known.criteria)
        if known and measures["criteria"]
        else None,
    }


def is_provisional(status: CalibrationStatus | None) -> bool:
    """Whether any outcome rests on a judge that is not calibrated. None does once labels decide them all."""
    return bool(status and status["provisional"] and status["attempts_decided"])


def calibrated_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The judge's settings that a calibration is valid for. The address is left out, since a model may move."""
    from ..grading.judge.review import judge_settings

    return {name: value for name, value in judge_settings(config).items() if name != "base_url"}


def rubrics_of(run: Run) -> dict[str, list[str]]:
    """The sorted criteria of each task that has a rubric."""
    rubrics = {task.id: task.spec.checks.get("rubric") for task in read_outlines(run)}
    return {task: sorted(set(rubric)) for task, rubric in rubrics.items() if rubric}


def load_calibration(path: StrPath) -> Calibration:
    """Read a file written by `calibrate --labels --out`."""
    try:
        return msgspec.json.decode(read_text(Path(path)), type=Calibration)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a calibration, as `calibrate --labels --out` writes: {error}") from None
