"""One conversation, written as each framework writes it, gives one trace."""

import json

import pytest
from oddities import with_each_value_replaced
from shared_data import SHARED, needs_shared

from tracegrade import import_traces, summarize
from tracegrade.errors import InputError
from tracegrade.formats.reading import read_file
from tracegrade.models.prices import cost_of
from tracegrade.trace import Message, Usage

ASK, DONE = "Renew B7 and B8.", "I renewed B7."
B7, B8 = {"book": "B7"}, {"book": "B8"}
CALLS = (("c1", B7), ("c2", B8))
SPENT = Usage(60, 7, 40, None, None, 3)  # by each of the two replies


def langchain(wrap):
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    usage |= {"input_token_details": {"priority_cache_read": 40}, "output_token_details": {"reasoning": 3}}
    reply = {"usage_metadata": usage, "response_metadata": {"model_name": "gpt-4o"}}
    blocks = [{"type": "tool_use", "id": id, "name": "renew", "input": each} for id, each in CALLS]
    calls = [{"id": id, "name": "renew", "args": each} for id, each in CALLS]
    return [
        wrap("Human", {"content": ASK}),
        wrap("AI", {"content": blocks, "tool_calls": calls, **reply}),
        wrap("Tool", {"content": "on hold", "tool_call_id": "c2", "status": "error"}),
        wrap("Tool", {"content": "renewed", "tool_call_id": "c1", "status": "success"}),
        wrap("AI", {"content": [{"type": "text", "text": DONE}], **reply}),
    ]


def dumped(kind, fields):
    return {"type": kind.lower(), **fields}


def constructed(kind, fields):
    name = f"{kind}Message" + "Chunk" * (kind == "AI")
    return {"lc": 1, "type": "constructor", "id": ["langchain_core", "messages", name], "kwargs": fields}


def pydantic_ai(usage, failure):
    def response(*parts):
        return {"kind": "response", "parts": list(parts), "usage": usage, "model_name": "gpt-4o"}

    calls = [
        {"part_kind": "tool-call", "tool_name": "renew", "args": json.dumps(a), "tool_call_id": i} for i, a in CALLS
    ]
    results = [
        {"part_kind": "tool-return", "tool_name": "renew", "content": "renewed", "tool_call_id": "c1"},
        {"tool_name": "renew", "content": "on hold", "tool_call_id": "c2", **failure},
    ]
    return [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": [ASK, {"kind": "cache-point"}]}]},
        response(*calls),
        {"kind": "request", "parts": results},
        response({"part_kind": "text", "content": DONE}),
    ]


