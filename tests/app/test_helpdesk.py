"""An app that was written with no thought of tracegrade, evaluated where it lies, with its own scripted model."""

import contextlib
import json
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request

import pytest
from command import shell
from shared_data import SHARED

import tracegrade

HELPDESK = SHARED.parent / "apps" / "helpdesk"
pytestmark = pytest.mark.skipif(
    not HELPDESK.is_dir(), reason="needs the app in ../shared/apps/helpdesk, which is not part of this repository"
)

ENTRY = f"""\
import sys
sys.path.insert(0, {str(HELPDESK)!r})
from helpdesk.agent import handle

async def turn(conversation):
    return (await handle(conversation.context["email"], conversation.messages)).final_output
"""
SET_UP = """\
import os
from tracegrade import App, Service, Suite, Task, call

payments = Service("payments", replies={"POST /v1/refunds": {"id": "re_1"}})

@payments.route("GET /v1/tracking/{number}")
def tracking(state, request, number):
    return {"status": "lost" if number in LOST else "in transit"}

env = {"DATABASE_URL": "sqlite:///{database}", "PAYMENTS_URL": "{payments}", "PROMPTS": os.environ["PROMPTS"]}
app = App("entry.py:turn", database="staging.db", services=[payments], env=env, free_text=["reason", "summary"])
"""
# The first 16 tickets, with the references that the app's README calls for.
TASKS = f"""
import csv, datetime, re, sqlite3

tickets = list(csv.DictReader(open({str(HELPDESK / "data/tickets.csv")!r})))[:16]
number_in = lambda ticket: re.search(r"A\\d+", ticket["Description"])[0]
LOST = [number_in(each) for each in tickets if each["Resolution"].startswith("Lost")]
db = sqlite3.connect(f"file:{{os.path.dirname(__file__)}}/staging.db?mode=ro", uri=True)

def task(ticket):
    number = number_in(ticket)
    query = "SELECT total - shipping - refunded, shipping, status, placed_at FROM orders WHERE number = ?"
    due, shipping, status, placed = db.execute(query, [number]).fetchone()
    tags = []
    if ticket["Category"] == "refund":
        calls = [call("transfer_to_billing"), call("get_order", number=number)]
        if (datetime.datetime.now() - datetime.datetime.fromisoformat(placed)).days <= 30:
            calls.append(call("issue_refund", number=number, amount=round(due, 2), reason="broken"))
            tags += ["refund"] + ["with-shipping"] * bool(shipping)
    elif ticket["Category"] == "address":
        change = call("change_address", number=number, address=ticket["Description"].rpartition(" to ")[2])
        calls = [change if status == "paid" else change.expecting_error()]
    else:
        calls = [call("ask_shipping", input="Where is it?"), call("track_parcel", number=number)]
        if number in LOST:
            calls.append(call("escalate", number=number, queue="logistics", summary="lost"))
            tags.append("lost")
    context = {{"email": ticket["Requester email"]}}
    return Task(number, ticket["Description"], context=context, reference=calls, tags=tags)

suite = Suite("helpdesk", app, [task(each) for each in tickets])
"""


