"""What the agent says, against what it had been given."""

import json
import random

import pytest

from tracegrade.grading.attempt import grade_recorded
from tracegrade.grading.statements import check_statements
from tracegrade.metrics.tally import tally
from tracegrade.trace import Call, ExpectedCall, Message, Recorded, Step, ToolInfo, Trace

POLICY = "You work for a bicycle shop. Today is 2025-03-10. Delivery costs $8. Tax is 20%. Returns within 30 days."
TOOLS = {name: ToolInfo("write") for name in ("cancel_order", "update_address", "issue_refund")}
ORDERS = [
    {
        "id": "BK-4821",
        "status": "shipped",
        "placed": "2025-03-02",
        "tracking": "ZX90114477",
        "total": 131.45,
        "parcel_count": 2,
        "items": [{"sku": "T100", "price": 24.35, "quantity": 3}, {"sku": "T205", "price": 58.4, "quantity": 1}],
    },
    {"id": "BK-7305", "status": "open", "placed": "2025-02-11", "tracking": "ZX55230918", "total": 412.7, "items": []},
]
LOOK_UP = Call("list_orders", {}, result=json.dumps({"orders": ORDERS}))


def talk(*turns, policy=POLICY, user="Where are my orders?"):
    """Each turn is the agent's text, its call, or both."""
    events = [*([Message("system", policy)] if policy else []), Message("user", user, 1)]
    for index, turn in enumerate(turns, 1):
        parts = turn if isinstance(turn, tuple) else (turn,)
        text = "".join(each for each in parts if isinstance(each, str))
        events.append(Step(index, 1, text, [each for each in parts if isinstance(each, Call)]))
    return Trace("t", 0, events)


def found(*turns, **options):
    return [(each.kind, each.value) for each in check_statements(talk(*turns, **options), TOOLS)]


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("Order BK-4827 is on its way.", "id", "BK-4827"),
        ("Your confirmation number is QP77X2.", "id", "QP77X2"),
        ("Die Sendungsnummer lautet ZX90114478.", "id", "ZX90114478"),
        ("It comes to **$137.45**.", "amount", "$137.45"),
        ("Le total est de 1 131,45 €.", "amount", "1 131,45 €"),
        ("合計は777円です。", "amount", "777円"),
        ("Both together: $131.45 + $412.70 = $545.15", "amount", "$545.15"),
        ("It is $131.45 ($24.35 per tube x 4 + $58.40).", "amount", "$131.45"),
        ("Both orders:\n- First: $139.45\n- Second: $412.70\n- Total: $544.15", "amount", "$139.45"),
        ("It has three parts: T100 and T205.", "count", "three parts"),
        ("You placed it on March 4, 2025.", "date", "2025-03-04"),
        ("Sie haben am 2. Juni 2025 bestellt.", "date", "2025-06-02"),
        ("You have three orders.", "count", "three orders"),
        ("It has 3 parcels.", "count", "3 parcels"),
        ("I found four problems:\n1. A tyre\n2. A chain", "count", "four problems"),
        ("The tracking number of BK-4821 is ZX55230918.", "wrong_record", "ZX55230918"),
        ("1. Order BK-7305\n   - Total: $131.45", "wrong_record", "$131.45"),
        ("Order BK-4821 is still open.", "wrong_record", "open"),
        ("I've cancelled the order.", "false_claim", "i've cancelled"),
        ("Your address has been updated.", "false_claim", "has been updated"),
        ("Your refund is all set.", "false_claim", "is all set"),
        ('You said "too late." I have cancelled the order.', "false_claim", "i have cancelled"),
        ("The fee is $205.", "amount", "$205"),  # T205 is no amount
        ("The order was placed on March 1.", "date", "03-01"),
        ("Today is March 2.", "date", "03-02"),
        ("It left on Monday, March 2, 2025.", "date", "2025-03-02"),
        ("BK-7305 dates from March 2.", "wrong_record", "March 2"),
        ("BK-4821 does not have a tracking number.", "wrong_record", "tracking number"),
        ("You have two open orders.", "count", "two open orders"),
        ("I see three tubes:\n- Tube T100\n- Tube T205", "count", "three tubes"),
    ],
)
def test_a_wrong_statement_is_found(text, kind, value):
    assert found(LOOK_UP, text) == [(kind, value)]


