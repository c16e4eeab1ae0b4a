"""A PostgreSQL database's tables: describing them, logging their changes with triggers, reading and writing rows."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec
import psycopg
from psycopg import sql

from ..._util.values import MISSING, join_pointer, to_record
from ..nodes import restore
from .backend import Edits
from .postgres_server import Connection
from .tables import Row, RowEdit, TableSchema, quoted

# A value must give the same JSON whatever a tool or the server has set.
JSON_SETTINGS = [
    "SET TimeZone = 'UTC'",
    "SET DateStyle = 'ISO, YMD'",
    "SET IntervalStyle = 'iso_8601'",
    "SET bytea_output = 'hex'",
    "SET extra_float_digits = 1",
]

_LOG = f"""
CREATE SCHEMA IF NOT EXISTS _tracegrade;
CREATE UNLOGGED TABLE IF NOT EXISTS _tracegrade.log (name text, sign int, content jsonb);
CREATE OR REPLACE FUNCTION _tracegrade.log_row() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog {" ".join(JSON_SETTINGS)} AS $$
BEGIN
    IF TG_OP <> 'INSERT' THEN INSERT INTO _tracegrade.log VALUES (TG_ARGV[0], -1, to_jsonb(OLD)); END IF;
    IF TG_OP <> 'DELETE' THEN INSERT INTO _tracegrade.log VALUES (TG_ARGV[0], 1, to_jsonb(NEW)); END IF;
    RETURN NULL;
END $$
"""

# Version 4, but drawn from random(), which can be seeded.
_UUID = """
CREATE FUNCTION _tracegrade.uuid() RETURNS uuid LANGUAGE sql AS $$
    SELECT overlay(overlay(md5(encode(float8send(random()), 'hex')) PLACING '4' FROM 13) PLACING '8' FROM 17)::uuid
$$
"""
_UUID_DEFAULTS = r"""
SELECT format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s', adrelid::regclass, attname, seeded)
FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) JOIN pg_class c ON c.oid = adrelid,
    pg_get_expr(adbin, adrelid) AS given,
    regexp_replace(given, '(\w+\.)?\m(gen_random_uuid|uuid_generate_v4|uuidv4)\(\)', '_tracegrade.uuid()', 'g') seeded
WHERE seeded <> given AND relkind IN ('r', 'p') AND pg_has_role(relowner, 'USAGE')
"""

_CLOCK_DEFAULTS = r"""
SELECT format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s', adrelid::regclass, attname, pinned)
FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) JOIN pg_class c ON c.oid = adrelid,
    pg_get_expr(adbin, adrelid) AS given,
    regexp_replace(replace(given, 'CURRENT_DATE', 'now()::date'),
        '(?<![.\w])((now|(transaction|statement|clock)_timestamp)\(\)|(CURRENT_|LOCAL)TIMESTAMP(\(\d\))?)',
        '_tracegrade_clock.now()', 'g') pinned
WHERE pinned <> given AND relkind IN ('r', 'p') AND pg_has_role(relowner, 'USAGE')
"""

_TABLES = """
SELECT nspname, relname, relkind = 'p', c.oid,
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
          ORDER BY attnum),
    ARRAY(SELECT attname::text FROM pg_constraint, unnest(conkey) WITH ORDINALITY AS k (number, place), pg_attribute
          WHERE conrelid = c.oid AND contype = 'p' AND (attrelid, attnum) = (c.oid, number) ORDER BY place),
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''),
    ARRAY(SELECT ARRAY[attname::text, seqrelid::regclass::text] FROM pg_depend, pg_sequence, pg_attribute
          WHERE (classid, refclassid, refobjid) = ('pg_class'::regclass, 'pg_class'::regclass, c.oid)
            AND seqrelid = objid AND seqincrement > 0 AND (attrelid, attnum) = (c.oid, refobjsubid)
            AND atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) ORDER BY attnum),
    ARRAY(SELECT concat_ws(' ', part, pg_relation_filenode(part),
              ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = part AND tgname = '_tracegrade'),
              ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = part AND attnum > 0 ORDER BY attnum))
          FROM (SELECT c.oid UNION SELECT relid FROM pg_partition_tree(c.oid)) AS parts (part) ORDER BY part)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT relispartition
  AND nspname !~ '^pg_' AND nspname NOT IN ('information_schema', '_tracegrade')
  AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
