import contextlib
import dataclasses
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from parity import EXAMPLES

from tracegrade import CommandAgent, HttpAgent, InputError, Limits, Model, Price, evaluate, summarize
from tracegrade.agents.external.proxy import task_prefix
from tracegrade.testing import HANG_UP, MockServer, Response, completion, in_order

SUITE = EXAMPLES / "memory/suite.py"
KEY = "sk-real-key-0123456789"
LOOK, REFUND = ("get_order", {"order_id": "A1"}), ("issue_refund", {"order_id": "A1", "amount": 25})
TOOLS = ("get_order", "issue_refund", "cancel_order")
http = httpx.Client(trust_env=False)


@pytest.fixture(autouse=True)
def key(no_real_providers, monkeypatch):
    monkeypatch.setenv("MODEL_LOGIN", KEY)


def ask(turn, tools=TOOLS, **more):
    offered = [{"type": "function", "function": {"name": name}} for name in tools]
    return http.post(f"{turn['model_url']}/chat/completions", json={"model": turn["model"], "tools": offered}, **more)


def call(turn, name, arguments):
    params = {"name": name, "arguments": arguments}
    http.post(turn["mcp_url"], json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})


def model_at(url, protocol="openai"):
    return Model(f"{protocol}/m", base_url=url, api_key_env="MODEL_LOGIN", price=Price(1, 10))


def play(turn, upstream, out, protocol="openai", **options):
    with MockServer(upstream) as model, MockServer(turn) as server:
        agent = HttpAgent(server.url, proxy_model=model_at(model.url, protocol))
        run = evaluate(SUITE, agent=agent, tasks=["full-refund"], trials=1, out=out, **options)
    assert KEY.encode() not in out.read_bytes()
    return next(iter(run.attempts()), None), model


def test_each_reply_is_a_step_whatever_the_client_calls_the_tools(out):
    def turn(request):
        tools = [*(f"mcp__desk__{name}" for name in TOOLS), "todo"]
        ask(request, tools)
        call(request, *LOOK)
        ask(request, [])  # a title for the conversation
        call(request, *REFUND)
        ask(request, tools)  # its client turns this call away
        ask(request, tools)
        return {"reply": "Done.", "usage": {"input_tokens": 400, "output_tokens": 40}}

    first = completion(calls=[("todo", "{"), *((f"mcp__desk__{name}", given) for name, given in (LOOK, REFUND))])
    replies = in_order(
        first, completion("Title"), completion(calls=[("mcp__desk__get_order", {})]), completion("Done.")
    )
    attempt, _ = play(turn, replies, out)
    steps = [[(each.tool, each.error) for each in step.calls] for step in attempt.trace.steps]
    assert steps == [[("get_order", None), ("issue_refund", None)], [("get_order", "invalid_arguments")], []]
    assert (attempt.trace.usage.tokens, attempt.trace.usage.cost) == (440, pytest.approx(800e-6))


def test_an_agents_own_tool_is_not_taken_for_the_tasks():
    assert task_prefix(["web_search", "mcp__desk__search"], ["search"]) == "mcp__desk__"
    assert task_prefix(["web_search", "search"], ["search"]) == ""
    assert task_prefix(["desk.get_order", "desk.order"], ["order", "get_order"]) == "desk."


def test_a_command_gets_a_dummy_key_and_the_server_the_real_one(out):
    code = """
import os, urllib.request as web
url = os.environ["OPENAI_BASE_URL"]
assert os.environ["MODEL_LOGIN"] == os.environ["OPENAI_API_KEY"] == "set-by-the-proxy"
assert os.environ["ANTHROPIC_BASE_URL"] + "/v1" == url
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
web.urlopen(web.Request(url + "/chat/completions?x=1", b'{"model": "m"}', headers))
print("Yes.")
"""
    with MockServer(in_order(completion("Yes."))) as model:
        agent = CommandAgent([sys.executable, "-Sc", code], proxy_model=model_at(model.url))
        run = evaluate(SUITE, agent=agent, tasks=["no-tool"], trials=1, out=out)
    assert run.attempt("no-tool", 0).status == "passed"
    assert (model.paths, model.headers[0]["Authorization"]) == (["/v1/chat/completions?x=1"], f"Bearer {KEY}")


