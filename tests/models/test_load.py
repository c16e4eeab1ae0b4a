"""Limits, caps and faults, through whole runs and real connections."""

import asyncio
import subprocess
import sys
import threading
import time

import pytest
from faults import flaky_server, fuzz_replies
from models.replies import events_of, stream, streamed
from models.talk import PROMPT, client_of, error, talk
from shop import make_shop, refund, refund_task

from tracegrade import InputError, Limits, Model, Price, Suite, evaluate, open_run, summarize
from tracegrade.agents.limits import AttemptLimits
from tracegrade.agents.recorder import Recorder
from tracegrade.errors import InfrastructureError
from tracegrade.models.replies import split_reasoning
from tracegrade.models.responses import ResponsesHistory, read_reply
from tracegrade.runner import preflight
from tracegrade.testing import MockServer, completion, in_order
from tracegrade.trace import Trace

pytestmark = pytest.mark.slow

DONE = completion("Done.")


def refunding(body):
    return DONE if body["messages"][-1]["role"] == "tool" else completion(calls=[refund()])


def run(server, out, settings=None, task=None, **options):
    model = Model("openai/mock", base_url=server.url, price=Price(1, 2), **settings or {})
    suite = Suite("shop", make_shop(), [task or refund_task()])
    return summarize(evaluate(suite, model=model, out=out, **options))


def test_a_flaky_server_gives_the_outcomes_of_a_clean_one():
    assert "72 attempts" in flaky_server.check(0, "short")


def test_damaged_replies_give_a_step_or_a_named_error():
    assert "2,500 damaged replies" in fuzz_replies.check(0, "short")


def test_a_call_with_content_of_no_known_shape_goes_back_as_it_came():
    made = {"type": "function_call", "name": "look", "arguments": "{}", "call_id": "c1", "content": ["odd"]}
    step, _ = read_reply({"output": [{"type": "reasoning", "id": "lost"}, made]})
    history = ResponsesHistory({"look"})
    history.add(step)
    assert b'"content":["odd"]' in bytes(history.encoded()[0])


def test_a_server_that_admits_three_at_a_time_errors_no_attempt(out):
    slots = threading.Semaphore(3)

    def handler(body):
        if not slots.acquire(blocking=False):
            return error(429, "Busy")
        time.sleep(0.02)
        slots.release()
        return refunding(body)

    with MockServer(handler) as server:
        summary = run(server, out, trials=100, concurrency=24)
    assert (summary["attempts"]["passed"], summary["retries"] < 80) == (100, True)


def test_waiting_for_a_turn_is_neither_the_agents_time_nor_a_retry(out):
    with MockServer(refunding) as server:
        summary = run(server, out, {"requests_per_minute": 40}, trials=1, limits=Limits(max_seconds=1.2))
    assert (summary["attempts"]["passed"], summary["retries"]) == (1, 0)
    assert [each.trace.seconds < 1.2 for each in open_run(out).attempts()] == [True]


def test_the_agent_and_the_simulated_user_share_a_cap_that_a_resume_may_change(out):
    task, started = refund_task(user="Be brief."), time.monotonic()
    with MockServer(lambda body: refunding(body) if "tools" in body else completion("###STOP###")) as server:
        run(server, out, {"requests_per_minute": 600}, task, trials=4)
        assert (len(server.requests), time.monotonic() - started > 1.05) == (12, True)
        assert run(server, out, {"tokens_per_minute": 5}, task, trials=4, resume=True)["attempts"]["passed"] == 4


@pytest.mark.parametrize("name", ["requests_per_minute", "tokens_per_minute"])
@pytest.mark.parametrize("rate", [0, -1, float("nan"), float("inf"), "5", True])
def test_a_cap_must_be_a_positive_number(name, rate):
    with pytest.raises(InputError, match=f"{name} must be a number above 0"):
        client_of("http://127.0.0.1/v1", **{name: rate})


