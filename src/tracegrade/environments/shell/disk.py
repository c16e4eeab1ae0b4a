"""Reading a folder into a tree, and writing a tree out. No symbolic link is ever followed."""

import os
import stat
from pathlib import Path
from typing import Any

from ..._util.values import Tokens
from . import tree
from .tree import PathTest, Tree

Signature = tuple[int, int, int, int]
Known = dict[Tokens, tuple[Signature, Any]]


class Unrecordable(Exception):
    """The files are beyond what a state can hold."""


def _signature(status: os.stat_result) -> Signature:
    return status.st_ino, status.st_size, status.st_mode, status.st_ctime_ns  # mtime can be set back; ctime cannot


def write_tree(folder: Path, entries: Tree, at: Tokens = ()) -> Known:
    """Make a folder that does not exist yet."""
    folder.mkdir()
    known: Known = {}
    for name, entry in entries.items():
        path = folder / name
        if tree.is_folder(entry):
            known |= write_tree(path, entry, (*at, name))
        elif tree.is_link(entry):
            path.symlink_to(entry["target"])
        else:
            data, mode = tree.content_of(entry)
            with path.open("xb") as file:
                file.write(data)
            path.chmod(mode)
            known[*at, name] = _signature(path.lstat()), entry
    return known


class Scan:
    """One reading of a user's folder. Modes come out as 644 or 755, so that every checkout gives the same state."""

    def __init__(self, skip: PathTest) -> None:
        self._skip = skip
        self._entries = self._bytes = 0

    def entry(self, path: Path, at: Tokens = ()) -> Any:
        """None for a socket, a pipe or a device."""
        status = path.lstat()
        self._count(at, status)
        if stat.S_ISLNK(status.st_mode):
            return tree.link_entry(_valid_text(os.readlink(path), at))  # noqa: PTH115 (Path would tidy the target)
        if stat.S_ISREG(status.st_mode):
            return self._file(path, at, status)
        if not stat.S_ISDIR(status.st_mode):
            return None
        names = [name for name in self._names(path, status) if not self._skip((*at, name))]
        entries = {name: self.entry(path / name, (*at, name)) for name in names}
        return {name: entry for name, entry in entries.items() if entry is not None}

    def _names(self, path: Path, status: os.stat_result) -> list[str]:
        return sorted(each.name for each in path.iterdir())

    def _file(self, path: Path, at: Tokens, status: os.stat_result) -> Any:
        return tree.file_entry(path.read_bytes(), 0o755 if status.st_mode & stat.S_IXUSR else tree.PLAIN_MODE)

    def _count(self, at: Tokens, status: os.stat_result) -> None:
        shown = _valid_text("/".join(at), at)
        size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        self._entries, self._bytes = self._entries + 1, self._bytes + size
        if len(at) > tree.MAX_DEPTH or len(shown.encode()) > tree.MAX_PATH_BYTES:
            raise Unrecordable(f"a path under {at[0]} is over {tree.MAX_DEPTH} levels or {tree.MAX_PATH_BYTES} bytes")
        if size > tree.MAX_FILE_BYTES:
            raise Unrecordable(f"{shown or 'the file'} is over {tree.MAX_FILE_BYTES // 10**6} MB")
        if self._entries > tree.MAX_ENTRIES or self._bytes > tree.MAX_TOTAL_BYTES:
            raise Unrecordable(f"there are over {tree.MAX_ENTRIES:,} files or {tree.MAX_TOTAL_BYTES // 10**6} MB")


class Rescan(Scan):
    """One reading of a workspace, with exact modes, that opens only the files that may have changed."""

    def __init__(self, skip: PathTest, earlier: Known, since: int) -> None:
        super().__init__(skip)
        self._earlier, self._since = earlier, since
        self.known: Known = {}

    def _names(self, path: Path, status: os.stat_result) -> list[str]:
        if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            path.chmod(status.st_mode | stat.S_IRWXU)
        return super()._names(path, status)

    def _file(self, path: Path, at: Tokens, status: os.stat_result) -> Any:
        signature, entry = self._earlier.get(at, (None, None))
        # The clock is coarse: a file stamped in the tick in which the call began may have changed again unseen.
        if signature != _signature(status) or status.st_ctime_ns >= self._since:
            entry = tree.file_entry(_read_whatever_the_mode(path, status), status.st_mode & 0o777)
        self.known[at] = _signature(status), entry
        return entry


def _read_whatever_the_mode(path: Path, status: os.stat_result) -> bytes:
    if status.st_mode & stat.S_IRUSR:
        return path.read_bytes()
    path.chmod(status.st_mode | stat.S_IRUSR)
    try:
        return path.read_bytes()
    finally:
        path.chmod(status.st_mode)


def _valid_text(text: str, at: Tokens) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Unrecordable(f"the name or target of {'/'.join(at)!a} is not UTF-8") from None
    return text
