"""Real tau runs, imported and reported as a user would, against their published and counted figures."""

import json

import pytest
from command import json_from
from shared_data import SHARED, needs_shared

from tracegrade import InputError, gate, grade, import_traces, summarize

pytestmark = needs_shared

TRACES, RETAIL = SHARED / "traces", SHARED / "suites/tau2/retail"
TAU_FILES = sorted(str(path.relative_to(TRACES)) for path in TRACES.glob("tau*/*.xz"))


def fraction(ratio):
    return f"{ratio['numerator']}/{ratio['denominator']}"


def test_the_published_airline_figures(tmp_path):
    report = json_from("import", TRACES / "tau-bench/gpt-4o-airline-4trials.json.xz", "--out", "run.db", cwd=tmp_path)
    assert [round(value, 3) for value in report["pass_hat_k"].values()] == [0.420, 0.273, 0.220, 0.200]
    assert (report["calls"], report["steps"], report["cost_per_success"]["value"]) == (1164, 2454, None)
    assert report["consistency"]["per_trial"] == [0.42, 0.44, 0.40, 0.42]


@pytest.mark.parametrize("name", TAU_FILES)
@pytest.mark.sampled
def test_every_tau_file_reports_its_right_answers(out, name):
    answers = json.loads((TRACES / "answers.json").read_text())[name]["answers"]
    report = summarize(import_traces(TRACES / name, out))
    found = [report[key] for key in ("tasks", "steps", "calls", "user_calls", "tool_errors")]
    keys = ("tasks", "assistant_messages", "agent_tool_calls", "user_tool_calls", "tool_errors")
    assert found == [answers[key] for key in keys]
    assert (report["success_rate"]["scored"], report["attempts"]["passed"]) == (
        answers["attempts"],
        answers["successes"],
    )
    for key in ("pass_hat_k", "pass_at_k"):
        assert {k: report[key][k] for k in answers[key]} == pytest.approx(answers[key], abs=1e-6)
    assert report["cost_per_success"]["value"] == pytest.approx(answers.get("agent_cost_per_success"), abs=1e-6)
    if "db_match" in answers:
        assert fraction(report["recorded"]["state_matched"]) == answers["db_match"]
        assert fraction(report["recorded"]["actions_matched"]) == answers["action_checks_matched"]
    assert summarize(grade(out)) == report


@pytest.mark.parametrize(("name", "attempts"), [("gpt-4.1", 40), ("gpt-4.1-sft", 40), ("toolorchestra", 114)])
def test_replay_reproduces_every_recorded_database_verdict(out, name, attempts):
    run = import_traces(TRACES / f"tau2/{name}-retail.json.xz", out, suite="tau2-retail", data=RETAIL)
    report = summarize(run)
    assert fraction(report["replay"]["state_agreement"]) == f"{attempts}/{attempts}"
    assert report["replay"]["disagreements"] == []
    assert report["flags"].keys() <= {"wrong_statement"}  # about the agents' words, which a replay leaves as they were


def test_replay_lists_where_an_older_environment_disagrees(out):
    run = import_traces(TRACES / "tau-bench/agentrx-retail-100.json.xz", out, suite="tau2-retail", data=RETAIL)
    assert sum(not attempt.grade.state_passed for attempt in run.attempts()) == 24
    assert [each["task"] for each in summarize(run)["replay"]["disagreements"]] == ["36", "37", "98"]


def test_an_interrupted_run_cannot_settle_a_gate(out):
    run = import_traces(TRACES / "tau2/grok-3-airline-interrupted.json.xz", out)
    assert gate(run, min_success=0.5)["verdict"] == "inconclusive"


def test_the_wrong_suite_and_a_file_given_twice_are_refused(out):
    airline = TRACES / "tau2/gpt-4.1-airline.json.xz"
    with pytest.raises(InputError, match="right suite"):
        import_traces(airline, out, suite="tau2-retail", data=RETAIL)
    with pytest.raises(InputError, match="count twice"):
        import_traces([airline, airline], out)
    assert list(out.parent.iterdir()) == []
