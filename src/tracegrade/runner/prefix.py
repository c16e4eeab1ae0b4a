"""The part of an earlier attempt from which new ones go on."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..agents.recorder import Recorder
from ..environments.base import Session
from ..grading.generated import Renaming
from ..trace import NO_USAGE, Call, Event, Recorded, Step, Trace


@dataclass(frozen=True, kw_only=True)
class Prefix:
    events: Sequence[Event]  # up to the middle of a turn, or its opening message
    restore: Callable[[Session, Trace], Awaitable[None]]  # brings a fresh session to the state after them
    calls: Sequence[Call] = ()  # the next step, made for the agent
    is_last_turn: bool = False  # the user has nothing more to say
    recorded: Recorded | None = None  # an imported attempt's goal
    faults: Sequence[str] = ()  # the original's, which strike at the same calls
    config: dict[str, Any]
    notes: Sequence[str] = ()

    def start(self, trace: Trace) -> None:
        trace.events, trace.recorded = copy.deepcopy(list(self.events)), self.recorded
        trace.faults = list(self.faults)

    async def make_calls(self, recorder: Recorder) -> None:
        if self.calls:
            recorder.check_budgets()
            # They were written with the original's generated ids, and this attempt has its own.
            names = Renaming()
            for old, new in zip(self.events, recorder.trace.events, strict=False):
                for pair in zip(old.calls, new.calls, strict=False):
                    names.learn(*pair)
            step = Step(0, 0, calls=[names.applied(call) for call in copy.deepcopy(self.calls)], usage=NO_USAGE)
            recorder.begin(step)
            for call in step.calls:
                await recorder.run(call)
