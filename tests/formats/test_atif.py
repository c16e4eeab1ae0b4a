"""Reading ATIF."""

import gzip
import json

import pytest
from shared_data import SHARED, needs_shared

from tracegrade import InputError
from tracegrade._util.documents import read_json
from tracegrade.formats.atif import reading
from tracegrade.formats.base import Source
from tracegrade.trace import Usage

TRACES = SHARED / "traces"


def document(*steps, **fields):
    numbered = [{"step_id": number, "message": "", **step} for number, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.7", "agent": {"name": "bot", "version": "1"}, "steps": numbered, **fields}


def user(text):
    return {"source": "user", "message": text}


def agent(*tools, results=(), tokens=10, **fields):
    calls = [{"tool_call_id": tool, "function_name": tool, "arguments": {}} for tool in tools]
    metrics = {"prompt_tokens": tokens, "completion_tokens": 1}
    return {"source": "agent", "tool_calls": calls, "observation": {"results": results}, "metrics": metrics, **fields}


def delegating(**reference):
    return agent("delegate", results=[{"source_call_id": "delegate", "subagent_trajectory_ref": [reference]}])


def read(path, content=None):
    if content is not None:
        path.write_text(json.dumps(content))
    imported = reading.read(read_json(path), Source(path.name, path))
    return imported.traces[0], " ".join(imported.notes)


def test_parallel_calls_are_one_step_and_only_a_marked_call_is_an_error(tmp_path):
    results = [
        {"source_call_id": "b", "content": "no", "extra": {"is_error": True}},
        {"source_call_id": "a", "content": "Error: just text"},
    ]
    trace, _ = read(tmp_path / "t.json", document(user("go"), agent("a", "b", "c", results=results)))
    assert len(trace.steps) == 1
    assert [(call.result, call.error) for call in trace.calls] == [
        ("Error: just text", None),
        ("no", "tool_error"),
        (None, None),
    ]


def test_one_unnamed_result_answers_every_call_of_its_step(tmp_path):
    trace, _ = read(tmp_path / "t.json", document(agent("a", "b", results=[{"content": "screen"}])))
    assert [call.result for call in trace.calls] == ["screen", "screen"]


def test_a_request_repeated_during_the_work_is_no_turn_but_one_repeated_after_a_reply_is(tmp_path):
    steps = user("yes"), agent("a"), user("yes"), agent(), user(""), agent(), user("yes"), agent()
    trace, _ = read(tmp_path / "t.json", document(*steps))
    assert [step.turn for step in trace.steps] == [1, 1, 1, 2]


def test_token_buckets_are_disjoint(tmp_path):
    more = {"cache_creation_input_tokens": 20, "reasoning_tokens": 4}
    metrics = {"prompt_tokens": 100, "cached_tokens": 30, "completion_tokens": 10, "extra": more}
    trace, _ = read(tmp_path / "t.json", document(agent(metrics=metrics)))
    assert trace.usage == Usage(input=50, output=6, cache_read=30, cache_write=20, reasoning=4)


def test_stated_totals_fill_in_only_what_the_steps_lack(tmp_path):
    stated = {"total_prompt_tokens": 99, "total_completion_tokens": 1, "total_cost_usd": 0.5}
    trace, notes = read(tmp_path / "t.json", document(agent(), final_metrics=stated))
    assert (trace.usage.tokens, trace.usage.cost) == (11, 0.5)
    assert "99 prompt tokens against 10" in notes


def test_steps_get_the_list_price_of_their_model_unless_a_cost_is_recorded(tmp_path):
    def costs(*steps, **fields):
        content = document(*steps, **fields) | {"agent": {"name": "bot", "version": "1", "model_name": "gpt-4o"}}
        trace, _ = read(tmp_path / "t.json", content)
        return [each.usage and each.usage.cost for each in (*trace.steps, trace)]

    large, small = agent(tokens=996), agent(tokens=996, model_name="openai/gpt-4o-mini")
    paid = agent(metrics={"prompt_tokens": 10, "completion_tokens": 1, "cost_usd": 0.1})
    assert costs(large, small, paid) == pytest.approx([0.0025, 0.00015, 0.1, 0.10265])
    assert costs(large, final_metrics={"total_cost_usd": 0.5}) == [None, 0.5]
    assert costs(large, agent(model_name="our-own"))[1:] == [None, None]
    more = {"total_prompt_tokens": 5000, "total_completion_tokens": 5}
    assert costs(large, agent(metrics=None), final_metrics=more)[1:] == [None, None]
    costs(large)
    assert reading.read_referenced(Source("job", tmp_path / "job"), "t.json", has_cost=True)[0].usage.cost is None


def test_a_tool_may_be_defined_as_mcp_does(tmp_path):
    schema, hints = {"type": "object", "required": ["id"]}, {"readOnlyHint": True}
    content = document(agent("look"))
    content["agent"]["tool_definitions"] = [{"name": "look", "inputSchema": schema, "annotations": hints}] * 2
    (tool,) = read(tmp_path / "t.json", content)[0].recorded.schemas
    assert (tool["function"]["parameters"], tool["function"]["annotations"]) == (schema, hints)


def test_a_sub_agent_adds_its_calls_and_spend_but_not_its_talk_or_copies(tmp_path):
    child = document(agent("old", is_copied_context=True), user("look"), agent("search"), agent(), trajectory_id="c")
    parent = document(user("go"), delegating(trajectory_id="c"), agent(), subagent_trajectories=[child])
    trace, _ = read(tmp_path / "t.json", parent)
    assert [[call.tool for call in step.calls] for step in trace.steps] == [["delegate"], ["search"], []]
    assert trace.usage.input == 40
    assert trace.events[-1].turn == 1


def test_cycles_end_and_a_compressed_continuation_is_found(tmp_path):
    second = document(delegating(trajectory_path="t.json"), continued_trajectory_ref="t.json")
    (tmp_path / "next.json.gz").write_bytes(gzip.compress(json.dumps(second).encode()))
    trace, notes = read(tmp_path / "t.json", document(agent("a"), continued_trajectory_ref="next.json"))
    assert [call.tool for call in trace.calls] == ["a", "delegate"]
    assert "counts once" in notes


@pytest.mark.parametrize(
    "reference", ["../other.json", "link.json", "{folder}/other.json", "file://{folder}/other.json"]
)
def test_a_reference_out_of_the_folder_is_not_read(tmp_path, reference):
    (tmp_path / "other.json").write_text(json.dumps(document(agent("outside"))))
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "link.json").symlink_to(tmp_path / "other.json")
    reference = reference.format(folder=tmp_path)
    content = document(delegating(trajectory_path=reference), continued_trajectory_ref=reference)
    trace, notes = read(tmp_path / "in" / "t.json", content)
    assert [call.tool for call in trace.calls] == ["delegate"]
    assert notes.count("outside its folder") == 2


