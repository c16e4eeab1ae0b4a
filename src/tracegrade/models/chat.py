"""OpenAI Chat Completions, which many other servers speak too: writing requests, reading replies, joining streams."""

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from .._util.json_text import encode
from ..trace import Call, Step
from .base import Model
from .client import UNSUPPORTED, HttpClient, Workaround
from .endpoint import ProviderDefaults
from .failures import MALFORMED_CALL
from .history import History
from .replies import as_text, join_paragraphs, read_call, split_reasoning

REASONING_FIELDS = ("reasoning_content", "reasoning")

_MESSAGE_FIELDS = {"role", "name", "content", "tool_calls", "function_call", "refusal", "annotations", "audio"}
_CALL_FIELDS = {"id", "type", "index", "function"}
_SERVER_GAVE_UP = ("error", "abort", "insufficient_system_resource")

_GROWING = ("text", "summary")  # the parts of a reasoning detail that arrive in pieces

OPENAI = ProviderDefaults(
    "https://api.openai.com/v1", "/chat/completions", "OPENAI_BASE_URL", "OPENAI_API_KEY", on_azure=True
)

_OTHER_CAP_FIELD = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


class ChatHistory(History):
    def __init__(self, tools: Collection[str], needs_reasoning: bool = False) -> None:
        super().__init__(tools)
        self._needs_reasoning = needs_reasoning  # whether each step with calls must carry reasoning_content

    def _add_step(self, step: Step) -> None:
        message: dict[str, Any] = {"role": "assistant", "content": step.text if step.text.strip() else None}
        wire = (step.wire or {}).get("chat", {})
        if wire:
            self._has_reasoning = True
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
    return MALFORMED_CALL.search(f"{finish} {native}") is not None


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


