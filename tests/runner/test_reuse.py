"""`run --reuse`, with a scripted model that passes on the id and the time that a tool generates."""

import dataclasses
import datetime
import itertools
import json
import re
import sqlite3
import sys
import time
import uuid

import httpx
import pytest
from command import tracegrade as command
from judging import by_keyword
from models.replies import NAMES, REPLY, message, streamed
from small_apps import small_app

from tracegrade import (
    Environment,
    HttpAgent,
    InputError,
    Limits,
    Model,
    Price,
    SimulatedUser,
    Suite,
    Task,
    call,
    compare,
    evaluate,
    gate,
    merge,
    summarize,
)
from tracegrade._util import secrets
from tracegrade._util.secrets import scrub
from tracegrade.agents.model_calls import ModelCalls, request_key
from tracegrade.app.protocols import read_request
from tracegrade.environments.state import State
from tracegrade.runner.substitution import Substitution
from tracegrade.testing import MockServer, Response, completion
from tracegrade.trace import Call, Change, ModelCall, Step, Trace

PATHS = {"openai": "chat/completions", "openai-responses": "responses", "anthropic": "messages"}
SUITE = '''\
import datetime, uuid
from tracegrade import Environment, Suite, Task

desk = Environment({"tickets": {}, "fee": 5})

@desk.tool
def open_ticket(state) -> dict:
    """Open a ticket."""
    ticket = {"id": str(uuid.uuid4()), "opened_at": datetime.datetime.now().isoformat(), "closed": False}
    state["tickets"][ticket["id"]] = ticket
    return {**ticket, "fee": state["fee"]}

@desk.tool
def close_ticket(state, id: str) -> str:
    """Close a ticket."""
    state["tickets"][id]["closed"] = True
    return "closed"

def closed(state):
    return [each["closed"] for each in state["tickets"].values()] == [True]

def suite_of(*ids, policy="", **options):
    tasks = [Task(id, f"Handle {id}.", checks=[closed], **options) for id in ids]
    return Suite("desk", desk, tasks, ignore=["/tickets"], policy=policy)

suite = suite_of("a", "b")
'''
desk = {}
exec(SUITE, desk)
suite_of = desk["suite_of"]


def clerk(body):
    """Opens a ticket, closes it by its id, and says when it was opened."""
    protocol = "openai-responses" if "input" in body else "anthropic" if "claude" in body["model"] else "openai"
    request = read_request(PATHS[protocol], body)
    if not request.tools:
        if "criteria" in request.user_text:
            return by_keyword(body)
        return completion("###STOP###" if "welcome" in request.user_text else "Thanks.")
    results = [each.text for each in request.results.values()]
    if not results:
        reply = REPLY[protocol](calls=[("open_ticket", {})])
    elif len(results) == 1:
        reply = REPLY[protocol](calls=[("close_ticket", {"id": json.loads(results[0])["id"]})])
    else:
        said = "Closed {id}, opened {opened_at}, for a fee of {fee}.".format(**json.loads(results[0]))
        reply = REPLY[protocol]("You are welcome." if request.user_text == "Thanks." else said)
    reply["id"] = f"resp_{uuid.uuid4().hex}"
    return streamed(reply) if body.get("stream") else reply


class Runs:
    def __init__(self, server, folder):
        self.server, self.folder, self._numbers = server, folder, itertools.count()
        self.model = self.named("openai/mock")

    def named(self, name):
        return Model(name, base_url=self.server.url, price=Price(1, 10), max_retries=0)

    def __call__(self, suite=None, **options):
        """The run, and how many requests reached the server."""
        before = len(self.server.requests)
        given = {"trials": 1, "out": self.folder / f"{next(self._numbers)}.db"}
        given |= {} if "agent" in options else {"model": self.model}
        return evaluate(suite or desk["suite"], **given | options), len(self.server.requests) - before


@pytest.fixture
def runs(tmp_path):
    with MockServer(clerk) as server:
        yield Runs(server, tmp_path)


def assert_own_ids(run):
    for attempt in run.attempts():
        ticket = json.loads(attempt.trace.calls[0].result)
        assert attempt.status == "passed", attempt.grade.reason
        assert f"Closed {ticket['id']}, opened {ticket['opened_at']}," in attempt.trace.steps[2].text


