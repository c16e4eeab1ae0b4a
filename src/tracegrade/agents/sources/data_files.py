"""Finds the prompts, settings and scripts that code names."""

import ast
import contextlib
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from .code import assignments, last_name

_TEMPLATES = (".j2", ".jinja", ".jinja2", ".tmpl", ".tpl", ".mustache", ".hbs", ".yaml", ".yml", ".toml")
_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts", ".sh", ".rb", ".php", ".go", ".lua", ".pl")
_TEXTS = (".md", ".txt", ".rst", ".prompt", ".prompty", ".json", ".xml", ".html", ".ini", ".cfg")
MAY_NAME_FILES = (*_TEMPLATES, *_SCRIPTS)
_SUFFIXES = (*MAY_NAME_FILES, *_TEXTS, ".py")

_LISTING = "<every file of a folder>"
_MAX_MATCHES = 1000  # of one pattern
_HOLE = re.compile(r"\$?\{[^{}]*\}|%s")
_OUTPUT = re.compile(r"(^|[\W_])(logs?|cache|out|output)\.\w+$", re.I)
_MODULE = re.compile(r"""["'](\.\.?/[\w./-]+)["']""")  # as JavaScript imports one


def names_in_code(statements: Iterable[ast.AST]) -> set[str]:
    """The texts that could be paths, with `*` for what is filled in later. Files that the code writes are left out."""
    texts: set[str] = set()
    written: list[ast.AST] = []
    values = defaultdict(list)
    for statement in statements:
        texts.update(_texts(statement))
        for name, value in assignments(statement):
            values[name].append(value)
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            texts.update([_LISTING] if last_name(call.func) in ("iterdir", "listdir", "scandir") else ())
            written += [call] if _writes(call) else []
    while written:
        target = written.pop()
        if isinstance(target, ast.Call) and last_name(target.func).startswith("write_"):
            target = target.func  # its argument is the content
        texts -= {text for text in _texts(target) if text.endswith(_SUFFIXES)}
        written += [value for node in ast.walk(target) for value in values.pop(last_name(node), ())]
    return texts


def names_in_text(text: str) -> set[str]:
    """For a template, or a script in another language."""
    kept = re.sub(r">>?\s*\S+\.\w+|(?:write|append)File\w*\([^,]*", " ", text)
    modules = {re.sub(r"\.m?js$", "", name) for name in _MODULE.findall(kept)}
    names = {name + ending + suffix for name in modules for ending in ("", "/index") for suffix in _SCRIPTS}
    words = set(re.findall(r"[\w./-]+", kept))
    return (
        names | {word for word in words if word.endswith(_SUFFIXES)} | set(re.findall(r"""["']([\w./-]+)["']""", kept))
    )


def files_named(names: Iterable[str], folders: Iterable[Path]) -> Iterator[Path]:
    """A name is looked for in the folders, and in those below them that other names lead to."""
    names = {name for name in names if 0 < len(name) < 250 and name.isprintable()}
    words = {name.strip("/") for name in names if " " not in name and ".." not in name} - {"", "."}
    given = places = set(folders)
    named = {Path(name) for name in names if name.startswith("/") and is_project_folder(Path(name))} - given
    for _ in range(3):
        places = {place / word for place in places for word in words if os.path.isdir(place / word)}  # noqa: PTH112
        named |= places
    for name in names:
        pattern = "*" if name == _LISTING else f"*{name}" if name in _SUFFIXES else name.removeprefix("*/").lstrip("/")
        folder, _, last = pattern.rpartition("/")
        if "*" not in pattern:
            found = (
                [place / each for place in given | named for each in {name, pattern}]
                if name.endswith(_SUFFIXES)
                else []
            )
            yield from (file.resolve() for file in found if _is_input(file))
        elif (last.endswith(_SUFFIXES) or name == _LISTING or (folder and last == "*")) and not folder.startswith("*"):
            found = _matches(pattern, filter(is_project_folder, given | named))
            # Where the code names some of them, or their folder, the others are not its own.
            chosen = [file for file in found if file.stem in words]
            yield from chosen or (_matches(pattern, named) if pattern.startswith("*") else found)


def is_project_folder(folder: Path) -> bool:
    """Whether it could be one project's folder, as /tmp, /etc and the home folder cannot."""
    is_shared = len(folder.parts) < 3 or str(folder) in (os.path.expanduser("~"), tempfile.gettempdir())  # noqa: PTH111
    return folder == Path.cwd() or (not is_shared and os.path.isdir(folder))  # noqa: PTH112


def _matches(pattern: str, places: Iterable[Path]) -> list[Path]:
    found: list[Path] = []
    for place in places:
        with contextlib.suppress(OSError, ValueError):
            found += filter(_is_input, islice(place.glob(pattern), _MAX_MATCHES))
    return [file.resolve() for file in found if file.suffix != ".py"]


def _is_input(file: Path) -> bool:
    return file.suffix in _SUFFIXES and not _OUTPUT.search(file.name) and os.path.isfile(file)  # noqa: PTH113


def _texts(tree: ast.AST) -> Iterator[str]:
    match tree:
        case ast.Constant(str(text)):
            yield _HOLE.sub("*", text)
        case ast.JoinedStr(values=parts):
            yield re.sub(
                r"\*+", "*", "".join(str(getattr(part, "value", "")) if _is_text(part) else "*" for part in parts)
            )
            yield from (text for part in parts if not _is_text(part) for text in _texts(part))
        case _:
            for child in ast.iter_child_nodes(tree):
                yield from _texts(child)


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant)


def _writes(call: ast.Call) -> bool:
    name = last_name(call.func)
    if name == "open":
        given = [*call.args, *(each.value for each in call.keywords)]
        return any(
            isinstance(each, ast.Constant) and re.fullmatch(r"([wax]|r\+)[bt+]*", str(each.value)) for each in given
        )
    return name in ("write_text", "write_bytes", "touch", "unlink", "basicConfig") or name.endswith("FileHandler")
