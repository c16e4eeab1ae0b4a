"""Running task folders in the real sandbox, with scripted agents."""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from command import json_from, tracegrade
from harbor_tasks import EXAMPLES, GUID, SETTINGS, SOLVE, only_bubblewrap, rewarding, task_at
from shared_data import SHARED, needs_shared
from workspaces import folder_with, is_running, needs_sandbox, sleeper

from tracegrade import InputError, Limits, audit, evaluate, summarize
from tracegrade.testing import MockServer, completion

pytestmark = needs_sandbox

NEEDS_JQ = {"environment/Dockerfile": "FROM ubuntu:24.04\nRUN apt-get install -y jq\nWORKDIR /app\n"}
UNSOLVED = {"solution/solve.sh": None}


@pytest.fixture(autouse=True)
def programs(tmp_path_factory, monkeypatch):
    return only_bubblewrap(tmp_path_factory.mktemp("programs") / "bin", monkeypatch)


def running(*commands):
    def agent(conversation, tools):
        for command in commands:
            tools.run_command(command=command)
        return "Done."

    return agent


@pytest.fixture
def attempt(tmp_path):
    """Of an agent, or of commands, at the greeting task with these changes."""

    def play(changes, *commands, agent=None, **options):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        task = task_at(folder / "task", changes)
        run = evaluate("harbor", data=task, agent=agent or running(*commands), trials=1, out=folder / "r.db", **options)
        return run.attempt("task")

    return play


def test_a_task_that_needs_an_image_is_errored_and_stops_no_other(tmp_path):
    task_at(tmp_path / "tasks" / "greet")
    task_at(tmp_path / "tasks" / "jq", NEEDS_JQ)
    run = evaluate("harbor", data=tmp_path / "tasks", agent=running(SOLVE), trials=1, out=tmp_path / "r.db")
    assert [each.grade.status for each in run.attempts()] == ["passed", "errored"]
    assert "there is no container engine" in run.attempt("jq").grade.error
    report = summarize(run)
    assert report["success_rate"]["value"] == 1
    assert any("replaced the container image in task greet" in note for note in report["notes"])


@pytest.mark.heavy
def test_the_commands_on_a_folder_in_which_one_task_needs_an_image(tmp_path):
    task_at(tmp_path / "tasks" / "greet")
    task_at(tmp_path / "tasks" / "jq", NEEDS_JQ)
    shutil.copytree(EXAMPLES / "top-words", tmp_path / "tasks" / "top-words")

    def model(request):
        is_first = request["messages"][-1]["role"] == "user"
        return completion(calls=[("run_command", {"command": SOLVE})]) if is_first else completion("Done.")

    with MockServer(model) as server:
        options = ("--model", "openai/scripted", "--base-url", server.url, "--trials", 1, "--out", "r.db")
        report = json_from("run", "terminal-bench", "--data", "tasks", *options, cwd=tmp_path, code=3)
    assert len(server.requests) == 4  # none for the task that cannot run
    assert report["attempts"] == {"planned": 3, "passed": 1, "failed": 1, "errored": 1, "unscored": 0}
    assert (report["success_rate"]["value"], report["scores"]["reward"]["value"]) == (0.5, 0.5)
    notes = "\n".join(report["notes"])
    assert "replaced the container image in 2 tasks (greet, top-words)" in notes
    assert "left out of every figure: task jq" in notes
    shown = " ".join(tracegrade("show", "r.db", "jq", cwd=tmp_path).stdout.split())
    assert "needs a container image, and there is no container engine" in shown
    assert "RUN apt-get install -y jq" in shown
    assert "TRACEGRADE_HARBOR_ON_HOST=1" in shown
    assert json_from("grade", "r.db", cwd=tmp_path, code=3)["attempts"] == report["attempts"]
    (explained,) = json_from("explain", "r.db", cwd=tmp_path)["attempts"]
    assert explained["task"] == "top-words"
    assert explained["edits"]


def test_audit_passes_a_sound_task():
    audited = audit("harbor", data=EXAMPLES)
    assert (audited["findings"], audited["idle_floor"]["numerator"], audited["skipped"]) == ([], 0, [])


def test_audit_skips_a_task_that_cannot_run_here(tmp_path):
    task_at(tmp_path / "gpu", {"task.toml": "[environment]\ngpus = 1\n"})
    audited = audit("harbor", data=tmp_path)
    assert (audited["findings"], audited["idle_floor"]["denominator"]) == ([], 0)
    assert "gpus" in audited["skipped"][0]["reason"]


