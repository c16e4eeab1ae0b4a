"""The examples of agents in other languages, run as their docstrings say."""

import contextlib
import shlex
import shutil
import subprocess
import sys

import pytest
from command import json_from, tracegrade
from parity import EXAMPLES, assert_same_grades

SUITE = EXAMPLES / "memory/suite.py"


@contextlib.contextmanager
def started(script):
    with subprocess.Popen([sys.executable, EXAMPLES / script, "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@pytest.fixture(scope="module")
def proxy():
    with started("scripted_model.py") as url:
        yield "--proxy-model", "openai/scripted", "--base-url", url, "--price", "input=1,output=10"


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_the_node_command_gets_the_same_grades_and_can_be_forked(proxy, out, tmp_path):
    agent = "--agent-command", shlex.join(["node", str(EXAMPLES / "command_agent/agent.mjs")]), *proxy
    summary = json_from("run", SUITE, *agent, "--trials", 1, "--out", out, cwd=tmp_path)
    assert_same_grades(out)
    assert summary["cost_per_success"]["numerator"] == pytest.approx(summary["steps"] * 200e-6)

    fork = "fork", out, "wrong-amount", "--at", 2, "--trials", 1
    assert "give --agent-command and --proxy-model" in tracegrade(*fork, cwd=tmp_path, code=2).stderr
    mended = json_from(*fork, *agent, "--call", 'issue_refund {"order_id": "A2", "amount": 42.5}', cwd=tmp_path)
    assert mended["attempts"]["passed"] == 1


@pytest.mark.heavy
def test_the_http_agent_gets_the_same_grades(proxy, out, tmp_path):
    with started("http_agent/agent.py") as url:
        tracegrade("run", SUITE, "--agent-url", url, *proxy, "--trials", 2, "--out", out, cwd=tmp_path)
    assert_same_grades(out)
