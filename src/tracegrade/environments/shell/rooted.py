"""A workspace that is the sandbox's whole file system, for tasks that name files by absolute paths."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..._util.folders import remove_tree
from ...errors import ToolError
from .bubblewrap import Bubblewrap
from .container import Container
from .mounts import SYSTEM_FOLDERS, Mount
from .sandbox import CommandResult, Job
from .tree import Tree
from .workspace import Workspace, file_errors, host_errors


class RootedBubblewrap(Bubblewrap):
    """The workspace is `/`, with this machine's programs read-only inside it. Commands see themselves as root."""

    def __init__(self, memory_mb: int, mounts: Sequence[Mount], workdir: str) -> None:
        super().__init__(memory_mb, mounts)
        self.workdir = workdir
        self.folders = [Path("/tmp"), Path(workdir)]
        places = {Path("/proc"), Path("/dev"), *filter(Path.is_symlink, SYSTEM_FOLDERS)}
        places |= {mount.place for mount in mounts}
        self.mount_points = sorted(place for place in places if places.isdisjoint(place.parents))

    def keeps(self, path: Path) -> bool:
        """Whether the workspace's file at this path is the one that commands see."""
        return not any(map(path.is_relative_to, self.mount_points))

    def _file_system(self, job: Job) -> list[str]:
        return ["--uid", "0", "--gid", "0", "--bind", str(job.workspace), "/", *self._system()]


class RootedContainer(Container):
    """Only `folders` come from the workspace. The rest is the image, read-only."""

    mount_points: Sequence[Path] = ()

    def __init__(self, memory_mb: int, engine: str, image: str, workdir: str, folders: Sequence[str]) -> None:
        super().__init__(memory_mb, (), engine, image)
        self.workdir = workdir
        places = set(map(Path, folders))
        self.folders = sorted(place for place in places if places.isdisjoint(place.parents))

    def keeps(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.folders))

    def _writable(self, job: Job) -> dict[str, Path]:
        return {str(place): job.workspace / place.relative_to("/") for place in self.folders}


RootedSandbox = RootedBubblewrap | RootedContainer


class RootedWorkspace(Workspace):
    """A workspace whose top folder is the sandbox's `/`."""

    def __init__(self, files: Tree, sandbox: RootedSandbox, timeout: float, variables: Mapping[str, str]) -> None:
        super().__init__(files, sandbox, timeout, variables)
        self._layout = sandbox

    def run(self, command: str) -> CommandResult:
        with host_errors(), self._mount_folders():
            return super().run(command)

    def limit_commands(self, seconds: float) -> None:
        self._timeout = seconds

    def holds(self, path: str) -> bool:
        with file_errors(path):
            return self._resolved(path).exists()

    @contextlib.contextmanager
    def _mount_folders(self) -> Iterator[None]:
        """Mounts need real folders, whatever the last command left there. What is made for them is not recorded."""
        made: list[Path] = []
        points = [self._on_host(place) for place in self._layout.mount_points]
        try:
            for folder in (*map(self._on_host, self._layout.folders), *(point.parent for point in points)):
                made += self._make_folders(folder)
            for point in points:
                _clear(point)
            yield
        finally:
            for path in (*points, *reversed(made)):
                # The command may have put a link in place of a folder above it.
                if os.path.realpath(path.parent) == str(path.parent):
                    with contextlib.suppress(OSError):
                        _clear(path) if path in points else path.rmdir()

    def _make_folders(self, folder: Path) -> list[Path]:
        made, here = [], self._root
        for name in folder.relative_to(self._root).parts:
            here /= name
            if here.is_symlink() or not here.is_dir():
                _clear(here)
                here.mkdir()
                made.append(here)
        return made

    def _on_host(self, place: Path) -> Path:
        return self._root / place.relative_to("/")

    def _root_names(self) -> tuple[str, ...]:
        return ("",)

    def _resolved(self, path: str) -> Path:
        file = super()._resolved(path if path.startswith("/") else f"{self._layout.workdir}/{path}")
        if not self._layout.keeps("/" / file.relative_to(self._root)):
            raise ToolError(f"{path} is part of the read-only system, which only run_command can read.")
        return file


def _clear(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)
