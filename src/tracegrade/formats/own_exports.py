"""Validates traces from tracegrade's own exports, which may have been edited or damaged since."""

from typing import Any

from msgspec import Struct

from .._util.documents import shaped
from .._util.values import brief, normalise_numbers
from ..errors import InputError
from ..trace import Grade, Trace

_FREE_FORM = ("before", "after", "expected", "actual")  # values of the state
_MOST = 10**12
_YEARS_1_TO_9999 = (-62_135_596_800, 253_402_300_799)
_RANGES = {"reward": (-1e300, 1e300), "scores": (-1e300, 1e300), "started_at": _YEARS_1_TO_9999}


def check_exported(trace: Trace) -> None:
    """Raise InputError unless the trace's numbers and grade are possible, since they are imported unchanged."""
    _check_numbers(trace, "trace")
    if any(step.exchange and step.exchange.agent >= len(trace.agents) for step in trace.steps):
        raise InputError("one of its steps names an agent that it does not list")
    if trace.recorded is None:
        return
    try:
        normalise_numbers([call.arguments for call in trace.recorded.expected or ()])
    except ValueError as error:
        raise InputError(f"its expected calls: {error}") from None
    if trace.recorded.grade is not None:
        _check_grade(shaped(trace.recorded.grade, Grade), trace)


def _check_grade(grade: Grade, trace: Trace) -> None:
    _check_numbers(grade, "grade")
    if grade.reference_made > grade.reference_calls:
        raise InputError(f"it made {grade.reference_made} of {grade.reference_calls} reference calls")
    verdicts, calls = ([len(step.calls) for step in steps] for steps in (grade.steps, trace.steps))
    if verdicts != calls and (verdicts or grade.status != "errored"):
        raise InputError("its verdicts do not fit its steps; remove tracegrade's own key to import an edited file")


def _check_numbers(value: Any, name: str) -> None:
    if isinstance(value, Struct):
        for field in value.__struct_fields__:
            if field not in _FREE_FORM:
                _check_numbers(getattr(value, field), field)
    elif isinstance(value, list | tuple) or (name == "scores" and isinstance(value, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            _check_numbers(item, name)
    elif isinstance(value, int | float):
        least, most = _RANGES.get(name, (0, _MOST))
        if not least <= value <= most:
            raise InputError(f"its {name} is {brief(value, 30)}, which is not between {least:g} and {most:g}")
