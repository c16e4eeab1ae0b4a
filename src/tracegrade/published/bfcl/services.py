"""One multi-turn task's simulated services, as an environment."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._util.threads import in_thread
from ...environments.base import BaseEnvironment, Reply, Session
from ...environments.state import State
from ...environments.tools import Tool
from ...errors import ToolError
from ...trace import Change
from ..bridge import Bridge, BridgeError
from .functions import Function

CALL_SECONDS = 20.0
GAVE_UP = "the function did not finish, and was stopped"
WORKING_DIRECTORY = "/working_directory"  # shown, though upstream does not compare it


class Services(BaseEnvironment):
    def __init__(self, bridge: Bridge, scenario: dict[str, Any], functions: Sequence[Function]) -> None:
        super().__init__(replayable=True)
        self.bridge, self.scenario = bridge, scenario
        for each in functions:
            self.tools[each.name] = each.as_tool("generic" if each.name == "cd" else None, _elsewhere)

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        return State.of((await self.play([]))["state"])

    async def open(self, start: State) -> Session:
        return _Session(self, start, [])

    async def play(self, calls: list[Any]) -> Any:
        return await in_thread(self.bridge.call, "play", timeout=CALL_SECONDS, scenario=self.scenario, calls=calls)


def _elsewhere() -> None:
    """Stands for a method of a service, which runs in the child."""


class _Session(Session):
    """Each call is run after all the earlier ones, so nothing is lost when the child has to be stopped."""

    def __init__(self, services: Services, state: State, calls: list[Any]) -> None:
        super().__init__(services)
        self._services, self._state, self._calls = services, state, calls
        self._changes: list[Change] = []

    def branch(self) -> "_Session":
        return _Session(self._services, self._state, self._calls)

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        calls, self._changes = [*self._calls, (tool.name, arguments)], []
        try:
            played = await self._services.play(calls)
        except BridgeError:
            await self._services.play(self._calls)  # if this fails too, the call was not the cause
            raise ToolError(GAVE_UP) from None
        state = State.of(played["state"])
        self._calls, self._state, self._changes = calls, state, self._state.diff(state)
        if played["failed"]:
            raise ToolError(played["text"])
        return Reply(played["text"], self._changes, played["text"].startswith(('{"', "{}")))

    async def changes_despite_error(self) -> list[Change]:
        return self._changes
