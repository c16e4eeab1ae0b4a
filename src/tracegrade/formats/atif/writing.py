"""Writing a run as ATIF, a document for each attempt."""

import contextlib
import hashlib
import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from ..._util.json_text import encode
from ...app.conversations import IncompleteHistory, as_chat, sub_agents_of, words_of
from ...app.exchanges import messages_of
from ...errors import InputError
from ...store.run import Run, offered_tools, read_info, read_tallies, read_tasks
from ...store.schema import RunInfo
from ...trace import Attempt, Call, Event, Message, Step, Trace, Usage
from .records import OWN_KEY, ExportMetadata

SCHEMA_VERSION = "ATIF-v1.7"


def write_atif(run: Run, folder: Path) -> int:
    """Write a file for each attempt, and return how many. Importing them gives the run's metrics again."""
    info = read_info(run)
    tags = {task.id: task.tags for task in read_tasks(run)}
    attempted = {tally.task for tally in read_tallies(run)}
    unattempted = [task for task in tags if task not in attempted]
    written, tools_in = 0, offered_tools(run)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for attempt in run.attempts():
            exported = _exported(attempt, info, tags[attempt.trace.task], [] if written else unattempted)
            name = _file_stem(attempt.trace)
            document = _document(attempt.trace, info, name, exported, tools_in(attempt.trace))
            (folder / f"{name}.json").write_bytes(msgspec.json.format(encode(document)) + b"\n")
            written += 1
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror or error}") from None
    return written


def _file_stem(trace: Trace) -> str:
    """The digest keeps apart ids that differ only in case or in characters that a file name cannot hold."""
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", trace.task)[:60].strip("_-") or "task"
    return f"{readable}-{hashlib.sha256(trace.task.encode()).hexdigest()[:12]}-trial-{trace.trial}"


def _exported(attempt: Attempt, info: RunInfo, tags: list[str], unattempted: list[str]) -> ExportMetadata:
    trace = _fields(attempt.trace, but=("events",))
    for name in ("grade", "tags"):  # of an earlier export
        trace.get("recorded", {}).pop(name, None)
    user = info.config.get("user")
    model = user.get("model") if isinstance(user, dict) else None
    grade = msgspec.to_builtins(attempt.grade)
    return ExportMetadata(1, info.suite, info.agent, info.trials, trace, grade, tags, info.tools, model, unattempted)


def _document(
    trace: Trace, info: RunInfo, name: str, exported: ExportMetadata, schemas: list[dict[str, Any]]
) -> dict[str, Any]:
    sub_agents = sub_agents_of(trace)
    nested = {step.index for steps in sub_agents.values() for step in steps}
    events = [event for event in trace.events if not (isinstance(event, Step) and event.index in nested)]
    # ATIF demands a step, and an attempt whose set-up failed has none.
    steps = _steps(trace, events, sub_agents) or [_context("system", "")]
    schemas = _schemas(trace, events) or schemas
    if trace.started_at is not None:
        steps[0]["timestamp"] = datetime.fromtimestamp(trace.started_at, UTC).isoformat()
    settings = info.config.get("agent")
    model = settings.get("model") if isinstance(settings, dict) else None
    totals = {f"total_{field}": value for field, value in _metrics(trace.usage).items()}
    return {
        "schema_version": SCHEMA_VERSION,
        "session_id": f"{info.suite}/{info.created_at}/{name}",
        "trajectory_id": name,
        "agent": _present(name=info.agent, version="unknown", model_name=model, tool_definitions=schemas or None),
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": {**totals, "total_steps": len(steps)},
        **_sub_trajectories(trace, events, sub_agents),
        "extra": {OWN_KEY: exported},
    }


