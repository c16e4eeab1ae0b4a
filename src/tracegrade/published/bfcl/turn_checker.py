"""The verdict on a multi-turn attempt, and what it adds to the usual step grades."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..._util.values import MISSING, brief, first_difference, join_pointer, shorten
from ...grading.steps import GradedSteps
from ...suite.calls import ReferenceCall
from ...suite.checks import Scored
from ...trace import PASSING, Call, CheckResult, Ending, Message, StepGrade, Trace
from .services import GAVE_UP, Services

_FAILED = "after turn "


@dataclass(frozen=True)
class TurnChecker:
    services: Services
    reference: Sequence[Sequence[ReferenceCall]]  # by turn
    step_limit: int

    def stop(self, trace: Trace) -> tuple[Ending, str | None] | None:
        """Upstream stops an agent once it is over the limit. In the last turn, what it did until then is checked."""
        turn = min(trace.events[-1].turn, len(self.reference))
        steps = [step for step in trace.steps if step.turn == turn and step.calls]
        # Where the model is not seen, a step may be a part of a reply, so the reference's calls must fit one by one.
        most = max(self.step_limit, len(self.reference[turn - 1]))
        if len(steps) <= most and sum(step.usage is not None for step in steps) <= self.step_limit:
            return None
        if turn == len(self.reference):
            return "finished", None
        return "max_steps", f"the agent took more than {self.step_limit} steps in turn {turn}"

    def outcome(self, start: object, final: object, trace: Trace) -> Scored:
        turns = sum(isinstance(event, Message) and event.role == "user" for event in trace.events)
        reference = self.reference
        if turns == 1 and trace.ending == "finished":  # `audit` plays its calls in one turn, to be judged as a whole
            reference = [[call for calls in reference for call in calls]]
        made = [
            [call for step in trace.steps if step.turn == turn for call in step.calls]
            for turn in range(1, len(reference) + 1)
        ]
        idle = next((at for at, calls in enumerate(made) if reference[at] and all(map(_is_unread, calls))), None)
        miss = self.services.bridge.call(
            "first_miss",
            scenario=self.services.scenario,
            made=[[(call.tool, call.arguments) for call in calls if _ran(call)] for calls in made[:idle]],
            wanted=[[(call.tool, call.arguments) for call in calls] for calls in reference],
        )
        if miss:
            return Scored(False, f"{_FAILED}{miss['turn']}, {_in_words(miss, reference[miss['turn'] - 1])}")
        if idle is not None:
            return Scored(
                False,
                f"{_FAILED}{idle + 1}, no call was made in it; the reference begins with {_shown(reference[idle][0])}",
            )
        return Scored(True, "the state and the results match the reference's after every turn")


def _is_unread(call: Call) -> bool:
    return call.raw_arguments is not None


def _ran(call: Call) -> bool:
    return call.reached_the_tool and call.result != f"Error: {GAVE_UP}"


def _shown(call: ReferenceCall) -> str:
    return f"{call.tool} {brief(call.arguments, 120)}"


def _in_words(miss: dict[str, Any], reference: Sequence[ReferenceCall]) -> str:
    if "result" in miss:
        return f"no call has given the result of {_shown(reference[miss['position']])}: {shorten(miss['result'], 120)}"
    path, actual, expected = first_difference(miss["actual"], miss["expected"])
    given = "absent" if actual is MISSING else brief(actual)
    wanted = "nothing there" if expected is MISSING else brief(expected)
    return f"{join_pointer((*miss['path'], *path))} is {given}, and the reference has {wanted}"


def blame_the_turn(trace: Trace, checks: Sequence[CheckResult], grade: Callable[[], GradedSteps]) -> GradedSteps:
    """The usual grades know nothing of turns, so a right call that comes too late would leave no step at fault."""
    usual = grade()
    failure = next((check.message for check in checks if check.message.startswith(_FAILED)), None)
    if failure is None:
        return usual
    turn = int(failure.removeprefix(_FAILED).partition(",")[0])
    within = [at for at, step in enumerate(trace.steps) if step.turn == turn]
    if within and all(usual.steps[at].verdict in (None, "ungraded", *PASSING) for at in within):
        usual.steps[within[-1]] = StepGrade("skipped_tool", failure, "reference", usual.steps[within[-1]].calls)
    return usual
