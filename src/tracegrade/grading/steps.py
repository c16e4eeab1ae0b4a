"""From call verdicts to step verdicts: recoveries, and needed calls that were never made."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from .._util.values import brief, same
from ..suite.calls import ReferenceCall
from ..suite.matchers import example_of
from ..suite.rules import Rule, StepCall
from ..trace import PASSING, CallGrade, CheckResult, Step, StepGrade, Trace, Violation
from .answer_key import GradingConfig
from .calls import CallGrader
from .solutions import Expected
from .statements import check_statements, mark_misstatements

_LOOK_BACK = 50  # faults of one tool that a call may fix, besides those of the step before
_RANKS = {"recovered": 1, "useful": 2, "valid": 3, "ungraded": 4}  # any failing verdict comes first


class GradedSteps(NamedTuple):
    """A grade for each step, and how many of the reference's calls were made."""

    steps: list[StepGrade]
    reference_made: int
    reference_calls: int
    violations: list[Violation] | None = None


StepGrading = Callable[[Trace, Sequence[CheckResult], Callable[[], GradedSteps]], GradedSteps]


@dataclass(frozen=True)
class StepRule(Rule):
    """A published suite's own step grades, which agree with its checker. `grade` may ask for the usual ones."""

    name: str
    grade: StepGrading
    checks_calls = False

    @classmethod
    def of(cls, name: str, grade: StepGrading) -> "StepRule":
        return cls(ReferenceCall(""), False, name, grade)

    def violations(self, calls: Sequence[StepCall]) -> Iterator[int]:
        return iter(())

    def spec(self) -> dict[str, Any]:
        return {"steps_graded_by": self.name}

    def arguments_named(self) -> list[Any]:
        return []


def grade_steps(
    trace: Trace, grading: GradingConfig, checks: Sequence[CheckResult], state_passed: bool | None
) -> GradedSteps:
    """Grade each step, by the suite's own `StepRule` if it has one."""
    for rule in grading.rules:
        if isinstance(rule, StepRule):
            return rule.grade(trace, checks, partial(_usual_grades, trace, grading, checks, state_passed))
    return _usual_grades(trace, grading, checks, state_passed)


def _usual_grades(
    trace: Trace, grading: GradingConfig, checks: Sequence[CheckResult], state_passed: bool | None
) -> GradedSteps:
    grader = CallGrader(trace, grading, checks, state_passed)
    grades = grader.grade_all()
    _mark_recoveries(grader, grades)
    steps = trace.steps
    graded = by_step(steps, grades)
    gave_up = steps and not steps[-1].calls and trace.ending == "finished"
    needed = _never_made(grader, checks)
    if gave_up and needed:
        shown = f"{needed[0].call.tool} {brief(example_of(dict(needed[0].call.arguments)), 120)}"
        more = f" and {len(needed) - 1} more" if len(needed) > 1 else ""
        graded[-1] = StepGrade("skipped_tool", f"ends without a successful {shown}{more}", "reference")
    undone = [each.call.tool for each in needed] if state_passed is False else []
    expected = [each.call.tool for each in grader.reference] if undone else []
    mark_misstatements(graded, check_statements(trace, grading.tools, undone, expected))
    return GradedSteps(graded, len(grader.matched), len(grader.reference), grader.violations)


def by_step(steps: Sequence[Step], grades: list[CallGrade]) -> list[StepGrade]:
    """Group the grades of all the calls, in order, into a grade for each step."""
    graded, at = [], 0
    for step in steps:
        if (count := len(step.calls)) == 1:
            only = grades[at]
            graded.append(StepGrade(only.verdict, only.reason, only.source, [only]))
        else:
            graded.append(step_grade(grades[at : at + count]))
        at += count
    return graded


def step_grade(calls: list[CallGrade]) -> StepGrade:
    """A step takes the verdict of its first failing call, if it has one."""
    if not calls:
        return StepGrade()
    deciding = min(calls, key=lambda grade: _RANKS.get(grade.verdict, 0))
    return StepGrade(deciding.verdict, deciding.reason, deciding.source, calls)


def _mark_recoveries(grader: CallGrader, grades: list[CallGrade]) -> None:
    by_tool: dict[str, list[int]] = {}  # the faults that are not yet fixed
    by_step: dict[int, set[int]] = {}
    previous = 0  # the last step before this one that made a call
    for position, (call, grade) in enumerate(zip(grader.calls, grades, strict=True)):
        step = grader.step_of[position]
        if position and grader.step_of[position - 1] != step:
            previous = grader.step_of[position - 1]
        if grade.verdict == "ungraded":
            continue
        if call.error or grade.verdict not in PASSING:
            by_tool.setdefault(call.tool, []).append(position)
            by_step.setdefault(step, set()).add(position)
        elif by_tool:
            earlier = (at for at in by_tool.get(call.tool, [])[-_LOOK_BACK:] if at in by_step[grader.step_of[at]])
            faults = sorted({*earlier, *by_step.get(previous, ())})
            if not (fixed := [at for at in faults if _fixes(grader, position, at, grader.step_of[at] == previous)]):
                continue
            for at in fixed:
                by_step[grader.step_of[at]].remove(at)
            was_idle = grades[fixed[-1]].verdict == "redundant" and not grader.calls[fixed[-1]].error
            how = "moves on from the repeat at" if was_idle else "fixes"
            reason = f"{how} step {grader.step_of[fixed[-1]]}; {grade.reason}"
            grades[position] = CallGrade("recovered", reason, grade.source, True)


def _fixes(grader: CallGrader, position: int, fault: int, is_next: bool) -> bool:
    call, earlier = grader.calls[position], grader.calls[fault]
    step, earlier_step = grader.step_of[position], grader.step_of[fault]
    if step == earlier_step:
        return False
    verdict = grader.grades[fault].verdict
    if earlier.error == "unknown_tool":
        return is_next
    if verdict == "redundant" and not earlier.error:
        # Looking somewhere new ends the repetition.
        return is_next and grader.kind_of(call) == grader.kind_of(earlier) == "read"
    if call.tool != earlier.tool:
        return verdict == "wrong_tool" and bool(earlier.error) and is_next and grader.kind_of(call) == "write"
    if not (earlier.error or (verdict == "wrong_arguments" and grader.state_passed)):
        return False
    kept = sum(same(value, earlier.arguments.get(name)) for name, value in call.arguments.items())
    return is_next or (kept > 0 and kept * 2 >= len(call.arguments))


def _never_made(grader: CallGrader, checks: Sequence[CheckResult]) -> list[Expected]:
    """Needed reference calls that were not made, and in whose place nothing was tried."""
    if grader.state_passed is False and (undone := grader.missing_writes + grader.failed_writes):
        tried = set(grader.meant_as.values())
        needed = [at for at in undone if at not in tried and not grader.is_achieved(at)]
        return [grader.reference[at] for at in needed if not grader.reference[at].meets_error]
    # A wrong answer given without looking anything up.
    if not grader.calls and any(check.kind == "said" and not check.passed for check in checks):
        return [expected for expected in grader.reference if not expected.meets_error]
    return []
