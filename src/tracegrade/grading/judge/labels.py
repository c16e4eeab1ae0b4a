"""People's labels on steps, which take the place of any other verdict."""

from collections.abc import Iterable

from msgspec.structs import replace

from ...trace import PASSING, CallGrade, Grade, Label, StepGrade, Verdict


def apply_step_labels(grade: Grade, labels: Iterable[Label]) -> None:
    """Replace the grade of each labelled step in place. The old grade is kept as `overruled`."""
    for label in labels:
        if isinstance(label.subject, int) and label.subject <= len(grade.steps):
            step = grade.steps[label.subject - 1]
            grade.steps[label.subject - 1] = _labelled(step.overruled or step, label)


def remove_step_label(grade: Grade, step: int) -> None:
    grade.steps[step - 1] = grade.steps[step - 1].overruled or grade.steps[step - 1]


def _labelled(step: StepGrade, label: Label) -> StepGrade:
    verdict = label.verdict
    if verdict is None:
        agrees = step.verdict not in (None, "ungraded") and (step.verdict in PASSING) == label.met
        verdict = step.verdict if step.verdict and agrees else "valid" if label.met else "wrong"
    reason = f"labelled {label.verdict or ('pass' if label.met else 'fail')}"
    calls = step.calls
    # A step passes only if all its calls do. A failing label does not say which of several is at fault.
    if label.met:
        is_named = label.verdict is not None and len(calls) == 1
        calls = [call if call.verdict in PASSING and not is_named else _call(call, verdict, reason) for call in calls]
    elif len(calls) == 1 and verdict not in ("wrong", "skipped_tool"):
        calls = [_call(calls[0], verdict, reason)]
    return StepGrade(verdict, reason, "label", calls, overruled=step)


def _call(call: CallGrade, verdict: Verdict, reason: str) -> CallGrade:
    right_arguments = call.right_arguments
    if verdict not in ("policy", "redundant"):
        right_arguments = True if verdict in PASSING else False if verdict == "wrong_arguments" else None
    elif right_arguments is None:
        right_arguments = True  # or the label would have been wrong_arguments
    return replace(call, verdict=verdict, reason=reason, source="label", right_arguments=right_arguments)
