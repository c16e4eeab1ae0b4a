import random

import pytest
from grids import summarize_tallies
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.proportion import proportion_confint

from tracegrade import InputError
from tracegrade.metrics.estimators import rate_interval
from tracegrade.metrics.gate.decision import decide
from tracegrade.metrics.gate.results import RunResults
from tracegrade.metrics.gate.rules import rules_from
from tracegrade.trace import Tally, Usage

STATUSES = {"+": "passed", "-": "failed", "E": "errored", "?": "unscored", "u": "passed"}


def tallies_of(grid):
    """A row per task and a mark per trial: + - E ?, u for a pass with unchecked checks, and . for missing."""
    return [
        Tally(str(task), trial, STATUSES[mark], unchecked=int(mark == "u"))
        for task, row in enumerate(grid)
        for trial, mark in enumerate(row)
        if mark != "."
    ]


def summary_of(*grid):
    return summarize_tallies({str(task): [] for task in range(len(grid))}, len(grid[0]), tallies_of(grid))


def verdict_of(grid, floor, confident=False):
    run = RunResults({str(task): [] for task in range(len(grid))}, len(grid[0]), tallies_of(grid))
    return decide(rules_from({"min_success": floor, "confident": confident}, has_baseline=False), run)


def test_the_success_rate_is_a_mean_over_tasks_and_carries_its_counts():
    rate = summary_of("+++", "-EE")["success_rate"]
    assert (rate["value"], rate["scored"], rate["planned"]) == (0.5, 4, 6)


def test_one_pass_and_99_outages():
    grid = ["+"] + ["E"] * 99
    rate = summary_of(*grid)["success_rate"]
    assert (rate["scored"], rate["planned"], rate["at_worst"], rate["at_best"]) == (1, 100, 0.01, 1)
    assert verdict_of(grid, 0.8)["verdict"] == "inconclusive"


def test_with_nothing_scored_every_figure_is_unknown():
    summary = summary_of("EE", "?.")
    assert summary["success_rate"]["value"] is summary["success_rate"]["low"] is summary["pass_hat_k"]["1"] is None
    assert summary["consistency"]["per_trial"] == [None, None]
    assert summary["steps_per_success"]["value"] is summary["step_score"]["value"] is None


def test_pass_k():
    summary = summary_of("+++-")
    assert summary["pass_hat_k"] == {"1": 0.75, "2": 0.5, "3": 0.25, "4": 0}
    assert summary["pass_at_k"] == {"1": 0.75, "2": 1, "3": 1, "4": 1}
    assert "C(c,k)/C(n,k)" in summary["pass_k_basis"]["convention"]


def test_pass_k_is_undefined_where_a_task_has_too_few_scored_attempts():
    summary = summary_of("+++", "++E")
    assert (summary["pass_hat_k"], summary["pass_k_basis"]["fewest_scored"]) == ({"1": 1, "2": 1, "3": None}, 2)


def test_trials_of_90_and_74_percent():
    summary = summary_of(*["++"] * 37, *["+-"] * 8, *["--"] * 5)
    assert (summary["consistency"]["min"], summary["consistency"]["max"]) == (0.74, 0.9)
    assert summary["success_rate"]["value"] == 0.82


def test_an_incomplete_trial_is_left_out_of_the_range():
    trials = summary_of("++", "-.")["consistency"]
    assert (trials["per_trial"], trials["min"], trials["max"]) == ([0.5, 1], 0.5, 0.5)


def test_ratios_are_of_sums_and_failures_are_paid_for():
    tallies = [
        Tally("a", 0, "passed", steps=2, steps_graded=1, steps_passed=1, usage=Usage(10, 1, cost=0.1), seconds=1),
        Tally("b", 0, "failed", steps=10, steps_graded=9, steps_passed=0, usage=Usage(90, 9, cost=0.2), seconds=3),
    ]
    summary = summarize_tallies({"a": ["x"], "b": ["x", "y"]}, 1, tallies, gpus=2)
    assert summary["step_score"]["value"] == 0.1
    keys = ("steps_per_success", "cost_per_success", "tokens_per_success", "gpu_seconds_per_success")
    assert [summary[key]["value"] for key in keys] == [12, 0.3, 110, 8]
    assert summary["steps_per_passed_attempt"]["value"] == 2
    assert [(tag["tag"], tag["success_rate"]["value"]) for tag in summary["by_tag"]] == [("x", 0.5), ("y", 0)]


