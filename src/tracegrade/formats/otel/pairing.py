"""Which model request each tool span answers."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

import msgspec

from ..._util.values import normalise_numbers
from ...trace import Call
from .messages import is_cut
from .operations import GenAIOperation, SpanTree

_HAND_OFF_SPAN = re.compile(r"handoff( to (?P<agent>.+))?", re.IGNORECASE)  # OpenInference, for the OpenAI Agents SDK


@dataclass(eq=False)
class PendingStep:
    """A step being assembled, from a model call or, where none was recorded, from its first tool call."""

    operation: GenAIOperation
    scope: GenAIOperation | None  # the tool call inside which a sub-agent took this step
    calls: list[Call]
    asked: int  # the first so many calls are in the model's reply
    ran: dict[int, GenAIOperation] = field(default_factory=dict)  # by position in `calls`

    @property
    def is_waiting(self) -> bool:
        """Whether a later trace may resume one of its calls."""
        is_asked = self.operation.kind == "model"
        return any(
            call.result is None and (is_asked or self.ran[position].is_paused)
            for position, call in enumerate(self.calls)
        )


def pending_steps(tree: SpanTree, waiting: list[PendingStep]) -> list[PendingStep]:
    """Pair the calls that models requested with the tool spans: by id, then by arguments, then by name.

    `waiting` are steps of earlier traces, whose calls this one may resume.
    """
    actions = []
    for model in tree.of_kind("model"):
        calls = model.reply.calls
        actions.append(PendingStep(model, tree.nearest(model, "tool"), calls, len(calls)))
    _find_silent_pauses(tree)
    paused = [tool for tool in tree.of_kind("tool") if tool.is_paused]
    tools = [tool for tool in tree.of_kind("tool") if not tool.is_paused]
    for key in (_by_id, _by_arguments, _by_name):
        tools = _pair(tree, actions, tools, key)
    tools = _pair_hand_offs(actions, tools)
    pauses = {key for tool in paused for key in _keys(tool.call)}
    stopped = [action for action in actions if pauses and any(pauses & _keys(call) for call in action.calls)]
    tools = _resume(stopped, tools)
    opening = [tool for tool in tools if not actions or tool.start < actions[0].operation.start]
    tools = _resume(waiting, opening) + tools[len(opening) :]
    # A paused span is a call of its own only where nothing else records that call.
    known = {call.tool for action in [*waiting, *actions] for call in action.calls[: action.asked]}
    recorded = [*(tool.call for tool in tools), *(call for action in waiting for call in action.calls)]
    seen = {key for call in recorded for key in _keys(call)} if paused else set()
    for tool in paused:
        if tool.call.tool not in known and seen.isdisjoint(_keys(tool.call)):
            seen |= _keys(tool.call)
            tools.append(tool)
    return _place_unasked(tree, actions, sorted(tools, key=lambda tool: tool.start))


def _find_silent_pauses(tree: SpanTree) -> None:
    """Some tracers record a pause as a span with no result. The same call then runs before the model is asked again."""
    unanswered: dict[Hashable, GenAIOperation] = {}
    for each in sorted([*tree.of_kind("model"), *tree.of_kind("tool")], key=lambda operation: operation.start):
        if each.kind == "model":
            unanswered.clear()
            continue
        key = _by_arguments(each.call, None) if each.has_arguments else None
        earlier = unanswered.pop(key, None)
        if earlier and earlier.until <= each.start and earlier.call.id in ("", each.call.id):
            earlier.is_paused |= each.call.result is not None
        if key and each.call.result is None and not each.call.error:
            unanswered[key] = each


def _keys(call: Call) -> set[Hashable]:
    return {_by_arguments(call, None), *[(call.tool, call.id)] * bool(call.id)}


def _resume(stopped: list[PendingStep], tools: list[GenAIOperation]) -> list[GenAIOperation]:
    """After a pause, a step's tools run again without a new request. Returns the other tools."""
    places: dict[Hashable, list[tuple[PendingStep, int]]] = defaultdict(list)
    for action in stopped:
        for position, call in enumerate(action.calls):
            for key in _keys(call):
                places[key].append((action, position))
    left = []
    for tool in tools:
        found = places.get((tool.call.tool, tool.call.id))
        if places and not found and tool.has_arguments:
            found = places.get(_by_arguments(tool.call, None))
        if earlier := [each for each in found or () if each[0].operation.start <= tool.start]:
            _join(
                *max(earlier, key=lambda each: (each[0].calls[each[1]].result is None, each[0].operation.start)), tool
            )
        else:
            left.append(tool)
    return left