GEMINI = [
    {"role": "user", "parts": [{"text": ASK}]},
    {"role": "model", "parts": [{"functionCall": {"name": "renew", "args": each}} for _, each in CALLS]},
    {
        "role": "user",
        "parts": [
            {"function_response": {"name": "renew", "response": {"result": "renewed"}}, "text": None},
            {"functionResponse": {"name": "renew", "response": {"error": "on hold"}}},
        ],
    },
    {"role": "model", "parts": [{"text": DONE}]},
]
GEMINI_USAGE = {"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 7}
GEMINI_USAGE |= {"thoughtsTokenCount": 3, "totalTokenCount": 110}


def event(content, author="librarian", **fields):
    spent = {"usageMetadata": GEMINI_USAGE, "modelVersion": "gpt-4o"} if content["role"] == "model" else {}
    return {"invocationId": "i1", "author": author, "content": content, **spent, **fields}


ADK = [event(GEMINI[0], "user"), *map(event, GEMINI[1:3]), event(GEMINI[3], partial=True), event(GEMINI[3])]
BEDROCK = [
    {"role": "user", "content": [{"text": ASK}, {"cachePoint": {"type": "default"}}]},
    {"role": "assistant", "content": [{"toolUse": {"toolUseId": i, "name": "renew", "input": a}} for i, a in CALLS]},
    {
        "role": "user",
        "content": [
            {"toolResult": {"toolUseId": "c1", "content": [{"text": "renewed"}]}},
            {"toolResult": {"toolUseId": "c2", "content": [{"text": "on hold"}], "status": "error"}},
        ],
    },
    {"role": "assistant", "content": [{"text": DONE}]},
]
USER = {"role": "user", "content": ASK}


def vercel_ui(second):
    parts = [
        {"type": "step-start"},
        {"type": "tool-renew", "toolCallId": "c1", "state": "output-available", "input": B7, "output": "renewed"},
        {"type": "dynamic-tool", "toolName": "renew", "toolCallId": "c2", "input": B8, **second},
        {"type": "step-start"},
        {"type": "text", "text": DONE, "state": "done"},
    ]
    usage = {"inputTokens": 200, "outputTokens": 20, "cachedInputTokens": 80, "reasoningTokens": 6}
    reply = {"role": "assistant", "parts": parts, "metadata": {"model": "gpt-4o", "totalUsage": usage}}
    return [{"role": "user", "parts": [{"type": "text", "text": ASK}]}, reply]


def vercel_model(key, *results):
    calls = [{"type": "tool-call", "toolCallId": id, "toolName": "renew", key: each} for id, each in CALLS]
    parts = [{"type": "tool-result", "toolCallId": f"c{number}", **each} for number, each in enumerate(results, 1)]
    done = {"role": "assistant", "content": DONE}
    return [USER, {"role": "assistant", "content": calls}, {"role": "tool", "content": parts}, done]


INVOCATIONS = [
    {"state": "result", "step": 0, "toolCallId": id, "toolName": "renew", "args": each, "result": result}
    for (id, each), result in zip(CALLS, ("renewed", "Error: on hold"), strict=True)
]
WRITTEN = [json.dumps({"name": "renew", "arguments": each}) for _, each in CALLS]
REPLIES = [{"name": "renew", "content": each} for each in ("renewed", "Error: on hold")]


def sharegpt(calls, results, author="function_call"):
    said = [("human", ASK), (author, calls), ("observation", results), ("gpt", DONE)]
    return {"conversations": [{"from": author, "value": text} for author, text in said]}


def typed(role, kind, *values):
    return {"role": role, "content": [{"type": kind, "value": value} for value in values]}


def tagged(tag, texts):
    return "\n".join(f"<{tag}>\n{text}\n</{tag}>" for text in texts)


def agents_sdk(failure, id="call_id", kind="function_call_output"):
    calls = [{"type": "function_call", id: i, "name": "renew", "arguments": json.dumps(a)} for i, a in CALLS]
    results = [{"type": kind, id: "c1", "output": "renewed"}, {"type": kind, id: "c2", "output": failure}]
    done = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]}
    return [USER, *calls, *results, done]


RENEWED = {"output": {"type": "text", "value": "renewed"}}
NEW_USAGE = {"input_tokens": 100, "output_tokens": 10, "cache_read_tokens": 40, "output_reasoning_tokens": 3}
OLD_USAGE = {"request_tokens": "100", "response_tokens": 10, "details": {"cached_tokens": 40, "reasoning_tokens": 3}}
WITH_TOKENS = {
    "langchain dump": langchain(dumped),
    "langchain dict": langchain(lambda kind, fields: {"type": kind.lower(), "data": fields}),
    "langchain constructor": {"thread_id": "t", "values": {"messages": langchain(constructed)}},
    "langsmith root": [{"id": "r", "run_type": "chain", "outputs": {"messages": langchain(dumped)}}],
    "pydantic-ai new": pydantic_ai(NEW_USAGE, {"part_kind": "tool-return", "outcome": "retried"}),
    "pydantic-ai old": pydantic_ai(OLD_USAGE, {"part_kind": "retry-prompt"}),
    "google-adk session": {"id": "s", "appName": "library", "events": ADK},
    "vercel-ai ui": vercel_ui({"state": "output-error", "errorText": "on hold"}),
}
DOCUMENTS = WITH_TOKENS | {
    "gemini streamed": [*GEMINI[:3], *({"role": "model", "parts": [{"text": each}]} for each in (DONE[:4], DONE[4:]))],
    "bedrock-converse list": BEDROCK,
    "vercel-ai model": vercel_model("input", RENEWED, {"output": {"type": "error-text", "value": "on hold"}}),
    "vercel-ai core": vercel_model("args", {"result": "renewed"}, {"result": "on hold", "isError": True}),
    "vercel-ai invocations": [USER, {"role": "assistant", "content": DONE, "toolInvocations": INVOCATIONS}],
    "sharegpt list": sharegpt(f"[{', '.join(WRITTEN)}]", json.dumps(REPLIES)),
    "sharegpt tags": sharegpt(tagged("tool_call", WRITTEN), tagged("tool_response", map(json.dumps, REPLIES)), "gpt"),
    "sharegpt typed": [
        typed("user", "text", ASK),
        typed("assistant", "tool_call", *WRITTEN),
        typed("tool", "text", json.dumps(REPLIES)),
        typed("assistant", "text", DONE),
    ],
    "openai-responses python": agents_sdk("An error occurred while running the tool. Error: on hold"),
    "openai-responses js": agents_sdk({"type": "text", "text": "Error: on hold"}, "callId", "function_call_result"),
}


