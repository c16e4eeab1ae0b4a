"""The spans in a file, whichever way it is laid out: OTLP JSON, Jaeger JSON or a plain list."""

import base64
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from ..._util.documents import shaped, within
from ...errors import InputError
from .messages import decoded, first

Record = dict[str, Any]

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_LOGS = ("resourceLogs", "resource_logs")
_TRACE_ID = ("traceId", "trace_id", "traceID", "context.trace_id")
_SPAN_ID = ("spanId", "span_id", "spanID", "context.span_id")
_PARENT_ID = ("parentSpanId", "parent_span_id", "parentSpanID", "parent_id", "parentId")
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
_END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
_DROPPED = ("droppedAttributesCount", "dropped_attributes_count", "dropped_attributes")
_PLAIN_VALUES = ("stringValue", "string_value", "boolValue", "bool_value", "doubleValue", "double_value", "bytesValue")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_Microseconds = Annotated[int, Meta(ge=-(2**64) // 1000, le=2**64 // 1000)]
_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]+)")


@dataclass
class Span:
    """A span as the file has it, before its attributes are interpreted."""

    trace: str
    id: str
    parent: str
    name: str
    start: int  # nanoseconds since 1970
    end: int | None
    attributes: Record
    events: list[tuple[str, Record]] = field(default_factory=list)
    error: str | None = None  # empty if it failed and gave no cause
    scope: str = ""  # the instrumentation that recorded it
    resource: Record = field(default_factory=dict)
    is_cut: bool = False  # the SDK dropped attributes beyond its limit


class LogRecord(NamedTuple):
    """An event that was exported apart from its span."""

    trace: str
    span: str
    event: tuple[str, Record]


def holds_spans(document: Any) -> bool:
    """Whether the document holds spans in any of the known layouts."""
    if isinstance(document, list):
        return any(map(holds_spans, document[:5]))
    if not isinstance(document, dict):
        return False
    if any(key in document for key in ("resourceSpans", "resource_spans", *_LOGS)) or _is_span(document):
        return True
    batches = document.get("batches")
    if isinstance(batches, list) and any(isinstance(each, dict) and first(each, *_SCOPES) for each in batches[:5]):
        return True
    return holds_spans(first(document, "spans", "data", "trace", "result"))


def spans_in(document: Any) -> list[Span]:
    """The document's spans, without those that an exporter sent twice. Log records become their span's events."""
    return assembled(signals_in(document))


def signals_in(document: Any) -> Iterator[Span | LogRecord]:
    """The document's spans, and then its log records."""
    logs: list[Record] = []
    for number, (record, scope, resource) in enumerate(_records(document, logs), 1):
        with within(f"span {number}"):
            span = _span(record, scope, resource)
        yield span
    for log in logs:
        values, body = _attributes(log.get("attributes")), decoded(_value(log.get("body")))
        name = first(log, "eventName", "event_name") or values.get("event.name")
        event = str(name), values | (body if isinstance(body, dict) else {})
        yield LogRecord(_id(first(log, *_TRACE_ID), 16), _id(first(log, *_SPAN_ID), 8), event)


def assembled(signals: Iterable[Span | LogRecord]) -> list[Span]:
    """Each span once, finished if any copy of it is, with its log records as events."""
    spans: dict[tuple[str, str], Span] = {}
    logs = []
    for each in signals:
        if isinstance(each, LogRecord):
            logs.append(each)
        elif each.end is not None or (each.trace, each.id) not in spans:
            spans[each.trace, each.id] = each
    for log in logs:
        if owner := spans.get((log.trace, log.span)):
            owner.events.append(log.event)
    return list(spans.values())


def nanoseconds(value: Any) -> int | None:
    """A time as ISO 8601 text, as [seconds, nanoseconds], or as a number whose size tells its unit."""
    if value in (None, "", 0, "0"):
        return None
    try:
        if isinstance(value, list):
            seconds, rest = value
            value = int(seconds) * 10**9 + int(rest)
        if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
            moment = datetime.fromisoformat(value)
            since = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
            return since if 0 <= since < 2**64 else None  # the years 1 and 9999 stand for "not set"
        number = value if not isinstance(value, str) else float(value) if "." in value else int(value)
        if not 0 <= number < 2**64:
            raise ValueError
        return int(number * next((10**power for power in (9, 6, 3) if 10**9 <= number < 10 ** (20 - power)), 1))
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"{str(value)[:40]!r} is not a time") from None


def _is_span(record: Record) -> bool:
    context = record.get("context")
    has_id = first(record, *_SPAN_ID) is not None or (isinstance(context, dict) and "span_id" in context)
    return has_id and any(key in record for key in _START)


def _each(record: Record, *keys: str) -> list[Record]:
    with within(next((key for key in keys if key in record), keys[0])):
        return shaped(first(record, *keys) or [], list[Record])


