"""The two ways to an MCP server: a process of our own, or a URL."""

import contextlib
import os
import shutil
import ssl
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from ..._util.processes import ProcessGroup
from ..._util.secrets import scrub
from ...errors import InfrastructureError
from .address import Address
from .http import is_outage

_STDERR_READ = 2**16
_STDERR_SHOWN = 600


class Process:
    def __init__(self, command: Sequence[str], env: dict[str, str], cwd: Path) -> None:
        self.label = f"the MCP server ({Path(command[0]).name})"
        self.scratch: Path | None = None
        self._command, self._env, self._cwd = command, env, cwd
        self._log: Path | None = None
        self._last_words = ""

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        # Not a TemporaryDirectory: at exit, that would go, and the process id with it, before the server is stopped.
        folder = Path(tempfile.mkdtemp(prefix="tracegrade-mcp-"))
        self.scratch, self._log = folder / "scratch", folder / "stderr"
        group = ProcessGroup()
        try:
            self.scratch.mkdir()
            with self._log.open("a") as log:
                async with stdio_client(self._parameters(folder / "pid", group), log) as streams:
                    yield streams
        finally:
            with contextlib.suppress(OSError, ValueError):
                group.started(int((folder / "pid").read_text()))
            group.end(with_strays=False)
            self._last_words, self._log = self.details(), None
            shutil.rmtree(folder, ignore_errors=True)

    def _parameters(self, pid_file: Path, group: ProcessGroup) -> StdioServerParameters:
        scratch = str(self.scratch)
        command = [word.replace("{scratch}", scratch) for word in self._command]
        env = {name: value.replace("{scratch}", scratch) for name, value in self._env.items()}
        program = str(self._cwd / command[0]) if os.sep in command[0] else command[0]
        if shutil.which(program, path=env.get("PATH")) is None:
            raise InfrastructureError(f"there is no program {command[0]!r}")
        if sys.platform != "win32":
            # The client hides the process id, and leaves the children of a server that exits by itself running.
            command = ["/bin/sh", "-c", 'echo $$ > "$0" && exec "$@"', str(pid_file), *command]
        env |= {"TRACEGRADE_SCRATCH": scratch, **group.variables}
        return StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=self._cwd)

    def details(self) -> str:
        if self._log is None:
            return self._last_words
        with self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _STDERR_READ))
            text = " ".join(scrub(log.read(_STDERR_READ).decode(errors="replace")).split())
        return text and f"; its stderr ends: {text[-_STDERR_SHOWN:]}"

    def is_refusing(self) -> bool:
        return False


class Endpoint:
    scratch = None

    def __init__(self, address: Address) -> None:
        self.label = f"the MCP server at {address.shown}"
        self._address = address
        self._status = 200  # of the latest request; the client turns it into an error that does not name it

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        is_secure = self._address.shown.startswith("https:")
        async with (
            httpx2.AsyncClient(
                headers=self._address.headers,
                timeout=None,
                trust_env=False,
                # Loading the system's certificates is slow, and plain HTTP has no use for them.
                verify=ssl.create_default_context() if is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                event_hooks={"response": [self._note_status]},
            ) as http,
            streamable_http_client(
                self._address.url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code

    def details(self) -> str:
        return f" (HTTP {self._status})" if self._status >= 300 else ""

    def is_refusing(self) -> bool:
        return is_outage(self._status)
