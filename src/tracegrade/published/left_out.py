"""The tasks that a run of a published suite has no score for, which its report must say first."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..metrics.summary import RollUp
    from ..store.schema import RunInfo

UNUSABLE = "unusable"  # the tag of a task that could not be loaded


def tasks_left_out(info: "RunInfo", roll_up: "RollUp") -> list[str]:
    """Those at which every attempt errored, as where a task is unusable or its reference fails here."""
    if info.imported or "name" not in info.source:
        return []
    errored = [task for task, outcomes in roll_up.outcomes.items() if set(outcomes.statuses.values()) == {"errored"}]
    if not errored:
        return []
    from .catalog import PUBLISHED  # slow to import, and most reports do not need it

    return errored if info.source["name"] in PUBLISHED else []


def left_out_note(left_out: Sequence[str], tags: Mapping[str, Sequence[str]]) -> list[str]:
    """The report's note on them, if there are any. `tags` has every task of the run."""
    unusable = sum(UNUSABLE in tags[task] for task in left_out)
    kinds = {"unusable": unusable, "could not be run or scored here": len(left_out) - unusable}
    why = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items() if number)
    share = f"{len(left_out):,} of {len(tags):,} tasks"
    return [f"Left out of the success rate: {share} ({why}). This run compares with no leaderboard."] * bool(left_out)
