"""A copy of the database that another process connects to, and that is reset in place between attempts."""

from ...trace import Change
from ..state import State
from .environment import SQLEnvironment
from .session import SQLSession


class SharedCopy:
    """Every method blocks.

    Attributes:
        address: its path or URL.
        places: what a client connects to: a host and a port, or a path and None.
    """

    def __init__(self, environment: SQLEnvironment) -> None:
        self._environment, self._snapshot = environment, environment.snapshot
        self._copy = self._snapshot.copy()
        name, self.places = self._copy.share()
        self.address = environment.address_of(name)
        self._session: SQLSession | None = None

    def reset(self, state: State) -> None:
        if self._session:
            self._copy = self._snapshot.reset(self._copy)
        self._session = SQLSession(self._environment, self._copy, state, None)
        self._copy.write(self._environment.edits_to(state), check_references=True)
        self._copy.watch()

    def changes(self) -> list[Change]:
        """What has been committed since the reset, or since this was last asked."""
        return self._session.changes_by_others() if self._session else []

    def close(self) -> None:
        self._copy.close()
