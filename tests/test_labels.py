"""Labels on outcomes and criteria, and everything that reads a status. Every label here is scripted."""

import csv
import json
import shutil
import sqlite3
import subprocess
import sys

import pytest
from chats import LOOK, REFUND, chat, written
from command import tracegrade
from judging import RUBRIC, by_keyword, echo, echo_suite, judge_at
from shop import make_shop, refund_task

from tracegrade import (
    InputError,
    Suite,
    calibrate,
    compare,
    draft,
    evaluate,
    explain,
    export,
    gate,
    grade,
    import_traces,
    merge,
    open_run,
    show,
    summarize,
)
from tracegrade.diagnosis.calibration import JudgeCounts
from tracegrade.grading.judge.outcome_labels import apply_outcome_labels, remove_outcome_labels
from tracegrade.metrics.agreement import corrected_success
from tracegrade.report.ci import run_junit
from tracegrade.store.run import read_labels, read_tallies
from tracegrade.testing import MockServer, completion
from tracegrade.trace import RECORDED_UNMET, CheckResult, Confusion, Grade, Label, Recorded, Trace

SORRY, THANKS = RUBRIC
PROMPTS = {"both": "sorry thanks", "half": "sorry", "idle": "idle sorry thanks"}
PLAIN = echo_suite(PROMPTS, [])


def label(run, *rows, header="task,label"):
    path = open_run(run).path.with_name("labels.csv")
    path.write_text("\n".join([header, *rows]))
    return calibrate(run, path)


def label_criteria(run, *rows):
    return label(run, *rows, header="task,criterion,label")


def statuses(run):
    return {each.trace.task: each.status for each in open_run(run).attempts()}


def counts(run):
    return tuple(summarize(run)["labelled"].values())


def stored_grades(run):
    return [each.grade for each in open_run(run).attempts()]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    evaluate(PLAIN, agent=echo, trials=1, out=folder / "plain.db")
    with MockServer(by_keyword) as server:
        evaluate(echo_suite(PROMPTS), agent=echo, judge=judge_at(server), trials=1, out=folder / "judged.db")
    chats = [chat(LOOK, REFUND, prompt=f"Refund number {number}", id=f"c{number}") for number in range(4)]
    import_traces(written(folder / "day.jsonl", *chats), folder / "imported.db")
    return folder


@pytest.fixture
def plain(originals, tmp_path):
    return shutil.copy(originals / "plain.db", tmp_path)


@pytest.fixture
def judged(originals, tmp_path):
    return shutil.copy(originals / "judged.db", tmp_path)


@pytest.fixture
def imported(originals, tmp_path):
    return shutil.copy(originals / "imported.db", tmp_path)


def test_a_partly_labelled_import_has_a_success_rate_with_counts_and_bounds(imported, tmp_path):
    (tmp_path / "labels.csv").write_text("task,trial,label\nc0,0,pass\nc1,0,fail\nc2,0,pass\nc3,0,\n")
    read = tracegrade("calibrate", imported, "--labels", "labels.csv", cwd=tmp_path).stdout
    for printed in (read, tracegrade("report", imported, cwd=tmp_path).stdout):
        for part in ("66.7%", "3/4 attempts", "from 50.0% to 75.0%", "decide 3 outcomes, and overrule no check"):
            assert part in " ".join(printed.split())
    verdicts = [gate(imported, min_success=floor)["verdict"] for floor in (0.5, 0.6, 0.8)]
    assert verdicts == ["pass", "inconclusive", "fail"]
    assert [each["task"] for each in explain(imported)["attempts"]] == ["c1"]
    assert draft(imported, tmp_path / "tasks.yaml")["left_out"] == {"failed": 1}


