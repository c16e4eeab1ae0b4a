"""Making one span of each model call and each tool call, however many layers of instrumentation recorded it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import msgspec

from ..._util.values import same
from ...trace import NO_USAGE, Usage
from .messages import Said
from .work import Kind, Tree, Work


def merge_layers(tree: Tree) -> int:
    """Fold each repeat into its twin, and return how many there were."""
    nested = _merge_nested_models(tree) + _merge_nested_tools(tree)
    return nested + _merge_overlapping(tree, "model", _same_reply) + _merge_overlapping(tree, "tool", _same_call)


def drop_failed_requests(tree: Tree) -> int:
    """A request that got no reply is not something the agent did."""
    models = tree.of_kind("model")
    failed = [work for work in models if work.error is not None and not work.outputs and not work.usage.tokens]
    wrappers = {tree.nearest(work, "model", "tool") for work in failed}
    for work in failed:
        work.kind = "other"
    return sum(work not in wrappers for work in failed)


def adopt_sub_agents(tree: Tree) -> None:
    """Some layers put a sub-agent beside its caller. It belongs under the tool during which it ran."""
    tools = tree.of_kind("tool")
    for agent in tree.of_kind("agent"):
        if agent.end is None or tree.nearest(agent, "tool"):
            continue
        around = [tool for tool in tools if tool.start <= agent.start and agent.until <= tool.until]
        if callers := [tool for tool in around if agent not in tree.above(tool)]:
            agent.parent = callers[-1].id


def infer_model_calls(tree: Tree) -> None:
    """Some agents run in another process, and their span alone shows what the model said and spent."""
    tools = tree.of_kind("tool")
    starts = {tool.call.id: tool.start for tool in reversed(tools) if tool.call.id}
    models = tree.of_kind("model")
    covered = {above for model in models for above in _within_tool(tree, model)}
    for agent in sorted(tree.of_kind("agent"), key=lambda work: -len(list(tree.above(work)))):
        if agent in covered or not agent.outputs:
            continue
        scope = tree.nearest(agent, "tool")
        if any(agent.start <= each.start <= agent.until and tree.nearest(each, "tool") is scope for each in models):
            continue
        covered.update(_within_tool(tree, agent))
        is_counted_above = any(each.usage.tokens for each in tree.above(agent) if each.kind == "agent" and each.outputs)
        start = agent.start
        replies = _replies(agent.outputs)
        for number, said in enumerate(replies):
            reply = replace(agent, kind="model", id=f"{agent.id}/{number:09}", parent=agent.id, inferred=True)
            reply.outputs, reply.inputs = said, replies[number - 1] if number else agent.inputs
            if number:
                known = [starts[call.id] for call in reply.reply.calls if call.id in starts]
                start = max(start, min(known, default=start) if reply.reply.calls else agent.until)
            reply.start = start
            reply.usage = NO_USAGE if number or is_counted_above else agent.usage
            tree.add(reply)


def _within_tool(tree: Tree, work: Work) -> list[Work]:
    above = list(tree.above(work))
    return above[: next((index for index, each in enumerate(above) if each.kind == "tool"), len(above))]


def _replies(outputs: list[Said]) -> list[list[Said]]:
    """A reply goes on until a tool answers, or until words follow its calls."""
    replies: list[list[Said]] = []
    for said in outputs:
        last = replies[-1][-1] if replies else None
        if last is None or (said.role == "assistant" and (last.role != "assistant" or (last.calls and said.text))):
            replies.append([])
        replies[-1].append(said)
    return replies


def _merge_nested_models(tree: Tree) -> int:
    inner: dict[Work, list[Work]] = defaultdict(list)
    merged = 0
    for work in sorted(tree.of_kind("model"), key=lambda work: -len(list(tree.above(work)))):
        if len(inner[work]) == 1:
            _absorb(work, inner[work][0])
            merged += 1
        elif inner[work]:
            work.kind = "agent"  # a loop around several model calls, whose tokens are their sum
        outer = tree.nearest(work, "model", "tool", "agent")
        if outer and outer.kind == "model":
            inner[outer] += inner[work] if work.kind == "agent" else [work]
    return merged


def _merge_nested_tools(tree: Tree) -> int:
    merged = 0
    for work in tree.of_kind("tool"):
        outer = tree.nearest(work, "model", "tool", "agent")
        if outer is None or outer.kind != "tool" or outer.call.tool != work.call.tool:
            continue
        # Two layers may each have their own ids, and their own way to write the arguments.
        if outer.layer != work.layer or _same_call(outer, work):
            _absorb(outer, work)
            merged += 1
    return merged


def _merge_overlapping(tree: Tree, kind: Kind, is_same: Callable[[Work, Work], bool]) -> int:
    """Layers that do not share a context put their spans side by side. One layer never records a thing twice."""
    running: list[tuple[Work, set[tuple[str, str]]]] = []
    merged = 0
    for work in tree.of_kind(kind):
        running = [(other, layers) for other, layers in running if other.until > work.start]
        for other, layers in running:
            has_same_id = bool(work.call.id) and work.call.id == other.call.id
            if (work.layer not in layers or has_same_id) and is_same(other, work):
                _absorb(other, work)
                layers.add(work.layer)
                merged += 1
                break
        else:
            running.append((work, {work.layer}))
    return merged


def _same_reply(one: Work, other: Work) -> bool:
    if one.response_id and one.response_id == other.response_id:
        return True
    tokens = one.usage.tokens, other.usage.tokens
    if not (one.model in other.model or other.model in one.model) or (all(tokens) and tokens[0] != tokens[1]):
        return False
    if not (one.outputs and other.outputs):
        # With no words to compare, it takes equal counts, or one span inside the other and barely shorter.
        return all(tokens) or (other.until <= one.until and other.until - other.start > 0.9 * (one.until - one.start))
    ours, theirs = one.reply, other.reply
    if len(ours.calls) != len(theirs.calls) or (not ours.calls and ours.text.strip() != theirs.text.strip()):
        return False
    return all(
        a.tool == b.tool and (a.id == b.id if a.id and b.id else same(a.arguments, b.arguments))
        for a, b in zip(ours.calls, theirs.calls, strict=True)
    )


def _same_call(one: Work, other: Work) -> bool:
    if one.call.tool != other.call.tool or (one.call.id and other.call.id and one.call.id != other.call.id):
        return False
    return not (one.has_arguments and other.has_arguments) or same(one.call.arguments, other.call.arguments)


def _absorb(kept: Work, twin: Work) -> None:
    """The inner layer is nearer to the wire, so its account of a model call comes first."""
    twin.kind = "other"
    kept.inputs, kept.schemas = twin.inputs or kept.inputs, twin.schemas or kept.schemas
    if twin.outputs and len(twin.reply.calls) >= len(kept.reply.calls):
        kept.outputs = twin.outputs
    kept.model, kept.stop = twin.model or kept.model, twin.stop or kept.stop
    kept.response_id = twin.response_id or kept.response_id
    usage = max(twin.usage, kept.usage, key=_detail)
    kept.usage = msgspec.structs.replace(usage, cost=twin.usage.cost or kept.usage.cost)
    call = kept.call
    call.id, call.error = call.id or twin.call.id, call.error or twin.call.error
    call.result = twin.call.result if call.result is None else call.result
    if not kept.has_arguments:
        call.arguments, kept.has_arguments = twin.call.arguments, twin.has_arguments


def _detail(usage: Usage) -> tuple[bool, int]:
    return usage.tokens is not None, sum(map(bool, (usage.cache_read, usage.cache_write, usage.reasoning)))