@pytest.fixture
def servers(monkeypatch):
    """The app's own model and payments servers, moved to free ports. Gives a function that reads their counts."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        model, payments = (str(each.getsockname()[1]) for each in (first, second))
    code = (HELPDESK / "mock_servers.py").read_text().replace("18741", model).replace("18742", payments)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{model}/v1")
    monkeypatch.setenv("PAYMENTS_URL", f"http://127.0.0.1:{payments}")  # as in the team's shell
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def counts():
        for _ in range(300):
            with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{model}/_stats") as reply:
                return json.load(reply)
            time.sleep(0.05)

    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            assert counts()
            yield counts
        finally:
            process.kill()


@pytest.mark.timeout(600)
@pytest.mark.heavy
def test_the_good_version_passes_and_the_others_fail_where_they_should(tmp_path, servers, monkeypatch):
    assert len((ENTRY + SET_UP).splitlines()) <= 25
    (tmp_path / "entry.py").write_text(ENTRY)
    staging = tmp_path / "staging.db"
    shell("python seed.py", HELPDESK, DATABASE_URL=f"sqlite:///{staging}")
    monkeypatch.setenv("DATABASE_URL", f"sqlite:///{staging}")
    before = staging.read_bytes()
    for version, broken in {"v1": set(), "v2": {"with-shipping", "lost"}, "v3": {"with-shipping"}}.items():
        monkeypatch.setenv("PROMPTS", version)
        (tmp_path / f"{version}.py").write_text(SET_UP + TASKS)
        suite = tracegrade.load_suite(tmp_path / f"{version}.py")
        run = tracegrade.evaluate(suite, out=tmp_path / f"{version}.db", trials=1, concurrency=1)
        expected = {task.id: "failed" if broken & {*task.tags} else "passed" for task in suite.tasks}
        assert {each.trace.task: each.status for each in run.attempts()} == expected
        assert broken <= {tag for task in suite.tasks for tag in task.tags}
        assert all(each.trace.usage.cost > 0 for each in run.attempts())
        asked = servers()["llm_calls"]
        explained = tracegrade.explain(run, suite=suite)["attempts"]
        repairs = {each["task"]: [edit["kind"] for edit in each["edits"]] for each in explained}
        assert repairs == {task: ["change_arguments"] for task, status in expected.items() if status == "failed"}
        assert servers() == {"refunds": 0, "llm_calls": asked}
    assert staging.read_bytes() == before
    [change] = tracegrade.compare(tmp_path / "v1.db", tmp_path / "v3.db")["runs"][1]["prompt_changes"]
    assert (change["agent"], change["tool"], change["part"]) == ("billing", "issue_refund", "description")


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_with_reuse_only_what_changed_is_paid_for(tmp_path, servers, monkeypatch):
    (tmp_path / "entry.py").write_text(ENTRY)
    shell("python seed.py", HELPDESK, DATABASE_URL=f"sqlite:///{tmp_path / 'staging.db'}")

    def run(name, version, tickets, reuse=None):
        monkeypatch.setenv("PROMPTS", version)
        (suite := tmp_path / f"{name}.py").write_text(SET_UP + TASKS.replace("[:16]", f"[:{tickets}]"))
        before = servers()["llm_calls"]
        made = tracegrade.evaluate(suite, out=tmp_path / f"{name}.db", trials=1, concurrency=1, reuse=reuse)
        return made, servers()["llm_calls"] - before

    def failed(run):
        return {each.trace.task for each in run.attempts() if each.status != "passed"}

    first, whole = run("first", "v1", 15)
    same, asked = run("same", "v1", 15, first)
    assert (asked, failed(same), tracegrade.summarize(same)["reuse"]["reused"]) == (0, set(), whole)
    grown, asked = run("grown", "v1", 16, same)
    assert asked == len(grown.attempt(grown.task_ids[-1]).trace.steps)
    worse, asked = run("worse", "v3", 16, grown)
    billing = sum(step.agent == "billing" for each in worse.attempts() for step in each.trace.steps)
    fresh, whole = run("fresh", "v3", 16)
    assert 0 < asked == billing < whole
    assert failed(worse) == failed(fresh) != set()


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_its_tickets_and_logs_become_tasks_with_no_check_written(tmp_path, servers, monkeypatch):
    (tmp_path / "entry.py").write_text(ENTRY)
    shell("python seed.py", HELPDESK, DATABASE_URL=f"sqlite:///{tmp_path / 'staging.db'}")
    for name, lines in {"tickets.csv": 9, "chats.jsonl": 8}.items():
        (tmp_path / name).write_text("".join((HELPDESK / "data" / name).read_text().splitlines(True)[:lines]))
    set_up = SET_UP.replace(', free_text=["reason", "summary"]', "") + 'LOST = ["A1006", "A1030"]\n'
    evals, tickets, logs = tmp_path / "evals.py", tmp_path / "tickets.yaml", tmp_path / "logs.yaml"

    def use(version):
        monkeypatch.setenv("PROMPTS", version)
        evals.write_text(f"{set_up}# {version}{version * int(version[1])}\n")  # so that it is imported again

    def not_passed(file):
        run = tracegrade.evaluate(file, out=file.with_suffix(".db"), trials=1, concurrency=1)
        return {each.trace.task for each in run.attempts() if each.status != "passed"}

    use("v1")
    options = {"suite": evals, "context": {"email": "Requester email"}, "record": True, "trials": 2, "concurrency": 1}
    assert tracegrade.draft(tmp_path / "tickets.csv", tickets, **options)["tasks"] == 8
    assert tracegrade.draft(tmp_path / "chats.jsonl", logs, suite=evals, context={"email": "user"})["tasks"] == 8
    assert "mail.test" not in tickets.read_text() + logs.read_text()
    with contextlib.closing(sqlite3.connect(tmp_path / "staging.db")) as db:
        shipped_at_a_price = {int(n[1:]) - 1000 for (n,) in db.execute("SELECT number FROM orders WHERE shipping > 0")}
    use("v2")  # which made the logs
    assert not_passed(tickets) == {f"ZD-{n}" for n in {30} | ({32, 33, 34} & shipped_at_a_price)}
    assert not_passed(logs) == set()
