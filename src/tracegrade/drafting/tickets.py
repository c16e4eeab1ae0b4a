"""Drafts tasks from a ticket export in CSV, xlsx, JSON Lines or JSON."""

import contextlib
import csv
import itertools
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple

from .._util.files import read_text
from ..errors import InputError
from ..suite.csv_files import column_name, split_table
from ..suite.json_files import parse_json, parse_json_lines
from ..suite.located import LineError, LocatedDict, as_text, at_line
from .drafts import Draft, LeftOut

_TITLES = ("summary", "subject", "title", "short_description")
# For each key, the columns that are taken for it, the likeliest first. A check is never guessed.
_GUESSES = {
    "id": (
        *("issue_key", "key", "id", "ticket_id", "ticket_number", "ticket_#", "ticket"),
        *("case_number", "case_id", "number"),
    ),
    "prompt": (
        *("prompt", "description", "ticket_description", "body", "message", "question", "request", "text", "content"),
        *_TITLES,
    ),
    "tags": ("tags", "labels", "category"),
    "resolution": (
        *("resolution", "solution", "answer", "outcome", "resolution_notes", "close_notes"),
        *("resolution_summary", "agent_resolution"),
    ),
    "notes": ("notes",),
    "says": (),
    "rubric": (),
}

_CONTEXT = "context."

_MAX_UNPACKED = 256 * 2**20
# Gaps count too: a few bytes can name a cell that is far away.
_MAX_ROWS = 2**20  # as in Excel
_MAX_CELLS = 20_000_000
_HEADER_WITHIN = 50  # rows


def drafts_of_tickets(
    path: Path,
    wanted: Mapping[str, str],
    context: Mapping[str, str],
    left_out: Counter[str],
    *,
    skip_bad: bool,
    record: bool,
) -> tuple[list[Draft], dict[str, str], list[str]]:
    """A draft for each ticket, the column that each key was read from, and the columns that were not read."""
    if unknown := [key for key in wanted if key not in _GUESSES]:
        raise InputError(f"--column cannot fill {unknown[0]!r}; it takes {', '.join(_GUESSES)}")
    wanted = {**wanted, **{_CONTEXT + key: name for key, name in context.items()}}
    known = {*map(column_name, wanted.values()), *(name for names in _GUESSES.values() for name in names)}
    drafts: list[Draft] = []
    words: Counter[int] = Counter()  # in each column
    try:
        header, rows = _read_sheet(path, known)
        places = _places(path, header, wanted)
        titles = [] if "prompt" in wanted else _first_of(header, _TITLES)
        for number, row in enumerate(rows, 1):
            try:
                if isinstance(row, LineError):
                    raise row
                drafts.append(_draft(*row, places, titles, number))
                if record and places["prompt"] == titles:
                    words.update({at: len(cell.split()) for at, cell in enumerate(row[1][: len(header)])})
            except LeftOut as reason:
                left_out[str(reason)] += 1
            except LineError as error:
                if not skip_bad:
                    raise LineError(error.line, f"{error} (--skip-bad leaves such tickets out)") from None
                left_out[str(error)] += 1
    except LineError as error:
        raise InputError(f"{path}:{error.line}: {error}") from None
    read = {*titles, *(at for each in places.values() for at in each)}
    # A recording of the subjects alone would be paid for, and would test nothing that customers asked.
    if longer := [at for at, count in words.most_common() if at not in read and count > words[titles[0]]]:
        raise InputError(
            f"{path}: say which column holds the request, as in --column 'prompt={header[longer[0]][:60]}'. "
            f"Only {header[titles[0]]} has a known name, and its texts are shorter"
        )
    unused = dict.fromkeys(name for at, name in enumerate(header) if name and at not in read)
    return drafts, {key: header[at[0]] for key, at in places.items() if at}, list(unused)


def _first_of(header: list[str], names: tuple[str, ...]) -> list[int]:
    """All columns of the first of these names that is there: Jira repeats a column for each label."""
    columns = list(map(column_name, header))
    for spelt in (columns, [column.removeprefix("fields.") for column in columns]):
        if name := next((name for name in names if name in spelt), None):
            return [at for at, column in enumerate(spelt) if column == name]
    return []


def _places(path: Path, header: list[str], wanted: Mapping[str, str]) -> dict[str, list[int]]:
    there = f"its columns are: {', '.join(dict.fromkeys(name[:60] for name in header[:60] if name)) or 'none'}"
    places = {key: _first_of(header, (column_name(name),)) for key, name in wanted.items()}
    if missing := [wanted[key] for key, at in places.items() if not at]:
        raise InputError(f"{path} has no column {missing[0]!r}; {there}")
    taken = {at for key, each in places.items() if not key.startswith(_CONTEXT) for at in each}
    free = ["" if at in taken else name for at, name in enumerate(header)]
    places |= {key: places.get(key) or _first_of(free, names) for key, names in _GUESSES.items()}
    if not places["prompt"]:
        raise InputError(
            f"{path}: say which column holds the request, with --column prompt=NAME; {there}. "
            "If it holds traces, run `tracegrade import` first"
        )
    return places


