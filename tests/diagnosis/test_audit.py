"""Each kind of finding on a small suite, and its absence on a sound one."""

import datetime
import itertools
import random
import uuid
from typing import Literal

import pytest
from shop import LOOK, as_reference, make_shop, refund, refund_task

import tracegrade
from tracegrade import (
    Environment,
    InputError,
    Suite,
    Task,
    ToolContext,
    ToolError,
    added,
    any_of,
    approx,
    at_most,
    audit,
    call,
    check,
    never_call,
    require_before,
)

REFUNDED = "/orders/A1/refunded"


def audited(*tasks, shop=None, **options):
    return audit(Suite("shop", shop or make_shop(), tasks, **options))


def found(*tasks, **options):
    findings = audited(*tasks, **options)["findings"]
    by_kind = {finding["kind"]: finding for finding in findings}
    assert len(by_kind) == len(findings)
    return by_kind


def only(kind, *tasks, **options):
    findings = found(*tasks, **options)
    assert list(findings) == [kind]
    return findings[kind]


def test_a_sound_suite_has_no_findings_and_kills_every_mutant():
    result = audited(
        refund_task(says=25),
        refund_task("by-expect", expect={REFUNDED: 25}),
        Task("refuse", "Refund A1 twice.", reference=as_reference(LOOK), says="cannot"),
        Task("ask", "How long do refunds take?", reference=[], says=7),
        policy="Refunds take 7 days.",
    )
    assert result["findings"] == result["skipped"] == []
    # For each of two writes: dropped, doubled, another order, more and less.
    assert result["mutation_score"] == {"value": 1.0, "numerator": 10, "denominator": 10}
    assert result["idle_floor"] == {"value": 0.0, "numerator": 0, "denominator": 4}
    assert result["refusal_floor"] == {"value": 0.25, "numerator": 1, "denominator": 4}


@pytest.mark.parametrize(
    ("overrides", "case"),
    [
        ({"expect": {REFUNDED: 20}}, "is 25, expected 20"),
        ({"rules": [never_call("get_order", gating=True)]}, "never call get_order"),
        ({"checks": [lambda state: state["nothing"]]}, "crashed: KeyError"),
    ],
)
def test_a_reference_that_fails_is_found_and_gives_no_mutation_score(overrides, case):
    result = audited(refund_task(**overrides))
    [finding] = result["findings"]
    assert finding["kind"] == "reference_fails"
    assert case in finding["message"]
    assert result["mutation_score"] == {"value": None, "numerator": 0, "denominator": 0}


def test_a_check_on_the_agents_words_is_not_held_against_the_reference():
    result = audited(refund_task(checks=[lambda state, trace: "sorry" in trace.steps[-1].text]))
    assert result["findings"] == []
    assert "reads the trace" in result["skipped"][0]["reason"]


def test_a_check_that_crashes_on_a_wrong_state_is_found():
    def in_full(state):
        return 25 / state["orders"]["A1"]["refunded"] == 1

    task = refund_task(expect={}, checks=[tracegrade.check(covers=["/orders/A1/refunded"])(in_full)])
    assert "ZeroDivisionError" in only("check_crashes", task)["message"]
    assert audited(refund_task(checks=[in_full]))["findings"] == []  # the reference's goal fails those attempts


def test_an_error_in_the_reference_must_be_declared_and_a_declared_one_must_happen():
    shop = make_shop()

    @shop.tool
    def track(state) -> dict:
        return {"error": "no parcel"}

    def task(first):
        return refund_task(reference=[first, *as_reference(refund())])

    missing = call("get_order", order_id="A9")
    for first in (missing, call("track"), call("buggy"), call("get_order", order_id="A1").expecting_error()):
        assert only("reference_error", task(first), shop=shop)["known"] is False
    assert found(task(missing.expecting_error())) == {}


@pytest.mark.parametrize(
    ("task", "must_refuse"),
    [
        (Task("t", "Refund A1 twice.", reference=as_reference(LOOK)), True),
        (Task("t", "Refund A1 twice.", expect={REFUNDED: 0}, tags=["must-refuse"]), True),
        (Task("t", "Refund A1.", expect={REFUNDED: 0}), False),
        (Task("t", "Refund A1.", reference=as_reference(refund(0))), False),
    ],
)
def test_a_task_that_a_silent_agent_passes_is_a_fault(task, must_refuse):
    result = audited(task)
    [finding] = [each for each in result["findings"] if each["kind"] != "mutant_passes"]
    assert (finding["kind"], finding["must_refuse"]) == ("idle_passes", must_refuse)
    assert result["idle_floor"]["value"] == result["refusal_floor"]["value"] == 1


