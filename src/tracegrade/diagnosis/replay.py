"""Compares a replay of a trace's calls with what was recorded."""

import re
from collections.abc import Collection, Sequence
from typing import Any, TypedDict

from .._util.values import brief, first_difference, join_pointer, same, split_pointer
from ..environments.diff import Comparison
from ..environments.tool_analysis import is_self_contained
from ..grading.answer_key import AnswerKey, GradingConfig, repeats_needed, replay
from ..grading.matching import NO_INFO
from ..grading.times import TIME
from ..grading.variation import SCRIPTED
from ..suite.rules import rule_functions
from ..suite.suite import Suite
from ..suite.task import Task
from ..trace import Call, Change, Step, Trace

_TIME = re.compile(rf"{TIME}|\b[1-3]\d{{9}}(?:\d{{3}}){{0,3}}\b(?:\.\d+)?")
Varying = Collection[tuple[int, str]]  # positions of calls, each with "reply" or "changes"


class ToolCall(TypedDict):
    """A tool's name with arguments."""

    tool: str
    arguments: dict[str, Any]


def can_replay_on_cores(suite: Suite) -> bool:
    """Whether replays and their checks reach nothing outside the state, so that forked processes may share them out."""
    environments = {suite.environment, *(task.options.environment or suite.environment for task in suite.tasks)}
    return all(each.can_be_forked for each in environments) and checks_only_compute(suite, suite.tasks)


def checks_only_compute(suite: Suite, tasks: Collection[Task]) -> bool:
    """Whether the Python checks and rules of these tasks reach nothing but their arguments."""
    checks = [check.function for task in tasks for check in task.checks]
    rules = rule_functions([*suite.rules, *(rule for task in tasks for rule in task.rules)])
    return all(is_self_contained(function, only_computing=True) for function in (*checks, *rules))


def unrun_copy(call: Call) -> Call:
    """The same call, not yet run."""
    return Call(call.tool, call.arguments, call.id, call.actor, turn=call.turn)


def calls_to_replay(trace: Trace, before_step: int | None = None) -> list[tuple[int, Call]]:
    """The calls that reached their tools, the user's too, each with its step or the step before it."""
    calls, step = [], 0
    for event in trace.events:
        if isinstance(event, Step):
            if event.index == before_step:
                break
            step = event.index
        calls += [(step, call) for call in event.calls if call.reached_the_tool]
    return calls


def first_divergence(
    recorded: Sequence[tuple[int, Call]],
    replayed: Sequence[Call],
    grading: GradingConfig,
    *,
    replies: bool = True,
    varying: Varying | None = None,
) -> str | None:
    """Where a replay first departs from the record, in words.

    Ignored paths may differ. With `varying`, so may those parts of the calls, and any time.
    """

    def differs(at: int, part: str, was: object, now: object) -> bool:
        if same(was, now) or varying is None:
            return not same(was, now)
        return (at, part) not in varying and _TIME.sub("", str(was)) != _TIME.sub("", str(now))

    for at, ((step, old), new) in enumerate(zip(recorded, replayed, strict=True)):
        where = f"at step {step}, {old.tool}"
        is_comparable = replies and not old.injected and not grading.tools.get(old.tool, NO_INFO).replies_vary
        if is_comparable and (old.error != new.error or differs(at, "reply", old.result, new.result)):
            return f"{where} answered {brief(old.result, 100)}, and on replay {brief(new.result, 100)}"
        was, now = (_effects(call.changes or (), grading.comparison) for call in (old, new))
        if bool(was) != bool(now) or differs(at, "changes", was, now):
            path, before, after = first_difference(was, now)
            return f"{where} left {path[0]}{join_pointer(path[1:])} as {brief(before)}, and on replay {brief(after)}"
    return None


async def what_varies(suite: Suite, key: AnswerKey, replayed: Sequence[Call], timeout: float | None) -> Varying:
    """The replies and changes that differ between replays, as generated ids do, or hold a scripted model's words.

    They are not compared with the record.
    """
    varying = set()
    for _ in range(repeats_needed(suite, replayed)):
        calls, _ = await replay(suite, key.task, key.start, replayed, timeout)
        for at, (old, new) in enumerate(zip(replayed, calls, strict=True)):
            varying |= {(at, "reply")} if old.result != new.result else set()
            varying |= {(at, "changes")} if old.changes != new.changes or SCRIPTED.search(str(new.changes)) else set()
    return varying


def _effects(changes: Sequence[Change], comparison: Comparison) -> dict[str, object]:
    return {
        change.path: _without_ignored(change.after, split_pointer(change.path), comparison)
        for change in changes
        if not comparison.ignores(split_pointer(change.path))
    }


def _without_ignored(value: object, path: tuple[str, ...], comparison: Comparison) -> object:
    if isinstance(value, list):
        return [_without_ignored(item, (*path, str(index)), comparison) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if not comparison.ignores((*path, key))}
    return {key: _without_ignored(item, (*path, key), comparison) for key, item in kept.items()}
