"""Splits a patch by file, and removes the agent's changes to the tests and to how they are run."""

import codecs
import re
import sys
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ...environments.shell.tree import matching

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_GIT_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_PLAIN_START = re.compile(r"^(?=--- .*\n\+\+\+ .*\n@@ )", re.MULTILINE)

# `test` and `testing` only at the top, since django/test and numpy/testing are the product's own code.
_TESTS = ("tests", "/test", "/testing", "__tests__", "test_*.py", "*_test.py", "*_test.go", "*.test.*", "*.spec.*")
_RUNNERS = (
    "/bin/test",
    "/bin/get_sympy.py",
    "runtests*",
    "run_tests*",
    "jest.config.*",
    "vitest.config.*",
    ".mocharc*",
)
_PYTEST = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "setup.cfg")
_HOOKS = ("pyproject.toml", "sitecustomize*", "usercustomize*", "*.dist-info", "*.egg-info")
_PATTERNS = (*_TESTS, *_RUNNERS, *_PYTEST, *_HOOKS)
_at_the_top = {tuple(pattern.split("/")[1:]) for pattern in _PATTERNS if pattern.startswith("/")}
_at_any_depth = matching(pattern for pattern in _PATTERNS if not pattern.startswith("/"))
_FRAMEWORKS = ("pytest", "_pytest", "py", "pluggy", "iniconfig")


class FileDiff(NamedTuple):
    """One file's part of a patch."""

    path: str
    old_path: str  # another only where the file is renamed
    text: str
    is_new: bool
    is_removal: bool


def sections(patch: str) -> list[FileDiff]:
    """Split a patch by file. A binary change without its bytes cannot be applied, and is left out."""
    start = _GIT_START if _GIT_START.search(patch) else _PLAIN_START
    texts = [text if text.endswith("\n") else f"{text}\n" for text in start.split(patch)[1:]]
    return [_section(text) for text in texts if not re.search(r"^Binary files .* differ$", text, re.MULTILINE)]


def by_file(patch: str) -> dict[str, str]:
    """Each changed file's part of the patch, by path."""
    files: dict[str, str] = {}
    for section in sections(patch):  # a file that becomes a link has two
        files[section.path] = files.get(section.path, "") + section.text
    return files


def joined(files: Mapping[str, str]) -> str:
    """One patch from the files' parts."""
    return "".join(files[path] for path in sorted(files))


def _section(text: str) -> FileDiff:
    head = re.split(r"^(?:@@ |GIT binary patch)", text, maxsplit=1, flags=re.MULTILINE)[0]

    def named(label: str) -> str | None:
        found = re.search(rf"^{re.escape(label)} ({_QUOTED}|[^\t\r\n]+)", head, re.MULTILINE)
        return _unquoted(found[1]) if found else None

    old, new = named("---"), named("+++")
    is_new = old == "/dev/null" or "\nnew file mode " in head
    is_removal = new == "/dev/null" or "\ndeleted file mode " in head
    both = head.partition("\n")[0].removeprefix("diff --git ")  # the same name twice, if nothing else names the file
    prefixed = (old if is_removal else new) or _unquoted(both[len(both) // 2 + 1 :])
    path = named("rename to") or named("copy to") or prefixed.partition("/")[2]
    return FileDiff(path, named("rename from") or path, text, is_new, is_removal)


def _unquoted(name: str) -> str:
    if not re.fullmatch(_QUOTED, name):
        return name
    return codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="backslashreplace")


def split_patch(
    patch: str, *, reference: str, test_files: Collection[str], installed: Collection[str]
) -> tuple[str, list[str]]:
    """Remove changes to tests and their configuration, unless the reference makes them.

    Returns the patch and the paths.
    """
    allowed = {path for each in sections(reference) for path in (each.path, each.old_path)}
    modules = {*sys.stdlib_module_names, *_FRAMEWORKS, *installed}

    def is_left_out(section: FileDiff) -> bool:
        if any(_is_nested(path, other) for path in (section.path, section.old_path) for other in test_files):
            return True
        return section.path not in allowed and (_is_protected(section.path) or _shadows(section, modules))

    verdicts = [(section, is_left_out(section)) for section in sections(patch)]
    kept = "".join(section.text for section, is_out in verdicts if not is_out)
    return kept, list(dict.fromkeys(section.path for section, is_out in verdicts if is_out))


def _is_nested(path: str, other: str) -> bool:
    return f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/")


def _is_protected(path: str) -> bool:
    parts = tuple(path.split("/"))
    return any(parts[:end] in _at_the_top or _at_any_depth(parts[:end]) for end in range(1, len(parts) + 1))


def _shadows(section: FileDiff, modules: Collection[str]) -> bool:
    """Whether it adds a module that would be imported in place of an installed one."""
    parts = section.path.split("/")
    name, *below = parts[1:] if parts[0] in ("src", "lib", "bin") and parts[1:] else parts
    if below:
        is_module = len(below) == 1 and below[0].startswith("__init__.")
    else:
        is_module = "." not in name or name.endswith((".py", ".so"))  # a link has no ending
    return section.is_new and is_module and name.partition(".")[0] in modules
