"""Langfuse traces: downloads, API replies and exported observations. Each observation is read as a span."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from .._util.documents import shaped, within
from .._util.json_text import parse_json
from ..errors import InputError
from ..trace import Usage
from .base import Format, Imported, Source
from .control_flow import is_pause
from .otel.attempts import import_operations
from .otel.conventions import CALL_ID, TOOL_NAME, reply_in, set_call
from .otel.messages import decoded, first, messages_in, schemas_in
from .otel.operations import GenAIOperation, OperationKind, count, usage_from
from .otel.spans import Record, nanoseconds

_KINDS: dict[str, OperationKind] = {"GENERATION": "model", "TOOL": "tool", "AGENT": "agent"}
_TYPES = (*_KINDS, "SPAN", "EVENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
_PASSED_THROUGH = ("prompt_details.", "completion_details.", "details.")  # an instrumentation's parts of a whole


def recognises(document: Any) -> bool:
    """Whether the document holds Langfuse traces or observations."""
    if isinstance(document, list):
        return any(map(recognises, document[:5]))
    if not isinstance(document, dict):
        return False
    if _is_observation(document) or {"observations", "htmlPath"} <= document.keys():
        return True
    return recognises(document.get("observations") or document.get("trace") or document.get("data"))


def read(document: Any, source: Source) -> Imported:
    """Read the observations as attempts."""
    found: dict[tuple[str, str], tuple[GenAIOperation, Record]] = {}  # a download lists each observation twice
    has_scores = False
    for number, (observation, trace) in enumerate(_observations(document), 1):
        with within(f"observation {number}"):
            operation = _operation(observation, trace)
        found.setdefault((operation.trace, operation.id), (operation, observation))
        has_scores = has_scores or bool(trace.get("scores"))
    if not found:
        raise InputError("it holds no observations")
    _find_untyped_tools(list(found.values()))
    imported = import_operations((operation for operation, _ in found.values()), "langfuse")
    if has_scores:
        imported.notes.append("Langfuse scores are not read as outcomes: the file does not say which one is a pass.")
    return imported


def _is_observation(record: Record) -> bool:
    return record.get("type") in _TYPES and "id" in record and first(record, "startTime", "start_time") is not None


def _observations(document: Any) -> Iterator[tuple[Record, Record]]:
    """Each observation, with its trace's own record if the file has it."""
    if isinstance(document, list):
        for item in document:
            yield from _observations(item)
        return
    record = shaped(document, Record)
    if "observations" in record or isinstance(record.get("trace"), dict):
        trace = shaped(record.get("trace") or record, Record)
        for holder in (record,) if trace is record or "trace" not in record else (record, trace):
            listed = shaped(holder.get("observations") or [], list[Any])
            if any(isinstance(each, str) for each in listed):
                raise InputError("it lists only the ids of its observations; download each trace, or the observations")
            yield from ((each, trace) for each in shaped(listed, list[Record]))
    elif isinstance(record.get("data"), list):
        yield from _observations(record["data"])
    else:
        yield record, {}


def _operation(observation: Record, trace: Record) -> GenAIOperation:
    id, trace_id = observation.get("id"), first(observation, "traceId", "trace_id") or trace.get("id")
    if not (id and trace_id):
        raise InputError(f"it has no {'traceId' if id else 'id'}")
    operation = GenAIOperation(
        _KINDS.get(str(observation.get("type")), "other"),
        str(trace_id),
        str(id),
        str(first(observation, "parentObservationId", "parent_observation_id") or ""),
        nanoseconds(first(observation, "startTime", "start_time")) or 0,
        nanoseconds(first(observation, "endTime", "end_time")),
        (str(_section(_section(observation, "metadata"), "scope").get("name", "")), str(observation.get("name") or "")),
        str(first(trace, "sessionId", "session_id") or first(observation, "sessionId", "session_id") or ""),
    )
    status = str(first(observation, "statusMessage", "status_message") or "")
    operation.error, operation.is_paused = status if observation.get("level") == "ERROR" else None, is_pause(status)
    if operation.kind == "tool":
        _read_tool(operation, observation)
    elif operation.kind == "model":
        _read_generation(operation, observation)
    elif operation.kind == "agent":
        operation.inputs = messages_in(_payload(observation, "input"), "user")
    return operation


def _section(record: Record, *keys: str) -> Record:
    section = decoded(first(record, *keys))
    return section if isinstance(section, dict) else {}


