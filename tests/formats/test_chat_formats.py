"""OpenAI chat and Responses, Anthropic messages, SWE-agent and Inspect."""

import json
import zipfile

import msgspec
import pytest
from chats import LOOK, REFUND, chat, written
from oddities import with_each_value_replaced
from shared_data import SHARED, needs_shared

from tracegrade import InputError, import_traces, summarize
from tracegrade.formats.transcript import text_of
from tracegrade.grading.attempt import grade_recorded
from tracegrade.trace import Trace, Usage

USES = [{"type": "tool_use", "id": id, "name": "get_order", "input": {"order_id": id}} for id in "ab"]
RESULTS = [
    {"type": "tool_result", "tool_use_id": "b", "content": "gone", "is_error": True},
    {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "25"}]},
]
ANTHROPIC = {
    "request": {
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "get_order", "input_schema": {"type": "object"}}],
        "messages": [
            {"role": "user", "content": "Look."},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, *USES]},
            {"role": "user", "content": RESULTS},
        ],
    },
    "response": {
        "model": "claude",
        "content": [{"type": "text", "text": "25."}],
        "usage": {"input_tokens": 10, "output_tokens": 2, "cache_read_input_tokens": 5},
    },
}
ROLLOUT = {
    "responses_create_params": {"input": "Look.", "tools": [{"type": "function", "name": "get_order"}]},
    "response": {
        "output": [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            *({"type": "function_call", "call_id": id, "name": "get_order", "arguments": "{}"} for id in "ab"),
            {"type": "function_call_output", "call_id": "b", "output": "25"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "25."}]},
        ]
    },
    "reward": 1.0,
}
SWE = {
    "trajectory": [{"action": "open a.py\n", "observation": "1: pass", "thought": "Look."}],
    "history": [{"role": "user", "content": "demo", "is_demo": True}, {"role": "user", "content": "Fix it."}],
    "info": {"exit_status": "submitted", "model_stats": {"instance_cost": 0.5, "tokens_sent": 9, "tokens_received": 1}},
}
SPENT = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 17, "input_tokens_cache_read": 5}
ASKS = {"role": "assistant", "id": "m", "tool_calls": [{"id": "c", "function": "ls", "arguments": {}}]}
SAMPLE = {
    "id": "007",
    "epoch": 1,
    "messages": [
        {"role": "user", "content": "attachment://x"},
        ASKS,
        {"role": "tool", "tool_call_id": "c", "error": {"type": "parsing", "message": "Tool ls not found"}},
    ],
    "events": [{"event": "model", "output": {"choices": [{"message": ASKS}], "usage": SPENT}}],
    "scores": {"match": {"value": "C"}},
    "attachments": {"x": "List."},
}
HEADER = {"eval": {"task": "files", "model": "m", "config": {"epochs": 3}, "dataset": {"sample_ids": ["007", "8"]}}}
INSPECT = {**HEADER, "samples": [SAMPLE, {"id": "007", "epoch": 2, "error": {"message": "down"}}]}


def test_anthropic_results_go_to_their_calls_and_are_no_turn(read):
    imported = read(ANTHROPIC)
    (trace,) = imported.traces
    assert (imported.format, imported.agent, len(trace.events)) == ("anthropic-messages", "claude", 4)
    assert [(call.result, call.error) for call in trace.calls] == [("25", None), ("gone", "tool_error")]
    assert [(step.turn, step.reasoning) for step in trace.steps] == [(1, "Hm."), (1, None)]
    assert (trace.steps[1].usage.tokens, trace.usage) == (17, Usage())


def test_parallel_response_items_are_one_step_and_rollouts_of_a_prompt_are_trials(tmp_path, out):
    run = import_traces(written(tmp_path / "a", ROLLOUT, {**ROLLOUT, "reward": 0.5}), out)
    first, second = run.attempts()
    assert [[call.result for call in step.calls] for step in first.trace.steps] == [[None, "25"], []]
    assert (len(run.task_ids), first.status, second.status, second.trace.trial) == (1, "passed", "failed", 1)


def test_a_submitted_patch_is_no_outcome(tmp_path, out):
    (attempt,) = import_traces(written(tmp_path / "lib-12.traj", SWE), out).attempts()
    trace = attempt.trace
    assert (trace.task, attempt.status, trace.usage) == ("lib-12", "unscored", Usage(9, 1, cost=0.5))
    assert (trace.events[0].text, trace.calls[0].tool) == ("Fix it.", "open")


