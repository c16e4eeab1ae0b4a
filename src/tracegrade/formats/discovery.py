"""Finds the trace files in folders, zip archives and standard input."""

import copy
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from .._util.documents import check_expansion, chunks_of, decompressed, file_chunks, open_zstd, peeked, within
from .._util.values import MAX_DEPTH
from ..errors import InputError
from .base import Source
from .reading import FileRecord, UnknownFormat, formats, read_records

_ENDINGS = re.compile(r"(\.(jsonl?|ndjson|traj|eval|zip|gz|xz|bz2|zst))+$", re.IGNORECASE)
_MEANT_AS_TRACES = re.compile(r"\.(jsonl?|ndjson|traj|eval)(\.\w+)?$", re.IGNORECASE)

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
MAX_MEMBERS = 200_000
_ZSTD = 93  # the compression method of newer Inspect logs, which zipfile reads only from Python 3.14


@dataclass(frozen=True)
class FileOrigin:
    """A file, or a folder that one format reads as a whole."""

    shown: str  # in messages
    name: str  # below the folder that was asked for
    path: Path | None
    was_named: bool = False

    @property
    def stem(self) -> str:
        return _ENDINGS.sub("", self.name) or self.name


class TraceFinder:
    """Walks files, folders, archives and standard input, and keeps count of what it skipped."""

    def __init__(self, scratch: Path, *, skip_bad: bool) -> None:
        self.scratch, self._skip_bad = scratch, skip_bad
        self.used: set[Path] = set()  # files that were read as a part of another
        self.ignored: list[FileOrigin] = []
        self.skipped = 0
        self.first_skipped: list[str] = []

    def find(self, path: Path) -> Iterator[tuple[FileOrigin, FileRecord]]:
        """Every record at or below a path, with the file that it came from. "-" is standard input."""
        if str(path) == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("- stands for standard input, but nothing is piped in")
            yield from self._file(FileOrigin("standard input", "stdin", None, True), False)
        elif path.is_dir():
            yield from self._folder(FileOrigin(str(path), "", path.resolve(), True), False)
        else:
            yield from self._file(FileOrigin(str(path), path.name, path.parent.resolve() / path.name, True), False)

    def _bad(self, error: InputError) -> None:
        if not self._skip_bad:
            raise error from None
        self.skipped += 1
        if len(self.first_skipped) < 5:
            self.first_skipped.append(str(error))

    def _bad_record(self, error: InputError) -> None:
        self._bad(error if self._skip_bad else InputError(f"{error} (--skip-bad leaves such records out)"))

    def _folder(self, origin: FileOrigin, is_unpacked: bool) -> Iterator[tuple[FileOrigin, FileRecord]]:
        folder = origin.path
        assert folder is not None
        try:
            for each in formats():
                if each.claims_folder and each.read_folder and each.claims_folder(folder):
                    whole = FileOrigin(origin.shown, origin.name or folder.name, folder, origin.was_named)
                    try:
                        imported = each.read_folder(Source(Path(whole.name).name, folder, self.used))
                    except InputError as error:
                        self._bad(InputError(f"{origin.shown}: {str(error).replace(f'{folder}/', '')}"))
                    else:
                        yield whole, FileRecord(None, imported)
                    return
            paths = sorted(folder.iterdir(), key=_natural_order)
        except OSError as error:
            self._bad(InputError(f"{origin.shown}: cannot be read: {error.strerror}"))
            return
        for path in paths:
            inner = FileOrigin(f"{origin.shown}/{path.name}", f"{origin.name}/{path.name}".lstrip("/"), path)
            is_hidden = path.name.startswith(".") or path.name == "__MACOSX"
            if is_hidden or path.is_symlink() or not (path.is_dir() or path.is_file()):
                self.ignored.append(inner)
            elif path.is_dir():
                yield from self._folder(inner, is_unpacked)
            elif path not in self.used:
                yield from self._file(inner, is_unpacked)

    def _file(self, origin: FileOrigin, is_unpacked: bool) -> Iterator[tuple[FileOrigin, FileRecord]]:
        has_records, folder = False, None
        try:
            with within(origin.shown):
                raw = file_chunks(origin.path) if origin.path else chunks_of(sys.stdin.buffer)
                start, chunks = peeked(decompressed(raw))
                if start.startswith(ZIP_MAGIC):
                    if is_unpacked:
                        raise InputError("an archive inside an archive is not read; unpack the outer one")
                    folder = _unpack(chunks, Path(tempfile.mkdtemp(dir=self.scratch))).resolve()
            if folder is None:
                source = Source(Path(origin.name).name, origin.path, self.used, self.scratch)
                for record in read_records(chunks, origin.shown, source, self._bad_record):
                    has_records = True
                    yield origin, record
        except InputError as error:
            is_broken = not isinstance(error, UnknownFormat) and _MEANT_AS_TRACES.search(origin.name)
            if has_records or (origin.was_named and not (is_broken and origin.path and origin.path.exists())):
                raise  # where a stream breaks off, what is lost cannot be counted
            if is_broken or "--skip-bad" in str(error):
                self._bad(error)
            else:
                self.ignored.append(origin)
        if folder is not None:
            yield from self._folder(FileOrigin(origin.shown, origin.name, folder, origin.was_named), True)


def _natural_order(path: Path) -> list[str]:
    """request-2 comes before request-10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _unpack(chunks: Iterable[bytes], scratch: Path) -> Path:
    """Unpack a zip archive and return its folder. Links become plain files, and no name may lead out of the folder."""
    packed, folder = scratch / "archive", scratch / "files"
    try:
        with packed.open("wb") as file:
            file.writelines(chunks)
        folder.mkdir()
        with zipfile.ZipFile(packed) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if len(members) > MAX_MEMBERS:
                raise InputError(f"it holds more than the limit of {MAX_MEMBERS:,} files")
            check_expansion(sum(member.file_size for member in members), packed.stat().st_size)
            for member in members:
                _extract(archive, member, folder)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot be unpacked: {getattr(error, 'strerror', None) or error}") from None
    return folder


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path) -> None:
    name = PurePosixPath(member.filename.replace("\\", "/"))
    if len(name.parts) > MAX_DEPTH:
        raise InputError(f"its folders nest more than {MAX_DEPTH} levels deep")
    target = folder / name
    if not target.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"its member {member.filename!r} would lie outside the archive")
    target.parent.mkdir(parents=True, exist_ok=True)
    with _open(archive, member) as content, target.open("wb") as file:
        for chunk in chunks_of(content):
            if file.tell() + len(chunk) > member.file_size:
                raise InputError(f"its member {member.filename!r} is larger than it declares")
            file.write(chunk)


def _open(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.compress_type != _ZSTD:
        return archive.open(member)
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC  # it is that of the unpacked bytes
    content: IO[bytes] = open_zstd(archive.open(stored))
    return content
