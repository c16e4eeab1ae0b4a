"""The step at which an attempt broke, and the step after which it could not be saved."""

from ...trace import Attempt, Call
from .case import Case
from .edits import Edit, Item
from .replayer import Replayer


def begins_at(case: Case, edit: Edit) -> int:
    if edit.kind == "insert" and edit.source is not None:
        return case.gave_up_at(case.missing_writes[edit.source])
    if edit.kind == "move" and edit.before is not None and edit.before < len(case.items):
        return min(edit.step, case.items[edit.before].step)
    return edit.step


async def point_of_no_return(case: Case, replayer: Replayer) -> int | None:
    """The first step from which on the reference's remaining writes no longer lead to the goal."""
    if case.key.guide.reference is None or case.has_script:
        return None
    point = None
    has_gating_rules = any(rule.gating for rule in case.key.guide.rules)
    steps = {item.step for item in case.items if item.call.changes or has_gating_rules}
    for step in [*sorted(steps, reverse=True), 0]:
        end = sum(item.step <= step for item in case.items) if step else 0
        done = set(case.matched_before(end, answered_only=True).values())
        rest = [
            Item(
                Call(call.tool, call.arguments, result=call.result, changes=call.changes),
                step,
                len(case.attempt.trace.events),
                case.is_write(call),
                stands_alone=True,
            )
            for index, call in enumerate(case.reference)
            if index not in done
        ]
        if await replayer.passes([*case.items[:end], *rest]):
            return point
        point = step
    return None  # the reference does not reach the goal even from the start


def stalled_at(attempt: Attempt) -> int | None:
    """Where an attempt that never finished began to go in circles, or else where it stopped."""
    steps = attempt.trace.steps
    start = len(steps)
    for step, grade in zip(reversed(steps), reversed(attempt.grade.steps), strict=False):
        if grade.verdict == "redundant":
            start = step.index
        elif step.calls:
            break
    return start or None
