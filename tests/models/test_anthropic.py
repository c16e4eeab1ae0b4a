from functools import partial

import pytest
from models import talk as talking
from models.replies import NAMES, message, streamed
from models.talk import LOOK_UP, PROMPT, TOOLS, ask, client_of
from shop import make_shop, refund_task

from tracegrade import Suite, evaluate
from tracegrade.errors import InputError, RunPaused
from tracegrade.models.base import Model, Price
from tracegrade.models.connect import connect
from tracegrade.testing import MockServer, Response, in_order
from tracegrade.trace import Call, Message, Step, Usage

NAME = NAMES["anthropic"]
DONE = message("Done.")
POLICY = Message("system", "Be kind.")
CACHE = {"type": "ephemeral"}
THINKING = [
    {"type": "thinking", "thinking": "Look it up.", "signature": "EqQBCgIYAh"},
    {"type": "text", "text": "\n\n"},
    {"type": "redacted_thinking", "data": "EmwKAhgB"},
]

talk = partial(talking.talk, name=NAME)


def failure(status, kind, headers=None, **fields):
    return Response(status, {"type": "error", "error": {"type": kind, "message": "Sorry", **fields}}, headers or {})


def attempt_with(out, *replies):
    with MockServer(in_order(*replies)) as server:
        suite = Suite("shop", make_shop(), [refund_task()])
        run = evaluate(suite, model=Model(NAME, base_url=server.url), trials=1, out=out)
    return next(run.attempts()).trace, server.requests


def test_a_request_has_a_cap_and_caches_its_prompt():
    run = talk(DONE, history=[POLICY, PROMPT], reasoning_effort="high", parallel_calls=False)
    schema = TOOLS[0]["function"]["parameters"]
    assert run.requests[0] == {
        "model": "claude-mock",
        "max_tokens": 16_384,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "tools": [{"name": "get_order", "description": "Look up an order.", "input_schema": schema}],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "cache_control": CACHE,
        "system": [{"type": "text", "text": "Be kind.", "cache_control": CACHE}],
        "messages": [{"role": "user", "content": PROMPT.text}],
    }
    assert run.client.config["max_tokens"] == 16_384


def test_thinking_can_be_turned_off_or_given_a_budget():
    (off,) = talk(DONE, reasoning_effort="none").requests
    assert (off["thinking"], "output_config" in off) == ({"type": "disabled"}, False)
    budget = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2000}
    assert talk(DONE, reasoning_effort="low", extra_body=budget).requests[0].items() >= budget.items()


def test_caching_is_dropped_by_the_user_or_once_it_is_refused():
    assert "cache_control" not in str(talk(DONE, history=[POLICY, PROMPT], extra_body={"cache_control": None}).requests)
    refused = talking.error(400, "cache_control: Extra inputs are not permitted")
    run = talk(refused, DONE, steps=2, history=[POLICY, PROMPT])
    assert ["cache_control" in str(request) for request in run.requests] == [True, False, False]
    assert len(run.client.notes) == 1


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/messages"])
def test_the_server_and_key_come_from_anthropics_variables(monkeypatch, ending):
    with MockServer(in_order(DONE)) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1") + ending)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "theirs")
        monkeypatch.setenv("OPENAI_API_KEY", "another's")
        run = ask(connect(Model(NAME)))
    sent = [server.headers[0][name] for name in ("x-api-key", "anthropic-version", "authorization")]
    assert (server.paths, sent) == (["/v1/messages"], ["theirs", "2023-06-01", None])
    assert (run.client.config["base_url"], run.client.secrets) == (server.url, ("theirs",))


@pytest.mark.parametrize("send", [dict, streamed])
def test_blocks_go_back_unaltered_and_results_follow_alone(send):
    first = message("Looking.", [LOOK_UP, ("get_order", {})], THINKING)
    run = talk(send(first), DONE, DONE)
    results = [{"type": "tool_result", "tool_use_id": block["id"], "content": "ok"} for block in first["content"][4:]]
    assert run.messages[1:3] == [
        {"role": "assistant", "content": first["content"]},
        {"role": "user", "content": results},
    ]
    assert run.messages[:3] == run.requests[1]["messages"]
    assert run.steps[0].reasoning == "Look it up."


def test_a_message_once_sent_never_changes_though_the_reply_was_empty():
    run = talk(message(), DONE)
    assert run.messages == [*run.requests[0]["messages"], {"role": "user", "content": "Go on."}]


