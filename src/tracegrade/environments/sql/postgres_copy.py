"""Private PostgreSQL databases: making and removing them, and the rows that calls touch in one.

A snapshot's owner holds an advisory lock, which the server releases however the process ends. The names of its
databases hold that lock's key and a checksum, so leftovers can be told from a live run's and from anyone else's.
"""

import contextlib
import itertools
import re
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import psycopg

from ..._util.values import MISSING, digest
from ...errors import InfrastructureError, InputError, ToolError
from ..base import Reply
from .backend import QUERY_SECONDS, Access, Copy, Edits, Snapshot, ToolJob, refuse_large_template
from .postgres_server import Connection, Server
from .postgres_tables import (
    JSON_SETTINGS,
    PostgresTable,
    describe_tables,
    install_log,
    parse_json,
    pin_clock,
    read_rows,
    row_of,
    seed_uuid_defaults,
    take_log,
    write_rows,
)
from .tables import Row, Rows, nth_key, quoted

_REFUSALS = (psycopg.IntegrityError, psycopg.DataError, psycopg.errors.RaiseException)
_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE")
_OTHERS = """
FROM pg_stat_activity WHERE datname = current_database() AND usename = session_user AND pid <> pg_backend_pid()
"""

_NAME = re.compile(r"tracegrade_([0-9a-f]{14})_(\d+)_[0-9a-f]{8}")

# What ALTER DATABASE ... SET gave the template, which a copy does not inherit.
_SETTINGS = """
SELECT DISTINCT name, current_setting(name)
FROM pg_db_role_setting, unnest(setconfig) AS entry, split_part(entry, '=', 1) AS name
WHERE setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
  AND name NOT IN (SELECT s.name FROM pg_settings s WHERE context <> 'user')
  AND name <> 'default_transaction_read_only'
"""


