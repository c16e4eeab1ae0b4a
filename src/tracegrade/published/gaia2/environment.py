"""One scenario's apps as an environment. The state is {"apps": {name: its state}, "ended": why, or null}."""

import contextlib
import uuid
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ..._util.threads import in_thread
from ...environments.base import BaseEnvironment, Reply, Session
from ...environments.diff import EXACT
from ...environments.nodes import freeze
from ...environments.state import State
from ...environments.tools import Tool
from ...errors import InputError, ToolError
from ...trace import Change, ToolInfo
from ..bridge import Bridge, BridgeError
from .scenarios import Scenario


class Apps(BaseEnvironment):
    def __init__(self, bridge: Bridge, scenario: Scenario, config: Mapping[str, Any], frozen: dict[str, Any]) -> None:
        """`frozen` holds apps' states by digest: scenarios are set in a few worlds, which they can share."""
        super().__init__(replayable=True)
        self.bridge, self.scenario, self._config, self._frozen = bridge, scenario, config, frozen
        self._notes: Sequence[str] = ()
        del self.tools  # for the property to show

    @cached_property
    def outline(self) -> Any:
        """What playing the oracle shows. That takes seconds, so it waits until the task is wanted."""
        try:
            outline = self.bridge.call("outline", scenario=self.scenario.text)
        except BridgeError as error:
            place, id = self.scenario.place, self.scenario.id
            raise InputError(f"{place}: the package cannot play scenario {id!r}: {error}") from None
        self._notes = outline["notes"]
        return outline

    @cached_property
    def tools(self) -> dict[str, Tool]:  # type: ignore[override]
        return {spec["name"]: _tool(spec) for spec in self.outline["tools"]}

    @property
    def config(self) -> dict[str, Any]:
        return dict(self._config)

    @property
    def notes(self) -> Sequence[str]:
        return tuple(self._notes)

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        states = await in_thread(self.bridge.call, "start_states", scenario=self.scenario.text)
        for key, state in states.values():
            if key not in self._frozen:
                self._frozen[key] = freeze(state)
        return State({"apps": {name: self._frozen[key] for name, (key, _) in states.items()}, "ended": None})

    async def open(self, start: State) -> "AppsSession":
        session = AppsSession(self, start)
        await session.ask("begin", scenario=self.scenario.text)
        return session


class AppsSession(Session):
    silence_is_outage = True

    def __init__(self, environment: Apps, state: State) -> None:
        super().__init__(environment)
        self._bridge, self._state, self._handle = environment.bridge, state, uuid.uuid4().hex
        self._changes: list[Change] = []
        self.news = ""  # the messages and notifications that came with the last reply

    @property
    def has_ended(self) -> bool:
        return self._state.node(("ended",)) is not None

    async def ask(self, function: str, **arguments: Any) -> Any:
        return await in_thread(self._bridge.call, function, handle=self._handle, **arguments)

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        self._changes = []
        answer = await self.ask("call", tool=tool.name, arguments=arguments)
        fresh = {("apps", name): state for name, state in answer["states"].items()} | {("ended",): answer["ended"]}
        for path, value in fresh.items():
            self._changes += EXACT.diff(self._state.node(path), freeze(value), path)
        self._state, self.news = self._state.apply(self._changes), answer["news"]
        text = "\n\n".join(filter(None, [answer["text"], self.news]))
        if answer["failed"]:
            raise ToolError(text)
        return Reply(text, self._changes)

    async def changes_despite_error(self) -> list[Change]:
        return self._changes  # time passes, and events come, during a call that fails too

    async def close(self) -> None:
        with contextlib.suppress(BridgeError):
            await self.ask("end")


def _tool(spec: Mapping[str, Any]) -> Tool:
    schema = spec["parameters"]

    def bind(arguments: dict[str, Any]) -> dict[str, Any]:
        """Types are left to the app, so that it takes just what it takes upstream."""
        if surplus := arguments.keys() - schema["properties"].keys():
            raise ValueError(f"there is no argument {', '.join(sorted(surplus))}")
        if missing := [name for name in schema["required"] if name not in arguments]:
            raise ValueError("; ".join(f"{name} is required" for name in missing))
        return arguments

    info = ToolInfo(spec["kind"], tuple(spec["free_text"]), tuple(spec["unordered"]), spec["replies_vary"])
    defaults = {name: entry["default"] for name, entry in schema["properties"].items() if "default" in entry}
    return Tool(spec["name"], spec["description"], schema, info, bind, _in_the_package, defaults)


def _in_the_package() -> None:
    """Stands for a tool's code."""
