"""Replays edited sequences of one attempt, and says whether they pass."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec

from ...environments.base import Session
from ...environments.execution import execute
from ...grading.answer_key import AnswerKey, fresh_session, renaming_for, replay
from ...grading.generated import Renaming
from ...grading.outcome import CheckCrashed, check_outcome
from ...suite.suite import Suite
from ...trace import Call, Message, Trace
from ..replay import unrun_copy
from .case import ReplayCall, as_trace


@dataclass
class _Node:
    """A sequence of writes that has been run. Sequences that begin alike share their nodes."""

    session: Session
    call: Call | None = None
    children: dict[bytes, "_Node"] = field(default_factory=dict)
    passes: bool | None = None


class Replayer:
    """Grades edited lists of calls. Where sessions can be copied, lists with a common prefix share its replay."""

    def __init__(self, suite: Suite, key: AnswerKey, trace: Trace) -> None:
        self._suite, self._trace = suite, trace
        if goals := key.task.options.turn_goals:  # an attempt that was cut short is given the turns that it missed
            missed = range(trace.events[-1].turn + 1, max(goals.reference_turns, default=0) + 1)
            self._trace = Trace(trace.task, trace.trial, [*trace.events, *(Message("user", "", at) for at in missed)])
        task = copy.copy(key.task)
        task.says = task.never_says = ()  # no edit of a call changes what was said
        self._key = dataclasses.replace(key, task=task, grading=dataclasses.replace(key.grading, no_tool=False))
        self.checks_read_trace = any("trace" in check.extras for check in task.checks)
        self._route_matters = self.checks_read_trace or any(rule.gating for rule in key.grading.rules)
        self._has_turn_goals = bool(goals)
        self._root: _Node | None = None
        self.replays = 0

    async def start(self) -> None:
        session = await self._suite.environment.open(self._key.start)
        branch = session.branch()
        await session.close()
        self._root = _Node(branch) if branch else None

    async def run(self, calls: Sequence[Call]) -> list[Call]:
        """Run the calls in a new session."""
        return (await replay(self._suite, self._key.task, self._key.start, calls, self._key.grading.timeout))[0]

    async def verify(self, items: Sequence[ReplayCall]) -> bool:
        """Whether the calls pass when all of them, reads too, run in a new session."""
        calls = await self._in_new_session(items, _was_run)
        return calls is not None and self._checks_hold(items, calls)

    async def passes(self, items: Sequence[ReplayCall], *, through: int | None = None) -> bool:
        """Whether the calls pass, or with `through` meet the turn goals up to that turn.

        Reads are not run again, so confirm a pass with `verify`.
        """
        self.replays += 1
        if through is not None:
            items = [item for item in items if self._trace.events[item.event].turn <= through]
        node = None
        if self._suite.environment.is_app:  # a write may be available only after a hand-off
            calls = await self._in_new_session(items, _was_run)
        elif self._root is None:
            calls = await self._in_new_session(items, self._must_run)
        else:
            calls, node = await self._from_shared_prefix(items, self._root)
        if calls is None:
            return False
        if through is not None and (goals := self._key.task.options.turn_goals):
            missed = goals.first_missed(as_trace(self._trace, items, calls))
            return missed is None or missed > through
        if node is None or self._route_matters:
            return self._checks_hold(items, calls)
        if node.passes is None:
            node.passes = self._checks_hold(items, calls)
        return node.passes

    def _must_run(self, item: ReplayCall) -> bool:
        return item.may_write or (item.is_new and self.checks_read_trace)

    async def _from_shared_prefix(self, items: Sequence[ReplayCall], node: _Node) -> tuple[list[Call] | None, _Node]:
        """The calls as they ran, or None if they are no valid repair; and where they ended."""
        calls, names = [], renaming_for(self._key.start)
        for item in items:
            if not self._must_run(item):
                calls.append(_unrun(item, names))
                continue
            node = await self._child(node, names.applied(item.call))
            assert node.call is not None
            if not _is_valid_repair(item, node.call, self._key):
                return None, node
            names.learn(item.was or item.call, node.call, edited=True)
            calls.append(node.call)
        return calls, node

    async def _in_new_session(
        self, items: Sequence[ReplayCall], runs: Callable[[ReplayCall], bool]
    ) -> list[Call] | None:
        calls, names = [], renaming_for(self._key.start)
        async with fresh_session(self._suite, self._key.task, self._key.start) as session:
            for item in items:
                calls.append(names.applied(item.call) if runs(item) else _unrun(item, names))
                if runs(item):
                    await execute(session, self._suite.environment.tools, calls[-1], self._key.grading.timeout)
                    if not _is_valid_repair(item, calls[-1], self._key):
                        return None
                    # Turn goals compare replies, so a call that changes nothing is a read there, whatever its kind.
                    is_read = not item.may_write or (self._has_turn_goals and not item.call.changes)
                    names.learn(item.was or item.call, calls[-1], edited=item.is_new or is_read)
        return calls

    async def _child(self, node: _Node, call: Call) -> _Node:
        name = msgspec.json.encode([call.tool, call.arguments], order="sorted")
        if name not in node.children:
            session, fresh = node.session.branch(), unrun_copy(call)
            assert session is not None
            await execute(session, self._suite.environment.tools, fresh, self._key.grading.timeout)
            node.children[name] = _Node(session, fresh)
        return node.children[name]

    def _checks_hold(self, items: Sequence[ReplayCall], calls: Sequence[Call]) -> bool:
        try:
            return all(check.passed for check in check_outcome(as_trace(self._trace, items, calls), self._key))
        except CheckCrashed:
            return False


def _was_run(item: ReplayCall) -> bool:
    return item.is_new or item.call.reached_the_tool


def _unrun(item: ReplayCall, names: Renaming) -> Call:
    call = msgspec.structs.replace(item.call, result="", changes=[]) if item.is_new else item.call
    return msgspec.structs.replace(call, arguments=names.arguments(call.tool, call.arguments)) if names else call


def _is_valid_repair(item: ReplayCall, ran: Call, key: AnswerKey) -> bool:
    """A repair must not work by making one of the agent's writes fail or do nothing."""
    if item.must_succeed and ran.error:
        return False
    if item.is_new:
        return bool(ran.changes) or not item.may_write or ran.tool in key.declared_writes
    # A tool may also refuse without raising: then it changes nothing, and says something else.
    return not (item.must_succeed and item.call.changes and not ran.changes and ran.result != item.call.result)
