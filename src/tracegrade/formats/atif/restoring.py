"""Reading tracegrade's own ATIF exports, which carry the whole trace and its grade."""

from collections.abc import Iterator
from typing import Any

from ...errors import InputError
from ...trace import Recorded, Trace
from ..base import Imported
from ..documents import shaped, within
from ..own_exports import check_exported
from .payloads import at, text_of
from .records import OWN_KEY, Entry, Exported, Trajectory


def restore(trajectory: Trajectory) -> Imported:
    with within(f"extra.{OWN_KEY}"):
        exported = shaped(at(trajectory.extra, OWN_KEY), Exported)
        trace = shaped({**exported.trace, "events": list(_events(trajectory))}, Trace)
        if trajectory.subagent_trajectories:
            trace.events.sort(key=lambda event: (event.turn, event.turn and getattr(event, "index", 0)))
        if not 0 <= trace.trial < exported.trials:
            raise InputError(f"it is trial {trace.trial} of a run of {exported.trials} trials")
        trace.recorded = trace.recorded or Recorded()
        trace.recorded.grade, trace.recorded.tags = exported.grade, exported.tags
        check_exported(trace)
    return Imported(
        "ATIF",
        exported.suite,
        exported.agent,
        [trace],
        exported.tools,
        exported.trials,
        exported.unattempted,
        exported.user,
    )


def _events(trajectory: Trajectory) -> Iterator[dict[str, Any]]:
    yield from (_event(entry) for entry in trajectory.steps if not _is_placeholder(entry))
    for each in trajectory.subagent_trajectories or ():
        yield from _events(each)


def _is_placeholder(entry: Entry) -> bool:
    return entry.extra == {OWN_KEY: None}


def _event(entry: Entry) -> dict[str, Any]:
    fields = {"text": text_of(entry.message), **_own(entry.extra)}
    if entry.source != "agent":
        return {**fields, "type": "message", "role": entry.source}
    results = {result.source_call_id: text_of(result.content) for result in entry.results}
    calls = [
        {
            **_own(call.extra),
            "tool": call.function_name,
            "arguments": call.arguments,
            "result": results.get(call.tool_call_id),
        }
        for call in entry.tool_calls or ()
    ]
    return {"reasoning": entry.reasoning_content, **fields, "type": "step", "calls": calls}


def _own(extra: Any) -> dict[str, Any]:
    return shaped(at(extra, OWN_KEY) or {}, dict[str, Any])
