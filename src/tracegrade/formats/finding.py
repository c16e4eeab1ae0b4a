"""Finding the traces in files, folders, archives and standard input."""

import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .archives import ZIP_MAGIC, unpack
from .base import Source
from .documents import file_chunks, within
from .reading import Record, UnknownFormat, formats, read_records
from .streams import chunks_of, decompressed, peeked

_ENDINGS = re.compile(r"(\.(jsonl?|ndjson|traj|eval|zip|gz|xz|bz2|zst))+$", re.IGNORECASE)
_MEANT_AS_TRACES = re.compile(r"\.(jsonl?|ndjson|traj|eval)(\.\w+)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Origin:
    """A file, or a folder that one format reads as a whole."""

    shown: str  # in messages
    name: str  # below the folder that was asked for
    path: Path | None
    was_named: bool = False

    @property
    def stem(self) -> str:
        return _ENDINGS.sub("", self.name) or self.name


class Finder:
    def __init__(self, scratch: Path, *, skip_bad: bool) -> None:
        self._scratch, self._skip_bad = scratch, skip_bad
        self.used: set[Path] = set()  # files that were read as a part of another
        self.passed_over: list[Origin] = []
        self.skipped = 0
        self.first_skipped: list[str] = []

    def find(self, path: Path) -> Iterator[tuple[Origin, Record]]:
        if str(path) == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("- stands for standard input, but nothing is piped in")
            yield from self._file(Origin("standard input", "stdin", None, True), False)
        elif path.is_dir():
            yield from self._folder(Origin(str(path), "", path.resolve(), True), False)
        else:
            yield from self._file(Origin(str(path), path.name, path.parent.resolve() / path.name, True), False)

    def _bad(self, error: InputError) -> None:
        if not self._skip_bad:
            raise error from None
        self.skipped += 1
        if len(self.first_skipped) < 5:
            self.first_skipped.append(str(error))

    def _bad_record(self, error: InputError) -> None:
        self._bad(error if self._skip_bad else InputError(f"{error} (--skip-bad leaves such records out)"))

    def _folder(self, origin: Origin, is_unpacked: bool) -> Iterator[tuple[Origin, Record]]:
        folder = origin.path
        assert folder is not None
        try:
            for each in formats():
                if each.claims_folder and each.read_folder and each.claims_folder(folder):
                    whole = Origin(origin.shown, origin.name or folder.name, folder, origin.was_named)
                    try:
                        imported = each.read_folder(Source(Path(whole.name).name, folder, self.used))
                    except InputError as error:
                        self._bad(InputError(f"{origin.shown}: {str(error).replace(f'{folder}/', '')}"))
                    else:
                        yield whole, Record(None, imported)
                    return
            paths = sorted(folder.iterdir(), key=_natural_order)
        except OSError as error:
            self._bad(InputError(f"{origin.shown}: cannot be read: {error.strerror}"))
            return
        for path in paths:
            inner = Origin(f"{origin.shown}/{path.name}", f"{origin.name}/{path.name}".lstrip("/"), path)
            is_hidden = path.name.startswith(".") or path.name == "__MACOSX"
            if is_hidden or path.is_symlink() or not (path.is_dir() or path.is_file()):
                self.passed_over.append(inner)
            elif path.is_dir():
                yield from self._folder(inner, is_unpacked)
            elif path not in self.used:
                yield from self._file(inner, is_unpacked)

    def _file(self, origin: Origin, is_unpacked: bool) -> Iterator[tuple[Origin, Record]]:
        has_records, folder = False, None
        try:
            with within(origin.shown):
                raw = file_chunks(origin.path) if origin.path else chunks_of(sys.stdin.buffer)
                start, chunks = peeked(decompressed(raw))
                if start.startswith(ZIP_MAGIC):
                    if is_unpacked:
                        raise InputError("an archive inside an archive is not read; unpack the outer one")
                    folder = unpack(chunks, Path(tempfile.mkdtemp(dir=self._scratch))).resolve()
            if folder is None:
                source = Source(Path(origin.name).name, origin.path, self.used)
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
                self.passed_over.append(origin)
        if folder is not None:
            yield from self._folder(Origin(origin.shown, origin.name, folder, origin.was_named), True)


def _natural_order(path: Path) -> list[str]:
    """request-2 comes before request-10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]
