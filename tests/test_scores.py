"""Scores that checks return, from the check to the report, the comparison and the gate."""

import random

import pytest
from command import json_from, tracegrade

from tracegrade import Environment, InputError, Scored, Suite, Task, check, compare, evaluate, gate, summarize
from tracegrade.metrics.paired import estimate_scores

board = Environment(state={"marks": 0})


@board.tool
def mark(state, marks: float) -> str:
    """Set the marks."""
    state["marks"] = marks
    return "ok"


@check(covers=["/marks"], min_score={"share": 0.5, "rest": 0})
def quality(state):
    assert state["marks"] >= 0, "negative"
    return {"share": state["marks"] / 10, "rest": 1 - state["marks"] / 10}


def run_with(path, marks, checks=(quality,), **options):
    def agent(conversation, tools):
        tools.mark(marks=marks[conversation.context["n"]])
        return "Done."

    tags = [["odd"] if n % 2 else [] for n in range(len(marks))]
    tasks = [
        Task(f"t{n}", "Mark.", context={"n": n}, checks=checks, tags=each, **options) for n, each in enumerate(tags)
    ]
    return evaluate(Suite("marks", board, tasks), agent=agent, out=path, trials=1)


def outcome(run):
    summary = summarize(run)
    scores = {name: each["value"] for name, each in summary.get("scores", {}).items()}
    return [row["statuses"][0] for row in summary["by_task"]], scores


@pytest.mark.parametrize(
    ("returned", "min_score", "status", "scores"),
    [
        (0.1 + 0.7, 0.8, "passed", {"own": 0.8}),
        (0.79, 0.8, "failed", {"own": 0.79}),
        (1, 0.8, "passed", {"own": 1}),
        (False, {"a": 0.5, "b": 0}, "failed", {"a": 0, "b": 0}),
        ({"a": True, "b": 0}, {"a": 0.5, "b": 0}, "passed", {"a": 1, "b": 0}),
        (Scored(True, "fine", {"words": 120}), None, "passed", {"words": 120}),
        *[(each, None, "errored", {}) for each in (1, 0, 1.0, {"a": 1}, None)],
        *[(each, 0.8, "errored", {}) for each in (80, -1, float("nan"), "1", None, {"other": 1})],
        *[(each, {"a": 0.5, "b": 0}, "errored", {}) for each in (1, {"a": 1}, {"a": 1, "b": None})],
    ],
)
def test_what_a_returned_value_means(tmp_path, returned, min_score, status, scores):
    own = check(lambda state: returned, name="own", covers=["/marks"], min_score=min_score)
    assert outcome(run_with(tmp_path / "a.db", [1], [own])) == ([status], scores)


def test_a_failed_assert_scores_0_and_stays_in_the_mean(tmp_path):
    assert outcome(run_with(tmp_path / "a.db", [8, -1])) == (["passed", "failed"], {"share": 0.4, "rest": 0.1})


def test_the_score_of_a_crashed_check_is_unknown_in_a_failed_attempt(tmp_path):
    broken = run_with(tmp_path / "a.db", [8, 20], expect={"/marks": 8})
    assert outcome(broken) == (["passed", "failed"], {"share": None, "rest": None})
    assert gate(broken, min_score={"share": 0.1})["verdict"] == "inconclusive"
    other = run_with(tmp_path / "b.db", [8, 8], expect={"/marks": 8})
    assert {row["verdict"] for row in compare(broken, other)["scores"]} == {"inconclusive"}


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: check(len, min_score=80), "from 0 to 1"),
        (lambda: check(lambda state: 1, min_score=1), "name the check"),
        (lambda: Task("t", "Hi", checks=[quality, quality]), "two of its checks"),
        (lambda: Task("t", "Hi", checks=[check(len, min_score=0)]), "only measures"),
    ],
)
def test_mistakes_are_named(make, problem):
    with pytest.raises(InputError, match=problem):
        make()


def test_compare_finds_a_change_of_score_that_changes_no_outcome(tmp_path):
    run_with(tmp_path / "a.db", [5, 6, 5, 6, 5, 6, 5, 6])
    run_with(tmp_path / "b.db", [6, 9, 7, 7, 9, 8, 6, 8])
    document = json_from("compare", "a.db", "b.db", cwd=tmp_path)
    share, rest = document["scores"]
    assert (document["verdict"], share["verdict"], rest["verdict"]) == ("no detectable difference", "higher", "lower")
    assert share["difference"]["low"] <= share["difference"]["value"] == pytest.approx(0.2)
    assert (share["p_value"], share["p_adjusted"]) == (2 / 2**8, 4 / 2**8)
    printed = tracegrade("compare", "a.db", "b.db", cwd=tmp_path).stdout
    assert "+0.200" in printed.partition("Differences in scores")[2]


def test_the_interval_covers_the_true_difference_on_any_scale():
    chance, covered = random.Random(0), 0
    for _ in range(100):
        starts = [chance.uniform(0, 500) for _ in range(12)]
        difference, _ = estimate_scores([(each, each + chance.gauss(20, 150)) for each in starts])
        covered += difference["low"] <= 20 <= difference["high"]
    assert covered >= 95
    assert estimate_scores([(0.1, 0.3)] * 4)[1] == 2 / 2**4  # exact, where the normal approximation says 0.05


@pytest.mark.parametrize(
    ("flags", "code", "reason"),
    [
        ("--min score.share=0.7", 0, "score.share is 0.7, which meets the floor of 0.7"),
        ("--min score.share:odd=0.7", 1, "score.share is 0.6, which is below"),
        ("--max score.rest=0.2", 1, "is above the ceiling of 0.2"),
        ("--config gate.toml", 1, "the floor of 0.9"),
        ("--config gate.toml --min score.share=0.5", 0, "the floor of 0.5"),
        ("--min score.shar=0.1", 3, "the scores are share, rest"),
    ],
)
def test_the_gate_takes_a_score_as_a_metric(tmp_path, flags, code, reason):
    run_with(tmp_path / "a.db", [8, 6])
    (tmp_path / "gate.toml").write_text("min_score.share = 0.9\n")
    [rule] = json_from("gate", "a.db", *flags.split(), cwd=tmp_path, code=code)["rules"]
    assert reason in rule["reason"]