def test_cancelled_requests_give_up_their_places():
    def ask(client):
        thread = client.thread([])
        thread.add(PROMPT)
        return asyncio.create_task(thread.next_step(lambda seconds: None))

    async def cancel_most(client):
        first, *others, last = (ask(client) for _ in range(50))
        await first
        for each in others:
            each.cancel()
        await last
        await client.close()

    with MockServer(in_order(DONE)) as server:
        asyncio.run(cancel_most(client_of(server.url, requests_per_minute=60)))
    assert len(server.requests) < 10


def test_overlapping_waits_are_excused_once(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("tracegrade.agents.recorder.time", type("Clock", (), {"perf_counter": lambda: clock[0]}))

    async def wait_twice():
        recorder = Recorder(Trace("t", 0), None, {}, AttemptLimits(max_seconds=100), print)
        async with recorder.deadline:
            clock[0] = 1
            with recorder.clock_stopped(), recorder.clock_stopped():
                clock[0] = 501
                recorder.check_spend()
            return recorder.seconds

    assert asyncio.run(wait_twice()) == pytest.approx(1)


def test_a_crowd_does_not_wait_long_for_the_first_reply(out, monkeypatch):
    monkeypatch.setattr(preflight, "HEAD_START", 10)
    monkeypatch.setattr(preflight, "MANY_WAITING", 1)
    together = threading.Barrier(60, timeout=9)
    with MockServer(lambda body: (together.wait(), refunding(body))[1]) as server:
        assert run(server, out, {"max_retries": 0}, trials=60, concurrency=60)["attempts"]["passed"] == 60


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")
@pytest.mark.parametrize(("hard", "is_noted"), [(1000, False), (64, True)])
def test_a_low_limit_on_open_files_is_raised_or_kept_to(hard, is_noted):
    script = """
import asyncio, resource, sys
from tracegrade.models.base import Model, Price
from tracegrade.models.connect import connect
resource.setrlimit(resource.RLIMIT_NOFILE, (64, int(sys.argv[2])))
client = connect(Model("openai/mock", base_url=sys.argv[1], price=Price(1, 2), max_retries=0))
async def ask():
    await asyncio.gather(*(client.thread([]).next_step(print) for _ in range(150)))
    await client.close()
asyncio.run(ask())
print(client.notes)
"""
    with MockServer(in_order(DONE)) as server:
        printed = subprocess.check_output([sys.executable, "-c", script, server.url, str(hard)], text=True)
    assert (len(server.requests), "ulimit" in printed) == (150, is_noted)


def test_a_stream_cut_before_its_counts_is_retried_if_the_server_gives_counts():
    cut = stream(events_of(DONE)[:-2])
    assert talk(cut, stream=True).steps[0].usage.tokens is None
    asked = talk(streamed(DONE), cut, streamed(DONE), steps=2, stream=True)
    assert ([step.usage.tokens for step in asked.steps], len(asked.waits)) == ([110, 110], 1)
    assert [step.flags for step in asked.steps] == [[], ["reply_cut"]]


def test_a_cut_stream_makes_the_total_spend_unknown_and_leaves_the_agent_s(out):
    with MockServer(in_order(stream(events_of(DONE)[:1]), streamed(DONE))) as server:
        model = Model("openai/m", base_url=server.url, stream=True, price=Price(1e6, 1e6))
        run = evaluate(Suite("s", make_shop(), [refund_task()]), model=model, trials=1, out=out)
    spend = summarize(run)["spend"]
    assert [spend[part]["tokens"] for part in ("agent", "abandoned", "total")] == [110, None, None]
    assert (spend["total"]["cost"], spend["total"]["cost_known"]) == (None, 110)


def test_a_reply_nested_too_deeply_is_no_reply():
    nested = []
    for _ in range(600):
        nested = [nested]
    with pytest.raises(InfrastructureError, match="not JSON"):
        talk(DONE | {"extra": nested}, max_retries=0)


def test_many_leading_thoughts_are_split_off():
    assert split_reasoning(" <think>a</think>" * 3 + " b") == ("a\n\na\n\na", "b")
