"""How many of a run's outcomes are people's, and what they overrule."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from ..trace import Tally


class LabelledOutcomes(TypedDict):
    """Counts of attempts. Labels `decided` the status of some, whether or not they agree with its grade.

    They turned a pass into a failure, or the reverse, in `overruled_checks` where checks or an imported file had
    decided, and in `overruled_judge` where a judge had. An `outdated` attempt has grown since it was labelled.
    """

    decided: int
    overruled_checks: int
    overruled_judge: int
    outdated: int


def labelled_outcomes(tallies: Iterable[Tally]) -> LabelledOutcomes:
    counts = LabelledOutcomes(decided=0, overruled_checks=0, overruled_judge=0, outdated=0)
    for tally in tallies:
        if effect := tally.labelled:
            is_overruled = effect.was in ("passed", "failed") and effect.was != tally.status
            counts["decided"] += effect.decides
            counts["overruled_checks"] += is_overruled and not effect.was_judged
            counts["overruled_judge"] += is_overruled and effect.was_judged
            counts["outdated"] += effect.is_outdated
    return counts


def describe_labels(counts: Mapping[str, Any]) -> str:
    """`LabelledOutcomes` in words that follow "labels". Empty if labels play no part."""
    decided, checks, judge = counts["decided"], counts["overruled_checks"], counts["overruled_judge"]
    if not (decided or judge):
        return ""
    overruled = [f"a check in {checks:,}"] * bool(checks) + [f"the judge in {judge:,}"] * bool(judge)
    return f"decide {decided:,} outcome{'s' * (decided != 1)}, and overrule {' and '.join(overruled) or 'no check'}"
