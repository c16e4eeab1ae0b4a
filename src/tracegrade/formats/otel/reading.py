"""OpenTelemetry files as a trace format."""

from dataclasses import dataclass, field
from typing import Any

from ...errors import InputError
from ..base import Format, Imported, Source
from .attempts import import_work
from .conventions import work_of
from .own import is_own, read_own
from .spans import Span, holds_spans, spans_in


@dataclass
class FromSpans(Imported):
    """With its spans, since another file may hold more of the same traces."""

    spans: list[Span] = field(default_factory=list)


def import_spans(spans: list[Span]) -> Imported:
    return import_work(map(work_of, spans), "opentelemetry")


def read(document: Any, source: Source) -> Imported:
    spans = spans_in(document)
    if not spans:
        raise InputError("it holds no spans")
    exported = {span.trace for span in spans if is_own(span)}
    if not exported:
        return FromSpans(**vars(import_spans(spans)), spans=spans)
    if stranger := next((span.trace for span in spans if span.trace not in exported), None):
        raise InputError(f"it mixes a tracegrade export with other traces, such as {stranger}; import them apart")
    return read_own(spans)


FORMAT = Format("OpenTelemetry spans (OTLP JSON, Jaeger JSON or a list of spans)", holds_spans, read)
