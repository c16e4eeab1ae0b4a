"""Runs scripted attempts at one task, and grades them as a run would."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..._util.threads import in_thread
from ..._util.values import brief
from ...environments.base import Session
from ...environments.memory import MemorySession
from ...environments.state import State
from ...errors import InfrastructureError, describe
from ...grading.alignment import aligned
from ...grading.answer_key import AnswerKey, looks_like_error, renaming_for, replay, replay_in
from ...grading.outcome import CheckCrashed, check_outcome
from ...suite.matchers import example_of
from ...suite.suite import Suite
from ...suite.task import located
from ...trace import Call, CheckResult, Event, Message, Step, ToolKind, Trace


@dataclass(frozen=True)
class Replayed:
    """The calls of a scripted attempt, with their results, and the state that they left."""

    calls: list[Call]
    final: State


def is_refused(call: Call) -> bool:
    """Whether the tool raised an error, or replied with one."""
    return call.error is not None or looks_like_error(call.result or "")


def format_call(call: Call) -> str:
    return f"{call.tool} {brief(call.arguments, 60)}"


class TaskRunner:
    """Runs lists of calls from one task's start state, and grades them with the task's checks."""

    def __init__(self, suite: Suite, key: AnswerKey, timeout: float | None) -> None:
        self.suite, self.key, self.task, self.timeout = suite, key, key.task, timeout
        # As they first ran; without results where the environment may not be replayed.
        self.reference = [
            each.ran or Call(each.call.tool, example_of(dict(each.call.arguments)), actor=each.call.actor)
            for each in key.grading.reference or ()
        ]
        self.user_messages = [text for text in (self.task.prompt, *self.task.replies) if text]
        self.crashes: dict[str, str] = {}  # each crash of a check, and the first attempt that met it
        self.seen: dict[object, Call] = {}  # one call for each error and each set of tables written, for coverage
        self._checkpoints: list[Session] | None = None
        self._checkpoint_calls: list[Call] = []  # the calls that led to the checkpoints, which have ids of their own

    def kind_of(self, call: Call) -> ToolKind | None:
        return self.key.grading.tools[call.tool].kind

    @property
    def writes(self) -> list[int]:
        """The positions in the reference of the agent's writes that the tool accepted."""
        return [
            at
            for at, call in enumerate(self.reference)
            if call.actor == "agent" and self.kind_of(call) != "read" and not is_refused(call)
            if call.changes or self.kind_of(call) == "write"
        ]

    async def run(self, calls: Iterable[Call]) -> Replayed:
        """Run the calls in a new session."""
        return self._noted(*await replay(self.suite, self.task, self.key.start, list(calls), self.timeout))

    def _noted(self, calls: list[Call], final: State) -> Replayed:
        for call in calls:
            if call.changes or is_refused(call):
                tables = frozenset(change.path.split("/")[1] for change in call.changes or () if change.path)
                self.seen.setdefault((call.tool, tables or call.result), call)
        return Replayed(calls, final)

    def goal_for(self, replayed: Replayed) -> State:
        """The goal state, with the ids, times and order of creation that these calls produced."""
        return aligned(self.key, self.trace(replayed.calls, [""])).goal or self.key.start

    async def branch_at(self, at: int, calls: Sequence[Call]) -> Replayed:
        """Run the reference up to position `at`, then these calls. Starts from a checkpoint where it can."""
        try:
            if self._checkpoints is None:
                self._checkpoints = await self._make_checkpoints()
            session = self._checkpoints[at].branch() if self._checkpoints else None
            if session is None:
                return await self.run([*self.reference[:at], *calls])
            names = renaming_for(self.key.start)
            for old, new in zip(self.reference[:at], self._checkpoint_calls, strict=False):
                names.learn(old, new)
            made = self._checkpoint_calls[:at] + await replay_in(session, calls, names, self.timeout)
        except InfrastructureError as error:
            raise located(self.task, f"its calls could not be run: {describe(error)}") from None
        if type(session) is MemorySession:
            return self._noted(made, session.state)
        return self._noted(made, self.key.start.apply(change for call in made for change in call.changes or ()))

    async def _make_checkpoints(self) -> list[Session]:
        """A copy of the session before each reference call and after the last; empty if it cannot be copied."""
        session = await self.suite.environment.open(self.key.start)
        try:
            branches, names = [session.branch()], renaming_for(self.key.start)
            for call in self.reference if branches[0] else ():
                self._checkpoint_calls += await replay_in(session, [call], names, self.timeout)
                branches.append(session.branch())
        finally:
            await session.close()
        return [branch for branch in branches if branch] if all(branches) else []

    def trace(self, calls: Sequence[Call], answers: Sequence[str]) -> Trace:
        """A step for each call in the first turn, and a turn for each answer."""
        events: list[Event] = []
        index = 0
        for turn, answer in enumerate(answers, 1):
            events.append(Message("user", "".join(self.user_messages[turn - 1 : turn]), turn))
            for call in calls if turn == 1 else ():
                index += call.actor == "agent"
                events.append(
                    Step(index, turn, calls=[call]) if call.actor == "agent" else Message("user", "", turn, [call])
                )
            index += 1
            events.append(Step(index, turn, answer))
        return Trace(self.task.id, 0, events)

    async def failures(self, calls: Sequence[Call], answers: Sequence[str] | None = None) -> list[CheckResult]:
        """The failed checks. Without `answers`, checks on what the agent said are left out."""
        trace = self.trace(calls, answers or [""])
        checks = await in_thread(check_outcome, trace, self.key) if self.task.checks else check_outcome(trace, self.key)
        return _failed(checks, answers)

    async def grade(
        self, what: str, calls: Sequence[Call], answers: Sequence[str] | None = None
    ) -> list[CheckResult] | None:
        """As `failures`, but a check that crashes while no other fails is noted, and gives None."""
        try:
            return await self.failures(calls, answers)
        except CheckCrashed as crash:
            if failed := _failed(crash.results, answers):
                return failed
            self.crashes.setdefault(str(crash), what)
            return None


def _failed(checks: Iterable[CheckResult], answers: Sequence[str] | None) -> list[CheckResult]:
    return [check for check in checks if not check.passed and (answers is not None or check.kind != "said")]
