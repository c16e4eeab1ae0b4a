"""A run's commit, a folder as a baseline, and the history of a folder, in real git repositories."""

import json
import shutil
import sqlite3
import subprocess
from pathlib import Path

import msgspec
import pytest
from command import fresh_imports, json_from, tracegrade

import tracegrade as tg
from tracegrade.runner.baseline import latest_run
from tracegrade.testing import MockServer, completion, in_order

SUITE = '''\
import os
from tracegrade import Environment, Suite, Task

desk = Environment(state={{"done": False}})


@desk.tool
def finish(state) -> str:
    """{description}"""
    state["done"] = True
    return "ok"


tasks = [Task(id, prompt, expect={{"/done": True}}) for id, prompt in {tasks!r}.items()]
suite = Suite({name!r}, desk, tasks, policy={policy!r})


def agent(conversation, tools):
    failing = os.environ.get("FAILING", "").split()
    if conversation.messages[-1]["content"][0] not in failing and not (ONCE and ONCE.pop()):
        tools.finish()
    return "Done."


def other(conversation, tools):
    return "No."


ONCE = [True] if os.environ.get("ONCE") else []
'''


class Repository:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        self.git("init", "-b", "main")
        self.write()
        self.first = self.commit()

    def git(self, *words):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@mail.test", "-c", "commit.gpgsign=false", *words]
        return subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, tasks="abc", name="desk", description="Finish it.", policy="Be brief. Be kind."):
        tasks = tasks if isinstance(tasks, dict) else {id: id for id in tasks}
        text = SUITE.format(tasks=tasks, name=name, description=description, policy=policy)
        (self.folder / "suite.py").write_text(text)

    def commit(self):
        self.git("add", "suite.py")
        self.git("commit", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def run(self, name, failing="", agent="agent", trials=1, **options):
        self.monkeypatch.setenv("FAILING", failing)
        with fresh_imports():
            return tg.evaluate("suite.py", agent=f"suite.py:{agent}", trials=trials, out=f"runs/{name}.db", **options)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    (folder := tmp_path / "repo").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    return Repository(folder, monkeypatch)


def origin(run):
    summary = tg.summarize(run)
    return summary["commit"], summary["dirty"], summary["label"]


def baseline(run, **options):
    return tg.gate(run, baseline="runs", **options)["baseline"]


def test_only_changes_to_the_code_make_a_run_dirty(repo):
    assert origin(repo.run("one", label="first")) == (repo.first, False, "first")
    repo.run("two")
    repo.git("add", "runs")
    assert origin(repo.run("staged"))[1] is False
    head = repo.commit()
    (repo.folder / "runs/two.db").unlink()
    (repo.folder / "gate.xml").write_text("<x/>")
    assert origin(repo.run("deleted")) == (head, False, None)
    repo.write(policy="Be rude.")
    assert origin(repo.run("edited")) == (head, True, None)
    repo.git("rm", "--cached", "-f", "suite.py")
    repo.git("commit", "-m", "untrack")
    assert origin(repo.run("untracked"))[1] is True


def test_the_commit_is_the_suites_wherever_the_command_is_run(repo, tmp_path):
    arguments = ["run", "repo/suite.py", "--agent", "repo/suite.py:agent", "--trials", 1, "--label", "x"]
    assert json_from(*arguments, cwd=tmp_path)["commit"] == repo.first
    repo.commit()
    later = json_from(*arguments, cwd=tmp_path)["run"]
    assert json_from("gate", later, "--baseline", "runs", cwd=tmp_path)["baseline"] != later


def test_attempts_from_two_commits_are_not_those_of_one(repo):
    repo.run("whole")
    shard = repo.run("shard", shard="1/2", label="x")
    half = tg.merge(shard, out="runs/half.db")
    assert origin(half) == (repo.first, False, "x")
    repo.commit()
    assert origin(tg.merge(shard, repo.run("other", shard="2/2"), out="runs/merged.db"))[1] is True
    assert origin(repo.run("half", resume=True)) == (repo.first, True, "x")
    assert origin(repo.run("whole", resume=True, label="y")) == (repo.first, False, "y")


def test_the_baseline_is_the_nearest_ancestors_comparable_run(repo):
    repo.commit()
    repo.run("main")
    repo.run("another-agent", agent="other")
    repo.run("one-task", tasks=["a"])
    tg.merge(repo.run("shard", shard="1/2"), out="runs/unfinished.db")
    repo.write(policy="Be rude.")
    repo.run("dirty")
    repo.git("checkout", "-f", "-b", "side", repo.first)
    repo.run("older-commit-run-later")
    repo.write(policy="Aside.")
    repo.commit()
    repo.run("side")
    repo.git("checkout", "main")
    repo.commit()
    repo.run("first-try", failing="a")
    run = repo.run("retry", failing="a")
    shutil.copy(run, "runs/copy.db")
    assert baseline(run) == baseline(run, common_tasks=True) == "runs/main.db"
    assert tg.compare("runs", run)["regressed"] == ["a"]
    (repo.folder / "ci").mkdir()
    (repo.folder / "ci/gate.toml").write_text('baseline = "../runs"')
    assert "main.db" in tracegrade("gate", run.path, "--config", "ci/gate.toml", cwd=repo.folder, code=1).stdout
    assert tg.gate(repo.run("gated", failing="a b c", gate="ci/gate.toml"), "ci/gate.toml")["verdict"] == "fail"
    repo.write(policy="Be rude.")
    assert baseline(repo.run("uncommitted")) in ("runs/retry.db", "runs/copy.db", "runs/gated.db")
    agent = tg.summarize(run)["agent"]
    assert latest_run(run.path.parent, "desk", agent, "abc", 1, run.path).path.name == "uncommitted.db"
    assert latest_run(run.path.parent, "none", agent, "abc", 1, run.path) is None


def test_a_merge_is_held_to_its_own_branch_and_not_to_the_one_it_took_in(repo, monkeypatch):
    repo.run("fork-point")
    repo.commit()
    repo.run("main", trials=2)
    repo.run("main-quickly")
    repo.git("checkout", "-b", "feature", repo.first)
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2090-01-01T00:00:00")
    repo.commit()
    repo.run("feature", failing="a")
    repo.git("checkout", "main")
    repo.git("merge", "--no-ff", "-m", "merge", "feature")
    merged = repo.run("merged", failing="a", trials=2)
    assert baseline(merged) == "runs/main.db"
    for name in ("main", "main-quickly"):
        (repo.folder / f"runs/{name}.db").unlink()
    assert baseline(merged) == "runs/feature.db"


def test_no_baseline_says_why(repo, tmp_path, monkeypatch):
    first = repo.run("first")
    shutil.copy(first, "runs/copy.db")
    with pytest.raises(tg.InputError, match=r"runs has no baseline for runs/first.db"):
        baseline(first)
    (repo.folder / "runs/copy.db").unlink()
    repo.write("abcd")
    repo.commit()
    run = repo.run("added")
    with pytest.raises(tg.InputError, match="with tasks that differ, which --common-tasks accepts: 1"):
        baseline(run)
    assert baseline(run, common_tasks=True) == "runs/first.db"
    report = ["report", run.path, "--html", "report.html", "--no-explain", "--baseline", "runs"]
    assert "--common-tasks" in tracegrade(*report, cwd=repo.folder, code=2).stderr
    tracegrade(*report, "--common-tasks", cwd=repo.folder)
    assert "first.db" in (repo.folder / "report.html").read_text()

    repo.git("clone", "--depth", "1", repo.folder.as_uri(), "../shallow")
    shutil.copytree("runs", "../shallow/runs")
    monkeypatch.chdir("../shallow")
    with pytest.raises(tg.InputError, match=r"shallow.*fetch-depth: 0"):
        baseline(repo.run("shallow"))
    shutil.rmtree(".git")
    with pytest.raises(tg.InputError, match="records no git commit"):
        baseline(repo.run("no-repository"))
    with pytest.raises(tg.InputError, match="which git does not find here"):
        baseline("runs/shallow.db")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tg.InputError, match="needs git"):
        baseline(repo.run("no-git"))


