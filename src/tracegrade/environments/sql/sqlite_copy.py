"""One private SQLite database, and the rows that calls touch in it."""

import contextlib
import random
import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..._util.values import MISSING
from ...errors import InfrastructureError, ToolError
from ..base import Reply
from .backend import QUERY_SECONDS, Access, Copy, Edits, ToolJob
from .sqlite_rows import SQLiteTable, describe_tables, to_json, write_rows
from .tables import Row, Rows, quoted

_STEPS_BETWEEN_LOOKS = 100_000  # of SQLite's virtual machine
_SECONDS_TO_STOP = 0.2
_VALUES_PER_CALL = 100  # a SQL function takes at most 127
_LARGE_TABLE = 1000  # rows, from which a shared copy logs a table's changes and does not look for them
_SHARED_LOG = "sqlite_tracegrade"  # a name that is left out wherever tables are listed, like sqlite_sequence
_MAX_SCANS = 20  # looking a row up without a key is a scan; beyond this many, reading the table is quicker


@contextlib.contextmanager
def outages() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise InfrastructureError(f"SQLite: {error}") from None


def seed_random_functions(connection: sqlite3.Connection, source: random.Random) -> None:
    connection.create_function("random", 0, lambda: source.getrandbits(64) - 2**63)
    connection.create_function("randomblob", 1, lambda size: source.randbytes(max(1, int(size or 1))))


class _ToolConnection(sqlite3.Connection):
    is_closed = False
    wrote_blob = False  # which fires no trigger

    def blobopen(self, *args: Any, **kwargs: Any) -> sqlite3.Blob:
        self.wrote_blob |= not kwargs.get("readonly")
        return super().blobopen(*args, **kwargs)

    def close(self) -> None:
        if not self.is_closed:
            self.rollback()  # or a cursor that lives on in a traceback would keep the write lock
        self.is_closed = True
        super().close()


