import json
import lzma

import msgspec
import pytest
from bfcl_data import function, stored
from shared_data import SHARED, needs_shared

from tracegrade.published.bfcl.checker import Question, SingleTurnChecker
from tracegrade.published.bfcl.data import BfclFunction
from tracegrade.published.bfcl.replies import prompted_calls, step_of, use_tool_names
from tracegrade.trace import PASSING, Trace


def marking(category, functions, answer, result, prompted=False):
    functions = msgspec.convert(functions, list[BfclFunction])
    step = step_of(result, "python" if prompted else None)
    step.index = step.turn = 1
    use_tool_names(step, functions)
    return SingleTurnChecker(Question.of(category, functions, answer), Trace("t", 0, [step]))


def array(items):
    return {"type": "array", "items": {"type": items}}


@pytest.mark.parametrize(
    ("schema", "accepted", "right", "wrong"),
    [
        ("integer", [1], [1], [1.0, True, "1", 2]),
        ("float", [2.0], [2, 2.0], ["2", 2.5, 10**400]),
        ("boolean", [True], [True], [1, "true"]),
        ("string", ["April 1, 2024", "it's"], ["april-1 2024", 'IT"S'], ["April 2", 1]),
        ("any", ["x"], ["X"], [["x"]]),
        ("integer", ["my_count"], ["my_count"], ["My Count", 3]),
        (array("float"), [[1.0, 2.0]], [[1.0, 2.0]], [[1, 2], [2.0, 1.0], []]),
        (array("float"), [[1.0], ""], [[1], []], [[2]]),
        (array("string"), [["New York"]], [["new york"]], [["York"], "New York"]),
        ("dict", [{"a": ["x y"], "b": [1, ""]}], [{"a": "XY"}, {"a": "xy", "b": 1}], [{}, {"a": "xy", "c": 1}]),
        (array("dict"), [[{"a": [1]}, {"a": [2]}], ""], [[{"a": 1}, {"a": 2}]], [[{"a": 2}, {"a": 1}], [1, 2]]),
    ],
)
def test_values(schema, accepted, right, wrong):
    def passes(value):
        return marking(
            "simple_python", [function("f", x=schema)], [{"f": {"x": accepted}}], stored(("f", {"x": value}))
        ).passed

    assert [value for value in right + wrong if passes(value)] == right
    assert not any(map(passes, wrong))


F, G = function("f", ["x"], x="integer", y="integer"), function("g")
TWO = [{"f": {"x": [1]}}, {"f": {"x": [2], "y": [5, ""]}}]
ONE, OTHER = ("f", {"x": 1}), ("f", {"x": 2})


@pytest.mark.parametrize(
    ("result", "step", "calls", "parts"),
    [
        (stored(OTHER, ONE), "useful", ["useful", "useful"], [1, 1, 1]),
        (stored(ONE), "skipped_tool", ["useful"], [1, 0]),
        (stored(ONE, ("f", {})), "wrong_arguments", ["useful", "wrong_arguments"], [1, 1, 0]),
        (stored(OTHER, ("f", {"x": 1, "y": 5})), "wrong_arguments", ["useful", "wrong_arguments"], [1, 1, 0]),
        (stored(ONE, ("f", '{"x": ')), "wrong_arguments", ["useful", "wrong_arguments"], [1, 1, 0]),
        (stored(ONE, ("g", {})), "wrong_tool", ["useful", "wrong_tool"], [1, 0]),
        (stored(ONE, OTHER, ONE), "redundant", ["useful", "useful", "redundant"], [1, 0]),
        (stored(ONE, OTHER, ("g", {})), "unneeded", ["useful", "useful", "unneeded"], [1, 0]),
        ("I cannot.", "skipped_tool", [], [0]),
        ("[f(x=1), f(x=2)]", "wrong", [], [1, 0]),
    ],
)
def test_steps_and_parts_agree_with_the_outcome(result, step, calls, parts):
    marked = marking("parallel_multiple", [F, G], TWO, result)
    (graded,) = marked.steps().steps
    assert (graded.verdict, [each.verdict for each in graded.calls]) == (step, calls)
    assert marked.outcome().scores == dict(zip(["deciding", "selecting", "populating"], parts, strict=False))
    assert marked.outcome().passed == (step == "useful")


def test_expected_calls_take_the_first_that_fits_and_never_go_back():
    answer = [{"f": {"x": [1, 2]}}, {"f": {"x": [1]}}]
    assert marking("parallel", [F], answer, stored(OTHER, ONE)).passed
    assert marking("parallel", [F], answer, stored(ONE, OTHER)).outcome().message == "f: x is 2, and must be 1"


@pytest.mark.parametrize(
    ("result", "broken", "empty"),
    [
        ("The function f does not fit, since f(x) needs a number.", 0, 0),
        ("", 0, 1),
        ("[]", 0, 0),
        (stored(ONE, ("f", '{"x"')), 1, 0),
        ('<tool_call>{"name": "f", "arguments": {"x": 1}}', 1, 0),
        ("[f(x=1]", 1, 0),
        ("Sure: [f(x=1)] should do.", 1, 0),
    ],
)
def test_broken_calls_are_credited_and_counted(result, broken, empty):
    outcome = marking("irrelevance", [F], None, result, prompted=True).outcome()
    assert outcome.passed
    assert outcome.scores == {"deciding": 1 - broken, "broken_abstention": broken, "empty_abstention": empty}
    assert not marking("live_relevance", [F], None, result, prompted=True).passed


def test_prompted_text_is_read_and_never_run(tmp_path):
    assert prompted_calls("```\na.b(3, x=-1, y=2*3.5, z=(n, {'k': g(1)}))\n```") == [
        ("a.b", {"x": -1, "y": 7.0, "z": ("n", {"k": "g(1)"})})
    ]
    made = tmp_path / "made"
    for value in (f"1 + len(open({str(made)!r}, 'w').name)", "9**9**9", "'a' * 10**12", "1/0", "[" * 500 + "]" * 500):
        assert prompted_calls(f"[f(x={value})]") == []
    assert not made.exists()


RECORDED = SHARED / "suites" / "bfcl" / "recorded" / "gpt-4o-2024-08-06-FC.jsonl.xz"


@needs_shared
def test_the_published_verdicts():
    lines = list(map(json.loads, lzma.decompress(RECORDED.read_bytes()).splitlines()))
    assert len(lines) == 1240
    for line in lines:
        marked = marking(line["category"], line["function"], line["ground_truth"], line["result"])
        (step,) = marked.steps().steps
        assert marked.passed == line["published"]["valid"], line["id"]
        is_broken = line["id"] == "irrelevance_68"  # it sent a script as arguments, and was credited
        assert bool(marked.outcome().scores.get("broken_abstention")) == is_broken
        assert (step.verdict in PASSING) == (marked.passed and not is_broken), line["id"]
