"""GitHub Copilot CLI's events.jsonl. Prompt tokens are recorded only when the session is shut down."""

import re
from typing import Any

from ..._util.documents import within
from ...trace import Usage, total_usage
from ..atif.payloads import at, first_text
from ..base import Format, Imported, Source
from ..transcript import text_of
from .session import Session, by_session, count, is_failure, joined, objects, tokens, total_with_cost

_OPENINGS = ("session.start", "session.resume", "user.message", "assistant.message", "tool.execution_start")
_COUNTS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "reasoningTokens")
_EXIT_CODE = re.compile(r"(?:exited|completed) with exit code (-?\d+)>\s*$")


def recognises(document: Any) -> bool:
    """Whether the document is the events of a Copilot CLI session."""
    events = objects(document[:8]) if isinstance(document, list) else []
    return any(each.get("type") in _OPENINGS and isinstance(each.get("data"), dict) for each in events)


def split(document: Any) -> list[Any]:
    """The sessions of a file that several were appended to."""
    starts = (at(each, "type") == "session.start" and at(each, "data", "sessionId") for each in document)
    return by_session(document, map(first_text, starts))


def read(document: Any, source: Source) -> Imported:
    """Read a session. Its sub-agents' events are among its own."""
    log = _Log()
    for number, event in enumerate(objects(document), 1):
        if isinstance(event.get("data"), dict):
            with within(f"record {number}"):
                log.add(event)
    main = log.main
    main.total = total_usage(log.totals) if log.totals and not (log.uncounted or log.has_gap) else Usage()
    if main.total.tokens is None:
        main.notes.append("Its tokens are unknown: Copilot CLI records them only on a clean exit.")
    return main.imported("copilot-cli", source.name)


class _Log:
    def __init__(self) -> None:
        self.main = Session()
        self.totals: list[Usage] = []
        self.uncounted = False  # there are replies since the last shutdown
        self.has_gap = False  # it was resumed after an exit that recorded nothing
        self._model = ""
        self._sub_agents: dict[str, Session] = {}  # by their own id, and by that of their call
        self._last_request: dict[Session, str] = {}
        self._last_shutdown: dict[str, Any] = {}
        self._replies = self._counted = 0  # so far, and at the last shutdown
        self._users_calls: set[str] = set()

    def add(self, event: dict[str, Any]) -> None:
        kind, data = event.get("type"), event["data"]
        id = first_text(data.get("toolCallId"))
        if kind == "subagent.started":
            child = self._sub_agent(id)
            child.name = first_text(data.get("agentName"), child.name)
            self._sub_agents[first_text(event.get("agentId"), id)] = child
            return
        owner = first_text(data.get("parentToolCallId"), event.get("agentId"))
        session = self._sub_agent(owner) if owner else self.main
        if str(kind).startswith(("user.", "assistant.", "tool.")):
            session.clock(event.get("timestamp"))
        if kind == "session.start":
            self.main.id, self._model = first_text(data.get("sessionId")), first_text(data.get("selectedModel"))
        elif kind == "session.model_change":
            self._model = first_text(data.get("newModel"))
        elif kind == "session.resume":
            self.has_gap |= self.uncounted
        elif kind == "session.shutdown":
            self._add_totals(data)
        elif kind in ("user.message", "system.message"):
            is_injected = data.get("isAutopilotContinuation") or str(data.get("source")).startswith(("skill", "system"))
            if text := text_of(data.get("content")):
                session.tell(text, by_user=kind == "user.message" and not is_injected)
        elif kind == "assistant.message":
            self._add_reply(session, data)
        elif kind == "tool.execution_start" and not (session.has_call(id) or id in self._users_calls):
            if not session.steps:
                session.reply(self._model)
            session.call(first_text(data.get("toolName")), _arguments(data), id)
        elif kind == "tool.execution_complete" and not data.get("isUserRequested"):
            text = text_of(at(data, "result", "content") or at(data, "error", "message") or data.get("error"))
            codes = [part.get("exitCode") for part in objects(at(data, "result", "contents"))]
            codes += _EXIT_CODE.findall(text[-100:])
            session.result(id, text, data.get("success") is False or any(map(is_failure, codes)))
        elif kind == "tool.user_requested":
            self._users_calls.add(id)
        elif "toolRequests" in data or (session.is_waiting(id) and data.keys() >= {"success", "result"}):
            session.skip(kind)

    def _sub_agent(self, id: str) -> Session:
        if id not in self._sub_agents:
            self._sub_agents[id] = Session(id)
            self.main.children.append(self._sub_agents[id])
            self.main.launches[id] = id
        return self._sub_agents[id]

    def _add_reply(self, session: Session, data: dict[str, Any]) -> None:
        self.uncounted = True
        request = first_text(data.get("apiCallId"))  # one reply may be written in several chunks
        if not (request and self._last_request.get(session) == request):
            session.reply(first_text(data.get("model"), self._model))
            self._replies += 1
        self._last_request[session], step = request, session.steps[-1]
        step.text = joined(step.text, text_of(data.get("content")))
        step.reasoning = joined(step.reasoning, first_text(data.get("reasoningText"))) or None
        for made in objects(data.get("toolRequests")):
            session.call(first_text(made.get("name")), _arguments(made), first_text(made.get("toolCallId")))

    def _add_totals(self, data: dict[str, Any]) -> None:
        models = data.get("modelMetrics")
        if not (isinstance(models, dict) and models) or models == self._last_shutdown:
            return
        if self._is_cumulative(models):
            self.totals = []
        self.uncounted, self._last_shutdown, self._counted = False, models, self._replies
        for model, metrics in models.items():
            if usage := tokens(*(at(metrics, "usage", name) for name in _COUNTS)):
                # Its own `cost` is not in dollars.
                self.totals.append(total_with_cost(usage, model, count(at(metrics, "requests", "count"))))
        if not self.main.models:
            self.main.models[first_text(data.get("currentModel"), *models)] = 1

    def _is_cumulative(self, models: dict[str, Any]) -> bool:
        """Whether a resumed session went on counting. Some versions begin again, as the number of requests shows."""
        requests = sum(count(at(metrics, "requests", "count")) for metrics in models.values())
        has_grown = all(
            count(at(models, model, "usage", name)) >= count(at(metrics, "usage", name))
            for model, metrics in self._last_shutdown.items()
            for name in _COUNTS
        )
        return has_grown and abs(requests - self._replies) < abs(requests - (self._replies - self._counted))


def _arguments(call: dict[str, Any]) -> Any:
    """A custom tool, such as apply_patch, takes plain text."""
    arguments = call.get("arguments")
    return {"input": arguments} if isinstance(arguments, str) and not arguments.startswith("{") else arguments


FORMAT = Format("Copilot CLI events", recognises, read, is_live=True, split=split)
