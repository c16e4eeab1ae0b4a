"""The counts of one graded attempt."""

from collections import Counter

from ..trace import PASSING, Call, Grade, LabelEffect, Labelling, Message, Recorded, Reuse, Tally, Trace, Usage

_FLAGGED_ERRORS = {"exception": "tool_exception", "timeout": "tool_timeout"}
_NOT_RECORDED = Recorded()
_LONGEST_LOOP = 25  # calls in one round


def tally(trace: Trace, grade: Grade) -> Tally:
    """Count the steps, calls, verdicts and spend of one graded attempt."""
    recorded = trace.recorded or _NOT_RECORDED
    counts = Tally(
        trace.task,
        trace.trial,
        grade.status,
        trace.ending,
        grade.reason,
        len(grade.unchecked),
        reference_made=grade.reference_made,
        reference_calls=grade.reference_calls,
        usage=trace.usage,
        user_usage=trace.user_usage,
        judge_usage=grade.judge_usage,
        seconds=trace.seconds,
        retries=trace.retries,
        faults_planned=len(trace.faults),
        contamination=grade.contamination,
        state_passed=grade.state_passed,
        recorded_passed=recorded.passed,
        recorded_state=recorded.state_matched,
        recorded_actions=recorded.expected_matched,
        evidence_only=grade.evidence_only,
        scores=grade.scores,
    )
    _count_events(trace, counts)
    _count_verdicts(grade, counts)
    _count_checks(grade, recorded, counts)
    if grade.labelling:
        _count_labels(grade.labelling, counts)
    counts.loops = _count_loops(trace) if counts.calls > 2 else 0
    if grade.violations is not None:
        _count_violations(grade, counts)
    if trace.saved is not None:
        counts.reuse = _count_reuse(trace, trace.saved, grade)
    return counts


def _count_labels(labelling: Labelling, counts: Tally) -> None:
    deciding = [label for label in labelling.labels if label.on_outcome] or labelling.labels
    is_outdated = any(label.steps not in (None, counts.steps) for label in deciding)
    counts.labelled = LabelEffect(labelling.status, counts.judge_decided, labelling.decides, is_outdated)
    counts.judge_decided = counts.judge_decided and not labelling.decides and counts.status != "errored"


def _count_violations(grade: Grade, counts: Tally) -> None:
    """A label that passes a step overrules the rules too."""
    cleared = {at for at, step in enumerate(grade.steps, 1) if step.source == "label" and step.verdict in PASSING}
    found = [each for each in grade.violations or () if each.step not in cleared]
    counts.broken_rules = dict(Counter(each.rule for each in found if not each.crashed))
    if crashed := {each.position for each in found if each.crashed}:
        counts.flags["rule_crashed"] = len(crashed)


def _count_loops(trace: Trace) -> int:
    """The turns in which a round of calls came again at once, with the same replies. A single call must come thrice."""
    turns: dict[int, list[Call]] = {}
    for step in trace.steps:
        turns.setdefault(step.turn, []).extend(call for call in step.calls if call.injected is None)
    return sum(map(_has_loop, turns.values()))


def _has_loop(calls: list[Call]) -> bool:
    replies = [(call.tool, call.result) for call in calls]
    if len(set(replies)) > len(calls) - 2:
        return False
    for length in range(1, min(_LONGEST_LOOP, len(calls) // 2) + 1):
        repeated = 0
        for at in range(length, len(calls)):
            is_same = replies[at] == replies[at - length] and calls[at].arguments == calls[at - length].arguments
            repeated = repeated + 1 if is_same and calls[at].result is not None else 0
            if repeated >= max(length, 2):
                return True
    return False


def _count_reuse(trace: Trace, saved: Usage, grade: Grade) -> Reuse:
    calls = [call.asked_at for call in trace.model_calls]
    calls += [judgement.asked_at for judgement in grade.judgements for _ in judgement.replies]
    reused = [asked_at for asked_at in calls if asked_at]
    asked = len(calls) - len(reused)
    is_whole = bool(reused) and not asked and trace.usage == saved  # or the agent has also asked its model itself
    return Reuse(len(reused), asked, is_whole, min(reused, default=None), saved, trace.user_saved, grade.judge_saved)


# Plain loops, one over each list: these run for every attempt, and a `sum` for each count took four times as long.


def _count_events(trace: Trace, counts: Tally) -> None:
    flags: list[str] = []
    errors: list[str] = []
    turns = steps = calls = 0
    for event in trace.events:
        if event.turn > turns:
            turns = event.turn
        if isinstance(event, Message):
            counts.user_calls += len(event.calls)
            continue
        steps += 1
        flags += event.flags
        for call in event.calls:
            calls += 1
            if call.error is not None:
                errors.append(call.error)
            if call.injected is not None:
                counts.faults_met += 1
    counts.turns, counts.steps, counts.calls, counts.tool_errors = turns, steps, calls, len(errors)
    if errors:
        flags += [_FLAGGED_ERRORS[error] for error in errors if error in _FLAGGED_ERRORS]
    for flag in flags:
        counts.flags[flag] = counts.flags.get(flag, 0) + 1
    if trace.divergences:
        counts.flags["replay_diverged"] = len(trace.divergences)


def _count_verdicts(grade: Grade, counts: Tally) -> None:
    verdicts = counts.verdicts
    without_calls = []
    passed = failed = claims = misstated = fully_correct = 0
    for step in grade.steps:
        verdict = step.verdict
        if verdict in PASSING:
            passed += 1
        elif verdict and verdict != "ungraded":
            failed += 1
        if step.misstatements:
            kinds = {each.kind for each in step.misstatements}
            claims += "false_claim" in kinds
            misstated += bool(kinds - {"false_claim", "gave_up"})
        if step.source == "judge":
            counts.steps_judged += 1
        if verdict and not step.calls:
            without_calls.append(verdict)
        for call in step.calls:
            verdict = call.verdict
            verdicts[verdict] = verdicts.get(verdict, 0) + 1
            if call.right_arguments and verdict in PASSING:
                fully_correct += 1
            elif verdict != "ungraded":
                counts.calls_graded += 1
                counts.calls_correct += call.correct
                counts.calls_right_tool += call.right_tool
                counts.calls_right_arguments += bool(call.right_arguments) and call.right_tool
    for verdict in without_calls:
        verdicts[verdict] = verdicts.get(verdict, 0) + 1
    counts.steps_graded, counts.steps_passed = passed + failed, passed
    counts.calls_graded += fully_correct
    counts.calls_correct += fully_correct
    counts.calls_right_tool += fully_correct
    counts.calls_right_arguments += fully_correct
    if claims:
        counts.flags["false_success"] = claims
    if misstated:
        counts.flags["wrong_statement"] = misstated


def _count_checks(grade: Grade, recorded: Recorded, counts: Tally) -> None:
    has_rubric = is_recorded = False
    others_passed = True
    unlabelled = grade.labelling or grade
    for check in unlabelled.checks:
        if check.kind == "rubric":
            has_rubric = True
            counts.criteria_met += check.passed
            counts.criteria_unmet += not check.passed
            continue
        others_passed = others_passed and check.passed
        is_recorded = is_recorded or check.kind == "recorded"
        counts.state_observed = counts.state_observed or check.on_state
    by_files_judge = is_recorded and bool(recorded.rubric) and recorded.state_matched is not False
    counts.judge_decided = bool(others_passed) and unlabelled.status != "errored" if has_rubric else by_files_judge
    counts.judge_failed = bool(grade.judgements) and any(judgement.error for judgement in grade.judgements)
