"""What a span's attributes mean: the GenAI semantic conventions, old and new, OpenInference, and their dialects."""

from typing import Any

from ...trace import Call, Usage
from ..control_flow import is_hand_off, is_pause
from ..transcript import short_fields
from .messages import (
    SpanMessage,
    arguments_in,
    decoded,
    first,
    is_cut,
    langchain_fields,
    messages_in,
    result_text,
    says_error,
    schemas_in,
)
from .operations import GenAIOperation, OperationKind, amount, count, usage_from
from .spans import Record, Span

_KINDS: dict[str, OperationKind] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "call_llm", "completion", "llm"), "model"),
    **dict.fromkeys(("execute_tool", "tool", "tools/call", "ai.toolcall"), "tool"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent", "workflow", "ai.generatetext"), "agent"),
    "ai.streamtext": "agent",
}
_KIND_KEYS = (
    *("openinference.span.kind", "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind"),
    *("langsmith.span.kind", "mcp.method.name", "ai.operationId"),
)
_NOT_STEPS = ("embedding", "embeddings", "rerank", "reranker", "retriever", "retrieval", "create_agent", "chain")
_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name")
_CONVERSATION = ("gen_ai.conversation.id", "session.id", "gcp.vertex.agent.session_id", "langfuse.session.id")
_INPUTS = ("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "gcp.vertex.agent.llm_request")
_OUTPUTS = ("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion", "gcp.vertex.agent.llm_response")
_SCHEMAS = ("gen_ai.tool.definitions", "llm.tools", "llm.request.functions", "ai.prompt.tools")
TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
CALL_ID = ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments", "gcp.vertex.agent.tool_call_args"),
    *("ai.toolCall.args", "ai.toolCall.input", "input.value", "traceloop.entity.input"),
)
_RESULT = (
    *("gen_ai.tool.call.result", "gen_ai.output", "tool_response", "gcp.vertex.agent.tool_response"),
    *("ai.toolCall.result", "ai.toolCall.output", "output.value", "traceloop.entity.output"),
)
_TOKENS = {  # after one of the prefixes below
    "prompt": ("input_tokens", "prompt_tokens", "prompt"),
    "completion": ("output_tokens", "completion_tokens", "completion"),
    "total": ("total_tokens", "total"),
    "read": (
        *("cache_read.input_tokens", "cache_read_input_tokens", "input_tokens.cached", "prompt_details.cache_read"),
        *("details.cache_read_tokens", "details.cache_read_input_tokens", "details.cached_tokens"),
        *("details.cached_content_tokens", "cached_tokens", "cached_input_tokens", "cachedInputTokens"),
        "inputTokenDetails.cacheReadTokens",
    ),
    "written": (
        *("cache_write.input_tokens", "cache_creation.input_tokens", "cache_creation_input_tokens"),
        *("cache_write_input_tokens", "prompt_details.cache_write", "input_tokens.cache_write"),
        *("details.cache_write_tokens", "details.cache_creation_input_tokens", "inputTokenDetails.cacheWriteTokens"),
    ),
    "thought": (
        *("reasoning.output_tokens", "reasoning_tokens", "completion_details.reasoning", "output_tokens.reasoning"),
        *(
            "details.reasoning_tokens",
            "details.thoughts_tokens",
            "reasoningTokens",
            "outputTokenDetails.reasoningTokens",
        ),
    ),
}
_TOKEN_PREFIXES = ("gen_ai.usage.", "llm.token_count.", "llm.usage.", "gen_ai.aggregated_usage.", "ai.usage.")
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_DETAIL_EVENTS = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion")
_MAX_KEY_PARTS = 20


def conversation_of(span: Span) -> str:
    """The id of the span's conversation, if its attributes give one."""
    return str(first(_flat(span.attributes), *_CONVERSATION) or "")


def operation_of(span: Span) -> GenAIOperation:
    """Interpret a span's attributes as a model call, a tool call, an agent or something else."""
    values = _flat(span.attributes)
    for name, details in span.events:
        if name in _DETAIL_EVENTS:
            values = details | values
    operation = GenAIOperation(
        _kind(values), span.trace, span.id, span.parent, span.start, span.end, (span.scope, span.name)
    )
    operation.conversation, operation.error = str(first(values, *_CONVERSATION) or ""), span.error
    raised = [str(details.get("exception.type")) for name, details in span.events if name == "exception"]
    operation.is_paused = "pydantic_ai.tool.deferral.name" in values or any(map(is_pause, raised))
    operation.error = next(filter(is_hand_off, raised), operation.error)
    operation.is_cut = span.is_cut
    metadata = decoded(values.get("metadata"))
    operation.fields = short_fields(values | ({"metadata": metadata} if isinstance(metadata, dict) else {}))
    if operation.kind == "tool":
        _read_tool(operation, span, values)
    elif operation.kind != "other":
        _read_exchange(operation, span, values)
    return operation


