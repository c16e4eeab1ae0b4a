"""OpenTelemetry files as a trace format, including the exact reading of tracegrade's own exports."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from ..._util.documents import shaped, within
from ...errors import InputError
from ...trace import (
    ERRORED_ENDINGS,
    NO_USAGE,
    AgentInfo,
    Call,
    CallError,
    Ending,
    Event,
    Exchange,
    FaultKind,
    Message,
    Recorded,
    Status,
    Step,
    ToolInfo,
    Trace,
    Usage,
)
from ..base import Format, Imported, Source
from ..own_exports import check_exported
from .attempts import IDLE_NOTE, NoActions, import_operations
from .conventions import operation_of
from .grouping import span_store
from .messages import decoded, schemas_in
from .operations import GenAIOperation
from .spans import LogRecord, Span, holds_spans, signals_in, spans_in

Count = Annotated[int, Meta(ge=0, le=10**6)]
Seconds = Annotated[float, Meta(ge=0, le=1e12)]
_PREFIX = "tracegrade."
_JSON = ("usage", "user_usage", "recorded", "tools", "agents", "app")


class _Run(Struct):
    suite: str = "opentelemetry"
    agent: str | None = None
    trials: Count = 1
    tools: dict[str, ToolInfo] = {}


class _Attempt(Struct):
    task: str
    trial: Count
    status: Status
    events: Count
    calls: Count
    ending: Ending = "finished"
    error: str | None = None
    reason: str | None = None
    usage: Usage = Usage()
    user_usage: Usage = NO_USAGE
    seconds: Seconds | None = None
    started_at: Seconds | None = None
    retries: Count = 0
    faults: list[str] = []
    recorded: Recorded | None = None
    agents: list[AgentInfo] = []


class _AppStep(Struct):
    agent: str | None
    started_by: str | None
    exchange: Exchange
    text: str
    reasoning: str | None


class _Event(Struct):
    event: Count
    turn: Count
    step: Count = 0
    role: Literal["system", "user"] | None = None
    text: str = ""
    is_last: bool = False
    usage: Usage | None = None
    seconds: Seconds | None = None
    flags: list[str] = []
    app: _AppStep | None = None


class _Call(Struct):
    event: Count
    call: Count
    actor: Literal["agent", "user"] = "agent"
    raw_arguments: str | None = None
    error: CallError | None = None
    injected: FaultKind | None = None
    turn: Count = 0
    seconds: Seconds | None = None


def _is_own(span: Span) -> bool:
    """Whether this is the root span of an attempt that tracegrade exported."""
    return "tracegrade.events" in span.attributes


def _read_own(spans: Sequence[Span]) -> Imported:
    """Read tracegrade's own export, whose `tracegrade.*` attributes leave nothing to be inferred."""
    by_trace: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        by_trace[span.trace].append(span)
    roots = [span for span in spans if _is_own(span)]
    traces = []
    for root in roots:
        with within(f"trace {root.trace}"):
            traces.append(_trace(root, by_trace[root.trace]))
            check_exported(traces[-1])
    runs = [shaped(_fields(root.resource), _Run) for root in roots]
    if len({(run.suite, run.agent) for run in runs}) > 1:
        raise InputError("it holds the exports of several suites or agents; a run has one, so import them apart")
    run = runs[0]
    trials = max(run.trials, *(trace.trial + 1 for trace in traces))
    return Imported("opentelemetry", run.suite, run.agent, traces, run.tools, trials)


def _fields(attributes: dict[str, Any]) -> dict[str, Any]:
    fields = {key.removeprefix(_PREFIX): value for key, value in attributes.items() if key.startswith(_PREFIX)}
    return {key: decoded(value) if key in _JSON else value for key, value in fields.items()}


def _trace(root: Span, spans: list[Span]) -> Trace:
    told = shaped(_fields(root.attributes), _Attempt)
    events: dict[int, Event] = {}
    calls: dict[tuple[int, int], Call] = {}
    for span in spans:
        fields = _fields(span.attributes)
        if "call" in fields:
            place = shaped(fields, _Call)
            calls[place.event, place.call] = _call(span, place)
        elif "event" in fields:
            event = shaped(fields, _Event)
            events[event.event] = _event(span, event)
    if len(events) != told.events or len(calls) != told.calls or any(event not in events for event, _ in calls):
        raise InputError(f"spans are missing: {len(events) + len(calls)} of {told.events + told.calls} are here")
    for (position, _), call in sorted(calls.items()):
        events[position].calls.append(call)

    recorded = told.recorded or Recorded()
    recorded.schemas = schemas_in(root.attributes.get("gen_ai.tool.definitions"))
    passed = {"passed": True, "failed": False}.get(told.status)
    if recorded.grade and recorded.grade.get("status") != told.status:  # an earlier export's, since overruled
        recorded.grade = None
    if passed != recorded.passed:
        recorded.passed, recorded.reward = passed, None
        recorded.failures = [told.reason] if told.reason and told.ending == "finished" else []
    ending, error = told.ending, told.error
    if told.status == "errored" and ending not in ERRORED_ENDINGS:  # a check or a judge crashed
        ending, error = "infrastructure_error", told.reason
    return Trace(
        told.task,
        told.trial,
        [events[position] for position in sorted(events)],
        ending,
        error,
        told.usage,
        told.user_usage,
        told.seconds,
        told.started_at,
        told.retries,
        told.faults,
        None if recorded == Recorded() else recorded,
        agents=told.agents,
    )


