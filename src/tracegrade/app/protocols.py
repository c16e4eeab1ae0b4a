"""The server's side of the three model protocols: reading an app's request, and writing a scripted reply."""

import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiohttp import web

from .._util.json_text import encode
from ..agents.external.events import write_stream
from ..models.replies import read_arguments
from ..trace import Call, Step

PROTOCOLS = ("chat/completions", "responses", "messages")

Json = dict[str, Any]

_API_PREFIX = re.compile(r"(?:v1/)?(?P<azure>openai/(?:v1/|deployments/(?P<deployment>[^/]+)/)?)?")
# Tools that the provider runs itself. Anthropic's have a date in their type; OpenAI's are answered by TYPE_call items.
_HOSTED = re.compile(
    r"web_search|web_fetch|file_search|code_interpreter|code_execution|image_generation|tool_search|mcp"
)


class ApiPath(NamedTuple):
    """Where in a provider's API a request goes."""

    operation: str  # such as chat/completions
    is_azure: bool
    deployment: str  # which names the model in Azure's older paths


def read_path(path: str) -> ApiPath:
    found = _API_PREFIX.match(path)
    assert found
    return ApiPath(path[found.end() :], bool(found["azure"]), found["deployment"] or "")


class ToolResult(NamedTuple):
    """A tool's result, as a request shows it to the model."""

    text: str
    is_error: bool = False  # as the protocol marks it
    id: str = ""
    tool: str = ""  # empty if the request does not hold the call
    arguments: Any = None


@dataclass
class ModelRequest:
    """A request for a reply, in any of the protocols."""

    protocol: str
    body: Json
    prompt: str = ""
    messages: list[Any] = field(default_factory=list)  # as sent, without the leading system prompt
    tools: dict[str, Json] = field(default_factory=dict)  # by name, in the shape of Chat Completions
    results: dict[str, ToolResult] = field(default_factory=dict)  # by call id
    latest: list[ToolResult] = field(default_factory=list)  # the results since the model's last reply
    hosted: set[str] = field(default_factory=set)  # those of the tools that the provider runs itself
    user_text: str = ""  # the last user message
    forced: list[str] = field(default_factory=list)  # the reply must call one of these
    output_schema: Json | None = None  # the reply must be JSON that fits it
    output_name: str = ""
    replaced: "ModelRequest | None" = None  # with the texts of --texts, if they change it

    @property
    def shown(self) -> "ModelRequest":
        """As the model gets it."""
        return self.replaced or self

    @property
    def history_id(self) -> str | None:
        """Names the earlier messages, where the server keeps them."""
        given = self.body.get("previous_response_id") or self.body.get("conversation")
        return str(given.get("id") if isinstance(given, dict) else given) if given else None


def read_request(protocol: str, body: Json) -> ModelRequest:
    """Raises ValueError if it does not have the protocol's shape."""
    request = ModelRequest(protocol, body)
    try:
        _read_messages(request)
        _read_tools(request)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"this is not a request for {protocol}: {error!r}") from None
    return request


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        return text_of(content.get("text")) if "type" in content else json.dumps(content, ensure_ascii=False)
    return "" if content is None else str(content)


def _read_messages(request: ModelRequest) -> None:
    body = request.body
    given = body.get("input" if request.protocol == "responses" else "messages") or []
    items: list[Any] = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
    prompts = [text_of(body.get("instructions") or body.get("system"))]
    while items and items[0].get("role") in ("system", "developer"):
        prompts.append(text_of(items.pop(0).get("content")))
    request.prompt, request.messages = "\n\n".join(filter(None, prompts)), items
    calls: dict[str, tuple[str, Any]] = {}  # the tool and the arguments, by id
    unanswered: list[tuple[str, str, Any]] = []  # for results that go by order, as they have no id of their own

    def called(id: str | None, name: str, arguments: Any) -> None:
        if request.latest:
            request.latest, unanswered[:] = [], []
        calls[id or ""] = name, arguments
        unanswered.append((id or "", name, arguments))
        request.results.pop(id or "", None)  # some servers use an id again

    def answered(id: str | None, content: Any, is_error: Any = False) -> None:
        id = id or ""
        at = next((at for at, call in enumerate(unanswered) if call[0] == id or not (id and call[0])), None)
        name, arguments = calls.get(id, ("", None)) if at is None else unanswered.pop(at)[1:]
        request.results[id] = result = ToolResult(text_of(content), bool(is_error), id, name, arguments)
        request.latest.append(result)

    for item in items:
        content = item.get("content")
        for call in item.get("tool_calls") or ():
            function = call.get("function") or {}
            called(call.get("id"), function.get("name", ""), function.get("arguments"))
        for block in [item, *(content if isinstance(content, list) else ())]:
            match block.get("type") if isinstance(block, dict) else None:
                case "function_call":
                    called(block.get("call_id"), block["name"], block.get("arguments"))
                case "tool_use":
                    called(block.get("id"), block["name"], block.get("input"))
                case "function_call_output":
                    answered(block.get("call_id"), block.get("output"))
                case "tool_result":
                    answered(block.get("tool_use_id"), block.get("content"), block.get("is_error"))
        if item.get("role") in ("tool", "function"):
            answered(item.get("tool_call_id"), content)
        elif item.get("role") == "user":
            request.user_text = text_of(content) or request.user_text


