"""The package as a user gets it: outside the checkout, with the core dependencies only."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tracegrade

ROOT = Path(__file__).parent.parent
UV = os.environ.get("UV") or shutil.which("uv")


def run(*command, cwd):
    return subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.skipif(not UV, reason="needs uv, which `make test` provides")
@pytest.mark.timeout(400)
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.heavy)])
def test_the_installed_command_runs_the_demo(tmp_path, source):
    if source == "wheel":
        run(UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"
    else:
        pytest.skip("this is not a git checkout")
    run(UV, "venv", "--quiet", "--python", sys.executable, "env", cwd=tmp_path)
    run(UV, "pip", "install", "--quiet", "--python", "env/bin/python", package, cwd=tmp_path)
    command = tmp_path / "env/bin/tracegrade"
    assert "erratic (scripted)" in run(command, "demo", cwd=tmp_path)
    run(command, "report", next(tmp_path.glob("runs/*/steady.db")), "--html", "report.html", cwd=tmp_path)
    assert "refund-one-item" in (tmp_path / "report.html").read_text()
    run(command, "init", "mine", cwd=tmp_path)
    assert "100.0%" in run(command, "run", "mine/suite.py", "--agent", "mine/agent.py:agent", cwd=tmp_path)


def test_every_public_name_resolves_and_is_documented():
    assert [name for name in tracegrade.__all__ if not getattr(tracegrade, name).__doc__] == []


def test_help_imports_nothing_heavy():
    code = "import sys, tracegrade.cli; print([name for name in ('aiohttp', 'pydantic') if name in sys.modules])"
    assert run(sys.executable, "-c", code, cwd=ROOT) == "[]\n"
