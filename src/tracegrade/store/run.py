"""Reading a run file."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from .._util.secrets import as_keys, scrub_json
from .._util.values import split_pointer
from ..errors import InputError
from ..trace import NO_USAGE, Attempt, Calibration, Change, Grade, Judgement, Label, Status, Tally, Trace, Usage
from .opening import connect
from .schema import RunInfo, TaskOutline, TaskRecord

if TYPE_CHECKING:
    from ..environments.state import State

T = TypeVar("T")
StrPath = str | os.PathLike[str]

_ATTEMPTS = "SELECT trace, grade FROM tasks JOIN traces ON id = traces.task JOIN grades USING (task, trial)"


class Run:
    """A stored run. It holds no open file, and may be read while it is still being written."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        read_info(self)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        from ..report.notebook import run_html

        return run_html(self)

    def table(self, name: str = "attempts") -> Any:
        """The table of "attempts", "steps" or "calls" that `export` writes, as a `pyarrow.Table`.

        Use `.to_pandas()` or `polars.from_arrow(...)` on it. It needs the `pyarrow` extra.
        """
        from ..formats.exporting.tables import arrow_table

        return arrow_table(self, name)

    @property
    def task_ids(self) -> list[str]:
        return [task for (task,) in rows(self, "SELECT id FROM tasks ORDER BY position")]

    def attempts(self, task: str | None = None) -> Iterator[Attempt]:
        """The graded attempts, of one task or of all, by task and then by trial."""
        where, values = ("", ()) if task is None else ("WHERE id = ?", (read_task(self, task).id,))
        for trace, grade in rows(self, f"{_ATTEMPTS} {where} ORDER BY position, trial", *values):
            yield self._attempt(trace, grade)

    def attempt(self, task: str, trial: int = 0) -> Attempt:
        task_id = read_task(self, task).id
        is_storable = isinstance(trial, int) and abs(trial) < 2**63
        found = list(rows(self, f"{_ATTEMPTS} WHERE id = ? AND trial = ?", task_id, trial)) if is_storable else []
        if not found:
            trials = read_statuses(self, task)
            there = f"trials {', '.join(map(str, trials))}" if trials else "no finished attempt"
            raise InputError(f"{self.path}: task {task!r} has no trial {trial}; it has {there}")
        return self._attempt(*found[0])

    def _attempt(self, trace: str, grade: str) -> Attempt:
        """Scrubbed again, since the run's writer may not have known every secret."""
        return Attempt(decode(self, scrub_json(trace), Trace), decode(self, scrub_json(grade), Grade))

    def state_at(self, task: str, trial: int = 0, step: int | None = None) -> Any:
        """The state after a step, rebuilt from the recorded changes. Step 0 is the start; None is the end."""
        trace = self.attempt(task, trial).trace
        if step is not None and not 0 <= step <= len(trace.steps):
            raise InputError(f"task {task!r}, trial {trial} has steps 1 to {len(trace.steps)}, not {step}")
        from ..environments.base import NOT_STORED

        made = trace.changes(step)
        state, changes = read_state(self), [*read_task(self, task).start, *made]
        if any(".pointer:" in change.path for change in changes):
            document = msgspec.json.encode([state.get(), changes]).decode()
            changes = [msgspec.structs.replace(each, path=as_keys(each.path, document)) for each in changes]
        state = state.apply(changes)
        for later in trace.changes()[len(made) :]:  # a file that was changed is stored with its change
            if isinstance(text := state.node(split_pointer(later.path)), str) and text.startswith(NOT_STORED):
                state = state.apply([Change("replace", later.path, after=later.before)])
        try:
            return state.open()
        except ValueError as error:
            raise InputError(f"{error}; load the suite first") from None


def rows(run: Run, query: str, *values: Any) -> Iterator[Any]:
    with contextlib.closing(connect(run.path)) as connection:
        try:
            yield from connection.execute(query, values)
        except sqlite3.DatabaseError as error:
            raise InputError(f"{run.path}: the run file cannot be read: {error}") from None


@contextlib.contextmanager
def snapshot(run: Run) -> Iterator[sqlite3.Connection]:
    """A connection whose queries all see the run at one moment, even while it is being written."""
    with contextlib.closing(connect(run.path)) as connection:
        try:
            connection.execute("BEGIN")
            yield connection
        except sqlite3.DatabaseError as error:
            raise InputError(f"{run.path}: the run file cannot be read: {error}") from None


def decode(run: Run, text: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"{run.path}: the run file is damaged: {error}") from None


def _decode_all(run: Run, query: str, kind: type[T]) -> Iterator[T]:
    try:
        yield from starmap(msgspec.json.Decoder(kind).decode, rows(run, query))
    except msgspec.DecodeError as error:
        raise InputError(f"{run.path}: the run file is damaged: {error}") from None


