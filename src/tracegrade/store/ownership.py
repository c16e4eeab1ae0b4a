"""Which runs this user made on this machine. Only those may name code, servers and variables to be used unasked.

A file cannot prove that, since whatever it holds can be copied into another. So the proof is a record in the user's
own folder, named by a digest of the run's settings, tasks and traces. While a run is being written, and after a kill,
the file's inode stands in for its traces. Grades, labels and explanations name nothing, and are left out.
"""

import contextlib
import hashlib
import os
import sqlite3
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from .._util.json_text import encode
from ..errors import InputError
from .run import Run, read_info, snapshot
from .schema import EXPLANATIONS, RunInfo

_CONTENTS = (
    f"SELECT CAST(sql AS BLOB) FROM sqlite_master WHERE sql != '{EXPLANATIONS}' ORDER BY name",
    "SELECT CAST(value AS BLOB) FROM meta WHERE key = 'state'",
    "SELECT CAST(record AS BLOB) FROM tasks ORDER BY id",
    "SELECT CAST(trace AS BLOB) FROM traces ORDER BY task, trial",
)


class Ownership:
    """Whether a run is the user's own. Create it before changing the run, and read settings only from its `info`."""

    def __init__(self, run: Run) -> None:
        self._run, self.info = run, read_info(run)
        self._folders = _read_record(_unfinished_name(run, self.info))
        if self._folders is None:
            self._folders = _read_record(_finished_name(run, self.info))

    @property
    def is_own(self) -> bool:
        return self._folders is not None

    def require(self, what: str, advice: str) -> None:
        if not self.is_own:
            raise InputError(
                f"{self._run.path} is not known as a run that you made on this machine, so {what}: {advice}"
            )

    def find(self, source: Mapping[str, str], what: str, option: str) -> Path:
        """The file or folder that the run names, also if it has moved together with the run."""
        self.require(f"the {what} that it names ({source['path']}) is not loaded", f"give {option}")
        original = Path(source["path"])
        beside = (self._run.path.resolve().parent / source.get("relative", original)).resolve()
        if beside != original.resolve() and beside.exists():
            # A copy of one's own run may come back with other code beside it.
            if _folder_id(beside) not in (self._folders or ()):
                raise InputError(f"the run was made with {original}, and is now next to {beside}: choose with {option}")
            return beside
        if not original.exists():
            raise InputError(f"the run's {what} is no longer at {original}: say where it is with {option}")
        return original


def record_as_own(run: Run, before: Ownership | None = None, *, finished: bool = True) -> None:
    """Record a new run as the user's own, or a changed one if it was theirs `before` the change."""
    if before and not before.is_own:
        return
    with contextlib.suppress(OSError, InputError, sqlite3.Error):  # the run is whole without its record
        info = read_info(run)
        paths = [Path(source["path"]) for source in (info.source, *info.players.values()) if "path" in source]
        folders = {_folder_id(path) for path in paths if path.exists()}.union((before and before._folders) or ())
        unfinished = _unfinished_name(run, info)
        for place in _record_folders(create=True):
            with contextlib.suppress(OSError):
                (place / (_finished_name(run, info) if finished else unfinished)).write_text("\n".join(folders))
                if finished:
                    (place / unfinished).unlink(missing_ok=True)
                return


def _unfinished_name(run: Run, info: RunInfo) -> str:
    return hashlib.sha256(_settings(info) + _file_id(run.path).encode()).hexdigest()


def _finished_name(run: Run, info: RunInfo) -> str:
    digest = hashlib.sha256(_settings(info))
    with snapshot(run) as file:
        for query in _CONTENTS:
            for (value,) in file.execute(query):
                digest.update(b"\0%d:%b" % (len(value or b""), value or b""))
    return digest.hexdigest()


def _settings(info: RunInfo) -> bytes:
    return encode([info.created_at, info.source, info.players, info.config])


def _file_id(path: Path) -> str:
    status = path.stat()
    return f"{status.st_dev}:{status.st_ino}"


def _folder_id(path: Path) -> str:
    return _file_id(path if path.is_dir() else path.parent)


def _read_record(name: str) -> list[str] | None:
    for place in _record_folders(create=False):
        with contextlib.suppress(OSError):
            return (place / name).read_text().split()
    return None


def _record_folders(*, create: bool) -> Iterator[Path]:
    """In the home, and then among the temporary files, for a home that is missing or read-only."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises for an account that has none)
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if state.is_absolute() or (home.is_absolute() and os.path.isdir(home)):  # noqa: PTH112 (Path.is_dir may raise)
        place = (state if state.is_absolute() else home / ".local/state") / "tracegrade/runs"
        with contextlib.suppress(OSError):
            if create:
                place.mkdir(0o700, parents=True, exist_ok=True)
        yield place
    user = os.getuid() if hasattr(os, "getuid") else 0  # on Windows, each user has a temporary folder
    with contextlib.suppress(OSError):
        place = Path(tempfile.gettempdir(), f"tracegrade-runs-{user}-{hashlib.sha256(bytes(home)).hexdigest()[:12]}")
        if create:
            place.mkdir(0o700, exist_ok=True)
        status = place.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == user:
            yield place
