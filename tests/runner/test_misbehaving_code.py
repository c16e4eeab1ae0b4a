"""Users' code that hangs, or that swallows or fakes the signals to stop."""

import asyncio
import threading
import urllib.request

import pytest
from command import SUITE, json_from
from shop import make_shop, play, refund, refund_task, scripted

from tracegrade import Limits, Model, Price, Suite, call, evaluate, never_call, show
from tracegrade.suite.matchers import Matcher
from tracegrade.testing import MockServer, Response

AGENTS = """
import asyncio, time

async def swallows(conversation, tools):
    while True:
        try:
            await tools.issue_refund(order_id="A1", amount=1)
        except BaseException:
            pass

def swallows_in_a_thread(conversation, tools):
    while True:
        try:
            tools.issue_refund(order_id="A1", amount=1)
        except BaseException:
            pass

async def stuck(conversation, tools):
    await asyncio.to_thread(time.sleep, 1000)
"""


@pytest.mark.parametrize("name", ["swallows", "swallows_in_a_thread", "stuck"])
@pytest.mark.sampled
def test_an_agent_that_cannot_be_stopped_is_left_behind(tmp_path, name):
    (tmp_path / "suite.py").write_text(SUITE + AGENTS)
    options = ("--agent", f"suite.py:{name}", "--max-steps", 3, "--max-seconds", 1, "--trials", 1)
    assert json_from("run", "suite.py", *options, cwd=tmp_path, process=True)["attempts"]["failed"] == 2


def shown_with(out, task, **options):
    return show(evaluate(Suite("shop", make_shop(), [task]), trials=1, out=out, **options), task.id)


@pytest.mark.parametrize("part", ["checks", "user"])
def test_a_check_or_user_function_that_hangs_errors_the_attempt(out, part):
    release = threading.Event()
    task = refund_task(reference=[], **{part: lambda given: release.wait()})
    shown = shown_with(out, task, agent=scripted(), limits=Limits(tool_timeout=0.2))
    release.set()
    assert shown["status"] == "errored"


def test_exceptions_outside_the_usual_family_stay_in_their_attempt():
    task = refund_task(checks=[lambda state: pytest.fail("no")])
    assert (play(task, refund()).status, play(task).status) == ("errored", "failed")  # the refund is missing
    shop = make_shop()

    @shop.tool
    async def cancels(state):
        raise asyncio.CancelledError

    assert play(refund_task(), ("cancels", {}), refund(), shop=shop).status == "passed"


@pytest.mark.parametrize(("tool", "status"), [("wipes", "errored"), ("looks", "passed")])
def test_a_write_after_a_time_out_is_no_pass(out, tool, status):
    shop, released = make_shop(), threading.Event()

    @shop.tool
    def wipes(state):
        released.wait(60)
        state["orders"].clear()

    @shop.tool
    def looks(state):
        released.wait(60)
        return state["orders"]

    suite = Suite("shop", shop, [refund_task()])
    run = evaluate(suite, agent=scripted((tool, {}), refund()), trials=1, out=out, limits=Limits(tool_timeout=0.5))
    released.set()
    assert run.attempt("refund", 0).status == status


class CrashesOn25(Matcher):
    def accepts(self, value):
        return 1 / (value - 25) > 0

    def spec(self):
        return {"$any_of": []}


@pytest.mark.parametrize(
    ("expect", "more", "status"),
    [
        ({"/orders/A1/refunded": CrashesOn25()}, [], "errored"),
        ({"/orders/A1/refunded": CrashesOn25()}, [("write_log", {"line": "x"})], "failed"),
        ({"/orders/A1/refunded": CrashesOn25(), "/orders/A1/total": -1}, [], "failed"),
        ({"/orders/*/refunded": CrashesOn25()}, [], "failed"),  # on another row
    ],
)
def test_a_matcher_that_crashes_hides_no_failure(expect, more, status):
    assert play(refund_task(reference=None, expect=expect), refund(), *more).status == status


def test_a_requests_time_out_in_the_agent_is_an_outage(out):
    release = threading.Event()
    with MockServer(lambda body: release.wait(60) and Response()) as server:
        shown = shown_with(out, refund_task(), agent=lambda talk, tools: urllib.request.urlopen(server.url, b"{}", 0.2))
        release.set()
    assert shown["status"] == "errored"


def test_time_that_runs_out_during_an_outage_is_not_the_agents(out):
    release = threading.Event()
    with MockServer(lambda body: Response(503, "down", {"Retry-After": "0"})) as server:
        down = server.handler
        server.handler = lambda body: (len(server.requests) == 1 or release.wait(60)) and down(body)
        model = Model("openai/m", base_url=server.url, price=Price(1, 1))
        shown = shown_with(out, refund_task(), model=model, limits=Limits(max_seconds=2))
        release.set()
    assert shown["status"] == "errored"


def test_leaving_out_a_default_evades_no_rule():
    rule = never_call(call("open_ticket", urgent=False), gating=True)
    played = play(refund_task(rules=[rule], ignore=["/tickets"]), refund(), ("open_ticket", {"queue": "x"}))
    assert "broke the rule" in played.reason
