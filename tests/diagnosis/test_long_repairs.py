"""Repairs of long attempts, and of goals that a task's own check reads turn by turn."""

import pytest
from shop import LOOK, as_reference, make_shop, refund, refund_task, scripted

from tracegrade import Suite, Task, evaluate, explain


def explained(out, task, agent):
    suite = Suite("shop", make_shop(), [task])
    (found,) = explain(evaluate(suite, agent=agent, trials=1, out=out), suite=suite)["attempts"]
    return found


@pytest.mark.parametrize("stray", [lambda n: ("write_log", {"line": f"try {n}"}), lambda n: refund(n + 1, "A2")])
def test_many_stray_writes_are_dropped_in_few_replays(out, stray):
    found = explained(out, refund_task(), scripted(LOOK, *map(stray, range(12)), refund()))
    assert [(edit["kind"], edit["step"]) for edit in found["edits"]] == [("drop", step) for step in range(2, 14)]
    assert found["replays"] < 40 and not found["exhaustive"]
    assert "budget" not in found["explanation"]


def test_a_long_route_of_the_agents_own_needs_only_its_mistake_fixed(out):
    found = explained(out, refund_task(), scripted(LOOK, *[refund(2.5)] * 11))
    assert len(found["edits"]) == 1 and found["exhaustive"]


def test_writes_that_undo_each_other_are_left_alone(out):
    found = explained(out, refund_task(), scripted(LOOK, *[refund(1, "A2"), refund(-1, "A2")] * 5, refund(20)))
    assert [(edit["kind"], edit["step"]) for edit in found["edits"]] == [("change_arguments", 12)]


def looked_and_then_refunded(state, trace):
    return [(step.turn, call.tool) for step in trace.steps for call in step.calls] == [
        (1, "get_order"),
        (2, "issue_refund"),
    ]


@pytest.mark.parametrize(
    ("turns", "repair"),
    [
        ([[LOOK, refund()], [], []], [("move", "issue_refund", 2)]),
        ([[], [refund()], []], [("insert", "get_order", 1)]),
        ([[], [], [refund()]], [("insert", "get_order", 1), ("move", "issue_refund", 2)]),
    ],
)
def test_a_check_on_the_trace_is_met_by_a_call_in_another_turn(out, turns, repair):
    def agent(conversation, tools):
        for call in turns[sum(each["role"] == "user" for each in conversation.messages) - 1]:
            tools.call(*call)
        return "Done."

    reference = as_reference(LOOK, refund())
    task = Task("t", "Refund A1.", replies=["Yes.", "Bye."], reference=reference, checks=[looked_and_then_refunded])
    assert [(edit["kind"], edit["tool"], edit["turn"]) for edit in explained(out, task, agent)["edits"]] == repair
