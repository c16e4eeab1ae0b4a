"""Keeps what each of an app's agents was shown, in space that grows with the steps and not with their square."""

from itertools import takewhile
from typing import Any

from ..trace import AgentInfo, Exchange, Step, Trace
from .protocols import ModelRequest
from .tracker import Speaker


class Exchanges:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._latest: dict[tuple[str, str | None], tuple[int, list[Any]]] = {}  # by speaker: a step and its messages
        self._on_server: dict[str, list[Any]] = {}  # by the id of a response or a conversation
        self.unknown_to_server: set[str] = set()  # the ids of responses that a fork replayed

    def add(self, request: ModelRequest, speaker: Speaker, step: Step, reply: dict[str, Any], model: str) -> Exchange:
        info, agents = AgentInfo(speaker.name, request.prompt, list(request.tools.values())), self._trace.agents
        if info not in agents:
            self._trace.agents = agents = [*agents, info]
        messages = self._whole(request)
        shared = [(_shared_length(earlier, messages), index) for index, earlier in self._latest.values()]
        kept, after = max(shared, default=(0, 0))
        self._latest[speaker.name, speaker.started_by] = step.index, messages
        if request.protocol == "responses":
            history = [*messages, *reply.get("output", ())]
            self._on_server[str(reply.get("id"))] = history
            if request.body.get("conversation"):
                self._on_server[request.history_id or ""] = history
        return Exchange(
            request.protocol, model, agents.index(info), messages[kept:], after if kept else None, kept, step.text
        )

    def for_the_server(self, request: ModelRequest) -> dict[str, Any]:
        """The request's body, with its history written out if the server never saw it."""
        if request.history_id not in self.unknown_to_server:
            return request.body
        body = {name: value for name, value in request.body.items() if name != "previous_response_id"}
        given = body.get("input")
        prompt = given[: len(given) - len(request.messages)] if isinstance(given, list) else []
        items = [{name: value for name, value in item.items() if name != "id"} for item in self._whole(request)]
        return body | {"input": [*prompt, *items]}

    def _whole(self, request: ModelRequest) -> list[Any]:
        return [*self._on_server.get(request.history_id or "", ()), *request.messages]


def messages_of(trace: Trace, step: Step) -> list[Any]:
    """The messages that the model was shown at a step of an app, in its protocol's shape, without the system prompt."""
    by_index, parts = {each.index: each for each in trace.steps}, []
    exchange, wanted = step.exchange, None
    while exchange:
        parts.append(exchange.messages[: None if wanted is None else max(0, wanted - exchange.kept)])
        wanted = exchange.kept if wanted is None else min(wanted, exchange.kept)
        exchange = by_index[exchange.after].exchange if exchange.after else None
    return [message for part in reversed(parts) for message in part]


def _shared_length(first: list[Any], second: list[Any]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
