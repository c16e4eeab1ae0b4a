"""Pairing the calls that models asked for with the spans of the tools that ran."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import msgspec

from ..._util.values import normalise_numbers
from ...trace import Call
from .work import Tree, Work


@dataclass(eq=False)
class Action:
    """A step to be. Its work is the model call, or its first tool where no model call was recorded."""

    work: Work
    scope: Work | None  # the tool inside which a sub-agent took it
    calls: list[Call]
    asked: int  # the first so many calls are in the model's reply
    ran: dict[int, Work] = field(default_factory=dict)  # by position in `calls`


def actions_of(tree: Tree) -> list[Action]:
    actions = []
    for model in tree.of_kind("model"):
        calls = model.reply.calls
        actions.append(Action(model, tree.nearest(model, "tool"), calls, len(calls)))
    tools = tree.of_kind("tool")
    for key in (_by_id, _by_arguments, _by_name):
        tools = _pair(tree, actions, tools, key)
    return _place_unasked(tree, actions, tools)


def _by_id(call: Call, scope: Work | None) -> Hashable:
    return call.id or None


def _by_arguments(call: Call, scope: Work | None) -> Hashable:
    return call.tool, msgspec.json.encode(normalise_numbers(call.arguments), order="sorted")


def _by_name(call: Call, scope: Work | None) -> Hashable:
    return call.tool, scope


def _pair(
    tree: Tree, actions: list[Action], tools: list[Work], key: Callable[[Call, Work | None], Hashable]
) -> list[Work]:
    """Ids are reused and arguments repeat, so a tool goes to the nearest open request. Returns the tools left over."""
    waiting: dict[Hashable, list[tuple[Action, int]]] = defaultdict(list)
    ahead = actions[::-1]
    left = []
    for tool in tools:
        while ahead and ahead[-1].work.start <= tool.start:
            action = ahead.pop()
            for position, call in enumerate(action.calls):
                if position not in action.ran:
                    waiting[key(call, action.scope)].append((action, position))
        wanted = key(tool.call, tree.nearest(tool, "tool"))
        if wanted is None or not waiting[wanted]:
            left.append(tool)
            continue
        best = max(waiting[wanted], key=lambda each: (tree.kinship(tool, each[0].work), each[0].work.start))
        waiting[wanted].remove(best)
        action, position = best
        action.ran[position] = tool
        call, ran = action.calls[position], tool.call
        call.id, call.result, call.seconds = call.id or ran.id, ran.result, ran.seconds
        call.error = call.error or ran.error
        if not call.arguments and call.raw_arguments is None:
            call.arguments = ran.arguments
    return left


def _place_unasked(tree: Tree, actions: list[Action], tools: list[Work]) -> list[Action]:
    """A tool that no recorded reply asks for belongs to its agent's latest model call, if there is one."""
    ahead, placed = actions[::-1], []
    latest: dict[Work | None, dict[Work | None, Action]] = defaultdict(dict)  # by scope, then by agent
    for tool in tools:
        while ahead and ahead[-1].work.start <= tool.start:
            placed.append(action := ahead.pop())
            latest[action.scope][tree.nearest(action.work, "agent")] = action
        scope, agent = tree.nearest(tool, "tool"), tree.nearest(tool, "agent")
        owner = latest[scope].get(agent) or max(latest[scope].values(), key=lambda each: each.work.start, default=None)
        if owner is None or (owner.work.kind == "tool" and tool.start >= owner.work.until):
            placed.append(owner := Action(tool, scope, [], 0))
            latest[scope][agent] = owner
        owner.ran[len(owner.calls)] = tool
        owner.calls.append(tool.call)
    return placed + ahead[::-1]
