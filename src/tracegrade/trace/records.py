"""The trace: the ordered log of one attempt. One model serves live runs and imports."""

from typing import Any, Literal

from msgspec import Struct

from .usage import NO_USAGE, Usage

ToolKind = Literal["read", "write", "generic"]

CallError = Literal[
    "unknown_tool",
    "invalid_arguments",  # broken JSON, a schema violation, or a call cut off at the token cap
    "tool_error",  # the tool answered with an error on purpose
    "exception",  # the tool crashed: a possible bug in the suite
    "timeout",
]

FaultKind = Literal[
    "error",
    "timeout",
    "rate_limit",
    "lost_reply",  # the call ran, and the agent was told that it failed
]

Ending = Literal[
    "finished",
    # The agent's doing: the attempt fails.
    "max_steps",
    "max_seconds",
    "max_cost",
    "max_errors",
    "truncated",
    "context_overflow",
    "agent_error",
    # Not the agent's doing: the attempt is errored.
    "infrastructure_error",
    "setup_error",
    "user_error",
]

ERRORED_ENDINGS: frozenset[Ending] = frozenset({"infrastructure_error", "setup_error", "user_error"})

RECORDED_UNMET = "the judge found this unmet: "  # begins each of `Recorded.failures` that a file's own judge gave


class Change(Struct, frozen=True, omit_defaults=True):
    """One change to the state. Changes apply in order, as in JSON Patch.

    Attributes:
        op: what was done at the path.
        path: a JSON Pointer into the state, such as "/orders/A1/status".
        before: the old value; None for "add".
        after: the new value; None for "remove".
    """

    op: Literal["add", "replace", "remove"]
    path: str
    before: Any = None
    after: Any = None


class ToolInfo(Struct, frozen=True, omit_defaults=True):
    """What grading needs to know about a tool."""

    kind: ToolKind | None = None
    free_text: tuple[str, ...] = ()  # arguments that are never compared
    unordered: tuple[str, ...] = ()  # list arguments whose order does not matter
    replies_vary: bool = False  # as a terminal's do, with timings; a replay is then held to its changes alone


class Call(Struct, omit_defaults=True):
    """One tool call and its reply.

    Attributes:
        tool: the tool's name.
        arguments: the arguments by name.
        id: the model's id for the call, if it gave one.
        actor: who made the call.
        raw_arguments: the arguments as text, kept only if they could not be read as a JSON object.
        result: the reply as the caller saw it; None if there was none.
        error: how the call failed; None if it did not.
        changes: what it changed in the state; None if the state was not observed, as in a plain import.
        seconds: how long the tool took.
        injected: the kind of fault, if the run made this call fail on purpose.
        lost_writes: the tool crashed or timed out, so `changes` may lack some of what it was writing.
        turn: for an app, the turn in which the call was made, and in which a replay makes it.
        unrecorded: the tables outside the state that it wrote to.
    """

    tool: str
    arguments: dict[str, Any]
    id: str = ""
    actor: Literal["agent", "user"] = "agent"
    raw_arguments: str | None = None
    result: str | None = None
    error: CallError | None = None
    changes: list[Change] | None = None
    seconds: float | None = None
    injected: FaultKind | None = None
    lost_writes: bool = False
    turn: int = 0
    unrecorded: tuple[str, ...] = ()

    @property
    def reached_the_tool(self) -> bool:
        """Whether a replay should run it."""
        if self.injected:
            return self.injected == "lost_reply"
        was_stopped = self.result is None or self.error in ("timeout", "unknown_tool", "invalid_arguments")
        return bool(self.changes) or not was_stopped


class Message(Struct, tag="message", omit_defaults=True):
    """A message to the agent, or calls that the user made.

    Attributes:
        role: "system" for the policy, "user" for the user.
        text: what was said.
        turn: the user's turn, from 1; 0 for what comes before the prompt.
        calls: the user's own tool calls.
        is_last: the user ended the conversation with this message.
    """

    role: Literal["system", "user"]
    text: str
    turn: int = 0
    calls: list[Call] = []
    is_last: bool = False


class AgentInfo(Struct, omit_defaults=True):
    """One of an app's agents, as its model saw it."""

    name: str
    prompt: str = ""
    tools: list[dict[str, Any]] = []  # in the shape of Chat Completions


class Exchange(Struct, omit_defaults=True):
    """The model request behind a step of an app. Only what no earlier request held is stored.

    The request's messages are the first `kept` of those of step `after`, and then `messages`.
    """

    protocol: str  # the request's path: chat/completions, responses or messages
    model: str
    agent: int  # its place in `Trace.agents`
    messages: list[Any] = []  # as they were sent, without the system prompt
    after: int | None = None
    kept: int = 0
    text: str = ""  # the model's words, whether or not they reached the user
    is_partial: bool = False  # the provider added to it: a stored prompt, history that we never saw, or its own tools


class Step(Struct, tag="step", omit_defaults=True):
    """One action of the agent: a message, tool calls, or both. Parallel calls are one step.

    Attributes:
        index: the step's number in the attempt, from 1.
        turn: the user's turn that it answers; 0 for a fixed greeting.
        text: what the agent said.
        calls: its tool calls, with their replies.
        reasoning: the model's reasoning, where the provider shows it.
        usage: the tokens and cost of this step, if known.
        seconds: the agent's own time, without tools and retry waits.
        stop_reason: why the model stopped, in the provider's words.
        flags: what was unusual about the reply, such as "truncated" or "call_in_prose".
        wire: the provider's own fields, by protocol, which must be sent back unaltered.
        agent: for an app, which of its agents acted.
        started_by: the id of the call that started that agent: a hand-off, or a sub-agent's tool.
        exchange: for an app, the model request behind the step.
    """

    index: int
    turn: int
    text: str = ""
    calls: list[Call] = []
    reasoning: str | None = None
    usage: Usage | None = None
    seconds: float | None = None
    stop_reason: str | None = None
    flags: list[str] = []
    wire: dict[str, Any] | None = None
    agent: str | None = None
    started_by: str | None = None
    exchange: Exchange | None = None


