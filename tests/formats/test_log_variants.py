"""Logs as people keep them: appended to one file, moved, written by a related tool, or with unknown records."""

import json

import pytest
from agent_log_samples import (
    CLAUDE,
    CLINE,
    CODEX,
    CODEX_EXEC,
    COPILOT,
    GEMINI,
    GEMINI_STREAM,
    SDK_EVENTS,
    SONNET,
    calls,
    claude,
    got,
    imported,
    lines,
    texts,
    use,
)

from tracegrade import import_traces
from tracegrade.models.prices import cost_of
from tracegrade.trace import Usage


def stream(session, reply, **result):
    said = claude(1, "assistant", "Done.", reply, output=1)
    records = [{"type": "system", "subtype": "init"}, {"type": "assistant", "message": said["message"]}]
    return [each | {"session_id": session} for each in records + [{"type": "result", **result}] * bool(result)]


def stated(prompt, cost):
    return {"modelUsage": {SONNET: {"inputTokens": prompt, "outputTokens": 50, "costUSD": cost}}}


def figures(traces):
    return {task: (trace.usage.tokens, trace.usage.cost) for task, trace in traces.items()}


def test_streams_in_one_file_are_attempts_with_their_own_totals(tmp_path):
    old = {"usage": {"input_tokens": 100, "output_tokens": 70}, "total_cost_usd": 2.0}
    log = stream("a", "m1", **stated(100, 0.5)) + stream("b", "m2", **old)
    assert figures(imported(tmp_path, {"out.jsonl": log})[0]) == {"a": (150, 0.5), "b": (170, 2.0)}


@pytest.mark.parametrize(("second", "total"), [(stated(100, 0.25), (300, 0.75)), (stated(200, 0.75), (250, 0.75))])
def test_a_resumed_stream_counts_each_turn_once_whether_or_not_its_totals_go_on(tmp_path, second, total):
    log = stream("a", "m1", **stated(100, 0.5)) + stream("a", "m2", **second)
    assert figures(imported(tmp_path, {"out.jsonl": log})[0]) == {"a": total}


def test_a_stream_without_its_last_result_keeps_the_earlier_totals(tmp_path):
    traces, notes = imported(tmp_path, {"out.jsonl": stream("a", "m1", **stated(100, 0.5)) + stream("a", "m2")})
    assert traces["a"].usage.tokens == 251
    assert "ends without a result" in notes


def test_a_file_that_gains_a_session_is_appended_without_a_copy(tmp_path):
    path, log = tmp_path / "out.jsonl", []
    for name in "ab":
        log += stream(name, name, **stated(100, 0.5))
        path.write_bytes(lines(log))
        run = import_traces(path, tmp_path / "run", append=True)
    assert [each.trace.task for each in run.attempts()] == ["a", "b"]


def test_a_gemini_stream(read):
    (trace,) = read(lines(GEMINI_STREAM)).traces
    assert (calls(trace), trace.steps[-1].text) == ([("run_shell_command", "No rule.", True)], "It failed.")
    assert trace.usage.tokens == 130
    assert trace.usage.cost == pytest.approx(cost_of(Usage(60, 30, 40), "gemini-2.5-flash"))


LOGS = {
    "claude": [line | {"parentUuid": f"u{number}" if number else None} for number, line in enumerate(CLAUDE)],
    "codex": CODEX,
    "exec": CODEX_EXEC,
    "gemini": GEMINI,
    "gemini stream": GEMINI_STREAM,
    "copilot": COPILOT,
}


@pytest.mark.parametrize("name", LOGS)
def test_logs_that_were_concatenated_stay_apart(read, name):
    (alone,) = read(lines(LOGS[name])).traces
    other = lines(LOGS[name]).replace(f'"{alone.task}"'.encode(), b'"other"')
    first, second = read(lines(LOGS[name]) + other).traces
    assert (first, second.task, calls(second), second.usage) == (alone, "other", calls(alone), alone.usage)


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        (CLAUDE, "assistant"),
        (CLAUDE, "user"),
        (CLAUDE, "tool_use"),
        (CODEX, "response_item"),
        (CODEX, "function_call_output"),
        (CODEX_EXEC, "command_execution"),
        (GEMINI[:4], "gemini"),
        (GEMINI_STREAM, "tool_result"),
        (COPILOT, "assistant.message"),
        (SDK_EVENTS, "ObservationEvent"),
    ],
)
def test_a_record_of_an_unknown_type_is_reported(read, log, kind):
    assert "unknown type" not in " ".join(read(lines(log)).notes)
    place = max(number for number, each in enumerate(log) if f'"{kind}"' in json.dumps(each))
    misspelt = json.loads(json.dumps(log[place]).replace(f'"{kind}"', f'"{kind}x"', 1))
    if kind in ("user", "assistant.message"):
        misspelt["data"] = {"toolRequests": []}
    assert f"(1) are left out: '{kind}x'" in " ".join(read(lines([*log[:place], misspelt, *log[place + 1 :]])).notes)


def test_a_call_that_is_written_again_before_its_result_counts_once(read):
    log = [CLAUDE[0], claude(1, "assistant", use("a"), "m1"), claude(2, "assistant", use("a") + use("b"), "m2")]
    (trace,) = read(lines([*log, claude(3, "user", got("a", "A") + got("b", "B"))])).traces
    assert calls(trace) == [("Bash", "A", False), ("Bash", "B", False)]


