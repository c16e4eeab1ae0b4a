"""Parsers for the replies that pass through the proxy, by request path."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._util.json_text import decode
from ...models import anthropic, chat, responses
from ...models.streams import Assemble, is_stream, read_stream
from ...trace import Step


class Reader(NamedTuple):
    """How to parse one protocol's reply, and how to assemble it from a stream."""

    read: Callable[[Any], tuple[Step | None, dict[str, Any]] | None]  # None for a reply with no result
    assemble: Assemble | None = None

    def whole(self, body: bytes) -> Any:
        return read_stream(body, self.assemble) if self.assemble and is_stream(body) else decode(body)


def _read_embeddings(reply: Any) -> tuple[None, dict[str, Any]] | None:
    return (None, reply) if isinstance(reply, dict) and "data" in reply else None


READERS = {
    "chat/completions": Reader(chat.read_reply, chat.assemble),
    "responses": Reader(responses.read_reply, responses.assemble),
    "messages": Reader(anthropic.read_reply, anthropic.assemble),
    "embeddings": Reader(_read_embeddings),
}
