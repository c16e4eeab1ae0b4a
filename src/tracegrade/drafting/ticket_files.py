"""A ticket export as rows of text, from CSV, xlsx, JSON Lines or JSON."""

import contextlib
import csv
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any, NamedTuple

from .._util.files import read_text
from ..errors import InputError
from ..suite.csv_files import column_name, split_table
from ..suite.json_files import parse_json, parse_json_lines
from ..suite.records import Misread, Record, as_text, at_line

_MAX_UNPACKED = 256 * 2**20
# Gaps count too: a few bytes can name a cell that is far away.
_MAX_ROWS = 2**20  # as in Excel
_MAX_CELLS = 20_000_000
_HEADER_WITHIN = 50  # rows


class Sheet(NamedTuple):
    header: list[str]
    rows: list[tuple[int, list[str]] | Misread]  # each with its line, or what is wrong with it


def read_sheet(path: Path, known: Set[str]) -> Sheet:
    """`known` are names of columns, by which the header is told from a title."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(path, known)
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: save this spreadsheet as .xlsx or .csv")
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    is_json = suffix in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{")
    return _objects(text) if is_json else _table(text, known)


def _table(text: str, known: Set[str]) -> Sheet:
    try:
        _, header, rows = split_table(text, known, "id,description")
    except Misread:
        lines = text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
        splits = [next(csv.reader([line], delimiter=delimiter), []) for line in lines for delimiter in ",;\t|"]
        return Sheet(_likeliest_header(splits), [])
    return Sheet(header, [_fitting(header, line, cells) for line, cells in rows])


def _likeliest_header(rows: list[list[str]]) -> list[str]:
    return next((row for row in rows if sum(map(bool, row)) > 1), next(filter(any, rows), []))


def _fitting(header: list[str], line: int, cells: list[str]) -> tuple[int, list[str]] | Misread:
    if any(cells[len(header) :]):
        return Misread(line, "the row has more cells than the header; quote a cell that holds the separator")
    return line, cells


def _objects(text: str) -> Sheet:
    records: list[Any]
    if text.lstrip().startswith("["):
        records = parse_json(text)
    else:
        try:
            records = parse_json_lines(text)
        except Misread:
            records = [_object(line, number) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    flat = [_flat(record, number) for number, record in enumerate(records, 1)]
    header = list({name: None for row in flat if not isinstance(row, Misread) for name in row[1]})
    if not header and flat and isinstance(flat[0], Misread):
        raise flat[0]
    return Sheet(
        header,
        [row if isinstance(row, Misread) else (row[0], [row[1].get(name, "") for name in header]) for row in flat],
    )


def _object(line: str, number: int) -> Record | Misread:
    try:
        record = parse_json(line, number)
    except Misread as error:
        return error
    return record if isinstance(record, Record) else Misread(number, "each line must be one ticket, as a JSON object")


def _flat(record: Any, number: int) -> tuple[int, dict[str, str]] | Misread:
    if not isinstance(record, Record):
        return record if isinstance(record, Misread) else Misread(1, f"item {number} is not a JSON object")
    try:
        with at_line(record.line):
            return record.line, dict(_fields(record, ""))
    except Misread as error:
        return error


def _fields(record: Record, prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, Record):
            yield from _fields(value, f"{prefix}{key}.")
        else:
            items = [as_text(item) for item in (value if isinstance(value, list) else [value])]
            yield prefix + key, ", ".join(item.strip() for item in items if isinstance(item, str))


def _workbook(path: Path, known: Set[str]) -> Sheet:
    """The first visible sheet that has a header."""
    sheets = _sheets(path)
    for least in (2, 1):
        for rows in sheets:
            for at, header in enumerate(rows[:_HEADER_WITHIN]):
                if len(known & set(map(column_name, header))) >= least:
                    below = itertools.islice(enumerate(rows, 1), at + 1, None)
                    return Sheet(header, [(line, cells) for line, cells in below if any(cells) and cells != header])
    return Sheet(_likeliest_header([row for rows in sheets for row in rows[:_HEADER_WITHIN]]), [])


def _sheets(path: Path) -> list[list[list[str]]]:
    try:
        import openpyxl
    except ImportError:
        advice = "run `pip install '.[openpyxl]'` in a clone of tracegrade, or save the sheet as .csv"
        raise InputError(f"{path}: reading a workbook needs openpyxl: {advice}") from None
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED:
                raise InputError(f"it unpacks to more than the limit of {_MAX_UNPACKED // 2**20} MiB")
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and other things that are not read
            contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # exporters often state them wrongly, which would cut rows off
            return _cells_of(sheets)
    except Exception as error:  # a damaged workbook fails in whichever parser meets the damage
        raise InputError(f"{path}: cannot be read as an xlsx workbook: {error}") from None


def _cells_of(sheets: list[Any]) -> list[list[list[str]]]:
    from openpyxl.cell.read_only import EMPTY_CELL

    read: list[list[list[str]]] = [[] for _ in sheets]
    cells = 0
    for sheet, rows in zip(sheets, read, strict=True):
        for row in sheet.iter_rows():
            cells += len(row) or 1
            if len(rows) == _MAX_ROWS or cells > _MAX_CELLS:
                raise InputError(f"it spans more than the limit of {_MAX_ROWS:,} rows or {_MAX_CELLS:,} cells")
            rows.append(["" if cell is EMPTY_CELL else _cell_text(cell) for cell in row])
    return read


def _cell_text(cell: Any) -> str:
    value = cell.value
    if type(value) in (int, float) and value % 1 == 0:
        # A spreadsheet holds the id 00123 as the number 123 in the format 00000.
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format or "") else 0)
    return "" if value is None else re.sub(r"(_x000D_|\r)\n?", "\n", str(value)).strip()
