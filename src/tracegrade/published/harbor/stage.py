"""Where a task runs: on this machine's programs, or in its image."""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..._util.folders import sweep
from ..._util.values import shorten
from ...environments.shell import mounts
from ...environments.shell.container import find_engine
from ...environments.shell.environment import UNCONFINED
from ...environments.shell.rooted import RootedBubblewrap, RootedContainer, RootedSandbox, RootedWorkspace
from ...environments.shell.tree import Tree, overlay, with_entry
from ...environments.state import State
from ...errors import InfrastructureError, InputError, ToolError
from .dockerfile import Layout
from .folder import TaskFolder, loose_files
from .trees import leaves, names_in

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


class CannotRun(Exception):
    """This task cannot be run here, though others may."""


@dataclass(frozen=True)
class Stage:
    sandbox: RootedSandbox
    files: Tree
    variables: Mapping[str, str]
    image: str | None = None  # None where this machine stands in
    left_out: tuple[str, ...] = ()  # what an image would have added, where the user told this machine to stand in

    def workspace(self, files: Tree, timeout: float, variables: Mapping[str, str] | None = None) -> RootedWorkspace:
        return RootedWorkspace(files, self.sandbox, timeout, {**self.variables, **(variables or {})})


def stage_for(task: TaskFolder, layout: Layout, data: Path) -> Stage:
    if sys.platform != "linux" or os.environ.get(UNCONFINED) == "1":
        raise InputError(
            "Harbor tasks use absolute paths such as /app and /tests, so they need Linux and a sandbox, "
            f"and cannot be run with --unconfined or {UNCONFINED}"
        )
    sweep()
    needs = layout.needs_image
    if not needs or os.environ.get(ON_HOST) == "1":
        stage = _on_host(task, layout, data)
        places = [Path("/", *at) for at, _ in leaves(stage.files)]
        taken = next((place for place in places if not stage.sandbox.keeps(place)), None)
        if taken is None:
            return stage
        needs = [f"it has files at {taken}, among this machine's programs"]
    try:
        return _in_image(task)
    except (InfrastructureError, ToolError) as error:
        image = task.settings.environment.docker_image
        wanted = f"the container image {image}" if image else "a container image"
        advice = f". With {ON_HOST}=1 this machine stands in" if needs is layout.needs_image else ""
        raise CannotRun(f"it needs {wanted}, and {str(error).rstrip('.')} ({needs[0]}){advice}") from None


def _on_host(task: TaskFolder, layout: Layout, data: Path) -> Stage:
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
    sandbox = RootedBubblewrap(_memory_mb(task), shown, layout.workdir)
    return Stage(sandbox, overlay(_HARBORS_FOLDERS, files), variables, left_out=tuple(layout.needs_image))


def _in_image(task: TaskFolder) -> Stage:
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
    copier = RootedContainer(_memory_mb(task), engine, image, "/", ["/tmp"])
    with contextlib.closing(RootedWorkspace({"tmp": {}}, copier, _SECONDS_TO_SET_UP, {})) as workspace:
        source = shlex.quote(f"{workdir}/.")
        finished = workspace.run(f"if [ -d {source} ]; then cp -R --preserve=mode {source} /tmp; fi")
        if finished.status != 0:
            raise InfrastructureError(f"its {workdir} cannot be copied: {shorten(finished.output or finished.ending)}")
        copied = State.of({"files": {"tmp": {}}}).apply(workspace.take_changes(lambda path: False))
    files = overlay(_HARBORS_FOLDERS, with_entry({}, names_in(workdir), copied.get(("files", "tmp"))))
    folders = [workdir, "/tmp", "/logs", "/tests", "/solution"]
    sandbox = RootedContainer(_memory_mb(task), engine, image, workdir, folders)
    return Stage(sandbox, overlay(files, loose_files(task, workdir)), settings.env, image)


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


def _memory_mb(task: TaskFolder) -> int:
    return task.settings.environment.memory_mb or _USUAL_MEMORY_MB


def _empty(folder: str) -> Tree:
    return with_entry({}, names_in(folder), {}) if names_in(folder) else {}
