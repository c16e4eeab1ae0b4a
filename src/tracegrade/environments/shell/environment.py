"""An environment whose state is a folder's files."""

import contextlib
import dataclasses
import os
import sys
import tempfile
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..._util.folders import sweep
from ..._util.secrets import remember_settings
from ..._util.threads import in_thread
from ..._util.values import digest, is_number
from ...errors import InfrastructureError, InputError, is_user_code
from ..base import BaseEnvironment
from ..state import State
from . import mounts, tools
from .bubblewrap import Bubblewrap
from .container import Container, find_engine
from .disk import Scan, Unrecordable
from .sandbox import Sandbox, Unconfined
from .session import ShellSession
from .tree import Tree, matching, overridden, without_contents
from .workspace import Workspace

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]

UNCONFINED = "TRACEGRADE_UNCONFINED"
_HISTORY = (".git", ".hg", ".svn", ".jj")
_CACHES = ("__pycache__", "*.pyc", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage")
_UNRECORDED = (*_HISTORY, *_CACHES, ".venv", "node_modules", ".DS_Store")


class FolderEnvironment(BaseEnvironment):
    """Tools for a terminal and files, on a copy of a folder. `ShellEnvironment` adds the checks."""

    def __init__(
        self,
        folder: StrPath,
        *,
        hidden: Paths = (),
        readable: Paths = (),
        unrecorded: Iterable[str] = (),
        variables: Mapping[str, str] | None = None,
        image: str | None = None,
        timeout: float = 60,
        memory_mb: int = 2048,
    ) -> None:
        super().__init__(replayable=True)
        frames = [frame.filename for frame in traceback.extract_stack() if is_user_code(frame.filename)]
        self._suite_files = [Path(name).resolve() for name in frames if name.endswith(".py") and Path(name).is_file()]
        self._home = self._suite_files[-1].parent if self._suite_files else Path.cwd()
        if not isinstance(folder, str | os.PathLike) or not (self._home / folder).is_dir():
            raise InputError(f"the workspace must be a folder, and {self._home / str(folder)} is none")
        self._folder = (self._home / folder).resolve()
        self._hidden: list[Path] = []
        self._start: State | None = None
        self._readable = self._paths("readable", readable)
        self._unrecorded = patterns("unrecorded", unrecorded)
        self._is_unrecorded = matching([*_UNRECORDED, *self._unrecorded])
        self._variables = _checked_variables({} if variables is None else variables)
        remember_settings(self._variables)
        if not (image is None or (isinstance(image, str) and image and not image.startswith("-"))):
            raise InputError(f"image must be the name of a container image, not {image!r}")
        if type(memory_mb) is not int or memory_mb < 16:
            raise InputError(f"memory_mb must be a whole number of 16 or more, not {memory_mb!r}")
        self._image, self._timeout, self._memory_mb = image, seconds(timeout), memory_mb
        self.hide(self._paths("hidden", hidden))
        self.tool(kind="generic")(tools.run_command)
        self.tool(kind="read")(tools.read_file)
        self.tool(kind="write")(tools.write_file)
        self.tool(kind="write")(tools.edit_file)
        terminal = self.tools["run_command"]
        info = msgspec.structs.replace(terminal.info, replies_vary=True)
        self.tools["run_command"] = dataclasses.replace(terminal, info=info)

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        await in_thread(self._sandbox)  # a refusal comes before anything is run or stored
        if self._start is None:
            self._start = State.of({"files": await in_thread(self._read_folder)})
        if not overrides:
            return self._start
        return State.of({"files": overridden(self._start.get(("files",)), overrides, self._is_unrecorded)})

    def stored_state(self, start: State) -> State:
        return State.of(without_contents(start.get()))

    async def open(self, start: State) -> ShellSession:
        workspace = await in_thread(self.workspace, start.get(("files",)), self._timeout)
        return ShellSession(self, workspace, self._is_unrecorded)

    @property
    def config(self) -> dict[str, Any]:
        settings = {
            "sandbox": self._sandbox().name,
            "image": self._image,
            "timeout": self._timeout,
            "memory_mb": self._memory_mb,
            "readable": [path.name for path in self._readable],
            "unrecorded": self._unrecorded,
            "variables": self._variables and digest(self._variables),
        }
        return super().config | {name: value for name, value in settings.items() if value}

    @property
    def notes(self) -> Sequence[str]:
        note = "Commands ran unconfined: they could reach the network, this machine's files, the tests and the answers."
        return [note] if _is_unconfined() else []

    def keep_from_agent(self, files: Iterable[str]) -> None:
        self.hide([path for path in map(Path, files) if path.is_file()])

    def workspace(self, files: Tree, timeout: float) -> Workspace:
        return Workspace(files, self._sandbox(), timeout, self._variables)

    def _paths(self, argument: str, given: Paths) -> list[Path]:
        """Relative paths start at the suite's file."""
        items = [given] if isinstance(given, str | os.PathLike) or not isinstance(given, Iterable) else list(given)
        for item in items:
            if not isinstance(item, str | os.PathLike) or not (self._home / item).exists():
                raise InputError(f"{argument} names {self._home / str(item)}, which does not exist")
        return [Path(os.path.normpath(self._home / item)) for item in items]

    def hide(self, paths: Sequence[Path]) -> None:
        if self._folder in (resolved := [path.resolve() for path in paths]):
            raise InputError(f"{self._folder} is the workspace itself, so it cannot be kept from the agent")
        self._hidden += resolved
        self._start = None
        self._sandboxes: dict[bool, Sandbox] = {}

    def _hidden_paths(self) -> list[Path]:
        return [*self._hidden, *self._suite_files, Path.cwd() / "runs", self._home / "runs"]

    def _read_folder(self) -> Tree:
        inside = [path for path in (*self._hidden_paths(), self._home) if path.is_relative_to(self._folder)]
        return dict(self._read(self._folder, [path.relative_to(self._folder).parts for path in inside]))

    def _read(self, path: Path, left_out: Iterable[tuple[str, ...]] = ()) -> Any:
        left_out = set(left_out)
        try:
            return Scan(lambda at: at in left_out or _holds_secrets(at[-1]) or self._is_unrecorded(at)).entry(path)
        except Unrecordable as error:
            raise InputError(f"{path} cannot be copied: {error}; leave files out with unrecorded=") from None
        except OSError as error:
            raise InputError(f"{error.filename or path} cannot be read: {error.strerror}") from None

    def _sandbox(self) -> Sandbox:
        unconfined = _is_unconfined()
        if unconfined not in self._sandboxes:
            if sys.platform == "win32":
                raise InputError("a shell workspace needs Linux or macOS; on Windows, use WSL 2")
            sweep()
            try:
                sandbox = Unconfined(self._memory_mb) if unconfined else self._confining_sandbox()
                with contextlib.closing(Workspace({}, sandbox, 30, self._variables)) as trial:
                    if (finished := trial.run("true")).status != 0:
                        raise InfrastructureError(f"the sandbox cannot run a command: {finished.ending}")
            except InfrastructureError as error:
                advice = (
                    "The agent's commands need a sandbox: bubblewrap 0.8 or later, or Podman or Docker with image=. "
                    f"To let them run with all your own rights, pass --unconfined, or set {UNCONFINED}=1"
                )
                raise InputError(str(error) if unconfined else f"{str(error).rstrip('.')}. {advice}") from None
            self._sandboxes[unconfined] = sandbox
        return self._sandboxes[unconfined]

    def _confining_sandbox(self) -> Sandbox:
        above = [each for path in (self._folder, self._home) for each in (path, *path.parents)]
        hidden = [self._folder, *self._hidden_paths(), *(folder / name for folder in above for name in _HISTORY)]
        private = [path.resolve() for path in (self._home, Path.cwd(), Path.home(), Path(tempfile.gettempdir()))]
        if self._image:
            return Container(self._memory_mb, mounts.plan(self._readable, hidden, private), find_engine(), self._image)
        return Bubblewrap(self._memory_mb, mounts.plan([*mounts.host_paths(), *self._readable], hidden, private))


def _is_unconfined() -> bool:
    return os.environ.get(UNCONFINED) == "1"


def seconds(timeout: float) -> float:
    if not (is_number(timeout) and 0 < timeout < float("inf")):
        raise InputError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    return timeout


def patterns(argument: str, given: Iterable[str]) -> list[str]:
    items = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(item, str) and item.strip("/") for item in items):
        raise InputError(f"{argument} must be a list of patterns such as '*.log', not {given!r}")
    return items


def _checked_variables(variables: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(variables, Mapping) or not all(
        isinstance(name, str) and name.isidentifier() and isinstance(value, str) and "\0" not in value
        for name, value in variables.items()
    ):
        raise InputError("variables must map the names of environment variables to text")
    return dict(variables)


def _holds_secrets(name: str) -> bool:
    is_sample = name.endswith((".example", ".sample", ".template"))
    return name in (".env", ".envrc") or (name.startswith(".env.") and not is_sample)
