"""A conversation as Chat Completions messages."""

from collections.abc import Collection
from typing import Any

from .._util.json_text import encode
from ..trace import Call, Step
from .history import History


class ChatHistory(History):
    def __init__(self, tools: Collection[str], needs_reasoning: bool = False) -> None:
        super().__init__(tools)
        self._needs_reasoning = needs_reasoning  # whether each step with calls must carry reasoning_content

    def _add_step(self, step: Step) -> None:
        message: dict[str, Any] = {"role": "assistant", "content": step.text if step.text.strip() else None}
        wire = (step.wire or {}).get("chat", {})
        if wire:
            self._has_echoes = True
            message |= wire.get("message", {})
            message |= dict.fromkeys(wire.get("reasoning_in", ()), step.reasoning or "")
            self._needs_reasoning |= "reasoning_content" in message
        results = []
        if step.calls:
            sent: list[dict[str, Any]] = []
            message["tool_calls"] = sent
            extras = wire.get("calls", ())
            for call in step.calls:
                own = self._wire_call(call)
                sent.append(own | extras[len(sent)] if len(sent) < len(extras) else own)
                results.append({"role": "tool", "tool_call_id": own["id"], "content": call.result or ""})
            if self._needs_reasoning:
                message.setdefault("reasoning_content", "")
        self._append(message)
        for result in results:
            self._append(result)

    def _wire_call(self, call: Call) -> dict[str, Any]:
        # Never the raw text: broken arguments would get every later request rejected.
        function = {"name": self._valid_name(call), "arguments": encode(call.arguments).decode()}
        return {"id": self._unique_id(call.id), "type": "function", "function": function}