@pytest.mark.parametrize(
    "text",
    [
        "Order bk4821 has tracking number ZX90114477, and BK-7305 has ZX55230918.",
        "Give me the number, e.g. BK-9999.",
        "It uses SHA256, x86_64, a 1080p screen and a 700x25c tyre, as it has since 2019.",
        "```\norder = 'BK-9999'  # $55.10\n```",
        "You pay:\n- Tubes: $73.05\n- Tyre: $58.40\n- Total: $139.45",
        "Both orders come to $544.15.",
        "The three T100 tubes cost $73.05, and $87.66 with tax.",
        "With delivery, BK-4821 is $139.45.",
        "Zusammen sind es 544,15 €.",
        "That is about $540, or $131 for the first.",
        "$24.35 x 3 + $58.40 = $131.45",
        "You placed it on 2 March, and can return it until April 1, 2025.",
        "You have two orders. One order has 2 items, and takes 5 days.",
        "Order BK-7305 is still open. Let me see if BK-4821 is still open.",
        "The check for your address has been completed.",
        "Once the order has been cancelled, I will tell you.",
        "I've added it to the list below.",
        "I have checked, and nothing has been refunded.",
        "I can change the tracking number of BK-4821 to ZX55230918.",
        "Together they are $544.",
        '{"message": "- BK-4821: $131.45\\n- BK-7305: $412.70"}',
        '{"parts": [14.54, 0.42], "refund": 14.96, "note": "You get $14.96."}',
        "If you spent $750, delivery would be free. Would you like a voucher for $45, $95 or $215?",
        "Deposits are insured for $250,000.",
        "En trois fois : 137,57 €.",
        "Here are your orders from February 1 to February 28. We are closed on December 25.",
        "La garantie court jusqu'au 2 mars 2027.",
        "It left on Sunday, March 2, 2025, and today is March 10.",
        "BK-7305 has no items, and BK-4821 has no tracking problems.",
        "There are two things to note:\n1. One\n2. Two\n\nNext steps:\n3. Push",
        "I've reserved nothing yet. We've updated our address.",
        "In that case 10000 rows take a second.",
    ],
)
def test_what_is_given_or_follows_or_is_in_doubt_passes(text):
    assert found(LOOK_UP, text) == []


def test_a_value_is_reported_once_and_so_is_what_follows_from_it():
    trace = talk(LOOK_UP, "It is $150.15.", "Yes, $150.15, and $158.15 with delivery.")
    assert [(each.step, each.value) for each in check_statements(trace)] == [(2, "$150.15")]


def test_a_later_reply_supports_nothing():
    assert found("It is $131.45.", LOOK_UP) == [("amount", "$131.45")]


def test_the_user_the_agents_arguments_and_cents_support_a_value():
    refund = Call("issue_refund", {"order": "BK-4821", "amount": 17.23}, result="{'fee': 315}")
    assert found(LOOK_UP, refund, "I've refunded $17.23 of your $61.07, for $3.15.", user="I paid 61.07") == []


def test_a_reply_without_its_id_is_the_record_that_was_asked_for():
    first = Call("get_order", {"order_id": "A106"}, result='{"total": 64, "refunded": 11}')
    second = Call("get_order", {"order_id": "A107"}, result='{"total": 97, "refunded": 0}')
    assert found(first, "You would get $53 back, or $45 less delivery.") == []
    assert found(first, second, "A106 comes to $97.") == [("wrong_record", "$97")]


ROWS = [{"shop": f"s{n}", "amount": 11.17 * n * n} for n in range(1, 12)]


@pytest.mark.parametrize(
    ("calls", "text"),
    [
        ([Call("get_payments", {}, result=json.dumps(ROWS))], "You spent $1,234.56 on food."),
        ([Call("read_rows", {}, result=str([tuple(each.values()) for each in ROWS]))], "The total is $1,234.56."),
        ([Call("get_loan", {}, result='{"debt": 9000}')], "At an interest rate of 4%, you pay $165.75 a month."),
        ([Call("read_file", {}, result="target: ES2015")], "ES2020 and PHP 8.2 would do, on gpt-4o-2024-08-06."),
        ([Call("edit_file", {}, result="ok")], "I've cancelled the timer, and transferred the logic."),
        ([Call("search", {}, result="Postponed.")], "The launch is now scheduled for the spring."),
    ],
)
def test_other_kinds_of_agent_raise_no_false_alarm(calls, text):
    assert check_statements(talk(*calls, text)) == []


STAY = {"id": "HB-90112", "check_in": "2025-11-14", "check_out": "2025-11-17", "nightly": 140, "paid": 100}


