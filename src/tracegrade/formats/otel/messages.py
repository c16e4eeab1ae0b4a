"""Messages and tool definitions inside spans. Instrumentations copy them in the shape of whatever they wrap."""

import ast
import json
import warnings
from dataclasses import dataclass, field
from typing import Any

from ..._util.json_text import parse_json
from ..._util.values import normalise_numbers
from ...trace import Call

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call")
_RESULTS = ("tool_call_response", "tool-result", "tool_result", "function_call_output", "custom_tool_call_output")
_CALL_ID = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_LISTS = ("messages", "choices", "candidates", "generations", "contents", "output", "input")
_DEFINITIONS = ("function", "tool", "toolSpec", "json_schema", "function_declarations", "functionDeclarations")
_PARAMETERS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
_MAX_LITERAL = 100_000  # characters; Python's parser needs far more memory than JSON's


@dataclass
class SpanToolResult:
    """A tool's result inside a message."""

    id: str
    text: str
    failed: bool = False


@dataclass
class SpanMessage:
    """One message of a model's input or output."""

    role: str
    text: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    results: list[SpanToolResult] = field(default_factory=list)


def first(record: dict[str, Any], *keys: str) -> Any:
    """The value of the first key that is present and not null."""
    return next((record[key] for key in keys if record.get(key) is not None), None)


def decoded(value: Any) -> Any:
    """Parse an attribute that holds a JSON object or array as text. Any other value is returned as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse_json(value)
        except ValueError:
            pass
    return value


def text_of(value: Any) -> str:
    """Text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def langchain_fields(message: dict[str, Any]) -> dict[str, Any]:
    """A LangChain message in any serialisation as its fields, with a `type` such as "ai". Others stay as they are."""
    path = first(message, "lc_id", "id")
    name = path[-1] if isinstance(path, list) and path else message.get("type")
    kind = str(name).removesuffix("Chunk").removesuffix("Message").lower()
    if kind not in ("human", "ai", "system", "tool", "function", "chat", "generic", "remove"):
        return message
    fields = next((message[key] for key in ("kwargs", "data") if isinstance(message.get(key), dict)), message)
    return fields | {"type": kind}


def messages_in(value: Any, role: str) -> list[SpanMessage]:
    """The messages of a request or a reply. `role` is for those that name none."""
    value = decoded(value)
    if isinstance(value, str):
        return [SpanMessage(role, value)] if value else []
    if isinstance(value, list):
        return [said for item in value for said in messages_in(item, role)]
    if not isinstance(value, dict):
        return []
    value = langchain_fields(value)
    if isinstance(inner := decoded(first(value, "message", "kwargs")), dict):
        return messages_in(inner, role)
    kind = value.get("type")
    named = value.get("role") or (kind if kind in ("human", "ai", "system", "tool") else None)
    if named is None and kind not in (*_CALLS, *_RESULTS):
        if key := next((key for key in _LISTS if isinstance(value.get(key), list)), None):
            # Further choices are alternatives that the agent did not act on.
            items = value[key][:1] if key in ("choices", "candidates") else value[key]
            return [*_instructions(value if role == "user" else {}), *messages_in(items, role)]
        if isinstance(value.get("content"), dict):
            return messages_in(value["content"], role)
    said = SpanMessage(_ROLES.get(str(named).lower(), str(named or role).lower()))
    if named is None and (kind not in (None, "message") or not {"content", "parts", "tool_calls"} & value.keys()):
        _add_part(said, value)
        if role == "user" and (said.calls or said.results or said.reasoning):
            said.role = "tool" if said.results else "assistant"
    elif named is None and role == "user" and "parts" not in value:
        return []  # the arguments of some function, not a message
    else:
        _fill(said, value)
    return [said] if named or said != SpanMessage(said.role) else []


def _instructions(request: dict[str, Any]) -> list[SpanMessage]:
    config = request["config"] if isinstance(request.get("config"), dict) else request
    return messages_in(first(config, "system", "system_instruction", "instructions"), "system")


def _fill(said: SpanMessage, message: dict[str, Any]) -> None:
    content = first(message, "parts", "contents", "content")
    parsed = decoded(content)
    if isinstance(parsed, list) and parsed and all(map(_is_part, parsed)) and said.role != "tool":
        content = parsed
    if said.role == "tool" and not (isinstance(content, list) and any(map(_is_result, content))):
        failed = message.get("status") == "error"
        said.results.append(SpanToolResult(str(first(message, *_CALL_ID) or ""), result_text(content), failed))
        return
    for part in content if isinstance(content, list) else [content]:
        _add_part(said, part)
    if isinstance(thought := first(message, "reasoning_content", "reasoning"), str):
        said.reasoning += thought
    extra = message["additional_kwargs"] if isinstance(message.get("additional_kwargs"), dict) else {}
    calls = decoded(message.get("tool_calls") or message.get("toolCalls") or extra.get("tool_calls"))
    if not calls and message.get("function_call_name"):
        calls = [{"name": message["function_call_name"], "arguments": message.get("function_call_arguments_json")}]
    if isinstance(invalid := message.get("invalid_tool_calls"), list) and invalid:
        calls = [*(message["tool_calls"] if isinstance(message.get("tool_calls"), list) else ()), *invalid]
    in_content, said.calls = said.calls, []
    for call in calls if isinstance(calls, list) else [message.get("function_call")]:
        _add_call(said, call)
    said.calls = said.calls or in_content  # LangChain lists Anthropic's calls in both places


