"""Setting and removing people's labels in a stored run, for the viewer and for files of labels."""

from collections.abc import Iterable, Sequence

import msgspec

from ..errors import InputError
from ..grading.judge.labels import apply_step_labels, remove_step_label
from ..grading.judge.outcome_labels import apply_outcome_labels, remove_outcome_labels
from ..store.writer import RunWriter, Statement
from ..trace import ERRORED_ENDINGS, PASSING, Attempt, Label, Subject, Verdict
from .grading import store_grade


class LabelRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A label to set or remove."""

    task: str
    trial: int
    subject: Subject | None  # None is the outcome
    met: bool | None  # None takes the label away
    verdict: Verdict | None = None


def check_request(request: LabelRequest, attempt: Attempt, rubric: Sequence[str]) -> None:
    """Raise InputError unless the attempt can take this label."""
    subject, verdict, steps = request.subject, request.verdict, len(attempt.trace.steps)
    name = f"task {request.task!r}, trial {request.trial}"
    if attempt.trace.ending in ERRORED_ENDINGS:
        raise InputError(f"{name} errored before its end, so it takes no label")
    if isinstance(subject, int) and not 1 <= subject <= steps:
        raise InputError(f"{name} has no graded step {subject}: it has steps 1 to {steps}")
    if isinstance(subject, str) and subject not in rubric:
        raise InputError(f"task {request.task!r} has no criterion {subject[:80]!r}")
    if verdict and not isinstance(subject, int):
        what = "an outcome" if subject is None else "a criterion"
        raise InputError(f"{verdict} is a verdict for a step; label {what} pass or fail")
    if verdict and (verdict == "ungraded" or (verdict in PASSING) != request.met):
        raise InputError("the label and the verdict contradict each other")


def relabel(
    writer: RunWriter, attempt: Attempt, stored: Iterable[Label], requests: Iterable[LabelRequest]
) -> list[Statement]:
    """Change an attempt's labels and its grade. Commit the statements together, so that the two always agree."""
    trace, grade = attempt.trace, attempt.grade
    labels = {label.target: label for label in (*remove_outcome_labels(grade), *stored)}
    statements: list[Statement] = []
    for request in requests:
        subject = request.subject
        if request.met is None:
            labels.pop(subject, None)
            statements += writer.no_label(trace.task, trace.trial, subject)
            if isinstance(subject, int) and grade.steps:
                remove_step_label(grade, subject)
            continue
        steps = None if isinstance(subject, int) else len(trace.steps)
        label = Label(trace.task, trace.trial, subject or "", request.met, request.verdict, subject is None, steps)
        labels[subject] = label
        statements += writer.labels([label])
    apply_step_labels(grade, labels.values())
    apply_outcome_labels(trace, grade, labels.values())
    store_grade(writer, statements.extend, trace, grade)
    return statements
