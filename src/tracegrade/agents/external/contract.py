"""The protocol of external agents: the request for each turn, and the answer."""

from dataclasses import dataclass
from typing import Any

from ..._util.json_text import decode
from ..._util.values import brief

MAX_REPLY_BYTES = 4 * 2**20

_USAGE_FIELDS = (
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens"),
    *("model", "cost"),
)

Request = dict[str, Any]


@dataclass(frozen=True)
class AgentReply:
    """An agent's reply to the user, and the usage that it reports."""

    reply: str
    usage: dict[str, Any] | None = None  # the arguments of `Conversation.report_usage`


class AgentFailed(Exception):
    """The agent's own fault. `detail` is its own words, which may hold secrets."""

    def __init__(self, summary: str, detail: str = "") -> None:
        self.summary, self.detail = summary, detail


class AgentOutage(AgentFailed):
    """The agent could not be asked, or says that something it depends on is down."""


def read_answer(output: bytes, *, is_json: bool = False) -> AgentReply:
    """Unless it is declared JSON, whatever is not an object with a `reply` is the reply itself. Raises ValueError."""
    value = decode(output)
    if is_json and isinstance(value, str):
        return AgentReply(value)
    if not (isinstance(value, dict) and "reply" in value):
        if is_json:
            raise ValueError('it is not a JSON object with a "reply"')
        try:
            return AgentReply(output.decode("utf-8-sig").strip())
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text") from None
    reply, usage = value["reply"], value.get("usage")
    if not isinstance(reply, str | None):
        raise ValueError('"reply" must be text')
    if usage is not None:
        if not isinstance(usage, dict):
            raise ValueError('"usage" must be an object')
        usage.pop("total_tokens", None)
        # A field that was passed over could be cached tokens, and the cost would be wrong.
        if unknown := [name for name in usage if name not in _USAGE_FIELDS]:
            raise ValueError(f'"usage" has no field {brief(unknown[0])}; it has {", ".join(_USAGE_FIELDS)}')
        if not isinstance(usage.get("model"), str | None):
            raise ValueError('"model" must be text')
    return AgentReply(reply or "", usage)


def last_said(request: Request, role: str) -> str:
    """The text of the request's last message with this role, or an empty string."""
    return next((str(each["content"]) for each in reversed(request["messages"]) if each["role"] == role), "")
