"""Users that need no model: a list of replies, or a function."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from .._util.threads import call_user_code
from ..trace import Message, Trace
from .base import User, Utterance
from .stopping import until_stop


class ScriptedUser(User):
    def __init__(self, replies: Sequence[str]) -> None:
        self._replies = replies

    async def speak(self, trace: Trace) -> Utterance | None:
        spoken = trace.events[-1].turn - 1  # the first turn was the prompt
        return until_stop(self._replies[spoken]) if spoken < len(self._replies) else None


class FunctionUser(User):
    def __init__(self, function: Callable[..., Any], timeout: float | None) -> None:
        self._function, self._timeout = function, timeout

    async def speak(self, trace: Trace) -> Utterance | None:
        async with asyncio.timeout(self._timeout):
            text = await call_user_code(self._function, as_the_user_sees_it(trace))
        if not (text is None or isinstance(text, str)):
            raise TypeError(f"the user function returned a {type(text).__name__}; it must return text or None")
        return None if text is None else until_stop(text)


def as_the_user_sees_it(trace: Trace) -> list[dict[str, str]]:
    """No policy, calls or reasoning. All that the agent said in one turn is one message."""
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