def lines(records):
    return "\n".join(map(json.dumps, records)).encode()


@pytest.mark.parametrize("name", DOCUMENTS)
def test_each_serialisation_gives_the_same_trace(read, name):
    imported = read(DOCUMENTS[name])
    (trace,) = imported.traces
    assert (imported.format, imported.notes) == (name.split()[0], [])
    assert [(each.text, len(each.calls), each.turn) for each in trace.events] == [(ASK, 0, 1), ("", 2, 1), (DONE, 0, 1)]
    worked, failed = trace.calls
    assert (worked.tool, worked.arguments, worked.result, worked.error) == ("renew", B7, "renewed", None)
    assert (failed.arguments, failed.error) == (B8, "tool_error")
    assert "on hold" in failed.result
    if name in WITH_TOKENS:
        usage = trace.usage
        assert (imported.agent, usage.input, usage.cache_read, usage.output, usage.reasoning) == (
            "gpt-4o",
            120,
            80,
            14,
            6,
        )
        assert usage.cost == pytest.approx(2 * cost_of(SPENT, "gpt-4o"))
    else:
        assert trace.usage == Usage()


@pytest.mark.parametrize("name", ["langchain dump", "pydantic-ai new", "vercel-ai model", "openai-responses python"])
def test_a_message_on_each_line_is_read_though_the_first_call_comes_late(read, name):
    (trace,) = read(lines(DOCUMENTS[name][:1] * 9 + DOCUMENTS[name][1:])).traces
    assert [call.error for call in trace.calls] == [None, "tool_error"]


@pytest.mark.parametrize("name", [name for name in DOCUMENTS if name.split()[1] not in ("dict", "old", "constructor")])
def test_any_value_anywhere_is_read_or_refused(read, name):
    outcomes = set()
    for changed in with_each_value_replaced(DOCUMENTS[name], [{"a": []}]):
        try:
            outcomes.add(bool(read(changed).traces))
        except InputError as error:
            assert "results.json" in str(error)
    assert outcomes <= {True}


CONFIRM = {"id": "k", "name": "adk_request_confirmation"}
PAUSED = {"name": "renew", "response": {"error": "This tool call requires confirmation, please approve or reject."}}
DENIED = {
    "agents sdk": agents_sdk("Tool execution was not approved."),
    "pydantic ai": pydantic_ai({}, {"part_kind": "tool-return", "outcome": "denied"}),
    "vercel ui": vercel_ui({"state": "output-denied", "approval": {"id": "a", "approved": False}}),
    "vercel model": vercel_model("input", RENEWED, {"output": {"type": "execution-denied"}}),
    "vercel converted": vercel_model(
        "input",
        RENEWED,
        {"output": {"type": "error-text", "value": "No."}},
        {"type": "tool-approval-request", "approvalId": "a", "toolCallId": "c2"},
        {"type": "tool-approval-response", "approvalId": "a", "approved": False},
    ),
    "adk": [
        *ADK[:2],
        event({"role": "user", "parts": [{"functionCall": CONFIRM}]}),
        event({"role": "user", "parts": [{"functionResponse": PAUSED}] * 2}),
        event({"role": "user", "parts": [{"functionResponse": CONFIRM}]}, "user"),
        json.loads(json.dumps(ADK[2]).replace("on hold", "This tool call is rejected.")),
        ADK[-1],
    ],
}


@pytest.mark.parametrize("name", DENIED)
def test_a_denied_call_is_no_error_and_is_not_replayed(read, name):
    (trace,) = read(DENIED[name]).traces
    assert [(call.error, call.reached_the_tool) for call in trace.calls] == [(None, True), (None, False)]
    told = [each.text for each in trace.events if isinstance(each, Message)]
    assert (len(trace.steps), len(told)) == (2, 2)
    assert told[1].startswith("The call of renew was not run: ")


