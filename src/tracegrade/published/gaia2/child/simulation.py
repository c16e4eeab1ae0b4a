"""One running scenario. Upstream's event loop follows the wall clock; here the agent's calls advance it."""

import json
import os
import re
from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from . import package
from .judging import JudgeAdapter, no_model
from .package import MESSAGE_TOOL, ClockAndIds, is_agent_tool, is_file_system, lacks_contents

SECONDS_PER_CALL = 1
_SKIPPED_APPS = ["SandboxLocalFileSystem"]  # by name, as upstream's benchmark does
_UTC = timezone.utc  # noqa: UP017 (the package also runs on Python 3.10)


class CallResult(NamedTuple):
    """The result of one tool call, with the messages and notifications that arrived during it."""

    text: str
    failed: bool
    incoming: str = ""
    touched: Iterable[str] = ()  # the apps that may have changed
    value: Any = None


class Simulation:
    """A scenario's apps, events and clock."""

    def __init__(self, text: str, answers: dict[str, str] | None = None) -> None:
        self._sources = ClockAndIds.current = ClockAndIds()
        self.scenario = scenario = _prepared(text)
        self.judge = JudgeAdapter(scenario, answers or {})
        self.apps = {app.name: app for app in scenario.apps}
        self.apps["AgentUserInterface"].wait_for_user_response = False
        self.ended: str | None = None
        self.has_attachments = False
        self._messages_sent = 0
        self._touched: set[str] = set()
        self._start()
        self.opening = self._await_incoming()

    def _start(self) -> None:
        scenario = self.scenario
        config = package.environment.EnvironmentConfig(start_time=scenario.start_time)
        self.env = env = package.environment.Environment(
            config, package.types.EnvironmentType.CLI, package.notifications.VerboseNotificationSystem()
        )
        self._sources.now = env.time_manager.time
        self._add_to_log, env.add_to_log = env.add_to_log, self._log
        self._run_due_events, env.tick = env.tick, self._tick
        env.start = env.prepare_events_for_start
        env.run(scenario, wait_for_end=False)
        env.state = package.types.EnvironmentState.RUNNING
        self._tick()

    @property
    def now(self) -> float:
        """The simulated time."""
        return float(self.env.time_manager.time())

    def tool(self, name: str) -> Any:
        """The tool of this name, or None. Only its own app is asked, since listing an app's tools is slow."""
        app = self.apps.get(name.rpartition("__")[0])
        return (
            next((tool for tool in app.get_tools() if tool.name == name and is_agent_tool(tool)), None) if app else None
        )

    def call(self, name: str, arguments: dict[str, Any]) -> CallResult:
        """Advance the clock and make one call. A message to the user ends the turn."""
        ClockAndIds.current, self._touched = self._sources, set()
        if not self.ended:
            self._pass(SECONDS_PER_CALL)
        if self.ended:
            return CallResult(f"The scenario is over: {self.ended}.", True, touched=self._touched)
        tool = self.tool(name)
        _need_contents(tool, arguments)
        self._touched.add(tool.app_name)
        if tool.write_operation:  # saving an attachment writes to another app
            self._touched.update(name for name, app in self.apps.items() if is_file_system(app))
        try:
            value = tool(**arguments)
        except Exception as error:
            return CallResult(self._shown(str(error) or type(error).__name__), True, self._incoming(), self._touched)
        text = self._shown(str(value))
        return CallResult(
            text, False, self._end_turn() if name == MESSAGE_TOOL else self._incoming(), self._touched, value
        )

    def states(self, names: Iterable[str]) -> dict[str, Any]:
        """The states of these apps, as JSON."""
        return {name: _state(self.apps[name]) for name in sorted(names)}

    def _end_turn(self) -> str:
        self._messages_sent += 1
        if self._messages_sent >= self.scenario.nb_turns:
            self.ended = "its last turn was answered"
            return ""
        self._pass(1)
        return self._await_incoming()

    def _await_incoming(self) -> str:
        while not (self.ended or (incoming := self._incoming())):
            self._pass(1)
        return "" if self.ended else incoming

    def _pass(self, seconds: float) -> None:
        self.env.time_manager.add_offset(seconds)
        self.env.tick_count += 1
        self._tick()

    def _tick(self) -> None:
        if self.ended:
            return
        if self.env.time_manager.time_passed() > self.scenario.duration:
            self.ended = f"its {self.scenario.duration:g} simulated seconds ran out"
            self.env.stop()
            return
        self._run_due_events()
        if self.env.stop_event.is_set():
            self.ended = "a turn was rejected"

    def _log(self, event: Any) -> None:
        if event.event_type != package.types.EventType.CONDITION:  # one a second, and each check sorts the log
            self._touched.add(event.app_name())
            self._add_to_log(event)

    def _incoming(self) -> str:
        kinds, lines = package.notifications.MessageType, []
        for each in self.env.notification_system.message_queue.get_by_timestamp(datetime.fromtimestamp(self.now, _UTC)):
            self.has_attachments |= bool(each.attachments)
            if each.message_type == kinds.USER_MESSAGE:
                lines.append(each.message)
            elif each.message_type == kinds.ENVIRONMENT_NOTIFICATION:
                lines.append(f"Notification at {each.timestamp:%Y-%m-%d %H:%M:%S}: {each.message}")
        return "\n\n".join(lines)

    def _shown(self, text: str) -> str:
        """The text without temporary paths and memory addresses, which differ between processes."""
        for app in filter(is_file_system, self.apps.values()):
            text = text.replace(app.tmpdir, "")
        return re.sub(r" at 0x[0-9a-f]{8,}>", ">", text).encode(errors="replace").decode()


