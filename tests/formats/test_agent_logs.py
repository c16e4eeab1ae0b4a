"""The logs of coding agents, on small sessions written here and on public ones."""

import zipfile

import pytest
from agent_log_samples import (
    CALL,
    CLAUDE,
    CLINE,
    CODEX,
    CODEX_EXEC,
    COPILOT,
    DONE,
    GEMINI,
    GEMINI_STREAM,
    INLINE,
    MINI_1,
    MINI_2,
    OPENHANDS,
    OPENING,
    OUTPUT,
    REPLY,
    RESPONSE,
    RESUMED,
    SDK_EVENTS,
    SONNET,
    SUB_AGENT,
    UNLINKED,
    asked,
    at,
    calls,
    claude,
    counted,
    event,
    gemini_call,
    got,
    header,
    imported,
    item,
    lines,
    ran,
    said,
    shutdown,
    texts,
    use,
)
from oddities import with_each_value_replaced
from shared_data import SHARED, needs_shared

from tracegrade import InputError, import_traces
from tracegrade.formats.base import Source
from tracegrade.formats.reading import FORMATS, read_file
from tracegrade.models.prices import cost_of
from tracegrade.trace import Usage


@pytest.mark.parametrize(
    ("files", "only"),
    [
        ({"s.jsonl": CLAUDE, "s/subagents/agent-x.jsonl": SUB_AGENT}, "s.jsonl"),
        ({"s.jsonl": CLAUDE, "s/subagents/agent-x.jsonl": SUB_AGENT}, ""),
        ({"s.jsonl": CLAUDE, "agent-x.jsonl": SUB_AGENT, "t.jsonl": [{"type": "summary", "leafUuid": "u"}]}, ""),
        ({"s.jsonl": UNLINKED[:4] + INLINE + UNLINKED[4:]}, ""),
    ],
)
def test_claude_code_counts_each_reply_once_and_nests_sub_agents(tmp_path, files, only):
    (trace,) = imported(tmp_path, files, only)[0].values()
    assert [(step.agent, step.started_by, step.text) for step in trace.steps] == [
        (None, None, ""),
        ("Explore", "b", ""),
        ("Explore", "b", ""),
        (None, None, "Fixed."),
    ]
    assert [failed for _, _, failed in calls(trace)] == [True, False, False]
    assert (trace.usage.tokens, trace.seconds, asked(trace)) == (455, 10, ["Fix the café page."])
    assert trace.usage.cost == pytest.approx(cost_of(Usage(400, 55), SONNET))


def test_a_running_session_that_is_appended_again_counts_once(tmp_path):
    log, last_words = tmp_path / "s.jsonl", claude(11, "assistant", "All of it.", "m2")
    for records in (CLAUDE[:2], CLAUDE, CLAUDE + SUB_AGENT, [*CLAUDE, *SUB_AGENT, last_words], CLAUDE):
        log.write_bytes(lines(records))
        run = import_traces(log, tmp_path / "run", append=True)
    (attempt,) = run.attempts()
    assert (attempt.trace.usage.tokens, attempt.trace.steps[-1].text) == (455, "Fixed.\nAll of it.")


def test_fast_mode_has_its_own_price(read):
    reply = claude(1, "assistant", "Done.", "m")
    reply["message"]["model"], reply["message"]["usage"]["speed"] = "claude-opus-4-8", "fast"
    assert read(lines([CLAUDE[0], reply])).traces[0].usage.cost > cost_of(Usage(100, 5), "claude-opus-4-8")


def test_another_agents_lines_are_not_taken_for_claude_codes(read):
    with pytest.raises(InputError, match="not a known trace format"):
        read(lines(each | {"message": {"role": "user", "parts": [{"text": "Hi."}]}} for each in CLAUDE))


def test_a_missing_sub_agent_is_named(read):
    assert "sub-agents (1) were not found" in read(lines(CLAUDE)).notes[0]


def test_a_session_id_leads_to_no_file_outside_the_folder(tmp_path):
    files = {
        "in/s.jsonl": [each | {"sessionId": "../out"} for each in CLAUDE],
        "out/subagents/agent-x.jsonl": SUB_AGENT,
    }
    (trace,) = imported(tmp_path, files, "in")[0].values()
    assert len(trace.steps) == 2


def test_copied_history_counts_once(tmp_path):
    def more(second, session):
        return [
            claude(second, "user", "More.", session=session),
            claude(second + 1, "assistant", "Ok.", session, 5, session),
        ]

    warm_up = [each | {"isSidechain": True, "agentId": "w"} for each in more(40, "gone")]
    warm_up[0]["message"]["content"] = "Warmup"
    files = {"s.jsonl": CLAUDE, "resumed.jsonl": CLAUDE + more(20, "r"), "fork.jsonl": CLAUDE + more(30, "f")}
    traces, notes = imported(tmp_path, files | {"agent-x.jsonl": SUB_AGENT, "agent-w.jsonl": warm_up})
    assert {task: (len(each.calls), each.usage.tokens) for task, each in traces.items()} == {
        "r": (3, 560),
        "f": (0, 105),
    }
    assert "copied from another session (2)" in notes


