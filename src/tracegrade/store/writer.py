"""Writing a run file. One process at a time owns it."""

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


class RunWriter:
    """Holds the lock from `with` on. Methods that return statements only build them; `commit` runs them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = RunFile(path)

    def __enter__(self) -> Self:
        self.file.take()
        return self

    def __exit__(self, *exception: object) -> None:
        self.file.leave()

    def create(self, statements: Iterable[Statement]) -> None:
        """Make a new run file. It appears whole or not at all."""
        refuse_existing(self.path)
        self.file.create(statements)

    def discard(self) -> None:
        self.file.discard()

    def commit(self, statements: Iterable[Statement]) -> None:
        """All or nothing, and on the disk when this returns."""
        self.file.commit(statements)

    def stored_traces(self, where: str = "1") -> Iterator[Trace]:
        """Traces joined with their grades, if any. Safe to use while their grades are being replaced."""
        with self.file.failing_clearly():
            connection = self.file.connection()
            query = f"SELECT traces.rowid FROM traces LEFT JOIN grades USING (task, trial) WHERE {where}"
            for (rowid,) in connection.execute(query).fetchall():
                (text,) = connection.execute("SELECT trace FROM traces WHERE rowid = ?", (rowid,)).fetchone()
                yield msgspec.json.decode(text, type=Trace)

    def info(self, info: RunInfo) -> list[Statement]:
        return [("INSERT OR REPLACE INTO meta VALUES ('run', ?)", (self._json(info),))]

    def state(self, state: State) -> list[Statement]:
        return [("INSERT OR REPLACE INTO meta VALUES ('state', ?)", (self._json(state.get()),))]

    def tasks(self, tasks: Iterable[TaskRecord]) -> Iterator[Statement]:
        insert = "INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?)"
        return ((insert, (task.id, position, task.digest, self._json(task))) for position, task in enumerate(tasks))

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
        return [(insert, (each.task, each.trial, self._json(each.subject), self._json(each))) for each in labels]

    def no_label(self, task: str, trial: int, subject: str | int) -> list[Statement]:
        return [("DELETE FROM labels WHERE task = ? AND trial = ? AND subject = ?", (task, trial, self._json(subject)))]

    def calibration(self, calibration: Calibration | None) -> list[Statement]:
        insert = "INSERT OR REPLACE INTO meta VALUES ('calibration', ?)"
        return [(insert, (self._json(calibration),))] if calibration else []

    def spend_so_far(self, task: str, trial: int, usage: Usage) -> list[Statement]:
        return [("INSERT OR REPLACE INTO in_flight VALUES (?, ?, ?)", (task, trial, self._json(usage)))]

    def abandon_in_flight(self, slot: tuple[str, int] | None = None) -> list[Statement]:
        """Of one task and trial, or of all."""
        rows, key = ("in_flight WHERE task = ? AND trial = ?", slot) if slot else ("in_flight", ())
        return [(f"INSERT INTO abandoned SELECT *, NULL FROM {rows}", key), (f"DELETE FROM {rows}", key)]

    def abandon(self, errored: Tally) -> list[Statement]:
        """Set an errored attempt aside, with its trace and its spend, for the one that takes its place."""
        key, where = (errored.task, errored.trial), "WHERE task = ? AND trial = ?"
        usage = self._json(errored.usage + errored.user_usage)
        return [
            (f"INSERT INTO abandoned SELECT task, trial, ?, trace FROM traces {where}", (usage, *key)),
            (f"DELETE FROM grades {where}", key),
        ]

    def _json(self, value: Any) -> str:
        return scrub_json(encode(value).decode())


def refuse_existing(path: Path, advice: str = "") -> None:
    if path.exists():
        raise InputError(f"{path} already exists, and a run is never overwritten: choose another --out{advice}")
