"""What the wire protocols share: settings, prices, the token cap, and adapting to what a server refuses."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from msgspec import Raw
from msgspec.structs import replace

from .._util.json_text import encode
from ..errors import InputError
from ..trace import Event, Step, Usage
from .base import ContextOverflow, Model, OnWait, Rejected, WhileQueued
from .endpoint import Endpoint, ProviderDefaults
from .history import History
from .http import Transport
from .prices import Listing, Rates, find_listing, tier_of
from .replies import has_call_in_text, mark_truncated
from .schemas import REFUSED_SCHEMA, PlainTools
from .usage import chat_usage

UNSUPPORTED = re.compile(r"unsupported|not (supported|permitted|allowed)|unrecogni[sz]ed|unknown|unexpected|extra_f")

_NEEDS_STREAM = re.compile(
    r"only supports? stream|stream(ing)?\W{0,3} (must be|is required)|must (have|set|use|enable) \W?stream"
    r"|requires? \W?stream|non-?stream"
)
CUT_OFF = ("length", "max_tokens", "model_length")

H = TypeVar("H", bound=History)


class Workaround(NamedTuple):
    """A change to all later requests, made once, after the server refused one."""

    name: str
    note: str


class HttpClient(ABC, Generic[H]):
    """A model behind an HTTP endpoint. Each protocol says how requests are written and replies read."""

    provider: ClassVar[ProviderDefaults]
    own_fields: ClassVar[tuple[str, ...]]  # which extra_body cannot set
    cap_fields: ClassVar[tuple[str, ...]]
    needs_plain_schemas = False  # until the server refuses a tool's schema

    def __init__(self, model: Model, name: str) -> None:
        self._model = model
        self._settings = {"model": name, **_merged(without_none(self._own_settings()), dict(model.extra_body))}
        self._check_fields()
        self._endpoint, self._transport = self._connect()
        self._notes: dict[str, None] = {}
        self._prices = self._find_prices(name)
        self._workarounds = frozenset(["stream"] if model.stream else [])
        caps = (model.max_tokens, *map(self._settings.get, self.cap_fields))
        self._cap = next((cap for cap in caps if isinstance(cap, int) and cap > 0), None)
        self._cap_is_ignored = False

    @abstractmethod
    def _own_settings(self) -> dict[str, Any]:
        """The request fields that the model's settings stand for."""

    @abstractmethod
    def _tool_fields(self, tools: Sequence[dict[str, Any]], must_call: bool) -> dict[str, Any]: ...

    @abstractmethod
    def _new_history(self, tools: frozenset[str]) -> H: ...

    @abstractmethod
    def _varying_fields(self, history: H, workarounds: frozenset[str]) -> dict[str, Any]:
        """The conversation, and the fields that a workaround can change."""

    @abstractmethod
    def _read(self, reply: Any) -> tuple[Step, dict[str, Any]] | None:
        """The step without usage, and the reply. None if the server delivered no step."""

    @abstractmethod
    def _assemble(self, events: list[dict[str, Any]]) -> Any:
        """Join a stream's events into a reply. None if they end too early."""

    @abstractmethod
    def _workaround_for(self, refusal: str) -> Workaround | None:
        """What would fix a refused request, given the server's message in lower case."""

    def _connect(self) -> tuple[Endpoint, Transport]:
        endpoint = Endpoint(self._model, self.provider)
        return endpoint, Transport(endpoint, self._model, self.note)

    def client_for(self, *, has_tools: bool) -> "HttpClient[Any]":
        """The client whose protocol the server accepts such requests in."""
        return self

    def reroute(self, error: Rejected, *, has_tools: bool) -> None:
        """Told of each refusal, after which `client_for` may give another answer."""

    def _cap_advice(self) -> str:
        return ""

    @property
    def config(self) -> dict[str, Any]:
        model = self._model
        return without_none(
            {
                "model": model.name,
                "base_url": self._endpoint.public_base,
                "temperature": model.temperature,
                "max_tokens": model.max_tokens,
                "max_tokens_field": model.max_tokens_field,
                "reasoning_effort": model.reasoning_effort,
                "parallel_calls": model.parallel_calls,
                "stream": model.stream,
                "extra_body": self._endpoint.public_extra_body or None,
                "headers": sorted(name.lower() for name in model.headers) or None,
                "price": None if model.price is None else without_none(asdict(model.price)),
            }
        )

    @cached_property
    def identity(self) -> object:
        return Raw(encode([self._endpoint.identity, self._model.name, self._settings, self._model.parallel_calls]))

    def reprice(self, usage: Usage) -> Usage:
        if self._prices is None or usage.tokens is None:
            return replace(usage, cost=None)
        return replace(usage, cost=self._prices.cost(usage, tier_of(self._settings)))

    @property
    def secrets(self) -> Sequence[str]:
        return tuple(self._endpoint.secrets)

    @property
    def priced(self) -> bool:
        return self._prices is not None

    @property
    def notes(self) -> Sequence[str]:
        return tuple(self._notes)

    def thread(self, tools: Sequence[dict[str, Any]], *, must_call: bool = False) -> "HttpThread":
        return HttpThread(self, tools, must_call)

    def start(self, tools: Sequence[dict[str, Any]], must_call: bool) -> tuple[bytes, H]:
        """The fixed part of a conversation's requests, and its empty history."""
        # Servers reject an empty list of tools, and settings for tools without any.
        body = self._settings | (without_none(self._tool_fields(tools, must_call)) if tools else {})
        return encode(body)[:-1], self._new_history(frozenset(tool["function"]["name"] for tool in tools))

    async def close(self) -> None:
        await self._transport.close()

    def note(self, text: str) -> None:
        self._notes[text] = None

    async def complete(self, prefix: bytes, history: H, on_wait: OnWait, while_queued: WhileQueued) -> Step:
        """One priced step. `prefix` is the request's fixed part, a JSON object that lacks its closing brace."""
        while True:
            workarounds = self._workarounds
            fields = encode(without_none(self._varying_fields(history, workarounds)))
            body = b"".join((prefix, b',"stream":true,' if "stream" in workarounds else b",", memoryview(fields)[1:]))
            try:
                return await self._transport.post(body, self._read_priced, self._assemble, on_wait, while_queued)
            except Rejected as error:
                if not self._adapt(error.detail.lower(), workarounds):
                    raise
                on_wait(error.seconds)
            except ContextOverflow as error:
                self._check_cap_fits(str(error))
                raise

    def _read_priced(self, value: Any) -> Step | None:
        if (read := self._read(value)) is None:
            return None
        step, reply = read
        step.usage = usage = self._usage(reply)
        if self._reached_cap(usage) or step.stop_reason in CUT_OFF:
            mark_truncated(step)
        return step

    def _adapt(self, refusal: str, sent: frozenset[str]) -> bool:
        """Whether the request is worth sending again. Another in flight may have found the fix already."""
        if self._model.stream is None and "stream" not in sent and _NEEDS_STREAM.search(refusal):
            workaround: Workaround | None = Workaround(
                "stream", "The server asked for streaming, so replies are streamed."
            )
        else:
            workaround = self._workaround_for(refusal)
        if workaround is None or workaround.name in sent:
            return False
        self._workarounds |= {workaround.name}
        self.note(workaround.note)
        return True

    def _check_fields(self) -> None:
        model = self._model
        if model.max_tokens_field not in (None, *self.cap_fields):
            raise InputError(
                f"max_tokens_field must be {' or '.join(self.cap_fields)}, not {model.max_tokens_field!r}."
            )
        settings = {"parallel_tool_calls": model.parallel_calls, **dict.fromkeys(self.cap_fields, model.max_tokens)}
        for name, value in model.extra_body.items():
            if name in ("model", "tools", "stream", *self.own_fields):
                advice = " Use --stream." if name == "stream" else ""
                raise InputError(f"extra_body cannot set {name!r}, which tracegrade sets itself.{advice}")
            if name == "n" and value != 1:
                raise InputError(
                    "extra_body cannot set 'n': only one reply would be used. Ask for more trials instead."
                )
            if settings.get(name) is not None:
                raise _given_twice(name)

    def _find_prices(self, name: str) -> Rates | Listing | None:
        if self._model.price is not None:
            return Rates.of(self._model.price)
        listing = find_listing(name, self._endpoint.public_url)
        if listing and not listing.by_host and (rates := listing.rates()):
            self.note(
                f"Costs use {listing.provider}'s list price for {listing.model} (${rates.input:g} in and "
                f"${rates.output:g} out per million tokens), which may not be what {self._endpoint.host} charges. "
                "Set your own with --price."
            )
        return listing

    def _usage(self, reply: dict[str, Any]) -> Usage:
        usage = chat_usage(reply, self.note)
        if usage.input is None or usage.output is None:
            self.note("The server sent replies without token counts, so tokens and cost are unknown.")
        elif self._prices is not None:
            return replace(usage, cost=self._prices.cost(usage, tier_of(reply)))
        return usage

    def _reached_cap(self, usage: Usage) -> bool:
        """The count is checked because vLLM and llama.cpp can label a cut reply as complete."""
        if self._cap is None or (tokens := usage.completion_tokens) is None:
            return False
        if (usage.output or 0) > self._cap:  # some servers rightly leave reasoning out of the cap
            self._cap_is_ignored = True
            self.note(f"The server ignored the cap of {self._cap} tokens a reply.{self._cap_advice()}")
        return tokens == self._cap and not self._cap_is_ignored

    def _check_cap_fits(self, message: str) -> None:
        """A cap that fills the window by itself would fail every attempt, through no fault of the agent."""
        window = re.search(r"maximum context length is (\d+)", message)
        if window and self._cap is not None and self._cap >= int(window[1]):
            raise InputError(f"max_tokens of {self._cap} leaves no room for a prompt. {message}") from None


