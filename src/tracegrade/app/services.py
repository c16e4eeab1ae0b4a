"""Stand-ins for the outside APIs that an app calls."""

import contextlib
import email
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from .._util.json_text import decode
from .._util.threads import call_user_code
from .._util.values import digest
from ..environments.remote.openapi_document import Document, UnsupportedSpec, load_document
from ..environments.state import State
from ..environments.tools import code_digest
from ..errors import InfrastructureError, InputError, describe

F = TypeVar("F", bound=Callable[..., Any])

_ROUTE = re.compile(r"(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) +(/[^\s?]*)")
_READS = ("GET", "HEAD", "OPTIONS")


@dataclass(frozen=True)
class ServiceRequest:
    """What the app sent. Header names are matched in any case."""

    method: str
    path: str
    query: dict[str, Any]
    headers: Mapping[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        """The body as JSON, or None if it is not JSON."""
        return decode(self.body)

    @property
    def form(self) -> dict[str, Any]:
        """The fields of a URL-encoded or multipart body, as text. One that is repeated is a list, as in `query`."""
        kind = self.headers.get("Content-Type", "")
        if not kind.startswith("multipart/"):
            return fields_of(parse_qsl(self.body.decode(errors="replace"), keep_blank_values=True))
        message = email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + self.body)
        return fields_of(
            (str(part.get_param("name", "", "content-disposition")), content.decode(errors="replace"))
            for part in message.walk()
            if isinstance(content := part.get_payload(decode=True), bytes)
        )


def fields_of(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return {name: each if len(each) > 1 else each[0] for name, each in values.items()}


class _Route(NamedTuple):
    method: str
    pattern: re.Pattern[str]
    function: Callable[..., Any]
    digest: str


class Service:
    """An outside API. The app finds its URL in a variable that `App(env=...)` sets to `{NAME}`.

    Args:
        name: its state lies at /NAME, beside the database's tables.
        state: JSON data that routes read and change. Every attempt gets its own copy.
        replies: fixed answers that need no code, as in {"POST /v1/refunds": {"id": "re_1"}}. Each such request other
            than a GET is recorded in /NAME/requests. A service with no routes or replies records every such request,
            and answers it with an empty object.
        openapi: an OpenAPI document, or its file. Each operation that has no route or reply is answered with its
            example of success, and recorded in the same way.
    """

    def __init__(
        self,
        name: str,
        *,
        state: Mapping[str, Any] | None = None,
        replies: Mapping[str, Any] | None = None,
        openapi: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    ) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[\w-]+", name)) or name in ("database", "model_url"):
            raise InputError(f"a service needs a name of letters, digits, - and _, other than database, not {name!r}")
        if not all(isinstance(each, Mapping | None) for each in (state, replies)):
            raise InputError(f"service {name}: state and replies must be dicts")
        self.name, self._state, self._has_replies = name, dict(state or {}), bool(replies or openapi)
        self._routes: dict[str, _Route] = {}
        for route, reply in (replies or {}).items():
            self._add(route, _recording(reply), digest(repr(reply)))
        self._examples: dict[str, _Route] = {}
        if openapi is not None:
            beside = Path(sys._getframe(1).f_globals.get("__file__") or "").parent
            for route, reply in _examples(load_document(openapi if isinstance(openapi, Mapping) else beside / openapi)):
                self._examples[route] = self._parse(route, _recording(reply), digest(repr(reply)))

    def route(self, route: str) -> Callable[[F], F]:
        """Serve a route, as in "GET /v1/tracking/{number}", with `def handler(state, request, number)`.

        It returns JSON data or text, or a tuple of an HTTP status and either.
        """

        def register(function: F) -> F:
            self._add(route, function, code_digest(function, with_values=False))
            return function

        return register

    @property
    def is_blank(self) -> bool:
        """Whether it has nothing to answer with but an empty object."""
        return not (self._routes or self._examples)

    @property
    def start(self) -> dict[str, Any]:
        return {"requests": [], **self._state} if self._has_replies or not self._routes else self._state

    @property
    def config(self) -> dict[str, str]:
        return {name: route.digest for name, route in (self._examples | self._routes).items()}

    async def answer(self, state: State, request: ServiceRequest) -> tuple[State, int, Any]:
        """The state afterwards, a status and a body. Raises InfrastructureError for a fault of the suite's."""
        function, parameters = self._find(request)
        opened = state.open()
        try:
            value = await call_user_code(function, opened[self.name], request, **parameters)
            state = State.of(opened)
        except Exception as error:
            raise InfrastructureError(
                f"service {self.name} crashed on {request.method} {request.path}: {describe(error)}"
            ) from None
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], int):
            return state, int(value[0]), value[1]
        return state, 200, value

    def _add(self, route: str, function: Callable[..., Any], code: str) -> None:
        parsed = self._parse(route, function, code)
        if route in self._routes:
            raise InputError(f"service {self.name}: {route} is served twice")
        self._routes[route] = parsed

    def _parse(self, route: str, function: Callable[..., Any], code: str) -> _Route:
        if not (isinstance(route, str) and (found := _ROUTE.fullmatch(route.strip()))):
            raise InputError(f'service {self.name}: a route is written "POST /v1/refunds", not {route!r}')
        pattern = re.sub(r"\\\{([A-Za-z_]\w*)\\\}", r"(?P<\1>[^/]+)", re.escape(found[2].rstrip("/")))
        return _Route(found[1], re.compile(f"{pattern}/?"), function, code)

    def _find(self, request: ServiceRequest) -> tuple[Callable[..., Any], dict[str, str]]:
        # /orders/search goes before /orders/{id}, in whichever order they were written.
        routes = (
            sorted(each.values(), key=lambda route: route.pattern.groups) for each in (self._routes, self._examples)
        )
        for route in itertools.chain(*routes):
            if route.method == request.method and (found := route.pattern.fullmatch(request.path)):
                return route.function, {name: unquote(value) for name, value in found.groupdict().items()}
        if self.is_blank and request.method not in _READS:
            return _recording({}), {}
        asked = f"{request.method} {request.path}"
        raise InfrastructureError(
            f'service {self.name} has no route for {asked}: add @{self.name}.route("{asked}"), '
            f'or replies={{"{asked}": ...}}; a part that varies is written {{name}}'
        )


