import subprocess
import sys
from xml.etree import ElementTree

import pytest
from command import SUITE, json_from, tracegrade
from grids import numbered, run_grid
from shop import refund_task

from tracegrade import InputError, compare, gate, summarize
from tracegrade.metrics.gate.decision import decide
from tracegrade.metrics.gate.results import RunResults
from tracegrade.metrics.gate.rules import rules_from
from tracegrade.report.ci import run_junit
from tracegrade.trace import Tally


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    grid = {"pay-1": "+++", "pay-2": "+~+", "ask-1": "+--", "ask-2": "++-"}
    return run_grid(tmp_path_factory.mktemp("gate") / "run.db", grid, tags={id: [id[:3]] for id in grid})


@pytest.mark.parametrize(
    ("rule", "passing", "failing"),
    [
        ("min_success", 0.75, 0.76),
        ("min_worst_trial", 0.5, 0.51),
        ("max_spread", 0.5, 0.49),
        ("min_pass_hat_3", 0.5, 0.6),
        ("min_pass_hat_2", 0.58, 0.59),
        ("max_pass_at_3", 1, 0.9),
        ("max_cost_per_success", 0.014, 0.013),
        ("max_steps_per_success", 3, 2.8),
        ("must_pass", ["pay-*"], ["pay-1", "ask-2"]),
        ("tags", {"pay": {"min_success": 1}}, {"ask": {"min_success": 0.6}}),
    ],
)
def test_each_rule_passes_at_its_limit_and_fails_past_it(run, rule, passing, failing):
    assert [gate(run, **{rule: limit})["verdict"] for limit in (passing, failing)] == ["pass", "fail"]


def test_step_rules_warn_unless_declared_blocking(run):
    decision = gate(run, min_success=0.5, min_step_score=0.99)
    assert (decision["verdict"], decision["rules"][1]["verdict"]) == ("pass", "warn")
    assert gate(run, min_step_score=0.99, blocking=["step_score"])["verdict"] == "fail"


def test_what_cannot_be_known_is_inconclusive(run, tmp_path):
    unpriced = run_grid(tmp_path / "a.db", numbered("+"), cost=None)
    errored = run_grid(tmp_path / "b.db", numbered("++", "+E"))
    cases = [(run, {"min_pass_hat_4": 0.1}), (unpriced, {"max_cost_per_success": 9}), (unpriced, {"max_spread": 1})]
    rules = [{"max_cost_per_success": 9}, {"must_pass": ["t1"]}, {"min_worst_trial": 0.9}, {"max_spread": 0.1}]
    assert {gate(each, **rule)["verdict"] for each, rule in cases + [(errored, rule) for rule in rules]} == {
        "inconclusive"
    }
    assert gate(errored, must_pass=["t0"], min_worst_trial=0.5)["verdict"] == "pass"
    assert gate(errored, must_pass=["t1"], max_success=0.5)["verdict"] == "fail"


@pytest.mark.parametrize(("status", "trusted"), [("passed", "pass"), ("failed", "fail")])
def test_a_provisional_judge_can_neither_pass_nor_block(status, trusted):
    rules, tallies = rules_from({"min_success": 0.5}, has_baseline=False), [Tally("t", 0, status, judge_decided=True)]
    verdicts = [
        decide(rules, RunResults({"t": []}, 1, tallies, provisional))["verdict"] for provisional in (True, False)
    ]
    assert verdicts == ["inconclusive", trusted]


def test_no_regression_beyond_a_margin(tmp_path):
    baseline, worse, unsure = (
        run_grid(tmp_path / f"{marks}.db", numbered(*marks)) for marks in ("++++++++--", "-+++++++--", "E+++++++--")
    )
    verdicts = [gate(worse, baseline=baseline, max_regression=margin)["verdict"] for margin in (None, 0.09, 0.1)]
    assert verdicts == ["fail", "fail", "pass"]
    assert gate(worse, baseline=baseline)["rules"][0]["tasks"] == ["t0"]
    assert gate(worse, baseline=baseline, max_regression=0.1, confident=True)["verdict"] == "inconclusive"
    assert [gate(unsure, baseline=baseline)["verdict"], gate(baseline, baseline=baseline)["verdict"]] == [
        "inconclusive",
        "pass",
    ]