def _records(document: Any, logs: list[Record]) -> Iterator[tuple[Record, Any, Any]]:
    """Each span as it is written, with its scope and its resource."""
    if isinstance(document, list):
        for item in document:
            yield from _records(item, logs)
    elif not isinstance(document, dict):
        raise InputError(f"expected spans, but found {str(document)[:40]!r}")
    elif any(key in document for key in (*_RESOURCES, *_LOGS)):
        for batch in _each(document, *_RESOURCES):
            resource = _resource(batch)
            for group in _each(batch, *_SCOPES):
                scope = first(group, "scope", "instrumentationLibrary", "instrumentation_library")
                yield from ((span, scope, resource) for span in _each(group, "spans"))
        for batch in _each(document, *_LOGS):
            for group in _each(batch, "scopeLogs", "scope_logs"):
                logs += _each(group, "logRecords", "log_records")
    elif not _is_span(document) and (inner := first(document, "spans", "data", "trace", "result")) is not None:
        yield from _records(inner, logs)
    elif "resourceMetrics" not in document:  # a collector may write all its signals to one file
        scope = first(document, "scope", "instrumentation_scope", "instrumentationScope")
        yield document, scope, _resource(document)


def _resource(record: Record) -> Record:
    resource = record.get("resource")
    return _attributes(resource.get("attributes")) if isinstance(resource, dict) else {}


def _span(record: Record, scope: Any, resource: Record) -> Span:
    ids = record | record["context"] if isinstance(record.get("context"), dict) else record
    trace, id = _id(first(ids, *_TRACE_ID), 16), _id(first(ids, *_SPAN_ID), 8)
    if not (trace and id):
        raise InputError(f"it has no {'span' if trace else 'trace'} id")
    attributes = _attributes(first(record, "attributes", "tags"))
    attributes |= {key.removeprefix("attributes."): record[key] for key in record if key.startswith("attributes.")}
    if isinstance(record.get("span_kind"), str):  # Phoenix lifts it out of the attributes
        attributes.setdefault("openinference.span.kind", record["span_kind"])
    if "operationName" in record:  # Jaeger, in microseconds
        with within("startTime or duration"):
            start = shaped(record.get("startTime"), _Microseconds) * 1000
            end: int | None = start + shaped(record.get("duration", 0), _Microseconds) * 1000
    else:
        start, end = nanoseconds(first(record, *_START)) or 0, nanoseconds(first(record, *_END))
    events = []
    for event in _each(record, "events", "span_events", "logs"):
        values = _attributes(first(event, "attributes", "fields"))
        events.append((str(first(event, "name", "event_name") or first(values, "event", "event.name")), values))
    library = scope.get("name") if isinstance(scope, dict) else scope
    return Span(
        trace,
        id,
        _parent(record),
        str(first(record, "name", "operationName") or ""),
        start,
        end,
        attributes,
        events,
        _error(record, attributes, events),
        str(library or first(attributes, "otel.scope.name", "otel.library.name") or ""),
        resource,
        (first(record, *_DROPPED) or attributes.get("otel.dropped_attributes_count")) not in (None, 0, "0"),
    )


def _parent(record: Record) -> str:
    references = sorted(_each(record, "references"), key=lambda each: each.get("refType") != "CHILD_OF")
    parent = first(record, *_PARENT_ID, "parent", "parentSpanContext") or next(iter(references), None)
    return _id(first(parent, *_SPAN_ID) if isinstance(parent, dict) else parent, 8)


def _error(record: Record, attributes: Record, events: list[tuple[str, Record]]) -> str | None:
    status = record.get("status")
    if not isinstance(status, dict):
        status = {"code": status or record.get("status_code"), "message": record.get("status_message")}
    code = str(first(status, "code", "status_code", "statusCode") or attributes.get("otel.status_code")).upper()
    if not (code == "2" or code.endswith("ERROR") or attributes.get("error") in (True, "true")):
        return str(attributes["error.type"]) if attributes.get("error.type") else None
    raised = next((values.get("exception.message") for name, values in events if name == "exception"), None)
    cause = first(status, "message", "description") or attributes.get("otel.status_description") or raised
    return str(cause or attributes.get("error.type") or "")


def _id(value: Any, size: int) -> str:
    """In hex, though protobuf's own JSON writes base64 and some dumps write numbers."""
    if isinstance(value, int):
        return f"{value:0{size * 2}x}" if value else ""
    text = str(value or "")
    if match := _HEX.fullmatch(text):
        return match[1].lower() if match[1].strip("0") else ""
    try:
        raw = base64.b64decode(text, validate=True)
    except ValueError:
        return text
    return raw.hex() if len(raw) == size else text


def _attributes(written: Any) -> Record:
    written = decoded(written)
    if isinstance(written, dict):
        return written
    with within("attributes"):
        return {str(pair.get("key")): _value(pair.get("value")) for pair in shaped(written or [], list[Record])}


def _value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if (number := first(value, "intValue", "int_value")) is not None:
        return shaped(number, int)
    if isinstance(array := first(value, "arrayValue", "array_value"), dict):
        return list(map(_value, _each(array, "values")))
    if isinstance(pairs := first(value, "kvlistValue", "kvlist_value"), dict):
        return _attributes(pairs.get("values"))
    return first(value, *_PLAIN_VALUES)