@pytest.mark.parametrize("protocol", NAMES)
def test_a_chain_of_unchanged_runs_asks_nothing_and_costs_the_same(runs, protocol):
    model = runs.named(NAMES[protocol])
    first, asked = runs(model=model, trials=2)
    shown = []
    second, again = runs(model=model, trials=2, reuse=first, on_progress=lambda progress: shown.append(progress.cost))
    assert shown[-1] == 0
    first.path.rename(moved := runs.folder / "moved.db")
    third, once_more = runs(model=model, trials=2, reuse=second)
    assert (asked, again, once_more) == (12, 0, 0)
    assert_own_ids(third)
    before, after = summarize(moved), summarize(third)
    assert "reuse" not in before
    assert after["cost_per_success"] == before["cost_per_success"]
    reuse = after["reuse"]
    assert (reuse["reused"], reuse["asked"], reuse["whole_attempts"]) == (12, 0, 4)
    assert (reuse["saved"]["cost"], reuse["saved"]["tokens"]) == (pytest.approx(12 * 200e-6), 12 * 110)
    assert (reuse["paid"]["cost"], reuse["paid"]["tokens"]) == (0, 0)
    origin = {each.asked_at for each in third.attempt("a").trace.model_calls}
    assert origin == {next(iter(type(first)(moved).attempts())).trace.started_at}


def test_only_what_changed_is_paid_for(runs):
    first, _ = runs()
    added, asked = runs(suite_of("a", "b", "c"), reuse=first)
    assert (asked, summarize(added)["reuse"]["paid"]["cost"]) == (3, pytest.approx(600e-6))
    assert runs(reuse=first, trials=2)[1] == 6  # a trial is never answered from another
    dearer, asked = runs(suite_of("a", state={"/fee": 6}), reuse=first)
    assert asked == 2
    assert dearer.attempt("a").trace.steps[2].text.endswith("a fee of 6.")
    assert runs(suite_of("a", policy="Be brief."), reuse=first)[1] == 3


def test_another_model_setting_or_server_is_asked_and_another_price_is_not(runs):
    first, _ = runs()
    changes = [{"name": "openai/other"}, {"temperature": 0.5}, {"parallel_calls": False}, {"headers": {"route": "b"}}]
    changes += [{"extra_body": {"seed": 1}}, {"base_url": f"{runs.server.url}/other"}]
    for change in changes:
        assert runs(model=dataclasses.replace(runs.model, **change), tasks=["a"], reuse=first)[1] == 3, change
    repriced, asked = runs(price=Price(2, 20), reuse=first)
    assert (asked, summarize(repriced)["cost_per_success"]["value"]) == (0, pytest.approx(1200e-6))


def test_a_simulated_user_and_a_judge_are_reused(runs):
    suite = suite_of("a", user=SimulatedUser("Say thanks."), rubric=["It says welcome."])
    first, asked = runs(suite, judge=runs.model)
    second, again = runs(suite, judge=runs.model, reuse=first)
    third, once_more = runs(suite, judge=runs.model, reuse=second)
    assert (asked, again, once_more) == (7, 0, 0)
    assert_own_ids(third)
    summary = summarize(third)
    assert summary["spend"] == summarize(first)["spend"]
    assert (summary["reuse"]["reused"], summary["reuse"]["paid"]["cost"]) == (7, 0)
    stricter = suite_of("a", user=SimulatedUser("Say thanks."), rubric=["It says sorry."])
    judged, asked = runs(stricter, judge=runs.model, reuse=third)
    assert (asked, judged.attempt("a").status) == (1, "failed")


def test_a_judge_is_asked_again_if_a_header_other_than_a_key_changes(runs):
    suite, run, asked = suite_of("a", rubric=["It says Closed."]), None, []
    for headers in ({"route": "a"}, {"route": "a"}, {"route": "b"}, {}, {"x-api-key": "another-key-123456"}):
        run, requests = runs(suite, judge=dataclasses.replace(runs.model, headers=headers), reuse=run)
        asked.append(requests)
    assert asked == [4, 0, 1, 1, 0]


def ticket_suite(next_id, fee=lambda id: 5):
    office = Environment({"tickets": {}})

    @office.tool
    def open_ticket(state) -> dict:
        id = next_id()
        state["tickets"][str(id)] = {"id": id, "fee": fee(id)}
        return {"id": id, "opened_at": "noon", "fee": fee(id)}

    office.tool(name="close_ticket")(lambda state, id: "closed")
    return Suite("office", office, [Task("a", "Handle it.", reference=[call("open_ticket")])])


