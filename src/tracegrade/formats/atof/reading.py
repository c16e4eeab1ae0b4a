"""An ATOF stream as attempts: one for each session, with a step for each model call."""

from collections import Counter
from typing import Any

from ..._util.values import shorten
from ...errors import InputError
from ...trace import Call, Event, Message, Recorded, Step, Trace, Usage, total_usage
from ..atif.payloads import at, call_of, first_text, listed, schemas_of, text_of
from ..base import Format, Imported, Source
from .exchanges import last_user_text, messages_of, request_of, spoken, step_of, tool_replies
from .scopes import Scope, sessions_of


def recognises(document: Any) -> bool:
    return at(document, 0, "atof_version") is not None or at(document, "atof_version") is not None


def read(document: Any, source: Source) -> Imported:
    found = sessions_of(document if isinstance(document, list) else [document])
    if not found:
        raise InputError("it is an ATOF stream that holds only marks, and no work of an agent")
    sessions = [_Session(id, scopes) for id, scopes in found.items()]
    scopes = [scope for each in found.values() for scope in each if scope.category != "mark"]
    model_calls = [scope for scope in scopes if scope.category == "llm"]
    models = Counter(filter(None, (first_text(scope.profile("model_name")) for scope in model_calls)))
    notes = []
    if not_run := [call.tool for session in sessions for call in session.not_run]:
        names = shorten(", ".join(sorted(set(not_run))), 200)
        notes.append(f"{len(not_run)} calls were asked for and never ran ({names}). Only calls that ran are counted.")
    if failed := [scope for scope in model_calls if scope.failed]:
        notes.append(f"{len(failed)} model calls failed: {shorten(failed[-1].error, 200) or 'no cause was recorded'}")
    if unended := sum(scope.end is None for scope in scopes):
        notes.append(f"{unended} scopes start and never end, so the stream may be incomplete.")
    if unstarted := sum(scope.start is None for scope in scopes):
        notes.append(f"{unstarted} scopes end and never start, so the stream may be incomplete.")
    traces = [session.trace for session in sessions]
    agent = models.most_common(1)[0][0] if models else None
    return Imported("ATOF", "atof", agent, traces, {}, 1, notes=[f"{source.name}: {note}" for note in notes])


