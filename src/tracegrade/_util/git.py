"""What git knows about a folder. Without git or a repository, the answer is None."""

import os
import subprocess
from collections import Counter
from pathlib import Path

_SECONDS = 30
_SET_BY_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # they would override the folder


def git(folder: Path, *arguments: str) -> str | None:
    """The command's output, or None if it fails. It never writes to the repository."""
    variables = {name: value for name, value in os.environ.items() if name not in _SET_BY_HOOKS}
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).removesuffix("\n")


def ancestors(folder: Path, commit: str) -> list[str] | None:
    """The commit and its ancestors, each before its parents, and a merge's own branch before the one it took in."""
    if not (listed := git(folder, "rev-list", "--topo-order", "--parents", "--end-of-options", commit, "--")):
        return None
    parents = {child: rest for child, *rest in map(str.split, listed.splitlines())}
    children = Counter(parent for each in parents.values() for parent in each)
    ordered, ready = [], [next(iter(parents))]
    while ready:
        ordered.append(ready.pop())
        for parent in reversed(parents[ordered[-1]]):
            children[parent] -= 1
            if not children[parent]:
                ready.append(parent)
    return ordered


def is_shallow(folder: Path) -> bool:
    return git(folder, "rev-parse", "--is-shallow-repository") == "true"
