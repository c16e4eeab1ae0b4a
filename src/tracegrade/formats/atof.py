"""ATOF, the event streams of NVIDIA NeMo Relay: one attempt for each session, with a step for each model call."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from .._util.documents import shaped, within
from .._util.values import shorten
from ..errors import InputError
from ..trace import Call, Event, Message, Recorded, Step, Trace, Usage, total_usage
from .atif.payloads import at, count, first_text, listed, merged_schemas, text_of, unix_time, usage_of
from .base import Format, Imported, Source
from .control_flow import is_hand_off, is_pause
from .conversation import priced
from .transcript import call_of


class _StreamEvent(Struct):
    """One line: a scope's start or end, or a mark."""

    kind: Literal["scope", "mark"]
    uuid: str
    timestamp: Annotated[int, Meta(ge=0, le=10**17)] | str
    name: str
    parent_uuid: str | None = None
    scope_category: Literal["start", "end"] | None = None
    category: str | None = None
    category_profile: Any = None
    data: Any = None
    metadata: Any = None


@dataclass(eq=False)
class _Scope:
    """A span of work, whose start or end may be missing. A mark has a start only."""

    first: _StreamEvent
    began: float
    start: _StreamEvent | None = None
    end: _StreamEvent | None = None
    ended: float | None = None
    parent: "_Scope | None" = None
    root: "_Scope | None" = None  # None at the top
    in_tool: bool = False

    @property
    def category(self) -> str:
        return "mark" if self.first.kind == "mark" else self.first.category or "unknown"

    @property
    def input(self) -> Any:
        return self.start and self.start.data

    @property
    def output(self) -> Any:
        return self.end and self.end.data

    @property
    def seconds(self) -> float | None:
        return None if self.start is None or self.ended is None else max(self.ended - self.began, 0)

    @property
    def failed(self) -> bool:
        metadata = self.end and self.end.metadata
        is_error = at(metadata, "status") in ("error", "failed") or at(metadata, "otel.status_code") == "ERROR"
        return is_error and not is_hand_off(self.error)

    @property
    def error(self) -> str:
        return first_text(at(self.end and self.end.metadata, "otel.status_description"))

    def profile(self, name: str) -> Any:
        return at(self.end and self.end.category_profile, name) or at(self.first.category_profile, name)


def _sessions_of(lines: list[Any]) -> dict[str, list[_Scope]]:
    """Each session's scopes in the order they began, by its id. Marks alone make no session."""
    scopes = _paired(lines)
    _link(scopes)
    sessions: dict[str, list[_Scope]] = {}
    for scope in sorted(scopes.values(), key=lambda scope: scope.began):
        sessions.setdefault(_session_id(scope.root or scope), []).append(scope)
    return {id: found for id, found in sessions.items() if any(scope.category != "mark" for scope in found)}


def _paired(lines: list[Any]) -> dict[str, _Scope]:
    events = []
    for number, line in enumerate(lines, 1):
        with within(f"event {number}"):
            events.append(_timed(line))
    scopes: dict[str, _Scope] = {}
    for time, event in sorted(events, key=lambda pair: pair[0]):
        scope = scopes.setdefault(event.uuid, _Scope(event, time))
        if event.kind == "scope" and event.scope_category == "end":
            scope.end, scope.ended = event, time
        elif scope.start is None:
            scope.first = scope.start = event
    return scopes


def _timed(line: Any) -> tuple[float, _StreamEvent]:
    version = at(line, "atof_version")
    if version is not None and str(version).partition(".")[0] != "0":
        raise InputError(f"its atof_version is {version!r}, and this release reads 0.x")
    event = shaped(line, _StreamEvent)
    if event.kind == "scope" and event.scope_category is None:
        raise InputError("it is a scope with no scope_category")
    time = event.timestamp / 1e6 if isinstance(event.timestamp, int) else unix_time(event.timestamp)
    if time is None:
        raise InputError(f"its timestamp {event.timestamp!r} is neither RFC 3339 text nor a number of microseconds")
    return time, event


def _link(scopes: dict[str, _Scope]) -> None:
    children: dict[str, list[_Scope]] = {}
    reached = []
    for scope in scopes.values():
        parent = scope.first.parent_uuid
        if parent in scopes and parent != scope.first.uuid:
            children.setdefault(parent, []).append(scope)
        else:
            reached.append(scope)
    for scope in reached:  # which grows
        for child in children.pop(scope.first.uuid, ()):
            child.parent, child.root = scope, scope.root or scope
            child.in_tool = scope.in_tool or scope.category == "tool"
            reached.append(child)
    if children:
        raise InputError(f"the parents of scope {next(iter(children))} form a cycle")


