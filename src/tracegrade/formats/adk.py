"""Sessions of Google's Agent Development Kit, and bare lists of their events."""

from typing import Any

from .._util.documents import shaped, within
from .base import Format, Imported, Source
from .conversation import Conversation, Record, record_of, section
from .gemini import add_content, snake_case, usage_of
from .otel.operations import amount

# The framework, not the model, makes these calls to pause for the user.
_PAUSES = ("adk_request_confirmation", "adk_request_credential")
_FAILED = "Some model requests failed without a reply. They count as retries, not as steps."


def recognises(document: Any) -> bool:
    """Whether the document is a session or a list of events."""
    events = document.get("events") if isinstance(document, dict) else document
    return isinstance(events, list) and any(map(_is_event, events[:8]))


def _is_event(event: Any) -> bool:
    if "author" not in record_of(event):
        return False
    return "invocation_id" in event or "invocationId" in event or "parts" in section(event, "content")


def read(document: Any, source: Source) -> Imported:
    """Read one session. Each of its agents' replies is a step."""
    record = record_of(document)
    listed = [snake_case(event) for event in shaped(record.get("events", document), list[Record])]
    # A streamed reply is written again whole, and a resumed stream repeats events.
    events = {str(each.get("id") or number): each for number, each in enumerate(listed) if not each.get("partial")}
    conversation, failures = Conversation(), 0
    for number, event in enumerate(events.values(), 1):
        with within(f"event {number}"):
            _add(conversation, event)
        failures += bool(event.get("error_code") and not event.get("content"))
    imported = conversation.imported("google-adk", {key: record[key] for key in record.keys() - {"events"}})
    (trace,) = imported.traces
    trace.retries, imported.notes = failures, imported.notes + [_FAILED] * bool(failures)
    trace.started_at = amount(listed[0].get("timestamp"))
    return imported


def _add(conversation: Conversation, event: Record) -> None:
    parts = [snake_case(part) for part in shaped(section(event, "content").get("parts") or [], list[Record])]
    parts = [part for part in parts if section(part, "function_call", "function_response").get("name") not in _PAUSES]
    author, usage, before = shaped(event.get("author", ""), str), usage_of(event), len(conversation.steps)
    if not any("code_execution_result" in part for part in parts):
        conversation.end_reply()
    add_content(conversation, {"role": "user" if author == "user" else "model", "parts": parts})
    if usage and author != "user" and not parts:
        conversation.reply()  # an empty reply is paid for too
    if made := conversation.steps[before:]:
        conversation.account(made[0], event.get("model_version"), usage, event.get("finish_reason"))
        for step in made:
            step.agent = author or None


FORMAT = Format("a Google ADK session (an object with events)", recognises, read, per_line=True)
