"""Do the checks accept another harmless route to the goal?"""

import itertools
from collections import Counter
from collections.abc import Sequence

from ..._util.values import scalars, split_pointer
from ...trace import Call
from .arguments import records_named
from .bench import Bench, Played, is_refused, shown
from .findings import Finding

MOST_SWAPS = 50

_FOR_LOOK_UPS = "Ignore the paths that a look-up changes, and leave the route to path rules."
_FOR_SWAPS = "Match new rows with added(), or declare the list unordered."


async def rejected_variants(bench: Bench, look_ups: Sequence[Call]) -> Finding | None:
    with_look_up = [] if bench.key.guide.no_tool else await _extra_look_ups(bench, look_ups)
    swapped = await _swaps(bench)
    if not (with_look_up or swapped):
        return None
    advice = " ".join([_FOR_LOOK_UPS] * bool(with_look_up) + [_FOR_SWAPS] * bool(swapped))
    problem = "A harmless variant of the reference fails"
    return Finding(bench.task.id, "variant_rejected", problem, advice, with_look_up + swapped)


async def _extra_look_ups(bench: Bench, look_ups: Sequence[Call]) -> list[str]:
    reads = [call for call in look_ups if bench.kind_of(call) == "read"] or look_ups
    cases = []
    for call in {call.tool: call for call in reads}.values():
        for at in (*bench.writes[:1], len(bench.reference)):  # before acting, and to see the result
            played = await bench.depart(at, [call, *bench.reference[at:]])
            if case := await _rejection(bench, f"an extra {shown(call)}", played):
                cases.append(case)
                break
    return cases


async def _swaps(bench: Bench) -> list[str]:
    calls, cases = bench.reference, []
    pairs = sorted(itertools.combinations(bench.writes, 2), key=lambda pair: pair[1] - pair[0])
    for first, second in [pair for pair in pairs if _may_swap(calls, *pair)][:MOST_SWAPS]:
        # The earlier write is put off, so that each write still follows its look-ups.
        order = [*range(first), *range(first + 1, second + 1), first, *range(second + 1, len(calls))]
        played = await bench.depart(first, [calls[at] for at in order[first:]])
        still_succeed = all(
            is_refused(new) == is_refused(calls[at]) for at, new in zip(order, played.calls, strict=True)
        )
        what = f"call {first + 1}, {calls[first].tool}, after call {second + 1}, {calls[second].tool}"
        if still_succeed and _only_rearranges(bench, played) and (case := await _rejection(bench, what, played)):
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


def _only_rearranges(bench: Bench, played: Played) -> bool:
    """Independent writes leave the same values, at most in other places. Other values mean that one read the other."""
    changes = bench.goal_for(played).diff(played.final, bench.key.guide.comparison)
    before, after = ([getattr(change, side) for change in changes] for side in ("before", "after"))
    flags = [Counter(value for value in side if isinstance(value, bool)) for side in (before, after)]
    return Counter(scalars(before)) == Counter(scalars(after)) and flags[0] == flags[1]


async def _rejection(bench: Bench, what: str, played: Played) -> str | None:
    failed = await bench.judge(what, played.calls)
    if not failed or any(check.kind == "rule" for check in failed):  # a gating rule forbids this route on purpose
        return None
    return f"{what}: {failed[0].message}"
