"""Spans as attempts: one for each conversation id, or for each trace that has none."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from ..._util.documents import within
from ...errors import InputError
from ...trace import Call, Event, Message, Recorded, Step, Trace, Usage, total_usage
from ..base import Imported
from ..control_flow import awaits_approval, not_run_notice, was_not_run
from ..conversation import priced
from .messages import SpanMessage, SpanToolResult
from .operations import (
    GenAIOperation,
    SpanTree,
    adopt_sub_agents,
    clear_control_flow,
    drop_failed_requests,
    infer_model_calls,
    merge_layers,
)
from .pairing import PendingStep, pending_steps

_OBSERVATION = "Observation:"  # ReAct agents send a tool's reply as the user's words
IDLE_NOTE = "Traces with no model call and no tool call are left out."
_NOTES = {  # without counts, which would be one file's where a run is made of many
    "twice": "Some calls were recorded by more than one layer of instrumentation. Each counts once.",
    "idle": IDLE_NOTE,
    "failed": "Some model requests failed without a reply. They count as retries, not as steps.",
    "no_arguments": "Some calls' arguments were not recorded. They show as empty, and are not checked against schemas.",
    "cut": "The tracer cut some spans short. Calls in their attempts are not checked against schemas.",
    "totals": "An agent span states other token totals than its model calls add up to. Their sum is used.",
    "crashed": "The outermost span of some traces ended in an error. That alone decides no outcome.",
}


class NoActions(InputError):
    """The spans show nothing that an agent did."""

    def __init__(self, spans: int) -> None:
        super().__init__(
            f"none of its {spans} spans is an answered model call or a tool call: "
            "the application needs GenAI or OpenInference instrumentation"
        )


def import_operations(operations: Iterable[GenAIOperation], format: str) -> Imported:
    """Group operations into attempts: one for each conversation id, or for each trace that has none."""
    by_trace: dict[str, list[GenAIOperation]] = defaultdict(list)
    for operation in sorted(operations, key=lambda operation: (operation.start, -operation.until, operation.trace)):
        by_trace[operation.trace].append(operation)
    seen: Counter[str] = Counter()
    attempts: dict[str, _Attempt] = {}
    waiting: dict[tuple[str, str], str] = {}  # for each call that has not run, its attempt
    for id, members in by_trace.items():
        opening = next((each.call for each in members if each.kind in ("model", "tool")), Call("", {}))
        resumed = waiting.pop((opening.tool, opening.id), id)
        name = next((operation.conversation for operation in members if operation.conversation), resumed)
        with within(f"trace {id}"):
            (attempt := attempts.setdefault(name, _Attempt(name, seen))).add(members)
        waiting |= {(call.tool, call.id): name for each in attempt.waiting for call in each.calls if call.id}
    kept = [attempt for attempt in attempts.values() if attempt.actions]
    if not kept:
        raise NoActions(sum(map(len, by_trace.values())))
    models = Counter(action.operation.model for attempt in kept for action in attempt.actions if action.operation.model)
    traces = [attempt.finish() for attempt in kept]
    notes = [note for name, note in _NOTES.items() if seen[name]]
    agent = min(models, key=lambda model: (-models[model], model), default=None)
    ends = {attempt.name: attempt.ended_at for attempt in kept if attempt.started_at}
    return Imported(format, format, agent, traces, {}, 1, notes=notes, ends=ends)


class _Attempt:
    """Builds one attempt from the traces of a conversation."""

    def __init__(self, name: str, seen: Counter[str]) -> None:
        self.name, self.seen = name, seen
        self.actions: list[PendingStep] = []
        self.waiting: list[PendingStep] = []  # steps whose calls the next trace may resume
        self.is_cut = False
        self.events: list[Event] = []
        self.spends: list[Usage] = []
        self.durations: list[float | None] = []
        self.started_at: float | None = None
        self.ended_at = 0.0
        self.turn = self.retries = 0
        self.unanswered: dict[str, list[Call]] = {}  # by id
        self.latest: dict[GenAIOperation | None, PendingStep] = {}  # by scope
        self.fields: dict[str, str | int] = {}
        self.tool_schemas: list[dict[str, Any]] = []

    def add(self, operations: list[GenAIOperation]) -> None:
        """Add the conversation's next trace."""
        for operation in operations:
            self.fields = operation.fields | self.fields
        clear_control_flow(operations)
        tree = SpanTree(operations)
        failed = drop_failed_requests(tree)
        self.retries += failed
        self.seen.update(failed=failed, twice=merge_layers(tree))
        adopt_sub_agents(tree)
        infer_model_calls(tree)
        for model in tree.of_kind("model"):
            model.usage = priced(model.usage, model.model, model.tier)
        self.is_cut |= any(model.is_cut for model in tree.of_kind("model"))
        actions = pending_steps(tree, self.waiting)
        if not (actions or tree.of_kind("tool")):
            self.seen["idle"] += 1
            return
        self.seen["crashed"] += any(
            operation.error is not None and not any(tree.ancestors(operation)) for operation in operations
        )
        agents = tree.of_kind("agent")
        self.tool_schemas += [schema for operation in operations for schema in operation.schemas]
        self._add_steps(actions, next((agent.inputs for agent in agents if agent.inputs), []))
        self.waiting = [each for each in self.latest.values() if each.is_waiting]
        self.spends += [self._spend(tree, agents)] if actions else []
        start, is_timed = operations[0].start, operations[0].start and any(operation.end for operation in operations)
        self.durations.append((max(operation.until for operation in operations) - start) / 1e9 if is_timed else None)
        self.started_at = self.started_at or start / 1e9 or None
        self.ended_at = max(self.ended_at, *(operation.until / 1e9 for operation in operations))

    def _add_steps(self, actions: list[PendingStep], request: list[SpanMessage]) -> None:
        user_messages: set[tuple[int, str]] = set()
        calls = {tool: action.calls[position] for action in actions for position, tool in action.ran.items()}
        last_own = max((place for place, action in enumerate(actions) if action.scope is None), default=0)
        for place, action in enumerate(actions):
            operation, is_first = action.operation, action is actions[0]
            self._take_results(action)
            if action.scope is None:  # what a sub-agent is told comes from its caller, not from the user
                inputs = operation.inputs or (request if is_first else [])
                if not self.events:
                    self.events += [Message("system", said.text) for said in inputs if said.role == "system"]
                words = [
                    each for each in _user_words(inputs, is_first and not self.waiting) if each not in user_messages
                ]
                user_messages.update(words)
                self.turn += bool(words) or not self.turn
                self.events += [Message("user", text, self.turn) for _, text in words]
            self.actions.append(action)
            step = Step(len(self.actions), self.turn, calls=action.calls)
            if operation.kind == "model":
                reply = operation.reply
                step.text, step.reasoning, step.seconds = reply.text, reply.reasoning or None, operation.seconds
                step.stop_reason = operation.stop
                step.usage = None if operation.inferred or operation.usage == Usage() else operation.usage
            if action.scope and action.scope in calls:
                step.started_by = calls[action.scope].id or None
                if place < last_own:  # a step's text is what the user was told, and these words go to the caller
                    step.text, step.reasoning = "", "\n".join(filter(None, (step.reasoning, step.text))) or None
            self.events.append(step)
            self.latest[action.scope] = action
            for id in {call.id for call in action.calls} - {""}:
                self.unanswered[id] = [call for call in action.calls if call.id == id]

    def _take_results(self, action: PendingStep) -> None:
        """Take earlier calls' results from a model's input, the only record of them where tools have no spans."""
        inputs = action.operation.inputs
        recent = [result for said in _since_reply(inputs) for result in _results(said)]
        for result in recent:
            if self.unanswered.get(result.id):
                _answer(self.unanswered[result.id].pop(0), result)
        previous = self.latest.get(action.scope)
        if previous and len(recent) == len(previous.calls) and _follows(inputs, previous.calls):
            for call, result in zip(previous.calls, recent, strict=True):
                if not (call.id and result.id):
                    _answer(call, result)

    def _spend(self, tree: SpanTree, agents: list[GenAIOperation]) -> Usage:
        """The usage summed over the model calls, or the agents' own totals if some calls report none."""
        models = tree.of_kind("model")
        summed = total_usage(operation.usage for operation in models) if models else Usage()
        stating = {agent for agent in agents if agent.usage.tokens}
        outermost = {agent for agent in stating if stating.isdisjoint(tree.ancestors(agent))}
        if not outermost:
            return summed
        outside = [operation for operation in models if outermost.isdisjoint(tree.ancestors(operation))]
        stated = total_usage(
            operation.usage for operation in [*(each for each in agents if each in outermost), *outside]
        )
        if summed.tokens is None:
            return stated
        self.seen["totals"] += stated.tokens != summed.tokens
        return summed

    def finish(self) -> Trace:
        no_arguments = 0
        for action in self.actions:
            for position, tool in action.ran.items():
                call = action.calls[position]
                self.is_cut |= tool.is_cut and call.arguments.keys() <= {"input"}
                if position >= action.asked and not tool.has_arguments:
                    no_arguments += 1
                elif call.result is None and tool.end is not None and not tool.is_paused:
                    call.result = ""  # it ran, so a replay must run it too
        self.seen.update(no_arguments=no_arguments, cut=self.is_cut)
        schemas = [] if no_arguments or self.is_cut else self._schemas()
        known = [seconds for seconds in self.durations if seconds is not None]
        return Trace(
            self.name,
            0,
            [each for event in self.events for each in (event, *_not_run(event))],
            usage=total_usage(self.spends),
            seconds=sum(known) if len(known) == len(self.durations) else None,
            started_at=self.started_at,
            retries=self.retries,
            recorded=Recorded(schemas=schemas, fields=self.fields) if schemas or self.fields else None,
        )

    def _schemas(self) -> list[dict[str, Any]]:
        """The tool schemas, or none if the list may be incomplete: a missing tool would be graded as made up."""
        by_name: dict[str, dict[str, Any]] = {}
        for schema in self.tool_schemas:
            name = schema["function"]["name"]
            if by_name.setdefault(name, schema)["function"].get("parameters") != schema["function"].get("parameters"):
                by_name[name] = {"type": "function", "function": {"name": name}}  # two agents' tools of one name
        for action in self.actions:
            worked = [action.calls[position] for position, tool in action.ran.items() if not tool.call.error]
            unlisted = [*action.calls[action.asked :], *worked] if action.operation.schemas else action.calls
            if any(call.tool not in by_name for call in unlisted):
                return []
        return list(by_name.values())


