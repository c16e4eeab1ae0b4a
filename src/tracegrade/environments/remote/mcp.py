"""An existing MCP server as an environment."""

import functools
import importlib.util
import itertools
import json
import os
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from ..._util.background import MCP_LOOP
from ..._util.secrets import is_secret_name, remember, remember_settings
from ..._util.values import digest
from ...errors import InfrastructureError, InputError, ToolError
from ...trace import ToolKind
from ..base import Reply
from .catalog import RemoteTool, ToolOptions, chosen, tool_names, tools_from
from .environment import Address, Handle, Hook, RemoteEnvironment, ServerLink, text_mapping

if TYPE_CHECKING:
    from mcp import types

    from .mcp_connection import Connection, ConnectionPool

Command = str | Sequence[str | os.PathLike[str]]

_KIND_BY_HINT: dict[bool | None, ToolKind] = {True: "read", False: "write"}


class MCPEnvironment(RemoteEnvironment):
    """The tools of an MCP server, over stdio or streamable HTTP. They are listed when this is made.

    Args:
        server: a URL, or a command. In a command and in `env`, `{scratch}` stands for the process's private folder.
        reset: `reset(server)` puts the backend in its start state. As `reset(server, state)` it is also given a
            task's own start state, or None for the usual one. Only an isolated server can do without.
        read_state: `read_state(server)` returns the backend's state as JSON data.
        include: names or patterns of the tools that the agent gets; by default all.
        exclude: those that it does not get. Hooks can call them all the same.
        tool_options: by tool, its `kind`, `free_text` and `unordered`.
        headers: sent to a URL. Their values are kept out of run files.
        env: a command's environment variables, besides basic ones such as PATH and HOME.
        cwd: where a command runs; by default the folder of the calling file.
        replayable: True if references, `explain`, `fork` and `audit` may reset the backend and call its tools.
        isolated: True if processes of the command share no state. Each attempt then gets its own.
        timeout: seconds for the server to start, and for each hook.
    """

    def __init__(
        self,
        server: Command,
        *,
        reset: Hook | None = None,
        read_state: Hook,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        tool_options: ToolOptions | None = None,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        replayable: bool = False,
        isolated: bool = False,
        timeout: float = 60,
    ) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise InputError("MCPEnvironment needs the mcp extra: run pip install '.[mcp]' in a clone of tracegrade")
        from .mcp_connection import ConnectionPool, HTTPTransport, StdioTransport

        if isinstance(server, str) and "://" in server.partition(" ")[0]:
            if isolated or env or cwd:
                raise InputError("isolated, env and cwd are for a server that is given as a command, not a URL")
            address = Address(server, headers)
            secrets, identity, reuse = address.secrets, {"url": address.shown}, False
            transport: Any = functools.partial(HTTPTransport, address)
        else:
            if headers:
                raise InputError("headers are for a server that is given as a URL; a command takes env=")
            command, variables = _words(server), text_mapping("env", env)
            folder = (Path(sys._getframe(1).f_globals.get("__file__") or "").parent / (cwd or "")).resolve()
            if not folder.is_dir():
                raise InputError(f"cwd: there is no folder {folder}")
            secrets, identity, reuse = _credentials(command, variables), {"command": digest(command)}, not isolated
            remember(secrets)
            remember_settings(variables, command)
            transport = functools.partial(StdioTransport, command, variables, folder)
        super().__init__(
            reset=reset,
            read_state=read_state,
            replayable=replayable,
            isolated=isolated,
            timeout=timeout,
            secrets=secrets,
            identity=identity,
        )
        self._connections = ConnectionPool(transport, timeout, reuse=reuse)
        try:
            listed = MCP_LOOP.submit(self._list_tools()).result()
        except InfrastructureError as error:
            raise self._cannot_start(error) from None
        by_name = dict(zip(tool_names(tool.name for tool in listed), listed, strict=True))
        self._names_on_server = {name: tool.name for name, tool in by_name.items()}
        self.tools = tools_from(
            (_remote_tool(name, by_name[name]) for name in chosen(by_name, include, exclude)), tool_options
        )

    def close(self) -> None:
        """Stop the server's process now, and not after a few idle seconds. It starts again if it is needed."""
        MCP_LOOP.submit(self._connections.close()).result()

    async def _list_tools(self) -> list["types.Tool"]:
        connection = await self._connections.take()
        try:
            return await connection.list_tools(self._timeout)
        finally:
            await self._connections.give_back(connection)

    async def _connect(self) -> "_MCPLink":
        return _MCPLink(self._connections, await MCP_LOOP.run(self._connections.take()), self._names_on_server)


