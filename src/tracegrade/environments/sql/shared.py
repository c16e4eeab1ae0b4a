"""A copy of the database that another process connects to, and that is reset in place between attempts."""

from ..._util.values import split_pointer
from ...trace import Change
from ..state import State
from .environment import SQLEnvironment
from .session import SQLSession


class SharedCopy:
    """Every method blocks.

    Attributes:
        address: its path or URL.
        name, places, variables: as in `Access`.
    """

    def __init__(self, environment: SQLEnvironment, now: float | None = None) -> None:
        self._now = now
        self._environment, self._snapshot = environment, environment.snapshot
        self._copy = self._snapshot.copy()
        self.name, self.places, self.variables = self._copy.share()
        self.address = environment.address_of(self.name)
        self._session: SQLSession | None = None
        self._empty_tables: dict[str, Change] = {}

    def reset(self, state: State) -> None:
        if self._session:
            self._copy = self._snapshot.reset(self._copy)
        self._session = SQLSession(self._environment, self._copy, state, None)
        self._copy.write(self._environment.edits_to(state), check_references=True)
        self._copy.watch()
        if self._now is not None:
            self._copy.pin_clock(self._now)
        self._empty_tables = {}

    def changes(self) -> list[Change]:
        """What has been committed since the reset, or since this was last asked.

        A new table counts only once it has a row, since many apps create their tables whenever they start.
        """
        changes = []
        for change in self._session.changes_by_others() if self._session else ():
            table, *within = split_pointer(change.path)
            if not within and change.op == "add":
                self._empty_tables[table] = change
            elif (created := self._empty_tables.pop(table, None)) is None:
                changes.append(change)
            elif within:
                changes += [created, change]
        return changes

    @property
    def unrecorded(self) -> tuple[str, ...]:
        """The tables outside the state that were written to, as `changes` last found."""
        return self._session.unrecorded if self._session else ()

    def schema_version(self) -> object:
        return self._copy.schema_version()

    def adopt(self) -> None:
        """Make what this copy holds the start of every attempt. Afterwards it can only be closed."""
        self.changes()  # which also has new tables watched
        self._environment.adopt(self._copy)

    def close(self) -> None:
        self._copy.close()
