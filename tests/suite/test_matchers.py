import pytest

from tracegrade.errors import InputError
from tracegrade.suite.checks import is_said
from tracegrade.suite.matchers import absent, added, any_of, approx, example_of, matches, regex, unordered
from tracegrade.values import MISSING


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


@pytest.mark.parametrize(
    ("wanted", "saying", "not_saying"),
    [
        (25, ["$25.00", "It is 25.", "(25)", "10-25"], ["125", "25.5", "0.25", "A25", "25,000", "1,025"]),
        ("1250.5", ["$1,250.50"], ["250.5", "11,250.50"]),
        (250, ["100, 250"], ["1,250", "1,250,000"]),
        (-5, ["it is -5", "-$5.00", "\u22125"], ["5"]),
        (0.5, ["0.50", "$.50"], ["1.5", "10.5", "wait...5"]),
        ("00123", ["no. 00123"], ["123", "001234"]),
        ("Can't  refund", ["I CAN\u2019T\nrefund it"], ["I can refund"]),
        ("A1", ["order a1."], ["A12"]),
        ("A1 ", ["order a1."], ["A12"]),
        (any_of("sorry", 5), ["Sorry!", "5 days"], ["15 days"]),
        (approx(10, 0.5), ["about 10.4"], ["10.6"]),
        (regex(r"\bT-\d+"), ["see T-12"], ["see t-12"]),
    ],
)
def test_what_counts_as_said(wanted, saying, not_saying):
    assert [text for text in saying if not is_said(wanted, text)] == []
    assert [text for text in not_saying if is_said(wanted, text)] == []
