"""Messages of Vercel's AI SDK: UI messages and model messages, of version 4 and of version 5 and later."""

from itertools import groupby
from typing import Any

from .._util.documents import shaped
from ..errors import InputError
from ..trace import Usage, total_usage
from .base import Format, Imported, Source
from .conversation import (
    Conversation,
    Record,
    counted,
    messages_of,
    parts_in,
    priced,
    record_of,
    section,
    unknown_role,
)
from .otel.messages import first
from .transcript import text_of

_OUTPUTS = ("text", "json", "content", "error-text", "error-json", "execution-denied")


def recognises(document: Any) -> bool:
    """Whether the document holds messages with typed parts, or with the SDK's calls in their content."""
    messages = messages_of(document)
    if any("tool_calls" in record_of(message) for message in messages):
        return False
    return (
        any(part.get("type") in ("tool-call", "tool-result") for part in parts_in(messages, "content"))
        or any(_is_tool(part) or ("text" in part and "type" in part) for part in parts_in(messages, "parts"))
        or any(parts_in(messages, "toolInvocations"))
    )


def _is_tool(part: Record) -> bool:
    return str(part.get("type")).startswith(("tool-", "dynamic-tool"))


def read(document: Any, source: Source) -> Imported:
    """Read one conversation."""
    record, conversation = record_of(document), Conversation()
    spent: list[Usage] = []
    if system := first(record, "system", "instructions"):
        conversation.tell(text_of(system), by_user=False)
    messages = [*messages_of(document), *messages_of(section(record, "response"))]
    model, denied = record.get("model"), _denied(list(parts_in(messages, "content")))
    conversation.add_each(messages, lambda into, message: spent.extend(_add(into, message, model, denied)))
    imported = conversation.imported("vercel-ai", record)
    imported.traces[0].usage = total_usage(spent) if spent else Usage()
    return imported


def _denied(parts: list[Record]) -> set[str]:
    """The ids of the calls that the user denied. Converted UI messages give those an error as their result."""
    refusals = {str(part.get("approvalId")) for part in parts if part.get("approved") is False} - {"None"}
    return {
        str(part["toolCallId"]) for part in parts if "toolCallId" in part and str(part.get("approvalId")) in refusals
    }


def _add(conversation: Conversation, message: Record, model: Any, denied: set[str]) -> list[Usage]:
    """Add a message, and return the usage of an assistant's. A UI message holds all the steps of a turn."""
    role, parts, before = message.get("role"), _parts(message), len(conversation.steps)
    conversation.end_reply()
    if role in ("user", "system"):
        texts = [text_of([part]) for part in parts if part.get("type") in ("text", "file", "image")]
        conversation.tell("\n".join(texts), by_user=role == "user")
    elif role in ("assistant", "tool"):
        has_boundaries = any(part.get("type") == "step-start" for part in parts)
        for part in parts:
            _add_part(conversation, part, has_boundaries or "parts" not in message, denied)
    elif role != "data":
        raise unknown_role(role, "system, user, assistant or tool")
    if not (made := conversation.steps[before:]):
        return []
    about = message | section(message, "metadata")  # the SDK stores no usage, so apps put it here
    model = first(about, "model", "modelId") or model
    usage = _usage(section(about, "totalUsage", "usage") or about)
    conversation.account(made[-1], model, usage if len(made) == 1 else None, about.get("finishReason"))
    return [priced(usage or Usage(), model if isinstance(model, str) else None)]


def _parts(message: Record) -> list[Record]:
    """Version 4 writes `content` and `toolInvocations` beside the parts, and at first had no parts."""
    content = message.get("parts") or message.get("content") or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else shaped(content, list[Record])
    invocations = shaped(message.get("toolInvocations") or [], list[Record])
    if not invocations or any(map(_is_tool, parts)):
        return parts
    steps: list[Record] = []
    for _, group in groupby(invocations, lambda each: each.get("step")):
        steps += [*({"type": "tool-invocation", "toolInvocation": each} for each in group), {"type": "step-start"}]
    is_finished = all(each.keys() & {"result", "output"} for each in invocations)
    return [*steps, *parts] if is_finished else [*parts, *steps]


def _add_part(conversation: Conversation, part: Record, has_boundaries: bool, denied: set[str]) -> None:
    kind, id = str(part.get("type")), part.get("toolCallId")
    if kind == "step-start":
        conversation.end_reply()
    elif kind in ("text", "reasoning"):
        if not has_boundaries and conversation.steps and conversation.steps[-1].calls:
            conversation.end_reply()  # words after a call were written with its result in view
        if text := text_of(first(part, "text", "reasoning")):
            (conversation.say if kind == "text" else conversation.think)(text)
    elif _is_tool(part) and ("state" in part or "toolInvocation" in part):
        _add_invocation(conversation, section(part, "toolInvocation") or part)
    elif kind == "tool-call":
        conversation.ask(part.get("toolName"), first(part, "input", "args"), id)
    elif kind == "tool-error":
        conversation.result(id, text_of(part.get("error")), True)
    elif kind == "tool-result":
        output = first(part, "output", "result")
        form = output["type"] if "output" in part and record_of(output).get("type") in _OUTPUTS else ""
        reply = text_of(first(output, "value", "reason") if form else output)
        failed = bool(part.get("isError")) or form.startswith("error") or None
        ran = form != "execution-denied" and str(id) not in denied
        conversation.result(id, reply, failed, tool=part.get("toolName"), ran=ran)
    elif kind.startswith(("tool", "function")) and not kind.startswith("tool-approval"):
        raise InputError(f"it holds a part of the type {kind[:40]!r} in a form that the AI SDK does not write")


def _add_invocation(conversation: Conversation, part: Record) -> None:
    """A UI message keeps a call and its result in one part."""
    state, approval = part.get("state"), section(part, "approval")
    tool = part.get("toolName") or str(part.get("type", "")).removeprefix("tool-")
    if state in ("input-streaming", "partial-call"):  # the stream was stopped before the model had made the call
        conversation.say(f"[an unfinished call of {tool}: {text_of(first(part, 'input', 'args'))}]")
        return
    call = conversation.ask(tool, first(part, "input", "args", "rawInput"), part.get("toolCallId"))
    if state == "output-denied" or approval.get("approved") is False:
        conversation.result(call.id, text_of(approval.get("reason")), tool=tool, ran=False)
    elif state == "output-error":
        conversation.result(call.id, text_of(part.get("errorText")), True, tool=tool)
    elif state in ("output-available", "result") or (part.keys() & {"result", "output"} and state is None):
        conversation.result(call.id, text_of(first(part, "output", "result")), tool=tool)


def _usage(usage: Record) -> Usage | None:
    inputs, outputs = section(usage, "inputTokenDetails"), section(usage, "outputTokenDetails")
    return counted(
        first(usage, "inputTokens", "promptTokens"),
        first(usage, "outputTokens", "completionTokens"),
        usage.get("totalTokens"),
        read=inputs.get("cacheReadTokens") or usage.get("cachedInputTokens"),
        written=inputs.get("cacheWriteTokens"),
        thought=outputs.get("reasoningTokens") or usage.get("reasoningTokens"),
    )


FORMAT = Format("messages of Vercel's AI SDK", recognises, read, per_line=True)
