"""Running the command: in this process, which is quick, or in its own where signals and streams are the subject."""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tracegrade.cli.app import _dispatch
from tracegrade.suite import python_files

COMMAND = [sys.executable, "-m", "tracegrade"]

SUITE = '''\
from tracegrade import Environment, Suite, Task, ToolError, call

shop = Environment(state={"orders": {"A1": {"total": 25, "refunded": 0}}})
print("loading the shop")


@shop.tool
def issue_refund(state, order_id: str, amount: float) -> str:
    """Refund part or all of an order."""
    state["orders"][order_id]["refunded"] += amount
    return "ok"


suite = Suite("refunds", shop, tasks=[
    Task("full", prompt="Refund A1.", reference=[call("issue_refund", order_id="A1", amount=25)], tags=["easy"]),
    Task("half", prompt="Refund half of A1.", expect={"/orders/A1/refunded": 12.5}),
])


def agent(conversation, tools):
    tools.issue_refund(order_id="A1", amount=25)
    return "Done."
'''


def tracegrade(*arguments, cwd, code=0, process=False):
    """`code` is the exit code to expect, or several."""
    words = list(map(str, arguments))
    if process:
        done = subprocess.run([*COMMAND, *words], cwd=cwd, capture_output=True, text=True, check=False)
    else:
        done = _in_this_process(words, cwd)
    assert done.returncode in (code if isinstance(code, tuple) else (code,)), done.stderr
    assert "Traceback" not in done.stderr
    return done


def _in_this_process(words, cwd):
    """As a new process would, it imports the user's files afresh and leaves no trace in this one."""
    imported = {}
    with (
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
        mock.patch.dict(os.environ),
        mock.patch.object(sys, "argv", ["tracegrade", *words]),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.object(python_files, "_imported", imported),
        pytest.raises(SystemExit) as leaving,
    ):
        _dispatch()
    for name, module in sys.modules.copy().items():
        if any(module is each for each, _ in imported.values()):
            del sys.modules[name]
    return subprocess.CompletedProcess(words, leaving.value.code or 0, stdout.getvalue(), stderr.getvalue())


def json_from(*arguments, **options):
    return json.loads(tracegrade(*arguments, "--json", **options).stdout)


def shell(script, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env={**os.environ, "PATH": path, **variables},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{script}\n{done.stdout[-1000:]}{done.stderr}"
    return done.stdout
