"""Spans as attempts: one for each conversation id, or for each trace that has none."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ..._util.documents import within
from ..._util.values import normalise_numbers
from ...errors import InputError
from ...trace import Call, Event, Message, Recorded, Step, Trace, Usage, total_usage
from ..base import Imported
from .messages import SpanMessage, SpanToolResult
from .operations import (
    GenAIOperation,
    SpanTree,
    adopt_sub_agents,
    drop_failed_requests,
    infer_model_calls,
    merge_layers,
)

_OBSERVATION = "Observation:"  # ReAct agents send a tool's reply as the user's words
_NOTES = {  # without counts, which would be one file's where a run is made of many
    "twice": "Some calls were recorded by more than one layer of instrumentation. Each counts once.",
    "idle": "Traces with no model call and no tool call are left out.",
    "failed": "Some model requests failed without a reply. They count as retries, not as steps.",
    "no_arguments": "Some calls' arguments were not recorded. They show as empty, and are not checked against schemas.",
    "totals": "An agent span states other token totals than its model calls add up to. Their sum is used.",
    "crashed": "The outermost span of some traces ended in an error. That alone decides no outcome.",
}


@dataclass(eq=False)
class _PendingStep:
    """A step being assembled, from a model call or, where none was recorded, from its first tool call."""

    operation: GenAIOperation
    scope: GenAIOperation | None  # the tool call inside which a sub-agent took this step
    calls: list[Call]
    asked: int  # the first so many calls are in the model's reply
    ran: dict[int, GenAIOperation] = field(default_factory=dict)  # by position in `calls`


def import_operations(operations: Iterable[GenAIOperation], format: str) -> Imported:
    """Group operations into attempts: one for each conversation id, or for each trace that has none."""
    by_trace: dict[str, list[GenAIOperation]] = defaultdict(list)
    for operation in sorted(operations, key=lambda operation: (operation.start, -operation.until, operation.trace)):
        by_trace[operation.trace].append(operation)
    seen: Counter[str] = Counter()
    attempts: dict[str, _Attempt] = {}
    for id, members in by_trace.items():
        name = next((operation.conversation for operation in members if operation.conversation), id)
        with within(f"trace {id}"):
            attempts.setdefault(name, _Attempt(name, seen)).add(members)
    kept = [attempt for attempt in attempts.values() if attempt.actions]
    if not kept:
        raise InputError(
            f"none of its {sum(map(len, by_trace.values()))} spans is an answered model call or a tool call: "
            "the application needs GenAI or OpenInference instrumentation"
        )
    models = Counter(action.operation.model for attempt in kept for action in attempt.actions if action.operation.model)
    traces = [attempt.finish() for attempt in kept]
    notes = [note for name, note in _NOTES.items() if seen[name]]
    agent = min(models, key=lambda model: (-models[model], model), default=None)
    return Imported(format, format, agent, traces, {}, 1, notes=notes)


class _Attempt:
    """Builds one attempt from the traces of a conversation."""

    def __init__(self, name: str, seen: Counter[str]) -> None:
        self.name, self.seen = name, seen
        self.actions: list[_PendingStep] = []
        self.events: list[Event] = []
        self.spends: list[Usage] = []
        self.durations: list[float | None] = []
        self.started_at: float | None = None
        self.turn = self.retries = 0
        self.unanswered: dict[str, list[Call]] = {}  # by id
        self.latest: dict[GenAIOperation | None, _PendingStep] = {}  # by scope
        self.fields: dict[str, str | int] = {}
        self.tool_schemas: list[dict[str, Any]] = []

    def add(self, operations: list[GenAIOperation]) -> None:
        """Add the conversation's next trace."""
        for operation in operations:
            self.fields = operation.fields | self.fields
        tree = SpanTree(operations)
        failed = drop_failed_requests(tree)
        self.retries += failed
        self.seen.update(failed=failed, twice=merge_layers(tree))
        adopt_sub_agents(tree)
        infer_model_calls(tree)
        actions = _pending_steps(tree)
        if not actions:
            self.seen["idle"] += 1
            return
        self.seen["crashed"] += any(
            operation.error is not None and not any(tree.ancestors(operation)) for operation in operations
        )
        agents = tree.of_kind("agent")
        self.tool_schemas += [schema for operation in operations for schema in operation.schemas]
        self._add_steps(actions, next((agent.inputs for agent in agents if agent.inputs), []))
        self.spends.append(self._spend(tree, agents))
        start, is_timed = operations[0].start, operations[0].start and any(operation.end for operation in operations)
        self.durations.append((max(operation.until for operation in operations) - start) / 1e9 if is_timed else None)
        self.started_at = self.started_at or start / 1e9 or None

    def _add_steps(self, actions: list[_PendingStep], request: list[SpanMessage]) -> None:
        user_messages: set[tuple[int, str]] = set()
        for action in actions:
            operation, is_first = action.operation, action is actions[0]
            self._take_results(action)
            if action.scope is None:  # what a sub-agent is told comes from its caller, not from the user
                inputs = operation.inputs or (request if is_first else [])
                if not self.events:
                    self.events += [Message("system", said.text) for said in inputs if said.role == "system"]
                words = [each for each in _user_words(inputs, is_first) if each not in user_messages]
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
            self.events.append(step)
            self.latest[action.scope] = action
            for id in {call.id for call in action.calls} - {""}:
                self.unanswered[id] = [call for call in action.calls if call.id == id]

    def _take_results(self, action: _PendingStep) -> None:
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
                if position >= action.asked and not tool.has_arguments:
                    no_arguments += 1
                elif call.result is None and tool.end is not None:
                    call.result = ""  # it ran, so a replay must run it too
        self.seen["no_arguments"] += no_arguments
        schemas = [] if no_arguments else self._schemas()
        known = [seconds for seconds in self.durations if seconds is not None]
        return Trace(
            self.name,
            0,
            self.events,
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
            unlisted = action.calls[action.asked :] if action.operation.schemas else action.calls
            if any(call.tool not in by_name for call in unlisted):
                return []
        return list(by_name.values())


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
    call.result = result.text if call.result is None else call.result
    call.error = call.error or ("tool_error" if result.failed else None)


def _user_words(inputs: list[SpanMessage], is_first: bool) -> list[tuple[int, str]]:
    """What the user said since the model last spoke, numbered so that a second "yes" differs from the first."""
    words = [said for said in inputs if said.role == "user" and said.text.strip() and not _results(said)]
    recent = set(map(id, _since_reply(inputs)))
    numbered = [(number, said.text) for number, said in enumerate(words) if id(said) in recent]
    return numbered or ([(len(words) - 1, words[-1].text)] if is_first and words else [])


def _pending_steps(tree: SpanTree) -> list[_PendingStep]:
    """Pair the calls that models requested with the tool spans: by id, then by arguments, then by name."""
    actions = []
    for model in tree.of_kind("model"):
        calls = model.reply.calls
        actions.append(_PendingStep(model, tree.nearest(model, "tool"), calls, len(calls)))
    tools = tree.of_kind("tool")
    for key in (_by_id, _by_arguments, _by_name):
        tools = _pair(tree, actions, tools, key)
    return _place_unasked(tree, actions, tools)


def _by_id(call: Call, scope: GenAIOperation | None) -> Hashable:
    return call.id or None


def _by_arguments(call: Call, scope: GenAIOperation | None) -> Hashable:
    return call.tool, msgspec.json.encode(normalise_numbers(call.arguments), order="sorted")


def _by_name(call: Call, scope: GenAIOperation | None) -> Hashable:
    return call.tool, scope


def _pair(
    tree: SpanTree,
    actions: list[_PendingStep],
    tools: list[GenAIOperation],
    key: Callable[[Call, GenAIOperation | None], Hashable],
) -> list[GenAIOperation]:
    """Ids are reused and arguments repeat, so a tool goes to the nearest open request. Returns the tools left over."""
    waiting: dict[Hashable, list[tuple[_PendingStep, int]]] = defaultdict(list)
    ahead = actions[::-1]
    left = []
    for tool in tools:
        while ahead and ahead[-1].operation.start <= tool.start:
            action = ahead.pop()
            for position, call in enumerate(action.calls):
                if position not in action.ran:
                    waiting[key(call, action.scope)].append((action, position))
        wanted = key(tool.call, tree.nearest(tool, "tool"))
        if wanted is None or not waiting[wanted]:
            left.append(tool)
            continue
        best = max(
            waiting[wanted], key=lambda each: (tree.shared_ancestors(tool, each[0].operation), each[0].operation.start)
        )
        waiting[wanted].remove(best)
        action, position = best
        action.ran[position] = tool
        call, ran = action.calls[position], tool.call
        call.id, call.result, call.seconds = call.id or ran.id, ran.result, ran.seconds
        call.error = call.error or ran.error
        if not call.arguments and call.raw_arguments is None:
            call.arguments = ran.arguments
    return left


def _place_unasked(tree: SpanTree, actions: list[_PendingStep], tools: list[GenAIOperation]) -> list[_PendingStep]:
    """A tool that no recorded reply asks for belongs to its agent's latest model call, if there is one."""
    ahead, placed = actions[::-1], []
    latest: dict[GenAIOperation | None, dict[GenAIOperation | None, _PendingStep]] = defaultdict(
        dict
    )  # by scope, then by agent
    for tool in tools:
        while ahead and ahead[-1].operation.start <= tool.start:
            placed.append(action := ahead.pop())
            latest[action.scope][tree.nearest(action.operation, "agent")] = action
        scope, agent = tree.nearest(tool, "tool"), tree.nearest(tool, "agent")
        owner = latest[scope].get(agent) or max(
            latest[scope].values(), key=lambda each: each.operation.start, default=None
        )
        if owner is None or (owner.operation.kind == "tool" and tool.start >= owner.operation.until):
            placed.append(owner := _PendingStep(tool, scope, [], 0))
            latest[scope][agent] = owner
        owner.ran[len(owner.calls)] = tool
        owner.calls.append(tool.call)
    return placed + ahead[::-1]
