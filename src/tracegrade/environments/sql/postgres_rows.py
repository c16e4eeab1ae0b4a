"""Reading and writing the state's rows in PostgreSQL, which does the converting to and from JSON."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import psycopg

from ..._util.values import MISSING, join_pointer
from .backend import Edits
from .postgres_server import Connection
from .postgres_tracking import PostgresTable
from .tables import Row, RowEdit, quoted

_PARTS = "SELECT t FROM unnest($1::oid[]) t UNION SELECT relid FROM unnest($1::oid[]) t, pg_partition_tree(t)"

# Each gives statements that switch something off and on again. Unlike session_replication_role, they need no superuser.
_FOREIGN_KEYS = f"""
SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
    format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND (conrelid IN ({_PARTS}) OR confrelid IN ({_PARTS}))
ORDER BY oid
"""
_TRIGGERS = f"""
SELECT format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', tgrelid::regclass, tgname),
    format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I',
        tgrelid::regclass, CASE tgenabled WHEN 'A' THEN 'ALWAYS' END, tgname)
FROM pg_trigger WHERE tgconstrindid = 0 AND tgenabled IN ('O', 'A') AND tgrelid IN ({_PARTS})
"""


def _number(text: str) -> int | float:
    exact = Decimal(text)
    return int(exact) if exact == exact.to_integral_value() else float(text)


parse_json = json.JSONDecoder(parse_float=_number).decode


def row_of(table: PostgresTable, text: str) -> Row:
    values = parse_json(text)
    return {column: values[column] for column in table.columns}


def read_rows(connection: Connection, table: PostgresTable) -> dict[str, Row]:
    order = f" ORDER BY {', '.join(f't.{quoted(column)}' for column in table.key)}" if table.key else ""
    found = connection.execute(f"SELECT to_jsonb(t.*)::text FROM {table.own_rows} t{order}")
    return table.keyed([row_of(table, text) for (text,) in found])


def write_rows(
    connection: Connection, tables: Mapping[str, PostgresTable], edits: Edits, check_references: bool
) -> None:
    oids = [[tables[name].oid for name in edits]]
    with connection.transaction():
        connection.execute("SET CONSTRAINTS ALL IMMEDIATE")
        keys, triggers = (connection.execute(query, oids).fetchall() for query in (_FOREIGN_KEYS, _TRIGGERS))
        for off, _ in keys + triggers:
            connection.execute(off)
        for name, rows in edits.items():
            # All rows go before any comes back, so that two can swap a unique value.
            stored = _take_out(connection, tables[name], [row for row in rows if row.old is not MISSING])
            for row in rows:
                if row.new is not MISSING:
                    _put_in(connection, tables[name], row, stored.get(row.key, "{}"))
            _advance_sequences(connection, tables[name])
        for _, on in triggers + (keys if check_references else []):
            connection.execute(on)


def _take_out(connection: Connection, table: PostgresTable, rows: list[RowEdit]) -> dict[str, str]:
    if table.key:
        same_key = " AND ".join(f"t.{quoted(column)} = k.{quoted(column)}" for column in table.key)
        source = f"jsonb_populate_record(NULL::{table.sql_name}, $1::jsonb) k WHERE {same_key}"
        places: dict[str, Any] = {row.key: [json.dumps(row.old)] for row in rows}
    else:
        source = "(SELECT) k WHERE t.tableoid = $1 AND t.ctid = $2::tid"
        listed = f"SELECT to_jsonb(t.*)::text, tableoid, ctid::text FROM {table.own_rows} t"
        found = connection.execute(listed).fetchall() if rows else []
        keys = table.keys_of(row_of(table, text) for text, *_ in found)
        places = {key: place for key, (_, *place) in zip(keys, found, strict=True)}
    delete = f"DELETE FROM {table.own_rows} t USING {source} RETURNING to_jsonb(t.*)::text"
    return {row.key: connection.execute(delete, places[row.key]).fetchall()[0][0] for row in rows}


def _put_in(connection: Connection, table: PostgresTable, row: RowEdit, stored: str) -> None:
    columns = quoted(*(column for column in row.new if column not in table.generated))
    try:
        connection.execute(
            f"INSERT INTO {table.sql_name} {columns and f'({columns})'} OVERRIDING SYSTEM VALUE "
            f"SELECT {columns} FROM jsonb_populate_record(NULL::{table.sql_name}, $1::jsonb || $2::jsonb)",
            [stored, json.dumps(row.changed)],
        )
    except (psycopg.IntegrityError, psycopg.DataError) as error:
        raise ValueError(f"{join_pointer((table.name, row.key))}: {error.diag.message_primary}") from None


def _advance_sequences(connection: Connection, table: PostgresTable) -> None:
    """So that a tool's next insert does not collide with a row that was given its id."""
    for column, sequence in table.sequences:
        connection.execute(
            f"SELECT setval($1::regclass, top) FROM {sequence}, "
            f"(SELECT max({quoted(column)}) FROM {table.own_rows}) AS ids (top) WHERE top >= last_value",
            [sequence],
        )
