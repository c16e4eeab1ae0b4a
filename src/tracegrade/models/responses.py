"""OpenAI Responses, used without state on the server: every request holds the whole conversation."""

import re
from collections.abc import Sequence
from typing import Any

from .._util.json_text import encode
from ..errors import InputError
from ..trace import Call, Step
from .base import Model
from .client import UNSUPPORTED, HttpClient, Switch
from .endpoint import Provider
from .history import History, own_parts
from .responses_reply import assemble, read_reply

RESPONSES = Provider("https://api.openai.com/v1", "/responses", "OPENAI_BASE_URL", "OPENAI_API_KEY", on_azure=True)

_ENCRYPTED_REASONING = "reasoning.encrypted_content"
# Left unset, this protocol forces arguments to fit the schema, which the others do not: scores would not compare.
_STRICT = False


class ResponsesHistory(History):
    valid_id = re.compile(r".{1,64}")

    def _add_step(self, step: Step) -> None:
        own = own_parts(step, "responses", "function_call")
        items = _plain_items(step) if own is None else _returnable(own)
        calls, results = iter(step.calls), []
        for item in items:
            self._has_echoes |= item.get("type") == "reasoning"
            if item.get("type") == "function_call":
                call = next(calls)
                item = item | self._call_fields(call, item.get("arguments"))
                results.append(
                    {"type": "function_call_output", "call_id": item["call_id"], "output": call.result or ""}
                )
            self._append(item)
        for result in results:
            self._append(result)

    def _call_fields(self, call: Call, written: Any) -> dict[str, Any]:
        is_sound = isinstance(written, str) and written.strip() and call.raw_arguments is None
        arguments = written if is_sound else encode(call.arguments).decode()
        return {"call_id": self._unique_id(call.id), "name": self._valid_name(call), "arguments": arguments}


def _plain_items(step: Step) -> list[dict[str, Any]]:
    said = [{"type": "message", "role": "assistant", "content": step.text}] if step.text.strip() else []
    return [*said, *({"type": "function_call"} for _ in step.calls)]


def _returnable(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without the reasoning that a server would refuse: a bare id, which it has not stored, or one that ends a step."""
    kept = [
        item
        for item in items
        if item.get("type") != "reasoning" or item.get("encrypted_content") or item.get("content")
    ]
    lost_reasoning = len(kept) < len(items)
    while kept and kept[-1].get("type") == "reasoning":
        kept.pop()
    return list(map(_unlinked, kept)) if lost_reasoning else kept


def _unlinked(item: dict[str, Any]) -> dict[str, Any]:
    """An item's id ties it to the reasoning before it, which the server would then demand."""
    if item.get("type") not in ("message", "function_call"):
        return item
    item = {name: value for name, value in item.items() if name not in ("id", "status")}
    if item["type"] == "message" and isinstance(item.get("content"), list):
        item["content"] = "".join(str(part.get("text") or part.get("refusal") or "") for part in item["content"])
    return item


class ResponsesClient(HttpClient[ResponsesHistory]):
    provider = RESPONSES
    own_fields = ("input", "previous_response_id", "conversation", "background")
    cap_fields = ("max_output_tokens",)

    _read = staticmethod(read_reply)
    _assemble = staticmethod(assemble)

    def __init__(self, model: Model, name: str) -> None:
        super().__init__(model, name)
        self._settings.setdefault("store", False)
        include = self._settings.pop("include", None) or []
        if not isinstance(include, list | tuple):
            raise InputError("extra_body's 'include' must be a list.")
        self._include = [each for each in include if each != _ENCRYPTED_REASONING]

    @property
    def config(self) -> dict[str, Any]:
        return super().config | {"strict_tools": _STRICT}

    def _own_settings(self) -> dict[str, Any]:
        model = self._model
        return {
            "temperature": model.temperature,
            "max_output_tokens": model.max_tokens,
            "reasoning": None if model.reasoning_effort is None else {"effort": model.reasoning_effort},
        }

    def _tool_fields(self, tools: Sequence[dict[str, Any]], must_call: bool) -> dict[str, Any]:
        return {
            "tools": [{"type": "function", **tool["function"], "strict": _STRICT} for tool in tools],
            "parallel_tool_calls": self._model.parallel_calls,
            "tool_choice": "required" if must_call else None,
        }

    def _new_history(self, tools: frozenset[str]) -> ResponsesHistory:
        return ResponsesHistory(tools)

    def _varying_fields(self, history: ResponsesHistory, switches: frozenset[str]) -> dict[str, Any]:
        include = self._include if "no_encryption" in switches else [*self._include, _ENCRYPTED_REASONING]
        return {"include": include or None, "input": history.encoded()}

    def _switch_for(self, refusal: str) -> Switch | None:
        if UNSUPPORTED.search(refusal) and re.search(r"encrypted|\binclude\b", refusal):
            return Switch(
                "no_encryption", "The server has no encrypted reasoning for this model, so none is asked for."
            )
        return None
