"""Checks that harmless variants of the reference pass: an extra lookup, or independent writes in another order."""

import itertools
from collections import Counter
from collections.abc import Sequence

from ..._util.values import scalars, split_pointer
from ...trace import Call
from .arguments import records_named
from .findings import Finding
from .scripted import Replayed, TaskRunner, format_call, is_refused

MAX_SWAPS = 50

_FOR_LOOKUPS = "Ignore the paths that a look-up changes, and leave the route to path rules."
_FOR_SWAPS = "Match new rows with added(), or declare the list unordered."


async def rejected_variants(runner: TaskRunner, lookups: Sequence[Call]) -> Finding | None:
    """Report the harmless variants that the task's checks fail."""
    with_lookup = [] if runner.key.grading.no_tool else await _extra_lookups(runner, lookups)
    swapped = await _swaps(runner)
    if not (with_lookup or swapped):
        return None
    advice = " ".join([_FOR_LOOKUPS] * bool(with_lookup) + [_FOR_SWAPS] * bool(swapped))
    problem = "A harmless variant of the reference fails"
    return Finding(runner.task.id, "variant_rejected", problem, advice, with_lookup + swapped)


async def _extra_lookups(runner: TaskRunner, lookups: Sequence[Call]) -> list[str]:
    reads = [call for call in lookups if runner.kind_of(call) == "read"] or lookups
    cases = []
    for call in {call.tool: call for call in reads}.values():
        for at in (*runner.writes[:1], len(runner.reference)):  # before acting, and to see the result
            replayed = await runner.branch_at(at, [call, *runner.reference[at:]])
            if case := await _rejection(runner, f"an extra {format_call(call)}", replayed):
                cases.append(case)
                break
    return cases


async def _swaps(runner: TaskRunner) -> list[str]:
    calls, cases = runner.reference, []
    pairs = sorted(itertools.combinations(runner.writes, 2), key=lambda pair: pair[1] - pair[0])
    for first, second in [pair for pair in pairs if _may_swap(calls, *pair)][:MAX_SWAPS]:
        # The earlier write is put off, so that each write still follows its look-ups.
        order = [*range(first), *range(first + 1, second + 1), first, *range(second + 1, len(calls))]
        replayed = await runner.branch_at(first, [calls[at] for at in order[first:]])
        still_succeed = all(
            is_refused(new) == is_refused(calls[at]) for at, new in zip(order, replayed.calls, strict=True)
        )
        what = f"call {first + 1}, {calls[first].tool}, after call {second + 1}, {calls[second].tool}"
        if still_succeed and _only_rearranges(runner, replayed) and (case := await _rejection(runner, what, replayed)):
            cases.append(case)
    return cases


def _may_swap(calls: Sequence[Call], first: int, second: int) -> bool:
    passed = calls[first + 1 : second + 1]
    if any(call.actor != "agent" or records_named(call) & records_named(calls[first]) for call in passed):
        return False
    # A later call that names a generated id would name another after the swap.
    for at in range(first, second + 1):
        added = [change for change in calls[at].changes or () if change.op == "add"]
        made = {str(value) for each in added for value in (split_pointer(each.path)[-1], *scalars(each.after))}
        given = {str(value) for call in calls[: at + 1] for value in scalars(call.arguments)}
        generated = {value for value in made - given if value in (calls[at].result or "")}
        if any(str(value) in generated for call in calls[at + 1 :] for value in scalars(call.arguments)):
            return False
    return True


def _only_rearranges(runner: TaskRunner, replayed: Replayed) -> bool:
    """Independent writes leave the same values, at most in other places. Other values mean that one read the other."""
    changes = runner.goal_for(replayed).diff(replayed.final, runner.key.grading.comparison)
    before, after = ([getattr(change, side) for change in changes] for side in ("before", "after"))
    flags = [Counter(value for value in side if isinstance(value, bool)) for side in (before, after)]
    return Counter(scalars(before)) == Counter(scalars(after)) and flags[0] == flags[1]


async def _rejection(runner: TaskRunner, what: str, replayed: Replayed) -> str | None:
    failed = await runner.grade(what, replayed.calls)
    if not failed or any(check.kind == "rule" for check in failed):  # a gating rule forbids this route on purpose
        return None
    return f"{what}: {failed[0].message}"
