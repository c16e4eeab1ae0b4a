"""An HTTP API that an OpenAPI document describes, as an environment."""

import asyncio
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..._util.values import digest
from ...errors import InfrastructureError, InputError, describe
from ..state import State
from .catalog import ToolOptions, chosen, tools_from
from .environment import Address, Hook, RemoteEnvironment, ServerLink
from .openapi_document import load_document
from .openapi_operations import describe_operation, operations_in


class OpenAPIEnvironment(RemoteEnvironment):
    """A tool for each operation of an HTTP API. All attempts share the server, so they run one at a time.

    Args:
        spec: an OpenAPI 3.0 to 3.2 document, as a dict or a JSON or YAML file. A relative path is looked for beside
            the calling file, then in the working directory.
        base_url: what goes before the document's paths. Its own `servers` are never used: they may be production.
        reset: `reset(server)` puts the backend in its start state. As `reset(server, state)` it is also given a
            task's own start state, or None for the usual one.
        read_state: `read_state(server)` returns the backend's state as JSON data.
        include: names or patterns of the tools that the agent gets; by default all.
        exclude: those that it does not get.
        tool_options: by tool, its `kind`, `free_text` and `unordered`.
        headers: sent with every request. Their values are kept out of run files.
        replayable: True if references, `explain`, `fork` and `audit` may reset the backend and call its tools.
        timeout: seconds for each hook.
    """

    def __init__(
        self,
        spec: str | os.PathLike[str] | Mapping[str, Any],
        *,
        base_url: str,
        reset: Hook,
        read_state: Hook,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        tool_options: ToolOptions | None = None,
        headers: Mapping[str, str] | None = None,
        replayable: bool = False,
        timeout: float = 60,
    ) -> None:
        self._address = address = Address(base_url, headers)
        if isinstance(spec, Mapping):
            document = load_document(spec)
        elif isinstance(spec, str | os.PathLike) and "://" not in str(spec):
            beside = Path(sys._getframe(1).f_globals.get("__file__") or "").parent / spec
            document = load_document(beside if beside.exists() else Path(spec))
        else:
            raise InputError("the OpenAPI document must be a file or a dict; it is never fetched")
        operations = operations_in(document)
        described = [
            describe_operation(document, name, operations[name], address.headers)
            for name in chosen(operations, include, exclude)
        ]
        self._routes = {offer.name: route for offer, route in described}
        routes = {name: route.identity for name, route in self._routes.items()}
        super().__init__(
            reset=reset,
            read_state=read_state,
            replayable=replayable,
            isolated=False,
            timeout=timeout,
            secrets=address.secrets,
            identity={"url": address.shown, "routes": digest(routes)},
        )
        self.tools = tools_from((offer for offer, _ in described), tool_options)

    async def _connect(self) -> ServerLink:
        from .http import HTTPLink  # aiohttp is slow to import

        return HTTPLink(self._address, self._routes)

    async def _first_state(self) -> State:
        # Hooks that go straight to a database would not notice that the API is down.
        parts = urlsplit(self._address.url)
        try:
            async with asyncio.timeout(self._timeout):
                port = parts.port or (443 if parts.scheme == "https" else 80)
                _, writer = await asyncio.open_connection(parts.hostname, port)
        except (OSError, UnicodeError) as error:
            raise InfrastructureError(
                f"the API at {self._address.shown} cannot be reached: {describe(error)}"
            ) from None
        writer.close()
        return await super()._first_state()
