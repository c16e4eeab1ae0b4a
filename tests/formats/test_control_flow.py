"""Pauses, hand-offs and cut records in spans and LangSmith runs."""

import json

import pytest
from oddities import with_each_value_replaced

from tracegrade.errors import InputError
from tracegrade.grading.attempt import grade_recorded
from tracegrade.models.prices import cost_of
from tracegrade.trace import Usage

B7 = {"book": "B7"}
ASK = {"role": "user", "content": "Renew B7."}
SCHEMA = {"name": "renew", "parameters": {"type": "object", "required": ["book"], "additionalProperties": True}}
INTERRUPT = "GraphInterrupt((Interrupt(value='Approve?'),))"


def span(at, attributes, trace="a", name="span", **fields):
    ids = {"trace_id": trace, "span_id": f"s{at}", "name": name}
    return ids | {"start_time": 1_700_000_000 + at, "end_time": 1_700_000_000.5 + at, "attributes": attributes} | fields


def asks(tool="renew", arguments=B7):
    return {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": tool, "arguments": arguments}}]}


def model(at, reply, inputs=(ASK,), more=None, **fields):
    values = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
    values |= {"gen_ai.input.messages": list(inputs), "gen_ai.output.messages": [reply]}
    values |= {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10, "gen_ai.tool.definitions": [SCHEMA]}
    return span(at, values | (more or {}), **fields)


def tool(at, result=None, name="renew", arguments=B7, more=None, **fields):
    values = {"openinference.span.kind": "TOOL", "input.value": arguments, "output.value": result}
    return span(at, values | (more or {}), name=name, **fields)


def raised(message):
    return {"status": {"code": "ERROR", "message": message}}


def outcomes(trace):
    return [(call.tool, call.result, call.error) for call in trace.calls]


def verdicts(trace):
    return {call.verdict for step in grade_recorded(trace, {}).steps for call in step.calls}


PAUSES = {
    "langgraph": tool(2, **raised(INTERRUPT)),
    "pydantic ai": tool(2, more={"pydantic_ai.tool.deferral.name": "ApprovalRequired"}),
    "an exception event": tool(
        2, **raised(""), events=[{"name": "exception", "attributes": {"exception.type": "a.b.CallDeferred"}}]
    ),
    "adk": tool(2, '{"error": "This tool call requires confirmation, please approve or reject."}'),
    "no result": tool(2),
}


@pytest.mark.parametrize("pause", PAUSES)
@pytest.mark.parametrize("resumed_in", ["a", "b"])
def test_a_paused_and_resumed_tool_is_one_call_in_one_turn(read, pause, resumed_in):
    history = [ASK, asks(), {"role": "tool", "tool_call_id": "c1", "content": "renewed"}]
    resumed = tool(3, "renewed", more={"tool.id": "c1"}, trace=resumed_in)
    done = model(4, {"role": "assistant", "content": "Done."}, history, trace=resumed_in)
    imported = read([model(1, asks()), PAUSES[pause], resumed, done])
    (trace,) = imported.traces
    assert (outcomes(trace), imported.notes) == ([("renew", "renewed", None)], [])
    assert [(each.text, each.turn) for each in trace.events] == [("Renew B7.", 1), ("", 1), ("Done.", 1)]


def test_a_pause_that_is_never_resumed_did_not_run(read):
    for spans in ([model(1, asks()), PAUSES["langgraph"]], [PAUSES["langgraph"]]):
        assert outcomes(read(spans).traces[0]) == [("renew", None, None)]


def test_a_tool_that_fails_and_is_run_again_is_still_an_error(read):
    (trace,) = read([model(1, asks()), tool(2, **raised("KeyboardInterrupt()")), tool(3, "renewed")]).traces
    assert [call.error for call in trace.calls] == ["tool_error", None]


@pytest.mark.parametrize("called", ["transfer_to_front_desk", "escalate"])
def test_a_hand_off_is_one_call(read, called):
    history = [ASK, asks(called, {}), {"role": "tool", "tool_call_id": "c1", "content": "moved"}]
    spans = [model(1, asks(called, {})), tool(2, "Front desk", "handoff to Front desk", "triage")]
    (trace,) = read([*spans, model(3, {"role": "assistant", "content": "Hello."}, history)]).traces
    assert (outcomes(trace), trace.calls[0].arguments) == ([(called, "moved", None)], {})


def test_a_hand_off_by_exception_is_no_error(read):
    spans = [model(1, asks()), tool(2, **raised("ParentCommand(Command(graph='desk', goto='billing'))"))]
    assert outcomes(read(spans).traces[0]) == [("renew", "", None)]


CUT = '{"book": "B'


@pytest.mark.parametrize(
    "spans",
    [
        [model(1, asks("lend")), tool(2, "lent", "lend")],
        [model(1, asks("lend"), dropped_attributes_count=3), tool(2, name="lend", **raised("on hold"))],
        [model(1, asks("lend"), more={"gen_ai.tool.definitions": [SCHEMA, '{"name": "lend", "par']})],
        [model(1, asks(arguments=CUT)), tool(2, "renewed")],
        [model(1, asks(arguments=CUT)), tool(2, "renewed", arguments=CUT)],
    ],
    ids=["unlisted tool", "dropped attributes", "cut schema", "cut request", "cut everywhere"],
)
def test_a_cut_span_invents_no_fault(read, spans):
    (trace,) = read(spans).traces
    assert len(trace.calls) == 1
    assert verdicts(trace).isdisjoint({"wrong_tool", "wrong_arguments"})


def test_the_models_own_mistakes_are_still_found(read):
    assert verdicts(read([model(1, asks("lend"))]).traces[0]) == {"wrong_tool"}
    assert verdicts(read([model(1, asks(arguments=CUT))]).traces[0]) == {"wrong_arguments"}


def test_spans_are_priced_unless_they_state_a_cost_or_the_model_is_unknown(read):
    def cost(more):
        return read([model(1, asks(), more=more)]).traces[0].usage.cost

    assert cost({"gen_ai.usage.details.cache_read_tokens": 40}) == cost_of(Usage(60, 10, 40), "gpt-4o")
    assert (cost({"gen_ai.usage.cost": 2.0}), cost({"gen_ai.request.model": "our-own"})) == (2.0, None)


@pytest.mark.parametrize(
    ("written", "listed", "surcharge"),
    [
        ("publishers/google/models/gemini-2.5-flash", "gemini-2.5-flash", 1),
        ("openai:gpt-4o", "gpt-4o", 1),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5", 1),
        ("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5", 1.1),
    ],
)
def test_a_model_is_priced_under_the_name_that_its_client_gives_it(read, written, listed, surcharge):
    (trace,) = read([model(1, asks(), more={"gen_ai.request.model": written})]).traces
    assert trace.usage.cost == pytest.approx(surcharge * cost_of(Usage(100, 10), listed))


def run(at, kind, name, inputs, outputs, *children, **fields):
    times = {"start_time": f"2026-01-05T10:00:{at:02}", "end_time": f"2026-01-05T10:00:{at + len(children) * 2:02}.5"}
    own = {"id": f"r{at}", "run_type": kind, "name": name, "inputs": inputs, "outputs": outputs}
    return own | times | {"child_runs": list(children)} | fields


def llm(at, text, *calls):
    fields = {"content": text, "tool_calls": [{"id": id, "name": name, "args": B7} for id, name in calls]}
    fields["usage_metadata"] = {"input_tokens": 100, "output_tokens": 10}
    message = {"lc": 1, "id": ["langchain", "AIMessageChunk"], "kwargs": fields}
    inputs = {"messages": [[{"lc": 1, "id": ["langchain", "HumanMessage"], "kwargs": {"content": "Renew B7."}}]]}
    extra = {"metadata": {"ls_model_name": "gpt-4o"}}
    return run(at, "llm", "Chat", inputs, {"generations": [[{"message": message}]]}, extra=extra, total_tokens=110)


THREAD = {
    "extra": {"metadata": {"thread_id": "t1"}},
    "prompt_tokens": 999,
    "completion_tokens": 9,
    "session_id": "project",
}
COMMAND = {"update": {"messages": [{"type": "tool", "tool_call_id": "c2", "content": "renewed"}]}}
TREES = [
    run(
        1,
        "chain",
        "graph",
        {},
        None,
        llm(2, "", ("c1", "ask")),
        run(3, "tool", "ask", {"input": str(B7)}, {"output": "It is free."}, llm(4, "It is free.")),
        llm(6, "", ("c2", "renew")),
        run(7, "tool", "renew", B7, None, error=f"{INTERRUPT}Traceback (most recent call last): ..."),
        **THREAD,
    ),
    run(20, "chain", "graph", {}, None, run(21, "tool", "renew", B7, {"output": COMMAND}), llm(22, "Done."), **THREAD),
]


def flat(runs, parent=None):
    for each in runs:
        yield each | {"child_runs": None, "parent_run_id": parent}
        yield from flat(each["child_runs"], each["id"])


def as_lines(runs):
    for each in runs:
        yield each | {"outputs": None, "error": None, "end_time": None}
        yield {key: each.get(key) for key in ("id", "outputs", "error", "end_time")}


@pytest.mark.parametrize(
    "document",
    [
        TREES,
        {"runs": [each | {"inputs": json.dumps(each["inputs"])} for each in flat(TREES)][::-1]},
        "\n".join(map(json.dumps, as_lines(flat(TREES)))).encode(),
    ],
    ids=["trees", "export", "posts and patches"],
)
def test_langsmith_runs_of_a_thread_are_one_attempt(read, document):
    imported = read(document)
    (trace,) = imported.traces
    assert (imported.format, imported.agent, trace.task, trace.usage.tokens) == ("langsmith", "gpt-4o", "t1", 440)
    assert outcomes(trace) == [("ask", "It is free.", None), ("renew", "renewed", None)]
    assert [(step.text, step.started_by) for step in trace.steps] == [
        ("", None),
        ("", "c1"),
        ("", None),
        ("Done.", None),
    ]


def test_a_wrapped_openai_client_is_read_with_the_servers_cost(read):
    outputs = {"choices": [{"message": asks()}], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
    (trace,) = read(run(1, "llm", "ChatOpenAI", {"messages": [ASK]}, outputs, total_cost="0.25")).traces
    assert (trace.events[0].text, len(trace.calls), trace.usage.tokens, trace.usage.cost) == ("Renew B7.", 1, 110, 0.25)


def test_runs_without_content_are_refused_with_the_fix(read):
    with pytest.raises(InputError, match="export the child runs too"):
        read([run(1, "chain", "graph", {}, None)])


@pytest.mark.parametrize("odd", [None, "x", [{"a": []}]], ids=type)
def test_any_value_in_a_run_is_read_or_refused(read, odd):
    for changed in with_each_value_replaced(TREES[1], odd):
        try:
            assert read(changed).traces
        except InputError as error:
            assert "results.json" in str(error)