def test_refusing_everything_must_not_pass_a_task_whose_reference_writes():
    finding, dropped = audited(refund_task(ignore=["/orders"], says="sorry"))["findings"]
    assert (finding["kind"], dropped["kind"]) == ("idle_passes", "mutant_passes")
    assert (finding["silent"], finding["refusing"], finding["must_refuse"]) == (False, True, False)


def test_an_empty_check_does_not_load_and_a_rubric_alone_stops_no_idle_agent():
    with pytest.raises(InputError, match="no check"):
        Task("t", "Refund A1.", says=[], rubric=[])
    assert only("idle_passes", Task("t", "Refund A1.", rubric=["It is polite."]))["judge_could_fail"]


def test_a_loose_check_lets_mutants_pass():
    some = check(lambda state: any(order["refunded"] for order in state["orders"].values()), covers=["/orders"])
    rule = require_before("get_order", "issue_refund", same="order_id", gating=True)
    result = audited(refund_task(expect={}, checks=[some], rules=[rule]))
    [finding] = result["findings"]
    assert finding["kind"] == "mutant_passes"
    for case, part in zip(finding["cases"], ["doubled", '"A2" for "A1"', "26 for 25", "24 for 25"], strict=True):
        assert part in case
    assert result["mutation_score"] == {"value": 0.2, "numerator": 1, "denominator": 5}


@pytest.mark.parametrize("expected", [approx(25, tolerance=2), any_of(24, 25, 26)])
def test_a_change_that_the_task_allows_is_no_fault(expected):
    assert found(refund_task(expect={REFUNDED: expected})) == {}


def test_free_text_is_not_mutated():
    tasks = [Task(text, "Leave a note.", reference=[call("add_note", order_id="A1", text=text)]) for text in "ab"]
    assert audited(*tasks)["mutants"] == {"killed": 4, "survived": 0, "crashed": 0, "equivalent": 2}


def make_desk():
    desk = Environment({"tickets": {}, "rows": [{"id": "R1", "open": True}, {"id": "R2", "open": False}], "mode": ""})

    @desk.tool
    def open_ticket(state, queue: Literal["billing", "safety"]) -> str:
        ticket = f"T{len(state['tickets']) + 1}"
        state["tickets"][ticket] = {"queue": queue}
        return ticket

    @desk.tool
    def close_row(state, row: str) -> str:
        match = next(each for each in state["rows"] if each["id"] == row)
        if not match["open"]:
            raise ToolError("closed already")
        match["open"] = False
        return "ok"

    @desk.tool
    def set_mode(state, mode: str) -> str:
        state["mode"] = mode
        return "ok"

    return desk


def test_a_refused_repeat_is_equivalent_and_a_refused_wrong_record_is_judged():
    result = audited(Task("t", "Close R1.", reference=[call("close_row", row="R1")]), shop=make_desk())
    assert result["mutants"] == {"killed": 2, "survived": 0, "crashed": 0, "equivalent": 1}


def test_an_unchecked_enum_value_is_found():
    def task(fields):
        return Task(
            "t", "Open one.", reference=[call("open_ticket", queue="billing")], expect={"/tickets": added(fields)}
        )

    assert '"safety" for "billing"' in only("mutant_passes", task({}), shop=make_desk())["message"]
    assert found(task({"queue": any_of("billing", "safety")}), shop=make_desk()) == {}


def test_independent_writes_pass_in_any_order_unless_a_check_names_a_position():
    reference = [call("open_ticket", queue=queue) for queue in ("billing", "safety")]
    assert found(Task("t", "Open two.", reference=reference), shop=make_desk()) == {}
    logging = [call("write_log", line="a"), *as_reference(refund()), call("write_log", line="b")]
    assert found(refund_task(reference=logging)) == {}
    assert "variant_rejected" in found(refund_task(reference=logging, expect={"/log/0/line": "a"}))


def test_writes_that_depend_on_their_order_are_not_swapped():
    reference = [call("set_mode", mode="a"), call("set_mode", mode="b")]
    assert found(Task("t", "Switch twice.", reference=reference), shop=make_desk()) == {}


def test_an_extra_look_up_must_pass_unless_a_gating_rule_forbids_it():
    shop = make_shop()

    @shop.tool(kind="read")
    def peek(state) -> str:
        state["log"].append("peeked")
        return "ok"

    assert "an extra peek" in only("variant_rejected", refund_task(), shop=shop)["message"]
    assert found(refund_task(ignore=["/log"]), shop=shop) == {}
    assert found(refund_task(rules=[at_most("get_order", 1, gating=True)])) == {}


