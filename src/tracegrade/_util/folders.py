"""Temporary folders that a later run removes if their owner was killed."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

_PREFIX = "tracegrade-"
_MARK = "made-by-tracegrade"


class TempFolder:
    """A private folder, `tracegrade-KIND-*`. Its owner holds a lock, which the system releases when the process ends.

    Args:
        sweep_first: False where folders are made often, and `sweep` is called once beforehand.
    """

    def __init__(self, kind: str, *, sweep_first: bool = True) -> None:
        if sweep_first:
            sweep()
        self.path = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{kind}-")).resolve()
        self._lock = _lock_of(self.path)
        self._lock.acquire()
        # Marked only once it is locked. The mark names the folder, so a copy that someone kept is left alone.
        (self.path / _MARK).write_text(self.path.name)

    def remove(self) -> None:
        try:
            remove_tree(self.path)
        finally:
            self._lock.release()


def sweep() -> None:
    """Remove this user's folders whose owners have ended."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # which a lock that is held also raises
            is_own = not folder.is_symlink() and (os.name != "posix" or folder.stat().st_uid == os.getuid())
            if is_own and (folder / _MARK).read_bytes() == folder.name.encode():
                with _lock_of(folder):
                    remove_tree(folder)


def remove_tree(path: Path) -> None:
    """Remove a folder, even one that was made unreadable or is nested deeper than Python goes."""
    try:
        shutil.rmtree(path, ignore_errors=os.name != "posix")
    except (OSError, RecursionError):
        # Neither program follows links inside the folder.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]) if not path.is_symlink() else (["rm", "-f"],):
            subprocess.run([*command, path], env={"PATH": os.defpath}, capture_output=True, check=False)


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder / "lock", timeout=0, thread_local=False)
