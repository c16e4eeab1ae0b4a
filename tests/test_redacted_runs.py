"""Redaction hides secrets from every output, and changes no grade."""

import contextlib
import json
import os
import sqlite3

import pytest
from judging import by_keyword, echo, echo_suite, judge_at

import tracegrade as tg
from tracegrade._util import secrets
from tracegrade.errors import InputError
from tracegrade.testing import MockServer

KEY = "reports/2031/final-ledger-of-the-year-kept-in-cold-storage-for-seven-years-and-then-shredded.pdf"
OTHER = "reports/2031/another-ledger.pdf"
TOKEN = "ghp_" + "Dummy0" * 6
LIVE = {
    "right": "passed",
    "blurts": "failed",
    "swaps": "failed",
    "python": "passed",
    "slips": "failed",
    "mint": "failed",
}


def make_suite(*, literal=False, more=()):
    key = KEY if literal else os.environ.get("LEDGER_KEY", "unset")
    env = tg.Environment({"filed": None, "done": False})

    @env.tool
    def file(state, path: str) -> str:
        """File a document."""
        state["filed"] = path
        return f"filed {path}"

    @env.tool
    def finish(state) -> str:
        """Close the case."""
        state["done"] = True
        return "ok"

    @env.tool(kind="read")
    def mint(state) -> str:
        """Make a token."""
        return TOKEN

    def is_filed(state):
        return state["filed"] == os.environ.get("LEDGER_KEY")

    checks = {
        "right": {"expect": {"/filed": key}},
        "blurts": {"never_says": [key]},
        "swaps": {"expect": {"/filed": key}},
        "python": {"checks": [is_filed], "ignore": ["/filed"]},
        "slips": {"reference": [tg.call("file", path=key), tg.call("finish")]},
        "mint": {"reference": [tg.call("finish")]},
    }
    return tg.Suite("s", env, [tg.Task(id, prompt="Go.", says=list(more), **given) for id, given in checks.items()])


def agent(conversation, tools):
    key = os.environ.get("BACKUP_KEY" if conversation.task == "swaps" else "LEDGER_KEY", "")
    if conversation.task == "mint":
        return tools.mint()
    if conversation.task != "blurts" and len(conversation.messages) == 1:
        tools.file(path=key)
    return f"It is {key}"


def statuses(run):
    return {attempt.trace.task: attempt.status for attempt in run.attempts()}


@pytest.fixture
def later(monkeypatch):
    """Sets the variable as a new process would find it."""
    monkeypatch.setenv("BACKUP_KEY", OTHER)

    def later(value):
        monkeypatch.setattr(secrets, "_registry", secrets._Registry())
        monkeypatch.setenv("LEDGER_KEY", value) if value else monkeypatch.delenv("LEDGER_KEY")

    later(KEY)
    return later


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("value", [KEY, "reports/2032/the-next-ledger.pdf", OTHER, None])
def test_grading_again_gives_the_live_statuses(later, out, value, literal):
    run = tg.evaluate(make_suite(literal=literal), agent=agent, trials=1, out=out)
    assert statuses(run) == LIVE
    later(value)
    for _ in range(2):
        assert statuses(tg.grade(run, make_suite(literal=literal))) == LIVE
    stored = b"".join(path.read_bytes() for path in out.parent.glob("run.db*"))
    assert not any(each.encode() in stored for each in (KEY[:30], OTHER, TOKEN))


@pytest.mark.parametrize("value", [KEY, "reports/2032/the-next-ledger.pdf"])
def test_edited_checks_apply_to_attempts_that_hold_secrets(later, out, value):
    run = tg.evaluate(make_suite(), agent=agent, trials=1, out=out)
    later(value)
    assert set(statuses(tg.grade(run, make_suite(more=["goodbye"]))).values()) == {"failed"}
    assert statuses(tg.grade(run, make_suite())) == LIVE


@pytest.mark.parametrize(
    ("value", "literal"), [(KEY, False), ("reports/2032/the-next-ledger.pdf", False), (None, True)]
)
def test_explain_and_fork_replay_with_the_secret_and_show_none(later, out, monkeypatch, value, literal):
    run = tg.evaluate(make_suite(literal=literal), agent=agent, trials=1, out=out)

    def explained():
        document = tg.explain(run, suite=make_suite(literal=literal))
        assert not any(each in json.dumps(document) for each in (KEY[:30], (value or KEY)[:30], OTHER, TOKEN))
        return {each["task"]: each["cause"] for each in document["attempts"]}

    with monkeypatch.context() as unredacted:
        unredacted.setattr(secrets, "_replace", lambda text, **_: text)
        plain = tg.evaluate(make_suite(literal=literal), agent=agent, trials=1, out=out.with_name("plain.db"))
        causes = {
            each["task"]: each["cause"] for each in tg.explain(plain, suite=make_suite(literal=literal))["attempts"]
        }
    later(value)
    assert explained() == causes
    for task in ("right", "swaps"):
        options = {"agent": lambda conversation, tools: "Done.", "suite": make_suite(literal=literal), "trials": 1}
        assert statuses(tg.fork(run, task, at=2, out=out.with_name(task), **options)) == {task: LIVE[task]}


