"""Sorting spans into conversations on disk, so that memory holds one conversation and not the file."""

import contextlib
import errno
import pickle
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .conventions import conversation_of
from .spans import LogRecord, Span, assembled

_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;
CREATE TABLE signals (trace BLOB, value BLOB);
CREATE INDEX by_trace ON signals (trace);
CREATE TABLE traces (id BLOB PRIMARY KEY, start REAL, name BLOB, named_at REAL);
CREATE TABLE results (id INTEGER PRIMARY KEY, value BLOB);
"""
# A trace's conversation is the one that its earliest span names.
_NOTE_TRACE = """
INSERT INTO traces VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET start = min(start, ?2),
    name = CASE WHEN ?4 < named_at THEN ?3 ELSE name END, named_at = min(named_at, ?4)
"""
_GROUP = "SELECT value FROM traces JOIN signals ON trace = id WHERE name = ? ORDER BY signals.rowid"


class SpanStore:
    """A temporary database of spans, and of the results that wait for the last of them to be read."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(_SCHEMA)

    def fill(self, signals: Iterable[Span | LogRecord]) -> None:
        """Store all the signals. Call it once."""
        for each in signals:
            trace = _key(each.trace)
            self._database.execute("INSERT INTO signals VALUES (?, ?)", (trace, pickle.dumps(each)))
            if isinstance(each, Span):
                name, start = _key(conversation_of(each)), float(each.start)
                self._database.execute(_NOTE_TRACE, (trace, start, name or trace, start if name else float("inf")))
        self._database.execute("CREATE INDEX by_name ON traces (name)")

    def groups(self) -> Iterator[bytes]:
        """The key of each conversation, and of each trace that has none, in the order in which they began."""
        return (
            name
            for (name,) in self._database.execute("SELECT name FROM traces GROUP BY name ORDER BY min(start), name")
        )

    def spans(self, group: bytes) -> list[Span]:
        return assembled(pickle.loads(value) for (value,) in self._database.execute(_GROUP, (group,)))

    def put_result(self, number: int, value: Any) -> None:
        self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", (number, pickle.dumps(value)))

    def results(self) -> Iterator[Any]:
        return (pickle.loads(value) for (value,) in self._database.execute("SELECT value FROM results ORDER BY id"))


@contextlib.contextmanager
def span_store(scratch: Path | None) -> Iterator[SpanStore]:
    with (
        tempfile.TemporaryDirectory(prefix=".tracegrade-", dir=scratch) as folder,
        contextlib.closing(sqlite3.connect(Path(folder, "spans"), isolation_level=None)) as database,
    ):
        try:
            yield SpanStore(database)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise
            raise OSError(errno.ENOSPC, str(error)) from None


def _key(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
