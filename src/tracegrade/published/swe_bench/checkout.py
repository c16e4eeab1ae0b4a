"""One instance's sandbox, and a private checkout in it whose changes are kept as a patch against the base commit."""

import contextlib
import os
import re
import shlex
import stat
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..._util.values import shorten
from ...environments.shell import mounts
from ...environments.shell.bubblewrap import Bubblewrap
from ...environments.shell.container import Container, find_engine
from ...environments.shell.environment import UNCONFINED
from ...environments.shell.sandbox import WORKSPACE, CommandResult, Job, Sandbox, Unconfined
from ...environments.shell.tree import MAX_ENTRIES, MAX_FILE_BYTES, MAX_TOTAL_BYTES, matching
from ...environments.shell.workspace import Workspace
from ...errors import InfrastructureError, ToolError
from .git import GitStore
from .instances import InstanceRow, RepositorySettings, Variant

_PYTHON_PARTS = ("bin", "lib", "lib64", "include", "share", "ssl", "pyvenv.cfg")
_IMAGE_PYTHON = "/opt/miniconda3/envs/testbed/bin"  # where Verified's images keep theirs

SECONDS_TO_BUILD = 1800

_CACHES = ("__pycache__", "*.pyc", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage")
_is_clutter = matching([".git", ".tox", ".venv", "node_modules", *_CACHES])

Signature = tuple[int, int, int, int]  # time of the last change, inode, size, mode


def is_unconfined() -> bool:
    """Whether the user has turned the sandbox off."""
    return os.environ.get(UNCONFINED) == "1"


class InstanceRuntime:
    """Where one instance's commands run: a sandbox with its Python or its image."""

    def __init__(
        self, row: InstanceRow, variant: Variant, repository: RepositorySettings, hidden: Sequence[Path], data: Path
    ) -> None:
        self.row, self.variant, self.repository, self._hidden, self._data = row, variant, repository, hidden, data
        self.place = "/app" if variant == "pro" else "/testbed"  # where upstream's scripts and images expect the files
        self.variables = {name: str(value) for name, value in repository.variables.items()}
        given = Path(repository.python)
        self.python = None if repository.image else given / "bin/python" if given.is_dir() else given

    def sandbox(self, *, in_place: bool = True) -> Sandbox:
        """A new sandbox. With `in_place`, the workspace is mounted where upstream keeps the checkout."""
        if is_unconfined() and self.python:
            return Unconfined(self.repository.memory_mb)
        shown = list(map(Path, self.repository.readable))
        hidden = [path.resolve() for path in (*self._hidden, Path(self.repository.source), Path("runs"))]
        private = [path.resolve() for path in (self._data, Path.cwd(), Path.home(), Path(tempfile.gettempdir()))]
        sandbox: _PlacedBubblewrap | _PlacedContainer
        if self.python:
            shown += [*mounts.host_paths(), *_installation(self.python)]
            sandbox = _PlacedBubblewrap(self.repository.memory_mb, mounts.plan(shown, hidden, private))
        else:
            plan = mounts.plan(shown, hidden, private)
            sandbox = _PlacedContainer(self.repository.memory_mb, plan, find_engine(), self.repository.image)
        sandbox.place = self.place if in_place else None
        return sandbox

    def preamble(self, root: Path, temporary: Path) -> str:
        """Shell text that makes `python` the repository's own, and has it import the checkout."""
        if not self.python:
            return f'export PATH="{_IMAGE_PYTHON}:$PATH"; cd {self.place}; '
        if not os.access(self.python, os.X_OK):
            raise InfrastructureError(f"{self.python} is not a program; python must be an environment or its Python")
        (names := temporary / ".bin").mkdir()
        for name in ("python", "python3"):  # scripts, since a link would lose the virtual environment
            (names / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(self.python))} "$@"\n')
            (names / name).chmod(0o755)
        folders = [
            name for name in ("src", "lib") if (root / name).is_dir() and not (root / name / "__init__.py").exists()
        ]
        imports = ":".join([*(f"$PWD/{name}" for name in folders), "$PWD"])
        path = f'"$TMPDIR/.bin":{shlex.quote(str(self.python.parent))}:"$PATH"'
        exports = f'PATH={path} PYTHONPATH="{imports}${{PYTHONPATH:+:$PYTHONPATH}}"'
        if any(name.startswith("tracegrade-") for name in self.installed_modules()):
            # Installed from a clone, which no sandbox shows, our own plugin would keep pytest from starting.
            exports += ' PYTEST_ADDOPTS="$PYTEST_ADDOPTS -p no:tracegrade.pytest_plugin"'
        return f"export {exports}; "

    def installed_modules(self) -> set[str]:
        """The top-level names installed in the repository's Python."""
        found = self.python.parent.parent.glob("lib/python*/*-packages/*") if self.python else ()
        return {path.name.partition(".")[0] for path in found}


