"""Gemini CLI's chats: one JSON object, or JSON Lines in which a later line replaces the message with its id."""

import re
from typing import Any

from ..._util.documents import within
from ..atif.payloads import at, first_text
from ..base import Format, Imported, Source
from ..transcript import text_of
from .session import Session, by_session, count, is_failure, joined, objects, tokens, with_cost

_EXIT_CODE = re.compile(r"^Exit Code: (\S+)", re.MULTILINE)
_INJECTED = ("<session_context>", "<hook_context>", "<state_snapshot>", "System: ")


def recognises(document: Any) -> bool:
    """Whether the document is a chat, or the lines of one."""
    header = at(document, 0) if isinstance(document, list) else document
    return isinstance(header, dict) and header.keys() >= {"sessionId", "projectHash"}


def split(document: Any) -> list[Any]:
    """The chats of a file that several were appended to."""
    if not isinstance(document, list):
        return [document]
    return by_session(document, (first_text(recognises(line) and at(line, "sessionId")) for line in document))


def read(document: Any, source: Source) -> Imported:
    """Read a chat, with its sub-agents' chats in the folder that is named after it."""
    session = _session_of(document)
    if session.parent is not None:
        session.parent = source.path.parent.name if source.path else "unknown"
    waiting, seen = [session.id], {session.id}
    while waiting:  # a sub-agent's own sub-agents have a folder beside its parent's
        for name in source.matching(waiting.pop(), "*.jsonl*"):
            with within(name):
                child = _session_of(source.sibling_lines(name, session.notes))
            if child.id not in seen:
                session.children.append(child)
                seen.add(child.id)
                waiting.append(child.id)
    return session.imported("gemini-cli", source.name)


def _session_of(document: Any) -> Session:
    session = Session()
    messages: dict[str, dict[str, Any]] = {}
    # A rewind or a compression takes messages out of the model's history. They still happened, so they stay.
    for line in objects(document if isinstance(document, list) else [document]):
        if "id" in line:
            messages[str(line["id"])] = line
            continue
        session.id = first_text(line.get("sessionId"), session.id)
        if line.get("kind") == "subagent":
            session.parent = ""
        for message in objects(line.get("messages")):
            messages[str(message.get("id", len(messages)))] = message
        for message in objects(at(line, "$set", "messages")):
            messages.setdefault(str(message.get("id")), message)  # a rewritten history has its results masked
    for number, message in enumerate(messages.values(), 1):
        session.clock(message.get("timestamp"))
        with within(f"message {number}"):
            _add(session, message)
    return session


def _add(session: Session, message: dict[str, Any]) -> None:
    kind, content = message.get("type"), message.get("content")
    parts = objects(content if isinstance(content, list) else [content])
    text = _text(content)
    if kind == "user":
        for response in objects([part.get("functionResponse") for part in parts]):
            if session.has_call(id := first_text(response.get("id"))):
                session.result(id, *_result(response))
        if text:
            session.tell(text, by_user=not text.lstrip().startswith(_INJECTED))
    elif kind == "error" and text:
        session.tell(text, by_user=False)
    # With parts for its content and nothing else, it is a turn that the harness made up.
    elif kind == "gemini" and (isinstance(content, str) or any(map(message.get, ("model", "tokens", "toolCalls")))):
        _add_reply(session, message, text)
    elif kind not in ("gemini", "info", "warning", "error") and (text or message.keys() & {"toolCalls", "tokens"}):
        session.skip(kind)


def _add_reply(session: Session, message: dict[str, Any], text: str) -> None:
    model, counts = first_text(message.get("model")), message.get("tokens")
    thoughts = (
        ": ".join(filter(None, (first_text(each.get("subject")), first_text(each.get("description")))))
        for each in objects(message.get("thoughts"))
    )
    key = f"{message.get('id')} {message['timestamp']}" if "timestamp" in message else ""
    step = session.reply(model, text, joined(*thoughts), key)
    prompt, output, cached, reasoning, tool = (
        count(at(counts, name)) for name in ("input", "output", "cached", "thoughts", "tool")
    )
    step.usage = with_cost(tokens(prompt + tool, output + reasoning, cached, 0, reasoning), model)
    for made in objects(message.get("toolCalls")):
        id = first_text(made.get("id"))
        call = session.call(first_text(made.get("name")), made.get("args"), id)
        if agent := first_text(made.get("agentId")):
            session.launches[agent] = id
        result, failed = made.get("result"), made.get("status") in ("error", "cancelled")
        responses = objects([part.get("functionResponse") for part in objects(result)])
        # After a rewrite, each call holds the responses to all calls of its reply.
        if response := next((each for each in responses if each.get("id") == id), at(responses, 0)):
            reply, has_error = _result({"name": call.tool} | response)
            session.result(id, reply, failed or has_error)
        elif result is not None or failed:
            session.result(id, _text(result) or first_text(made.get("resultDisplay")), failed)


def _result(response: dict[str, Any]) -> tuple[str, bool]:
    body = response.get("response")
    error, output = at(body, "error"), at(body, "output")
    text = text_of(error or (body if output is None else output))
    codes = _EXIT_CODE.findall(text) if response.get("name") == "run_shell_command" else []
    return text, bool(error) or is_failure(at(codes, -1))


def _text(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    return joined(*(first_text(part, at(part, "text")) for part in parts if not at(part, "thought")))


FORMAT = Format("a Gemini CLI chat", recognises, read, is_live=True, split=split)