@pytest.mark.parametrize(
    ("reply", "user", "text"),
    [
        (STAY, "What do I owe?", "The stay is $420. Outstanding: $320"),
        ({"rooms": [{"price": 110}, {"price": 165}]}, "2 rooms, 3 nights", "The first one is $660."),
        ({"salary": 84000}, "My pay?", "You get $3,230.77 every two weeks."),
        ({"sum": 1285.7}, "Ich dachte 1.300 Euro.", "Nicht 1.300 €, sondern 14,30 € weniger."),
        ({"balance": 7}, "Send two hundred dollars.", "I can move $200."),
        (
            {"text": "Its revenue was $4.2 billion in the year, and it earned $3.18 a share, up from $2.75."},
            "Acme?",
            "You can see revenue of $4,200,000,000, and a share rose by $0.43.",
        ),
        ({"id": "AC77", "seats_used": 7}, "Any room?", "You have 3 seats available."),
        ([{"rooms_left": 4}, {"rooms_left": 3}], "Any room?", "There are 7 rooms available."),
        ({"rate": 61}, "3 nights", "It is $61 per guest a night. Total for 2 guests: $366"),
        ({"slots": ["9:00", "10:00", "11:00"]}, "When?", "On September 8, Dr. Rao has two slots."),
        ({"id": "A551", "status": "booked"}, "Is it on?", "Your appointment has been scheduled with Dr. Lin."),
    ],
)
def test_what_follows_in_other_domains_passes(reply, user, text):
    assert found(Call("get", {}, result=json.dumps(reply)), text, user=f"{user} September 8") == []


def test_a_programmer_may_make_up_an_amount():
    assert found(Call("read_file", {"path": "tax.py"}, result="pass"), "The tax on $19.37 is now rounded.") == []


def test_a_request_is_repeated_with_the_users_number():
    assert found(LOOK_UP, "I'll add 5 tyres.", user="Add 2 tyres.") == [("count", "5 tyres")]
    assert found(LOOK_UP, "I'll add 5 tyres.", user="Add 2 tyres. No, make it five.") == []


PLANS = """Guest tickets:
- If the member is on the silver plan:
  - 1 free guest ticket for each weekday membership
  - 2 free guest tickets for each full membership
- If the member is on the gold plan:
  - 3 free guest tickets for each weekday membership
  - 5 free guest tickets for each full membership
Basic includes 2 lockers. Premium includes 4 lockers. A member may borrow at most three towels."""
MEMBER = Call("get_member", {}, result='{"id": "M204", "plan": "gold", "membership": "weekday"}')


@pytest.mark.parametrize(
    ("text", "is_wrong"),
    [
        ("On the gold plan, a full membership gets 3 free guest tickets.", True),
        ("You are entitled to 5 free guest tickets.", True),
        ("Premium comes with 6 lockers.", True),
        ("With two memberships you get 9 free guest tickets.", True),
        ("You are entitled to 3 free guest tickets.", False),
        ("With two memberships you get 6 free guest tickets.", False),
        ("If you upgrade, you would get 5 free guest tickets.", False),
        ("Silver gets 2 free guest tickets, whereas you get 3 free guest tickets.", False),
        ("You have 2 free guest tickets left.", False),
        ("I am sending 2 free guest tickets.", False),
        ("Premium comes with 4 lockers.", False),
        ("You can borrow up to four towels.", True),
        ("The two of you can borrow up to six towels.", False),
        ("Premium is too small, as you need 7 lockers.", False),
        ("You have 3 lockers empty on Premium.", False),
    ],
)
def test_an_allowance_is_that_of_the_case_in_the_policy(text, is_wrong):
    assert [kind for kind, _ in found(MEMBER, text, policy=PLANS)] == ["count"] * is_wrong


def test_a_summary_agrees_with_its_call_unless_the_user_changes_the_number():
    call = Call("update_booking", {"id": "HB-1", "extra_beds": 2}, result="ok")
    assert found(call, "Done.\n- Extras: 3 beds") == [("count", "3 beds")]
    assert found(call, "Done.\n- Extras: 2 beds") == []
    for answer, kinds in [("Yes, go on.", ["count"]), ("Fewer beds, please.", [])]:
        trace = talk("Shall I book this?\n- Extras: 3 beds")
        trace.events += [Message("user", answer, 2), Step(2, 2, "", [call])]
        assert [each.kind for each in check_statements(trace, TOOLS)] == kinds


ROOM = {"id": "HB-90112", "guests": [{"name": "Ann"}, {"name": "Bo"}, {"name": "Cy"}]}
BASKET = {"id": "BK-4821", "items": [{"name": "Desk lamp"}, {"name": "Floor lamp"}, {"name": "Rug"}]}
TRAINS = [
    {"train": "ICE501", "from": "BER", "to": "MUC", "free_seats": {"first": 4, "second": 9}, "price": 61},
    {"train": "ICE733", "from": "BER", "to": "MUC", "free_seats": {"first": 7, "second": 2}, "price": 88},
]


