"""A model's settings and price, and the interface that every client provides."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..errors import InfrastructureError
from ..trace import Event, Step, Usage
from .failures import Kind

SMALLEST_WINDOW = 500  # tokens; no server's is smaller, so a lower count is not the result of a cut
TOOLS_ADVICE = (
    "Start llama-server with --jinja and a chat template that has tools, or vLLM with --enable-auto-tool-choice and "
    "the model's --tool-call-parser, or choose a model that can call tools."
)


@dataclass(frozen=True)
class Price:
    """US dollars per million tokens. Cached tokens cost as much as `input` unless priced themselves."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None


ANY_MODEL = "openai/*"  # for an App: whichever models it asks for, in any protocol
# The fields of a litellm/ model's extra_body that say where it is served, and not how it answers.
LITELLM_LOCATION = ("aws_region_name", "aws_profile_name", "vertex_project", "vertex_location", "api_version")


@dataclass(frozen=True)
class Model:
    """A model, where it is served and how to ask it.

    Args:
        name: the protocol and the model's own name, as in "openai/gpt-4.1", "openai-responses/gpt-5",
            "anthropic/claude-sonnet-4-5" or "litellm/gemini/gemini-2.5-pro".
        base_url: the server; by default OPENAI_BASE_URL or ANTHROPIC_BASE_URL, or else the provider's.
        api_key_env: the environment variable that holds the key; by default OPENAI_API_KEY, AZURE_OPENAI_API_KEY or
            ANTHROPIC_API_KEY.
        max_tokens: the cap on each reply.
        max_tokens_field: "max_tokens" or "max_completion_tokens", for a server that ignores the other.
        stream: whether replies are streamed; by default only once the server has asked for that.
        extra_body: further fields of each request.
        headers: further headers. Their values are never stored.
        price: your own prices, in place of those from `genai-prices`.
        max_retries: how often a request is repeated after a rate limit, a server error or a lost connection. By
            default 5 times if the server is down, and more often while it answers other requests.
        request_timeout: seconds to wait for one reply.
        requests_per_minute: a cap on requests to this model, across the whole run.
        tokens_per_minute: the same for tokens, prompt and reply together.
    """

    name: str
    base_url: str | None = field(default=None, kw_only=True, repr=False)
    api_key_env: str | None = field(default=None, kw_only=True)
    temperature: float | None = field(default=None, kw_only=True)
    max_tokens: int | None = field(default=None, kw_only=True)
    max_tokens_field: str | None = field(default=None, kw_only=True)
    reasoning_effort: str | None = field(default=None, kw_only=True)
    parallel_calls: bool | None = field(default=None, kw_only=True)
    stream: bool | None = field(default=None, kw_only=True)
    extra_body: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, kw_only=True, repr=False)
    price: Price | None = field(default=None, kw_only=True)
    max_retries: int | None = field(default=None, kw_only=True)
    request_timeout: float = field(default=600, kw_only=True)
    requests_per_minute: float | None = field(default=None, kw_only=True)
    tokens_per_minute: float | None = field(default=None, kw_only=True)


class ContextOverflow(Exception):
    """The conversation no longer fits the model's window."""


class GarbledReply(Exception):
    """The model wrote a call that its own server could not parse. Asking again would hide the mistake."""


class Rejected(InfrastructureError):
    """The server refused this request as invalid. A protocol may know how to fix it."""

    kind: Kind = "rejected"
    seconds = 0.0  # how long the refused try took
    detail = ""  # the server's own words, which may repeat a credential


OnWait = Callable[[float], None]
"""Told, before each retry, how many seconds the failed try and the coming pause take together."""

WhileQueued = Callable[[], AbstractContextManager[None]]
"""Entered for as long as a request waits for its turn, which is neither the model's time nor a retry."""


class Thread(Protocol):
    """One conversation with a model. Its history only grows."""

    def add(self, event: Event) -> None:
        """Append a system or user message, or a step together with its calls' results."""

    async def next_step(self, on_wait: OnWait, while_queued: WhileQueued = nullcontext) -> Step:
        """Ask for the next step, with priced usage. It is not added, and its index and turn are 0.

        A call that must not be run, because it was cut off, comes with its `error` and `result` set.

        Raises:
            InfrastructureError: this request failed for good.
            ContextOverflow: the history is too long.
            GarbledReply: the model's own output was unreadable.
            InputError: the key, URL or model is wrong, so the whole run should stop.
            RunPaused: the quota is spent.
        """


class Client(Protocol):
    """A model's connections, shared by all attempts of a run."""

    @property
    def config(self) -> dict[str, Any]:
        """The settings that can change a result, as JSON and without secrets."""

    @property
    def identity(self) -> object:
        """All that can change a reply, as JSON. It may hold secrets, so only its digest is stored."""

    def reprice(self, usage: Usage) -> Usage:
        """The usage of an earlier reply, at this run's prices."""

    @property
    def secrets(self) -> Sequence[str]:
        """The key and other credentials, which must never be stored or shown."""

    @property
    def priced(self) -> bool:
        """Whether a price is known."""

    @property
    def notes(self) -> Sequence[str]:
        """What the user should know about how the server behaved, each said once."""

    def thread(self, tools: Sequence[dict[str, Any]], *, must_call: bool = False) -> Thread:
        """Start a conversation. Tools are in the Chat Completions shape, and `must_call` forces the use of one."""

    async def close(self) -> None: ...