def read_info(run: Run) -> RunInfo:
    stored = list(rows(run, "SELECT value FROM meta WHERE key = 'run'"))
    return decode(run, stored[0][0] if stored else "", RunInfo)


def read_state(run: Run) -> "State":
    from ..environments.state import State  # not at the top, where it would slow every report

    stored = list(rows(run, "SELECT value FROM meta WHERE key = 'state'"))
    if not stored:
        raise InputError(f"{run.path} holds no state: import it with --suite to replay its calls")
    return State.of(decode(run, scrub_json(stored[0][0]), object))


def read_tasks(run: Run) -> list[TaskRecord]:
    return list(_decode_all(run, "SELECT record FROM tasks ORDER BY position", TaskRecord))


def read_outlines(run: Run) -> Iterator[TaskOutline]:
    return _decode_all(run, "SELECT record FROM tasks ORDER BY position", TaskOutline)


def offered_tools(run: Run) -> Callable[[Trace], list[dict[str, Any]]]:
    """A function that gives the schemas of the tools that the agent had in an attempt."""
    shared = read_info(run).tool_schemas
    own = {task.id: task.tool_schemas for task in read_tasks(run) if task.tool_schemas is not None}
    return lambda trace: (trace.recorded and trace.recorded.schemas) or own.get(trace.task, shared)


def read_task(run: Run, task: str) -> TaskRecord:
    stored = list(rows(run, "SELECT record FROM tasks WHERE id = ?", str(task)))
    if not stored:
        from ..suite.suite import suggestion

        raise InputError(f"{run.path} has no task {task!r}{suggestion(str(task), run.task_ids)}")
    return decode(run, stored[0][0], TaskRecord)


def read_tallies(run: Run) -> Iterator[Tally]:
    return _decode_all(run, "SELECT CAST(tally AS BLOB) FROM grades ORDER BY task, trial", Tally)


def read_statuses(run: Run, task: str) -> dict[int, Status]:
    """The statuses of a task's graded attempts, by trial."""
    return dict(rows(run, "SELECT trial, status FROM grades WHERE task = ? ORDER BY trial", read_task(run, task).id))


def read_abandoned(run: Run) -> list[tuple[Usage, bool]]:
    """The spend of each attempt that has no grade, and whether that attempt has been, or is being, run again."""
    query = "SELECT usage, 1 FROM abandoned UNION ALL SELECT usage, 0 FROM in_flight"
    with snapshot(run) as file:
        cut_off = [(decode(run, usage, Usage), bool(again)) for usage, again in file.execute(query)]
        return cut_off + [(usage, False) for usage in _ungraded_spend(run, file)]


class _Spent(msgspec.Struct):
    """The part of a stored `Trace` that holds its spend."""

    usage: Usage = Usage()
    user_usage: Usage = NO_USAGE
    saved: Usage = NO_USAGE
    user_saved: Usage = NO_USAGE


def _ungraded_spend(run: Run, file: sqlite3.Connection) -> list[Usage]:
    """The spend, the judge's included, of attempts that a stopped run had stored and not yet graded."""
    if file.execute("SELECT (SELECT count(*) FROM traces) = (SELECT count(*) FROM grades)").fetchone()[0]:
        return []
    spend = {}
    for slot in file.execute("SELECT task, trial FROM traces EXCEPT SELECT task, trial FROM grades").fetchall():
        (text,) = file.execute("SELECT trace FROM traces WHERE task = ? AND trial = ?", slot).fetchone()
        spent = decode(run, text, _Spent)
        spend[slot] = (spent.usage - spent.saved) + (spent.user_usage - spent.user_saved)
    for task, trial, text in file.execute("SELECT task, trial, record FROM judgements"):
        if (task, trial) in spend and not (judgement := decode(run, text, Judgement)).asked_at:
            spend[task, trial] += judgement.usage
    return list(spend.values())


def read_judgements(run: Run) -> Iterator[Judgement]:
    for (record,) in rows(run, "SELECT record FROM judgements ORDER BY rowid"):
        yield decode(run, record, Judgement)


def read_labels(run: Run, slot: tuple[str, int] | None = None) -> list[Label]:
    """All labels, or those of one task and trial."""
    query = "SELECT record FROM labels" + " WHERE task = ? AND trial = ?" * bool(slot)
    return [decode(run, record, Label) for (record,) in rows(run, query, *slot or ())]


def read_calibration(run: Run) -> Calibration | None:
    stored = list(rows(run, "SELECT value FROM meta WHERE key = 'calibration'"))
    return decode(run, stored[0][0], Calibration) if stored else None
