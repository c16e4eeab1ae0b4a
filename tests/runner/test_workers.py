"""Runs on several processes of this machine."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from command import COMMAND, json_from, tracegrade
from crews import SUITE, is_alive, plays, refunding_model, results, wait_until, write_suite
from shared_data import SHARED, needs_shared
from shop import make_shop, refund_task, scripted

from tracegrade import CommandAgent, InputError, Limits, Model, Price, Suite, evaluate, load_suite, open_run, summarize
from tracegrade.testing import MockServer, Response, completion

RUN = ["run", "suite.py:suite", "--agent", "suite.py:agent", "--out", "run.db", "--workers", "2"]


@pytest.fixture
def players(tmp_path):
    return write_suite(tmp_path)


def count(path, table):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def held_run(folder, *options):
    """A run whose attempts are all stored but one, and the process that is playing that."""
    (folder / "hold-t2-0").touch()
    process = subprocess.Popen([*COMMAND, *RUN, *options], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        wait_until(lambda: len(plays(folder)) == 12)
        wait_until(lambda: (count(folder / "run.db", "grades"), count(folder / "run.db", "in_flight")) == (11, 1))
    except BaseException:
        process.kill()
        raise
    return process, dict(plays(folder))["t2-0"]


def model_at(server, **settings):
    return Model("openai/scripted", base_url=server.url, price=Price(1000, 1000), max_retries=0, **settings)


def test_seeded_results_are_the_same_on_one_process_and_on_two(players, tmp_path):
    options = {**players, "trials": 4, "faults": ["error", "lost_reply"], "seed": 7}
    seen = []
    many = evaluate(**options, workers=2, out=tmp_path / "many.db", on_progress=lambda now: seen.append(now.done))
    assert len({pid for _, pid in plays(tmp_path)} - {os.getpid()}) == 2
    assert len(plays(tmp_path)) == 16
    assert seen == list(range(17))
    assert results(many) == results(evaluate(**options, out=tmp_path / "one.db"))
    assert {attempt.status for attempt in many.attempts()} == {"passed", "failed"}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.sampled
def test_a_killed_or_stopped_workers_attempt_is_played_again_and_its_spend_set_apart(players, tmp_path, number):
    process, pid = held_run(tmp_path)
    os.kill(pid, number)
    (tmp_path / "hold-t2-0").unlink()
    printed, complaints = process.communicate(timeout=60)
    assert process.returncode == 0, complaints
    assert b"1 worker died" in printed
    summary = summarize(tmp_path / "run.db")
    assert (summary["attempts"]["passed"], summary["attempts"]["failed"], summary["reruns"]) == (8, 4, 1)
    assert (summary["spend"]["agent"]["cost"], summary["spend"]["abandoned"]["cost"]) == (3, 0.25)
    assert len(plays(tmp_path)) == 13


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.heavy)])
def test_workers_end_with_the_writer_and_a_resume_plays_only_the_rest(players, tmp_path, number):
    process, _ = held_run(tmp_path)
    process.send_signal(number)
    _, complaints = process.communicate(timeout=60)
    assert process.returncode == (130 if number == signal.SIGINT else -9)
    assert b"Traceback" not in complaints
    wait_until(lambda: not any(is_alive(pid) for _, pid in plays(tmp_path)), 20)
    (tmp_path / "hold-t2-0").unlink()
    summary = summarize(evaluate(**players, out=tmp_path / "run.db", resume=True, workers=2))
    assert (summary["attempts"]["passed"], summary["spend"]["abandoned"]["cost"]) == (8, 0.25)
    assert [slot for slot, _ in plays(tmp_path)[12:]] == ["t2-0"]


STUBBORN = """\
import os, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
children = [subprocess.Popen(["sleep", "90"], start_new_session=leaves).pid for leaves in (False, True)]
with open("pids", "a") as file:
    print(os.getppid(), os.getpid(), *children, file=file)
time.sleep(90)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows the processes that left their group")
@pytest.mark.parametrize("workers", ["1", "2"])
@pytest.mark.sampled
def test_an_agent_and_its_children_end_with_the_process_that_started_them(players, tmp_path, workers):
    (tmp_path / "bot.py").write_text(STUBBORN)
    (pids := tmp_path / "pids").touch()
    options = ["--agent-command", f"{sys.executable} bot.py", "--task", "t1", "--trials", "1", "--workers", workers]
    with subprocess.Popen([*COMMAND, "run", "suite.py:suite", *options], cwd=tmp_path) as run:
        try:
            parent, *started = map(int, wait_until(pids.read_text).split())
            os.kill(parent, signal.SIGKILL)
            wait_until(lambda: not any(map(is_alive, started)), 20)
        finally:
            run.kill()
    wait_until(lambda: not any(is_alive(int(pid)) for pid in pids.read_text().split()), 20)