def test_a_claude_stream_has_its_totals_at_the_end(read):
    stream = [
        {"type": each["type"], "message": each["message"], "session_id": "s"} for each in CLAUDE[1:5] + SUB_AGENT[1:]
    ]
    for each in stream[4:]:
        each["parent_tool_use_id"] = "b"
    totals = {"type": "result", "modelUsage": {SONNET: {"inputTokens": 300, "outputTokens": 90, "costUSD": 0.5}}}
    (trace,) = read(lines([*stream, totals])).traces
    assert ([step.started_by for step in trace.steps], trace.usage.tokens, trace.usage.cost) == (
        [None, "b", "b"],
        390,
        0.5,
    )


@pytest.mark.parametrize("tail", [b'{"type": "user", "mess', '{"type": "é'.encode()[:-1], b'{"type": "us\n'])
def test_a_cut_last_line_loses_nothing_else(read, tail):
    cut = read(lines(CLAUDE) + tail)
    assert cut.traces == read(lines(CLAUDE)).traces
    assert "last line is cut" in cut.notes[-1]


def test_a_damaged_line_in_the_middle_is_a_bad_record(read):
    with pytest.raises(InputError, match=r"results\.json:3: not valid JSON"):
        read(lines(CLAUDE[:2]) + b'{"type": \n' + lines(CLAUDE[2:]))


@pytest.mark.parametrize(
    "rollout",
    [
        CODEX,
        [*OPENING, counted(1, 1), CALL, OUTPUT, counted(3, 2), DONE],
        [*OPENING, event("token_count", info=None), CALL, counted(1, 1), OUTPUT, counted(1, 1), DONE, counted(3, 2)],
    ],
)
def test_codex_gives_each_reply_its_tokens_wherever_they_are_written(read, rollout):
    (trace,) = read(lines(rollout)).traces
    assert ([step.usage.tokens for step in trace.steps], asked(trace)) == ([110, 220], ["Fix it."])
    assert trace.usage.cost == pytest.approx(cost_of(Usage(180, 30, 120), "gpt-5"))


@pytest.mark.parametrize(
    ("output", "failed"),
    [
        ('{"output": "no", "metadata": {"exit_code": 1}}', True),
        ("Exit code: 127\nWall time: 0 seconds\nOutput:\nno", True),
        ("Chunk ID: 1\nProcess exited with code 2\nOutput:\n", True),
        ("Chunk ID: 1\nProcess exited with code 0\nOutput:\nExit code: 1", False),
        ("apply_patch verification failed: no such file", True),
        ({"content": "no", "success": False}, True),
        ("Plan updated", False),
    ],
)
def test_codex_errors_in_the_first_rollouts_too(read, output, failed):
    patch = [
        item("custom_tool_call", name="apply_patch", input="*** Begin", call_id="p"),
        item("custom_tool_call_output", call_id="p", output="ok"),
    ]
    bare = [each["payload"] for each in ran("a", output) + patch]
    (trace,) = read(
        lines([{"id": "old", "timestamp": at(0), "instructions": None}, {"record_type": "state"}, *bare])
    ).traces
    assert [bool(call.error) for call in trace.calls] == [failed, False]
    assert (trace.task, trace.calls[1].arguments, trace.usage) == ("old", {"input": "*** Begin"}, Usage())


@pytest.mark.parametrize("copied", [[], CODEX, [*OPENING, counted(1, 1), DONE, counted(3, 2)], [counted(1, 1)]])
def test_a_codex_sub_agent_joins_its_parent_without_the_history_that_it_copies(tmp_path, copied):
    child = header("child", source={"subagent": {"thread_spawn": {"parent_thread_id": "p", "agent_role": "worker"}}})
    child += [*copied, event("task_started"), said("user", "Look."), *ran("b", "ok"), counted(7, 4)]
    with zipfile.ZipFile(tmp_path / "sessions.zip", "w") as archive:
        archive.writestr("01/parent.jsonl", lines(CODEX))
        archive.writestr("02/child.jsonl", lines(child))
    (attempt,) = import_traces(tmp_path / "sessions.zip", tmp_path / "run").attempts()
    assert [(step.agent, step.usage.tokens) for step in attempt.trace.steps] == [
        (None, 110),
        ("worker", 440),
        (None, 220),
    ]
    assert attempt.trace.usage.tokens == 770


