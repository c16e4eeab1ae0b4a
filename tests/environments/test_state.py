import pytest
from environments.calling import make_call

from tracegrade.environments.memory import Environment, MemorySession
from tracegrade.environments.state import State
from tracegrade.errors import InputError

DATA = {"orders": {"A1": {"total": 25, "items": [1, 2]}, "A/2": {"total": 5}}, "open": True}


@pytest.mark.parametrize(
    ("overrides", "path", "value"),
    [
        ({"orders": {"A1": {"total": 9}}}, ("orders", "A1"), {"total": 9, "items": [1, 2]}),
        ({"orders": {"A1": {"items": [3]}}}, ("orders", "A1", "items"), [3]),
        ({"orders": {"B": {"total": 1}}}, ("orders",), DATA["orders"] | {"B": {"total": 1}}),
        ({"orders": {}}, ("orders",), {}),
        ({"open": None}, ("open",), None),
        ({"/orders/A1": {"total": 9}}, ("orders", "A1"), {"total": 9}),
        ({"/orders/A~12/total": 6}, ("orders", "A/2"), {"total": 6}),
        ({"/orders/A1/items/2": 3}, ("orders", "A1", "items"), [1, 2, 3]),
    ],
)
def test_overrides_merge_by_key_and_replace_by_pointer(overrides, path, value):
    state = State.of(DATA)
    assert state.overridden(overrides).get(path) == value
    assert state.get() == DATA


@pytest.mark.parametrize("pointer", ["/order/A1", "/open/x", "/orders/A1/items/5"])
def test_an_override_with_no_parent_is_refused(pointer):
    with pytest.raises(ValueError, match=f"{pointer} has no parent"):
        State.of(DATA).overridden({pointer: 1})


def test_a_large_override_inside_a_small_state_can_be_changed():
    state = State.of(DATA).overridden({"/orders/A1/items": list(range(1000))})
    made = make_call(MemorySession(Environment(), state), lambda state: state["orders"]["A1"]["items"].append(-1))
    assert [change.path for change in made.changes] == ["/orders/A1/items/1000"]


def test_a_state_shares_nothing_with_its_source_or_its_copies():
    data = {"rows": [1]}
    state = State.of(data)
    for holder in (data, state.get(), state.open()):
        holder["rows"].append(2)
    assert state.get() == {"rows": [1]}


def test_stars_expand_to_what_is_there():
    assert State.of(DATA).expand(("orders", "*", "items", "*")) == [("orders", "A1", "items", n) for n in "01"]


def test_the_digest_ignores_key_order_and_the_spelling_of_numbers():
    assert State.of({"a": 1, "b": 2}).digest == State.of({"b": 2.0, "a": 1}).digest
    assert State.of({"a": 1}).digest != State.of({"a": True}).digest


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"a": [object()]}, "/a/0 is a object"),
        ({"a": {1: 2, "1": 3}}, "two keys in /a are both written '1'"),
        ({"a": float("nan")}, "/a is nan"),
    ],
)
def test_state_that_cannot_be_recorded_is_refused_with_its_place(state, message):
    with pytest.raises(InputError, match=message):
        Environment(state)


def test_state_that_contains_itself_is_refused():
    state = {}
    state["me"] = state
    with pytest.raises(InputError, match="contains itself"):
        Environment(state)
