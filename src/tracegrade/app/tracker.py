"""Works out from an app's model requests which agent is asking, what came of each call, and which call changed what."""

import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from .._util.values import Tokens, join_pointer, scalars, split_pointer
from ..environments.nodes import ARRAYS
from ..environments.state import State
from ..grading.tool_schemas import ToolSchemas, guessed_kind, reports_error
from ..models.replies import read_arguments
from ..trace import Call, CallError, Change, FaultKind
from .protocols import ModelRequest, ToolResult, new_id, text_of

MAIN, SIDE = "main", "side request"
APP_CODE = "(app code)"  # the call that holds what the app changed outside any tool

_HAND_OFF = re.compile(r"(transfer_(back_)?to|hand_?off(_to)?)_", re.IGNORECASE)
# How the OpenAI Agents SDK, Pydantic AI, LangChain, LlamaIndex and MCP servers tell a model that a tool failed.
_FRAMEWORK_ERROR = re.compile(
    r"\A\s*(An error occurred while|Encountered error|Error (running|in|while)\b|Traceback \(most"
    r"|[A-Z]\w*(Error|Exception)[:(])"
    r"|(Fix the errors and try again|Please fix your mistakes)\.\s*\Z"
)
_WORD = re.compile(r"[\w@#-]+(?:\.[\w@#-]+)*")
_NUMBER = re.compile(r"\d+")
_SUMMARY_LENGTH = 20  # a shorter reply could be in a later request by chance
_DROPPED = ToolResult("Error: the app asked its model again, without a result for this call.", is_error=True)


def is_error_text(reply: str) -> bool:
    """Whether a tool's reply is an error, in the tool's own words or in a framework's."""
    return reports_error(reply) or bool(_FRAMEWORK_ERROR.search(reply))


@dataclass(eq=False)
class AgentRun:
    """One run of one of the app's agents. A later request may correct who started it, and with that its name."""

    name: str
    started_by: str | None = None  # a call's id
    parent: "_Pending | None" = None  # the call that waits for it; None after a hand-off at the top
    is_guess: bool = False  # only timing ties it to its parent, so it may be a parallel branch of a graph
    last_text: str = ""


@dataclass(eq=False)
class _Pending:
    """A call that the model has asked for."""

    call: Call
    sent_id: str  # as the app got it: it may be empty, or not unique
    order: int
    agent: AgentRun
    request: ModelRequest
    at: float = field(default_factory=time.perf_counter)
    children: list[AgentRun] = field(default_factory=list)
    fault: FaultKind | None = None  # injected at a service while it ran


def is_hand_off(tool: str) -> bool:
    """Whether a tool has the name that frameworks give to a hand-off."""
    return bool(_HAND_OFF.match(tool))


def is_output_tool(name: str) -> bool:
    """Frameworks take a structured answer as a call of a tool that never runs."""
    return name.startswith("final_result") or name in ("final_answer", "json_tool_call")


