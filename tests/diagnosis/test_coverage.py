"""The audit's coverage: what no task reaches."""

import pytest
from command import json_from, tracegrade

from tracegrade import evaluate, load_suite

SHOP = '''\
from tracegrade import Environment, Suite, Task, ToolError, call

shop = Environment(state={"orders": {"A1": {"due": 25}, "B2": {"due": 0}}, "notes": [], "prices": {}})

def find(state, order):
    if order not in state["orders"]:
        raise ToolError(f"There is no order {order}.")
    return state["orders"][order]

@shop.tool
def get_order(state, order: str) -> dict:
    """Look up an order."""
    return find(state, order)

@shop.tool
def refund(state, order: str, amount: int) -> str:
    """Refund an order."""
    if amount > find(state, order)["due"]:
        raise ValueError("only %d is due" % state["orders"][order]["due"])
    state["orders"][order]["due"] -= amount
    return "ok"

@shop.tool
def add_note(state, order: str, text: str) -> str:
    """Leave a note."""
    state["notes"].append([order, text])
    return "ok"

suite = Suite("shop", shop, [
    Task("full", "Refund A1.", reference=[call("get_order", order="A1"), call("refund", order="A1", amount=25)]),
    Task("lost", "Where is Z9?", reference=[call("get_order", order="Z9").expecting_error()], says="no order"),
])
'''


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    return tmp_path


def test_unreached_tools_errors_and_tables_are_listed_and_fail_nothing(folder):
    found = json_from("audit", "shop.py", cwd=folder)["coverage"]
    assert found["unreached_tools"] == [{"tool": "add_note", "traffic": 0}]
    assert found["unreached_tables"] == [{"table": "notes", "tools": ["add_note"]}]
    errors = [(each["tool"], each["error"], each["found_in"][0]) for each in found["unreached_errors"]]
    assert errors == [("refund", "There is no order ….", "code"), ("refund", "only … is due", "probes")]
    assert [found[each]["value"] for each in ("tools", "errors", "tables")] == [2 / 3, 1 / 3, 1 / 2]


def test_traffic_that_no_task_has_is_listed_by_how_often(folder):
    def agent(conversation, tools):
        if conversation.trial in (0, 1):
            tools.get_order(order="A1")
        tools.refund(order="A1", amount=1)
        if conversation.trial == 1:
            tools.get_order(order="A1")  # one more look-up is no new path
        if conversation.trial == 2:
            tools.add_note(order="A1", text="hello")
        return "Done."

    evaluate(load_suite(folder / "shop.py"), agent=agent, tasks=["full"], trials=5, out=folder / "live.db")
    found = json_from("audit", "shop.py", "--traffic", "live.db", cwd=folder)["coverage"]
    sequences = [(each["calls"], each["conversations"]) for each in found["traffic"]["sequences"]]
    assert sequences == [(["refund"], 2), (["refund", "add_note"], 1)]
    assert (found["traffic"]["covered"]["value"], found["unreached_tools"][0]["traffic"]) == (2 / 5, 1)
    assert "refund -> add_note" in tracegrade("audit", "shop.py", "--traffic", "live.db", cwd=folder).stdout
    assert "shop.py" in tracegrade("audit", "shop.py", "--traffic", "shop.py", cwd=folder, code=2).stderr