def test_a_codex_fork_is_an_attempt_of_its_own(tmp_path):
    fork = [*header("f", forked_from_id="p"), *CODEX, event("task_started"), *ran("b", "ok"), counted(7, 4)]
    traces, _ = imported(tmp_path, {"f.jsonl": fork, "p.jsonl": CODEX})
    assert {task: each.usage.tokens for task, each in traces.items()} == {"p": 330, "f": 440}


def test_codex_exec(read):
    (trace,) = read(lines(CODEX_EXEC)).traces
    assert (calls(trace), trace.steps[1].text, trace.usage) == ([("shell", "no", True)], "It fails.", Usage(60, 10, 40))


def test_gemini_cli(tmp_path, read):
    sub = [
        {"sessionId": "sub", "projectHash": "h", "kind": "subagent"},
        REPLY | {"toolCalls": [gemini_call("d", "glob", {"output": ""})]},
    ]
    (trace,) = imported(tmp_path, {"session.jsonl": GEMINI, "g/sub.jsonl": sub})[0].values()
    assert [failed for _, _, failed in calls(trace)] == [True, False, True, False]
    assert ([step.started_by for step in trace.steps], trace.usage.tokens, asked(trace)) == (
        [None, "c"],
        230,
        ["Fix it."],
    )
    assert read(GEMINI[0] | {"messages": [GEMINI[1], GEMINI[3]]}).traces == read(lines(GEMINI)).traces


@pytest.mark.parametrize(
    ("more", "tokens"), [([], 220), ([*RESUMED, shutdown(3)], 550), ([*RESUMED, shutdown(5)], 550), (RESUMED, None)]
)
def test_copilot_cli(read, more, tokens):
    (trace,) = read(lines(COPILOT + more)).traces
    assert calls(trace) == [("task", "gave up", True), ("bash", "<exited with exit code 1>", True)]
    assert (trace.steps[1].agent, trace.steps[1].started_by, trace.usage.tokens) == ("explore", "a", tokens)
    assert trace.usage.cost == (tokens and pytest.approx(cost_of(Usage(60, 10, 40), "gpt-5") * tokens / 110))


@pytest.mark.parametrize(("document", "usage"), [(MINI_1, Usage()), (MINI_2, Usage(300, 30, cost=0.25))])
def test_mini_swe_agent(read, document, usage):
    (trace,) = read(document).traces
    assert calls(trace) == [("bash", "<returncode>2</returncode>", True), ("bash", "diff", False)]
    assert (len(trace.steps), asked(trace), trace.usage) == (3, ["Fix it."], usage)


def test_a_mini_swe_agent_run_that_never_began_is_an_errored_attempt(read):
    (trace,) = read(MINI_2 | {"messages": [], "info": {"exit_status": "CalledProcessError"}}).traces
    assert (trace.task, trace.ending) == ("i", "infrastructure_error")


def test_an_openhands_evaluation_keeps_its_crashed_instances(read):
    crashed = {"instance_id": "j", "test_result": {}, "history": None, "error": "the runtime died"}
    done, lost = read(lines([OPENHANDS, crashed])).traces
    assert calls(done) == [("run", "out", True), ("delegate", "out", False), ("run", "out", False)]
    assert ([step.agent for step in done.steps], done.usage.tokens, done.recorded.passed) == (
        [None, "BrowsingAgent"],
        220,
        True,
    )
    assert (lost.task, lost.ending) == ("j", "infrastructure_error")


def test_openhands_events_that_went_through_a_table(read):
    history = [{"kind": None, "action": None, "observation": None} | each for each in OPENHANDS["history"]]
    history[2]["extras"] = {"metadata": {"exit_code": 2.0}}
    assert read(OPENHANDS | {"history": history}).traces == read(OPENHANDS).traces


def test_a_stored_openhands_conversation(tmp_path):
    counts = RESPONSE["usage"] | {"response_id": "r", "model": "gpt-5"}
    metrics = {"accumulated_cost": 0.25, "accumulated_token_usage": counts, "token_usages": [counts]}
    files = {f"c/events/event-{number:05}-abcdef12.json": each for number, each in enumerate(SDK_EVENTS)}
    files["c/base_state.json"] = {
        "id": "c",
        "stats": {"usage_to_metrics": {"agent": metrics, "condenser": metrics | {"token_usages": []}}},
    }
    trace = imported(tmp_path, files)[0]["c"]
    assert calls(trace) == [("terminal", "out", True), ("terminal", "no command", True)]
    assert ([step.usage.tokens for step in trace.steps], trace.usage.tokens, trace.usage.cost) == ([110], 220, 0.5)