def test_an_inspect_log_is_the_same_as_json_and_as_an_archive(tmp_path, out):
    with zipfile.ZipFile(tmp_path / "log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_journal/start.json", json.dumps(HEADER))
        for sample in INSPECT["samples"]:
            archive.writestr(f"samples/007_epoch_{sample['epoch']}.json", json.dumps(sample))
    run = import_traces(tmp_path / "log.eval", out)
    assert list(run.attempts()) == list(import_traces(written(tmp_path / "a", INSPECT), tmp_path / "b.db").attempts())
    assert summarize(run)["attempts"] == {"planned": 6, "passed": 1, "failed": 0, "errored": 1, "unscored": 0}
    trace = run.attempt("007").trace
    assert (trace.events[0].text, trace.calls[0].error) == ("List.", "unknown_tool")
    assert trace.usage == Usage(10, 2, cache_read=5)


def test_the_requests_of_one_conversation_count_its_calls_once(tmp_path, out):
    def exchanges(messages):
        usage = {"prompt_tokens": 10, "completion_tokens": 1}
        return [
            {"request": {"messages": messages[:at]}, "response": {"choices": [{"message": each}], "usage": usage}}
            for at, each in enumerate(messages)
            if each["role"] == "assistant"
        ]

    log = [each for pair in zip(*[exchanges(chat(LOOK, REFUND)["messages"])] * 2, strict=True) for each in pair]
    summary = summarize(import_traces(written(tmp_path / "log.jsonl", *log), out))
    assert (summary["tasks"], summary["calls"], summary["spend"]["agent"]["tokens"]) == (2, 4, 66)


@pytest.mark.parametrize("document", [chat(LOOK, reward=1, trial=0), ANTHROPIC, ROLLOUT, SWE, INSPECT], ids=len)
@pytest.mark.parametrize("odd", [None, True, 10**400, float("inf"), "x", [None], {"a": []}], ids=type)
def test_any_value_anywhere_is_graded_or_refused(read, document, odd):
    for changed in with_each_value_replaced(document, odd):
        try:
            traces = read(changed).traces
        except InputError as error:
            assert "results.json: " in str(error)
        else:
            stored = msgspec.json.decode(msgspec.json.encode(traces[0]), type=Trace)
            assert grade_recorded(stored, {}).status == grade_recorded(traces[0], {}).status


@needs_shared
@pytest.mark.parametrize("folder", ["anthropic-messages", "inspect", "openai-chat", "openai-responses", "swe-agent"])
def test_public_samples_give_their_known_counts(folder, tmp_path):
    known = json.loads((SHARED / "traces/answers.json").read_text())
    paths = sorted((SHARED / "traces" / folder).iterdir())
    assert paths
    for path in paths:
        answers = known[f"{folder}/{path.name}"]["answers"]
        run = import_traces(path, tmp_path / f"{path.name}.db")
        summary, traces = summarize(run), [attempt.trace for attempt in run.attempts()]
        if folder == "openai-responses":
            found = sorted((trace.recorded.reward, len(trace.calls)) for trace in traces)
            assert found == sorted(zip(answers["rewards"], answers["function_calls"], strict=True))
        elif folder == "swe-agent":
            cost = answers["model_stats"]["instance_cost"] or None
            assert (summary["steps"], traces[0].usage.cost) == (answers["steps"], cost)
        else:
            assert summary["calls"] == answers["tool_calls"]
            assert len(traces) == answers.get("conversations", answers.get("sample_records", 1))
        if folder == "inspect":
            assert summary["trials"] == answers["epochs"]
            assert summary["success_rate"]["value"] == pytest.approx(answers["recorded"][0][2]["accuracy"])
        if folder == "openai-chat":
            assert sum(len(trace.events) + len(trace.calls) for trace in traces) == answers["messages"]


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ([{"type": "file", "name": "a.txt"}], None),
        ([{"type": "profile", "id": "u1"}], None),
        ([{"type": "video", "url": "https://videos.test/1", "title": "Returns"}], None),
        ([{"type": "image", "source": {"type": "base64", "data": "AAAA"}}], "[image]"),
        ([{"type": "input_audio", "input_audio": {"data": "AAAA"}}], "[input_audio]"),
    ],
)
def test_a_tools_records_are_kept_though_they_have_the_type_of_a_part(content, shown):
    assert text_of(content) == (shown or json.dumps(content))
