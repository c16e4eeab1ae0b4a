"""The transcripts of tau-bench and tau2-bench as events. Both are chat messages, spelled a little differently."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from .._util.json_text import parse_json
from .._util.values import normalise_numbers
from ..errors import InputError
from ..trace import Call, CallError, Event, Message, Step, Usage

Count = Annotated[int, Meta(ge=0, le=10**12)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]

# The replies in which the harness, not the tool, turns a call down.
_UNKNOWN_TOOL = re.compile(r"Unknown action \S*$|Error: Tool '.*' not found")
_BAD_ARGUMENTS = re.compile(
    r"got an unexpected keyword argument|missing \d+ required [\w-]+ argument|got multiple values for"
    r"|\d validation errors? for "
)
_ERROR = re.compile(r"Error\b")


class Function(Struct):
    name: str
    arguments: Any = None


class ToolCall(Struct):
    """tau-bench nests the name and arguments under `function`; tau2 does not."""

    id: str | None = None
    function: Function | None = None
    name: str | None = None
    arguments: Any = None


class Tokens(Struct):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None


class Part(Struct):
    text: str | None = None


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_messages: "list[ChatMessage] | None" = None  # tau2's replies to parallel calls, as one message
    tool_call_id: str | None = None
    id: str | None = None
    error: bool | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    usage: Tokens | None = None
    cost: Amount | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.text)
        return self.content or ""

    @property
    def spend(self) -> Usage:
        """A model call is never free of tokens, so zero means not reported, and a cost of zero means unpriced."""
        if self.usage is None or not (self.usage.prompt_tokens or self.usage.completion_tokens):
            return Usage(cost=self.cost or None)
        return Usage(self.usage.prompt_tokens, self.usage.completion_tokens, cost=self.cost or None)


def events_of(messages: Sequence[ChatMessage], *, turn: int = 0) -> list[Event]:
    """One event for each message that is not a tool's reply, in order."""
    events: list[Event] = []
    waiting: list[list[Call]] = []  # unanswered calls, by message
    steps = 0
    for number, message in enumerate(messages, 1):
        if message.role == "tool":
            for reply in message.tool_messages or [message]:
                _answer(_take_call(waiting, reply.tool_call_id or reply.id, number), reply)
            continue
        calls = [_call(each, message.role == "assistant", number) for each in message.tool_calls or ()]
        waiting = [*filter(None, waiting), list(calls)] if calls else waiting
        if message.role == "assistant":
            steps += 1
            thoughts = (message.reasoning, message.reasoning_content)
            reasoning = next((each for each in thoughts if each and isinstance(each, str)), None)
            usage = message.spend
            events.append(Step(steps, turn, message.text, calls, reasoning, None if usage == Usage() else usage))
        elif message.role == "user":
            turn += bool(message.text.strip())
            events.append(Message("user", message.text, turn, calls))
        else:
            events.append(Message("system", message.text, turn))
    return events


def _call(written: ToolCall, by_agent: bool, number: int) -> Call:
    source = written.function or written
    if source.name is None:
        raise InputError(f"message {number} holds a tool call with no name")
    call = Call(source.name, {}, written.id or "", "agent" if by_agent else "user")
    if source.arguments is None or source.arguments == "":
        return call
    try:
        arguments = parse_json(source.arguments) if isinstance(source.arguments, str) else source.arguments
        normalise_numbers(arguments)  # refuses NaN and infinity
    except ValueError:
        arguments = None
    if isinstance(arguments, dict):
        call.arguments = arguments
    else:
        call.raw_arguments, call.error = str(source.arguments), "invalid_arguments"
    return call


def _take_call(waiting: list[list[Call]], id: str | None, number: int) -> Call:
    """Ids repeat and may be missing, so a reply goes to the latest message's first open call that fits."""
    for calls in reversed(waiting):
        for position, call in enumerate(calls):
            if id and call.id == id:
                return calls.pop(position)
    if waiting and waiting[-1]:
        return waiting[-1].pop(0)
    raise InputError(f"message {number} is a tool's reply, but no call is waiting for one")


def _answer(call: Call, reply: ChatMessage) -> None:
    call.result = reply.text
    call.error = call.error or _error_in(reply.text, bool(reply.error))


def _error_in(text: str, flagged: bool) -> CallError | None:
    if _UNKNOWN_TOOL.match(text):
        return "unknown_tool"
    if not (flagged or _ERROR.match(text)):
        return None
    return "invalid_arguments" if _BAD_ARGUMENTS.search(text) else "tool_error"