def _kind(values: Record) -> OperationKind:
    if values.get("gen_ai.tool.name") == "(merged tools)":  # Google's ADK sums up parallel calls in one more span
        return "other"
    declared = [str(values[key]).lower() for key in _KIND_KEYS if values.get(key)]
    for name in declared:
        if name in _KINDS or name in _NOT_STEPS or name.startswith("ai.embed"):
            return _KINDS.get(name, "other")
    if values.get("gen_ai.tool.name"):
        return "tool"
    has_exchange = any(key.startswith((*_TOKEN_PREFIXES, *_INPUTS, *_OUTPUTS)) for key in values)
    return "model" if first(values, *_MODEL) and has_exchange else "other"


def _read_tool(operation: GenAIOperation, span: Span, values: Record) -> None:
    name = first(values, *TOOL_NAME) or span.name.removeprefix("execute_tool ").removeprefix("tools/call ")
    events = dict(span.events)
    given, reply = first(values, *_ARGUMENTS), first(values, *_RESULT)
    given = events.get("gen_ai.tool.message", {}).get("content") if given is None else given
    reply = decoded(events.get("gen_ai.choice", {}).get("message")) if reply is None else reply
    if values.get("gen_ai.tool.status") == "error":
        operation.error = operation.error or ""
    set_call(operation, str(name), first(values, *CALL_ID), given, reply)


def set_call(operation: GenAIOperation, name: str, id: Any, given: Any, reply: Any) -> None:
    """Set a tool operation's call from its recorded name, id, arguments and reply."""
    operation.has_arguments = given is not None
    operation.call = Call(
        name, arguments_in(given) if operation.has_arguments else {}, str(id or ""), seconds=operation.seconds
    )
    operation.is_cut |= is_cut(given)
    failed = operation.error is not None or says_error(reply)
    if message := _tool_message(decoded(reply)):
        operation.call.id = operation.call.id or str(message["tool_call_id"] or "")
        reply, failed = message.get("content"), failed or message.get("status") == "error"
    operation.call.result = operation.error if reply is None else result_text(reply)
    operation.call.error = "tool_error" if failed else None


def _tool_message(reply: Any) -> Record | None:
    """The message in which LangChain wraps a tool's reply. A LangGraph command has it last in its update."""
    if not isinstance(reply, dict):
        return None
    if isinstance(update := reply.get("update"), dict) and isinstance(update.get("messages"), list):
        return _tool_message(next(reversed(update["messages"]), None))
    message = langchain_fields(reply)
    return message if "tool" in (message.get("type"), message.get("role")) and "tool_call_id" in message else None


def _read_exchange(operation: GenAIOperation, span: Span, values: Record) -> None:
    operation.model = str(first(values, *_MODEL) or "")
    operation.response_id = str(values.get("gen_ai.response.id") or "")
    operation.usage = _usage(values)
    tier = first(values, "openai.response.service_tier", "gen_ai.openai.response.service_tier")
    operation.tier = tier if isinstance(tier, str) else None
    definitions = _structure(values, _SCHEMAS)
    operation.schemas = schemas_in(definitions)
    operation.is_cut |= isinstance(definitions, list) and any(map(_is_cut_definition, definitions))
    reasons = decoded(first(values, "gen_ai.response.finish_reasons", "llm.finish_reason"))
    reason = reasons[0] if isinstance(reasons, list) and reasons else reasons
    operation.stop = reason if isinstance(reason, str) else None

    asked, answered = _from_events(span, values)
    operation.inputs = messages_in(_structure(values, _INPUTS), "user") or asked
    operation.inputs = operation.inputs or messages_in(first(values, "ai.prompt.messages", "input.value"), "user")
    operation.inputs[:0] = messages_in(values.get("gen_ai.system_instructions"), "system")
    operation.outputs = messages_in(_structure(values, _OUTPUTS), "assistant") or answered
    if operation.kind == "model" and not operation.outputs:
        text, calls = values.get("ai.response.text"), values.get("ai.response.toolCalls")
        vercel = {"content": text, "tool_calls": calls} if text or calls else None
        operation.outputs = reply_in(vercel or first(values, "gen_ai.output", "output.value"))


