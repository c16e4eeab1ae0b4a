"""An app's folders: the one in its state, which is a dict of files by name, and the one for its own use."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._util.values import digest, split_pointer
from ..environments.state import State
from ..errors import InfrastructureError
from ..trace import Change

FILES = "files"
MAX_FILES, MAX_BYTES = 10_000, 256 * 2**20

_MOST_TEXT_BYTES = 2**20
# Interpreters, packages and models, which the app's empty home folder links to. None holds a credential.
_TOOLS_AT_HOME = (
    *(".asdf", ".tool-versions", ".pyenv", ".rbenv", ".rustup", ".volta", ".local/share/mise", ".local/lib"),
    *(".local/share/uv/python", ".local/share/virtualenvs", ".cache/pypoetry/virtualenvs", ".cache/huggingface/hub"),
    "nltk_data",
)


class FolderReader:
    """Reads a folder as a state. Unchanged files are not read again.

    A file's value is its text, or its size and digest if it is large or not UTF-8.
    """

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
    """An instance's copy of the folder in the app's state. Every method blocks.

    Links are copied as what they point to, so that no write reaches the original.
    """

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


class PrivateFolder:
    """The app's home, temporary files and `private` databases. They are no part of the state, but are reset like it."""

    def __init__(self, parent: Path) -> None:
        self.path, self._originals = parent / "private", parent / "kept"
        self.home, self.tmp = self.path / "home", self.path / "tmp"
        self.tmp.mkdir(parents=True)
        self.home.mkdir()
        self._originals.mkdir()
        self._kept: dict[str, tuple[Path, tuple[int, ...]] | None] = {}  # of a regular file, its copy and version
        self.linked = [each for name in _TOOLS_AT_HOME if (each := Path.home() / name).exists()]
        for target in self.linked:
            (link := self.home / target.relative_to(Path.home())).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)

    def add_database(self, original: Path) -> Path:
        """Where the app's copy of a SQLite file lies. The file need not exist."""
        copy = self.path / f"{digest(str(original))}.db"
        for suffix in ("", "-wal"):
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(f"{original}{suffix}", f"{copy}{suffix}")
        return copy

    def keep(self) -> None:
        """Each attempt will find the folder as it is now."""
        self._kept = {}
        for number, entry in enumerate(self._walk(str(self.path))):
            is_file, copy = entry.is_file(follow_symlinks=False), self._originals / str(number)
            self._kept[entry.path] = (Path(shutil.copyfile(entry, copy)), _version(entry.path)) if is_file else None

    def reset(self) -> None:
        """Files are written in place, since the app's import may have left them open."""
        for entry in [each for each in self._walk(str(self.path)) if each.path not in self._kept]:
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry, ignore_errors=True)
            else:
                Path(entry).unlink(missing_ok=True)
        for name in (self.home, self.tmp):
            name.mkdir(exist_ok=True)
        for path, kept in self._kept.items():
            # SQLite writes its -shm file through memory, which moves no time stamp.
            if kept and (path.endswith("-shm") or _version(path) != kept[1]):
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(kept[0], path)
                self._kept[path] = kept[0], _version(path)

    def _walk(self, folder: str) -> Iterator[os.DirEntry[str]]:
        with os.scandir(folder) as found:
            for entry in found:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    yield from self._walk(entry.path)


def _version(path: str) -> tuple[int, ...]:
    with contextlib.suppress(FileNotFoundError):
        stat = Path(path).stat()
        return stat.st_ino, stat.st_size, stat.st_ctime_ns
    return ()


def _content(data: bytes) -> str:
    if len(data) <= _MOST_TEXT_BYTES:
        try:
            return data.decode()
        except UnicodeDecodeError:
            pass
    return f"({len(data):,} bytes, SHA-256 {hashlib.sha256(data).hexdigest()})"
