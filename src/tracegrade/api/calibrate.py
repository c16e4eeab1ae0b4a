"""`tracegrade calibrate`: store people's labels, measure a judge against them, and sample its verdicts to label."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypedDict
from unicodedata import normalize

import msgspec

from ..diagnosis.calibration import CalibrationStatus, calibrated_settings, calibration_status, rubrics_of
from ..errors import InputError
from ..formats.label_tables import LabelRow, read_label_rows, row_id, sample_table
from ..metrics.agreement import THRESHOLDS, confusion
from ..metrics.labels import LabelledOutcomes, labelled_outcomes
from ..metrics.outcomes import SuccessRate, outcomes_by_task, success_rate
from ..runner.config import check_counts
from ..runner.labelling import LabelRequest, check_request, relabel
from ..runner.suites import StrPath
from ..store.run import Run, read_calibration, read_info, read_labels, read_tallies
from ..store.writer import RunWriter, Statement
from ..suite.csv_files import as_text_cell
from ..suite.located import LineError
from ..suite.suite import suggestion
from ..trace import Attempt, Calibration, Label, Subject

Item = tuple[str, int, Subject | None]  # a task, a trial, and a criterion, a step, or None for the outcome

_LABELS_ON_NEW_CRITERIA = 10


class LabelSample(TypedDict):
    """What `sample_for_labels` returns: the `sample` file, and how many criteria and steps it holds."""

    run: str
    sample: str
    seed: int
    criteria: int
    steps: int


class LabelCounts(TypedDict):
    """Labels `read` from the file, those of them `on_steps` and `on_outcomes`, and its `blank` rows.

    `stored` is the number that the run now holds, and `judged` the number of those that are on a judge's verdict.
    """

    read: int
    blank: int
    on_steps: int
    on_outcomes: int
    stored: int
    judged: int


class CalibrationResult(TypedDict):
    """What `calibrate` returns, and `calibrate --json` prints. `thresholds` are what a calibrated judge must reach."""

    run: str
    labels: LabelCounts
    success_rate: SuccessRate
    labelled: LabelledOutcomes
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
    items = [(attempts[item[:2]].trace, item[2]) for each in drawn.values() for item in each if item[2] is not None]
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
    Labels on outcomes and criteria decide the status, and those on steps take the place of their verdicts; none needs
    a judge. `out` is a new file for the calibration, which later runs can use.
    """
    opened = Run(Path(run))
    with RunWriter(opened.path) as writer:
        attempts, rubrics = _attempts(opened), rubrics_of(opened)
        new, blank = ([], 0) if labels is None else _file_labels(Path(labels), attempts, rubrics)
        stored = read_labels(opened)
        if not (new or stored):
            raise InputError(f"{opened.path} holds no label: give --labels FILE.csv, or label it in `tracegrade view`")
        statements = _relabelled(writer, attempts, stored, new)
        judged = _verdicts(attempts)
        given: dict[Item, bool | None] = {_item(label): label.met for label in stored}
        given |= {(each.task, each.trial, each.subject): each.met for each in new}
        known = {item: met for item, met in given.items() if met is not None}
        pairs = {item: (met, judged[item]) for item, met in known.items() if item in judged}
        if pairs:
            calibration = _calibration(opened, rubrics, pairs, judged)
            statements += writer.calibration(calibration)
            if out is not None:
                _write_new(Path(out), msgspec.json.format(msgspec.json.encode(calibration)) + b"\n")
        elif out is not None:
            raise InputError(f"no label is on a judge's verdict, so there is no calibration to write to {out}")
        writer.commit(statements)
    tallies = list(read_tallies(opened))
    outcomes = outcomes_by_task(opened.task_ids, read_info(opened).trials, tallies)
    return {
        "run": str(opened.path),
        "labels": {
            "read": len(new),
            "blank": blank,
            "on_steps": sum(isinstance(each.subject, int) and each.met is not None for each in new),
            "on_outcomes": sum(each.subject is None and each.met is not None for each in new),
            "stored": len(known),
            "judged": len(pairs),
        },
        "success_rate": success_rate(list(outcomes.values())),
        "labelled": labelled_outcomes(tallies),
        "judge": calibration_status(opened),
        "thresholds": dict(THRESHOLDS),
        "out": None if out is None else str(out),
    }


def _relabelled(
    writer: RunWriter, attempts: Mapping[tuple[str, int], Attempt], stored: Sequence[Label], new: Sequence[LabelRequest]
) -> list[Statement]:
    """Every labelled attempt, since an earlier release stored labels on criteria without applying them."""
    by_slot: dict[tuple[str, int], tuple[list[Label], list[LabelRequest]]] = defaultdict(lambda: ([], []))
    for label in stored:
        by_slot[label.task, label.trial][0].append(label)
    for request in new:
        by_slot[request.task, request.trial][1].append(request)
    graded = (relabel(writer, attempts[slot], *labels) for slot, labels in by_slot.items() if slot in attempts)
    return [statement for statements in graded for statement in statements]


def _file_labels(
    path: Path, attempts: Mapping[tuple[str, int], Attempt], rubrics: Mapping[str, list[str]]
) -> tuple[list[LabelRequest], int]:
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
    return label.task, label.trial, label.target


def _labels(
    rows: Sequence[LabelRow], attempts: Mapping[tuple[str, int], Attempt], rubrics: Mapping[str, list[str]]
) -> list[LabelRequest]:
    by_id = dict(_sample_ids(attempts, rubrics)) if any(row.id for row in rows) else {}
    trials: dict[str, list[int]] = {}
    for task, trial in attempts:
        trials.setdefault(task, []).append(trial)
    found: dict[Item, tuple[LabelRequest, int]] = {}
    for row in rows:
        item = _item_by_id(row, by_id) if row.id.casefold().startswith("row-") else _item_by_name(row, trials, rubrics)
        label = LabelRequest(*item, row.met, row.verdict)
        try:
            check_request(label, attempts[item[:2]], rubrics.get(label.task, ()))
        except InputError as error:
            raise LineError(row.line, str(error)) from None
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
    plain = row.task.removeprefix("'")
    spellings = (row.task, plain, normalize("NFC", plain), normalize("NFD", plain))
    task = next((each for each in spellings if each in trials), plain)
    if task not in trials:
        raise LineError(row.line, f"the run has no attempt at a task {task!r}{suggestion(task, list(trials))}")
    trial = trials[task][0] if row.trial is None and len(trials[task]) == 1 else row.trial
    if trial is None or trial not in trials[task]:
        raise LineError(row.line, f"give one of the trials of task {task!r}: {', '.join(map(str, trials[task]))}")
    if row.step is not None:
        return task, trial, row.step
    if not row.criterion:
        return task, trial, None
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
