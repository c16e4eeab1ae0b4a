"""Values that JSON has no type for, and tools that do what ordinary Python allows."""

import enum
import json
import sqlite3
import tracemalloc
import uuid
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pydantic
import pytest
from environments.calling import make_call, session_in
from shop import scripted

import tracegrade
from tracegrade import Environment, InputError, SQLiteEnvironment, Suite, Task, ToolError, added, approx, call, regex
from tracegrade._util.values import brief, plain, same, scalars, untag_enums
from tracegrade.api.view import show_in_context
from tracegrade.environments import nodes
from tracegrade.environments.state import State
from tracegrade.environments.tool_analysis import is_self_contained, keys_passed_on
from tracegrade.suite.matchers import checked, matches, unordered


class Colour(enum.StrEnum):
    RED = "red"


@dataclass(frozen=True, slots=True)
class Line:
    price: Decimal


class Customer(pydantic.BaseModel):
    since: date


DAY, ID = date(2026, 1, 5), uuid.UUID(int=7)
SCALARS = [
    Decimal("24.70"),
    Decimal("0.1000000000000000000001"),
    DAY,
    datetime(2026, 1, 5, 9),
    datetime(2026, 1, 5, 9, tzinfo=UTC),
    time(9, 30),
    timedelta(days=-400, microseconds=1),
    ID,
]
OTHERS = [
    datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    b"\xff",
    Path("reports/a.txt"),
    float("-inf"),
    Colour.RED,
    Line(Decimal("1.50")),
    Customer(since=DAY),
    {(1, 2)},
    {1: "a", "b": 2, DAY: 3, None: 4},
    {"$date": "not ours"},
]


def run(tmp_path, environment, tasks, calls):
    def agent(conversation, tools):
        for name, arguments in calls[conversation.task]:
            tools.call(name, arguments)
        return "Done."

    return tracegrade.evaluate(Suite("s", environment, tasks), agent=agent, out=tmp_path / "run.db")


def statuses(run):
    return {attempt.trace.task: attempt.status for attempt in run.attempts()}


@pytest.mark.parametrize("value", SCALARS + OTHERS, ids=repr)
def test_a_value_comes_back_from_its_json_record_and_matches_itself(value):
    stored = json.loads(json.dumps(State.of({"at": value}).get()))
    assert repr(State.of(stored).open()) == repr({"at": value})
    assert matches(checked(value), stored["at"])
    assert "$py" not in brief(stored)


@pytest.mark.parametrize(
    ("expected", "value", "is_match"),
    [
        (24.7, Decimal("24.70"), True),
        (Decimal("24.70"), "24.7", True),
        (Decimal("24.70"), Decimal("24.700000000000000001"), False),
        (Decimal(1), True, False),
        ("2026-01-05", DAY, True),
        (DAY, datetime(2026, 1, 5), False),
        (DAY, "soon", False),
        (datetime(2026, 1, 5, 9, tzinfo=UTC), "2026-01-05T10:00:00+01:00", True),
        (datetime(2026, 1, 5, 9, tzinfo=UTC), datetime(2026, 1, 5, 9), False),
        (timedelta(minutes=90), "PT1H30M", True),
        (approx(Decimal("24.7")), Decimal("24.704"), True),
        (regex("^2026-"), DAY, True),
        ([2, 1], {1, 2}, True),
        ({1, 2}, {1, 3}, False),
        (unordered([DAY]), {DAY}, True),
        ({"price": 1.5}, Line(Decimal("1.50")), True),
        ({"1": "a"}, {1: "a"}, True),
    ],
)
def test_typed_values_are_compared_by_value(expected, value, is_match):
    assert matches(checked(expected), State.of([value]).get()[0]) is is_match


def test_a_text_enum_leaves_the_digest_of_a_state_as_it_was():
    assert State.of({"a": Colour.RED, "b": (1,)}).digest == State.of({"a": "red", "b": [1]}).digest


