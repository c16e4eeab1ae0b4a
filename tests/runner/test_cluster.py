"""Runs on a real Dask scheduler and two worker processes, all on 127.0.0.1."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import pytest
from command import COMMAND, json_from, tracegrade
from crews import is_alive, plays, refunding_model, results, wait_until, write_suite

from tracegrade import InputError, Model, evaluate, summarize
from tracegrade.testing import MockServer

distributed = pytest.importorskip("distributed")

KEY = "the-workers-own-key-0123456789"
RUN = ["run", "suite.py:suite", "--agent", "suite.py:agent", "--out", "run.db"]
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Dask:
    def __init__(self, folder, protocol):
        self.folder, self.protocol, self.processes = folder, protocol, []

    def start(self, *words, **variables):
        command = [sys.executable, "-m", "dask", *words, *ON_LOOPBACK, "--protocol", self.protocol]
        variables = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self.folder)} | variables
        with (self.folder / "dask.log").open("a") as log:
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=variables, stdout=log, stderr=log))
        return self.processes[-1]

    def add_worker(self, **variables):
        return self.start("worker", self.address, "--no-nanny", "--nthreads", "1", SHOP_KEY=KEY, **variables)

    def wait_for(self, workers):
        wait_until(lambda: (self.folder / "dask.log").read_text().count("Registered to") >= workers)


@contextlib.contextmanager
def dask_cluster(folder, protocol="tcp"):
    dask, file = Dask(folder, protocol), folder / "scheduler.json"
    try:
        dask.start("scheduler", "--port", "0", "--scheduler-file", str(file))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        dask.address = json.loads(file.read_text())["address"]
        assert dask.address.startswith(f"{protocol}://127.0.0.1:")
        dask.add_worker(), dask.add_worker()
        dask.wait_for(2)
        yield dask
    finally:
        for process in dask.processes:
            process.kill()
            process.wait()


@pytest.fixture
def players(tmp_path):
    return write_suite(tmp_path)


@pytest.fixture
def dask(tmp_path):
    with dask_cluster(tmp_path) as cluster:
        yield cluster


@contextlib.contextmanager
def held_run(folder, dask):
    (folder / "hold-t2-0").touch()
    command = [*COMMAND, *RUN, "--cluster", dask.address]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: len(plays(folder)) == 12)
            wait_until(
                lambda: sum(summarize(folder / "run.db")["attempts"][each] for each in ("passed", "failed")) == 11
            )
            yield process
        finally:
            process.kill()


def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(players, tmp_path, dask):
    options = {**players, "faults": ["error"], "seed": 3, "concurrency": 4}
    hold = tmp_path / "hold-t2-0"
    hold.touch()

    def kill_its_dask_worker(progress):
        if progress.done == 11:
            player = dict(plays(tmp_path))["t2-0"]
            parent = int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(player)]))
            next(process for process in dask.processes if process.pid == parent).kill()
            wait_until(lambda: not is_alive(player))
            hold.unlink()

    run = evaluate(**options, cluster=dask.address, out=tmp_path / "many.db", on_progress=kill_its_dask_worker)
    assert len(plays(tmp_path)) == 13
    assert len({pid for _, pid in plays(tmp_path)} - {os.getpid()}) == 2
    assert summarize(run)["spend"]["abandoned"]["cost"] == 0.25
    assert not any(is_alive(pid) for _, pid in plays(tmp_path))
    assert results(run) == results(evaluate(**options, out=tmp_path / "one.db"))


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": "http://127.0.0.1:1/v1", "headers": {"X-Api-Key": KEY}},
        {"base_url": f"http://me:{KEY}@127.0.0.1:1/v1"},
        {"base_url": "http://127.0.0.1:1/v1", "extra_body": {"api_key": KEY}},
    ],
)
def test_a_key_in_a_setting_is_never_sent(players, out, settings):
    with pytest.raises(InputError, match="sends no credential to the scheduler"):
        evaluate(players["suite"], model=Model("openai/m", **settings), cluster="tcp://127.0.0.1:1", out=out)


@pytest.mark.heavy
def test_workers_use_their_own_keys_and_one_that_differs_is_refused(players, tmp_path, dask, out, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "the-writers-key-0123456789")
    with MockServer(refunding_model) as server:
        model = Model("openai/scripted", base_url=server.url, api_key_env="SHOP_KEY")
        run = evaluate(players["suite"], model=model, cluster=dask.address, out=out)
    assert summarize(run)["attempts"]["passed"] == 12
    assert {headers["Authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert "relay_" not in (tmp_path / "dask.log").read_text()
    dask.add_worker(SHOP_POLICY="Refuse everything.")
    dask.wait_for(3)
    with pytest.raises(InputError, match=r"a worker \(tcp://127.0.0.1:\d+\) is refused: .*the policy changed"):
        evaluate(**players, cluster=dask.address, out=tmp_path / "other.db")
    assert plays(tmp_path) == []


@pytest.mark.heavy
def test_a_worker_that_joins_late_takes_over(players, tmp_path, dask):
    with held_run(tmp_path, dask) as process:
        for worker in dask.processes[1:]:
            worker.kill()
        wait_until(lambda: not any(is_alive(pid) for _, pid in plays(tmp_path)))
        (tmp_path / "hold-t2-0").unlink()
        dask.add_worker()
        assert process.wait(60) == 0, process.stderr.read()
    assert len({pid for _, pid in plays(tmp_path)}) == 3


@pytest.mark.heavy
def test_a_killed_writers_attempts_end_and_the_cluster_takes_its_resume(players, tmp_path, dask):
    with held_run(tmp_path, dask):
        pass
    wait_until(lambda: not any(is_alive(pid) for _, pid in plays(tmp_path)))
    (tmp_path / "hold-t2-0").unlink()
    assert json_from(*RUN, "--cluster", dask.address, "--resume", cwd=tmp_path)["attempts"]["passed"] == 8
    assert len(plays(tmp_path)) == 13


@pytest.mark.heavy
def test_a_lost_scheduler_pauses_the_run(players, tmp_path, dask):
    with held_run(tmp_path, dask) as process:
        dask.processes[0].kill()
        printed, complaints = process.communicate(timeout=120)
    assert process.returncode == 3, complaints
    assert "no longer answers" in " ".join(printed.split())
    assert "Traceback" not in complaints


@pytest.mark.heavy
def test_a_scheduler_that_is_not_there_is_bad_input(players, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert "no Dask scheduler can be reached" in tracegrade(*RUN, "--cluster", address, cwd=tmp_path, code=2).stderr
    assert not (tmp_path / "run.db").exists()


@pytest.mark.heavy
def test_over_tls(players, tmp_path, monkeypatch):
    pytest.importorskip("cryptography")
    security = distributed.Security.temporary()
    (tmp_path / "cert.pem").write_text(security.tls_ca_file)
    (tmp_path / "key.pem").write_text(security.tls_client_key)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "True")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CA_FILE", str(tmp_path / "cert.pem"))
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        for part in ("CERT", "KEY"):
            monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{role}__{part}", str(tmp_path / f"{part.lower()}.pem"))
    with dask_cluster(tmp_path, "tls") as dask:
        assert json_from(*RUN, "--cluster", dask.address, cwd=tmp_path, process=True)["attempts"]["passed"] == 8
        monkeypatch.delenv("DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT")
        (tmp_path / "run.db").unlink()
        refused = tracegrade(*RUN, "--cluster", dask.address, cwd=tmp_path, code=2, process=True)
        assert "distributed.comm.tls" in refused.stderr


@pytest.mark.heavy
def test_a_worker_with_an_older_tracegrade_is_refused(players, tmp_path, dask, out):
    (tmp_path / "old/tracegrade").mkdir(parents=True)
    (tmp_path / "old/tracegrade/__init__.py").touch()
    dask.add_worker(PYTHONPATH=str(tmp_path / "old"))
    dask.wait_for(3)
    with pytest.raises(InputError, match=r"is refused: it needs the same tracegrade.*No module named"):
        evaluate(**players, cluster=dask.address, out=out)