@pytest.mark.parametrize(("seconds", "is_replaced"), [(2, False), (90, True)])
@pytest.mark.sampled
def test_a_silent_worker_is_replaced_only_once_its_attempts_are_out_of_time(
    players, tmp_path, out, monkeypatch, seconds, is_replaced
):
    monkeypatch.setattr("tracegrade.runner.workers.remote._SECONDS_OF_GRACE", 1)
    (tmp_path / "bot.py").write_text(
        "import ctypes, pathlib\n"
        "def agent(conversation, tools):\n"
        "    if not (flag := pathlib.Path(__file__).with_name('blocked')).exists():\n"
        "        flag.touch()\n"
        f"        ctypes.PyDLL(None).sleep({seconds})  # holds the interpreter's lock\n"
        "    tools.refund(amount=1)\n"
    )
    options = {"tasks": ["t1"], "trials": 1, "workers": 2, "limits": Limits(max_seconds=5), "out": out}
    summary = summarize(evaluate(players["suite"], agent=f"{tmp_path}/bot.py", **options))
    assert (summary["attempts"]["passed"], "froze" in str(summary["notes"])) == (1, is_replaced)


def test_a_model_and_a_judge_keep_to_the_runs_concurrency_rate_and_budget(players, tmp_path, out):
    arrivals = []

    def handler(body):
        arrivals.append(time.monotonic())
        return refunding_model(body)

    with MockServer(handler) as server:
        model = model_at(server, requests_per_minute=900)
        options = {"model": model, "judge": model, "concurrency": 4, "trials": 10, "max_run_cost": 2}
        summary = summarize(evaluate(f"{tmp_path}/suite.py:judged", **options, workers=2, out=out))
    done = summary["attempts"]["passed"]
    assert 7 <= done <= 6 + 4  # an attempt costs 0.33, and those in flight finish
    assert len(arrivals) == 3 * done
    assert summary["spend"]["judge"]["cost"] == pytest.approx(0.11 * done)
    assert any("of its budget of $2" in note for note in summary["notes"])
    assert arrivals[-1] - arrivals[0] > (len(arrivals) - 6) / 15


def test_workers_under_a_rate_cap_take_turns_from_their_first_requests(players, out):
    arrivals = []

    def handler(body):
        arrivals.append(time.monotonic())
        return completion("No.")

    with MockServer(handler) as server:
        model = model_at(server, requests_per_minute=30)
        evaluate(players["suite"], model=model, tasks=["t1", "t2"], trials=1, workers=2, preflight=False, out=out)
    first, second = arrivals
    assert second - first > 0.7  # two seconds, but for a busy machine's delay of the first


def test_a_worker_whose_suite_differs_is_refused_before_anything_is_played(players, tmp_path, out):
    suite = load_suite(players["suite"])
    (tmp_path / "suite.py").write_text(SUITE.replace("Refund {number}", "Repay {number}"))
    with pytest.raises(InputError, match=r"a worker \(process \d+\) is refused: .*task 't1' changed its prompt"):
        evaluate(suite, agent=players["agent"], workers=2, concurrency=1, out=out)
    assert plays(tmp_path) == []
    assert not out.exists()


