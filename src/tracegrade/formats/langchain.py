"""LangChain messages in each of their serialisations, alone or in a LangGraph state."""

from typing import Any

from msgspec.structs import replace

from .._util.documents import shaped
from ..models.prices import tier_of
from ..trace import NO_USAGE, Usage
from .base import Format, Imported, Source
from .conversation import Conversation, Record, counted, messages_of, record_of, section, unknown_role
from .otel.messages import first, langchain_fields
from .otel.operations import amount, count
from .transcript import text_of, usage_in

_STATES = ("values", "channel_values")
_CALLS = ("tool_use", "tool_call", "function_call", "tool_call_chunk", "invalid_tool_call", "input_json_delta")


def recognises(document: Any) -> bool:
    """Whether the document holds LangChain's messages."""
    fields = (langchain_fields(each) for each in _messages(document)[:8] if isinstance(each, dict))
    return any(each.get("type") in ("human", "ai") and "content" in each for each in fields)


def _messages(document: Any) -> list[Any]:
    if (
        isinstance(document, list)
        and document
        and all({"values", "next"} <= record_of(each).keys() for each in document)
    ):
        return max(map(_messages, document), key=len)  # the checkpoints of one thread
    if isinstance(document, list) and len(document) == 1 and isinstance(document[0], list):
        return document[0]  # a batch of one
    return messages_of(document) or messages_of(section(document, *_STATES))


def read(document: Any, source: Source) -> Imported:
    """Read one conversation."""
    record, conversation = record_of(document), Conversation()
    messages = [langchain_fields(each) for each in shaped(_messages(document), list[Record])]
    conversation.add_each(_merged(messages), _add)
    return conversation.imported("langchain", {"session_id": record.get("thread_id")} | record)


def _merged(messages: list[Record]) -> list[Record]:
    """As in LangGraph, a message replaces the one with its id. Ids that servers repeat do not merge other messages."""
    merged: list[Record] = []
    places: dict[str, int] = {}
    for message in messages:
        calls = [record_of(call).get("id") for call in shaped(message.get("tool_calls") or [], list[Any])]
        key = text_of(
            [message.get(name) for name in ("id", "type", "tool_call_id")] + (calls or [message.get("content")])
        )
        if message.get("id") and key in places:
            merged[places[key]] = message
        else:
            places[key] = len(merged)
            merged.append(message)
    return merged


def _add(conversation: Conversation, message: Record) -> None:
    role, content = first(message, "role", "type"), message.get("content")
    conversation.end_reply()
    if role in ("ai", "assistant"):
        _add_reply(conversation, message)
    elif role in ("tool", "function"):
        failed = message.get("status") == "error" or None
        conversation.result(message.get("tool_call_id"), text_of(content), failed, tool=message.get("name"))
    elif role in ("human", "user", "system", "developer"):
        parts = content if isinstance(content, list) else [content]
        text = "\n".join(text_of([part] if isinstance(part, dict) else part) for part in parts)
        conversation.tell(text, by_user=role in ("human", "user"))
    elif role != "remove":
        raise unknown_role(role, "system, human, ai or tool")


def _add_reply(conversation: Conversation, message: Record) -> None:
    about, extra, content = (
        section(message, "response_metadata"),
        section(message, "additional_kwargs"),
        message.get("content"),
    )
    step = conversation.reply()
    step.agent = text_of(message.get("name")) or None
    usage = usage_of(message)
    if about.get("__is_handoff_back"):  # a supervisor graph writes this reply itself
        usage = NO_USAGE
    stop = first(about, "finish_reason", "stop_reason", "stopReason", "done_reason")
    conversation.account(step, first(about, "model_name", "model", "model_id"), usage, stop, tier_of(about))
    conversation.think(text_of(extra.get("reasoning_content")))
    in_content = []
    for block in content if isinstance(content, list) else [content]:
        if record_of(block).get("type") in _CALLS:
            in_content += [block] * bool(record_of(block).get("name"))
        else:
            _add_block(conversation, block)
    # One call may be written in three places: parsed, as the provider sent it, and among the content.
    parsed = [
        each for key in ("tool_calls", "invalid_tool_calls") for each in shaped(message.get(key) or [], list[Any])
    ]
    legacy = [extra["function_call"]] if extra.get("function_call") else []
    for call in shaped(parsed or extra.get("tool_calls") or in_content or legacy, list[Record]):
        function = section(call, "function") or call
        conversation.ask(
            function.get("name"), first(function, "args", "arguments", "input"), first(call, "call_id", "id")
        )


def _add_block(conversation: Conversation, block: Any) -> None:
    kind = str(record_of(block).get("type"))
    if not isinstance(block, dict):
        conversation.say(text_of(block))
    elif kind in ("thinking", "reasoning", "reasoning_content"):
        thought = first(block, "thinking", "reasoning", "summary") or section(block, kind).get("text")
        conversation.think(text_of(thought))
    elif kind in ("server_tool_use", "server_tool_call", "mcp_tool_use"):
        conversation.ask(block.get("name"), first(block, "input", "args"), block.get("id"))
    elif kind.endswith("_tool_result"):
        failed = block.get("status") == "error" or bool(block.get("is_error")) or None
        conversation.result(
            first(block, "tool_use_id", "tool_call_id"), text_of(first(block, "content", "output")), failed
        )
    elif "text" in block or "refusal" in block:
        conversation.say(text_of(first(block, "text", "refusal")))


def usage_of(holder: Record) -> Usage | None:
    """The usage of a message or a run: LangChain's own counts, or else the provider's."""
    usage = section(holder, "usage_metadata")
    if not usage.get("input_tokens"):
        about = section(holder, "response_metadata", "llm_output") or holder
        usage = section(about, "token_usage", "usage", "tokenUsage", "estimatedTokenUsage")
        return usage_in({"usage": usage}) or counted(usage.get("promptTokens"), usage.get("completionTokens"))
    inputs, outputs = section(usage, "input_token_details"), section(usage, "output_token_details")
    hour = _detail(inputs, "ephemeral_1h_input_tokens")
    found = counted(
        usage["input_tokens"],
        usage.get("output_tokens"),
        usage.get("total_tokens"),
        read=_detail(inputs, "cache_read"),
        written=_detail(inputs, "cache_creation") or hour + _detail(inputs, "ephemeral_5m_input_tokens"),
        hour=hour,
        thought=_detail(outputs, "reasoning"),
    )
    return found and replace(found, cost=amount(usage.get("total_cost")) or None)


def _detail(details: Record, name: str) -> int:
    """A service tier is put before the name, as in `priority_cache_read`."""
    return sum(count(value) or 0 for key, value in details.items() if key.endswith(name))


FORMAT = Format("LangChain messages", recognises, read, per_line=True)
