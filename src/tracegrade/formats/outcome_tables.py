"""Outcomes from a side table of task, trial and result, as people save it."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._util.files import read_text
from ..errors import InputError
from ..suite.checks import is_success
from ..suite.csv_files import column_name, split_table
from ..suite.json_files import parse_json, parse_json_lines
from ..suite.located import LineError, LocatedDict
from ..trace import Recorded, Trace
from .collecting import listed
from .spool import SpooledTrace

# For each column, its names, the preferred one first.
_NAMES = {
    "task": ("task", "task_id", "taskid", "instance_id", "id"),
    "trial": ("trial", "trial_id", "trial_number", "attempt", "epoch"),
    "result": ("result", "outcome", "passed", "success", "resolved", "reward", "score", "status"),
}
_WORDS = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "y", "success", "succeeded", "resolved", "correct"), "passed"),
    **dict.fromkeys(("fail", "failed", "false", "no", "n", "failure", "unresolved", "incorrect"), "failed"),
    **dict.fromkeys(("error", "errored"), "errored"),
    **dict.fromkeys(("", "unscored", "unknown", "n/a", "na", "null", "none", "nan"), "unscored"),
}


class TableOutcome(NamedTuple):
    """One row's result."""

    line: int
    status: str
    reward: float | None

    def give_to(self, trace: Trace) -> bool:
        """Set the trace's outcome, and return whether that overrules the one it had."""
        recorded = trace.recorded = trace.recorded or Recorded()
        if recorded.grade and (exported := recorded.grade["status"]) != self.status:
            recorded.grade, recorded.passed = None, {"passed": True, "failed": False}.get(exported)
        if self.status == "errored":
            trace.ending, trace.error = "infrastructure_error", "the table of outcomes has it as errored"
            return recorded.passed is not None
        own, recorded.passed, recorded.reward = recorded.passed, self.status == "passed", self.reward
        if own not in (None, recorded.passed):
            recorded.failures, recorded.state_matched = [], None
        return own not in (None, recorded.passed)


class OutcomeTable:
    """A CSV or JSON table of task, trial and result, to be matched with imported traces."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows: dict[tuple[str, int | None], TableOutcome] = {}
        text = read_text(path)
        try:
            for line, row in _json_rows(text) if text.lstrip().startswith(("{", "[")) else _csv_rows(text):
                self._add(line, row)
        except LineError as error:
            raise InputError(f"{path}:{error.line}: {error}") from None
        if not self._rows:
            raise InputError(f"{path}: the table has no rows")

    def _add(self, line: int, row: dict[str, str]) -> None:
        task, trial = row.get("task", ""), row.get("trial", "")
        if not task:
            raise LineError(line, "the row names no task")
        if not (number := re.fullmatch(r"(\d{1,9})(?:[.,]0{1,2})?|", trial)):
            raise LineError(line, f"the trial must be a whole number, not {trial[:40]!r}")
        outcome = _outcome(row.get("result", ""), line)
        first = self._rows.setdefault((task, int(number[1]) if trial else None), outcome)
        if first.status != outcome.status:
            raise LineError(line, f"line {first.line} gives another result for the same task and trial")

    def match(self, entries: Sequence[SpooledTrace], notes: list[str]) -> dict[int, TableOutcome]:
        """The outcomes by position in `entries`."""
        places: dict[tuple[str, int | None], int] = {}
        counts = Counter(name for entry in entries for name in {entry.task, entry.name})
        for position, entry in enumerate(entries):
            places[entry.task, entry.trial] = position
            for name in {entry.task, entry.name}:
                if counts[name] == 1:
                    places[name, None] = position
            if entry.name != entry.task and counts[entry.name] == 1:
                places[entry.name, 0] = position
        starts_late = all(trial != 0 for _, trial in self._rows)
        found: dict[int, TableOutcome] = {}
        strays = []
        for (task, trial), outcome in self._rows.items():
            place = f"{self._path}:{outcome.line}"
            if (task, trial) in places:
                first = found.setdefault(places[task, trial], outcome)
                if first.status != outcome.status:
                    raise InputError(f"{place}: line {first.line} gives another result for the same attempt")
            elif trial is None and counts[task]:
                raise InputError(f"{place}: task {task!r} has {counts[task]} attempts, so the row needs a trial")
            elif trial and starts_late and (task, 0) in places and (task, trial - 1) in places:
                raise InputError(f"{place}: the table seems to count trials from 1, but the traces count from 0")
            else:
                strays.append(f"line {outcome.line} ({task}{'' if trial is None else f', trial {trial}'})")
        if not found:
            tasks = listed(list(dict.fromkeys(entry.task for entry in entries)), 3)
            raise InputError(f"{self._path}: no row matches a trace: {listed(strays, 3)}; the traces are of {tasks}")
        if strays:
            notes.append(f"Rows of {self._path.name} match no trace ({len(strays):,}): {listed(strays)}.")
        if partial := sum(bool(each.reward) and each.status == "failed" for each in found.values()):
            notes.append(f"Some results in {self._path.name} ({partial:,}) are neither 0 nor 1. Only 1 is a pass.")
        return {position: outcome for position, outcome in found.items() if outcome.status != "unscored"}


def _outcome(cell: str, line: int) -> TableOutcome:
    if cell.casefold() in _WORDS:
        return TableOutcome(line, _WORDS[cell.casefold()], None)
    try:
        reward = float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        reward = math.nan
    if not 0 <= reward <= 1 + 1e-6:
        raise LineError(line, f"{cell[:40]!r} is not a result: write pass, fail, error, or a reward from 0 to 1")
    return TableOutcome(line, "passed" if is_success(reward) else "failed", reward)


def _columns(header: Sequence[str], line: int) -> dict[str, int]:
    names = [column_name(cell.strip()) for cell in header]
    columns = {}
    for column, known in _NAMES.items():
        if name := next((name for name in known if name in names), None):
            if names.count(name) > 1:
                raise LineError(line, f"the column {name!r} is given twice")
            columns[column] = names.index(name)
        elif column != "trial":
            raise LineError(line, f"there is no {column} column; it may be named {', '.join(known)}")
    return columns


def _csv_rows(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    known = {name for names in _NAMES.values() for name in names}
    header_line, header, rows = split_table(text, known, "task,trial,result")
    columns = _columns(header, header_line)
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise LineError(line, "the row has more cells than the header; quote a cell that holds the separator")
        yield line, {column: cells[position] for column, position in columns.items() if position < len(cells)}


def _json_rows(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        records = parse_json(text) if text.lstrip().startswith("[") else parse_json_lines(text)
    except LineError as error:
        raise LineError(error.line, str(error).replace("one task", "one row")) from None
    for record in records:
        if not isinstance(record, LocatedDict):
            raise LineError(1, "each row must be a JSON object with task, trial and result")
        cells = ["" if value is None else str(getattr(value, "text", value)).strip() for value in record.values()]
        yield record.line, {column: cells[position] for column, position in _columns(list(record), record.line).items()}
