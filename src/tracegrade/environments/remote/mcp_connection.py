"""ConnectionPool to an MCP server, over stdio or HTTP, through the official client. All of this runs on `MCP_LOOP`."""

import asyncio
import atexit
import contextlib
import logging
import os
import shutil
import ssl
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

import anyio
import httpx2
import pydantic
from mcp import Client, types
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from ..._util.background import MCP_LOOP
from ..._util.processes import ProcessGroup
from ..._util.secrets import scrub
from ..._util.values import brief, shorten
from ...errors import InfrastructureError, ToolError, describe
from .environment import Address, ServerError
from .http import is_outage

_STDERR_READ = 2**16
_STDERR_SHOWN = 600

_MOST_PAGES = 1000
_STOP_SECONDS = 10
_IDLE_SECONDS = 5
_GARBLED = (types.PARSE_ERROR, types.INVALID_REQUEST, types.METHOD_NOT_FOUND)
# How the client words failures of the transport that it gives the same codes as a tool's own errors.
_FROM_THE_TRANSPORT = ("Server returned an error response", "SSE stream")

# Without a handler, the client prints a traceback for each fault that is reported here anyway.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())

_running: set["Connection"] = set()


class StdioTransport:
    """A server that runs as a child process."""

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


class HTTPTransport:
    """A server at a URL."""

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


class Connection:
    """One session of the MCP client."""

    def __init__(self, transport: StdioTransport | HTTPTransport) -> None:
        self.transport = transport
        self.is_sound = True
        loop = asyncio.get_running_loop()
        self._client: asyncio.Future[Client] = loop.create_future()
        self._fault: asyncio.Future[str] = loop.create_future()
        self._stopping = asyncio.Event()
        self._scope = anyio.CancelScope()
        # The client must be entered and left by one task.
        self._holder = asyncio.create_task(self._hold())
        _running.add(self)

    async def wait_until_ready(self, timeout: float) -> None:
        try:
            awaited: list[asyncio.Future[Any]] = [self._client, self._holder]
            await asyncio.wait(awaited, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if not self._client.done():
                problem = self._fault.result() if self._fault.done() else f"did not answer within {timeout:g} seconds"
                raise self._outage(problem)
        except BaseException:
            await self.stop()
            raise

    async def _hold(self) -> None:
        try:
            with self._scope:
                streams = self.transport.streams()
                async with Client(
                    streams, message_handler=self._on_message, validate_tool_results=False, cache=None
                ) as client:
                    self._client.set_result(client)
                    await self._stopping.wait()
        except Exception as error:
            self._fail(_describe(error))
        finally:
            self._fail("was stopped")
            _running.discard(self)

    async def _on_message(self, message: Any) -> None:
        # Many servers print a banner as they start. Later, such a line may be all the answer there will be.
        if isinstance(message, pydantic.ValidationError) and self._client.done():
            line = message.errors()[0]["input"]
            if not isinstance(line, str) or line.strip():
                self._fail(f"sent something that is not MCP: {brief(line, 200)}")

    def _fail(self, problem: str) -> None:
        self.is_sound = False
        if not self._fault.done():
            self._fault.set_result(problem)

    def _outage(self, problem: str) -> InfrastructureError:
        self._fail(problem)
        return InfrastructureError(f"{self.transport.label} {problem}{self.transport.details()}")

    async def stop(self) -> None:
        self.is_sound = False
        self._stopping.set()
        if not self._client.done():
            self._scope.cancel()
        if not (await asyncio.wait([self._holder], timeout=_STOP_SECONDS))[0]:
            self._scope.cancel()
            await asyncio.wait([self._holder], timeout=_STOP_SECONDS)

    async def list_tools(self, timeout: float) -> list[types.Tool]:
        tools, cursor = [], None
        try:
            async with asyncio.timeout(timeout):
                for _ in range(_MOST_PAGES):
                    page = await self._client.result().list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        return tools
        except TimeoutError:
            raise self._outage(f"did not list its tools within {timeout:g} seconds") from None
        except Exception as error:
            raise self._outage(_describe(error)) from None
        raise self._outage(f"has not listed all its tools after {_MOST_PAGES} pages")

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        if self._fault.done():
            raise self._outage(self._fault.result())
        request = asyncio.create_task(self._client.result().call_tool(name, arguments))
        request.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            awaited: list[asyncio.Future[Any]] = [request, self._fault]
            await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        finally:
            request.cancel()
        if self._fault.done():
            raise self._outage(self._fault.result())
        try:
            return request.result()
        except MCPError as error:
            if self.transport.is_refusing() or _is_outage(error):
                raise self._outage(_describe(error)) from None
            raise (ServerError if error.code == types.INTERNAL_ERROR else ToolError)(error.message) from None
        except Exception as error:
            raise self._outage(_describe(error)) from None


def _is_outage(error: MCPError) -> bool:
    is_lost = isinstance(error, ConnectionClosedError | SessionNotFoundError)
    return is_lost or error.code in _GARBLED or error.message.startswith(_FROM_THE_TRANSPORT)


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError):
        return f"cannot be reached: {describe(error.__cause__)}" if error.__cause__ else "closed the connection"
    if isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        return f"sent something that is not MCP: {'.'.join(map(str, first['loc']))}: {first['msg']}"
    return (
        f"failed: {shorten(str(error) if isinstance(error, MCPError | InfrastructureError) else describe(error), 300)}"
    )


class ConnectionPool:
    """Gives each session a connection. With `reuse`, a healthy one waits a moment for the next session."""

    def __init__(self, transport: Callable[[], StdioTransport | HTTPTransport], timeout: float, *, reuse: bool) -> None:
        self._transport, self._timeout, self._reuse = transport, timeout, reuse
        self._idle: Connection | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._retiring: asyncio.Task[None] | None = None

    async def take(self) -> Connection:
        if self._idle and self._idle.is_sound and self._timer:
            self._timer.cancel()
            connection, self._idle = self._idle, None
            return connection
        await self.close()
        connection = Connection(self._transport())
        await connection.wait_until_ready(self._timeout)
        return connection

    async def give_back(self, connection: Connection, *, is_busy: bool = False) -> None:
        if self._reuse and connection.is_sound and not is_busy and self._idle is None:
            self._idle, self._timer = connection, asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire)
        else:
            await connection.stop()

    async def close(self) -> None:
        self._retire()
        if self._retiring:
            await asyncio.wait([self._retiring])

    def _retire(self) -> None:
        if self._idle and self._timer:
            self._timer.cancel()
            self._retiring, self._idle = asyncio.create_task(self._idle.stop()), None


async def _stop_all() -> None:
    await asyncio.gather(*(connection.stop() for connection in list(_running)))


@atexit.register
def _stop_at_exit() -> None:
    if _running:
        MCP_LOOP.submit(_stop_all()).result()
