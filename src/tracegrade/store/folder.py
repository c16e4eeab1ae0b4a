"""The runs in a folder."""

import os
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from .._util.files import stamp
from ..errors import InputError
from .run import Run, read_info, rows
from .schema import RunInfo

SUFFIXES = (".db", ".sqlite", ".sqlite3")
_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")


@dataclass(frozen=True, eq=False)
class FoundRun:
    """A run with its info. `started` puts runs in order of time, and is the same in a copy of one."""

    run: Run
    info: RunInfo
    started: tuple[str, float]

    @classmethod
    def of(cls, run: Run) -> "FoundRun":
        info = read_info(run)
        first = list(rows(run, "SELECT json_extract(trace, '$.started_at') FROM traces ORDER BY task, trial LIMIT 1"))
        at = first[0][0] if first and isinstance(first[0][0], int | float) else 0
        return cls(run, info, (info.created_at, at))

    @property
    def identity(self) -> object:
        """Equal for a run, its copies and its regraded copies."""
        return self.info.suite, self.info.agent, self.started if self.started[1] else self.run.path.resolve()


def runs_in(folder: Path, among: Container[Path] | None = None) -> tuple[list[FoundRun], dict[Path, str]]:
    """The whole runs in a folder and below it, oldest first, and why each other database there is left out.

    With `among`, files that resolve to none of these paths are not read.
    """
    if not folder.is_dir():
        raise InputError(f"{folder}: {'this is a file, not a folder of runs' if folder.exists() else 'no such folder'}")
    found: dict[object, FoundRun] = {}
    skipped: dict[Path, str] = {}
    for path in _databases(folder):
        if among is not None and Path(os.path.realpath(path)) not in among:
            continue
        try:
            each = FoundRun.of(Run(path))
        except InputError as error:
            skipped[path] = reason_of(error, path)
            continue
        if "fork" in each.info.config:
            skipped[path] = "a fork of one attempt"
        elif each.info.shard and each.info.shard[1] > 1:
            skipped[path] = "one shard of a run, which `tracegrade merge` joins"
        else:
            if copy := found.get(each.identity):
                skipped[copy.run.path] = f"the same run as {path}, which was written later"
            found[each.identity] = each
    return sorted(found.values(), key=lambda each: each.started), skipped


def run_stamp(path: Path) -> str:
    """Text that changes when a run is written. It leaves out the file's size, which storing explanations changes."""
    return stamp(path).rpartition(":")[0] + stamp(Path(f"{path}-wal"))  # a run in progress grows in its log


def reason_of(error: InputError, path: Path) -> str:
    """An error about a file, without the file's name."""
    return str(error).removeprefix(str(path)).removeprefix(" is").lstrip(": ")


def _databases(folder: Path) -> list[Path]:
    """In the order in which they were last written."""
    written = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_SEARCHED]
        for path in (Path(parent, name) for name in names if name.lower().endswith(SUFFIXES)):
            try:
                written[path] = path.stat().st_mtime_ns
            except OSError:
                written[path] = 0  # opening it says why
    return sorted(written, key=lambda path: (written[path], path))
