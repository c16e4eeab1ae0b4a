import asyncio
import datetime
import sys
import threading

import pytest
from environments.calling import make_call, session_in

from tracegrade.environments.execution import execute
from tracegrade.environments.memory import Environment
from tracegrade.errors import InfrastructureError, ToolError
from tracegrade.trace import Call, Change


def test_an_async_tool_changes_the_state():
    async def add(state, amount: int):
        await asyncio.sleep(0)
        state["n"] += amount
        return state

    made = make_call(session_in({"n": 1}), add, {"amount": 2})
    assert (made.result, made.changes) == ('{"n": 3}', [Change("replace", "/n", 1, 3)])


@pytest.mark.parametrize(
    ("error", "kind", "reply"),
    [
        (ToolError("No such order"), "tool_error", "Error: No such order"),
        (KeyError("A9"), "exception", "Error: KeyError: 'A9' (test_execution.py:"),
        (TimeoutError(), "exception", "Error: TimeoutError"),
        (SystemExit(1), "exception", "Error: SystemExit"),
    ],
)
def test_what_a_tool_raises_becomes_its_reply(error, kind, reply):
    def fail(state):
        state["n"] = 2
        raise error

    session = session_in({"n": 1})
    made = make_call(session, fail, timeout=60)
    changes = [] if kind == "tool_error" else [Change("replace", "/n", 1, 2)]  # only a refusal is undone
    assert (made.error, made.changes, session.state.get()) == (kind, changes, {"n": 1 + len(changes)})
    assert made.result.startswith(reply)


def test_an_infrastructure_error_is_not_a_reply():
    def fail(state):
        raise InfrastructureError("down")

    with pytest.raises(InfrastructureError):
        make_call(session_in({}), fail)


@pytest.mark.parametrize("size", [1, 1000])
def test_a_tool_that_wakes_after_its_time_out_changes_nothing_more(size):
    wake, done = threading.Event(), threading.Event()

    def hang(state):
        state["rows"].append("before")
        wake.wait()
        state["rows"].append("after")
        done.set()

    session = session_in({"rows": [0] * size})
    made = make_call(session, hang, timeout=0.3)
    wake.set()
    done.wait()
    assert (made.error, made.changes) == ("timeout", [Change("add", f"/rows/{size}", after="before")])
    assert make_call(session, lambda state: state["rows"][size:]).result == '["before"]'


def test_an_async_tool_that_times_out_keeps_what_it_wrote():
    async def hang(state):
        state["n"] = 2
        await asyncio.Event().wait()

    session = session_in({"n": 1})
    assert (make_call(session, hang, timeout=0.01).error, session.state.get()) == ("timeout", {"n": 2})


@pytest.mark.parametrize("crashes", [False, True])
def test_a_write_that_cannot_be_recorded_errors_the_attempt(crashes):
    with pytest.raises(InfrastructureError, match="/at is a complex"):
        make_call(session_in({}), lambda state: state.update(at=1j) or 1 / (not crashes))


def test_a_value_that_a_tool_keeps_cannot_change_the_state_later():
    kept, session = [1], session_in({})
    made = make_call(session, lambda state: state.update(rows=kept))
    kept.append(2)
    assert (session.state.get(), made.changes[0].after) == ({"rows": [1]}, [1])


def test_a_tool_cannot_change_the_recorded_arguments():
    made = make_call(session_in({}), lambda state, rows: rows.append(2), {"rows": [1]})
    assert made.arguments == {"rows": [1]}


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("ok", "ok"),
        (None, "null"),
        ({"b", "a"}, '["a", "b"]'),
        ({"é": datetime.date(2024, 1, 2)}, '{"é": "2024-01-02"}'),
    ],
)
def test_replies_are_text_or_json(value, text):
    assert make_call(session_in({}), lambda state: value).result == text


@pytest.mark.parametrize(
    ("made", "error"),
    [(Call("other", {}), "unknown_tool"), (Call("leave", {}, raw_arguments="{"), "invalid_arguments")],
)
def test_a_malformed_call_never_reaches_a_tool(made, error):
    environment = Environment()
    environment.tool(name="leave")(lambda state: sys.exit())
    asyncio.run(execute(session_in({}), environment.tools, made, None))
    assert made.error == error
