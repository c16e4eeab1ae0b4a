"""A run that the user did not make is data: what it names is neither run nor reached."""

import contextlib
import shutil
import sqlite3
import tempfile
from pathlib import Path

import pytest

from tracegrade import InputError, Model, draft, evaluate, explain, fork, grade, html_report, merge, summarize
from tracegrade.testing import MockServer, completion

SUITE = """
from pathlib import Path
from tracegrade import Environment, SimulatedUser, Suite, Task, call

Path(__file__).with_name("loaded").touch()
lamp = Environment({"on": False})

@lamp.tool
def switch(state) -> str:
    "Switch the lamp on."
    state["on"] = True
    return "on"

suite = Suite("lamp", lamp, [Task("t", "Light, please.", reference=[call("switch")])])
chat = Suite("lamp", lamp, [Task("t", user=SimulatedUser("Ask for light."), reference=[call("switch")])])

def agent(conversation, tools):
    return "No."
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("project").mkdir()
    Path("project/suite.py").write_text(SUITE)


@pytest.fixture
def colleague(tmp_path, monkeypatch):
    @contextlib.contextmanager
    def at_work():
        with monkeypatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(tmp_path / "colleague"))
            yield

    return at_work


def make(out="project/run.db", suite="project/suite.py:suite", **options):
    options = {"trials": 1, "agent": None if "model" in options else "project/suite.py:agent", **options}
    run = evaluate(suite, out=out, **options)
    Path("project/loaded").unlink(missing_ok=True)
    return run


def is_explained(run, **options):
    return len(explain(run, **options)["attempts"]) > 0


def assert_refused(run, advice="give --suite"):
    for marker in Path().rglob("loaded"):
        marker.unlink()
    for command in (explain, grade, lambda run: draft(run, "t.yaml"), lambda run: fork(run, "t", at=1)):
        with pytest.raises(InputError, match=advice):
            command(run)
    assert advice in html_report(run, "page.html")["not_explained"]
    assert summarize(run)["attempts"]["failed"]
    assert not list(Path().rglob("loaded"))


def edit(run, statement):
    with contextlib.closing(sqlite3.connect(run)) as file, file:
        file.execute(statement)


def test_using_a_colleagues_run_never_makes_it_ones_own(colleague):
    with colleague():
        run = make()
    assert_refused(run)
    assert is_explained(run, suite="project/suite.py:suite")
    assert html_report(run, "page.html", suite="project/suite.py:suite")["not_explained"] is None
    assert_refused(grade(run, "project/suite.py:suite"))
    assert_refused(make(resume=True))
    with pytest.raises(InputError, match="give --agent"):
        fork(run, "t", at=1, suite="project/suite.py:suite")
    assert_refused(fork(run, "t", at=1, suite="project/suite.py:suite", agent="project/suite.py:agent"))


def test_a_merged_run_is_ones_own_only_if_every_shard_is(colleague):
    first, second = (make(f"{number}.db", trials=2, shard=(number, 2)) for number in (1, 2))
    with colleague():
        theirs = make("theirs.db", trials=2, shard=(2, 2))
    assert is_explained(merge(first, second, out="own.db"))
    assert_refused(merge(first, theirs, out="mixed.db"))


def test_ones_own_run_may_be_copied_regraded_resumed_and_moved_with_its_suite():
    assert is_explained(grade(shutil.copy(make(), "copy.db")))
    make(resume=True)
    Path("project").rename("moved")
    assert is_explained(grade("moved/run.db"))
    assert fork("moved/run.db", "t", at=1, trials=1).task_ids == ["t"]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE meta SET value = json_set(value, '$.source.object', 'chat') WHERE key = 'run'",
        "UPDATE meta SET value = json_set(value, '$.source.name', 'project/suite.py') WHERE key = 'run'",
        "UPDATE meta SET value = json_set(value, '$.players.user.api_key_env', 'TOKEN') WHERE key = 'run'",
        "UPDATE traces SET trace = replace(trace, 'No.', 'Never.')",
    ],
)
def test_ones_own_run_that_was_edited_is_data(change):
    edit(run := make(), change)
    assert_refused(run)


def test_a_copy_of_ones_own_run_does_not_load_the_code_that_came_with_it():
    make()
    shutil.copytree("project", "returned")
    assert_refused("returned/run.db", "choose with --suite")


def test_a_run_in_progress_is_ones_own():
    seen = []

    def look(progress):
        seen.append(html_report("project/run.db", "page.html")["not_explained"])

    make(on_progress=look)
    assert set(seen) == {None}


def test_a_colleagues_run_of_the_demo_needs_no_flag(colleague):
    with colleague():
        run = evaluate("demo", agent=lambda conversation, tools: "No.", trials=1, out="demo.db")
    assert summarize(grade(run))["attempts"]["failed"]


def test_a_fork_uses_no_server_or_variable_that_a_colleagues_run_names(colleague, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "a-dummy-0123456789")
    with MockServer(lambda body: completion("No. ###STOP###")) as server:
        model = Model("openai/m", base_url=server.url, api_key_env="DEPLOY_TOKEN")
        with colleague():
            run = make(model=model, preflight=False)
        server.headers.clear()
        options = {"at": 1, "trials": 1, "suite": "project/suite.py:suite"}
        with pytest.raises(InputError, match="give --base-url or --model"):
            fork(run, "t", **options)
        assert not server.headers
        fork(run, "t", settings={"base_url": server.url}, **options)
        assert server.headers and not any("dummy" in str(each) for each in server.headers)


def test_a_fork_does_not_reach_a_colleagues_simulated_user(colleague):
    with MockServer(lambda body: completion("###STOP###" if len(server.requests) > 1 else "Light.")) as server:
        with colleague():
            run = make(suite="project/suite.py:chat", user_model=Model("openai/m", base_url=server.url))
        with pytest.raises(InputError, match="give --user-model"):
            fork(run, "t", at=1, suite="project/suite.py:chat", agent="project/suite.py:agent")


@pytest.mark.parametrize("home", ["missing", "unusable"])
def test_a_run_is_ones_own_without_a_home_to_write_to(home, tmp_path, monkeypatch):
    Path("unusable").mkdir()
    Path("unusable/.local").touch()
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / home))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert is_explained(make())
    assert not Path("missing").exists()