def test_a_confident_gate_agrees_with_compare(tmp_path):
    baseline, worse = (run_grid(tmp_path / f"{lost}.db", numbered(*"-" * lost, *"+" * (20 - lost))) for lost in (0, 5))
    assert compare(baseline, worse)["verdict"] == "no detectable difference"
    assert gate(worse, baseline=baseline, confident=True)["verdict"] == "inconclusive"


def test_a_task_whose_rubric_was_not_checked_is_no_clean_pass_in_junit(out):
    run = run_grid(out, {"t": "+"}, tasks=[refund_task("t", rubric=["It is polite."])])
    assert "<skipped" in run_junit(summarize(run))


def test_a_candidate_with_10_of_200_tasks_never_passes(tmp_path):
    baseline = run_grid(tmp_path / "a.db", numbered(*"-" * 190, *"+" * 10))
    candidate = run_grid(tmp_path / "b.db", numbered(*"+" * 10))
    with pytest.raises(InputError, match="not comparable"):
        gate(candidate, baseline=baseline)
    for margin in (0, 0.05, 1):
        assert gate(candidate, baseline=baseline, common_tasks=True, max_regression=margin)["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min_sucess = 0.8", "did you mean min_success"),
        ("min_success = 80", "between 0 and 1"),
        ("min_success = '0.8'", "between 0 and 1"),
        ("min_success = ", "line 1"),
        ("", "no rule"),
        ("baseline = ''", "not empty"),
        ("max_regression = 0.1", "needs a baseline"),
        ("must_pass = ['nothing']", "fits no task"),
        ("[tags.none]\nmin_success = 1", "its tags are: ask, pay"),
        ("[tags.pay]\nconfident = true", "no rule for a tag"),
        ("min_success = 1\nblocking = ['success']", "step metrics"),
    ],
)
def test_a_bad_gate_file_is_refused(run, tmp_path, text, message):
    (tmp_path / "gate.toml").write_text(text + "\n")
    with pytest.raises(InputError, match=message):
        gate(run, tmp_path / "gate.toml")


def test_a_file_with_flags_on_top_as_markdown_and_junit(run, tmp_path):
    rules = f"baseline = '{run.path}'\nmin_success = 0.9\nmin_step_score = 1\n[tags.pay]\nmin_success = 1\n"
    (tmp_path / "gate.toml").write_bytes(rules.replace("\n", "\r\n").encode("utf-8-sig"))
    command = ("gate", run.path, "--config", "gate.toml")
    assert (
        "| min_success | fail |" in tracegrade(*command, "--markdown", "--junit", "g.xml", cwd=tmp_path, code=1).stdout
    )
    totals = ElementTree.parse(tmp_path / "g.xml").find("testsuite").attrib
    assert [totals[key] for key in ("tests", "failures", "errors", "skipped")] == ["4", "1", "0", "1"]
    decision = json_from(*command, "--min-success", 0.7, "--max", "spread:ask=1", cwd=tmp_path)
    assert [(rule["rule"], rule["tag"]) for rule in decision["rules"]][2:4] == [
        ("min_success", "pay"),
        ("max_spread", "ask"),
    ]
    tracegrade("report", run.path, "--junit", "r.xml", cwd=tmp_path)
    assert [case.get("name") for case in ElementTree.parse(tmp_path / "r.xml").findall(".//failure/..")] == [
        "ask-1",
        "ask-2",
    ]
    assert "not overwritten" in tracegrade("report", run.path, "--junit", run.path, cwd=tmp_path, code=2).stderr


@pytest.mark.parametrize(("marks", "verdict"), [("+++++" * 9 + "-----", "pass"), ("+-+-+-+-+-", "fail")])
def test_a_gated_run_stops_once_the_verdict_is_settled_and_can_be_finished(out, marks, verdict):
    grid = numbered(*(marks[at % 10 * 5 % len(marks) :][:5] for at in range(60)))
    rules = {"min_success": 0.7}
    cut = summarize(run_grid(out, grid, gate=rules))
    assert (cut["cut_short"], cut["missing"] >= 150, "cut short" in cut["notes"][0]) == (True, True, True)
    assert (gate(out, rules)["verdict"], "in random order" in gate(out, rules)["rules"][0]["reason"]) == (verdict, True)
    assert summarize(run_grid(out, grid, gate=rules, resume=True))["missing"] == cut["missing"]
    whole = summarize(run_grid(out, grid, resume=True))
    assert (whole["cut_short"], whole["missing"], gate(out, rules)["verdict"]) == (False, 0, verdict)


