"""JSON and JSON Lines, with the line of every object."""

import bisect
import json
import json.decoder
import json.scanner
import re
from typing import Any

from .._util.values import MAX_DEPTH
from .located import LineError, LocatedDict, WrittenNumber

_BLANK = re.compile(r"\s*")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]')


def parse_json(text: str, first_line: int = 1) -> Any:
    """One value. None if the text is blank."""
    values = _Reader(text, first_line).values()
    if len(values) > 1:
        raise LineError(values[1][0], "a second JSON value starts here; a file with a task per line is named .jsonl")
    return values[0][1] if values else None


def parse_json_lines(text: str) -> list[Any]:
    """Each object of the file. One that was pretty-printed over several lines is as good as any."""
    values = _Reader(text, 1).values()
    for line, value in values:
        if not isinstance(value, LocatedDict):
            raise LineError(line, "each line must be one task, as a JSON object; a file with one list is named .json")
    return [value for _, value in values]


class _Reader:
    def __init__(self, text: str, first_line: int) -> None:
        self._text, self._first_line = text, first_line
        self._breaks = [match.start() for match in re.finditer("\n", text)]

    def _line(self, position: int) -> int:
        return self._first_line + bisect.bisect_left(self._breaks, position)

    def values(self) -> list[tuple[int, Any]]:
        self._refuse_deep_nesting()
        # Not strict, since a spreadsheet cell may have a line break inside its quoted text.
        decoder: Any = json.JSONDecoder(parse_float=WrittenNumber, parse_constant=WrittenNumber, strict=False)
        # Only the scanner written in Python says where an object starts.
        decoder.parse_object = self._object
        decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
        values, position = [], 0
        while (start := _BLANK.match(self._text, position).end()) < len(self._text):  # type: ignore[union-attr]
            try:
                value, position = decoder.raw_decode(self._text, start)
            except json.JSONDecodeError as error:
                raise LineError(self._line(error.pos), f"not valid JSON: {_cause(error)}") from None
            except ValueError:
                raise LineError(self._line(start), "a number has too many digits; put it in quotes") from None
            values.append((self._line(start), value))
        return values

    def _object(self, where: tuple[str, int], strict: bool, scan: Any, *_: Any) -> tuple[LocatedDict, int]:
        def scan_with_line(text: str, position: int) -> tuple[tuple[Any, int], int]:
            value, end = scan(text, position)
            return (value, self._line(position)), end

        pairs, end = json.decoder.JSONObject(where, strict, scan_with_line, None, list)  # type: ignore[attr-defined]
        record = LocatedDict(self._line(where[1]))
        for key, (value, line) in pairs:
            record.add(key, value, line)
        return record, end

    def _refuse_deep_nesting(self) -> None:
        depth = 0
        for match in _STRING_OR_BRACKET.finditer(self._text):
            depth += (match[0] in "[{") - (match[0] in "]}")
            if depth > MAX_DEPTH:
                raise LineError(self._line(match.start()), f"nested more than {MAX_DEPTH} levels deep")


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not rest.strip():
        return "it ends before all its brackets are closed"
    if rest[0] in "'\u2018\u2019\u201c\u201d\u201e":
        return f'text needs straight double quotes ("), not {rest[0]}'
    if rest.startswith(("//", "/*", "#")):
        return "comments are not allowed; use a notes key"
    if (before.endswith(",") and rest[0] in "]}") or "trailing comma" in error.msg:
        return "a comma follows the last item"
    return f"{error.msg[0].lower()}{error.msg[1:].removesuffix(' at')} at {rest[:20].splitlines()[0]!r}"
