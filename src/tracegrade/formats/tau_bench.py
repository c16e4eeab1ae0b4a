"""Result files of tau-bench (sierra-research/tau-bench): a list of attempts."""

from typing import Any

from msgspec import UNSET, Struct, UnsetType, field

from .._util.documents import shaped, within
from .._util.json_text import parse_json
from .._util.values import normalise_numbers, shorten
from ..published.tau2.rules import TAU_BENCH_TOOLS, domain_of
from ..suite.checks import is_success
from ..trace import Ending, ExpectedCall, Recorded, Trace, Usage
from .base import Imported, crash_ending, short_reward
from .tau_common import STATE_DIFFERS, ChatMessage, events_of, never_said, number_trials, outcome_notes
from .transcript import ChatToolCall, Count

_RESPOND = "respond"  # the action that stands for a message to the user
_REPLY_PREFIX = "API output: "


class _Action(Struct):
    name: str
    kwargs: dict[str, Any] | None = None
    arguments: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        normalise_numbers(self.kwargs or self.arguments)  # refuses NaN and infinity


class _Task(Struct):
    actions: list[_Action] | None = None
    outputs: list[str] | None = None
    instruction: str | None = None


class _Checks(Struct):
    r_actions: bool | float | None = None  # left out whenever the task has outputs
    outputs: dict[str, bool] | None = None


class _RewardInfo(Struct):
    info: _Checks | None = None


class _Info(Struct):
    task: _Task | None = None
    reward_info: _RewardInfo | UnsetType | None = UNSET
    error: str | None = None
    traceback: str | None = None


class _Attempt(Struct):
    task_id: int | str
    traj: list[ChatMessage]
    reward: float | None
    trial: Count | None = None
    info: _Info = field(default_factory=_Info)


def recognises(document: Any) -> bool:
    """Whether the document is a list of tau-bench attempts."""
    return isinstance(document, list) and any(isinstance(each, dict) and "traj" in each for each in document)


def read(document: list[Any]) -> Imported:
    """Read every record as an attempt."""
    traces, written = [], []
    for number, record in enumerate(document, 1):
        with within(f"record {number}"):
            attempt = shaped(record, _Attempt)
            traces.append(_trace(attempt))
            written.append((str(attempt.task_id), attempt.trial))
    notes: list[str] = []
    trials, planned = number_trials(written, None, notes)
    tools = set()
    for trace, trial in zip(traces, trials, strict=True):
        trace.trial = trial
        tools |= {call.tool for call in trace.calls}
        tools |= {call.tool for call in (trace.recorded and trace.recorded.expected) or ()}
    domain = domain_of(tools)
    suite = f"tau-bench-{domain}" if domain else "tau-bench"
    return Imported(
        "tau-bench", suite, None, traces, dict(TAU_BENCH_TOOLS), planned, notes=notes + outcome_notes(traces)
    )


def _trace(attempt: _Attempt) -> Trace:
    ending, error = _ending(attempt)
    recorded = _recorded(attempt)
    if recorded.passed is False and not recorded.failures and not error:
        recorded.failures = [short_reward(attempt.reward or 0)]
    events = events_of(_with_written_calls(attempt.traj))
    # The file's user_cost is that of the simulator's last call alone, so the total is unknown.
    return Trace(str(attempt.task_id), 0, events, ending, error, user_usage=Usage(), recorded=recorded)


def _ending(attempt: _Attempt) -> tuple[Ending, str | None]:
    info = attempt.info
    if is_success(attempt.reward):
        return "finished", None
    if info.error is not None:
        if "message_to_action" in (info.traceback or ""):  # where the harness parses the agent's arguments
            return "agent_error", f"the agent's call could not be read: {shorten(info.error, 300)}"
        return crash_ending(info.error)
    if info.reward_info is None and attempt.reward == 0 and attempt.traj:
        # The checks run when the conversation ends, so only the step limit leaves them null.
        return "max_steps", "the step limit was reached before the conversation ended"
    return "finished", None


def _recorded(attempt: _Attempt) -> Recorded:
    task, reward_info = attempt.info.task or _Task(), attempt.info.reward_info
    checks = (reward_info.info if isinstance(reward_info, _RewardInfo) else None) or _Checks()
    recorded = Recorded(is_success(attempt.reward), attempt.reward, is_success(checks.r_actions))
    if task.actions is not None:
        recorded.expected = [
            ExpectedCall(action.name, action.kwargs or action.arguments or {})
            for action in task.actions
            if action.name != _RESPOND
        ]
    recorded.must_say = task.outputs or []
    recorded.user_instructions = task.instruction
    recorded.failures = [STATE_DIFFERS] * (recorded.state_matched is False)
    recorded.failures += [never_said(output) for output, said in (checks.outputs or {}).items() if not said]
    return recorded


def _with_written_calls(messages: list[ChatMessage]) -> list[ChatMessage]:
    """The `act` and `react` strategies write each action as JSON in the text, and get the reply as a user message."""
    asked_for = any(message.role == "system" and "\nAction:" in message.text for message in messages)
    if not asked_for or any(message.tool_calls for message in messages):
        return messages  # a call in the prose of any other agent was never run
    converted: list[ChatMessage] = []
    for message in messages:
        if message.role == "assistant":
            message = _written_action(message.text)
        elif message.role == "user" and converted and converted[-1].tool_calls:
            message = ChatMessage("tool", message.text.removeprefix(_REPLY_PREFIX))
        converted.append(message)
    return converted


def _written_action(text: str) -> ChatMessage:
    thought, _, written = text.rpartition("Action:")
    # Text that is not an action reaches the user unchanged.
    message = ChatMessage("assistant", written.strip(), reasoning=thought.strip().removeprefix("Thought:").strip())
    try:
        action = parse_json(written)
    except ValueError:
        return message
    match action:
        case {"name": str(name), "arguments": arguments} if name != _RESPOND:
            message.content, message.tool_calls = None, [ChatToolCall(name=name, arguments=arguments)]
        case {"arguments": {"content": str(said)}}:
            message.content = said
    return message