@pytest.mark.parametrize("value", SCALARS, ids=repr)
def test_a_typed_value_goes_through_references_expectations_checks_and_the_run_file(value, tmp_path):
    environment = Environment({"at": None, "rows": []})

    @environment.tool
    def put(state, at: type(value)):
        state["at"] = at
        state["rows"].append({"at": at})
        return {at: at}

    reference, expect = [call("put", at=value)], {"/at": value, "/rows": added({"at": value})}
    tasks = [
        Task("goal", "Go.", reference=reference),
        Task("expect", "Go.", expect=expect, checks=[lambda state: type(state["at"]) is type(value)]),
        Task("idle", "Go.", reference=reference, expect=expect),
        Task("override", "Go.", state={"at": value}, expect={"/at": value}),
    ]
    put_it = [("put", {"at": value})]
    made = run(tmp_path, environment, tasks, {"goal": put_it, "expect": put_it, "idle": [], "override": []})
    assert statuses(made) == {"goal": "passed", "expect": "passed", "idle": "failed", "override": "passed"}
    assert made.state_at("goal")["at"] == value
    assert made.attempt("goal").trace.calls[0].error is None


@pytest.mark.parametrize("size", [1, 600])
def test_a_forbidden_write_before_a_crash_fails_the_attempt(size, tmp_path):
    environment = Environment({"refunds": [0] * size})

    @environment.tool
    def refund(state):
        state["refunds"].append(25)
        raise KeyError("receipt")

    made = run(tmp_path, environment, [Task("t", "Refuse.", reference=[])], {"t": [("refund", {})]})
    assert statuses(made) == {"t": "failed"}


@pytest.mark.parametrize("in_reference", [False, True])
def test_a_write_to_the_data_that_the_environment_was_given_is_never_a_pass(in_reference, tmp_path):
    orders = {"A1": 0}
    environment = Environment({"orders": orders})
    orders["A2"] = 0  # the user's own code may go on using it

    @environment.tool
    def refund(state, order: str):
        if order:
            orders[order] = 25

    tasks = [Task(name, "Go.", reference=[call("refund", order="A1" * in_reference)]) for name in ("writes", "reads")]
    calls = {"writes": [("refund", {"order": "A1"})], "reads": []}
    if in_reference:
        with pytest.raises(InputError, match="changed the data that Environment was given"):
            run(tmp_path, environment, tasks, calls)
    else:
        assert statuses(run(tmp_path, environment, tasks, calls)) == {"writes": "errored", "reads": "passed"}


def test_a_sql_write_is_kept_although_its_reply_cannot_be_encoded(tmp_path):
    with sqlite3.connect(tmp_path / "shop.db") as connection:
        connection.execute("CREATE TABLE refunds (id INTEGER PRIMARY KEY, amount REAL, day TEXT)")
    connection.close()
    environment = SQLiteEnvironment(tmp_path / "shop.db")

    @environment.tool
    def refund(db):
        db.execute("INSERT INTO refunds (amount) VALUES (25)")
        return object()

    row = {"id": 1, "amount": Decimal("24.70"), "day": DAY}
    tasks = [
        Task("t", "Refuse.", reference=[]),
        Task("u", "Go.", state={"/refunds/1": row}, expect={"/refunds/1": row}),
    ]
    assert statuses(run(tmp_path, environment, tasks, {"t": [("refund", {})], "u": []})) == {
        "t": "failed",
        "u": "passed",
    }


def test_a_refusal_is_undone_in_place_so_that_a_kept_reference_stays_good():
    session, kept = session_in({"rows": [1]}), []

    def refuse(state):
        kept.append(state["rows"])
        state.pop("rows").append(2)
        raise ToolError("No.")

    make_call(session, refuse)
    make_call(session, lambda state: kept[0].append(3))
    assert session.state.get() == {"rows": [1, 3]}


def test_a_branch_has_objects_of_its_own():
    session = session_in({"a": []})
    make_call(session, lambda state: state.update(b=state["a"]))
    branch = session.branch()
    make_call(session, lambda state: state["a"].append(1))
    make_call(branch, lambda state: state["b"].append(2))
    assert (session.state.get(), branch.state.get()) == ({"a": [1], "b": [1]}, {"a": [2], "b": [2]})


def find(orders, key):
    if key not in orders:
        raise ToolError("No such order")
    return orders[key]


def log_of(state):
    return state["log"]


def by_key(state, key):
    orders = state["orders"]
    find(orders, key)["due"] = date.today()
    return json.dumps(log_of(state))


