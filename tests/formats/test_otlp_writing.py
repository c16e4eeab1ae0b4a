import base64
import io
import json
import re

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from shared_data import SHARED, needs_shared
from shop import LOOK, make_shop, refund, refund_task, scripted

from tracegrade import InfrastructureError, Suite, evaluate, import_traces, summarize
from tracegrade.errors import InputError
from tracegrade.formats.base import Source
from tracegrade.formats.otel.providers import model_attributes
from tracegrade.formats.otel.reading import FORMAT
from tracegrade.formats.otel.writing import write_otlp
from tracegrade.store.schema import RunInfo
from tracegrade.testing import ScriptedModel


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    def agent(conversation, tools):
        if "outage" in str(conversation.messages):
            raise InfrastructureError("the provider is down")
        return scripted([LOOK, ("get_order", {"order_id": "Z9"})], ("no_such_tool", {}), refund())(conversation, tools)

    tasks = [refund_task("007"), refund_task("half", expect={"/orders/A1/refunded": 12.5}, reference=None)]
    suite = Suite("shop", make_shop(), [*tasks, refund_task("down", prompt="outage")])
    return evaluate(suite, agent=agent, trials=2, out=tmp_path_factory.mktemp("otlp") / "run.db")


def exported(run):
    file = io.StringIO()
    assert write_otlp(run, file) == len(list(run.attempts()))
    document = json.loads(file.getvalue())
    return document, document["resourceSpans"][0]["scopeSpans"][0]["spans"]


def facts(attempt):
    trace = attempt.trace
    events = [
        (type(e), e.turn, e.text, [(c.tool, c.arguments, c.result, c.error, c.actor) for c in e.calls])
        for e in trace.events
    ]
    return trace.task, trace.trial, attempt.status, trace.usage, trace.seconds, events


def again(run, folder):
    path = folder / "spans.json"
    path.write_text(json.dumps(exported(run)[0]))
    return import_traces(path, folder / "again.db")


def test_it_is_a_valid_export_request(run):
    document, spans = exported(run)
    ids = {(span["traceId"], span["spanId"]) for span in spans}
    assert len(ids) == len(spans)
    assert all((span["traceId"], span.get("parentSpanId", span["spanId"])) in ids for span in spans)
    for span in spans:
        assert re.fullmatch("[0-9a-f]{32} [0-9a-f]{16}", f"{span['traceId']} {span['spanId']}")
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:  # protobuf's own JSON wants base64
            span[key] = base64.b64encode(bytes.fromhex(span[key])).decode()
    parsed = ParseDict(document, ExportTraceServiceRequest()).resource_spans[0].scope_spans[0].spans
    assert all(0 < span.start_time_unix_nano <= span.end_time_unix_nano for span in parsed)
    values = {(each.key, each.value.string_value) for span in parsed for each in span.attributes}
    assert {("tracegrade.verdict", "wrong_tool"), ("tracegrade.status", "failed")} <= values


def test_importing_it_gives_the_same_attempts(run, tmp_path):
    before = sorted(map(facts, run.attempts()))
    assert {each[2] for each in before} == {"passed", "failed", "errored"}
    assert sorted(map(facts, again(run, tmp_path).attempts())) == before


def test_the_standard_attributes_alone_show_the_steps_and_calls(run):
    document, spans = exported(run)
    for span in spans:
        span["attributes"] = [each for each in span["attributes"] if not each["key"].startswith("tracegrade.")]

    def outline(traces):
        return sorted([[(c.tool, c.result) for c in step.calls] for step in trace.steps] for trace in traces)

    played = [attempt.trace for attempt in run.attempts() if attempt.trace.steps]
    assert outline(FORMAT.read(document, Source("spans.json")).traces) == outline(played)


def test_an_export_that_lost_spans_is_refused(run):
    document, spans = exported(run)
    del spans[2]
    with pytest.raises(InputError, match="spans are missing"):
        FORMAT.read(document, Source("spans.json"))


@needs_shared
@pytest.mark.parametrize("name", ["tau2/gpt-4.1-telecom.json.xz", "otel/jaeger/helm.json"])
def test_an_imported_run_keeps_its_metrics(name, tmp_path):
    run = import_traces(SHARED / "traces" / name, tmp_path / "run.db")
    back = again(run, tmp_path)
    assert list(map(facts, back.attempts())) == list(map(facts, run.attempts()))
    before, after = summarize(run), summarize(back)
    for key in ("attempts", "success_rate", "step_score", "tool_call_precision", "cost_per_success"):
        assert after[key] == before[key]


def models_named(run):
    for span in exported(run)[1]:
        values = {each["key"]: each["value"].get("stringValue") for each in span["attributes"]}
        if values.get("gen_ai.operation.name") in ("chat", "invoke_agent"):
            yield span["name"], values["gen_ai.provider.name"], values.get("gen_ai.request.model")


def test_spans_name_the_provider_and_the_model_and_never_the_agent_in_its_place(run, tmp_path):
    assert {each[1:] for each in models_named(run)} == {("unknown", None)}
    with ScriptedModel({}, ["No."]) as server:
        by_model = evaluate(
            Suite("s", make_shop(), [refund_task()]), model=server.model, trials=1, out=tmp_path / "m.db"
        )
    assert list(models_named(by_model)) == [
        ("chat scripted", "openai", "scripted"),
        ("invoke_agent openai/scripted", "openai", "scripted"),
    ]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model": "openai/Qwen/Qwen3", "base_url": "https://api.groq.com/openai/v1"}, ["groq", "Qwen/Qwen3"]),
        ({"model": "openai-responses/m", "base_url": "https://a.openai.azure.com"}, ["azure.ai.openai", "m"]),
        ({"model": "litellm/bedrock/m", "base_url": ""}, ["aws.bedrock", "m"]),
        ({"proxy": {"model": "anthropic/m", "base_url": "http://localhost"}}, ["anthropic", "m"]),
        (None, ["openai", "gpt-4.1"]),
    ],
)
def test_providers_have_the_conventions_names(settings, named):
    info = RunInfo("s", "gpt-4.1", 1, "", "", config={"agent": settings}, imported=[] if settings else [{}])
    assert list(model_attributes(info, None).values()) == named
