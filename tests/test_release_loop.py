"""The manual's walk through a release, and the CI example, run as they stand."""

import shutil

from command import shell
from manual import blocks
from parity import EXAMPLES
from ruamel.yaml import YAML
from scripted_model import complete

from tracegrade import gate, run_demo
from tracegrade.testing import MockServer

AUTHOR = {f"GIT_{role}_{part}": "t@mail.test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def test_the_walk_from_a_suite_to_a_gate(tmp_path):
    _, *needing_no_key = blocks("docs/guides/release-loop.md", "sh")
    printed = shell("".join(needing_no_key), tmp_path, **AUTHOR)
    assert "Baseline: runs/before.db" in printed
    assert "refunds: 2 runs" in printed
    assert "No detectable difference" in printed
    assert "Gate: PASS" in printed


def test_the_manuals_gate_file_is_understood(tmp_path):
    (rules,) = blocks("docs/reference/gate.md", "toml")
    (tmp_path / "gate.toml").write_text(rules)
    assert len(gate(run_demo(tmp_path, trials=3)["steady"], tmp_path / "gate.toml")["rules"]) == 6


def test_the_workflows_commands_on_main_and_then_on_a_pull_request(tmp_path):
    steps = YAML(typ="safe").load(EXAMPLES / "ci/github-actions.yml")["jobs"]["gate"]["steps"]
    script = "\n".join(step["run"] for step in steps if "tracegrade" in step.get("run", ""))
    script = script.replace("suite.py", "memory/suite.py")
    shutil.copytree(EXAMPLES / "memory", tmp_path / "memory")
    shutil.copy(EXAMPLES / "refunds.yaml", tmp_path)
    (tmp_path / "gate.toml").write_bytes((EXAMPLES / "ci/gate.toml").read_bytes())
    script = f"git init -q\ngit add memory\ngit commit -q --allow-empty -m next\n{script}\nrm run.db"
    asked = []
    with MockServer(complete) as server:
        for number, event in enumerate(["push", "pull_request"]):
            job = {"GITHUB_EVENT_NAME": event, "GITHUB_RUN_ID": str(number), "GITHUB_RUN_ATTEMPT": "1"}
            shell(script, tmp_path, OPENAI_BASE_URL=server.url, GITHUB_STEP_SUMMARY="out.md", **job, **AUTHOR)
            asked.append(len(server.requests))
    assert asked[0] == asked[1] > 0
    summary = (tmp_path / "out.md").read_text()
    assert (summary.count("Gate: PASS"), summary.count("| max_regression | pass |")) == (2, 1)
    assert "Baseline: runs/0-1.db" in summary
    assert ": 2 runs" in summary
