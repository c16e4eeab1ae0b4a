"""The run file's optional table of explanations. It only saves time, so failing to read or write it is no error."""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from .._util.json_text import encode
from .._util.secrets import scrub_json
from ..errors import InputError
from .disk import network_mount
from .locking import RunLock
from .opening import connect
from .run import Run, snapshot
from .schema import EXPLANATIONS

T = TypeVar("T")
Slot = tuple[str, int]  # a task and a trial

_HAS_TABLE = "SELECT 1 FROM sqlite_master WHERE sql = ?"
_INPUTS = """
SELECT CAST(digest AS BLOB), CAST(trace AS BLOB), CAST(grade AS BLOB),
    (SELECT CAST(group_concat(record) AS BLOB) FROM labels WHERE task = ?1 AND trial = ?2)
FROM grades JOIN traces USING (task, trial) JOIN tasks ON id = task WHERE task = ?1 AND trial = ?2
"""


def attempt_digests(run: Run, slots: list[Slot]) -> dict[Slot, str]:
    """For each of these attempts, a digest of its task, trace, grade and labels."""
    with snapshot(run) as file:
        return {
            slot: hashlib.sha256(b"\0".join(part or b"" for part in parts)).hexdigest()[:16]
            for slot in slots
            for parts in file.execute(_INPUTS, slot)
        }


def read_explanations(run: Run, kind: type[T]) -> dict[Slot, T]:
    """The stored records that are of this type."""
    found = {}
    with contextlib.suppress(InputError), snapshot(run) as file:
        if file.execute(_HAS_TABLE, [EXPLANATIONS]).fetchone():
            for task, trial, text in file.execute("SELECT task, trial, CAST(record AS TEXT) FROM explanations"):
                with contextlib.suppress(msgspec.DecodeError, RecursionError):
                    found[task, trial] = msgspec.json.decode(scrub_json(text), type=kind)
    return found


def store_explanations(run: Run, records: Mapping[Slot, Any]) -> bool:
    """Store the records, unless the run is being written or is read-only, and say whether they were stored.

    It takes only SQLite's lock, for which other writers wait; the run's own lock would turn them away.
    """
    lock, network = RunLock(run.path), network_mount(run.path)
    try:
        if lock.is_held() or not run.path.stat().st_mode & 0o222 or (network and not network.shares_locks):
            return False
        values = [(*slot, scrub_json(encode(record).decode())) for slot, record in records.items()]
        with contextlib.closing(connect(run.path, writable=True)) as file, file:
            file.executescript("PRAGMA busy_timeout = 2000; BEGIN IMMEDIATE")
            before = run.path.stat()
            if not file.execute(_HAS_TABLE, [EXPLANATIONS]).fetchone():
                file.execute(EXPLANATIONS)
            file.executemany("INSERT OR REPLACE INTO explanations VALUES (?, ?, ?)", values)
        if not lock.is_held():  # of two copies of a run, `history` and `gate` take the one that was written last
            with contextlib.suppress(OSError):
                os.utime(run.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    except (OSError, sqlite3.Error, InputError):
        return False
    return True
