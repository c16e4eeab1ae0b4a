"""One running copy of an app, with its own database and ports. It serves one attempt at a time."""

import asyncio
import contextlib
import functools
import json
import os
import re
import secrets
import socket
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aiohttp import web
from yarl import URL

from .._util.folders import TempFolder
from ..agents.external.contract import Request
from ..agents.external.server import SILENT_LOGGER, refusal
from ..environments.sql.environment import SQLEnvironment
from ..environments.sql.session import without_tool_timeout
from ..environments.sql.shared import SharedCopy
from ..errors import InputError
from .folder import FILES, FolderCopy, PrivateFolder
from .process import AppProcess, CommandProcess, Preloads, PythonProcess

MODEL, TMP, DATABASE_NAME = "model_url", "tmp", "database_name"
PLACEHOLDER = re.compile(r"\{([\w-]+)\}")

Handler = Callable[[str, web.BaseRequest], Awaitable[web.StreamResponse]]
"""Takes the name of the service that was asked, or MODEL, and the request."""

_INHERITED = re.compile(
    r"PATH|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|(DY)?LD_LIBRARY_PATH|SSL_CERT_(FILE|DIR)"
    r"|PYTHON(PATH|HOME|UTF8|DONTWRITEBYTECODE|PYCACHEPREFIX)|NODE_PATH|JAVA_HOME|GEM_(HOME|PATH)"
)
_DEFAULTS = {
    "OPENAI_API_KEY": "set-by-the-proxy",
    "ANTHROPIC_API_KEY": "set-by-the-proxy",
    "OPENAI_BASE_URL": "{model_url}/v1",
    "OPENAI_API_BASE": "{model_url}/v1",
    "ANTHROPIC_BASE_URL": "{model_url}",
    "ANTHROPIC_API_BASE": "{model_url}",
    "ANTHROPIC_API_URL": "{model_url}",
    "AZURE_OPENAI_API_KEY": "set-by-the-proxy",
    "AZURE_OPENAI_ENDPOINT": "{model_url}",
    # Each of these would otherwise reach an outside address unasked.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OTEL_SDK_DISABLED": "true",
    "ANONYMIZED_TELEMETRY": "False",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
}
_STARTUP = Path(__file__).with_name("startup")


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How to start the app."""

    folder: Path
    command: list[str] | None
    python: str
    entry: dict[str, Any]  # for `child.py`
    allow: Sequence[str]
    private: Sequence[str]
    now: float | None
    env: Mapping[str, str]
    database: SQLEnvironment | None
    database_file: Path | None
    files: Path | None
    services: list[str]
    preloads: Preloads = field(default_factory=Preloads)


class Instance:
    """One copy of the app: its process, its database, and ports for the proxy and the services.

    An app reads its settings when it is imported, so these stay the same from attempt to attempt. Making one blocks.
    """

    def __init__(self, launch: Launch) -> None:
        with contextlib.ExitStack() as stack:
            self._folder = TempFolder("app")
            stack.callback(self._folder.remove)
            self._folder_of_app, self._report = launch.folder, self._folder.path / "stopped"
            self.private = PrivateFolder(self._folder.path)
            self.database = SharedCopy(launch.database, launch.now) if launch.database else None
            if self.database:
                stack.callback(self.database.close)
            self.files = FolderCopy(launch.files, self._folder.path / FILES) if launch.files else None
            self._listeners = {
                name: stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
                for name in (MODEL, *launch.services)
            }
            self.token = secrets.token_hex(24)  # since the proxy spends the run's key
            self.process = self._process(launch)
            stack.callback(self.process.close)
            self.private.keep()
            self.close = weakref.finalize(self, stack.pop_all().close)  # at exit too, if an interrupt left it

    @contextlib.asynccontextmanager
    async def serving(self, handler: Handler) -> AsyncIterator[None]:
        loop, servers = asyncio.get_running_loop(), []
        try:
            for name, listener in self._listeners.items():
                _drop_waiting(listener)
                protocol = web.Server(
                    functools.partial(self._handle, handler, name), logger=SILENT_LOGGER, access_log=None
                )
                servers.append((protocol, await loop.create_server(protocol, sock=listener.dup(), backlog=1024)))
            yield
        finally:
            for protocol, server in servers:
                server.close()
                for connection in protocol.connections:
                    connection.force_close()

    async def start(self) -> bool:
        """As `AppProcess.start`."""
        with self._raising_if_stopped():
            is_shared = await self.process.start()
        if is_shared:
            self.private.keep()
        return is_shared

    async def turn(self, request: Request) -> str:
        with self._raising_if_stopped():
            return await self.process.turn(request | {"model_url": self.model_url})

    async def end_attempt(self) -> None:
        with self._raising_if_stopped():
            await self.process.end_attempt()
        self.private.reset()

    @contextlib.contextmanager
    def _raising_if_stopped(self) -> Iterator[None]:
        """Raise if the guard stopped the app inside the block, even where the app caught the error."""
        try:
            yield
        except Exception:
            if not self._report.exists():
                raise
        if self._report.exists():
            action, target = json.loads(self._report.read_text().partition("\n")[0])
            target = target.removeprefix(f"{self._folder_of_app}/")
            advice = (
                f'Add private=["{target}"] to the App to give each attempt its own copy, which is not graded'
                if "SQLite" in action
                else "Point it at {files} or {tmp} with App(env=...)"
                if "file" in action
                else "Point it at a copy or a Service with App(env=...)"
            )
            raise InputError(
                f"the app tried to {action} {target}, and was stopped before it did. {advice}, "
                f'or, if the real one is safe to use, add allow=["{target}"] to the App'
            ) from None

    async def _handle(self, handler: Handler, name: str, request: web.BaseRequest) -> web.StreamResponse:
        """These ports are also the HTTP proxy of the programs that have no guard, and pass nothing on."""
        target = request.raw_path
        if target.startswith("/"):
            return await handler(name, request)
        url = URL(target if "://" in target else f"//{target}")
        if (url.host, url.port) == ("127.0.0.1", self._ports[name]):
            return await handler(name, request)
        with self._report.open("a") as report:
            report.write(json.dumps(["connect to", f"{url.host}:{url.port}"]) + "\n")
        return refusal(403, "The suite does not allow this address.")

    def _process(self, launch: Launch) -> AppProcess:
        self._ports = {name: listener.getsockname()[1] for name, listener in self._listeners.items()}
        values = {name: f"http://127.0.0.1:{port}" for name, port in self._ports.items()}
        guard = self._guard_settings(launch, proxy=values[MODEL])
        values[MODEL] += f"/{self.token}"
        self.model_url = f"{values[MODEL]}/v1"
        values.setdefault(TMP, str(self.private.tmp))
        variables = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        variables |= {"HOME": str(self.private.home), "TMPDIR": str(self.private.tmp)}
        # In Python the guard sees more than a proxy does, but for gRPC.
        variables |= {name: value for name, value in guard["for_children"].items() if launch.command or "NO" in name}
        variables |= {"grpc_proxy": guard["for_children"]["http_proxy"], "no_proxy": variables["NO_PROXY"]}
        if self.files:
            values[FILES] = str(self.files.path)
        if self.database:
            values |= {"database": self.database.address, DATABASE_NAME: self.database.name}
            variables |= self.database.variables
        for name, value in {**_DEFAULTS, **launch.env}.items():
            variables[name] = PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), value)
        variables["TRACEGRADE_GUARD"] = json.dumps(guard)
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_STARTUP), variables.get("PYTHONPATH")]))
        preload = f"--require {json.dumps(str(_STARTUP / 'guard.cjs'), ensure_ascii=False)}"
        variables["NODE_OPTIONS"] = f"{preload} {variables.get('NODE_OPTIONS', '')}".strip()
        if launch.command:
            return CommandProcess(launch.command, variables, launch.folder)
        log = self._folder.path / "output"
        return PythonProcess(launch.python, launch.entry, variables, launch.folder, log, launch.preloads)

    def _guard_settings(self, launch: Launch, proxy: str) -> dict[str, Any]:
        """The settings that `startup` reads. An entry of `allow` such as cache.db may be an address or a path."""
        allowed = list(_addresses_in(launch.allow))
        allowed_paths = [str(launch.folder / Path(entry).expanduser()) for entry in launch.allow]
        places = self.database.places if self.database else []
        own = [self._report, self.private.path, *self.private.linked, *([self.files.path] if self.files else [])]
        originals = [(launch.folder / name).resolve() for name in launch.private]
        copies = {str(original): str(self.private.add_database(original)) for original in originals}
        if self.database and launch.database_file:  # for an app whose code holds the path
            copies[str(launch.database_file)] = self.database.address
        direct = [host for host, _ in allowed if ":" not in host]
        direct = ["127.0.0.1", *["localhost"] * ("127.0.0.1" in direct), *direct]
        proxies = dict.fromkeys(("http_proxy", "https_proxy"), proxy) | {"no_proxy": ",".join(direct)}
        return {
            "addresses": [*(("127.0.0.1", port) for port in self._ports.values()), *(p for p in places if p[1])],
            "allowed_addresses": allowed,
            "paths": [*map(str, own), *allowed_paths, *(path for path, port in places if port is None)],
            "allowed_paths": allowed_paths,
            "database": self.database and self.database.name,
            "files": self.files and str(self.files.path),
            "private": copies,
            "for_children": proxies | {name.upper(): value for name, value in proxies.items()},
            "folder": str(launch.folder),
            "report": str(self._report),
            "now": launch.now,
        }


class Instances:
    """A pool of instances, which grows as needed. An import keeps a core busy, so few start at once."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._idle: list[Instance] = []
        self._starting = 0

    @contextlib.asynccontextmanager
    async def starting(self) -> AsyncIterator[Instance]:
        """An instance for an attempt to start. Once the attempt is over, it goes to `release`, or is closed."""
        while not self._idle and self._starting >= max(1, (os.cpu_count() or 1) - 1):
            await asyncio.sleep(0.02)
        if self._idle:
            yield self._idle.pop()
            return
        self._starting += 1
        try:
            yield await without_tool_timeout(Instance, self._launch)
        finally:
            self._starting -= 1

    def release(self, instance: Instance) -> None:
        self._idle.append(instance)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _drop_waiting(listener: socket.socket) -> None:
    """Discard the connections that an earlier attempt made just before it was ended."""
    listener.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            listener.accept()[0].close()


def _addresses_in(allow: Iterable[str]) -> Iterator[tuple[str, int | None]]:
    for entry in allow:
        if found := re.fullmatch(r"(?:\w+://)?([^/\s]+?)(?::(\d+))?/?", entry):
            yield found[1].strip("[]"), int(found[2]) if found[2] else None
