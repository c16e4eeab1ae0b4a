"""The run file on disk: exclusive access, durable commits, network file systems, and errors in writing."""

import contextlib
import logging
import os
import re
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..errors import InputError
from .locking import RunLock
from .opening import connect, primary_code
from .schema import SCHEMA

_MOUNT_TABLE = Path("/proc/self/mountinfo")

_WITH_SHARED_LOCKS = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "ceph", "lustre", "gpfs", "beegfs", "wekafs", "panfs"}
    | {"gfs2", "ocfs2", "glusterfs", "fuse.glusterfs", "fuse.ceph-fuse", "fuse.juicefs"}
)
_WITH_LOCAL_LOCKS = frozenset({"9p", "virtiofs", "vboxsf", "drvfs", "webdav", "fuse", "macfuse", "osxfuse"})
_LOCAL_FUSE = frozenset({"fuse.fuse-overlayfs", "fuse.gocryptfs", "fuse.encfs", "fuse.mergerfs"})
_NO_LOCKS = frozenset({"nolock", "nolocks", "locallocks", "local_lock=all", "local_lock=flock", "localflock", "nobrl"})

Statement = tuple[str, Sequence[Any]]

_LONG_LOG = 32 * 2**20  # bytes; SQLite keeps the log at about 4 MB unless readers are in its way
_CAUSES = {
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk is full, a quota or file size limit is reached, or the disk is failing",
    sqlite3.SQLITE_BUSY: "another process keeps it locked, as a reader that stands still does",
    sqlite3.SQLITE_READONLY: "it is read-only",
}


@dataclass(frozen=True)
class FileSystem:
    """An entry in the system's mount table."""

    point: Path
    kind: str
    options: frozenset[str] = frozenset()

    @property
    def is_network(self) -> bool:
        """FUSE counts unless it is known to be local, since nothing tells what is behind it."""
        is_fuse = self.kind.startswith("fuse.") and self.kind not in _LOCAL_FUSE
        return is_fuse or self.kind in _WITH_SHARED_LOCKS or self.kind in _WITH_LOCAL_LOCKS

    @property
    def shares_locks(self) -> bool:
        """Whether a lock taken here is seen by the other machines."""
        return self.kind in _WITH_SHARED_LOCKS and not self.options & _NO_LOCKS


def network_mount(path: Path) -> FileSystem | None:
    """The network file system that a path is on, if any."""
    place = path.resolve()
    if place.drive.startswith("\\\\"):  # Windows resolves a mapped drive to its share
        return FileSystem(Path(place.anchor), "smbfs")
    # The deepest mount holds the path. Of two at one point, as with an automounter, the later hides the earlier.
    above = [mount for mount in reversed(_mounts()) if place.is_relative_to(mount.point)]
    holding = max(above, key=lambda mount: len(mount.point.parts), default=None)
    return holding if holding and holding.is_network else None


def _mounts() -> list[FileSystem]:
    try:
        if sys.platform == "darwin":
            return parse_bsd(subprocess.run(["/sbin/mount"], capture_output=True, text=True, timeout=5).stdout)
        return parse_linux(_MOUNT_TABLE.read_text(errors="surrogateescape"))
    except (OSError, subprocess.TimeoutExpired):
        return []


def parse_linux(table: str) -> list[FileSystem]:
    rows = re.findall(r"^(?:\S+ ){4}(\S+) (\S+) (?:\S+ )*?- (\S+) \S* (\S*)$", table, re.MULTILINE)
    return [
        FileSystem(Path(_unescaped(point)), kind, frozenset(f"{options},{more}".split(",")))
        for point, options, kind, more in rows
    ]


def parse_bsd(table: str) -> list[FileSystem]:
    rows = re.findall(r" on (/.*) \((\w+)(.*)\)$", table, re.MULTILINE)
    return [FileSystem(Path(point), kind, frozenset(options.split(", ")[1:])) for point, kind, options in rows]


def _unescaped(point: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)


class NoSpaceError(InputError):
    """A write failed in a way that more disk space may fix."""


