"""Spans interpreted as operations, their tree, and the merging of duplicates that layers of instrumentation record."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec

from ..._util.values import same
from ...errors import InputError
from ...trace import NO_USAGE, Call, Usage
from ..control_flow import awaits_approval, is_hand_off, is_pause
from .messages import SpanMessage

OperationKind = Literal["model", "tool", "agent", "other"]
MAX_SPAN_DEPTH = 1000


@dataclass(eq=False)
class GenAIOperation:
    """A span interpreted as a model call, a tool call, an agent or something else."""

    kind: OperationKind
    trace: str
    id: str
    parent: str
    start: int  # nanoseconds since 1970
    end: int | None
    layer: tuple[str, str]  # the instrumentation and its name for the span
    conversation: str = ""
    fields: dict[str, str | int] = field(default_factory=dict)  # see `short_fields`
    error: str | None = None
    model: str = ""
    tier: str | None = None  # the service tier, which has prices of its own
    response_id: str = ""
    stop: str | None = None
    inputs: list[SpanMessage] = field(default_factory=list)
    outputs: list[SpanMessage] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    schemas: list[dict[str, Any]] = field(default_factory=list)
    call: Call = field(default_factory=lambda: Call("", {}))  # of a tool
    has_arguments: bool = False  # recording them is optional
    inferred: bool = False  # a model call known only from its agent's output
    is_cut: bool = False  # the tracer dropped attributes, or the end of a call's arguments
    is_paused: bool = False  # a tool that stopped to wait for approval, and may run again

    @property
    def reply(self) -> SpanMessage:
        """The assistant's output as one message."""
        said = [each for each in self.outputs if each.role == "assistant"]
        text = "\n".join(each.text for each in said if each.text)
        calls = [call for each in said for call in each.calls]
        return SpanMessage("assistant", text, "".join(each.reasoning for each in said), calls)

    @property
    def until(self) -> int:
        """The end time, or the start time if it never ended."""
        return max(self.start, self.end or 0)

    @property
    def seconds(self) -> float | None:
        """The duration, if it is known."""
        return None if self.end is None or not self.start or self.inferred else (self.until - self.start) / 1e9


class SpanTree:
    """The spans of one trace. A parent that is not in the file makes its child a root."""

    def __init__(self, operations: Iterable[GenAIOperation]) -> None:
        self._by_id = {operation.id: operation for operation in operations}

    def add(self, operation: GenAIOperation) -> None:
        """Add an operation to the tree."""
        self._by_id[operation.id] = operation

    def ancestors(self, operation: GenAIOperation) -> Iterator[GenAIOperation]:
        """Its ancestors, nearest first."""
        for _ in range(MAX_SPAN_DEPTH):
            if operation.parent not in self._by_id:
                return
            operation = self._by_id[operation.parent]
            yield operation
        raise InputError(f"the parents of span {operation.id} form a loop, or nest more than {MAX_SPAN_DEPTH} deep")

    def nearest(self, operation: GenAIOperation, *kinds: OperationKind) -> GenAIOperation | None:
        """Its nearest ancestor of one of these kinds."""
        return next((each for each in self.ancestors(operation) if each.kind in kinds), None)

    def of_kind(self, kind: OperationKind) -> list[GenAIOperation]:
        """The operations of one kind in order of time, or in file order if they have no times."""
        found = [operation for operation in self._by_id.values() if operation.kind == kind]
        return sorted(
            found, key=lambda operation: (operation.start, operation.until, operation.id if operation.start else "")
        )

    def shared_ancestors(self, one: GenAIOperation, other: GenAIOperation) -> int:
        """How many of `one`'s ancestors are `other` or its ancestors."""
        return len(set(self.ancestors(one)).intersection([other, *self.ancestors(other)]))


