"""Drives a client against the mock server, and holds every request to the official SDK's types."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from models.sdk_types import validate

from tracegrade.models.base import Client, Model
from tracegrade.models.connect import connect
from tracegrade.testing import MockServer, Response, in_order
from tracegrade.trace import Event, Message, Step

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_order",
            "description": "Look up an order.",
            "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}},
        },
    }
]
PROMPT = Message("user", "Where is order A1?")
LOOK_UP = ("get_order", {"order_id": "A1"})


@dataclass
class Talk:
    client: Client
    steps: list[Step] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    requests: list[dict[str, Any]] = field(default_factory=list)

    @property
    def messages(self) -> list[dict[str, Any]]:
        return self.requests[-1]["messages"]


def client_of(url: str, name: str = "openai/mock", **settings: Any) -> Client:
    return connect(Model(name, base_url=url, **settings))


def ask(client: Client, steps: int = 1, history: Sequence[Event] = (PROMPT,), tools: Any = TOOLS) -> Talk:
    """Take some steps in a new thread, answering each call with "ok"."""
    record = Talk(client)

    async def run() -> None:
        thread = client.thread(tools)
        for event in history:
            thread.add(event)
        try:
            for _ in range(steps):
                step = await thread.next_step(record.waits.append)
                for call in step.calls:
                    call.result = call.result or "ok"
                thread.add(step)
                record.steps.append(step)
                if not step.calls:
                    thread.add(Message("user", "Go on."))
        finally:
            await client.close()

    asyncio.run(run())
    return record


def talk(
    *replies: dict[str, Any] | Response,
    steps: int | None = None,
    history: Sequence[Event] = (PROMPT,),
    tools: Any = TOOLS,
    **settings: Any,
) -> Talk:
    """One step for each reply, unless told otherwise."""
    with MockServer(in_order(*replies)) as server:
        record = ask(client_of(server.url, **settings), steps or len(replies), history, tools)
    record.requests = server.requests
    for request in server.requests:
        validate(request)
    return record


def message_of(reply: dict[str, Any]) -> dict[str, Any]:
    return reply["choices"][0]["message"]


def with_fields(reply: dict[str, Any], **fields: Any) -> dict[str, Any]:
    message_of(reply).update(fields)
    return reply


def tokens(prompt: int, completion: int) -> dict[str, int]:
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def error(status: int, message: str, wait: str | None = None, **fields: Any) -> Response:
    return Response(status, {"error": {"message": message, **fields}}, {} if wait is None else {"Retry-After": wait})