class PostgresCopy(Copy):
    """One private database. Triggers log the rows that change."""

    tables: dict[str, PostgresTable]

    def __init__(
        self,
        server: Server,
        name: str,
        wanted: frozenset[str] | None,
        settings: Mapping[str, str],
        remove: Callable[[], None],
    ) -> None:
        self._server, self.name, self._wanted, self._settings, self._remove = server, name, wanted, settings, remove
        self.written_outside = set()
        self._own = server.connect_own(name)
        self._apply_settings(self._own)
        # With row_security off, a policy that would hide rows from us is an error instead.
        self._own.execute(
            ";".join([*JSON_SETTINGS, "SET row_security = off; SET jit = off; SET statement_timeout = 0"])
        )
        self._describe()

    def _apply_settings(self, connection: Connection) -> None:
        for setting in self._settings.items():
            psycopg.RawCursor(connection).execute("SELECT set_config($1, $2, false)", setting)

    def _describe(self) -> None:
        self._outside = describe_tables(self._own, None)
        wanted = [name for name in self._outside if self._wanted is None or name in self._wanted]
        self.tables = {name: self._outside.pop(name) for name in wanted}
        self._positions = self._sequence_positions()

    def _sequence_positions(self) -> dict[str, tuple[int, bool]]:
        names = [sequence for table in self.tables.values() for _, sequence in table.sequences]
        query = " UNION ALL ".join(f"SELECT {at}, last_value, is_called FROM {name}" for at, name in enumerate(names))
        return {names[at]: (value, used) for at, value, used in self._own.execute(query)} if names else {}

    def count(self, table: str, at_most: int) -> int:
        query = f"SELECT count(*) FROM (SELECT FROM {self.tables[table].own_rows} LIMIT $1) t"
        with self._server.outages():
            return int(self._own.execute(query, [at_most]).fetchall()[0][0])

    def read(self, table: str) -> dict[str, Row]:
        with self._server.outages():
            return read_rows(self._own, self.tables[table])

    def write(self, edits: Edits, *, check_references: bool) -> None:
        if edits:
            with self._server.outages():
                try:
                    write_rows(self._own, self.tables, edits, check_references)
                except psycopg.IntegrityError as error:
                    raise ValueError(self._server.explain(error)) from None
                self._describe()

    def run(self, job: ToolJob) -> Reply:
        with self._server.outages():
            connection = self._server.connect(self.name)
        with contextlib.closing(connection):
            with self._server.outages():
                self._apply_settings(connection)
                connection.execute("SELECT setseed(%s)", [job.random.random()])
                connection.commit()
            if job.abandoned:  # before there was a connection for `stop` to end
                raise TimeoutError
            connection.cursor_factory = _cursor_for(job)
            try:
                reply = job.work(connection)
                if connection.broken:  # and the tool has swallowed the error
                    raise psycopg.OperationalError("the server closed it")
                if not (connection.closed or job.abandoned):
                    connection.commit()
                return reply
            except Exception as error:
                self._raise_if_recognised(error, connection)
                raise
            finally:
                job.left_transaction_open = connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE

    def _raise_if_recognised(self, error: Exception, connection: Connection) -> None:
        text = self._server.explain(error if isinstance(error, psycopg.Error) else psycopg.Error(str(error)))
        if connection.broken:
            raise InfrastructureError(f"the connection to PostgreSQL was lost: {text}") from None
        if isinstance(error, psycopg.errors.DiskFull | psycopg.errors.IoError):
            raise InfrastructureError(f"PostgreSQL: {text}") from None
        if isinstance(error, _REFUSALS):
            raise ToolError(text) from None

    def stop(self, job: ToolJob) -> None:
        with self._server.outages():
            self._own.execute(f"SELECT pg_terminate_backend(pid, 30000) {_OTHERS}")

    def touched(self, known: Mapping[str, Rows], *, failed: bool) -> dict[str, Rows]:
        with self._server.outages():
            before, outside, positions = self.tables, self._outside, self._positions
            self._describe()
            self.written_outside |= {name for name, _ in outside.items() ^ self._outside.items()}
            altered = {name: table for name, table in self.tables.items() if table != before.get(name)}
            if altered:
                install_log(self._own, altered.values())
                self._describe()
            logged: dict[str, list[tuple[Row, int]]] = {}
            for name, text, gain in take_log(self._own):
                if name in self._outside:
                    self.written_outside.add(name)
                elif name in self.tables and name not in altered:
                    logged.setdefault(name, []).append((row_of(self.tables[name], text), gain))
            touched = {name: _after(self.tables[name], rows, known[name]) for name, rows in logged.items()}
            touched |= {name: self.read_again(name, known) for name in altered}
            if failed and not touched:
                self._rewind_sequences(positions)
            return touched

    def _rewind_sequences(self, positions: Mapping[str, tuple[int, bool]]) -> None:
        """A rollback gives no ids back, so a refused insert would shift those of all later rows."""
        for name, position in positions.items():
            if self._positions.get(name, position) != position:
                self._own.execute("SELECT setval($1::regclass, $2, $3)", [name, *position])
                self._positions[name] = position

    def share(self) -> Access:
        info = self._own.info
        place = (info.host, None) if info.host.startswith("/") else (info.host, info.port)
        return Access(self.name, [place], self._server.implied_variables(self._own))

    def schema_version(self) -> object:
        catalogs = ("pg_class", "pg_attribute", "pg_constraint", "pg_trigger", "pg_proc", "pg_type", "pg_enum")
        sums = ", ".join(f"(SELECT sum(xmin::text::bigint) FROM {catalog})" for catalog in catalogs)
        with self._server.outages():
            return self._own.execute(f"SELECT {sums}").fetchall()

    def disconnect(self) -> None:
        """End every connection to it, so that it can be copied."""
        with contextlib.closing(self._own):
            self._own.execute(f"SELECT pg_terminate_backend(pid, 30000) {_OTHERS}")

    def pin_clock(self, moment: float) -> None:
        with self._server.outages():
            pin_clock(self._own, moment)
            self._describe()

    def watch(self) -> None:
        """Another process gets the template's settings from the database itself."""
        with self._server.outages(), self._own.transaction():
            for name, value in self._settings.items():
                self._own.execute("SELECT set_config($1, $2, true)", [name, value])
                self._own.execute(f"ALTER DATABASE {self.name} SET {quoted(name)} FROM CURRENT")

    def query(self, sql: str) -> tuple[list[str], list[list[Any]]]:
        with self._server.outages():
            for name, table in describe_tables(self._own, None).items():
                if name not in self.tables:
                    self._own.execute(f"DROP TABLE IF EXISTS {table.sql_name} CASCADE")
            views = "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'm'"
            for (view,) in self._own.execute(views).fetchall():
                self._own.execute(f"DROP MATERIALIZED VIEW IF EXISTS {view} CASCADE")
            self._own.execute(f"SET default_transaction_read_only = on; SET statement_timeout = '{QUERY_SECONDS}s'")
        inner = "(" + sql.rstrip("; \t\n") + "\n) AS q"
        try:
            # Prepared, which admits one statement only.
            described = self._own.execute(f"SELECT * FROM {inner} LIMIT 0", prepare=True).description
            columns = [column.name for column in described or ()]
            aliases = [f"c{number}" for number in range(len(columns))]
            values = ", ".join(f"to_jsonb({alias})" for alias in aliases)
            found = self._own.execute(f"SELECT to_jsonb(ARRAY[{values}])::text FROM {inner} ({', '.join(aliases)})")
        except psycopg.Error as error:
            raise ValueError(self._server.explain(error)) from None
        return columns, [parse_json(text) for (text,) in found]

    def close(self) -> None:
        self._own.close()
        self._remove()


