"""SWE-agent's .traj files. They hold no verdict: a patch that was submitted may still be wrong."""

import contextlib
from typing import Any

from msgspec import Struct, field

from .._util.documents import shaped
from .._util.json_text import parse_json
from ..trace import Recorded, Usage
from .base import Format, Imported, Source
from .transcript import Amount, ChatToolCall, Count, Transcript, text_of


class _Step(Struct):
    action: str | None
    observation: Any = None
    thought: str | None = None
    response: str | None = None
    execution_time: Amount | None = None


class _Message(Struct):
    role: str
    content: Any = None
    is_demo: bool = False
    action: str | None = None
    tool_calls: list[ChatToolCall] | None = None


class _Stats(Struct):
    instance_cost: Amount = 0
    tokens_sent: Count = 0
    tokens_received: Count = 0


class _Info(Struct):
    exit_status: str | None = None
    model_stats: _Stats = field(default_factory=_Stats)


class _File(Struct):
    trajectory: list[_Step]
    history: list[_Message] = []
    info: _Info = field(default_factory=_Info)
    replay_config: Any = None


def recognises(document: Any) -> bool:
    """Whether the document is a SWE-agent trajectory."""
    if not (isinstance(document, dict) and isinstance(steps := document.get("trajectory"), list)):
        return False
    return "history" in document or any(isinstance(step, dict) and "action" in step for step in steps[:1])


def read(document: Any, source: Source) -> Imported:
    """Read one trajectory as one unscored attempt."""
    file = shaped(document, _File)
    history = [message for message in file.history if not message.is_demo]
    transcript = Transcript()
    for message in history:
        if message.role not in ("system", "user"):
            break
        transcript.tell(text_of(message.content), by_user=message.role == "user")
    # With function calling, the history holds the call that each command was made from.
    written = {(each.action or "").strip(): each.tool_calls[0].function for each in history if each.tool_calls}
    for step in file.trajectory:
        transcript.step(step.thought or step.response or "")
        if action := (step.action or "").strip():
            if function := written.get(action):
                call = transcript.call(function.name, function.arguments, None)
            else:
                call = transcript.call(action.split()[0], {"command": action}, None)
            call.seconds = step.execution_time
            call.result = None if step.observation is None else text_of(step.observation)
    config = file.replay_config
    with contextlib.suppress(ValueError):
        config = parse_json(config) if isinstance(config, str) else config
    named = source.name.rpartition(".traj")[0]  # SWE-agent names the file after the instance
    task = _text_at(config, "problem_statement", "id") or named
    trace = transcript.trace(task, 0, Recorded(termination=file.info.exit_status))
    stats = file.info.model_stats
    tokens = (stats.tokens_sent, stats.tokens_received) if stats.tokens_sent else (None, None)
    trace.usage = Usage(tokens[0], tokens[1], cost=stats.instance_cost or None)
    return Imported("swe-agent", "swe-agent", _text_at(config, "agent", "model", "name"), [trace], {}, 1)


def _text_at(value: Any, *keys: str) -> str | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else None


FORMAT = Format("a SWE-agent trajectory", recognises, read, per_line=True)
