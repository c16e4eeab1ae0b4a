"""`tracegrade calibrate`: sample a judge's verdicts for people to label, and measure it against their labels."""

import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

import msgspec

from ..diagnosis.calibration import CalibrationStatus, calibrated_settings, calibration_status, rubrics_of
from ..errors import InputError
from ..formats.label_tables import LabelRow, read_label_rows, row_id, sample_table
from ..grading.judge.labels import apply_labels
from ..metrics.agreement import THRESHOLDS, confusion
from ..metrics.outcomes import SuccessRate, outcomes_by_task, success_rate
from ..runner.config import check_counts
from ..runner.grading import store_grade
from ..runner.suites import StrPath
from ..store.run import Run, read_calibration, read_info, read_labels, read_tallies
from ..store.writer import RunWriter
from ..suite.csv_files import as_text_cell
from ..suite.located import LineError
from ..suite.suite import suggestion
from ..trace import ERRORED_ENDINGS, Attempt, Calibration, Label, Subject

Item = tuple[str, int, Subject]  # a task, a trial, and a criterion or a step

_LABELS_ON_NEW_CRITERIA = 10


class LabelSample(TypedDict):
    """What `sample_for_labels` returns: the `sample` file, and how many criteria and steps it holds."""

    run: str
    sample: str
    seed: int
    criteria: int
    steps: int


class LabelCounts(TypedDict):
    """Labels `read` from the file, those of them `on_steps`, and its `blank` rows.

    `stored` is the number that the run now holds, and `judged` the number of those that are on a judge's verdict.
    """

    read: int
    blank: int
    on_steps: int
    stored: int
    judged: int


class CalibrationResult(TypedDict):
    """What `calibrate` returns, and `calibrate --json` prints. `thresholds` are what a calibrated judge must reach."""

    run: str
    labels: LabelCounts
    success_rate: SuccessRate
    judge: CalibrationStatus | None
    thresholds: dict[str, float]
    out: str | None


def sample_for_labels(run: Run | StrPath, out: StrPath, *, size: int = 100, seed: int = 0) -> LabelSample:
    """Write a CSV file of up to `size` judged criteria, and as many judged steps, for people to label.

    They are drawn at random from those without a label, and the file does not show the judge's verdicts.
    """
    check_counts(size=size)
    opened = Run(Path(run))
    attempts = _attempts(opened)
    judged = _verdicts(attempts)
    if not judged:
        raise InputError(f"{opened.path} has no verdict of a judge to sample: grade it with --judge")
    labelled = set(map(_item, read_labels(opened)))
    drawn: dict[str, list[Item]] = {}
    for name, kind in (("criteria", str), ("steps", int)):
        pool = [item for item in judged if isinstance(item[2], kind) and item not in labelled]
        drawn[name] = random.Random(seed).sample(pool, min(size, len(pool)))
    items = [(attempts[task, trial].trace, subject) for each in drawn.values() for task, trial, subject in each]
    if not items:
        raise InputError(f"every verdict in {opened.path} already has a label")
    _write_new(Path(out), sample_table(items).encode("utf-8-sig"))
    return {
        "run": str(opened.path),
        "sample": str(out),
        "seed": seed,
        "criteria": len(drawn["criteria"]),
        "steps": len(drawn["steps"]),
    }


def calibrate(run: Run | StrPath, labels: StrPath | None = None, *, out: StrPath | None = None) -> CalibrationResult:
    """Store a CSV file's labels in the run, and measure its judge against all the labels that it then holds.

    With no file, it measures against the labels already stored, such as those saved in `view`.
    Labels on steps take the place of their verdicts. `out` is a new file for the calibration, which later runs can use.
    """
    opened = Run(Path(run))
    with RunWriter(opened.path) as writer:
        attempts, rubrics = _attempts(opened), rubrics_of(opened)
        new, blank = ([], 0) if labels is None else _file_labels(Path(labels), attempts, rubrics)
        if not (new or read_labels(opened)):
            raise InputError(f"{opened.path} holds no label: give --labels FILE.csv, or label it in `tracegrade view`")
        statements = writer.labels(new)
        steps = [label for label in new if isinstance(label.subject, int)]
        for label in steps:
            apply_labels(attempts[label.task, label.trial].grade, [label])
        for attempt in (attempts[slot] for slot in {(label.task, label.trial) for label in steps}):
            store_grade(writer, statements.extend, attempt.trace, attempt.grade)
        judged = _verdicts(attempts)
        known = {_item(label): label.met for label in (*read_labels(opened), *new)}
        pairs = {item: (met, judged[item]) for item, met in known.items() if item in judged}
        if pairs:
            calibration = _calibration(opened, rubrics, pairs, judged)
            statements += writer.calibration(calibration)
            if out is not None:
                _write_new(Path(out), msgspec.json.format(msgspec.json.encode(calibration)) + b"\n")
        elif out is not None:
            raise InputError(f"no label is on a judge's verdict, so there is no calibration to write to {out}")
        writer.commit(statements)
    outcomes = outcomes_by_task(opened.task_ids, read_info(opened).trials, read_tallies(opened))
    return {
        "run": str(opened.path),
        "labels": {
            "read": len(new),
            "blank": blank,
            "on_steps": len(steps),
            "stored": len(known),
            "judged": len(pairs),
        },
        "success_rate": success_rate(list(outcomes.values())),
        "judge": calibration_status(opened),
        "thresholds": dict(THRESHOLDS),
        "out": None if out is None else str(out),
    }