def _pair_hand_offs(actions: list[PendingStep], tools: Iterable[GenAIOperation]) -> list[GenAIOperation]:
    """A hand-off's span is named after the agent, and not after the tool that the model called. Returns the others."""
    left = []
    for tool in tools:
        if not (named := _HAND_OFF_SPAN.fullmatch(tool.call.tool)):
            left.append(tool)
            continue
        name = "transfer_to_" + re.sub(r"\W", "_", named["agent"] or "").lower()
        before = (each for each in reversed(actions) if each.operation.start <= tool.start)
        action = next((each for each in before if each.operation.parent == tool.parent), None) or next(
            (each for each in reversed(actions) if each.operation.start <= tool.start and each.scope is None), None
        )
        free = {place: call for place, call in enumerate(action.calls) if place not in action.ran} if action else {}
        if action and free:
            position = max(free, key=lambda place: (free[place].tool == name, "transfer" in free[place].tool))
            action.ran[position], free[position].seconds = tool, tool.seconds
        else:
            if named["agent"]:
                tool.call.tool, tool.call.arguments, tool.has_arguments = name, {}, True
            left.append(tool)
    return left


def _by_id(call: Call, scope: GenAIOperation | None) -> Hashable:
    return call.id or None


def _by_arguments(call: Call, scope: GenAIOperation | None) -> Hashable:
    return call.tool, msgspec.json.encode(normalise_numbers(call.arguments), order="sorted")


def _by_name(call: Call, scope: GenAIOperation | None) -> Hashable:
    return call.tool, scope


def _pair(
    tree: SpanTree,
    actions: list[PendingStep],
    tools: list[GenAIOperation],
    key: Callable[[Call, GenAIOperation | None], Hashable],
) -> list[GenAIOperation]:
    """Ids are reused and arguments repeat, so a tool goes to the nearest open request. Returns the tools left over."""
    waiting: dict[Hashable, list[tuple[PendingStep, int]]] = defaultdict(list)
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
        _join(*best, tool)
    return left


def _join(action: PendingStep, position: int, tool: GenAIOperation) -> None:
    action.ran[position] = tool
    call, ran = action.calls[position], tool.call
    if ran.error is None and is_cut(call.raw_arguments):  # the tool ran, so the tracer cut them and not the model
        call.arguments = ran.arguments if tool.has_arguments else {"input": call.raw_arguments}
        call.raw_arguments = call.error = None
        tool.is_cut |= not tool.has_arguments
    call.id, call.result, call.seconds = call.id or ran.id, ran.result, ran.seconds
    call.error = call.error or ran.error
    if not call.arguments and call.raw_arguments is None:
        call.arguments = ran.arguments


def _place_unasked(tree: SpanTree, actions: list[PendingStep], tools: list[GenAIOperation]) -> list[PendingStep]:
    """A tool that no recorded reply asks for belongs to its agent's latest model call, if there is one."""
    ahead, placed = actions[::-1], []
    latest: dict[GenAIOperation | None, dict[GenAIOperation | None, PendingStep]] = defaultdict(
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
            placed.append(owner := PendingStep(tool, scope, [], 0))
            latest[scope][agent] = owner
        owner.ran[len(owner.calls)] = tool
        owner.calls.append(tool.call)
    return placed + ahead[::-1]
