"""Items of OpenAI's Responses API: bare lists, requests with their responses, and NeMo Gym rollouts."""

from typing import Any

from msgspec import Struct

from .._util.documents import shaped, within
from .._util.values import digest
from ..errors import InputError
from ..trace import Step
from .base import Format, Imported, Source
from .transcript import (
    LoggedRequest,
    Transcript,
    exchange_in,
    got_error,
    ids_of,
    labels_of,
    schemas_of,
    text_of,
    usage_in,
)

_ONLY_HERE = ("function_call", "function_call_output", "custom_tool_call", "reasoning")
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
    output: Any = None
    error: Any = None
    status: str | None = None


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
        return any(isinstance(each, dict) and each.get("type") in _ONLY_HERE for each in document)
    if not isinstance(document, dict):
        return False
    request, response = exchange_in(document)
    has_items = isinstance(items := _input_of(request), list) and recognises(items)
    is_pair = "input" in request and (isinstance(response.get("output"), list) or got_error(document, response))
    return has_items or is_pair or "responses_create_params" in document or document.get("object") == "response"


def _input_of(request: dict[str, Any]) -> Any:
    """An app's own log may keep the items under another name."""
    return next((request[key] for key in ("input", "messages", "items", "history") if key in request), None)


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
    if len(made) == 1:
        made[0].usage = usage
    task, trial, recorded = labels_of(record)
    if is_rollout and not task:
        task = f"prompt-{digest(text_of(request.input))[:8]}"  # rollouts of one prompt are its trials
    if declared := request.tools or response.tools:
        recorded.schemas = schemas_of([*_flattened(declared), *({"name": name} for name in items.built_in)])
    name = "nemo-gym" if is_rollout else "openai-responses"
    traces = [items.transcript.trace(task, trial, recorded)]
    failed = not (made or is_rollout) and got_error(record, answered)
    model = None if failed else response.model or request.model  # a request may use an alias of the model that answers
    imported = LoggedRequest(name, name, model, traces, {}, 1, ids=ids_of(record), failed=failed)
    imported.notes = [_UNCLEAR_USAGE] * bool(usage and len(made) > 1)
    imported.may_continue = failed or (bool(answered) and not is_rollout)
    return imported


def _flattened(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A namespace holds tools of its own."""
    return [each for tool in tools for each in shaped(tool.get("tools") or [tool], list[dict[str, Any]])]


class _Items:
    """Builds a transcript from items. The model's items up to the next tool reply or user message are one step."""

    def __init__(self) -> None:
        self.transcript = Transcript()
        self.built_in: list[str] = []
        self._open: Step | None = None

    def add_all(self, items: list[Any] | None, name: str) -> None:
        self._open = None
        for number, item in enumerate(items or (), 1):
            with within(f"{name} item {number}"):
                self._add(shaped(item, _Item))

    def _step(self) -> Step:
        self._open = self._open or self.transcript.step()
        return self._open

    def _add(self, item: _Item) -> None:
        kind = item.type or "message"
        if kind == "message" and item.role == "assistant":
            step = self._step()
            step.text = "\n".join(filter(None, (step.text, text_of(item.content or None))))
        elif kind == "message":
            if item.role not in ("user", "system", "developer"):
                raise InputError(f"the role {item.role!r} is not system, developer, user or assistant")
            self._open = None
            self.transcript.tell(text_of(item.content), by_user=item.role == "user")
        elif kind == "reasoning":
            step = self._step()
            thoughts = (step.reasoning, text_of(item.content or item.summary or None))
            step.reasoning = "\n".join(filter(None, thoughts)) or None
        elif kind.endswith("_call_output"):
            self._open = None
            self.transcript.answer(item.call_id or item.id, text_of(item.output))
        elif kind.endswith("_call"):
            self._step()
            self._call(item, kind)

    def _call(self, item: _Item, kind: str) -> None:
        id = item.call_id or item.id
        if kind == "function_call":
            self.transcript.call(item.name, item.arguments, id)
        elif kind == "custom_tool_call":
            self.transcript.call(item.name, {"input": item.input}, id)
        else:
            call = self.transcript.call(item.name or kind.removesuffix("_call"), item.arguments or item.action, id)
            self.built_in.append(call.tool)
            if not item.call_id and (item.output or item.error):  # the provider ran it
                self.transcript.answer(id, text_of(item.error or item.output), bool(item.error))


FORMAT = Format("OpenAI Responses items or NeMo Gym rollouts", recognises, read, per_line=True)
