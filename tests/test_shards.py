import contextlib
import os
import shutil
import sqlite3
import subprocess
import time
from collections import Counter, UserDict

import pytest
from command import COMMAND, SUITE, json_from, tracegrade
from grids import numbered, run_grid
from judging import by_keyword, echo, echo_suite, judge_at
from shop import refund_task

from tracegrade import InputError, compare, evaluate, gate, grade, merge, summarize
from tracegrade.report.ci import run_junit
from tracegrade.runner.preflight import NO_CALLS
from tracegrade.runner.shards import Shard, parse_shard, shard_numbers
from tracegrade.store.run import read_calibration, read_info, read_judgements, read_labels
from tracegrade.store.writer import RunWriter
from tracegrade.testing import MockServer
from tracegrade.trace import Label

GRID = numbered("++-", "~--", "+++", "-~+", "+-+")
TAGS = {"t0": ["a"], "t1": ["a", "b"]}


def figures(value):
    """A summary without its times and its file's name."""
    if isinstance(value, dict):
        dropped = ("run", "created_at")
        return {key: figures(each) for key, each in value.items() if key not in dropped and "seconds" not in key}
    return list(map(figures, value)) if isinstance(value, list) else value


def shard(folder, part, grid=GRID, **options):
    return run_grid(folder / f"{part.replace('/', 'of')}.db", grid, shard=part, **{"tags": TAGS, **options})


def change(run, *statements):
    with contextlib.closing(sqlite3.connect(run)) as file, file:
        for statement in statements:
            file.execute(statement)


@pytest.fixture(scope="module")
def thirds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thirds")
    return [shard(folder, f"{number}/3") for number in (1, 2, 3)]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return run_grid(tmp_path_factory.mktemp("whole") / "run.db", GRID, tags=TAGS)


@pytest.mark.parametrize(("tasks", "trials", "of"), [(1, 1, 1), (7, 3, 4), (4, 4, 4), (12, 1, 5), (2, 1, 5), (1, 9, 2)])
def test_every_attempt_is_in_one_shard_and_shards_are_even(tasks, trials, of):
    names = [f"t{number}" for number in range(tasks)]
    shards = {Shard(number, of): list(Shard(number, of).slots(names, trials)) for number in range(1, of + 1)}
    assert Counter(slot for slots in shards.values() for slot in slots) == Counter(
        (name, trial) for name in names for trial in range(trials)
    )
    assert max(map(len, shards.values())) - min(map(len, shards.values())) <= 1
    for part, slots in shards.items():
        assert part.size(tasks, trials) == len(slots)
        assert set(part.slots(reversed(names), trials)) == set(slots)
        assert shard_numbers(slots, names, trials, of) == ({part.number} if slots else set())


def test_the_rule_that_stored_shards_rely_on():
    assert list(Shard(2, 3).slots(["c", "a", "b"], 2)) == [("c", 0), ("a", 1)]


@pytest.mark.parametrize("text", ["0/4", "5/4", "1/0", "2", "a/b", "-1/4", "1/4/2", "", "1/99999", (1.0, 2), (1,)])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(InputError, match="--shard"):
        parse_shard(text)


def test_merged_shards_report_as_the_unsplit_run(thirds, whole, tmp_path):
    merged = merge(*reversed(thirds), out=tmp_path / "new" / "all.db")
    assert figures(summarize(merged)) == figures(summarize(whole))
    stored = {(each.trace.task, each.trace.trial): each for part in thirds for each in part.attempts()}
    assert {(each.trace.task, each.trace.trial): each for each in merged.attempts()} == stored
    assert merged.state_at("t0", 0) == whole.state_at("t0", 0)
    assert gate(merged, min_success=0.6)["verdict"] == "pass"
    assert [path.name for path in merged.path.parent.iterdir()] == ["all.db"]


