"""mini-swe-agent's trajectories. In version 1 a command is a block in the reply's text; in 2 it may be a tool call."""

import re
from typing import Any

from msgspec.structs import replace

from ..._util.documents import within
from ...trace import Call, Usage
from ..atif.payloads import at, first_text
from ..base import Format, Imported, Source
from ..transcript import labels_of, text_of, usage_in
from .session import Session, dollars, is_failure, joined, objects, with_cost

# The default patterns of its versions. The file's own `action_regex` is someone else's code, and is not run.
_COMMANDS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"```mswea_bash_command[ \t]*\n((?:(?!```mswea_).)*?)\n```",
        r"<(?:mswea_bash_command|bash_code)>((?:(?!<mswea_|<bash_code>).)*?)</(?:mswea_bash_command|bash_code)>",
        r"```bash[ \t]*\n((?:(?!\n```).)*)\n```",
    )
]
_RETURN_CODE = re.compile(
    r'\s*(?:<exception>.*?</exception>\s*)?(?:<returncode>|\{\s*"returncode": )(-?\d+)', re.DOTALL
)
_NOT_RUN = re.compile(r"The last command <command>|Command not executed|Commands not executed")
_FROM_THE_USER = ("The user added a new task", "Interrupted by user")


def recognises(document: Any) -> bool:
    """Whether the document is a trajectory, or the bare messages that the first versions saved."""
    if str(at(document, "trajectory_format")).startswith("mini-swe-agent") or at(document, "info", "mini_version"):
        return isinstance(document.get("messages"), list)
    messages = objects(document.get("messages") if isinstance(document, dict) else document)
    return any(
        each.get("role") == "user" and isinstance(text := _content(each), str) and text.startswith("<returncode>")
        for each in messages[:12]
    )


def _content(message: dict[str, Any]) -> Any:
    return at(message, "content", 0, "text") or message.get("content")


def read(document: Any, source: Source) -> Imported:
    """Read one trajectory as one attempt."""
    record = document if isinstance(document, dict) else {"messages": document}
    task, trial, recorded = labels_of(record)
    session = Session(task or source.name.rpartition(".traj")[0])
    session.recorded, recorded.termination = recorded, first_text(at(record, "info", "exit_status")) or None
    model = first_text(at(record, "info", "config", "model", "model_name"))
    for number, message in enumerate(objects(record["messages"]), 1):
        session.clock(at(message, "extra", "timestamp") or message.get("timestamp"))
        with within(f"message {number}"):
            _add(session, message, model)
    imported = session.standalone("mini-swe-agent", source.name, trial)
    for trace in imported.traces:
        cost = dollars(at(record, "info", "model_stats", "instance_cost"))
        trace.usage = replace(trace.usage, cost=cost or trace.usage.cost)
    return imported


def _add(session: Session, message: dict[str, Any], model: str) -> None:
    role, extra = message.get("role"), message.get("extra")
    if role == "assistant" or (role is None and isinstance(message.get("output"), list) and "call_id" not in message):
        _add_reply(session, message, model)
        return
    text = text_of(message.get("content", message.get("output")))
    interrupt = first_text(at(extra, "interrupt_type"))
    if interrupt == "FormatError" and (response := at(extra, "response")):  # the reply was paid for, and not kept
        step = session.reply(first_text(at(response, "model"), model), first_text(at(extra, "model_response")))
        step.usage = _usage(response, model, at(extra, "cost"))
    id = first_text(message.get("tool_call_id"), message.get("call_id"))
    by_user = role == "user" and (not session.steps or text.startswith(_FROM_THE_USER))
    if role == "exit":
        if at(extra, "exit_status") == "Submitted" and _waiting(session):
            session.result("", text, False)
    elif id or (role != "system" and not by_user and _waiting(session)):
        stated = _RETURN_CODE.match(text)
        code = stated[1] if stated else at(extra, "returncode")
        session.result(id, text, is_failure(code) or interrupt == "UserRejection" or bool(_NOT_RUN.match(text)))
    elif text:
        session.tell(text, by_user=by_user)


def _waiting(session: Session) -> list[Call]:
    return [call for step in session.steps[-1:] for call in step.calls if call.result is None]


def _add_reply(session: Session, message: dict[str, Any], model: str) -> None:
    extra = message.get("extra")
    response = at(extra, "response") or message  # a reply of the Responses API is stored as it came
    items = objects(message.get("output"))
    said = [message, *(item for item in items if item.get("type") == "message")]
    text = joined(*(text_of(each.get("content")) for each in said))
    step = session.reply(first_text(at(response, "model"), model), text, first_text(message.get("reasoning_content")))
    step.usage = _usage(response, model, at(extra, "cost"))
    for made in objects(message.get("tool_calls")):
        session.call(
            first_text(at(made, "function", "name")), at(made, "function", "arguments"), first_text(made.get("id"))
        )
    for made in (item for item in items if item.get("type") == "function_call"):
        session.call(first_text(made.get("name")), made.get("arguments"), first_text(made.get("call_id")))
    if step.calls:
        return
    commands = [action.get("command") for action in objects(at(extra, "actions"))]
    if not commands:
        found = next(filter(None, (pattern.findall(text) for pattern in _COMMANDS)), [])
        commands = [found[0].strip()] if len(found) == 1 else []  # of several, it runs none
    for command in commands:
        session.call("bash", {"command": command}, None)


def _usage(response: Any, model: str, cost: Any) -> Usage | None:
    usage = usage_in(response) if isinstance(response, dict) else None
    return with_cost(usage, first_text(at(response, "model"), model), cost)


FORMAT = Format("a mini-swe-agent trajectory", recognises, read, per_line=True)