class SQLiteCopy(Copy):
    """Temporary triggers report each row that is touched, and those rows are read once the call is over.

    The log is kept in Python, so tools see no table of ours, and a rollback only makes it longer than needed.
    """

    tables: dict[str, SQLiteTable]

    def __init__(self, path: Path, wanted: frozenset[str] | None) -> None:
        self._path, self._wanted = path, wanted
        self._own = self._connect()
        self._log: dict[str, list[Any]] = {}  # by table, the values of one identity after another
        self._log_is_whole = True
        self._watched: dict[str, set[Any]] | None = None  # in a shared copy, each table's stored values as last read
        self._logged: dict[str, SQLiteTable] = {}  # and in their place, its large tables
        self._data_version = self._log_position = 0
        self._is_new, self._has_shared_log = True, False
        self.written_outside = set()
        self._log_outside: set[str] = set()
        self._version_before_job = 0
        self._describe()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    def schema_version(self) -> int:
        return int(self._own.execute("PRAGMA schema_version").fetchone()[0])

    def _describe(self) -> None:
        self._outside, self._version = describe_tables(self._own, None), self.schema_version()
        wanted = [name for name in self._outside if self._wanted is None or name in self._wanted]
        self.tables = {name: self._outside.pop(name) for name in wanted}

    def count(self, table: str, at_most: int) -> int:
        sql = f"SELECT count(*) FROM (SELECT 1 FROM {self.tables[table].sql_name} LIMIT ?)"
        with outages():
            return int(self._own.execute(sql, [at_most]).fetchone()[0])

    def read(self, table: str) -> dict[str, Row]:
        schema = self.tables[table]
        with outages():
            return schema.keyed(list(map(schema.row_of, schema.select(self._own))))

    def write(self, edits: Edits, *, check_references: bool) -> None:
        if edits:
            with outages():
                self._is_new, self._watched = False, None
                write_rows(self._own, self.tables, edits, check_references)
                self._version = self.schema_version()

    def run(self, job: ToolJob) -> Reply:
        with outages():
            connection = self._connect_for(job)
        try:
            if job.abandoned:
                raise TimeoutError
            reply = job.work(connection)
            if not (connection.is_closed or job.abandoned):
                connection.commit()
            return reply
        except sqlite3.IntegrityError as error:
            raise ToolError(str(error)) from None
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise InfrastructureError(f"SQLite: {error}") from None
            raise
        finally:
            if connection.wrote_blob:
                self._log_is_whole = False
            job.left_transaction_open = not connection.is_closed and connection.in_transaction
            connection.close()

    def _connect_for(self, job: ToolJob) -> _ToolConnection:
        tables = list(self.tables.values())
        log: dict[str, list[Any]] = {}
        self._log = log
        connection = sqlite3.connect(self._path, factory=_ToolConnection, check_same_thread=False)

        def touched(number: int, *values: Any) -> None:
            job.has_written = True
            log.setdefault(tables[number].name, []).extend(values)

        connection.create_function("tracegrade_touched", -1, touched)
        seed_random_functions(connection, job.random)
        triggers = "".join(_triggers(number, table) for number, table in enumerate(tables))
        if self._outside:
            self._log_outside, self._version_before_job = set(), self._read_data_version()
            connection.create_function("tracegrade_outside", 1, self._log_outside.add)
            triggers += "".join(map(_outside_triggers, self._outside.values()))
        connection.executescript(f"PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF; BEGIN; {triggers} COMMIT;")
        connection.set_progress_handler(lambda: job.abandoned, _STEPS_BETWEEN_LOOKS)
        return connection

    def stop(self, job: ToolJob) -> None:
        if job.done.wait(_SECONDS_TO_STOP):
            return
        # It hangs in Python, perhaps with the write lock, and may wake at any time. It can keep that file.
        with outages(), contextlib.closing(self._own) as old:
            self._path = self._path.with_name(f"{time.monotonic_ns()}.db")
            self._own = self._connect()
            old.backup(self._own)
        self._log_is_whole = False

    def touched(self, known: Mapping[str, Rows], *, failed: bool) -> dict[str, Rows]:
        if self._watched is not None:
            with outages():
                return self._committed_by_others(known, self._watched)
        log, self._log = self._log, {}
        outside, self._log_outside = self._log_outside, set()
        with outages():
            if outside and self._read_data_version() != self._version_before_job:  # or it was all rolled back
                self.written_outside |= outside
            if self._log_is_whole and self.schema_version() == self._version:
                return {name: self._look_up(self.tables[name], values, known) for name, values in log.items()}
            self._log_is_whole, before = True, self._outside
            self._describe()
            self.written_outside |= {name for name, _ in before.items() ^ self._outside.items()}
            return {name: self.read_again(name, known) for name in self.tables}

    def share(self) -> Access:
        return Access(str(self._path), [(str(self._path), None)], {})

    def watch(self) -> None:
        if self._watched is None:
            with outages():
                self._data_version = self._read_data_version()
                large = (name for name in self.tables if self.count(name, _LARGE_TABLE) == _LARGE_TABLE)
                self._logged = {name: self.tables[name] for name in large if self.tables[name].key}
                small = {name: table for name, table in self.tables.items() if name not in self._logged}
                self._watched = {name: set(table.select(self._own)) for name, table in small.items()}
                self._has_shared_log = bool(self._logged or self._outside)
                if self._has_shared_log:
                    self._install_shared_log()

    def _install_shared_log(self) -> None:
        triggers = "".join(map(_shared_triggers, self._logged.values()))
        for table in self._outside.values():
            triggers += _outside_triggers(table, "TRIGGER IF NOT EXISTS", f"INSERT INTO {_SHARED_LOG} (name) VALUES")
        self._own.executescript(
            f"PRAGMA writable_schema = ON; BEGIN; CREATE TABLE IF NOT EXISTS {_SHARED_LOG} (name, value);"
            f"DELETE FROM {_SHARED_LOG}; {triggers} COMMIT; PRAGMA writable_schema = OFF"
        )
        self._version, self._log_position = self.schema_version(), 0

    def save(self, snapshot: Path) -> None:
        with outages(), contextlib.closing(sqlite3.connect(snapshot)) as target:
            self._own.backup(target)

    def restore(self, snapshot: Path) -> None:
        """In place, since a process that was forked from the app's may hold a connection."""
        with outages():
            if self._is_new and self._read_data_version() == self._data_version:
                return
            with contextlib.closing(sqlite3.connect(f"{snapshot.as_uri()}?immutable=1", uri=True)) as source:
                source.backup(self._own)
            self._is_new, self._watched = True, None
            self._describe()

    def _read_data_version(self) -> int:
        """It moves whenever another connection commits."""
        return int(self._own.execute("PRAGMA data_version").fetchone()[0])

    def _committed_by_others(self, known: Mapping[str, Rows], watched: dict[str, set[Any]]) -> dict[str, Rows]:
        """Temporary triggers do not fire for them. Permanent ones show in the schema, so only large tables get any."""
        if (version := self._read_data_version()) == self._data_version:
            return {}
        self._data_version, self._is_new = version, False
        touched: dict[str, Rows] = {}
        self._own.execute("BEGIN")  # so that all tables are read at one moment
        try:
            if self.schema_version() != self._version:
                self._forget_altered_tables(watched)
            if self._has_shared_log:
                touched |= self._read_shared_log(known)
            for name, table in self.tables.items():
                if name in self._logged:
                    continue
                old, now = watched.get(name), set(table.select(self._own))
                watched[name] = now
                if old == now:
                    continue
                gone, new = (list(map(table.row_of, each)) for each in ((old or now) - now, now - (old or set())))
                if old is None or not table.key or any(row[key] is None for row in gone + new for key in table.key):
                    touched[name] = self.read_again(name, known)
                else:
                    touched[name] = dict.fromkeys(map(table.key_of, gone), MISSING) | table.keyed(new)
        finally:
            self._own.execute("COMMIT")
        return touched

    def _forget_altered_tables(self, watched: dict[str, set[Any]]) -> None:
        before, outside = self.tables, self._outside
        self._describe()
        self.written_outside |= {name for name, _ in outside.items() ^ self._outside.items()}
        sql = "SELECT tbl_name FROM sqlite_schema WHERE type = 'trigger' AND name = 'tracegrade_INSERT_' || tbl_name"
        with_triggers = {name for (name,) in self._own.execute(sql)}
        for name, table in before.items():
            if table != self.tables.get(name):
                watched.pop(name, None)
            if table != self.tables.get(name) or name not in with_triggers:
                self._logged.pop(name, None)

    def _read_shared_log(self, known: Mapping[str, Rows]) -> dict[str, Rows]:
        log: dict[str, list[Any]] = {}
        sql = f"SELECT rowid, name, value FROM {_SHARED_LOG} WHERE rowid > ? ORDER BY rowid"
        for position, name, value in self._own.execute(sql, [self._log_position]):
            log.setdefault(name, []).append(value)
            self._log_position = position
        self.written_outside |= log.keys() & self._outside.keys()
        return {name: self._look_up(table, log[name], known) for name, table in self._logged.items() if name in log}

    def _look_up(self, table: SQLiteTable, values: list[Any], known: Mapping[str, Rows]) -> Rows:
        width, old = len(table.identity), known[table.name]
        identities = {tuple(values[at : at + width]) for at in range(0, len(values), width)}
        if None in values if table.key else len(identities) > _MAX_SCANS:
            return self.read_again(table.name, known)
        rows: dict[str, Any] = {}
        for identity in identities:
            rows |= dict.fromkeys(table.keys_like(table.row_of(identity, table.identity), old), MISSING)
        for identity in identities:
            rows |= table.keyed(list(map(table.row_of, table.select(self._own, identity))))
        # REPLACE fires no trigger for a row that it pushes out, so only the count tells. That reads no row.
        size = len(old) + sum((row is not MISSING) - (key in old) for key, row in rows.items())
        counted = self._own.execute(f"SELECT count(*) FROM {table.sql_name}").fetchone()[0]
        return rows if size == counted else self.read_again(table.name, known)

    def query(self, sql: str) -> tuple[list[str], list[list[Any]]]:
        listed = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'virtual')"
        with outages():
            for (name,) in self._own.execute(listed).fetchall():
                if name not in self.tables and not name.startswith("sqlite_"):
                    self._own.execute(f"DROP TABLE {quoted(name)}")
            self._own.execute("PRAGMA query_only = ON")
        deadline = time.monotonic() + QUERY_SECONDS
        self._own.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_LOOKS)
        cursor = self._own.execute(sql)
        if cursor.description is None:
            raise ValueError("the statement is not a query")
        return [column for column, *_ in cursor.description], [list(map(to_json, row)) for row in cursor]

    def close(self) -> None:
        self._own.close()
        shutil.rmtree(self._path.parent, ignore_errors=True)


