"""Contents of the Gemini API: chat histories, and requests with their responses, in camelCase or snake_case."""

import re
from typing import Any

from .._util.documents import shaped, within
from ..trace import Usage
from .base import Format, Imported, Source
from .conversation import Conversation, Record, counted, messages_of, record_of, section, unknown_role
from .otel.messages import schemas_in
from .otel.operations import count
from .transcript import exchange_in, got_error, text_of

_CAPITAL = re.compile(r"(?<=[a-z])[A-Z]")


def snake_case(record: Any) -> Record:
    """An object's own keys as the Python SDK spells them, without the nulls that it writes for unset fields."""
    fields = record_of(record).items()
    return {_CAPITAL.sub(r"_\g<0>", key).lower(): value for key, value in fields if value is not None}


def recognises(document: Any) -> bool:
    """Whether the document holds messages whose parts have no type, and that have no other content."""
    messages = list(map(record_of, messages_of(document)))
    if any("tool_calls" in message for message in messages):
        return False
    for message in messages:
        parts = message.get("parts")
        if isinstance(parts, list) and parts and not (message.get("content") or message.get("kind")):
            return not any("type" in record_of(part) for part in parts)
    return False


def read(document: Any, source: Source) -> Imported:
    """Read one conversation, or one logged request with its response."""
    record = record_of(document)
    asked, answered = exchange_in(record)
    request, response = snake_case(asked), snake_case(answered or record)
    request |= snake_case(request.get("config"))
    conversation = Conversation()
    if system := request.get("system_instruction"):
        parts = system.get("parts") if isinstance(system, dict) else system
        add_content(conversation, {"role": "system", "parts": parts})
    conversation.add_each(messages_of(document), add_content)
    model = response.get("model_version") or request.get("model")
    candidate = snake_case(next(iter(shaped(response.get("candidates", []), list[Any])), None))
    if candidate:
        conversation.end_reply()
        with within("the response"):
            add_content(conversation, section(candidate, "content") | {"role": "model"})
        conversation.account(conversation.reply(), model, usage_of(response), candidate.get("finish_reason"))
    imported = conversation.imported("gemini", record, schemas_in(request.get("tools")))
    imported.failed = not candidate and got_error(record, answered)
    if isinstance(model, str) and not imported.failed:
        imported.agent = model.removeprefix("models/")
    imported.may_continue = bool(candidate) or imported.failed
    for call in imported.traces[0].calls if imported.may_continue else ():
        call.id = ""  # clients add ids to a response's calls, or strip them, before they send it back
    return imported


def add_content(conversation: Conversation, content: Record) -> None:
    """Add one content. The model's contents in a row are one reply, since a streamed chat keeps each chunk."""
    role, parts = content.get("role") or "user", content.get("parts") or content.get("content") or []
    if role not in ("model", "assistant", "user", "function", "tool", "system"):
        raise unknown_role(role, "user or model")
    by_model, texts = role in ("model", "assistant"), []
    for written in parts if isinstance(parts, list) else [parts]:
        part = {"text": written} if isinstance(written, str) else snake_case(shaped(written, Record))
        if call := section(part, "function_call"):
            conversation.ask(call.get("name"), call.get("args"), call.get("id"))
        elif result := section(part, "function_response"):
            conversation.end_reply()
            conversation.result(result.get("id"), _reply(result.get("response")), tool=result.get("name"))
        elif code := section(part, "executable_code"):
            conversation.ask("code_execution", {"code": code.get("code")}, built_in=True)
        elif ran := section(part, "code_execution_result"):
            failed = ran.get("outcome") not in (None, "OUTCOME_OK")
            conversation.result(None, text_of(ran.get("output")), failed, tool="code_execution")
        elif part.get("thought"):
            conversation.think(text_of(part.get("text")))
        elif "text" in part:
            texts.append(text_of(part["text"]))
        elif part.keys() & {"inline_data", "file_data"}:
            texts.append("[file]")
    if texts and by_model:
        conversation.say("".join(texts), separator="")
    elif texts:
        conversation.tell("\n".join(texts), by_user=role != "system")


def _reply(response: Any) -> str:
    """A response must be an object, so SDKs wrap what the tool returned."""
    if isinstance(response, dict) and list(response) in (["result"], ["output"]):
        (response,) = response.values()
    return text_of(response)


def usage_of(response: Record) -> Usage | None:
    """The usage of a response whose keys are in snake_case. Gemini counts thoughts beside the candidates."""
    usage = snake_case(response.get("usage_metadata"))
    names = ("prompt", "tool_use_prompt", "candidates", "thoughts", "cached_content", "total")
    prompt, of_tools, output, thought, read, total = (count(usage.get(f"{name}_token_count")) or 0 for name in names)
    prompt += of_tools
    # The total decides, since adapters for other models count the thoughts among the candidates.
    output = total - prompt if total > prompt > 0 else output + thought
    written = response.get("cache_creation_token_count")
    return counted(prompt, output, read=read, written=written, thought=thought) if usage else None


FORMAT = Format("Gemini contents", recognises, read, per_line=True)
