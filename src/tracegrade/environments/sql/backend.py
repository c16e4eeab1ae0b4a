"""What each database engine provides. Every method blocks, and so is called in a thread."""

import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from ..._util.values import MISSING
from ...errors import InputError
from ..base import Reply
from .tables import Row, RowEdit, Rows, TableSchema

MAX_ROWS: Final = 200_000
MAX_TEMPLATE_BYTES: Final = 512 * 2**20
QUERY_SECONDS: Final = 60

Edits = Mapping[str, Sequence[RowEdit]]  # by table


@dataclass
class ToolJob:
    """One call of a tool."""

    work: Callable[[Any], Reply]  # takes the connection
    random: random.Random  # for the database's own random functions
    abandoned: bool = False
    has_written: bool = False
    left_transaction_open: bool = False
    done: threading.Event = field(default_factory=threading.Event)


class Access(NamedTuple):
    """How another process reaches a copy."""

    name: str  # its path, or its name on the server
    places: list[tuple[str, int | None]]  # what a client connects to: a host and a port, or a path and None
    variables: dict[str, str]  # for the client's environment


class Copy(ABC):
    """A private database. A fault of the server or the disk is an InfrastructureError."""

    tables: Mapping[str, TableSchema]  # those in the state
    written_outside: set[str]  # `touched` adds the other tables that were written to

    @abstractmethod
    def count(self, table: str, at_most: int) -> int: ...

    @abstractmethod
    def read(self, table: str) -> dict[str, Row]: ...

    @abstractmethod
    def write(self, edits: Edits, *, check_references: bool) -> None:
        """Set rows as they are given, with no trigger or cascade. Raises ValueError for what the schema refuses."""

    @abstractmethod
    def run(self, job: ToolJob) -> Reply:
        """Do the job on a new connection, and commit unless it raises or is abandoned."""

    @abstractmethod
    def stop(self, job: ToolJob) -> None:
        """Once this returns, an abandoned job can change nothing more."""

    @abstractmethod
    def touched(self, known: Mapping[str, Rows], *, failed: bool) -> dict[str, Rows]:
        """By table, the rows that the last job may have changed, as they are now. A deleted row is MISSING."""

    @abstractmethod
    def share(self) -> Access: ...

    @abstractmethod
    def schema_version(self) -> object:
        """It differs after any change to the schema."""

    def pin_clock(self, moment: float) -> None:  # noqa: B027
        """For a database with a clock of its own, which would otherwise disagree with the app's."""

    def watch(self) -> None:  # noqa: B027
        """From now on `touched` gives what other processes commit."""

    @abstractmethod
    def query(self, sql: str) -> tuple[list[str], list[list[Any]]]:
        """Column names and rows. Tables outside the state are dropped first, since they would be out of date."""

    @abstractmethod
    def close(self) -> None:
        """Remove the copy."""

    def read_again(self, table: str, known: Mapping[str, Rows]) -> Rows:
        return dict.fromkeys(known.get(table, ()), MISSING) | self.read(table)


class Snapshot(ABC):
    """The template as it was when first needed. Copies come from here, so a run does not see later edits."""

    @abstractmethod
    def copy(self) -> Copy: ...

    @abstractmethod
    def reset(self, copy: Copy) -> Copy:
        """A fresh copy at the same address as this one."""

    @abstractmethod
    def adopt(self, copy: Copy) -> None:
        """Become what this copy is now. Nobody else may be using it, and afterwards it can only be closed."""

    @abstractmethod
    def close(self) -> None:
        """Remove the snapshot and all its copies."""


def refuse_large_template(name: str, size: int) -> None:
    if size > MAX_TEMPLATE_BYTES:
        raise InputError(
            f"{name} takes {size / 2**20:.0f} MiB, and the limit is {MAX_TEMPLATE_BYTES / 2**20:g} MiB, "
            "since every attempt copies it; use a smaller sample"
        )