def _payload(observation: Record, key: str) -> Any:
    """Some exports encode text as JSON once more."""
    value = observation.get(key)
    if isinstance(value, str) and value.startswith('"'):
        try:
            return parse_json(value)
        except ValueError:
            pass
    return value


def _read_tool(operation: GenAIOperation, observation: Record) -> None:
    operation.kind = "tool"
    attributes = _section(_section(observation, "metadata"), "attributes")
    name = first(attributes, *TOOL_NAME) or operation.layer[1].removeprefix("running tool: ").removeprefix(
        "execute_tool "
    )
    set_call(
        operation, str(name), first(attributes, *CALL_ID), *(_payload(observation, key) for key in ("input", "output"))
    )
    if operation.layer[0] == "langsmith" and operation.call.arguments.keys() == {
        "input"
    }:  # its wrapping of the arguments
        inner = operation.call.arguments["input"]
        operation.call.arguments = inner if isinstance(inner, dict) else operation.call.arguments


def _read_generation(operation: GenAIOperation, observation: Record) -> None:
    request, reply = decoded(_payload(observation, "input")), _payload(observation, "output")
    for holder in (request, decoded(reply)):
        if isinstance(holder, dict):
            operation.schemas = operation.schemas or schemas_in(holder.get("tools"))
    if isinstance(request, list):  # the LangChain handler appends the tool schemas as messages
        operation.schemas += schemas_in([each["content"] for each in request if _is_definition(each)])
        request = [each for each in request if not _is_definition(each)]
    operation.inputs, operation.outputs = messages_in(request, "user"), reply_in(reply)
    operation.model = str(first(observation, "model", "providedModelName", "provided_model_name") or "")
    operation.usage = _usage(observation)


def _is_definition(message: Any) -> bool:
    if not isinstance(message, dict) or message.get("role") != "tool" or "tool_call_id" in message:
        return False
    return isinstance(content := message.get("content"), dict) and bool({"function", "input_schema"} & content.keys())


def _usage(observation: Record) -> Usage:
    """Langfuse's buckets are disjoint, unless they were passed through unchanged or the total shows otherwise."""
    details = _section(observation, "usageDetails", "usage_details") or _section(observation, "usage")
    if details.get("unit") not in (None, "TOKENS"):
        details = {}
    counts = {key: number for key, value in details.items() if (number := count(value)) is not None}
    prompt = first(counts, "input", "input_tokens", "prompt_tokens", "promptTokens")
    completion = first(counts, "output", "output_tokens", "completion_tokens", "completionTokens")
    if not counts:
        prompt = count(first(observation, "inputUsage", "promptTokens"))
        completion = count(first(observation, "outputUsage", "completionTokens"))
    parts = {key: n for key, n in counts.items() if key not in ("input", "input_tokens", "output", "output_tokens")}
    if prompt is not None and completion is not None and first(counts, "total", "total_tokens") != prompt + completion:
        beside = {key: n for key, n in parts.items() if not key.startswith(_PASSED_THROUGH) and "Cost" not in key}
        prompt += _sum(beside, "input", "cache") or 0
        completion += _sum(beside, "output", "reasoning") or 0
    costs = _section(observation, "costDetails", "cost_details")
    cost = costs.get("total") or first(observation, "calculatedTotalCost", "totalCost", "total_cost")
    read, written = _sum(parts, "cache_read", "cached"), _sum(parts, "cache_creation", "cache_write")
    return usage_from(prompt, completion, read, written, _sum(parts, "reasoning"), cost)


def _sum(counts: dict[str, int], *words: str) -> int | None:
    found = [number for key, number in counts.items() if any(word in key for word in words)]
    return sum(found) if found else None


def _find_untyped_tools(found: list[tuple[GenAIOperation, Record]]) -> None:
    """Before Langfuse had the TOOL type, a tool was a SPAN named after it."""
    asked = Counter((operation.trace, call.tool) for operation, _ in found for call in operation.reply.calls)
    typed = {(operation.trace, operation.call.tool) for operation, _ in found if operation.kind == "tool"}
    spans = [
        ((operation.trace, operation.layer[1]), operation, record)
        for operation, record in found
        if record.get("type") == "SPAN"
    ]
    named = Counter(name for name, _, _ in spans)
    for name, operation, record in spans:
        if name not in typed and named[name] <= asked[name]:
            _read_tool(operation, record)


FORMAT = Format("a Langfuse trace (an object with observations)", recognises, read)
