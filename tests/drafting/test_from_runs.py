"""Drafting tasks from attempts."""

import json

import pytest
from command import SUITE, json_from, tracegrade
from shared_data import SHARED, needs_shared

from tracegrade import InputError, draft, evaluate, import_traces, load_suite, summarize
from tracegrade.suite.matchers import spec_of
from tracegrade.suite.yaml_files import parse_yaml

ENVIRONMENT = '''\
import uuid
from tracegrade import Environment, Suite, Task, ToolError, call

desk = Environment({
    "users": {"u1": {"email": "ann@corp.io", "phone": "4155552671"}, "u2": {"email": "bo@corp.io", "phone": None}},
    "points": {"cy@corp.io": 3, "di@corp.io": 4},
    "tickets": {}, "log": ["start"], "cart": ["a", "b", "c"], "stamp": None,
})

@desk.tool
def find(state, email: str) -> str:
    """Find a user."""
    for id, user in state["users"].items():
        if user["email"] == email:
            return id
    raise ToolError("No such user")

@desk.tool(free_text=["text"])
def open_ticket(state, user_id: str, text: str) -> str:
    """Open a ticket."""
    id = uuid.uuid4().hex
    state["tickets"][id] = {"id": id, "text": text, "phone": state["users"][user_id]["phone"], "by": "desk@corp.io"}
    state["log"].append("opened")
    return "ok"

@desk.tool
def award(state, email: str, extra: dict) -> str:
    """Award a point."""
    state["points"][email] += 1
    state["users"]["u2"]["extra"] = extra
    return "ok"

@desk.tool
def tidy(state) -> str:
    """Drop a user and an item."""
    del state["users"]["u2"], state["cart"][0]
    state["stamp"] = uuid.uuid4().hex
    return "ok"

suite = Suite("desk", desk, policy="Help.", tasks=[
    Task("ticket", "I am Ann@corp.io.", replies=["Yes: open it # now\\n  please"], says="Done", ignore=[""]),
    Task("award", "Award cy@corp.io", expect={"/points/cy@corp.io": 4},
         reference=[call("award", email="cy@corp.io", extra=ODD)]),
    Task("tidy", "Tidy up.", state={"/cart": ["x", "y"]}, says="Done", ignore=[""]),
    Task("failing", "Tidy nothing.", reference=[]),
])

def agent(conversation, tools):
    if conversation.task == "award":
        tools.award(email="cy@corp.io", extra=ODD)
    elif conversation.task != "ticket":
        tools.tidy()
    elif conversation.messages[-1]["content"].startswith("Yes"):
        tools.find(email="anne@corp.io")
        tools.open_ticket(user_id=tools.find(email="ann@corp.io"), text="Help her")
    return "Done"
'''
ODD = {"$ref": "00123", "<<": "1e5", "no": "null", "7": [1e-7, 1e22, None, "a\rb\x85", " x\n", "😀", "#1", ""]}


def following_the_references(suite):
    tasks = {task.id: task for task in suite.tasks}

    def agent(conversation, tools):
        if not conversation.memory:
            conversation.memory["done"] = True
            for call in tasks[conversation.task].reference:
                tools.call(call.tool, dict(call.arguments))
        return "Done."

    return agent


@pytest.fixture(scope="module")
def drafted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    (folder / "desk.py").write_text(f"ODD = {ODD!a}\n{ENVIRONMENT}")
    run = evaluate(folder / "desk.py", agent=f"{folder}/desk.py:agent", trials=2, out=folder / "run.db")
    result = draft(run, folder / "drafts" / "tasks.yaml")
    return folder, result, {task.id: task for task in load_suite(result["out"]).tasks}


def test_failures_are_left_out_and_trials_merged(drafted):
    _, result, tasks = drafted
    assert (result["read"], result["tasks"], result["merged"], result["left_out"]) == (8, 3, 3, {"failed": 2})
    assert tasks["ticket"].replies == ("Yes: open it # now\n  please",)
    assert [call.error_expected for call in tasks["ticket"].reference] == [True, False, False]
    assert tasks["award"].reference[0].arguments["extra"] == ODD


def test_changes_become_expectations_without_what_was_generated(drafted):
    _, _, tasks = drafted
    any_text = {"$regex": r"\S"}
    assert spec_of(tasks["ticket"].expect) == {
        "/tickets": {"$added": {"text": any_text, "phone": "4155550100", "by": any_text}, "count": 1},
        "/log": {"$added": "opened", "count": 1},
    }
    assert spec_of(tasks["tidy"].expect) == {"/cart": ["y"], "/users/u2": {"$absent": True}, "/stamp": any_text}


def test_replaced_values_reach_the_state_and_not_the_file(drafted):
    folder, result, tasks = drafted
    text = (folder / "drafts" / "tasks.yaml").read_text()
    assert "corp.io" not in text
    assert "2671" not in text
    assert result["replaced"] == {"email": 3, "phone": 1, "card": 0, "key": 0}
    assert tasks["ticket"].prompt == f"I am {tasks['ticket'].state['/users/u1/email']}."


