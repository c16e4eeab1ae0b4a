"""A task's files, read into trees."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._util.files import read_text
from ..._util.values import Tokens
from ...environments.shell.disk import Scan
from ...environments.shell.tree import Tree, file_entry, is_folder, matching
from ...errors import InputError

MAX_PATH_DEPTH = 50  # of a path that a task names; a state nests only so far

_IS_LITTER = matching(["__pycache__", ".DS_Store"])


def read_entry(path: Path) -> Any:
    """Raises Unrecordable for more than a state can hold."""
    try:
        return Scan(_IS_LITTER).entry(path)
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror}") from None


def read_with_script(script: Path) -> Tree:
    """The script's folder, with the script ready to run even if it was saved on Windows."""
    files: Tree = read_entry(script.parent.resolve())
    data = script.read_bytes()
    first_line = data.partition(b"\n")[0]
    if not first_line.isascii() or first_line.endswith(b"\r"):  # any other script keeps its bytes
        data = read_text(script).encode()
    return files | {script.name: file_entry(data, 0o755)}


def leaves(entry: Any, at: Tokens = ()) -> Iterator[tuple[Tokens, Any]]:
    """Files, links and empty folders."""
    if is_folder(entry) and entry:
        for name, inner in entry.items():
            yield from leaves(inner, (*at, name))
    else:
        yield at, entry


def text_of(entry: Any) -> str:
    """Empty for anything but a text file."""
    if isinstance(entry, str):
        return entry
    return "" if entry is None or is_folder(entry) else str(entry.get("text", ""))


def entry_at(files: Tree, path: Tokens) -> Any:
    entry: Any = files
    for name in path:
        entry = entry.get(name) if is_folder(entry) else None
    return entry


def names_in(path: str) -> Tokens:
    return tuple(name for name in path.split("/") if name)
