"""Drafts from a run's attempts."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from .._util.values import join_pointer, scalars, split_pointer
from ..environments.base import NOT_STORED
from ..environments.nodes import ARRAYS
from ..environments.state import State
from ..grading.answer_key import looks_like_error
from ..store.run import Run, read_info, read_state, read_tasks
from ..store.schema import RunInfo, TaskRecord
from ..trace import Attempt, Call, Message, Trace
from ..users import until_stop
from .drafts import Draft, LeftOut

_REPLY_KEPT = 200  # characters: enough to tell an error


def drafts_of_run(run: Run, left_out: Counter[str]) -> Iterator[Draft]:
    """A draft for each usable attempt. The reasons for skipping the others are counted in `left_out`."""
    info, records = read_info(run), {record.id: record for record in read_tasks(run)}
    base = cache(lambda: read_state(run))
    for attempt in run.attempts():
        record = records[attempt.trace.task]
        try:
            draft = _draft(attempt, record, info)
            draft.state = _overrides(base(), record) if record.start else {}
        except LeftOut as reason:
            left_out[str(reason)] += 1
        else:
            yield draft


def _draft(attempt: Attempt, record: TaskRecord, info: RunInfo) -> Draft:
    trace, checks = attempt.trace, record.spec.get("checks", {})
    if attempt.status in ("failed", "errored"):
        raise LeftOut(attempt.status)
    if attempt.grade.contamination:
        raise LeftOut("may have seen the answers")
    if trace.ending != "finished" or not trace.steps:
        raise LeftOut("did not finish")
    if not (turns := _turns(trace)):
        raise LeftOut("has no message from a user")
    calls = [call for event in trace.events for call in event.calls]
    if any(call.result is None and not call.error for call in calls):
        raise LeftOut("a call has no recorded result")
    system = [event.text for event in trace.events if isinstance(event, Message) and event.role == "system"]
    return Draft(
        trace.task,
        turns,
        f"task {trace.task}, trial {trace.trial} ({attempt.status})",
        [_kept(call) for call in calls if call.reached_the_tool],
        generic={name for name, tool in info.tools.items() if tool.kind == "generic"},
        passed=attempt.status == "passed",
        policy=next(iter(system), None),
        ignore=[pointer for pointer in checks.get("ignore", ()) if pointer],
        unordered=list(checks.get("unordered", ())),
        tags=list(record.tags),
    )


def _turns(trace: Trace) -> list[str]:
    """The user's turns. Messages with no agent step between them are joined."""
    turns: list[str] = []
    is_answered = True
    for event in trace.events:
        if not isinstance(event, Message):
            is_answered = True
        elif event.role == "user" and (said := until_stop(event.text)) and said.text.strip():
            turns.append(said.text.strip() if is_answered else f"{turns.pop()}\n\n{said.text.strip()}")
            is_answered = False
    return turns


def _kept(call: Call) -> Call:
    result = call.result or ""
    error = None if call.injected else call.error or ("tool_error" if looks_like_error(result) else None)
    return msgspec.structs.replace(call, result=result[:_REPLY_KEPT], error=error)


def _overrides(base: State, record: TaskRecord) -> dict[str, Any]:
    """A task's start state as overrides. These only set values, so a removal or a list insertion sets the parent."""
    start, paths = base.apply(record.start), []
    for change in record.start:
        path = split_pointer(change.path)
        moves_others = change.op == "remove" or (change.op == "add" and isinstance(start.node(path[:-1]), ARRAYS))
        paths.append(path[:-1] if moves_others else path)
    overrides = {join_pointer(path): start.get(path) for path in paths}
    if any(str(each).startswith(NOT_STORED) for each in scalars(overrides)):
        raise LeftOut("its task has files of its own, which a run does not store")
    return overrides
