"""The manual's walk through a release, and the CI example, run as they stand."""

from command import shell
from manual import blocks
from parity import EXAMPLES
from ruamel.yaml import YAML
from scripted_model import complete

from tracegrade import gate, run_demo
from tracegrade.testing import MockServer


def test_the_walk_from_a_suite_to_a_gate(tmp_path):
    _, *needing_no_key = blocks("docs/guides/release-loop.md", "sh")
    printed = shell("".join(needing_no_key), tmp_path)
    assert "No detectable difference" in printed
    assert "Gate: PASS" in printed


def test_the_manuals_gate_file_is_understood(tmp_path):
    (rules,) = blocks("docs/reference/gate.md", "toml")
    (tmp_path / "gate.toml").write_text(rules)
    assert len(gate(run_demo(tmp_path, trials=3)["steady"], tmp_path / "gate.toml")["rules"]) == 6


def test_the_workflows_commands_on_main_and_then_on_a_pull_request(tmp_path):
    steps = YAML(typ="safe").load(EXAMPLES / "ci/github-actions.yml")["jobs"]["gate"]["steps"]
    script = "\n".join(step["run"] for step in steps if "tracegrade" in step.get("run", ""))
    script = script.replace("suite.py", str(EXAMPLES / "memory/suite.py"))
    (tmp_path / "gate.toml").write_bytes((EXAMPLES / "ci/gate.toml").read_bytes())
    with MockServer(complete) as server:
        shell(
            f"{script}\nmv run.db main.db\n{script}", tmp_path, OPENAI_BASE_URL=server.url, GITHUB_STEP_SUMMARY="out.md"
        )
    summary = (tmp_path / "out.md").read_text()
    assert (summary.count("Gate: PASS"), summary.count("| max_regression | pass |")) == (2, 1)
