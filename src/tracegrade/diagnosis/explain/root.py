"""The message at which a failure began, and whose fault it was."""

from typing import Literal, TypedDict

from ...trace import Trace
from .kinds import MistakeKind
from .origin import transcript

Party = Literal["agent", "user", "task", "environment"]


class Root(TypedDict):
    """Where a failure began. `message` counts from 1, as `broke_at_message` does; a user's message has no `step`."""

    message: int
    step: int | None
    party: Party
    kind: MistakeKind


def root_at(trace: Trace, step: int | None, kind: MistakeKind) -> Root | None:
    """The agent's message at a step, as the root."""
    at = (each.message for each in transcript(trace) if each.source == "agent" and each.step == step)
    message = next(at, None)
    return None if message is None else {"message": message, "step": step, "party": "agent", "kind": kind}