def test_an_outcome_label_overrules_a_state_check_openly_and_can_be_undone(plain, originals, tmp_path):
    before = stored_grades(plain)
    label(plain, "idle,pass", "half,fail", "both,pass")
    assert statuses(plain) == {"both": "passed", "half": "failed", "idle": "passed"}
    assert counts(plain) == (3, 2, 0, 0)
    idle = show(plain, "idle")
    assert (idle["reason"], idle["state_passed"], idle["checks"][0]["passed"]) == (None, False, False)
    assert idle["labelling"] == {"outcome": True, "criteria": {}, "was": "failed"}
    told = "labels decide 3 outcomes, and overrule a check in 2"
    assert told in gate(plain, min_success=0.5)["warnings"][-1]
    assert told in gate(originals / "plain.db", baseline=plain, max_regression=0)["warnings"][0]
    compared = compare(originals / "plain.db", plain)
    assert (compared["fixed"], compared["regressed"]) == (["idle"], ["half"])
    assert any(told in each for each in compared["warnings"])
    assert 'failure message="1 failed (1 by label): the outcome is labelled fail"' in run_junit(summarize(plain))
    (explained,) = explain(plain, suite=PLAIN)["attempts"]
    assert (explained["task"], explained["replays"]) == ("half", 0)
    assert "labelled fail" in explained["explanation"]
    export(plain, tmp_path / "attempts.csv")
    rows = list(csv.DictReader((tmp_path / "attempts.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["status"], row["label_decided"].lower()) for row in rows][1] == ("failed", "true")
    label(plain, "idle,remove", "half,remove", "both,remove")
    assert (stored_grades(plain), read_labels(open_run(plain))) == (before, [])


def test_labels_survive_merge_resume_and_grade(tmp_path):
    options = {"agent": echo, "trials": 1}
    shard = evaluate(PLAIN, **options, shard="1/2", out=tmp_path / "1.db")
    flipped = {task: "failed" if status == "passed" else "passed" for task, status in statuses(shard).items()}
    label(shard, *(f"{task},{status}" for task, status in flipped.items()))
    merged = merge(shard, out=tmp_path / "all.db")
    evaluate(PLAIN, **options, out=merged.path, resume=True)
    expected = {"both": "passed", "half": "passed", "idle": "failed"} | flipped
    assert statuses(merged) == expected
    assert statuses(grade(merged, PLAIN)) == expected
    assert counts(merged)[:2] == (len(flipped), len(flipped))


def test_labels_survive_append_and_one_on_a_conversation_that_grew_is_counted(imported, originals, tmp_path):
    label(imported, "c0,pass", "c1,fail")
    chats = list(map(json.loads, (originals / "day.jsonl").read_text().splitlines()))
    chats[0]["messages"] += chat(LOOK, prompt="One more thing.")["messages"]
    import_traces(written(tmp_path / "next.jsonl", *chats, chat(LOOK, id="new")), imported, append=True)
    assert list(statuses(imported).values()) == ["passed", "failed", "unscored", "unscored", "unscored"]
    assert counts(imported) == counts(grade(imported)) == (2, 0, 0, 1)
    label(imported, "c0,pass")
    assert counts(imported) == (2, 0, 0, 0)


def test_an_export_carries_the_labels_to_a_new_run(plain, tmp_path):
    label(plain, "idle,pass", "half,fail")
    export(plain, tmp_path / "atif", format="atif")
    again = import_traces(tmp_path / "atif", tmp_path / "again.db")
    assert statuses(again) == statuses(grade(again)) == statuses(plain)
    assert counts(again) == (2, 2, 0, 0)


def test_criteria_need_no_judge_and_never_outweigh_another_check(tmp_path):
    suite = echo_suite(PROMPTS)
    run = evaluate(suite, agent=echo, trials=1, out=tmp_path / "run.db")
    label_criteria(run, f"both,{SORRY},pass", f"half,{THANKS},fail", f"idle,{SORRY},pass", f"idle,{THANKS},pass")
    assert statuses(run) == {"both": "unscored", "half": "failed", "idle": "failed"}
    assert (show(run, "half")["reason"], counts(run)) == (f"labelled unmet: {THANKS}", (1, 0, 0, 0))
    label_criteria(run, f"both,{THANKS},pass")
    assert statuses(run)["both"] == statuses(grade(run, suite))["both"] == "passed"
    assert statuses(grade(run, echo_suite(PROMPTS, [SORRY]))) == {
        "both": "passed",
        "half": "unscored",
        "idle": "failed",
    }


def test_a_judge_is_measured_by_its_own_verdicts_and_decides_only_the_rest(judged):
    found = label_criteria(judged, f"half,{THANKS},pass")["judge"]
    assert (statuses(judged)["half"], counts(judged)) == ("passed", (0, 0, 1, 0))
    assert (found["attempts_decided"], found["criteria"]["false_negatives"]) == (2, 1)
    assert gate(judged, min_success=0.3)["verdict"] == "inconclusive"
    label_criteria(judged, f"half,{SORRY},pass", "both,,fail")
    found = calibrate(grade(judged, echo_suite(PROMPTS)))["judge"]
    assert (found["attempts_decided"], counts(judged)) == (0, (2, 0, 2, 0))
    assert (found["criteria"]["labels"], found["criteria"]["agreement"]["numerator"]) == (2, 1)
    assert gate(judged, min_success=0.3)["verdict"] == "pass"
    assert not compare(judged, judged)["provisional"]


def test_history_says_which_outcomes_are_labels(plain, tmp_path):
    label(plain, "idle,pass")
    printed = " ".join(tracegrade("history", ".", cwd=tmp_path).stdout.split())
    assert "labels decide 1 outcome, and overrule a check in 1" in printed


def test_labelling_only_what_the_judge_failed_does_not_move_the_corrected_rate(judged):
    def corrected():
        return corrected_success(JudgeCounts(read_tallies(open_run(judged))).attempts, Confusion(18, 2, 4, 16))

    before = corrected()
    label(judged, "half,pass")
    assert corrected() == before


def test_a_label_is_whole_after_a_kill(imported):
    program = (
        "import os, sys, tracegrade; from tracegrade.store.disk import RunFile;"
        "RunFile.close = lambda self: os.kill(os.getpid(), 9); tracegrade.calibrate(*sys.argv[1:])"
    )
    (labels := open_run(imported).path.with_name("labels.csv")).write_text("task,label\nc0,fail")
    assert subprocess.run([sys.executable, "-c", program, imported, labels], check=False).returncode == -9
    assert (statuses(imported)["c0"], counts(imported)[0]) == ("failed", 1)
    label(imported, "c0,remove")
    assert statuses(imported)["c0"] == "unscored"


def test_a_task_is_found_however_its_accents_are_encoded(tmp_path):
    run = import_traces(written(tmp_path / "day.jsonl", chat(LOOK, id="caf\u00e9")), tmp_path / "run.db")
    assert label(run, "cafe\u0301,pass")["success_rate"]["value"] == 1


def test_labels_settle_an_attempt_whose_judge_failed(tmp_path):
    with MockServer(lambda body: completion("no idea")) as server:
        suite = echo_suite({"a": "sorry", "b": "sorry"})
        run = evaluate(suite, agent=echo, judge=judge_at(server), trials=1, out=tmp_path / "run.db")
    before = stored_grades(run)
    label_criteria(run, f"a,{SORRY},pass", "b,,pass")
    assert statuses(run) == {"a": "errored", "b": "passed"}
    label_criteria(run, f"a,{THANKS},pass")
    assert (statuses(run)["a"], show(run, "a")["reason"]) == ("passed", None)
    label_criteria(run, f"a,{SORRY},remove", f"a,{THANKS},remove", "b,,remove")
    assert stored_grades(run) == before


@pytest.mark.parametrize(("met", "status"), [(True, "errored"), (False, "failed")])
def test_a_criterion_does_not_answer_for_a_check_that_crashed(met, status):
    found = Grade("errored", unchecked=["a"], error="check x crashed")
    apply_outcome_labels(Trace("t", 0, []), found, [Label("t", 0, "a", met)])
    assert (found.status, found.labelling.decides) == (status, not met)


@pytest.mark.parametrize(("other", "status"), [([], "passed"), (["the database differs"], "failed")])
def test_a_criterion_overrules_only_the_judge_of_an_imported_file(other, status):
    failures = [RECORDED_UNMET + "a", *other]
    trace = Trace("t", 0, [], recorded=Recorded(passed=False, failures=failures, rubric=["a"]))
    checks = [CheckResult("recorded", False, each) for each in (*failures, "recorded as failed")]
    found = Grade("failed", list(checks))
    apply_outcome_labels(trace, found, [Label("t", 0, "a", True)])
    assert found.status == status
    remove_outcome_labels(found)
    assert found == Grade("failed", checks)


def test_no_criterion_is_taken_for_the_outcome(tmp_path):
    suite = Suite("shop", make_shop(), [refund_task("t", rubric=["null", "outcome"])])
    run = evaluate(suite, agent=echo, trials=1, out=tmp_path / "run.db")
    label_criteria(run, "t,null,fail", "t,outcome,fail", "t,,pass")
    assert (len(read_labels(run)), statuses(run)) == (3, {"t": "passed"})
    label(run, "t,remove")
    assert statuses(run) == {"t": "failed"}


def test_a_criterion_label_of_the_last_release_applies_from_the_next_calibrate(judged):
    record = json.dumps({"task": "both", "trial": 0, "subject": SORRY, "met": False})
    with sqlite3.connect(judged) as file:
        file.execute("INSERT INTO labels VALUES ('both', 0, ?, ?)", (json.dumps(SORRY), record))
    file.close()
    assert statuses(judged)["both"] == "passed"
    assert calibrate(judged)["labels"]["judged"] == 1
    assert (statuses(judged)["both"], counts(judged)) == ("failed", (1, 0, 1, 0))


@pytest.mark.parametrize(
    ("header", "rows", "problem"),
    [
        ("task,Step number,label", ["both,1,fail"], ":2: name the column 'step_number' step or criterion"),
        ("task,label", ["both,fail", "both,pass"], ":3: line 2 gives the same thing another label"),
    ],
)
def test_a_doubtful_file_changes_no_outcome(plain, header, rows, problem):
    with pytest.raises(InputError, match=problem):
        label(plain, *rows, header=header)
    assert counts(plain) == (0, 0, 0, 0)