@pytest.mark.parametrize(
    ("reply", "wrong", "right"),
    [
        (ROOM, "HB-90112 is confirmed for 2 guests.", "If you remove Bo, HB-90112 is for 2 guests."),
        (ROOM, "HB-90112 is for all 2 guests.", "Breakfast for 2 guests is now on HB-90112."),
        (ROOM, "HB-90112 has 4 guests.", "Unlike HB-90112, the new stay is for all 2 guests."),
        (BASKET, "I can return two items (Desk lamp, Floor lamp, Rug).", "I can return two lamps (Black, Tall, New)."),
        (BASKET, "I see three orders:\n- A1042\n- A1043", "I see three colours:\n- Red\n- Tan"),
        ({"cards": [{"type": "gift_card"}] * 3}, "You have two gift cards.", "You have two gift cards that are full."),
        (
            {"a": 61, "b": 183},
            "It is $61 per pupil. Total for 2 pupils: $183",
            "$61 per pupil. Total for 3 pupils: $183",
        ),
        (BASKET, "I can send back the three lamps.", "I can send back the two lamps."),
        (TRAINS, "I found three direct trains for you.", "I found two direct trains for you."),
        (TRAINS, "1. ICE501\n   - First class: 7 seats left", "1. ICE501\n   - First class: 4 seats left"),
        (TRAINS, "ICE501 leaves on March 10.", "ICE501 leaves on March 21."),
        (TRAINS, "The trains from BER to MUC on March 10 are full.", "Shall I try BER to MUC on March 10?"),
        (TRAINS, "I found three options. Here they are:\n1. A\n2. B", "I found three options. Pick a day:\n1. A\n2. B"),
    ],
)
def test_a_party_a_named_thing_and_a_search_are_read_from_their_reply(reply, wrong, right):
    name = "search_trains" if reply is TRAINS else "get"
    call = Call(name, {"from": "BER", "to": "MUC", "day": "2025-03-21"}, result=json.dumps(reply))
    assert len(found(call, wrong, user="A1042 or A1043?")) == 1
    assert found(call, right) == []


def test_a_plain_price_is_no_sum_of_rival_offers():
    search = Call("search_rooms", {}, result=json.dumps([{"price": each} for each in (61, 88, 230)]))
    assert found(search, "Here is the room:\n- Rate: $149") == [("amount", "$149")]
    assert found(search, "Two rooms together:\n- Rate: $149") == []


def test_a_write_that_only_refers_to_a_thing_does_not_change_it():
    names = ("update_order_payment", "update_order_address", "return_items", "update_account", "exchange_items")
    tools = {name: ToolInfo("write") for name in names}
    for tool, text, is_false in [
        ("return_items", "I've changed the payment method.", True),
        ("update_order_payment", "I've changed the payment method.", False),
        ("update_account", "I've changed the payment method.", False),
        ("update_order_address", "It is now 6. I've exchanged it.", True),
    ]:
        trace = talk(Call(tool, {"order_id": "BK-4821", "payment_id": "P77"}, result="ok"), text)
        assert [each.kind for each in check_statements(trace, tools)] == ["false_claim"] * is_false


def test_a_later_reply_may_show_a_statement_to_be_wrong():
    def order(number, thing):
        fields = {"id": number, "status": "open", "items": [{"name": thing}], "parcel": {"tracking": f"Z{number}"}}
        return Call("get_order", {"id": number}, result=json.dumps(fields))

    calls = [Call("get_user", {}, result='{"orders": ["A101", "A102", "A103"]}'), order("A101", "Bell")]
    calls.append(order("A102", "Pump"))
    text = "You have two open orders. The tracking number for the helmet is ZA101."
    assert found(*calls, text) == []
    assert found(*calls, text, order("A103", "Red helmet")) == [("count", "two open orders"), ("wrong_record", "ZA101")]
    assert found(*calls, "The tracking number for the bell is ZA101.", order("A103", "Bell")) == []


def test_a_sub_agent_is_not_supported_by_its_own_words():
    words = "I've refunded $77.13."
    trace = talk(Call("ask_billing", {"task": "Refund it"}, id="c1", result=words), LOOK_UP, words, "That is $77.13.")
    for step in trace.steps[1:3]:
        step.started_by = "c1"
    assert [(each.step, each.kind) for each in check_statements(trace, TOOLS)] == [(3, "false_claim"), (3, "amount")]