class _Session:
    def __init__(self, id: str, scopes: list[Scope]) -> None:
        self._events: list[Event] = []
        self._turn = self._steps = 0
        self._users_turn = True  # the agent has replied, or has not been asked yet
        self._asked: list[tuple[Step, Call]] = []  # and not yet run
        self._usages: list[Usage] = []
        self._definitions: list[Any] = []
        self._tools_observed = any(scope.category == "tool" for scope in scopes)
        for scope in scopes:
            if _is_second_layer(scope):
                continue
            if scope.category == "llm":
                self._add_model_call(scope)
            elif scope.category == "tool":
                self._add_tool_call(scope)
            elif not scope.in_tool:
                self._add_request(_announced_request(scope))
        if not any(scope.category == "llm" for scope in scopes):
            self._add_final_answer(scopes)
        self.not_run = self._drop_calls_not_run() if self._tools_observed else []
        began, ended = scopes[0].began, max(scope.ended or scope.began for scope in scopes)
        self.trace = Trace(id, 0, self._events, started_at=began, seconds=ended - began or None)
        self.trace.usage = total_usage(self._usages) if self._usages else Usage()
        self.trace.recorded = Recorded(schemas=self._schemas())

    def _add_request(self, text: str) -> None:
        if text.strip() and self._users_turn:
            self._turn += 1
            self._users_turn = False
            self._events.append(Message("user", text, self._turn))

    def _add_step(self, step: Step) -> None:
        self._steps += 1
        step.index, step.turn = self._steps, self._turn
        self._events.append(step)

    def _add_model_call(self, scope: Scope) -> None:
        request = request_of(scope)
        messages = messages_of(request)
        self._definitions += listed(at(request, "tools"))
        if not self._steps:
            first = at(messages, 0, "content") if at(messages, 0, "role") in ("system", "developer") else None
            if system := spoken(first or at(request, "system") or at(request, "instructions")):
                self._events.insert(0, Message("system", system))
        if not scope.in_tool:
            self._add_request(last_user_text(messages))
        if not self._tools_observed:
            self._answer_from(tool_replies(messages))
        step = step_of(scope)
        self._add_step(step)
        self._asked += [(step, call) for call in step.calls]
        if step.usage or not scope.failed:  # a refused request costs nothing
            self._usages.append(step.usage or Usage())
        if not (scope.in_tool or scope.failed):
            self._users_turn = not step.calls

    def _answer_from(self, replies: dict[str, tuple[str, bool]]) -> None:
        """A gateway sees no tool run, only its reply in the next request."""
        for _, call in self._asked:
            if call.id in replies:
                call.result, failed = replies[call.id]
                call.error = call.error or ("tool_error" if failed else None)
        self._asked = [(step, call) for step, call in self._asked if call.result is None]

    def _add_tool_call(self, scope: Scope) -> None:
        id = first_text(scope.profile("tool_call_id"), at(scope.first.metadata, "tool_call_id"))
        ran = call_of(scope.first.name, scope.input, id)
        if ran.error:  # a tool may well take plain text
            ran = Call(ran.tool, {"input": ran.raw_arguments}, id)
        if (call := self._take_asked(ran)) is None:
            self._add_step(Step(0, 0, calls=[call := ran]))
        if scope.end:
            call.result, call.seconds = text_of(_unwrapped(scope.output)) or scope.error, scope.seconds
            call.error = call.error or ("tool_error" if scope.failed else None)

    def _take_asked(self, ran: Call) -> Call | None:
        """The request that a run answers: by id, or else by name and arguments, in the latest step that has one."""
        fits = [
            (bool(ran.id) and call.id == ran.id, call.arguments == ran.arguments, step.index, -position)
            for position, (step, call) in enumerate(self._asked)
            if (ran.id and call.id == ran.id)
            or (call.tool == ran.tool and (not (ran.id and call.id) or call.arguments == ran.arguments))
        ]
        return self._asked.pop(-max(fits)[-1])[1] if fits else None

    def _add_final_answer(self, scopes: list[Scope]) -> None:
        """Where no model call was recorded, the outermost scope's output is all that the agent said."""
        tops = [scope for scope in scopes if scope.parent is None and scope.category not in ("tool", "mark")]
        if tops and (text := text_of(_unwrapped(tops[-1].output))):
            self._add_step(Step(0, 0, text))

    def _drop_calls_not_run(self) -> list[Call]:
        for step, call in self._asked:
            step.calls = [each for each in step.calls if each is not call]
            step.flags.append("call_not_run")
        return [call for _, call in self._asked]

    def _schemas(self) -> list[dict[str, Any]]:
        """A tool that ran exists, even if the request that offered it was not recorded."""
        schemas = schemas_of(self._definitions)
        if schemas and self._tools_observed:
            unlisted = {call.tool for call in self.trace.calls} - {each["function"]["name"] for each in schemas}
            schemas += schemas_of({"name": name} for name in sorted(unlisted))
        return schemas


def _is_second_layer(scope: Scope) -> bool:
    """The same call, recorded again by instrumentation further in."""
    outer = scope.parent
    if outer is None or outer.category != scope.category:
        return False
    if scope.category == "llm":
        return True
    return scope.category == "tool" and (outer.first.name, outer.input) == (scope.first.name, scope.input)


def _announced_request(scope: Scope) -> str:
    """What the user asked, from a mark or scope that opens a turn."""
    data = scope.input
    if at(data, "hook_event_name") == "UserPromptSubmit":
        return first_text(data.get("prompt"))
    if scope.category == "mark":
        return first_text(at(data, "user_message")) if scope.first.name.endswith("start") else ""
    if scope.parent is None:
        return first_text(last_user_text(messages_of(data)), at(data, "prompt"), _unwrapped(data))
    is_outer_agent = scope.category == "agent" and scope.parent.parent is None and scope.parent.input is None
    return last_user_text(messages_of(data)) if is_outer_agent else ""


def _unwrapped(data: Any) -> Any:
    """A value that the runtime has put into an object of its own."""
    if (reply := at(data, "data", "update", "messages", -1, "content")) is not None:  # LangGraph's Command
        return reply
    if isinstance(data, dict) and len(data) == 1:
        ((key, value),) = data.items()
        if key in ("result", "response", "output", "query") or key.startswith("raw_"):
            return value
    return data


FORMAT = Format("NeMo Relay ATOF (lines with atof_version)", recognises, read)