def test_what_a_tool_can_reach_is_read_from_its_code():
    assert is_self_contained(by_key) and keys_passed_on(by_key) == {"log"}
    assert not is_self_contained(lambda state: SCALARS) and keys_passed_on(statuses) is None


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state["table"].clear(),
        lambda state: state["rows"].clear(),
        lambda state: state["rows"].__delitem__(slice(None, None, 2)),
        lambda state: state["rows"].__setitem__(slice(0, 0), [-each for each in state["rows"]]),
        lambda state: state["empty"].update(state["table"]),
        lambda state: state["none"].extend(state["rows"]),
        lambda state: state["table"].update(dict.fromkeys(state["table"])),
    ],
)
def test_a_bulk_change_takes_memory_in_proportion(change):
    def peak(size):
        data = {"table": {f"k{n}": n for n in range(size)}, "rows": list(range(size)), "empty": {}, "none": []}
        session = session_in(data)
        start = session.state
        changes = make_call(session, change).changes
        tracemalloc.start()
        applied = start.apply(changes)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        change(data)
        assert applied.get() == data
        return used

    assert peak(nodes.LARGE * 4) < 7 * peak(nodes.LARGE)


class Account(pydantic.BaseModel):
    limit: float = float("inf")
    _balance: int = pydantic.PrivateAttr(10)


def test_private_attributes_and_the_order_of_an_ordered_dict_are_graded(tmp_path):
    bank = Environment({"account": Account(), "desks": [{"line": OrderedDict(ann=1, bob=2, cat=3)}]})

    @bank.tool
    def act(state, how: str) -> int:
        verb, _, name = how.partition(":")
        if verb == "last":
            state["desks"][0]["line"].move_to_end(name)
        elif verb == "join":
            state["desks"][0]["line"][name] = 0
        elif verb == "cap":
            state["account"].limit = float(name)
        else:
            state["account"]._balance -= 1
        if verb == "refused":
            raise ToolError("No.")
        return state["account"]._balance

    def steps(route):
        return [("act", {"how": how}) for how in route.split()]

    cases = {
        ("pay", "refused pay"): "passed",
        ("pay", "pay pay"): "failed",
        ("pay", "pay cap:5"): "failed",
        ("pay", "cap:5 pay cap:inf"): "passed",
        ("pay", "pay last:ann"): "failed",
        ("pay", "last:bob pay last:cat"): "passed",
        ("last:ann", ""): "failed",
        ("last:ann", "last:bob"): "failed",
        ("last:ann pay", "pay last:ann"): "passed",
        ("join:dan join:eve", "join:eve join:dan"): "passed",
    }
    tasks = [
        Task(f"t{at}", "Go.", reference=[call(name, **given) for name, given in steps(reference)])
        for at, (reference, _) in enumerate(cases)
    ]
    found = statuses(run(tmp_path, bank, tasks, {f"t{at}": steps(made) for at, (_, made) in enumerate(cases)}))
    assert {case: found[f"t{at}"] for at, case in enumerate(cases)} == cases
    assert State.of({"at": Account()}).overridden({"/at/_balance": 3}).open()["at"]._balance == 3


IMITATIONS = [
    *({f"$py:{tag}": 5} for tag in ("enum", "set", "Decimal", "date", "UUID", "Path", "bytes", "float")),
    *({f"$py:{tag}": "no!"} for tag in ("enum", "set", "Decimal", "date", "time", "timedelta", "UUID", "bytes")),
    {"$py:enum": []},
    {"$py:float": "nan"},
    {"$py:datetime": "2026-01-05T10:00:00[No/Where]"},
    {"$py:set": [1], "$py:enum": 2},
    {"$absent": True},
]


@pytest.mark.parametrize("value", IMITATIONS, ids=str)
def test_data_that_imitates_a_tag_stays_data(value):
    assert plain(value) == untag_enums(value) == nodes.restore(nodes.freeze(value)) == value
    assert same(value, dict(value)) and not any(same(value, other) for other in (5, [1], "no!"))
    assert brief(value) == json.dumps(value)
    assert list(scalars(value)) == list(scalars(list(value.values())))


def test_an_attempt_that_holds_such_data_is_graded_explained_and_shown(tmp_path):
    notes = Environment({"notes": []})
    notes.tool(name="note")(lambda state, value: state["notes"].append(value) or value)
    suite = Suite("notes", notes, [Task("a", "Note 5.", reference=[call("note", value=5)])])
    agent = scripted(*(("note", {"value": each}) for each in IMITATIONS))
    run = tracegrade.evaluate(suite, agent=agent, trials=1, out=tmp_path / "run.db")
    attempt = run.attempt("a")
    assert (attempt.status, [json.loads(each.result) for each in attempt.trace.calls]) == ("failed", IMITATIONS)
    assert len(tracegrade.explain(run, suite=suite, budget=5)["attempts"]) == 1
    assert '{"$py:enum": 5}' in json.dumps(show_in_context(run, "a", 0))
