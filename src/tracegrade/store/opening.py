"""Opening an existing run file, also one that a kill left unfinished on a disk that cannot be written."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
import threading
from pathlib import Path

from .._util.files import is_file
from ..errors import InputError
from .schema import APPLICATION_ID, FORMAT_VERSION

_LOGS = ("-wal", "-journal")
# What SQLite answers when it must write in order to read: to index a log, or to undo half a transaction.
_NEEDS_WRITING = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)

_copies: "dict[Path, tuple[object, tempfile.TemporaryDirectory[str]]]" = {}
_copying = threading.Lock()


def connect(path: Path, *, writable: bool = False, alone: bool = False) -> sqlite3.Connection:
    """Open an existing run file of a version that this release understands.

    `alone` shuts every other connection out, and so needs no shared memory to read a write-ahead log.
    """
    if not is_file(path):
        is_folder = os.path.isdir(path)  # noqa: PTH112
        raise InputError(f"{path}: {'this is a folder, not a run file' if is_folder else 'no such run file'}")
    if writable:
        return _open(path, path, "rw", alone)  # the writer explains SQLite's errors itself
    try:
        return _open_to_read(path)
    except sqlite3.Error as error:
        raise InputError(f"{path}: cannot be read: {error}") from None


def primary_code(error: BaseException) -> int:
    """SQLite's primary result code for an error, or 0."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _open_to_read(path: Path) -> sqlite3.Connection:
    for _ in range(2):  # the first try may also have met a writer that was just making or removing its log
        try:
            return _open(path, path, "ro")
        except sqlite3.Error as error:
            if primary_code(error) not in _NEEDS_WRITING:
                raise
            if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
                with contextlib.suppress(sqlite3.Error):
                    _open(path, path, "rw").close()  # which rolls back the transaction that a kill left unfinished
    with _copying:
        return _open(_recovered_copy(path), path, "ro")


def _open(file: Path, name: Path, mode: str, alone: bool = False) -> sqlite3.Connection:
    uri = f"{file.resolve().as_uri()}?mode={mode}"
    connection = sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None, check_same_thread=False)
    try:
        if alone:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        _check_format(connection, name)
    except BaseException:
        connection.close()
        raise
    return connection


def _recovered_copy(path: Path) -> Path:
    """A temporary copy with its log applied, kept until the original changes or the process ends."""
    real = path.resolve()
    try:
        version = _version(real)
        if real not in _copies or _copies[real][0] != version:
            folder = tempfile.TemporaryDirectory(prefix="tracegrade-read-")
            for suffix in version:
                shutil.copyfile(f"{real}{suffix}", Path(folder.name, f"run{suffix}"))
            if _version(real) != version:
                raise InputError(f"{path} changed while it was being read: try again")
            with contextlib.closing(_open(Path(folder.name, "run"), path, "rw")) as connection:
                connection.execute("PRAGMA journal_mode = DELETE")
            _copies[real] = version, folder
    except OSError as error:
        raise InputError(f"{path}: cannot be read in place, nor copied: {error.strerror or error}") from None
    return Path(_copies[real][1].name, "run")


def _version(real: Path) -> dict[str, tuple[int, int]]:
    parts = {suffix: Path(f"{real}{suffix}") for suffix in ("", *_LOGS)}
    found = {suffix: part.stat() for suffix, part in parts.items() if os.path.lexists(part)}
    return {suffix: (each.st_size, each.st_mtime_ns) for suffix, each in found.items()}


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    try:
        (application,), (version,) = (
            connection.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
        )
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
            raise
        application = version = None
    if application != APPLICATION_ID:
        raise InputError(f"{path} is not a tracegrade run file (for another tool's traces, use `tracegrade import`)")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}: upgrade tracegrade"
        )
