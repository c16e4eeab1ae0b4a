"""Where a task runs, on this machine's programs or in its image, and the agent's terminal there."""

import contextlib
import dataclasses
import functools
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..._util.folders import sweep
from ..._util.values import shorten
from ...environments.base import BaseEnvironment, Reply, Session
from ...environments.shell import mounts, tools
from ...environments.shell.container import find_engine
from ...environments.shell.environment import UNCONFINED
from ...environments.shell.rooted import RootedBubblewrap, RootedContainer, RootedSandbox, RootedWorkspace
from ...environments.shell.session import ShellSession
from ...environments.shell.tree import Tree, overlay, with_entry
from ...environments.state import State
from ...environments.tools import Tool, tool_from_function
from ...errors import InfrastructureError, InputError, ToolError
from .dockerfile import StartLayout
from .files import leaves, names_in
from .task_folder import TaskFolder, loose_files

ON_HOST = "TRACEGRADE_HARBOR_ON_HOST"

_USUAL_MEMORY_MB = 2048
_SECONDS_TO_SET_UP = 120
# No image has our own pytest plug-in, and from an editable install it cannot be imported in the sandbox.
_HOST_VARIABLES = {"HOME": "/root", "PYTEST_ADDOPTS": "-p no:tracegrade.pytest_plugin"}
_HARBORS_FOLDERS: Tree = {"logs": {"agent": {}, "artifacts": {}, "verifier": {}}, "tmp": {}}
_BARE_SYSTEM: Tree = {
    "etc": {
        "group": "root:x:0:\n",
        "hosts": "127.0.0.1 localhost sandbox\n",
        "passwd": "root:x:0:0::/root:/bin/bash\n",
    },
    **{name: {} for name in ("home", "mnt", "opt", "root", "srv")},
    "var": {"log": {}, "tmp": {}},
}

_RUNNING = """\
Run a bash command, and get its exit status and output.

Each command starts afresh in the work directory, with no input and no network. Files are kept between commands; \
variables and background processes are not. The installed programs are read-only."""
_PATHS = "Absolute, or relative to the work directory."
_SECONDS_TO_RECORD = 1


class CannotRun(Exception):
    """This task cannot be run here, though others may."""


@dataclass(frozen=True)
class TaskRuntime:
    """Where a task runs: its sandbox, starting files and variables."""

    sandbox: RootedSandbox
    files: Tree
    variables: Mapping[str, str]
    image: str | None = None  # None where this machine's programs are used
    left_out: tuple[str, ...] = ()  # what the image would have added, if the user chose to run without it

    def workspace(self, files: Tree, timeout: float, variables: Mapping[str, str] | None = None) -> RootedWorkspace:
        """Open a workspace with these files."""
        return RootedWorkspace(files, self.sandbox, timeout, {**self.variables, **(variables or {})})


def runtime_for(task: TaskFolder, layout: StartLayout, data: Path) -> TaskRuntime:
    """Run the task on this machine's programs if that is enough, or else in its image. Raises CannotRun."""
    if sys.platform != "linux" or os.environ.get(UNCONFINED) == "1":
        raise InputError(
            "Harbor tasks use absolute paths such as /app and /tests, so they need Linux and a sandbox, "
            f"and cannot be run with --unconfined or {UNCONFINED}"
        )
    sweep()
    needs = layout.needs_image
    if not needs or os.environ.get(ON_HOST) == "1":
        runtime = _on_host(task, layout, data)
        places = [Path("/", *at) for at, _ in leaves(runtime.files)]
        taken = next((place for place in places if not runtime.sandbox.keeps(place)), None)
        if taken is None:
            return runtime
        needs = [f"it has files at {taken}, among this machine's programs"]
    try:
        return _in_image(task)
    except (InfrastructureError, ToolError) as error:
        image = task.settings.environment.docker_image
        wanted = f"the container image {image}" if image else "a container image"
        advice = f". With {ON_HOST}=1 this machine's programs are used instead" if needs is layout.needs_image else ""
        raise CannotRun(f"it needs {wanted}, and {str(error).rstrip('.')} ({needs[0]}){advice}") from None