def _installation(python: Path) -> list[Path]:
    """The environment, and the interpreter that it was made from."""
    prefixes = [python.parent.parent]
    if (settings := prefixes[0] / "pyvenv.cfg").is_file():
        homes = re.findall(rb"^home *= *(/.*?)\s*$", settings.read_bytes(), re.MULTILINE)
        prefixes += [Path(os.fsdecode(home)).parent for home in homes]
    while python.is_symlink() and python.exists():
        python = Path(os.path.normpath(python.parent / python.readlink()))
        prefixes.append(python.parent.parent)
    paths = [prefix / part for prefix in dict.fromkeys(prefixes) for part in _PYTHON_PARTS]
    return [path for path in paths if path.exists() and path not in mounts.SYSTEM_FOLDERS]


class _PlacedBubblewrap(Bubblewrap):
    place: str | None = None

    def _file_system(self, job: Job) -> list[str]:
        return [*(["--symlink", WORKSPACE, self.place] if self.place else []), *super()._file_system(job)]


class _PlacedContainer(Container):
    """A container whose own checkout, which may have the fix in its history, is covered by the workspace."""

    place: str | None = None

    def _writable(self, job: Job) -> dict[str, Path]:
        return super()._writable(job) | ({self.place: job.workspace} if self.place else {})