def test_an_id_like_a_counters_is_renamed_only_where_the_references_runs_differed(runs):
    def asked_again(before, after):
        return runs(after, reuse=runs(before)[0])[1]

    numbers = itertools.count(4000)  # outside the state, as a database's sequence is
    counted = ticket_suite(lambda: next(numbers))
    named = ticket_suite(lambda: f"T-{next(numbers)}")
    assert (asked_again(counted, counted), asked_again(named, named)) == (0, 0)
    assert asked_again(ticket_suite(lambda: "tier1"), ticket_suite(lambda: "tier2")) == 2
    assert asked_again(ticket_suite(lambda: 1000, fee=int), ticket_suite(lambda: 2000, fee=int)) == 2


def test_budgets_hold_as_in_a_fresh_run_and_the_runs_budget_counts_what_is_paid(runs):
    runs.server.handler = lambda body: time.sleep(0.1) or clerk(body)
    first, _ = runs()
    second, _ = runs(reuse=first, max_run_cost=1e-6, concurrency=1)
    assert [each.trace.seconds > 0.3 for each in second.attempts()] == [True, True]
    assert all(step.seconds > 0.1 for step in second.attempt("a").trace.steps)
    for limits, ending in ((Limits(max_seconds=0.25), "max_seconds"), (Limits(max_cost=300e-6), "max_cost")):
        cut, asked = runs(reuse=second, limits=limits)
        assert (asked, {each.trace.ending for each in cut.attempts()}) == (0, {ending})


def test_requests_that_overlapped_count_their_time_once():
    added = []
    log = ModelCalls(Trace("t", 0), lambda: 0, added.append)
    for end, seconds in ((1, 1), (2, 2), (1.5, 1), (4, 1)):
        log.count_time(ModelCall("", end, seconds, None))
    assert added == [1, 1, 0, 1]


def test_a_failure_of_the_model_gets_no_second_chance_and_an_outage_does(runs):
    garbled = Response(400, {"error": {"code": "tool_use_failed", "message": "Failed to call a function."}})
    runs.server.handler = lambda body: garbled if "Handle a" in json.dumps(body) else Response(503, "busy")
    first, _ = runs()
    runs.server.handler = clerk
    second, asked = runs(reuse=first)
    assert [each.status for each in first.attempts()] == ["failed", "errored"]
    assert ([each.status for each in second.attempts()], asked) == (["failed", "passed"], 3)