def _is_part(part: Any) -> bool:
    keys = {"text", "toolUse", "toolResult"}
    return isinstance(part, dict) and (part.get("type") in ("text", *_CALLS, *_RESULTS) or part.keys() <= keys)


def _is_result(part: Any) -> bool:
    keys = {"function_response", "functionResponse", "toolResult"}
    return isinstance(part, dict) and (part.get("type") in _RESULTS or bool(keys & part.keys()))


def _add_part(said: SpanMessage, part: Any) -> None:
    if isinstance(part, str):
        said.text = f"{said.text}\n{part}" if said.text else part
    if not isinstance(part, dict):
        return
    part = part["message_content"] if isinstance(part.get("message_content"), dict) else part
    kind = part.get("type")
    if call := first(part, "function_call", "functionCall", "toolUse"):
        _add_call(said, call)
    elif kind in _CALLS or "tool.name" in part:
        _add_call(said, part)
    elif isinstance(reply := first(part, "function_response", "functionResponse", "toolResult"), dict):
        _add_result(said, reply)
    elif kind in _RESULTS:
        _add_result(said, part)
    elif isinstance(text := first(part, "text", "content", "thinking", "refusal"), str):
        if kind in ("reasoning", "thinking") or part.get("thought"):
            said.reasoning += text
        else:
            _add_part(said, text)


def _add_result(said: SpanMessage, part: dict[str, Any]) -> None:
    reply = first(part, "response", "result", "output", "content")
    failed = says_error(part) or says_error(reply) or part.get("status") == "error"
    said.results.append(SpanToolResult(str(first(part, *_CALL_ID) or ""), result_text(reply), failed))


def says_error(reply: Any) -> bool:
    """Whether a tool's reply has MCP's or Anthropic's error flag."""
    reply = decoded(reply)
    return isinstance(reply, dict) and first(reply, "isError", "is_error") is True


def result_text(reply: Any) -> str:
    """A tool's reply as text."""
    if isinstance(reply, list) and reply and all(_is_part(part) and "text" in part for part in reply):
        return "\n".join(text_of(part["text"]) for part in reply)
    return "" if reply is None else text_of(reply)


def _add_call(said: SpanMessage, written: Any) -> None:
    if not isinstance(written, dict):
        return
    written = written["tool_call"] if isinstance(written.get("tool_call"), dict) else written
    function = written["function"] if isinstance(written.get("function"), dict) else written
    if not (name := first(function, "name", "toolName", "tool.name")):
        return
    call = Call(str(name), {}, str(first(written, *_CALL_ID) or ""))
    given = first(function, "arguments", "args", "input", "tool.args")
    if written.get("type") == "custom_tool_call":
        call.arguments = {"input": given}
    elif (arguments := _object(given or {})) is not None:
        call.arguments = arguments
    else:
        call.raw_arguments, call.error = text_of(given), "invalid_arguments"
    said.calls.append(call)


def _object(value: Any) -> dict[str, Any] | None:
    value = decoded(value)
    try:
        normalise_numbers(value)  # refuses NaN and infinity
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def python_literal(text: str) -> Any:
    """The JSON value that a Python dict or list stands for, or None if the text is not one."""
    if not text.startswith(("{", "[")) or len(text) >= _MAX_LITERAL:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return parse_json(json.dumps(ast.literal_eval(text)))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def is_cut(value: Any) -> bool:
    """Whether a text begins an object and does not complete it, as when a tracer limits an attribute's length."""
    return isinstance(value, str) and value.startswith(('{"', "{'")) and not (_object(value) or python_literal(value))


def arguments_in(value: Any) -> dict[str, Any]:
    """The arguments in a tool's span. The framework wrote them, so a malformed value is not the model's fault."""
    arguments = _object(value)
    if arguments is None and isinstance(value, str):
        arguments = _object(python_literal(value))  # LangChain writes Python's repr
    if arguments is None:
        return {"input": text_of(value)} if value != "" else {}
    if arguments.get("args") == [] and isinstance(named := arguments.get("kwargs"), dict):
        return named
    return arguments


def schemas_in(value: Any) -> list[dict[str, Any]]:
    """Tool definitions, as Chat Completions writes them."""
    value = decoded(value)
    if isinstance(value, list):
        return [schema for item in value for schema in schemas_in(item)]
    if not isinstance(value, dict):
        return []
    if inner := first(value, *_DEFINITIONS):
        return schemas_in(inner)
    if not isinstance(value.get("name"), str):
        return []
    function = {key: value[key] for key in ("name", "description") if isinstance(value.get(key), str)}
    parameters = decoded(first(value, *_PARAMETERS))
    if isinstance(parameters, dict) and list(parameters) == ["json"]:  # Bedrock
        parameters = decoded(parameters["json"])
    if isinstance(parameters, dict) and parameters.get("type") != "OBJECT":  # Gemini's dialect is not JSON Schema
        function["parameters"] = parameters
    return [{"type": "function", "function": function}]
