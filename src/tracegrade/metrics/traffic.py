"""What needs no outcome: broken rules, tool errors, loops and cost, for some attempts or for each day."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, TypedDict

from msgspec.structs import replace

from ..trace import Tally


class DayMetrics(TypedDict):
    """The imported attempts of one day. A total is None if it is unknown for any of them.

    `undated` of them have no time in their file, and count on the day of their import. `by_rule` and `cost_known` hold
    the part that is known, and `unchecked` and `unpriced` count the attempts that they leave out.
    """

    day: str
    attempts: int
    undated: int
    calls: int
    broken_rules: int | None
    by_rule: dict[str, int]
    unchecked: int
    tool_errors: int
    loops: int | None
    cost: float | None
    cost_known: float
    unpriced: int


@dataclass
class Traffic:
    """Sums over attempts. `unknown` counts, for each metric, the attempts for which `known` may be too low."""

    attempts: int = 0
    calls: int = 0
    undated: int = 0
    by_rule: Counter[str] = field(default_factory=Counter)
    known: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("broken_rules", "tool_errors", "loops", "cost"), 0)
    )
    unknown: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, tallies: Iterable[Tally]) -> "Traffic":
        traffic = cls()
        for tally in tallies:
            traffic.add(tally)
        return traffic

    def add(self, tally: Tally) -> None:
        self.attempts += 1
        self.calls += tally.calls
        self.by_rule.update(tally.broken_rules or {})
        values = {
            "broken_rules": None if tally.broken_rules is None else sum(tally.broken_rules.values()),
            "tool_errors": tally.tool_errors,
            "loops": tally.loops,
            "cost": tally.usage.cost,
        }
        for metric, value in values.items():
            self.known[metric] += value or 0
            self.unknown[metric] += value is None or (metric == "broken_rules" and "rule_crashed" in tally.flags)

    def to_json(self, day: str) -> DayMetrics:
        known, unknown = self.known, self.unknown
        return {
            "day": day,
            "attempts": self.attempts,
            "undated": self.undated,
            "calls": self.calls,
            "broken_rules": None if unknown["broken_rules"] else int(known["broken_rules"]),
            "by_rule": dict(self.by_rule.most_common()),
            "unchecked": unknown["broken_rules"],
            "tool_errors": int(known["tool_errors"]),
            "loops": None if unknown["loops"] else int(known["loops"]),
            "cost": None if unknown["cost"] else round(known["cost"], 12),
            "cost_known": float(round(known["cost"], 12)),
            "unpriced": unknown["cost"],
        }


def share_of(parts: Sequence[tuple[Tally, bool]]) -> Tally:
    """A conversation that grew, with only the calls, faults and cost that the chosen imports added.

    `parts` has its tally after each import, and whether that import is chosen. The last tally is current, so a fault
    that a label has cleared is in no share.
    """
    so_far, chosen = zip(*parts, strict=True)
    if all(chosen):
        return parts[-1][0]
    latest = max(number for number, is_chosen in enumerate(chosen) if is_chosen)

    def added(count: Callable[[Tally], Any]) -> Any:
        totals = [count(tally) for tally in so_far]
        if (ceiling := totals[latest if totals[-1] is None else -1]) is None:
            return None
        steps = pairwise(accumulate((min(total or 0, ceiling) for total in totals), max, initial=0))
        return sum(after - before for (before, after), is_chosen in zip(steps, chosen, strict=True) if is_chosen)

    def broken(rule: str) -> int:
        return added(lambda each: (each.broken_rules or {}).get(rule, 0)) or 0

    tally = parts[-1][0]
    return replace(
        tally,
        calls=added(lambda each: each.calls) or 0,
        tool_errors=added(lambda each: each.tool_errors) or 0,
        loops=added(lambda each: each.loops),
        broken_rules=tally.broken_rules and {rule: count for rule in tally.broken_rules if (count := broken(rule))},
        usage=replace(tally.usage, cost=added(lambda each: each.usage.cost)),
    )
