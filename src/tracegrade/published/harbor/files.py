"""A task's files as trees, and the shell commands that write its solution into a sandbox."""

import base64
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..._util.files import read_text
from ..._util.values import Tokens
from ...environments.shell.disk import Scan
from ...environments.shell.tree import PLAIN_MODE, Tree, as_text, content_of, file_entry, is_folder, is_link, matching
from ...errors import InputError

MAX_PATH_DEPTH = 50  # of a path that a task names; a state nests only so far

_IS_LITTER = matching(["__pycache__", ".DS_Store"])

_PIECE_BYTES = 15_000  # quoting can make text five times as long
_COMMAND_BYTES = 90_000


def read_entry(path: Path) -> Any:
    """Read a file or a folder into a tree. Raises Unrecordable if it is too large for a state."""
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
    """Every file, link and empty folder in a tree, with its path."""
    if is_folder(entry) and entry:
        for name, inner in entry.items():
            yield from leaves(inner, (*at, name))
    else:
        yield at, entry


def text_of(entry: Any) -> str:
    """A text file's text. Empty for any other entry."""
    if isinstance(entry, str):
        return entry
    return "" if entry is None or is_folder(entry) else str(entry.get("text", ""))


def entry_at(files: Tree, path: Tokens) -> Any:
    """The entry at a path, or None."""
    entry: Any = files
    for name in path:
        entry = entry.get(name) if is_folder(entry) else None
    return entry


def names_in(path: str) -> Tokens:
    """The parts of a path."""
    return tuple(name for name in path.split("/") if name)


def solution_commands(files: Tree, variables: Mapping[str, str]) -> list[str]:
    """Commands that write the solution's files, run solve.sh and remove them. Only large files need more than one."""
    settings = [f"{name}={value}" for name, value in {"DEBIAN_FRONTEND": "noninteractive", **variables}.items()]
    # Started by bash, which runs a script that has no #! line itself, as upstream's does.
    run = f"({shlex.join(['export', *settings])}; /solution/solve.sh); status=$?"
    commands = [""]
    for line in (*_copying(files), f"{run}; rm -rf /solution 2>/dev/null; exit $status"):
        if len(f"{commands[-1]}{line}".encode()) > _COMMAND_BYTES:
            commands.append("")
        commands[-1] += f"{line}\n"
    return commands


def _copying(files: Tree) -> Iterator[str]:
    folders = {"/".join(at if is_folder(entry) else at[:-1]) for at, entry in leaves(files, ("/solution",))}
    yield from (shlex.join(["mkdir", "-p", folder]) for folder in sorted(folders))
    for at, entry in leaves(files, ("/solution",)):
        path = shlex.quote("/".join(at))
        if is_link(entry):
            yield f"ln -sfn -- {shlex.quote(entry['target'])} {path}"
        elif not is_folder(entry):
            data, mode = content_of(entry)
            for start in range(0, len(data) or 1, _PIECE_BYTES):
                yield f"{_printing(data[start : start + _PIECE_BYTES])} {'>>' if start else '>'} {path}"
            if mode != PLAIN_MODE:
                yield f"chmod {mode:o} {path}"


def _printing(data: bytes) -> str:
    text = as_text(data)
    return f"echo {base64.b64encode(data).decode()} | base64 -d" if text is None else f"printf %s {shlex.quote(text)}"