def _cursor_for(job: ToolJob) -> type[psycopg.Cursor[Any]]:
    """A rollback empties the log of changes too, so only the statements show that a job wrote."""

    def noted(method: Callable[..., Any]) -> Callable[..., Any]:
        def run(cursor: psycopg.Cursor[Any], *args: Any, **kwargs: Any) -> Any:
            result = method(cursor, *args, **kwargs)
            job.has_written |= cursor.rowcount > 0 and (cursor.statusmessage or "").startswith(_WRITES)
            return result

        return run

    methods = {name: noted(getattr(psycopg.Cursor, name)) for name in ("execute", "executemany")}
    return type("Cursor", (psycopg.Cursor,), methods)


def _after(table: PostgresTable, logged: list[tuple[Row, int]], known: Rows) -> Rows:
    """The rows under each logged key. Losses come first in the log, so a key ends with the row that it gained."""
    gains: Counter[str] = Counter()
    latest = {}
    for row, gain in logged:
        latest[key := table.key_of(row)] = row
        gains[key] += gain
    rows: dict[str, Any] = {}
    for key, row in latest.items():
        had = table.keys_like(row, known)
        rows |= dict.fromkeys(had, MISSING) | {nth_key(key, n + 1): row for n in range(len(had) + gains[key])}
    return rows


