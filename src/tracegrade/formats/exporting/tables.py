"""A run as rows of attempts, steps or calls, written as CSV, JSON Lines or Parquet. An unknown value is None."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..._util.json_text import encode
from ...errors import InputError
from ...metrics.tally import tally
from ...store.run import Run, read_tasks
from ...suite.csv_files import as_text_cell
from ...trace import Attempt, Call, CallGrade, Message, Step, StepGrade, Usage

Row = dict[str, Any]
Columns = dict[str, type]

_KEY: Columns = {"task": str, "trial": int, "status": str}
_VERDICT: Columns = {"verdict": str, "reason": str, "source": str}
_BUCKETS = ("input", "output", "cache_read", "cache_write", "cache_write_1h", "reasoning")
_SPEND: Columns = {
    **dict.fromkeys((f"{bucket}_tokens" for bucket in _BUCKETS), int),
    "tokens": int,
    "cost": float,
    "seconds": float,
}
_COUNTS = (
    *("turns", "steps", "calls", "tool_errors", "steps_graded", "steps_passed"),
    *("calls_graded", "calls_correct", "calls_right_tool", "calls_right_arguments", "unchecked"),
)

_GROUP_ROWS = 20_000
_GROUP_CHARACTERS = 16 * 2**20


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _spend(usage: Usage, seconds: float | None) -> Row:
    buckets = {f"{bucket}_tokens": getattr(usage, bucket) for bucket in _BUCKETS}
    return {**buckets, "tokens": usage.tokens, "cost": usage.cost, "seconds": seconds}


def _verdict(grade: StepGrade | CallGrade | None) -> Row:
    return {name: getattr(grade, name, None) or None for name in _VERDICT}


def _graded_steps(attempt: Attempt) -> Iterator[tuple[Step, StepGrade]]:
    steps = attempt.trace.steps
    return zip(steps, attempt.grade.steps or [StepGrade()] * len(steps), strict=True)


def _attempt_rows(attempt: Attempt) -> Iterator[Row]:
    trace, grade = attempt.trace, attempt.grade
    counts = tally(trace, grade)
    yield {
        "passed": {"passed": True, "failed": False}.get(grade.status),
        "reason": grade.reason,
        "ending": trace.ending,
        **{name: getattr(counts, name) for name in _COUNTS},
        "reference_made": counts.reference_made if counts.reference_calls else None,
        "reference_calls": counts.reference_calls or None,
        "contaminated": bool(grade.contamination),
        **_spend(trace.usage, trace.seconds),
        "scores": _json(grade.scores) if grade.scores and grade.status != "errored" else None,
        "label_decided": bool(grade.labelling and grade.labelling.decides),
    }


def _step_rows(attempt: Attempt) -> Iterator[Row]:
    for step, grade in _graded_steps(attempt):
        place = {"turn": step.turn, "step": step.index, "text": step.text, "calls": len(step.calls)}
        yield place | _verdict(grade) | _spend(step.usage or Usage(), step.seconds)


def _call_rows(attempt: Attempt) -> Iterator[Row]:
    grades = {step.index: grade.calls for step, grade in _graded_steps(attempt)}
    for event in attempt.trace.events:
        step = None if isinstance(event, Message) else event.index
        verdicts = iter(() if step is None else grades[step])
        for number, call in enumerate(event.calls, 1):
            yield {"turn": event.turn, "step": step, "call": number} | _call(call) | _verdict(next(verdicts, None))


def _call(call: Call) -> Row:
    return {
        "actor": call.actor,
        "tool": call.tool,
        "arguments": _json(call.arguments) if call.raw_arguments is None else call.raw_arguments,
        "result": call.result,
        "error": call.error,
        "injected": call.injected,
        "changes": None if call.changes is None else len(call.changes),
        "seconds": call.seconds,
    }


class ExportTable(NamedTuple):
    """One exportable table: its columns, and how an attempt becomes rows."""

    columns: Columns
    rows_of: Callable[[Attempt], Iterator[Row]]

    def rows(self, run: Run) -> Iterator[Row]:
        """The run's rows, one attempt at a time."""
        tags = {task.id: _json(task.tags) for task in read_tasks(run)}
        for attempt in run.attempts():
            task = attempt.trace.task
            shared = {"task": task, "trial": attempt.trace.trial, "status": attempt.status, "tags": tags[task]}
            for own in self.rows_of(attempt):
                row = shared | own
                yield {name: row[name] for name in self.columns}


TABLES = {
    "attempts": ExportTable(
        _KEY
        | {"passed": bool, "reason": str, "ending": str, "tags": str}
        | dict.fromkeys((*_COUNTS, "reference_made", "reference_calls"), int)
        | {"contaminated": bool}
        | _SPEND
        | {"scores": str, "label_decided": bool},
        _attempt_rows,
    ),
    "steps": ExportTable(_KEY | {"turn": int, "step": int, "text": str, "calls": int} | _VERDICT | _SPEND, _step_rows),
    "calls": ExportTable(
        _KEY
        | dict.fromkeys(("turn", "step", "call"), int)
        | dict.fromkeys(("actor", "tool", "arguments", "result", "error", "injected"), str)
        | {"changes": int, "seconds": float}
        | _VERDICT,
        _call_rows,
    ),
}


def write_json_lines(rows: Iterable[Row], path: Path) -> int:
    """Write rows as JSON Lines, and return how many."""
    written = 0
    with path.open("wb") as file:
        for row in rows:
            file.write(encode(row) + b"\n")
            written += 1
    return written


def write_csv(rows: Iterable[Row], columns: Columns, path: Path) -> int:
    """Write rows as CSV that is safe to open in a spreadsheet, and return how many."""
    written = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(columns)
        # All text is quoted, so that no other separator can start a cell inside it.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for row in rows:
            writer.writerow(map(_cell, row.values()))
            written += 1
    return written


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return as_text_cell(value) if isinstance(value, str) else value


def _arrow_schema(columns: Columns, purpose: str) -> Any:
    try:
        import pyarrow
    except ImportError:
        raise InputError(f"{purpose} needs pyarrow: run `pip install '.[pyarrow]'` in a clone of tracegrade") from None
    types = {str: pyarrow.string(), int: pyarrow.int64(), float: pyarrow.float64(), bool: pyarrow.bool_()}
    return pyarrow.schema([(name, types[kind]) for name, kind in columns.items()])


def arrow_table(run: Run, name: str) -> Any:
    """One of the run's tables as a `pyarrow.Table`."""
    if name not in TABLES:
        raise InputError(f"there is no table {name!r}; there are: {', '.join(TABLES)}")
    schema = _arrow_schema(TABLES[name].columns, "Run.table")
    import pyarrow

    groups = _groups(TABLES[name].rows(run))
    return pyarrow.Table.from_batches((pyarrow.RecordBatch.from_pylist(group, schema) for group in groups), schema)


def write_parquet(rows: Iterable[Row], columns: Columns, path: Path) -> int:
    """Write rows as Parquet, a group at a time, and return how many."""
    schema, written = _arrow_schema(columns, "Parquet"), 0
    import pyarrow.parquet

    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for group in _groups(rows):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))
            written += len(group)
    return written


def _groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    group, characters = [], 0
    for row in rows:
        group.append(row)
        characters += sum(len(value) for value in row.values() if isinstance(value, str))
        if len(group) == _GROUP_ROWS or characters > _GROUP_CHARACTERS:
            yield group
            group, characters = [], 0
    if group:
        yield group