def _examples(document: Document) -> Iterator[tuple[str, tuple[int, Any]]]:
    """Routes and their replies, under the server's own path too. A read with no example has nothing to answer with."""
    bases = {"", *(urlsplit(server.get("url", "")).path.rstrip("/") for server in document.data.get("servers", ()))}
    for path, item in document.data.get("paths", {}).items():
        template = re.sub(r"\{[^}]*\}", lambda found: f"{{part{found.start()}}}", path)
        for method in ("get", "post", "put", "patch", "delete"):
            with contextlib.suppress(UnsupportedSpec, KeyError, ValueError):
                responses = document.resolved(item)[method]["responses"]
                status = min(code for code in responses if code.startswith("2"))
                content = document.resolved(responses[status]).get("content", {})
                body: Any = next((each for kind, each in content.items() if "json" in kind), {})
                named = [document.resolved(each).get("value") for each in body.get("examples", {}).values()]
                example = next(iter(named), body.get("example"))
                example = _schema_example(document, body.get("schema", {}), ()) if example is None else example
                if example is not None or method != "get":
                    reply = int(status.upper().replace("X", "0")), {} if example is None else example
                    yield from ((f"{method.upper()} {base}{template}", reply) for base in sorted(bases))


def _schema_example(document: Document, given: Any, within: tuple[str, ...]) -> Any:
    """Put together from the examples of its fields. None if it has none."""
    reference = given.get("$ref", "") if isinstance(given, dict) else ""
    if len(within) > 3 or (reference and reference in within):
        return None
    schema, within = document.resolved(given), (*within, reference)
    if "example" in schema or schema.get("examples"):
        return schema["example"] if "example" in schema else schema["examples"][0]
    if "items" in schema:
        return None if (item := _schema_example(document, schema["items"], within)) is None else [item]
    fields = {name: _schema_example(document, each, within) for name, each in schema.get("properties", {}).items()}
    return {name: value for name, value in fields.items() if value is not None} or None


def _recording(reply: Any) -> Callable[..., Any]:
    async def handler(state: Any, request: ServiceRequest, /, **_: str) -> Any:
        if request.method not in _READS:
            # urllib and curl call any body URL-encoded, JSON and plain text too.
            kind = request.headers.get("Content-Type", "")
            is_form = "form-data" in kind or ("urlencoded" in kind and re.match(rb'[^\s="]+=', request.body))
            body = request.form if is_form else request.json
            body = request.body.decode(errors="replace") if body is None else body
            query = {"query": request.query} if request.query else {}
            state["requests"].append({"method": request.method, "path": request.path, **query, "body": body})
        return reply

    return handler
