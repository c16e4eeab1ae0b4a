"""Items of OpenAI's Responses API: the Agents SDK's input lists, requests with their responses, NeMo Gym rollouts."""

from typing import Any

from msgspec import Struct

from .._util.documents import shaped, within
from .._util.values import digest
from ..errors import InputError
from ..models.prices import tier_of
from .base import Format, Imported, Source
from .conversation import Conversation, messages_of, record_of, section
from .transcript import (
    exchange_in,
    got_error,
    schemas_of,
    text_of,
    usage_in,
)

_ONLY_HERE = (
    *("function_call", "function_call_output", "custom_tool_call", "reasoning", "hosted_tool_call", "mcp_call"),
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "computer_call"),
    *("shell_call", "local_shell_call", "apply_patch_call", "mcp_approval_request"),
)
_UNCLEAR_USAGE = "Rollouts with several model calls and one token count have unknown usage: it may be the last call's."


class _Item(Struct):
    type: str | None = None
    role: str | None = None
    content: Any = None
    summary: Any = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    operation: Any = None
    code: Any = None
    queries: Any = None
    results: Any = None
    outputs: Any = None
    provider_data: Any = None
    approval_request_id: str | None = None
    approve: bool | None = None
    reason: Any = None
    output: Any = None
    error: Any = None
    status: str | None = None
    tools: Any = None


class _Body(Struct):
    input: str | list[Any] | None = None
    output: list[Any] | None = None
    instructions: Any = None
    model: str | None = None
    tools: list[dict[str, Any]] | None = None
    previous_response_id: str | None = None


def recognises(document: Any) -> bool:
    """Whether the document holds Responses items, a request with its response, or a rollout."""
    if isinstance(document, list):
        return any(_fields(each).get("type") in _ONLY_HERE for each in document)
    if not isinstance(document, dict):
        return False
    request, response = exchange_in(document)
    has_items = isinstance(items := _input_of(request), list) and recognises(items)
    is_pair = "input" in request and (isinstance(response.get("output"), list) or got_error(document, response))
    return has_items or is_pair or "responses_create_params" in document or document.get("object") == "response"


def _input_of(request: dict[str, Any]) -> Any:
    """An app's own log may keep the items under another name."""
    return messages_of(request, "input", "items", "input_list", "input_items") or request.get("input")


def _fields(item: Any) -> dict[str, Any]:
    """The Agents SDK wraps the items of a run, and in JavaScript spells their fields in camelCase."""
    fields = section(item, "raw_item", "rawItem") or record_of(item)
    return {"call_id": fields.get("callId"), "provider_data": fields.get("providerData")} | fields


def read(document: Any, source: Source) -> Imported:
    """Read one conversation, logged request or rollout."""
    record = document if isinstance(document, dict) else {"input": document}
    asked, answered = exchange_in(record)
    answered = answered or (record if "output" in record else {})
    request, response = shaped(asked | {"input": _input_of(asked)}, _Body), shaped(answered, _Body)
    is_rollout = "responses_create_params" in record
    if is_rollout and response.output is None:
        raise InputError("the rollout has no response.output: is this a file of tasks?")
    if request.previous_response_id:
        raise InputError("it goes on from a previous_response_id, so it holds only a part of its conversation")
    items = _Items()
    if isinstance(request.instructions, str):
        items.transcript.tell(request.instructions, by_user=False)
    items.add_all(
        [{"role": "user", "content": request.input}] if isinstance(request.input, str) else request.input, "input"
    )
    before = len(items.transcript.steps)
    items.add_all(response.output, "output")
    made, usage = items.transcript.steps[before:], usage_in(answered)
    failed = not (made or is_rollout) and got_error(record, answered)
    model = None if failed else response.model or request.model  # a request may use an alias of the model that answers
    if len(made) == 1:
        items.transcript.account(made[0], model, usage, tier=tier_of(answered))
    schemas = schemas_of(_flattened(request.tools or response.tools or []))
    imported = items.transcript.imported("nemo-gym" if is_rollout else "openai-responses", record, schemas)
    if is_rollout and not imported.traces[0].task:
        imported.traces[
            0
        ].task = f"prompt-{digest(text_of(request.input))[:8]}"  # rollouts of one prompt are its trials
    imported.agent, imported.failed = None if failed else model or imported.agent, failed
    imported.notes += [_UNCLEAR_USAGE] * bool(usage and len(made) > 1)
    imported.may_continue = failed or (bool(answered) and not is_rollout)
    return imported


def _flattened(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A namespace holds tools of its own."""
    return [each for tool in tools for each in shaped(tool.get("tools") or [tool], list[dict[str, Any]])]


class _Items:
    """Builds a transcript from items. The model's items up to the next tool reply or user message are one step."""

    def __init__(self) -> None:
        self.transcript = Conversation()
        self._approvals: set[str | None] = set()

    def add_all(self, items: list[Any] | None, name: str) -> None:
        self.transcript.end_reply()
        for number, item in enumerate(items or (), 1):
            with within(f"{name} item {number}"):
                self._add(shaped(_fields(shaped(item, dict[str, Any])), _Item))

    def _add(self, item: _Item) -> None:
        kind, transcript = item.type or "message", self.transcript
        if isinstance(model := record_of(item.provider_data).get("model"), str):
            transcript.models[model] += 1
        if kind == "message" and item.role == "assistant":
            transcript.say(text_of(item.content or None))
        elif kind == "message":
            if item.role not in ("user", "system", "developer"):
                raise InputError(f"the role {item.role!r} is not system, developer, user or assistant")
            transcript.tell(text_of(item.content), by_user=item.role == "user")
        elif kind == "reasoning":
            transcript.think(text_of(item.content or item.summary or None))
        elif kind.endswith(("_call_output", "_call_result", "tool_search_output")):
            transcript.end_reply()
            is_part = record_of(item.output).keys() == {"type", "text"}
            reply = text_of([item.output] if is_part else item.tools or item.output)
            transcript.result(item.call_id or item.id, reply, item.status == "failed" or None)
        elif kind == "mcp_approval_request":
            self._approvals.add(transcript.ask(item.name, item.arguments, item.id, built_in=True).id)
        elif kind == "mcp_approval_response":
            transcript.end_reply()
            if item.approve is False and item.approval_request_id in self._approvals:
                transcript.result(item.approval_request_id, text_of(item.reason), ran=False)
        elif kind.endswith("_call"):
            self._call(item, kind)
        elif item.role or item.content or item.call_id:
            transcript.skip(kind)

    def _call(self, item: _Item, kind: str) -> None:
        id, transcript = item.call_id or item.id, self.transcript
        if kind == "function_call":
            transcript.ask(item.name, item.arguments, id)
        elif kind == "custom_tool_call":
            transcript.ask(item.name, {"input": item.input}, id)
        else:
            if item.approval_request_id in self._approvals:  # the call that was asked for, now approved
                id = item.approval_request_id
            else:
                named = {key: value for key, value in (("code", item.code), ("queries", item.queries)) if value}
                arguments = item.arguments or item.action or item.operation or named
                transcript.ask(item.name or kind.removesuffix("_call"), arguments, id, built_in=True)
            reply = item.error or item.output or item.outputs or item.results
            if reply and not item.call_id:  # the provider ran it
                transcript.result(id, text_of(reply), bool(item.error))


FORMAT = Format("OpenAI Responses items or NeMo Gym rollouts", recognises, read, per_line=True)
