"""Messages of Amazon Bedrock's Converse API: lists, requests with their responses, invocation logs and Strands."""

from typing import Any

from .._util.documents import shaped, within
from ..trace import Usage
from . import chat
from .base import Format, Imported, Source
from .conversation import Conversation, Record, counted, messages_of, parts_in, record_of, section, unknown_role
from .otel.messages import schemas_in
from .otel.operations import count
from .transcript import exchange_in, got_error, text_of

_MEDIA = ("image", "document", "video", "audio")


def recognises(document: Any) -> bool:
    """Whether the document holds Converse's content blocks, which are named by their one key and have no type."""
    if "inputBodyJson" in section(document, "input"):
        return True
    messages = _messages(document)
    is_chat = "choices" in exchange_in(record_of(document))[1]
    if is_chat or any("tool_calls" in record_of(message) for message in messages):
        return False
    blocks = parts_in(messages, "content")
    return any("toolUse" in block or "toolResult" in block or list(block) == ["text"] for block in blocks)


def _messages(document: Any) -> list[Any]:
    """A session of Strands wraps each message."""
    return [
        each["message"] if "message_id" in record_of(each) and "message" in each else each
        for each in messages_of(document)
    ]


def read(document: Any, source: Source) -> Imported:
    """Read one conversation, or one logged request with its response."""
    record = record_of(document)
    if body := section(section(record, "input"), "inputBodyJson"):
        request = body | {"model": record.get("modelId")}
        record = document = {"request": request, "response": section(section(record, "output"), "outputBodyJson")}
        if not recognises(record):  # InvokeModel logs the model's own protocol
            return chat.read(record, source)
    request, response = exchange_in(record)
    response = response or record
    model = request.get("modelId") or request.get("model")
    model = model.rpartition("/")[2] if isinstance(model, str) and model.startswith("arn:") else model
    conversation = Conversation()
    if system := request.get("system"):
        conversation.tell(_text(system), by_user=False)
    conversation.add_each(_messages(document), lambda into, message: _add(into, message, model))
    if reply := section(section(response, "output"), "message"):
        with within("the response"):
            _add(conversation, reply | {"role": "assistant"}, model)
        conversation.account(conversation.steps[-1], model, _usage(response), response.get("stopReason"))
    imported = conversation.imported(
        "bedrock-converse", record, schemas_in(section(request, "toolConfig").get("tools"))
    )
    imported.failed = not reply and got_error(record, response)
    imported.may_continue = bool(reply) or imported.failed
    return imported


def _add(conversation: Conversation, message: Record, model: Any) -> None:
    role, content = message.get("role"), message.get("content") or []
    if role not in ("user", "assistant", "system"):
        raise unknown_role(role, "user or assistant")
    blocks = [{"text": content}] if isinstance(content, str) else shaped(content, list[Record])
    conversation.end_reply()
    for block in blocks:
        if use := section(block, "toolUse"):
            built_in = use.get("type") == "server_tool_use"
            conversation.ask(use.get("name"), use.get("input"), use.get("toolUseId"), built_in=built_in)
        elif result := section(block, "toolResult"):
            failed = result.get("status") == "error" or None
            conversation.result(result.get("toolUseId"), _text(result.get("content")), failed)
        elif thought := section(block, "reasoningContent"):
            conversation.think(text_of(section(thought, "reasoningText").get("text")))
    if role == "assistant":
        conversation.say(_text(blocks))
        conversation.account(conversation.reply(), model, _usage(section(message, "metadata") or message))
    elif text := _text(blocks):
        conversation.tell(text, by_user=role == "user")


def _text(blocks: Any) -> str:
    if not isinstance(blocks, list):
        return text_of(blocks)
    texts = []
    for block in shaped(blocks, list[Record]):
        texts += [text_of(block[key]) for key in ("text", "json", "searchResult") if key in block]
        texts += [f"[{key}]" for key in _MEDIA if key in block]
        texts += [_text(section(block, "citationsContent").get("content"))]
        texts += [text_of(section(section(block, "guardContent"), "text").get("text"))]
    return "\n".join(filter(None, texts))


def _usage(holder: Record) -> Usage | None:
    """Converse counts cached tokens beside the input."""
    usage = section(holder, "usage")
    fresh, read, written = (count(usage.get(f"{key}Tokens")) for key in ("input", "cacheReadInput", "cacheWriteInput"))
    if fresh is None:
        return None
    lifetimes = shaped(usage.get("cacheDetails") or [], list[Record])
    hour = sum(count(each.get("inputTokens")) or 0 for each in lifetimes if each.get("ttl") == "1h")
    prompt = fresh + (read or 0) + (written or 0)
    return counted(prompt, usage.get("outputTokens"), read=read, written=written, hour=hour)


FORMAT = Format("Bedrock Converse messages", recognises, read, per_line=True)