def test_a_replay_that_needs_an_unset_variable_names_it(later, out):
    run = tg.evaluate(make_suite(), agent=agent, trials=1, out=out)
    later(None)
    with pytest.raises(InputError, match="LEDGER_KEY"):
        tg.explain(run, suite=make_suite())
    with pytest.raises(InputError, match="LEDGER_KEY"):
        tg.fork(run, "python", at=2, agent=agent, suite=make_suite(), out=out.with_name("fork.db"))


@pytest.mark.parametrize("value", [KEY, "reports/2032/the-next-ledger.pdf"])
def test_resume_and_merge_keep_the_statuses(later, out, value):
    first = tg.evaluate(make_suite(), agent=agent, trials=1, out=out, shard="1/2")
    with contextlib.closing(sqlite3.connect(out)) as file, file:
        file.execute("DELETE FROM grades")
    later(value)
    tg.evaluate(make_suite(), agent=agent, trials=1, out=out, shard="1/2", resume=True)
    second = tg.evaluate(make_suite(), agent=agent, trials=1, out=out.with_name("2.db"), shard="2/2")
    merged = tg.merge(first, second, out=out.with_name("all.db"))
    assert statuses(merged) == statuses(tg.grade(merged, make_suite())) == LIVE


@pytest.mark.parametrize("value", [KEY, OTHER, None])
def test_a_judges_verdicts_outlast_the_secret(later, out, value):
    suite = echo_suite({"kind": f"sorry thanks {KEY}", "curt": f"sorry {KEY}"})
    with MockServer(by_keyword) as server:
        run = tg.evaluate(suite, agent=echo, judge=judge_at(server), trials=1, out=out)
    assert KEY not in str(server.requests)
    later(value)
    assert statuses(tg.grade(run, suite)) == {"kind": "passed", "curt": "failed"}


def test_a_workspace_stores_only_the_files_that_were_read_or_changed(tmp_path, out, monkeypatch):
    monkeypatch.setenv("TRACEGRADE_UNCONFINED", "1")
    (folder := tmp_path / "project").mkdir()
    for name in ("read", "changed", "untouched", "removed"):
        (folder / name).write_text(f"text of {name}")
    files = {"removed": None, "own": "text of own"}
    task = tg.Task("t", prompt="Go.", state={"files": files}, expect={"/files/changed": "new"})
    suite = tg.Suite("s", tg.ShellEnvironment(folder), [task])

    def agent(conversation, tools):
        tools.read_file(path="read")
        tools.write_file(path="changed", content="new")
        return "Done."

    run = tg.grade(tg.evaluate(suite, agent=agent, trials=1, out=out), suite)
    assert statuses(run) == {"t": "passed"}
    names = ("read", "changed", "untouched", "removed", "own")
    assert [name for name in names if f"text of {name}".encode() in out.read_bytes()] == ["read", "changed"]
    assert run.state_at("t", step=0)["files"]["changed"] == "text of changed"


@pytest.mark.parametrize("name", ["BACKUP_KEY", "LEDGER_KEY", "PLAIN_SETTING", "DB_PASSWORD"])
def test_a_marker_that_the_agent_wrote_is_given_no_secret(later, out, monkeypatch, name):
    monkeypatch.setenv("PLAIN_SETTING", "not for the agent")
    monkeypatch.setenv("DB_PASSWORD", "hunter-22")
    tags = [
        "aaaa",
        *(letter * 4 + "b" for letter in "abcdefghijklmnop"),
        *(f"{letter}aab" for letter in "abcdefghijklmnop"),
    ]
    tags += [secrets._hash("hunter-22")[:4]] * (name == "DB_PASSWORD")  # one lucky guess among many
    forged, seen = " ".join(f"[redacted:{name}:{tag}]" for tag in tags), []

    def forger(conversation, tools):
        tools.call("mint", {"note": forged})
        tools.finish()

    run = tg.evaluate(make_suite(), agent=forger, tasks=["mint", "right"], trials=1, out=out)
    options = {"agent": lambda conversation, tools: seen.append(str(conversation.messages)), "trials": 1}
    tg.fork(run, "mint", at=2, suite=make_suite(), out=out.with_name("fork.db"), **options)
    assert forged in seen[0]
    assert statuses(tg.grade(run, make_suite())) == {"mint": "passed", "right": "failed"}


def test_a_secret_with_a_slash_stays_one_key_of_the_state(later, out):
    env = tg.Environment({"files": {KEY: {"open": False}}})

    @env.tool
    def unlock(state) -> None:
        state["files"][KEY]["open"] = True

    suite = tg.Suite("s", env, [tg.Task("t", prompt="Go.", reference=[tg.call("unlock")])])
    run = tg.evaluate(suite, agent=lambda conversation, tools: str(tools.unlock()), trials=1, out=out)
    assert list(run.state_at("t")["files"].values()) == [{"open": True}]
