"""The mistakes of an attempt that cannot be replayed, as far as its step verdicts show them."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._util.values import same
from ...trace import PASSING, Attempt, Call, CallGrade, Step, StepGrade
from .kinds import MistakeKind, kind_of_arguments, names_a_record
from .mistakes import Mistake, add_evidence, mistake, mistake_of_call
from .records import Records
from .sentences import evidence, sentence

_MOST_DESCRIBED = 3
_STATEMENTS = {"gave_up": "gave up", "false_claim": "false claim", "wrong_record": "value of another record"}
# A plain `fail` names no fault.
_OF_WHOLE_STEP: dict[str | None, MistakeKind] = {"wrong": "unexplained", "wrong_arguments": "wrong value"}


class _Fault(NamedTuple):
    mistake: Mistake
    reason: str
    is_minor: bool = False  # a wasted call, which seldom decides an outcome
    made: Call | None = None
    needed: Call | None = None


def mistakes_in_steps(attempt: Attempt) -> tuple[list[Mistake], list[str]]:
    """The mistakes, each once and in order, and sentences on the first few. Wasted calls count only if that is all."""
    not_made = _not_made(attempt)
    steps = zip(attempt.trace.steps, attempt.grade.steps, strict=False)
    faults = [fault for step, grade in steps for fault in _faults(step, grade, not_made)]
    by_detail: dict[str, _Fault] = {}
    for fault in [fault for fault in faults if not fault.is_minor] or faults:
        by_detail.setdefault(fault.mistake["detail"], fault)
    firsts, records, sentences = list(by_detail.values()), Records(attempt.trace), []
    for found, reason, _, made, needed in firsts[:_MOST_DESCRIBED]:
        add_evidence(found, records, made, needed)
        sentences += [sentence(f"step {found['step']}, {found['detail']}: {reason}"), *evidence(found)]
    if more := len(firsts[_MOST_DESCRIBED:]):
        sentences.append(f"And {more:,} more.")
    return [fault.mistake for fault in firsts], list(dict.fromkeys(sentences))


def _has_failed(grade: StepGrade | CallGrade) -> bool:
    return grade.verdict not in (*PASSING, "ungraded", None)


def _faults(step: Step, grade: StepGrade, not_made: list[Call]) -> Iterator[_Fault]:
    if not _has_failed(grade):
        return
    failed = [(call, each) for call, each in zip(step.calls, grade.calls, strict=False) if _has_failed(each)]
    for call, each in failed:
        yield _of_call(step.index, call, each, not_made)
    for said in grade.misstatements:
        kind: MistakeKind = "stopped early" if said.kind == "gave_up" else "wrong statement"
        yield _Fault(mistake(kind, _STATEMENTS.get(said.kind, f"unsupported {said.kind}"), step.index), said.reason)
    if grade.verdict == "skipped_tool":
        missing = next((each for each in not_made if f" {each.tool} " in grade.reason), None)
        found = mistake_of_call("stopped early", step.index, None, missing or Call("a needed tool", {}))
        yield _Fault(found if missing else {**found, "tool": None}, grade.reason, needed=missing)
    elif step.calls and not (failed or grade.misstatements):  # by a judge or a label
        tools = list(dict.fromkeys(call.tool for call in step.calls))
        kind = _OF_WHOLE_STEP.get(grade.verdict, "unrequested action")
        what = "failed step with" if kind == "unexplained" else "wrong call of"
        found = mistake(kind, f"{what} {' or '.join(tools)}", step.index, tools[0] if len(tools) == 1 else None)
        yield _Fault(found, grade.reason)
    elif not (failed or grade.misstatements):
        yield _Fault(mistake("wrong statement", "what the agent said", step.index), grade.reason)


def _of_call(step: int, call: Call, grade: CallGrade, not_made: list[Call]) -> _Fault:
    if grade.verdict == "wrong_arguments":
        rivals = [each for each in not_made if each.tool == call.tool and grade.source == "reference"]
        if needed := max(rivals, key=lambda each: _arguments_shared(call, each), default=None):
            found = mistake_of_call(kind_of_arguments(call, needed), step, call, needed)
            return _Fault(found, grade.reason, bool(call.error), call, needed)
        names = [name for name in call.arguments if grade.reason.startswith(f"{name} ")]
        kind: MistakeKind = "wrong record" if any(map(names_a_record, names)) else "wrong value"
        found = mistake(kind, f"wrong {names[0] if names else 'arguments'} in {call.tool}", step, call.tool)
        return _Fault({**found, "arguments": names}, grade.reason, True)
    if grade.verdict == "redundant":
        return _Fault(mistake("unrequested action", f"repeated {call.tool}", step, call.tool), grade.reason, True)
    found = mistake_of_call("unrequested action", step, call, None)
    if grade.verdict == "policy":
        found["detail"] = f"{call.tool} against a rule"
        found["kind"] = "wrong order of actions" if " before " in grade.reason else "unrequested action"
    elif grade.verdict != "unneeded":
        found["detail"] = f"wrong call of {call.tool}"
    return _Fault(found, grade.reason, bool(call.error), call)


def _not_made(attempt: Attempt) -> list[Call]:
    """The calls that the attempt's file expects, and that the agent did not make."""
    trace = attempt.trace
    return [
        Call(each.tool, each.arguments)
        for each in (trace.recorded and trace.recorded.expected) or ()
        if not any(call.tool == each.tool and same(call.arguments, each.arguments) for call in trace.calls)
    ]


def _arguments_shared(call: Call, other: Call) -> int:
    return sum(same(value, other.arguments.get(name)) for name, value in call.arguments.items())