def test_what_workers_cannot_do_is_refused(players, out):
    with pytest.raises(InputError, match="cannot find 'shop': give its file"):
        evaluate(Suite("shop", make_shop(), [refund_task()]), agent=players["agent"], workers=2, out=out)
    with pytest.raises(InputError, match="load the agent for themselves"):
        evaluate("demo", agent=scripted(), workers=2, out=out)
    shared = load_suite(players["suite"])
    shared.environment.isolated = False
    with pytest.raises(InputError, match="--workers needs an isolated environment"):
        evaluate(shared, agent=players["agent"], workers=2, out=out)
    for options, message in [
        ({"workers": 0}, "workers must be a whole number"),
        ({"workers": 1000}, "at most 256"),
        ({"workers": 2, "cluster": "tcp://127.0.0.1:1"}, "either --workers or --cluster"),
        ({"cluster": ""}, "a Dask scheduler's address"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(**players, **options, out=out)
    assert not out.exists()


def test_a_shard_plays_its_own_attempts_and_resumes_only_as_itself(players, tmp_path, out):
    planned = set()
    evaluate(**players, shard="1/2", out=out, on_progress=lambda now: planned.add(now.planned))
    evaluate(**players, shard="2/2", out=tmp_path / "other.db")
    assert planned == {6}
    assert len(plays(tmp_path)) == len(dict(plays(tmp_path))) == 12
    with pytest.raises(InputError, match="run with --shard 1/2, and now has no --shard"):
        evaluate(**players, out=out, resume=True)


@pytest.mark.heavy
def test_an_attempt_that_kills_every_worker_is_errored_and_takes_no_other_with_it(players, tmp_path):
    (tmp_path / "deadly-t2-0").touch()
    summary = json_from(*RUN, cwd=tmp_path, code=3)
    assert [summary["attempts"][status] for status in ("passed", "failed", "errored")] == [7, 4, 1]
    assert "its worker died 6 times" in open_run(tmp_path / "run.db").attempt("t2").grade.error
    assert summary["spend"]["total"]["cost"] <= 0.25 * len(plays(tmp_path))
    (tmp_path / "deadly-t2-0").unlink()
    assert json_from(*RUN, "--resume", cwd=tmp_path)["attempts"]["passed"] == 8


@pytest.mark.heavy
def test_a_worker_killed_while_judging_costs_no_second_attempt(players, tmp_path, out):
    def handler(body):
        if len(server.requests) == 1:
            os.kill(plays(tmp_path)[0][1], signal.SIGKILL)
        return refunding_model(body)

    with MockServer(handler) as server:
        options = {"agent": players["agent"], "judge": model_at(server), "trials": 1, "concurrency": 1}
        run = evaluate(f"{tmp_path}/suite.py:judged", **options, workers=2, out=out)
    assert [attempt.status for attempt in run.attempts()] == ["passed"] * 4
    assert (len(plays(tmp_path)), summarize(run)["reruns"]) == (4, 0)


@pytest.mark.heavy
def test_a_preflight_stops_workers_after_one_request(players, out):
    with MockServer(lambda body: Response(401, {"error": {"message": "bad key"}})) as server:
        with pytest.raises(InputError, match="401"):
            evaluate(players["suite"], model=model_at(server), workers=2, out=out)
        assert len(server.requests) == 1
    for preflight in (None, True):
        with MockServer(lambda body: completion("Sure.")) as server, pytest.raises(InputError, match="made no call"):
            evaluate(players["suite"], model=model_at(server), workers=2, trials=4, preflight=preflight, out=out)
        assert len(server.requests) == 2
    assert not out.exists()


@pytest.mark.heavy
def test_a_settled_gate_stops_workers(players, out):
    run = evaluate(**players, trials=100, gate={"min_success": 0.3}, workers=2, out=out)
    assert 0 < len(list(run.attempts())) < 400
    assert any("once its gate was settled" in note for note in summarize(run)["notes"])


@pytest.mark.heavy
def test_a_scripts_own_objects_reach_workers_if_its_run_is_guarded(tmp_path):
    start = "from tracegrade import evaluate; evaluate(suite, agent=agent, workers=2, out='run.db')"
    for line, code in ((start, 1), (f"if __name__ == '__main__': {start}", 0)):
        (tmp_path / "script.py").write_text(f"{SUITE}\n{line}\n")
        done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == code, done.stderr
        assert ('put that under `if __name__ == "__main__":`' in done.stderr) == bool(code)
    assert summarize(tmp_path / "run.db")["attempts"]["passed"] == 8


@pytest.mark.heavy
def test_the_demo_suite_runs_on_workers_with_an_agent_in_another_language(out):
    agent = CommandAgent([sys.executable, "-c", 'print(\'{"reply": "No."}\')'])
    tasks = [task.id for task in load_suite("demo").tasks if task.user is None and not task.replies][:3]
    run = evaluate("demo", agent=agent, tasks=tasks, trials=1, workers=2, out=out)
    assert [attempt.trace.steps[-1].text for attempt in run.attempts()] == ["No."] * 3


@pytest.mark.heavy
def test_workers_that_cannot_start_are_given_up(players, tmp_path):
    (tmp_path / "suite.py").write_text(f"{SUITE}\nimport sys\nif 'tracegrade-worker' in sys.argv: os._exit(1)\n")
    assert "keeps dying as it starts" in tracegrade(*RUN, "--concurrency", 1, cwd=tmp_path, code=2).stderr


@pytest.mark.heavy
@needs_shared
def test_a_published_suite_runs_on_workers_with_its_simulated_user(tmp_path):
    def handler(body):
        return completion("How can I help?" if body.get("tools") else "Nothing, thanks. ###STOP###")

    with MockServer(handler) as server:
        options = {"data": SHARED / "suites/tau2/airline", "tasks": ["0", "1", "2"], "trials": 2}
        one, many = (
            evaluate("tau2-airline", model=model_at(server), **options, workers=n, out=tmp_path / f"{n}.db")
            for n in (1, 2)
        )
    assert len(results(many)) == 6
    assert results(many) == results(one)