@pytest.mark.parametrize("folder", ["talk", "talk/events"])
def test_openhands_events_without_their_state_are_one_conversation(tmp_path, read, folder):
    files = {f"{folder}/event-{number:05}-ab12.json": each for number, each in enumerate(SDK_EVENTS)}
    traces, _ = imported(tmp_path, files)
    assert {task: calls(trace) for task, trace in traces.items()} == {"talk": calls(read(SDK_EVENTS).traces[0])}


def test_numbered_files_of_another_format_are_not_taken_for_events(tmp_path):
    chats = {f"{each}.json": [{"role": role, "content": each} for role in ("user", "assistant")] for each in "12"}
    assert len(imported(tmp_path, chats)[0]) == 2


def test_only_the_xml_of_a_tool_is_a_call_in_cline(read):
    failed = "Command executed in terminal. Command execution was not successful, inspect the cause.\nExit code: 2"
    log = [
        CLINE[0],
        texts("assistant", "It has <order_item><sku>1</sku></order_item>.<run_tests><path>a</path></run_tests>"),
        texts("user", "[run_tests for 'a'] Result:", failed),
        texts("assistant", "Write <app_config><port>1</port></app_config>."),
        texts("user", "[ERROR] You did not use a tool in your previous response!"),
    ]
    (trace,) = read(log).traces
    assert (calls(trace), trace.steps[0].text) == (
        [("run_tests", failed, True)],
        "It has <order_item><sku>1</sku></order_item>.",
    )


def test_a_gemini_sub_agent_of_a_sub_agent_is_in_the_same_attempt(tmp_path):
    def chat(id, kind, child):
        made = {"id": f"{id}-call", "name": "invoke_agent", "agentId": child, "result": "ok"}
        reply = {"id": id, "type": "gemini", "content": "", "toolCalls": [made], "tokens": {"input": 9, "output": 1}}
        return [{"sessionId": id, "projectHash": "h", "kind": kind}, reply]

    files = {"session-a.jsonl": chat("a", "main", "b"), "a/b.jsonl": chat("b", "subagent", "c")}
    (trace,) = imported(tmp_path, files | {"b/c.jsonl": chat("c", "subagent", None)})[0].values()
    assert ([step.started_by for step in trace.steps], trace.usage.tokens) == ([None, "a-call", "b-call"], 30)


def test_a_message_that_is_nested_beside_its_role(read):
    log = [("user", "List it."), ("assistant", use("a")), ("user", got("a", "A"))]
    (trace,) = read(lines({"role": role, "message": {"content": content}} for role, content in log)).traces
    assert (trace.events[0].text, calls(trace)) == ("List it.", [("Bash", "A", False)])


def test_other_records_among_responses_items_are_reported(read):
    items = [{"type": "reasoning"}, {"type": "assistant", "content": "Reading.", "tool_calls": [{"name": "read"}]}]
    notes = " ".join(read(items).notes)
    assert "left out: 'assistant'" in notes and "seems to use tools" in notes


ASK = {"role": "user", "content": "Hi"}
COUNTS = {"input_tokens": 100, "output_tokens": 10}
FAST, PRIORITY = {"model": "claude-opus-4-8", "usage": COUNTS | {"speed": "fast"}}, {"service_tier": "priority"}
GPT = {"model": "gpt-5", "usage": COUNTS, **PRIORITY}
SAID = {"role": "assistant", "content": "Hello"}


@pytest.mark.parametrize(
    ("document", "model", "tier"),
    [
        ({"request": {"messages": [ASK]}, "response": {"content": [], **FAST}}, "claude-opus-4-8", "fast"),
        ([ASK, SAID | FAST], "claude-opus-4-8", "fast"),
        ([{"type": "ai", "content": "Hello", "response_metadata": FAST}], "claude-opus-4-8", "fast"),
        ({"request": {"messages": [ASK]}, "response": {"choices": [{"message": SAID}], **GPT}}, "gpt-5", "priority"),
        ({"request": {"input": "Hi"}, "response": {"output": [SAID], **GPT}}, "gpt-5", "priority"),
        ([{"id": "r", "run_type": "llm", "outputs": {"choices": [{"message": SAID}], **GPT}}], "gpt-5", "priority"),
    ],
)
def test_a_service_tier_has_its_own_price(read, document, model, tier):
    assert read(document).traces[0].usage.cost == cost_of(Usage(100, 10), model, tier=tier)
    assert cost_of(Usage(100, 10), model, tier=tier) > cost_of(Usage(100, 10), model)


def atif(*replies):
    steps = [{"source": "user", "message": "Renew B7."}]
    for id, reply, failed in replies:
        result = {"source_call_id": id, "content": reply, "extra": {"is_error": failed}}
        made = {"tool_call_id": id, "function_name": "renew", "arguments": {}}
        steps.append({"source": "agent", "message": "", "tool_calls": [made], "observation": {"results": [result]}})
    steps = [step | {"step_id": number} for number, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.6", "agent": {"name": "a", "version": "1"}, "steps": steps}


@pytest.mark.parametrize(
    ("replies", "result", "failed"),
    [
        ([("a", "GraphInterrupt(())", True), ("a", "Renewed.", False)], "Renewed.", False),
        ([("a", "GraphInterrupt(())", True), ("a", "No such book.", True)], "No such book.", True),
        ([("a", "ParentCommand(Command(graph='x'))", True)], None, False),
        ([("a", "The tool call was denied.", True)], None, False),
        ([("a", "GraphInterrupt is a class.", False)], "GraphInterrupt is a class.", False),
    ],
)
def test_control_flow_in_atif_is_no_error_and_no_second_call(read, replies, result, failed):
    (trace,) = read(atif(*replies)).traces
    assert (len(trace.steps), calls(trace)) == (1, [("renew", result, failed)])
