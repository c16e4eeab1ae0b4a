"""Replays edited sequences of one attempt, and says whether they pass."""

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from ...environments.base import Session
from ...environments.execution import execute
from ...grading.answer_key import AnswerKey, fresh_session, renaming_for, replay
from ...grading.outcome import CheckCrashed, check_outcome
from ...suite.suite import Suite
from ...trace import Call, Trace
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
        task = copy.copy(key.task)
        task.says = task.never_says = ()  # no edit of a call changes what was said
        self._key = dataclasses.replace(key, task=task, grading=dataclasses.replace(key.grading, no_tool=False))
        self._route_matters = any(rule.gating for rule in key.grading.rules) or any(
            "trace" in check.extras for check in task.checks
        )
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
        return await self._passes_in_new_session(items, [item.is_new or item.call.reached_the_tool for item in items])

    async def passes(self, items: Sequence[ReplayCall]) -> bool:
        """Whether the calls pass. Runs only the writes, so confirm a pass with `verify`."""
        self.replays += 1
        if self._suite.environment.is_app:  # a write may be available only after a hand-off
            return await self.verify(items)
        if self._root is None:
            return await self._passes_in_new_session(items, [item.may_write for item in items])
        node, calls, names = self._root, [], renaming_for(self._key.start)
        for item in items:
            if item.may_write:
                node = await self._child(node, names.applied(item.call))
                assert node.call is not None
                if not _is_valid_repair(item, node.call, self._key):
                    return False
                names.learn(item.was or item.call, node.call, edited=True)
            calls.append(node.call if item.may_write and node.call else _unrun(item))
        if node.passes is None or self._route_matters:
            node.passes = self._checks_hold(items, calls)
        return node.passes

    async def _passes_in_new_session(self, items: Sequence[ReplayCall], runs: Sequence[bool]) -> bool:
        calls, names = [], renaming_for(self._key.start)
        async with fresh_session(self._suite, self._key.task, self._key.start) as session:
            for item, run in zip(items, runs, strict=True):
                calls.append(names.applied(item.call) if run else _unrun(item))
                if run:
                    await execute(session, self._suite.environment.tools, calls[-1], self._key.grading.timeout)
                    if not _is_valid_repair(item, calls[-1], self._key):
                        return False
                    names.learn(item.was or item.call, calls[-1], edited=item.is_new or not item.may_write)
        return self._checks_hold(items, calls)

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


def _unrun(item: ReplayCall) -> Call:
    return msgspec.structs.replace(item.call, result="", changes=[]) if item.is_new else item.call


def _is_valid_repair(item: ReplayCall, ran: Call, key: AnswerKey) -> bool:
    """A repair must not work by making one of the agent's writes fail or do nothing."""
    if item.must_succeed and ran.error:
        return False
    if item.is_new:
        return bool(ran.changes) or not item.may_write or ran.tool in key.declared_writes
    # A tool may also refuse without raising: then it changes nothing, and says something else.
    return not (item.must_succeed and item.call.changes and not ran.changes and ran.result != item.call.result)
