"""What the result files of tau-bench and tau2-bench share: their transcripts, failure messages and trial numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from .._util.json_text import parse_json
from .._util.values import normalise_numbers
from ..errors import InputError
from ..suite.checks import is_success
from ..trace import ERRORED_ENDINGS, Call, CallError, Event, Message, Step, Trace, Usage
from .transcript import Amount, ChatToolCall, Count

# The replies in which the harness, not the tool, turns a call down.
_UNKNOWN_TOOL = re.compile(r"Unknown action \S*$|Error: Tool '.*' not found")
_BAD_ARGUMENTS = re.compile(
    r"got an unexpected keyword argument|missing \d+ required [\w-]+ argument|got multiple values for"
    r"|\d validation errors? for "
)
_ERROR = re.compile(r"Error\b")

STATE_DIFFERS = "the final database differs from the expected one"


class _TokenCounts(Struct):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None


class _Part(Struct):
    text: str | None = None


class ChatMessage(Struct):
    """One message of a tau-bench or tau2-bench transcript."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_messages: "list[ChatMessage] | None" = None  # tau2's replies to parallel calls, as one message
    tool_call_id: str | None = None
    id: str | None = None
    error: bool | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    usage: _TokenCounts | None = None
    cost: Amount | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.text)
        return self.content or ""

    @property
    def spend(self) -> Usage:
        """The message's usage. Zero tokens means not reported, and a cost of zero means unpriced."""
        if self.usage is None or not (self.usage.prompt_tokens or self.usage.completion_tokens):
            return Usage(cost=self.cost or None)
        return Usage(self.usage.prompt_tokens, self.usage.completion_tokens, cost=self.cost or None)


def events_of(messages: Sequence[ChatMessage], *, turn: int = 0) -> list[Event]:
    """One event for each message that is not a tool's reply, in order."""
    events: list[Event] = []
    waiting: list[list[Call]] = []  # unanswered calls, by message
    steps = 0
    for number, message in enumerate(messages, 1):
        if message.role == "tool":
            for reply in message.tool_messages or [message]:
                _answer(_take_call(waiting, reply.tool_call_id or reply.id, number), reply)
            continue
        calls = [_call(each, message.role == "assistant", number) for each in message.tool_calls or ()]
        waiting = [*filter(None, waiting), list(calls)] if calls else waiting
        if message.role == "assistant":
            steps += 1
            thoughts = (message.reasoning, message.reasoning_content)
            reasoning = next((each for each in thoughts if each and isinstance(each, str)), None)
            usage = message.spend
            events.append(Step(steps, turn, message.text, calls, reasoning, None if usage == Usage() else usage))
        elif message.role == "user":
            turn += bool(message.text.strip())
            events.append(Message("user", message.text, turn, calls))
        else:
            events.append(Message("system", message.text, turn))
    return events


def _call(written: ChatToolCall, by_agent: bool, number: int) -> Call:
    source = written.function or written
    if source.name is None:
        raise InputError(f"message {number} holds a tool call with no name")
    call = Call(source.name, {}, written.id or "", "agent" if by_agent else "user")
    if source.arguments is None or source.arguments == "":
        return call
    try:
        arguments = parse_json(source.arguments) if isinstance(source.arguments, str) else source.arguments
        normalise_numbers(arguments)  # refuses NaN and infinity
    except ValueError:
        arguments = None
    if isinstance(arguments, dict):
        call.arguments = arguments
    else:
        call.raw_arguments, call.error = str(source.arguments), "invalid_arguments"
    return call


def _take_call(waiting: list[list[Call]], id: str | None, number: int) -> Call:
    """Ids repeat and may be missing, so a reply goes to the latest message's first open call that fits."""
    for calls in reversed(waiting):
        for position, call in enumerate(calls):
            if id and call.id == id:
                return calls.pop(position)
    if waiting and waiting[-1]:
        return waiting[-1].pop(0)
    raise InputError(f"message {number} is a tool's reply, but no call is waiting for one")


def _answer(call: Call, reply: ChatMessage) -> None:
    call.result = reply.text
    call.error = call.error or _error_in(reply.text, bool(reply.error))


def _error_in(text: str, flagged: bool) -> CallError | None:
    if _UNKNOWN_TOOL.match(text):
        return "unknown_tool"
    if not (flagged or _ERROR.match(text)):
        return None
    return "invalid_arguments" if _BAD_ARGUMENTS.search(text) else "tool_error"


def never_said(info: str) -> str:
    """The failure message for a fact that the agent had to state."""
    return f"the agent never said {info!r}"


def outcome_notes(traces: list[Trace]) -> list[str]:
    """Notes on where our success rate may differ from one computed from the file's rewards."""
    notes = []
    if errored := sum(trace.ending in ERRORED_ENDINGS for trace in traces):
        notes.append(
            f"{errored} of {len(traces)} attempts ended for a cause outside the agent. They are errored here; "
            "the benchmark's own figures may count them as failures."
        )
    rewards = [trace.recorded.reward for trace in traces if trace.recorded]
    if partial := sum(bool(reward) and not is_success(reward) for reward in rewards):
        notes.append(f"{partial} of {len(traces)} attempts have a reward other than 0 or 1. Only 1 is a pass.")
    return notes


def number_trials(
    attempts: Sequence[tuple[str, int | None]], planned: int | None, notes: list[str]
) -> tuple[list[int], int]:
    """Renumber (task, trial) pairs so that trials run from 0. Returns each pair's trial, and the number planned."""
    first: dict[tuple[str, int | None], int] = {}
    for number, (task, trial) in enumerate(attempts, 1):
        if trial is not None and first.setdefault((task, trial), number) != number:
            raise InputError(f"records {first[task, trial]} and {number} are both task {task!r}, trial {trial}")
    trials = [trial for _, trial in attempts if trial is not None]
    if not trials:
        seen: Counter[str] = Counter()
        for task, _ in attempts:
            trials.append(seen[task])
            seen[task] += 1
        if max(trials):
            notes.append("The file has no trial numbers; each task's attempts are numbered in file order.")
    elif len(trials) < len(attempts):
        number = [trial for _, trial in attempts].index(None) + 1
        raise InputError(f"record {number} has no trial number, though others have")
    elif max(trials) >= (planned or 1) and all(task == str(trial) for task, trial in attempts):
        notes.append("Each attempt's trial number repeats its task id, so the file is read as one trial.")
        trials = [0] * len(trials)
    ranks = {trial: rank for rank, trial in enumerate(sorted(set(trials)))}
    total = max(planned or 0, len(ranks))
    if max(trials) >= total:
        notes.append(f"The file's trial numbers ({min(trials)} to {max(trials)}) are renumbered from 0, in order.")
        trials = [ranks[trial] for trial in trials]
    return trials, total