def test_the_history_of_a_suite_that_changes(repo):
    repo.run("1", label="[b]first")
    repo.write(description="Stop.", policy="Be brief. Be rude.")
    second = repo.commit()
    repo.run("2", failing="a")
    repo.run("3", failing="a", tasks=["c"])
    repo.write({"a": "a", "b": "b!", "d": "d"}, description="Stop.", policy="Be brief. Be rude.")
    repo.run("4", failing="a b d")
    document = tg.history("runs")
    plain = json.loads(json.dumps(document))
    assert msgspec.convert(plain, tg.History) == plain == json_from("history", cwd=repo.folder)
    (suite,) = document["suites"]
    one, two, three, four = suite["runs"]
    assert [(run["commit"], run["dirty"]) for run in (one, two, four)] == [
        (repo.first, False),
        (second, False),
        (second, True),
    ]
    for run in suite["runs"]:
        summary = tg.summarize(run["run"])
        assert all(run[key] == summary[key] for key in ("success_rate", "cost_per_success", "steps_per_success"))
    assert one["change"] is None
    assert two["change"]["difference"] == tg.compare("runs/1.db", "runs/2.db")["difference"]
    assert [(each["tool"], each["removed"], each["added"]) for each in two["change"]["prompt_changes"]] == [
        (None, ["Be kind."], ["Be rude."]),
        ("finish", ["Finish it."], ["Stop."]),
    ]
    assert (three["filtered"], three["change"]["tasks_removed"]) == (True, [])
    change = four["change"]
    assert change["previous"] == "runs/2.db"
    assert [change[f"tasks_{how}"] for how in ("added", "removed", "edited")] == [["d"], ["c"], ["b"]]
    assert (change["paired_tasks"], change["regressed"]) == (1, [])
    assert [(each["task"], each["since"], each["last_passed"], each["edited"]) for each in suite["failing"]] == [
        ("b", "runs/4.db", "runs/2.db", True),
        ("a", "runs/2.db", "runs/1.db", False),
        ("d", "runs/4.db", None, False),
    ]
    assert suite["flaky"] == []
    (latest,) = tg.history("runs", last=1)["suites"]
    assert (latest["runs"], latest["earlier_runs"], latest["failing"]) == ([four], 3, suite["failing"])
    printed = tracegrade("history", "runs", cwd=repo.folder).stdout
    assert all(
        each in printed for each in ("[b]first", f"{second[:7]}*", "From #2 to #4", "+ Be rude.", "Never passed")
    )


