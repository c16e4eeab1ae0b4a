"""The kinds of mistake, the evidence in an explanation, and the debugging queue."""

import itertools
import json

import pytest
from command import tracegrade
from shop import LOOK, as_reference, make_shop, refund, refund_task, scripted

from tracegrade import Call, Environment, InputError, Suite, Task, evaluate, explain, import_traces, open_run
from tracegrade.api.view import save_label
from tracegrade.diagnosis.explain.attempt import set_causes
from tracegrade.diagnosis.explain.kinds import kind_of_arguments
from tracegrade.diagnosis.explain.root.finding import share_by_party
from tracegrade.runner.labelling import LabelRequest

VARIANTS = {
    "K1": {"options": {"size": "full", "backlight": "white"}, "price": 80},
    "K2": {"options": {"size": "full", "backlight": "none"}, "price": 70},
}
BROWSE = ("get_product", {"product_id": "P1"})
ASKS = "Hello, I am Ann. I would like a keyboard without a backlight. Thank you."


def store():
    products = {"P1": {"name": "Keyboard", "variants": VARIANTS}}
    shop = Environment({"products": products, "cart": [], "bill": {"total": "30.00", "shipping": "4.50"}, "paid": 0})
    shop.tool(name="get_product")(lambda state, product_id: state["products"][product_id])
    shop.tool(name="get_bill")(lambda state: state["bill"])
    shop.tool(name="buy")(lambda state, item_ids: state["cart"].extend(item_ids))
    shop.tool(name="pay_back")(lambda state, amount: state.update(paid=amount))
    return shop


def buy(*items):
    return "buy", {"item_ids": list(items)}


@pytest.fixture
def explained(tmp_path):
    numbers = itertools.count()

    def explained(task, *steps, shop=None, says="Done.", policy="", **options):
        suite = Suite("shop", shop or make_shop(), [task], policy=policy)
        run = evaluate(suite, agent=scripted(*steps, says=says), trials=1, out=tmp_path / f"{next(numbers)}.db")
        return explain(run, suite=suite, **options)

    return explained


@pytest.mark.parametrize(
    ("name", "made", "needed", "kind"),
    [
        ("order_id", 7, 8, "wrong record"),
        ("flightNumber", "HAT1", "HAT2", "wrong record"),
        ("items", ["7706410293"], ["6342039236"], "wrong record"),
        ("number_of_bags", 1, 2, "wrong amount"),
        ("amount", "24.70", "29.70", "wrong amount"),
        ("payments", [{"card_id": "c", "amount": 5}], [{"card_id": "c", "amount": 6}], "wrong amount"),
        ("date", "2026-01-05", "2026-01-06", "wrong value"),
        ("zip", "10001", "10002", "wrong value"),
        ("urgent", True, False, "wrong value"),
        ("queue", "general", "logistics", "wrong value"),
    ],
)
def test_the_kind_of_a_wrong_argument(name, made, needed, kind):
    assert kind_of_arguments(Call("t", {name: made}), Call("t", {name: needed})) == kind


def test_the_chosen_record_stands_beside_the_needed_one_with_the_users_words(explained):
    task = Task("t", ASKS, reference=as_reference(BROWSE, buy("K2")))
    (attempt,) = explained(task, BROWSE, buy("K1"), shop=store())["attempts"]
    (mistake,) = attempt["mistakes"]
    assert (mistake["kind"], mistake["tool"], mistake["arguments"]) == ("wrong record", "buy", ["item_ids"])
    assert mistake["records"] == [
        {
            "argument": "item_ids",
            "chosen": {"id": "K1", "name": "Keyboard", "step": 1},
            "needed": {"id": "K2", "name": "Keyboard", "step": 1},
            "fields": [
                {"name": "options.backlight", "chosen": "white", "needed": "none"},
                {"name": "price", "chosen": 80, "needed": 70},
            ],
        }
    ]
    assert [each["text"] for each in mistake["quotes"]] == ["I would like a keyboard without a backlight."]
    assert (
        'It chose "K1" (Keyboard: backlight white, price 80); needed "K2" (Keyboard: backlight none, price 70). '
        "The user said in turn 1: “I would like a keyboard without a backlight.”"
    ) in attempt["explanation"]


