"""What PinchBench's graders and its judge are shown of an attempt."""

from collections.abc import Iterator
from typing import Any

from ...environments.shell.tree import Tree, as_text, content_of, is_folder, is_link
from ...trace import Call, Step, Trace

# Graders look for the names that OpenClaw, the agent they were written for, gives these tools.
_TOOLS = {"run_command": "exec", "read_file": "read", "write_file": "write", "edit_file": "edit"}

# Upstream's limits on what the judge reads, in characters.
_ARGUMENT = _RESULT = 200
_PROSE = 2000
_FILE = 3000
_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "skills")
_OPENCLAWS_FILES = ("BOOTSTRAP.md", "SOUL.md", "USER.md", "IDENTITY.md", "HEARTBEAT.md", "TOOLS.md", "AGENTS.md")


def transcript(trace: Trace) -> list[dict[str, Any]]:
    """A trace in the shape that PinchBench's graders read."""
    return [{"type": "message", "message": message} for message in _messages(trace)]


def _messages(trace: Trace) -> Iterator[dict[str, Any]]:
    for event in trace.events:
        if not isinstance(event, Step):
            if event.role == "user":
                yield {"role": "user", "content": [_text(event.text)]}
            continue
        calls = [
            {"type": "toolCall", "id": each.id, "name": _name(each), "arguments": each.arguments}
            for each in event.calls
        ]
        yield {"role": "assistant", "content": [_text(event.text)] * bool(event.text) + calls}
        for call in event.calls:
            about = {"toolCallId": call.id, "toolName": _name(call), "isError": call.error is not None}
            yield {"role": "toolResult", **about, "content": [_text(call.result or "")]}


def record_for_judge(trace: Trace) -> Iterator[dict[str, Any]]:
    """The user's messages, and the start of each of the agent's messages, arguments and results."""
    for event in trace.events:
        if isinstance(event, Step):
            if prose := event.text.strip():
                yield {"agent": prose[:_PROSE]}
            for call in event.calls:
                arguments = {name: _start_of(value) for name, value in call.arguments.items()}
                yield {"name": _name(call), "arguments": arguments, "result": (call.result or "")[:_RESULT]}
        elif event.role == "user":
            yield {"user": event.text}


def files_for_judge(files: Tree, folder: str = "") -> Iterator[tuple[str, str]]:
    """The path and the start of each text file in the workspace, apart from hidden ones."""
    for name, entry in sorted(files.items()):
        if name.startswith(".") or name in _SKIPPED_FOLDERS or is_link(entry):
            continue
        if is_folder(entry):
            yield from files_for_judge(entry, f"{folder}{name}/")
        elif name not in _OPENCLAWS_FILES and (text := as_text(content_of(entry)[0])) is not None:
            yield folder + name, text[:_FILE]


def _start_of(value: Any) -> Any:
    return f"{value[:_ARGUMENT]}...[truncated]" if isinstance(value, str) and len(value) > _ARGUMENT else value


def _name(call: Call) -> str:
    return _TOOLS.get(call.tool, call.tool)


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
