"""Cline's api_conversation_history.json, and the messages.json of its SDK and CLI.

Both hold Anthropic's messages. In the first, a call may be XML in the reply, and its result text from the "user".
"""

import re
from typing import Any

from ..._util.documents import within
from ..._util.json_text import parse_json
from ...trace import Call, Usage, total_usage
from ..atif.payloads import at, first_text, listed
from ..base import Format, Imported, Source
from ..transcript import labels_of, text_of
from .session import Session, count, dollars, joined, objects, tokens, with_cost

_XML_CALL = re.compile(r"<([a-z]+(?:_[a-z]+)+|condense)>\s*(?=<\w+>|</\1>)")
# Other XML is prose, unless a result names it as a tool, as in Roo Code and other forks.
_TOOLS = {
    *("read_file", "write_to_file", "replace_in_file", "apply_diff", "apply_patch", "insert_content", "search_files"),
    *("search_and_replace", "list_files", "list_code_definition_names", "execute_command", "browser_action"),
    *("use_mcp_tool", "access_mcp_resource", "load_mcp_documentation", "web_fetch", "web_search", "use_skill"),
    *("ask_followup_question", "attempt_completion", "plan_mode_respond", "plan_mode_response", "act_mode_respond"),
    *("new_task", "new_rule", "condense", "summarize_task", "report_bug", "use_subagents", "switch_mode"),
}
_PARAMETER = re.compile(r"\s*<(\w+)>")
_RESULT = re.compile(r"\[([a-z]\w*).*?\] Result:\n?", re.DOTALL)
_FAILED = re.compile(
    r"\s*(The tool execution failed|The user denied this operation|Error executing|Command failed with exit code"
    r"|Skipping tool|Tool \[.*\] was not executed|Tool was interrupted|Task was interrupted)"
    r"|Command executed[^\n]*Exit code: [1-9]"
    r"|Command executed[^\n]*Command execution was not successful|<files?>\s*(<file>)?<path>[^<]*</path><error>"
)
_USERS_WORDS = re.compile(r"<(task|feedback|answer|user_message)>")
_INJECTED = ("<environment_details>", "# task_progress", "# TODO LIST", "# Todo List", "[ERROR]", "[TASK RESUMPTION]")
_TO_THE_USER = {"attempt_completion": "result", "ask_followup_question": "question", "plan_mode_respond": "response"}


def recognises(document: Any) -> bool:
    """Whether the document is a task's history, or a session of the SDK."""
    if isinstance(document, dict):
        if document.keys() & {"choices", "response", "tools"}:  # a logged request
            return False
        if document.keys() >= {"version", "sessionId", "agent", "messages"} or "source_message_count" in document:
            return True
        document = document.get("messages")
    asked = [each for each in objects(listed(document)[:2]) if each.get("role") == "user"]
    text = joined(*(first_text(block.get("text")) for each in asked for block in _blocks(each)))
    return "<environment_details>" in text and bool(_USERS_WORDS.search(text))


def read(document: Any, source: Source) -> Imported:
    """Read one task. Its tokens come from ui_messages.json, if that lies beside it."""
    record = document if isinstance(document, dict) else {"messages": document}
    if "source_message_count" in record:
        return Imported("cline", "cline", None, [], notes=["Cline's compacted copies of its sessions are left out."])
    task, _, recorded = labels_of(record)
    session = Session(first_text(record.get("sessionId"), task))
    session.recorded, is_sdk = recorded, "sessionId" in record
    if record.get("agent") in ("subagent", "teammate"):
        session.parent = first_text(at(record, "origin", "parentThreadId"), session.id.partition("__")[0])
        session.id, session.name = first_text(at(record, "origin", "sessionId"), source.name), record["agent"]
    if system := first_text(record.get("system_prompt")):
        session.tell(system, by_user=False)
    messages = objects(record["messages"])
    texts = (
        first_text(block.get("text")) for each in messages if each.get("role") == "user" for block in _blocks(each)
    )
    xml_tools = set() if is_sdk else _TOOLS | {heading[1] for heading in map(_RESULT.match, texts) if heading}
    for number, message in enumerate(messages, 1):
        session.clock(message.get("ts"))
        with within(f"message {number}"):
            if message.get("role") == "assistant":
                _add_reply(session, message, xml_tools)
            else:
                _add_input(session, message, is_sdk)
    if source.name.startswith("api_conversation_history"):
        for name in source.matching(".", "ui_messages.json*"):
            session.total = _total(source.sibling(name)[0])
    return session.imported("cline", source.name)


