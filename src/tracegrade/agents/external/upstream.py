"""The model server behind the proxy: its connections, key and prices, shared by all attempts of a run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
from msgspec.structs import replace

from ..._util.values import shorten
from ...errors import InputError
from ...models.admission import Admission, admission_for
from ...models.anthropic import ANTHROPIC
from ...models.base import Model
from ...models.chat import OPENAI
from ...models.connect import connect
from ...models.endpoint import Endpoint
from ...models.failures import Failure
from ...models.http import CONNECT_TIMEOUT, MAX_STREAM_BYTES, read_past_keep_alives
from ...models.prices import Listing, Rates, find_listing
from ...models.responses import RESPONSES
from ...trace import Usage

_PROVIDERS = {"openai": OPENAI, "openai-responses": RESPONSES, "anthropic": ANTHROPIC}
_AGENTS_OWN_SETTINGS = ("temperature", "max_tokens", "max_tokens_field", "reasoning_effort", "parallel_calls", "stream")
# Of the agent's headers, only those that choose features. Its credentials are not the server's.
_REQUEST_HEADERS = ("accept", "anthropic-version", "anthropic-beta", "openai-beta")
_REPLY_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")


@dataclass(frozen=True)
class Delivery:
    """The model server's response."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class Upstream:
    """The real model server. It adds the key to each request, and prices each reply."""

    def __init__(self, model: Model) -> None:
        given = [name for name in _AGENTS_OWN_SETTINGS if getattr(model, name) is not None]
        if given or model.extra_body:
            raise InputError(f"the proxy changes no request, so {[*given, 'extra_body'][0]} is for the agent to set")
        client = connect(model)
        prefix, _, self.model_name = model.name.partition("/")
        if prefix not in _PROVIDERS:
            whose = "LiteLLM's" if prefix == "litellm" else "a plug-in's"
            raise InputError(f"the proxy forwards HTTP requests, so it cannot serve {model.name}, {whose} model")
        self.label, self.secrets, self.is_priced = model.name, client.secrets, client.priced
        self.config = {name: value for name, value in client.config.items() if name not in _AGENTS_OWN_SETTINGS}
        self.endpoint = Endpoint(model, _PROVIDERS[prefix])
        self.identity = self.endpoint.identity
        self.has_answered = self.has_succeeded = False  # from then on, a failure is no mistake in the settings
        self._model, self._timeout = model, model.request_timeout
        self._admission: Admission | None = None
        self._notes = dict.fromkeys(client.notes)
        self._prices: dict[str, Rates | Listing | None] = {}
        if model.price:
            self._prices[self.model_name] = Rates.of(model.price)
        self._session: aiohttp.ClientSession | None = None

    @property
    def notes(self) -> Sequence[str]:
        return tuple(self._notes)

    @property
    def key_variables(self) -> list[str]:
        """The environment variables that hold the real key."""
        keys = [secret for secret in self.secrets if len(secret) >= 8]
        return [name for name, value in os.environ.items() if value.strip() in keys]

    @property
    def admission(self) -> Admission:
        self._admission = self._admission or admission_for(self.endpoint.public_base, self._model)
        return self._admission

    def note(self, text: str) -> None:
        self._notes[text] = None

    async def send(
        self, method: str, path: str, query: str, headers: Mapping[str, str], body: bytes
    ) -> Delivery | Failure:
        """Send the request once. Retrying is left to the agent."""
        self._session = self._session or open_session(self._timeout)
        own = urlsplit(self.endpoint.url)
        base = own.path.removesuffix(self.endpoint.provider.path)
        url = own._replace(path=f"{base}/{path}", query="&".join(filter(None, [own.query, query])))
        sent = self.endpoint.headers | {name: headers[name] for name in _REQUEST_HEADERS if name in headers}
        try:
            async with self._session.request(
                method, url.geturl(), data=body or None, headers=sent, proxy=self.endpoint.proxy, allow_redirects=False
            ) as response:
                content = await read_capped(response, MAX_STREAM_BYTES)
        except TimeoutError:
            return Failure("transient", "no reply in time")
        except (aiohttp.ClientConnectorError, aiohttp.ClientResponseError) as error:
            return Failure("unreachable", "no connection", str(error))
        except (aiohttp.ClientError, OSError) as error:
            return Failure("transient", "the connection was lost", str(error))
        if content is None:
            return Failure("transient", f"a reply of more than {MAX_STREAM_BYTES:,} bytes")
        kept = {name: response.headers[name] for name in _REPLY_HEADERS if name in response.headers}
        return Delivery(response.status, kept, content)

    def priced(self, usage: Usage, model: str, tier: object) -> Usage:
        if model != self.model_name:
            self.note(f"The agent asked for the model {shorten(model)!r}, not {self.model_name!r}, in some requests.")
        if usage.tokens is None:
            self.note(
                "Some of the model's replies had no token counts, so tokens and cost are unknown. "
                "A Chat Completions stream has them only if the agent sets stream_options.include_usage."
            )
            return usage
        if model not in self._prices:
            self._prices[model] = find_listing(model, self.endpoint.public_url)
        price = self._prices[model]
        return replace(usage, cost=price.cost(usage, tier if isinstance(tier, str) else None)) if price else usage

    def explain(self, failure: Failure) -> str:
        detail = "".join(filter(str.isprintable, shorten(self.endpoint.scrub(failure.detail), 600)))
        return f"the model server {self.endpoint.public_base}: {failure.summary}" + (f": {detail}" if detail else "")

    async def close(self) -> None:
        session, self._session, self._admission = self._session, None, None
        self.has_answered = self.has_succeeded = False
        if session:
            await session.close()


def open_session(timeout: float | None, *, keep_alive: bool = True) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=not keep_alive),  # the runner sets the concurrency
        cookie_jar=aiohttp.DummyCookieJar(),  # attempts share nothing
        timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=CONNECT_TIMEOUT),
    )


async def read_capped(response: aiohttp.ClientResponse, max_bytes: int) -> bytes | None:
    """The response's body, or None if it is longer than `max_bytes`."""
    content = bytearray()
    while chunk := await read_past_keep_alives(response.content):
        content += chunk
        if len(content) > max_bytes:
            return None
    return bytes(content)