def test_cline(tmp_path):
    shown = [{"say": "api_req_started", "text": '{"tokensIn": 9, "tokensOut": 10, "cacheReads": 91, "cost": 0.25}'}] * 2
    traces, notes = imported(tmp_path, {"1/api_conversation_history.json": CLINE, "1/ui_messages.json": shown})
    (trace,) = traces.values()
    assert calls(trace) == [
        ("write_to_file", "The user denied this operation.", True),
        ("read_file", "an image", False),
        ("execute_command", "Command failed with exit code 1.", True),
        ("attempt_completion", None, False),
    ]
    assert trace.calls[0].arguments == {"path": "a", "content": "<content>&</content>"}
    assert ([step.text for step in trace.steps], asked(trace)) == (["First.", "", "Done."], ["Fix it.", "More."])
    assert (trace.usage.tokens, trace.usage.cost, notes) == (220, 0.5, "")


def test_a_cline_session_with_a_sub_agent(tmp_path):
    def session(agent, id, call):
        reply = texts("assistant", *call) | {"metrics": {"inputTokens": 100, "outputTokens": 10, "cacheReadTokens": 40}}
        messages = [texts("user", f"Work, {agent}."), reply, texts("user", *got(call[0]["id"], [{"success": False}]))]
        return {"version": 1, "agent": agent, "sessionId": id, "messages": messages}

    lead = session("lead", "s", use("a", "spawn_agent", task="Work, subagent."))
    traces, _ = imported(
        tmp_path,
        {
            "s.messages.json": lead,
            "s.compaction.json": {"source_message_count": 3, "messages": lead["messages"]},
            "x.messages.json": session("subagent", "s__x", use("b")),
        },
    )
    assert [(step.started_by, step.calls[0].error) for step in traces["s"].steps] == [
        (None, "tool_error"),
        ("a", "tool_error"),
    ]
    assert (len(traces), traces["s"].usage.tokens) == (1, 220)


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("claude-code", CLAUDE[:5] + SUB_AGENT[:2]),
        ("codex", CODEX),
        ("codex-exec", CODEX_EXEC),
        ("gemini-cli", GEMINI),
        ("gemini-cli-stream", GEMINI_STREAM),
        ("copilot-cli", COPILOT),
        ("mini-swe-agent", MINI_2),
        ("openhands-evaluation", OPENHANDS),
        ("openhands", SDK_EVENTS),
        ("cline", CLINE),
    ],
)
def test_a_value_of_the_wrong_type_is_read_or_refused(name, document):
    format, outcomes = FORMATS.load(name), set()
    for odd in (None, [{}], -1.5):
        for changed in filter(format.recognises, with_each_value_replaced(document, odd)):
            try:
                outcomes.add(len(format.read(changed, Source("log")).traces))
            except InputError:
                outcomes.add(0)
    assert outcomes - {0} == {1}


@pytest.mark.parametrize(
    ("reply", "answer", "note"),
    [
        ({"content": "Action: search[shoes]"}, "3 results", "No call was found"),
        ({"content": "```sh\nls\n```"}, "OBSERVATION:\na.py", "No call was found"),
        ({"content": "", "actions": [{"run": "ls"}]}, "a.py", "No call was found"),
        ({"tool_calls": [{"id": "a", "function": {"name": "ls"}}]}, "a.py", "no result was found"),
        ({"content": "Run this:\n```bash\nls\n```"}, "Thanks.", None),
        ({"content": "Action: renew your passport first."}, "Thanks.", None),
    ],
)
def test_calls_or_results_that_were_not_read_are_reported(read, reply, answer, note):
    user = {"role": "user", "content": answer}
    notes = read([MINI_1[0], {"role": "assistant", **reply}, user, {"role": "assistant", "content": "Done."}]).notes
    assert [note in each for each in notes] == [True] if note else notes == []


@needs_shared
@pytest.mark.parametrize(
    ("name", "made", "errors", "tokens"),
    [
        ("claude-code.jsonl", 31, 2, 1_196_531),
        ("codex.jsonl", 19, 0, 283_081),
        ("gemini-cli.jsonl", 12, 0, 206_879),
        ("gemini-cli-old.json", 7, 0, 97_289),
        ("copilot-cli.jsonl", 13, 0, 189_657),
        ("mini-swe-agent-v1.traj.json", 10, 2, None),
        ("mini-swe-agent-v2.traj.json", 64, 15, 1_128_752),
    ],
)
def test_public_logs(name, made, errors, tokens):
    (trace,) = read_file(SHARED / "agent-logs" / f"{name}.xz").traces
    assert (len(trace.calls), sum(bool(call.error) for call in trace.calls), trace.usage.tokens) == (
        made,
        errors,
        tokens,
    )
    assert None not in [call.result for call in trace.calls]
