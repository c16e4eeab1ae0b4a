"""What a trace shows about its tools: their schemas, whether they write, and whether a reply is an error."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Any

import jsonschema_rs

from .._util.patterns import PatternTimeout
from .._util.values import shorten
from ..trace import Call, ToolKind

_READS = "get list search find read lookup look fetch retrieve view show describe count grep glob ls"
_WRITES = """create update delete remove cancel refund book send write edit modify set add insert post put patch submit
    transfer pay charge issue exchange return save move rename replace schedule reserve upload publish close assign"""
_VERBS: dict[str, ToolKind] = {**dict.fromkeys(_READS.split(), "read"), **dict.fromkeys(_WRITES.split(), "write")}
_ERROR = re.compile(
    r"\s*(error\s*[:!-]|error (executing|calling|invoking)\b|<tool_use_error>"
    r"|an error occurred while (running|parsing))",
    re.IGNORECASE,
)


class ToolSchemas:
    """The tool schemas that were sent to the model."""

    def __init__(self, schemas: Sequence[dict[str, Any]]) -> None:
        self._tools: dict[str, list[dict[str, Any]]] = {}
        for schema in schemas:
            tool = {**schema, **schema["function"]} if isinstance(schema.get("function"), dict) else schema
            if isinstance(tool.get("name"), str):
                self._tools.setdefault(tool["name"], []).append(tool)

    @property
    def names(self) -> list[str]:
        return list(self._tools)

    def lacks(self, tool: str) -> bool:
        """Whether schemas were recorded, and none has this name."""
        return bool(self._tools) and tool not in self._tools

    def violation(self, call: Call) -> str | None:
        """How the call breaks its schema, if it does. It need fit only one version of a tool. Raises PatternTimeout."""
        found = [_violation(tool.get("parameters"), call.arguments) for tool in self._tools.get(call.tool, ())]
        return found[0] if found and all(found) else None

    def hinted_kind(self, tool: str) -> ToolKind | None:
        """Read or write, as the tool's MCP annotations say."""
        for hints in (each.get("annotations") for each in self._tools.get(tool, ())):
            if isinstance(hints, dict) and hints.get("readOnlyHint") is True:
                return "read"
            if isinstance(hints, dict) and (hints.get("readOnlyHint") is False or hints.get("destructiveHint") is True):
                return "write"
        return None


def _violation(schema: Any, arguments: dict[str, Any]) -> str | None:
    validator = _validator(json.dumps(schema)) if isinstance(schema, dict) else None
    try:
        error = next(iter(validator.iter_errors(arguments)), None) if validator else None
    except ValueError:  # a value that the validator cannot hold
        return None
    if error is None:
        return None
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded):
        raise PatternTimeout("a pattern in its schema was cut off, because it backtracks too much")
    place = "/".join(map(str, error.instance_path))
    return shorten(f"{place}: {error.message}" if place else error.message, 200)


@functools.lru_cache(maxsize=512)
def _validator(schema: str) -> Any:
    """None for a schema that is broken or refers to another document: neither is the agent's fault."""
    try:
        return jsonschema_rs.validator_for(json.loads(schema), offline=True, validate_formats=False)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


@functools.lru_cache(maxsize=1024)
def guessed_kind(name: str) -> ToolKind | None:
    """Guess read or write from the first verb of a tool's name. None if it joins two, as get_or_create does."""
    words = words_of(name.rsplit("__", 1)[-1])
    kinds = [_VERBS[word] for word in words if word in _VERBS]
    if not kinds or {"and", "or"} & set(words) or (words[0] not in _VERBS and len(set(kinds)) > 1):
        return None
    # In check_refund_status or return_policy, the word is no verb.
    if kinds[0] == "write" and {"check", "status", "policy", "calculate", "history", "details", "info"} & set(
        words[:1] + words[-1:]
    ):
        return "write" if words[0] in ("update", "set", "modify", "edit", "delete", "create") else None
    return kinds[0]


def reports_error(reply: str) -> bool:
    """Whether a reply says in its own words that the call failed. Most formats have no field for that."""
    if not reply.lstrip().startswith("{"):
        return bool(_ERROR.match(reply))
    try:
        fields = json.loads(reply)
    except (ValueError, RecursionError):
        return False
    if "id" in fields:  # a record of something that failed, such as a job, and not a failure to fetch it
        return False
    denied = any(fields.get(name) is False for name in ("success", "ok"))
    return denied or bool(fields.get("error") or fields.get("isError")) or fields.get("status") == "error"
