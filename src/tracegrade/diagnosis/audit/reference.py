"""Does the reference solve its own task, and without errors?"""

from ..._util.values import shorten
from ...grading.outcome import CheckCrashed
from .bench import Bench, is_refused
from .findings import Finding


def reference_errors(bench: Bench) -> Finding | None:
    task, cases = bench.task, []
    for number, expected in enumerate(bench.key.guide.reference or (), 1):
        if (ran := expected.ran) is None:
            continue
        declared = expected.call.error_expected and not task.options.errors_inherited
        if is_refused(ran) and not declared:
            cases.append(f"call {number}, {ran.tool}, meets {shorten(ran.result or '', 120)}")
        elif declared and not is_refused(ran):
            cases.append(f"call {number}, {ran.tool}, is marked as expecting an error and meets none")
    if not cases:
        return None
    if task.options.errors_inherited:
        advice = "Upstream passes over these errors, so where a write fails, the goal lacks its effect."
    else:
        advice = "Mend the call or the state. Use expecting_error(), or `error: true`, only where an error is meant."
    problem = "The reference does not run as written"
    return Finding(task.id, "reference_error", problem, advice, cases, known=task.options.errors_inherited)


async def reference_failures(bench: Bench) -> tuple[Finding | None, bool]:
    """The finding, and whether a check that reads the trace failed, which the reference's silence may explain."""
    readers = tuple(f"check {check.name} failed" for check in bench.task.checks if "trace" in check.extras)
    try:
        failed = await bench.failures(bench.reference)
    except CheckCrashed as crash:
        return _fails(bench, [str(crash)]), False
    cases = [check.message for check in failed if not (check.kind == "python" and check.message.startswith(readers))]
    return _fails(bench, cases), len(cases) < len(failed)


def broken_rules(bench: Bench) -> Finding | None:
    """All that can be held against a reference that may not be run."""
    calls = list(enumerate((call for call in bench.reference if call.actor == "agent"), 1))
    broken = [rule for rule in bench.key.guide.rules if rule.gating and list(rule.violations(calls))]
    return _fails(bench, [f"it breaks the rule: {rule}" for rule in broken])


def _fails(bench: Bench, cases: list[str]) -> Finding | None:
    advice = "Mend the reference or the check: an agent that does just the same does not pass."
    problem = "The reference fails the task's own checks"
    return Finding(bench.task.id, "reference_fails", problem, advice, cases) if cases else None
