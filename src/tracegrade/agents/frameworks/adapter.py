"""The base of the framework adapters."""

import asyncio
import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from ..._util.background import FRAMEWORK_LOOP
from ...environments.tools import Tool
from ...errors import InputError
from ...models.failures import MALFORMED_CALL
from ...trace import Call, Usage
from ..conversation import Conversation
from ..recorder import AttemptOver
from ..sdk_requests import current_requests, watch_requests
from ..stepping import ModelReply
from ..toolbox import Tools, as_call
from .guard import enter_suite, guarding, hook_frameworks
from .identity import AgentDigest

T = TypeVar("T")


@dataclass(frozen=True)
class TokenCounts:
    """One request's tokens as frameworks give them: totals that include their parts, and 0 for "not reported"."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    cache_write_1h: int = 0  # a part of `cache_write`


class FrameworkAttempt:
    """One attempt of a framework's agent: from any thread, it passes replies and calls on to the recorder."""

    def __init__(self, conversation: Conversation, tools: Tools, context: Any, allowed: Collection[str]) -> None:
        self.tools, self.context, self.allowed = tools._tools, context, allowed
        self.refusal: str | None = None  # why the guard has stopped the agent
        self.has_task_tool = False
        self.run_thread = threading.current_thread()
        self.history: list[Any] | None = None  # in the framework's own form, once it has taken a turn
        self.agent: Any = None  # what takes the next turn
        self._conversation, self._stepper, self._is_over = conversation, tools._stepper, tools._is_over
        self._loop, self._one_at_a_time = asyncio.get_running_loop(), asyncio.Lock()
        self._tool_count = len(self.tools)
        self._counted = (0, 0)  # input and output tokens in this turn

    @property
    def policy(self) -> str | None:
        return next((each["content"] for each in self._conversation.messages if each["role"] == "system"), None)

    def begin_turn(self) -> list[dict[str, Any]]:
        """The messages that `history` lacks, without the policy: all at first, as in a fork, and later the user's."""
        self._counted = (0, 0)
        if len(self.tools) != self._tool_count:  # withheld tools have come: the agent is built again
            self._tool_count, self.agent, self.history = len(self.tools), None, None
        messages = [each for each in self._conversation.messages if each["role"] != "system"]
        if self.history is None:
            return messages
        return messages[max((at + 1 for at, each in enumerate(messages) if each["role"] != "user"), default=0) :]

    def stop_if_over(self) -> None:
        if self._is_over() or self.refusal:
            raise asyncio.CancelledError

    def replied(self, reply: ModelReply, tokens: TokenCounts, model: str | None) -> None:
        """Does not wait. The reply is recorded before any call that follows it."""
        self._in_order(self._record_reply, reply, tokens, model)

    def count_delegated(self, total_input: int, total_output: int) -> None:
        """The turn's totals also hold the tokens of agents that tools ran. Their models, and so prices, are unknown."""
        self._in_order(self._count_delegated, total_input, total_output)

    async def recorded(self) -> None:
        """Waits for all that was reported so far."""
        await asyncio.wrap_future(self._in_order(asyncio.sleep, 0))

    async def call(self, name: str, arguments: Any, id: str | None) -> str:
        """The reply as the model is to see it, an error included."""
        return await asyncio.wrap_future(self.start_call(name, arguments, id))

    def start_call(self, name: str, arguments: Any, id: str | None) -> Future[str]:
        return self._in_order(self._call, as_call(name, arguments, id))

    def _in_order(self, action: Callable[..., Awaitable[T]], *arguments: Any) -> Future[T]:
        """On the run's loop. The end of the attempt shows as a cancellation, which every framework unwinds quietly."""

        async def act() -> T:
            enter_suite()
            watch_requests(None)  # what a task's tool spends is not the agent's
            try:
                async with self._one_at_a_time:
                    return await action(*arguments)
            except AttemptOver:
                raise asyncio.CancelledError from None

        self.stop_if_over()
        return asyncio.run_coroutine_threadsafe(act(), self._loop)

    async def _call(self, call: Call) -> str:
        return (await self._stepper.submit([call]))[0].text

    async def _count_delegated(self, total_input: int, total_output: int) -> None:
        extra = (max(0, total_input - self._counted[0]), max(0, total_output - self._counted[1]))
        if any(extra):
            self._counted = (total_input, total_output)
            self._stepper.count(Usage(*extra))

    async def _record_reply(self, reply: ModelReply, tokens: TokenCounts, model: str | None) -> None:
        reply.own_tools = set(reply.own_tools) - self.tools.keys()
        self._counted = (self._counted[0] + tokens.input, self._counted[1] + tokens.output)
        # A part that is larger than its total shows a provider that counts the two apart.
        cached = tokens.cache_read + tokens.cache_write
        total_in = tokens.input + (cached if cached > tokens.input else 0)
        total_out = tokens.output + (tokens.reasoning if tokens.reasoning > tokens.output else 0)
        is_empty = bool(total_in) and not (reply.text or reply.calls)
        parts = (tokens.cache_read or None, tokens.cache_write or None, tokens.reasoning or None)
        counts = (total_in or None, total_out or (0 if is_empty else None), *parts)
        try:
            usage = self._conversation._priced(counts, model, cache_write_1h=tokens.cache_write_1h)
        except ValueError:  # the provider's counts make no sense
            usage = Usage()
        await self._stepper.model_replied(reply, usage)