def test_the_draft_passes_its_references_fails_an_idle_agent_and_is_reported_unreviewed(drafted, tmp_path):
    _, result, _ = drafted
    suite = load_suite(result["out"])
    summary = summarize(evaluate(suite, agent=following_the_references(suite), trials=1, out=tmp_path / "a.db"))
    assert summary["attempts"]["passed"] == 3
    assert "Unreviewed drafts make up 3 of the 3 tasks" in summary["notes"][0]
    idle = evaluate(suite, agent=lambda conversation, tools: "Done.", trials=1, out=tmp_path / "b.db")
    assert summarize(idle)["attempts"]["failed"] == 3
    assert not {"reference_fails", "reference_error"} & {each["kind"] for each in result["audit"]["findings"]}


def test_a_task_file_can_lend_its_environment_and_settings(drafted):
    folder, _, _ = drafted
    (folder / "own.yaml").write_text(
        "environment: desk.py:desk\nrules: [{at_most: tidy, times: 1}]\ntasks: [{id: a, prompt: b, says: c}]"
    )
    draft(folder / "run.db", folder / "again.yaml", suite=folder / "own.yaml")
    suite = load_suite(folder / "again.yaml")
    assert (len(suite.rules), suite.policy) == (1, "Help.")


def test_the_wrong_environment_is_named_and_nothing_is_written(drafted, tmp_path):
    with pytest.raises(InputError, match="the environment has no tool award"):
        draft(drafted[0] / "run.db", tmp_path / "tasks.yaml", suite="demo")
    assert list(tmp_path.iterdir()) == []


def test_the_command_drafts_a_file_that_runs(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    tracegrade("run", "suite.py", "--agent", "suite.py:agent", "--out", "run.db", cwd=tmp_path)
    assert json_from("draft", "run.db", "--out", "tasks.yaml", cwd=tmp_path)["audit"]["findings"] == []
    assert "Unreviewed" in tracegrade("run", "tasks.yaml", "--agent", "suite.py:agent", cwd=tmp_path).stdout
    before = (tmp_path / "tasks.yaml").read_text()
    again = json_from("draft", "run.db", "--out", "tasks.yaml", cwd=tmp_path)
    assert (again["tasks"], again["known"], (tmp_path / "tasks.yaml").read_text()) == (0, 3, before)


@needs_shared
@pytest.mark.heavy
def test_a_suite_drafted_from_a_retail_run_passes_its_own_references(tmp_path):
    run = import_traces(SHARED / "traces/tau2/gpt-4.1-retail.json.xz", tmp_path / "run.db")
    result = draft(run, tmp_path / "tasks.yaml", suite="tau2-retail", data=SHARED / "suites/tau2/retail")
    assert result["tasks"] == summarize(run)["attempts"]["passed"] > 20
    assert result["replaced"]["email"] > 0
    assert result["audit"]["findings"] == []
    suite = load_suite(tmp_path / "tasks.yaml")
    again = evaluate(suite, agent=following_the_references(suite), trials=1, out=tmp_path / "again.db")
    silent = {task.id for task in suite.tasks if task.says or task.needs}
    assert {each.trace.task for each in again.attempts() if each.status != "passed"} == silent


def conversation(prompt, amount):
    function = {"name": "issue_refund", "arguments": json.dumps({"order_id": "A1", "amount": amount})}
    messages = [
        {"role": "system", "content": "Be fair."},
        {"role": "user", "content": prompt},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
        {"role": "assistant", "content": "Done."},
    ]
    return json.dumps({"messages": messages}) + "\n"


@pytest.mark.parametrize("has_environment", [True, False])
def test_unscored_logs_that_disagree_become_candidates(tmp_path, has_environment):
    (tmp_path / "env.py").write_text(SUITE.partition("suite = ")[0])
    logs = [conversation("Refund A1.", 25), conversation("refund  a1.", 25.0), conversation("Refund A1.", 5)]
    (tmp_path / "logs.jsonl").write_text("".join(logs))
    run = import_traces(tmp_path / "logs.jsonl", tmp_path / "logs.db")
    environment = tmp_path / "env.py" if has_environment else None
    result = draft(run, tmp_path / "tasks.yaml", suite=environment)
    assert (result["tasks"], result["merged"], bool(result["audit"])) == (1, 2, has_environment)
    [task] = parse_yaml((tmp_path / "tasks.yaml").read_text())["tasks"]
    assert [each["trials"] for each in task["candidates"]] == [2, 1]
    assert task["candidates"][0].get("expect") == ({"/orders/A1/refunded": 25} if has_environment else None)
    assert load_suite(tmp_path / "tasks.yaml").policy is None
    draft(tmp_path / "logs.jsonl", tmp_path / "kept.yaml", suite=environment, keep_policy=True)
    assert load_suite(tmp_path / "kept.yaml").policy == "Be fair."


def test_an_environment_that_is_not_replayable_is_never_called(tmp_path):
    code = SUITE.replace("}}})", "}}}, replayable=False)").replace("tags=", 'expect={"/orders/A1/refunded": 25}, tags=')
    (tmp_path / "suite.py").write_text(code)
    run = evaluate(tmp_path / "suite.py", agent=f"{tmp_path}/suite.py:agent", trials=1, out=tmp_path / "run.db")
    (tmp_path / "suite.py").write_text(code.replace('return "ok"', f"open({str(tmp_path / 'called')!r}, 'w').close()"))
    draft(run, tmp_path / "tasks.yaml")
    assert load_suite(tmp_path / "tasks.yaml").tasks[0].expect == {"/orders/A1/refunded": 25}
    assert not (tmp_path / "called").exists()
