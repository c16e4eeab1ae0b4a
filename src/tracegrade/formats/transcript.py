"""Building a trace from chat-like messages, and the fields that such records carry beside them."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta, Struct

from .._util.documents import shaped
from .._util.json_text import parse_json
from .._util.secrets import is_secret_name
from .._util.values import normalise_numbers, shorten
from ..errors import InputError
from ..grading.tool_schemas import reports_error
from ..models.usage import chat_usage
from ..suite.checks import is_success
from ..trace import Call, Event, Message, Recorded, Step, Trace, Usage, total_usage
from .base import Imported

_TASK_KEYS = ("task_id", "instance_id", "task", "_ng_task_index")
_SESSION_KEYS = ("conversation_id", "session_id")
_REQUEST_KEYS = ("custom_id", "id")  # these may differ between the requests of one conversation
_TRIAL_KEYS = ("trial", "_ng_rollout_index")
_MAX_ID_LENGTH = 200  # a longer "task" is the prompt
_MAX_FIELDS = 50
# The parts of a record or a span that describe the model's work, and not the conversation's setting.
_NOT_A_LABEL = re.compile(
    r"(llm|gen_ai(?!\.(user|conversation))|ai(?!\.telemetry)|openinference|graph|tool|input|output|response|usage|system"
    r"|instructions|model|reward|trial|(.*\.)?(headers?|cookies?))(\.|$)"
)

Count = Annotated[int, Meta(ge=0, le=10**12)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]


@dataclass
class LoggedRequest(Imported):
    """One record, which may be a request in a log."""

    ids: dict[str, str] = field(default_factory=dict)  # see `ids_of`
    failed: bool = False  # the request got an error and no reply


_FIELDS_OF_MEDIA = {
    *("type", "source", "source_type", "data", "base64", "url", "image_url", "file_id", "file_data", "file_url"),
    *("filename", "detail", "format", "mime_type", "mimeType", "media_type", "mediaType", "cache_control"),
    *("annotations", "citations", "providerOptions"),
}


class Transcript:
    """Builds a trace's events from chat messages, and pairs tool replies with their calls."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.steps: list[Step] = []
        self._turn = 0
        self._waiting: list[list[Call]] = []  # unanswered calls, by step
        self._skipped: Counter[str] = Counter()

    def skip(self, kind: Any) -> None:
        """Count a record that holds a message, a call or a result under a type that the reader does not know."""
        self._skipped[shorten(str(kind), 40)] += 1

    def notes_on_skipped(self) -> list[str]:
        """What the user should know of such records, if there are any."""
        kinds = ", ".join(repr(kind) for kind, _ in self._skipped.most_common(3))
        return [f"Records of an unknown type ({self._skipped.total():,}) are left out: {kinds}."] if kinds else []

    def is_waiting(self, id: str) -> bool:
        """Whether a call with this id has no reply yet."""
        return bool(id) and any(call.id == id for calls in self._waiting for call in calls)

    def tell(self, text: str, *, by_user: bool) -> None:
        """Add a user or system message. User messages with no step between them are one turn."""
        since = self.steps[-1].turn if self.steps else 0
        self._turn += by_user and since == self._turn
        self.events.append(Message("user" if by_user else "system", text, self._turn))

    def step(self, text: str = "", reasoning: str = "") -> Step:
        """Begin the agent's next step."""
        step = Step(len(self.steps) + 1, self._turn, text, [], reasoning or None)
        self.events.append(step)
        self.steps.append(step)
        self._waiting = [*filter(None, self._waiting), []]
        return step

    def call(self, tool: str | None, arguments: Any, id: str | None) -> Call:
        """Add a call to the latest step. Arguments that are not a JSON object mark it as invalid."""
        if not tool:
            raise InputError("it holds a tool call with no name")
        call = call_of(tool, arguments, id or "")
        self.steps[-1].calls.append(call)
        self._waiting[-1].append(call)
        return call

    def answer(self, id: str | None, reply: str, failed: bool | None = None) -> Call:
        """Give a tool's reply to the latest unanswered call that fits, since ids may repeat or be missing."""
        for calls in reversed(self._waiting):
            for position, call in enumerate(calls):
                if call.id == id or not (id and call.id):
                    del calls[position]
                    call.result = reply
                    if reports_error(reply) if failed is None else failed:
                        call.error = call.error or "tool_error"
                    return call
        raise InputError(f"it is a tool's reply, but no call{f' with the id {id!r}' if id else ''} is waiting for one")

    def trace(self, task: str, trial: int, recorded: Recorded) -> Trace:
        """The finished trace."""
        if not self.events:
            raise InputError("it holds no messages")
        return Trace(task, trial, self.events, usage=usage_of_steps(self.steps), recorded=recorded)


def usage_of_steps(steps: list[Step]) -> Usage:
    """The steps' total usage, which is unknown unless every step reports its own."""
    known = [step.usage for step in steps if step.usage]
    return total_usage(known) if known and len(known) == len(steps) else Usage()


def usage_in(reply: dict[str, Any]) -> Usage | None:
    """The usage in a response body, if it reports any."""
    usage = chat_usage(reply, lambda _: None)
    return None if usage == Usage() else usage


def call_of(tool: str, written: Any, id: str) -> Call:
    """A call from its recorded arguments. Arguments that are not a JSON object mark it as invalid."""
    if written is None or (isinstance(written, str) and written.strip() in ("", "null")):
        return Call(tool, {}, id)
    try:
        arguments = parse_json(written) if isinstance(written, str) else written
        normalise_numbers(arguments)  # refuses NaN and infinity
    except ValueError:
        arguments, written = None, str(written)
    if isinstance(arguments, dict):
        return Call(tool, arguments, id)
    raw = written if isinstance(written, str) else json.dumps(written, ensure_ascii=False)
    return Call(tool, {}, id, raw_arguments=raw, error="invalid_arguments")


