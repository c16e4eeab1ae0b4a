"""What the SQL environments share: start states, copies and queries."""

import contextlib
import datetime
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ..._util.threads import in_thread
from ..._util.values import MISSING, digest, join_pointer, plain, split_pointer
from ...errors import InfrastructureError, InputError
from ..base import BaseEnvironment
from ..diff import EXACT
from ..nodes import OBJECTS, freeze
from ..state import State
from ..tools import code_digest
from . import backend
from .backend import Copy, Edits, Snapshot
from .session import SQLSession, without_tool_timeout
from .tables import RowEdit, TableSchema


class SchemaChanged(Exception):
    """A state no longer fits the template's tables."""


class _Loaded(NamedTuple):
    snapshot: Snapshot
    tables: Mapping[str, TableSchema]
    state: State
    starts: dict[str, State]  # by digest of the overrides
    remove: Callable[[], object]


class SQLEnvironment(BaseEnvironment):
    """An environment whose state is the rows of a database, of which each attempt gets a copy."""

    def __init__(
        self,
        *,
        tables: Iterable[str] | None,
        on_connect: Callable[[Any], object] | None,
        replayable: bool,
        seed: int,
        now: datetime.datetime | None,
    ) -> None:
        super().__init__(replayable=replayable, seed=seed, now=now)
        names = [tables] if isinstance(tables, str) or not isinstance(tables, Iterable) else list(tables)
        if tables is not None and not (names and all(isinstance(name, str) for name in names)):
            raise InputError(f"tables must be a list of table names, not {tables!r}")
        if not (on_connect is None or callable(on_connect)):
            raise InputError(f"on_connect must be a function of the connection, not {on_connect!r}")
        self._wanted = None if tables is None else frozenset(map(str, names))
        self._on_connect = on_connect
        self._loading = threading.Lock()
        self._loaded: _Loaded | None = None

    @abstractmethod
    def _take_snapshot(self) -> Snapshot: ...

    @property
    def config(self) -> dict[str, Any]:
        hook = {"on_connect": code_digest(self._on_connect, with_values=False)} if self._on_connect else {}
        return {"seed": self.seed, **super().config, **hook}

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        loaded = self._loaded or await in_thread(self._load)
        if not overrides:
            return loaded.state
        overrides = plain(dict(overrides))  # the database reads a Decimal or a date from its JSON form
        wanted = loaded.state.overridden(overrides)
        if (key := digest(overrides)) not in loaded.starts:
            loaded.starts[key] = await without_tool_timeout(self._as_stored, wanted)
        return loaded.starts[key]

    async def open(self, start: State) -> SQLSession:
        return SQLSession(self, await without_tool_timeout(self._copy_in, start), start, self._on_connect)

    @property
    def snapshot(self) -> Snapshot:
        return self._load().snapshot

    def address_of(self, name: str) -> str:
        """What a client connects with, given the path or name of a copy."""
        return name

    def adopt(self, copy: Copy) -> None:
        """From now on, start from what this copy holds. The template itself is not written."""
        loaded = self._load()
        loaded.snapshot.adopt(copy)
        self._loaded = self._read(loaded.snapshot, loaded.remove)

    def edits_to(self, state: State) -> Edits:
        """What turns a new copy into one in this state."""
        loaded = self._load()
        return edits_between(loaded.state, state, loaded.tables)

    def query(self, state: State, sql: str) -> tuple[list[str], list[list[Any]]]:
        """The column names and rows that a query gives on a copy in this state. It blocks."""
        loaded = self._load()
        try:
            edits = edits_between(loaded.state, state, loaded.tables)
        except ValueError as error:
            raise SchemaChanged(str(error)) from None
        for name, rows in edits.items():
            if any(row.new is not MISSING and len(row.new) < len(loaded.tables[name].columns) for row in rows):
                raise SchemaChanged(f"table {name} has lost a column")
        with contextlib.closing(loaded.snapshot.copy()) as copy:
            try:
                copy.write(edits, check_references=False)
            except ValueError as error:  # rows that the template's own constraints forbid
                raise SchemaChanged(str(error)) from None
            return copy.query(sql)

    def close(self) -> None:
        """Remove all copies now, and not at exit. The next use reads the template afresh."""
        with self._loading:
            loaded, self._loaded = self._loaded, None
        if loaded:
            loaded.remove()

    def _load(self) -> _Loaded:
        with self._loading:
            if self._loaded is None:
                try:
                    self._loaded = self._read_template()
                except (InfrastructureError, ValueError) as error:
                    raise InputError(f"the template cannot be read: {error}") from None
            return self._loaded

    def _read_template(self) -> _Loaded:
        snapshot = self._take_snapshot()
        remove = weakref.finalize(self, snapshot.close)
        try:
            return self._read(snapshot, remove)
        except BaseException:
            remove()
            raise

    def _read(self, snapshot: Snapshot, remove: Callable[[], object]) -> _Loaded:
        with contextlib.closing(snapshot.copy()) as copy:
            self._check_tables(copy)
            state = State.of({name: copy.read(name) for name in copy.tables})
            return _Loaded(snapshot, copy.tables, state, {}, remove)

    def _check_tables(self, copy: Copy) -> None:
        if unknown := set(self._wanted or ()).difference(copy.tables):
            raise InputError(f"the template has no table {', '.join(sorted(unknown))}")
        if not copy.tables:
            raise InputError("the template has no tables")
        room = backend.MAX_ROWS
        for name in copy.tables:
            room -= copy.count(name, room + 1)
            if room < 0:
                raise InputError(
                    f"with table {name} the state is over the limit of {backend.MAX_ROWS:,} rows; "
                    "use a smaller sample, or name the tables that tools change in tables=[...]"
                )

    def _copy_in(self, state: State) -> Copy:
        edits = self.edits_to(state)
        copy = self.snapshot.copy()
        try:
            copy.write(edits, check_references=True)
        except BaseException:
            copy.close()
            raise
        return copy

    def _as_stored(self, wanted: State) -> State:
        """The database fills in defaults and converts values, so a start state is read back from it."""
        loaded = self._load()
        edits = edits_between(loaded.state, wanted, loaded.tables)
        with contextlib.closing(self._copy_in(wanted)) as copy:
            stored = {name: copy.read(name) for name in edits}
        for name, rows in edits.items():
            table = loaded.tables[name]
            for row in (row for row in rows if row.new is not MISSING):
                if generated := table.generated & row.changed.keys():
                    raise ValueError(f"{join_pointer((name, row.key, min(generated)))} is a generated column")
                if table.key and row.key not in stored[name]:
                    raise ValueError(f"{join_pointer((name, row.key))} does not fit the row's {', '.join(table.key)}")
        return loaded.state.apply(
            change for name in edits for change in EXACT.diff(loaded.state.node((name,)), freeze(stored[name]), (name,))
        )


def edits_between(old: State, new: State, tables: Mapping[str, TableSchema]) -> Edits:
    """Raises ValueError for what does not fit the tables."""
    keys: dict[str, dict[str, None]] = {}
    for change in old.diff(new):
        name, *rest = split_pointer(change.path)
        if name not in tables:
            raise ValueError(f"there is no table {name!r}; there are: {', '.join(tables)}")
        if not rest:
            gone = change.op == "remove"
            raise ValueError(f"table {name} is gone" if gone else f"table {name} must be a dict of rows by key")
        keys.setdefault(name, {})[rest[0]] = None
    return {name: list(_edits(tables[name], each, old, new)) for name, each in keys.items()}


def _edits(table: TableSchema, keys: Iterable[str], old: State, new: State) -> Iterator[RowEdit]:
    for key in keys:
        path = (table.name, key)
        row = new.get(path)
        if row is not MISSING:
            if not isinstance(row, OBJECTS):
                raise ValueError(f"{join_pointer(path)} must be a row: a dict of values by column")
            if unknown := row.keys() - set(table.columns):
                raise ValueError(f"table {table.name} has no column {', '.join(sorted(unknown))}")
            row = table.key_values(key) | dict(row)
        yield RowEdit(key, old.get(path), row)