def test_a_reply_that_holds_a_secret_is_neither_stored_nor_reused(runs, monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", secret := "d3sk-0123456789-abcdefghij")
    runs.server.handler = lambda body: completion(f"Use {secret}.")
    first, _ = runs()
    assert secret.encode() not in first.path.read_bytes()
    assert runs(reuse=first)[1] == 2


def test_a_requests_digest_tells_no_more_of_a_secret_than_its_marker(runs, monkeypatch):
    def marker(password):
        monkeypatch.setenv("DESK_PASSWORD", password)
        return scrub(password)

    # A marker's 16 bits fit many guesses. Each process gives out a tag once, so it is made the same here.
    monkeypatch.setattr(secrets._Registry, "tag", lambda self, value: "abcd")
    runs.server.handler, keys = lambda body: completion("No."), []
    for password in ("pin-4821", "pin-9377"):
        assert marker(password) == "[redacted:DESK_PASSWORD:abcd]"
        suite = suite_of("a", policy=f"The password is {password}.")
        first, _ = runs(suite)
        assert runs(suite, reuse=first)[1] == 0
        keys.append((first.attempt("a").trace.model_calls[0].key, request_key(json.dumps([password]).encode())))
    assert keys[0] == keys[1]


def test_signed_thinking_is_never_rewritten(runs):
    def thinking(body):
        reply, ids = clerk(body), re.findall(r"[\da-f-]{36}", json.dumps(body))
        return message(before=[{"type": "thinking", "thinking": f"{ids[:1]}", "signature": "s"}, *reply["content"]])

    runs.server.handler = thinking
    first, _ = runs(model=runs.named(NAMES["anthropic"]), tasks=["a"])
    assert runs(model=runs.named(NAMES["anthropic"]), tasks=["a"], reuse=first)[1] == 2


def test_workers_shards_resume_and_a_folder(runs):
    (suite := runs.folder / "desk.py").write_text(SUITE)
    empty, asked = runs(suite, reuse=runs.folder)
    assert (asked, "holds no run of this suite" in summarize(empty)["notes"][-1]) == (6, True)
    one, asked = runs(suite, reuse=runs.folder, shard="1/2", workers=2)
    assert asked == 0
    merged = merge(one, out=runs.folder / "merged.db")
    assert runs(suite, reuse=empty, out=merged.path, resume=True)[1] == 0
    assert_own_ids(merged)
    assert summarize(merged)["reuse"]["reused"] == 6
    assert runs(suite, reuse=merged)[1] == 0


def test_the_report_the_comparison_and_the_gate_say_what_was_reused(runs):
    first, _ = runs()
    second, _ = runs(suite_of("a", "b", "c"), reuse=first)
    report = " ".join(command("report", second.path, cwd=runs.folder).stdout.split())
    assert "Replies reused 6/9" in report
    assert "openai/mock were reused, and that name may be an alias" in report
    warning = "2 of {} attempts reused every reply, and so are no new sample of the model."
    assert compare(first, second, common_tasks=True)["warnings"][-1].endswith(warning.format(2))
    assert warning.format(3) in gate(second, {"min_success": 0.5})["warnings"]
    dated = runs.named("openai/gpt-4.1-2025-04-14")
    assert summarize(runs(model=dated, reuse=runs(model=dated)[0])[0])["notes"] == []


def test_a_run_that_cannot_be_reused_is_refused_before_anything_is_paid(runs):
    first, _ = runs()
    for change, why in (
        ("json_remove(value, '$.logs_model_calls')", "made by an earlier release"),
        ("json_set(value, '$.imported', json('[{}]'))", "it was imported"),
    ):
        with sqlite3.connect(first.path) as file:
            file.execute(f"UPDATE meta SET value = {change} WHERE key = 'run'")
        file.close()
        with pytest.raises(InputError, match=f"cannot be reused: .*{why}"):
            runs(reuse=first)
    assert len(runs.server.requests) == 6


def sdk_agent(protocol, stream):
    """An external agent on the provider's own package."""
    sdk = pytest.importorskip(protocol.partition("-")[0])
    make = sdk.Anthropic if protocol == "anthropic" else sdk.OpenAI
    shared = make(base_url="http://127.0.0.1", api_key="none", http_client=sdk.DefaultHttpxClient(verify=False))
    http = httpx.Client(trust_env=False, verify=False)  # loading certificates would be most of the test's time
    names, schema = ["open_ticket", "close_ticket"], {"type": "object"}

    def ask(client, asked):
        if protocol == "anthropic":
            asked |= {"max_tokens": 99, "tools": [{"name": name, "input_schema": schema} for name in names]}
            api = client.messages
        elif protocol == "openai":
            asked |= {"tools": [{"type": "function", "function": {"name": name, "strict": True}} for name in names]}
            api = client.chat.completions
        else:
            asked = {"model": asked["model"], "input": asked["messages"], "prompt_cache_key": uuid.uuid4().hex}
            asked["tools"], api = [{"type": "function", "name": name} for name in names], client.responses
        if not stream:
            return api.create(**asked)
        with api.stream(**asked) as events:
            ends = ("get_final_message", "get_final_completion", "get_final_response")
            return next(getattr(events, name) for name in ends if hasattr(events, name))()

    def turn(request):
        def run(name, arguments):
            params = {"name": name, "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments}
            sent = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            return http.post(request["mcp_url"], json=sent).json()["result"]["content"][0]["text"]

        url, messages = request["model_url"], request["messages"]
        client = shared.with_options(base_url=url.removesuffix("/v1") if protocol == "anthropic" else url)
        while True:
            reply = ask(client, {"model": request["model"], "messages": messages})
            if protocol == "anthropic":
                if (use := reply.content[0]).type == "text":
                    return {"reply": use.text}
                result = {"type": "tool_result", "tool_use_id": use.id, "content": run(use.name, use.input)}
                messages += [{"role": "assistant", "content": [use.to_dict()]}, {"role": "user", "content": [result]}]
            elif protocol == "openai":
                if not (said := reply.choices[0].message).tool_calls:
                    return {"reply": said.content}
                [use] = said.tool_calls
                result = run(use.function.name, use.function.arguments)
                messages += [said.to_dict(), {"role": "tool", "tool_call_id": use.id, "content": result}]
            else:
                if (use := reply.output[0]).type == "message":
                    return {"reply": reply.output_text}
                result = {"call_id": use.call_id, "output": run(use.name, use.arguments)}
                messages += [use.to_dict(), {"type": "function_call_output", **result}]

    return turn


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "stream"),
    [
        pytest.param(*each, marks=[pytest.mark.heavy] * (each != ("openai-responses", True)))
        for each in itertools.product(NAMES, [False, True])
    ],
)
def test_an_external_agents_own_sdk_reads_reused_replies(runs, protocol, stream):
    with MockServer(sdk_agent(protocol, stream)) as server:
        run, asked = None, []
        for _ in range(3):
            agent = HttpAgent(server.url, proxy_model=runs.named(NAMES[protocol]))
            run, count = runs(agent=agent, tasks=["a"], reuse=run)
            asked.append(count)
    assert asked == [3, 0, 0]
    assert_own_ids(run)
    assert summarize(run)["reuse"]["saved"]["tokens"] == 330