def _prepared(text: str) -> Any:
    scenario, _, _ = package.importer.JsonScenarioImporter().import_from_json_to_benchmark(
        text, apps_to_skip=_SKIPPED_APPS, load_completed_events=False
    )
    if scenario.start_time == type(scenario).start_time:  # left out of the file, it is the time of the import
        scenario.start_time = 0.0
    limits = package.runner_config
    # Building a judge for every known tool is most of the cost of a replay. Upstream takes makedirs for mkdir.
    used = {"mkdir", *(event.action.function for event in scenario.serialized_events if event.action)}
    known = package.judge_rules.TOOL_ARG_CHECKER_TYPE_REGISTRY
    checkers = {name: each for name, each in known.items() if name.rpartition("__")[2] in used}
    package.preprocessing.preprocess_scenario(
        scenario,
        judge_config=package.judge_configs.GraphPerEventJudgeConfig(
            engine=no_model, per_tool_arg_to_checker_type=checkers
        ),
        max_scenario_duration=package.preprocessing.get_scenario_duration(
            scenario, limits.MAX_TIME_SCENARIO_DURATION, limits.MAX_SCENARIO_DURATION
        ),
    )
    return scenario


def _need_contents(tool: Any, arguments: dict[str, Any]) -> None:
    """Raise if the call reads a file whose contents are missing, so that the attempt errors and does not fail."""
    app, path = tool.class_instance, arguments.get("path") or arguments.get("file_path")
    if lacks_contents(tool) and isinstance(path, str):
        file = os.path.normpath(f"{app.tmpdir}/{re.sub('^~', 'home/userhome', str(path))}")
        if file.startswith(app.tmpdir) and os.path.isfile(file) and not os.path.getsize(file):  # noqa: PTH113, PTH202
            raise FileNotFoundError(f"the contents of {path} are not here: set DEMO_FS_PATH to the dataset's files")


def _state(app: Any) -> Any:
    if is_file_system(app):
        return {"files": _tree(Path(app.tmpdir))}
    return json.loads(json.dumps(package.utils.make_serializable(app.get_state())), parse_constant=str)


def _tree(path: Path) -> dict[str, Any] | str:
    if not path.is_dir():
        return "file"
    return {each.name: _tree(each) for each in sorted(path.iterdir())}