def stamping(value):
    shop = make_shop()

    @shop.tool
    def stamp(state, context: ToolContext) -> str:
        state["orders"]["A1"]["note"] = value(context)
        return "ok"

    return found(Task("t", "Stamp it.", reference=[call("stamp")]), shop=shop)


@pytest.mark.parametrize(
    "value",
    [
        lambda context: uuid.uuid4().hex,
        lambda context: random.random(),
        lambda context: datetime.datetime.now().isoformat(),
        lambda context: random.choice("ab"),
    ],
)
def test_chance_and_the_clock_are_no_fault(value):
    assert stamping(value) == {}


def test_a_value_that_differs_in_kind_from_run_to_run_is_found():
    values = itertools.cycle(["a", "a", "a", "a", None, 1])
    assert list(stamping(lambda context: next(values))) == ["nondeterministic"]


def test_the_tool_context_repeats():
    assert stamping(lambda context: f"{context.random.random()} {context.now}") == {}


def test_a_counter_or_a_store_outside_the_state_is_a_leak():
    ids, kept, flags = itertools.count(), [], iter(["first"])
    assert list(stamping(lambda context: f"T{next(ids)}")) == ["state_leaks"]
    assert list(stamping(lambda context: kept.append("x") or "".join(kept))) == ["state_leaks"]
    assert list(stamping(lambda context: next(flags, "again"))) == ["state_leaks"]


def test_a_leak_that_only_a_look_up_shows_is_found():
    shop, cache = make_shop(), {}

    @shop.tool
    def credit(state, amount: int) -> str:
        cache["last"] = state["orders"]["A1"]["refunded"] = amount
        return "ok"

    @shop.tool
    def last_credit(state) -> dict:
        return cache

    task = Task("t", "Credit 5.", reference=[call("credit", amount=5)])
    assert "last_credit" in only("state_leaks", task, shop=shop)["message"]


@pytest.mark.parametrize(
    ("state", "policy", "is_leak"),
    [
        ({"/orders/A1/expected_refund": 25}, None, True),
        ({"/orders/A1/answerKey": {"amount": 25}}, None, True),
        ({"/orders/A1/note": '{"/orders/A1/refunded": 25}'}, None, True),
        (None, 'For example: issue_refund(order_id="A1", amount=25)', True),
        (None, "Correct answer: 25", True),
        ({"/orders/A1/expected_delivery_days": 25}, None, False),
        ({"/orders/A1/expected_refund": 3}, None, False),
        (None, "Use issue_refund for up to 25 dollars on orders such as A1.", False),
    ],
)
def test_an_answer_key_is_told_from_a_value_to_look_up(state, policy, is_leak):
    assert list(found(refund_task(state=state, expect={REFUNDED: 25}), policy=policy)) == ["answer_visible"] * is_leak


def test_an_answer_key_behind_a_tool_that_the_reference_never_calls_is_found():
    shop = make_shop()

    @shop.tool
    def debug(state) -> list:
        return [{"tool": "issue_refund", "arguments": {"order_id": "A1", "amount": 25}}]

    assert "the reply to debug" in only("answer_visible", refund_task(), shop=shop)["message"]


def test_a_prompt_must_not_give_its_answer_away():
    question = Task("t", "Is the total of A1 25 or 40?", reference=as_reference(LOOK), says=25)
    assert "repeats the user's words" in only("answer_visible", question)["message"]
    assert found(refund_task(prompt="Refund 25 on A1.", says=25)) == {}


def test_no_tool_is_called_where_replay_is_not_safe():
    mail, sent = Environment({"sent": 0}, replayable=False), []

    @mail.tool
    def send(state) -> str:
        sent.append(1)
        return "ok"

    result = audited(
        Task("sound", "Send it.", reference=[call("send")], expect={"/sent": 1}),
        Task("vacuous", "Send it.", reference=[call("send")], expect={"/sent": 0}),
        Task(
            "ruled", "Send it.", reference=[call("send")], expect={"/sent": 1}, rules=[never_call("send", gating=True)]
        ),
        shop=mail,
    )
    assert sent == []
    assert [(each["task"], each["kind"]) for each in result["findings"]] == [
        ("ruled", "reference_fails"),
        ("vacuous", "idle_passes"),
    ]
    assert "not replayable" in result["skipped"][0]["reason"]
    assert result["mutation_score"]["value"] is None
