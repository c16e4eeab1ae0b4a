"""Resetting and reading a shared backend, on the example's HTTP API."""

import asyncio
import threading
import time

import pytest
from kinds._serving import serving
from parity import EXAMPLES, assert_same_grades
from scripted_model import complete
from shop import refund, scripted

from tracegrade import (
    InputError,
    Model,
    OpenAPIEnvironment,
    Suite,
    Task,
    audit,
    call,
    evaluate,
    explain,
    fork,
    grade,
    import_traces,
    load_tasks,
)
from tracegrade.testing import MockServer

REFUND = Task("refund", prompt="Refund A1.", expect={"/orders/A1/refunded": 25})


@pytest.fixture(scope="module")
def url():
    with serving("http_api") as address:
        yield address


def load(server, state=None):
    server.request("PUT", "/admin/state", json=state)


def dump(server):
    return server.request("GET", "/admin/state")


def desk(url, tasks=(REFUND,), **options):
    options = {"reset": load, "read_state": dump, "tool_options": {"issue_refund": {"kind": "write"}}} | options
    return Suite("refunds", OpenAPIEnvironment(EXAMPLES / "http_api/openapi.yaml", base_url=url, **options), tasks)


def attempts_of(suite, out, trials=2):
    return list(evaluate(suite, agent=scripted(refund()), trials=trials, out=out).attempts())


def test_a_backend_not_declared_safe_gives_the_same_grades_and_is_touched_only_by_attempts(url, out, tmp_path):
    tasks, resets = load_tasks(EXAMPLES / "refunds.yaml"), []
    with MockServer(complete) as model:
        suite = desk(url, tasks, reset=lambda server: resets.append(load(server)))
        run = evaluate(suite, model=Model("openai/scripted", base_url=model.url), trials=2, out=out)
    assert_same_grades(run)
    assert len(resets) == 1 + 2 * len(tasks)

    untouchable = desk(url, tasks)
    untouchable.environment._connect = untouchable.environment._first_state = lambda: pytest.fail("it was touched")
    audited = audit(untouchable)
    assert (audited["findings"], audited["idle_floor"]["value"]) == ([], None)
    assert "neither reset nor called" in audited["skipped"][0]["reason"]
    assert_same_grades(grade(run, untouchable))
    assert {each["failure"] for each in explain(run, suite=untouchable)["attempts"]} == {"not_replayable"}
    with pytest.raises(InputError, match="replay"):
        fork(run, "two-orders", at=2, agent=scripted(), suite=untouchable, out=tmp_path / "fork.db")
    with pytest.raises(InputError, match="not declared safe"):
        import_traces([tmp_path / "traces.json"], tmp_path / "import.db", suite=untouchable)


def test_tasks_need_expect_unless_it_is_replayable(url, out):
    task = Task("t", prompt="Refund A1.", reference=[call("issue_refund", order_id="A1", amount=25)])
    with pytest.raises(InputError, match="add expect"):
        attempts_of(desk(url, [task]), out)


def test_a_reset_that_does_not_restore_the_state_names_the_path(url, out):
    asyncio.run(desk(url).environment.start_state(None))
    first, second = attempts_of(desk(url, reset=lambda server: None), out)
    assert (first.status, second.status) == ("passed", "errored")
    assert "reset did not restore the start state: /orders/A1/refunded is 25, not 0" in second.trace.error


def test_a_tasks_own_state_needs_a_reset_that_takes_it(url, out):
    tasks = [Task("part", prompt="Go.", state={"/orders/A1/refunded": 5}, expect={"/orders/A1/refunded": 30}), REFUND]
    with pytest.raises(InputError, match=r"def reset\(server, state\)"):
        attempts_of(desk(url, tasks, reset=lambda server: load(server)), out)
    assert [each.status for each in attempts_of(desk(url, tasks), out)] == ["passed"] * 4


def on_reading(number, instead):
    """The readings are: the start state, and then in each attempt after the reset, after the call and at the end."""
    readings = []

    def read_state(server):
        readings.append(None)
        return instead(server) if len(readings) == number else dump(server)

    return read_state


@pytest.mark.parametrize(
    ("number", "instead", "message"),
    [
        (2, lambda server: 1 / 0, "read_state failed: ZeroDivisionError: division by zero (test_remote_hooks.py:"),
        (3, lambda server: server.request("GET", "/nowhere"), "read_state failed: ToolError: HTTP 404"),
        (3, lambda server: None, "must return a dict or a list, not NoneType"),
        (3, lambda server: {"at": object()}, "cannot be recorded"),
        (4, lambda server: dump(server) | {"mail": 1}, "the state changed after the last call: /mail is 1"),
    ],
)
def test_a_hook_that_goes_wrong_errors_its_attempt_alone(url, out, number, instead, message):
    first, second = attempts_of(desk(url, read_state=on_reading(number, instead)), out)
    assert (first.status, second.status) == ("errored", "passed")
    assert message in first.trace.error


def test_a_hook_that_wakes_after_its_time_out_cannot_reach_the_server(url, out):
    wake, woke, refusals = threading.Event(), threading.Event(), []

    def hang(server):
        wake.wait()
        try:
            load(server)
        except Exception as error:
            refusals.append(str(error))
        woke.set()

    first, second = attempts_of(desk(url, read_state=on_reading(2, hang), timeout=2), out)
    wake.set()
    woke.wait()
    assert "read_state did not finish within 2 seconds" in first.trace.error
    assert (second.status, refusals) == ("passed", ["the hook that was given this server has ended"])


def test_an_api_that_is_not_there_is_bad_input_even_if_the_hooks_never_ask_it(out):
    with serving("http_api") as stopped:
        suite = desk(stopped, reset=lambda server: None, read_state=lambda server: {})
    with pytest.raises(InputError, match=f"the API at {stopped} cannot be reached"):
        attempts_of(suite, out)
    assert not out.exists()


def test_a_write_that_shows_only_after_its_reply_is_not_missed(url, out):
    seen = {}

    def lagging(server):
        state = dump(server)
        start = seen.setdefault("start", state)
        return state if state == start or time.monotonic() > seen.setdefault("due", time.monotonic() + 0.5) else start

    (attempt,) = attempts_of(
        desk(url, [Task("t", prompt="Refuse.", expect={"/orders/A1/refunded": 0})], read_state=lagging), out, 1
    )
    assert attempt.status == "errored"
    assert "the state changed after the last call: /orders/A1" in attempt.trace.error
