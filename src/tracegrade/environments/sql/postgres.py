"""An environment whose state is a PostgreSQL database."""

import datetime
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...errors import InputError
from .backend import Snapshot
from .environment import SQLEnvironment


class PostgresEnvironment(SQLEnvironment):
    """A PostgreSQL database, and tools whose first parameter is a `psycopg.Connection` to the attempt's own copy.

    Args:
        dsn: a connection string or URL. Its database is the template, which is never written. The role must be
            allowed to create databases, and own the template and its tables.
        tables: the tables that make the state, as `orders` or `billing.invoices`; by default, all.
        on_connect: called with each connection before the tool is, to set a row factory or the like.
        replayable: False if the tools have effects beyond the database.
        seed: of SQL's `random()`, of columns that default to a random UUID, and of a `ToolContext`.
        now: the time in a `ToolContext`.
    """

    def __init__(
        self,
        dsn: str,
        *,
        tables: Iterable[str] | None = None,
        on_connect: Callable[[Any], object] | None = None,
        replayable: bool = True,
        seed: int = 0,
        now: datetime.datetime | None = None,
    ) -> None:
        super().__init__(tables=tables, on_connect=on_connect, replayable=replayable, seed=seed, now=now)
        try:
            from .postgres_server import Server
        except ImportError:
            raise InputError("PostgresEnvironment needs psycopg: run pip install '.[psycopg]' in a clone") from None
        self._dsn = dsn
        # A URL may name SQLAlchemy's driver, as an app's own does.
        self._server = Server(re.sub(r"^(postgres\w*)\+\w+://", r"\1://", dsn) if isinstance(dsn, str) else dsn)

    def address_of(self, name: str) -> str:
        if not (url := re.fullmatch(r"([\w+]+://[^/?]*)[^?]*\??(.*)", self._dsn.strip())):
            return f"{self._dsn} dbname={name}"  # the last value of a keyword counts
        query = "&".join(each for each in url[2].split("&") if not each.startswith("dbname="))
        return f"{url[1]}/{name}" + (f"?{query}" if query else "")

    @property
    def secrets(self) -> Sequence[str]:
        return self._server.secrets

    def _take_snapshot(self) -> Snapshot:
        from .postgres_copy import PostgresSnapshot

        return PostgresSnapshot(self._server, self._wanted)