def _session_id(root: _Scope) -> str:
    """A root scope's session. An agent is a session of its own, and other roots are grouped by their missing parent."""
    event = root.first
    if named := first_text(at(event.metadata, "session_id"), root.category != "tool" and at(event.data, "session_id")):
        return named
    if root.category == "agent":
        return event.uuid
    return event.parent_uuid or ("" if root.category in ("llm", "tool", "mark") else event.uuid)


def _request_of(scope: _Scope) -> Any:
    """The body of a model call's request, whose shape is the producer's choice and mostly the provider's."""
    candidates = (at(scope.input, "content"), scope.input, scope.profile("annotated_request"))
    return next((each for each in candidates if at(each, "messages") or at(each, "input")), None)


def _messages_of(request: Any) -> list[Any]:
    """A request's messages, in the Chat Completions, Responses or Anthropic shape."""
    messages = at(request, "messages") or at(request, "input")
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else listed(messages)


def _last_user_text(messages: list[Any]) -> str:
    """The text of the last message, if that is the user's."""
    return _text_parts(at(messages, -1, "content")) if at(messages, -1, "role") == "user" else ""


def _tool_replies(messages: list[Any]) -> dict[str, tuple[str, bool]]:
    """By call id: the reply that a request shows the model, and whether it is marked as an error."""
    replies = {}
    for message in messages:
        for item in (message, *listed(at(message, "content"))):
            answered = at(item, "type") == "function_call_output" and at(item, "call_id")
            if id := first_text(at(item, "tool_call_id"), at(item, "tool_use_id"), answered):
                replies[id] = text_of(item.get("content", item.get("output"))), item.get("is_error") is True
    return replies


def _text_parts(content: Any) -> str:
    """The text parts, without thoughts, calls and tools' replies."""
    if isinstance(content, str):
        return content
    parts = (part for part in listed(content) if at(part, "type") in ("text", "input_text", "output_text"))
    return "\n".join(first_text(part.get("text")) for part in parts)


def _step_of(scope: _Scope) -> Step:
    """A model call's reply as a step, with the calls that it asks for."""
    data, annotated = scope.output, scope.profile("annotated_response")
    message = at(data, "assistant_message") or at(data, "choices", 0, "message") or data
    items = listed(at(message, "content")) + listed(at(data, "output"))
    said = "\n".join(_text_parts(item.get("content")) for item in items if at(item, "type") == "message")
    text = first_text(message, _text_parts(at(message, "content")), said, _text_parts(at(annotated, "message")))
    asked = listed(at(message, "tool_calls")) + [
        each for each in items if at(each, "type") in ("tool_use", "function_call")
    ]
    calls = list(filter(None, map(_call, asked or listed(at(annotated, "tool_calls")))))
    thoughts = (at(message, "reasoning_content"), at(message, "reasoning"), *(at(item, "thinking") for item in items))
    stops = (at(data, "finish_reason"), at(data, "stop_reason"), at(data, "choices", 0, "finish_reason"))
    usage = _usage(at(data, "usage"), cache_apart=False) or _usage(
        at(annotated, "usage"), cache_apart=at(annotated, "api_specific", "api") == "anthropic_messages"
    )
    usage = usage and priced(usage, first_text(scope.profile("model_name")))
    return Step(0, 0, text, calls, first_text(*thoughts) or None, usage, scope.seconds, first_text(*stops) or None)


def _call(item: Any) -> Call | None:
    function = at(item, "function") or item
    if not (name := first_text(at(function, "name"))):
        return None
    arguments = next((function[key] for key in ("arguments", "input", "args") if key in function), None)
    return call_of(name, arguments, first_text(item.get("call_id"), item.get("id")))


