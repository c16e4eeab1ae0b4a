"""The lock that gives one process a run file. It ends with the process, however that ends."""

import contextlib
import errno
import os
import shutil
import socket
import sys
import time
import weakref
from pathlib import Path

from ..errors import InputError

_RESERVE_BYTES = 8 * 2**20
_BUSY = (errno.EAGAIN, errno.EACCES)
_PROBE_SECONDS = 0.2  # far longer than `is_held` keeps the lock


class RunLock:
    """The file `RUN.lock`. It names its holder's machine, and can reserve disk space for the last commits.

    Args:
        is_shared: whether all machines that can open the run see the lock.
    """

    def __init__(self, run: Path, *, is_shared: bool = True) -> None:
        self._run = run
        self._path = Path(f"{run.resolve()}.lock")  # one lock, by whichever link the run is reached
        self._is_shared = is_shared
        self._descriptor: int | None = None
        self._host = f"{socket.gethostname()}\n".encode()
        self._has_reserve = False

    def acquire(self) -> None:
        while self._descriptor is None:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                self._lock(descriptor)
                # The last holder may have unlinked the file since it was opened, which makes a lock on it useless.
                if self._is_in_place(descriptor):
                    self._write_host(descriptor)
                    self._descriptor = descriptor
                    _held.add(self)
            finally:
                if self._descriptor is None:
                    os.close(descriptor)

    def is_held(self) -> bool:
        """Whether a process is writing the run. A killed one leaves the file behind, but not the lock on it."""
        try:
            with self._path.open("rb") as file:
                _try_lock(file.fileno(), shared=True)
        except OSError as error:
            return error.errno in _BUSY and error.filename is None
        return False

    def renew(self) -> None:
        """Take the lock again if its file was deleted, which fails if another process has got in since."""
        if self._descriptor is not None and not self._is_in_place(self._descriptor):
            self.close()
        self.acquire()

    def release(self) -> None:
        if self._descriptor is None:
            return
        if sys.platform == "win32":  # which unlinks a file only when nobody has it open
            self.close()
        with contextlib.suppress(OSError):
            if self._descriptor is None or self._is_in_place(self._descriptor):
                self._path.unlink()
        self.close()

    def close(self) -> None:
        descriptor, self._descriptor, self._has_reserve = self._descriptor, None, False
        if descriptor is not None:
            os.close(descriptor)

    def reserve_space(self) -> None:
        if self._descriptor is not None and hasattr(os, "posix_fallocate"):
            self._has_reserve = True
            with contextlib.suppress(OSError):
                size = min(_RESERVE_BYTES, shutil.disk_usage(self._path).free // 3)
                os.posix_fallocate(self._descriptor, 0, size)

    def free_space(self) -> bool:
        """Give back the reserved space, and say whether there was any."""
        had_reserve, self._has_reserve = self._has_reserve, False
        if had_reserve and self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.ftruncate(self._descriptor, len(self._host))
        return had_reserve

    def _lock(self, descriptor: int) -> None:
        with contextlib.suppress(OSError):
            return _try_lock(descriptor)
        time.sleep(_PROBE_SECONDS)
        try:
            _try_lock(descriptor)
        except OSError as error:
            if error.errno in _BUSY:
                raise InputError(f"{self._run} is being written by another process") from None
            raise InputError(
                f"{self._run} cannot be written safely, since its file system has no locks ({error.strerror}): "
                "keep the run on a local disk, and copy it there afterwards"
            ) from None

    def _is_in_place(self, descriptor: int) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), self._path.stat())
        except FileNotFoundError:
            return False

    def _write_host(self, descriptor: int) -> None:
        machine, is_complete, _ = os.read(descriptor, 256).partition(b"\n")
        if not self._is_shared and is_complete and machine + b"\n" != self._host:
            raise InputError(
                f"{self._run} may be being written by another process, on {machine.decode(errors='replace')}: this "
                f"file system does not share locks between machines. If that process has ended, delete {self._path}"
            )
        with contextlib.suppress(OSError):  # on a full disk, the run file's own error says more
            os.ftruncate(descriptor, 0)
            os.lseek(descriptor, 0, os.SEEK_SET)
            os.write(descriptor, self._host)
            if not self._is_shared:
                os.fsync(descriptor)


def _try_lock(descriptor: int, *, shared: bool = False) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


_held: "weakref.WeakSet[RunLock]" = weakref.WeakSet()


def _close_in_child() -> None:
    """A forked child that outlives a killed run would keep it locked."""
    for lock in _held:
        lock.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)
