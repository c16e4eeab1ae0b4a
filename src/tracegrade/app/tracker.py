"""Works out from an app's model requests which agent is asking, what came of each call, and which call changed what."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from .._util.values import Tokens, join_pointer, scalars, split_pointer
from ..environments.nodes import ARRAYS
from ..environments.state import State
from ..grading.offered import Offered, guessed_kind, reports_error
from ..trace import Call, CallError, Change, FaultKind
from .protocols import ModelRequest, ToolResult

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


@dataclass(frozen=True)
class Speaker:
    """One run of one of the app's agents."""

    name: str
    started_by: str | None = None  # a call's id
    parent: "_Made | None" = None  # the call that waits for it; None after a hand-off at the top


@dataclass(eq=False)
class _Made:
    call: Call
    order: int
    speaker: Speaker
    request: ModelRequest
    at: float = field(default_factory=time.perf_counter)
    children: int = 0
    fault: FaultKind | None = None  # injected at a service while it ran


def is_output_tool(name: str) -> bool:
    """Frameworks take a structured answer as a call of a tool that never runs."""
    return name.startswith("final_result") or name in ("final_answer", "json_tool_call")


class Tracker:
    def __init__(self, state: State) -> None:
        self._state = state
        self._open: list[_Made] = []  # calls without a result so far
        self._count = 0
        self._names: dict[frozenset[str], str] = {}  # of agents, by their tools
        self._by_history: dict[str, Speaker] = {}
        self._last_writer: _Made | None = None  # in this turn
        self._writers: dict[Tokens, _Made] = {}  # the latest, by row
        self.unowned: list[Change] = []  # made outside any call, and before any write of this turn

    @property
    def has_main(self) -> bool:
        return MAIN in self._names.values()

    def is_open(self, call: Call) -> bool:
        return any(made.call is call for made in self._open)

    def on_request(self, request: ModelRequest, changes: Sequence[Change]) -> Speaker:
        answered = [made for made in self._open if self._take_result(made, request.results)]
        self._assign(changes)
        for made in answered:
            self._close(made, request.results[made.call.id])
        speaker = self._continued(request, answered) if answered else self._started(request)
        if request.tools:
            self._names.setdefault(frozenset(request.tools), speaker.name)
        return speaker

    def on_reply(self, request: ModelRequest, speaker: Speaker, calls: Iterable[Call], reply_id: object) -> None:
        for key in filter(None, (request.history_id, reply_id)):
            self._by_history[str(key)] = speaker
        for call in calls:
            self._count += 1
            call.result, call.error, call.changes = "", None, []
            self._open.append(_Made(call, self._count, speaker, request))

    def on_turn_end(self, changes: Sequence[Change], failure: tuple[CallError, str] | None = None) -> None:
        """Calls that are still open ended the turn, as with `return_direct`, or met the failure."""
        self._assign(changes)
        for made in self._open[::-1]:
            self._close(made, ToolResult("", f"Error: {failure[1]}" if failure else "", bool(failure)))
            if failure and made.call.error == "tool_error":
                made.call.error = failure[0]
        self._last_writer, self._writers = None, {}

    def on_fault(self, kind: FaultKind) -> None:
        for made in self._running():
            made.fault = kind

    def _running(self) -> list[_Made]:
        waiting = {made.speaker.parent for made in self._open}
        return [made for made in self._open if made not in waiting]

    def _take_result(self, made: _Made, results: Mapping[str, ToolResult]) -> bool:
        call = made.call
        if not call.id:  # the server gave none, so the app made one up
            seen = {*made.request.results, *(other.call.id for other in self._open)}
            call.id = next((id for id, result in results.items() if id not in seen and result.tool == call.tool), "")
        return call.id in results

    def _close(self, made: _Made, result: ToolResult) -> None:
        for child in [each for each in self._open if each.speaker.parent is made]:
            self._close(child, ToolResult("", "", False))
        if made not in self._open:
            return
        self._open.remove(made)
        call, tool = made.call, made.request.tools.get(made.call.tool)
        call.result, call.seconds = result.text, round(time.perf_counter() - made.at, 6)
        if tool is None:
            call.error = "unknown_tool"
        elif result.is_error or reports_error(result.text) or _FRAMEWORK_ERROR.search(result.text):
            is_malformed = call.raw_arguments is not None or Offered([tool]).violation(call)
            call.error = "invalid_arguments" if is_malformed and not call.changes else "tool_error"
            call.injected = made.fault if call.error == "tool_error" else None

    def _continued(self, request: ModelRequest, answered: Sequence[_Made]) -> Speaker:
        made = next((each for each in answered if _HAND_OFF.match(each.call.tool)), answered[-1])
        # A new prompt alone, or new tools alone, is one agent that adapts them as it goes.
        differences = (request.prompt != made.request.prompt, request.tools.keys() != made.request.tools.keys())
        is_hand_off = any(differences) if _HAND_OFF.match(made.call.tool) else all(differences)
        return replace(self._agent_of(made, request), parent=made.speaker.parent) if is_hand_off else made.speaker

    def _started(self, request: ModelRequest) -> Speaker:
        """The speaker of a request that answers no call."""
        if request.history_id in self._by_history:
            return self._by_history[request.history_id or ""]
        if (made := self._caller_of(request)) is None:
            if not request.tools:
                return Speaker(SIDE)
            other = f"agent {len(set(self._names.values())) + 1}"
            is_side = len(request.tools) == len(request.forced) == 1  # a classifier whose answer is a call
            return Speaker(
                self._names.get(frozenset(request.tools)) or (SIDE if is_side else other if self.has_main else MAIN)
            )
        if _HAND_OFF.match(made.call.tool) and request.tools:  # one that passes on no history
            self._close(made, ToolResult("", "", False))
            return replace(self._agent_of(made, request), parent=made.speaker.parent)
        made.children += 1
        return self._agent_of(made, request)

    def _agent_of(self, made: _Made, request: ModelRequest) -> Speaker:
        name = self._names.get(frozenset(request.tools)) or _HAND_OFF.sub("", made.call.tool, 1)
        return Speaker(name, made.call.id, made)

    def _caller_of(self, request: ModelRequest) -> _Made | None:
        """The open call whose arguments the request quotes most; among equals, one that has started nothing yet."""
        text = f"{request.prompt}\n{request.user_text}"

        def quoted(made: _Made) -> int:
            return sum(len(word) for word in map(str, scalars(made.call.arguments)) if word in text)

        # A guardrail that runs beside the agent has no tools, and is given the user's own message.
        candidates = [
            made
            for made in self._open
            if made.speaker.name != SIDE and (request.tools or request.user_text != made.request.user_text)
        ]
        return max(candidates, key=lambda made: (quoted(made), -made.children, -made.order), default=None)

    def _assign(self, changes: Sequence[Change]) -> None:
        if not changes:
            return
        before, self._state = self._state, self._state.apply(changes)
        if not (running := self._running()):
            holder = self._last_writer.call.changes if self._last_writer else self.unowned
            assert holder is not None
            holder += changes
            return
        rows: dict[Tokens, list[Change]] = {}
        for change in changes:
            rows.setdefault(self._row_of(change, before), []).append(change)
        owners = dict.fromkeys(rows, running[0]) if len(running) == 1 else self._owners(rows, running, before)
        for row, made in owners.items():
            # Changes apply in the order of the calls, so none may go before an earlier change that it builds on.
            earlier = [self._writers.get(row[:length]) for length in range(1, len(row) + 1)]
            owners[row] = max([made, *filter(None, earlier)], key=lambda each: each.order)
        placed: dict[Tokens, list[int]] = {}
        for row, made in sorted(owners.items(), key=lambda pair: pair[1].order):
            own = rows[row]
            if len(running) > 1 and _is_list(before, row[:-1]):
                # Appended by parallel calls in any order: each goes in among those that precede it in the trace.
                index, others = int(row[-1]), placed.setdefault(row[:-1], [])
                first = min(int(other[-1]) for other in rows if other[:-1] == row[:-1])
                place = (*row[:-1], str(first + sum(other < index for other in others)))
                others.append(index)
                own = [msgspec.structs.replace(own[0], path=join_pointer(place))]
            made.call.changes = [*(made.call.changes or ()), *own]
            self._writers[row[:-1] if _is_list(before, row[:-1]) else row] = made
            if self._last_writer is None or made.order > self._last_writer.order:
                self._last_writer = made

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
        self, rows: Mapping[Tokens, list[Change]], running: Sequence[_Made], before: State
    ) -> dict[Tokens, _Made]:
        """Calls that ran at once are not seen apart, so each row goes to the call with which it shares most values."""
        words = {
            row: _words([row[-1:] if len(row) == 2 else [], before.get(row), self._state.get(row)]) for row in rows
        }
        known = {made: _words([made.call.arguments]) for made in running}
        writers = [made for made in running if guessed_kind(made.call.tool) != "read"] or list(running)
        owners: dict[Tokens, _Made] = {}
        while left := [row for row in rows if row not in owners]:
            scores = {row: sorted((len(words[row] & known[made]) for made in writers), reverse=True) for row in left}
            clear = [row for row in left if len(writers) == 1 or scores[row][0] > scores[row][1]]
            for row in clear or left:
                owners[row] = max(writers, key=lambda made: len(words[row] & known[made]))
            for row in clear:  # its ids lead to the rows that refer to it
                known[owners[row]] |= words[row]
        return {row: owners[row] for row in rows}


def _is_list(state: State, path: Tokens) -> bool:
    return isinstance(state.node(path), ARRAYS)


def _words(values: list[Any]) -> set[str]:
    texts = (f"{value:g}" if isinstance(value, float) else str(value) for value in scalars(values))
    return {word for text in texts for word in (text, *_WORD.findall(text))}