def test_a_history_that_begins_after_a_call_keeps_its_replies(read):
    imported = read(BEDROCK[2:])
    assert [each.text for each in imported.traces[0].events] == [
        "A tool replied: renewed",
        "A tool replied: on hold",
        DONE,
    ]
    assert "cut off" in imported.notes[0]


def test_a_reply_in_two_messages_is_kept_whole_and_a_repeated_one_once(read):
    calls = json.dumps([{"id": "c1", "function": {"name": "renew", "arguments": "{}"}}])
    replies = [{"role": "tool", "toolCallId": "c1", "content": text} for text in ("renewed", "renewed", "until May")]
    (call,) = read([USER, {"role": "assistant", "toolCalls": calls}, *replies]).traces[0].calls
    assert call.result == "renewed\nuntil May"


def test_a_call_in_broken_json_is_the_models_mistake(read):
    (call,) = read(sharegpt('{"name": "renew", "arguments": {"book": B7}}', "no")).traces[0].calls
    assert (call.tool, call.error) == ("renew", "invalid_arguments")


def bedrock_log(at):
    usage = {"inputTokens": 60, "cacheReadInputTokens": 40, "outputTokens": 10, "totalTokens": 110}
    schema = {"json": {"type": "object", "properties": {"book": {"enum": ["B7"]}}}}
    request = {
        "messages": BEDROCK[:at],
        "toolConfig": {"tools": [{"toolSpec": {"name": "renew", "inputSchema": schema}}]},
    }
    response = {"output": {"message": BEDROCK[at]}, "usage": usage}
    return {"modelId": "gpt-4o", "input": {"inputBodyJson": request}, "output": {"outputBodyJson": response}}


def gemini_log(at):
    schema = {"type": "object", "properties": {"book": {"enum": ["B7"]}}}
    tools = [{"functionDeclarations": [{"name": "renew", "parametersJsonSchema": schema}]}]
    reply = json.loads(json.dumps(GEMINI[at]).replace('"args"', '"id": "not sent back", "args"'))
    response = {"candidates": [{"content": reply}], "usageMetadata": GEMINI_USAGE}
    return {"request": {"model": "models/gpt-4o", "contents": GEMINI[:at], "tools": tools}, "response": response}


@pytest.mark.parametrize("logged", [bedrock_log, gemini_log])
def test_logged_requests_are_joined_priced_and_checked_against_their_schemas(tmp_path, logged):
    (tmp_path / "log.jsonl").write_bytes(lines([logged(1), logged(3)]))
    (attempt,) = import_traces(tmp_path / "log.jsonl", tmp_path / "run.db").attempts()
    assert (len(attempt.trace.calls), attempt.trace.usage.tokens) == (2, 220)
    assert attempt.trace.usage.cost == pytest.approx(2 * cost_of(SPENT, "gpt-4o"))
    assert [call.verdict == "wrong_arguments" for call in attempt.grade.steps[0].calls] == [False, True]


def test_trials_with_and_without_calls_are_of_one_source(tmp_path):
    idle = [USER, {"role": "assistant", "content": "No."}]
    records = [{"task_id": "t", "reward": 0, "messages": each} for each in (idle, DOCUMENTS["vercel-ai model"])]
    (tmp_path / "log.jsonl").write_bytes(lines(records))
    summary = summarize(import_traces(tmp_path / "log.jsonl", tmp_path / "run.db"))
    assert (summary["tasks"], summary["calls"]) == (1, 2)


@needs_shared
@pytest.mark.parametrize(
    ("file", "traces", "calls", "results", "tokens"),
    [
        ("langsmith.jsonl", 1, 3, 3, 3554),
        ("adk-session.json", 1, 2, 2, None),
        ("pydantic-ai-messages.json", 1, 4, 4, 1248),
        ("sharegpt.json", 10, 6, 6, None),
        ("llama-factory.jsonl", 8, 13, 10, None),
    ],
)
def test_public_samples_give_their_known_counts(file, traces, calls, results, tokens):
    found = read_file(SHARED / "agent-logs" / f"{file}.xz").traces
    made = [call for trace in found for call in trace.calls]
    answered = sum(call.result is not None for call in made)
    assert (len(found), len(made), answered, found[0].usage.tokens) == (traces, calls, results, tokens)