def _usage(usage: Any, *, cache_apart: bool) -> Usage | None:
    """Anthropic counts cached tokens apart from the prompt's; OpenAI counts them within."""
    prompt = count(at(usage, "prompt_tokens"))
    cached = count(
        at(usage, "cache_read_input_tokens"),
        at(usage, "cache_read_tokens"),
        at(usage, "prompt_tokens_details", "cached_tokens"),
        at(usage, "input_tokens_details", "cached_tokens"),
    )
    if prompt is None:
        prompt, cache_apart = count(at(usage, "input_tokens")), at(usage, "input_tokens_details") is None
    if prompt is not None and cache_apart:
        written = count(at(usage, "cache_creation_input_tokens"), at(usage, "cache_write_tokens"))
        prompt += (cached or 0) + (written or 0)
    costs = (at(usage, "cost"), at(usage, "cost_usd"))
    cost = next((each for each in costs if isinstance(each, float) and 0 <= each <= 1e12), None)
    found = usage_of(prompt, count(at(usage, "completion_tokens"), at(usage, "output_tokens")), cached, cost, usage)
    return None if found == Usage() else found


def recognises(document: Any) -> bool:
    """Whether the document is an ATOF event, or a list of them."""
    return at(document, 0, "atof_version") is not None or at(document, "atof_version") is not None


def read(document: Any, source: Source) -> Imported:
    """Read a stream as one attempt for each session."""
    found = _sessions_of(document if isinstance(document, list) else [document])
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
    """Builds one session's trace from its scopes, with a step for each model call."""

    def __init__(self, id: str, scopes: list[_Scope]) -> None:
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

    def _add_model_call(self, scope: _Scope) -> None:
        request = _request_of(scope)
        messages = _messages_of(request)
        self._definitions += listed(at(request, "tools"))
        if not self._steps:
            first = at(messages, 0, "content") if at(messages, 0, "role") in ("system", "developer") else None
            if system := _text_parts(first or at(request, "system") or at(request, "instructions")):
                self._events.insert(0, Message("system", system))
        if not scope.in_tool:
            self._add_request(_last_user_text(messages))
        if not self._tools_observed:
            self._answer_from(_tool_replies(messages))
        step = _step_of(scope)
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

    def _add_tool_call(self, scope: _Scope) -> None:
        if is_pause(scope.error):  # the call is made by the scope that resumes it
            return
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
        """Take the requested call that this one answers: by id, or else by name and arguments, latest step first."""
        fits = [
            (bool(ran.id) and call.id == ran.id, call.arguments == ran.arguments, step.index, -position)
            for position, (step, call) in enumerate(self._asked)
            if (ran.id and call.id == ran.id)
            or (call.tool == ran.tool and (not (ran.id and call.id) or call.arguments == ran.arguments))
        ]
        return self._asked.pop(-max(fits)[-1])[1] if fits else None

    def _add_final_answer(self, scopes: list[_Scope]) -> None:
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
        """The tool schemas. A tool that ran is added, even if the request that listed it was not recorded."""
        schemas = merged_schemas(self._definitions)
        if schemas and self._tools_observed:
            unlisted = {call.tool for call in self.trace.calls} - {each["function"]["name"] for each in schemas}
            schemas += merged_schemas({"name": name} for name in sorted(unlisted))
        return schemas


def _is_second_layer(scope: _Scope) -> bool:
    """Whether an inner layer of instrumentation recorded the same call again."""
    outer = scope.parent
    if outer is None or outer.category != scope.category:
        return False
    if scope.category == "llm":
        return True
    return scope.category == "tool" and (outer.first.name, outer.input) == (scope.first.name, scope.input)


def _announced_request(scope: _Scope) -> str:
    """What the user asked, from a mark or scope that opens a turn."""
    data = scope.input
    if at(data, "hook_event_name") == "UserPromptSubmit":
        return first_text(data.get("prompt"))
    if scope.category == "mark":
        return first_text(at(data, "user_message")) if scope.first.name.endswith("start") else ""
    if scope.parent is None:
        return first_text(_last_user_text(_messages_of(data)), at(data, "prompt"), _unwrapped(data))
    is_outer_agent = scope.category == "agent" and scope.parent.parent is None and scope.parent.input is None
    return _last_user_text(_messages_of(data)) if is_outer_agent else ""


def _unwrapped(data: Any) -> Any:
    """Unwrap a value that the runtime has put into an object of its own."""
    if (reply := at(data, "data", "update", "messages", -1, "content")) is not None:  # LangGraph's Command
        return reply
    if isinstance(data, dict) and len(data) == 1:
        ((key, value),) = data.items()
        if key in ("result", "response", "output", "query") or key.startswith("raw_"):
            return value
    return data


FORMAT = Format("NeMo Relay ATOF (lines with atof_version)", recognises, read)
