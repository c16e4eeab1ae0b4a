"""The adapters, driven by the real packages, with a scripted policy."""

import json
import os
import runpy
import subprocess
from pathlib import Path

import pytest
from manual import blocks
from outside_packages import ROOT, python_with

from tracegrade import ScriptedModel

pytestmark = pytest.mark.heavy

SUITE = Path(__file__).with_name("refund_suite.py")
OUTCOMES = {"full": 1, "asked": 1, "wrong": 0, "endless": 0}
QUIET = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled", "RAY_USAGE_STATS_ENABLED": "0"}


def run(command, folder):
    variables = {**os.environ, **QUIET, "PYTHONPATH": str(folder), "HOME": str(folder), "POLICY_KEY": "scripted"}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


def test_verifiers_gets_the_outcomes_and_step_rewards(tmp_path):
    python = python_with("verifiers", "verifiers==0.4.0", "--editable", str(ROOT))
    (tmp_path / "my_suite.py").write_text(blocks("docs/guides/training.md", "python")[1])
    with ScriptedModel(runpy.run_path(str(SUITE))["SCRIPTS"]) as model:
        client = ["--model", "scripted", "--client.base-url", model.url, "--client.api-key-var", "POLICY_KEY"]
        options = ["--env.taskset.suite", SUITE, "--env.agent.max-turns", "6", "--no-push", "--no-rich", "-r", "2"]
        run([python.with_name("vf-eval"), "my_suite", *client, *options], tmp_path)
    [file] = tmp_path.glob("outputs/*/traces.jsonl")
    traces = [trace for line in file.read_text().splitlines() for trace in json.loads(line)["traces"]]
    rewards = [(trace["task"]["data"]["id"], trace["rewards"]["outcome"]["score"]) for trace in traces]
    assert sorted(rewards) == sorted([*OUTCOMES.items()] * 2)
    wrong = next(trace for trace in traces if trace["task"]["data"]["id"] == "wrong")
    assert wrong["info"]["tracegrade"]["step_rewards"][:2] == [1, 0]


def test_nemo_gym_gets_the_outcomes_and_step_rewards(tmp_path):
    python = python_with("nemo-gym", "nemo-gym==0.4.0", "--editable", str(ROOT), version="3.12")
    run([python, SUITE.with_name("gym_rollouts.py"), SUITE], tmp_path)
    rollouts = json.loads((tmp_path / "rollouts.json").read_text())
    assert {task: rollout["reward"] for task, rollout in rollouts.items()} == OUTCOMES
    assert rollouts["wrong"]["info"]["step_rewards"][:2] == [1, 0]
    assert (rollouts["full"]["terminated"], rollouts["endless"]["truncated"]) == (True, True)