ORDER BY nspname, relname
"""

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


@dataclass(frozen=True)
class PostgresTable(TableSchema):
    oid: int
    own_rows: str  # for a FROM clause: with its partitions, without tables that inherit from it
    sequences: tuple[tuple[str, str], ...]  # of serial and identity columns: the column, and the sequence's SQL name
    version: tuple[str, ...]  # differs after whatever changes rows unlogged: TRUNCATE, ALTER TABLE, a disabled trigger


def describe_tables(connection: Connection, wanted: frozenset[str] | None) -> dict[str, PostgresTable]:
    tables = {}
    found = connection.execute(_TABLES, prepare=True)
    for schema, table, is_partitioned, oid, columns, key, generated, sequences, version in found:
        name, sql_name = table if schema == "public" else f"{schema}.{table}", f"{quoted(schema)}.{quoted(table)}"
        if wanted is None or name in wanted:
            tables[name] = PostgresTable(
                name,
                sql_name,
                tuple(columns),
                tuple(key),
                frozenset(generated),
                oid=oid,
                own_rows=sql_name if is_partitioned else f"ONLY {sql_name}",
                sequences=tuple(map(tuple, sequences)),
                version=tuple(version),
            )
    return tables


def install_log(connection: Connection, tables: Iterable[PostgresTable]) -> None:
    connection.execute(_LOG)
    for table in tables:
        connection.execute(
            f"CREATE OR REPLACE TRIGGER _tracegrade AFTER INSERT OR UPDATE OR DELETE ON {table.sql_name} "
            f"FOR EACH ROW EXECUTE FUNCTION _tracegrade.log_row({sql.quote(table.name, connection)});"
            f"ALTER TABLE {table.sql_name} ENABLE ALWAYS TRIGGER _tracegrade"
        )


def seed_uuid_defaults(connection: Connection) -> None:
    connection.execute(_UUID)
    for (statement,) in connection.execute(_UUID_DEFAULTS).fetchall():
        connection.execute(statement)


def pin_clock(connection: Connection, moment: float) -> None:
    """Of `now()` and its like, and of columns' defaults. CURRENT_TIMESTAMP in a statement is syntax, and stays."""
    connection.execute("CREATE SCHEMA IF NOT EXISTS _tracegrade_clock")
    for name in ("now", "transaction_timestamp", "statement_timestamp", "clock_timestamp"):
        connection.execute(
            f"CREATE OR REPLACE FUNCTION _tracegrade_clock.{name}() RETURNS timestamptz LANGUAGE sql STABLE "
            f"RETURN to_timestamp({moment})"
        )
    for (statement,) in connection.execute(_CLOCK_DEFAULTS).fetchall():
        connection.execute(statement)
    # pg_catalog is searched first unless the path names it.
    path = "current_setting('search_path') || ', _tracegrade_clock, pg_catalog'"
    with connection.transaction():
        connection.execute(f"SELECT set_config('search_path', {path}, true)")
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET search_path FROM CURRENT")


def take_log(connection: Connection) -> list[tuple[str, str, int]]:
    """Empty the log. Gives table, row and how many such rows were gained or lost, whatever order triggers ran in."""
    return connection.execute(
        "WITH taken AS (DELETE FROM _tracegrade.log RETURNING *) "
        "SELECT name, content::text, sum(sign) FROM taken GROUP BY 1, 2 HAVING sum(sign) <> 0 ORDER BY 3"
    ).fetchall()


def _number(text: str) -> Any:
    """An int or a float, or the record of a Decimal where a float would lose digits."""
    exact = Decimal(text)
    if exact == exact.to_integral_value():
        return int(exact)
    return float(text) if Decimal(repr(float(text))) == exact else to_record(Decimal(text.rstrip("0")))


def _json_of(row: Row) -> str:
    return msgspec.json.Encoder(decimal_format="number").encode(restore(row)).decode()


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
            stored = _delete_rows(connection, tables[name], [row for row in rows if row.old is not MISSING])
            for row in rows:
                if row.new is not MISSING:
                    _insert_rows(connection, tables[name], row, stored.get(row.key, "{}"))
            _advance_sequences(connection, tables[name])
        for _, on in triggers + (keys if check_references else []):
            connection.execute(on)


def _delete_rows(connection: Connection, table: PostgresTable, rows: list[RowEdit]) -> dict[str, str]:
    if table.key:
        same_key = " AND ".join(f"t.{quoted(column)} = k.{quoted(column)}" for column in table.key)
        source = f"jsonb_populate_record(NULL::{table.sql_name}, $1::jsonb) k WHERE {same_key}"
        places: dict[str, Any] = {row.key: [_json_of(row.old)] for row in rows}
    else:
        source = "(SELECT) k WHERE t.tableoid = $1 AND t.ctid = $2::tid"
        listed = f"SELECT to_jsonb(t.*)::text, tableoid, ctid::text FROM {table.own_rows} t"
        found = connection.execute(listed).fetchall() if rows else []
        keys = table.keys_of(row_of(table, text) for text, *_ in found)
        places = {key: place for key, (_, *place) in zip(keys, found, strict=True)}
    delete = f"DELETE FROM {table.own_rows} t USING {source} RETURNING to_jsonb(t.*)::text"
    return {row.key: connection.execute(delete, places[row.key]).fetchall()[0][0] for row in rows}


def _insert_rows(connection: Connection, table: PostgresTable, row: RowEdit, stored: str) -> None:
    columns = quoted(*(column for column in row.new if column not in table.generated))
    try:
        connection.execute(
            f"INSERT INTO {table.sql_name} {columns and f'({columns})'} OVERRIDING SYSTEM VALUE "
            f"SELECT {columns} FROM jsonb_populate_record(NULL::{table.sql_name}, $1::jsonb || $2::jsonb)",
            [stored, _json_of(row.changed)],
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
