"""The suites `harbor` and `terminal-bench`: an environment and a task for each task folder."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._util.threads import in_thread
from ..._util.values import digest, shorten
from ...agents.recorder import Recorder
from ...environments.base import BaseEnvironment, Session
from ...environments.shell.disk import Unrecordable
from ...environments.shell.tree import Tree, without_contents
from ...environments.state import State
from ...errors import InfrastructureError, InputError, ToolError
from ...suite.calls import ReferenceCall
from ...suite.checks import Check, Scored, pointers
from ...suite.options import TaskOptions
from ...suite.suite import Suite
from ...suite.task import Task
from ...users import ScriptedUser, User
from ..collector import TaskCollector
from .files import solution_commands
from .runtime import ON_HOST, CannotRun, TaskRuntime, Terminal, UnavailableTerminal, runtime_for, terminal_tools
from .task_folder import TaskFolder, find_tasks, layout_of, read_settings, read_task
from .verifier import deciding, download_in, is_pass, verify

_USUAL_SECONDS = 1800

_MOST_NAMED = 5

_SECONDS_TO_SET_UP = 60
# The tests see these too, but a replay need not repeat them.
_SCRATCH = ("/files/tmp", "/files/logs", "/files/root/.cache", *(f"/files{'/*' * depth}/.git" for depth in (1, 2, 3)))
_TERMINAL_BENCH = (
    "github.com/laude-institute/terminal-bench-2",
    "github.com/laude-institute/terminal-bench",
    "tbench.ai",
)


@dataclass(frozen=True)
class PreparedTask:
    """A task that can run here, with the result of trying its solution."""

    runtime: TaskRuntime
    solved: Tree | None = None  # what the solution leaves
    is_proven: bool = False  # the solution passes here


class _SolutionFails(CannotRun):
    """The task's own solution fails. That may be a fault of the task, so an audit reports it."""


class TaskEnvironment(BaseEnvironment):
    """One task's environment. On first use it checks that the task can be scored on this machine."""

    def __init__(self, task: TaskFolder, data: Path) -> None:
        super().__init__(replayable=True)
        self.tools = dict(terminal_tools())
        self.task, self._data = task, data
        self.commands = solution_commands(task.solution, task.settings.solution.env) if task.solution else []
        # Once the task has been asked for, one of these two is set.
        self.prepared: PreparedTask | None = None
        self.obstacle: str | None = None
        self._seconds = task.settings.agent.timeout_sec or _USUAL_SECONDS
        self._preparing = threading.Lock()

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        prepared = await in_thread(self._prepared)
        return State.of({"files": prepared.runtime.files if prepared else {}})

    def stored_state(self, start: State) -> State:
        return State.of(without_contents(start.get()))

    async def open(self, start: State) -> Session:
        prepared = await in_thread(self._prepared)
        if prepared is None:
            return UnavailableTerminal(self)
        return Terminal(self, await in_thread(prepared.runtime.workspace, start.get(("files",)), self._seconds))

    @property
    def config(self) -> dict[str, Any]:
        if (prepared := self._prepared()) is None:
            return {}
        sandbox = prepared.runtime.sandbox
        where = {"sandbox": sandbox.name, "image": prepared.runtime.image, "workdir": sandbox.workdir}
        return where | {"memory_mb": sandbox.memory_mb, "variables": digest(prepared.runtime.variables)}

    def score(self, start: State, final: State) -> Scored:
        """Run the task's tests on the final files."""
        if (prepared := self._prepared()) is None:
            raise InfrastructureError(self.obstacle)
        result = verify(self.task, prepared.runtime, final.get(("files",)), prepared.solved)
        return Scored(is_pass(result.rewards), result.message, result.rewards)

    def _prepared(self) -> PreparedTask | None:
        with self._preparing:
            if not (self.prepared or self.obstacle):
                try:
                    self.prepared = self._prepare()
                except (CannotRun, Unrecordable) as error:
                    self.obstacle = f"the task cannot run here: {error}"
                    self.unavailable = None if isinstance(error, _SolutionFails) else self.obstacle
            return self.prepared

    def _prepare(self) -> PreparedTask:
        """Set up the sandbox and try the solution: tests that cannot run here would give every agent 0."""
        if self.task.unsupported:
            raise CannotRun(f"there is no support for {', '.join(self.task.unsupported)}")
        try:
            layout = layout_of(self.task)
        except InputError as error:
            raise CannotRun(str(error)) from None
        runtime = runtime_for(self.task, layout, self._data)
        line = download_in(self.task.tests)
        offline = line and f"its test.sh needs the network for `{shorten(line, 70)}`, and the sandbox has none"
        if not self.commands:
            if offline:
                raise CannotRun(offline)
            return PreparedTask(runtime)
        ending = "not finished"
        try:
            solved, ending = self._solve(runtime)
            result = verify(self.task, runtime, solved, solved)
        except (InfrastructureError, ToolError) as error:
            problem = str(error)
        else:
            if any(reward > 0 for reward in deciding(result.rewards)):
                return PreparedTask(runtime, solved, is_pass(result.rewards))
            problem = result.message
        problem = f"its own solution does not pass [{ending}]: {problem}"
        raise CannotRun(f"{offline}; {problem}") if offline else _SolutionFails(problem)

    def _solve(self, runtime: TaskRuntime) -> tuple[Tree, str]:
        with contextlib.closing(runtime.workspace(runtime.files, self._seconds)) as workspace:
            finished = [workspace.run(command) for command in self.commands][-1]
            changes = workspace.take_changes(lambda path: False)
        last_line = finished.output.strip().rpartition("\n")[2]
        ending = finished.ending + (f", {shorten(last_line, 120)}" if last_line and finished.status != 0 else "")
        return State.of({"files": runtime.files}).apply(changes).get(("files",)), f"solve.sh: {ending}"


