"""The shell workspace, with the check that runs its tests."""

import functools
from collections.abc import Iterable
from typing import Any

from .._util.values import Tokens, digest, shorten
from ..environments.shell.environment import FolderEnvironment, Paths, patterns, seconds
from ..environments.shell.run_tests import Protection, failure_of
from ..environments.shell.tree import Tree, is_folder, overlay, with_entry
from ..environments.state import State
from ..errors import InputError
from .checks import Check, pointers

_SECONDS_TO_SET_UP = 60


class ShellEnvironment(FolderEnvironment):
    """A terminal and file tools on a private copy of a folder, in a sandbox. The state is `{"files": ...}`.

    Relative paths start at the file that calls this.

    Args:
        hidden: files and folders that the agent must not see, such as answers.
        readable: further paths of this machine to show, read-only.
        unrecorded: patterns of files that are neither copied nor recorded, besides caches and version history.
        variables: environment variables for commands. The agent can read them.
        image: run commands in this Podman or Docker image, in place of bubblewrap.
        timeout: seconds for one command.
        memory_mb: for one command.
    """

    def tests(
        self,
        command: str,
        *,
        files: Paths = (),
        covers: Iterable[str] = ("/files",),
        protect: Iterable[str] = (),
        allow: Iterable[str] = (),
        timeout: float = 300,
        name: str = "tests",
    ) -> Check:
        """A check that passes if a command exits with 0, in a fresh sandbox on a clean copy of the agent's work.

        Args:
            files: trusted tests and configuration, which the agent never sees. A path inside the workspace's folder
                goes back to its place; any other file, or folder's contents, is laid over the top.
            covers: the paths that the agent may change. A change elsewhere fails the task.
            protect: patterns of files that are put back as they began, besides the usual tests and configuration.
            allow: patterns of files that stay as the agent left them, though they would be put back.
            timeout: seconds after which the tests have failed.
        """
        if not (isinstance(command, str) and command.strip() and "\0" not in command):
            raise InputError(f"the test command must be text such as 'pytest -q', not {command!r}")
        paths = [path.resolve() for path in self._paths("files", files)]
        self.hide(paths)
        in_place: dict[Tokens, Any] = {}
        on_top: Tree = {}
        for path in paths:
            entry = self._read(path)
            if path.is_relative_to(self._folder):
                in_place[path.relative_to(self._folder).parts] = entry
            else:
                on_top = overlay(on_top, entry if is_folder(entry) else {path.name: entry})
        protect, allow = patterns("protect", protect), patterns("allow", allow)
        protection = Protection(protect, allow)
        open_workspace = functools.partial(self.workspace, timeout=seconds(timeout))

        def run_tests(start: State, final: State) -> bool:
            work, undone = protection.restore(start.get(("files",)), final.get(("files",)))
            for place, entry in in_place.items():
                work = with_entry(work, place, entry)
            if failure := failure_of(command, overlay(work, on_top), open_workspace):
                why, output = failure
                aside = f", without the agent's changes to {shorten(', '.join(undone), 200)}" if undone else ""
                raise AssertionError(f"{shorten(command)} [{why}]{aside}\n{output}".rstrip())
            return True

        trusted = digest([sorted(in_place.items()), on_top])
        identity = {"command": command, "files": trusted, "protect": protect, "allow": allow, "timeout": timeout}
        return Check(name, run_tests, pointers(covers), (), identity, timeout + _SECONDS_TO_SET_UP, decides=True)
