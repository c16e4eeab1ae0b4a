"""Files as JSON. A folder is a dict and an ordinary text file is its text.

Anything else is a dict with the key "/", which no file can be named.
"""

import base64
import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..._util.values import Tokens, brief, split_pointer
from ..base import NOT_STORED

Tree = dict[str, Any]
PathTest = Callable[[Tokens], bool]

PLAIN_MODE = 0o644
MAX_FILE_BYTES = 10_000_000
MAX_TOTAL_BYTES = 100_000_000
MAX_ENTRIES = 20_000
MAX_DEPTH = 40
MAX_PATH_BYTES = 800


def is_folder(entry: Any) -> bool:
    return isinstance(entry, dict) and "/" not in entry


def is_link(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.get("/") == "symlink"


def link_entry(target: str) -> Tree:
    return {"/": "symlink", "target": target}


def file_entry(data: bytes, mode: int) -> Any:
    text = as_text(data)
    if text is not None and mode == PLAIN_MODE:
        return text
    content = {"base64": base64.b64encode(data).decode()} if text is None else {"text": text}
    return {"/": "file", "mode": f"{mode:03o}", **content}


def content_of(entry: Any) -> tuple[bytes, int]:
    """A file's bytes and mode."""
    if isinstance(entry, str):
        return entry.encode(), PLAIN_MODE
    data = entry["text"].encode() if "text" in entry else base64.b64decode(entry["base64"], validate=True)
    return data, int(entry.get("mode", "644"), 8) & 0o777


def without_contents(entry: Any) -> Any:
    """Names, modes and sizes. A trace holds what the agent read, and each file that it changed."""
    if isinstance(entry, str):
        return f"{NOT_STORED}{len(entry):,} characters]"
    if is_folder(entry):
        return {name: without_contents(each) for name, each in entry.items()}
    return {name: without_contents(each) if name in ("text", "base64") else each for name, each in entry.items()}


def as_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def matching(patterns: Iterable[str]) -> PathTest:
    """A pattern with a slash is matched against the whole path, and one without against the last name."""
    patterns = [pattern.rstrip("/") for pattern in patterns]
    names, paths = (
        re.compile("|".join(fnmatch.translate(each.lstrip("/")) for each in patterns if ("/" in each) == whole) or "$.")
        for whole in (False, True)
    )
    return lambda path: bool(names.match(path[-1]) or paths.match("/".join(path)))


def with_entry(tree: Tree, path: Tokens, entry: Any) -> Tree:
    """A copy with this entry, and the folders above it. None removes."""
    if path[1:]:
        below = tree.get(path[0])
        entry = with_entry(below if below and is_folder(below) else {}, path[1:], entry)
    return {name: each for name, each in {**tree, path[0]: entry}.items() if each is not None}


def overlay(under: Tree, over: Tree) -> Tree:
    return under | {
        name: overlay(under[name], entry) if is_folder(entry) and is_folder(under.get(name)) else entry
        for name, entry in over.items()
    }


def overridden(tree: Tree, overrides: Mapping[str, Any], is_unrecorded: PathTest) -> Tree:
    """With a task's own files. Raises ValueError."""
    for key, value in overrides.items():
        root, *path = split_pointer(key) if str(key).startswith("/") else (key,)
        if root != "files" or not (path or (isinstance(value, dict) and is_folder(value))):
            raise ValueError(f"a workspace holds only files, as in {{'files': {{'a.txt': 'text'}}}}; got {key!r}")
        tree = _with_given(tree, tuple(path), value, is_unrecorded)
    return tree


def _with_given(tree: Tree, path: Tokens, value: Any, is_unrecorded: PathTest) -> Tree:
    shown = "/".join(path)
    if len(path) > MAX_DEPTH or not all(_is_name(name) for name in path):
        raise ValueError(f"{shown!r} is not a path inside the workspace")
    if any(is_unrecorded(path[: end + 1]) for end in range(len(path))):
        raise ValueError(f"{shown} is among the paths that are not recorded")
    if is_folder(value) and (value or not path):
        for name, inner in value.items():
            tree = _with_given(tree, (*path, *str(name).split("/")), inner, is_unrecorded)
        return tree
    try:
        if is_link(value):
            value = link_entry(value["target"].encode().decode())
        elif isinstance(value, bytes):
            value = file_entry(value, PLAIN_MODE)
        elif value not in (None, {}):
            value = file_entry(*content_of(value))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ValueError(f"{shown} must be text, bytes, a dict of files or None, not {brief(value)}") from None
    return with_entry(tree, path, value)


def _is_name(name: str) -> bool:
    return name not in ("", ".", "..") and not {"/", "\0"} & set(name) and len(name.encode()) < 256