class Checkout(Workspace):
    """A private checkout whose changes are kept as a patch. Until `fill`, it is empty but can run commands."""

    def __init__(self, runtime: InstanceRuntime, timeout: float) -> None:
        super().__init__({}, runtime.sandbox(), timeout, runtime.variables)
        self._runtime, self._preamble = runtime, ""
        self._tracked: set[str] = set()  # the base commit's files, and the folders above them
        self._seen: dict[str, Signature] = {}
        self._noted: set[str] = set()
        self._seen_at = 0
        self._patch: dict[str, str] = {}

    def fill(self) -> None:
        """Check out the base commit."""
        row, repository = self._runtime.row, self._runtime.repository
        try:
            self.store = GitStore(self.temporary.with_name("store"), self._root)
            files = self.store.check_out(Path(repository.source), row.base_commit)
        except (InfrastructureError, OSError) as error:
            raise InfrastructureError(f"{row.repo} cannot be checked out: {error}") from None
        self._tracked = files | {path[:end] for path in files for end, each in enumerate(path) if each == "/"}
        if repository.image:
            self._take_built_files()
        self.prepare()
        if self._runtime.python:
            _require(self.run("python -c pass"), f"{self._runtime.python} does not run in the sandbox")

    def prepare(self) -> None:
        """Set up the shell, so that `python` is the repository's own."""
        self._preamble = self._runtime.preamble(self._root, self.temporary)

    def build(self) -> CommandResult:
        """Run the repository's setup command, if it has one."""
        setup = self._runtime.repository.setup
        return self.run_for(setup, SECONDS_TO_BUILD) if setup else CommandResult(0, "")

    def begin(self) -> None:
        """Check out and build, and note the files as they are before the agent's work."""
        self.fill()
        _require(self.build(), "the setup command failed")
        self._seen, self._seen_at = self._scan(), self._now()

    def run(self, command: str) -> CommandResult:
        return super().run(self._preamble + command)

    def run_for(self, command: str, timeout: float) -> CommandResult:
        """Run a command with a time limit of its own."""
        job = Job(self._preamble + command, self._root, self.temporary, self._runtime.variables)
        return self._sandbox.run(job, timeout, self.cancelled)

    def patch(self) -> dict[str, str]:
        """Each changed file's part of the patch. Only files that may have changed since the last time are read."""
        found, now = self._scan(), self._now()
        # The clock is coarse: a file stamped in the tick of the last look may have changed again unseen.
        touched = {path for path, mark in found.items() if mark != self._seen.get(path)}
        touched |= {path for path, mark in found.items() if mark[0] >= self._seen_at and path in self._noted}
        touched |= self._seen.keys() - found.keys()
        if new := touched - self._tracked - self._noted:
            touched -= self.store.ignored(new)
        touched = {path for path in touched if path not in found or found[path][2] <= MAX_FILE_BYTES}
        present = (self._noted | touched) & found.keys()
        if len(present) > MAX_ENTRIES or sum(found[path][2] for path in present) > MAX_TOTAL_BYTES:
            raise ToolError(
                f"Over {MAX_ENTRIES:,} files or {MAX_TOTAL_BYTES // 10**6} MB have changed. "
                "No change is recorded until there are fewer."
            )
        if touched:
            self._patch = self.store.diff_after({path: self._entry(path, found.get(path)) for path in touched})
        self._seen, self._seen_at, self._noted = found, now, self._noted | touched
        return self._patch

    def _root_names(self) -> tuple[str, ...]:
        return *super()._root_names(), self._runtime.place

    def _now(self) -> int:
        """By the file system's own clock."""
        os.utime(self.temporary.parent)
        return self.temporary.parent.stat().st_ctime_ns

    def _scan(self) -> dict[str, Signature]:
        found, folders = {}, [""]
        while folders:
            folder = folders.pop()
            with contextlib.suppress(OSError):  # such as a path too long for git to apply
                if (mode := (here := self._root / folder).lstat().st_mode) & stat.S_IRWXU != stat.S_IRWXU:
                    here.chmod(mode | stat.S_IRWXU)
                for entry in list(os.scandir(here)):
                    if (path := folder + entry.name) not in self._tracked and _is_clutter((entry.name,)):
                        continue
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(f"{path}/")
                    elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                        found[path] = status.st_ctime_ns, status.st_ino, status.st_size, status.st_mode
        return found

    def _entry(self, path: str, mark: Signature | None) -> str | None:
        if mark is None:
            return None
        file, mode = self._root / path, mark[3]
        if stat.S_ISLNK(mode):
            target = os.readlink(os.fsencode(file))  # noqa: PTH115 (Path would tidy it)
            return f"120000 {self.store.blob(target)}"
        if not mode & stat.S_IRUSR:
            file.chmod(mode | stat.S_IRUSR)
        return f"{'100755' if mode & stat.S_IXUSR else '100644'} {self.store.blob(file.read_bytes())}"

    def _take_built_files(self) -> None:
        """An image's checkout holds compiled modules and installed packages, which no clone does."""
        place = self._runtime.place
        copy = f"tar -C {place} --exclude=.git -c . | tar -x --skip-old-files --no-same-owner"
        job = Job(f"set -o pipefail; [ ! -d {place} ] || {copy}", self._root, self.temporary, {})
        finished = self._runtime.sandbox(in_place=False).run(job, SECONDS_TO_BUILD, self.cancelled)
        _require(finished, f"the image's files at {place} cannot be copied")


def _require(finished: CommandResult, problem: str) -> None:
    if finished.status != 0:
        raise InfrastructureError(f"{problem} [{finished.ending}]: {shorten(finished.output.strip()[-400:], 400)}")
