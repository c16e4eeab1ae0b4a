"""Cline's api_conversation_history.json, and the messages.json of its SDK and CLI.

Both hold Anthropic's messages. In the first, a call may be XML in the reply, and its result text from the "user".
"""

import re
from typing import Any

from ..._util.documents import within
from ..._util.json_text import parse_json
from ...trace import Call, Usage, total_usage
from ..atif.payloads import at, first_text
from ..base import Format, Imported, Source
from ..transcript import text_of
from .session import Session, count, dollars, joined, objects, priced, tokens

_XML_CALL = re.compile(r"<([a-z]+(?:_[a-z]+)+|condense)>\s*(?=<\w+>|</\1>)")
_PARAMETER = re.compile(r"\s*<(\w+)>")
_RESULT = re.compile(r"\[\w.*?\] Result:\n?", re.DOTALL)
_FAILED = re.compile(
    r"\s*(The tool execution failed|The user denied this operation|Error executing|Command failed with exit code"
    r"|Skipping tool|Tool \[.*\] was not executed|Tool was interrupted|Task was interrupted)"
    r"|Command executed[^\n]*Exit code: [1-9]"
)
_USERS_WORDS = re.compile(r"<(task|feedback|answer|user_message)>")
_INJECTED = ("<environment_details>", "# task_progress", "# TODO LIST", "# Todo List", "[ERROR]", "[TASK RESUMPTION]")
_TO_THE_USER = {"attempt_completion": "result", "ask_followup_question": "question", "plan_mode_respond": "response"}


def recognises(document: Any) -> bool:
    """Whether the document is a task's history, or a session of the SDK."""
    if isinstance(document, dict):
        return document.keys() >= {"version", "sessionId", "agent", "messages"}
    asked = [
        each for each in objects(document[:2] if isinstance(document, list) else None) if each.get("role") == "user"
    ]
    text = joined(*(first_text(block.get("text")) for each in asked for block in _blocks(each)))
    return "<environment_details>" in text and bool(_USERS_WORDS.search(text))


def read(document: Any, source: Source) -> Imported:
    """Read one task. Its tokens come from ui_messages.json, if that lies beside it."""
    record = document if isinstance(document, dict) else {"messages": document}
    session = Session(first_text(record.get("sessionId")))
    if record.get("agent") in ("subagent", "teammate"):
        session.parent = first_text(at(record, "origin", "parentThreadId"), session.id.partition("__")[0])
        session.id, session.name = first_text(at(record, "origin", "sessionId"), source.name), record["agent"]
    if system := first_text(record.get("system_prompt")):
        session.tell(system, by_user=False)
    for number, message in enumerate(objects(record["messages"]), 1):
        session.clock(message.get("ts"))
        with within(f"message {number}"):
            (_add_reply if message.get("role") == "assistant" else _add_input)(session, message)
    if source.name.startswith("api_conversation_history"):
        for name in source.matching(".", "ui_messages.json*"):
            session.total = _total(source.sibling(name)[0])
    return session.imported("cline", source.name)


def _blocks(message: dict[str, Any]) -> list[dict[str, Any]]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)


def _add_reply(session: Session, message: dict[str, Any]) -> None:
    blocks, metrics = _blocks(message), message.get("metrics")
    model = first_text(at(message, "modelInfo", "id"), at(message, "modelInfo", "modelId"))
    text, thoughts = (joined(*(first_text(block.get(key)) for block in blocks)) for key in ("text", "thinking"))
    step = session.reply(model, text, thoughts)
    if counts := at(metrics, "tokens"):
        # `cached` adds up reads and writes, whose prices differ.
        cached = count(at(counts, "cached"))
        usage = tokens(count(at(counts, "prompt")) + cached, at(counts, "completion"), cached)
        step.usage = priced(usage, "" if cached else model, at(metrics, "cost"))
    else:
        names = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
        step.usage = priced(tokens(*(at(metrics, name) for name in names)), model, at(metrics, "cost"))
    for block in blocks:
        if block.get("type") == "tool_use":
            session.call(first_text(block.get("name")), block.get("input"), first_text(block.get("id")))
    if not step.calls:
        step.text, written = _split_calls(text)
        for tool, arguments in written:
            session.call(tool, arguments, None)
    said = (first_text(call.arguments.get(_TO_THE_USER.get(call.tool, ""))) for call in step.calls)
    step.text = joined(step.text, *said)


