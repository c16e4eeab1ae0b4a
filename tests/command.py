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


@contextlib.contextmanager
def fresh_imports():
    """Users' files are imported anew inside it and again after it, as they would be in another process."""
    _forget_users_files()
    with mock.patch.object(sys, "path", list(sys.path)):
        try:
            yield
        finally:
            _forget_users_files()


def _forget_users_files():
    files, here = python_files._imported, Path(__file__).parent
    if users := {id(module) for file, (module, _) in files.items() if here not in file.parents}:
        for name, module in sys.modules.copy().items():
            if id(module) in users:
                del sys.modules[name]
    files.clear()


def _in_this_process(words, cwd):
    """As a new process would, it imports the user's files afresh and leaves no trace in this one."""
    with (
        fresh_imports(),
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
        mock.patch.dict(os.environ),
        mock.patch.object(sys, "argv", ["tracegrade", *words]),
        pytest.raises(SystemExit) as leaving,
    ):
        _dispatch()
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
