"""Both grades of one attempt."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter

import msgspec

from .._util.threads import in_thread
from .._util.values import join_pointer
from ..errors import describe
from ..suite.calls import ReferenceCall
from ..suite.rules import rule_functions
from ..trace import ERRORED_ENDINGS, Call, CheckResult, ExpectedCall, Grade, Recorded, Status, Step, ToolInfo, Trace
from .alignment import aligned
from .answer_key import AnswerKey, GradingConfig
from .contamination import signs_of_contamination
from .judge.outcome_labels import apply_outcome_labels, remove_outcome_labels
from .matching import match_calls, same_call
from .outcome import CheckCrashed, CheckOutput, check_ending, check_harm, check_outcome
from .reference_free import grade_reference_free
from .solutions import Expected
from .steps import grade_steps

MAX_CHECKS_KEPT = 100  # a wildcard over a large table makes a result per row


def grade_attempt(trace: Trace, key: AnswerKey, answers: list[CheckOutput] | None = None) -> Grade:
    """Grade an attempt's outcome and its steps. Never raises.

    A failed check fails the attempt; without one, a crash errors it, and it can be graded again.
    `answers` is as for `check_outcome`.
    """
    checks: list[CheckResult] = []
    problem = None
    try:
        key = aligned(key, trace)
        if trace.ending in ERRORED_ENDINGS:
            problem = trace.error or trace.ending
            if not (checks := check_harm(trace, key)):
                return Grade("errored", error=problem)
        else:
            try:
                checks = check_outcome(trace, key, answers)
            except CheckCrashed as crash:
                checks, problem = list(crash.results), str(crash)
            problem = problem or _unseen_write(trace, key.grading) or _unrecorded_write(trace, key) or key.doubt
            if (cut := _cut_prompt_at(trace)) is not None and not all(check.passed for check in checks):
                before = msgspec.structs.replace(trace, events=trace.events[:cut])
                if not check_harm(before, key):
                    return Grade("errored", error="the server seems to have cut the prompt: raise its context size")
        return _graded(trace, key, checks, problem)
    except Exception as error:
        status: Status = "errored" if all(check.passed for check in checks) else "failed"
        return Grade(status, _kept(checks), error=f"grading crashed: {describe(error)}")


def _unseen_write(trace: Trace, grading: GradingConfig) -> str | None:
    """Why a pass would be luck: only a fault of its tool kept a write that nothing asked for out of the state."""
    for step in trace.steps:
        for call in step.calls:
            if not call.lost_writes or call.tool not in grading.tools:
                continue
            if call.error == "timeout" and (
                grading.tools[call.tool].kind == "read" or not grading.may_write(call.tool)
            ):
                continue
            is_redone = any(each.error is None and same_call(call, each, grading) for each in trace.calls)
            if not (is_redone or match_calls([call], grading.reference or (), grading)):
                fault = "timed out" if call.error == "timeout" else "crashed after writing"
                return f"{call.tool} {fault} at step {step.index}, so what the call would have changed is unknown"
    return None


def _unrecorded_write(trace: Trace, key: AnswerKey) -> str | None:
    """A table outside the state is known to be right only if the reference's own calls, and no others, wrote to it."""
    grading = key.grading

    def tables(call: Call) -> list[str]:
        return [name for name in call.unrecorded if not grading.comparison.ignores((name,))]

    wanted = [each for each in grading.reference or () if each.ran and each.ran.unrecorded and tables(each.ran)]
    unmatched = []
    for call in trace.calls:
        if call.unrecorded and tables(call):
            if (same := next((each for each in wanted if match_calls([call], [each], grading)), None)) is None:
                unmatched.append(call)
            else:
                wanted.remove(same)
    for call in (*unmatched, *(each.ran for each in wanted if each.ran)):
        name = tables(call)[0]
        return (
            f"{call.tool} writes to the table {name}, which tables= leaves out, so its rows cannot be checked: "
            f"add it to tables=, or {join_pointer([name])} to ignore"
        )
    return None


def _cut_prompt_at(trace: Trace) -> int | None:
    """The position of the first step that the model took without seeing the whole conversation."""
    for position, event in enumerate(trace.events):
        if isinstance(event, Step) and "prompt_cut" in event.flags:
            counts = {step.usage.prompt_tokens or 0 for step in trace.steps if step.turn and step.usage}
            # One figure for every request is a server's window, which is a multiple of 2,048, or else a made-up count.
            is_real = len(counts) > 1 or any(count > 2000 and (count + 16) % 2048 <= 32 for count in counts)
            return position if is_real else None
    return None


def _graded(trace: Trace, key: AnswerKey, checks: list[CheckResult], problem: str | None) -> Grade:
    failed = [check for check in checks if not check.passed]
    state_passed = False if failed and any(check.on_state for check in failed) else None if problem else True
    status: Status = "failed" if failed else "errored" if problem else "passed"
    grading = key.grading
    if key.task.options.reference_is_script:
        grading = replace(grading, reference=None, blames_writes=False)
    rubric = [] if trace.ending in ERRORED_ENDINGS else list(key.task.rubric)
    if key.task.needs:
        rubric = []  # a judge's approval would pass it
        if status == "passed":
            status, state_passed = "unscored", state_passed if key.task.checks_state else None
            checks = [CheckResult("state", True, f"not scored: the task needs {key.task.needs}"), *checks]
    grade = _with_steps(trace, grading, status, checks, state_passed, rubric)
    grade.error = problem
    for declared in key.task.checks:  # the score of a check that gave no answer is unknown, not left out of the mean
        grade.scores |= dict.fromkeys(declared.min_scores)
    for check in checks:
        if key.task.needs:
            check.unchecked = []
        if check.scores or check.unchecked:
            grade.scores |= check.scores
            grade.unchecked += check.unchecked
            check.scores, check.unchecked = {}, []
            grade.settle()
    grade.contamination = signs_of_contamination(trace, key.task, key.watch)
    return grade


