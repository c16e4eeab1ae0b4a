"""`serve` for an app: a person takes the place of its model, and calls its tools over MCP."""

from ..agents.base import AgentSession
from ..agents.external.by_hand import ByHand, ByHandSession
from ..agents.recorder import Recorder
from ..trace import Call
from .scripted import AppSession


class AppByHand(ByHand):
    """The agent of `serve` for an app."""

    def new_session(self, recorder: Recorder) -> AgentSession:
        return _Session(self, recorder)


class _Session(ByHandSession):
    """An app's tools are only known once an agent has offered them, so the list grows after a hand-off."""

    async def take_turn(self) -> None:
        session = self._recorder.session
        assert isinstance(session, AppSession)
        if self._recorder.turn == 1:
            await session.learn_first_tools()
        self._recorder.visible_tools.update(session.app.tools)
        await super().take_turn()

    async def run_call(self, call: Call) -> None:
        call.turn = self._recorder.turn
        await super().run_call(call)
        self._recorder.visible_tools.update(self._recorder.session.environment.tools)
