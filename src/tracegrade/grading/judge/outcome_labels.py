"""People's labels on outcomes and criteria, which decide the status. docs/reference/labels.md has the rules."""

from collections.abc import Iterable, Mapping

from ...trace import ERRORED_ENDINGS, RECORDED_UNMET, CheckResult, Grade, Label, Labelling, Subject, Trace

JUDGE_FAILED = "the judge failed: "


def ruling_message(criterion: Subject, met: bool) -> str:
    return f"the judge found this met: {criterion}" if met else f"{RECORDED_UNMET}{criterion}"


def remove_outcome_labels(grade: Grade) -> list[Label]:
    """Put the outcome back as the checks and the judge left it, and return the labels that it had."""
    if (before := grade.labelling) is None:
        return []
    grade.status, grade.checks, grade.unchecked = before.status, before.checks, before.unchecked
    grade.error, grade.labelling = before.error, None
    return before.labels


def apply_outcome_labels(trace: Trace, grade: Grade, labels: Iterable[Label]) -> None:
    """Change the outcome in place, by these labels and those that it has. Labels on a former criterion do nothing."""
    given = {label.target: label for label in (*remove_outcome_labels(grade), *labels)}
    if not given or trace.ending in ERRORED_ENDINGS:
        return
    criteria = _criteria(trace, grade)
    if not (kept := [given[target] for target in (None, *criteria) if target in given]):
        return
    labelling = grade.labelling = Labelling(kept, grade.status, grade.checks, grade.unchecked, grade.error)
    if met := {criterion: given[criterion].met for criterion in criteria if criterion in given}:
        others_passed = _apply_to_criteria(trace, grade, met)
        is_settled = not all(met.values()) or (grade.status == "passed" and len(met) == len(criteria))
        labelling.decides = others_passed and is_settled
    if labelling.outcome is not None:
        grade.status, grade.unchecked, grade.error = "passed" if labelling.outcome else "failed", [], None
        labelling.decides = True


def _criteria(trace: Trace, grade: Grade) -> list[str]:
    """Those that the status rests on: open, decided by the judge, or decided by an imported file's own judge."""
    judged = [ruling.subject for each in grade.judgements for ruling in each.rulings if isinstance(ruling.subject, str)]
    is_recorded = any(check.kind == "recorded" for check in grade.checks)
    recorded = trace.recorded.rubric if trace.recorded and is_recorded else []
    return list(dict.fromkeys([*grade.unchecked, *judged, *recorded]))


def _apply_to_criteria(trace: Trace, grade: Grade, met: Mapping[str, bool]) -> bool:
    """Each label takes the place of a verdict. Returns whether every check that is no criterion passed."""
    replaced = {ruling_message(criterion, verdict) for criterion in met for verdict in (True, False)}
    checks = [check for check in grade.checks if check.message not in replaced]
    failures = trace.recorded.failures if trace.recorded else []
    if failures and all(each.startswith(RECORDED_UNMET) for each in failures):  # the file's outcome only repeats these
        checks = [check for check in checks if check.kind != "recorded" or check.passed or check.message in failures]
    others_passed = all(check.passed or check.message.startswith(RECORDED_UNMET) for check in checks)
    for criterion, is_met in met.items():
        checks.append(CheckResult("rubric", is_met, f"labelled {'met' if is_met else 'unmet'}: {criterion}"))
    grade.checks, grade.unchecked = checks, [criterion for criterion in grade.unchecked if criterion not in met]
    has_failed = not all(check.passed for check in checks)
    if (has_failed or not grade.unchecked) and (grade.error or "").startswith(JUDGE_FAILED):
        grade.error = None
    grade.status = "failed" if has_failed else "errored" if grade.error else "passed"
    grade.settle()
    return others_passed
