"""Pieces of a reply that every protocol has: calls and text."""

import json
from typing import Any

from .._util.json_text import parse_json
from ..trace import Call


def read_call(name: Any, given: Any, call_id: Any) -> Call:
    """The arguments may be given as JSON text or as a value."""
    text = given if isinstance(given, str) else "" if given is None else json.dumps(given, ensure_ascii=False)
    arguments = read_arguments(text)
    return Call(
        tool=as_text(name),
        arguments=arguments or {},
        id=as_text(call_id),
        raw_arguments=text if arguments is None else None,
    )


def read_arguments(text: str) -> dict[str, Any] | None:
    if not text.strip():
        return {}
    try:
        arguments = parse_json(text, strict=True)
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def join_paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
