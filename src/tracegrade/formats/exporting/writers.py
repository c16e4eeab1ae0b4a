"""Rows into CSV, JSON Lines or Parquet, a few at a time. Each writer returns how many it wrote."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..._util.json_text import encode
from ...errors import InputError
from ...suite.csv_files import as_text_cell
from .tables import Columns, Row

_GROUP_ROWS = 20_000
_GROUP_CHARACTERS = 16 * 2**20


def write_json_lines(rows: Iterable[Row], path: Path) -> int:
    written = 0
    with path.open("wb") as file:
        for row in rows:
            file.write(encode(row) + b"\n")
            written += 1
    return written


def write_csv(rows: Iterable[Row], columns: Columns, path: Path) -> int:
    written = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(columns)
        # All text is quoted, so that no other separator can start a cell inside it.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for row in rows:
            writer.writerow(map(_cell, row.values()))
            written += 1
    return written


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return as_text_cell(value) if isinstance(value, str) else value


def write_parquet(rows: Iterable[Row], columns: Columns, path: Path) -> int:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError("Parquet needs pyarrow: run `pip install '.[pyarrow]'` in a clone of tracegrade") from None
    types = {str: pyarrow.string(), int: pyarrow.int64(), float: pyarrow.float64(), bool: pyarrow.bool_()}
    schema = pyarrow.schema([(name, types[kind]) for name, kind in columns.items()])
    written = 0
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for group in _groups(rows):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))
            written += len(group)
    return written


def _groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    group, characters = [], 0
    for row in rows:
        group.append(row)
        characters += sum(len(value) for value in row.values() if isinstance(value, str))
        if len(group) == _GROUP_ROWS or characters > _GROUP_CHARACTERS:
            yield group
            group, characters = [], 0
    if group:
        yield group
