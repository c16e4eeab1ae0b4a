"""The mistakes of an attempt that cannot be replayed, as far as its step verdicts show them."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._util.values import same
from ...trace import PASSING, Attempt, Call, CallGrade, Step, StepGrade
from .kinds import MistakeKind, kind_of_arguments
from .mistakes import Mistake, mistake, mistake_of_call
from .records import Records
from .sentences import evidence, sentence

_MOST_DESCRIBED = 3


class _Fault(NamedTuple):
    mistake: Mistake
    reason: str
    is_minor: bool = False  # a wasted call, which seldom decides an outcome


def mistakes_in_steps(attempt: Attempt) -> tuple[list[Mistake], list[str]]:
    """The mistakes, each once and in order, and sentences on the first few. Wasted calls count only if that is all."""
    records = Records(attempt.trace)
    faults = [
        fault
        for step, grade in zip(attempt.trace.steps, attempt.grade.steps, strict=False)
        for fault in _faults(attempt, records, step, grade)
    ]
    firsts: dict[str, _Fault] = {}
    for fault in [fault for fault in faults if not fault.is_minor] or faults:
        firsts.setdefault(fault.mistake["detail"], fault)
    sentences = []
    for found, reason, _ in list(firsts.values())[:_MOST_DESCRIBED]:
        sentences += [sentence(f"step {found['step']}, {found['detail']}: {reason}"), *evidence(found)]
    if more := len(firsts) - _MOST_DESCRIBED if len(firsts) > _MOST_DESCRIBED else 0:
        sentences.append(f"And {more:,} more.")
    return [fault.mistake for fault in firsts.values()], sentences


def _has_failed(grade: StepGrade | CallGrade) -> bool:
    return grade.verdict not in (*PASSING, "ungraded", None)


def _faults(attempt: Attempt, records: Records, step: Step, grade: StepGrade) -> Iterator[_Fault]:
    if not _has_failed(grade):
        return
    failed = [(call, each) for call, each in zip(step.calls, grade.calls, strict=False) if _has_failed(each)]
    for call, each in failed:
        yield _of_call(attempt, records, step.index, call, each)
    for said in grade.misstatements:
        kind: MistakeKind = "stopped early" if said.kind == "gave_up" else "wrong statement"
        detail = {"gave_up": "gave up", "false_claim": "false claim", "wrong_record": "value of another record"}
        yield _Fault(mistake(kind, detail.get(said.kind, f"unsupported {said.kind}"), step.index), said.reason)
    if grade.verdict == "skipped_tool":
        missing = next((each for each in _not_made(attempt) if f" {each.tool} " in grade.reason), None)
        found = missing and mistake_of_call(records, "stopped early", step.index, None, missing)
        yield _Fault(found or mistake("stopped early", "a needed call was never made", step.index), grade.reason)
    elif not (failed or grade.misstatements):
        tool = step.calls[0].tool if step.calls else None
        detail_ = f"wrong call of {tool}" if tool else "what the agent said"
        yield _Fault(
            mistake("unrequested action" if tool else "wrong statement", detail_, step.index, tool), grade.reason
        )


def _of_call(attempt: Attempt, records: Records, step: int, call: Call, grade: CallGrade) -> _Fault:
    if grade.verdict == "wrong_arguments":
        rivals = [each for each in _not_made(attempt) if each.tool == call.tool and grade.source == "reference"]
        if needed := max(rivals, key=lambda each: _arguments_shared(call, each), default=None):
            found = mistake_of_call(records, kind_of_arguments(call, needed), step, call, needed)
            return _Fault(found, grade.reason, bool(call.error))
        kind: MistakeKind = "wrong record" if call.error == "tool_error" else "wrong value"
        return _Fault(mistake(kind, f"wrong arguments in {call.tool}", step, call.tool), grade.reason, True)
    if grade.verdict == "redundant":
        return _Fault(mistake("unrequested action", f"repeated {call.tool}", step, call.tool), grade.reason, True)
    found = mistake_of_call(records, "unrequested action", step, call, None)
    if grade.verdict == "policy":
        found["detail"] = f"{call.tool} against a rule"
        found["kind"] = "wrong order of actions" if " before " in grade.reason else "unrequested action"
    elif grade.verdict != "unneeded":
        found["detail"] = f"wrong call of {call.tool}"
    return _Fault(found, grade.reason, bool(call.error))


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
