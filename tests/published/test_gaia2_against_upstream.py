"""Gaia2 on its real package: our verdicts beside those of upstream's runner and judge. Every model is scripted."""

import json
import os
import subprocess
from pathlib import Path

import gaia2_plans as plans
import pytest
from command import json_from, tracegrade
from outside_packages import python_with
from shared_data import SHARED, needs_shared

from tracegrade import Model, evaluate, open_run
from tracegrade.published.catalog import load_published
from tracegrade.published.gaia2.environment import MESSAGE_TOOL
from tracegrade.testing import MockServer, completion

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

UPSTREAM = Path(plans.__file__).with_name("gaia2_upstream.py")
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


@pytest.fixture(scope="module", autouse=True)
def python():
    python = python_with("gaia2", "meta-agents-research-environments==1.2.0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEGRADE_GAIA2_PYTHON", str(python))
        patch.delenv("DEMO_FS_PATH", raising=False)
        yield python


def run_upstream(python, command, folder):
    variables = os.environ | OFFLINE | {"DEMO_FS_PATH": str(folder / "none"), "TMPDIR": str(folder.parent)}
    done = subprocess.run([python, UPSTREAM, command, folder], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def data(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenarios")
    run_upstream(python, "export", folder)
    return folder


@pytest.fixture(scope="module")
def upstream(python, data):
    return json.loads(run_upstream(python, "play", data).splitlines()[-1])


@pytest.fixture(scope="module")
def suite(data):
    return load_published("gaia2", data)


def scripted(calls, by_tool=True):
    """A model that makes the calls, and a judge. Unless `by_tool`, its messages are plain replies."""

    def handler(body):
        messages = body["messages"]
        if body["model"] == "judge":
            return completion(plans.scripted_judge(messages[-1]["content"]))
        made = sum(message["role"] == "assistant" for message in messages)
        tool, arguments = calls[made] if made < len(calls) else plans.say("Giving up.")
        if tool == MESSAGE_TOOL and not by_tool:
            return completion(arguments["content"])
        seen = " ".join(message["content"] for message in messages if message["role"] in ("tool", "user"))
        return completion(calls=[(tool, plans.filled(arguments, seen))])

    return MockServer(handler)


def attempt(suite, task, tmp_path, **options):
    out = tmp_path / f"{len(list(tmp_path.iterdir()))}.db"
    evaluate(suite, tasks=[task], trials=1, out=out, **options)
    return open_run(out).attempt(task, 0)


def model(server, name="agent"):
    return Model(f"openai/{name}", base_url=server.url)


@pytest.mark.parametrize("by_tool", [True, False])
@pytest.mark.parametrize("name", plans.PLANS)
def test_verdicts_and_questions_are_upstreams(suite, upstream, tmp_path, name, by_tool):
    task, calls, passes = plans.PLANS[name]
    with scripted(calls, by_tool) as server:
        grade = attempt(suite, task, tmp_path, model=model(server), judge=model(server, "judge")).grade
    asked = [body["messages"][-1]["content"] for body in server.requests if body["model"] == "judge"]
    assert {"passed": grade.status == "passed", "questions": asked, "error": None} == upstream[name]
    assert not any(step.verdict == "skipped_tool" and MESSAGE_TOOL in step.reason for step in grade.steps)
    assert (grade.status, grade.unchecked) == ("passed" if passes else "failed", [])


def test_free_text_is_unchecked_without_a_judge_and_a_garbled_judge_errors(suite, tmp_path):
    task, calls, _ = plans.PLANS["words, wrong in turn 1"]
    with scripted(calls) as server, MockServer(lambda body: completion("Hard to say.")) as garbled:
        alone = attempt(suite, task, tmp_path, model=model(server)).grade
        judged = attempt(suite, task, tmp_path, model=model(server), judge=model(garbled, "judge")).grade
    assert alone.unchecked == ["turn 1: the free text of EmailClientV2__send_email agrees with the oracle's"]
    assert judged.status == "errored"
    assert "neither [[True]] nor [[False]]" in judged.error


def test_events_and_ids_are_recorded_and_replay(suite, tmp_path):
    with scripted(plans.PLANS["event"][1]) as server:
        first, second = (attempt(suite, "event", tmp_path, model=model(server)).trace for _ in range(2))
    waited = first.calls[0]
    assert "Notification at 2024-10-15 09:01:30: EmailClientV2: New email received from bob@" in waited.result
    assert [change.after["content"] for change in waited.changes] == ["It is off."]
    assert [(call.result, call.changes) for call in first.calls] == [(c.result, c.changes) for c in second.calls]


def test_a_function_agent_hears_each_turn_however_it_answers(suite, tmp_path):
    def agent(conversation, tools):
        if "Cy's last name" in conversation.messages[-1]["content"]:
            return "Keep"
        tools.Emails__send_email(**plans.mail("Lunch is on Monday.")[1])
        tools.AgentUserInterface__send_message_to_user(content="Done.")
        return "I sent it."

    grade = attempt(suite, "words", tmp_path, agent=agent).grade
    assert (grade.status, grade.unchecked) == ("passed", [])


def test_reading_a_file_needs_its_contents(suite, data, tmp_path, monkeypatch):
    def agent(conversation, tools):
        return tools.Files__cat(path="notes.txt")

    grade = attempt(suite, "order", tmp_path, agent=agent).grade
    assert grade.status == "errored"
    assert "set DEMO_FS_PATH" in grade.error
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / "notes.txt").write_text("green tea")
    monkeypatch.setenv("DEMO_FS_PATH", str(tmp_path / "files"))
    with_files = load_published("gaia2", data / "order.json")
    assert "green tea" in attempt(with_files, "order", tmp_path, agent=agent).trace.calls[0].result


def test_a_scenario_that_the_package_cannot_run_does_not_stop_the_others(data, tmp_path):
    (tmp_path / "bad.json").write_text((data / "timed.json").read_text().replace('"value":"c1"', '"value":"c9"'))
    (tmp_path / "good.json").write_text((data / "event.json").read_text())
    options = {"data": tmp_path, "agent": lambda conversation, tools: "Done.", "trials": 1}
    run = evaluate("gaia2", tasks=["event"], out=tmp_path / "good.db", **options)
    assert run.attempt("event", 0).grade.status == "failed"
    run = evaluate("gaia2", out=tmp_path / "bad.db", **options)
    assert [run.attempt(id, 0).status for id in ("timed", "event")] == ["errored", "failed"]
    assert "bad.json: the package cannot run scenario 'timed'" in run.attempt("timed", 0).trace.error


def test_reads_and_waits_during_which_events_land_are_no_writes(suite, tmp_path):
    guess = "Contacts__get_contact", {"contact_id": "made-up"}
    calls = [plans.wait(100), plans.wait(100), plans.INBOX, guess, plans.delete("c2"), plans.say()]
    with scripted(calls) as server:
        steps = attempt(suite, "event", tmp_path, model=model(server)).grade.steps
    assert [step.verdict for step in steps[:5]] == ["useful", "valid", "valid", "wrong_arguments", "wrong_tool"]
    assert "in the place of Emails__reply_to_email" in steps[4].reason


def test_each_reference_passes_and_no_idle_agent_does(suite, data, tmp_path):
    for task in suite.tasks:
        with scripted([(call.tool, call.arguments) for call in task.reference]) as server:
            grade = attempt(suite, task.id, tmp_path, model=model(server)).grade
        assert (task.id, grade.status, grade.unchecked) == (task.id, "passed", [])
        assert attempt(suite, task.id, tmp_path, agent=lambda conversation, tools: "Done.").grade.status == "failed"


def test_grade_asks_a_judge_later_and_keeps_its_answers(data, tmp_path):
    task, calls, _ = plans.PLANS["words, wrong in turn 2"]
    with scripted(calls) as server:
        agent = ["--model", "openai/agent", "--base-url", server.url, "--trials", 1]
        tracegrade("run", "gaia2", "--data", data / f"{task}.json", *agent, "--out", "r.db", cwd=tmp_path)
        tracegrade("grade", "r.db", "--judge", "openai/judge", "--judge-base-url", server.url, cwd=tmp_path)
    assert json_from("show", "r.db", task, cwd=tmp_path)["status"] == "failed"
    tracegrade("grade", "r.db", cwd=tmp_path)
    assert json_from("show", "r.db", task, cwd=tmp_path)["status"] == "failed"


@needs_shared
def test_the_format_sample(tmp_path):
    sample = load_published("gaia2", SHARED / "suites" / "gaia2" / "format_sample.json")
    for contacts, status in [(["c1"], "passed"), (["c2"], "failed"), ([], "failed")]:

        def agent(conversation, tools, contacts=contacts):
            for contact in contacts:
                tools.ContactsApp__delete_contact(contact_id=contact)
            return "Done."

        grade = attempt(sample, sample.tasks[0].id, tmp_path, agent=agent).grade
        assert (grade.status, grade.unchecked) == (status, [])
    assert grade.checks[-1].message.endswith("turn 1: 0 successful ContactsApp__delete_contact, the oracle has 1")
