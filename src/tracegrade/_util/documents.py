"""Reads large data files in bounded memory: decompression, encodings, lines, JSON and Parquet."""

import bz2
import codecs
import gzip
import importlib
import io
import itertools
import json
import lzma
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from ..errors import InputError
from .files import encoding_of
from .json_text import parse_json

CHUNK = 2**18
FREELY_UNPACKED = 512 * 2**20  # beyond this size, MAX_EXPANSION applies
MAX_EXPANSION = 200

T = TypeVar("T")

MAX_BYTES = 512 * 2**20  # of what is held in memory at once, after decompression
MAX_LINE_BYTES = 64 * 2**20


def open_zstd(file: IO[bytes]) -> Any:
    """Open a zstd stream for reading. Raises InputError if the extra is not installed."""
    try:
        zstandard = importlib.import_module("zstandard")
    except ImportError:
        raise InputError("it is compressed with zstd: in a clone of tracegrade, run `pip install '.[zstd]'`") from None
    return _Reader(_frames(file, zstandard))


def _frames(file: IO[bytes], zstandard: Any) -> Iterator[bytes]:
    """Decompress frame by frame, since the library's stream reader does not notice a truncated file."""
    frame = None
    while data := file.read(256):  # which unpacks to 8 MiB at most
        while data:
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(data)
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame is not None:
        raise EOFError("the compressed data is cut short")


_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\xfd7zXZ\x00": lzma.open,
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\x28\xb5\x2f\xfd": open_zstd,
}


class _Reader(io.RawIOBase):
    """A file-like view of chunks, which counts the bytes read."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")
        self.taken = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self.taken += size
        return size


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    """Read an open file in chunks. Raises InputError."""
    try:
        while chunk := file.read(CHUNK):
            yield chunk
    except InputError:
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def peeked(chunks: Iterator[bytes], size: int = 8) -> tuple[bytes, Iterator[bytes]]:
    """The stream's first bytes, and the whole stream."""
    start = b""
    while len(start) < size and (chunk := next(chunks, b"")):
        start += chunk
    return start, itertools.chain([start], chunks)


def decompressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Decompress a gzip, bzip2, xz or zstd stream. Any other is passed on unchanged."""
    start, chunks = peeked(chunks)
    opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
    if opener is None:
        yield from chunks
        return
    packed, size = _Reader(chunks), 0
    for chunk in chunks_of(opener(io.BufferedReader(packed))):
        size += len(chunk)
        check_expansion(size, packed.taken)
        yield chunk


def check_expansion(unpacked: int, packed: int) -> None:
    """Raise InputError if a large stream expands implausibly, as a decompression bomb does."""
    if unpacked > max(FREELY_UNPACKED, MAX_EXPANSION * packed):
        raise InputError(
            f"it unpacks to more than the limit of {FREELY_UNPACKED // 2**20} MiB and {MAX_EXPANSION} times its size; "
            "if you trust it, unpack it first"
        )


def as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Convert a text stream to UTF-8. The encoding is detected where the stream stops being plain ASCII."""
    for chunk in peeked(chunks)[1]:
        if not chunk.isascii() or b"\0" in chunk:
            break
        yield chunk
    else:
        return
    sample, chunks = peeked(itertools.chain([chunk], chunks), len(chunk) + CHUNK)
    encoding = encoding_of(sample)
    if encoding.startswith("utf-8"):  # left undecoded, so that a damaged line is one bad record
        yield next(chunks).removeprefix(codecs.BOM_UTF8)
        yield from chunks
        return
    try:
        yield from (text.encode() for text in codecs.iterdecode(chunks, encoding))
    except UnicodeError:
        raise InputError(f"it begins as {encoding.upper()} text, but does not go on so; save it as UTF-8") from None


def lines_of(chunks: Iterable[bytes], limit: int) -> Iterator[tuple[int, bytes | None]]:
    """Each line that is not blank, with its number. One over the limit is None, as soon as that is known."""
    number, size = 1, 0
    pieces: list[bytes] = []
    for chunk in itertools.chain(chunks, [b"\n"]):
        if not size and chunk.isspace():
            number += chunk.count(b"\n")
            continue
        for position, piece in enumerate(chunk.split(b"\n")):
            if position:
                line, pieces, size = b"".join(pieces), [], 0
                if line and not line.isspace():
                    yield number, line
                number += 1
            was_within, size = size <= limit, size + len(piece)
            if size <= limit:
                pieces.append(piece)
            elif was_within:
                pieces = []
                yield number, None


@contextmanager
def within(place: object) -> Iterator[None]:
    """Prefix any InputError raised inside with a file or record's name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def shaped(value: Any, shape: type[T]) -> T:
    """Convert parsed JSON to a typed record, ignoring unknown fields. Raises InputError."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except (msgspec.ValidationError, OverflowError) as error:
        raise InputError(str(error)) from None


def read_json(path: Path) -> Any:
    """Parse a JSON file in any encoding, plain or compressed."""
    return decode_json(read_bytes(path), path)


def decode_json(data: bytes, file: object, line: int | None = None) -> Any:
    """Parse a whole file or one line of it. An InputError names the file and the line."""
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
    """Read a text file, decompressed and converted to UTF-8."""
    with within(path):
        return b"".join(within_limit(as_utf8(decompressed(file_chunks(path)))))


def file_chunks(path: Path) -> Iterator[bytes]:
    """Read a file in chunks. Raises InputError."""
    try:
        with path.open("rb") as file:
            yield from chunks_of(file)
    except FileNotFoundError:
        raise InputError("no such file") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def within_limit(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Pass chunks on, and raise InputError once they exceed MAX_BYTES."""
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > MAX_BYTES:
            raise InputError(f"it holds more than the limit of {MAX_BYTES // 2**20} MiB; split it")
        yield chunk


def parquet_rows(path: Path, batch_size: int, wanted: Container[str] | None = None) -> Iterator[tuple[str, Any]]:
    """Each row, with its place for messages. With `wanted`, other columns are not read."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError("Parquet needs pyarrow: run `pip install '.[pyarrow]'` in a clone of tracegrade") from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            names = None if wanted is None else [name for name in file.schema_arrow.names if name in wanted]
            rows = (row for batch in file.iter_batches(batch_size, columns=names) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"{path}, row {number}", row
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:  # the last two: bad text and dates
        raise InputError(f"{path}: cannot be read as Parquet: {error}") from None
