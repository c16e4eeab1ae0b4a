"""One private PostgreSQL database, and the rows that calls touch in it."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import psycopg

from ..._util.values import MISSING
from ...errors import InfrastructureError, ToolError
from ..base import Reply
from .backend import QUERY_SECONDS, Access, Copy, Edits, Job
from .postgres_rows import parse_json, read_rows, row_of, write_rows
from .postgres_server import Connection, Server
from .postgres_tracking import JSON_SETTINGS, PostgresTable, describe_tables, install_log, take_log
from .tables import Row, Rows, nth_key, quoted

_REFUSALS = (psycopg.IntegrityError, psycopg.DataError, psycopg.errors.RaiseException)
_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE")
_OTHERS = """
FROM pg_stat_activity WHERE datname = current_database() AND usename = session_user AND pid <> pg_backend_pid()
"""


class PostgresCopy(Copy):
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
        self.tables = describe_tables(self._own, self._wanted)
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

    def run(self, job: Job) -> Reply:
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

    def stop(self, job: Job) -> None:
        with self._server.outages():
            self._own.execute(f"SELECT pg_terminate_backend(pid, 30000) {_OTHERS}")

    def touched(self, known: Mapping[str, Rows], *, failed: bool) -> dict[str, Rows]:
        with self._server.outages():
            before, positions = self.tables, self._positions
            self._describe()
            altered = {name: table for name, table in self.tables.items() if table != before.get(name)}
            if altered:
                install_log(self._own, altered.values())
                self._describe()
            logged: dict[str, list[tuple[Row, int]]] = {}
            for name, text, gain in take_log(self._own):
                if name in self.tables and name not in altered:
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


def _cursor_for(job: Job) -> type[psycopg.Cursor[Any]]:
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