class SuiteEnvironment(BaseEnvironment):
    """The suite's environment. Nothing runs in it: it collects the report's notes on how the tasks were run."""

    def __init__(self, environments: Mapping[str, TaskEnvironment]) -> None:
        super().__init__(replayable=True)
        self.tools, self._environments = dict(terminal_tools()), environments

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        return State.of({"files": {}})

    async def open(self, start: State) -> Session:
        return UnavailableTerminal(self)

    @property
    def notes(self) -> Sequence[str]:
        return [note.replace("{}", _listed(names)) for note, names in self._notes() if names]

    def _notes(self) -> Iterator[tuple[str, list[str]]]:
        yield (
            "This machine's programs replaced the container image in {}, so results may differ from upstream's.",
            self._where(lambda each, prepared: prepared.runtime.image is None),
        )
        yield (
            f"With {ON_HOST}=1, what only the image provides was left out of {{}}.",
            self._where(lambda each, prepared: bool(prepared.runtime.left_out)),
        )
        yield (
            "The image was read-only outside the work directory, /tmp and /logs in {}.",
            self._where(lambda each, prepared: prepared.runtime.image is not None),
        )
        yield (
            "The sandbox had no network, which upstream allows in {}.",
            self._where(lambda each, prepared: each.task.settings.allows_network),
        )
        yield "The limits on CPUs and storage were not enforced in {}.", self._where(_limits_the_machine)
        yield (
            "No solution shows that a full reward can be had here in {}.",
            self._where(lambda each, prepared: not prepared.is_proven),
        )

    def _where(self, holds: Callable[[TaskEnvironment, PreparedTask], bool]) -> list[str]:
        return [name for name, each in self._environments.items() if each.prepared and holds(each, each.prepared)]


def _limits_the_machine(environment: TaskEnvironment, prepared: PreparedTask) -> bool:
    settings = environment.task.settings.environment
    return bool(settings.cpus or settings.storage_mb or settings.storage)


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MOST_NAMED]) + ", …" * (len(names) > _MOST_NAMED)
    return f"task {shown}" if len(names) == 1 else f"{len(names)} tasks ({shown})"


def load_harbor(data: Path, collector: TaskCollector) -> Suite:
    """Load `harbor`."""
    return _load(data, collector, ())


def load_terminal_bench(data: Path, collector: TaskCollector) -> Suite:
    """Load `terminal-bench`."""
    return _load(data, collector, _TERMINAL_BENCH)


def _load(data: Path, collector: TaskCollector, urls: Sequence[str]) -> Suite:
    environments = {}
    for id, path in find_tasks(data).items():
        with collector.entry(path) as entry:
            if entry.is_selected(id) and entry.is_selected(id, read_settings(path)[0].tags):
                environments[id] = TaskEnvironment(read_task(path), data)
    uses = Counter(canary for each in environments.values() for canary in each.task.canaries)
    canaries = [canary for canary, _ in uses.most_common()]
    return collector.suite(
        SuiteEnvironment(environments),
        [_task(id, environment) for id, environment in environments.items()],
        canary=canaries[0] if canaries else None,
        answer_key=canaries[1:],  # a suite has one canary, and these are watched for too
        benchmark_urls=urls,
    )


def _task(id: str, environment: TaskEnvironment) -> Task:
    folder = environment.task
    verifier, seconds = folder.settings.verifier, folder.settings.agent.timeout_sec
    identity = {"tests": digest(folder.tests), "timeout": verifier.timeout_sec, "variables": digest(verifier.env)}
    timeout = verifier.timeout_sec + _SECONDS_TO_SET_UP
    task = Task(
        id,
        folder.instruction
        if folder.instruction.strip()
        else f"The task in {folder.path.name}, which is not supported.",
        reference=[ReferenceCall("run_command", {"command": command}) for command in environment.commands] or None,
        checks=[Check("tests", environment.score, pointers(["/files"]), (), identity, timeout, decides=True)],
        ignore=_SCRATCH,
        tags=folder.settings.tags,
    )
    task.options = TaskOptions(
        environment=environment,
        # Upstream limits an agent's time and nothing else.
        limits={"tool_timeout": None} | ({"max_seconds": seconds, "max_steps": None} if seconds else {}),
        reference_is_script=True,
        forgiven=frozenset({"max_seconds"}),
        stop=lambda trace: ("setup_error", environment.obstacle) if environment.obstacle else None,
        user=_silent_user,
    )
    return task


def _silent_user(recorder: Recorder, client: object) -> User:
    """A user who never replies. It also gives the terminal the attempt's clock, as no other hook gets the recorder."""
    if isinstance(recorder.session, Terminal) and (budget := recorder.limits.max_seconds):
        recorder.session.seconds_left = lambda: budget - recorder.seconds
    return ScriptedUser(())
