"""Signs in a tool's reply that a command failed. Agents' tools often report that as a successful call."""

import contextlib
import re
from typing import Any

from ..._util.json_text import parse_json

_EDGE = 4  # lines at each end of a reply; further in, an exit code is more likely part of a file that was printed
_NAME = r"(?:exit|return)[ _-]?(?:code|status)"
_KEY = re.compile(_NAME, re.IGNORECASE)
_TAG = re.compile(rf"^<{_NAME}>(-?\d{{1,10}})</", re.IGNORECASE | re.MULTILINE)
_LINE = re.compile(
    rf"[\[(<]?(?:error: )?(?:(?:the )?(?:command|process) (?:\w+ with )?)?"
    rf"(?:{_NAME}|exited with (?:code|status)):? (-?\d{{1,10}})\b(?![,;])",
    re.IGNORECASE,
)
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):", re.MULTILINE)


def command_failure(reply: str) -> str | None:
    """Such as "exit 2". A reply that gives no exit code is "traceback" if it holds one."""
    fields = _fields(reply)
    codes = [value for name, value in fields if _KEY.fullmatch(name) and type(value) is int]
    texts = [value for _, value in fields if isinstance(value, str)] if fields else [reply]
    for text in texts:
        lines = text.strip().splitlines()
        found = [_TAG.search(text), *map(_LINE.match, lines[:_EDGE] + lines[-_EDGE:])]
        codes += [int(each[1]) for each in found if each]
    if codes:
        return f"exit {codes[0]}" if codes[0] else None
    return "traceback" if any(map(_TRACEBACK.search, texts)) else None


def _fields(reply: str) -> list[tuple[str, Any]]:
    """Those of a JSON object, and of its metadata."""
    with contextlib.suppress(ValueError):
        if reply.startswith("{"):
            document = parse_json(reply)
            metadata = document.get("metadata")
            return [*document.items(), *(metadata.items() if isinstance(metadata, dict) else ())]
    return []