def test_a_greeting_a_foreign_id_and_a_failed_call_are_made_acceptable():
    failed = Call("get_order", {}, id="functions.get_order:0", result="Error: No", error="tool_error")
    run = talk(DONE, history=[Step(1, 0, "Hello."), Message("user", " "), Step(2, 1, " ", [failed])])
    assert [each["role"] for each in run.messages] == ["user", "assistant", "user", "assistant", "user"]
    assert run.messages[2]["content"].strip()
    assert run.messages[3]["content"] == [{"type": "tool_use", "id": "call00001", "name": "get_order", "input": {}}]
    assert run.messages[4]["content"][0]["is_error"] is True


@pytest.mark.parametrize("send", [dict, streamed])
def test_thinking_that_the_server_dropped_is_recorded(send):
    dropped = [{"type": "thinking_dropped", "path": "messages.1.content.0", "reason": "prefix_binding_mismatch"}]
    run = talk(send(message("Done.", input_transformations=dropped)))
    assert (run.steps[0].flags, "dropped" in run.client.notes[0]) == (["thinking_dropped"], True)


@pytest.mark.parametrize(
    ("given", "reason", "flags"),
    [
        ("end_turn", "stop", []),
        ("stop_sequence", "stop", []),
        ("max_tokens", "truncated", ["truncated"]),
        ("model_context_window_exceeded", "truncated", ["window_full", "truncated"]),
        ("refusal", "refusal", ["refusal"]),
        ("something_new", "something_new", []),
    ],
)
def test_stop_reasons(given, reason, flags):
    (step,) = talk(message("So", stop_reason=given)).steps
    assert (step.stop_reason, step.flags) == (reason, flags)


def test_a_paused_turn_goes_on(out):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "A1"}}
    trace, requests = attempt_with(out, message(before=[search], stop_reason="pause_turn"), DONE)
    assert [step.stop_reason for step in trace.steps] == ["pause_turn", "stop"]
    assert requests[1]["messages"][-1] == {"role": "assistant", "content": [search]}


def test_a_window_that_fills_in_a_reply_ends_the_attempt(out):
    trace, _ = attempt_with(out, message(calls=[LOOK_UP], stop_reason="model_context_window_exceeded"))
    assert (trace.ending, trace.calls[0].error, trace.usage.tokens) == ("context_overflow", "invalid_arguments", 110)


@pytest.mark.parametrize(
    "passing",
    [
        failure(529, "overloaded_error"),
        failure(400, "overloaded_error"),
        failure(200, "api_error"),
        failure(429, "rate_limit_error", {"retry-after": "0"}),
        Response(200, {"content": [{"type": "text", "text": 1}]}),
        Response(200, {"content": "text"}),
    ],
)
def test_overload_rate_limits_and_rubbish_are_retried(passing):
    assert talk(passing, DONE, steps=1).steps[0].text == "Done."


@pytest.mark.parametrize(("details", "tries"), [({"error_code": "enforced_spend_limit_reached"}, 1), ({}, 3)])
def test_a_spend_cap_pauses_the_run(details, tries):
    with MockServer(in_order(failure(429, "rate_limit_error", details=details))) as server, pytest.raises(RunPaused):
        ask(client_of(server.url, NAME, max_retries=2))
    assert len(server.requests) == tries


@pytest.mark.parametrize("send", [dict, streamed])
def test_cached_tokens_stand_beside_the_input_and_each_lifetime_has_its_price(send):
    usage = {
        "input_tokens": 600,
        "output_tokens": 50,
        "output_tokens_details": {"thinking_tokens": 30},
        "cache_read_input_tokens": 400,
        "cache_creation_input_tokens": 300,
        "cache_creation": {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200},
    }
    (step,) = talk(send(message("Done.", usage=usage)), name="anthropic/claude-sonnet-4-5").steps
    dollars = (600 * 3 + 50 * 15 + 400 * 0.3 + 100 * 3.75 + 200 * 6) / 1e6
    assert step.usage == Usage(600, 20, 400, 100, 200, 30, pytest.approx(dollars))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "set ANTHROPIC_API_KEY"),
        ({"extra_body": {"system": "Hi"}}, "system"),
        ({"extra_body": {"tool_choice": "auto"}, "headers": {"x-api-key": "k"}}, "must be an object"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises(InputError, match=words):
        connect(Model(NAME, price=Price(1, 2), **settings))
