"""Training conversations whose calls are written as text: ShareGPT, LLaMA-Factory, and Hermes and Glaive tags."""

import re
from collections.abc import Iterator
from typing import Any

from .._util.documents import shaped
from .base import Format, Imported, Source
from .conversation import Conversation, Record, messages_of, parts_in, record_of, section, unknown_role
from .otel.messages import decoded, first, python_literal
from .transcript import schemas_of, text_of

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bard", "bing", "model"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
    **dict.fromkeys(("observation", "tool", "tool_response", "function", "function_response"), "tool"),
    "system": "system",
}
_GLAIVE_ARGUMENTS = re.compile(r"""("arguments":\s*)'(.*)'(\s*\})$""", re.DOTALL)


def recognises(document: Any) -> bool:
    """Whether the document holds `from` and `value` messages, or chat messages with their calls in the text."""
    messages = [each for each in messages_of(document, "conversations") if isinstance(each, dict)]
    if any("from" in each and "value" in each for each in messages[:3]):
        return True
    if any(each.get("tool_calls") for each in messages):
        return False
    if any("value" in part and "type" in part for part in parts_in(messages, "content")):
        return True
    said = [
        (each["role"], each["content"]) for each in messages if "role" in each and isinstance(each.get("content"), str)
    ]
    if any(role in ("function_call", "tool_call", "observation") for role, _ in said) or (
        said and "conversations" in document
    ):
        return True
    # Tags that nothing answers may be a model's failed attempt at a call.
    is_answered = any(role == "tool" or (role == "user" and _is_reply(text)) for role, text in said)
    return is_answered and any(role == "assistant" and "<tool_call>" in text for role, text in said)


def _is_reply(text: str) -> bool:
    return text.lstrip().startswith("<tool_response>")


def read(document: Any, source: Source) -> Imported:
    """Read one conversation. Of a preference pair, the chosen reply is read."""
    record, conversation = record_of(document), Conversation()
    if system := record.get("system"):
        conversation.tell(text_of(system), by_user=False)
    chosen = section(record, "chosen")
    conversation.add_each([*messages_of(document, "conversations"), *[chosen] * bool(chosen)], _add)
    tools = decoded(record.get("tools"))
    is_listed = isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)
    schemas = schemas_of(tools) if is_listed else []
    for function in (schema["function"] for schema in schemas):
        if section(function, "parameters").get("type") != "object":  # many data sets have a notation of their own
            function.pop("parameters", None)
    return conversation.imported("sharegpt", record, schemas)


def _add(conversation: Conversation, message: Record) -> None:
    author, content = first(message, "from", "role"), first(message, "value", "content")
    if (role := _ROLES.get(str(author).lower().replace("-", "_"))) is None:
        raise unknown_role(author, "system, human, gpt, function_call or observation")
    is_typed = isinstance(content, list) and all({"type", "value"} <= record_of(part).keys() for part in content)
    parts = [(part["type"], text_of(part["value"])) for part in content] if is_typed else [("text", text_of(content))]
    if role in ("assistant", "call"):
        if role == "assistant":
            conversation.end_reply()
        for kind, text in parts:
            _add_part(conversation, "tool_call" if role == "call" and kind == "text" else kind, text)
        for call in shaped(message.get("tool_calls") or [], list[Record]):
            _add_calls(conversation, call)
        return
    texts = [text if kind == "text" else f"[{kind}]" for kind, text in parts]
    if role == "tool" or (role == "user" and _is_reply("".join(texts))):
        conversation.end_reply()
        _add_results(conversation, texts, message.get("tool_call_id"))
    else:
        conversation.tell("\n".join(texts), by_user=role == "user")


def _tagged(text: str, tag: str) -> tuple[str, list[str]]:
    """The text outside a tag, and inside each. The last may be left open."""
    outside, *rest = text.split(f"<{tag}>")
    pieces = [each.partition(f"</{tag}>") for each in rest]
    return "".join([outside, *(after for _, _, after in pieces)]).strip(), [inner.strip() for inner, _, _ in pieces]


def _add_part(conversation: Conversation, kind: str, text: str) -> None:
    if kind == "reasoning":
        conversation.think(text)
        return
    if kind not in ("text", "tool_call"):
        conversation.say(f"[{kind}]")
        return
    if text.lstrip().startswith("<think>"):
        text, thoughts = _tagged(text, "think")
        conversation.think("\n".join(thoughts))
    calls = [text] if kind == "tool_call" and not ("<tool_call>" in text and decoded(text) is text) else []
    if not calls:
        text, calls = _tagged(text.replace("<functioncall>", "<tool_call>").replace("<|endoftext|>", ""), "tool_call")
        conversation.say(text)
    for call in calls:
        _add_calls(conversation, call)


def _add_calls(conversation: Conversation, written: Any) -> None:
    parsed = decoded(written)
    if isinstance(parsed, str):
        parsed = python_literal(parsed) or decoded(_GLAIVE_ARGUMENTS.sub(r"\1\2\3", parsed))
    if isinstance(parsed, str):
        if name := re.search(r"""["']name["']\s*:\s*["']([^"']+)""", parsed):
            conversation.ask(name[1], parsed)  # the model's JSON is broken
        else:
            conversation.say(f"<tool_call>{parsed}</tool_call>")
        return
    for call in shaped(parsed if isinstance(parsed, list) else [parsed], list[Record]):
        function = section(call, "function") or call
        conversation.ask(function.get("name"), first(function, "arguments", "parameters"), call.get("id"))


def _add_results(conversation: Conversation, texts: list[str], id: Any) -> None:
    """One observation may answer all the calls of a step: in tags, or as a list."""
    replies: list[Any] = [reply for text in texts for reply in _replies(text)]
    waiting = sum(call.result is None for call in conversation.steps[-1].calls) if conversation.steps else 1
    if not waiting and id is None:
        conversation.unasked_result("\n".join(replies))
        return
    if len(replies) == 1 and isinstance(listed := decoded(replies[0]), list) and len(listed) == waiting:
        replies = listed if waiting > 1 or _is_wrapped(listed[0]) else replies
    if len(replies) > max(waiting, 1):
        replies = ["\n".join(replies)]
    for reply in replies:
        fields = decoded(reply)
        if _is_wrapped(fields):
            conversation.result(id, text_of(first(fields, "content", "results")), tool=fields["name"])
        else:
            conversation.result(id, text_of(reply))


def _replies(text: str) -> Iterator[str]:
    """LLaMA-Factory leaves out the first and the last tag."""
    if "tool_response>" not in text:
        yield text
    else:
        yield from _tagged(text if _is_reply(text) else f"<tool_response>{text}", "tool_response")[1]


def _is_wrapped(reply: Any) -> bool:
    return record_of(reply).keys() - {"tool_call_id"} in ({"name", "content"}, {"name", "results"})


FORMAT = Format("ShareGPT or LLaMA-Factory conversations", recognises, read, per_line=True)
