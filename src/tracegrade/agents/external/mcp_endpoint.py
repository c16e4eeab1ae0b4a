"""A task's tools over MCP's Streamable HTTP: no sessions, and each request is answered with one JSON document.

Clients of the 2026 revision name their version in every request. Earlier ones shake hands first.
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any

from aiohttp import web

from ..._util.json_text import decode, encode
from ...environments.tools import Tool
from ...trace import Call
from ..toolbox import as_call

SERVER_NAME = "tracegrade"

_HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATELESS_VERSIONS = ("2026-07-28",)
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_SERVER_KEY = "io.modelcontextprotocol/serverInfo"
_CAPABILITIES: dict[str, Any] = {"tools": {}}
_NOT_CACHED = {"cacheScope": "private", "ttlMs": 0}

_PARSE_ERROR, _INVALID_REQUEST, _NO_SUCH_METHOD, _INVALID_PARAMS = -32700, -32600, -32601, -32602
_UNSUPPORTED_VERSION = -32022

Json = dict[str, Any]


class McpEndpoint:
    """Answers the MCP requests of one attempt."""

    def __init__(self, tools: Mapping[str, Tool], run: Callable[[Call], Awaitable[None]]) -> None:
        """`run` fills in a call's result and error."""
        self._tools, self._run = tools, run

    async def respond(self, method: str, body: bytes) -> web.Response:
        if method != "POST":  # there is no stream of notifications to open, and no session to delete
            return web.Response(status=405, headers={"Allow": "POST"})
        given = decode(body)
        answer: Json | list[Json] | None
        if given is None:
            status, answer = 400, _error(None, _PARSE_ERROR, "The body is not JSON.")
        elif isinstance(given, list) and given:  # a batch, which the revision of March 2025 allows
            status, answer = 200, [each for _, each in await asyncio.gather(*map(self._answer, given)) if each]
        else:
            status, answer = await self._answer(given)
        if not answer:
            return web.Response(status=202)
        return web.Response(status=status, body=encode(answer), content_type="application/json")

    async def _answer(self, message: Any) -> tuple[int, Json | None]:
        if not isinstance(message, dict) or not isinstance(method := message.get("method"), str):
            return 400, _error(None, _INVALID_REQUEST, "This is not a JSON-RPC request.")
        if "id" not in message:
            return 202, None
        id, params = message["id"], message.get("params") or {}
        if not isinstance(params, dict) or (method == "tools/call" and not isinstance(params.get("name"), str)):
            return 400, _error(id, _INVALID_PARAMS, "params must be an object, which for a call names the tool.")
        wanted = meta.get(_VERSION_KEY) if isinstance(meta := params.get("_meta"), dict) else None
        if wanted is not None and wanted not in _STATELESS_VERSIONS:
            versions = {"supported": [*_STATELESS_VERSIONS, *_HANDSHAKE_VERSIONS], "requested": wanted}
            return 400, _error(id, _UNSUPPORTED_VERSION, "Unsupported protocol version.", data=versions)
        result = await self._result(method, params)
        if result is None:
            # To a client that shook hands, 404 would mean that its session is over.
            return 404 if wanted else 200, _error(id, _NO_SUCH_METHOD, f"There is no method {method}.")
        if wanted:
            result |= {"resultType": "complete", "_meta": {_SERVER_KEY: _server_info()}}
            result |= _NOT_CACHED if method in ("server/discover", "tools/list") else {}
        return 200, {"jsonrpc": "2.0", "id": id, "result": result}

    async def _result(self, method: str, params: Json) -> Json | None:
        match method:
            case "initialize":
                requested = params.get("protocolVersion")
                agreed = requested if requested in _HANDSHAKE_VERSIONS else _HANDSHAKE_VERSIONS[-1]
                return {"protocolVersion": agreed, "capabilities": _CAPABILITIES, "serverInfo": _server_info()}
            case "server/discover":
                return {"supportedVersions": _STATELESS_VERSIONS, "capabilities": _CAPABILITIES}
            case "ping":
                return {}
            case "tools/list":
                return {"tools": list(map(_listed, self._tools.values()))}
            case "tools/call":
                call = as_call(params["name"], params.get("arguments"))
                await self._run(call)
                return {"content": [{"type": "text", "text": call.result}], "isError": call.error is not None}
        return None


def _listed(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "inputSchema": {"type": "object", **tool.parameters}}


def _error(id: Any, code: int, message: str, **rest: Any) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message, **rest}}


@functools.cache
def _server_info() -> Json:
    return {"name": SERVER_NAME, "version": version("tracegrade")}
