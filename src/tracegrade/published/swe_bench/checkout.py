"""One private checkout of an instance, whose changes are kept as a patch against the base commit."""

import contextlib
import os
import stat
from pathlib import Path

from ..._util.values import shorten
from ...environments.shell.sandbox import Finished, Job
from ...environments.shell.tree import MAX_ENTRIES, MAX_FILE_BYTES, MAX_TOTAL_BYTES, matching
from ...environments.shell.workspace import Workspace
from ...errors import InfrastructureError, ToolError
from .git import Store
from .stage import Stage

SECONDS_TO_BUILD = 1800

_CACHES = ("__pycache__", "*.pyc", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage")
_is_clutter = matching([".git", ".tox", ".venv", "node_modules", *_CACHES])

Signature = tuple[int, int, int, int]  # time of the last change, inode, size, mode


class Checkout(Workspace):
    """Empty, and good for running commands, until it is filled."""

    def __init__(self, stage: Stage, timeout: float) -> None:
        super().__init__({}, stage.sandbox(), timeout, stage.variables)
        self._stage, self._preamble = stage, ""
        self._tracked: set[str] = set()  # the base commit's files, and the folders above them
        self._seen: dict[str, Signature] = {}
        self._noted: set[str] = set()
        self._seen_at = 0
        self._patch: dict[str, str] = {}

    def fill(self) -> None:
        row, site = self._stage.row, self._stage.site
        try:
            self.store = Store(self.temporary.with_name("store"), self._root)
            files = self.store.check_out(Path(site.source), row.base_commit)
        except (InfrastructureError, OSError) as error:
            raise InfrastructureError(f"{row.repo} cannot be checked out: {error}") from None
        self._tracked = files | {path[:end] for path in files for end, each in enumerate(path) if each == "/"}
        if site.image:
            self._take_built_files()
        self.prepare()
        if self._stage.python:
            _require(self.run("python -c pass"), f"{self._stage.python} does not run in the sandbox")

    def prepare(self) -> None:
        self._preamble = self._stage.preamble(self._root, self.temporary)

    def build(self) -> Finished:
        setup = self._stage.site.setup
        return self.run_for(setup, SECONDS_TO_BUILD) if setup else Finished(0, "")

    def begin(self) -> None:
        """Make it ready for the agent. What is there now is not the agent's work."""
        self.fill()
        _require(self.build(), "the setup command failed")
        self._seen, self._seen_at = self._scan(), self._now()

    def run(self, command: str) -> Finished:
        return super().run(self._preamble + command)

    def run_for(self, command: str, timeout: float) -> Finished:
        job = Job(self._preamble + command, self._root, self.temporary, self._stage.variables)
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
        return *super()._root_names(), self._stage.place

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
        place = self._stage.place
        copy = f"tar -C {place} --exclude=.git -c . | tar -x --skip-old-files --no-same-owner"
        job = Job(f"set -o pipefail; [ ! -d {place} ] || {copy}", self._root, self.temporary, {})
        finished = self._stage.sandbox(in_place=False).run(job, SECONDS_TO_BUILD, self.cancelled)
        _require(finished, f"the image's files at {place} cannot be copied")


def _require(finished: Finished, problem: str) -> None:
    if finished.status != 0:
        raise InfrastructureError(f"{problem} [{finished.ending}]: {shorten(finished.output.strip()[-400:], 400)}")
