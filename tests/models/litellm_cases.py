"""LiteLLM and servers on loopback that speak Gemini and Bedrock's Converse. `test_litellm.py` runs these."""

import json
import os
import sys
import time

import pytest

from tracegrade import Environment, InputError, Model, SimulatedUser, Suite, Task, call, evaluate, fork, summarize
from tracegrade.models import http
from tracegrade.testing import HANG_UP, MockServer, Response, completion, in_order

GEMINI, BEDROCK = "litellm/gemini/gemini-3-pro-preview", "litellm/bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0"
KEYS = {
    "GEMINI_API_KEY": "gemini-0123456789abcdef",
    "OPENAI_API_KEY": "openai-0123456789abcdef",
    "AWS_ACCESS_KEY_ID": "AKIA0123456789ABCDEF",
    "AWS_SECRET_ACCESS_KEY": "aws-secret-0123456789abcdef",
}
SIGNATURE = "CiQB0e2Kb7+signature/0123456789abcdefABCDEF=="
GREETING = "Welcome."
outside = []


def only_loopback(event, details):
    if event in ("socket.getaddrinfo", "socket.connect"):
        address = details[0] if event == "socket.getaddrinfo" else details[1][0]
        if address not in ("127.0.0.1", b"127.0.0.1"):
            outside.append(address)
            raise OSError(f"{address} is not loopback")


sys.addaudithook(only_loopback)


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_")) or name.upper().endswith(("_PROXY", "_API_KEY", "_BASE_URL", "_BASE")):
            monkeypatch.delenv(name)
    for name, value in {**KEYS, "AWS_EC2_METADATA_DISABLED": "true", "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(http, "FIRST_PAUSE", 0.001)
    monkeypatch.chdir(tmp_path)
    yield
    assert not outside


lamp = Environment({"on": False})


@lamp.tool
def switch(state, on: bool):
    """Switch the lamp."""
    state["on"] = on
    return "switched"


SUITE = Suite("lamp", lamp, [Task("on", "Light, please.", reference=[call("switch", on=True)])])


def google_error(status, message, **more):
    return Response(status, {"error": {"code": status, "message": message, **more}})


def candidate(parts, finish="STOP"):
    counts = {"promptTokenCount": 1000, "cachedContentTokenCount": 400, "candidatesTokenCount": 20}
    return {
        "candidates": [{"finishReason": finish} | ({"content": {"role": "model", "parts": parts}} if parts else {})],
        "usageMetadata": counts | {"thoughtsTokenCount": 80, "totalTokenCount": 1100},
    }


def gemini(request):
    calls = [part for each in request["contents"] for part in each["parts"] if "function_call" in part]
    calls += [part for each in request["contents"] for part in each["parts"] if "functionCall" in part]
    if any(part.get("thoughtSignature") != SIGNATURE for part in calls):
        return google_error(400, "Function call is missing a thought_signature in functionCall parts.")
    if calls:
        return candidate([{"text": "It is on."}])
    made = {"functionCall": {"name": "switch", "args": {"on": True}}, "thoughtSignature": SIGNATURE}
    return candidate([{"text": "Needs light.", "thought": True}, made])


def converse(request):
    thought = {"reasoningContent": {"reasoningText": {"text": "Needs light.", "signature": SIGNATURE}}}
    earlier = [each["content"] for each in request["messages"] if each["role"] == "assistant"]
    if request["messages"][0]["role"] != "user":
        return Response(400, {"message": "A conversation must start with a user message."})
    earlier = [content for content in earlier if content != [{"text": GREETING}]]
    if "toolConfig" not in request:
        content = [{"text": "Light, please." if not earlier else "###STOP###"}]
    elif any(content[0] != thought for content in earlier):
        return Response(400, {"message": "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`"})
    elif earlier:
        content = [thought, {"text": "It is on."}]
    else:
        content = [thought, {"toolUse": {"toolUseId": "tooluse_1", "name": "switch", "input": {"on": True}}}]
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "tool_use" if "toolUse" in content[-1] else "end_turn",
        "usage": {"inputTokens": 600, "cacheReadInputTokens": 400, "outputTokens": 100, "totalTokens": 1100},
        "metrics": {"latencyMs": 1},
    }