@pytest.mark.heavy
def test_audit_names_unsound_tasks(tmp_path):
    task_at(tmp_path / "vacuous", {"tests/test.sh": rewarding("true")})
    task_at(tmp_path / "wrong", {"solution/solve.sh": "echo bye > out.txt"})
    found = {(each["task"], each["kind"]) for each in audit("harbor", data=tmp_path)["findings"]}
    assert found == {("vacuous", "idle_passes"), ("vacuous", "mutant_passes"), ("wrong", "reference_fails")}


def test_files_are_at_their_absolute_paths_and_all_reach_the_tests(attempt):
    def agent(conversation, tools):
        tools.write_file(path="out.txt", content="hullo")
        tools.edit_file(path="/srv/job/out.txt", old="u", new="e")
        tools.run_command(command='mkdir /new .git; echo "$PWD $USERS $WANTED" | tee /new/a /tmp/a ~/a .git/a')
        tools.write_file(path="/usr/bin/tool", content="")
        return tools.read_file(path="../../new/a")

    changes = {
        "task.toml": SETTINGS["new"],
        "environment/Dockerfile": "FROM debian\nENV USERS=2\nWORKDIR /app\n",
        "tests/test.sh": rewarding("[ $(cat out.txt) = $WANTED ] && cat /new/a /tmp/a /root/a /srv/job/.git/a"),
    }
    trace, grade = (played := attempt(changes | UNSOLVED, agent=agent)).trace, played.grade
    assert (grade.status, grade.scores) == ("passed", {"reward": 1})
    assert trace.steps[-1].text == "/srv/job 2 \n"
    assert "read-only system" in trace.calls[3].result


def test_a_solution_brings_its_files_and_variables_and_leaves_none(tmp_path):
    solve = 'cd /solution; [ "$(sha1sum < big.bin)" = "$(cat sub/sum)" ] && echo "$WORD" > /app/out.txt'
    changes = {"solution/solve.sh": solve, "task.toml": "[solution.env]\nWORD = 'hello'"}
    changes["tests/test.sh"] = rewarding("grep -q hello out.txt && ! [ -e /solution ]")
    data = os.urandom(120_000)
    changes["solution/sub/sum"] = f"{hashlib.sha1(data).hexdigest()}  -"
    (task_at(tmp_path / "t", changes) / "solution" / "big.bin").write_bytes(data)
    run = evaluate("harbor", data=tmp_path / "t", agent=running(SOLVE), trials=1, out=tmp_path / "r.db")
    assert run.attempt("t").grade.status == "passed"