@pytest.mark.parametrize("ending", [Response(500, "crashed"), {"reply": "Sorry, something went wrong."}])
@pytest.mark.parametrize(
    ("failure", "status"),
    [
        (Response(503, "busy"), "errored"),
        (HANG_UP, "errored"),
        (Response(200, "?"), "errored"),
        (Response(400), "errored"),
    ],
)
def test_an_outage_that_ends_the_agent_errors_the_attempt(out, failure, status, ending):
    attempt, _ = play(lambda request: ask(request) and ending, in_order(failure), out)
    assert attempt.status == status


def test_an_outage_that_the_agent_gets_over_does_not_excuse_it(out):
    def turn(request):
        assert ask(request).headers["retry-after"] == "1"
        ask(request)
        return Response(500)

    attempt, _ = play(turn, in_order(Response(429, "", {"Retry-After": "1"}), completion("Hm.")), out)
    assert (attempt.status, attempt.trace.retries, attempt.trace.usage.tokens) == ("failed", 1, 110)


def test_an_agent_that_gives_up_on_a_silent_model_is_errored(out):
    asked, released = threading.Event(), threading.Event()

    def ask_in_vain(request):
        with contextlib.suppress(httpx.HTTPError):
            ask(request)

    def turn(request):
        threading.Thread(target=ask_in_vain, args=[request], daemon=True).start()
        asked.wait()
        return Response(500, "timed out")

    attempt, _ = play(turn, lambda request: asked.set() or (released.wait() and HANG_UP), out)
    released.set()
    assert attempt.status == "errored" and "had not answered" in attempt.trace.error


def test_a_refused_key_stops_the_run_and_reaches_nobody(out):
    seen = []
    with pytest.raises(InputError, match="Check the key in MODEL_LOGIN") as error:
        play(lambda request: seen.append(ask(request).text) or Response(500), in_order(Response(401, f"no {KEY}")), out)
    assert seen == ["no [redacted]"] and KEY not in str(error.value)


def test_a_spent_quota_pauses_the_run(out):
    attempt, _ = play(lambda request: ask(request) and Response(500), in_order(Response(402)), out)
    assert attempt is None and "quota is spent" in json.dumps(summarize(out))


def test_a_model_that_needs_responses_stops_the_run(out):
    refusal = Response(400, "Function tools with reasoning_effort are not supported. Please use /v1/responses instead.")
    with pytest.raises(InputError, match=r"/v1/responses.*change the agent's request"):
        play(lambda request: ask(request) and Response(500), in_order(refusal), out)


def test_fast_mode_has_its_price_behind_the_proxy(out):
    def turn(request):
        http.post(f"{request['model_url']}/messages", json={"model": "claude-opus-5", "speed": "fast"})
        return {"reply": "Done."}

    reply = {"content": [], "usage": {"input_tokens": 1000, "output_tokens": 100, "speed": "fast"}}
    attempt, _ = play(turn, in_order(reply), out, "anthropic")
    assert attempt.trace.usage.cost == pytest.approx(0.015)


def test_a_money_budget_stops_the_requests(out):
    def turn(request):
        assert http.post(f"{request['model_url']}/images/generations", json={}).status_code == 404
        while ask(request).status_code == 200:
            call(request, *LOOK)
        return {"reply": ""}

    attempt, model = play(turn, in_order(completion(calls=[LOOK])), out, limits=Limits(max_cost=500e-6))
    assert (attempt.trace.ending, len(model.requests), attempt.trace.usage.tokens) == ("max_cost", 3, 330)


def test_an_agent_that_passes_the_proxy_by_has_unknown_spend(out):
    attempt, _ = play(lambda request: {"reply": "Done."}, in_order(HANG_UP), out)
    assert attempt.trace.usage.tokens is None and "had not used the model proxy" in json.dumps(summarize(out))


def test_sampling_settings_are_refused():
    with pytest.raises(InputError, match="temperature is for the agent to set"):
        CommandAgent("true", proxy_model=Model("openai/m", temperature=0))