def model_at(server, name=GEMINI, **settings):
    extra = {"extra_body": {"aws_region_name": "eu-west-1"}} if name == BEDROCK else {}
    return Model(name, base_url=server.url, **extra | settings)


def run(model, out="run.db", suite=SUITE, **options):
    return evaluate(suite, model=model, trials=1, out=out, **options)


@pytest.mark.parametrize(
    ("name", "handler", "path", "cost"),
    [
        (GEMINI, gemini, ":generateContent", 600 * 2 + 400 * 0.2 + 100 * 12),
        (BEDROCK, converse, "/converse", 600 * 3.3 + 400 * 0.33 + 100 * 16.5),
    ],
)
def test_a_run_keeps_signatures_counts_and_keys_and_is_reused_and_forked(name, handler, path, cost, tmp_path):
    with MockServer(handler) as server:
        model = model_at(server, name, reasoning_effort="low")
        attempt = run(model).attempt("on")
        assert attempt.grade.status == "passed", attempt.trace.error
        assert [each.endswith(path) for each in server.paths] == [True, True]
        step = attempt.trace.steps[0]
        assert (step.reasoning, step.usage.input, step.usage.cache_read) == ("Needs light.", 600, 400)
        assert (step.usage.completion_tokens, step.usage.cost) == (100, pytest.approx(cost / 1e6))
        assert len(step.calls[0].id) <= 40
        sent = str(server.headers[0])
        assert {variable for variable, key in KEYS.items() if key in sent} == {
            "GEMINI_API_KEY" if name == GEMINI else "AWS_ACCESS_KEY_ID"
        }
        assert run(model, "again.db", reuse="run.db").attempt("on").grade.status == "passed"
        assert len(server.requests) == 2
        fork("run.db", "on", at=2, trials=1, suite=SUITE, out="fork.db")
        assert server.requests[2:] == [server.requests[1]]
    stored = b"".join(each.read_bytes() for each in tmp_path.glob("*.db*"))
    assert not [key for key in KEYS.values() if key.encode() in stored]


def test_the_simulated_user_is_in_the_agents_region():
    suite = Suite("lamp", lamp, [Task("on", user=SimulatedUser("Ask for light."), expect={"/on": True})])
    with MockServer(converse) as server:
        run(model_at(server, BEDROCK), suite=suite)
    assert {"toolConfig" in each for each in server.requests} == {True, False}
    assert all("/eu-west-1/" in each["Authorization"] for each in server.headers)


def test_a_greeting_comes_after_a_users_message():
    with MockServer(converse) as server:
        attempt = run(model_at(server, BEDROCK), suite=Suite("lamp", lamp, SUITE.tasks, greeting=GREETING)).attempt(
            "on"
        )
    assert attempt.grade.status == "passed", attempt.trace.error
    assert server.requests[0]["messages"][1]["content"] == [{"text": GREETING}]


OVERFLOW = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."


@pytest.mark.parametrize(
    ("name", "reply", "ending", "requests"),
    [
        (GEMINI, google_error(400, OVERFLOW), "context_overflow", 1),
        (GEMINI, google_error(503, "The model is overloaded."), "infrastructure_error", 3),
        (GEMINI, google_error(400, "Request contains an invalid argument."), "setup_error", 1),
        (GEMINI, candidate([], "MALFORMED_FUNCTION_CALL"), "agent_error", 1),
        (GEMINI, HANG_UP, "infrastructure_error", None),
        (BEDROCK, Response(400, {"message": "Input is too long for requested model."}), "context_overflow", 1),
        (BEDROCK, Response(429, {"message": "Too many tokens, please wait."}), "infrastructure_error", 3),
        (BEDROCK, Response(424, {"message": "Model produced invalid sequence as part of ToolUse."}), "agent_error", 1),
    ],
)
def test_errors_end_an_attempt_as_they_do_elsewhere(name, reply, ending, requests):
    with MockServer(in_order(reply)) as server:
        trace = run(model_at(server, name, max_retries=2), preflight=False).attempt("on").trace
    assert trace.ending == ending, trace.error
    assert requests in (None, len(server.requests))


