"""Tasks in a table, as spreadsheets save them: a row per task, with JSON in the structured cells."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Set
from typing import Any

from .json_files import parse_json
from .located import REMARKS, LineError, LocatedDict, at_line
from .schema import TASK_KEYS
from .suite import suggestion

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_ALWAYS_TEXT = ("id", "prompt")
_ALWAYS_JSON = ("reference", "expect", "rules", "state", "context")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")


def as_text_cell(cell: str) -> str:
    """Text that no spreadsheet takes for a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def parse_table(text: str) -> list[LocatedDict]:
    if not text.strip():
        return []
    header_line, header, rows = split_table(text, TASK_KEYS.keys(), "id,prompt,expect")
    columns = _columns(header, header_line)
    return [_record(columns, cells, line) for line, cells in rows]


def split_table(text: str, known: Set[str], example: str) -> tuple[int, list[str], Iterator[tuple[int, list[str]]]]:
    """The header's line and cells, and each row below it with its line. `known` are the names of columns."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter, header_line, header = _find_header(text, known, example)
    columns = list(map(column_name, header))
    rows = _rows(text.split("\n", header_line - 1)[-1], delimiter, header_line, strict=True)
    return header_line, header, (row for row in rows if any(row[1]) and list(map(column_name, row[1])) != columns)


def _rows(text: str, delimiter: str, first_line: int, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = first_line + reader.line_num
    except csv.Error:
        raise LineError(line, 'a quoted cell is not closed where it ends; write each " inside a cell as ""') from None


def column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.casefold())


def _find_header(text: str, known: Set[str], example: str) -> tuple[str, int, list[str]]:
    """The row, under any delimiter, that names the most columns. What stands above it is a title."""
    best, most = None, 0
    for delimiter in _DELIMITERS:
        for line, cells in itertools.islice(_rows(text, delimiter, 1, strict=False), _HEADER_WITHIN):
            if (named := len(known & set(map(column_name, cells)))) > most:
                best, most = (delimiter, line, cells), named
            if named > 1:  # a later, fuller header must not turn the tasks above it into a title
                break
    if best is None:
        raise LineError(1, f"no header row found; it names the columns, as in: {example}")
    return best


def _columns(header: list[str], line: int) -> list[str]:
    columns = list(map(column_name, header))
    for cell, name in zip(header, columns, strict=True):
        if not name or name in REMARKS:
            continue
        if name not in TASK_KEYS:
            hint = "; did you mean 'id'?" if name.endswith("_id") else suggestion(name, [*TASK_KEYS, *REMARKS])
            raise LineError(line, f"unknown column {cell!r}{hint}")
        if columns.count(name) > 1:
            raise LineError(line, f"the column {name!r} is given twice")
    if "id" not in columns:
        raise LineError(line, "there is no id column")
    return columns


def _record(columns: list[str], cells: list[str], line: int) -> LocatedDict:
    record = LocatedDict(line)
    for number, (name, cell) in enumerate(itertools.zip_longest(columns, cells, fillvalue=""), 1):
        if cell and not name:
            problem = f"column {number} has no name in the header, but holds {cell[:40]!r}"
            raise LineError(line, f"{problem}; name the column, or quote a cell that holds the separator")
    for name, cell in zip(columns, cells, strict=False):
        if cell and name not in REMARKS:
            with at_line(line, f"column {name}: "):
                record.add(name, _value(name, cell, line), line)
    return record


def _value(name: str, cell: str, line: int) -> Any:
    if name in _ALWAYS_JSON or (name not in _ALWAYS_TEXT and cell[0] in "[{"):
        return parse_json(cell, line)
    return [tag.strip() for tag in cell.split(",") if tag.strip()] if name == "tags" else cell
