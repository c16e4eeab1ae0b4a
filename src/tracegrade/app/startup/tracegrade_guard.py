"""Ends a Python process of the app before it reaches an address, or changes a file, that the suite does not name.

It catches an app's mistakes, such as a production URL left as a default. It is no sandbox for hostile code.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import io
import ipaddress
import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote

_LOG_OR_CACHE = re.compile(r"(^|/)(logs?|__pycache__)(/|$)|\.log(\.[\w-]+)?$|\.pyc(\.\d+)?$")
_DEVICE = re.compile(r"/(dev|proc)/")
_DOTENV = re.compile(r"(^|/)\.env(\.(?!py$)[\w.-]+)?$|\.env$")
_OTHER_DATABASE = re.compile(r"\s*(?:ATTACH\s+(?:DATABASE\s+)?|VACUUM\s[^']*)(['\"])(.+?)\1", re.IGNORECASE)
_LOOPBACK = ("localhost", "::1", "0.0.0.0", "")
_QUERY = re.compile(r"\s*(SELECT|WITH)\b(?!.*\bsqlite_)(?=.*\bFROM\b)", re.IGNORECASE | re.DOTALL)

SEEN: set[str] = set()  # "read" once this process may have read the state


class Guard:
    """`settings` are written by `Instance`. What it stops goes to a file, so the app cannot swallow the error."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._allowed = {(_host(host), port) for host, port in settings["allowed_addresses"]}
        self._own = {(_host(host), port) for host, port in settings["addresses"]}
        self._paths = [Path(path).resolve() for path in settings["paths"]]
        self._folder = Path(settings["folder"]).resolve()

    def install(self) -> None:
        checks: dict[str, Callable[..., None]] = {
            "socket.getaddrinfo": self._check_lookup,
            "socket.gethostbyname": self._check_lookup,
            "socket.gethostbyaddr": lambda host: self._check_lookup(host, is_reverse=True),
            "socket.getnameinfo": lambda address: self._check_lookup(address[0], is_reverse=True),
            "socket.connect": self._check_connection,
            "socket.sendto": self._check_connection,
            "socket.sendmsg": self._check_connection,
            "sqlite3.connect": self._check_sqlite,
            "open": self._check_open,
            "os.truncate": lambda path, _: self._check_change("write", path),
            "os.remove": functools.partial(self._check_name, "delete"),
            "os.rmdir": functools.partial(self._check_name, "delete"),
            "shutil.rmtree": functools.partial(self._check_name, "delete"),
            "os.rename": self._check_rename,
        }

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in checks:
                checks[event](*arguments)

        sys.addaudithook(audit)
        _replace(socket, "getaddrinfo", self._getaddrinfo)
        for name in ("connect", "connect_ex"):
            _replace(socket.socket, name, self._connect)
        _replace(subprocess.Popen, "__init__", self._popen)
        _replace(io, "open", self._open)
        _replace(Path, "open", self._open)  # which, before Python 3.11, goes round io.open
        vars(builtins)["open"] = io.open
        # Native code raises no audit events, so these libraries are checked where Python enters them.
        patches: dict[str, Callable[[Any], object]] = {
            "sqlite3.dbapi2": lambda module: _replace(module, "connect", self._connect_sqlite),
            "psycopg.connection": lambda module: self._patch_psycopg(module.Connection),
            "psycopg.connection_async": lambda module: self._patch_psycopg(module.AsyncConnection),
            "psycopg2": lambda module: _replace(module, "_connect", self._connect_psycopg2),
            "asyncpg.connect_utils": lambda module: _replace(module, "_connect_addr", self._connect_asyncpg),
            "uvloop": lambda module: setattr(module, "Loop", importlib.import_module("asyncio").SelectorEventLoop),
        }
        for name in patches.keys() & sys.modules.keys():
            patches.pop(name)(sys.modules[name])
        if "sqlite3" in sys.modules:
            vars(sys.modules["sqlite3"])["connect"] = sys.modules["sqlite3.dbapi2"].connect
        sys.meta_path.insert(0, _PatchOnImport(patches))

    def _stop(self, action: str, target: str) -> NoReturn:
        with Path(self._settings["report"]).open("a") as report:
            report.write(json.dumps([action, target]) + "\n")
        os._exit(1)

    # Addresses

    def _check_lookup(self, host: Any, port: Any = None, *_: Any, is_reverse: bool = False) -> None:
        name = _host(host)
        if name in ("127.0.0.1", "::", socket.gethostname().lower()) or (_is_number(name) and not is_reverse):
            return
        if all(name != known for known, _ in self._allowed | self._own):
            self._stop("connect to", _address(name, port))

    def _check_connection(self, _: Any, address: Any) -> None:
        SEEN.add("read")
        if isinstance(address, tuple):
            if not (_is_among(self._allowed, *address[:2]) or _is_among(self._own, *address[:2])):
                self._stop("connect to", _address(_host(address[0]), address[1]))
        elif address is not None and not self._is_named(path := os.fsdecode(address).replace("\0", "@")):
            self._stop("connect to", path)

    def _getaddrinfo(self, real: Any, host: Any, *args: Any, **kwargs: Any) -> Any:
        found = real(host, *args, **kwargs)
        for known in (self._allowed, self._own):
            known |= {(_host(each[4][0]), port) for name, port in list(known) if name == _host(host) for each in found}
        return found

    def _connect(self, real: Any, connection: socket.socket, address: Any) -> Any:
        self._check_connection(connection, address)  # the audit event comes only after the name is looked up
        return real(connection, address)

    def _popen(self, real: Any, *args: Any, **kwargs: Any) -> None:
        """A child is guarded even if it is given an environment of its own, as an MCP server is."""
        variables = {**(os.environ if kwargs.get("env") is None else kwargs["env"]), **self._settings["for_children"]}
        variables["TRACEGRADE_GUARD"] = json.dumps(self._settings)
        here = Path(__file__).parent
        for name, first, separator in (
            ("PYTHONPATH", str(here), os.pathsep),
            ("NODE_OPTIONS", f"--require {json.dumps(str(here / 'guard.cjs'), ensure_ascii=False)}", " "),
        ):
            if not variables.get(name, "").startswith(first):
                variables[name] = separator.join(filter(None, [first, variables.get(name)]))
        real(*args, **{**kwargs, "env": variables})

    # PostgreSQL, where the server that holds the copy holds the original too

    def _check_postgres(self, host: str, port: int, database: str) -> None:
        SEEN.add("read")
        if host.startswith("/"):
            is_allowed, is_own = self._is_named(host, "allowed_paths"), self._is_named(host)
        else:
            is_allowed, is_own = _is_among(self._allowed, host, port), _is_among(self._own, host, port)
        if not (is_allowed or (is_own and database == self._settings["database"])):
            self._stop(f"connect to the database {database} at", host if host.startswith("/") else _address(host, port))

    def _check_libpq(self, given: Mapping[str, Any]) -> None:
        def setting(name: str, variable: str) -> str:
            return str(given.get(name) or os.environ.get(variable, ""))

        database = setting("dbname", "PGDATABASE") or setting("user", "PGUSER")
        if service := setting("service", "PGSERVICE"):
            self._stop("connect to the PostgreSQL service", service)
        hosts, ports = setting("hostaddr", "PGHOSTADDR") or setting("host", "PGHOST"), setting("port", "PGPORT")
        for host, port in _paired(hosts.split(","), ports.split(",")):
            self._check_postgres(host or "/var/run/postgresql", int(port or 5432), database)

    def _patch_psycopg(self, kind: Any) -> None:
        real = kind.connect.__func__

        def connect(cls: Any, /, conninfo: str = "", **kwargs: Any) -> Any:
            self._check_libpq({**sys.modules["psycopg.conninfo"].conninfo_to_dict(conninfo), **kwargs})
            return real(cls, conninfo, **kwargs)

        functools.update_wrapper(connect, real)
        kind.connect = classmethod(connect)

    def _connect_psycopg2(self, real: Any, dsn: str, *args: Any, **kwargs: Any) -> Any:
        self._check_libpq(sys.modules["psycopg2.extensions"].parse_dsn(dsn))
        return real(dsn, *args, **kwargs)

    def _connect_asyncpg(self, real: Any, *, addr: Any, params: Any, **kwargs: Any) -> Any:
        host, port = (str(Path(addr).parent), 0) if isinstance(addr, str) else addr
        self._check_postgres(host, port, params.database)
        return real(addr=addr, params=params, **kwargs)

    # Files

    def _is_named(self, path: str | Path, among: str = "") -> bool:
        paths = [Path(each).resolve() for each in self._settings[among]] if among else self._paths
        return any(map(Path(path).resolve().is_relative_to, paths))

    def _check_sqlite(self, name: Any) -> None:
        path, options = _split_sqlite_name(name)
        is_harmless = path in ("", ":memory:") or {"mode=ro", "mode=memory", "immutable=1"} & set(options.split("&"))
        if not (is_harmless or self._is_named(path)):
            self._stop("open the SQLite file", str(Path(path).resolve()))

    def _connect_sqlite(self, real: Any, database: Any, *args: Any, **kwargs: Any) -> Any:
        path, options = _split_sqlite_name(database)
        if copy := self._settings["private"].get(str(Path(path).resolve())):
            database = f"{Path(copy).as_uri()}?{options}" if options else copy
        connection = real(database, *args, **kwargs)
        connection.set_trace_callback(self._check_statement)
        return connection

    def _check_statement(self, sql: str) -> None:
        if not SEEN and _QUERY.match(sql):
            SEEN.add("read")
        if found := _OTHER_DATABASE.match(sql):
            self._check_sqlite(found[2])

    def _check_open(self, name: Any, _: Any, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._check_change("write", name)
        elif (files := self._settings["files"]) and str(name).startswith(files):
            SEEN.add("read")

    def _check_change(self, action: str, name: Any, *, follows_link: bool = True) -> None:
        if isinstance(name, int) or _DEVICE.match(os.path.normpath(given := Path(os.fsdecode(name)).absolute())):
            return
        path = given.resolve() if follows_link or given.name == ".." else given.parent.resolve() / given.name
        within = path.relative_to(self._folder) if path.is_relative_to(self._folder) else Path(*path.parts[-2:])
        is_named = any(map(path.is_relative_to, self._paths))
        if not (is_named or _LOG_OR_CACHE.search(within.as_posix()) or "-packages/" in str(path)):
            self._stop(f"{action} the file", str(path))

    def _check_name(self, action: str, name: Any, folder: int | None = None) -> None:
        """For what changes a name in a folder, and not the file that it may link to."""
        if folder in (None, -1) and os.path.lexists(name):  # else within a tree that was checked as a whole
            self._check_change(action, name, follows_link=False)

    def _check_rename(self, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
        self._check_name("move", source, source_folder)
        if target_folder in (None, -1):
            self._check_change("write", target, follows_link=False)

    def _open(self, real: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        """A .env file reads as empty, whichever library loads it: it holds production's URLs and keys."""
        if not isinstance(file, int) and mode in ("r", "rt", "rb") and _DOTENV.search(path := os.fsdecode(file)):
            file = file if self._is_named(path) or not Path(path).is_file() else Path(os.devnull)
        return real(file, mode, *args, **kwargs)


class _PatchOnImport:
    def __init__(self, patches: Mapping[str, Callable[[Any], object]]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._patches:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec: Any = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)

        def run_and_patch(real: Any, module: Any) -> None:
            real(module)
            if module.__name__ == name:
                self._patches[name](module)

        if spec and spec.loader:
            _replace(spec.loader, "exec_module", run_and_patch)
        return spec


def _replace(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` takes the real function, and then its arguments."""
    real = getattr(owner, name)
    if isinstance(owner, type):
        setattr(owner, name, functools.wraps(real)(lambda *args, **kwargs: wrapper(real, *args, **kwargs)))
    else:  # a partial, like a built-in, does not become a method when a class keeps it
        setattr(owner, name, functools.update_wrapper(functools.partial(wrapper, real), real))


def _host(given: Any) -> str:
    name = os.fsdecode(given or "").lower() if not isinstance(given, int) else str(given)
    return "127.0.0.1" if name in _LOOPBACK else name


def _address(host: str, port: Any) -> str:
    return f"{f'[{host}]' if ':' in host else host}:{port}" if str(port).isdigit() and int(port) else host


def _is_among(known: set[tuple[str, int | None]], host: Any, port: int) -> bool:
    return bool(known & {(_host(host), port), (_host(host), None)})


def _is_number(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


def _paired(hosts: list[str], ports: list[str]) -> Iterator[tuple[str, str]]:
    return ((host, ports[min(at, len(ports) - 1)]) for at, host in enumerate(hosts))


def _split_sqlite_name(name: Any) -> tuple[str, str]:
    path = os.fsdecode(name)
    if not path.startswith("file:"):
        return path, ""
    path, _, options = path[5:].partition("?")
    return unquote(re.sub(r"^//(localhost)?(?=/)", "", path)), options
