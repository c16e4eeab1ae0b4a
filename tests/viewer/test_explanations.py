"""The viewer's explanations: made once, stored with the run, and dropped when what they rest on changes."""

import contextlib
import json
import shutil
import sqlite3
import threading

import pytest
from command import SUITE
from shop import refund, scripted
from viewing import whole

from tracegrade import evaluate, explain, merge, open_run
from tracegrade.api import explain as explaining
from tracegrade.api.view import save_label
from tracegrade.report.viewer import explanations
from tracegrade.report.viewer.explanations import RunExplanations, SuiteChoice
from tracegrade.runner.labelling import LabelRequest
from tracegrade.store.ownership import Ownership
from tracegrade.store.writer import RunWriter

AGENT = scripted(refund(1))
THREE = f"""{SUITE}
reference = [call("issue_refund", order_id="A1", amount=25)]
suite = Suite("refunds", shop, [Task(name, prompt="Refund A1.", reference=reference) for name in "abc"])
"""


@pytest.fixture
def suite(out):
    (path := out.with_name("suite.py")).write_text(THREE)
    return path


@pytest.fixture
def run(suite, out):
    return evaluate(suite, agent=AGENT, trials=1, out=out)


@pytest.fixture
def replayed(monkeypatch):
    """The tasks of the attempts that are explained, in order."""
    tasks, real = [], explaining.explain_attempt

    def noting(suite, key, attempt, *rest):
        tasks.append(attempt.trace.task)
        return real(suite, key, attempt, *rest)

    monkeypatch.setattr(explaining, "explain_attempt", noting)
    return tasks


def served(run, suite=None):
    return RunExplanations(run, SuiteChoice(True, suite, None))


def sql(run, query, *values):
    with contextlib.closing(sqlite3.connect(run.path)) as file, file:
        return file.execute(query, values).fetchall()


def test_a_second_server_replays_nothing_and_says_what_explain_says(run, replayed):
    written = run.path.stat().st_mtime_ns
    first, second = whole(served(run).queue), served(run)
    assert whole(second.queue) == first
    (one,) = second.attempt(("b", 0), None, "")["attempts"]
    assert replayed == ["a", "b", "c"]
    expected = explain(run)
    assert (first["queue"], first["by_party"]) == (expected["queue"], expected["by_party"])
    assert one == expected["attempts"][1] | {"baseline": "", "unchecked": None, "is_unconfirmed": False}
    assert Ownership(run).is_own and run.path.stat().st_mtime_ns == written


@pytest.mark.parametrize("many_tasks", [200, 1])
def test_a_label_a_tool_and_a_release_each_drop_what_they_bear_on(run, suite, replayed, monkeypatch, many_tasks):
    monkeypatch.setattr(explanations, "_MANY_TASKS", many_tasks)
    monkeypatch.setattr(explanations, "_FIRST_TASKS", 2)

    def explained_anew(server):
        replayed.clear()
        assert whole(server.queue)["explained"] == 3
        return "".join(replayed)

    server = served(run)
    assert explained_anew(server) == "abc"
    save_label(run, LabelRequest("b", 0, 1, False, "policy"))
    assert explained_anew(server) == "b"
    suite.write_text(THREE.replace("    return ", "    _ = 1\n    return ", 1))
    assert [explained_anew(each) for each in (server, served(run))] == ["abc", ""]
    monkeypatch.setattr(explanations, "version", lambda name: "99")
    assert explained_anew(served(run)) == "abc"
    suite.write_text(THREE.replace("amount=25", "amount=24"))
    assert "graded by other checks" in whole(server.queue)["error"]
    assert "graded by other checks" in whole(lambda: server.attempt(("a", 0), None, ""))["error"]


def test_an_edit_to_a_data_file_of_the_suite_drops_them_too(run, suite):
    (amount := suite.with_name("amount.json")).write_text("25")
    reads = THREE.replace("amount=25", f"amount=int(Path({str(amount)!r}).read_text())")
    suite.write_text(f"from pathlib import Path\n{reads}")
    server = served(run)
    assert whole(server.queue)["explained"] == 3
    amount.write_text("2")
    assert "graded by other checks" in whole(server.queue)["error"]
    assert "graded by other checks" in whole(lambda: server.attempt(("a", 0), None, ""))["error"]
    amount.write_text("25")
    assert whole(server.queue)["explained"] == 3


def test_causes_come_one_by_one_with_no_gain_until_the_last(run, monkeypatch):
    turns, real = threading.Semaphore(1), explaining.explain_attempt
    monkeypatch.setattr(explaining, "explain_attempt", lambda *given: turns.acquire() and real(*given))
    monkeypatch.setattr(explanations, "_WAIT_SECONDS", 0.01)
    server = served(run)
    while not (part := server.queue())["explained"]:
        pass
    assert (part["pending"], part["is_partial"], part["queue"][0]["success_rate_if_mended"]) == (2, True, None)
    turns.release(2)
    assert server.attempt(("c", 0), None, "")["attempts"][0]["broke_at"] == 1
    assert whole(server.queue)["queue"][0]["success_rate_if_mended"] == 1


def test_a_growing_run_has_each_failure_explained_once_and_stored_at_its_end(run, suite, replayed):
    for table in ("grades", "traces"):
        sql(run, f"DELETE FROM {table} WHERE task = 'c'")
    server = served(run, suite)
    with RunWriter(run.path):
        assert whole(server.queue)["explained"] == 2
        assert not sql(run, "SELECT 1 FROM sqlite_master WHERE name = 'explanations'")
    assert whole(server.queue)["explained"] == len(sql(run, "SELECT * FROM explanations")) == 2
    evaluate(suite, agent=AGENT, trials=1, out=run.path, resume=True)
    assert whole(server.queue)["explained"] == 3
    assert replayed == ["a", "b", "c"]


def test_a_read_only_run_is_explained_and_left_as_it_is(run):
    run.path.chmod(0o444)
    before = run.path.read_bytes()
    assert whole(served(run).queue)["explained"] == 3
    assert run.path.read_bytes() == before


def test_no_replay_shares_a_backend_with_a_run(run, suite):
    suite.write_text(f"{THREE}\nshop.isolated = False")
    server = served(run)
    with RunWriter(run.path):
        assert "waits for the run's end" in whole(server.queue)["error"]
    assert whole(server.queue)["explained"] == 3


def test_someone_elses_explanations_are_shown_as_unchecked_and_damaged_ones_not_at_all(run, tmp_path, replayed):
    whole(served(run).queue)
    theirs = open_run(shutil.copy(run.path, tmp_path / "theirs.db"))
    sql(theirs, "CREATE TABLE notes (text)")
    record = json.loads(sql(theirs, "SELECT record FROM explanations WHERE task = 'b'")[0][0])
    record["explanation"]["mistakes"] = []
    for task, text in {"b": json.dumps(record), "c": "{"}.items():
        sql(theirs, "UPDATE explanations SET record = ? WHERE task = ?", text, task)
    replayed.clear()
    found = whole(served(theirs).queue)
    assert (found["explained"], found["pending"], replayed) == (1, 2, [])
    assert "not known as a run that you made" in found["unchecked"]


def test_shards_with_stored_explanations_merge_into_a_run_of_ones_own(suite, tmp_path):
    shards = [evaluate(suite, agent=AGENT, trials=1, out=tmp_path / f"{n}.db", shard=f"{n}/2") for n in (1, 2)]
    assert sum(whole(served(each).queue)["explained"] for each in shards) == 3
    merged = merge(*shards, out=tmp_path / "whole.db")
    assert Ownership(merged).is_own and whole(served(merged).queue)["explained"] == 3