class _MCPLink(ServerLink):
    def __init__(self, connections: "ConnectionPool", connection: "Connection", names: Mapping[str, str]) -> None:
        self._connections, self.connection, self._names = connections, connection, names
        self._unanswered = 0

    async def result_of(self, tool: str, arguments: dict[str, Any]) -> "types.CallToolResult":
        self._unanswered += 1  # stays up if the wait is cancelled, since the server may still be at work
        try:
            result = await MCP_LOOP.run(self.connection.call(self._names.get(tool, tool), arguments))
        except Exception:
            self._unanswered -= 1
            raise
        self._unanswered -= 1
        if result.is_error:
            raise ToolError(_text_of(result) or "The tool failed.")
        return result

    async def call(self, tool: str, arguments: dict[str, Any]) -> Reply:
        text = _text_of(await self.result_of(tool, arguments))
        return Reply(text, [], _container_in(text) is not None)

    def handle(self) -> "MCPHandle":
        return MCPHandle(self)

    async def close(self) -> None:
        await MCP_LOOP.run(self._connections.give_back(self.connection, is_busy=self._unanswered > 0))


class MCPHandle(Handle):
    """The `server` of a hook.

    Attributes:
        scratch: the private folder of a command's process; None for a URL.
    """

    def __init__(self, link: _MCPLink) -> None:
        super().__init__()
        self._link = link
        self.scratch = link.connection.transport.scratch

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """Call any tool, unrecorded. Gives the JSON in its text, or else its structured content, or else its text."""
        return self._run(self._value_of(tool, arguments))

    async def _value_of(self, tool: str, arguments: dict[str, Any]) -> Any:
        result = await self._link.result_of(tool, arguments)
        text = "\n".join(map(_block_text, result.content))
        return next(each for each in (_container_in(text), result.structured_content, text) if each is not None)


def _remote_tool(name: str, tool: "types.Tool") -> RemoteTool:
    hint = tool.annotations.read_only_hint if tool.annotations else None
    return RemoteTool(name, tool.description or "", tool.input_schema, _KIND_BY_HINT.get(hint))


def _text_of(result: "types.CallToolResult") -> str:
    """The result's blocks, and then its structured content unless they hold it already."""
    texts = list(map(_block_text, result.content))
    if result.structured_content is not None and not _is_repeated(result.structured_content, result.content, texts):
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(texts)


def _block_text(block: "types.ContentBlock") -> str:
    if block.type == "resource_link":
        names = ", ".join(dict.fromkeys(filter(None, [block.name, block.title])))
        return f"[{names}]({block.uri})" + (f": {block.description}" if block.description else "")
    if block.type == "resource":
        return getattr(block.resource, "text", f"[{block.resource.uri}]")
    return block.text if block.type == "text" else f"[{block.type}]"


def _is_repeated(structured: Any, blocks: Sequence["types.ContentBlock"], texts: list[str]) -> bool:
    """Servers repeat it as JSON text. They wrap what is no object, and give each item of a list its own block."""
    values = list(map(_value_in, texts))
    if structured in values:
        return True
    if not (texts and isinstance(structured, dict) and list(structured) in (["result"], ["content"])):
        return False
    (inner,) = structured.values()
    if inner in (*texts, *values, texts, values):
        return True
    kinds = [item.get("type") if isinstance(item, dict) else None for item in inner] if isinstance(inner, list) else []
    return kinds == [block.type for block in blocks]  # a copy of the blocks themselves, with any image's bytes


def _value_in(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _container_in(text: str) -> Any:
    return value if isinstance(value := _value_in(text), dict | list) else None


def _words(command: Command) -> list[str]:
    try:
        words = shlex.split(command, posix=os.name == "posix") if isinstance(command, str) else list(command)
        if words:
            return [os.fspath(word) for word in words]
    except (TypeError, ValueError):
        pass
    raise InputError("the server must be a URL, or a command such as ['python', 'server.py']")


def _credentials(command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Values that are named like credentials, and passwords in URLs. Other values may well be data."""
    named = [*env.items(), *(word.partition("=")[::2] for word in command)]
    named += [pair for pair in itertools.pairwise(command) if pair[0].startswith("-")]
    found = [value for name, value in named if is_secret_name(name)]
    for text in (*command, *(value for _, value in named)):
        try:
            found.append(urlsplit(text).password or "")
        except ValueError:
            continue
    return list(filter(None, found))
