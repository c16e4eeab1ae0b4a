"""Bytes as they come: decompressed, turned into UTF-8 and cut into lines, in bounded memory."""

import bz2
import codecs
import gzip
import importlib
import io
import itertools
import lzma
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from .._util.files import encoding_of
from ..errors import InputError

CHUNK = 2**18
FREELY_UNPACKED = 512 * 2**20  # beyond this size, MAX_EXPANSION applies
MAX_EXPANSION = 200


def open_zstd(file: IO[bytes]) -> Any:
    try:
        zstandard = importlib.import_module("zstandard")
    except ImportError:
        raise InputError("it is compressed with zstd: in a clone of tracegrade, run `pip install '.[zstd]'`") from None
    return _Reader(_frames(file, zstandard))


def _frames(file: IO[bytes], zstandard: Any) -> Iterator[bytes]:
    """The library's own stream reader takes a file that is cut short for a whole one."""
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
    """Chunks as a file, which counts what is taken from it."""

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
    try:
        while chunk := file.read(CHUNK):
            yield chunk
    except InputError:
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def peeked(chunks: Iterator[bytes], size: int = 8) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and the stream as it was."""
    start = b""
    while len(start) < size and (chunk := next(chunks, b"")):
        start += chunk
    return start, itertools.chain([start], chunks)


def decompressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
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
    if unpacked > max(FREELY_UNPACKED, MAX_EXPANSION * packed):
        raise InputError(
            f"it unpacks to more than the limit of {FREELY_UNPACKED // 2**20} MiB and {MAX_EXPANSION} times its size; "
            "if you trust it, unpack it first"
        )


def as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A stream is too long to examine whole, so its encoding is chosen where it stops being plain ASCII."""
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
