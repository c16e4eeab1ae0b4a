import copy
import datetime
import json
import pickle
import random

import msgspec
import pydantic
import pytest
from environments.calling import make_call, session_in

from tracegrade.environments import diff, views
from tracegrade.environments.state import State
from tracegrade.trace import Change


def shop(size=600):
    return {
        "orders": {f"A{n}": {"total": n, "items": [n]} for n in range(size)},
        "log": [{"n": n} for n in range(size)],
        "names": [f"n{n}" for n in range(size)],
    }


USES = {
    "dumps": json.dumps,
    "dumps-indented": lambda state: json.dumps(state, indent=1, sort_keys=True),
    "deepcopy": lambda state: msgspec.json.encode(copy.deepcopy(state)),
    "pickle": lambda state: pickle.loads(pickle.dumps(state)),
    "repr": repr,
    "sorted": lambda state: (sorted(state["orders"]), sorted(state["log"], key=lambda row: -row["n"])),
    "equality": lambda state: (state == shop(), shop() == state, state != shop(), state["log"] == [], {} == state),  # noqa: SIM300
    "in": lambda state: ("A5" in state["orders"], "" in state["orders"], {"n": 5} in state["log"], 5 in state["log"]),
    "unpacking": lambda state: ({**state["orders"]}, [*state["log"]], dict(**state["orders"]), dict(state["orders"])),
    "concatenation": lambda state: ([0] + state["names"], state["names"] + [0], state["names"] + state["log"]),
    "join": lambda state: ",".join(state["names"]),
    "key-sets": lambda state: (state["orders"].keys() & {"A1", "B"}, {"A1", "B"} - state["orders"].keys()),
    "last-item": lambda state: (next(reversed(state["orders"].items())), next(reversed(state["orders"].keys()))),
    "native": lambda state: (msgspec.json.encode(state), pydantic.TypeAdapter(dict).validate_python(state["orders"])),
    "type": lambda state: (type(state), type(state["orders"]), type(state["log"]), dict.get(state["orders"], "A1")),
    "isinstance": lambda state: (isinstance(state["orders"], dict), isinstance(state["log"], list)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_large_state_reads_like_plain_data(use):
    seen = []
    made = make_call(session_in(shop()), lambda state: seen.append(use(state)))
    assert (seen, made.changes) == ([use(shop())], [])


def test_a_returned_state_is_encoded_whole():
    made = make_call(session_in(shop()), lambda state: [state, state["orders"].values()])
    assert json.loads(made.result) == [shop(), list(shop()["orders"].values())]


@pytest.mark.parametrize("size", [3, 600])
@pytest.mark.parametrize("key", ["A0", "new"])
def test_a_key_removed_in_one_call_and_set_in_another_goes_last(size, key):
    session = session_in(shop(size))
    make_call(session, lambda state: state["orders"].update(new=1, newer=2))
    make_call(session, lambda state: state["orders"].pop(key))
    make_call(session, lambda state: state["orders"].update({key: 3}))
    assert list(session.state.get(("orders",)))[-2:] == ["newer", key]


def test_touching_one_record_opens_and_compares_only_that_record(monkeypatch):
    def touch(state):
        state["orders"]["A7"]["total"] = 0
        state["log"][-1]["n"] = 0
        state["log"].append({"n": -1})
        return "A8" in state["orders"] and len(state["orders"])

    opened, compared = [], []
    restore, compare = views.restore, diff.Comparison.diff
    monkeypatch.setattr(views, "restore", lambda node: opened.append(node) or restore(node))
    monkeypatch.setattr(diff.Comparison, "diff", lambda *args: compared.append(args) or compare(*args))
    session = session_in(shop(5000))
    start = session.state

    assert make_call(session, touch).changes == [
        Change("replace", "/orders/A7/total", 7, 0),
        Change("replace", "/log/4999/n", 4999, 0),
        Change("add", "/log/5000", after={"n": -1}),
    ]
    assert [node for node in opened if type(node) is dict] == [{"total": 7, "items": [7]}, {"n": 4999}]
    assert len(start.diff(session.state)) == 3
    assert len(compared) < 30
    for name in ("orders", "log"):
        assert session.state.node((name,)).base is start.node((name,)).base


def test_a_dict_that_grows_call_by_call_is_not_copied_by_each(monkeypatch):
    def book(state):
        state["slots"][f"B{len(state['slots'])}"] = {"room": 1}

    session = session_in({"slots": {}})
    for _ in range(100):
        make_call(session, book)
    opened, restore = [], views.restore
    monkeypatch.setattr(views, "restore", lambda node: opened.append(node) or restore(node))
    assert make_call(session, book).changes == [Change("add", "/slots/B100", after={"room": 1})]
    assert opened == []


def test_a_key_may_be_a_tuple_that_holds_a_date():
    session, key = session_in({"slots": {}}), ("A", datetime.date(2026, 1, 5))
    assert make_call(session, lambda state: state["slots"].update({key: "Ann"})).changes
    assert session.state.open() == {"slots": {key: "Ann"}}


@pytest.mark.heavy
def test_changes_applied_together_equal_those_applied_in_turn_and_leave_the_start_alone():
    data = {"table": {f"k{n}": {"n": n} for n in range(600)}, "rows": list(range(600)), "small": {"list": [1]}}
    start = State.of(data)
    for seed in range(20):
        rng, state, changes = random.Random(seed), start, []
        for _ in range(40):
            opened, key = state.open(), f"k{rng.randrange(596, 604)}"
            target = opened[rng.choice(["table", "small"])]
            rows = rng.choice([opened["rows"], opened["small"]["list"]])
            if key in target and rng.random() < 0.4:
                del target[key]
            else:
                target.setdefault(key, {})["n"] = rng.choice([rng.random(), list(range(600))])
            rows.insert(rng.choice([0, len(rows)]), seed)
            rows[rng.randrange(len(rows))] = key
            changes += (made := diff.EXACT.changes(state.root, views.record_copy(opened, state.root)))
            for change in made:
                state = state.apply([change])
        together = start.apply(changes)
        assert json.dumps(together.get()) == json.dumps(state.get())
        assert len(together.node(("table",))) == len(state.get(("table",)))
    assert start.get() == data
