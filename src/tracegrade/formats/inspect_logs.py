"""Inspect AI's logs: one JSON document, or the contents of an .eval archive. Epochs are trials."""

import contextlib
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from .._util.documents import shaped, within
from .._util.values import shorten
from ..errors import InputError
from ..suite.checks import is_success
from ..trace import Recorded, Trace, Usage
from .base import Format, Imported, Source, crash_ending
from .conversation import Conversation, priced
from .transcript import Amount, Count, schemas_of, text_of, usage_in

_HEADERS = ("header.json", "_journal/start.json")  # a log that was never finished has only the second
_VALUES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_Epoch = Annotated[int, Meta(ge=1, le=100_000)]


class _Error(Struct):
    message: str = ""
    type: str | None = None


class _Call(Struct):
    function: str
    id: str | None = None
    arguments: Any = None
    parse_error: str | None = None


class _Message(Struct):
    role: Literal["system", "user", "assistant", "tool"]
    id: str | None = None
    content: str | list[dict[str, Any]] = ""
    tool_calls: list[_Call] | None = None
    tool_call_id: str | list[str] | None = None
    error: _Error | None = None


class _Usage(Struct):
    input_tokens: Count = 0
    output_tokens: Count = 0
    total_tokens: Count | None = None
    input_tokens_cache_read: Count | None = None
    input_tokens_cache_write: Count | None = None
    reasoning_tokens: Count | None = None
    total_cost: Amount | None = None

    def disjoint(self) -> Usage | None:
        """The usage in disjoint buckets. The total shows whether `input_tokens` includes the cached ones."""
        counts = {
            "prompt_tokens": self.input_tokens,
            "completion_tokens": self.output_tokens,
            "total_tokens": self.total_tokens,
            "cache_read_input_tokens": self.input_tokens_cache_read,
            "cache_creation_input_tokens": self.input_tokens_cache_write,
            "reasoning_tokens": self.reasoning_tokens,
        }
        usage = usage_in({"usage": counts})
        return usage and replace(usage, cost=self.total_cost or None)


class _Choice(Struct):
    message: _Message


class _Output(Struct):
    choices: list[_Choice] = []
    usage: _Usage | None = None


class _ModelEvent(Struct):
    model: str | None = None
    tools: list[dict[str, Any]] = []
    output: _Output = field(default_factory=_Output)


class _Score(Struct):
    value: Any = None


class _Sample(Struct):
    id: str | int
    epoch: _Epoch = 1
    messages: list[Any] = []
    scores: dict[str, _Score] | None = None
    events: list[dict[str, Any]] = []
    model_usage: dict[str, _Usage] = {}
    total_time: Amount | None = None
    error: _Error | None = None
    limit: _Error | None = None
    attachments: dict[str, str] = {}


class _Config(Struct):
    epochs: _Epoch | None = None


class _Dataset(Struct):
    sample_ids: list[str | int] | None = None


class _Eval(Struct):
    task: str
    model: str
    config: _Config = field(default_factory=_Config)
    dataset: _Dataset = field(default_factory=_Dataset)


class _Log(Struct):
    eval: _Eval
    samples: list[Any] | None = None


def recognises(document: Any) -> bool:
    """Whether the document is an Inspect log."""
    return isinstance(document, dict) and isinstance(document.get("eval"), dict) and "task" in document["eval"]


def read(document: Any, source: Source) -> Imported:
    """Read a log in the JSON format."""
    log = shaped(document, _Log)
    reader = _Reader(log.eval)
    for number, sample in enumerate(log.samples or (), 1):
        with within(f"sample {number}"):
            reader.add(shaped(sample, _Sample))
    return reader.imported()


def claims_folder(path: Path) -> bool:
    """Whether the folder is an unpacked .eval archive."""
    return (path / "samples").is_dir() and any((path / name).is_file() for name in _HEADERS)


def read_folder(source: Source) -> Imported:
    """Read an unpacked .eval archive, a sample at a time."""
    assert source.path is not None
    header = next(name for name in _HEADERS if (source.path / name).is_file())
    reader = _Reader(shaped(source.sibling(header)[0], _Log).eval)
    for path in sorted((source.path / "samples").rglob("*.json")):
        name = path.relative_to(source.path).as_posix()
        sample, _ = source.sibling(name)
        with within(name):
            reader.add(shaped(sample, _Sample))
    return reader.imported()