Event = Message | Step


class ModelCall(Struct, array_like=True, omit_defaults=True, gc=False):
    """One answered model request of the agent or the simulated user, as `run --reuse` needs it."""

    key: str  # a digest of the server, the model, its settings and the request
    end: float  # the attempt's seconds when the reply came
    seconds: float
    reply: Any  # the reply, the number of the step that holds it, or None if it cannot be reused
    asked_at: float | None = None  # if it was reused: when the attempt that paid for it began, in Unix time


class ExpectedCall(Struct, omit_defaults=True):
    """A reference call named in an imported file."""

    tool: str
    arguments: dict[str, Any]
    actor: Literal["agent", "user"] = "agent"
    compare: list[str] | None = None  # the arguments that count; None means all


class Recorded(Struct, omit_defaults=True):
    """What an imported file says about an attempt. `passed` is its outcome; a `reward` alone leaves it unscored."""

    passed: bool | None = None
    reward: float | None = None
    state_matched: bool | None = None  # the file's own database verdict
    state_decides: bool = True  # whether that verdict is part of the reward
    expected: list[ExpectedCall] | None = None
    expected_matched: tuple[int, int] | None = None  # the file's own count: matched, checked
    must_say: list[str] = []  # text checks that are part of the reward
    rubric: list[str] = []  # language assertions that are part of the reward
    failures: list[str] = []  # the file's own failed checks, a sentence each
    termination: str | None = None
    tags: list[str] = []  # of the task
    grade: dict[str, Any] | None = None  # a whole Grade, which tracegrade's own exports carry; it is kept
    schemas: list[dict[str, Any]] = []  # the tools on offer, as Chat Completions writes them; empty if not recorded
    suite_task: str | None = None  # with no expected calls: the task that it was matched to for a replay
    fields: dict[str, str | int] = {}  # short values logged beside the conversation, such as who the user is
    policy: str = ""  # what the agent was told, where the file keeps it apart from the messages
    user_instructions: str | None = None  # what the simulated user was told


class Trace(Struct, omit_defaults=True):
    """The record of one attempt: one task in one trial, from a fresh state.

    Attributes:
        task: the task's id.
        trial: the trial's number, from 0.
        events: every `Message` and `Step`, in order. `steps` and `calls` select from them.
        ending: "finished", or what stopped the attempt, such as "max_steps".
        error: the reason, if it did not finish.
        usage: the agent's tokens and cost.
        user_usage: the simulated user's tokens and cost.
        seconds: the time that the agent and its tools took.
        started_at: when the attempt began, in Unix time.
        retries: how many model requests were retried.
        faults: the faults planned for this attempt, whether or not it reached them.
        recorded: for an import, what the file says about the attempt.
        divergences: for an import, where a replay's replies differed from the file's.
        agents: for an app, one entry for each version of a prompt and its tools.
        waited: whole seconds since `started_at` that `seconds` leaves out, such as set-up and waits for a server.
        texts: the entries of `--texts` that replaced a text in this attempt.
        model_calls: what a later run needs to reuse the model's replies.
        saved: the part of `usage` that was reused and so not paid for. None in a run that reuses no other.
        user_saved: the same for `user_usage`.
    """

    task: str
    trial: int
    events: list[Event] = []
    ending: Ending = "finished"
    error: str | None = None
    usage: Usage = Usage()
    user_usage: Usage = NO_USAGE
    seconds: float | None = None
    started_at: float | None = None
    retries: int = 0
    faults: list[str] = []
    recorded: Recorded | None = None
    divergences: list[str] = []
    agents: list[AgentInfo] = []
    waited: int = 0
    texts: list[str] = []
    model_calls: list[ModelCall] = []
    saved: Usage | None = None
    user_saved: Usage = NO_USAGE

    @property
    def paid(self) -> Usage:
        """The agent's and the simulated user's spend, without reused replies."""
        return (self.usage - (self.saved or NO_USAGE)) + (self.user_usage - self.user_saved)

    def _repr_html_(self) -> str:
        from ..report.notebook import trace_html

        return trace_html(self)

    @property
    def steps(self) -> list[Step]:
        return [event for event in self.events if isinstance(event, Step)]

    @property
    def calls(self) -> list[Call]:
        """The agent's calls, in order."""
        return [call for step in self.steps for call in step.calls]

    def prompts(self) -> dict[int, str]:
        """Of an app: each agent's system prompt in each turn where it is new, by the first step that had it."""
        found: dict[int, str] = {}
        seen: set[object] = set()
        for step in self.steps if self.agents else ():
            prompt = self.agents[step.exchange.agent].prompt if step.exchange else ""
            if prompt and not seen & (keys := {prompt, (step.agent, step.turn)}):
                found[step.index] = prompt
                seen |= keys
        return found

    def changes(self, until_step: int | None = None) -> list[Change]:
        """Every change to the state, the user's too, up to and including a step. Step 0 is the start."""
        changes: list[Change] = []
        if until_step == 0:
            return changes
        for event in self.events:
            for call in event.calls:
                changes += call.changes or ()
            if isinstance(event, Step) and event.index == until_step:
                break
        return changes
