import os
import pty
import subprocess

import pytest
from command import COMMAND, SUITE, json_from, tracegrade

from tracegrade.testing import MockServer, Response, completion

RUN = ("run", "suite.py", "--agent", "suite.py:agent", "--out", "run.db")
PRICE = ("--price", "input=1,output=2")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    return tmp_path


def test_run_report_show_gate_and_grade(folder):
    summary = json_from(*RUN, cwd=folder)
    assert summary["attempts"] == {"planned": 6, "passed": 3, "failed": 3, "errored": 0, "unscored": 0}
    assert json_from("report", "run.db", cwd=folder) == summary
    assert "| Success rate | 50.0% |" in tracegrade("report", "run.db", "--markdown", cwd=folder).stdout
    report = tracegrade("report", "run.db", cwd=folder).stdout
    assert all(part in report for part in ("By tag", "By task", "per trial: 50.0%", "unknown"))

    shown = tracegrade("show", "run.db", "half", "--trial", 1, cwd=folder).stdout
    assert all(part in shown for part in ("FAILED", "wrong_arguments", "/orders/A1/refunded: 0 -> 25", "expected 12.5"))
    assert json_from("show", "run.db", "full", cwd=folder)["steps"][0]["calls"][0]["verdict"] == "useful"

    assert "PASS" in tracegrade("gate", "run.db", "--min-success", 0.5, cwd=folder).stdout
    (rule,) = json_from("gate", "run.db", "--min-success", 0.8, cwd=folder, code=1)["rules"]
    assert (rule["rule"], rule["verdict"], rule["value"], rule["limit"]) == ("min_success", "fail", 0.5, 0.8)

    moved = folder.rename(folder.with_name(folder.name + "-moved"))
    (moved / "suite.py").write_text(SUITE.replace("12.5", "25"))
    assert json_from("grade", moved / "run.db", cwd=moved.parent)["attempts"]["passed"] == 6


def test_errored_attempts_exit_3_and_resume_finishes_them(folder):
    with MockServer(lambda body: Response(500, {"error": {"message": "on fire"}})) as server:
        command = ("run", "suite.py", "--model", "openai/m", "--base-url", server.url, "--out", "run.db", *PRICE)
        assert "on fire" in tracegrade(*command, "--max-retries", 0, cwd=folder, code=3).stdout
        tracegrade("gate", "run.db", "--min-success", 0.5, cwd=folder, code=3)
        server.handler = lambda body: completion("No.")
        assert "temperature" in tracegrade(*command, "--resume", "--temperature", 1, cwd=folder, code=2).stderr
        assert json_from(*command, "--resume", cwd=folder)["reruns"] == 6


def test_model_options_reach_the_server(folder):
    options = ("--temperature", 0.2, "--max-tokens", 99, "--reasoning-effort", "low", "--no-parallel-calls")
    extras = ("--extra-body", '{"top_p": 0.5}', "--header", "X-Team: blue", "--tag", "easy", "--trials", 1, *PRICE)
    with MockServer(lambda body: completion("No.")) as server:
        tracegrade("run", "suite.py", "--model", "openai/m", "--base-url", server.url, *options, *extras, cwd=folder)
    (body,) = server.requests
    sent = [body[key] for key in ("temperature", "reasoning_effort", "parallel_tool_calls", "top_p")]
    assert (sent, server.headers[0]["X-Team"]) == ([0.2, "low", False, 0.5], "blue")
    assert len(list(folder.glob("runs/refunds-*.db"))) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shop = Environment(", "shop = = Environment(", "suite.py:3: SyntaxError"),
        ('print("loading the shop")', "import no_such_module", "suite.py:4: ModuleNotFoundError"),
        ('Task("half"', 'Task("full"', "suite.py:16: task 'full': duplicate task id"),
        ('call("issue_refund"', 'call("isue_refund"', "suite.py:15: task 'full': reference call 1 names the unknown"),
        (', expect={"/orders/A1/refunded": 12.5}', "", "suite.py:16: task 'half': it has no check"),
        ("def agent(", "def other(", "defines no 'agent'"),
    ],
)
def test_a_broken_suite_gets_one_message_with_file_and_line(folder, old, new, message):
    (folder / "suite.py").write_text(SUITE.replace(old, new).replace('print("loading the shop")', ""))
    (line,) = tracegrade(*RUN, cwd=folder, code=2).stderr.splitlines()
    assert message in line
    assert not (folder / "run.db").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("report", "suite.py"), "not a tracegrade run file"),
        (("report", "nothing.db"), "no such run file"),
        (("gate", ".", "--min-success", 1), "a folder"),
        (("run", "suite.py"), "--model"),
        (("run", "tau2-retail", "--agent", "suite.py:agent"), "--data"),
        (("run", "suite.py", "--model", "openai/m", "--base-url", "nonsense"), "not a valid http"),
        ((*RUN, "--task", "ful"), "did you mean 'full'"),
        ((*RUN, "--trials", 0), "trials must be"),
        ((*RUN, "--price", "cheap"), "input=2.5"),
        (("import", "suite.py", "--out", "x.db"), "suite.py"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(folder, arguments, message):
    assert message in tracegrade(*arguments, cwd=folder, code=2).stderr


def test_a_wrong_url_exits_2(folder):
    with MockServer(lambda body: Response(404, "Not Found")) as server:
        command = ("run", "suite.py", "--model", "openai/m", "--base-url", server.url, *PRICE)
        assert server.url in tracegrade(*command, cwd=folder, code=2).stderr
    assert "127.0.0.1" in tracegrade(*command, cwd=folder, code=2).stderr  # now nothing listens there


def test_users_text_stays_text(folder):
    nasty = r"[bold]\x1b[2J<script>|a|:smile:"
    (folder / "suite.py").write_text(SUITE.replace('"Done."', f'"{nasty}"').replace('["easy"]', f'["{nasty}"]'))
    tracegrade(*RUN, cwd=folder)
    for arguments in (("show", "run.db", "full"), ("report", "run.db")):
        assert nasty in tracegrade(*arguments, cwd=folder).stdout
    assert r"\[bold\]\\x1b\[2J&lt;script&gt;\|a\|" in tracegrade("report", "run.db", "--markdown", cwd=folder).stdout


def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(folder):
    assert "6/6: 3 passed, 0 errored, spend unknown\n" in tracegrade(*RUN, cwd=folder).stderr
    reader, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run([*COMMAND, *RUN[:-2]], cwd=folder, stderr=terminal, stdout=subprocess.DEVNULL, env=environment)
    drawn = os.read(reader, 100_000).decode()
    assert "━" in drawn
    assert "3 passed" in drawn


def test_init_writes_a_suite_whose_printed_command_works(tmp_path):
    printed = tracegrade("init", "mine", cwd=tmp_path).stdout
    command = next(line for line in printed.splitlines() if "--agent" in line).split("tracegrade ")[1].split()
    assert json_from(*command, cwd=tmp_path)["success_rate"]["value"] == 1