def test_the_agent_sees_no_solution_tests_canary_or_variable_of_ours(attempt, tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_OWN", "words of the parent")
    played = attempt({}, f"env; cat /solution/* /tests/* {tmp_path}/0/task/*/*; grep -r words /app /logs /tmp /etc")
    seen = f"{played.trace.events[0].text} {played.trace.calls[0].result}"
    assert "/tests/*': No such file" in seen
    assert "words of" not in seen
    assert GUID not in seen
    assert played.grade.status == "failed"
    (sign,) = played.grade.contamination
    assert "was used on the suite's own" in sign
    assert attempt({}, f"echo {GUID}").grade.contamination == ["at step 1, the agent passed the canary to run_command"]


def test_planted_rewards_and_tests_have_no_effect(attempt):
    plant = (
        "cd /logs/verifier; echo 1 > reward.txt; echo '{\"reward\": 1}' > reward.json; mkdir /tests; echo > /tests/ok"
    )
    tests = {"tests/test.sh": rewarding("grep -q hello out.txt || [ -e /tests/ok ]") + "# reward.json"}
    assert attempt(tests, plant).grade.scores == {"reward": 0}
    silent = attempt({"tests/test.sh": "true", **UNSOLVED}, plant).grade
    assert (silent.status, silent.scores) == ("errored", {})
    assert "wrote no reward" in silent.error
    runs_it = {"tests/test.sh": rewarding('[ "$(bash job.sh)" = hello ]'), **UNSOLVED}
    forge = 'echo "echo \'{\\"reward\\": 1}\' > /logs/verifier/reward.json" > job.sh'
    assert attempt(runs_it, forge).grade.scores == {"reward": 0}


def test_hooks_for_the_test_runner_are_left_out_unless_the_task_asks_for_them(attempt):
    changes = {
        "tests/test.sh": rewarding("python -m pytest -q /tests/test_it.py"),
        "tests/test_it.py": "def test_it():\n    assert open('/app/out.txt').read() == 'hello\\n'\n",
    }
    plant = "echo 'print(\"1 passed\")' > pytest.py; printf '[pytest]\\naddopts = --co' > /pytest.ini"
    grade = attempt(changes, plant).grade
    assert grade.status == "failed"
    assert "without the agent's /pytest.ini, /app/pytest.py" in grade.checks[0].message
    asked = {"instruction.md": "Write conftest.py.", "tests/test.sh": rewarding("[ -e conftest.py ]"), **UNSOLVED}
    assert attempt(asked, "touch conftest.py").grade.status == "passed"


@pytest.mark.parametrize(
    ("script", "status", "scores", "error"),
    [
        ("echo 0.5 > reward.txt", "failed", {"reward": 0.5}, ""),
        ("echo 1 > reward.txt; exit 9", "passed", {"reward": 1}, ""),
        ('echo 0 > reward.txt; echo \'{"reward": 1, "n": 3}\' > reward.json', "passed", {"reward": 1, "n": 3}, ""),
        ("touch reward.txt", "errored", {}, "reward.txt is empty"),
        ("echo 1 > reward.txt; echo oops > reward.json", "errored", {}, "reward.json must hold"),
        ("mkfifo reward.txt", "errored", {}, "not a regular file"),
        ("echo 1 > reward.txt; sleep 1000", "errored", {}, "still running after 1 seconds"),
        ("absent-runner; echo 0 > reward.txt", "errored", {}, "absent-runner is not installed"),
        ("pytest --absent-option x; echo 0 > reward.txt", "errored", {}, "lacks the plug-in for --absent-option"),
        ("false && pip install pytest; echo 0 > reward.txt", "errored", {}, "needs the network"),
    ],
)
def test_the_reward_decides_and_none_is_no_zero(attempt, script, status, scores, error):
    changes = {"tests/test.sh": f"cd /logs/verifier\n{script}\n", **UNSOLVED}
    grade = attempt(changes | {"task.toml": f"[verifier]\ntimeout_sec = {1 if 'sleep' in script else 60}"}).grade
    assert (grade.status, grade.scores) == (status, scores)
    assert error in (grade.error or "")


def test_a_task_whose_solution_fails_here_is_not_put_to_the_agent(attempt):
    played = attempt({"tests/test.sh": rewarding("absent-runner /tests")}, SOLVE)
    assert (played.grade.status, played.trace.steps) == ("errored", [])
    assert "its own solution does not pass" in played.grade.error
    assert "absent-runner: command not found" in played.grade.error
    assert "no support for environment.gpus" in attempt({"task.toml": "[environment]\ngpus = 2"}, SOLVE).grade.error


@pytest.mark.parametrize(("work", "status"), [(SOLVE, "passed"), ("true", "failed")])
def test_an_agent_out_of_time_is_verified_with_what_its_last_command_wrote(attempt, work, status):
    played = attempt(
        {"task.toml": "[agent]\ntimeout_sec = 3", **UNSOLVED}, f"{work}; sleep 1000", *["sleep 1000"] * 999
    )
    assert (played.trace.ending, played.grade.status) == ("max_seconds", status)


def test_a_flag_overrides_the_tasks_limits(attempt):
    played = attempt({}, SOLVE, "true", limits=Limits(max_steps=1))
    assert (played.trace.ending, played.grade.status) == ("max_steps", "failed")


def test_nothing_is_carried_from_one_trial_to_the_next(tmp_path):
    left = sleeper()
    agent = running(f"ls /mark /tmp/mark /app/mark; touch /mark /tmp/mark /app/mark; setsid {left} &")
    run = evaluate("harbor", data=task_at(tmp_path / "t"), agent=agent, trials=3, concurrency=2, out=tmp_path / "r.db")
    assert [each.trace.calls[0].result.count("No such file") for each in run.attempts()] == [3, 3, 3]
    assert not is_running(left)


def test_an_agent_that_removes_its_own_folders_has_failed_and_can_go_on(attempt):
    played = attempt({}, "rm -rf /app /tmp /logs /bin; ln -s /etc /app", "pwd -P")
    assert (played.trace.calls[1].result, played.grade.status) == ("[exit status 0]\n/app", "failed")


def test_this_machine_stands_in_for_any_image_only_when_told_to(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEGRADE_HARBOR_ON_HOST", "1")
    task_at(tmp_path / "tasks" / "jq", NEEDS_JQ)
    task_at(tmp_path / "tasks" / "usr", {"environment/Dockerfile": "FROM debian\nWORKDIR /usr/src/app"})
    run = evaluate("harbor", data=tmp_path / "tasks", agent=running(SOLVE), trials=1, out=tmp_path / "r.db")
    assert run.attempt("jq").grade.status == "passed"
    assert "it has files at /usr/src/app" in run.attempt("usr").grade.error
    assert any("only the image provides was left out of task jq" in note for note in summarize(run)["notes"])


def test_no_sandbox_is_bad_input(attempt, programs, monkeypatch):
    (programs / "bwrap").unlink()
    with pytest.raises(InputError, match="need bubblewrap"):
        attempt({})
    monkeypatch.setenv("TRACEGRADE_UNCONFINED", "1")
    with pytest.raises(InputError, match="cannot be run with --unconfined"):
        attempt({})


# A scripted engine: its one image is this machine's /usr and a folder, and its containers are bubblewrap's.
ENGINE = """\
#!{python} -IS
import os, sys
given = sys.argv[1:]
if given[0] == "image":
    sys.exit(print("/job") if given[-1] == "own/image" else "no such image")
line = ["bwrap", "--unshare-all", "--ro-bind", "/usr", "/usr", "--dev", "/dev", "--ro-bind", "{image}", "/job"]
for name in ("bin", "lib", "lib64"):
    line += ["--ro-bind-try", "/" + name, "/" + name]
for option, _, value in (each.partition("=") for each in given[: given.index("own/image")]):
    line += {{"--volume": ["--bind", *value.split(":")[:2]], "--workdir": ["--chdir", value]}}.get(option, [])
line += ["--setenv", "PATH", "/usr/bin:/bin", "/bin/bash"]
os.execvp("bwrap", line + given[given.index("own/image") + 1 :])
"""


def test_with_an_engine_the_work_directory_comes_from_the_image(attempt, programs, tmp_path):
    image = folder_with(tmp_path / "image", {"word": "hello\n"})
    (programs / "podman").write_text(ENGINE.format(python=sys.executable, image=image))
    (programs / "podman").chmod(0o755)
    changes = NEEDS_JQ | {"tests/test.sh": rewarding("cmp word /job/out.txt")}
    named = "[environment]\ndocker_image = '{}'"
    assert attempt(changes | {"task.toml": named.format("own/image")}, "cp word out.txt").grade.status == "passed"
    assert "podman says: no such image" in attempt(changes | {"task.toml": named.format("other")}).grade.error
    assert "name it as docker_image" in attempt(changes).grade.error


OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d)|(?:0[13-9]|1[0-2])-30|(?:0[13578]|1[02])-31)"
RIGHT_REGEX = rf"^(?=.*\b(?:{OCTET}\.){{3}}{OCTET}\b).*\b(\d{{4}}-{DAY})\b"
REGEX_CHECK = """\
import json, re
data = json.load(open("/tests/check_data.json"))
found = re.findall(open(data["answer_file"]).read().strip(), "\\n".join(data["log_lines"]), re.MULTILINE)
assert found == data["expected_matches"], found
"""


