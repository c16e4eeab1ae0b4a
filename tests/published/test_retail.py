"""The retail suite on a small made-up shop in upstream's layout."""

import asyncio
import json

import pytest

from tracegrade.environments.execution import execute
from tracegrade.errors import InputError
from tracegrade.published.catalog import PUBLISHED, load_published
from tracegrade.published.tau2.rules import Communicated
from tracegrade.suite.suite import validate
from tracegrade.trace import Call

HOME = {"address1": "1 Quay", "address2": "", "city": "Hull", "country": "USA", "state": "MA", "zip": "02045"}
MOVED = HOME | {"city": "Cañon City"}


def product(name, options, **prices):
    variants = {
        id: {"item_id": id, "options": dict.fromkeys(options, id), "available": price < 900, "price": price}
        for id, price in prices.items()
    }
    return {"name": name, "product_id": name.lower(), "variants": variants}


PRODUCTS = {
    "mug": product("Mug", ["size", "color"], m1=10, m2=12.1, m3=999, m4=80),
    "cap": product("Cap", ["color", "size"], c1=20, c2=20.2),
}


def order(id, status):
    lines = [
        {"name": each["name"], "product_id": each["product_id"], **next(iter(each["variants"].values()))}
        for each in PRODUCTS.values()
    ]
    return {
        **{"order_id": id, "user_id": "ann", "address": HOME, "items": lines, "status": status, "fulfillments": []},
        "payment_history": [{"transaction_type": "payment", "amount": 30, "payment_method_id": "pal"}],
    }


ANN = {
    **{"user_id": "ann", "name": {"first_name": "Ann", "last_name": "Oak"}, "address": HOME, "email": "ann@oak.test"},
    "payment_methods": {
        "pal": {"source": "paypal", "id": "pal"},
        "gift": {"source": "gift_card", "id": "gift", "balance": 35},
        "visa": {"source": "credit_card", "id": "visa", "brand": "visa", "last_four": "0000"},
    },
    "orders": ["#P", "#D"],
}
DB = {
    "products": PRODUCTS,
    "users": {"ann": ANN},
    "orders": {"#P": order("#P", "pending"), "#D": order("#D", "delivered")},
}
CANCEL = {"name": "cancel_pending_order", "arguments": {"order_id": "#P", "reason": "no longer needed"}}


def task(id, **criteria):
    scenario = {"persona": "Brisk.", "instructions": {"reason_for_call": "Cancel it.", "known_info": "You are Ann."}}
    texts = {"communicate_info": ["30"], "nl_assertions": ["Is polite."]}
    return {"id": id, "user_scenario": scenario, "evaluation_criteria": texts | criteria}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "domains" / "retail"
    folder.mkdir(parents=True)
    transfer = {"name": "transfer_to_human_agents", "arguments": {"summary": "Help"}, "compare_args": []}
    tasks = [
        task("twice", actions=[CANCEL, CANCEL, transfer]),
        task("judged", actions=[CANCEL], reward_basis=["NL_ASSERTION"]),
    ]
    for name, content in {
        "db": DB,
        "tasks": tasks,
        "split_tasks": {"base": ["twice", "judged"], "test": ["judged"]},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    (folder / "policy.md").write_text("Be fair.\n")
    return folder


@pytest.fixture
def shop(folder):
    """Calls a tool in one session, and gives the reply."""
    environment = load_published("tau2-retail", folder).environment
    session = asyncio.run(environment.open(asyncio.run(environment.start_state(None))))

    def use(tool, *values, **arguments):
        call = Call(tool, dict(zip(environment.tools[tool].parameters["properties"], values, strict=False)) | arguments)
        asyncio.run(execute(session, environment.tools, call, None))
        assert call.error == ("tool_error" if call.result.startswith("Error") else None)
        return call.result

    return use


def balance(shop):
    return json.loads(shop("get_user_details", "ann"))["payment_methods"]["gift"]["balance"]


def test_tasks(folder):
    suite = load_published("tau2-retail", folder)
    validate(suite)
    twice, judged = suite.tasks
    assert (suite.name in PUBLISHED, suite.policy, suite.exact_numbers) == (True, "Be fair.\n", True)
    assert [(call.error_expected, call.compare) for call in twice.reference] == [
        (False, None),
        (True, None),
        (False, ()),
    ]
    assert not judged.reference[0].error_expected
    assert (twice.says, twice.rubric, twice.ignore, twice.tags) == ((Communicated("30"),), (), (), ("base",))
    assert (judged.says, judged.rubric, judged.ignore, judged.tags) == ((), ("Is polite.",), ("",), ("base", "test"))
    assert all(text in twice.user.instructions for text in ("Brisk.", "Cancel it.", "You are Ann."))
    assert twice.user.guidelines is None


def test_upstreams_guidelines_are_used_where_they_lie(folder, tmp_path):
    (tmp_path / "user_simulator").mkdir()
    (tmp_path / "user_simulator" / "simulation_guidelines.md").write_text("End with ###STOP###")
    assert load_published("tau2-retail", folder).tasks[0].user.guidelines == "End with ###STOP###"


def test_a_wrong_name_or_folder(folder, tmp_path):
    (tmp_path / "empty").mkdir()
    for name, data, message in [
        ("tau2-retial", folder, "did you mean 'tau2-retail'"),
        ("tau2-retail", None, "needs --data DIR"),
        ("tau2-retail", tmp_path / "absent", "no such folder"),
        ("tau2-retail", tmp_path / "empty", "it has no db.json, tasks.json, policy.md"),
    ]:
        with pytest.raises(InputError, match=message):
            load_published(name, data)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("db.json", b'{\n"products": }', "db.json:2: not valid JSON"),
        ("db.json", {"flights": {}}, "db.json: .*`products`"),
        ("policy.md", b"\n", "policy.md: the file is empty"),
        ("split_tasks.json", [], "split_tasks.json: Expected `object`"),
        ("tasks.json", [], "tasks.json: .*has no tasks"),
        ("tasks.json", [task("a"), task("a")], "duplicate task id"),
        ("tasks.json", [{"id": "b"}], "tasks.json: record 1: .*`user_scenario`"),
        ("tasks.json", [task("a", actions=[{"name": "fly"}])], "record 1: action 1 names the unknown tool 'fly'"),
        ("tasks.json", [task("a", reward_basis=["ACTION"])], "record 1: its reward_basis names ACTION"),
        ("tasks.json", [task("a") | {"initial_state": {"message_history": [{}]}}], "record 1: it has an initial_state"),
    ],
)
def test_a_malformed_file(folder, file, content, message):
    (folder / file).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(InputError, match=message):
        load_published("tau2-retail", folder)


