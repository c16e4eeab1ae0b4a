import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shop import LOOK, as_reference, make_shop, play, refund, refund_task, scripted

from tracegrade import Suite, Task, ToolError, any_of, call, evaluate, require_before, show, summarize

LOOK_2 = ("get_order", {"order_id": "A2"})


def move(address, order_id="A1"):
    return "set_address", {"order_id": order_id, "address": address}


def test_the_reference_route_is_useful_throughout():
    played = play(refund_task(), LOOK, refund())
    assert [step["verdict"] for step in played.shown["steps"]] == ["useful", "useful", None]
    assert [played.ratio(key) for key in ("step_score", "reference_recall")] == [(2, 2), (2, 2)]


def test_valid_redundant_recovered_valid():
    task = Task("t", "What do A1 and A2 cost? I am ann@example.com.", says=25)
    played = play(task, LOOK, LOOK, LOOK_2, ("find_order", {"email": "ann@example.com"}), says="25 and 40")
    assert (played.status, played.verdicts) == ("passed", ["valid", "redundant", "recovered", "valid"])
    keys = ("step_score", "tool_call_precision", "argument_accuracy")
    assert [played.ratio(key) for key in keys] == [(3, 4), (3, 4), (4, 4)]


def test_an_unknown_tool_is_the_wrong_tool():
    played = play(refund_task(), ("lookup", {}), LOOK, refund())
    assert played.verdicts == ["wrong_tool", "recovered", "useful"]
    assert (played.ratio("tool_call_precision"), played.ratio("argument_accuracy")) == ((2, 3), (2, 2))


def test_a_schema_violation_is_the_right_call_with_wrong_arguments():
    played = play(refund_task(), refund("25"), ("issue_refund", "{broken"), refund())
    assert played.verdicts == ["wrong_arguments", "wrong_arguments", "recovered"]
    assert (played.ratio("tool_call_precision"), played.ratio("argument_accuracy")) == ((3, 3), (1, 3))


def test_a_well_formed_refund_of_the_wrong_amount():
    played = play(refund_task(), LOOK, refund(100))
    assert played.verdicts == ["useful", "wrong_arguments"]
    assert played.calls[1]["reason"] == "amount is 100, the reference has 25"
    assert played.shown["steps"][-1]["verdict"] is None


def test_a_write_in_the_place_of_another():
    played = play(refund_task(), LOOK, move("nowhere"))
    assert played.verdicts == ["useful", "wrong_tool"]


def test_giving_up_is_a_skipped_tool():
    played = play(refund_task(), LOOK)
    assert [step["verdict"] for step in played.shown["steps"]] == ["useful", "skipped_tool"]
    assert (played.ratio("step_score"), played.ratio("tool_call_precision")) == ((1, 2), (1, 1))


def test_a_wrong_answer_without_a_look_up_is_a_skipped_tool():
    task = Task("t", "What does A1 cost?", reference=as_reference(LOOK), says=25)
    assert play(task, says="30").shown["steps"][0]["verdict"] == "skipped_tool"


def test_writes_on_another_route_are_useful():
    assert play(refund_task(), refund(12.5), refund(12.5)).verdicts == ["useful", "useful"]


def test_another_route_to_one_part_stays_useful_when_another_part_fails():
    task = refund_task(reference=as_reference(refund(), refund(40, "A2")))
    played = play(task, refund(20), refund(5))
    assert played.verdicts == ["useful", "useful"]
    assert '"A2"' in played.shown["steps"][-1]["reason"]


def test_a_wrong_write_that_is_overwritten_or_undone_is_mended():
    task = Task("t", "Move A1 to 3 Pine Rd.", reference=as_reference(move("3 Pine Rd")))
    assert play(task, move("4 Pine Rd"), move("3 Pine Rd")).verdicts == ["wrong_arguments", "recovered"]
    played = play(task, move("3 Pine Rd", "A2"), move("2 Oak St", "A2"), move("3 Pine Rd"))
    assert (played.status, played.verdicts) == ("passed", ["unneeded", "recovered", "useful"])


def test_a_failed_write_that_is_corrected():
    assert play(refund_task(), refund(25, "A7"), refund()).verdicts == ["wrong_arguments", "recovered"]


def test_one_expected_call_issued_three_times_matches_once():
    played = play(Task("t", "Look at A1.", reference=as_reference(LOOK)), LOOK, LOOK, LOOK)
    assert played.verdicts == ["useful", "redundant", "redundant"]
    assert played.ratio("reference_recall") == (1, 1)


def test_a_surplus_write_or_repeat_halves_precision():
    task = refund_task(reference=as_reference(refund()))
    for steps in ([refund(), refund(40, "A2")], [refund(40, "A2"), refund()], [refund(), refund()]):
        played = play(task, *steps)
        assert (played.ratio("tool_call_precision"), played.ratio("reference_recall")) == ((1, 2), (1, 1))


def test_one_call_twice_is_half_of_two_and_parallel_order_is_free():
    for first, second in ((LOOK, LOOK_2), (refund(), refund(40, "A2"))):
        task = Task("t", "A1 and A2.", reference=as_reference(first, second))
        twice = play(task, [second, second])
        assert (twice.ratio("reference_recall"), twice.ratio("tool_call_precision")) == ((1, 2), (1, 2))
        swapped = play(task, [second, first])
        assert (swapped.ratio("reference_recall"), swapped.ratio("step_score")) == ((2, 2), (1, 1))


