import pytest

from tracegrade._util.values import MISSING
from tracegrade.errors import InputError
from tracegrade.suite.matchers import absent, added, any_of, approx, example_of, matches, regex, unordered


@pytest.mark.parametrize(
    ("expected", "accepted", "refused"),
    [
        (33, [33, 33.0], ["33", 33.01, MISSING]),
        (1, [1.0], [True]),
        (None, [None], [MISSING, 0, ""]),
        ({"a": 1}, [{"a": 1.0}], [{}, {"a": 1, "b": 2}, [1]]),
        ([1, 2], [[1, 2]], [[2, 1], [1], [1, 2, 3]]),
        (any_of("a", approx(1), absent()), ["a", 1.004, MISSING], ["b", None]),
        (approx(1.1, 0.1), [1, 1.2], [1.21, 0.99, True, "1.1", 10**400, MISSING]),
        (regex(r"A\d"), ["see A1."], ["a1", 1, MISSING]),
        (unordered(["A", "A", "B"]), [["B", "A", "A"]], [["A", "B"], ["A", "B", "B"], "AAB"]),
        (unordered([any_of(1, 2), 1]), [[1, 2], [2, 1]], [[2, 2]]),
        ({"a": absent()}, [{}], [{"a": None}]),
        (added({"to": regex("@")}), [{"id": 7, "to": "a@b"}], [{"id": 7}, "a@b"]),
    ],
)
def test_what_an_expected_value_accepts(expected, accepted, refused):
    assert [value for value in accepted if not matches(expected, value)] == []
    assert [value for value in refused if matches(expected, value)] == []


def test_a_reference_runs_with_each_matchers_example():
    arguments = {"a": any_of(approx(2), 3), "b": regex("x", example="xy"), "c": absent(), "d": unordered([1])}
    assert example_of(arguments) == {"a": 2, "b": "xy", "d": [1]}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (any_of, "at least one"),
        (lambda: any_of(absent), "is a function"),
        (lambda: any_of(1j), "cannot be compared"),
        (lambda: approx("1"), "needs a number"),
        (lambda: approx(1, -1), "0 or more"),
        (lambda: regex("("), "not a valid pattern"),
        (lambda: regex("a", example="b"), "its own example"),
        (lambda: unordered("ab"), "needs a list"),
        (lambda: added({}, count=-1), "0 or more"),
    ],
)
def test_a_malformed_matcher_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