class PostgresSnapshot(Snapshot):
    """A copy of the template on the same server, from which the attempts' copies are made."""

    def __init__(self, server: Server, wanted: frozenset[str] | None) -> None:
        self._server, self._wanted = server, wanted
        self._owner, self._numbers = secrets.randbits(56), itertools.count(1)
        self._name = _name_of(self._owner, 0)
        self._keeper: Connection | None = None
        self._keeper_in_use = threading.Lock()
        try:
            with server.connect(None) as template:
                template.read_only = True
                self._template = template.info.dbname
                self._settings = dict(template.execute(_SETTINGS).fetchall())
                size = template.execute("SELECT pg_database_size(current_database())").fetchall()[0][0]
        except psycopg.Error as error:
            raise InputError(f"cannot connect to PostgreSQL: {server.explain(error)}") from None
        refuse_large_template(f"database {self._template}", size)
        try:
            self._take()
        except BaseException as error:
            self.close()
            if isinstance(error, psycopg.Error):
                raise InputError(self._why_not_copied(error)) from None
            raise

    def _take(self) -> None:
        with self._connect_outside() as outside:
            self._claim(outside)
            _sweep(outside)
            outside.execute(f"CREATE DATABASE {self._name} TEMPLATE {quoted(self._template)}")
            keeper = self._snapshot_connection()
        install_log(keeper, describe_tables(keeper, None).values())
        seed_uuid_defaults(keeper)

    def _why_not_copied(self, error: psycopg.Error) -> str:
        text = f"database {self._template} cannot be copied: {self._server.explain(error).rstrip('.')}"
        if isinstance(error, psycopg.errors.ObjectInUse):
            return f"{text}. PostgreSQL copies a database only while nobody else is connected: close those connections"
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return f"{text}. The role needs CREATEDB, and must own the database and its tables"
        return text

    def _connect_outside(self) -> Connection:
        """Connect to another database if possible: a connection to the template keeps other runs from copying it."""
        try:
            return self._server.connect_own("postgres")
        except psycopg.OperationalError:
            return self._server.connect_own(None)

    def _claim(self, connection: Connection) -> None:
        connection.execute("SELECT pg_advisory_lock_shared($1::bigint)", [self._owner])

    def _snapshot_connection(self) -> Connection:
        """The one connection to the snapshot. It holds the lock, and only it can copy the snapshot."""
        if self._keeper is not None:
            with contextlib.suppress(psycopg.OperationalError):
                self._keeper.execute("SELECT 1")
                return self._keeper
        self._keeper = self._server.connect_own(self._name)
        self._claim(self._keeper)
        return self._keeper

    def copy(self) -> PostgresCopy:
        return self._copy_as(_name_of(self._owner, next(self._numbers)))

    def reset(self, copy: Copy) -> PostgresCopy:
        assert isinstance(copy, PostgresCopy)
        copy.close()
        return self._copy_as(copy.name)

    def adopt(self, copy: Copy) -> None:
        assert isinstance(copy, PostgresCopy)
        with self._server.outages(), self._keeper_in_use, contextlib.closing(self._snapshot_connection()) as keeper:
            copy.disconnect()
            name = _name_of(self._owner, next(self._numbers))
            keeper.execute(f"CREATE DATABASE {name} TEMPLATE {copy.name}")
            self._name, self._keeper = name, None
            self._snapshot_connection()  # before the old one lets go of the lock

    def _copy_as(self, name: str) -> PostgresCopy:
        with self._server.outages():
            with self._keeper_in_use:
                self._snapshot_connection().execute(f"CREATE DATABASE {name} TEMPLATE {self._name}")
            try:
                return PostgresCopy(self._server, name, self._wanted, self._settings, lambda: self._remove(name))
            except BaseException:
                self._remove(name)
                raise

    def _remove(self, name: str) -> None:
        # A failure here must not cost the attempt its grade. What is left goes at exit, or with the next sweep.
        with contextlib.suppress(psycopg.Error), self._keeper_in_use:
            _drop(self._snapshot_connection(), name)

    def close(self) -> None:
        with contextlib.suppress(psycopg.Error, InputError), self._connect_outside() as outside:
            for name, owner in _own_databases(outside).items():
                if owner == self._owner:
                    _drop(outside, name)
        if self._keeper is not None and self._keeper_in_use.acquire(blocking=False):
            self._keeper.close()
            self._keeper_in_use.release()


def _name_of(owner: int, number: int) -> str:
    name = f"tracegrade_{owner:014x}_{number}"
    return f"{name}_{digest(name)[:8]}"


def _own_databases(connection: Connection) -> dict[str, int]:
    """This role's snapshots and copies, with their owners."""
    names = connection.execute("SELECT datname FROM pg_database WHERE pg_get_userbyid(datdba) = current_user")
    found = filter(None, (_NAME.fullmatch(name) for (name,) in names))
    return {each[0]: int(each[1], 16) for each in found if each[0] == _name_of(int(each[1], 16), int(each[2]))}


def _sweep(connection: Connection) -> None:
    databases = _own_databases(connection)  # first, since an owner takes its lock before it makes any
    locks = "SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks WHERE locktype = 'advisory'"
    alive = {owner for (owner,) in connection.execute(locks)}
    for name, owner in databases.items():
        if owner not in alive:
            with contextlib.suppress(psycopg.Error):
                _drop(connection, name)


def _drop(connection: Connection, name: str) -> None:
    connection.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
