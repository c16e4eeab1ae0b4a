"""Real documents fit their exported types, and a user's script that uses those types passes a type checker."""

import inspect
import json
import subprocess
import sys
import typing

import msgspec
import pytest
from app_model import plan, scripted_model, shop
from judging import by_keyword, echo, echo_suite, judge_at
from shop import make_shop, refund_task

import tracegrade as tg
from tracegrade import results
from tracegrade.testing import MockServer

DOCUMENTS = {
    function.__name__: kind
    for function in (getattr(tg, name) for name in tg.__all__)
    if inspect.isfunction(function) and typing.is_typeddict(kind := inspect.signature(function).return_annotation)
}

SCRIPT = """\
from typing import assert_type

import tracegrade
from tracegrade import Attempt, Call, GateResult, Progress, Step, Summary
from tracegrade.results import Ratio


def on_progress(progress: Progress) -> None:
    assert_type(progress.cost, float | None)


run = tracegrade.evaluate("demo", on_progress=on_progress)
summary: Summary = tracegrade.summarize(run)
assert_type(summary["success_rate"]["value"], float | None)
assert_type(summary["by_task"][0]["step_score"], Ratio)
decision: GateResult = tracegrade.gate(run, min_success=0.9)
assert_type([rule["reason"] for rule in decision["rules"]], list[str])
assert_type(tracegrade.compare(run, run)["runs"][0]["attempts"]["passed"], int)
assert_type(tracegrade.explain(run)["attempts"][0]["broke_at"], int | None)
attempt: Attempt = run.attempt("refund")
assert_type(attempt.trace.steps[0], Step)
assert_type(attempt.trace.calls, list[Call])

# --strict reports an ignore that is not needed, so each of these mistakes must be caught.
summary["sucess_rate"]  # type: ignore[typeddict-item]
decision["verdict"] == "passed"  # type: ignore[comparison-overlap]
tracegrade.sumarize  # type: ignore[attr-defined]
"""


def checked(function, *args, **options):
    """Call it, and validate the result. msgspec drops unknown keys, so the comparison catches those."""
    document = function(*args, **options)
    plain = json.loads(json.dumps(document))
    assert msgspec.convert(plain, DOCUMENTS[function.__name__]) == plain
    return document


def check_run(run):
    for attempt in run.attempts():
        checked(tg.show, run, attempt.trace.task, attempt.trace.trial)
    return checked(tg.summarize, run)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return tg.run_demo(tmp_path_factory.mktemp("demo"), trials=2)


def test_every_document_has_an_exported_type_down_to_its_parts():
    def parts(kind):
        inner = typing.get_type_hints(kind).values() if typing.is_typeddict(kind) else typing.get_args(kind)
        return set(filter(typing.is_typeddict, [kind])).union(*map(parts, inner))

    exported = set(filter(typing.is_typeddict, vars(results).values()))
    assert {part for kind in DOCUMENTS.values() for part in parts(kind)} == exported
    assert all(getattr(tg, kind.__name__) is kind for kind in DOCUMENTS.values())
    assert [kind for kind in exported if not kind.__doc__] == []
    functions = [each for name in tg.__all__ if inspect.isfunction(each := getattr(tg, name))]
    assert [each for each in functions if inspect.signature(each).return_annotation == dict[str, typing.Any]] == []


def test_an_unknown_key_is_refused_at_any_depth():
    def list_suites():
        document = tg.list_suites()
        document["suites"][0]["extra"] = 1
        return document

    checked(tg.list_suites)
    with pytest.raises(AssertionError):
        checked(list_suites)


def test_the_demos_documents(demo, tmp_path):
    steady, erratic = demo["steady"], demo["erratic"]
    assert check_run(erratic)["by_tag"]
    assert checked(tg.compare, steady, erratic, steady)["correction"]
    rules = {"min_success": 0.9, "min_step_score": 1, "must_pass": ["refund-*"], "baseline": steady.path}
    assert len(checked(tg.gate, erratic, **rules)["rules"]) == 4
    explained = checked(tg.explain, erratic)
    assert explained["flaky"] and any(each["origin"] for each in explained["attempts"])
    assert checked(tg.html_report, steady, tmp_path / "report.html", explain=False, max_megabytes=0)["left_out"]
    assert checked(tg.draft, steady, tmp_path / "tasks.yaml")["audit"]
    assert checked(tg.review, tmp_path / "tasks.yaml")["groups"]


def test_an_imports_documents(demo, tmp_path):
    assert checked(tg.export, demo["erratic"], traces := tmp_path / "run.atif")["written"]
    assert "replay" in check_run(tg.import_traces(traces, suite="demo", out=tmp_path / "imported.db"))


def test_a_judged_runs_documents(out, tmp_path):
    suite = echo_suite({"polite": "sorry, thanks", "curt": "rubbish"})
    with MockServer(by_keyword) as server:
        run = tg.evaluate(suite, agent=echo, judge=judge_at(server), judge_steps=True, trials=1, out=out)
    assert checked(tg.sample_for_labels, run, tmp_path / "sample.csv")["criteria"]
    (labels := tmp_path / "labels.csv").write_text(
        "task,trial,criterion,label\npolite,0,It says sorry.,pass\ncurt,0,It says sorry.,fail\n"
    )
    assert checked(tg.calibrate, run, labels)["judge"]["criteria"]
    assert check_run(run)["judge"]["corrected_success_rate"]


def test_the_documents_of_a_fork_a_shard_faults_and_scores(tmp_path):
    scored = tg.check(lambda state: 0.5, name="half", min_score=0.1)
    task = refund_task(checks=[scored], faults=[tg.Fault("error", tool="issue_refund")])
    suite = tg.Suite("shop", make_shop(), [task])
    run = tg.evaluate(suite, agent=echo, trials=2, shard="1/1", out=tmp_path / "run.db")
    summary = check_run(run)
    assert summary["shard"] and summary["faults"] and summary["scores"]
    assert checked(tg.compare, run, run)["scores"]
    edit = tg.call("issue_refund", order_id="A1", amount=25)
    forked = tg.fork(run, task.id, at=1, trials=1, call=edit, agent=echo, suite=suite, out=tmp_path / "fork.db")
    assert checked(tg.summarize_fork, forked)["fork"]["calls"]
    check_run(forked)


def test_the_documents_of_audit_and_serve():
    suite = tg.Suite("shop", make_shop(), [tg.Task("vacuous", "Hello.", never_says="secret")])
    assert checked(tg.audit, suite)["findings"][0]["silent"]
    assert checked(tg.serve, suite, "vacuous", lambda request: None)["messages"]


def test_an_apps_documents(tmp_path, out, monkeypatch):
    hand_off, refund = tg.call("transfer_to_billing"), tg.call("refund", number="A1", amount=5, reason="broken")
    suite = tg.Suite("shop", shop(tmp_path), [tg.Task("t", plan(hand_off), reference=[hand_off, refund])])
    with scripted_model(monkeypatch):
        run = tg.evaluate(suite, trials=1, out=out)
        assert checked(tg.explain, run, suite=suite)["attempts"][0]["edits"]
    check_run(run)
    checked(tg.compare, run, run)


@pytest.mark.heavy
def test_a_users_script_passes_a_strict_type_checker(tmp_path, pytestconfig):
    pytest.importorskip("mypy")
    (script := tmp_path / "release.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", script]
    # From the project's folder, whose cache saves most of the time.
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
