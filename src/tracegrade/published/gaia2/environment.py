"""One scenario as an environment, and its user. The state is {"apps": {name: its state}, "ended": why, or null}."""

import contextlib
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ..._util.threads import in_thread
from ...agents.recorder import Recorder
from ...environments.base import BaseEnvironment, Reply, Session
from ...environments.diff import EXACT
from ...environments.execution import execute
from ...environments.nodes import freeze
from ...environments.state import State
from ...environments.tools import Tool
from ...errors import InfrastructureError, InputError, ToolError
from ...trace import Call, Change, Ending, Message, Step, ToolInfo, Trace
from ...users import User, Utterance
from ..bridge import Bridge, BridgeError
from .scenarios import Scenario

MESSAGE_TOOL = "AgentUserInterface__send_message_to_user"


def files_folder() -> str | None:
    """Where the contents of the scenarios' files are. Upstream would fetch them from a hub."""
    named = os.environ.get("DEMO_FS_PATH")
    if named and not Path(named).is_dir():
        raise InputError(f"DEMO_FS_PATH must name a folder on this machine, and {named} is none")
    return str(Path(named).resolve()) if named else None


def start_bridge() -> Bridge:
    """A bridge to the installed package, with a temporary folder of its own."""
    files = files_folder()
    scratch = tempfile.mkdtemp(prefix="tracegrade-gaia2-")
    bridge = Bridge(
        Path(__file__).with_name("child") / "__init__.py",
        variable="TRACEGRADE_GAIA2_PYTHON",
        install="Install meta-agents-research-environments==1.2.0, best in an environment of its own",
        variables={"TMPDIR": scratch, "DEMO_FS_PATH": files or f"{scratch}/no-files", "TZ": "UTC"},
    )
    weakref.finalize(bridge, shutil.rmtree, scratch, ignore_errors=True)
    return bridge


class ScenarioEnvironment(BaseEnvironment):
    """One scenario's apps, which run in the upstream package's process."""

    def __init__(self, bridge: Bridge, scenario: Scenario, config: Mapping[str, Any], frozen: dict[str, Any]) -> None:
        """`frozen` caches apps' states by digest, since many scenarios share the same ones."""
        super().__init__(replayable=True)
        self.bridge, self.scenario, self._config, self._frozen = bridge, scenario, config, frozen
        self._notes: Sequence[str] = ()
        del self.tools  # for the property to show

    @cached_property
    def outline(self) -> Any:
        """The prompt, tools and reference. Finding them runs the oracle, which takes seconds, so it is lazy."""
        try:
            outline = self.bridge.call("outline", scenario=self.scenario.text)
        except BridgeError as error:
            place, id = self.scenario.place, self.scenario.id
            self.unavailable = f"the task is unusable: {place}: the package cannot run scenario {id!r}: {error}"
            outline = {"prompt": "This scenario could not be run.", "tools": [], "reference": [], "notes": []}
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
        if not await in_thread(self._can_run):
            return State.of({"apps": {}, "ended": None})
        states = await in_thread(self.bridge.call, "start_states", scenario=self.scenario.text)
        for key, state in states.values():
            if key not in self._frozen:
                self._frozen[key] = freeze(state)
        return State({"apps": {name: self._frozen[key] for name, (key, _) in states.items()}, "ended": None})

    async def open(self, start: State) -> "ScenarioSession":
        if not await in_thread(self._can_run):
            raise InfrastructureError(self.unavailable)
        session = ScenarioSession(self, start)
        await session.ask("begin", scenario=self.scenario.text)
        return session

    def _can_run(self) -> bool:
        return bool(self.outline) and not self.unavailable


class ScenarioSession(Session):
    """One attempt's simulation."""

    silence_is_outage = True

    def __init__(self, environment: ScenarioEnvironment, state: State) -> None:
        super().__init__(environment)
        self._bridge, self._state, self._handle = environment.bridge, state, uuid.uuid4().hex
        self._changes: list[Change] = []
        self.incoming = ""  # the messages and notifications that came with the last reply

    @property
    def has_ended(self) -> bool:
        """Whether the scenario is over."""
        return self._state.node(("ended",)) is not None

    async def ask(self, function: str, **arguments: Any) -> Any:
        """Call a function of the child process on this simulation."""
        return await in_thread(self._bridge.call, function, handle=self._handle, **arguments)

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        self._changes = []
        answer = await self.ask("call", tool=tool.name, arguments=arguments)
        fresh = {("apps", name): state for name, state in answer["states"].items()} | {("ended",): answer["ended"]}
        for path, value in fresh.items():
            self._changes += EXACT.diff(self._state.node(path), freeze(value), path)
        self._state, self.incoming = self._state.apply(self._changes), answer["incoming"]
        text = "\n\n".join(filter(None, [answer["text"], self.incoming]))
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


def stop_when_ended(trace: Trace) -> tuple[Ending, None] | None:
    """End the attempt once the scenario is over."""
    return ("finished", None) if any(change.path == "/ended" for change in trace.changes()) else None


def unsent_reply(trace: Trace) -> Call | None:
    """The call that would send the agent's last reply to the user, if that reply has not been sent."""
    last = trace.events[-1] if trace.events else None
    if not isinstance(last, Step) or last.calls or not last.text.strip() or _follows_a_message(trace):
        return None
    return Call(MESSAGE_TOOL, {"content": last.text}, actor="user")


def _follows_a_message(trace: Trace) -> bool:
    """A reply straight after a call of the message tool only hands the turn back."""
    before = trace.events[-2] if len(trace.events) > 1 else None
    calls = before.calls if isinstance(before, Step) else []
    return any(call.tool == MESSAGE_TOOL and call.error is None for call in calls[-1:])


class ScenarioUser(User):
    """The scenario's user. Upstream's agent speaks through a tool, so a plain reply is sent through that tool."""

    def __init__(self, recorder: Recorder, client: object = None) -> None:
        self._recorder = recorder

    async def speak(self, trace: Trace) -> Utterance | None:
        session = self._recorder.session
        assert isinstance(session, ScenarioSession)
        if session.has_ended:
            return None
        if call := unsent_reply(trace):
            await execute(session, self._recorder.tools, call, None)
            trace.events.append(Message("user", "", self._recorder.turn, [call]))
        elif not _follows_a_message(trace):
            return None
        return None if session.has_ended else Utterance(session.incoming)