class _Reader:
    def __init__(self, spec: _Eval) -> None:
        self._spec = spec
        self._traces: dict[tuple[str, int], Trace] = {}
        self._scorers: dict[str, None] = {}
        self._other_totals = self._unreadable = 0

    def add(self, sample: _Sample) -> None:
        key = (str(sample.id), sample.epoch - 1)
        if key in self._traces:
            raise InputError(f"the id {key[0]!r} is there twice in epoch {sample.epoch}")
        events = [shaped(event, _ModelEvent) for event in sample.events if event.get("event") == "model"]
        spent = {each.message.id: event for event in events for each in event.output.choices[:1]}
        transcript = Conversation()
        for number, written in enumerate(sample.messages, 1):
            with within(f"message {number}"):
                message = shaped(_resolved(written, sample.attachments), _Message)
                _add(transcript, message)
            if message.role == "assistant" and message.id and (event := spent.get(message.id)) and event.output.usage:
                usage = event.output.usage.disjoint()
                transcript.steps[-1].usage = usage and priced(usage, event.model)
        reward = self._reward(sample)
        termination = f"{sample.limit.type} limit" if sample.limit else None
        recorded = Recorded(is_success(reward), reward, termination=termination)
        tools = {text_of(tool): tool for event in events for tool in event.tools}
        recorded.schemas = schemas_of(_resolved(list(tools.values()), sample.attachments))
        trace = transcript.trace(*key, recorded) if transcript.events else Trace(*key, recorded=recorded)
        trace.seconds = sample.total_time
        stated = sample.model_usage.get(self._spec.model, _Usage()).disjoint()
        if stated and trace.usage.tokens is None:
            trace.usage = stated
        elif stated:
            self._other_totals += stated.tokens != trace.usage.tokens
        if sample.error and reward is None:
            trace.ending, trace.error = crash_ending(sample.error.message)
        self._traces[key] = trace

    def _reward(self, sample: _Sample) -> float | None:
        self._scorers |= dict.fromkeys(sample.scores or ())
        score = (sample.scores or {}).get(next(iter(self._scorers), ""))
        if score is None:
            return None
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            value = float(_VALUES.get(str(score.value).lower(), score.value))
            if abs(value) < float("inf"):  # not so for NaN, which is Inspect's "unscored"
                return value
        self._unreadable += 1
        return None

    def imported(self) -> Imported:
        if not self._traces:
            raise InputError("the log holds no samples; was it written with --no-log-samples?")
        notes = []
        if len(self._scorers) > 1:
            first, *others = self._scorers
            notes.append(f"Outcomes are those of the scorer {first}, not of {shorten(', '.join(others), 200)}.")
        if self._unreadable:
            notes.append(f"{self._unreadable} samples have a score that is not one number or grade, and are unscored.")
        if self._other_totals:
            notes.append(
                f"In {self._other_totals} samples the log's token total is not the sum of the steps, which is used. "
                "The log also counts scorers and sub-agents."
            )
        spec, traces = self._spec, list(self._traces.values())
        trials = max(spec.config.epochs or 1, *(trace.trial + 1 for trace in traces))
        absent = sorted(set(map(str, spec.dataset.sample_ids or ())) - {trace.task for trace in traces})
        return Imported("inspect", spec.task, spec.model, traces, {}, trials, absent, notes=notes)


def _add(transcript: Conversation, message: _Message) -> None:
    parts = [{"text": message.content}] if isinstance(message.content, str) else message.content
    text = "\n".join(text_of([part]) for part in parts if part.get("type") != "reasoning")
    if message.role == "assistant":
        thoughts = (part.get("summary") if part.get("redacted") else part.get("reasoning") for part in parts)
        transcript.step(text, "\n".join(map(text_of, filter(None, thoughts))))
        for written in message.tool_calls or ():
            call = transcript.call(written.function, written.arguments, written.id)
            call.error = "invalid_arguments" if written.parse_error else call.error
    elif message.role == "tool":
        id, error = message.tool_call_id, message.error
        if error and error.type == "approval":
            transcript.result(id if isinstance(id, str) else None, text or error.message, ran=False)
            return
        call = transcript.answer(
            id if isinstance(id, str) else None, text or (error.message if error else ""), bool(error)
        )
        if error and error.type == "parsing":
            call.error = "unknown_tool" if error.message == f"Tool {call.tool} not found" else "invalid_arguments"
    elif not message.tool_call_id:  # with one, it only carries a tool's images
        transcript.tell(text, by_user=message.role == "user")


def _resolved(value: Any, attachments: dict[str, str]) -> Any:
    if isinstance(value, str) and value.startswith("attachment://"):
        return attachments.get(value.removeprefix("attachment://"), value)
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    return {key: _resolved(item, attachments) for key, item in value.items()} if isinstance(value, dict) else value


FORMAT = Format("an Inspect log", recognises, read, True, claims_folder, read_folder)
