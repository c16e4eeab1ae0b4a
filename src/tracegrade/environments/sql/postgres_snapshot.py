"""Making and removing databases on a PostgreSQL server.

A snapshot's owner holds an advisory lock, which the server releases however the process ends. The names of its
databases hold that lock's key and a checksum, so leftovers can be told from a live run's and from anyone else's.
"""

import contextlib
import itertools
import re
import secrets
import threading

import psycopg

from ..._util.values import digest
from ...errors import InputError
from .backend import Copy, Snapshot, refuse_large_template
from .postgres_copy import PostgresCopy
from .postgres_server import Connection, Server
from .postgres_tracking import describe_tables, install_log, seed_uuid_defaults
from .tables import quoted

_NAME = re.compile(r"tracegrade_([0-9a-f]{14})_(\d+)_[0-9a-f]{8}")

# What ALTER DATABASE ... SET gave the template, which a copy does not inherit.
_SETTINGS = """
SELECT DISTINCT name, current_setting(name)
FROM pg_db_role_setting, unnest(setconfig) AS entry, split_part(entry, '=', 1) AS name
WHERE setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
  AND name NOT IN (SELECT s.name FROM pg_settings s WHERE context <> 'user')
  AND name <> 'default_transaction_read_only'
"""


class PostgresSnapshot(Snapshot):
    def __init__(self, server: Server, wanted: frozenset[str] | None) -> None:
        self._server, self._wanted = server, wanted
        self._owner, self._numbers = secrets.randbits(56), itertools.count(1)
        self._name = _name_of(self._owner, 0)
        self._keeper: Connection | None = None
        self._keeper_in_use = threading.Lock()
        try:
            with server.connect(None) as template:
                template.read_only = True
                self._template = template.info.dbname
                self._settings = dict(template.execute(_SETTINGS).fetchall())
                size = template.execute("SELECT pg_database_size(current_database())").fetchall()[0][0]
        except psycopg.Error as error:
            raise InputError(f"cannot connect to PostgreSQL: {server.explain(error)}") from None
        refuse_large_template(f"database {self._template}", size)
        try:
            self._take()
        except BaseException as error:
            self.close()
            if isinstance(error, psycopg.Error):
                raise InputError(self._why_not_copied(error)) from None
            raise

    def _take(self) -> None:
        with self._connect_outside() as outside:
            self._claim(outside)
            _sweep(outside)
            outside.execute(f"CREATE DATABASE {self._name} TEMPLATE {quoted(self._template)}")
            keeper = self._live_keeper()
        install_log(keeper, describe_tables(keeper, self._wanted).values())
        seed_uuid_defaults(keeper)

    def _why_not_copied(self, error: psycopg.Error) -> str:
        text = f"database {self._template} cannot be copied: {self._server.explain(error).rstrip('.')}"
        if isinstance(error, psycopg.errors.ObjectInUse):
            return f"{text}. PostgreSQL copies a database only while nobody else is connected: close those connections"
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return f"{text}. The role needs CREATEDB, and must own the database and its tables"
        return text

    def _connect_outside(self) -> Connection:
        """Not to the template if that can be helped, where it would keep another run from copying it."""
        try:
            return self._server.connect_own("postgres")
        except psycopg.OperationalError:
            return self._server.connect_own(None)

    def _claim(self, connection: Connection) -> None:
        connection.execute("SELECT pg_advisory_lock_shared($1::bigint)", [self._owner])

    def _live_keeper(self) -> Connection:
        """The one connection to the snapshot. It holds the lock, and only it can copy the snapshot."""
        if self._keeper is not None:
            with contextlib.suppress(psycopg.OperationalError):
                self._keeper.execute("SELECT 1")
                return self._keeper
        self._keeper = self._server.connect_own(self._name)
        self._claim(self._keeper)
        return self._keeper

    def copy(self) -> PostgresCopy:
        return self._copy_as(_name_of(self._owner, next(self._numbers)))

    def reset(self, copy: Copy) -> PostgresCopy:
        assert isinstance(copy, PostgresCopy)
        copy.close()
        return self._copy_as(copy.name)

    def adopt(self, copy: Copy) -> None:
        assert isinstance(copy, PostgresCopy)
        with self._server.outages(), self._keeper_in_use, contextlib.closing(self._live_keeper()) as keeper:
            copy.disconnect()
            name = _name_of(self._owner, next(self._numbers))
            keeper.execute(f"CREATE DATABASE {name} TEMPLATE {copy.name}")
            self._name, self._keeper = name, None
            self._live_keeper()  # before the old one lets go of the lock

    def _copy_as(self, name: str) -> PostgresCopy:
        with self._server.outages():
            with self._keeper_in_use:
                self._live_keeper().execute(f"CREATE DATABASE {name} TEMPLATE {self._name}")
            try:
                return PostgresCopy(self._server, name, self._wanted, self._settings, lambda: self._remove(name))
            except BaseException:
                self._remove(name)
                raise

    def _remove(self, name: str) -> None:
        # A failure here must not cost the attempt its grade. What is left goes at exit, or with the next sweep.
        with contextlib.suppress(psycopg.Error), self._keeper_in_use:
            _drop(self._live_keeper(), name)

    def close(self) -> None:
        with contextlib.suppress(psycopg.Error, InputError), self._connect_outside() as outside:
            for name, owner in _made_by_us(outside).items():
                if owner == self._owner:
                    _drop(outside, name)
        if self._keeper is not None and self._keeper_in_use.acquire(blocking=False):
            self._keeper.close()
            self._keeper_in_use.release()


def _name_of(owner: int, number: int) -> str:
    name = f"tracegrade_{owner:014x}_{number}"
    return f"{name}_{digest(name)[:8]}"


def _made_by_us(connection: Connection) -> dict[str, int]:
    """This role's snapshots and copies, with their owners."""
    names = connection.execute("SELECT datname FROM pg_database WHERE pg_get_userbyid(datdba) = current_user")
    found = filter(None, (_NAME.fullmatch(name) for (name,) in names))
    return {each[0]: int(each[1], 16) for each in found if each[0] == _name_of(int(each[1], 16), int(each[2]))}


def _sweep(connection: Connection) -> None:
    databases = _made_by_us(connection)  # first, since an owner takes its lock before it makes any
    locks = "SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks WHERE locktype = 'advisory'"
    alive = {owner for (owner,) in connection.execute(locks)}
    for name, owner in databases.items():
        if owner not in alive:
            with contextlib.suppress(psycopg.Error):
                _drop(connection, name)


def _drop(connection: Connection, name: str) -> None:
    connection.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
