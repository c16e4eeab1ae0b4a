"""Stores the request behind each step of an app. Messages that an earlier request held are not stored again."""

from itertools import takewhile
from typing import Any

from ..trace import AgentInfo, Exchange, Step, Trace
from .protocols import ModelRequest
from .tracker import AgentRun


class Exchanges:
    """Writes the `Exchange` of each step of one attempt, and the trace's list of agents."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._latest: dict[AgentRun, tuple[int, list[Any]]] = {}  # a step and its messages
        self._steps: list[tuple[Step, AgentRun]] = []
        self._on_server: dict[str, list[Any]] = {}  # by the id of a response or a conversation
        self._prompts: dict[str, list[Any]] = {}  # likewise: system messages, which the server keeps too
        self.unknown_to_server: set[str] = set()  # the ids of responses that a fork replayed
        self.reused: set[str] = set()  # and of those from an earlier run, whose history on the server is that run's

    def add(self, request: ModelRequest, agent: AgentRun, step: Step, reply: dict[str, Any], model: str) -> Exchange:
        self._steps.append((step, agent))
        place = self._place_of(AgentInfo(agent.name, request.shown.prompt, list(request.shown.tools.values())))
        is_unseen = request.body.get("previous_response_id") not in (None, *self._on_server)
        is_partial = bool(is_unseen or request.hosted or request.body.get("prompt"))
        messages = self._whole(request)
        shared = [(_shared_length(earlier, messages), index) for index, earlier in self._latest.values()]
        kept, after = max(shared, default=(0, 0))
        self._latest[agent] = step.index, messages
        if request.protocol == "responses":
            history = [*messages, *reply.get("output", ())]
            self._on_server[str(reply.get("id"))] = history
            self._prompts[str(reply.get("id"))] = self._prompt_items(request.shown)
            if request.body.get("conversation"):
                self._on_server[request.history_id or ""] = history
        return Exchange(
            request.protocol, model, place, messages[kept:], after if kept else None, kept, step.text, is_partial
        )

    def correct_names(self) -> None:
        """Bring the steps up to date with what later requests showed about their agents."""
        if all((step.agent, step.started_by) == (run.name, run.started_by) for step, run in self._steps):
            return
        earlier, self._trace.agents = self._trace.agents, []
        for step, run in self._steps:
            assert step.exchange
            step.agent, step.started_by, info = run.name, run.started_by, earlier[step.exchange.agent]
            step.exchange.agent = self._place_of(AgentInfo(run.name, info.prompt, info.tools))

    def agent_of(self, step: Step) -> AgentRun:
        return next(run for each, run in reversed(self._steps) if each is step)

    def _place_of(self, info: AgentInfo) -> int:
        if info not in self._trace.agents:
            self._trace.agents = [*self._trace.agents, info]
        return self._trace.agents.index(info)

    def for_the_server(self, request: ModelRequest) -> dict[str, Any]:
        """The request's body, with its history written out if the server never saw it."""
        if request.history_id not in self.unknown_to_server | self.reused:
            return request.body
        body = {name: value for name, value in request.body.items() if name != "previous_response_id"}
        items = self._whole(request)
        if request.history_id not in self.reused:  # whose ids are the server's own, and tie reasoning to its calls
            items = [{name: value for name, value in item.items() if name != "id"} for item in items]
        return body | {"input": [*self._prompt_items(request), *items]}

    def _prompt_items(self, request: ModelRequest) -> list[Any]:
        given = request.body.get("input")
        own = given[: len(given) - len(request.messages)] if isinstance(given, list) else []
        return [*self._prompts.get(request.history_id or "", ()), *own]

    def _whole(self, request: ModelRequest) -> list[Any]:
        return [*self._on_server.get(request.history_id or "", ()), *request.messages]


def messages_of(trace: Trace, step: Step) -> list[Any]:
    """The messages that the model was shown at a step of an app, in its protocol's shape, without the system prompt."""
    by_index, parts = {each.index: each for each in trace.steps}, []
    exchange, wanted = step.exchange, None
    while exchange:
        parts.append(exchange.messages[: None if wanted is None else max(0, wanted - exchange.kept)])
        wanted = exchange.kept if wanted is None else min(wanted, exchange.kept)
        exchange = by_index.pop(exchange.after).exchange if exchange.after in by_index else None
    return [message for part in reversed(parts) for message in part]


def _shared_length(first: list[Any], second: list[Any]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