def _draft(line: int, cells: list[str], places: Mapping[str, list[int]], titles: list[int], number: int) -> Draft:
    def texts(columns: list[int]) -> list[str]:
        return [cells[at] for at in columns if at < len(cells) and cells[at]]

    if not (request := texts(places["prompt"]) or texts(titles)):
        raise LineError(line, "the ticket has no text for a prompt")
    id = next(iter(texts(places["id"])), f"ticket-{number}")
    context = {key.removeprefix(_CONTEXT): texts(at) for key, at in places.items() if key.startswith(_CONTEXT)}
    if missing := [key for key, values in context.items() if not values]:
        raise LeftOut(f"has no {missing[0]} for its context")
    return Draft(
        id,
        ["\n\n".join(request)],
        f"ticket {id}",
        context={key: values[0] for key, values in context.items()},
        resolution="\n".join(texts(places["resolution"])) or None,
        says=texts(places["says"]),
        rubric=texts(places["rubric"]),
        tags=[tag.strip() for text in texts(places["tags"]) for tag in re.split("[,;]", text) if tag.strip()],
        notes=[text for text in texts(titles + places["notes"]) if text not in request],
    )


class _Sheet(NamedTuple):
    """A ticket export as rows of text."""

    header: list[str]
    rows: list[tuple[int, list[str]] | LineError]  # each with its line, or what is wrong with it


def _read_sheet(path: Path, known: Set[str]) -> _Sheet:
    """Read CSV, xlsx, JSON Lines or JSON. `known` are column names, by which the header is told from a title."""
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


def _table(text: str, known: Set[str]) -> _Sheet:
    try:
        _, header, rows = split_table(text, known, "id,description")
    except LineError:
        lines = text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
        splits = [next(csv.reader([line], delimiter=delimiter), []) for line in lines for delimiter in ",;\t|"]
        return _Sheet(_likeliest_header(splits), [])
    return _Sheet(header, [_fitting(header, line, cells) for line, cells in rows])


def _likeliest_header(rows: list[list[str]]) -> list[str]:
    return next((row for row in rows if sum(map(bool, row)) > 1), next(filter(any, rows), []))


def _fitting(header: list[str], line: int, cells: list[str]) -> tuple[int, list[str]] | LineError:
    if any(cells[len(header) :]):
        return LineError(line, "the row has more cells than the header; quote a cell that holds the separator")
    return line, cells


def _objects(text: str) -> _Sheet:
    records: list[Any]
    if text.lstrip().startswith("["):
        records = parse_json(text)
    else:
        try:
            records = parse_json_lines(text)
        except LineError:
            records = [_object(line, number) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    flat = [_flat(record, number) for number, record in enumerate(records, 1)]
    header = list({name: None for row in flat if not isinstance(row, LineError) for name in row[1]})
    if not header and flat and isinstance(flat[0], LineError):
        raise flat[0]
    return _Sheet(
        header,
        [row if isinstance(row, LineError) else (row[0], [row[1].get(name, "") for name in header]) for row in flat],
    )


def _object(line: str, number: int) -> LocatedDict | LineError:
    try:
        record = parse_json(line, number)
    except LineError as error:
        return error
    return (
        record
        if isinstance(record, LocatedDict)
        else LineError(number, "each line must be one ticket, as a JSON object")
    )


def _flat(record: Any, number: int) -> tuple[int, dict[str, str]] | LineError:
    if not isinstance(record, LocatedDict):
        return record if isinstance(record, LineError) else LineError(1, f"item {number} is not a JSON object")
    try:
        with at_line(record.line):
            return record.line, dict(_fields(record, ""))
    except LineError as error:
        return error


def _fields(record: LocatedDict, prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, LocatedDict):
            yield from _fields(value, f"{prefix}{key}.")
        else:
            items = [as_text(item) for item in (value if isinstance(value, list) else [value])]
            yield prefix + key, ", ".join(item.strip() for item in items if isinstance(item, str))


def _workbook(path: Path, known: Set[str]) -> _Sheet:
    """The first visible sheet that has a header."""
    sheets = _sheets(path)
    for least in (2, 1):
        for rows in sheets:
            for at, header in enumerate(rows[:_HEADER_WITHIN]):
                if len(known & set(map(column_name, header))) >= least:
                    below = itertools.islice(enumerate(rows, 1), at + 1, None)
                    return _Sheet(header, [(line, cells) for line, cells in below if any(cells) and cells != header])
    return _Sheet(_likeliest_header([row for rows in sheets for row in rows[:_HEADER_WITHIN]]), [])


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
