"""Pydantic AI's message history, as `all_messages_json()` writes it."""

from typing import Any

from msgspec.structs import replace

from .._util.documents import shaped
from ..models.prices import tier_of
from ..trace import Usage
from .base import Format, Imported, Source
from .conversation import Conversation, Record, counted, messages_of, priced, record_of, section
from .otel.messages import first
from .otel.operations import amount
from .transcript import text_of

_NOT_RUN = ("denied", "skipped", "interrupted")


def recognises(document: Any) -> bool:
    """Whether the document holds model requests and responses."""
    messages = map(record_of, messages_of(document)[:3])
    return any(each.get("kind") in ("request", "response") and "parts" in each for each in messages)


def read(document: Any, source: Source) -> Imported:
    """Read one conversation."""
    conversation, messages = Conversation(), shaped(messages_of(document), list[Record])
    if instructions := next(filter(None, (message.get("instructions") for message in messages)), None):
        conversation.tell(text_of(instructions), by_user=False)
    conversation.add_each(messages, _add)
    imported = conversation.imported("pydantic-ai", record_of(document))
    (trace,) = imported.traces
    for failure in (
        each for message in messages for each in shaped(message.get("failed_attempts") or [], list[Record])
    ):
        trace.retries += 1
        if usage := _usage(section(failure, "usage")):  # a rejected response is paid for too
            trace.usage += priced(usage, text_of(failure.get("model_name")))
    return imported


def _add(conversation: Conversation, message: Record) -> None:
    conversation.end_reply()
    if message.get("kind") == "response":
        usage, tier = _usage(section(message, "usage")), tier_of(section(message, "provider_details"))
        conversation.account(conversation.reply(), message.get("model_name"), usage, message.get("finish_reason"), tier)
    for part in shaped(message.get("parts") or [], list[Record]):
        kind, content, tool = str(part.get("part_kind")), part.get("content"), part.get("tool_name")
        if kind == "text":
            conversation.say(text_of(content))
        elif kind == "thinking":
            conversation.think(text_of(content))
        elif kind.endswith("tool-call"):
            conversation.ask(tool, _arguments(part.get("args")), part.get("tool_call_id"))
        elif kind.endswith("tool-return") or (kind == "retry-prompt" and tool):
            failed = kind == "retry-prompt" or part.get("outcome") in ("failed", "retried") or None
            ran = part.get("outcome") not in _NOT_RUN
            conversation.result(part.get("tool_call_id"), text_of(content), failed, tool=tool, ran=ran)
        elif kind == "user-prompt":
            conversation.tell(_prompt(content), by_user=True)
        elif kind == "speech" and part.get("speaker") == "user":
            conversation.tell(text_of(part.get("transcript")), by_user=True)
        elif kind == "speech":
            conversation.say(text_of(part.get("transcript")))
        elif content and message.get("kind") == "request":  # a system prompt, or feedback on the model's output
            conversation.tell(_prompt(content) if kind == "capability" else text_of(content), by_user=False)


def _arguments(written: Any) -> Any:
    """The first releases wrapped them."""
    is_wrapped = isinstance(written, dict) and list(written) in (["args_json"], ["args_dict"])
    return next(iter(written.values())) if is_wrapped else written


def _prompt(content: Any) -> str:
    texts = []
    for item in content if isinstance(content, list) else [content]:
        if not isinstance(item, dict):
            texts.append(text_of(item))
        elif item.get("kind") != "cache-point":
            texts.append(text_of(item.get("content", f"[{item.get('kind')}]")))
    return "\n".join(texts)


def _usage(usage: Record) -> Usage | None:
    """Older releases have cached tokens only among the details, under the provider's names."""
    fields = section(usage, "details") | {key: value for key, value in usage.items() if value}
    found = counted(
        first(fields, "request_tokens", "input_tokens"),
        first(fields, "response_tokens", "output_tokens") or 0,
        fields.get("total_tokens"),
        read=first(fields, "cache_read_tokens", "cache_read_input_tokens", "cached_tokens", "cached_content_tokens"),
        written=first(fields, "cache_write_tokens", "cache_creation_input_tokens"),
        hour=fields.get("cache_write_1h_tokens"),
        thought=first(fields, "output_reasoning_tokens", "reasoning_tokens", "thoughts_tokens"),
    )
    return found and replace(found, cost=amount(usage.get("cost")) or None)


FORMAT = Format("Pydantic AI messages", recognises, read, per_line=True)