def _triggers(number: int, table: SQLiteTable) -> str:
    def report(version: str) -> str:
        values = [f"{version}.{quoted(column)}" for column in table.identity]
        parts = [values[at : at + _VALUES_PER_CALL] for at in range(0, len(values), _VALUES_PER_CALL)]
        return "".join(f"SELECT tracegrade_touched({number}, {', '.join(part)});" for part in parts)

    bodies = {"INSERT": report("NEW"), "UPDATE": report("OLD") + report("NEW"), "DELETE": report("OLD")}
    return "".join(
        f"CREATE TEMP TRIGGER tracegrade_{event}_{number} AFTER {event} ON {table.sql_name} BEGIN {body} END;"
        for event, body in bodies.items()
    )


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _outside_triggers(table: SQLiteTable, kind: str = "TEMP TRIGGER", report: str = "SELECT tracegrade_outside") -> str:
    return "".join(
        f"CREATE {kind} {quoted(f'tracegrade_outside_{event}_{table.name}')} AFTER {event} ON {table.sql_name} "
        f"BEGIN {report}({_literal(table.name)}); END;"
        for event in ("INSERT", "UPDATE", "DELETE")
    )


def _shared_triggers(table: SQLiteTable) -> str:
    name = _literal(table.name)
    triggers = ""
    for event, versions in {"INSERT": ["NEW"], "UPDATE": ["OLD", "NEW"], "DELETE": ["OLD"]}.items():
        values = ", ".join(f"({name}, {version}.{quoted(column)})" for version in versions for column in table.key)
        triggers += (
            f"CREATE TRIGGER IF NOT EXISTS {quoted(f'tracegrade_{event}_{table.name}')} AFTER {event} "
            f"ON {quoted(table.name)} BEGIN INSERT INTO {_SHARED_LOG} VALUES {values}; END;"
        )
    return triggers
