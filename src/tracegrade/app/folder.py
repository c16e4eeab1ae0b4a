"""A folder of files as a part of an app's state: a dict by name, with a dict for each folder within."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import Any

from .._util.values import split_pointer
from ..environments.state import State
from ..errors import InfrastructureError
from ..trace import Change

FILES = "files"
MAX_FILES, MAX_BYTES = 10_000, 256 * 2**20

_MOST_TEXT_BYTES = 2**20


class FolderReader:
    """A file is its text, or its size and digest if it is large or not UTF-8. Unchanged files are not read again."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._known: dict[str, tuple[tuple[int, ...], str]] = {}
        self._files = self._bytes = 0

    def read(self) -> State:
        self._files = self._bytes = 0
        try:
            return State.of({FILES: self._entries(str(self.root))})
        except (OSError, ValueError) as error:
            raise InfrastructureError(f"the folder of files cannot be read: {error}") from None

    def _entries(self, folder: str) -> dict[str, Any]:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        return {each.name: self._entries(each.path) if each.is_dir() else self._file(each) for each in entries}

    def _file(self, entry: os.DirEntry[str]) -> str:
        if not entry.is_file():
            return "(not a regular file)"
        stat = entry.stat()
        self._files, self._bytes = self._files + 1, self._bytes + stat.st_size
        if self._files > MAX_FILES or self._bytes > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILES:,} files or {MAX_BYTES // 2**20} MiB")
        version = (stat.st_ino, stat.st_size, stat.st_ctime_ns)
        if entry.path not in self._known or self._known[entry.path][0] != version:
            self._known[entry.path] = version, _content(Path(entry.path).read_bytes())
        return self._known[entry.path][1]


class FolderCopy:
    """Links are copied as what they point to, so that no write reaches the original. Every method blocks."""

    def __init__(self, template: Path, path: Path) -> None:
        self.path, self._template, self._reader = path, template, FolderReader(path)
        self._state = State.of({FILES: {}})
        path.mkdir()

    def reset(self, start: State) -> None:
        wanted = State({FILES: start.node((FILES,))})
        if self._reader.read().diff(wanted):
            try:
                self._copy(wanted)
            except OSError as error:
                raise InfrastructureError(f"the folder of files cannot be copied: {error}") from None
        self._state = self._reader.read()

    def changes(self) -> list[Change]:
        before, self._state = self._state, self._reader.read()
        return before.diff(self._state)

    def _copy(self, wanted: State) -> None:
        shutil.rmtree(self.path)
        self.path.mkdir()
        for folder, _, names in os.walk(self._template, followlinks=True):
            (target := self.path / Path(folder).relative_to(self._template)).mkdir(exist_ok=True)
            for name in (name for name in names if Path(folder, name).is_file()):
                shutil.copyfile(Path(folder, name), target / name)
        for change in self._reader.read().diff(wanted):  # the task's own files
            if change.op != "remove":
                self._write(self.path.joinpath(*split_pointer(change.path)[1:]), change.after)

    def _write(self, path: Path, content: Any) -> None:
        if not path.resolve().is_relative_to(self.path.resolve()) or not isinstance(content, str | dict):
            raise InfrastructureError(f"a task's file must be text, and lie within the folder: {path.name}")
        if isinstance(content, str):
            path.write_bytes(content.encode())
            return
        path.mkdir(exist_ok=True)
        for name, inner in content.items():
            self._write(path / name, inner)


def _content(data: bytes) -> str:
    if len(data) <= _MOST_TEXT_BYTES:
        try:
            return data.decode()
        except UnicodeDecodeError:
            pass
    return f"({len(data):,} bytes, SHA-256 {hashlib.sha256(data).hexdigest()})"