def test_a_record_left_out_of_a_list_is_named_even_if_only_the_reference_read_it(explained):
    task = Task("t", ASKS, reference=as_reference(BROWSE, buy("K1", "K2")))
    assert 'It left out "K2" (Keyboard).' in explained(task, buy("K1"), shop=store())["attempts"][0]["explanation"]


def test_records_that_were_never_looked_up_come_from_the_state(explained):
    (attempt,) = explained(refund_task(), refund(25, "A2"))["attempts"]
    (record,) = attempt["mistakes"][0]["records"]
    assert record["needed"]["step"] is None and {"name": "total", "chosen": 40, "needed": 25} in record["fields"]


def test_a_record_that_was_read_as_prose_counts_as_looked_up(explained):
    shop = make_shop()
    shop.tool(name="list_orders")(lambda state: "Order A1 is for $25, and order A2 for $40.")
    (attempt,) = explained(refund_task(), ("list_orders", {}), refund(25, "A2"), shop=shop)["attempts"]
    assert 'It chose "A2" (total 40' in attempt["explanation"] and "not looked up" not in attempt["explanation"]


def test_records_are_read_from_a_reply_in_pythons_notation(explained):
    shop = store()
    shop.tool(name="search")(lambda state: str([{"id": "K1", "quiet": False}, {"id": "K2", "quiet": True}]))
    task = Task("t", ASKS, reference=as_reference(buy("K2")))
    (attempt,) = explained(task, ("search", {}), buy("K1"), shop=shop)["attempts"]
    assert 'It chose "K1" (quiet false); needed "K2" (quiet true).' in attempt["explanation"]


def test_an_amount_that_is_off_by_a_field_names_it(explained):
    task = Task("t", "Pay me back.", reference=as_reference(("pay_back", {"amount": 25.5})))
    (attempt,) = explained(task, ("get_bill", {}), ("pay_back", {"amount": 30}), shop=store())["attempts"]
    assert "The value 30 is the field total" in attempt["explanation"]
    assert "4.5 too much, as much as the field shipping" in attempt["explanation"]


def test_a_refusal_is_quoted_with_the_fields_that_the_policy_names(explained):
    says, policy = "Hello. I cannot refund A1, sorry. Anything else?", "Be kind.\n\nRefund no more than the total."
    (attempt,) = explained(refund_task(), LOOK, says=says, policy=policy)["attempts"]
    assert attempt["cause"] == "stopped early"
    assert 'That concerns "A1" (total 25)' in attempt["explanation"]
    assert "The agent said at step 2: “I cannot refund A1, sorry.”" in attempt["explanation"]


def test_a_failed_call_that_has_nothing_to_do_with_the_missing_one_is_not_blamed(explained):
    (attempt,) = explained(refund_task(), ("think", {"thought": "Hm."}))["attempts"]
    assert (attempt["cause"], attempt["mistakes"][0]["detail"]) == ("stopped early", "issue_refund never called")


@pytest.mark.parametrize(
    ("checks", "steps", "says", "causes"),
    [
        ({"says": 25}, [refund(30)], "I refunded 30.", ["wrong amount"]),
        ({"says": "$25.00"}, [refund(30)], "I refunded $30.00.", ["wrong amount"]),
        ({"never_says": 30}, [refund(30)], "I refunded 30.", ["wrong amount"]),
        ({"says": 25}, [LOOK], "I cannot.", ["stopped early"]),
        ({"says": 25}, [refund(30)], "Done.", ["wrong amount", "wrong statement"]),
        ({"says": "sorry"}, [refund(30)], "I refunded 30.", ["wrong amount", "wrong statement"]),
    ],
)
def test_a_statement_that_follows_from_a_wrong_call_is_no_second_cause(explained, checks, steps, says, causes):
    document = explained(refund_task(**checks), *steps, says=says)
    assert document["attempts"][0]["causes"] == causes
    assert document["queue"][0]["success_rate_if_mended"] == (len(causes) == 1)


def test_a_kind_gains_what_none_of_its_details_does_alone(explained):
    shop, needed = store(), [("pay_back", {"amount": 5}), buy("K1")]
    (group,) = explained(Task("t", ASKS, reference=as_reference(*needed)), shop=shop)["queue"]
    (detail,) = group["details"]
    assert (group["cause"], group["success_rate_if_mended"]) == ("stopped early", 1)
    assert (detail["tool"], detail["success_rate_if_mended"], detail["with_other_causes"]) == ("pay_back", 0, 1)


