"""Reading NeMo Relay's ATOF."""

import json
import lzma
from collections import Counter

import pytest
from shared_data import SHARED, needs_shared

from tracegrade import InputError, import_traces, summarize
from tracegrade.formats import atof
from tracegrade.formats.base import Source
from tracegrade.trace import Usage

TRACES = SHARED / "traces"
ASK = {"role": "user", "content": "Add them."}
WANTS_ADD = {"tool_calls": [{"id": "c1", "function": {"name": "add", "arguments": '{"a": 1}'}}]}


def scope(id, category, second, given=None, returned=None, parent="root", lasts=0.5, **fields):
    shared = {"atof_version": "0.1", "kind": "scope", "uuid": id, "parent_uuid": parent, "category": category}
    shared |= {"name": id, **fields}
    return [
        {**shared, "scope_category": "start", "timestamp": f"1970-01-01T00:00:{second:02}.000000000Z", "data": given},
        {**shared, "scope_category": "end", "timestamp": int((second + lasts) * 1e6), "data": returned},
    ]


def read(*scopes):
    return atof.read([event for each in scopes for event in each], Source("events.jsonl"))


def test_events_in_any_order_and_either_kind_of_time_give_one_trace():
    events = [
        *scope("root", "agent", 0, parent=None, lasts=9),
        *scope("m1", "llm", 1, {"messages": [ASK]}, {"choices": [{"message": WANTS_ADD}]}),
        *scope("add", "tool", 2, {"a": 1}, "no", metadata={"status": "error"}),
        *scope("inner", "tool", 2, {"a": 1}, "no", parent="add", name="add"),
        *scope("m2", "llm", 3, {"messages": [ASK]}, {"content": "It failed."}),
    ]
    (trace,) = read(events[::-1]).traces
    assert [(step.turn, step.text) for step in trace.steps] == [(1, ""), (1, "It failed.")]
    assert [(call.id, call.result, call.error, call.seconds) for call in trace.calls] == [
        ("c1", "no", "tool_error", 0.5)
    ]
    assert (trace.seconds, trace.usage) == (9, Usage())


def test_without_tool_scopes_the_next_request_gives_the_reply():
    reply = {"role": "tool", "tool_call_id": "c1", "content": "2"}
    imported = read(
        scope("m1", "llm", 1, {"messages": [ASK]}, WANTS_ADD), scope("m2", "llm", 2, {"messages": [ASK, reply]})
    )
    assert [call.result for call in imported.traces[0].calls] == ["2"]


def test_each_agent_at_the_top_is_an_attempt():
    imported = read(scope("a", "agent", 0, "hi", "one"), scope("b", "agent", 1, "hi", "two"))
    assert [(trace.task, trace.steps[0].text) for trace in imported.traces] == [("a", "one"), ("b", "two")]


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 30}},
        {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 30}},
        {"input_tokens": 70, "output_tokens": 5, "cache_read_input_tokens": 30},
        {"prompt_tokens": 100, "input_tokens": 70, "output_tokens": 5, "cache_read_tokens": 30},
    ],
)
def test_each_providers_usage_gives_the_same_buckets(usage):
    assert read(scope("m", "llm", 1, returned={"usage": usage})).traces[0].usage == Usage(70, 5, 30)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (scope("a", "llm", 1, atof_version="1.0"), "event 1: its atof_version is '1.0'"),
        ([{**scope("a", "llm", 1)[0], "timestamp": "noon"}], "timestamp 'noon'"),
        (scope("a", "agent", 1, parent="b") + scope("b", "agent", 1, parent="a"), "cycle"),
        (scope("a", None, 1, kind="mark"), "only marks"),
    ],
)
def test_a_bad_stream_is_refused_with_its_cause(events, cause):
    with pytest.raises(InputError, match=cause):
        read(events)


@needs_shared
def test_every_public_stream_has_its_counts():
    answers = json.loads((TRACES / "answers.json").read_text())
    samples = {name: each["answers"] for name, each in answers.items() if "atof.jsonl" in name}
    assert len(samples) == 8
    for name, each in samples.items():
        with (lzma.open if name.endswith(".xz") else open)(TRACES / name, "rt") as file:
            (trace,) = read(map(json.loads, file)).traces
        assert len(trace.steps) == (each["llm_calls"] or 1), name
        assert Counter(call.tool for call in trace.calls) == each["tools"], name
        assert all(call.result for call in trace.calls), name
        assert trace.events[-1].turn == 1, name


@needs_shared
def test_the_hermes_run_has_37_calls_run_and_16_errors(tmp_path):
    summary = summarize(import_traces(TRACES / "atof/hermes-relay-django-13741.atof.jsonl.xz", tmp_path / "run.db"))
    assert (summary["steps"], summary["calls"], summary["tool_errors"]) == (42, 37, 16)
    assert summary["spend"]["agent"]["tokens"] == 1_000_574 + 23_764
    assert "2 calls were asked for and never ran (str_replace_editor)" in " ".join(summary["notes"])
