"""Drafts from a run's attempts."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from .._util.values import join_pointer, scalars, split_pointer
from ..environments.base import NOT_STORED
from ..environments.nodes import ARRAYS
from ..environments.state import State
from ..errors import InputError
from ..store.run import Run, read_info, read_state, read_tasks
from ..store.schema import TaskRecord
from ..trace import Attempt, Message, Trace
from ..users import until_stop
from .drafts import Draft, LeftOut


def drafts_of_run(
    run: Run, tools: Collection[str] | None, context: Mapping[str, str], left_out: Counter[str]
) -> list[Draft]:
    """A draft for each usable attempt. The reasons for skipping the others are counted in `left_out`.

    Args:
        tools: those of the environment, which need not have generic ones such as `think`.
        context: for each key of a task's context, the field of the log to fill it from.
    """
    info, records = read_info(run), {record.id: record for record in read_tasks(run)}
    generic = {name for name, tool in info.tools.items() if tool.kind == "generic"}
    asides = set() if tools is None else generic.difference(tools)
    base, drafts, fields = cache(lambda: read_state(run)), [], dict[str, None]()
    for attempt in run.attempts():
        record = records[attempt.trace.task]
        logged = attempt.trace.recorded.fields if attempt.trace.recorded else {}
        fields |= dict.fromkeys(logged)
        try:
            draft = _draft(attempt, record, asides)
            draft.state = _overrides(base(), record) if record.start else {}
            if missing := [name for name in context.values() if name not in logged]:
                raise LeftOut(f"has no {missing[0]} for its context")
            draft.context |= {key: logged[name] for key, name in context.items()}
        except LeftOut as reason:
            left_out[str(reason)] += 1
        else:
            drafts.append(draft)
    if unknown := [name for name in context.values() if name not in fields]:
        there = f"its fields are: {', '.join(list(fields)[:40])}" if fields else "it has no fields, or is an old import"
        raise InputError(f"--context: no conversation in the log has the field {unknown[0]!r}; {there}")
    return drafts


def _draft(attempt: Attempt, record: TaskRecord, asides: Collection[str]) -> Draft:
    trace, checks = attempt.trace, record.spec.get("checks", {})
    if attempt.status in ("failed", "errored"):
        raise LeftOut(attempt.status)
    if attempt.grade.contamination:
        raise LeftOut("may have seen the answers")
    if trace.ending != "finished" or not trace.steps:
        raise LeftOut("did not finish")
    if not (turns := _turns(trace)):
        raise LeftOut("has no message from a user")
    for event in trace.events:
        event.calls = [call for call in event.calls if call.tool not in asides]
        if any(call.result is None and not call.error for call in event.calls):
            raise LeftOut("a call has no recorded result")
    system = [event.text for event in trace.events if isinstance(event, Message) and event.role == "system"]
    return Draft(
        trace.task,
        turns,
        f"task {trace.task}, trial {trace.trial} ({attempt.status})",
        [trace],
        passed=attempt.status == "passed",
        policy=next(iter(system), None),
        context=dict(record.spec.get("prompt", {}).get("context", {})),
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
