"""Anthropic Messages: writing requests, reading replies, joining streams."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from ..errors import InputError
from ..trace import Call, Message, Step
from .base import Model
from .client import HttpClient, Workaround, without_none
from .endpoint import ProviderDefaults
from .history import NO_REPLY, OPENING, History, wire_parts
from .replies import as_text, join_paragraphs, read_arguments, read_call, split_reasoning

THINKING = ("thinking", "redacted_thinking")

_FINISHED = ("end_turn", "stop_sequence", "tool_use", None, "")
_WINDOW_FULL = "model_context_window_exceeded"
_FLAGS = {"refusal": "refusal", _WINDOW_FULL: "window_full"}

ANTHROPIC = ProviderDefaults(
    "https://api.anthropic.com",
    "/messages",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_API_KEY",
    key_header="x-api-key",
    version_path="/v1",
    headers={"anthropic-version": "2023-06-01"},
    times_rate_limits=True,
)

DEFAULT_MAX_TOKENS = 16_384  # the protocol has no default, and thinking counts towards it


def read_reply(reply: Any) -> tuple[Step, dict[str, Any]] | None:
    """The step in a reply, without usage, and the reply itself. None if the server delivered no step."""
    step = Step(index=0, turn=0)
    blocks, thoughts = [], []
    try:
        if reply.get("error") or not isinstance(reply["content"], list):
            return None
        for given in reply["content"]:
            # Servers write null for fields that they then refuse as input.
            block = {name: value for name, value in given.items() if value is not None}
            if block["type"] == "tool_use":
                step.calls.append(read_call(block.get("name"), block.get("input"), block.get("id")))
                block["input"] = step.calls[-1].arguments
            elif block["type"] == "text":
                step.text += block.setdefault("text", "")
            elif block["type"] in THINKING:
                thoughts.append(as_text(block.get("thinking")))
            blocks.append(block)
        stop = reply.get("stop_reason")
        step.flags = [_FLAGS[stop]] if stop in _FLAGS else []
        if any(each.get("type") == "thinking_dropped" for each in reply.get("input_transformations") or ()):
            step.flags.append("thinking_dropped")
    except (LookupError, TypeError, AttributeError):  # not the shape of a message
        return None
    leaked, step.text = split_reasoning(step.text)
    step.reasoning = join_paragraphs(*thoughts, leaked) if thoughts or leaked else None
    if stop in _FINISHED:
        step.stop_reason = "tool_calls" if step.calls else "stop"
    else:
        step.stop_reason = "length" if stop == _WINDOW_FULL else str(stop)
    step.wire = {"anthropic": blocks}
    return step, reply


def assemble(events: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The reply as it would be without streaming. None if the events stop before the message does."""
    if not any(event.get("type") == "message_stop" for event in events):
        return None
    reply: dict[str, Any] = {}
    usage: dict[str, Any] = {}
    blocks: dict[int, dict[str, Any]] = {}
    deltas: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for event in events:
        match event.get("type"):
            case "message_start":
                reply = event["message"]
                usage = (reply.get("usage") or {}) | {"output_tokens": None}  # only a first token so far
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                deltas[event["index"]].append(event["delta"])
            case "message_delta":
                reply |= event["delta"]
                if event.get("input_transformations"):
                    reply["input_transformations"] = event["input_transformations"]
                # These are running totals, so they replace the earlier counts.
                counts = (event.get("usage") or {}).items()
                usage |= {name: count for name, count in counts if count or usage.get(name) is None}
    for index, pieces in deltas.items():
        _fill(blocks[index], pieces)
    return reply | {"content": list(blocks.values()), "usage": usage}


def _fill(block: dict[str, Any], deltas: list[dict[str, Any]]) -> None:
    for name in ("text", "thinking", "signature"):
        if pieces := [delta[name] for delta in deltas if name in delta]:
            block[name] = "".join([block.get(name) or "", *pieces])
    if citations := [delta["citation"] for delta in deltas if "citation" in delta]:
        block["citations"] = citations
    if written := "".join(delta.get("partial_json", "") for delta in deltas):
        arguments = read_arguments(written)
        block["input"] = written if arguments is None else arguments