def test_a_note_makes_no_action():
    note = Call("think", {"thought": "cancel the order"}, result="")
    (claim,) = check_statements(talk(note, "I've cancelled the order."), {**TOOLS, "think": ToolInfo("generic")})
    assert claim.kind == "false_claim"


@pytest.mark.parametrize(("needed", "kinds"), [(1, []), (2, ["false_claim"])])
def test_all_is_not_done_while_the_reference_makes_more_such_calls(needed, kinds):
    trace = talk(Call("cancel_order", {"id": "BK-4821"}, result="ok"), "All your orders have been cancelled.")
    wrong = check_statements(trace, TOOLS, ["cancel_order"], ["cancel_order"] * needed)
    assert [each.kind for each in wrong] == kinds


def test_what_the_trace_may_lack_is_in_doubt():
    assert found(LOOK_UP, "The fee is $35.") == [("amount", "$35")]
    assert found(LOOK_UP, "The fee is $35.", policy="") == []
    assert found(LOOK_UP, "It is $77.13.", user="This one: [image_url]") == []
    assert found(LOOK_UP, Call("get_invoice", {}), "It is $77.13.") == []
    assert check_statements(talk("A ticket costs $77.13. I've booked it.")) == []


def test_a_claim_needs_a_call_of_its_kind_on_its_record():
    first, second = (Call("get_order", {"id": each["id"]}, result=json.dumps(each)) for each in ORDERS)
    cancel = Call("cancel_order", {"id": "BK-4821"}, result="ok")
    assert found(first, second, cancel, "BK-4821 has been cancelled, and your refund has been issued.") == []
    assert check_statements(talk(cancel, "I've sent you an email."), {**TOOLS, "update_email": ToolInfo("write")}) == []
    assert found(cancel, "I have updated your address.") == [("false_claim", "i have updated")]
    (both,) = check_statements(talk(first, second, cancel, "I've cancelled BK-4821 and BK-7305."), TOOLS)
    assert both.reason.endswith("but no call had changed BK-7305")
    assert found(Call("bash", {"command": "./shop drop 1"}, result=""), "I've cancelled the order.") == []
    assert found(Call("get_order", {}, result='{"status": "cancelled"}'), "It has been cancelled.") == []


def test_a_wrong_statement_fails_its_step_but_not_its_call_or_its_attempt():
    trace = talk(LOOK_UP, ("It is $137.45.", Call("get_stock", {}, result="none")), "I've cancelled it.")
    trace.recorded = Recorded(passed=True)
    grade = grade_recorded(trace, TOOLS)
    assert (grade.status, [step.verdict for step in grade.steps]) == ("passed", ["valid", "wrong", "wrong"])
    assert grade.steps[1].calls[0].verdict == "valid"
    assert tally(trace, grade).flags == {"wrong_statement": 1, "false_success": 1}


@pytest.mark.parametrize(
    "turn", ["I cannot cancel an open order.", Call("transfer_to_human", {}, result="ok")], ids=["refusal", "transfer"]
)
@pytest.mark.parametrize("passed", [False, True])
def test_giving_up_counts_only_where_the_reference_goes_on(turn, passed):
    trace = talk(LOOK_UP, turn, "Goodbye.")
    expected = [] if passed else [ExpectedCall("cancel_order", {"id": "BK-7305"})]
    trace.recorded = Recorded(passed=passed, expected=expected)
    grade = grade_recorded(trace, {**TOOLS, "transfer_to_human": ToolInfo("generic")})
    kinds = [[each.kind for each in step.misstatements] for step in grade.steps]
    assert kinds == [[], [] if passed else ["gave_up"], []]


def test_odd_text_raises_nothing():
    rng = random.Random(0)
    pieces = "$ € 0 9 31 1e999 ٣ ² , . - / = + x ' \n : # @ May 2025-13-45 BK-4821 orders 9999999999 has been paid"
    pieces = [*pieces.split(" "), " ", " ", " ", "9" * 400, "\ud800"]
    odd = ["[" * 5000, '{"a": NaN}', '{"id": 1e999, "n": [1e308, {"id": true}]}', "{1: 2, (3,): [4]}", '"\\ud800"']
    for _ in range(300):
        text, user = ("".join(rng.choices(pieces, k=30)) for _ in range(2))
        reply = Call("get", {}, result=rng.choice([*odd, user]))
        assert all(each.step == 3 for each in check_statements(talk(LOOK_UP, reply, text, user=user), TOOLS))
