"""Writing ATIF, and reading it back."""

import json

import atif
import pytest
from judging import by_keyword, echo, echo_suite, judge_at
from shared_data import SHARED, needs_shared
from shop import make_shop, refund_task

from tracegrade import InfrastructureError, InputError, Suite, evaluate, grade, import_traces, run_demo, summarize
from tracegrade.formats.atif.writing import write_atif
from tracegrade.testing import MockServer

METRICS = """suite agent tasks tasks_planned trials turns steps calls user_calls tool_errors attempts missing unchecked
    success_rate consistency pass_hat_k pass_at_k step_score tool_call_precision argument_accuracy reference_recall
    steps_per_success cost_per_success tokens_per_success seconds_per_success verdicts spend endings flags
    errors by_tag"""


def metrics(run):
    summary = summarize(run)
    return {name: summary[name] for name in METRICS.split()}


def events(run):
    return {(each.trace.task, each.trace.trial): (each.trace.events, each.grade) for each in run.attempts()}


def assert_round_trip(run, folder):
    written = write_atif(run, folder / "atif")
    files = list((folder / "atif").iterdir())
    assert len(files) == written == len(events(run))
    for file in files:
        atif.Trajectory.model_validate_json(file.read_bytes())
    again = import_traces(folder / "atif", folder / "again.db")
    assert metrics(again) == metrics(run)
    assert events(again) == events(run)
    assert metrics(grade(again)) == metrics(run)
    return again


def test_the_demo_keeps_its_metrics_through_two_round_trips(tmp_path):
    once = assert_round_trip(run_demo(tmp_path, trials=2)["erratic"], tmp_path / "first")
    assert_round_trip(once, tmp_path / "second")


def test_awkward_task_ids_and_errored_attempts(tmp_path, out):
    def agent(conversation, tools):
        if "outage" in conversation.messages[-1]["content"]:
            raise InfrastructureError("the provider is down")
        return echo(conversation, tools)

    tasks = [refund_task(id, prompt=id) for id in ("../a", "a", "A", "00123", "é" * 200, "outage")]
    again = assert_round_trip(evaluate(Suite("shop", make_shop(), tasks), agent=agent, trials=2, out=out), tmp_path)
    assert summarize(again)["attempts"] == {"planned": 12, "passed": 10, "failed": 0, "errored": 2, "unscored": 0}


def test_a_judges_verdicts_and_spend_are_kept(tmp_path, out):
    with MockServer(by_keyword) as server:
        suite = echo_suite({"kind": "sorry thanks", "curt": "sorry"})
        run = evaluate(suite, agent=echo, judge=judge_at(server), trials=1, out=out)
    assert summarize(assert_round_trip(run, tmp_path))["spend"]["judge"]["cost"] > 0


def test_a_file_whose_steps_were_edited_is_refused(tmp_path, out):
    write_atif(evaluate(echo_suite({"a": "hi"}, []), agent=echo, trials=1, out=out), tmp_path / "atif")
    (file,) = (tmp_path / "atif").iterdir()
    document = json.loads(file.read_text())
    document["steps"].pop()
    file.write_text(json.dumps(document))
    with pytest.raises(InputError, match="verdicts do not fit its steps"):
        import_traces(file, tmp_path / "again.db")


@needs_shared
@pytest.mark.parametrize(
    ("name", "replayed"),
    [
        ("tau2/gpt-4.1-retail.json.xz", True),
        ("tau2/gpt-4.1-telecom.json.xz", False),
        ("tau2/grok-3-airline-interrupted.json.xz", False),
        ("atif/hermes-relay-django-13741/trajectory.json.xz", False),
        ("harbor-trial/gpt-ioi-circuit__fxHfGNr", False),
    ],
)
def test_public_runs_keep_their_metrics(tmp_path, out, name, replayed):
    suite = {"suite": "tau2-retail", "data": SHARED / "suites/tau2/retail"} if replayed else {}
    assert_round_trip(import_traces(SHARED / "traces" / name, out, **suite), tmp_path)


def test_a_table_of_outcomes_overrules_an_exported_grade(tmp_path, out):
    write_atif(evaluate(echo_suite({"a": "hi"}, []), agent=echo, trials=1, out=out), tmp_path / "atif")
    (tmp_path / "table.csv").write_text("task,trial,result\na,0,failed\n")
    again = import_traces(tmp_path / "atif", tmp_path / "again.db", outcomes=tmp_path / "table.csv")
    assert again.attempt("a").status == "failed"


def test_two_exports_of_one_agent_add_up_their_trials(tmp_path):
    for name in "xy":
        run = evaluate(echo_suite({"a": "hi", "b": "hi"}, []), agent=echo, trials=2, out=tmp_path / f"{name}.db")
        write_atif(run, tmp_path / "atif" / name)
    summary = summarize(import_traces(tmp_path / "atif", tmp_path / "again.db"))
    assert (summary["trials"], summary["missing"]) == (4, 0)
