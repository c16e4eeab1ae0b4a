import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from command import COMMAND, tracegrade
from parity import EXAMPLES

from tracegrade import CommandAgent, Environment, InputError, Limits, Price, Suite, Task, evaluate
from tracegrade.agents.external.process import run_process

SUITE = EXAMPLES / "memory/suite.py"


def python(code, *arguments):
    return [sys.executable, "-Sc", f"import json, os, sys\n{code}", *arguments]


def attempt(command, out, task="no-tool", suite=SUITE, limits=None, **options):
    run = evaluate(suite, agent=CommandAgent(command, **options), tasks=[task], trials=1, out=out, limits=limits)
    return run.attempt(task, 0)


def wait_until_gone(pid_file):
    status = Path(f"/proc/{pid_file.read_text().strip()}/status")
    while True:  # the test's time-out ends this if the process stays
        try:
            if "zombie" in status.read_text():
                return
        except OSError:
            return
        time.sleep(0.01)


def test_a_command_is_told_its_turn_and_keeps_its_scratch_folder(out, tmp_path):
    code = """
seen = dict(json.load(sys.stdin), config=json.load(open(sys.argv[2])), arguments=sys.argv[3:], files=os.listdir(sys.argv[3]))
seen["variables"] = [os.environ["TRACEGRADE_" + name] for name in ("SCRATCH", "MCP_URL", "PROMPT", "POLICY")]
open(sys.argv[3] + "/note", "w")
print(json.dumps(seen), file=open(sys.argv[1], "a"))
print("Go to", seen["mcp_url"])
"""  # noqa: E501
    log = tmp_path / "log"
    command = python(code, log, "{mcp_config}", "{scratch}", "{mcp_url}", "{prompt}", "{policy}")
    done = attempt(command, out, "confirm-first")
    first, second = map(json.loads, log.read_text().splitlines())
    assert (first["turn"], first["files"], second["turn"], second["files"]) == (1, [], 2, ["note"])
    assert first["attempt"] == second["attempt"] and "confirm" not in first["attempt"] and "model_url" not in first
    assert [each["role"] for each in second["messages"]] == ["system", "user", "assistant", "user"]
    scratch, *rest = second["arguments"]
    assert rest == [first["mcp_url"], "Yes, please cancel it.", "You work at a shop's refund desk."]
    assert second["variables"] == second["arguments"]
    assert second["config"] == {"mcpServers": {"tracegrade": {"type": "http", "url": first["mcp_url"]}}}
    assert not Path(scratch).exists()
    assert done.trace.steps[0].text.endswith("/[redacted]/mcp") and done.trace.usage.tokens is None
    assert first["mcp_url"].split("/")[-2].encode() not in out.read_bytes()


def test_a_prompt_stays_text(out):
    prompt = 'it\'s $(echo x); `y` {mcp_url} "é"'
    suite = Suite("s", Environment({}), [Task("t", prompt=prompt, says="x")])
    assert attempt("printf %s {prompt}", out, "t", suite).trace.steps[0].text == prompt


def test_a_prompt_too_long_for_a_variable_still_arrives_on_standard_input(out):
    suite = Suite("s", Environment({}), [Task("t", prompt="x" * 300_000, says="300000")])
    code = "print(len(json.load(sys.stdin)['messages'][0]['content']))"
    assert attempt(python(code), out, "t", suite).status == "passed"


def test_reported_usage_is_priced(out):
    answer = json.dumps({"reply": "Yes.", "usage": {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}})
    done = attempt(["echo", answer], out, price=Price(1, 10))
    assert (done.status, done.trace.usage.tokens, done.trace.usage.cost) == ("passed", 110, pytest.approx(200e-6))


@pytest.mark.parametrize("second_turn", ["print('Done.')", "sys.exit(1)"])
def test_spend_is_unknown_unless_every_turn_reports_it(out, second_turn):
    answer = {"reply": "Shall I?", "usage": {"input_tokens": 100, "output_tokens": 10, "cost": 1}}
    code = f"print(json.dumps({answer})) if json.load(sys.stdin)['turn'] == 1 else {second_turn}"
    usage = attempt(python(code), out, "confirm-first").trace.usage
    assert (usage.tokens, usage.cost) == (None, None)