APP = """
import json, urllib.request, uuid

def turn(conversation):
    asked = {"input": [{"role": "system", "content": "Be brief."}, *conversation.messages]}
    while True:
        asked |= {"model": "mock", "tools": [{"type": "function", "name": n} for n in ("open_ticket", "close_ticket")]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/responses", json.dumps(asked).encode())
        reply = json.load(urllib.request.urlopen(request))
        if (use := reply["output"][0])["type"] == "message":
            return use["content"][0]["text"]
        ticket = {"id": str(uuid.uuid4()), "opened_at": datetime.datetime.now().isoformat(), "fee": 5}
        output = json.dumps(ticket) if use["name"] == "open_ticket" else os.environ["CLOSED"]
        result = {"type": "function_call_output", "call_id": use["call_id"], "output": output}
        asked = {"input": [result], "previous_response_id": reply["id"]}
"""


def test_an_app_whose_history_is_on_the_server_goes_on_where_it_changed(runs, monkeypatch):
    kept = {}

    def keeping(body):
        whole = kept[body["previous_response_id"]] + body["input"] if "previous_response_id" in body else body["input"]
        assert whole[0]["content"] == "Be brief."
        reply = clerk(body | {"input": whole})
        kept[reply["id"]] = whole + reply["output"]
        return reply

    runs.server.handler = keeping
    monkeypatch.setenv("OPENAI_BASE_URL", runs.server.url)
    run, asked = None, []
    for closed in ("closed", "closed", "done", "done"):
        app = small_app(runs.folder, APP, env={"CLOSED": closed}, python=sys.executable)
        run, count = runs(Suite("desk", app, [Task("a", "Handle a.", says="Closed")]), model=None, reuse=run)
        assert_own_ids(run)
        asked.append(count)
        kept.clear()  # as when the provider has deleted them
    assert asked == [3, 0, 1, 0]


STREAMING_APP = """
import json, urllib.request

def turn(conversation):
    messages = [{"role": "system", "content": "Be brief."}, *conversation.messages]
    tools = [{"type": "function", "function": {"name": "open_ticket"}}]
    asked = json.dumps({"model": "mock", "messages": messages, "tools": tools, "stream": True}).encode()
    lines = urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", asked))
    chunks = [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]
    return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
"""


def test_an_apps_stream_is_reused_and_matched_after_its_texts_are_replaced(runs, monkeypatch):
    runs.server.handler = lambda body: streamed(completion(f"I was told: {body['messages'][0]['content']}"))
    monkeypatch.setenv("OPENAI_BASE_URL", runs.server.url)
    suite = Suite("desk", small_app(runs.folder, STREAMING_APP), [Task("a", "Hello.", says="told")])
    run, seen = None, []
    for texts in (None, {"prompts": {"main": "Be kind."}}, {"prompts": {"main": "Be kind."}}):
        run, asked = runs(suite, model=None, texts=texts, reuse=run)
        trace = run.attempt("a").trace
        seen.append((asked, trace.steps[-1].text.removeprefix("I was told: "), trace.usage.tokens))
    assert seen == [(1, "Be brief.", 110), (1, "Be kind.", 110), (0, "Be kind.", 110)]


NOW = datetime.datetime(2025, 6, 10, 10, 30, 7)
WEEK = datetime.timedelta(days=7)
THEN, A, B = NOW - WEEK, "9f2c1e7a-0b4d-4c3a-8e55-1d2f3a4b5c6d", "07b1d9c4-77aa-4e0f-9c21-aa01bb02cc03"


