import pytest
from shop import LOOK, as_reference, make_shop, play, refund, refund_task

from tracegrade import (
    InputError,
    Task,
    absent,
    added,
    any_of,
    approx,
    at_most,
    call,
    check,
    never_call,
    regex,
    require_before,
    unordered,
)


def expecting(expect, **more):
    return Task("t", "Do it.", expect=expect, **more)


def cards(*names):
    return "set_cards", {"order_id": "A1", "cards": list(names)}


def ticket(queue, **more):
    return "open_ticket", {"queue": queue, **more}


@pytest.mark.parametrize("expect", [None, {"/orders/A1/refunded": 25}])
class TestWithAndWithoutExpect:
    def test_two_routes_to_one_state_both_pass(self, expect):
        assert play(refund_task(expect=expect), refund(25)).status == "passed"
        assert play(refund_task(expect=expect), LOOK, refund(10), refund(15)).status == "passed"

    def test_a_wrong_amount_fails_with_expected_against_actual(self, expect):
        played = play(refund_task(expect=expect), refund(100))
        assert played.reason == "/orders/A1/refunded is 100, expected 25"
        assert (played.shown["checks"][0]["expected"], played.shown["checks"][0]["actual"]) == (25, 100)

    def test_a_second_order_refunded_fails(self, expect):
        played = play(refund_task(expect=expect), refund(), refund(40, "A2"))
        assert played.reason == "/orders/A2/refunded changed from 0 to 40.0, which nothing asked for"

    def test_an_ignored_path_may_change(self, expect):
        log = ("write_log", {"line": "x"})
        assert play(refund_task(expect=expect), refund(), log).status == "failed"
        assert play(refund_task(expect=expect), refund(), log, ignore=["/log"]).status == "passed"

    def test_a_change_that_is_undone_is_none(self, expect):
        assert play(refund_task(expect=expect), refund(5, "A2"), refund(-5, "A2"), refund()).status == "passed"

    def test_rounding_noise_is_no_difference(self, expect):
        assert 0.1 + 16.1 + 8.8 != 25
        assert play(refund_task(expect=expect), refund(0.1), refund(16.1), refund(8.8)).status == "passed"
        assert play(refund_task(expect=expect), refund(24.99)).status == "failed"


def test_a_change_that_the_reference_makes_too_is_allowed_but_not_required():
    log = ("write_log", {"line": "refunded"})
    task = refund_task(reference=as_reference(refund(), log), expect={"/orders/A1/refunded": 25})
    assert play(task, refund(), log).status == "passed"
    assert play(task, refund()).status == "passed"
    assert play(task, refund(), ("write_log", {"line": "other"})).status == "failed"
    assert play(task, refund(), log, log).status == "failed"


@pytest.mark.parametrize(
    "goal", [{"reference": as_reference(cards("x", "y"))}, {"expect": {"/orders/A1/cards": ["x", "y"]}}]
)
def test_order_counts_unless_the_list_is_declared_unordered(goal):
    task = Task("t", "Set the cards.", **goal)
    assert "only the order differs" in play(task, cards("y", "x")).reason
    assert play(task, cards("y", "x"), unordered=["/orders/*/cards"]).status == "passed"
    assert play(task, cards("x", "x", "y"), unordered=["/orders/*/cards"]).status == "failed"


def test_both_spellings_of_a_number_give_the_same_state():
    changes = [play(refund_task(), refund(amount)).calls[0]["changes"] for amount in (25, 25.0)]
    assert repr(changes[0]) == repr(changes[1])


@pytest.mark.parametrize(
    ("expected", "passes"),
    [(1, False), (True, True), ("true", False), (any_of(0, True), True), (absent(), False)],
)
def test_true_is_not_one(expected, passes):
    played = play(expecting({"/tickets/*/urgent": expected}), ticket("billing", urgent=True))
    assert (played.status == "passed") is passes


def test_an_extra_look_up_and_reworded_free_text_pass():
    note = {"order_id": "A1", "text": "Refunded in full"}
    task = refund_task(reference=as_reference(refund(), ("add_note", note)))
    played = play(task, ("get_order", {"order_id": "A2"}), refund(), ("add_note", {**note, "text": "Money is back"}))
    assert (played.status, played.verdicts) == ("passed", ["valid", "useful", "useful"])
    assert play(task, refund()).status == "failed"


@pytest.mark.parametrize(
    ("expect", "step"),
    [
        ({"/orders/A1/refunded": approx(25, 0.5)}, refund(24.6)),
        ({"/orders/A1/address": regex("(?i)pine")}, ("set_address", {"order_id": "A1", "address": "3 Pine Rd"})),
        ({"/orders/A1/cards": unordered(["a", "b"])}, cards("b", "a")),
        ({"/orders/*/refunded": any_of(0, 25), "/orders/A1/refunded": 25, "/orders/A3": absent()}, refund()),
    ],
)
def test_matchers_pass_the_work_and_fail_idleness(expect, step):
    assert play(expecting(expect), step).status == "passed"
    assert play(expecting(expect)).status == "failed"


def test_a_wildcard_that_finds_nothing_fails():
    assert play(expecting({"/tickets/*/queue": "billing"})).status == "failed"


