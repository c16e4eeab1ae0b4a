"""Spend, errors and oddities, which only the whole run reports."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TypedDict

from ..trace import NO_USAGE, Tally, Usage
from .totals import Amount, Spend, SpendSummary

MAX_ERRORS_LISTED = 20


class ErrorCount(TypedDict):
    """An error message, and the number of attempts that it ended."""

    message: str
    attempts: int


class RunDetails(TypedDict):
    """Counts and totals of a whole run. `spend` has the keys agent, simulator, judge, abandoned and total."""

    verdicts: dict[str, int]
    seconds: float | None
    spend: dict[str, SpendSummary]
    endings: dict[str, int]
    flags: dict[str, int]
    errors: list[ErrorCount]


class Details:
    def __init__(self, abandoned: Sequence[Usage]) -> None:
        self._spend = {"agent": Spend(), "simulator": Spend(), "judge": Spend(), "abandoned": Spend(abandoned)}
        self._total_cost = Spend(abandoned).cost
        self._seconds = Amount()
        self._errors: Counter[str] = Counter()
        self._endings: Counter[str] = Counter()
        self._flags: dict[str, int] = defaultdict(int)
        self._verdicts: dict[str, int] = defaultdict(int)
        self.unchecked = 0

    def add(self, tallies: Sequence[Tally]) -> None:
        self._spend["agent"].add([each.usage for each in tallies])
        self._spend["simulator"].add([each.user_usage for each in tallies if each.user_usage is not NO_USAGE])
        self._spend["judge"].add([each.judge_usage for each in tallies if each.judge_usage is not NO_USAGE])
        self._seconds.add([each.seconds for each in tallies])
        self._endings.update([each.ending for each in tallies])
        self._errors.update([each.reason or each.ending for each in tallies if each.status == "errored"])
        self.unchecked += sum([each.unchecked > 0 for each in tallies if each.unchecked])
        verdicts, flags = self._verdicts, self._flags
        costs: list[float | None] = []
        for tally in tallies:
            for name, count in tally.verdicts.items():
                verdicts[name] += count
            if tally.flags:
                for name, count in tally.flags.items():
                    flags[name] += count
            agent, user, judged = tally.usage.cost, tally.user_usage.cost, tally.judge_usage.cost
            played = None if agent is None or user is None else agent + user
            costs.append(played)
            # Apart, so that a known cost is not lost in an unknown one; together if both are unknown, to count once.
            if judged or (judged is None and played is not None):
                costs.append(judged)
        self._total_cost.add(costs)

    def to_json(self) -> RunDetails:
        total = Spend([each.tokens for each in self._spend.values()])
        total.cost = self._total_cost
        errors = list(_largest_first(self._errors).items())[:MAX_ERRORS_LISTED]
        return {
            "verdicts": _largest_first(self._verdicts),
            "seconds": self._seconds.value,
            "spend": {name: spend.to_json() for name, spend in (self._spend | {"total": total}).items()},
            "endings": _largest_first(self._endings),
            "flags": _largest_first(self._flags),
            "errors": [{"message": message, "attempts": count} for message, count in errors],
        }


def _largest_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