def test_one_unknown_cost_makes_the_total_unknown():
    tallies = [Tally("a", 0, "passed", usage=Usage(1, 1, cost=1)), Tally("a", 1, "passed", usage=Usage(1, 1))]
    summary = summarize_tallies({"a": []}, 2, tallies)
    assert summary["cost_per_success"] == {"value": None, "numerator": None, "denominator": 2}
    assert (summary["tokens_per_success"]["value"], summary["spend"]["agent"]["cost_known"]) == (2, 1)


@pytest.mark.parametrize(("passes", "tasks"), [(0, 5), (5, 5), (21, 50), (1, 200), (1, 1)])
def test_with_one_trial_the_interval_is_agresti_coull(passes, tasks):
    expected = proportion_confint(passes, tasks, method="agresti_coull")
    assert rate_interval([(int(task < passes), 1) for task in range(tasks)]) == pytest.approx(expected)


def test_more_trials_of_the_same_results_do_not_narrow_the_interval():
    assert rate_interval([(50, 50)] * 8 + [(0, 50)] * 2) == rate_interval([(1, 1)] * 8 + [(0, 1)] * 2)


@pytest.mark.parametrize(("tasks", "trials"), [(5, 3), (20, 1), (20, 5), (50, 3)])
@pytest.mark.parametrize(("alpha", "beta"), [(0.5, 0.5), (2, 0.2), (5, 5)])
def test_the_interval_covers_the_true_rate(tasks, trials, alpha, beta):
    rng, truth, covered = random.Random(7), alpha / (alpha + beta), 0
    for _ in range(1000):
        rates = [rng.betavariate(alpha, beta) for _ in range(tasks)]
        low, high = rate_interval([(sum(rng.random() < rate for _ in range(trials)), trials) for rate in rates])
        covered += low <= truth <= high
    assert covered >= 930


@pytest.mark.parametrize(
    ("grid", "floor", "verdict"),
    [
        (["++++-"], 0.8, "pass"),
        (["+", "+", "-"] * 10, 0.7, "fail"),
        (["+++++++---"] * 10, 0.7, "pass"),
        (["++++E"], 0.8, "pass"),
        (["+++E-"], 0.8, "inconclusive"),
        (["+++.-"], 0.8, "inconclusive"),
        (["+++?-"], 0.8, "inconclusive"),
        (["+++u-"], 0.8, "inconclusive"),
        (["++E--"], 0.8, "fail"),
        (["uuu--"], 0.8, "fail"),
        (["EE"], 0, "inconclusive"),
    ],
)
def test_the_gate_is_inconclusive_only_where_open_attempts_could_change_it(grid, floor, verdict):
    assert verdict_of(grid, floor)["verdict"] == verdict


def test_a_confident_gate_reads_the_interval():
    few, many = ["+"] * 9 + ["-"], ["+"] * 180 + ["-"] * 20
    assert [verdict_of(grid, 0.8, True)["verdict"] for grid in (few, many)] == ["inconclusive", "pass"]
    assert verdict_of(many, 0.99, True)["verdict"] == "fail"


def test_the_gate_warns_of_a_single_trial_and_never_prints_a_miss_as_the_floor():
    decision = verdict_of(["+"] * 1999 + ["-"] * 501, 0.8)
    assert "79.96%" in decision["rules"][0]["reason"]
    assert "One trial" in decision["warnings"][0]
    assert verdict_of(["++"], 0.8)["warnings"] == []


@pytest.mark.parametrize("floor", [80, -0.1, float("nan")])
def test_a_floor_outside_0_to_1_is_bad_input(floor):
    with pytest.raises(InputError, match="between 0 and 1"):
        verdict_of(["+"], floor)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("+-E?u.", min_size=3, max_size=3), min_size=1, max_size=8), st.randoms(use_true_random=False))
def test_the_order_of_attempts_changes_nothing_and_rates_stay_in_range(grid, rng):
    tallies = tallies_of(grid)
    for tally in tallies:
        tally.usage, tally.seconds, tally.reason = Usage(1, 1, cost=rng.random()), rng.random(), str(rng.random())
    tags = {str(task): [f"tag{task % 2}"] for task in range(len(grid))}
    summary = summarize_tallies(tags, 3, tallies)
    rng.shuffle(tallies)
    assert summarize_tallies(tags, 3, tallies) == summary
    rate = summary["success_rate"]
    assert rate["value"] is None or 0 <= rate["low"] <= rate["value"] <= rate["high"] <= 1
    assert all(
        value is None or 0 <= value <= 1 for key in ("pass_hat_k", "pass_at_k") for value in summary[key].values()
    )