def _not_run(event: Event) -> list[Message]:
    """Move the replies of calls that were denied or skipped into system messages."""
    notices = []
    for call in event.calls:
        if call.result and was_not_run(call.result):
            notices.append(Message("system", not_run_notice(call.tool, call.result), event.turn))
            call.result, call.error = None, None if call.error == "tool_error" else call.error
    return notices


def _since_reply(inputs: list[SpanMessage]) -> list[SpanMessage]:
    replies = [position for position, said in enumerate(inputs) if said.role == "assistant"]
    return inputs[replies[-1] + 1 :] if replies else inputs


def _follows(inputs: list[SpanMessage], calls: list[Call]) -> bool:
    """Whether the input goes on from these calls, and not from another agent's."""
    last = next((said for said in reversed(inputs) if said.role == "assistant"), None)
    return last is None or any(call.tool in last.text or call.tool in (c.tool for c in last.calls) for call in calls)


def _results(said: SpanMessage) -> list[SpanToolResult]:
    if said.role == "user" and said.text.startswith(_OBSERVATION):
        return [SpanToolResult("", said.text.removeprefix(_OBSERVATION).strip())]
    return said.results


def _answer(call: Call, result: SpanToolResult) -> None:
    if awaits_approval(result.text):
        return
    call.result = result.text if call.result is None else call.result
    call.error = call.error or ("tool_error" if result.failed else None)


def _user_words(inputs: list[SpanMessage], is_first: bool) -> list[tuple[int, str]]:
    """What the user said since the model last spoke, numbered so that a second "yes" differs from the first."""
    words = [said for said in inputs if said.role == "user" and said.text.strip() and not _results(said)]
    recent = set(map(id, _since_reply(inputs)))
    numbered = [(number, said.text) for number, said in enumerate(words) if id(said) in recent]
    return numbered or ([(len(words) - 1, words[-1].text)] if is_first and words else [])
