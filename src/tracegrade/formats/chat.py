"""OpenAI chat and Anthropic messages: bare lists, fine-tuning lines, and requests with their responses.

One reader serves both, since a conversation without calls is the same in each, and proxies mix the two.
"""

from typing import Any

from msgspec import Struct

from .._util.documents import shaped, within
from ..errors import InputError
from ..models.prices import tier_of
from .base import Format, Imported, Source
from .conversation import Conversation, messages_of
from .otel.messages import decoded
from .transcript import (
    ChatToolCall,
    FunctionCall,
    exchange_in,
    got_error,
    schemas_of,
    text_of,
    usage_in,
)

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
# Where other APIs keep calls. A record that mixes them with chat messages would seem to hold none.
_FOREIGN_FIELDS = ("toolInvocations", "toolUse", "toolResult", "functionCall", "functionResponse")
_CAMEL_CASE = {"toolCalls": "tool_calls", "toolCallId": "tool_call_id", "isError": "is_error"}


class _Custom(Struct):
    name: str
    input: str = ""


class _Call(ChatToolCall):
    custom: _Custom | None = None
    args: Any = None
    input: Any = None


class _Message(Struct):
    role: str
    content: Any = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    function_call: FunctionCall | None = None
    tool_call_id: str | int | None = None
    name: Any = None
    model: Any = None
    status: Any = None
    is_error: bool | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    usage: dict[str, Any] | None = None


class _Block(Struct):
    type: str
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None
    thinking: Any = None


class _Request(Struct):
    messages: list[Any] = []
    system: Any = None
    model: str | None = None
    tools: list[dict[str, Any]] | None = None
    functions: list[dict[str, Any]] | None = None


class _Choice(Struct):
    message: dict[str, Any]
    finish_reason: str | None = None


class _Response(Struct):
    model: str | None = None
    choices: list[_Choice] | None = None
    content: list[Any] | None = None
    stop_reason: str | None = None


def recognises(document: Any) -> bool:
    """Whether the document is a list of chat messages, or a record that holds one."""
    return any(isinstance(each, dict) and "role" in each for each in messages_of(document)[:3])


def read(document: Any, source: Source) -> Imported:
    """Read one conversation, or one logged request with its response."""
    record = document if isinstance(document, dict) else {"messages": document}
    asked, answered = exchange_in(record)
    request, response = shaped(asked, _Request), shaped(answered, _Response)
    request.messages = messages_of(record)
    has_reply = bool(response.choices) or response.content is not None
    failed = not has_reply and got_error(record, answered)
    if "request" in record and isinstance(record.get("response"), str) and not (answered or failed):
        raise InputError("its response is text that is not a JSON object")
    reply = response.choices[0].message if response.choices else {"content": response.content}
    if answered is record and request.messages[-1:] == [reply]:  # the logger put the reply in both places
        request.messages = request.messages[:-1]
    transcript = Conversation()
    if request.system:
        transcript.tell(text_of(request.system), by_user=False)
    model = None if failed else response.model or request.model  # a request may use an alias of the model that answers
    has_blocks = False
    for number, message in enumerate(request.messages, 1):
        with within(f"message {number}"):
            has_blocks |= _add(transcript, _message(message), model)
    if has_reply:
        with within("the response"):
            _add(transcript, _message({**reply, "role": "assistant"}), model)
        stop = response.choices[0].finish_reason if response.choices else response.stop_reason
        transcript.account(transcript.steps[-1], model, usage_in(answered), stop, tier_of(answered))
    name = "anthropic-messages" if has_blocks or request.system or response.content is not None else "openai-chat"
    imported = transcript.imported(name, record, schemas_of(request.tools or request.functions))
    imported.agent, imported.failed, imported.may_continue = model or imported.agent, failed, bool(answered) or failed
    return imported


def _message(fields: Any) -> _Message:
    if isinstance(fields, dict):  # JavaScript SDKs write the same fields in camelCase
        if "content" not in fields:  # Cursor nests a message beside its role, and apps rename its text
            inner = fields.get("message", fields.get("text"))
            fields = fields | (inner if isinstance(inner, dict) else {"content": inner})
        fields = {_CAMEL_CASE.get(key, key): value for key, value in fields.items()}
        fields["tool_calls"] = decoded(fields.get("tool_calls")) or None  # a database column holds them as text
    message = shaped(fields, _Message)
    parts = [part for key in ("content", "parts") if isinstance(fields.get(key), list) for part in fields[key]]
    holders = [each for each in (fields, *parts) if isinstance(each, dict)]
    foreign = [key for each in holders for key in _FOREIGN_FIELDS if each.get(key)]
    if isinstance(fields.get("parts"), list) and fields["parts"]:
        is_copy = message.content and all(isinstance(each, dict) and "text" in each for each in fields["parts"])
        foreign += ["parts"] * (not is_copy)
    if foreign and not message.tool_calls:
        raise InputError(f"it holds the field {foreign[0]}, which is neither OpenAI's nor Anthropic's and is not read")
    return message


def _add(transcript: Conversation, message: _Message, model: str | None) -> bool:
    """Add a message, and return whether it has Anthropic's blocks."""
    role = _ROLES.get(message.role.lower(), message.role.lower())
    if role == "tool":
        failed = message.status == "error" or message.is_error
        transcript.result(message.tool_call_id, text_of(message.content), failed, tool=message.name)
        return False
    text, blocks = _split(message.content)
    if role == "assistant":
        thoughts = [message.reasoning_content or message.reasoning, *(block.thinking for block in blocks)]
        step = transcript.step(text or message.refusal or "", "\n".join(map(text_of, filter(None, thoughts))))
        reported = {"usage": message.usage}
        transcript.account(step, message.model or model, usage_in(reported), tier=tier_of(reported))
        for call in message.tool_calls or ():
            if call.custom:
                transcript.call(call.custom.name, {"input": call.custom.input}, call.id)
            else:
                function = call.function or call
                transcript.call(function.name, function.arguments or call.args or call.input, call.id)
        if message.function_call:
            transcript.call(message.function_call.name, message.function_call.arguments, None)
    elif role not in ("user", "system"):
        raise InputError(f"the role {message.role[:40]!r} is not system, developer, user, assistant or tool")
    for block in blocks:
        if block.type.endswith("tool_use") and role == "assistant":
            # A message may hold one call in both spellings.
            if not any(block.id and call.id == block.id for call in transcript.steps[-1].calls):
                made = transcript.call(block.name, block.input, block.id)
                transcript.built_in += [made.tool] * (block.type != "tool_use")
        elif block.type.endswith("tool_result"):
            transcript.result(block.tool_use_id, text_of(block.content), block.is_error)
    if role != "assistant" and (text or not blocks):
        transcript.tell(text, by_user=role == "user")
    return bool(blocks)


def _split(content: Any) -> tuple[str, list[_Block]]:
    if not isinstance(content, list):
        return text_of(content), []
    parts, blocks = [], []
    for part in content:
        if isinstance(part, dict) and str(part.get("type")).endswith(("tool_use", "tool_result", "thinking")):
            blocks.append(shaped(part, _Block))
        elif isinstance(part, dict) and part.get("type") in ("tool-call", "tool_call"):
            raise InputError(f"it holds a part of the type {part['type']}, which is neither OpenAI's nor Anthropic's")
        else:
            parts.append(part if isinstance(part, str) else text_of([part]))
    return "\n".join(parts), blocks


FORMAT = Format("OpenAI chat or Anthropic messages", recognises, read, per_line=True)
