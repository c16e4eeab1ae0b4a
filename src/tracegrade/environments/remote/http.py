"""Requests to one HTTP server, and what its answers mean."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec
from yarl import URL

from ..._util.secrets import scrub
from ..._util.values import shorten
from ...errors import InfrastructureError, ToolError, describe
from ..base import Reply
from .environment import Address, Handle, ServerError, ServerLink
from .openapi_operations import Field, Request, Route, encode_query, is_json

_MOST_BYTES = 64 * 2**20
_MOST_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)


def is_outage(status: int) -> bool:
    """A wrong key, a rate limit or a failing gateway is nothing that the agent could cause."""
    return status in (401, 407, 408, 429) or status > 501


class HTTPResponse(NamedTuple):
    status: int
    media_type: str
    text: str


class HTTPLink(ServerLink):
    """A session's connection to an HTTP API."""

    def __init__(self, address: Address, routes: Mapping[str, Route]) -> None:
        self._address, self._routes = address, routes
        self._base = URL(address.url)
        self._label = f"the API at {address.shown}"
        self._http = aiohttp.ClientSession(
            # A connection kept while the model thinks may be closed just as a write is sent on it.
            connector=aiohttp.TCPConnector(force_close=True),
            cookie_jar=aiohttp.DummyCookieJar(),  # a hook's log-in must not become the agent's
            headers=address.headers,
            timeout=aiohttp.ClientTimeout(),
        )

    async def call(self, tool: str, arguments: dict[str, Any]) -> Reply:
        route = self._routes[tool]
        return await self.send(route.request(arguments), route.answers_json)

    def handle(self) -> "HTTPHandle":
        return HTTPHandle(self)

    async def close(self) -> None:
        await self._http.close()

    async def send(self, request: Request, must_be_json: bool = False) -> Reply:
        try:
            status, media_type, text = await self._follow(request)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # A response error's own text holds the URL, and so any key in its query.
            cause = error.message if isinstance(error, aiohttp.ClientResponseError) else describe(error)
            raise InfrastructureError(f"{self._label} gave no proper answer: {self._excerpt(cause)}") from None
        if is_outage(status):
            raise InfrastructureError(f"{self._label} answered HTTP {status}: {self._excerpt(text)}".rstrip(": "))
        if status >= 400:
            raise (ToolError if status < 500 else ServerError)(f"HTTP {status}: {text}" if text else f"HTTP {status}")
        if not text.strip():
            return Reply(f"HTTP {status}", [])
        if not (must_be_json or is_json(media_type)):
            return Reply(text, [])
        try:
            value = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            raise InfrastructureError(f"{self._label} answered with broken JSON: {self._excerpt(text)}") from None
        return Reply(value, []) if isinstance(value, str) else Reply(text, [], True)

    def _excerpt(self, text: str) -> str:
        return shorten(scrub(text), 200)

    def _url_of(self, request: Request) -> URL:
        is_whole = "://" in request.path and not request.path.startswith("/")
        target = request.path if is_whole else str(self._base.with_query(None)).rstrip("/") + request.path
        query = "&".join(filter(None, (self._base.raw_query_string, request.query)))
        return URL(f"{target}{'&' if '?' in target else '?'}{query}" if query else target, encoded=True)

    async def _follow(self, request: Request) -> HTTPResponse:
        url, method, body = self._url_of(request), request.method, request.body
        for _ in range(_MOST_REDIRECTS + 1):
            if (url.scheme, url.host, url.port) != (self._base.scheme, self._base.host, self._base.port):
                raise InfrastructureError(
                    f"a request to {self._label} leads to another server, {url.scheme}://{url.host}:{url.port}, "
                    "and was not sent there"
                )
            sent = self._http.request(method, url, data=body, headers=request.headers, allow_redirects=False)
            async with sent as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    return HTTPResponse(response.status, response.content_type, await _text_of(response))
                url = url.join(URL(response.headers["Location"], encoded=True))
                if response.status == 303 or (response.status < 303 and method == "POST"):
                    method, body = "GET", None
        raise InfrastructureError(f"{self._label} redirected more than {_MOST_REDIRECTS} times")


async def _text_of(response: aiohttp.ClientResponse) -> str:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _MOST_BYTES:
            raise ServerError(f"the answer is larger than {_MOST_BYTES // 2**20} MiB")
    try:
        return body.decode(response.charset or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        if response.content_type.startswith("text/"):
            return body.decode(errors="replace")
        return f"[{len(body)} bytes of {response.content_type}]"


class HTTPHandle(Handle):
    """The `server` of a hook."""

    def __init__(self, link: HTTPLink) -> None:
        super().__init__()
        self._link = link

    def request(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Send a request, unrecorded, and give the answer's JSON or text. A status of 400 or more raises.

        Args:
            path: below the base URL, or a whole URL on the same server. It need not be in the document.
        """
        if not (path.startswith("/") or urlsplit(path).netloc):
            raise ValueError(f"a path must start with /, unlike {path!r}")
        encoded = encode_query([(Field("query", name), value) for name, value in (query or {}).items()])
        body, content_type = (None, {}) if json is None else (_encode(json), {"Content-Type": "application/json"})
        request = Request(method.upper(), str(URL(path)), encoded, {**content_type, **(headers or {})}, body)
        return self._run(self._value_of(request))

    async def _value_of(self, request: Request) -> Any:
        reply = await self._link.send(request)
        return json.loads(reply.text) if reply.is_json else reply.text


def _encode(value: Any) -> bytes:
    return json.dumps(value).encode()
