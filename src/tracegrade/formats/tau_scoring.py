"""The scoring rules that tau-bench and tau2-bench share."""

import math
import re
from dataclasses import dataclass
from typing import Any

from .._util.values import shorten
from ..errors import InputError
from ..suite.matchers import Matcher
from ..trace import ERRORED_ENDINGS, Ending, Trace

STATE_DIFFERS = "the final database differs from the expected one"
_CONTEXT_OVERFLOW = re.compile(r"ContextWindowExceeded|context_length_exceeded|maximum context length")


@dataclass(frozen=True)
class Communicated(Matcher):
    """An agent message that holds the text, ignoring case. Commas are taken out of the message only."""

    info: str

    def accepts(self, value: Any) -> bool:
        return isinstance(value, str) and self.info.lower() in value.lower().replace(",", "")

    def spec(self) -> dict[str, Any]:
        return {"$communicated": self.info}


def is_success(reward: float | None) -> bool | None:
    """Only a full reward counts: some forks give partial credit."""
    if reward is None:
        return None
    if not math.isfinite(reward):
        raise InputError(f"its reward is {reward}; use a number, or null if it is unknown")
    return 1 - 1e-6 <= reward <= 1 + 1e-6


def never_said(info: str) -> str:
    return f"the agent never said {info!r}"


def short_reward(reward: float) -> str:
    return f"the recorded reward is {reward:g}, not 1"


def crash_ending(error: str) -> tuple[Ending, str]:
    """Upstream files every exception alike, but a conversation that outgrew the context is the agent's doing."""
    if _CONTEXT_OVERFLOW.search(error):
        return "context_overflow", f"the conversation outgrew the model's context: {shorten(error, 300)}"
    return "infrastructure_error", f"the benchmark's harness failed: {shorten(error, 300) or 'no cause was recorded'}"


def outcome_notes(traces: list[Trace]) -> list[str]:
    """Where our success rate may differ from a figure computed from the file's rewards."""
    notes = []
    if errored := sum(trace.ending in ERRORED_ENDINGS for trace in traces):
        notes.append(
            f"{errored} of {len(traces)} attempts ended for a cause outside the agent. They are errored here; "
            "the benchmark's own figures may count them as failures."
        )
    rewards = [trace.recorded.reward for trace in traces if trace.recorded]
    if partial := sum(bool(reward) and not is_success(reward) for reward in rewards):
        notes.append(f"{partial} of {len(traces)} attempts have a reward other than 0 or 1. Only 1 is a pass.")
    return notes
