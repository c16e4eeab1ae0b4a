"""The loosely typed values that ATIF and ATOF both carry: content, arguments, usage, tool schemas and times."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from ...trace import Usage
from ..transcript import schemas_of

_CUT_OFF = re.compile(r"<\w+ depth limit>")  # what Hermes logs in place of a deeply nested value
_MEDIA = ("image", "audio", "image_url", "input_image", "input_audio")


def at(value: Any, *path: str | int) -> Any:
    """The value at a path in free-form JSON, or None."""
    for key in path:
        if isinstance(key, int):
            value = value[key] if isinstance(value, list) and -len(value) <= key < len(value) else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def listed(value: Any) -> list[Any]:
    """The value if it is a list, or else an empty list."""
    return value if isinstance(value, list) else []


def first_text(*values: Any) -> str:
    """The first value that is a non-empty string, or else an empty string."""
    return next((value for value in values if value and isinstance(value, str)), "")


def text_of(content: Any) -> str:
    """Text, a list of parts or any other JSON, as text. An image or a sound is named, and never opened.

    Fewer things count as parts than in a chat log, since a tool's own output may be a list of `{"type": "file"}`.
    """
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(_is_part(part) for part in content):
        return "\n".join(f"[{part['type']}]" if part["type"] in _MEDIA else part["text"] for part in content)
    return json.dumps(content, ensure_ascii=False)


def _is_part(part: Any) -> bool:
    kind = at(part, "type")
    return kind in _MEDIA or (kind in ("text", "input_text", "output_text") and isinstance(part.get("text"), str))


def count(*values: Any) -> int | None:
    """The first value that is a plausible count."""
    return next((value for value in values if type(value) is int and 0 <= value <= 10**12), None)


def usage_of(prompt: int | None, completion: int | None, cached: int | None, cost: float | None, more: Any) -> Usage:
    """Disjoint buckets from totals that include them; `more` may break out cache writes and reasoning.

    A model call is never free of tokens, so zero means not reported, and a cost of zero means unpriced.
    """
    if not (prompt or completion):
        return Usage(cost=cost or None)
    written = count(at(more, "cache_creation_input_tokens"), at(more, "cache_write_tokens"))
    for_an_hour = min(count(at(more, "cache_creation", "ephemeral_1h_input_tokens")) or 0, written or 0)
    reasoning = count(
        at(more, "reasoning_tokens"),
        at(more, "reasoning_output_tokens"),
        at(more, "completion_tokens_details", "reasoning_tokens"),
        at(more, "output_tokens_details", "reasoning_tokens"),
    )
    if prompt is not None and (cached or 0) + (written or 0) <= prompt:  # otherwise the producer left them out
        prompt -= (cached or 0) + (written or 0)
    if completion is not None and (reasoning or 0) <= completion:
        completion -= reasoning or 0
    return Usage(
        prompt, completion, cached, written and written - for_an_hour, for_an_hour or None, reasoning, cost or None
    )


def merged_schemas(definitions: Iterable[Any]) -> list[dict[str, Any]]:
    """Each named tool once. A tool that is defined in two ways is left without parameters."""
    tools: dict[str, dict[str, Any]] = {}
    named = (each for each in definitions if first_text(at(at(each, "function") or each, "name")))
    for schema in schemas_of(named):
        function = schema["function"]
        name, parameters = function["name"], _without_cut_values(function.get("parameters"))
        tool = function | {"description": first_text(function.get("description")), "parameters": parameters}
        if tools.setdefault(name, tool)["parameters"] != parameters or not isinstance(parameters, dict):
            tools[name]["parameters"] = {"type": "object"}
    return [{"type": "function", "function": tool} for tool in tools.values()]


def _without_cut_values(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {key: _without_cut_values(value) for key, value in schema.items() if not _is_cut(value)}
    return list(map(_without_cut_values, schema)) if isinstance(schema, list) else schema


def _is_cut(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_cut, value))
    return isinstance(value, str) and bool(_CUT_OFF.fullmatch(value))


def unix_time(text: str | None) -> float | None:
    """ISO 8601, in UTC unless it says otherwise. None if it is not a time."""
    try:
        moment = datetime.fromisoformat((text or "").upper())
        time = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
        datetime.fromtimestamp(time, UTC)  # as an export will; the end of the year 9999 rounds into the next
    except (ValueError, OverflowError):
        return None
    return time