@pytest.mark.parametrize(
    ("code", "status", "words"),
    [
        ("sys.exit('x' * 10**6 + ' it broke')", "failed", "x it broke"),
        ("os.kill(os.getpid(), 9)", "failed", "signal 9"),
        ("print('no route', file=sys.stderr); sys.exit(75)", "errored", "outage (exit code 75): no route"),
        ("while True: print('y' * 10000)", "failed", "printed more than"),
        ("os.write(1, bytes([255]))", "failed", "not UTF-8"),
        ("print(json.dumps(dict(reply=3)))", "failed", '"reply" must be text'),
        ("print(json.dumps(dict(reply='yes', usage=dict(cached=1))))", "failed", 'no field "cached"'),
        ("print(json.dumps(dict(reply='yes', usage=dict(cost=-1))))", "failed", "numbers of 0 or more"),
    ],
)
def test_how_a_command_ends_decides_between_failed_and_errored(out, code, status, words):
    done = attempt(python(code), out)
    assert done.status == status and words in done.trace.error and len(done.trace.error) < 700


@pytest.mark.parametrize(("then", "ending"), [("echo yes", "finished"), ("wait", "max_seconds")])
def test_nothing_is_left_running(out, tmp_path, then, ending):
    command = ["sh", "-c", f'trap "" TERM; sleep 600 & echo $! > "$0"; {then}', tmp_path / "pid"]
    limits = Limits(max_seconds=2) if then == "wait" else None
    assert attempt(command, out, limits=limits).trace.ending == ending
    wait_until_gone(tmp_path / "pid")


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_program_that_is_cancelled_as_it_starts_is_ended(tmp_path, turns):
    async def main():
        words = ["sh", "-c", "sleep 30 & echo $! > new; mv new pid; wait"]
        running = asyncio.ensure_future(run_process(words, os.environ, b"", 100, str(tmp_path)))
        for _ in range(turns):
            await asyncio.sleep(0)
        time.sleep(0.2)  # the program starts its child while the loop stands still
        running.cancel()
        assert (await asyncio.wait([running], timeout=20))[0]

    asyncio.run(main())
    if (tmp_path / "pid").exists():
        wait_until_gone(tmp_path / "pid")


def test_nothing_is_left_running_after_ctrl_c(tmp_path):
    agent = shlex.join(["sh", "-c", "sleep 600 & echo $! > new; mv new pid; wait"])
    words = [*COMMAND, "run", SUITE, "--agent-command", agent, "--concurrency", "1"]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
        while not (tmp_path / "pid").exists() and run.poll() is None:
            time.sleep(0.02)
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.stderr.read() and run.wait() == 130
    wait_until_gone(tmp_path / "pid")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("", "empty"),
        ("echo 'open", "cannot be split"),
        ("./no-such-agent", "was not found"),
        ("MODE=x echo", "env MODE="),
        ("sh -c 'echo {prompt}'", "whole argument"),
        ("echo {model_url}", "needs --proxy-model"),
    ],
)
def test_a_bad_command_is_refused(command, words):
    with pytest.raises(InputError, match=words):
        CommandAgent(command)


def test_a_program_that_cannot_start_stops_the_run_and_leaves_no_file(out, tmp_path):
    (program := tmp_path / "agent").write_text("no interpreter is named")
    program.chmod(0o700)
    with pytest.raises(InputError, match="cannot start the agent"):
        attempt([program], out)
    assert not out.exists()


def test_a_key_among_the_arguments_is_not_stored(out):
    attempt("echo --api-key sk-first-1234 --token=sk-second-1234", out)
    assert b"sk-first" not in out.read_bytes() and b"sk-second" not in out.read_bytes()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--agent-command", "true", "--model", "openai/m"], "only one"),
        (["--agent", "a.py", "--proxy-model", "openai/m"], "--proxy-model applies to"),
    ],
)
def test_options_that_do_not_go_together(tmp_path, options, words):
    assert words in tracegrade("run", SUITE, *options, cwd=tmp_path, code=2).stderr