def _file_labels(
    path: Path, attempts: Mapping[tuple[str, int], Attempt], rubrics: Mapping[str, list[str]]
) -> tuple[list[Label], int]:
    try:
        rows, blank = read_label_rows(path)
        labels = _labels(rows, attempts, rubrics)
    except LineError as error:
        raise InputError(f"{path}:{error.line}: {error}") from None
    if not labels:
        raise InputError(f"{path}: no row has a label; write pass or fail in the label column")
    return labels, blank


def _calibration(
    run: Run, rubrics: Mapping[str, list[str]], pairs: Mapping[Item, tuple[bool, bool]], judged: Mapping[Item, bool]
) -> Calibration:
    criteria, steps = (
        confusion(pair for item, pair in pairs.items() if isinstance(item[2], kind)) for kind in (str, int)
    )
    settings = calibrated_settings(read_info(run).config["judge"])
    distinct = list(map(list, sorted(set(map(tuple, rubrics.values())))))
    earlier = read_calibration(run)
    if earlier is None or earlier.judge != settings:
        return Calibration(1, settings, distinct, criteria, steps)
    # Old labels say nothing about criteria written since; those need labels of their own.
    known = {criterion for rubric in earlier.rubrics for criterion in rubric}
    fresh = [item for item in judged if isinstance(item[2], str) and item[2] not in known]
    if sum(item in pairs for item in fresh) < min(len(fresh), _LABELS_ON_NEW_CRITERIA):
        distinct = earlier.rubrics
    if not any(isinstance(item[2], str) for item in pairs):
        distinct, criteria = earlier.rubrics, earlier.criteria
    if not any(isinstance(item[2], int) for item in pairs):
        steps = earlier.steps
    return Calibration(1, settings, distinct, criteria, steps)


def _attempts(run: Run) -> dict[tuple[str, int], Attempt]:
    return {(attempt.trace.task, attempt.trace.trial): attempt for attempt in run.attempts()}


def _verdicts(attempts: Mapping[tuple[str, int], Attempt]) -> dict[Item, bool]:
    return {
        (*slot, ruling.subject): ruling.met
        for slot, attempt in attempts.items()
        for judgement in attempt.grade.judgements
        for ruling in judgement.rulings
    }


def _item(label: Label) -> Item:
    return label.task, label.trial, label.subject


def _labels(
    rows: Sequence[LabelRow], attempts: Mapping[tuple[str, int], Attempt], rubrics: Mapping[str, list[str]]
) -> list[Label]:
    by_id = dict(_sample_ids(attempts, rubrics)) if any(row.id for row in rows) else {}
    trials: dict[str, list[int]] = {}
    for task, trial in attempts:
        trials.setdefault(task, []).append(trial)
    found: dict[Item, tuple[Label, int]] = {}
    for row in rows:
        item = _item_by_id(row, by_id) if row.id.casefold().startswith("row-") else _item_by_name(row, trials, rubrics)
        task, trial, subject = item
        trace = attempts[task, trial].trace
        if trace.ending in ERRORED_ENDINGS:
            raise LineError(row.line, f"task {task!r}, trial {trial} errored before its end, so it has no grades")
        if isinstance(subject, int) and not 1 <= subject <= len(trace.steps):
            raise LineError(row.line, f"task {task!r}, trial {trial} has steps 1 to {len(trace.steps)}, not {subject}")
        if isinstance(subject, str) and row.verdict:
            raise LineError(row.line, f"{row.verdict} is a verdict for a step; label a criterion pass or fail")
        label = Label(*item, row.met, row.verdict)
        first, line = found.setdefault(item, (label, row.line))
        if first != label:
            raise LineError(row.line, f"line {line} gives the same thing another label; keep one")
    return [label for label, _ in found.values()]


def _sample_ids(
    attempts: Mapping[tuple[str, int], Attempt], rubrics: Mapping[str, list[str]]
) -> Iterator[tuple[str, Item]]:
    for (task, trial), attempt in attempts.items():
        messages = [number for number, step in enumerate(attempt.trace.steps, 1) if not step.calls]
        subjects: list[Subject] = [*rubrics.get(task, ()), *messages]
        yield from ((row_id(attempt.trace, subject), (task, trial, subject)) for subject in subjects)


def _item_by_id(row: LabelRow, by_id: Mapping[str, Item]) -> Item:
    if (item := by_id.get(row.id.casefold())) is None:
        raise LineError(
            row.line, f"{row.id[:40]} is not in this run: the sample is of another, or its criterion changed"
        )
    if row.trial not in (None, item[1]) or row.step not in (None, item[2]):
        raise LineError(row.line, "the id is that of another trial or step; leave it empty in rows that you add")
    return item


def _item_by_name(row: LabelRow, trials: Mapping[str, list[int]], rubrics: Mapping[str, list[str]]) -> Item:
    task = row.task if row.task in trials else row.task.removeprefix("'")
    if task not in trials:
        raise LineError(row.line, f"the run has no attempt at a task {task!r}{suggestion(task, list(trials))}")
    trial = trials[task][0] if row.trial is None and len(trials[task]) == 1 else row.trial
    if trial is None or trial not in trials[task]:
        raise LineError(row.line, f"give one of the trials of task {task!r}: {', '.join(map(str, trials[task]))}")
    if row.step is not None:
        return task, trial, row.step
    if not row.criterion:
        raise LineError(row.line, "the row names neither a step nor a criterion")
    for criterion in rubrics.get(task, ()):
        if row.criterion.split() in (criterion.split(), as_text_cell(criterion).split()):
            return task, trial, criterion
    raise LineError(row.line, f"task {task!r} has no criterion {row.criterion[:80]!r}")


def _write_new(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        if path.exists() and isinstance(error, FileExistsError):
            raise InputError(f"{path} already exists, and is never overwritten: choose another name") from None
        raise InputError(f"{path} cannot be written: {error.strerror}") from None