def _split_calls(text: str) -> tuple[str, list[tuple[str, dict[str, str]]]]:
    """The prose, and the calls that are written as XML. Values are not escaped, so no XML parser reads them."""
    prose, calls, position = [], [], 0
    while (opening := _XML_CALL.search(text, position)) and (end := text.find(f"</{opening[1]}>", opening.end())) >= 0:
        body, arguments, start = text[opening.end() : end], {}, 0
        while parameter := _PARAMETER.match(body, start):
            closing = f"</{parameter[1]}>"
            stop = (body.rfind if parameter[1] in ("content", "diff") else body.find)(closing, parameter.end())
            stop = len(body) if stop < 0 else stop
            arguments[parameter[1]], start = body[parameter.end() : stop].strip(), stop + len(closing)
        prose.append(text[position : opening.start()].strip())
        calls.append((opening[1], arguments))
        position = end + len(opening[1]) + 3
    return joined(*prose, text[position:].strip()), calls


def _add_input(session: Session, message: dict[str, Any]) -> None:
    waiting = [call for step in session.steps[-1:] for call in step.calls if call.result is None]
    continued: Call | None = None  # early versions put a result in the block after its heading
    for block in _blocks(message):
        if block.get("type") == "tool_result":
            content = block.get("content")
            text = text_of(content)
            failed = block.get("is_error") is True or any(each.get("success") is False for each in objects(content))
            call = session.result(first_text(block.get("tool_use_id")), text, failed or None)
            _read_result(session, call)
            continue
        text = first_text(block.get("text")) or f"[{block.get('type')}]"
        heading = _RESULT.match(text)
        waiting = [call for call in waiting if call.result is None]
        is_injected = text.lstrip().startswith(_INJECTED)
        if continued and not heading:
            continued.result = text
            _read_result(session, continued)
            continued = None
        elif waiting and not is_injected and (heading or not waiting[0].id):
            call = session.result(waiting[0].id, text[heading.end() :] if heading else text, False)
            continued = call if call and not call.result else None
            _read_result(session, call)
        elif words := _users_words(text):
            session.tell(words, by_user=True)
        else:
            is_from_user = message.get("role") == "user" and not (is_injected or heading or _FAILED.match(text))
            session.tell(text, by_user=is_from_user and (not session.steps or bool(message.get("id"))))


def _read_result(session: Session, call: Call | None) -> None:
    """A result says in words that it failed, and holds the user's answer to a question."""
    if call is None or not call.result:
        return
    heading = _RESULT.match(call.result)
    failed = _FAILED.match(call.result, heading.end() if heading else 0)
    if failed:
        call.error = call.error or "tool_error"
    if (failed or call.tool in _TO_THE_USER) and (words := _users_words(call.result)):
        session.tell(words, by_user=True)


def _users_words(text: str) -> str:
    opening = _USERS_WORDS.search(text)
    return text[opening.end() :].rpartition(f"</{opening[1]}>")[0].strip() if opening else ""


def _total(shown: Any) -> Usage | None:
    """What the task's header shows: the sum over its requests, its sub-agents' too."""
    usages = []
    for each in objects(shown):
        if each.get("say") in ("api_req_started", "deleted_api_reqs", "subagent_usage"):
            try:
                request = parse_json(first_text(each.get("text")))
            except ValueError:
                continue
            counts = [count(at(request, name)) for name in ("tokensIn", "tokensOut", "cacheReads", "cacheWrites")]
            if any(counts):
                usages.append(Usage(counts[0], counts[1], counts[2], counts[3], cost=dollars(at(request, "cost"))))
    return total_usage(usages) if usages else None


FORMAT = Format("a Cline task", recognises, read)