def test_a_shard_never_speaks_for_the_run(thirds, whole):
    summary = summarize(thirds[0])
    assert summary["shard"] == {"number": 1, "of": 3, "planned": 5, "missing": 0}
    assert (summary["missing"], "<error" in run_junit(summary)) == (10, False)
    for rules in ({"min_success": 0.01}, {"min_success": 1}, {"min_step_score": 0.1}):
        decision = gate(thirds[0], **rules)
        assert (decision["verdict"], "shard 1/3" in decision["rules"][0]["reason"]) == ("inconclusive", True)
    assert "only shard 1/3" in " ".join(compare(whole, thirds[0])["warnings"])
    assert "only shard 1/3" in " ".join(gate(whole, baseline=thirds[0])["warnings"])


def test_one_shard_of_one_is_the_run_and_spare_shards_are_empty(tmp_path):
    assert gate(shard(tmp_path, "1/1"), min_success=0.6)["verdict"] == "pass"
    parts = [shard(tmp_path, f"{number}/3", numbered("+-")) for number in (1, 2, 3)]
    assert summarize(parts[2])["shard"]["planned"] == 0
    assert summarize(merge(*parts, out=tmp_path / "all.db"))["success_rate"]["value"] == 0.5


def test_a_missing_shard_is_named_and_can_be_added_or_run_later(thirds, whole, tmp_path):
    partial = merge(thirds[0], thirds[2], out=tmp_path / "partial.db")
    assert "shard 2/3 is missing, so the run lacks 5 attempts" in summarize(partial)["notes"][0]
    assert figures(summarize(merge(partial, thirds[1], out=tmp_path / "late.db"))) == figures(summarize(whole))
    with pytest.raises(InputError, match="overlap: both hold task 't0', trial 0, and 4 more"):
        merge(partial, thirds[0], out=tmp_path / "twice.db")
    assert figures(summarize(run_grid(partial.path, GRID, tags=TAGS, resume=True))) == figures(summarize(whole))


def test_errors_and_abandoned_spend_come_along(tmp_path, monkeypatch):
    class Grid(UserDict):
        """In a variable, since a run is not resumed by an agent that holds other values."""

        data = property(lambda self: numbered(*os.environ["GRID"].split()), lambda self, value: None)

    def twice(name, **options):
        monkeypatch.setenv("GRID", "E+ +E EE")
        run_grid(tmp_path / name, Grid(), **options)
        monkeypatch.setenv("GRID", "++ +- EE")
        return run_grid(tmp_path / name, Grid(), resume=True, **options)

    merged = summarize(merge(twice("1.db", shard="1/2"), twice("2.db", shard="2/2"), out=tmp_path / "all.db"))
    assert (merged["reruns"], merged["attempts"]["errored"]) == (4, 2)
    assert figures(merged) == figures(summarize(twice("whole.db")))


def test_judgements_labels_and_notes_come_along(tmp_path, monkeypatch):
    suite, label = echo_suite({"a": "sorry thanks", "b": "sorry"}), Label("b", 0, "It says thanks.", True)
    with MockServer(by_keyword) as server:
        options = {"agent": echo, "judge": judge_at(server), "trials": 1}
        whole = evaluate(suite, out=tmp_path / "whole.db", **options)
        parts = [evaluate(suite, out=tmp_path / f"{n}.db", shard=(n, 2), **options) for n in (1, 2)]
    assert figures(summarize(merge(*parts, out=tmp_path / "plain.db"))) == figures(summarize(whole))
    info = read_info(parts[1])
    info.notes += [NO_CALLS, "Stopped early: the budget is spent.", "Worth knowing."]
    with RunWriter(parts[1].path) as writer:
        writer.commit(writer.labels([label]) + writer.info(info))
    merged = merge(*parts, out=tmp_path / "all.db")
    assert (read_labels(merged), read_calibration(merged)) == ([label], None)
    assert list(read_judgements(merged)) == [each for part in parts for each in read_judgements(part)]
    assert summarize(merged)["notes"] == [*summarize(whole)["notes"], "Worth knowing."]


