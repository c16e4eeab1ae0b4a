"""Drafting against the example library app, from tickets and from logs, with its scripted model."""

import json
import runpy
import shutil
import threading
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from command import json_from
from manual import ROOT, blocks

from tracegrade import InputError, draft, evaluate
from tracegrade.app.app import App
from tracegrade.suite.calls import ReferenceCall
from tracegrade.suite.yaml_files import parse_yaml
from tracegrade.trace import Call

EVALS = """\
from tracegrade import App, Service
env = {"LIBRARY_DB": "{database}", "MAIL_URL": "{mail}", "MAIL_API_KEY": "none"}
app = App("entry.py:turn", database="staging.sql", services=[Service("mail")], env=env)
"""
ENTRY = """\
import pathlib
from library import agent

def turn(conversation):
    agent.PROMPT = (pathlib.Path(agent.__file__).parent / "prompt.txt").read_text()
    return agent.reply(conversation.context["card"], conversation.messages)
"""
TICKETS = """\
Id,Card,Description,Resolution,Agent
1,C-1,Please renew Middlemarch.,Renewed,Jo
2,C-1,Please renew Dracula.,Declined,Jo
3,C-2,Good morning,Closed,Jo
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/app", tmp_path, dirs_exist_ok=True)
    for name, text in {"evals.py": EVALS, "entry.py": ENTRY, "tickets.csv": TICKETS}.items():
        (tmp_path / name).write_text(text)
    with ThreadingHTTPServer(("127.0.0.1", 0), runpy.run_path(tmp_path / "model.py")["Handler"]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield tmp_path
        server.shutdown()


def statuses(folder, name):
    run = evaluate(folder / "tasks.yaml", trials=1, out=folder / f"{name}.db")
    return {each.trace.task: each.status for each in run.attempts()}


def test_recorded_tickets_hold_the_app_to_what_it_did(library):
    command = blocks("docs/guides/tickets.md", "sh")[0].split()[1:]
    result = json_from(*command, "--trials", "2", cwd=library)
    assert (result["tasks"], result["unscored"], result["unused_columns"]) == (3, 1, ["Agent"])
    assert result["recording"]["attempts"] == 6 and result["recording"]["cost"] > 0
    text = (library / "tasks.yaml").read_text()
    renewal = parse_yaml(text)["tasks"][0]
    assert (renewal["resolution"], renewal["expect"]["/loans/1/due"]) == ("Renewed", "2030-05-15")
    assert "ada@" not in text and "policy" not in text
    assert statuses(library, "same") == {"1": "passed", "2": "passed", "3": "unscored"}
    prompt = library / "library/prompt.txt"
    prompt.write_text(prompt.read_text().replace("14", "7").replace("Never renew", "Do renew"))
    assert statuses(library, "worse") == {"1": "failed", "2": "failed", "3": "unscored"}
    (library / "entry.py").write_text(
        ENTRY.replace("return agent", "conversation.messages[0]['content'] = 'Hi'\n    return agent")
    )
    assert "passed" not in statuses(library, "idle").values()


@pytest.mark.parametrize(("compare", "is_noted"), [(None, True), ((), False)])
def test_free_text_is_not_suggested_for_an_argument_that_is_not_compared(compare, is_noted):
    app = SimpleNamespace(tools={"note": SimpleNamespace(info=SimpleNamespace(free_text=()))}, _notes={})
    made = Call("note", {"text": "in other words"}, changes=[SimpleNamespace(after="in other words")])
    App.note_wording(app, [ReferenceCall("note", {"text": "as it was"}, compare=compare)], [made])
    assert bool(app._notes) == is_noted


def test_a_log_gives_its_context_and_never_its_prompt(library):
    arguments = json.dumps({"loan_id": 3, "days": 14})
    messages = [
        {"role": "system", "content": "An old prompt."},
        {"role": "user", "content": "Renew Emma."},
        {"type": "function_call", "call_id": "1", "name": "renew_loan", "arguments": arguments},
        {"type": "function_call_output", "call_id": "1", "output": '{"due": "2030-05-21"}'},
        {"role": "assistant", "content": "Renewed."},
    ]
    (library / "log.jsonl").write_text(json.dumps({"member": {"card": "C-2"}, "messages": messages}))
    given = library / "log.jsonl", library / "tasks.yaml"
    with pytest.raises(InputError, match=r"has the field 'card'; its fields are: member\.card"):
        draft(*given, suite=library / "evals.py", context={"card": "card"})
    with pytest.raises(InputError, match="give --context KEY=FIELD"):
        draft(*given, suite=library / "evals.py")
    draft(*given, suite=library / "evals.py", context={"card": "member.card"})
    file = parse_yaml(given[1].read_text())
    assert "policy" not in file
    assert (file["tasks"][0]["context"], file["tasks"][0]["expect"]) == (
        {"card": "C-2"},
        {"/loans/3/due": "2030-05-21"},
    )