def assemble(events: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The reply as it would be without streaming. None if no chunk says why it ended."""
    reply: dict[str, Any] = {}
    choices: dict[int, _Choice] = defaultdict(_Choice)
    for chunk in events:
        reply |= {name: value for name, value in chunk.items() if value is not None}
        for choice in chunk.get("choices") or ():
            if choice.get("error"):
                return {"error": choice["error"]}
            choices[choice.get("index") or 0].add(choice)
    reasons = next((each.reasons for each in choices.values() if "finish_reason" in each.reasons), None)
    if reasons is None:
        return None
    return reply | {"choices": [reasons | choices[index].whole() for index in sorted(choices)]}


class _Choice:
    def __init__(self) -> None:
        self.reasons: dict[str, Any] = {}
        self._pieces: dict[str, list[Any]] = {}
        self._calls = _Calls()

    def add(self, choice: dict[str, Any]) -> None:
        for name in ("finish_reason", "native_finish_reason"):
            if choice.get(name):
                self.reasons[name] = choice[name]
        for name, piece in (choice.get("delta") or {}).items():
            if name == "tool_calls":
                self._calls.add(piece or ())
            elif name != "role":
                self._pieces.setdefault(name, []).append(piece)

    def whole(self) -> dict[str, Any]:
        message = {name: _whole(given) for name, given in self._pieces.items()}
        return {"message": message | {"tool_calls": self._calls.made}, **self.reasons}


class _Calls:
    def __init__(self) -> None:
        self.made: list[dict[str, Any]] = []
        self._latest: dict[int | None, dict[str, Any]] = {}

    def add(self, pieces: Any) -> None:
        for piece in pieces:
            given = piece.get("function") or {}
            call = self._latest.get(piece.get("index"))
            if call is None or _starts_another(call, piece.get("id"), given):
                call = self._latest[piece.get("index")] = {"function": {"name": ""}}
                self.made.append(call)
            call |= {name: value for name, value in piece.items() if name != "function" and value}
            function = call["function"]
            if given.get("name") != function["name"]:  # some servers repeat it in every chunk
                function["name"] += given.get("name") or ""
            function["arguments"] = _joined(function.get("arguments"), given.get("arguments"))


def _starts_another(call: dict[str, Any], new_id: Any, given: dict[str, Any]) -> bool:
    """Gemini sends each call whole, all under one index or none, and at times without ids."""
    if not (given.get("name") and call["function"]["name"]):
        return False
    if new_id and call.get("id") and new_id != call["id"]:
        return True
    before, now = (str(each.get("arguments") or "").strip() for each in (call["function"], given))
    return before.endswith("}") and now.startswith("{")


def _whole(pieces: list[Any]) -> Any:
    given = [piece for piece in pieces if piece is not None]
    if given and all(isinstance(piece, str) for piece in given):
        return "".join(given)  # adding them up one by one takes quadratic time
    return functools.reduce(_joined, given, None)


def _joined(before: Any, piece: Any) -> Any:
    if not before or not piece:
        return before or (before if piece is None else piece)
    if isinstance(before, str) and isinstance(piece, str):
        return before + piece
    if isinstance(before, dict) and isinstance(piece, dict):
        return before | piece
    # Mistral's content is a list of blocks while it thinks, and text afterwards.
    items = before if isinstance(before, list) else [before]
    for item in piece if isinstance(piece, list) else [piece]:
        if _continues(items[-1], item):
            grown = {name: _joined(items[-1].get(name), item[name]) for name in _GROWING if name in item}
            items[-1] |= {name: value for name, value in item.items() if value} | grown
        else:
            items.append(item)
    return items


def _continues(last: Any, item: Any) -> bool:
    """OpenRouter's `reasoning_details` must go back whole, and come as fragments that share an index."""
    if not (isinstance(last, dict) and isinstance(item, dict)) or "index" not in item or "data" in item:
        return False
    return (last.get("index"), last.get("type")) == (item["index"], item.get("type"))


class ChatClient(HttpClient[ChatHistory]):
    provider = OPENAI
    own_fields = ("messages", "stream_options")
    cap_fields = tuple(_OTHER_CAP_FIELD)

    _read = staticmethod(read_reply)
    _assemble = staticmethod(assemble)

    def __init__(self, model: Model, name: str) -> None:
        super().__init__(model, name)
        is_openai = self._endpoint.is_azure or self._endpoint.host.endswith((".openai.com", ".azure.com"))
        self._first_cap_field = model.max_tokens_field or ("max_completion_tokens" if is_openai else "max_tokens")

    def _own_settings(self) -> dict[str, Any]:
        return {"temperature": self._model.temperature, "reasoning_effort": self._model.reasoning_effort}

    def _tool_fields(self, tools: Sequence[dict[str, Any]], must_call: bool) -> dict[str, Any]:
        return {
            "tools": list(tools),
            "parallel_tool_calls": self._model.parallel_calls,
            "tool_choice": "required" if must_call else None,
        }

    def _new_history(self, tools: frozenset[str]) -> ChatHistory:
        return ChatHistory(tools, needs_reasoning=self._endpoint.host == "api.deepseek.com")

    def _varying_fields(self, history: ChatHistory, workarounds: frozenset[str]) -> dict[str, Any]:
        asks_for_usage = "stream" in workarounds and "no_stream_options" not in workarounds
        return {
            self._cap_field(workarounds): self._model.max_tokens,
            "stream_options": {"include_usage": True} if asks_for_usage else None,
            "messages": history.encoded(),
        }

    def _workaround_for(self, refusal: str) -> Workaround | None:
        if not UNSUPPORTED.search(refusal):
            return None
        if "stream_options" in refusal:
            return Workaround("no_stream_options", "The server rejected stream_options, so it is not sent.")
        field = self._first_cap_field
        if field in refusal and self._model.max_tokens is not None and not self._model.max_tokens_field:
            return Workaround(
                "cap_field", f"The server rejected {field}, so the cap is sent as {_OTHER_CAP_FIELD[field]}."
            )
        return None

    def _cap_field(self, workarounds: frozenset[str]) -> str:
        return _OTHER_CAP_FIELD[self._first_cap_field] if "cap_field" in workarounds else self._first_cap_field

    def _cap_advice(self) -> str:
        return f" Try --max-tokens-field {_OTHER_CAP_FIELD[self._cap_field(self._workarounds)]}."