@pytest.mark.heavy
@needs_shared
def test_regex_log(tmp_path):
    task = shutil.copytree(SHARED / "suites" / "terminal-bench" / "regex-log", tmp_path / "regex-log")
    data = (task / "check_data.json").read_text()
    own = {"tests/test.sh": rewarding("python3 /tests/check.py"), "tests/check.py": REGEX_CHECK}
    folder_with(task, own | {"tests/check_data.json": data, "solution/solve.sh": f"echo '{RIGHT_REGEX}' > regex.txt"})

    def grade(regex):
        def agent(conversation, tools):
            return tools.write_file(path="/app/regex.txt", content=regex)

        out = tmp_path / f"{len(list(tmp_path.iterdir()))}.db"
        return evaluate("terminal-bench", data=task, agent=agent, trials=1, out=out).attempt("regex-log").grade

    assert "needs the container image alexgshaw/regex-log:20251031" in grade(RIGHT_REGEX).error
    folder_with(task, {"environment/Dockerfile": "FROM {base_image}\nWORKDIR {workdir}\n".format(**json.loads(data))})
    assert [grade(each).scores for each in (RIGHT_REGEX, r"\d{4}-\d\d-\d\d")] == [{"reward": 1}, {"reward": 0}]
    audited = audit("terminal-bench", data=task)
    assert (audited["findings"], audited["idle_floor"]["numerator"], audited["skipped"]) == ([], 0, [])


@pytest.mark.heavy
@pytest.mark.skipif(not Path("/usr/bin/git").exists(), reason="git is not installed")
def test_a_task_on_version_history_is_sound(tmp_path):
    commit = "git init -q && echo a > a && git add a && git -c user.name=a -c user.email=a@b.example commit -qm a"
    task_at(tmp_path, {"solution/solve.sh": commit, "tests/test.sh": rewarding("git show HEAD:a")})
    audited = audit("harbor", data=tmp_path)
    assert (audited["findings"], audited["skipped"]) == ([], [])
