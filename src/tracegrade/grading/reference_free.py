"""Reference-free grading: step grades from the trace alone. docs/reference/importing.md has the rules."""

import dataclasses

from msgspec.structs import replace

from .._util.patterns import PatternTimeout
from .._util.values import same, shorten
from ..trace import PASSING, Call, CallGrade, Step, Trace
from .answer_key import GradingConfig
from .calls import CallGrader
from .matching import NO_INFO, same_call
from .statements import check_statements, mark_misstatements
from .steps import GradedSteps, by_step
from .tool_schemas import ToolSchemas, guessed_kind, reports_error

_LOOK_BACK = 50  # calls, for a loop or for the fault that a call fixes


def grade_reference_free(trace: Trace, grading: GradingConfig) -> GradedSteps:
    """Grade each step from the recorded replies and schemas, with no reference and no environment."""
    schemas = ToolSchemas(trace.recorded.schemas if trace.recorded else ())
    declared = grading.tools
    tools, guessed = dict(declared), set()
    for name in {call.tool for call in trace.calls}:
        info = declared.get(name, NO_INFO)
        kind = info.kind or schemas.hinted_kind(name)
        if kind is None and (kind := guessed_kind(name)):
            guessed.add(name)
        tools[name] = replace(info, kind=kind)
    # On a copy: the stored trace keeps what its file said, and a replay must still run these calls.
    events = [
        replace(event, calls=[_with_error_found(call, schemas) for call in event.calls])
        if isinstance(event, Step)
        else event
        for event in trace.events
    ]
    trace = replace(trace, events=events)
    grader = _ReferenceFreeGrader(trace, dataclasses.replace(grading, tools=tools), guessed)
    graded = by_step(trace.steps, grader.grade_all())
    mark_misstatements(graded, check_statements(trace, tools))
    return GradedSteps(graded, 0, 0, grader.violations)


def _with_error_found(call: Call, schemas: ToolSchemas) -> Call:
    if call.error in ("unknown_tool", "invalid_arguments") and call.raw_arguments is None:
        return call
    if schemas.lacks(call.tool):
        return replace(call, error="unknown_tool")
    if call.raw_arguments is not None and call.error == "invalid_arguments":
        return replace(call, result=f"the arguments are not a JSON object: {call.raw_arguments}")
    error = call.error or ("tool_error" if reports_error(call.result or "") else None)
    try:
        violation = schemas.violation(call) if call.raw_arguments is None else None
    except PatternTimeout:
        return _Unchecked(call.tool, call.arguments, call.id, result=call.result, error=error, changes=call.changes)
    if violation:
        # A lenient tool may have done its work all the same.
        return (
            replace(call, error="invalid_arguments", result=violation)
            if error
            else _SchemaViolation.of(call, violation)
        )
    return replace(call, error=error)


class _Unchecked(Call):
    """A call on which a pattern of its schema was cut off."""


class _SchemaViolation(Call):
    """A call that breaks its schema, and that met no error."""

    violation: str = ""

    @classmethod
    def of(cls, call: Call, violation: str) -> "_SchemaViolation":
        return cls(call.tool, call.arguments, call.id, result=call.result, changes=call.changes, violation=violation)


class _ReferenceFreeGrader(CallGrader):
    def __init__(self, trace: Trace, grading: GradingConfig, guessed: set[str]) -> None:
        super().__init__(trace, grading, (), None)
        self._guessed = guessed
        self._turn_of = [step.turn for step in trace.steps for _ in step.calls]
        self._fixed: set[int] = set()

    def caveat(self, call: Call) -> str:
        return f" (guessed from its name to be a {self.kind_of(call)})" if call.tool in self._guessed else ""

    def _grade_ignoring_rules(self, position: int, call: Call) -> CallGrade:
        if isinstance(call, _SchemaViolation):
            return CallGrade("wrong_arguments", call.violation, "rule", False)
        if isinstance(call, _Unchecked):
            return CallGrade("ungraded", "a pattern in the tool's schema backtracks too much, and was cut off")
        if call.result is None and call.error is None:
            return CallGrade("ungraded", "the trace holds no reply to it")
        failure = shorten(call.result or "no reply", 200)
        if self._retry_of(position, call) is not None:
            return CallGrade("valid", f"met a transient fault of the environment: {failure}", "rule", True)
        if repeat := self._repeat(position, call):
            return CallGrade("redundant", repeat, "rule", call.error is None)
        if fixed := [earlier for earlier in self._before(position) if self._fixes(position, earlier)]:
            self._fixed.update(fixed)
            return CallGrade("recovered", f"fixes step {self.step_of[fixed[0]]}", "rule", True)
        kind = self.kind_of(call)
        if kind in ("read", "generic"):
            grade = self._lookup(position, call, kind)
        elif call.error:
            grade = CallGrade("ungraded", f"failed, and nothing shows whose fault that is: {failure}")
        elif kind == "write":
            grade = CallGrade("ungraded", "a write, with no reference to compare it with")
        else:
            grade = CallGrade("ungraded", "there is no reference, and it is unknown whether this tool writes")
        grade.reason += self.caveat(call)
        return grade

    def _retry_of(self, position: int, call: Call) -> int | None:
        if call.error in ("unknown_tool", "invalid_arguments"):
            return None
        later = super()._retry_of(position, call)
        return None if later is None or self.calls[later].result is None else later

    def _before(self, position: int) -> range:
        return range(position - 1, max(position - _LOOK_BACK, 0) - 1, -1)

    def _repeat(self, position: int, call: Call) -> str | None:
        """With the state unseen, only the same reply shows that a call brought nothing new."""
        for earlier in self._before(position):
            if not self._alike(earlier, position):
                continue
            # The user may well ask for the same thing to be done again.
            is_asked = self._turn_of[earlier] != self._turn_of[position] and self.kind_of(call) != "read"
            if self.versions[earlier][1] == self.versions[position][0] and not is_asked:
                return f"repeats step {self.step_of[earlier]}, and gets the same reply"
            length = position - earlier
            first = earlier - length + 1
            in_one_turn = first >= 0 and self._turn_of[first] == self._turn_of[position]
            if in_one_turn and all(self._alike(each, each + length) for each in range(first, earlier)):
                return f"loops: repeats the {length} calls from step {self.step_of[first]}, with the same replies"
        return None

    def _alike(self, first: int, second: int) -> bool:
        one, other = self.calls[first], self.calls[second]
        return one.result == other.result and same_call(one, other, self.grading)

    def _fixes(self, position: int, fault: int) -> bool:
        call, earlier = self.calls[position], self.calls[fault]
        steps = (self.step_of[fault], self.step_of[position])
        if call.error or fault in self._fixed or steps[0] == steps[1]:
            return False
        verdict = self.grades[fault].verdict
        if not earlier.error and verdict in (*PASSING, "ungraded"):
            return False
        is_next = all(step in steps for step in self.step_of[fault:position])
        if earlier.error == "unknown_tool":
            return is_next
        if verdict == "redundant" and not earlier.error:
            return is_next and self.kind_of(call) == self.kind_of(earlier) == "read"
        if call.tool != earlier.tool:
            return False
        kept = sum(same(value, earlier.arguments.get(name)) for name, value in call.arguments.items())
        # One shell command that works does not fix another that failed.
        is_one_job = self.kind_of(call) is not None or verdict == "wrong_arguments"
        return (is_next and is_one_job) or (kept * 2 > len(call.arguments)) or same_call(call, earlier, self.grading)