def text_of(content: Any) -> str:
    """Text, a list of parts, or any JSON. A part without text, such as an image, is named in brackets."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and content and _are_parts(content):
        return "\n".join(str(part.get("text", part.get("refusal", f"[{part.get('type')}]"))) for part in content)
    return json.dumps(content, ensure_ascii=False)


def _are_parts(values: list[Any]) -> bool:
    """A tool's own records may have a `type` too, as in a listing of files, and naming them would lose them."""
    if not all(map(_is_part, values)):
        return False
    has_words = any(isinstance(part.get("text", part.get("refusal")), str) for part in values)
    return has_words or all(_FIELDS_OF_MEDIA.issuperset(part.keys() - {str(part.get("type"))}) for part in values)


def _is_part(value: Any) -> bool:
    kinds = ("text", "image", "image_url", "audio", "video", "file", "document", "refusal")
    return isinstance(value, dict) and (str(value.get("type")).endswith(kinds) or list(value) == ["text"])


def schemas_of(tools: Iterable[dict[str, Any]] | None) -> list[dict[str, Any]]:
    """Tools as any of these APIs declares them, in the shape of Chat Completions."""
    schemas = []
    for tool in tools or ():
        inner = tool.get("function") or tool.get("custom")
        fields = {**tool, **inner} if isinstance(inner, dict) else tool
        function = {"name": fields.get("name") or fields.get("type"), "description": fields.get("description")}
        function["parameters"] = fields.get("parameters") or fields.get("input_schema") or fields.get("inputSchema")
        function["annotations"] = fields.get("annotations")
        schemas.append({"type": "function", "function": {key: value for key, value in function.items() if value}})
    return schemas


def labels_of(record: dict[str, Any]) -> tuple[str, int, Recorded]:
    """The task, trial and outcome given beside a conversation or in its `metadata`."""
    fields = _with_metadata(record)
    task = _first_id(fields, *_TASK_KEYS, *_SESSION_KEYS, *_REQUEST_KEYS)
    trial = _field(fields, Count, *_TRIAL_KEYS) or 0
    reward, passed = _field(fields, float, "reward"), _field(fields, bool, "passed", "resolved")
    by_reward = is_success(reward)
    return task, trial, Recorded(by_reward if passed is None else passed, reward, fields=short_fields(fields))


def short_fields(record: Mapping[str, Any], prefix: str = "") -> dict[str, str | int]:
    """The ids and labels in a record, by their dotted names, for `draft --context`. Secrets are left out."""
    found: dict[str, str | int] = {}
    for key, value in record.items():
        name = f"{prefix}{key}"
        if is_secret_name(key) or _NOT_A_LABEL.match(name) or len(found) >= _MAX_FIELDS:
            continue
        if isinstance(value, dict) and prefix.count(".") < 2:
            found |= short_fields(value, f"{name}.")
        elif (type(value) is int and abs(value) < 2**63) or (
            isinstance(value, str) and 0 < len(value) <= _MAX_ID_LENGTH
        ):
            found[name] = value
    return found


def ids_of(record: dict[str, Any]) -> dict[str, str]:
    """The ids that the record states and that hold for its whole conversation."""
    fields = _with_metadata(record)
    ids = {key: _first_id(fields, key) for key in _SESSION_KEYS}
    ids |= {"task": _first_id(fields, *_TASK_KEYS), "trial": _first_id(fields, *_TRIAL_KEYS)}
    return {key: value for key, value in ids.items() if value}


def _with_metadata(record: dict[str, Any]) -> dict[str, Any]:
    metadata = record.get("metadata")
    return {**(metadata if isinstance(metadata, dict) else {}), **record}


def _first_id(fields: dict[str, Any], *keys: str) -> str:
    ids = (str(fields[key]) for key in keys if type(fields.get(key)) in (str, int))
    return next((each for each in ids if 0 < len(each) <= _MAX_ID_LENGTH), "")


def _field(fields: dict[str, Any], shape: Any, *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None:
            try:
                return shaped(int(value) if isinstance(value, bool) else value, shape)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
    return None


def exchange_in(record: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The bodies of the request and of the response. A record that is no such pair is its own request."""
    request = _body(record.get("request") or record.get("responses_create_params") or record.get("body"))
    choices = record.get("choices")  # in a quiz, these are texts
    is_flat = isinstance(choices, list) and any(isinstance(each, dict) and "message" in each for each in choices)
    return request or record, record if is_flat else _body(record.get("response"))


def got_error(record: dict[str, Any], response: dict[str, Any]) -> bool:
    """Whether a logged request was answered with an error."""
    return bool(response.get("error") or ("request" in record and record.get("error")))


def _body(value: Any) -> dict[str, Any]:
    outer = _object(value)
    return _object(outer.get("body", outer))


def _object(value: Any) -> dict[str, Any]:
    """Logs often keep a body as JSON text."""
    try:
        parsed = parse_json(value) if isinstance(value, str) else value
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


class FunctionCall(Struct):
    """The name and arguments of a Chat Completions tool call."""

    name: str
    arguments: Any = None


class ChatToolCall(Struct):
    """A Chat Completions tool call. The name and arguments are under `function`, or in tau2 at the top."""

    id: str | None = None
    function: FunctionCall | None = None
    name: str | None = None
    arguments: Any = None