def _is_cut_definition(definition: Any) -> bool:
    while isinstance(definition, dict) and len(definition) == 1:  # OpenInference nests it under tool.json_schema
        (definition,) = definition.values()
    return is_cut(definition)


def reply_in(value: Any) -> list[SpanMessage]:
    """The messages in a model's reply. JSON that is not a message is a structured answer, and becomes the text."""
    return messages_in(value, "assistant") or ([SpanMessage("assistant", result_text(value))] if decoded(value) else [])


def _from_events(span: Span, values: Record) -> tuple[list[SpanMessage], list[SpanMessage]]:
    events = list(span.events)
    if isinstance(listed := decoded(values.get("events")), list):  # Logfire keeps them in an attribute
        events += [(str(each.get("event.name")), each) for each in listed if isinstance(each, dict)]
    asked, answered = [], []
    for name, fields in events:
        body = decoded(first(fields, "gen_ai.event.content", "body"))
        fields = body if isinstance(body, dict) else fields
        if name in _MESSAGE_EVENTS:
            role = _MESSAGE_EVENTS[name]
            content = decoded(fields.get("content")) if role == "tool" else fields.get("content")
            is_wrapped = isinstance(content, list) and any(isinstance(p, dict) and "toolResult" in p for p in content)
            asked += messages_in({"role": role} | fields | ({"content": content} if is_wrapped else {}), role)
        elif name == "gen_ai.choice" and not count(fields.get("index")):
            message = decoded(fields.get("message"))
            message = message if isinstance(message, dict) else {"content": fields.get("message")}
            message = {"role": "assistant", "tool_calls": fields.get("tool_calls")} | message
            answered += messages_in(message, "assistant")
    return asked, answered


def _usage(values: Record) -> Usage:
    prompt, completion, total, read, written, thought = (
        count(first(values, *(prefix + name for prefix in _TOKEN_PREFIXES for name in names)))
        for names in _TOKENS.values()
    )
    if prompt is not None and completion is not None and total is not None:
        beside, cached = total - prompt - completion, (read or 0) + (written or 0)
        # Against the conventions, some count these apart from the input or the output. The total shows that.
        if beside == cached:
            prompt += cached
        elif beside == thought:
            completion += beside
    cost = first(values, "gen_ai.usage.cost", "gen_ai.usage.total_cost", "llm.cost.total", "operation.cost")
    for keys in (("gen_ai.usage.input_cost", "gen_ai.usage.output_cost"), ("llm.cost.prompt", "llm.cost.completion")):
        sent, received = (amount(values.get(key)) for key in keys)
        if cost is None and sent is not None and received is not None:
            cost = sent + received
    return usage_from(prompt, completion, read, written, thought, cost)


def _flat(values: Record, prefix: str = "") -> Record:
    """Some exports nest attributes by their dots. Each is then found under its full name too."""
    flat = {prefix + key: value for key, value in values.items() if value is not None}
    for key, value in values.items():
        if isinstance(value, dict) and "." not in key and prefix.count(".") < 3:
            flat = _flat(value, f"{prefix}{key}.") | flat
    return flat


def _structure(values: Record, names: tuple[str, ...]) -> Any:
    """The first of these attributes that is there, whole or spread over keys such as `name.0.role`."""
    for name in names:
        if whole := decoded(values.get(name)):
            return _nested(whole) if name.startswith("llm.") else whole
        start = f"{name}."
        spread = {key.removeprefix(start): value for key, value in values.items() if key.startswith(start)}
        if spread := {key: value for key, value in spread.items() if key[:1].isdecimal()}:
            return _nested(spread)
    return None


def _nested(value: Any, depth: int = 0) -> Any:
    if isinstance(value, list):
        return [_nested(item, depth + 1) for item in value]
    if not isinstance(value, dict) or depth > _MAX_KEY_PARTS:
        return value
    whole: Record = {}
    groups: dict[str, Record] = {}
    for key, item in value.items():
        head, dot, rest = key.partition(".")
        if dot:
            groups.setdefault(head, {})[rest] = item
        else:
            whole[head] = _nested(item, depth + 1) if isinstance(item, list) else item
    whole |= {head: _nested(group, depth + 1) for head, group in groups.items()}
    if whole and all(key.isdecimal() for key in whole):
        return [whole[key] for key in sorted(whole, key=lambda key: (len(key), key))]
    return whole
