import json
import random
from collections import Counter

import pytest
from shared_data import SHARED, needs_shared

from tracegrade import import_traces
from tracegrade._util.documents import read_json
from tracegrade.formats.base import Source
from tracegrade.formats.otel.reading import FORMAT

pytestmark = needs_shared
TRACES = SHARED / "traces"

# Steps, prompt tokens, and the calls that have no tool span of their own type.
EXPECTED = {
    "langfuse/claude-agent-2025-12-22.json": (4, 34, []),
    "langfuse/langgraph-python-2025-08-22.json": (2, 168, ["Web-Search"]),
    "langfuse/openai-agents-2025-09-30.json": (2, 140, []),
    "langfuse/pydantic-ai-tools-2025-12-04.json": (4, 1315, ["final_result"]),
    "otel/any-agent/langchain.json": (4, 1262, []),
    "otel/any-agent/openai.json": (3, 1020, []),
    "otel/any-agent/smolagents.json": (3, 2294, []),
    "otel/flat-spans/claude_live.json": (6, 132, []),
    "otel/flat-spans/openai_agents_genai_live.json": (8, 1870, []),
    "otel/flat-spans/openai_agents_openinference_live.json": (5, 1228, []),
    "otel/flat-spans/pydantic_ai_live.json": (2, 1251, []),
    "otel/jaeger/helm.json": (2, 3776, []),
    "otel/jaeger/k8s.json": (1, 2203, []),
    "otel/otlp/quo_tav_agent.json.xz": (3, None, []),
    "otel/otlp/smol_deep_research_agent.json": (6, 17952, ["web_search", "final_answer"]),
    "otel/otlp/tempo_export_with_batches.json": (2, 4648, []),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_counts(name, tmp_path):
    answers = json.loads((TRACES / "answers.json").read_text())
    tools = answers.get("files", answers)[name]["answers"]["tools"]
    steps, prompt_tokens, unspanned = EXPECTED[name]
    (attempt,) = import_traces(TRACES / name, tmp_path / "run.db").attempts()
    trace = attempt.trace
    spanned = Counter({tool.removeprefix("running tool: "): count for tool, count in tools.items()})
    assert Counter(call.tool for call in trace.calls) == spanned + Counter(unspanned)
    assert (attempt.status, len(trace.steps), trace.usage.prompt_tokens) == ("unscored", steps, prompt_tokens)
    assert not any(call.error for call in trace.calls)


@pytest.mark.parametrize("name", [name for name in EXPECTED if "flat-spans" in name])
def test_order_does_not_matter_and_sub_agents_add_no_turns(name):
    spans = read_json(TRACES / name)
    (trace,) = FORMAT.read(spans, Source(name)).traces
    random.Random(0).shuffle(spans)
    assert FORMAT.read(spans, Source(name)).traces == [trace]
    assert {step.turn for step in trace.steps} == {1}
