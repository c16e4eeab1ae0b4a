"""Parsed data that keeps its line numbers and the spelling of its numbers, for error messages and ids."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import InputError

REMARKS = ("notes", "description")  # allowed beside any other keys, and never read


class LineError(InputError):
    """A mistake at a line. The loader adds the file and the line to its message."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class LocatedDict(dict[str, Any]):
    """A mapping, with the line on which it starts and, where known, the line of each key."""

    def __init__(self, line: int) -> None:
        super().__init__()
        self.line = line
        self._lines: dict[str, int] = {}

    def add(self, key: str, value: Any, line: int) -> None:
        if key in self:
            raise LineError(line, f"the key {key!r} is given twice")
        self[key], self._lines[key] = value, line

    def line_of(self, key: str) -> int:
        return self._lines.get(key, self.line)


class WrittenNumber(float):
    """A decimal that keeps its spelling, since 1.10 is a number as an amount and text as an id."""

    text: str

    def __new__(cls, text: str) -> "WrittenNumber":
        number = super().__new__(cls, text)
        number.text = text
        return number


def as_text(value: Any) -> Any:
    """A number as it was written, for places that take only text. Anything else is left for its reader to judge."""
    if isinstance(value, WrittenNumber):
        return value.text
    return str(value) if type(value) is int else plain(value)


def plain(value: Any) -> Any:
    """Parsed data as ordinary dicts, lists and floats."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, WrittenNumber):
        if not math.isfinite(value):
            raise InputError(f"{value.text} is not a finite number; put it in quotes if it is text")
        return float(value)
    if isinstance(value, str) and not value.isascii():
        try:
            # The YAML parser leaves an escaped emoji as two halves, which nothing downstream can encode.
            return value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise InputError(f"{value[:40]!r} holds half of an escaped character") from None
    return value


@contextmanager
def at_line(line: int, prefix: str = "") -> Iterator[None]:
    """Give this line to any InputError that has none yet."""
    try:
        yield
    except InputError as error:
        raise LineError(error.line if isinstance(error, LineError) else line, f"{prefix}{error}") from None