def usage_from(
    prompt: int | None, completion: int | None, read: int | None, written: int | None, thought: int | None, cost: Any
) -> Usage:
    """Disjoint buckets from counts that include their cached and reasoning tokens. A cost of 0 means unpriced."""
    cost = amount(cost) or None
    cached = (read or 0) + (written or 0)
    if not (prompt or cached):  # no prompt is empty: zeros come from a server that does not count
        return Usage(output=completion or None, cost=cost)
    if prompt is not None and cached <= prompt:
        prompt -= cached
    if completion is not None and (thought or 0) <= completion:
        completion -= thought or 0
    return Usage(prompt, completion, read, written, None, thought, cost)


def amount(value: Any) -> float | None:
    """The value as a plausible non-negative number, or None."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number <= 1e12 else None


def count(value: Any) -> int | None:
    """The value as a plausible count, or None."""
    number = amount(value)
    return None if number is None else int(number)


def clear_control_flow(operations: Iterable[GenAIOperation]) -> None:
    """A pause or a hand-off that was recorded as an exception is no error."""
    for operation in operations:
        call, error = operation.call, operation.error or ""
        operation.is_paused |= is_pause(error) or awaits_approval(call.result or "")
        if operation.is_paused or is_hand_off(error):
            operation.error = call.error = call.result = None


def merge_layers(tree: SpanTree) -> int:
    """Merge the spans that several layers of instrumentation recorded for one call. Returns how many were merged."""
    nested = _merge_nested_models(tree) + _merge_nested_tools(tree)
    return nested + _merge_overlapping(tree, "model", _same_reply) + _merge_overlapping(tree, "tool", _same_call)


def drop_failed_requests(tree: SpanTree) -> int:
    """Drop the model requests that got no reply, and return how many. They are retries, not steps."""
    models = tree.of_kind("model")
    failed = [
        operation
        for operation in models
        if operation.error is not None and not operation.outputs and not operation.usage.tokens
    ]
    wrappers = {tree.nearest(operation, "model", "tool") for operation in failed}
    for operation in failed:
        operation.kind = "other"
    return sum(operation not in wrappers for operation in failed)


def adopt_sub_agents(tree: SpanTree) -> None:
    """Move a sub-agent that was recorded beside its caller under the tool call during which it ran."""
    tools = tree.of_kind("tool")
    for agent in tree.of_kind("agent"):
        if agent.end is None or tree.nearest(agent, "tool"):
            continue
        around = [tool for tool in tools if tool.start <= agent.start and agent.until <= tool.until]
        if callers := [tool for tool in around if agent not in tree.ancestors(tool)]:
            agent.parent = callers[-1].id


def infer_model_calls(tree: SpanTree) -> None:
    """Add the model calls of agents that ran in another process, from the output on their own spans."""
    tools = tree.of_kind("tool")
    starts = {tool.call.id: tool.start for tool in reversed(tools) if tool.call.id}
    models = tree.of_kind("model")
    covered = {above for model in models for above in _within_tool(tree, model)}
    for agent in sorted(tree.of_kind("agent"), key=lambda operation: -len(list(tree.ancestors(operation)))):
        if agent in covered or not agent.outputs:
            continue
        scope = tree.nearest(agent, "tool")
        if any(agent.start <= each.start <= agent.until and tree.nearest(each, "tool") is scope for each in models):
            continue
        covered.update(_within_tool(tree, agent))
        is_counted_above = any(
            each.usage.tokens for each in tree.ancestors(agent) if each.kind == "agent" and each.outputs
        )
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


def _within_tool(tree: SpanTree, operation: GenAIOperation) -> list[GenAIOperation]:
    above = list(tree.ancestors(operation))
    return above[: next((index for index, each in enumerate(above) if each.kind == "tool"), len(above))]


def _replies(outputs: list[SpanMessage]) -> list[list[SpanMessage]]:
    """Split an agent's output into replies. Each ends when a tool answers, or when text follows its calls."""
    replies: list[list[SpanMessage]] = []
    for said in outputs:
        last = replies[-1][-1] if replies else None
        if last is None or (said.role == "assistant" and (last.role != "assistant" or (last.calls and said.text))):
            replies.append([])
        replies[-1].append(said)
    return replies