class RunFile:
    """The lock on a run file and the connection that writes it. Any thread may commit, one at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._real = path.resolve()
        self._network = network_mount(path)
        self.lock = RunLock(path, is_shared=self._network is None or self._network.shares_locks)
        self._connection: sqlite3.Connection | None = None
        self._opened: os.stat_result | None = None
        self._is_open = False
        self._in_use = threading.RLock()
        self._log = Path(f"{self._real}-wal")
        self._log_limit = _LONG_LOG

    def open(self) -> None:
        try:
            self._real.parent.mkdir(parents=True, exist_ok=True)
            if self._real.is_file() and not (os.access(self._real, os.W_OK) and os.access(self._real.parent, os.W_OK)):
                log = f", with {self._log.name}," if self._log.exists() else ""
                raise InputError(
                    f"{self.path} cannot be written: it, its folder or its file system is read-only. "
                    f"Copy it{log} to a place that can be written"
                )
            self.lock.acquire()
        except OSError as error:
            cause = f"{error.filename} is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"{self.path} cannot be written: {cause or error}") from None
        self._is_open = True
        if self._network:
            logging.getLogger("tracegrade").warning(
                "%s is on a network file system (%s), so it is written with a rollback journal, which is slower.%s",
                self.path,
                self._network.kind,
                "" if self._network.shares_locks else " Open it on no other machine meanwhile: locks are not shared.",
            )

    def close(self) -> None:
        with self._in_use:
            self._is_open = False
            try:
                self.lock.free_space()
                self._disconnect()
            finally:
                self.lock.release()

    def create(self, statements: Iterable[Statement]) -> None:
        draft = Path(f"{self._real}-draft")
        draft.unlink(missing_ok=True)
        self._remove_logs()  # one left by a killed run whose file was deleted would be replayed into this one
        try:
            with (
                self.explain_errors("No run file was made."),
                contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as new,
            ):
                new.executescript(f"PRAGMA journal_mode = MEMORY; BEGIN; {SCHEMA} COMMIT;")
                _run_all(new, statements)
            draft.replace(self._real)
            _sync_folder(self._real.parent)
        finally:
            draft.unlink(missing_ok=True)

    def discard(self) -> None:
        with self._in_use:
            self._disconnect()
            self._real.unlink(missing_ok=True)
            self._remove_logs()

    def commit(self, statements: Iterable[Statement]) -> None:
        with self._in_use, self.explain_errors():
            connection = self.connection()
            self._check_not_replaced()
            _run_all(connection, statements)
            self._shorten_log(connection)

    def connection(self) -> sqlite3.Connection:
        if not self._is_open:
            raise InputError(f"{self.path} is no longer open for writing")
        if self._connection is None:
            if self._network:  # a write-ahead log is indexed in shared memory, which machines cannot share
                with contextlib.closing(connect(self.path, writable=True, alone=self._log.exists())) as first:
                    first.execute("PRAGMA journal_mode = DELETE")
                self._remove_logs("shm")
            connection = connect(self.path, writable=True)
            try:
                # Only EXTRA syncs the deletion of a rollback journal, which is what commits.
                mode, syncing = ("DELETE", "EXTRA") if self._network else ("WAL", "FULL")
                connection.executescript(
                    f"PRAGMA journal_mode = {mode}; PRAGMA synchronous = {syncing};"
                    f"PRAGMA journal_size_limit = {_LONG_LOG // 4};"
                )
            except BaseException:
                connection.close()
                raise
            self._connection, self._opened = connection, self._real.stat()
        return self._connection

    @contextlib.contextmanager
    def explain_errors(self, outcome: str = "What it already held is kept.") -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError) as error:
            code = primary_code(error)
            kind = NoSpaceError if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) else InputError
            raise kind(f"{self.path} cannot be written: {_CAUSES.get(code, error)}. {outcome}") from None

    def _check_not_replaced(self) -> None:
        """SQLite would go on writing to a file that nobody can open any more."""
        try:
            if self._opened and os.path.samestat(self._opened, self._real.stat()):
                return self.lock.renew()
        except FileNotFoundError:
            pass
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {error.strerror or error}") from None
        raise InputError(f"{self.path} was deleted, moved or replaced while it was being written")

    def _shorten_log(self, connection: sqlite3.Connection) -> None:
        """Truncate a write-ahead log that overlapping readers have let grow. Try less often if they block that too."""
        with contextlib.suppress(OSError, sqlite3.Error):
            if (size := self._log.stat().st_size) > self._log_limit:
                connection.execute("PRAGMA busy_timeout = 5000")
                try:
                    is_blocked = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                finally:
                    connection.execute("PRAGMA busy_timeout = 30000")
                self._log_limit = 2 * size if is_blocked else _LONG_LOG
            elif size < _LONG_LOG:
                self._log_limit = _LONG_LOG

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        with contextlib.closing(connection), contextlib.suppress(sqlite3.Error):
            connection.rollback()
            # Back to a single file, which can be copied. A reader may prevent it, but seldom the checkpoint.
            connection.executescript(
                "PRAGMA busy_timeout = 1000; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA journal_mode = DELETE;"
            )

    def _remove_logs(self, *only: str) -> None:
        for suffix in only or ("wal", "shm", "journal"):
            Path(f"{self._real}-{suffix}").unlink(missing_ok=True)


def _run_all(connection: sqlite3.Connection, statements: Iterable[Statement]) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for query, values in statements:
            connection.execute(query, values)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, where the system allows it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
