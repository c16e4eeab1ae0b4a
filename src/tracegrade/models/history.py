"""A conversation as a protocol's messages, each encoded once."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

import msgspec

from .._util.json_text import encode
from ..trace import Call, Event, Message, Step
from .base import SMALLEST_WINDOW

# Text runs to 3 or 4 characters a token, not counting spaces.
_MOST_CHARACTERS_PER_TOKEN = 10

OPENING = {"role": "user", "content": "(The conversation begins.)"}  # before a greeting, where the user must be first
NO_REPLY = "(no reply)"  # in place of a blank message


class History(ABC):
    """The messages so far. They depend on the events alone, so a stored trace gives the same request again."""

    valid_id = re.compile(r".+", re.DOTALL)

    def __init__(self, tools: Collection[str]) -> None:
        self._tools = tools
        self._messages: list[msgspec.Raw] = []
        self._ids: set[str] = set()
        self._last_user_text: str | None = None  # set while the last message is the user's
        self._characters = 0
        self._has_reasoning = False
        self._largest_prompt = (0, 0)  # tokens as the server counted them, and characters at that time

    def encoded(self) -> list[msgspec.Raw]:
        return self._messages

    def add(self, event: Event) -> None:
        if isinstance(event, Message):
            if event.text or not event.calls:
                self._count(event.text)
                self._add_message(event)
                if self._has_reasoning:  # servers drop earlier turns' reasoning, so the prompt may rightly shrink
                    self._largest_prompt = (0, 0)
        elif not self._is_empty(event):
            self._last_user_text = None
            self._count(event.text)
            for call in event.calls:
                self._count(call.result or "")
            self._add_step(event)

    def was_cut(self, prompt_tokens: int | None) -> bool:
        """Whether the server's count for this history shows that it dropped a part, as Ollama silently does."""
        if prompt_tokens is None or prompt_tokens < SMALLEST_WINDOW:
            return False
        tokens, characters = self._largest_prompt
        if prompt_tokens > tokens:
            self._largest_prompt = prompt_tokens, self._characters
        elif self._characters > characters:
            return True
        return self._characters > prompt_tokens * _MOST_CHARACTERS_PER_TOKEN

    @abstractmethod
    def _add_step(self, step: Step) -> None:
        """Append the step and its calls' results."""

    def _is_empty(self, step: Step) -> bool:
        """Servers reject an assistant message with neither calls nor text."""
        return not (step.calls or step.text.strip())

    def _add_message(self, message: Message) -> None:
        text = message.text
        if message.role == "user" and self._last_user_text is not None:
            # Many chat templates insist that roles alternate.
            text = f"{self._last_user_text}\n\n{text}"
            self._messages.pop()
        self._append({"role": message.role, "content": text})
        self._last_user_text = text if message.role == "user" else None

    def _append(self, message: dict[str, Any]) -> None:
        self._messages.append(msgspec.Raw(encode(message)))

    def _valid_name(self, call: Call) -> str:
        """A malformed name would get every later request rejected, and a failure would pass for an outage."""
        return call.tool if call.tool in self._tools else re.sub(r"[^A-Za-z0-9_-]", "_", call.tool)[:64] or "_"

    def _unique_id(self, wanted: str) -> str:
        number = len(self._ids)
        while not self.valid_id.fullmatch(wanted) or wanted in self._ids:
            number += 1
            wanted = f"call{number:05d}"  # Mistral takes nine letters or digits and nothing else
        self._ids.add(wanted)
        return wanted

    def _count(self, text: str) -> None:
        self._characters += len(text) - text.count(" ")


def wire_parts(step: Step, protocol: str, call_type: str) -> list[dict[str, Any]] | None:
    """The step as this protocol's server wrote it. None if another wrote it, or if its calls were edited since."""
    parts: list[dict[str, Any]] | None = (step.wire or {}).get(protocol)
    if parts is None or [part.get("name") or "" for part in parts if part.get("type") == call_type] != [
        call.tool for call in step.calls
    ]:
        return None
    return parts