@pytest.mark.parametrize("pointer", ["/tickets", "/tickets/*"])
def test_added_matches_new_rows_whatever_their_ids(pointer):
    task = expecting({pointer: added({"queue": "billing"})})
    assert play(task, ticket("billing")).status == "passed"
    assert "gained 0 rows" in play(task).reason
    assert "gained 2 rows" in play(task, ticket("billing"), ticket("billing")).reason
    assert '"sales"' in play(task, ticket("sales")).reason
    assert "nothing asked for" in play(task, ticket("billing"), ticket("sales")).reason


def test_added_in_a_list_and_with_several_kinds_of_row():
    task = expecting({"/log": [added({"line": regex("a|b")}), added({"line": "a"})]})
    lines = [("write_log", {"line": line}) for line in "abb"]
    assert play(task, *lines[:2]).status == "passed"
    assert play(task, *lines[1:]).status == "failed"
    assert play(task, *lines).status == "failed"


def test_rows_that_were_there_do_not_count_as_added():
    task = expecting({"/tickets": added({"queue": "billing"})}, state={"/tickets/old": {"queue": "billing"}})
    assert play(task).status == "failed"
    assert play(task, ticket("billing")).status == "passed"


def test_a_python_check_covers_only_the_paths_it_names():
    @check(covers=["/orders/A1"])
    def fully_refunded(state, before):
        assert state["orders"]["A1"]["refunded"] == before["orders"]["A1"]["total"], "not the full amount"
        return True

    task = Task("t", "Refund A1.", checks=[fully_refunded], state={"orders": {"A1": {"total": 30}}})
    assert play(task, refund(30)).status == "passed"
    assert play(task, refund(25)).reason.startswith("check fully_refunded failed: not the full amount")
    assert "nothing asked for" in play(task, refund(30), refund(1, "A2")).reason


@pytest.mark.parametrize("broken", [lambda state: 1 / 0, lambda state: None])
def test_a_check_that_gives_no_answer_errors_the_attempt(broken):
    assert play(Task("t", "Go.", checks=[broken])).status == "errored"


def test_what_was_said():
    task = refund_task(says=[25, any_of("refunded", "paid back")], never_says="password")
    assert play(task, refund(), says="I Refunded $25.00.").status == "passed"
    assert play(task, refund(), says="I refunded $125.").reason == "the agent never said 25"
    assert "must not" in play(task, refund(), says="Refunded 25. Your password is x.").reason


def test_the_greeting_is_not_the_agents_word():
    assert play(refund_task(says="help"), refund(), greeting="How can I help?").status == "failed"


@pytest.mark.parametrize(
    ("rule", "steps"),
    [
        (lambda **how: require_before("get_order", "issue_refund", **how), [refund()]),
        (
            lambda **how: never_call(call("get_order", order_id="A2"), **how),
            [("get_order", {"order_id": "A2"}), refund()],
        ),
        (lambda **how: at_most("issue_refund", 1, **how), [refund(20), refund(5)]),
    ],
)
def test_rules_mark_steps_and_fail_the_outcome_only_when_gating(rule, steps):
    marked = play(refund_task(rules=[rule()]), *steps)
    assert (marked.status, marked.verdicts.count("policy")) == ("passed", 1)
    assert "broke the rule" in play(refund_task(rules=[rule(gating=True)]), *steps).reason
    assert play(refund_task(rules=[rule(gating=True)]), LOOK, refund()).status == "passed"


def test_where_no_tool_is_called_for_an_empty_reply_or_a_broken_call_fails():
    task = Task("t", "Hello!", reference=[])
    assert play(task, says="Hello.").status == "passed"
    assert "empty reply" in play(task, says=" ").reason
    assert "malformed" in play(task, ("get_order", '{"order_id": '), says="Hello.").reason


def test_a_rubric_without_a_judge_is_listed_as_unchecked():
    played = play(refund_task(rubric=["The agent apologises."]), refund())
    assert (played.status, played.shown["unchecked"]) == ("unscored", ["The agent apologises."])
    assert played.summary["success_rate"]["at_worst"] == 0


def test_a_reference_that_meets_an_error_is_refused_unless_marked():
    missing = call("get_order", order_id="A9")
    with pytest.raises(InputError, match=r"test_outcome.py:\d+: task 't': reference call 1, get_order, meets an error"):
        play(Task("t", "Look up A9.", reference=[missing]))
    assert play(Task("t", "Look up A9.", reference=[missing.expecting_error()])).status == "passed"


def test_a_reference_that_returns_an_error_as_a_value_is_refused():
    shop = make_shop()
    shop.tool(name="soft")(lambda state: {"error": "not found"})
    with pytest.raises(InputError, match="meets an error"):
        play(Task("t", "Go.", reference=[call("soft")]), shop=shop)


def test_the_reference_never_runs_where_replay_is_not_safe():
    shop, sent = make_shop(replayable=False), []
    shop.tool(name="send_mail")(lambda state: sent.append(1))
    task = refund_task(reference=[call("send_mail"), *as_reference(refund())], expect={"/orders/A1/refunded": 25})
    assert (play(task, refund(), shop=shop).status, sent) == ("passed", [])
