"""Which attempts of a run get which faults. The choice depends on the seed, the task and the trial alone."""

import dataclasses
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._util.values import is_number
from ..errors import InputError
from ..grading.answer_key import AnswerKey
from ..suite.faults import Fault

_RUN_FAULT_RATE = 0.5  # the other attempts show the success rate without faults


@dataclass(frozen=True)
class FaultPlan:
    faults: Sequence[Fault]  # for every task, besides its own
    rate: float | None
    seed: int
    trials: int

    def __post_init__(self) -> None:
        if self.rate is not None and not (is_number(self.rate) and 0 <= self.rate <= 1):
            raise InputError(f"the fault rate must lie between 0 and 1, not {self.rate!r}")

    def config(self) -> dict[str, Any]:
        return {"for_all_tasks": list(map(str, self.faults)), "rate": self.rate, "seed": self.seed}

    def for_attempt(self, key: AnswerKey, trial: int) -> list[Fault]:
        own = key.task.faults
        if not (own or self.faults):
            return []
        # A fixed share of each task's trials, so that both success rates rest on the same tasks.
        rank = (trial + random.Random(f"{self.seed}/{key.task.id}").randrange(self.trials)) % self.trials
        rates = (1, _RUN_FAULT_RATE) if self.rate is None else (self.rate, self.rate)
        chosen = [
            fault
            for faults, rate in zip((own, self.faults), rates, strict=True)
            if rank < math.ceil(round(rate * self.trials, 9))
            for fault in faults
        ]
        rng = random.Random(f"{self.seed}/{key.task.id}/{trial}")
        return [dataclasses.replace(fault, nth=fault.nth or rng.randint(1, _chances(fault, key))) for fault in chosen]


def _chances(fault: Fault, key: AnswerKey) -> int:
    calls = [each for each in key.grading.reference or () if fault.tool in (None, each.call.tool)]
    return max(1, sum(fault.kind != "lost_reply" or bool(each.changes) for each in calls))