def events(*each):
    body = "".join(f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n" for event in each)
    return Response(200, body, {"Content-Type": "text/event-stream"})


def chat_reply(request):
    whole = completion(calls=[LOOK, REFUND])
    if not request["stream"]:
        return whole
    calls = whole["choices"][0]["message"]["tool_calls"]
    choices = [{"delta": {"tool_calls": [{"index": index, **each}]}} for index, each in enumerate(calls)]
    chunks = [{"choices": [each]} for each in [*choices, {"delta": {}, "finish_reason": "tool_calls"}]]
    return events(*chunks, {"choices": [], "usage": whole["usage"]})


def responses_reply(request):
    items = [
        {"type": "function_call", "call_id": name, "name": name, "arguments": json.dumps(given)}
        for name, given in (LOOK, REFUND)
    ]
    whole = {"status": "completed", "output": items, "usage": {"input_tokens": 100, "output_tokens": 10}}
    done = [{"type": "response.output_item.done", "item": item} for item in items]
    return events(*done, {"type": "response.completed", "response": whole}) if request["stream"] else whole


def messages_reply(request):
    blocks = [{"type": "tool_use", "id": name, "name": name, "input": given} for name, given in (LOOK, REFUND)]
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 10}
    if not request["stream"]:
        return {"content": blocks, "stop_reason": "tool_use", "usage": usage}
    return events(
        {"type": "message_start", "message": {"content": [], "usage": {**usage, "output_tokens": 1}}},
        *({"type": "content_block_start", "index": at, "content_block": each} for at, each in enumerate(blocks)),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("protocol", "path", "reply", "header"),
    [
        ("openai", "chat/completions", chat_reply, "Authorization"),
        ("openai-responses", "responses", responses_reply, "Authorization"),
        ("anthropic", "messages", messages_reply, "x-api-key"),
    ],
)
def test_each_protocol_passes_unchanged_and_is_read(out, protocol, path, reply, header, stream):
    sent = {"model": "m", "stream": stream, "tools": [{"name": name} for name in TOOLS], "unheard_of": 1}
    given, received = reply(sent), []

    def turn(request):
        headers = {"Authorization": "Bearer dummy", "x-api-key": "dummy", "anthropic-beta": "feature"}
        received.append(http.post(f"{request['model_url']}/{path}", json=sent, headers=headers).text)
        call(request, *LOOK)
        call(request, *REFUND)
        return {"reply": "Done."}

    attempt, model = play(turn, in_order(given), out, protocol)
    assert (model.requests, model.paths) == ([sent], [f"/v1/{path}"])
    assert received == [given.body if stream else json.dumps(given)]
    assert KEY in model.headers[0][header] and "dummy" not in str(model.headers[0])
    assert model.headers[0]["anthropic-beta"] == "feature"
    assert [len(step.calls) for step in attempt.trace.steps] == [2, 0]
    assert (attempt.status, attempt.trace.usage.tokens) == ("passed", 110)


def test_a_stream_that_stops_short_is_an_outage(out):
    cut = events({"choices": [{"delta": {"content": "I have"}}]})
    attempt, _ = play(lambda request: ask(request) and {"reply": "I have"}, in_order(cut), out)
    assert attempt.status == "errored"


def test_embeddings_are_spend_and_no_step(out):
    def turn(request):
        http.post(f"{request['model_url']}/embeddings", json={"model": "m", "input": "x"})
        return {"reply": "Done."}

    attempt, _ = play(turn, in_order({"data": [], "usage": {"prompt_tokens": 7, "total_tokens": 7}}), out)
    assert (len(attempt.trace.steps), attempt.trace.usage.tokens) == (1, 7)


def test_anthropics_sdk_finds_the_proxy_by_itself(out):
    code = """
import anthropic
with anthropic.Anthropic().messages.stream(model="m", max_tokens=9, messages=[]) as stream:
    print(*(block.name for block in stream.get_final_message().content))
"""
    with MockServer(messages_reply) as model:
        agent = CommandAgent([sys.executable, "-c", code], proxy_model=model_at(model.url, "anthropic"))
        trace = evaluate(SUITE, agent=agent, tasks=["no-tool"], trials=1, out=out).attempt("no-tool", 0).trace
    assert (trace.error, trace.steps[-1].text, trace.usage.tokens) == (None, "get_order issue_refund", 110)
    assert model.headers[0]["x-api-key"] == KEY


def test_requests_through_the_proxy_keep_to_a_cap_outside_the_agents_time(out):
    def turn(request):
        with ThreadPoolExecutor() as pool:
            assert {reply.status_code for reply in pool.map(lambda _: ask(request, [], timeout=60), range(3))} == {200}
        return {"reply": "Done."}

    with MockServer(in_order(completion("A title"))) as model, MockServer(turn) as server:
        capped = dataclasses.replace(model_at(model.url), requests_per_minute=40)
        agent, started = HttpAgent(server.url, proxy_model=capped), time.monotonic()
        run = evaluate(SUITE, agent=agent, tasks=["full-refund"], trials=1, out=out)
    (trace,) = (each.trace for each in run.attempts())
    assert (trace.ending, trace.retries, trace.usage.tokens) == ("finished", 0, 330)
    assert time.monotonic() - started > max(3, trace.seconds + 1.5)