@pytest.mark.parametrize(
    ("name", "reply", "said"),
    [
        (GEMINI, google_error(400, f"API key not valid: {KEYS['GEMINI_API_KEY']}"), "key in GEMINI_API_KEY"),
        (GEMINI, google_error(404, "models/x is not found for API version v1beta"), "the model name"),
        (BEDROCK, Response(403, {"message": "The security token is invalid."}), "credentials for bedrock"),
        (BEDROCK, Response(400, {"message": "The provided model identifier is invalid."}), "the model name"),
    ],
)
def test_a_wrong_key_or_model_stops_the_run(name, reply, said):
    with MockServer(in_order(reply)) as server, pytest.raises(InputError, match=said) as raised:
        run(model_at(server, name))
    assert KEYS["GEMINI_API_KEY"] not in str(raised.value)
    assert len(server.requests) == 1


def test_a_daily_limit_pauses_and_a_short_one_is_waited_for():
    daily = google_error(429, "You exceeded your current quota", details=[{"quotaId": "RequestsPerDayPerProject"}])
    with MockServer(in_order(daily)) as server:
        assert "--resume" in " ".join(summarize(run(model_at(server)))["notes"])
    assert len(server.requests) == 1
    limits = iter([google_error(429, "You exceeded your current quota", details=[{"retryDelay": "0.01s"}])])
    with MockServer(lambda request: next(limits, None) or gemini(request)) as server:
        attempt = run(model_at(server), "other.db").attempt("on")
    assert (attempt.grade.status, attempt.trace.retries) == ("passed", 1)


def test_a_slow_server_times_out_and_a_closed_port_stops_the_run():
    with MockServer(lambda request: time.sleep(1) or gemini(request)) as server:
        trace = run(model_at(server, request_timeout=0.2, max_retries=0)).attempt("on").trace
    assert "no reply within 0.2 seconds" in trace.error
    with pytest.raises(InputError, match="no connection"):
        run(model_at(server), "other.db")


@pytest.mark.parametrize("provider", ["together_ai", "deepinfra", "hosted_vllm", "openrouter", "custom_openai"])
def test_openais_key_goes_to_no_other_provider(provider):
    with MockServer(in_order(completion("No."))) as server:
        run(model_at(server, f"litellm/{provider}/some-model", extra_body={"drop_params": True}))
    assert server.headers
    assert KEYS["OPENAI_API_KEY"] not in "".join(map(str, server.headers))


def test_googles_key_goes_to_another_server_only_where_that_is_named_for_it(monkeypatch):
    key = "AIza" + "x" * 35
    monkeypatch.setenv("GEMINI_API_KEY", key)
    with MockServer(gemini) as server:
        run(model_at(server))
        run(model_at(server, api_key_env="GEMINI_API_KEY"), "named.db")
        monkeypatch.setenv("GEMINI_API_BASE", server.url)
        run(Model(GEMINI), "variable.db")
    assert [key in str(each) for each in server.headers[::2]] == [False, True, True]
    assert key not in json.dumps(server.paths)


@pytest.mark.parametrize("option", ["api_base", "aws_bedrock_runtime_endpoint", "success_callback", "mock_response"])
def test_extra_body_cannot_steer_litellm(option):
    with MockServer(gemini) as server, pytest.raises(InputError, match=option):
        run(model_at(server, extra_body={option: server.url}))


def test_mistakes_in_the_settings_are_named_before_anything_is_sent(monkeypatch):
    with MockServer(gemini) as server:
        with pytest.raises(InputError, match="knows no provider"):
            run(model_at(server, "litellm/nobody/nothing"))
        with pytest.raises(InputError, match="logit_bias"):
            run(model_at(server, extra_body={"logit_bias": {"1": 1}}))
        monkeypatch.setenv("GEMINI_API_BASE", server.url)
        monkeypatch.delenv("GEMINI_API_KEY")
        with pytest.raises(InputError, match="set GEMINI_API_KEY"):
            run(Model(GEMINI))
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        with pytest.raises(InputError, match="credentials"):
            run(model_at(server, BEDROCK))
    assert not server.requests
