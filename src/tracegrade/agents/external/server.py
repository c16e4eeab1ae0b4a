"""One HTTP server on loopback for a whole run. Each attempt is reached under a token of its own."""

import asyncio
import logging
import os
import re
import secrets
import socket
from collections.abc import Awaitable, Callable

from aiohttp import web

from ...errors import InputError

MAX_REQUEST_BYTES = 32 * 2**20

_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_LOCAL_ORIGIN = re.compile(rf"https?://{_LOCAL_HOST.pattern}", re.IGNORECASE)

# aiohttp logs a malformed request with its path, which holds a token.
SILENT_LOGGER = logging.Logger(__name__)
SILENT_LOGGER.disabled = True

Handler = Callable[[web.Request, str], Awaitable[web.Response]]
"""Takes the request and its path after the token."""


class LocalServer:
    """Routes each request to an attempt by the token in its URL. It starts on first use."""

    def __init__(self, port: int = 0) -> None:
        self._port = port
        self._handlers: dict[str, Handler] = {}
        self._starting: asyncio.Task[tuple[web.AppRunner, str]] | None = None

    async def register(self, handler: Handler) -> tuple[str, str]:
        """Returns a new token, and the URL that leads to the handler."""
        self._starting = self._starting or asyncio.create_task(self._start())
        _, origin = await asyncio.shield(self._starting)
        token = secrets.token_hex(24)
        self._handlers[token] = handler
        return token, f"{origin}/{token}"

    def unregister(self, token: str) -> None:
        self._handlers.pop(token, None)

    async def close(self) -> None:
        starting, self._starting = self._starting, None
        if starting:
            await asyncio.wait([starting])
            if not starting.cancelled() and starting.exception() is None:
                await starting.result()[0].cleanup()

    async def _start(self) -> tuple[web.AppRunner, str]:
        try:
            listener = socket.create_server(("127.0.0.1", self._port))
        except OSError as error:
            raise InputError(f"cannot listen on 127.0.0.1:{self._port}: {os.strerror(error.errno or 0)}") from None
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_route("*", "/{token}/{path:.*}", self._route)
        runner = web.AppRunner(app, access_log=None, logger=SILENT_LOGGER, shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024).start()
        return runner, f"http://127.0.0.1:{listener.getsockname()[1]}"

    async def _route(self, request: web.Request) -> web.Response:
        # A web page can make a browser send requests to loopback, under its own name or origin.
        origin = request.headers.get("Origin")
        if not _LOCAL_HOST.fullmatch(request.host) or not (origin is None or _LOCAL_ORIGIN.fullmatch(origin)):
            return refusal(403, "Only local clients are served.")
        handler = self._handlers.get(request.match_info["token"])
        if handler is None:
            return refusal(404, "No attempt is in progress at this URL.")
        return await handler(request, request.match_info["path"].rstrip("/"))


def refusal(status: int, message: str) -> web.Response:
    """An error response that OpenAI's and Anthropic's clients can both read."""
    return web.json_response({"type": "error", "error": {"type": "tracegrade", "message": message}}, status=status)
