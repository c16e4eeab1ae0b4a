"""For replacing all of a run's grades at once: its traces in batches, and statements that wait on disk."""

import contextlib
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from .._util.json_text import encode
from .._util.secrets import scrub_json
from ..errors import InputError
from .schema import TaskRecord
from .writer import RunWriter, Statement

_BATCH_CHARACTERS = 250_000
_MOST_HELD = 64


class Staged:
    """Any number of statements for one later commit. The file that holds them has no name, so a kill leaves none."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._held: list[Statement] = []

    def __enter__(self) -> Self:
        with self._failing_clearly():
            # On the run's own disk, since the system's temporary folder is often kept in memory.
            self._file = tempfile.TemporaryFile(prefix=".tracegrade-", dir=self._run.resolve().parent)
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

    def extend(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            self._held.append(statement)
            if len(self._held) >= _MOST_HELD:
                with self._failing_clearly():
                    pickle.dump(self._held, self._file)
                self._held = []

    def __iter__(self) -> Iterator[Statement]:
        with self._failing_clearly():
            end = self._file.tell()
            self._file.seek(0)
            while self._file.tell() < end:
                yield from pickle.load(self._file)
        yield from self._held

    @contextlib.contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"{self._run} cannot be written: {cause}. What it already held is kept.") from None


def count_traces(writer: RunWriter) -> int:
    with writer.file.failing_clearly():
        return int(writer.file.connection().execute("SELECT count(*) FROM traces").fetchone()[0])


def trace_batches(writer: RunWriter) -> Iterator[list[str]]:
    """The traces as stored, task by task. Nothing may be committed until the last has been taken."""
    batch, size = [], 0
    with writer.file.failing_clearly():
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
