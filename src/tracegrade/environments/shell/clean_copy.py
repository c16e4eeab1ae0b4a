"""The files that tests run on: the agent's work, without its changes to the tests and to how they are run."""

import functools
import pkgutil
import site
import sys
from collections.abc import Sequence
from typing import Any

from ..._util.values import Tokens
from .tree import Tree, is_folder, is_link, matching

_TESTS = ("tests", "test", "__tests__", "test_*.py", "*_test.*", "*.test.*", "*.spec.*", "run_tests*", "runtests*")
_PYTHON = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "setup.cfg")
_PYTHON_HOOKS = ("tox.ini", "noxfile.py", "sitecustomize*", "usercustomize*", "*.dist-info", "*.egg-info")
_OTHERS = ("Makefile", "makefile", "GNUmakefile", "package.json", ".npmrc", "jest.config.*", "vitest.config.*")
_IMPORT_ROOTS = ((), ("src",))


class Protection:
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