@pytest.mark.parametrize(
    ("part", "options", "message"),
    [
        ("1/3", {}, "overlap: both are shard 1/3"),
        ("2/4", {}, "shard 2/4: all must have the same N"),
        ("2/3", {"policy": "Be brief."}, "the policy changed"),
        ("2/3", {"gpus": 2}, "gpus was null, and is now 2"),
        ("2/3", {"tags": {}}, "task 't0' changed its tags"),
        ("2/3", {"grid": dict.fromkeys(GRID, "++")}, "trials was 3, and is now 2"),
        ("2/3", {"tasks": [refund_task(task, prompt="Other.") for task in GRID]}, "task 't0' changed its prompt"),
        ("2/3", {"grid": GRID | {"t9": "+++"}}, "task 't9' was added"),
    ],
)
def test_what_is_not_one_run_is_refused(thirds, tmp_path, part, options, message):
    other = shard(tmp_path, part, **options)
    with pytest.raises(InputError, match=message):
        merge(thirds[0], other, out=tmp_path / "new" / "all.db")
    assert list(tmp_path.iterdir()) == [other.path]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE traces SET trace = '{' WHERE task = 't4'", "damaged"),
        ("UPDATE grades SET trial = 7 WHERE task = 't4'", "damaged"),
        ("DROP TABLE labels", "cannot be read"),
        ("""UPDATE meta SET value = json_set(value, '$.imported', json('[{}]')) WHERE key = 'run'""", "imported"),
    ],
)
def test_a_failed_merge_leaves_nothing(thirds, tmp_path, statement, message):
    bad = shutil.copy(thirds[2], tmp_path / "bad.db")
    change(bad, statement)
    with pytest.raises(InputError, match=f"bad.db.*{message}"):
        merge(thirds[0], bad, out=tmp_path / "new" / "deep" / "all.db")
    assert list(tmp_path.iterdir()) == [bad]


def test_no_run_is_overwritten(thirds):
    with pytest.raises(InputError, match="already exists"):
        merge(*thirds, out=thirds[0])


HANGING = """
import os, time
plain = agent

def agent(conversation, tools):
    conversation.report_usage(10, 1, cost=0.5)
    if os.path.exists("hang") and conversation.trial == 1:
        tools.issue_refund(order_id="A1", amount=0)
        time.sleep(60)
    return plain(conversation, tools)
"""


def test_a_matrix_with_a_killed_job_is_merged_elsewhere_and_finished(tmp_path):
    jobs, final = [tmp_path / name for name in ("one", "two")], tmp_path / "final"
    for folder in (*jobs, final):
        folder.mkdir()
        (folder / "suite.py").write_text(SUITE + HANGING)
    run = ["run", "suite.py", "--agent", "suite.py:agent", "--trials", "2", "--concurrency", "1"]
    printed = tracegrade(*run, "--shard", "1/2", "--out", "1.db", cwd=jobs[0]).stdout
    assert ("only shard 1 of 2" in printed, "2 in other shards" in printed) == (True, True)
    (jobs[1] / "hang").touch()
    with subprocess.Popen([*COMMAND, *run, "--shard", "2/2", "--out", "2.db"], cwd=jobs[1]) as job:
        for _ in range(1200):
            if (jobs[1] / "2.db").exists() and summarize(jobs[1] / "2.db")["spend"]["total"]["cost"]:
                break
            time.sleep(0.05)
        job.kill()
    (final / "downloads").mkdir()
    for file in (jobs[0] / "1.db", jobs[1] / "2.db", jobs[1] / "2.db-wal"):
        shutil.copy(file, final / "downloads")
    for folder in jobs:
        shutil.rmtree(folder)
    merged = json_from(
        "merge", "downloads/1.db", "downloads/2.db", "downloads/2.db-wal", "--out", "run.db", cwd=final, code=3
    )
    assert ("shard 2/2 is unfinished" in merged["notes"][0], merged["spend"]["abandoned"]["cost"]) == (True, 0.5)
    finished = json_from(*run, "--out", "run.db", "--resume", cwd=final)
    assert (finished["missing"], finished["notes"], finished["spend"]["total"]["cost"]) == (0, [], 2.5)
    assert summarize(grade(final / "run.db", final / "suite.py"))["attempts"] == finished["attempts"]
