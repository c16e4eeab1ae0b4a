"""Writing a run file: the statements that store each record, and staging many of them for one commit."""

import contextlib
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import msgspec

from .._util.json_text import encode
from .._util.secrets import scrub_json
from ..environments.state import State
from ..errors import InputError
from ..trace import Calibration, Grade, Judgement, Label, Tally, Trace, Usage
from .disk import RunFile
from .disk import Statement as Statement
from .schema import RunInfo, TaskRecord

STORE_GRADE = "INSERT OR REPLACE INTO grades VALUES (?, ?, ?, ?, ?)"

_BATCH_CHARACTERS = 250_000
_MAX_IN_MEMORY = 64


class RunWriter:
    """Writes one run file, and holds its lock inside `with`.

    Methods that return statements only build them; `commit` runs them.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = RunFile(path)

    def __enter__(self) -> Self:
        self.file.open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.file.close()

    def create(self, statements: Iterable[Statement]) -> None:
        """Create the run file atomically."""
        refuse_existing(self.path)
        self.file.create(statements)

    def discard(self) -> None:
        self.file.discard()

    def commit(self, statements: Iterable[Statement]) -> None:
        """Run the statements in one transaction, which is on disk when this returns."""
        self.file.commit(statements)

    def stored_traces(self, where: str = "1") -> Iterator[Trace]:
        """Traces joined with their grades, if any. Safe to use while their grades are being replaced."""
        with self.file.explain_errors():
            connection = self.file.connection()
            query = f"SELECT traces.rowid FROM traces LEFT JOIN grades USING (task, trial) WHERE {where}"
            for (rowid,) in connection.execute(query).fetchall():
                (text,) = connection.execute("SELECT trace FROM traces WHERE rowid = ?", (rowid,)).fetchone()
                yield msgspec.json.decode(text, type=Trace)

    def info(self, info: RunInfo) -> list[Statement]:
        return [("INSERT OR REPLACE INTO meta VALUES ('run', ?)", (self._json(info),))]

    def state(self, state: State) -> list[Statement]:
        return [("INSERT OR REPLACE INTO meta VALUES ('state', ?)", (self._json(state.get()),))]

    def tasks(self, tasks: Iterable[TaskRecord], first: int = 0) -> Iterator[Statement]:
        insert = "INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?)"
        return (
            (insert, (task.id, position, task.digest, self._json(task))) for position, task in enumerate(tasks, first)
        )

    def trace(self, trace: Trace) -> list[Statement]:
        key = (trace.task, trace.trial)
        return [
            ("INSERT OR REPLACE INTO traces VALUES (?, ?, ?)", (*key, self._json(trace))),
            ("DELETE FROM in_flight WHERE task = ? AND trial = ?", key),
        ]

    def grade(self, grade: Grade, tally: Tally) -> list[Statement]:
        values = (tally.task, tally.trial, grade.status, self._json(tally), self._json(grade))
        return [(STORE_GRADE, values)]

    def judgement(self, judgement: Judgement) -> list[Statement]:
        return [("INSERT INTO judgements VALUES (?, ?, ?)", (judgement.task, judgement.trial, self._json(judgement)))]

    def labels(self, labels: Iterable[Label]) -> list[Statement]:
        insert = "INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?)"
        return [(insert, (each.task, each.trial, self._json(each.target), self._json(each))) for each in labels]

    def no_label(self, task: str, trial: int, subject: str | int | None) -> list[Statement]:
        return [("DELETE FROM labels WHERE task = ? AND trial = ? AND subject = ?", (task, trial, self._json(subject)))]

    def calibration(self, calibration: Calibration | None) -> list[Statement]:
        insert = "INSERT OR REPLACE INTO meta VALUES ('calibration', ?)"
        return [(insert, (self._json(calibration),))] if calibration else []

    def spend_so_far(self, task: str, trial: int, usage: Usage) -> list[Statement]:
        """Saved many times a second. It holds only numbers, so it needs no scrubbing."""
        return [("INSERT OR REPLACE INTO in_flight VALUES (?, ?, ?)", (task, trial, encode(usage).decode()))]

    def abandon_in_flight(self, slot: tuple[str, int] | None = None) -> list[Statement]:
        """Count the spend of an unfinished attempt as abandoned: that of one task and trial, or of all."""
        rows, key = ("in_flight WHERE task = ? AND trial = ?", slot) if slot else ("in_flight", ())
        return [(f"INSERT INTO abandoned SELECT *, NULL FROM {rows}", key), (f"DELETE FROM {rows}", key)]

    def abandon(self, errored: Tally) -> list[Statement]:
        """Move an errored attempt, with its trace and spend, out of the way of its rerun."""
        key, where = (errored.task, errored.trial), "WHERE task = ? AND trial = ?"
        usage = self._json(errored.paid[0] + errored.paid[1])
        return [
            (f"INSERT INTO abandoned SELECT task, trial, ?, trace FROM traces {where}", (usage, *key)),
            (f"DELETE FROM grades {where}", key),
        ]

    def _json(self, value: Any) -> str:
        return scrub_json(encode(value).decode())


def refuse_existing(path: Path, advice: str = "") -> None:
    if path.exists():
        raise InputError(f"{path} already exists, and a run is never overwritten: choose another --out{advice}")


class StagedStatements:
    """Statements that wait for one commit, as when all grades are replaced. They spill into an unnamed file."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._held: list[Statement] = []

    def __enter__(self) -> Self:
        with self._explain_errors():
            # On the run's own disk, since the system's temporary folder is often kept in memory.
            self._file = tempfile.TemporaryFile(prefix=".tracegrade-", dir=self._run.resolve().parent)
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

    def extend(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            self._held.append(statement)
            if len(self._held) >= _MAX_IN_MEMORY:
                with self._explain_errors():
                    pickle.dump(self._held, self._file)
                self._held = []

    def __iter__(self) -> Iterator[Statement]:
        with self._explain_errors():
            end = self._file.tell()
            self._file.seek(0)
            while self._file.tell() < end:
                yield from pickle.load(self._file)
        yield from self._held

    @contextlib.contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"{self._run} cannot be written: {cause}. What it already held is kept.") from None


def trace_batches(writer: RunWriter) -> Iterator[list[str]]:
    """The traces as stored, task by task. Nothing may be committed until the last has been taken."""
    batch, size = [], 0
    with writer.file.explain_errors():
        for (text,) in writer.file.connection().execute("SELECT trace FROM traces ORDER BY task, trial"):
            batch.append(text)
            if (size := size + len(text)) >= _BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def task_update(record: TaskRecord) -> Statement:
    text = scrub_json(encode(record).decode())
    return "UPDATE tasks SET digest = ?, record = ? WHERE id = ?", (record.digest, text, record.id)