def test_a_rule_that_rests_on_unreviewed_tasks_can_fail_but_passes_only_if_allowed(out, tmp_path):
    run_grid(out, {"read": "++", "draft": "+-"}, tags={"read": ["core"], "draft": ["unreviewed"]})
    for rules in ({"min_success": 0.7}, {"baseline": out}):
        assert [gate(out, **rules, allow_unreviewed=each)["verdict"] for each in (False, True)] == [
            "inconclusive",
            "pass",
        ]
    assert gate(out, min_success=0.8)["verdict"] == gate(out, must_pass="draft")["verdict"] == "fail"
    assert gate(out, must_pass="read", tags={"core": {"min_success": 1}})["verdict"] == "pass"
    assert "tracegrade review" in tracegrade("gate", out, "--min-success", 0.7, cwd=tmp_path, code=3).stdout
    tracegrade("gate", out, "--min-success", 0.7, "--allow-unreviewed", cwd=tmp_path)
    (tmp_path / "gate.toml").write_text("min_success = 0.7\nallow_unreviewed = true")
    tracegrade("gate", out, "--config", "gate.toml", cwd=tmp_path)


@pytest.mark.parametrize(
    ("marks", "allowed", "verdict"), [("++", False, "inconclusive"), ("++", True, "pass"), ("--", False, "fail")]
)
def test_unreviewed_tasks_stop_a_run_early_only_with_a_verdict(out, marks, allowed, verdict):
    grid, rules = numbered(*[marks] * 30), {"min_success": 0.5, "allow_unreviewed": allowed}
    run = run_grid(out, grid, tags={id: ["unreviewed"] for id in grid}, gate=rules, concurrency=1)
    assert (gate(run, rules)["verdict"], summarize(run)["cut_short"]) == (verdict, verdict != "inconclusive")


def test_a_run_that_was_merely_interrupted_is_no_random_sample(out):
    run_grid(out, numbered(*["+++++"] * 60), max_run_cost=1, concurrency=1)
    assert gate(out, min_success=0.7)["verdict"] == "inconclusive"


def test_a_failed_must_pass_task_stops_the_run_and_a_bad_gate_starts_none(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    command = ("run", "suite.py", "--agent", "suite.py:agent", "--gate", "gate.toml", "--trials", 50, "--out", "run.db")
    (tmp_path / "gate.toml").write_text("must_pass = ['none']")
    tracegrade(*command, cwd=tmp_path, code=2)
    (tmp_path / "gate.toml").write_text("must_pass = ['half']")
    summary = json_from(*command, cwd=tmp_path, code=1)
    assert (summary["gate"]["verdict"], summary["cut_short"]) == ("fail", True)


@pytest.mark.parametrize(
    ("options", "selection", "result"),
    [
        ("", (), "1 failed, 1 passed"),
        ("", ("-k", "full"), "1 passed, 1 deselected"),
        (", gate={'min_success': 0.5}", (), "2 passed, 1 xfailed"),
        (", gate={'min_success': 0.9}", (), "1 failed, 1 passed, 1 xfailed"),
    ],
)
def test_a_suite_runs_as_pytest_tests(tmp_path, options, selection, result):
    (tmp_path / "suite.py").write_text(SUITE)
    module = f"from tracegrade import as_tests\ntest_shop = as_tests('suite.py', agent='suite.py:agent'{options})\n"
    (tmp_path / "test_agent.py").write_text(module)
    plugins = ("--disable-plugin-autoload", "-p", "tracegrade.pytest_plugin")
    command = [sys.executable, "-m", "pytest", "-q", *plugins, *selection, tmp_path / "test_agent.py"]
    printed = subprocess.run(command, cwd=tmp_path.parent, capture_output=True, text=True, check=False).stdout
    assert printed.splitlines()[-1].startswith(result), printed