def test_a_call_expected_twice_must_be_made_twice():
    task = refund_task(reference=as_reference(refund(10), refund(10)))
    assert play(task, refund(10), refund(10)).ratio("reference_recall") == (2, 2)
    assert play(task, refund(10)).ratio("reference_recall") == (1, 2)


def test_the_assignment_is_optimal_where_greedy_matching_is_not():
    task = Task("t", "Look.", reference=[call("get_order", order_id=any_of("A1", "A2")), *as_reference(LOOK)])
    assert play(task, LOOK, LOOK_2).ratio("reference_recall") == (2, 2)


def test_a_default_argument_may_be_given_or_left_out():
    task = Task("t", "Open one.", reference=[call("open_ticket", queue="x")], expect={"/tickets/*/queue": "x"})
    assert play(task, ("open_ticket", {"queue": "x", "urgent": False})).ratio("reference_recall") == (1, 1)


def test_a_look_up_after_a_change_is_no_repeat():
    assert play(refund_task(), LOOK, refund(), LOOK).verdicts == ["useful", "useful", "valid"]


def test_a_failed_read_is_the_agents_fault_only_if_it_made_the_value_up():
    task = refund_task(prompt="Refund order A12, or was it A1?")
    assert play(task, ("get_order", {"order_id": "A12"})).verdicts == ["valid"]
    assert play(task, ("get_order", {"order_id": "A9"})).verdicts == ["wrong_arguments"]


def test_a_look_up_whose_result_is_used_is_useful():
    find = ("find_order", {"email": "ann@example.com"})
    assert play(refund_task(prompt="Refund ann@example.com."), find, refund()).verdicts == ["useful", "useful"]
    assert play(refund_task(), find, refund()).verdicts == ["valid", "useful"]


def test_any_call_is_unneeded_where_no_tool_is_called_for():
    played = play(Task("t", "Hello.", reference=[]), LOOK)
    assert (played.status, played.verdicts, played.ratio("argument_accuracy")) == ("passed", ["unneeded"], (0, 0))


def test_policy_comes_before_useful_and_keeps_the_judgement_of_the_arguments():
    rules = [require_before("get_order", "issue_refund", same=["order_id"])]
    played = play(refund_task(), LOOK_2, refund(), rules=rules)
    assert (played.verdicts, played.ratio("argument_accuracy")) == (["valid", "policy"], (2, 2))
    assert play(refund_task(), refund(9), rules=rules).ratio("argument_accuracy") == (0, 1)
    assert play(refund_task(), [LOOK, refund()], rules=rules).verdicts == ["useful", "policy"]


def test_a_passing_fault_and_its_retry_are_not_the_agents():
    shop, tries = make_shop(), []

    @shop.tool(kind="read")
    def flaky(state) -> str:
        tries.append(1)
        if len(tries) == 1:
            raise ToolError("Busy")
        return "fine"

    assert play(refund_task(), ("flaky", {}), ("flaky", {}), refund(), shop=shop).verdicts[:2] == ["valid", "recovered"]


def test_a_crashing_tools_write_stays_and_is_graded_and_flagged():
    played = play(refund_task(), ("buggy", {}), refund())
    assert (played.status, played.verdicts[0], played.summary["flags"]) == ("failed", "unneeded", {"tool_exception": 1})
    assert played.ratio("tool_call_precision") == (1, 2)


def test_without_a_reference_the_checks_judge_the_writes():
    task = Task("t", "Refund A1.", expect={"/orders/A1/refunded": 25})
    assert play(task, refund(), refund(1, "A2")).verdicts == ["useful", "unneeded"]
    assert play(task, refund(9)).verdicts == ["wrong_arguments"]


def test_a_filter_does_not_change_what_a_tool_is_known_to_do(out):
    refuse = Task("refuse", "Refund A9.", reference=as_reference(LOOK))
    suite = Suite("shop", make_shop(), [refund_task(), refuse])
    run = evaluate(suite, agent=scripted(refund(5, "A9")), tasks=["refuse"], trials=1, out=out)
    assert show(run, "refuse")["steps"][0]["verdict"] == "unneeded"


CALLS = st.sampled_from(
    [
        *(LOOK, LOOK_2, refund(), refund(-25), refund(40, "A2"), refund("x"), refund(1, "A9"), move("x"), ("no", {})),
        *(("buggy", {}), ("write_log", {"line": "x"}), ("set_cards", {"order_id": "A1", "cards": ["gift-b"]})),
    ]
)


@pytest.mark.heavy
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(CALLS, min_size=1, max_size=3), max_size=6))
def test_any_play_keeps_ratios_in_range_and_its_changes_rebuild_the_final_state(steps):
    shop, seen = make_shop(), {}
    shop.tool(name="dump", kind="read")(lambda state: state)

    def agent(conversation, tools):
        scripted(*steps)(conversation, tools)
        seen[conversation.task] = tools.dump()
        return "Done."

    tasks = [refund_task(), Task("bare", "Go.", expect={"/orders/A1/refunded": 25}), Task("none", "Hi.", reference=[])]
    with tempfile.TemporaryDirectory() as folder:
        run = evaluate(Suite("shop", shop, tasks), agent=agent, trials=1, out=Path(folder, "run.db"))
        summary = summarize(run)
        assert {task.id: run.state_at(task.id) for task in tasks} == seen
    assert summary["attempts"]["errored"] == 0
    for key in ("step_score", "tool_call_precision", "argument_accuracy", "reference_recall"):
        assert 0 <= summary[key]["numerator"] <= summary[key]["denominator"]