def substitution(pairs, *, tool="act", field=None, start=None, then=THEN):
    """For calls that were answered with `was` a week ago and with `now` today, and may write that to `field`."""

    def trace(moment, results):
        calls = [Call(tool, {}, result=each, changes=[]) for each in results]
        for each in calls if field else ():
            each.changes = [Change("add", "/tickets/1", after={field: each.result.split()[-1]})]
        return Trace("t", 0, [Step(1, 1, calls=calls)], started_at=moment.timestamp(), seconds=9)

    was, now = zip(*pairs, strict=True)
    return Substitution(trace(then, was), trace(NOW, now), State.of(start or {}), None)


@pytest.mark.parametrize(
    ("was", "now", "options", "is_generated"),
    [
        (A, B, {}, True),
        ("re_3PqK9xT2mB7vLw1Z", "re_8HdR4nY6cF0sJe5U", {}, True),
        ("T-1", "T-17", {"field": "id"}, False),
        ("4821", "9377", {"field": "ticket_id"}, False),
        ("CNF-8X2K4Q", "CNF-P7M3Z9", {"field": "reference"}, True),
        (f"created_at: {THEN.isoformat()}", f"created_at: {NOW.isoformat()}", {}, True),
        (f"{THEN.date()}", f"{NOW.date()}", {"field": "opened"}, True),
        (f"{THEN.timestamp():.0f}", f"{NOW.timestamp():.0f}", {"field": "opened"}, True),
        (A, B, {"start": {"customers": [A, B]}}, False),
        ("12345678", "12345679", {"field": "amount"}, False),
        ("24.70", "29.70", {"field": "id"}, False),
        ("4821", "9377", {"field": "customer_id"}, False),
        ("A1000", "A1001", {}, False),
        ("basic2024", "ultra2025", {"field": "plan_id"}, False),
        ("ERR_PAYMENT_4001", "ERR_TIMEOUT_5003", {"field": "code"}, False),
        ("C000021A", "C0000142", {"field": "error"}, False),
        ("P1Y2M10DT2H30M", "P2Y3M11DT4H45M", {"field": "term"}, False),
        ("approved", "rejected", {"field": "id"}, False),
        (f"{THEN.date()}", f"{NOW.date()}", {}, False),
        (f"timestamp: {THEN.isoformat()}", f"timestamp: {NOW.isoformat()}", {"tool": "get_time"}, False),
        (f"{(THEN + WEEK * 2).date()}", f"{(NOW + WEEK * 2).date()}", {"field": "due"}, False),
        (f"at {THEN.isoformat()}", f"at {NOW.date()}", {"field": "at"}, False),
        ("at 2020-01-05T10:00:00", "at 2020-01-09T10:00:00", {"field": "at"}, False),
    ],
)
def test_what_counts_as_generated(was, now, options, is_generated):
    assert (substitution([(was, now)], **options).as_earlier(now) == was) is is_generated


def test_only_an_expiry_may_move_by_the_time_between_the_runs():
    gap = datetime.timedelta(minutes=30)
    noon = (NOW + WEEK).replace(hour=12, minute=0, second=0)
    expiry = noon.replace(second=17)
    for was, now, is_generated in (
        (expiry.isoformat(), (expiry + gap).isoformat(), True),
        (noon.isoformat(), (noon + gap).isoformat(), False),  # a booked slot
        ("3125550101", "3125551901", False),  # a telephone number
    ):
        assert (substitution([(was, now)], field="at", then=NOW - gap).as_earlier(now) == was) is is_generated


def test_an_id_is_not_renamed_where_that_would_hide_a_difference_or_leave_part_of_it():
    ids = substitution([(A, B)])
    assert ids.as_earlier(f"The user asked for {A} and got {B}") is None
    assert ids.as_now(rf"Done:\n{A}.", B) == rf"Done:\n{B}."
    assert [ids.as_now(f"Ticket {form}", B) for form in (A[:8], A[-4:], A.upper(), A.replace("-", ""))] == [None] * 4


def test_times_that_now_fall_in_one_second_match_and_a_reworded_one_is_asked_again():
    first, second, now = (f"at {each.isoformat()}" for each in (THEN, THEN + datetime.timedelta(seconds=4), NOW))
    times = substitution([(first, now), (second, now)])
    assert times.as_earlier(f"{now}, {now}") == f"{first}, {second}"
    assert times.as_now(second, now) == now
    in_an_hour = THEN.timestamp() + 3600
    for derived in (f"{THEN:%B %d}", f"{THEN:%m/%d}", "3 pm", f'{{"at":{in_an_hour:.0f}}}', f"{in_an_hour * 1000:.0f}"):
        assert times.as_now(f"Set for {derived}.", now) is None, derived
