"""The git commit that a run is made at, and whether the files differ from it."""

import inspect
import os
from pathlib import Path

from .._util.git import git
from ..agents.function import is_plugin_name
from ..errors import InputError, is_user_code
from ..store.folder import SUFFIXES
from ..store.run import Run
from ..suite.python_files import split_name
from .context import RunContext

_BESIDE_A_RUN = ("-wal", "-shm", "-journal", ".lock")


def revision(context: RunContext) -> tuple[str | None, bool]:
    """The commit of the agent's repository, or else the suite's, and whether its tree is dirty.

    As for `git describe --dirty`, untracked files do not count, unless they are the agent's or the suite's own.
    """
    files = _own_files(context)
    # A command or a server has no file that we know of, and is most likely in the working directory.
    folders = [file.parent for file in files] + [Path()] * (not files or context.config.agent is not None)
    for folder in folders:
        if found := git(folder, "rev-parse", "--show-toplevel", "HEAD"):
            top, _, commit = found.rpartition("\n")
            return commit, _is_dirty(Path(top), files, context.out.resolve())
    return None, False


def _own_files(context: RunContext) -> list[Path]:
    agent, source = context.config.agent, context.suite.source
    files = []
    if isinstance(agent, str) and not is_plugin_name(agent):
        files.append(split_name(agent)[0])
    elif inspect.isfunction(agent) and is_user_code(name := inspect.getfile(inspect.unwrap(agent))):
        files.append(Path(name))
    if "path" in source and "name" not in source:  # a published suite's path is that of someone else's data
        files.append(Path(source["path"]))
    return [file.resolve() for file in files if file.exists()]


def _is_dirty(top: Path, files: list[Path], out: Path) -> bool:
    status = git(top, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
    if status is None or not all(_is_run_file(top / line[3:], out) for line in status.split("\0") if line):
        return True
    inside = [str(file) for file in files if file.is_relative_to(top) and file.is_file()]
    return bool(inside and git(top, "ls-files", "--others", "--exclude-standard", "--", *inside))


def _is_run_file(path: Path, out: Path) -> bool:
    """Teams that commit their runs add, regrade and delete them."""
    for ending in _BESIDE_A_RUN:
        path = path.with_name(path.name.removesuffix(ending) or path.name)
    if path == out or path.suffix.lower() not in SUFFIXES:
        return path == out
    if not os.path.lexists(path):
        return path.parent == out.parent
    try:
        Run(path)
    except InputError:
        return False
    return True