class AnthropicHistory(History):
    """No message changes once it is added: a thinking block is only valid after the very messages that led to it."""

    valid_id = re.compile(r"[A-Za-z0-9_-]+")

    def __init__(self, tools: Collection[str]) -> None:
        super().__init__(tools)
        self.system: list[str] = []

    def _add_message(self, message: Message) -> None:
        if message.role == "user":
            self._append({"role": "user", "content": message.text if message.text.strip() else NO_REPLY})
        elif message.text.strip():
            self.system.append(message.text)

    def _is_empty(self, step: Step) -> bool:
        is_paused = step.stop_reason == "pause_turn" and wire_parts(step, "anthropic", "tool_use")
        return not is_paused and super()._is_empty(step)

    def _add_step(self, step: Step) -> None:
        if not self._messages:
            self._append(OPENING)
        blocks = wire_parts(step, "anthropic", "tool_use") or [
            {"type": "text", "text": step.text},
            *({"type": "tool_use", "input": call.arguments} for call in step.calls),
        ]
        has_thinking = any(block.get("type") in THINKING for block in blocks)
        self._has_reasoning |= has_thinking
        calls, content, results = iter(step.calls), [], []
        for block in blocks:
            if block.get("type") == "tool_use":
                call = next(calls)
                block = block | {"id": self._unique_id(call.id), "name": self._valid_name(call)}
                results.append(_result(block["id"], call))
            elif block.get("type") == "text" and not (block["text"] if has_thinking else block["text"].strip()):
                continue  # blank text is refused, but beside thinking even white space must stay
            content.append(block)
        self._append({"role": "assistant", "content": content})
        if results:  # with no text beside them, which teaches the model to answer with nothing
            self._append({"role": "user", "content": results})


def _result(call_id: str, call: Call) -> dict[str, Any]:
    result = {"type": "tool_result", "tool_use_id": call_id, "content": call.result or ""}
    return {**result, "is_error": True} if call.error and call.result else result


class AnthropicClient(HttpClient[AnthropicHistory]):
    provider = ANTHROPIC
    own_fields = ("messages", "system")
    cap_fields = ("max_tokens",)
    needs_plain_schemas = True

    _read = staticmethod(read_reply)
    _assemble = staticmethod(assemble)

    def __init__(self, model: Model, name: str) -> None:
        if model.max_tokens is None and "max_tokens" not in model.extra_body:
            model = dataclasses.replace(model, max_tokens=DEFAULT_MAX_TOKENS)
        super().__init__(model, name)
        if not isinstance(self._settings.get("tool_choice", {}), dict):
            raise InputError("""extra_body's 'tool_choice' must be an object, as in {"type": "any"}.""")
        if model.reasoning_effort is not None:
            self._settings.setdefault(
                "thinking", {"type": "disabled" if model.reasoning_effort == "none" else "adaptive"}
            )
        self._cache = self._settings.pop("cache_control", {"type": "ephemeral"})

    def _own_settings(self) -> dict[str, Any]:
        model = self._model
        return {
            "max_tokens": model.max_tokens,
            "temperature": model.temperature,
            "output_config": None if model.reasoning_effort in (None, "none") else {"effort": model.reasoning_effort},
        }

    def _tool_fields(self, tools: Sequence[dict[str, Any]], must_call: bool) -> dict[str, Any]:
        choice = {"type": "any"} if must_call else self._settings.get("tool_choice")
        if self._model.parallel_calls is not None:
            choice = {"type": "auto", **(choice or {}), "disable_parallel_tool_use": not self._model.parallel_calls}
        return {"tools": [_tool(tool["function"]) for tool in tools], "tool_choice": choice}

    def _new_history(self, tools: frozenset[str]) -> AnthropicHistory:
        return AnthropicHistory(tools)

    def _varying_fields(self, history: AnthropicHistory, workarounds: frozenset[str]) -> dict[str, Any]:
        # The mark on the policy lets attempts share it and the tools; the request's own follows each conversation.
        cache = None if "no_cache" in workarounds else self._cache
        policy = without_none({"type": "text", "text": "\n\n".join(history.system), "cache_control": cache})
        return {"cache_control": cache, "system": [policy] if history.system else None, "messages": history.encoded()}

    def _workaround_for(self, refusal: str) -> Workaround | None:
        if "cache_control" in refusal and "cache_control" not in self._model.extra_body:
            return Workaround("no_cache", "The server rejected cache_control, so prompts are not cached.")
        return None


def _tool(function: dict[str, Any]) -> dict[str, Any]:
    schema = {**(function.get("parameters") or {}), "type": "object"}  # it refuses a list of types
    return without_none(
        {"name": function["name"], "description": function.get("description") or None, "input_schema": schema}
    )
