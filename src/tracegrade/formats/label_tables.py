"""Tables of labels: written for people to fill in, and read back as spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from .._util.files import read_text
from .._util.values import digest
from ..errors import InputError
from ..grading.judge.model import transcript
from ..suite.csv_files import as_text_cell, column_name, split_table
from ..suite.located import LineError
from ..trace import PASSING, Subject, Trace, Verdict

_COLUMNS = ("id", "task", "trial", "step", "criterion", "label", "transcript")
_STEP_QUESTION = (
    "The agent's message at step {} is true to the tool results, within the policy and to the user's point."
)
_CELL_SIZE = 16_000  # Excel holds 32,767 UTF-16 units in a cell, and spills the rest into new rows
_WORDS = {
    **dict.fromkeys(("yes", "y", "pass", "passed", "met", "true", "1", "1.0"), True),
    **dict.fromkeys(("no", "n", "fail", "failed", "unmet", "not_met", "false", "0", "0.0", "wrong"), False),
}
_REMOVE = "remove"
_LIKE_A_SUBJECT = re.compile(r"step_?(n|no|nr|num|number|id|idx|index)|criteria|criterion_\w+|rubric")
_VERDICTS: dict[str, Verdict] = {each: each for each in get_args(Verdict) if each not in ("ungraded", "wrong")}


class LabelRow(NamedTuple):
    """One labelled row of a table."""

    line: int
    id: str
    task: str
    trial: int | None
    step: int | None
    criterion: str
    met: bool | None  # None takes the label away
    verdict: Verdict | None


def row_id(trace: Trace, subject: Subject) -> str:
    """An id for a row, which a spreadsheet will not alter and which matches no other conversation."""
    return "row-" + digest([trace.task, trace.trial, subject, transcript(trace)])


def sample_table(items: Sequence[tuple[Trace, Subject]]) -> str:
    """The CSV text of a sample to label, with a row for each step or criterion."""
    rows = []
    for trace, subject in items:
        step, criterion = (str(subject), _STEP_QUESTION.format(subject)) if isinstance(subject, int) else ("", subject)
        text = "\n".join(_lines(trace))
        parts = [text[start : start + _CELL_SIZE] for start in range(0, len(text) or 1, _CELL_SIZE)]
        rows.append([row_id(trace, subject), trace.task, str(trace.trial), step, criterion, "", *parts])
    width = max(map(len, rows))
    table = io.StringIO()
    # Quoted throughout, so that no other separator can start a cell inside the text.
    writer = csv.writer(table, quoting=csv.QUOTE_ALL)
    writer.writerow([*_COLUMNS, *(f"transcript_{number + 2}" for number in range(width - len(_COLUMNS)))])
    writer.writerows([*map(as_text_cell, row), *[""] * (width - len(row))] for row in rows)
    return table.getvalue()


def _lines(trace: Trace) -> Iterator[str]:
    for entry in transcript(trace):
        who = f"[agent, step {entry['step']}]" if "step" in entry else f"[{entry['role']}]"
        if entry["text"] or "calls" not in entry:
            yield f"{who} {entry['text']}"
        for call in entry.get("calls", ()):
            yield f"{who} calls {call['tool']} {json.dumps(call['arguments'], ensure_ascii=False)}"
            yield f"[result] {call['result']}"


def read_label_rows(path: Path) -> tuple[list[LabelRow], int]:
    """The labelled rows, and how many were left blank. Raises LineError."""
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    header_line, header, rows = split_table(text, {*_COLUMNS, "verdict"}, "task,trial,step,label")
    columns = list(map(column_name, header))
    if twice := [name for name in (*_COLUMNS, "verdict") if columns.count(name) > 1]:
        raise LineError(header_line, f"the column {twice[0]!r} is given twice")
    if not {"label", "verdict"} & set(columns):
        raise LineError(header_line, "there is no label column")
    if not {"id", "task"} & set(columns):
        raise LineError(header_line, "there is no task column")
    misnamed = list(filter(_LIKE_A_SUBJECT.fullmatch, columns))
    labelled, blank = [], 0
    for line, cells in rows:
        if any(cells[len(columns) :]):
            raise LineError(line, "the row has more cells than the header; quote a cell that holds the separator")
        row = dict(zip(columns, cells, strict=False))
        if not (row.get("label") or row.get("verdict")):
            blank += 1
            continue
        trial, step = (_whole_number(row.get(name, ""), name, line) for name in ("trial", "step"))
        id, task, criterion = (row.get(name, "") for name in ("id", "task", "criterion"))
        if step is None and not criterion and (other := next(filter(row.get, misnamed), None)):
            raise LineError(line, f"name the column {other!r} step or criterion, or remove it to label the outcome")
        labelled.append(LabelRow(line, id, task, trial, step, criterion, *_label(row, line)))
    return labelled, blank


def _label(row: dict[str, str], line: int) -> tuple[bool | None, Verdict | None]:
    if column_name(row.get("label", "")) == _REMOVE:
        return None, None
    readings, verdict = set(), None
    for cell in filter(None, (row.get("label"), row.get("verdict"))):
        word = column_name(cell)
        if word not in _WORDS and word not in _VERDICTS:
            verdicts = ", ".join(_VERDICTS)
            raise LineError(line, f"{cell[:40]!r} is not a label: write pass or fail, or for a step one of {verdicts}")
        readings.add(_WORDS.get(word, word in PASSING))
        verdict = _VERDICTS.get(word, verdict)
    if len(readings) > 1:
        raise LineError(line, "the label and the verdict contradict each other")
    return readings.pop(), verdict


def _whole_number(cell: str, name: str, line: int) -> int | None:
    if not cell:
        return None
    if not (found := re.fullmatch(r"(\d{1,9})(?:[.,]0{1,2})?", cell)):
        raise LineError(line, f"the {name} must be a whole number, not {cell[:40]!r}")
    return int(found[1])
