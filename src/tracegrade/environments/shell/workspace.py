"""One private copy of the files, and what can be done to it."""

import contextlib
import errno
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..._util.folders import TempFolder, remove_tree
from ...errors import InfrastructureError, ToolError
from ...trace import Change
from ..diff import EXACT
from .disk import Rescan, Unrecordable, write_tree
from .sandbox import WORKSPACE, CommandResult, Job, Sandbox
from .tree import MAX_FILE_BYTES, PLAIN_MODE, PathTest, Tree, as_text

_MAX_COMMAND_BYTES = 100_000  # Linux takes no argument over 128 KiB
_MAX_LINKS = 40


class Workspace:
    """An attempt's files on disk. No process outlives its command, so nothing changes them between commands."""

    def __init__(self, files: Tree, sandbox: Sandbox, timeout: float, variables: Mapping[str, str]) -> None:
        self._files, self._sandbox, self._timeout, self._variables = files, sandbox, timeout, variables
        self.cancelled = threading.Event()
        with host_errors():
            self._folder = TempFolder("shell", sweep_first=False)
            self._root, self.temporary = self._folder.path / "workspace", self._folder.path / "tmp"
            try:
                self.temporary.mkdir()
                self._known, self._since = write_tree(self._root, files), 0
                self._mark_time()
            except BaseException:
                self.close()
                raise

    def run(self, command: str) -> CommandResult:
        """Run a bash command in the sandbox."""
        if "\0" in command or len(_encoded(command)) > _MAX_COMMAND_BYTES:
            raise ToolError(f"A command may hold at most {_MAX_COMMAND_BYTES:,} bytes, and no NUL character.")
        with host_errors():
            self.temporary.chmod(0o700)  # whatever the last command made of it
            job = Job(command, self._root, self.temporary, self._variables)
            return self._sandbox.run(job, self._timeout, self.cancelled)

    def read(self, path: str) -> str:
        with file_errors(path):
            file = self._regular_file(path)
            if file.stat().st_size > MAX_FILE_BYTES or (text := as_text(file.read_bytes())) is None:
                raise ToolError(f"{path} is not UTF-8 text of at most {MAX_FILE_BYTES // 10**6} MB.")
            return text

    def write(self, path: str, text: str) -> None:
        data = _encoded(text)
        with file_errors(path):
            file = self._regular_file(path)
            is_new = not file.exists()
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
            if is_new:
                file.chmod(PLAIN_MODE)

    def take_changes(self, is_unrecorded: PathTest) -> list[Change]:
        """What changed since the last time. Changes that cannot be recorded are undone, and are a ToolError."""
        scan = Rescan(is_unrecorded, self._known, self._since)
        with host_errors():
            try:
                files = scan.entry(self._root)
            except Unrecordable as error:
                remove_tree(self._root)
                self._known = write_tree(self._root, self._files)
                raise ToolError(f"This call's changes to the workspace were undone: {error}.") from None
            finally:
                self._mark_time()
        changes = list(EXACT.diff(self._files, files, ("files",)))
        self._files, self._known = files, scan.known
        return changes

    def close(self) -> None:
        self._folder.remove()

    def _mark_time(self) -> None:
        """Note the time by the file system's own clock."""
        os.utime(self._folder.path)
        self._since = self._folder.path.stat().st_ctime_ns

    def _regular_file(self, path: str) -> Path:
        file = self._resolved(path)
        if file.exists() and not file.is_file():
            raise ToolError(f"{path} is {'a folder' if file.is_dir() else 'not a regular file'}.")
        return file

    def _root_names(self) -> tuple[str, ...]:
        """What an absolute path into the workspace begins with."""
        return WORKSPACE, str(self._root)

    def _resolved(self, path: str) -> Path:
        """Follow links one name at a time, so that nothing outside the workspace is ever touched."""
        outside = ToolError(f"{path} leads outside the workspace, which only run_command can reach.")
        if b"\0" in _encoded(path) or len(path) > 1000:
            raise ToolError("That is not a valid path.")
        here, ahead, links = self._root, [path], 0
        while ahead:
            name = ahead.pop()
            if name.startswith("/"):
                root = next((root for root in self._root_names() if f"{name}/".startswith(f"{root}/")), None)
                if root is None:
                    raise outside
                here, ahead = self._root, [*ahead, f".{name.removeprefix(root)}"]
            elif "/" in name:
                ahead += reversed(name.split("/"))
            elif name == "..":
                if here == self._root:
                    raise outside
                here = here.parent
            elif (here / name).is_symlink():
                if (links := links + 1) > _MAX_LINKS:
                    raise ToolError(f"{path}: too many levels of symbolic links.")
                ahead.append(str((here / name).readlink()))
            else:
                here /= name
        return here


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ToolError("The text is not valid Unicode.") from None


@contextlib.contextmanager
def host_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InfrastructureError(f"the workspace cannot be kept: {error}") from None


@contextlib.contextmanager
def file_errors(path: str) -> Iterator[None]:
    with host_errors():
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE):
                raise
            raise ToolError(f"{path}: {error.strerror}.") from None