@pytest.mark.parametrize(
    ("call", "reply"),
    [
        (("find_user_id_by_email", "ANN@oak.test"), "ann"),
        (("find_user_id_by_name_zip", "ann", "OAK", "02045"), "ann"),
        (("find_user_id_by_name_zip", "Ann", "Oak", 2045), "Error: User not found"),
        (("list_all_product_types",), '{"Cap": "cap", "Mug": "mug"}'),
        (("get_item_details", "c1"), json.dumps(PRODUCTS["cap"]["variants"]["c1"] | {"price": 20.0})),
        (("get_item_details", "cap"), "Error: Item not found"),
        (("get_product_details", "c1"), "Error: Product not found"),
        (("get_order_details", "P"), "Error: Order not found"),
        (("cancel_pending_order", "#D", "bored"), "Error: Non-pending order cannot be cancelled"),
        (("cancel_pending_order", "#P", "bored"), "Error: Invalid reason"),
        (("modify_pending_order_items", "#P", ["m1", "m1"], [], "pal"), "Error: m1 not found"),
        (("modify_pending_order_items", "#P", ["m1"], ["c2"], "pal"), "Error: Variant not found"),
        (("modify_pending_order_items", "#P", ["m1"], ["m3"], "pal"), "Error: New item m3 not found or available"),
        (
            ("exchange_delivered_order_items", "#D", ["m1"], ["m4"], "gift"),
            "Error: Insufficient gift card balance to pay for the price difference",
        ),
        (
            ("return_delivered_order_items", "#D", ["m1"], "visa"),
            "Error: Payment method should be the original payment method",
        ),
        (("calculate", " (7 // 2 + -1) ** 3 / 3"), "2.67"),
        (("calculate", "1 % 2"), "Error: Invalid characters in expression"),
        (("calculate", "1/0"), "Error: division by zero"),
        (("calculate", "9**9**9**9"), "Error: The result is too large"),
        (("calculate", "1+" * 600 + "1"), "Error: The expression is longer than 1000 characters"),
        *[(("calculate", text), "Error: Invalid expression") for text in ("", "()", "...", "2(3)", "(-1)**.5")],
    ],
)
def test_replies(shop, call, reply):
    assert shop(*call) == reply


def test_cancelling_refunds_every_entry_of_the_history(shop):
    shop("modify_pending_order_payment", "#P", "gift")
    assert balance(shop) == 5
    cancelled = json.loads(shop("cancel_pending_order", "#P", "ordered by mistake"))
    entries = [(entry["transaction_type"], entry["payment_method_id"]) for entry in cancelled["payment_history"]]
    assert entries[1:] == [
        ("payment", "gift"),
        ("refund", "pal"),
        ("refund", "pal"),
        ("refund", "gift"),
        ("refund", "pal"),
    ]
    assert (cancelled["status"], balance(shop)) == ("cancelled", 35)


def test_changed_lines_all_take_the_last_variants_price_and_options(shop):
    reply = shop("modify_pending_order_items", "#P", ["m1", "c1"], ["m2", "c2"], "gift")
    modified = json.loads(reply)
    assert [(line["item_id"], line["price"]) for line in modified["items"]] == [("m2", 20.2), ("c2", 20.2)]
    assert list(modified["items"][0]["options"].items()) == [("color", "c2"), ("size", "c2")]
    assert modified["payment_history"][-1]["amount"] == (12.1 - 10) + (20.2 - 20) != 2.3
    assert (shop("get_order_details", "#P"), balance(shop)) == (reply, 32.7)


def test_an_exchange_is_rounded_and_sorted_and_moves_no_money(shop):
    exchanged = json.loads(shop("exchange_delivered_order_items", "#D", ["m1", "c1"], ["m2", "c2"], "gift"))
    assert (exchanged["exchange_items"], exchanged["exchange_price_difference"], balance(shop)) == (
        ["c1", "m1"],
        2.3,
        35,
    )
    assert shop("return_delivered_order_items", "#D", [], "pal") == "Error: Non-delivered order cannot be returned"


def test_a_return_may_go_to_a_gift_card(shop):
    returned = json.loads(shop("return_delivered_order_items", "#D", ["m1", "c1"], "gift"))
    assert (returned["status"], returned["return_items"]) == ("return requested", ["c1", "m1"])


def test_the_users_address_and_an_orders_change_apart(shop):
    assert json.dumps(MOVED) in shop("modify_user_address", "ann", **MOVED)
    assert json.loads(shop("get_order_details", "#P"))["address"] == HOME
    assert json.loads(shop("modify_pending_order_address", "#P", **MOVED))["address"] == MOVED
