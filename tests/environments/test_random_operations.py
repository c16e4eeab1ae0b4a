"""Whatever a tool does to the state, it does as it would to a plain deep copy."""

import copy
import json
import operator
from unittest import mock

import msgspec
import pytest
from environments.calling import make_call, session_in
from hypothesis import given, settings
from hypothesis import strategies as st

from tracegrade import ToolError
from tracegrade.environments import nodes
from tracegrade.trace import Change

KEYS = st.sampled_from(["a", "b", "c", "0", "", "x/y", "~1", "*"])
SCALARS = st.sampled_from([None, True, False, 0, 1, 1.0, 2.5, 2**70, "", "1", "é"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4), max_leaves=8
)
STATES = st.fixed_dictionaries(
    {"table": st.dictionaries(KEYS, VALUES, min_size=2), "rows": st.lists(VALUES, min_size=2, max_size=6)}
)

ON_DICTS = [
    lambda d, key, index, value: operator.setitem(d, key, value),
    lambda d, key, index, value: operator.delitem(d, key),
    lambda d, key, index, value: d[key],
    lambda d, key, index, value: d.get(key, value),
    lambda d, key, index, value: d.pop(key, None),
    lambda d, key, index, value: d.popitem(),
    lambda d, key, index, value: d.setdefault(key, value),
    lambda d, key, index, value: d.update({key: value}, b=index),
    lambda d, key, index, value: operator.ior(d, {key: value}),
    lambda d, key, index, value: [d | {key: value}, {key: value} | d],
    lambda d, key, index, value: d.clear(),
    lambda d, key, index, value: operator.setitem(d, "c", d.pop(key)),
    lambda d, key, index, value: operator.setitem(d, key, copy.deepcopy(d)),
    lambda d, key, index, value: [key in d, len(d), bool(d), d == value, d != value],
    lambda d, key, index, value: [list(d.items()), list(reversed(d)), list(reversed(d.values()))],
]
ON_LISTS = [
    lambda rows, key, index, value: rows.append(value),
    lambda rows, key, index, value: operator.setitem(rows, index, value),
    lambda rows, key, index, value: operator.delitem(rows, index),
    lambda rows, key, index, value: rows.insert(index, value),
    lambda rows, key, index, value: rows.pop(index),
    lambda rows, key, index, value: rows.remove(value),
    lambda rows, key, index, value: rows.extend([value, index]),
    lambda rows, key, index, value: operator.iadd(rows, [value]),
    lambda rows, key, index, value: operator.setitem(rows, slice(index, None), [value]),
    lambda rows, key, index, value: operator.delitem(rows, slice(None, index)),
    lambda rows, key, index, value: rows.reverse(),
    lambda rows, key, index, value: rows.sort(key=repr),
    lambda rows, key, index, value: rows.clear(),
    lambda rows, key, index, value: [rows[index], rows[index:], rows[::-1], rows * 2],
    lambda rows, key, index, value: [value in rows, len(rows), rows.count(value), rows == value, rows.index(value)],
]
ROUTES = st.lists(st.integers(0, 5), min_size=1, max_size=3) | st.just([])
OPERATIONS = st.tuples(ROUTES, st.sampled_from(range(len(ON_DICTS))), KEYS, st.integers(-3, 3), VALUES)
CALLS = st.lists(st.lists(OPERATIONS, min_size=1, max_size=5), min_size=1, max_size=4)

# Lowering the limit makes views of all containers, or of the outer ones only.
LIMITS = pytest.mark.parametrize("limit", [0, 6, nodes.LARGE], ids=["all-large", "mixed", "all-small"])
SEEDED = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def perform(state, operations):
    """What each operation returned or raised."""
    seen = []
    for route, choice, key, index, value in operations:
        target = state
        for turn in route:
            inner = target.values() if isinstance(target, dict) else target
            if containers := [each for each in inner if isinstance(each, dict | list)]:
                target = containers[turn % len(containers)]
        operation = (ON_DICTS if isinstance(target, dict) else ON_LISTS)[choice]
        try:
            seen.append(json.dumps(operation(target, key, index, copy.deepcopy(value))))
        except (LookupError, ValueError) as error:
            seen.append(type(error).__name__)
    return seen


def typed(value):
    """Tells 1 from 1.0 and from true."""
    return json.dumps(value, sort_keys=True)


@LIMITS
@SEEDED
@given(STATES, CALLS)
@pytest.mark.sampled
def test_operations_match_a_plain_copy_and_their_changes_rebuild_every_version(limit, data, calls):
    with mock.patch.object(nodes, "LARGE", limit):
        session = session_in(data)
        rebuilt, history = session.state, [(session.state, typed(data))]
        for operations in calls:
            model = session.state.get()
            expected = perform(model, operations)
            made = make_call(session, lambda state: perform(state, operations))  # noqa: B023
            assert made.error is None, made.result
            assert json.loads(made.result) == expected
            assert typed(session.state.get()) == typed(model)
            rebuilt = rebuilt.apply(msgspec.json.decode(msgspec.json.encode(made.changes), type=list[Change]))
            assert typed(rebuilt.get()) == typed(model)
            history.append((session.state, typed(model)))
        for version, then in history:
            assert typed(version.get()) == then
            for other, wanted in history:
                assert typed(version.apply(version.diff(other)).get()) == wanted


@LIMITS
@settings(SEEDED, max_examples=25)
@given(STATES, st.lists(OPERATIONS, min_size=1, max_size=5))
def test_a_tool_that_refuses_changes_nothing(limit, data, operations):
    def fail(state):
        perform(state, operations)
        raise ToolError("late")

    with mock.patch.object(nodes, "LARGE", limit):
        session = session_in(data)
        made = make_call(session, fail)
    assert (made.error, made.changes) == ("tool_error", [])
    assert typed(session.state.get()) == typed(data)
