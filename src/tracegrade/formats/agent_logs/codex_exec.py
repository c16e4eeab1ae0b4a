"""What `codex exec --json` prints. It names no model and holds no prompt, and counts tokens only for the thread."""

from typing import Any

from ..._util.documents import within
from ...trace import Step
from ..atif.payloads import at, first_text
from ..base import Format, Imported, Source
from ..transcript import text_of
from .codex import COUNTS
from .session import Session, by_session, is_failure, joined, objects, tokens

# By the type of an item that is a call: the tool that made it, and the fields that are its arguments.
_CALLS: dict[str, tuple[str, tuple[str, ...]]] = {
    "command_execution": ("shell", ("command",)),
    "file_change": ("apply_patch", ("changes",)),
    "web_search": ("web_search", ("query",)),
    "todo_list": ("update_plan", ("items",)),
    "collab_tool_call": ("", ("prompt", "receiver_thread_ids")),
    "mcp_tool_call": ("", ()),
}


def recognises(document: Any) -> bool:
    """Whether the document is the events of a thread."""
    return bool(at(document, 0, "type") == "thread.started")


def split(document: Any) -> list[Any]:
    """The threads of a file that several runs were appended to."""
    return by_session(document, (first_text(at(event, "thread_id")) for event in document))


def read(document: Any, source: Source) -> Imported:
    """Read a thread as one attempt."""
    session = Session(first_text(at(document, 0, "thread_id")))
    items: dict[tuple[int, str], tuple[dict[str, Any], bool]] = {}  # in the order in which they began
    turn = 0
    for event in objects(document):
        kind = event.get("type")
        if kind == "turn.started":
            turn, session.total = turn + 1, None
        elif kind == "turn.completed":
            session.total = tokens(*(at(event, "usage", name) for name in COUNTS))
        elif kind == "turn.failed":
            session.recorded.termination = first_text(at(event, "error", "message")) or None
        elif isinstance(item := event.get("item"), dict):
            items[turn, str(item.get("id"))] = item, kind == "item.completed"
    step: Step | None = None
    for (turn, id), (item, is_complete) in items.items():
        kind, text = first_text(item.get("type"), item.get("item_type")), first_text(item.get("text"))
        if kind not in (*_CALLS, "agent_message", "assistant_message", "reasoning"):
            if kind != "error":
                session.skip(kind)
            continue
        step = step if step and not step.calls else session.reply("")
        if kind == "reasoning":
            step.reasoning = joined(step.reasoning, text)
        elif kind in _CALLS:
            with within(f"item {id}"):
                _add_call(session, kind, item, f"{turn}-{id}", is_complete)
        else:
            step.text = joined(step.text, text)
    return session.standalone("codex", source.name)


def _add_call(session: Session, kind: str, item: dict[str, Any], id: str, is_complete: bool) -> None:
    tool, names = _CALLS[kind]
    arguments = {name: item[name] for name in names if name in item} or item.get("arguments")
    session.call(first_text(item.get("tool"), tool), arguments, id)
    if is_complete:
        output = item.get("aggregated_output") or at(item, "error", "message") or at(item, "result", "content")
        failed = item.get("status") in ("failed", "declined") or is_failure(item.get("exit_code"))
        session.result(id, text_of(output), failed)


FORMAT = Format("the events of codex exec", recognises, read, is_live=True, split=split)
