"""What `gemini --output-format stream-json` prints. It counts tokens only for the whole run."""

from typing import Any

from ..._util.documents import within
from ...trace import NO_USAGE, Step, Usage, total_usage
from ..atif.payloads import at, first_text
from ..base import Format, Imported, Source
from ..transcript import text_of
from .session import Session, by_session, count, objects, tokens, total_with_cost


def recognises(document: Any) -> bool:
    """Whether the document is the events of a run."""
    first = at(document, 0)
    return bool(at(first, "type") == "init" and first.keys() >= {"session_id", "model", "timestamp"})


def split(document: Any) -> list[Any]:
    """The sessions of a file that several runs were appended to."""
    return by_session(document, (first_text(at(event, "session_id")) for event in document))


def read(document: Any, source: Source) -> Imported:
    """Read a session as one attempt."""
    session, model = Session(first_text(at(document, 0, "session_id"))), first_text(at(document, 0, "model"))
    step: Step | None = None  # takes text and calls until a result or a message of the user
    total, counted = NO_USAGE, 0
    for number, event in enumerate(objects(document), 1):
        kind, id = event.get("type"), first_text(event.get("tool_id"))
        session.clock(event.get("timestamp"))
        if kind == "tool_use" or (kind == "message" and event.get("role") == "assistant"):
            step = step or session.reply(model)
            step.text += first_text(event.get("content"))
            if kind == "tool_use":
                with within(f"record {number}"):
                    session.call(first_text(event.get("tool_name")), event.get("parameters"), id)
        elif kind == "message":
            step = None
            session.tell(text_of(event.get("content")), by_user=True)
        elif kind == "tool_result":
            step = None
            reply = text_of(at(event, "error", "message") or event.get("output"))
            session.result(id, reply, event.get("status") == "error")
        elif kind == "result":
            session.recorded.termination = first_text(at(event, "error", "message")) or None
            total += _total(event.get("stats"), model, len(session.steps) - counted)
            counted = len(session.steps)
        elif id or "role" in event:
            session.skip(kind)
    session.total = total if total.tokens and counted == len(session.steps) else None
    return session.standalone("gemini-cli", source.name)


def _total(stats: Any, model: str, requests: int) -> Usage:
    by_model = at(stats, "models")
    usages = []
    for name, counts in (by_model if isinstance(by_model, dict) and by_model else {model: stats}).items():
        prompt, output, total = (count(at(counts, f"{part}_tokens")) for part in ("input", "output", "total"))
        reasoning = max(0, total - prompt - output)  # only the total holds it
        if usage := tokens(prompt, output + reasoning, at(counts, "cached"), 0, reasoning):
            usages.append(total_with_cost(usage, name, requests))
    return total_usage(usages)


FORMAT = Format("the events of a Gemini CLI run", recognises, read, is_live=True, split=split)
