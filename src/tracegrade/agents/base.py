"""The interface that every kind of agent implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from .recorder import Recorder


class AgentSession(ABC):
    """An agent's state within one attempt."""

    @abstractmethod
    async def take_turn(self) -> None:
        """Act on the conversation so far, up to and including a reply to the user."""

    async def close(self) -> None:  # noqa: B027
        """Stop whatever the agent left running."""


class Agent(ABC):
    """The agent under test. One object serves a whole run, and `new_session` makes its session for each attempt."""

    label: str
    config: dict[str, Any]  # what can change a result, without secrets
    secrets: Sequence[str] = ()
    takes_texts = False  # whether `--texts` reaches its model
    has_proxy = False  # whether its model requests pass through ours

    @property
    def notes(self) -> Sequence[str]:
        return ()

    @abstractmethod
    def new_session(self, recorder: Recorder) -> AgentSession: ...

    def require_prices(self) -> None:  # noqa: B027
        """The run has a money budget, so an agent that chooses its own models must refuse one without a price."""

    async def close(self) -> None:  # noqa: B027
        """Release what the attempts shared."""
