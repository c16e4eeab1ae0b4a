"""OpenAI Responses, used without state on the server: every request holds the whole conversation."""

import re
from collections.abc import Sequence
from typing import Any

from .._util.json_text import encode
from ..errors import InputError
from ..trace import Call, Step
from .base import Model
from .client import UNSUPPORTED, HttpClient, Workaround
from .endpoint import ProviderDefaults
from .history import History, wire_parts
from .replies import as_text, join_paragraphs, read_call, split_reasoning

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")

RESPONSES = ProviderDefaults(
    "https://api.openai.com/v1", "/responses", "OPENAI_BASE_URL", "OPENAI_API_KEY", on_azure=True
)

_ENCRYPTED_REASONING = "reasoning.encrypted_content"
# Left unset, this protocol forces arguments to fit the schema, which the others do not: scores would not compare.
_STRICT = False


def read_reply(reply: Any) -> tuple[Step, dict[str, Any]] | None:
    """The step in a reply, without usage, and the reply itself. None if the server delivered no step."""
    try:
        items, status = reply["output"], reply.get("status")
        if reply.get("error") or status not in ("completed", "incomplete", None) or not isinstance(items, list):
            return None
        calls = [
            read_call(item.get("name"), item.get("arguments"), item.get("call_id"))
            for item in _of_type(items, "function_call")
        ]
        messages = [item.get("content") or () for item in _of_type(items, "message")]
        leaked, text = split_reasoning(join_paragraphs(*(_text(parts, "text") for parts in messages)))
        refusal = join_paragraphs(*(_text(parts, "refusal") for parts in messages))
        thoughts = [
            join_paragraphs(*(as_text(part.get("text")) for part in item.get("content") or item.get("summary") or ()))
            for item in _of_type(items, "reasoning")
        ]
        is_filtered = (reply.get("incomplete_details") or {}).get("reason") == "content_filter"
    except (LookupError, TypeError, AttributeError):  # not the shape of a response
        return None
    finished = "tool_calls" if calls else "stop"
    step = Step(
        index=0,
        turn=0,
        text=text or refusal,
        calls=calls,
        reasoning=join_paragraphs(*thoughts, leaked) if thoughts or leaked else None,
        stop_reason="content_filter" if is_filtered else "length" if status == "incomplete" else finished,
        flags=["refusal"] if refusal or is_filtered else [],
        # Servers write null for fields that they then refuse as input.
        wire={"responses": [{name: value for name, value in item.items() if value is not None} for item in items]},
    )
    return step, reply


def assemble(events: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The last event holds the whole reply, though some servers leave out the items that they sent before."""
    last = next((event for event in reversed(events) if event.get("type") in _LAST_EVENTS), None)
    if last is None:
        return None
    done = [event["item"] for event in _of_type(events, "response.output_item.done")]
    reply: dict[str, Any] = last["response"]
    return reply | {"status": last["type"].removeprefix("response."), "output": reply.get("output") or done}


def _of_type(items: list[dict[str, Any]], kind: str) -> list[dict[str, Any]]:
    return [item for item in items if item.get("type") == kind]


def _text(parts: Any, field: str) -> str:
    if isinstance(parts, str):
        return parts if field == "text" else ""
    return "".join(as_text(part.get(field)) for part in parts)


class ResponsesHistory(History):
    valid_id = re.compile(r".{1,64}")

    def _add_step(self, step: Step) -> None:
        own = wire_parts(step, "responses", "function_call")
        items = _plain_items(step) if own is None else _resendable(own)
        calls, results = iter(step.calls), []
        for item in items:
            self._has_reasoning |= item.get("type") == "reasoning"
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
        is_valid = isinstance(written, str) and written.strip() and call.raw_arguments is None
        arguments = written if is_valid else encode(call.arguments).decode()
        return {"call_id": self._unique_id(call.id), "name": self._valid_name(call), "arguments": arguments}


def _plain_items(step: Step) -> list[dict[str, Any]]:
    said = [{"type": "message", "role": "assistant", "content": step.text}] if step.text.strip() else []
    return [*said, *({"type": "function_call"} for _ in step.calls)]


def _resendable(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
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

    def _varying_fields(self, history: ResponsesHistory, workarounds: frozenset[str]) -> dict[str, Any]:
        include = self._include if "no_encryption" in workarounds else [*self._include, _ENCRYPTED_REASONING]
        return {"include": include or None, "input": history.encoded()}

    def _workaround_for(self, refusal: str) -> Workaround | None:
        if UNSUPPORTED.search(refusal) and re.search(r"encrypted|\binclude\b", refusal):
            return Workaround(
                "no_encryption", "The server has no encrypted reasoning for this model, so none is asked for."
            )
        return None
