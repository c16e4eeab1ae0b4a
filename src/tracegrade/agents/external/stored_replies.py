"""What identifies a request at the proxy, and its reply in the form that a run stores for reuse."""

import re
from collections.abc import Mapping
from typing import Any

from ..._util.json_text import encode
from ...models.streams import is_stream
from .events import Json, write_stream
from .upstream import Delivery

# These label a request for billing, logs or the prompt cache, and often hold a session's id. No model sees them.
_LABELS = ("user", "safety_identifier", "prompt_cache_key", "metadata")
_SEEN_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_USES_SERVER_STATE = ("conversation", "container", "mcp_servers", "web_search_options", "background")
_OWN_TOOL = re.compile(r"None|function|custom|namespace|(local_)?shell|apply_patch|(bash|text_editor|memory)_\d+")
_ECHOED = ("instructions", "tools", "text")  # a response repeats these from its request
_STREAM_LOSES = ("logprobs", "audio")


def request_text(server: object, path: str, headers: Mapping[str, str], asked: Json) -> bytes:
    """All that can change the reply."""
    fields = sorted(each for each in asked.items() if each[0] not in _LABELS)
    return encode([server, path, [headers.get(name) for name in _SEEN_HEADERS], fields])


def is_self_contained(path: str, asked: Json) -> bool:
    """Whether the reply depends on the request alone, and can be stored. The provider's own tools must really run."""
    tools, prompt = asked.get("tools"), asked.get("prompt")
    kinds = [tool.get("type") for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
    return not (
        path == "embeddings"  # which would be most of the run file
        or any(asked.get(name) not in (None, False, []) for name in _USES_SERVER_STATE)
        or not all(_OWN_TOOL.fullmatch(str(kind)) for kind in kinds)
        or (isinstance(prompt, dict) and not prompt.get("version"))
        or (asked.get("stream") and any(map(asked.get, _STREAM_LOSES)))
    )


def refers_to_items(asked: Json) -> bool:
    """Whether it names parts of earlier replies that the server keeps, in place of repeating them."""
    items = asked["input"] if isinstance(asked.get("input"), list) else []
    return any(isinstance(item, dict) and item.get("type") == "item_reference" for item in items)


def stored_reply(asked: Json, delivery: Delivery, reply: Json) -> Json:
    """`reply` is the delivery's body, decoded or assembled from its stream."""
    echoed = [name for name in _ECHOED if name in asked and name in reply and "output" in reply]
    stored = {
        "body": {name: value for name, value in reply.items() if name not in echoed},
        "echoed": echoed,
        "stream": not reply.get("error") and is_stream(delivery.body),
        "status": delivery.status != 200 and delivery.status,
    }
    return {name: value for name, value in stored.items() if value}


def redelivered(path: str, asked: Json, stored: Json) -> Delivery:
    reply: Any = stored["body"] | {name: asked[name] for name in stored.get("echoed", ())}
    if stored.get("stream"):
        options = asked.get("stream_options")
        stream = write_stream(
            path, reply, include_usage=isinstance(options, dict) and options.get("include_usage") is True
        )
        return Delivery(200, {"content-type": "text/event-stream"}, stream)
    return Delivery(stored.get("status", 200), {"content-type": "application/json"}, encode(reply))