class Tracker:
    """Follows one attempt. It fills in the result, error and changes of each call that it is given."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._open: list[_Pending] = []  # calls without a result so far
        self._paused: list[_Pending] = []  # open when the last turn ended, as when the app waits for an approval
        self._ids: set[str] = set()
        self._names: dict[frozenset[str] | str, str] = {}  # of agents, by their tools and by their prompts
        self._by_history: dict[str, AgentRun] = {}
        self._latest: dict[AgentRun, ModelRequest] = {}  # in this turn
        self._waiting: set[AgentRun] = set()  # for the model's reply
        self._last_writer: _Pending | None = None  # in this turn
        self._writers: dict[Tokens, _Pending] = {}  # the latest, by row
        self.calls_of_turn: list[Call] = []  # kept until the next turn begins
        self.unowned: list[Change] = []  # made outside any call, and before any write of this turn

    @property
    def has_main(self) -> bool:
        return MAIN in self._names.values()

    def is_open(self, call: Call) -> bool:
        return any(pending.call is call for pending in self._open)

    def running_tools(self) -> list[str]:
        """The tools that may have made the changes since the last request."""
        return [pending.call.tool for pending in (*self._running(), *self._paused)]

    def is_paused(self, call: Call) -> bool:
        return any(pending.call is call for pending in self._paused)

    def on_request(self, request: ModelRequest, changes: Sequence[Change]) -> AgentRun:
        answered = self._answered(request)
        for pending in [each for each in self._paused if each in answered]:
            self._paused.remove(pending)
            self._open.append(pending)
            self.calls_of_turn.append(pending.call)
            pending.at, pending.agent.is_guess = time.perf_counter(), False
        self._assign(changes, answered)
        for pending, result in answered.items():
            self._correct_parent(pending.agent, pending.request)
            self._correct_children(pending, result, request)
            self._close(pending, result)
        agent = self._continued(request, list(answered)) if answered else self._repeated(request)
        agent = agent or self._started(request)
        if request.tools and not agent.is_guess:
            self._learn_name(request, agent.name)
        self._latest[agent] = request
        self._waiting.add(agent)
        return agent

    def on_reply(
        self, request: ModelRequest, agent: AgentRun, text: str, calls: Iterable[Call], reply_id: object = None
    ) -> None:
        self._correct_parent(agent, request)
        self._waiting.discard(agent)
        agent.last_text = text
        for key in filter(None, (request.history_id, reply_id)):
            self._by_history[str(key)] = agent
        for call in calls:
            sent_id = call.id
            if not sent_id or sent_id in self._ids:  # `Step.started_by` must name one call
                call.id = new_id("call")
            self._ids.add(call.id)
            self.calls_of_turn.append(call)
            call.result, call.error, call.changes, call.unrecorded = "", None, [], ()
            self._open.append(_Pending(call, sent_id, len(self._ids), agent, request))

    def on_no_reply(self, agent: AgentRun) -> None:
        """The request failed, and the app may send it again."""
        self._waiting.discard(agent)

    def on_turn_end(self, changes: Sequence[Change], failure: tuple[CallError, str] | None = None) -> None:
        """Calls that are still open ended the turn, as with `return_direct`, or met the failure, or are paused."""
        self._assign(changes)
        self._paused = [] if failure else [each for each in self._open if not each.call.changes]
        for pending in self._open[::-1]:
            self._close(pending, ToolResult(f"Error: {failure[1]}" if failure else "", bool(failure)))
            if failure and pending.call.error == "tool_error":
                pending.call.error = failure[0]
        self._last_writer, self._writers, self._latest, self._waiting = None, {}, {}, set()

    def on_unrecorded(self, tables: Collection[str]) -> None:
        """Note that the running calls wrote to tables outside the state."""
        for call in (pending.call for pending in self._running() if guessed_kind(pending.call.tool) != "read"):
            call.unrecorded = tuple(sorted({*call.unrecorded, *tables}))

    def on_fault(self, kind: FaultKind) -> None:
        for pending in self._running():
            pending.fault = kind

    def _running(self, answered: Collection[_Pending] = ()) -> list[_Pending]:
        """The open calls that wait for no sub-agent. One that may only seem to wait comes last, and so loses a tie."""
        waiting = {pending.agent.parent for pending in self._open}
        unsure = waiting - {pending.agent.parent for pending in self._open if not pending.agent.is_guess}
        may_write = [each for each in self._open if each in answered or guessed_kind(each.call.tool) == "write"]
        return [each for each in self._open if each not in waiting] + [each for each in may_write if each in unsure]

    def _answered(self, request: ModelRequest) -> dict[_Pending, ToolResult]:
        """Servers leave ids out or use them again, and apps replace them, so the call itself is compared too."""
        answered: dict[_Pending, ToolResult] = {}
        left = [each for each in (*self._open, *self._paused) if not _is_same(each.request, request)]
        sent = {pending.sent_id for pending in left}
        earlier = [result for id, result in request.results.items() if id in sent and result not in request.latest]
        for result in (*request.latest, *earlier):
            arguments = read_arguments(result.arguments) if isinstance(result.arguments, str) else result.arguments
            fits = {}
            for pending in left:
                has_id, is_alike = bool(result.id) and result.id == pending.sent_id, arguments == pending.call.arguments
                if result.tool not in ("", pending.call.tool) or pending in answered:
                    continue
                if result in earlier:
                    is_answer = has_id and result.id not in pending.request.results
                else:
                    is_new = not result.id or result.id not in self._ids | pending.request.results.keys()
                    is_answer = has_id or (is_new and (is_alike or not pending.sent_id))
                if is_answer:
                    is_own = request.messages[:1] == pending.request.messages[:1]
                    fits[pending] = (has_id, is_alike, is_own, request.prompt == pending.request.prompt)
            if fits:
                answered[max(fits, key=fits.__getitem__)] = result
        return answered

    def _close(self, pending: _Pending, result: ToolResult) -> None:
        for child in [each for each in self._open if each.agent.parent is pending and not each.agent.is_guess]:
            self._close(child, ToolResult(""))
        if pending not in self._open:
            return
        self._open.remove(pending)
        call, tool = pending.call, pending.request.tools.get(pending.call.tool)
        call.result, call.seconds = result.text, round(time.perf_counter() - pending.at, 6)
        if tool is None:
            call.error = "unknown_tool"
        elif result.is_error or is_error_text(result.text):
            is_malformed = call.raw_arguments is not None or ToolSchemas([tool]).violation(call)
            call.error = "invalid_arguments" if is_malformed and not call.changes else "tool_error"
            call.injected = pending.fault if call.error == "tool_error" else None

    def _continued(self, request: ModelRequest, answered: Sequence[_Pending]) -> AgentRun:
        pending = next((each for each in answered if is_hand_off(each.call.tool)), answered[-1])
        if pending.agent.name == SIDE and request.tools and not self.has_main:  # it was made to call its only tool
            pending.agent.name = MAIN
            self._names = {key: name for key, name in self._names.items() if key not in _identity(request)}
        # A new prompt alone, or new tools alone, is one agent that adapts them as it goes.
        differences = [new != old for new, old in zip(_identity(request), _identity(pending.request), strict=True)]
        is_another = any(differences) if is_hand_off(pending.call.tool) else all(differences)
        return self._agent_of(pending, request, pending.agent.parent) if is_another else pending.agent

    def _repeated(self, request: ModelRequest) -> AgentRun | None:
        """The agent that asks again with no result to show: after an error, or a reply that the app rejected."""
        for agent, earlier in reversed(self._latest.items()):
            is_over = agent.parent is not None and agent.parent not in self._open and not agent.is_guess
            if is_over or agent in self._waiting or _identity(earlier) != _identity(request):
                continue
            is_prefix = all(new == old for new, old in zip(request.messages, earlier.messages, strict=False))
            if not (is_prefix or self._by_history.get(request.history_id or "") is agent):
                continue
            if agent.parent and len(request.messages) <= len(earlier.messages) and self._has_idle_twin(agent.parent):
                continue
            for pending in [each for each in self._open if each.agent is agent]:
                if request.user_text != earlier.user_text:  # the result came as a user's message
                    self._close(pending, ToolResult(request.user_text))
                else:
                    self._close(pending, ToolResult("") if pending.call.changes else _DROPPED)
            return agent
        return None

    def _has_idle_twin(self, caller: _Pending) -> bool:
        return any(each.call.tool == caller.call.tool and not each.children for each in self._open)

    def _started(self, request: ModelRequest) -> AgentRun:
        """The agent of a request that follows no other."""
        known = self._by_history.get(request.history_id or "")
        if known and (known.parent is None or known.parent in self._open):
            return known
        if (pending := self._caller_of(request)) is None:
            return AgentRun(self._top_name(request))
        if is_hand_off(pending.call.tool) and request.tools:  # one that passes on no history
            self._close(pending, ToolResult(""))
            return self._agent_of(pending, request, pending.agent.parent)
        agent = self._agent_of(pending, request, pending)
        agent.is_guess = bool(request.tools) and not _quoted(pending, request)
        pending.children.append(agent)
        return agent

    def _top_name(self, request: ModelRequest) -> str:
        """The name of an agent that no call started."""
        if not request.tools or (len(request.tools) == len(request.forced) == 1 and not self._name_of(request)):
            return SIDE  # the second is a classifier whose answer is a call
        if name := self._name_of(request):
            return name
        taken = {tool for key in self._names if isinstance(key, frozenset) for tool in key}
        own = next((tool for tool in request.tools if tool not in taken), next(iter(request.tools)))
        return f"agent with {own}" if self.has_main else MAIN

    def _name_of(self, request: ModelRequest) -> str | None:
        return next((self._names[key] for key in _identity(request) if key in self._names), None)

    def _learn_name(self, request: ModelRequest, name: str) -> None:
        tools, prompt = _identity(request)
        self._names.setdefault(tools, name)
        if prompt:
            self._names.setdefault(prompt, name)

    def _agent_of(self, starter: _Pending, request: ModelRequest, parent: _Pending | None) -> AgentRun:
        tools, prompt = _identity(request)
        known = self._names.get(tools)
        if known == starter.agent.name and prompt != _identity(starter.request)[1]:
            known = None  # another agent with the same tools
        return AgentRun(known or _HAND_OFF.sub("", starter.call.tool, 1), starter.call.id, parent)

    def _caller_of(self, request: ModelRequest) -> _Pending | None:
        """The open call whose arguments the request quotes most; among equals, one that has started nothing yet."""

        def may_have_started(pending: _Pending) -> bool:
            call, is_same_message = pending.call, request.user_text == pending.request.user_text
            if pending.agent.name == SIDE:
                return False
            if _quoted(pending, request) or (request.tools and is_hand_off(call.tool)):
                return True
            # A guardrail beside the agent, or a parallel branch, is given the user's own message.
            if not request.tools:
                return not is_same_message
            is_twin = _identity(request) == _identity(pending.request)
            return not (is_twin or (is_same_message and (call.arguments or guessed_kind(call.tool))))

        def rank(pending: _Pending) -> tuple[int, ...]:
            mentioned = sum(len(word) for word in _arguments_in(pending, request))
            return _quoted(pending, request), mentioned, -len(pending.children), -pending.order

        return max(filter(may_have_started, self._open), key=rank, default=None)

    def _correct_parent(self, agent: AgentRun, request: ModelRequest) -> None:
        """An agent that is still at work after its supposed caller has returned is a parallel branch."""
        if agent.is_guess and agent.parent not in self._open:
            self._detach(agent, request)

    def _correct_children(self, pending: _Pending, result: ToolResult, request: ModelRequest) -> None:
        """A sub-agent's reply goes into its caller's result. That of a summary, or of a branch, does not."""
        for child in pending.children:
            text, own = child.last_text.strip(), self._latest.get(child)
            words = set(_WORD.findall(text))
            if own is None or len(text) < _SUMMARY_LENGTH or 2 * len(words & _words([result.text])) >= len(words):
                continue
            history = [request.prompt, *(text_of(each.get("content")) for each in request.messages[:2])]
            if child.is_guess or (not own.tools and any(text in each for each in history)):
                self._detach(child, own)

    def _detach(self, agent: AgentRun, request: ModelRequest) -> None:
        agent.name, agent.started_by, agent.parent, agent.is_guess = self._top_name(request), None, None, False
        if request.tools:
            self._learn_name(request, agent.name)

    def _assign(self, changes: Sequence[Change], answered: Collection[_Pending] = ()) -> None:
        if not changes:
            return
        before, self._state = self._state, self._state.apply(changes)
        if not (running := self._running(answered)):
            holder = self._last_writer.call.changes if self._last_writer else self.unowned
            assert holder is not None
            holder += changes
            return
        rows: dict[Tokens, list[Change]] = {}
        for change in changes:
            rows.setdefault(self._row_of(change, before), []).append(change)
        owners = dict.fromkeys(rows, running[0]) if len(running) == 1 else self._owners(rows, running, before)
        for row, pending in owners.items():
            # Changes apply in the order of the calls, so none may go before an earlier change that it builds on.
            earlier = [self._writers.get(row[:length]) for length in range(1, len(row) + 1)]
            owners[row] = max([pending, *filter(None, earlier)], key=lambda each: each.order)
        placed: dict[Tokens, list[int]] = {}
        for row, pending in sorted(owners.items(), key=lambda pair: pair[1].order):
            own = rows[row]
            if len(running) > 1 and _is_list(before, row[:-1]):
                # Appended by parallel calls in any order: each goes in among those that precede it in the trace.
                index, others = int(row[-1]), placed.setdefault(row[:-1], [])
                first = min(int(other[-1]) for other in rows if other[:-1] == row[:-1])
                place = (*row[:-1], str(first + sum(other < index for other in others)))
                others.append(index)
                own = [msgspec.structs.replace(own[0], path=join_pointer(place))]
            pending.call.changes = [*(pending.call.changes or ()), *own]
            self._writers[row[:-1] if _is_list(before, row[:-1]) else row] = pending
            if self._last_writer is None or pending.order > self._last_writer.order:
                self._last_writer = pending

    def _row_of(self, change: Change, before: State) -> Tokens:
        """What changes as one: a table's row, an item appended to a list, or a list that changed in another way."""
        path = split_pointer(change.path)
        for length in range(1, len(path)):
            if _is_list(before, path[:length]):
                is_appended = change.op == "add" and len(path) == length + 1
                if is_appended and int(path[length]) >= len(before.node(path[:length])):
                    return path
                return path[:length]
        return path[:2]

    def _owners(
        self, rows: Mapping[Tokens, list[Change]], running: Sequence[_Pending], before: State
    ) -> dict[Tokens, _Pending]:
        """Calls that ran at once are not seen apart, so each row goes to the call with which it shares most values."""
        words = {
            row: _words([row[-1:] if len(row) == 2 else [], before.get(row), self._state.get(row)]) for row in rows
        }
        known = {pending: _words([pending.call.arguments]) for pending in running}
        writers = [pending for pending in running if guessed_kind(pending.call.tool) != "read"] or list(running)
        owners: dict[Tokens, _Pending] = {}
        while left := [row for row in rows if row not in owners]:
            scores = {
                row: sorted((len(words[row] & known[pending]) for pending in writers), reverse=True) for row in left
            }
            clear = [row for row in left if len(writers) == 1 or scores[row][0] > scores[row][1]]
            for row in clear or left:
                owners[row] = max(writers, key=lambda pending: len(words[row] & known[pending]))
            for row in clear:  # its ids lead to the rows that refer to it
                known[owners[row]] |= words[row]
        return {row: owners[row] for row in rows}


def _identity(request: ModelRequest) -> tuple[frozenset[str], str]:
    """What tells agents apart: their tools, and their prompts but for numbers such as the time."""
    return frozenset(request.tools), _NUMBER.sub("0", request.prompt)


def _is_same(first: ModelRequest, second: ModelRequest) -> bool:
    return first.messages == second.messages and first.history_id == second.history_id


def _arguments_in(pending: _Pending, request: ModelRequest) -> list[str]:
    text = f"{request.prompt}\n{request.user_text}"
    return [word for word in map(str, scalars(pending.call.arguments)) if word in text]


def _quoted(pending: _Pending, request: ModelRequest) -> int:
    """How many characters of a call's arguments are in a request, and can have come from nowhere else."""
    known = f"{pending.request.prompt}\n{pending.request.user_text}"
    words = _arguments_in(pending, request)
    return sum(len(word) for word in words if word == request.user_text or (len(word) > 3 and word not in known))


def _is_list(state: State, path: Tokens) -> bool:
    return isinstance(state.node(path), ARRAYS)


def _words(values: list[Any]) -> set[str]:
    texts = (f"{value:g}" if isinstance(value, float) else str(value) for value in scalars(values))
    return {word for text in texts for word in (text, *_WORD.findall(text))}
