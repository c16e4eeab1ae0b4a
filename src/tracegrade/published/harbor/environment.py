"""One task's environment, which first finds out whether the task can be scored on this machine."""

import contextlib
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._util.threads import in_thread
from ..._util.values import digest, shorten
from ...environments.base import BaseEnvironment, Session
from ...environments.shell.disk import Unrecordable
from ...environments.shell.tree import Tree, without_contents
from ...environments.state import State
from ...errors import InfrastructureError, ToolError
from ...suite.checks import Scored
from .folder import TaskFolder, layout_of
from .rewards import deciding, is_pass
from .solution import solution_commands
from .stage import CannotRun, Stage, stage_for
from .terminal import NoTerminal, Terminal, terminal_tools
from .verifier import download_in, verify

_USUAL_SECONDS = 1800


@dataclass(frozen=True)
class Ready:
    stage: Stage
    solved: Tree | None = None  # what the solution leaves
    is_proven: bool = False  # the solution passes here


class _SolutionFails(CannotRun):
    """The fault may be the task's own, so an audit reports it."""


class TaskEnvironment(BaseEnvironment):
    def __init__(self, task: TaskFolder, data: Path) -> None:
        super().__init__(replayable=True)
        self.tools = dict(terminal_tools())
        self.task, self._data = task, data
        self.commands = solution_commands(task.solution, task.settings.solution.env) if task.solution else []
        # Once the task has been asked for, one of these two is set.
        self.ready: Ready | None = None
        self.obstacle: str | None = None
        self._seconds = task.settings.agent.timeout_sec or _USUAL_SECONDS
        self._preparing = threading.Lock()

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        ready = await in_thread(self._prepared)
        return State.of({"files": ready.stage.files if ready else {}})

    def stored_state(self, start: State) -> State:
        return State.of(without_contents(start.get()))

    async def open(self, start: State) -> Session:
        ready = await in_thread(self._prepared)
        if ready is None:
            return NoTerminal(self)
        return Terminal(self, await in_thread(ready.stage.workspace, start.get(("files",)), self._seconds))

    @property
    def config(self) -> dict[str, Any]:
        if (ready := self._prepared()) is None:
            return {}
        sandbox = ready.stage.sandbox
        where = {"sandbox": sandbox.name, "image": ready.stage.image, "workdir": sandbox.workdir}
        return where | {"memory_mb": sandbox.memory_mb, "variables": digest(ready.stage.variables)}

    def score(self, start: State, final: State) -> Scored:
        if (ready := self._prepared()) is None:
            raise InfrastructureError(self.obstacle)
        verdict = verify(self.task, ready.stage, final.get(("files",)), ready.solved)
        return Scored(is_pass(verdict.rewards), verdict.message, verdict.rewards)

    def _prepared(self) -> Ready | None:
        with self._preparing:
            if not (self.ready or self.obstacle):
                try:
                    self.ready = self._prepare()
                except (CannotRun, Unrecordable) as error:
                    self.obstacle = f"the task cannot run here: {error}"
                    self.unavailable = None if isinstance(error, _SolutionFails) else self.obstacle
            return self.ready

    def _prepare(self) -> Ready:
        """Tests that lack a program or the network give 0 to every agent, which must not pass for a score."""
        if self.task.unsupported:
            raise CannotRun(f"there is no support for {', '.join(self.task.unsupported)}")
        stage = stage_for(self.task, layout_of(self.task), self._data)
        line = download_in(self.task.tests)
        offline = line and f"its test.sh needs the network for `{shorten(line, 70)}`, and the sandbox has none"
        if not self.commands:
            if offline:
                raise CannotRun(offline)
            return Ready(stage)
        ending = "not finished"
        try:
            solved, ending = self._solve(stage)
            verdict = verify(self.task, stage, solved, solved)
        except (InfrastructureError, ToolError) as error:
            problem = str(error)
        else:
            if any(reward > 0 for reward in deciding(verdict.rewards)):
                return Ready(stage, solved, is_pass(verdict.rewards))
            problem = verdict.message
        problem = f"its own solution does not pass [{ending}]: {problem}"
        raise CannotRun(f"{offline}; {problem}") if offline else _SolutionFails(problem)

    def _solve(self, stage: Stage) -> tuple[Tree, str]:
        with contextlib.closing(stage.workspace(stage.files, self._seconds)) as workspace:
            finished = [workspace.run(command) for command in self.commands][-1]
            changes = workspace.take_changes(lambda path: False)
        last_line = finished.output.strip().rpartition("\n")[2]
        ending = finished.ending + (f", {shorten(last_line, 120)}" if last_line and finished.status != 0 else "")
        return State.of({"files": stage.files}).apply(changes).get(("files",)), f"solve.sh: {ending}"
