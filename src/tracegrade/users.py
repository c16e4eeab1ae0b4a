"""The user whom the agent talks to: a list of replies, a function or a model. Also the tools that only users have."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ._util.threads import call_user_code
from .environments.tools import Tool
from .errors import InfrastructureError
from .models.base import Client
from .suite.task import SimulatedUser
from .trace import Message, Step, Trace, Usage


class Utterance(NamedTuple):
    """One message from the user."""

    text: str
    is_last: bool = False  # the user leaves once the agent has answered this


class User(ABC):
    """The user within one attempt, from the message after the task's prompt on."""

    @abstractmethod
    async def speak(self, trace: Trace) -> Utterance | None:
        """The next message, or None to end the conversation."""


STOP = "###STOP###"

_MARKERS = re.compile(r"###(?:STOP|TRANSFER|OUT-OF-SCOPE)###")


def has_stop(text: str) -> bool:
    return _MARKERS.search(text) is not None


def until_stop(text: str) -> Utterance | None:
    """A user's text without its stop marker. Words beside one are delivered: they may be an awaited confirmation."""
    words, markers = _MARKERS.subn("", text)
    if not markers:
        return Utterance(text)
    return Utterance(words.strip(), is_last=True) if any(map(str.isalnum, words)) else None


class ScriptedUser(User):
    """Gives a fixed reply after each answer of the agent."""

    def __init__(self, replies: Sequence[str]) -> None:
        self._replies = replies

    async def speak(self, trace: Trace) -> Utterance | None:
        spoken = trace.events[-1].turn - 1  # the first turn was the prompt
        return until_stop(self._replies[spoken]) if spoken < len(self._replies) else None


class FunctionUser(User):
    """Calls the task's function with the messages so far."""

    def __init__(self, function: Callable[..., Any], timeout: float | None) -> None:
        self._function, self._timeout = function, timeout

    async def speak(self, trace: Trace) -> Utterance | None:
        async with asyncio.timeout(self._timeout):
            text = await call_user_code(self._function, visible_messages(trace))
        if not (text is None or isinstance(text, str)):
            raise TypeError(f"the user function returned a {type(text).__name__}; it must return text or None")
        return None if text is None else until_stop(text)


def visible_messages(trace: Trace) -> list[dict[str, str]]:
    """The conversation without the policy, calls or reasoning. All that the agent said in a turn is one message."""
    messages: list[dict[str, str]] = []
    for event in trace.events:
        if isinstance(event, Message):
            if event.role == "user":
                messages.append({"role": "user", "content": event.text})
        elif messages and messages[-1]["role"] == "assistant":
            messages[-1]["content"] = "\n\n".join(filter(None, [messages[-1]["content"], event.text]))
        else:
            messages.append({"role": "assistant", "content": event.text})
    return messages


GUIDELINES = f"""\
You are a person talking to an assistant. Your situation is described below.
Write only your own next message, briefly and in your own words.
Give facts when you are asked for them. What your situation does not tell you, you do not know; never invent it.
When the assistant asks you to confirm something, answer, and wait until it says that the thing is done.
Once everything is done, or plainly cannot be, write {STOP} and nothing else."""


class ModelUser(User):
    """A simulated user. Its model sees the roles swapped: the agent's words are its input."""

    def __init__(self, persona: SimulatedUser, client: Client, spend: Callable[[Usage], None]) -> None:
        self._thread, self._spend = client.thread([]), spend
        self._seen = 0
        self._thread.add(Message("system", f"{persona.guidelines or GUIDELINES}\n\n{persona.instructions}"))

    async def speak(self, trace: Trace) -> Utterance | None:
        messages = visible_messages(trace)
        if not messages or messages[0]["role"] == "user":
            messages.insert(0, {"role": "assistant", "content": "Hello. How can I help?"})
        for message in messages[self._seen :]:
            if message["role"] == "user":
                self._thread.add(Step(0, 0, message["content"]))
            else:
                self._thread.add(Message("user", message["content"].strip() or "(no reply)"))
        self._seen = len(messages)
        step = await self._thread.next_step(lambda seconds: None)
        self._spend(step.usage or Usage())
        if step.stop_reason == "truncated" or not step.text.strip():
            raise InfrastructureError("its reply was empty, or cut off at the token cap")
        return until_stop(step.text)


class UserTool(Tool):
    """A tool of the user's, such as a phone's settings. Replays can run it, but the agent is never given it."""


def agent_tools(tools: Mapping[str, Tool]) -> dict[str, Tool]:
    return {name: tool for name, tool in tools.items() if not isinstance(tool, UserTool)}


def user_tools(tools: Mapping[str, Tool]) -> dict[str, Tool]:
    return {name: tool for name, tool in tools.items() if isinstance(tool, UserTool)}