def _on_host(task: TaskFolder, layout: StartLayout, data: Path) -> TaskRuntime:
    hidden = [data.resolve(), task.path.resolve(), Path.cwd() / "runs"]
    private = [path.resolve() for path in (Path.cwd(), Path.home(), Path(tempfile.gettempdir()))]
    files = overlay(overlay(_BARE_SYSTEM, _empty(layout.workdir)), layout.files)
    variables = {**_HOST_VARIABLES, **layout.variables, **task.settings.environment.env}
    shown = mounts.plan(mounts.host_paths(), hidden, private)
    try:
        sandbox = RootedBubblewrap(_USUAL_MEMORY_MB, shown, "/")
        with contextlib.closing(RootedWorkspace({}, sandbox, _SECONDS_TO_SET_UP, {})) as trial:
            trial.run("true")
    except InfrastructureError as error:
        raise InputError(f"{str(error).rstrip('.')}. Harbor tasks need bubblewrap 0.8 or later") from None
    sandbox = RootedBubblewrap(_memory_limit(task), shown, layout.workdir)
    return TaskRuntime(sandbox, overlay(_HARBORS_FOLDERS, files), variables, left_out=tuple(layout.needs_image))


def _in_image(task: TaskFolder) -> TaskRuntime:
    settings = task.settings.environment
    try:
        engine = find_engine()
    except InfrastructureError:
        raise InfrastructureError("there is no container engine, neither Podman nor Docker") from None
    if not (image := settings.docker_image):
        raise InfrastructureError("none is built here: build environment/, and name it as docker_image in task.toml")
    own_workdir = _workdir_of(engine, image)
    workdir = settings.workdir or own_workdir
    if not names_in(workdir):
        raise InfrastructureError("that has no work directory: set workdir in task.toml")
    # The work directory is to be a recorded folder, so it starts as a copy of the image's.
    copier = RootedContainer(_memory_limit(task), engine, image, "/", ["/tmp"])
    with contextlib.closing(RootedWorkspace({"tmp": {}}, copier, _SECONDS_TO_SET_UP, {})) as workspace:
        source = shlex.quote(f"{workdir}/.")
        finished = workspace.run(f"if [ -d {source} ]; then cp -R --preserve=mode {source} /tmp; fi")
        if finished.status != 0:
            raise InfrastructureError(f"its {workdir} cannot be copied: {shorten(finished.output or finished.ending)}")
        copied = State.of({"files": {"tmp": {}}}).apply(workspace.take_changes(lambda path: False))
    files = overlay(_HARBORS_FOLDERS, with_entry({}, names_in(workdir), copied.get(("files", "tmp"))))
    folders = [workdir, "/tmp", "/logs", "/tests", "/solution"]
    sandbox = RootedContainer(_memory_limit(task), engine, image, workdir, folders)
    return TaskRuntime(sandbox, overlay(files, loose_files(task, workdir)), settings.env, image)


def _workdir_of(engine: str, image: str) -> str:
    command = [engine, "image", "inspect", "--format", "{{.Config.WorkingDir}}", image]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_SECONDS_TO_SET_UP, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        said = str(error)
    else:
        if done.returncode == 0:
            return done.stdout.strip()
        said = " ".join(done.stderr.split())
    raise InfrastructureError(f"no container engine is running with it; {Path(engine).name} says: {shorten(said, 120)}")


def _memory_limit(task: TaskFolder) -> int:
    return task.settings.environment.memory_mb or _USUAL_MEMORY_MB


def _empty(folder: str) -> Tree:
    return with_entry({}, names_in(folder), {}) if names_in(folder) else {}


@functools.cache
def terminal_tools() -> dict[str, Tool]:
    """The shell tools, with descriptions for a whole file system."""
    run = tool_from_function(tools.run_command, kind="generic")
    run = dataclasses.replace(run, description=_RUNNING, info=msgspec.structs.replace(run.info, replies_vary=True))
    on_files = [tool_from_function(tools.read_file, kind="read")]
    on_files += [tool_from_function(function, kind="write") for function in (tools.write_file, tools.edit_file)]
    for tool in on_files:
        tool.parameters["properties"]["path"]["description"] = _PATHS
    return {tool.name: tool for tool in (run, *on_files)}


class Terminal(ShellSession):
    """A shell session in which a command may take all the time that the attempt has left."""

    def __init__(self, environment: BaseEnvironment, workspace: RootedWorkspace) -> None:
        # Everything is recorded, version history too: the tests see only what is.
        super().__init__(environment, workspace, lambda path: False)
        self._limit_commands = workspace.limit_commands
        self.seconds_left: Callable[[], float] | None = None

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        if self.seconds_left:
            # Stopped just before the deadline, a command keeps its output in the trace.
            left = self.seconds_left()
            self._limit_commands(round(max(left - _SECONDS_TO_RECORD, left / 2, 0.01), 2))
        return await super().invoke(tool, arguments)


class UnavailableTerminal(Session):
    """The session of a task that cannot run here. Its reference is still replayed, and does nothing."""

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        return Reply("[not run: the task cannot run here]", [])