def _event(span: Span, told: _Event) -> Event:
    if told.role:
        return Message(told.role, told.text, told.turn, [], told.is_last)
    operation = operation_of(span)
    reply = operation.reply
    step = Step(
        told.step,
        told.turn,
        reply.text,
        [],
        reply.reasoning or None,
        told.usage,
        told.seconds,
        operation.stop,
        told.flags,
    )
    return replace(step, **asdict(told.app)) if told.app else step


def _call(span: Span, told: _Call) -> Call:
    values = span.attributes
    return Call(
        shaped(values.get("gen_ai.tool.name", values.get("tracegrade.tool")), str),
        shaped(decoded(values.get("gen_ai.tool.call.arguments", {})), dict[str, Any]),
        shaped(values.get("gen_ai.tool.call.id", ""), str),
        told.actor,
        told.raw_arguments,
        None if "gen_ai.tool.call.result" not in values else shaped(values["gen_ai.tool.call.result"], str),
        told.error,
        seconds=told.seconds,
        injected=told.injected,
        turn=told.turn,
    )


@dataclass
class ImportedSpans(Imported):
    """An import that keeps its spans, since another file may hold more of the same traces."""

    spans: list[Span] = field(default_factory=list)


def import_conversations(signals: Iterable[Span | LogRecord], scratch: Path | None) -> Iterator[Imported]:
    """As `read`, one conversation at a time, whatever the order of the spans."""
    with span_store(scratch) as store:
        store.fill(signals)
        models: Counter[str] = Counter()
        waiting: dict[tuple[str, str], tuple[int, list[bytes]]] = {}  # by a call that has not run, its attempt
        idle = 0
        has_results = False
        for position, group in enumerate(store.groups()):
            number, groups, spans = position, [group], store.spans(group)
            if any(map(_is_own, spans)):  # an export is checked as a whole
                yield _read_spans([span for each in store.groups() for span in store.spans(each)])
                return
            operations = list(map(operation_of, spans))
            if resumed := waiting.pop(_resumed_call(operations), None):
                number, groups = resumed[0], [*resumed[1], group]
                spans = [span for each in groups for span in store.spans(each)]
                operations = list(map(operation_of, spans))
            try:
                imported = import_operations(operations, "opentelemetry")
            except NoActions:
                idle += len(spans)
                continue
            calls = (call for trace in imported.traces for call in trace.calls)
            waiting |= {(call.tool, call.id): (number, groups) for call in calls if call.id and call.result is None}
            if imported.agent:
                models[imported.agent] += sum(len(trace.steps) for trace in imported.traces)
            store.put_result(number, (imported, groups))
            has_results = True
        if not has_results:
            raise NoActions(idle) if idle else InputError("it holds no spans")
        agent = min(models, key=lambda model: (-models[model], model), default=None)
        for imported, groups in store.results():
            imported.agent = agent
            imported.notes += [IDLE_NOTE] * (bool(idle) and IDLE_NOTE not in imported.notes)
            yield ImportedSpans(**vars(imported), spans=[span for each in groups for span in store.spans(each)])


def _resumed_call(operations: list[GenAIOperation]) -> tuple[str, str]:
    """A trace of no conversation that opens by running a call may resume the trace that asked for it."""
    acts = [each for each in operations if each.kind in ("model", "tool")]
    if not acts or any(each.conversation for each in operations):
        return "", ""
    call = min(acts, key=lambda each: (each.start, -each.until)).call
    return call.tool, call.id


def read_lines(lines: Iterator[Any], source: Source) -> Iterator[Imported]:
    """Read JSON Lines of spans in bounded memory."""
    return import_conversations(chain.from_iterable(map(signals_in, lines)), source.scratch)


def read(document: Any, source: Source) -> Imported:
    """Read a file of spans, either tracegrade's own export or another tool's."""
    return _read_spans(spans_in(document))


def _read_spans(spans: list[Span]) -> Imported:
    if not spans:
        raise InputError("it holds no spans")
    exported = {span.trace for span in spans if _is_own(span)}
    if not exported:
        return ImportedSpans(**vars(import_operations(map(operation_of, spans), "opentelemetry")), spans=spans)
    if foreign := next((span.trace for span in spans if span.trace not in exported), None):
        raise InputError(f"it mixes a tracegrade export with other traces, such as {foreign}; import them apart")
    return _read_own(spans)


FORMAT = Format(
    "OpenTelemetry spans (OTLP JSON, Jaeger JSON or a list of spans)", holds_spans, read, read_lines=read_lines
)