def _merge_nested_models(tree: SpanTree) -> int:
    inner: dict[GenAIOperation, list[GenAIOperation]] = defaultdict(list)
    merged = 0
    for operation in sorted(tree.of_kind("model"), key=lambda operation: -len(list(tree.ancestors(operation)))):
        if len(inner[operation]) == 1:
            _absorb(operation, inner[operation][0])
            merged += 1
        elif inner[operation]:
            operation.kind = "agent"  # a loop around several model calls, whose tokens are their sum
        outer = tree.nearest(operation, "model", "tool", "agent")
        if outer and outer.kind == "model":
            inner[outer] += inner[operation] if operation.kind == "agent" else [operation]
    return merged


def _merge_nested_tools(tree: SpanTree) -> int:
    merged = 0
    for operation in tree.of_kind("tool"):
        outer = tree.nearest(operation, "model", "tool", "agent")
        if outer is None or outer.kind != "tool" or outer.call.tool != operation.call.tool:
            continue
        # Two layers may each have their own ids, and their own way to write the arguments.
        if outer.layer != operation.layer or _same_call(outer, operation):
            _absorb(outer, operation)
            merged += 1
    return merged


def _merge_overlapping(
    tree: SpanTree, kind: OperationKind, is_same: Callable[[GenAIOperation, GenAIOperation], bool]
) -> int:
    """Merge sibling spans of one call, which come from layers that do not share a context."""
    running: list[tuple[GenAIOperation, set[tuple[str, str]]]] = []
    merged = 0
    for operation in tree.of_kind(kind):
        running = [(other, layers) for other, layers in running if other.until > operation.start]
        for other, layers in running:
            has_same_id = bool(operation.call.id) and operation.call.id == other.call.id
            if (operation.layer not in layers or has_same_id) and is_same(other, operation):
                _absorb(other, operation)
                layers.add(operation.layer)
                merged += 1
                break
        else:
            running.append((operation, {operation.layer}))
    return merged


def _same_reply(one: GenAIOperation, other: GenAIOperation) -> bool:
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


def _same_call(one: GenAIOperation, other: GenAIOperation) -> bool:
    if one.call.tool != other.call.tool or (one.call.id and other.call.id and one.call.id != other.call.id):
        return False
    return not (one.has_arguments and other.has_arguments) or same(one.call.arguments, other.call.arguments)


def _absorb(kept: GenAIOperation, duplicate: GenAIOperation) -> None:
    """Merge a duplicate into `kept`. The inner layer is nearer to the request, so its record of a model call wins."""
    duplicate.kind = "other"
    kept.inputs, kept.schemas = duplicate.inputs or kept.inputs, duplicate.schemas or kept.schemas
    if duplicate.outputs and len(duplicate.reply.calls) >= len(kept.reply.calls):
        kept.outputs = duplicate.outputs
    kept.model, kept.stop = duplicate.model or kept.model, duplicate.stop or kept.stop
    kept.response_id = duplicate.response_id or kept.response_id
    usage = max(duplicate.usage, kept.usage, key=_detail)
    kept.usage = msgspec.structs.replace(usage, cost=duplicate.usage.cost or kept.usage.cost)
    kept.is_cut, kept.is_paused = kept.is_cut or duplicate.is_cut, kept.is_paused or duplicate.is_paused
    call = kept.call
    call.id, call.error = call.id or duplicate.call.id, call.error or duplicate.call.error
    call.result = duplicate.call.result if call.result is None else call.result
    if not kept.has_arguments:
        call.arguments, kept.has_arguments = duplicate.call.arguments, duplicate.has_arguments


def _detail(usage: Usage) -> tuple[bool, int]:
    return usage.tokens is not None, sum(map(bool, (usage.cache_read, usage.cache_write, usage.reasoning)))