def test_flaky_tasks_are_not_those_that_broke_and_were_fixed(repo, monkeypatch):
    for name, failing in enumerate(["", "a", ""]):
        repo.commit()
        repo.run(f"{name}", failing)
        repo.run(f"other-{name}", agent="other")
    repo.run("same-commit", "b")
    monkeypatch.setenv("ONCE", "1")
    repo.run("mixed", tasks=["c"], trials=2)
    (suite,) = tg.history("runs")["suites"]
    keys = ("task", "passed", "scored", "mixed_runs", "flips")
    assert [tuple(each[key] for key in keys) for each in suite["flaky"]] == [("b", 3, 4, 0, 1), ("c", 5, 6, 1, 0)]
    previous = {run["run"]: run["change"]["previous"] for run in suite["runs"][1:]}
    assert (previous["runs/1.db"], previous["runs/other-1.db"]) == ("runs/0.db", "runs/other-0.db")
    assert {(each["task"], each["since"]) for each in suite["failing"]} == {
        *((task, "runs/other-0.db") for task in "abc"),
        ("b", "runs/same-commit.db"),
    }


def test_other_files_in_the_folder_are_named_and_left_out(repo):
    good = repo.run("good")
    repo.run("shard", shard="1/2")
    repo.write(name="second")
    repo.run("below/second")
    runs = repo.folder / "runs"
    (runs / "notes.txt").write_text("hello")
    (runs / "empty.db").touch()
    (runs / "cut.db").write_bytes(good.path.read_bytes()[:5000])
    (runs / "gone.db").symlink_to("nowhere")
    for name, edit in [("tally", "UPDATE grades SET tally = '{'"), ("task", "DELETE FROM tasks WHERE id = 'a'")]:
        with sqlite3.connect(repo.run(name)) as file:
            file.execute(edit)
        file.close()
    document = tg.history("runs")
    assert [(suite["suite"], len(suite["runs"])) for suite in document["suites"]] == [("desk", 1), ("second", 1)]
    left_out = [f"runs/{name}.db" for name in ("cut", "empty", "gone", "shard", "tally", "task")]
    assert [each["path"] for each in document["skipped"]] == left_out
    for folder, message in [("nowhere", "no such folder"), ("runs/good.db", "is a file"), (".git", "no whole run")]:
        assert message in tracegrade("history", folder, cwd=repo.folder, code=2).stderr


def test_a_reused_run_is_no_new_sample_of_a_flaky_task(repo):
    with MockServer(in_order(completion(calls=[("finish", {})]), completion("Done."))) as server:
        for name in "12":
            options = {"tasks": "a", "trials": 2, "concurrency": 1, "reuse": None if name == "1" else "runs"}
            tg.evaluate("suite.py", model=tg.Model("openai/m", base_url=server.url), out=f"runs/{name}.db", **options)
    (flaky,) = tg.history("runs")["suites"][0]["flaky"]
    assert (flaky["passed"], flaky["scored"], flaky["runs"]) == (1, 2, 1)


def test_a_wording_that_was_only_tried_is_no_baseline_and_breaks_no_task(repo):
    def obey(body):
        is_told = "kind" in body["messages"][0]["content"] and body["messages"][-1]["role"] == "user"
        return completion(calls=[("finish", {})]) if is_told and "temperature" not in body else completion("Done.")

    def failing():
        return [(each["agent"], each["since"]) for each in tg.history("runs")["suites"][0]["failing"]]

    with MockServer(obey) as server:

        def run(name, texts=None, **settings):
            model = tg.Model("openai/m", base_url=server.url, **settings)
            with fresh_imports():
                return tg.evaluate("suite.py", model=model, trials=1, texts=texts, out=f"runs/{name}.db")

        repo.write("a")
        repo.commit()
        run("old")
        repo.commit()
        run("plain")
        assert baseline(run("tried", {"prompts": {"policy": "Be rude."}})) == "runs/plain.db"
        assert baseline(run("tried-again", {"prompts": {"policy": "Be curt."}})) == "runs/plain.db"
        assert failing() == [("openai/m with --texts", "runs/tried.db")]
        assert latest_run(Path("runs"), "desk", "openai/m", "a", 1, Path("new.db")).path.name == "plain.db"
        repo.write("a", policy="Be quick.")
        repo.commit()
        assert baseline(run("broken")) == "runs/plain.db"
        assert failing() == [("openai/m", "runs/broken.db")]
        run("hot", temperature=1.5)
        repo.commit()
        assert baseline(run("next")) == "runs/broken.db"
