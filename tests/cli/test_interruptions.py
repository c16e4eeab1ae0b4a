import signal
import subprocess
import sys
import threading
import time

import pytest
from command import COMMAND, SUITE, json_from

from tracegrade import summarize
from tracegrade.testing import MockServer, completion


class Model:
    """Refunds and then answers, but falls silent after a number of requests until it is released."""

    def __init__(self):
        self.allowed, self.answered, self.released = 0, 0, threading.Event()

    def __call__(self, body):
        if self.answered >= self.allowed:
            self.released.wait(60)
            return completion("Too late.")
        self.answered += 1
        is_done = body["messages"][-1]["role"] == "tool"
        return (
            completion("Done.") if is_done else completion(calls=[("issue_refund", {"order_id": "A1", "amount": 25})])
        )


def stop_midway(command, folder, model, allowed, how):
    """Stop the run once all the spend so far, half of an attempt's too, is in the file."""
    model.allowed = allowed
    with subprocess.Popen([*COMMAND, *command], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            for _ in range(1200):
                if (folder / "run.db").exists() and summarize(folder / "run.db")["spend"]["total"][
                    "tokens"
                ] == allowed * 110:
                    break
                time.sleep(0.05)
            process.send_signal(how)
            return process.communicate(timeout=30)[1].decode(), process.returncode
        finally:
            process.kill()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
@pytest.mark.sampled
def test_a_run_and_its_resume_are_stopped_and_every_attempt_is_there_once(tmp_path, how):
    (tmp_path / "suite.py").write_text(SUITE)
    model = Model()
    with MockServer(model) as server:
        command = ["run", "suite.py", "--model", "openai/m", "--base-url", server.url, "--out", "run.db"]
        command += ["--concurrency", "1", "--price", "input=1,output=1"]
        message, code = stop_midway(command, tmp_path, model, 3, how)
        if how != signal.SIGKILL:
            assert (code, "--resume" in message, "Traceback" in message) == (130, True, False)
        assert summarize(tmp_path / "run.db")["missing"] == 5
        stop_midway([*command, "--resume"], tmp_path, model, 8, how)
        if how == signal.SIGKILL:
            with (tmp_path / "run.db-wal").open("ab") as log:
                log.write(b"a torn last record")
        model.allowed = 100
        summary = json_from(*command, "--resume", cwd=tmp_path)
        model.released.set()
    assert summary["attempts"] == {"planned": 6, "passed": 3, "failed": 3, "errored": 0, "unscored": 0}
    assert (summary["steps"], summary["reruns"], model.answered) == (12, 2, 14)
    assert [summary["spend"][part]["tokens"] for part in ("agent", "abandoned", "total")] == [1320, 220, 1540]
    assert sorted(path.name for path in tmp_path.glob("run.db*")) == ["run.db"]


@pytest.mark.skipif(sys.platform != "linux", reason="subprocesses are found through /proc")
def test_a_function_agent_s_subprocess_ends_when_the_run_is_killed(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    (tmp_path / "agent.py").write_text(
        "import subprocess\n"
        "def agent(conversation, tools):\n"
        "    subprocess.run(['sh', '-c', 'echo started; exec sleep 90'], start_new_session=True)\n"
    )
    command = [*COMMAND, "run", "suite.py", "--agent", "agent.py:agent", "--out", "run.db", "--concurrency", "1"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert b"started\n" in process.stdout
        process.kill()
        process.communicate(timeout=30)  # the output closes only once the subprocess has let go of it