async def grade_without_blocking(trace: Trace, key: AnswerKey) -> Grade:
    """Python checks and rules are the user's code, and may take their time. One that hangs counts as crashed."""
    checks = key.task.checks
    if not (checks or (key.grading.rules and rule_functions(key.grading.rules))):
        return grade_attempt(trace, key)
    timeout = key.grading.timeout and key.grading.timeout + sum(check.timeout for check in checks)
    answers: list[CheckOutput] = []
    while True:
        try:
            return await asyncio.wait_for(in_thread(grade_attempt, trace, key, answers), timeout)
        except TimeoutError:
            problem = f"the Python {'checks' if checks else 'rules'} gave no answer within {timeout:g} seconds"
            if len(answers) >= len(checks):
                return Grade("errored", error=problem)
            answers = [*answers, CheckCrashed(problem)]  # a copy, since the thread may yet answer


def grade_recorded(trace: Trace, tools: Mapping[str, ToolInfo]) -> Grade:
    """Keep an imported attempt's recorded outcome, and grade its steps against the calls its file expects."""
    return _as_recorded(trace, GradingConfig(tools))


def grade_by_rules(trace: Trace, grading: GradingConfig) -> Grade:
    """As `grade_recorded`, with a suite's rules. A gating one can fail the attempt, but never pass it."""
    grade = _as_recorded(trace, grading)
    exported = remove_outcome_labels(grade)
    is_kept = trace.recorded is not None and trace.recorded.grade is not None
    if grading.rules and (is_kept or trace.ending in ERRORED_ENDINGS):  # no step was graded just now
        grade.violations = grading.violations(trace)
    firsts = {(each.rule, each.crashed): each for each in reversed(grade.violations or ()) if each.gating}
    for each in reversed(firsts.values()):
        check = CheckResult("rule", False, f"step {each.step} broke {each.reason}")
        if each.crashed:
            grade.status, grade.error = "failed" if grade.status == "failed" else "errored", each.reason
        elif check not in grade.checks:
            grade.status, grade.checks = "failed", _kept([*grade.checks, check])
    apply_outcome_labels(trace, grade, exported)
    return grade


def _as_recorded(trace: Trace, grading: GradingConfig) -> Grade:
    if trace.recorded and trace.recorded.grade:
        return msgspec.convert(trace.recorded.grade, Grade)
    if trace.ending in ERRORED_ENDINGS:
        return Grade("errored", error=trace.error or trace.ending)
    recorded = trace.recorded or Recorded()
    checks: list[CheckResult] = []
    status: Status = "unscored"
    if recorded.passed is None and trace.ending != "finished":
        status, checks = "failed", check_ending(trace)
    elif recorded.passed is not None:
        status = "passed" if recorded.passed else "failed"
        if not recorded.passed:
            checks = check_ending(trace) + [CheckResult("recorded", False, each) for each in recorded.failures]
        reward = "" if recorded.reward is None else f" with reward {recorded.reward:g}"
        checks.append(CheckResult("recorded", recorded.passed, f"recorded as {status}{reward}"))
    state_passed = recorded.state_matched if recorded.state_decides else None
    state_passed = recorded.passed if state_passed is None else state_passed
    if recorded.expected is None:
        checks.sort(key=lambda check: check.passed)
        graded = grade_reference_free(trace, grading)
        return Grade(status, checks, [], graded.steps, state_passed, evidence_only=True, violations=graded.violations)
    reference = [Expected(reference_call(each)) for each in recorded.expected]
    return _with_steps(trace, replace(grading, reference=reference), status, checks, state_passed, [])


def reference_call(expected: ExpectedCall) -> ReferenceCall:
    compare = None if expected.compare is None else tuple(expected.compare)
    return ReferenceCall(expected.tool, expected.arguments, compare=compare, actor=expected.actor)


def _with_steps(
    trace: Trace,
    grading: GradingConfig,
    status: Status,
    checks: list[CheckResult],
    state_passed: bool | None,
    rubric: list[str],
) -> Grade:
    steps, made, wanted, violations = grade_steps(trace, grading, checks, state_passed)
    grade = Grade(status, _kept(checks), rubric, steps, state_passed, made, wanted, violations=violations)
    grade.settle()
    return grade


def _kept(checks: list[CheckResult]) -> list[CheckResult]:
    kept = sorted(checks, key=attrgetter("passed"))
    if len(kept) > MAX_CHECKS_KEPT:
        rest = kept[MAX_CHECKS_KEPT:]
        summary = f"and {len(rest)} more checks, of which {sum(not check.passed for check in rest)} failed"
        kept[MAX_CHECKS_KEPT:] = [CheckResult(rest[0].kind, rest[0].passed, summary)]
    return kept
