"""One running copy of an app, with its own database and ports. It serves one attempt at a time."""

import asyncio
import contextlib
import functools
import os
import re
import secrets
import shutil
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aiohttp import web

from ..agents.external.server import UNHEARD
from ..environments.sql.environment import SQLEnvironment
from ..environments.sql.folders import OwnedFolder
from ..environments.sql.session import patiently
from ..environments.sql.shared import SharedCopy
from .folder import FILES, FolderCopy
from .process import AppProcess, CommandProcess, PythonProcess

MODEL = "model_url"
PLACEHOLDER = re.compile(r"\{([\w-]+)\}")

Handler = Callable[[str, web.BaseRequest], Awaitable[web.StreamResponse]]
"""Takes the name of the service that was asked, or MODEL, and the request."""

_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|(DY)?LD_LIBRARY_PATH|SSL_CERT_(FILE|DIR)"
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
    "NO_PROXY": "127.0.0.1",
    # Each of these would otherwise reach an outside address, or read production's credentials, unasked.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OTEL_SDK_DISABLED": "true",
    "PYTHON_DOTENV_DISABLED": "1",
}


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How to start the app."""

    folder: Path
    command: list[str] | None
    python: str
    settings: dict[str, Any]  # for `child.py`
    env: Mapping[str, str]
    database: SQLEnvironment | None
    files: Path | None
    services: list[str]
    warm: dict[str, None] = field(default_factory=dict)


class Instance:
    """An app reads its settings when it is imported, so these stay the same from attempt to attempt. It blocks."""

    def __init__(self, launch: Launch) -> None:
        with contextlib.ExitStack() as stack:
            self._folder = OwnedFolder()
            stack.callback(self._folder.remove)
            self._scratch = self._folder.path / "tmp"
            self._scratch.mkdir()
            self._kept: set[Path] = set()
            self.database = SharedCopy(launch.database) if launch.database else None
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
            self.close = stack.pop_all().close

    @contextlib.asynccontextmanager
    async def serving(self, handler: Handler) -> AsyncIterator[None]:
        loop, servers = asyncio.get_running_loop(), []
        try:
            for name, listener in self._listeners.items():
                _drop_waiting(listener)
                protocol = web.Server(functools.partial(handler, name), logger=UNHEARD, access_log=None)
                servers.append((protocol, await loop.create_server(protocol, sock=listener.dup(), backlog=1024)))
            yield
        finally:
            for protocol, server in servers:
                server.close()
                for connection in protocol.connections:
                    connection.force_close()

    def keep_files(self) -> None:
        """The temporary files that are there now were made by the app's import, and later attempts need them."""
        self._kept = set(self._scratch.iterdir())

    async def end_attempt(self) -> None:
        await self.process.end_attempt()
        for path in set(self._scratch.iterdir()) - self._kept:
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() and not path.is_symlink() else path.unlink()

    def _process(self, launch: Launch) -> AppProcess:
        ports = {name: listener.getsockname()[1] for name, listener in self._listeners.items()}
        values = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
        values[MODEL] += f"/{self.token}"
        self.model_url = f"{values[MODEL]}/v1"
        addresses = [*launch.settings["addresses"], *(("127.0.0.1", port) for port in ports.values())]
        paths = [*launch.settings["paths"], str(self._scratch)]
        if self.files:
            values[FILES] = str(self.files.path)
            paths.append(values[FILES])
        if self.database:
            values["database"] = self.database.address
            for host, port in self.database.places:
                paths.append(host) if port is None else addresses.append((host, port))
        variables = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        variables["TMPDIR"] = str(self._scratch)
        for name, value in {**_DEFAULTS, **launch.env}.items():
            variables[name] = PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), value)
        if launch.command:
            return CommandProcess(launch.command, variables, launch.folder)
        settings = launch.settings | {"addresses": addresses, "paths": paths}
        log = self._folder.path / "output"
        return PythonProcess(launch.python, settings, variables, launch.folder, log, launch.warm)


class Instances:
    """Idle instances, and new ones as they are needed. An import keeps a core busy, so few start at once."""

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
            yield await patiently(Instance, self._launch)
        finally:
            self._starting -= 1

    def release(self, instance: Instance) -> None:
        self._idle.append(instance)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _drop_waiting(listener: socket.socket) -> None:
    """Connections that an earlier attempt made just before it was ended."""
    listener.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            listener.accept()[0].close()


def split_allowed(allow: Iterable[str], folder: Path) -> dict[str, list[Any]]:
    """The `addresses` and `paths` for the guard in `child.py`. An entry such as cache.db may be either."""
    addresses: list[tuple[str, int | None]] = []
    for entry in allow:
        if found := re.fullmatch(r"(?:\w+://)?([^/\s]+?)(?::(\d+))?/?", entry):
            addresses.append((found[1].strip("[]"), int(found[2]) if found[2] else None))
    return {"addresses": addresses, "paths": [str(folder / entry) for entry in allow]}
