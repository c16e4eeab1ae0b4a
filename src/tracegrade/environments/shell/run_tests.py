"""Running a task's tests on a copy of the agent's work, without its changes to the tests and their settings."""

import contextlib
import functools
import os
import pkgutil
import re
import shlex
import site
import stat
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..._util.values import Tokens
from ...errors import InfrastructureError
from .sandbox import CommandResult
from .tree import Tree, is_folder, is_link, matching
from .workspace import Workspace

_TESTS = ("tests", "test", "__tests__", "test_*.py", "*_test.*", "*.test.*", "*.spec.*", "run_tests*", "runtests*")
_PYTHON = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "setup.cfg")
_PYTHON_HOOKS = ("tox.ini", "noxfile.py", "sitecustomize*", "usercustomize*", "*.dist-info", "*.egg-info")
_OTHERS = ("Makefile", "makefile", "GNUmakefile", "package.json", ".npmrc", "jest.config.*", "vitest.config.*")
_IMPORT_ROOTS = ((), ("src",))

_TAIL_LINES, _TAIL_CHARACTERS = 20, 2000
_PYTEST = re.compile(r"(?<![\w.-])pytest(?![\w./-])")
_MISSING_PROGRAM = re.compile(r"(?<![\w./+-])(\w[\w.+-]*): (?:command )?not found")
_MISSING_MODULE = re.compile(r"^(\S*python[\d.]*): No module named (\w+)$", re.MULTILINE)


class Protection:
    """Which files the agent may not change: tests, and what decides how they are run."""

    def __init__(self, protect: Sequence[str], allow: Sequence[str]) -> None:
        self._is_protected = matching([*_TESTS, *_PYTHON, *_PYTHON_HOOKS, *_OTHERS, *protect])
        self._is_allowed = matching(allow)

    def restore(self, start: Tree, final: Tree) -> tuple[Tree, list[str]]:
        """The final files with the protected ones as they began, and the paths at which that made a difference."""
        undone: list[str] = []
        return self._entry((), start, final, False, undone), undone

    def _entry(self, path: Tokens, old: Any, new: Any, is_protected: bool, undone: list[str]) -> Any:
        if old == new or (path and self._is_allowed(path)):
            return new
        if path and (self._is_protected(path) or (old is None and _shadows_a_module(path, new))):
            is_protected = True
        if is_protected and not (is_folder(new) and (old is None or is_folder(old))):
            undone.append("/".join(path))
            return old
        if not (is_folder(old) or is_folder(new)):
            return new
        before: Tree = old if is_folder(old) else {}
        after: Tree = new if is_folder(new) else {}
        entries = {
            name: self._entry((*path, name), before.get(name), after.get(name), is_protected, undone)
            for name in sorted({*before, *after})
        }
        kept = {name: entry for name, entry in entries.items() if entry is not None}
        if kept or (is_folder(new) and not is_protected):
            return kept
        return ({} if is_folder(old) else None) if is_protected else new


def _shadows_a_module(path: Tokens, entry: Any) -> bool:
    """`python -m pytest` imports from the workspace first, be it pytest itself or a module that pytest needs."""
    if path[:-1] not in _IMPORT_ROOTS:
        return False
    if is_folder(entry):
        is_module = any(name.startswith("__init__.") for name in entry)
    else:
        is_module = is_link(entry) or path[-1].endswith((".py", ".so"))
    return is_module and path[-1].partition(".")[0] in _installed_modules()


@functools.cache
def _installed_modules() -> frozenset[str]:
    installed = {module.name for module in pkgutil.iter_modules(site.getsitepackages())}
    return frozenset({*sys.stdlib_module_names, *installed, "pytest", "_pytest", "pluggy", "iniconfig"})


def failure_of(command: str, files: Tree, open_workspace: Callable[[Tree], Workspace]) -> tuple[str, str] | None:
    """Why the tests fail on these files, and the end of their output. None if they pass."""
    # The code under test can end the process with status 0, and pytest then writes no report.
    wants_report = bool(_PYTEST.search(command)) and not re.search("junit|PYTEST_ADDOPTS", command)
    report = f"{os.urandom(8).hex()}.xml"
    preamble = f"export PYTEST_ADDOPTS=\"$PYTEST_ADDOPTS --junit-xml='$TMPDIR/{report}'\"; " * wants_report
    with contextlib.closing(open_workspace(files)) as workspace:
        # Without pipefail, `pytest | tail` would always pass.
        finished = workspace.run(f"set -o pipefail; {preamble}{command}")
        if finished.status == 0:
            problem = _problem_with(workspace.temporary / report) if wants_report else None
            return (f"exit status 0, but {problem}", tail_of(finished)) if problem else None
    in_workspace = {name.removesuffix(".py") for name in files}  # a runner of the project's own, which the agent broke
    if not in_workspace & {module for _, module in _MISSING_MODULE.findall(finished.output)}:
        require_test_runner(command, finished.output, open_workspace)
    return finished.ending, tail_of(finished)


def _problem_with(report: Path) -> str | None:
    try:
        with report.open("rb") if stat.S_ISREG(report.lstat().st_mode) else contextlib.nullcontext() as file:
            head = file.read(1000) if file else b""
    except OSError:
        head = b""
    counts = {name: int(count) for name, count in re.findall(rb' (errors|failures|skipped|tests)="(\d{1,9})"', head)}
    if len(counts) < 4:
        return "pytest did not run to its end"
    if counts[b"errors"] or counts[b"failures"]:
        return "pytest reports failures"
    return "no test passed" if counts[b"tests"] <= counts[b"skipped"] else None


def require_test_runner(command: str, output: str, open_workspace: Callable[[Tree], Workspace]) -> None:
    """A missing test runner is no failure of the agent's. It is looked for in an empty workspace."""
    words = re.findall(r"[^\s;&|()]+", command)
    probes = {name: f"command -v {name}" for name in _MISSING_PROGRAM.findall(output) if name in words}
    for python, module in _MISSING_MODULE.findall(output):
        if module in words:
            probes[module] = f"{shlex.quote(python)} -c 'import {module}'"
    for name, probe in probes.items():
        with contextlib.closing(open_workspace({})) as empty:
            if empty.run(probe).status != 0:
                raise InfrastructureError(f"{name} is not installed in the sandbox")


def tail_of(finished: CommandResult) -> str:
    return "\n".join(finished.output.strip().splitlines()[-_TAIL_LINES:])[-_TAIL_CHARACTERS:]
