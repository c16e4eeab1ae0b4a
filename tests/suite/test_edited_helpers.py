"""A run never mixes attempts that were made or graded with two versions of a helper."""

import subprocess
import sys

import pytest

from tracegrade import InputError, evaluate, grade

RULES = """
FEE = 1
MOST = 5
def fee(): return FEE
def unused(): return 1
"""
SUITE = """
from fee_rules import MOST, fee
from tracegrade import Environment, Suite, Task

bank = Environment({"paid": 0})

@bank.tool
def pay(state):
    state["paid"] += fee()

def is_cheap(state):
    return 0 < state["paid"] < MOST

suite = Suite("bank", bank, [Task("t", "Pay.", checks=[is_cheap], ignore=["/paid"])])

def agent(conversation, tools):
    tools.pay()
"""
TEST = """
import bank_suite
from tracegrade import as_tests

test_bank = as_tests("bank_suite.py", agent="bank_suite.py:agent", trials=1, out="run.db")

def test_the_suite_is_the_one_that_was_imported(request):
    assert request.session.items[0].parent.suite is bank_suite.suite
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "fee_rules.py").write_text(RULES)
    (tmp_path / "bank_suite.py").write_text(SUITE)
    return tmp_path


def run_after(folder, old="", new=""):
    (folder / "fee_rules.py").write_text(RULES.replace(old, new))
    suite = folder / "bank_suite.py"
    return evaluate(str(suite), agent=f"{suite}:agent", trials=1, out=folder / "run.db", resume=True)


def test_resuming_sees_what_a_tool_uses_and_nothing_else(folder):
    run_after(folder)
    run_after(folder, "return 1", "return 2")
    with pytest.raises(InputError, match=r"the tools' code changed: fee_rules\.py"):
        run_after(folder, "FEE = 1", "FEE = 2")


def test_a_run_resumes_with_an_edited_check_once_it_is_graded_again(folder):
    run = run_after(folder)
    with pytest.raises(InputError, match="the checks' code changed"):
        run_after(folder, "MOST = 5", "MOST = 1")
    grade(run)
    assert run_after(folder, "MOST = 5", "MOST = 1").attempt("t", 0).status == "failed"


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_the_pytest_plugin_loads_a_suite_once(folder, mode):
    (folder / "test_bank.py").write_text(TEST)
    command = [sys.executable, "-m", "pytest", "-q", f"--import-mode={mode}", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert "2 passed" in done.stdout, done.stdout