def _blocks(message: dict[str, Any]) -> list[dict[str, Any]]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)


def _add_reply(session: Session, message: dict[str, Any], xml_tools: set[str]) -> None:
    blocks, metrics = _blocks(message), message.get("metrics")
    model = first_text(at(message, "modelInfo", "id"), at(message, "modelInfo", "modelId"))
    text, thoughts = (joined(*(first_text(block.get(key)) for block in blocks)) for key in ("text", "thinking"))
    step = session.reply(model, text, thoughts)
    if counts := at(metrics, "tokens"):
        # `cached` adds up reads and writes, whose prices differ.
        cached = count(at(counts, "cached"))
        usage = tokens(count(at(counts, "prompt")) + cached, at(counts, "completion"), cached)
        step.usage = with_cost(usage, "" if cached else model, at(metrics, "cost"))
    else:
        names = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
        step.usage = with_cost(tokens(*(at(metrics, name) for name in names)), model, at(metrics, "cost"))
    for block in blocks:
        if block.get("type") == "tool_use":
            session.call(first_text(block.get("name")), block.get("input"), first_text(block.get("id")))
        elif "input" in block:
            session.skip(block.get("type"))
    if xml_tools and not step.calls:
        step.text, written = _split_calls(text, xml_tools)
        for number, (tool, arguments) in enumerate(written, 1):
            session.call(tool, arguments, f"call_{step.index}_{number}")
    said = (first_text(call.arguments.get(_TO_THE_USER.get(call.tool, ""))) for call in step.calls)
    step.text = joined(step.text, *said)


def _split_calls(text: str, tools: set[str]) -> tuple[str, list[tuple[str, dict[str, str]]]]:
    """The prose, and the calls that are written as XML. Values are not escaped, so no XML parser reads them."""
    prose, calls, position = [], [], 0
    for opening in _XML_CALL.finditer(text):
        if opening.start() < position or opening[1] not in tools:
            continue
        if (end := text.find(f"</{opening[1]}>", opening.end())) < 0:
            break
        body, start = text[opening.end() : end], 0
        arguments: dict[str, str] = {}
        while parameter := _PARAMETER.match(body, start):
            closing = f"</{parameter[1]}>"
            stop = (body.rfind if parameter[1] in ("content", "diff") else body.find)(closing, parameter.end())
            stop = len(body) if stop < 0 else stop
            arguments[parameter[1]], start = body[parameter.end() : stop].strip(), stop + len(closing)
        prose.append(text[position : opening.start()].strip())
        calls.append((opening[1], arguments))
        position = end + len(opening[1]) + 3
    return joined(*prose, text[position:].strip()), calls


def _add_input(session: Session, message: dict[str, Any], is_sdk: bool) -> None:
    blocks = _blocks(message)
    for block in (block for block in blocks if block.get("type") == "tool_result"):
        content = block.get("content")
        failed = block.get("is_error") is True or any(each.get("success") is False for each in objects(content))
        _read_result(session, session.result(first_text(block.get("tool_use_id")), text_of(content), failed or None))
    texts = [first_text(each.get("text")) or f"[{each.get('type')}]" for each in blocks if "tool_use_id" not in each]
    for text in texts if is_sdk else _without_results(session, texts):
        words = _users_words(text)
        is_users = not (text.lstrip().startswith(_INJECTED) or (session.steps and not is_sdk))
        session.tell(words or text, by_user=message.get("role") == "user" and bool(words or is_users))


def _without_results(session: Session, texts: list[str]) -> list[str]:
    """Give the latest step's calls the texts that are their results, and return the other texts."""
    waiting = [call for step in session.steps[-1:] for call in step.calls if call.result is None]
    answers: list[tuple[Call, str]] = []
    others, left = [], texts[::-1]
    while left:
        heading = _RESULT.match(text := left.pop())
        call = heading and next((each for each in waiting if each.tool == heading[1]), None)
        if heading and call:
            waiting = [each for each in waiting if each is not call]
            # Early versions put the result in the block after its heading.
            answers.append((call, text[heading.end() :] or (left.pop() if left else "")))
        else:
            others.append(text)
    # A refusal, or a result with an image, has no heading. After an interruption, there is no result.
    for text in list(others):
        if text.startswith("[TASK RESUMPTION]"):
            break
        if waiting and not text.lstrip().startswith(_INJECTED):
            answers.append((waiting.pop(0), text))
            others.remove(text)
    for call, text in answers:
        _read_result(session, session.result(call.id, text, False))
    return others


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
