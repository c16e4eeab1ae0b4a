"""The agent of `tracegrade serve`: a person with an MCP client."""

from collections.abc import Callable
from typing import Any

from ..._util.threads import call_user_code
from ...trace import Call
from ..base import AgentSession
from ..recorder import AttemptOver, Recorder
from .agent import ExternalAgent, ExternalSession
from .contract import AgentReply, Request


class ByHand(ExternalAgent):
    """Hands each turn to `on_turn`, and reports each answered call to `on_call`."""

    def __init__(self, on_turn: Callable[[Request], Any], on_call: Callable[[Call], object] | None, port: int) -> None:
        super().__init__("by hand", {"by_hand": True}, None, None, port)
        self.on_turn, self.on_call = on_turn, on_call

    def new_session(self, recorder: Recorder) -> AgentSession:
        return ByHandSession(self, recorder)


class ByHandSession(ExternalSession):
    """The attempt of a person, who ends it by replying None."""

    def __init__(self, agent: ByHand, recorder: Recorder) -> None:
        super().__init__(agent, recorder)
        self._on_turn, self._on_call = agent.on_turn, agent.on_call
        self._has_left = False

    async def ask(self, request: Request) -> AgentReply:
        reply = await call_user_code(self._on_turn, request)
        if not isinstance(reply, str | None):
            self.reject(f"it is a {type(reply).__name__}, not text or None")
        self._has_left = reply is None
        return AgentReply(reply or "")

    async def take_turn(self) -> None:
        await super().take_turn()
        if self._has_left:
            raise AttemptOver  # with no ending set, so the attempt is graded as it stands

    async def run_call(self, call: Call) -> None:
        await super().run_call(call)
        if self._on_call:
            self._on_call(call)