def test_a_long_chain_of_sub_agents_is_refused(tmp_path):
    for number in range(40):
        (tmp_path / f"{number}.json").write_text(json.dumps(document(delegating(trajectory_path=f"{number + 1}.json"))))
    with pytest.raises(InputError, match="nest more than 32"):
        read(tmp_path / "0.json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (document(), "no steps"),
        (document(agent(), schema_version="ATIF-v2.0"), "ATIF-v2.0"),
        (document({"source": "robot"}), r"steps\[0\].source"),
        (document(agent(tokens=-1)), "prompt_tokens"),
    ],
)
def test_a_bad_document_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "t.json", content)


@needs_shared
def test_every_public_document_has_its_counts():
    answers = {name: each.get("answers") or {} for name, each in read_json(TRACES / "answers.json").items()}
    # These have copied steps or refer to others, which the answers count file by file.
    joined = {
        "atif/fixtures/continuation/trajectory.json": (7, 0, 6502),
        "atif/fixtures/continuation/trajectory.cont-1.json": (4, 0, 4250),
        "atif/fixtures/summarization/trajectory.json": (7, 7, 7802),
        "atif/fixtures/summarization/trajectory.summarization-1-answers.json": (1, 0, 700),
        "atif/fixtures/summarization/trajectory.summarization-1-summary.json": (1, 0, 500),
        "atif/fixtures/v17_embedded_subagents.json": (2, 1, 67),
    }
    samples = {name: each for name, each in answers.items() if "by_source" in each}
    assert len(samples) == 17
    for name, each in samples.items():
        trace, _ = read(TRACES / name)
        alone = each["by_source"]["agent"], each["tool_calls"], each["step_sums"]["prompt_tokens"] or None
        assert (len(trace.steps), len(trace.calls), trace.usage.prompt_tokens) == joined.get(name, alone), name


@needs_shared
def test_the_hermes_run_is_one_turn_with_39_calls_asked_for():
    trace, notes = read(TRACES / "atif/hermes-relay-django-13741/trajectory.json.xz")
    assert (trace.events[-1].turn, len(trace.calls), notes) == (1, 39, "")
    assert [call.tool for call in trace.calls if call.result is None] == ["str_replace_editor"] * 2
    assert sum(call.error == "tool_error" for call in trace.calls) == 16
    assert (trace.usage.prompt_tokens, trace.usage.completion_tokens, trace.usage.cost) == (1_000_574, 23_764, None)


@needs_shared
def test_sub_agents_in_files_add_up_to_the_stated_cost():
    trace, notes = read(TRACES / "atif/fixtures/summarization/trajectory.json")
    assert (trace.usage.cost, notes) == (pytest.approx(0.029805), "")


@pytest.mark.parametrize(("stated", "tokens", "cost"), [(500, 505, 0.5), (2, 11, 0.1)])
def test_larger_stated_totals_stand_where_some_steps_record_no_usage(tmp_path, stated, tokens, cost):
    metered = agent(metrics={"prompt_tokens": 10, "completion_tokens": 1, "cost_usd": 0.1})
    totals = {"total_prompt_tokens": stated, "total_completion_tokens": 5, "total_cost_usd": stated / 1000}
    trace, _ = read(tmp_path / "t.json", document(metered, agent(metrics=None), final_metrics=totals))
    assert (trace.usage.tokens, trace.usage.cost) == (tokens, cost)
