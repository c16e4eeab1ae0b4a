"""What a run took from an earlier one, and what that saved."""

import datetime
import time
from collections.abc import Sequence
from typing import TypedDict

from ..trace import Tally, Usage
from .totals import Spend, SpendSummary


class ReuseSummary(TypedDict):
    """Model replies, the simulated user's and the judge's included, that were `reused` and that were `asked` for.

    `attempts` counts those with a reused reply, and `whole_attempts` those of them that asked for none. `oldest` is
    when the oldest reused reply was made. `saved` and `paid` add up to `spend.total`.
    """

    reused: int
    asked: int
    attempts: int
    whole_attempts: int
    oldest: str | None
    saved: SpendSummary
    paid: SpendSummary


class Reused(TypedDict, total=False):
    """The key is absent from a run made without `reuse`."""

    reuse: ReuseSummary


class ReuseTotals:
    """Sums the reuse of a run's attempts."""

    def __init__(self) -> None:
        self._reused = self._asked = self._attempts = self._whole = self._counted = 0
        self._oldest = time.time()
        self._saved: list[Usage] = []

    def add(self, tallies: Sequence[Tally]) -> None:
        self._counted += len(tallies)
        for reuse in [each.reuse for each in tallies if each.reuse]:
            self._reused += reuse.reused
            self._asked += reuse.asked
            self._attempts += reuse.reused > 0
            self._whole += reuse.is_whole
            self._oldest = min(self._oldest, reuse.oldest or self._oldest)
            self._saved += [reuse.saved, reuse.user_saved, reuse.judge_saved]

    def to_json(self, total: Spend) -> Reused:
        if not self._saved:
            return {}
        saved, paid = Spend(self._saved), Spend()
        paid.tokens = total.tokens - saved.tokens
        paid.cost.add([max(0, round(total.cost.known - saved.cost.known, 12))])
        paid.cost.unknown_parts = total.cost.unknown_parts if self._whole < self._counted else 0
        oldest = datetime.datetime.fromtimestamp(self._oldest, datetime.UTC) if self._reused else None
        return {
            "reuse": {
                "reused": self._reused,
                "asked": self._asked,
                "attempts": self._attempts,
                "whole_attempts": self._whole,
                "oldest": oldest.isoformat(timespec="seconds") if oldest else None,
                "saved": saved.to_json(),
                "paid": paid.to_json(),
            }
        }


def repeat_warning(whole: int, attempts: int) -> str:
    """For a comparison or a gate, where some attempts asked no model."""
    return f"{whole:,} of {attempts:,} attempts reused every reply, and so are no new sample of the model"
