"""Connecting to a PostgreSQL server without ever showing the password."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from ..._util.secrets import REDACTED, remember
from ...errors import InfrastructureError, InputError

Connection = psycopg.Connection[Any]

_CONNECT_SECONDS = 10


class Server:
    """A checked connection string, and the connections that are made with it."""

    def __init__(self, dsn: str) -> None:
        self._parameters = _parsed(dsn)
        given = [self._parameters.get("password"), self._parameters.get("sslpassword"), os.environ.get("PGPASSWORD")]
        self.secrets = [str(value) for value in given if value]
        remember(self.secrets, passwords=True)

    def connect(self, database: str | None) -> Connection:
        """As a tool gets it. None is the dsn's own database."""
        defaults: dict[str, Any] = {} if "PGCONNECT_TIMEOUT" in os.environ else {"connect_timeout": _CONNECT_SECONDS}
        return psycopg.connect(
            make_conninfo(**defaults | self._parameters | ({"dbname": database} if database else {}))
        )

    def connect_own(self, database: str | None) -> Connection:
        """For our own statements. Their parameters are $1, $2 and so on, since a name may hold a % sign."""
        connection = self.connect(database)
        connection.autocommit, connection.cursor_factory = True, psycopg.RawCursor
        if connection.info.server_version < 140000:
            connection.close()
            raise InputError("PostgreSQL 14 or later is needed")
        connection.execute(
            "SET idle_session_timeout = 0; SET statement_timeout = 0; SET default_transaction_read_only = off;"
            "SET client_encoding = 'UTF8'"
        )
        return connection

    def implied_variables(self, connection: Connection) -> dict[str, str]:
        """What the dsn left to this process's variables and ~/.pgpass, which an app does not inherit."""
        found = {name: str(getattr(connection.info, name)) for name in ("host", "port", "user", "password")}
        remember(filter(None, [found["password"]]), passwords=True)
        return {f"PG{name.upper()}": value for name, value in found.items() if value and name not in self._parameters}

    def explain(self, error: psycopg.Error) -> str:
        parts = [error.diag.message_primary or str(error), error.diag.message_detail]
        text = ": ".join(filter(None, parts))
        for secret in self.secrets:
            text = text.replace(secret, REDACTED)
        return " ".join(text.split())

    @contextlib.contextmanager
    def outages(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise InfrastructureError(f"PostgreSQL: {self.explain(error)}") from None


def _parsed(dsn: str) -> dict[str, Any]:
    """No message here quotes the dsn: in a malformed one, any part may be a piece of the password."""
    try:
        parameters = conninfo_to_dict(dsn) if isinstance(dsn, str) else {}
    except (psycopg.Error, UnicodeError):
        parameters = {}
    host, port, database = (str(parameters.get(name, "")) for name in ("host", "port", "dbname"))
    is_split_wrongly = "@" in host[1:] or not re.fullmatch(r"[\d,]*", port) or ("@" in database and "://" in dsn)
    if not parameters or is_split_wrongly:
        raise InputError(
            "the dsn must be like postgresql://user:password@host:5432/database, with any @ or / in the password "
            "percent-encoded, or like 'host=... dbname=...'"
        )
    return parameters