class Adapter(ABC):
    """A function agent that hands each turn to a framework."""

    framework: str

    def __init__(self, make_context: Callable[..., Any] | None, argument: str, allow: Collection[str]) -> None:
        if not (make_context is None or callable(make_context)):
            raise InputError(f"{argument} must be a function, so that each attempt has its own: {argument}=lambda: ...")
        names = [allow] if isinstance(allow, str) else allow
        if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
            raise InputError(f"allow takes the names of tools, as in allow=['search_docs'], not {allow!r}")
        self._make_context, self._allowed = make_context, frozenset(names)
        self._has_task_tool: bool | None = None  # in any turn so far
        hook_frameworks()

    @property
    def notes(self) -> list[str]:
        advice = "To give it the suite's tools, add add_tools=True to the adapter."
        return [f"The agent was offered no tool named like one of the suite's. {advice}"] * (
            self._has_task_tool is False
        )

    async def __call__(self, conversation: Conversation, tools: Tools) -> str:
        if self not in (attempts := conversation.memory.setdefault("framework", {})):
            attempts[self] = FrameworkAttempt(conversation, tools, self._context_for(conversation), self._allowed)
        attempt = attempts[self]
        try:
            return await FRAMEWORK_LOOP.run(self._guarded(attempt))
        finally:
            if attempt.refusal:
                raise InputError(attempt.refusal) from None
            if attempt.tools:
                self._has_task_tool = self._has_task_tool or attempt.has_task_tool
            await attempt.recorded()

    async def _guarded(self, attempt: FrameworkAttempt) -> str:
        with guarding(attempt):
            reply = await self.take_turn(attempt)
        if requests := current_requests():  # such as a guardrail's, which the framework does not count
            attempt.count_delegated(requests.input_tokens, requests.output_tokens)
        return reply

    def _context_for(self, conversation: Conversation) -> Any:
        if self._make_context is None:
            return None
        try:
            inspect.signature(self._make_context).bind()
        except TypeError:
            return self._make_context(conversation)
        except ValueError:  # a built-in such as dict has no signature
            pass
        return self._make_context()

    @abstractmethod
    async def take_turn(self, attempt: FrameworkAttempt) -> str: ...

    @abstractmethod
    def identify(self, tools: Mapping[str, Tool]) -> AgentDigest:
        """Before the run. Raises InputError if the agent cannot be evaluated with these tools."""


def flags_for(*finish_reasons: object) -> list[str]:
    """The step's flags for these finish reasons, which may be the framework's or the provider's."""
    if any(each in ("length", "max_tokens") for each in finish_reasons):
        return ["truncated"]
    return ["malformed_call"] if MALFORMED_CALL.search(str(finish_reasons)) else []


def as_text(output: Any) -> str:
    """The agent's final output as text. A structured one becomes JSON."""
    import pydantic_core

    if output is None or isinstance(output, str):
        return output or ""
    return pydantic_core.to_json(output, serialize_unknown=True).decode()


def paused_for(what: str) -> InputError:
    return InputError(f"the agent paused for {what}, which nobody gives during a run: turn that off for the evaluation")
