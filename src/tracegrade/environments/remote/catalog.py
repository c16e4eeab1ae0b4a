"""Choosing among a server's tools, and checking their arguments."""

import fnmatch
import re
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from ..._util.values import digest, shorten
from ...errors import InfrastructureError, InputError
from ...trace import ToolInfo, ToolKind
from ..tools import Tool, _argument_names

ToolOptions = Mapping[str, Mapping[str, Any]]

_LONGEST_NAME = 64


class RemoteTool(NamedTuple):
    """A tool as its server describes it."""

    name: str
    description: str
    schema: dict[str, Any]
    kind: ToolKind | None
    check: Callable[[dict[str, Any]], object] | None = None  # raises ValueError for what the schema lets through


def tool_names(originals: Iterable[str]) -> list[str]:
    """Distinct names that every model provider accepts."""
    originals, names = list(originals), dict[str, None]()
    taken = set(originals)
    for original in originals:
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", original) or "tool"
        if len(name) > _LONGEST_NAME or name in names or (name != original and name in taken):
            name = f"{name[: _LONGEST_NAME - 7]}_{digest(original)[:6]}"
        if name in names:
            raise InputError(f"several tools are named {original}")
        names[name] = None
    return list(names)


def chosen(names: Collection[str], include: Iterable[str] | None, exclude: Iterable[str]) -> list[str]:
    kept = set(names) if include is None else _matching("include", include, names)
    kept -= _matching("exclude", exclude, names)
    if not kept:
        raise InputError("include and exclude leave no tool" if names else "the server offers no tool")
    return [name for name in names if name in kept]


def _matching(option: str, patterns: Iterable[str], names: Collection[str]) -> set[str]:
    found = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        # A mistyped exclusion would hand the agent the very tool that was to be hidden.
        if not (matches := {name for name in names if fnmatch.fnmatchcase(name, str(pattern))}):
            raise _unknown(option, pattern, names)
        found |= matches
    return found


def _unknown(option: str, name: str, names: Collection[str]) -> InputError:
    return InputError(f"{option} names no tool with {name!r}; there are: {shorten(', '.join(names), 400)}")


def tools_from(remote_tools: Iterable[RemoteTool], options: ToolOptions | None) -> dict[str, Tool]:
    by_name, options = {remote.name: remote for remote in remote_tools}, options or {}
    if not (isinstance(options, Mapping) and all(isinstance(each, Mapping) for each in options.values())):
        raise InputError("tool_options is written {'add_note': {'kind': 'write', 'free_text': ['note']}}")
    for name in options.keys() - by_name.keys():
        raise _unknown("tool_options", name, by_name)
    return {name: _tool(remote, options.get(name, {})) for name, remote in by_name.items()}


def _tool(remote: RemoteTool, options: Mapping[str, Any]) -> Tool:
    import jsonschema_rs

    name, schema = remote.name, {"type": "object", "properties": {}, **remote.schema}
    for option in options.keys() - {"kind", "free_text", "unordered"}:
        raise InputError(f"tool {name}: there is no option {option!r}; there are: kind, free_text, unordered")
    if (kind := options.get("kind", remote.kind)) not in (None, *typing.get_args(ToolKind)):
        raise InputError(f"tool {name}: kind must be 'read', 'write' or 'generic', not {kind!r}")
    try:
        validator = jsonschema_rs.validator_for(schema, validate_formats=False, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        problem = shorten(str(error).partition("\n")[0], 300)
        raise InputError(f"tool {name}: its schema cannot be used: {problem}. Fix it, or exclude the tool") from None

    def bind(arguments: dict[str, Any]) -> dict[str, Any]:
        found = list(validator.iter_errors(arguments))
        cut_off = jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded
        if violations := [_describe(each) for each in found if not isinstance(each.kind, cut_off)]:
            raise ValueError("; ".join(violations[:5]))
        if found:
            raise InfrastructureError("a pattern in the tool's schema backtracks too much, and was cut off")
        if remote.check:
            remote.check(arguments)
        return arguments

    free_text, unordered = (_argument_names(name, options.get(key, ()), schema) for key in ("free_text", "unordered"))
    info = ToolInfo(kind, free_text, unordered)
    defaults = {
        key: entry["default"]
        for key, entry in schema["properties"].items()
        if isinstance(entry, dict) and "default" in entry
    }
    return Tool(name, remote.description.strip(), schema, info, bind, _on_the_server, defaults)


def _on_the_server() -> None:
    """A placeholder for `Tool.function`, since the code runs on the server."""


def _describe(violation: Any) -> str:
    place, message = ".".join(map(str, violation.instance_path)), shorten(violation.message, 200)
    return f"{place}: {message}" if place else message
