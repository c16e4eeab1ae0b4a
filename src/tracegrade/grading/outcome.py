"""The outcome grade: the final state, what was said, gating rules, and how the attempt ended."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .._util.values import brief, join_pointer, overlap, split_pointer
from ..environments.state import State
from ..errors import describe
from ..suite.checks import Check
from ..suite.matchers import in_words, spec_of
from ..trace import CheckResult, Trace
from .answer_key import AnswerKey, GradingConfig
from .matching import match_calls
from .solutions import Expected, Reference
from .state_checks import FinalState, check_expected, check_state


class CheckCrashed(Exception):
    """A check gave no answer. `results` are those of the other checks, which may fail the attempt all the same."""

    results: Sequence[CheckResult] = ()


CheckOutput = CheckResult | CheckCrashed


def check_outcome(trace: Trace, key: AnswerKey, answers: list[CheckOutput] | None = None) -> list[CheckResult]:
    """The results of all the task's checks. If one crashes, the rest still run, and then CheckCrashed is raised.

    `answers` gains each Python check's answer as it comes. The checks that it already answers are not run again.
    """
    task, final = key.task, FinalState(key.start, trace.changes())
    found: list[CheckOutput] = [] if trace.ending in task.options.forgiven else [*check_ending(trace)]
    if task.checks_state:
        found += _guarded(check_state(key, final, trace))
    if task.rejected:
        found += _guarded(_check_rejected(trace, key, final))
    if task.checks:
        answers = [] if answers is None else answers
        for check in task.checks[len(answers) :]:
            try:
                answers.append(_run_check(check, final.state, final.start, trace))
            except CheckCrashed as crash:
                answers.append(crash)
        found += answers
    for phrase in task.says:
        found += _guarded(check_said(trace, [phrase]))
    for phrase in task.never_says:
        found += _guarded(check_said(trace, (), [phrase]))
    if key.grading.rules:
        found += _guarded(_check_rules(trace, key.grading))
    if key.grading.no_tool:
        found += _check_plain_answer(trace)
    results = [each for each in found if isinstance(each, CheckResult)]
    if len(results) < len(found):
        first = next(each for each in found if isinstance(each, CheckCrashed))
        first.results = results
        raise first
    return results


def check_harm(trace: Trace, key: AnswerKey) -> list[CheckResult]:
    """The checks that an interrupted attempt has already failed. Work that it had yet to do is not counted."""
    # The reference may pass through a state that is not its goal, as with a cart that is filled and then emptied.
    on_the_way = [split_pointer(change.path) for each in key.grading.reference or () for change in each.changes or ()]

    def side_effects() -> Iterator[CheckResult]:
        changes = list(trace.changes()) if key.task.checks_state else []
        for check in check_state(key, FinalState(key.start, changes), trace) if changes else ():
            paths = map(split_pointer, check.paths)
            if check.kind == "side_effect" and not any(overlap(one, other) for one in paths for other in on_the_way):
                yield check

    parts = side_effects(), check_said(trace, (), key.task.never_says), _check_rules(trace, key.grading)
    return [each for part in parts for each in _guarded(part) if isinstance(each, CheckResult) and not each.passed]


def _check_rejected(trace: Trace, key: AnswerKey, final: FinalState) -> Iterator[CheckResult]:
    for number, outcome in enumerate(key.task.rejected, 1):
        results = [*check_expected(outcome, key, final, trace), *check_said(trace, outcome.says)]
        is_shown = outcome.expect or outcome.says
        calls = Reference(Expected(each) for each in outcome.reference if each.tool in key.stubs or not is_shown)
        is_same = all(each.passed for each in results) and len(match_calls(trace.calls, calls, key.grading)) == len(
            calls
        )
        if not (is_shown or outcome.reference):
            is_same = is_same and not trace.calls
        if not is_same:
            yield CheckResult("state", True, f"it did not end in rejected outcome {number}")
            continue
        how = "; ".join(each.message for each in results[:3]) or "nothing changed"
        paths = [path for each in results for path in each.paths]
        yield CheckResult("state" if paths else "said", False, f"it ended in rejected outcome {number}: {how}", paths)


def _guarded(results: Iterable[CheckOutput]) -> Iterator[CheckOutput]:
    try:
        yield from results
    except Exception as error:
        yield _crash(error)


def _crash(error: Exception) -> CheckCrashed:
    return CheckCrashed(f"grading crashed: {describe(error)}")


def check_ending(trace: Trace) -> list[CheckResult]:
    return [] if trace.ending == "finished" else [CheckResult("ending", False, trace.error or trace.ending)]


def check_said(trace: Trace, says: Sequence[Any], never_says: Sequence[Any] = ()) -> Iterator[CheckResult]:
    if not (says or never_says):
        return
    from .said import is_said  # its patterns are slow to compile

    # Turn 0 is the suite's fixed greeting, which is not the agent's doing.
    spoken = [step for step in trace.steps if step.text and step.turn]
    for wanted, phrases in ((True, says), (False, never_says)):
        for phrase in phrases:
            step = next((step for step in spoken if is_said(phrase, step.text, in_doubt=not wanted)), None)
            shown = in_words(phrase)
            if step is None:
                message = f"the agent never said {shown}"
            else:
                message = f"the agent said {shown} at step {step.index}" + ("" if wanted else ", which it must not")
            expected = {"says" if wanted else "never_says": spec_of(phrase)}
            text, index = (step.text, step.index) if step else (None, None)
            yield CheckResult("said", (step is not None) == wanted, message, [], expected, text, index)


def _run_check(check: Check, final: State, start: State, trace: Trace) -> CheckResult:
    extras = {name: start.open_for(check.function, name) if name == "before" else trace for name in check.extras}
    detail = ""
    try:
        states = [final.open_for(check.function)] if check.identity is None else [start, final]
        returned = check.function(*states, **extras)
    except AssertionError as error:
        returned, detail = False, f": {error}" if str(error) else ""
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise CheckCrashed(f"check {check.name} crashed: {describe(error)}") from error
    try:
        verdict = check.verdict(returned, detail)
    except ValueError as wanted:
        raise CheckCrashed(f"check {check.name} returned {brief(returned)}; it must return {wanted}") from None
    scores = {name: None if value is None else float(value) for name, value in verdict.scores.items()}
    paths, unchecked = list(map(join_pointer, check.covers)), list(verdict.unchecked)
    return CheckResult("python", bool(verdict.passed), verdict.message, paths, scores=scores, unchecked=unchecked)


def _check_rules(trace: Trace, grading: GradingConfig) -> Iterator[CheckOutput]:
    """A result for each gating rule. One that crashed on a call, and that no other call broke, gives the crash."""
    for rule in grading.rules:
        if rule.gating:
            found = min(rule.check(grading.calls_for_rules(trace), trace), key=lambda each: each.crashed, default=None)
            if found is None:
                yield CheckResult("rule", True, f"kept the rule: {rule}")
            elif found.crashed:
                yield CheckCrashed(found.reason)
            else:
                yield CheckResult("rule", False, f"step {found.step} broke {found.reason}")


def _check_plain_answer(trace: Trace) -> Iterator[CheckResult]:
    """Where no tool is called for, silence and botched calls leave the state alone too, and must not pass by that."""
    steps = [step for step in trace.steps if step.turn]
    for step in steps:
        if "call_in_prose" in step.flags or any(call.raw_arguments is not None for call in step.calls):
            yield CheckResult(
                "said", False, f"step {step.index} is a malformed tool call, where an answer was due", step=step.index
            )
            return
    if trace.ending == "finished" and not any(step.text.strip() for step in steps):
        yield CheckResult("said", False, "the agent gave an empty reply, where an answer was due")
