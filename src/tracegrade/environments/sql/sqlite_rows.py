"""Reading and writing the state's rows in SQLite."""

import contextlib
import json
import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ..._util.values import MISSING, join_pointer
from ..nodes import freeze
from .backend import Edits
from .tables import Row, RowEdit, TableSchema, quoted

_BLOB, _REAL = "$blob", "$real"


@dataclass(frozen=True)
class SQLiteTable(TableSchema):
    json_columns: frozenset[str]
    hidden_rowid: bool  # it has a rowid that is none of its columns

    @property
    def identity(self) -> tuple[str, ...]:
        return self.key or self.columns

    def row_of(self, values: Sequence[Any], columns: Sequence[str] = ()) -> Row:
        return {
            column: _parsed(value) if column in self.json_columns else to_json(value)
            for column, value in zip(columns or self.columns, values, strict=False)
        }

    def select(self, connection: sqlite3.Connection, identity: Sequence[Any] | None = None) -> list[Any]:
        """Stored values, followed by any hidden rowid: of all rows, or of those with this identity."""
        sql = f"SELECT {quoted(*self.columns)}{', _rowid_' * self.hidden_rowid} FROM {self.sql_name}"
        if identity is None:
            return connection.execute(sql + (f" ORDER BY {quoted(*self.key)}" if self.key else "")).fetchall()
        return connection.execute(f"{sql} WHERE {_all_equal(self.identity)}", identity).fetchall()


def describe_tables(connection: sqlite3.Connection, wanted: frozenset[str] | None) -> dict[str, SQLiteTable]:
    tables = {}
    listed = "SELECT name, wr FROM pragma_table_list WHERE schema = 'main' AND type = 'table' ORDER BY name"
    for name, without_rowid in connection.execute(listed).fetchall():
        if name.startswith("sqlite_") or not (wanted is None or name in wanted):
            continue
        columns = connection.execute("SELECT name, type, pk, hidden FROM pragma_table_xinfo(?)", [name]).fetchall()
        key = tuple(column for column, _, place, _ in sorted(columns, key=lambda column: column[2]) if place)
        key_index = connection.execute("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", [name]).fetchall()
        tables[name] = SQLiteTable(
            name,
            f"main.{quoted(name)}",
            tuple(column for column, *_ in columns),
            key,
            generated=frozenset(column for column, _, _, hidden in columns if hidden),
            json_columns=frozenset(column for column, kind, *_ in columns if "JSON" in kind.upper()),
            hidden_rowid=not without_rowid and bool(key_index or not key),
        )
    return tables


def to_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return {_BLOB: value.hex()}
    return {_REAL: str(value)} if isinstance(value, float) and math.isinf(value) else value


def _parsed(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
            parsed = msgspec.json.decode(value)
            freeze(parsed, ("table", "key", "column"))  # what is nested too deep for the state stays text
            return parsed
    return to_json(value)


def _from_json(value: Any) -> Any:
    if isinstance(value, dict) and len(value) == 1:
        with contextlib.suppress(KeyError, TypeError, ValueError):
            return bytes.fromhex(value[_BLOB]) if _BLOB in value else float(value[_REAL])
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")) if isinstance(value, dict | list) else value


def _all_equal(columns: Sequence[str]) -> str:
    return " AND ".join(f"{quoted(column)} IS ?" for column in columns)


def write_rows(
    connection: sqlite3.Connection, tables: dict[str, SQLiteTable], edits: Edits, check_references: bool
) -> None:
    """The connection must not enforce foreign keys."""
    dangling = _dangling(connection) if check_references else set()
    triggers = connection.execute(
        "SELECT name, sql FROM sqlite_schema WHERE type = 'trigger' ORDER BY rowid"
    ).fetchall()
    connection.execute("BEGIN")
    for name, _ in triggers:
        connection.execute(f"DROP TRIGGER {quoted(name)}")
    for name, rows in edits.items():
        # All rows go before any comes back, so that two can swap a unique value. Old ones get their rowids first.
        stored = _delete_rows(connection, tables[name], [row for row in rows if row.old is not MISSING])
        for row in sorted(rows, key=lambda row: row.old is MISSING):
            if row.new is not MISSING:
                _insert_rows(connection, tables[name], row, stored.get(row.key, {}))
    for _, sql in triggers:
        connection.execute(sql)
    connection.execute("COMMIT")
    if check_references and (broken := _dangling(connection) - dangling):
        table, _, parent, _ = min(broken, key=str)
        raise ValueError(f"a row of {table} breaks its foreign key to {parent}")


def _dangling(connection: sqlite3.Connection) -> set[Any]:
    return set(connection.execute("PRAGMA foreign_key_check"))


def _delete_rows(connection: sqlite3.Connection, table: SQLiteTable, rows: list[RowEdit]) -> dict[str, Row]:
    identities = [[_from_json(row.old[column]) for column in table.key] for row in rows]
    if all(identity and None not in identity for identity in identities):
        found = [values for identity in identities for values in table.select(connection, identity)]
    else:
        found = table.select(connection)
    by_key = dict(zip(table.keys_of(map(table.row_of, found)), found, strict=True))
    stored = {row.key: dict(zip((*table.columns, "_rowid_"), by_key[row.key], strict=False)) for row in rows}
    locator = ("_rowid_",) if table.hidden_rowid else table.key
    connection.executemany(
        f"DELETE FROM {table.sql_name} WHERE {_all_equal(locator)}",
        [[values[column] for column in locator] for values in stored.values()],
    )
    return stored


def _insert_rows(connection: sqlite3.Connection, table: SQLiteTable, row: RowEdit, stored: Row) -> None:
    values = {column: value for column, value in stored.items() if column in row.new or column == "_rowid_"}
    values |= {column: _from_json(value) for column, value in row.changed.items()}
    values = {column: value for column, value in values.items() if column not in table.generated}
    listed = f"({quoted(*values)}) VALUES ({', '.join('?' * len(values))})" if values else "DEFAULT VALUES"
    try:
        connection.execute(f"INSERT OR ABORT INTO {table.sql_name} {listed}", list(values.values()))
    except (sqlite3.IntegrityError, sqlite3.DataError, OverflowError) as error:
        raise ValueError(f"{join_pointer((table.name, row.key))}: {error}") from None