@pytest.mark.parametrize(("party", "cause"), [("user", "the user"), ("task", "the task"), ("agent", "stopped early")])
def test_the_party_of_the_root_decides_the_cause(explained, party, cause):
    (attempt,) = explained(refund_task(reference=as_reference(refund(), refund(40, "A2"))))["attempts"]
    attempt["root"]["party"] = party
    set_causes(attempt)
    assert (attempt["cause"], attempt["causes"]) == (cause, [cause])


def test_a_baseline_shows_the_changed_lines_only_where_it_passed(tmp_path):
    def run(name, policy, amounts, tasks=("a", "b")):
        suite = Suite("shop", make_shop(), [refund_task(each) for each in tasks], policy=policy)
        agent = lambda talk, tools: scripted(refund(amounts[talk.task]))(talk, tools)  # noqa: E731
        return evaluate(suite, agent=agent, trials=1, out=tmp_path / name), suite

    before, _ = run("before.db", "Be kind. Refund the total. Sign off.", {"a": 25, "b": 1})
    after, suite = run("after.db", "Be kind. Refund something. Sign off.", {"a": 1, "b": 1})
    first, second = explain(after, suite=suite, baseline=before)["attempts"]
    (change,) = first["prompt_changes"]
    assert (change["removed"], change["added"]) == (["Refund the total."], ["Refund something."])
    assert "prompt went from “Refund the total.” to “Refund something.”" in first["explanation"]
    assert second["prompt_changes"] is None
    with pytest.raises(InputError, match="No task is the same"):
        explain(after, suite=suite, baseline=run("other.db", "", {"c": 25}, ["c"])[0])


def test_an_import_with_no_suite_gets_a_queue_from_its_step_verdicts(tmp_path):
    def chat(*replies):
        messages = [{"role": "user", "content": "Refund A1."}]
        for number, (tool, reply) in enumerate(replies):
            call = {"id": str(number), "type": "function", "function": {"name": tool, "arguments": '{"id": "A1"}'}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": str(number), "content": reply})
        return json.dumps({"messages": [*messages, {"role": "assistant", "content": "I have refunded it."}]})

    look, done, declined = ("get_order", "{}"), ("refund_order", "ok"), ("refund_order", "Error: declined")
    chats = [chat(look, done), chat(look, look, done), chat(look, look, declined), chat(declined)]
    (tmp_path / "chats.jsonl").write_text("\n".join(chats))
    document = explain(import_traces(tmp_path / "chats.jsonl", tmp_path / "run.db"))
    queue = [(each["cause"], each["count"], each["success_rate_if_mended"]) for each in document["queue"]]
    assert queue == [("wrong statement", 2, None), ("unrequested action", 1, None)]
    assert {(each["status"], each["failure"]) for each in document["attempts"]} == {("unscored", "steps")}
    printed = tracegrade("explain", "run.db", cwd=tmp_path).stdout
    assert "3 unscored with a step that failed" in printed and "repeated get_order" in printed


@pytest.mark.parametrize(("verdict", "cause"), [(None, "unexplained"), ("wrong_arguments", "wrong value")])
def test_a_step_label_gives_only_the_kind_of_fault_that_it_names(tmp_path, verdict, cause):
    calls = [{"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}} for name in ("pay", "buy")]
    messages = [{"role": "user", "content": "Buy it."}, {"role": "assistant", "tool_calls": calls}]
    messages += [{"role": "tool", "tool_call_id": each["id"], "content": "ok"} for each in calls]
    (log := tmp_path / "log.json").write_text(json.dumps({"task_id": "a", "passed": False, "messages": messages}))
    import_traces(log, out=(run := tmp_path / "run.db"))
    save_label(open_run(run), LabelRequest("a", 0, 1, False, verdict))
    result = explain(run)
    assert [(each["cause"], each["broke_at"]) for each in result["attempts"]] == [(cause, 1)]
    assert [each["party"] for each in result["by_party"]] == ["agent"] * bool(verdict)


def test_a_root_that_was_guessed_with_no_repair_is_not_counted_as_the_agents():
    guessed = {"cause": "unexplained", "root": {"party": "agent", "kind": "wrong record"}}
    assert share_by_party([guessed]) == []
