"""An environment whose state is a SQLite database."""

import contextlib
import datetime
import itertools
import os
import random
import shutil
import sqlite3
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from ..._util.files import read_text
from ..._util.folders import TempFolder
from ...errors import InputError
from .backend import Copy, Snapshot, refuse_large_template
from .environment import SQLEnvironment
from .sqlite_copy import SQLiteCopy, outages, seed_random_functions


class SQLiteEnvironment(SQLEnvironment):
    """A SQLite database, and tools whose first parameter is a `sqlite3.Connection` to the attempt's own copy.

    Args:
        template: a database file, which is never written, or a `.sql` script that makes one. A relative path is
            looked for beside the calling file, then in the working directory.
        tables: the tables that make the state; by default, all.
        on_connect: called with each connection before the tool is, to set a row factory or the like.
        replayable: False if the tools have effects beyond the database.
        seed: of SQL's `random()` and `randomblob()`, and of a `ToolContext`.
        now: the time in a `ToolContext`.
    """

    def __init__(
        self,
        template: str | os.PathLike[str],
        *,
        tables: Iterable[str] | None = None,
        on_connect: Callable[[sqlite3.Connection], object] | None = None,
        replayable: bool = True,
        seed: int = 0,
        now: datetime.datetime | None = None,
    ) -> None:
        super().__init__(tables=tables, on_connect=on_connect, replayable=replayable, seed=seed, now=now)
        if sqlite3.sqlite_version_info < (3, 37):
            raise InputError(f"SQLite 3.37 or later is needed, and this Python has {sqlite3.sqlite_version}")
        if not isinstance(template, str | os.PathLike):
            raise InputError(f"the template must be the path of a database or a .sql script, not {template!r}")
        beside = Path(sys._getframe(1).f_globals.get("__file__") or "").parent / template
        found = next(filter(os.path.isfile, (beside, Path(template))), None)
        if found is None:
            raise InputError(f"{template}: no such file")
        self._template = Path(found).resolve()

    def _take_snapshot(self) -> Snapshot:
        return _SQLiteSnapshot(self._template, self._wanted, self.seed)


class _SQLiteSnapshot(Snapshot):
    def __init__(self, template: Path, wanted: frozenset[str] | None, seed: int) -> None:
        self._wanted, self._numbers = wanted, itertools.count()
        self._folder = TempFolder("sqlite")
        self._path = self._folder.path / "snapshot.db"
        try:
            self._fill(template, seed)
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error | OSError):
                raise InputError(f"{template}: {getattr(error, 'strerror', None) or error}") from None
            raise

    def _fill(self, template: Path, seed: int) -> None:
        is_script = template.suffix.lower() == ".sql"
        if not is_script:
            _copy_files(template, self._path)
        with contextlib.closing(sqlite3.connect(self._path)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            if is_script:
                seed_random_functions(connection, random.Random(f"{seed}/template"))
                connection.executescript(read_text(template))
                connection.commit()
            # So that a copy can be read while a tool that hangs holds its write lock.
            connection.execute("PRAGMA journal_mode = WAL")
        refuse_large_template(str(template), self._path.stat().st_size)

    def copy(self) -> SQLiteCopy:
        with outages():
            folder = self._folder.path / str(next(self._numbers))
            folder.mkdir()
            return SQLiteCopy(shutil.copyfile(self._path, folder / "copy.db"), self._wanted)

    def reset(self, copy: Copy) -> Copy:
        assert isinstance(copy, SQLiteCopy)
        copy.restore(self._path)
        return copy

    def adopt(self, copy: Copy) -> None:
        assert isinstance(copy, SQLiteCopy)
        copy.save(self._path)

    def close(self) -> None:
        self._folder.remove()


def _copy_files(template: Path, target: Path) -> None:
    """As bytes, with any journal: SQLite writes beside a database in WAL mode even when it only reads."""

    def versions() -> dict[str, tuple[int, int]]:
        files = {suffix: Path(f"{template}{suffix}") for suffix in ("", "-wal", "-journal")}
        stats = {suffix: file.stat() for suffix, file in files.items() if not suffix or file.exists()}
        return {suffix: (stat.st_size, stat.st_mtime_ns) for suffix, stat in stats.items()}

    before = versions()
    refuse_large_template(str(template), sum(size for size, _ in before.values()))
    for suffix in before:
        shutil.copyfile(f"{template}{suffix}", f"{target}{suffix}")
    if versions() != before:
        raise InputError(f"{template} changed while it was being copied; stop what writes to it")
