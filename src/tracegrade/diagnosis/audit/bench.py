"""Playing made-up attempts at one task, and grading them as a run would."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..._util.threads import in_thread
from ..._util.values import brief
from ...environments.base import Session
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
class Played:
    calls: list[Call]
    final: State


def is_refused(call: Call) -> bool:
    return call.error is not None or looks_like_error(call.result or "")


def shown(call: Call) -> str:
    return f"{call.tool} {brief(call.arguments, 60)}"


class Bench:
    def __init__(self, suite: Suite, key: AnswerKey, timeout: float | None) -> None:
        self.suite, self.key, self.task, self.timeout = suite, key, key.task, timeout
        # As they first ran; without results where the environment may not be replayed.
        self.reference = [
            each.ran or Call(each.call.tool, example_of(dict(each.call.arguments)), actor=each.call.actor)
            for each in key.guide.reference or ()
        ]
        self.user_words = [text for text in (self.task.prompt, *self.task.replies) if text]
        self.crashes: dict[str, str] = {}  # each crash of a check, and the first attempt that met it
        self._checkpoints: list[Session] | None = None
        self._walked: list[Call] = []  # the calls that led to the checkpoints, which have ids of their own

    def kind_of(self, call: Call) -> ToolKind | None:
        return self.key.guide.tools[call.tool].kind

    @property
    def writes(self) -> list[int]:
        """Where the reference has a write of the agent's that the tool accepted."""
        return [
            at
            for at, call in enumerate(self.reference)
            if call.actor == "agent" and self.kind_of(call) != "read" and not is_refused(call)
            if call.changes or self.kind_of(call) == "write"
        ]

    async def play(self, calls: Iterable[Call]) -> Played:
        return Played(*await replay(self.suite, self.task, self.key.start, list(calls), self.timeout))

    def goal_for(self, played: Played) -> State:
        """With the ids, the times and the order of creation of these calls."""
        return aligned(self.key, self.trace(played.calls, [""])).goal or self.key.start

    async def depart(self, at: int, calls: Sequence[Call]) -> Played:
        """Follow the reference up to a position, then make these calls. Branching saves replaying the way there."""
        try:
            if self._checkpoints is None:
                self._checkpoints = await self._walk_reference()
            session = self._checkpoints[at].branch() if self._checkpoints else None
            if session is None:
                return await self.play([*self.reference[:at], *calls])
            names = renaming_for(self.key.start)
            for old, new in zip(self.reference[:at], self._walked, strict=False):
                names.learn(old, new)
            made = self._walked[:at] + await replay_in(session, calls, names, self.timeout)
        except InfrastructureError as error:
            raise located(self.task, f"its calls could not be run: {describe(error)}") from None
        return Played(made, self.key.start.apply(change for call in made for change in call.changes or ()))

    async def _walk_reference(self) -> list[Session]:
        """A branch before each call of the reference and after the last, or none."""
        session = await self.suite.environment.open(self.key.start)
        try:
            branches, names = [session.branch()], renaming_for(self.key.start)
            for call in self.reference if branches[0] else ():
                self._walked += await replay_in(session, [call], names, self.timeout)
                branches.append(session.branch())
        finally:
            await session.close()
        return [branch for branch in branches if branch] if all(branches) else []

    def trace(self, calls: Sequence[Call], answers: Sequence[str]) -> Trace:
        """A step for each call in the first turn, and a turn for each answer."""
        events: list[Event] = []
        index = 0
        for turn, answer in enumerate(answers, 1):
            events.append(Message("user", "".join(self.user_words[turn - 1 : turn]), turn))
            for call in calls if turn == 1 else ():
                index += call.actor == "agent"
                events.append(
                    Step(index, turn, calls=[call]) if call.actor == "agent" else Message("user", "", turn, [call])
                )
            index += 1
            events.append(Step(index, turn, answer))
        return Trace(self.task.id, 0, events)

    async def failures(self, calls: Sequence[Call], answers: Sequence[str] | None = None) -> list[CheckResult]:
        """The failed checks. Without `answers`, what was said is not held against the attempt."""
        trace = self.trace(calls, answers or [""])
        checks = await in_thread(check_outcome, trace, self.key) if self.task.checks else check_outcome(trace, self.key)
        return _failed(checks, answers)

    async def judge(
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
