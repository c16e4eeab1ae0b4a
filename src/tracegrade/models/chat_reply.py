"""Reading a Chat Completions reply into a step."""

from typing import Any

from ..trace import Call, Step
from .failures import MALFORMED_CALL
from .parts import as_text, join_paragraphs, read_call
from .prose import split_reasoning

REASONING_FIELDS = ("reasoning_content", "reasoning")

_MESSAGE_FIELDS = {"role", "name", "content", "tool_calls", "function_call", "refusal", "annotations", "audio"}
_CALL_FIELDS = {"id", "type", "index", "function"}
_SERVER_GAVE_UP = ("error", "abort", "insufficient_system_resource")


def read_reply(reply: Any) -> tuple[Step, dict[str, Any]] | None:
    """The step in a reply, without usage, and the reply itself. None if the server delivered no step."""
    try:
        choices = reply["choices"]
        choice = choices[0] if len(choices) == 1 else _as_one(choices)
        finish = choice.get("finish_reason")
        is_malformed = finish != "tool_calls" and _is_malformed(finish, choice.get("native_finish_reason"))
        if not is_malformed and (reply.get("error") or choice.get("error") or finish in _SERVER_GAVE_UP):
            return None
        message = (choice.get("message") or {}) if is_malformed else choice["message"]
        given_calls = message.get("tool_calls") or ()
        calls = [_read_call(call) for call in given_calls]
        thought, text, refusal = _read_content(message.get("content"))
    except (LookupError, TypeError, AttributeError):  # not the shape of a completion
        return None
    refusal = refusal or as_text(message.get("refusal"))
    reasoning = thought
    if "reasoning_content" in message or "reasoning" in message:
        own = as_text(message.get("reasoning_content")) or as_text(message.get("reasoning"))
        reasoning = join_paragraphs(own, thought)
    step = Step(
        index=0,
        turn=0,
        text=text or refusal,
        calls=calls,
        reasoning=reasoning or None,
        # Some servers say "stop" beside calls, and some "tool_calls" without any.
        stop_reason=("tool_calls" if calls else "stop") if finish in ("stop", "tool_calls", None, "") else str(finish),
        flags=["refusal"] if refusal or finish == "content_filter" else [],
        wire=_wire(message, given_calls, reasoning),
    )
    if is_malformed:
        step.flags.append("malformed_call")
    return step, reply


def _is_malformed(finish: Any, native: Any) -> bool:
    """Whether the server dropped a call that it could not parse."""
    return (finish != "stop" or native is not None) and MALFORMED_CALL.search(f"{finish} {native}") is not None


def _as_one(choices: list[dict[str, Any]]) -> dict[str, Any]:
    """Some gateways give each block of one reply a choice of its own. A call that is repeated is made once."""
    whole = {**choices[0]}
    message = whole["message"] = {**(whole.get("message") or {})}
    for choice in choices[1:]:
        later, calls = choice.get("message") or {}, message.get("tool_calls") or []
        made = [call["function"] for call in calls]
        if added := [call for call in later.get("tool_calls") or () if call["function"] not in made]:
            message["tool_calls"] = [*calls, *added]
            whole["finish_reason"] = choice.get("finish_reason")
        message |= {name: value for name, value in later.items() if value and not message.get(name)}
    return whole


def _read_call(call: dict[str, Any]) -> Call:
    return read_call(call["function"].get("name"), call["function"].get("arguments"), call.get("id"))


def _read_content(content: Any) -> tuple[str, str, str]:
    """Reasoning, text and refusal."""
    if not content:
        return "", "", ""
    if isinstance(content, str):
        return *split_reasoning(content), ""
    thought = text = refusal = ""
    for block in content if isinstance(content, list) else [content]:
        kind = "text" if isinstance(block, str) else block.get("type")
        if kind in ("thinking", "reasoning"):
            thought += _flatten(block.get(kind) or block.get("text"))
        elif kind == "refusal":
            refusal += as_text(block.get("refusal"))
        else:
            text += _flatten(block)
    leaked, text = split_reasoning(text)
    return join_paragraphs(thought, leaked), text, refusal


def _wire(message: dict[str, Any], calls: Any, reasoning: str) -> dict[str, Any] | None:
    """What must go back beside text and calls, such as signatures. The step's own reasoning is not stored twice."""
    if message.keys() <= _MESSAGE_FIELDS and all(map(_CALL_FIELDS.issuperset, calls)):
        return None
    chat: dict[str, Any] = {}
    for name, value in message.items():
        if name in _MESSAGE_FIELDS:
            continue
        if name in REASONING_FIELDS and value == reasoning:
            chat.setdefault("reasoning_in", []).append(name)
        elif value:
            chat.setdefault("message", {})[name] = value
        elif name == "reasoning_content" and calls:  # DeepSeek wants the key back even when it is empty
            chat.setdefault("message", {})[name] = ""
    extras = [
        {name: value for name, value in call.items() if name not in _CALL_FIELDS and value is not None}
        for call in calls
    ]
    if any(extras):
        chat["calls"] = extras
    return {"chat": chat} if chat else None


def _flatten(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_flatten, value))
    return as_text(value.get("text") if isinstance(value, dict) else value)
