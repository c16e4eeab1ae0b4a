"""Server-sent events. Nothing acts on a partial reply, so a stream is read to its end first."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from .._util.json_text import decode

Assemble = Callable[[list[dict[str, Any]]], Any]

_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*(data|event|id|retry|error|):")


def is_stream(body: bytes) -> bool:
    """Judged by the body, since servers stream unasked, ignore the request to, and mislabel both."""
    return _OPENING.match(body) is not None


def read_stream(body: bytes, assemble: Assemble) -> Any:
    """The reply that the events add up to, or the first error among them. None if the stream is cut or malformed."""
    events = []
    for name, data in _events(body):
        event = decode(data)
        if not isinstance(event, dict):
            if name == b"error":
                return {"error": data.decode(errors="replace")}
            if data.startswith(b"{"):
                return None
        elif event.get("error"):
            return event
        elif name == b"error" or "error" in (event.get("type"), event.get("object")):
            return {"error": event}
        else:
            events.append(event)
    try:
        return assemble(events)
    except (LookupError, TypeError, AttributeError, ValueError):  # not the shape of this protocol's events
        return None


def lacks_last_chunks(reply: Any, body: bytes) -> bool:
    """Whether a Chat Completions stream stops without its end mark. Other protocols give no reply without theirs."""
    return "choices" in reply and not reply.get("error") and b"[DONE]" not in body[-200:]


def _events(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    name, lines = b"", []
    for line in [*body.removeprefix(b"\xef\xbb\xbf").splitlines(), b""]:
        field, _, value = line.partition(b":")
        if field in (b"event", b"error"):  # llama.cpp has put errors in a field of their own
            name = value.strip() if field == b"event" else field
        if field in (b"data", b"error"):
            lines.append(value.strip())
        elif not line:
            if lines:
                yield name, b"\n".join(lines)
            name, lines = b"", []
