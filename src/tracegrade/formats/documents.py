"""Reading other people's JSON files, within limits, and checking their shape."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .._util.json_text import parse_json
from ..errors import InputError
from .streams import as_utf8, chunks_of, decompressed

T = TypeVar("T")

MAX_BYTES = 512 * 2**20  # of what is held in memory at once, after decompression
MAX_LINE_BYTES = 64 * 2**20


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put a file or record in front of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def shaped(value: Any, shape: type[T]) -> T:
    """Parsed JSON as a typed record. Fields that the shape does not name are passed over."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except (msgspec.ValidationError, OverflowError) as error:
        raise InputError(str(error)) from None


def read_json(path: Path) -> Any:
    """A JSON file in any encoding, plain or compressed."""
    return decode_json(read_bytes(path), path)


def decode_json(data: bytes, file: object, line: int | None = None) -> Any:
    """A whole file, or one line of it."""
    if not data or data.isspace():
        raise InputError(f"{file}: the file is empty")
    try:
        return parse_json(data)
    except json.JSONDecodeError as error:
        cause = "more follows the first JSON document" if error.msg == "Extra data" else error.msg.removesuffix(" at")
        raise InputError(f"{file}:{line or error.lineno}: not valid JSON at column {error.colno}: {cause}") from None
    except UnicodeDecodeError as error:
        line = line or data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}:{line}: not {error.encoding.upper()} text: {error.reason}") from None
    except ValueError as error:
        raise InputError(f"{file}:{line}: {error}" if line else f"{file}: {error}") from None


def read_bytes(path: Path) -> bytes:
    """A text file, decompressed and in UTF-8."""
    with within(path):
        return b"".join(within_limit(as_utf8(decompressed(file_chunks(path)))))


def file_chunks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from chunks_of(file)
    except FileNotFoundError:
        raise InputError("no such file") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def within_limit(chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > MAX_BYTES:
            raise InputError(f"it holds more than the limit of {MAX_BYTES // 2**20} MiB; split it")
        yield chunk