class HttpThread:
    """One conversation. It is written anew if the server refuses its protocol or its tools' schemas."""

    def __init__(self, client: HttpClient[Any], tools: Sequence[dict[str, Any]], must_call: bool) -> None:
        self._owner, self._schemas, self._must_call = client, tools, must_call
        self._tools = frozenset(tool["function"]["name"] for tool in tools)
        self._events: list[Event] = []
        self._start()

    def add(self, event: Event) -> None:
        self._events.append(event)
        self._history.add(self._plain.as_sent(event) if self._plain else event)

    def _start(self) -> None:
        self._client = self._owner.client_for(has_tools=bool(self._tools))
        self._plain = PlainTools(self._schemas) if self._owner.needs_plain_schemas else None
        tools = self._plain.tools if self._plain else self._schemas
        self._prefix, self._history = self._client.start(tools, self._must_call)
        events, self._events = self._events, []
        for event in events:
            self.add(event)

    def _restart(self, error: Rejected) -> bool:
        """Whether the refused request can now be sent in another form."""
        owner, has_tools = self._owner, bool(self._tools)
        owner.reroute(error, has_tools=has_tools)
        if self._plain is None and REFUSED_SCHEMA.search(error.detail.lower()):
            owner.needs_plain_schemas = True
            owner.note("The server refused a tool's schema, so schemas are sent in a plainer form.")
        elif owner.client_for(has_tools=has_tools) is self._client:
            return False
        self._start()
        return True

    async def _complete(self, on_wait: OnWait, while_queued: WhileQueued) -> Step:
        while True:
            try:
                return await self._client.complete(self._prefix, self._history, on_wait, while_queued)
            except Rejected as error:
                if not self._restart(error):
                    raise
                on_wait(error.seconds)

    async def next_step(self, on_wait: OnWait, while_queued: WhileQueued = nullcontext) -> Step:
        step = await self._complete(on_wait, while_queued)
        if self._plain:
            self._plain.restore(step)
        if self._tools and not step.calls and has_call_in_text(step.text, self._tools):
            step.flags.append("call_in_prose")
            self._client.note(
                "The model wrote tool calls as text, and they were not run. "
                "Check the server's chat template and tool-call parser."
            )
        if step.usage is not None and self._history.was_cut(step.usage.prompt_tokens):
            step.flags.append("prompt_cut")
            self._client.note(
                "The server counted too few prompt tokens for the conversation, so it probably cut the prompt. "
                "Raise its context size."
            )
        if "thinking_dropped" in step.flags:
            self._client.note("The server dropped some of the model's earlier thinking, so the model did not see it.")
        return step


def without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _merged(settings: dict[str, Any], extra: dict[str, Any], within: str = "") -> dict[str, Any]:
    merged = settings | extra
    for name in settings.keys() & extra.keys():
        if not (isinstance(settings[name], dict) and isinstance(extra[name], dict)):
            raise _given_twice(within + name)
        merged[name] = _merged(settings[name], extra[name], f"{within}{name}.")
    return merged


def _given_twice(name: str) -> InputError:
    return InputError(f"{name!r} is given both in extra_body and as a setting of its own. Drop one.")