def _sub_trajectories(trace: Trace, events: Sequence[Event], sub_agents: dict[str, list[Step]]) -> dict[str, Any]:
    """Of the sub-agents that these events started, in an app."""
    found = []
    for id in (call.id for event in events for call in event.calls if call.id in sub_agents):
        own, opening = sub_agents[id], []
        with contextlib.suppress(IncompleteHistory):
            given = as_chat(messages_of(trace, own[0]))
            opening = [_context("user", each["content"]) for each in given if each["role"] == "user"]
        steps = _steps(trace, own, sub_agents, opening)
        agent = _present(name=own[0].agent, version="unknown", tool_definitions=_schemas(trace, own) or None)
        found.append(
            {
                "schema_version": SCHEMA_VERSION,
                "trajectory_id": id,
                "agent": agent,
                "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
                **_sub_trajectories(trace, own, sub_agents),
            }
        )
    return {"subagent_trajectories": found} if found else {}


def _steps(
    trace: Trace, events: Sequence[Event], sub_agents: Collection[str], opening: Sequence[dict[str, Any]] = ()
) -> list[dict[str, Any]]:
    """In an app, with a system step at the start and wherever the prompt changes."""
    prompts = [_prompt(trace, event) for event in events]
    prompt = next(filter(None, prompts), "")
    steps = [*[_context("system", prompt)] * bool(prompt), *opening]
    for event, own in zip(events, prompts, strict=True):
        if own and own != prompt:
            steps.append(_context("system", prompt := own))
        steps.append(_step(event, sub_agents))
    return steps


def _prompt(trace: Trace, event: Event) -> str:
    return trace.agents[event.exchange.agent].prompt if isinstance(event, Step) and event.exchange else ""


def _schemas(trace: Trace, events: Sequence[Event]) -> list[dict[str, Any]]:
    agents = (trace.agents[each.exchange.agent] for each in events if isinstance(each, Step) and each.exchange)
    return list({tool["function"]["name"]: tool for agent in agents for tool in agent.tools}.values())


def _context(source: str, text: str) -> dict[str, Any]:
    """A placeholder step, which is not an event of the trace and which an import skips."""
    return {"source": source, "message": text, "extra": {OWN_KEY: None}}


def _step(event: Event, sub_agents: Collection[str]) -> dict[str, Any]:
    if isinstance(event, Message):  # ATIF allows calls on the agent's steps only, so the user's stay in `extra`
        return {"source": event.role, "message": event.text, "extra": {OWN_KEY: _fields(event, but=("role", "text"))}}
    calls = dict(zip(_call_ids(event), event.calls, strict=True))
    results = [
        _present(
            source_call_id=id,
            content=call.result,
            subagent_trajectory_ref=[{"trajectory_id": call.id}] if call.id in sub_agents else None,
        )
        for id, call in calls.items()
        if call.result is not None
    ]
    own = _fields(event, but=("text", "reasoning", "calls"))
    if event.exchange:  # the model's words, which the user may not have seen
        own |= {"text": event.text, "reasoning": event.reasoning}
    text, reasoning = words_of(event)
    return _present(
        source="agent",
        message=text,
        model_name=event.exchange.model if event.exchange else None,
        reasoning_content=reasoning,
        tool_calls=[_call(id, call) for id, call in calls.items()] or None,
        observation={"results": results} if results else None,
        metrics=_metrics(event.usage or Usage()) or None,
        extra={OWN_KEY: own},
    )


def _call_ids(step: Step) -> list[str]:
    ids = [call.id for call in step.calls]
    if all(ids) and len(set(ids)) == len(ids):
        return ids
    return [f"call_{step.index}_{number}" for number in range(1, len(ids) + 1)]


def _call(id: str, call: Call) -> dict[str, Any]:
    own = _fields(call, but=("tool", "arguments", "result"))
    return {"tool_call_id": id, "function_name": call.tool, "arguments": call.arguments, "extra": {OWN_KEY: own}}


def _metrics(usage: Usage) -> dict[str, Any]:
    return _present(
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        cached_tokens=usage.cache_read,
        cost_usd=usage.cost,
    )


def _fields(record: msgspec.Struct, *, but: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in msgspec.to_builtins(record).items() if name not in (*but, "type")}


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
