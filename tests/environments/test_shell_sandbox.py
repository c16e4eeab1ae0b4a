"""What commands can reach, and what they leave behind."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from command import COMMAND, json_from, tracegrade
from workspaces import folder_with, is_running, needs_sandbox, play, replies, sh, sleeper

from tracegrade import InputError, ShellEnvironment, Suite, Task, evaluate, load_suite, open_run, summarize
from tracegrade.environments.shell.container import ENGINE, Container, find_engine
from tracegrade.environments.shell.mounts import plan
from tracegrade.environments.shell.sandbox import Job
from tracegrade.store.run import read_info

SUITE = """\
from tracegrade import ShellEnvironment, Suite, Task

shell = ShellEnvironment("project")
suite = Suite("s", shell, [Task("t", prompt="Make b.", checks=[shell.tests("test -f b")])])


def agent(conversation, tools):
    return tools.run_command(command={command!r})
"""
RUN = ("run", "suite.py", "--agent", "suite.py:agent", "--trials", "1", "--out", "run.db")


@pytest.fixture
def project(tmp_path):
    return folder_with(tmp_path / "project", {"a.txt": "one\n"})


def wait_until(condition):
    while not condition():
        time.sleep(0.05)


@needs_sandbox
def test_there_is_no_network(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (reply,) = replies(ShellEnvironment(project), sh(f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "Connection refused" in reply


@needs_sandbox
def test_no_canary_shows_even_where_the_suite_lies_in_a_mounted_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED_KEY", "CANARY")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    suite = f"""\
# CANARY
from tracegrade import ShellEnvironment, Suite, Task, load_tasks
shell = ShellEnvironment("../project", hidden=["../project/answers", "../key"], readable={str(tmp_path)!r})
check = shell.tests("true", files=["../graders", "../project/held_back.sh"])
suite = Suite("s", shell, [Task("t", prompt="Go.", checks=[check]), *load_tasks("../project/tasks.yaml")])
"""
    planted = ["home/.token", "key", "graders/t.sh", "evals/solution", ".git/packed-refs"]
    planted += ["project/answers/a", "project/held_back.sh", "project/.env"]
    files = {"evals/suite.py": suite, "project/tasks.yaml": "- {id: u, prompt: Go., says: CANARY}"}
    folder_with(tmp_path, {**dict.fromkeys(planted, "CANARY"), **files, "data": "open", "project/a.txt": "open"})
    shell = load_suite(tmp_path / "evals/suite.py").environment
    calls, final = play(
        shell,
        sh(f"grep -rl open . {tmp_path}"),
        sh(f"grep -rs CANARY . {tmp_path}; env; cat /proc/[0-9]*/environ"),
        sh(f"touch {tmp_path}/new; echo > {tmp_path}/data"),
    )
    assert calls[0].result.count("a.txt") == 1 and f"{tmp_path}/data" in calls[0].result
    assert "LANG=C.UTF-8" in calls[1].result
    assert "CANARY" not in calls[1].result + repr(final.get())
    assert calls[2].result.count("Read-only file system") == 2


@needs_sandbox
def test_by_default_only_the_system_and_python_are_seen_and_neither_can_be_written(project):
    (reply,) = replies(
        ShellEnvironment(project),
        sh(
            f"for p in {project} {__file__} /etc/passwd; do test -e $p && echo seen $p; done;"
            f"for p in / /usr /dev {sys.prefix}/lib; do test -w $p && echo writable $p; done;"
            "python -c 'import sys; print(sys.prefix)'"
        ),
    )
    assert reply == f"[exit status 0]\n{sys.prefix}"


@needs_sandbox
def test_version_history_does_not_give_away_a_later_fix(project):
    def git(*arguments):
        identity = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
        variables = {"PATH": os.environ["PATH"]}
        return subprocess.check_output(["git", *identity, *arguments], cwd=project, env=variables, text=True)

    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "start")
    (project / "a.txt").write_text("CANARY")
    git("commit", "-qam", "CANARY")
    git("checkout", "-q", "HEAD~")
    mining = sh("git log --all -p; git reflog; git cat-file --batch-all-objects --batch; ls -A")
    assert "CANARY" in git("log", "--all", "-p")
    (reply,) = replies(ShellEnvironment(project), mining)
    assert "CANARY" not in reply
    assert reply.count("not a git repository") == 3 and reply.endswith("\na.txt")


@needs_sandbox
@pytest.mark.parametrize("concurrency", [1, 3])
def test_no_trial_sees_a_file_or_process_of_another(project, out, concurrency):
    shell, process, seen = ShellEnvironment(project), sleeper(), []

    def agent(conversation, tools):
        seen.append(tools.run_command(command="find . /tmp /dev/shm -name left; grep -x sleep /proc/*/comm"))
        return tools.run_command(command=f"touch left /tmp/left /dev/shm/left; setsid {process} & sleep 0.1")

    suite = Suite("s", shell, [Task("t", prompt="Go.", checks=[shell.tests("test -f left && test ! -e /tmp/left")])])
    run = evaluate(suite, agent=agent, trials=3, concurrency=concurrency, out=out)
    assert seen == ["[exit status 1]"] * 3
    assert summarize(run)["attempts"]["passed"] == 3
    assert not is_running(process)


@needs_sandbox
@pytest.mark.parametrize(("own", "harness", "error"), [(1, 60, None), (60, 3, "timeout")])
def test_a_command_out_of_time_is_ended_and_its_changes_are_kept(project, own, harness, error):
    process = sleeper()
    shell = ShellEnvironment(project, timeout=own)
    calls, _ = play(shell, sh(f"touch b; setsid {process} & {process}"), sh("ls"), timeout=harness)
    assert [(call.error, [each.path for each in call.changes]) for call in calls] == [(error, ["/files/b"]), (None, [])]
    assert error or calls[0].result == "[stopped: still running after 1 seconds]"
    assert not is_running(process)


@needs_sandbox
def test_output_memory_processes_and_file_size_are_capped(project):
    hog = "python -c 'import time; kept = b\"x\" * ({} << 20); time.sleep(100)'"
    long, flood, one, several, many, large = replies(
        ShellEnvironment(project, memory_mb=100),
        sh("seq 100000"),
        sh("yes"),
        sh(hog.format(200)),
        sh(f"{hog.format(60)} & {hog.format(60)}"),
        sh("for i in $(seq 300); do sleep 100 & done; wait"),
        sh("truncate -s 2G /tmp/large"),
    )
    assert len(long) < 20_100 and "568,895 bytes left out" in long and long.endswith("100000")
    assert flood.startswith("[stopped: over 100 MB of output]")
    assert "MemoryError" in one
    assert several == "[stopped: over 100 MB of memory]"
    assert many == "[stopped: over 256 processes]" or many == "[stopped: over 100 MB of memory]"
    assert large.startswith("[exit status 153]")


@needs_sandbox
@pytest.mark.parametrize("flags", [[], ["--unconfined"]])
def test_a_killed_harness_leaves_nothing_running_and_its_folder_is_swept(project, tmp_path, monkeypatch, flags):
    process, scratch = sleeper(), folder_with(tmp_path / "scratch", {})
    (tmp_path / "suite.py").write_text(SUITE.format(command=f"{process} & {process}"))
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    with subprocess.Popen([*COMMAND, *RUN, *flags], cwd=tmp_path, env={**os.environ, "TMPDIR": str(scratch)}) as run:
        try:
            wait_until(lambda: is_running(process) or run.poll() is not None)
            play(ShellEnvironment(project))
            assert len(list(scratch.iterdir())) == 1
        finally:
            run.kill()
    wait_until(lambda: not is_running(process))
    play(ShellEnvironment(project))
    assert list(scratch.iterdir()) == []


def test_without_a_sandbox_a_run_is_refused_unless_it_may_be_unconfined(project, tmp_path, monkeypatch):
    (tmp_path / "suite.py").write_text(SUITE.format(command="touch b; echo key=$PLANTED_KEY"))
    monkeypatch.setenv("PATH", str(project))
    monkeypatch.setenv("PLANTED_KEY", "CANARY")
    assert "--unconfined" in tracegrade(*RUN, cwd=tmp_path, code=2).stderr
    assert not (tmp_path / "run.db").exists()
    report = json_from(*RUN, "--unconfined", cwd=tmp_path)
    assert report["attempts"]["passed"] == 1 and "ran unconfined" in report["notes"][0]
    run = open_run(tmp_path / "run.db")
    assert read_info(run).config["environment"]["sandbox"] == "unconfined"
    assert run.attempt("t").trace.calls[0].result == "[exit status 0]\nkey="
    assert "bwrap" in tracegrade("grade", "run.db", cwd=tmp_path, code=2).stderr
    assert json_from("grade", "run.db", "--unconfined", cwd=tmp_path)["attempts"]["passed"] == 1


def test_an_image_needs_an_engine(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project))
    with pytest.raises(InputError, match="image= needs Podman or Docker"):
        play(ShellEnvironment(project, image="python:3.12"))


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_containers_command_line(tmp_path, engine):
    data = folder_with(tmp_path / "data", {"key": "", "tests/t": ""})
    container = Container(512, plan([data], [data / "key", data / "tests"], []), str(tmp_path / engine), "python:3.12")
    line = container.command_line(Job("echo '$x'; ls", Path("/s/w"), Path("/s/t"), {"A": "b c"}), "one")
    options = line[: line.index("python:3.12")]
    wanted = {"--rm", "--network=none", "--read-only", "--cap-drop=ALL", "--memory=512m", "--pids-limit=256"}
    assert wanted | {"--env=A=b c", "--name=one", "--pull=never"} <= set(options)
    volumes = [each.removeprefix("--volume=") for each in options if each.startswith("--volume=")]
    assert volumes == ["/s/w:/workspace:rw", "/s/t:/tmp:rw", f"{data}:{data}:ro", f"/dev/null:{data}/key:ro"]
    assert any(each.startswith(f"--tmpfs={data}/tests:ro") for each in options)
    assert line[-1] == "echo '$x'; ls"


def engine_that_says(folder, info, name="docker"):
    (folder / name).write_text(f"#!/bin/sh\necho '{json.dumps(info)}'\n")
    (folder / name).chmod(0o755)
    return str(folder / name)


def test_the_user_chooses_the_engine(tmp_path, monkeypatch):
    podman, docker = (engine_that_says(tmp_path, {}, name) for name in ("podman", "docker"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(ENGINE, raising=False)
    assert find_engine() == podman
    monkeypatch.setenv(ENGINE, "docker")
    assert find_engine() == docker
    monkeypatch.setenv(ENGINE, "nerdctl")
    with pytest.raises(InputError, match=f"{ENGINE} is 'nerdctl'"):
        find_engine()


@pytest.mark.parametrize(
    ("info", "wanted"),
    [
        ({"SecurityOptions": ["name=seccomp,profile=builtin"]}, ["--user=OWN"]),
        ({"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]}, ["--user=0:0"]),
        ({"SecurityOptions": ["name=userns"]}, ["--user=OWN", "--userns=host"]),
        ({"host": {"security": {"rootless": True}}}, ["--user=OWN", "--userns=keep-id"]),
        ({"host": {"security": {"rootless": False}}}, ["--user=OWN"]),
    ],
)
def test_commands_run_as_whoever_owns_the_workspace(tmp_path, monkeypatch, info, wanted):
    monkeypatch.setattr(os, "getuid", lambda: 1234)
    line = Container(512, [], engine_that_says(tmp_path, info), "image").command_line(
        Job("", tmp_path, tmp_path, {}), ""
    )
    assert [each.replace(f"1234:{os.getgid()}", "OWN") for each in line if each.startswith("--user")] == wanted


@pytest.mark.parametrize("info", [{"SecurityOptions": ["name=selinux"]}, {"host": {"security": {"selinuxEnabled": 1}}}])
def test_under_selinux_only_our_own_folders_are_relabelled(tmp_path, info):
    engine, job = engine_that_says(tmp_path, info), Job("true", Path("/s/w"), Path("/s/t"), {})
    line = Container(512, [], engine, "image").command_line(job, "one")
    assert "--volume=/s/w:/workspace:rw,z" in line
    assert "--security-opt=label=disable" not in line
    line = Container(512, plan([tmp_path], [], []), engine, "image").command_line(job, "one")
    assert {"--security-opt=label=disable", f"--volume={tmp_path}:{tmp_path}:ro"} <= set(line)
