"""An attempt passes only when shown to be right, and a failed check fails it whatever else went wrong."""

import sqlite3
import threading
from contextlib import closing

import pytest
from judging import by_keyword, echo, echo_suite, judge_at
from shop import as_reference, make_shop, play, refund, refund_task, scripted

import tracegrade
from tracegrade import InfrastructureError, Limits, Suite, compare, evaluate, never_call, summarize
from tracegrade.report.ci import run_junit
from tracegrade.report.diagnosis import audit_blocks
from tracegrade.testing import MockServer

MOVE = ("set_address", {"order_id": "A2", "address": "Elsewhere"})


def statuses(run):
    return [attempt.status for attempt in run.attempts()]


def crashes(state):
    raise KeyError("oops")


def test_an_attempt_that_needs_a_judge_is_unscored_until_one_is_asked(tmp_path):
    suite = echo_suite({"right": "sorry, thanks", "rude": "asdf", "idle": "idle"})
    run = evaluate(suite, agent=echo, trials=1, out=tmp_path / "run.db")
    summary = summarize(run)
    assert statuses(run) == ["unscored", "unscored", "failed"]
    assert summary["success_rate"]["scored"] == 1
    assert 'failures="1" errors="0" skipped="2"' in run_junit(summary)
    assert tracegrade.gate(run, {"min_success": 0.5})["verdict"] == "inconclusive"
    with MockServer(by_keyword) as server:
        assert statuses(tracegrade.grade(run, suite, judge=judge_at(server))) == ["passed", "failed", "failed"]


def test_a_stored_pass_that_no_judge_saw_stays_until_regraded_and_passes_no_gate(tmp_path):
    suite = echo_suite({"a": "asdf"})
    run = evaluate(suite, agent=echo, trials=1, out=tmp_path / "run.db")
    with closing(sqlite3.connect(run.path)) as file, file:
        passed = "json_set({}, '$.status', 'passed')".format
        file.execute(f"UPDATE grades SET status = 'passed', tally = {passed('tally')}, grade = {passed('grade')}")
    assert (statuses(run), summarize(run)["success_rate"]["at_worst"]) == (["passed"], 0)
    assert tracegrade.gate(run, min_success=0.5)["verdict"] == "inconclusive"
    assert statuses(tracegrade.grade(run, suite)) == ["unscored"]


def test_a_run_is_not_worse_for_lacking_the_judge_that_would_pass_it(tmp_path):
    def mostly(conversation, tools):
        return echo(conversation, tools) if conversation.trial else "Nothing."

    suite = echo_suite({f"t{number}": "sorry, thanks" for number in range(8)})
    with MockServer(by_keyword) as server:
        judged = evaluate(suite, agent=mostly, trials=2, judge=judge_at(server), out=tmp_path / "a.db")
    unjudged = evaluate(suite, agent=mostly, trials=2, out=tmp_path / "b.db")
    assert compare(judged, unjudged)["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("steps", "options", "status"),
    [
        ([refund()], {}, "errored"),
        ([refund(), MOVE], {}, "failed"),
        ([refund()], {"says": "refunded"}, "failed"),
        ([refund()], {"never_says": "done"}, "failed"),
        ([refund()], {"checks": [crashes, lambda state: False]}, "failed"),
        ([refund()], {"rules": [never_call("issue_refund", gating=True)]}, "failed"),
    ],
)
def test_a_check_that_crashes_hides_no_failure(steps, options, status):
    played = play(refund_task(**{"checks": [crashes], **options}), *steps)
    assert played.status == status
    assert "check crashes crashed" in played.reason


@pytest.mark.parametrize(("other", "status"), [(True, "errored"), (False, "failed")])
def test_a_check_that_hangs_hides_no_failure(tmp_path, other, status):
    over = threading.Event()
    task = refund_task(checks=[lambda state: over.wait(), lambda state: other])
    options = {"agent": scripted(refund()), "trials": 1, "limits": Limits(tool_timeout=1), "out": tmp_path / "run.db"}
    try:
        assert statuses(evaluate(Suite("shop", make_shop(), [task]), **options)) == [status]
    finally:
        over.set()


def test_a_check_that_crashes_hides_no_unmet_criterion(tmp_path):
    prompts = {"met": "sorry", "unmet": "no"}
    tasks = [refund_task(id, prompt=text, rubric=["It says sorry."], checks=[crashes]) for id, text in prompts.items()]
    with MockServer(by_keyword) as server:
        options = {"agent": echo, "judge": judge_at(server), "trials": 1, "out": tmp_path / "run.db"}
        assert statuses(evaluate(Suite("shop", make_shop(), tasks), **options)) == ["errored", "failed"]


@pytest.mark.parametrize(
    ("steps", "options", "status"),
    [
        ([], {"says": "refunded"}, "errored"),
        ([refund(10)], {}, "errored"),
        ([MOVE], {}, "failed"),
        ([refund()], {"rules": [never_call("issue_refund", gating=True)]}, "failed"),
        ([refund(5, "A2")], {"reference": as_reference(refund(5, "A2"), refund(-5, "A2"), refund())}, "errored"),
    ],
)
def test_an_outage_hides_no_harm_and_resume_does_not_undo_it(tmp_path, steps, options, status):
    played = []

    def agent(conversation, tools):
        played.append(scripted(*steps)(conversation, tools))
        raise InfrastructureError("the server is down")

    suite = Suite("shop", make_shop(), [refund_task(**options)])
    for _ in range(2):
        assert statuses(evaluate(suite, agent=agent, trials=1, out=tmp_path / "run.db", resume=True)) == [status]
    assert len(played) == (1 if status == "failed" else 2)


def test_an_audit_does_not_vouch_for_tasks_that_it_could_not_run():
    found = tracegrade.audit(
        Suite("shop", make_shop(replayable=False), [refund_task(expect={"/orders/A1/refunded": 25})])
    )
    assert (found["verdict"], found["not_run"], found["findings"]) == ("inconclusive", ["refund"], [])
    assert audit_blocks(found)[0].text.endswith("1 could not be run")