def _read_tools(request: ModelRequest) -> None:
    body = request.body
    for tool in body.get("tools") or ():
        given = tool.get("function") or tool
        if kind := _HOSTED.match(str(tool.get("type"))):
            name = tool.get("name") or tool.get("server_label") or tool.get("mcp_server_name") or kind[0]
            given = {"name": name, "parameters": {"type": "object"}}
            request.hosted.add(name)
        if isinstance(given.get("name"), str):
            function = {key: given[key] for key in ("name", "description", "strict") if given.get(key) is not None}
            function["parameters"] = given.get("parameters") or given.get("input_schema") or {}
            request.tools[given["name"]] = {"type": "function", "function": function}
    choice = body.get("tool_choice")
    choice = choice if isinstance(choice, dict) else {"type": choice}
    if (name := (choice.get("function") or choice).get("name")) in request.tools:
        request.forced = [name]
    elif choice.get("type") in ("required", "any"):
        request.forced = list(request.tools)
    shape = (
        body.get("response_format")
        or (body.get("text") or body.get("output_config") or {}).get("format")
        or body.get("output_format")
        or {}
    )
    if shape.get("type") in ("json_schema", "json_object"):
        shape = shape.get("json_schema") or shape
        request.output_schema, request.output_name = shape.get("schema") or {"type": "object"}, shape.get("name", "")


def hosted_calls(step: Step) -> list[Call]:
    """The calls in a reply that the provider ran itself, with their results."""
    items = [*(step.wire or {}).get("anthropic", ()), *(step.wire or {}).get("responses", ())]
    results = {item["tool_use_id"]: item for item in items if "tool_use_id" in item}
    calls = []
    for item in items:
        kind, id = str(item.get("type")), str(item.get("id") or "")
        if kind in ("server_tool_use", "mcp_tool_use"):
            answer = results.get(id, {})
            name, arguments, result = item.get("name"), item.get("input"), answer.get("content")
            has_failed = answer.get("is_error") or (isinstance(result, dict) and "error_code" in result)
        elif kind.endswith("_call") and _HOSTED.match(kind):
            name, result = item.get("name") or kind.removesuffix("_call"), item.get("output") or item.get("results")
            given = {key: item[key] for key in ("queries", "code") if key in item}
            arguments = read_arguments(item["arguments"]) if "arguments" in item else item.get("action") or given
            has_failed = item.get("error") or item.get("status") == "failed"
        else:
            continue
        if server := item.get("server_label") or item.get("server_name"):  # the request names the server, not its tools
            name, arguments = server, {"name": name, "arguments": arguments}
        text = result if isinstance(result, str) else encode(result).decode() if result else ""
        call = Call(str(name), arguments if isinstance(arguments, dict) else {}, id, result=text, changes=[])
        call.error = "tool_error" if has_failed else None
        calls.append(call)
    return calls


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(8)}"


def write_reply(request: ModelRequest, text: str, calls: Sequence[Call]) -> tuple[Json, web.Response]:
    """A reply as the request's own server would give it: whole, and as it is sent, which may be a stream."""
    reply = _WRITERS[request.protocol](text, calls) | {"model": request.body.get("model")}
    if not request.body.get("stream"):
        return reply, web.Response(body=encode(reply), content_type="application/json")
    return reply, web.Response(body=write_stream(request.protocol, reply), content_type="text/event-stream")


def _arguments(call: Call) -> str:
    return encode(call.arguments).decode() if call.raw_arguments is None else call.raw_arguments


def _chat(text: str, calls: Sequence[Call]) -> Json:
    message: Json = {"role": "assistant", "content": text or (None if calls else "")}
    if calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.tool, "arguments": _arguments(call)}}
            for call in calls
        ]
    return {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }


def _response(text: str, calls: Sequence[Call]) -> Json:
    part = {"type": "output_text", "text": text, "annotations": []}
    items: list[Json] = [
        {"type": "function_call", "id": new_id("fc"), "call_id": id, "name": name, "arguments": arguments}
        for id, name, arguments in ((call.id, call.tool, _arguments(call)) for call in calls)
    ]
    if text or not calls:
        items.insert(0, {"type": "message", "id": new_id("msg"), "role": "assistant", "content": [part]})
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "output": [item | {"status": "completed"} for item in items],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0, **details},
    }


def _message(text: str, calls: Sequence[Call]) -> Json:
    said = [{"type": "text", "text": text}] if text or not calls else []
    uses = [{"type": "tool_use", "id": call.id, "name": call.tool, "input": call.arguments} for call in calls]
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "content": [*said, *uses],
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


_WRITERS = {"chat/completions": _chat, "responses": _response, "messages": _message}
