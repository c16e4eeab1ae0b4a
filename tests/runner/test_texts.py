"""`run --texts`, with the built-in loop, with external agents and with an app."""

import json
import sys
import tomllib

import pytest
from app_model import plan, scripted_model
from command import tracegrade as command
from hypothesis import given, settings
from hypothesis import strategies as st
from small_apps import small_app

import tracegrade
from tracegrade import CommandAgent, Environment, InputError, Model, Suite, Task, call
from tracegrade.agents.external.rewriting import with_descriptions, with_prompt
from tracegrade.agents.texts import Replacement, Texts, load_texts, values_in
from tracegrade.app.protocols import read_request
from tracegrade.diagnosis.texts import as_toml
from tracegrade.testing import MockServer, completion
from tracegrade.trace import Call

shop = Environment(state={"paid": 0})


@shop.tool
def pay(state) -> str:
    """Pay the bill."""
    state["paid"] += 1
    return "ok"


SUITE = Suite("shop", shop, [Task("t", "Pay.", reference=[call("pay")])], policy="Be brief. Never pay.")
TEXTS = {"prompts": {"policy": "Be brief. Always pay."}, "tools": {"pay": "Pay the bill, once."}}


def obey(body):
    is_told = "Always pay" in body["messages"][0]["content"] and body["messages"][-1]["role"] == "user"
    return completion(calls=[("pay", {})]) if is_told else completion("Done.")


@pytest.fixture
def server():
    with MockServer(obey) as running:
        running.model = Model("openai/m", base_url=running.url)
        yield running


def run(out, suite=SUITE, **options):
    return tracegrade.evaluate(suite, out=out, **{"trials": 1, "preflight": False, **options})


def test_the_loop_gets_them_and_they_are_part_of_the_run(tmp_path, server):
    plain = run(tmp_path / "a.db", model=server.model)
    changed = run(tmp_path / "b.db", model=server.model, texts=TEXTS)
    assert [each.attempt("t").status for each in (plain, changed)] == ["failed", "passed"]
    assert server.requests[-1]["tools"][0]["function"]["description"] == "Pay the bill, once."
    row = tracegrade.compare(plain, changed)["runs"][1]
    assert row["changes"] == ["--texts replaces prompts.policy", "--texts replaces tools.pay"]
    assert [(each["removed"], each["added"]) for each in row["prompt_changes"]] == [
        (["Never pay."], ["Always pay."]),
        (["Pay the bill."], ["Pay the bill, once."]),
    ]
    with pytest.raises(InputError, match=r"changed configuration: --texts no longer replaces prompts\.policy"):
        run(tmp_path / "b.db", model=server.model, resume=True)
    fork = tracegrade.fork(changed, "t", at=1, trials=1, suite=SUITE, out=tmp_path / "fork.db")
    assert fork.attempt("t").status == "passed"
    assert tracegrade.summarize_fork(fork)["notes"] == []


def test_an_exported_file_changes_nothing_until_it_is_edited(tmp_path, server):
    plain, file = run(tmp_path / "a.db", model=server.model), tmp_path / "texts.toml"
    assert "Wrote 2 texts" in command("export", plain.path, "--out", file, cwd=tmp_path).stdout
    assert tracegrade.compare(plain, run(tmp_path / "b.db", model=server.model, texts=file))["runs"][1]["changes"] == []
    file.write_text(file.read_text().replace('new = """\nBe brief. Never', 'new = """\nBe brief. Always'))
    edited = run(tmp_path / "c.db", model=server.model, texts=file)
    assert edited.attempt("t").status == "passed"
    tracegrade.export(edited, tmp_path / "again.toml")
    assert (tmp_path / "again.toml").read_text() == file.read_text()


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"tools": {"pai": "x"}}, "tools.pai matches nothing in the suite shop; did you mean 'tools.pay'"),
        ({"prompts": {"billing": "x"}}, "prompts.billing matches nothing"),
        ({"prompts": {"policy": {"old": "Be brief. Pay.", "new": "x"}}}, "where the agent has 'Be brief. Never pay.'"),
        ({"prompts": {"policy": {"old": "Be {{1}}", "new": "{{2}}"}}}, "which `old` does not have"),
        ({"prompts": {"policy": {"neww": "x"}}}, "did you mean 'new'"),
        ({"prompts": {"policy": 3}}, "must be a text"),
        ({"policy": "x"}, "must be under"),
        ({"prompts": {}}, "holds no texts"),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_asked(tmp_path, server, texts, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path / "a.db", model=server.model, texts=texts)
    assert not server.requests


def test_an_agent_in_this_process_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be replaced"):
        run(tmp_path / "a.db", agent=lambda conversation, tools: "Done.", texts=TEXTS)


EXTERNAL = """
import json, sys, urllib.request
turn = json.load(sys.stdin)
post = lambda url, body: json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode())))
[tool] = post(turn["mcp_url"], {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})["result"]["tools"]
if "model_url" in turn:
    tools = [{"type": "function", "function": {"name": "mcp__shop__pay", "description": tool["description"]}}]
    messages = [{"role": "system", "content": "My own prompt."}, turn["messages"][-1]]
    post(turn["model_url"] + "/chat/completions", {"model": "m", "messages": messages, "tools": tools})
print(turn["messages"][0]["content"], tool["description"])
"""


def test_an_external_agent_gets_them_by_mcp_or_at_the_proxy(tmp_path, server):
    words = [sys.executable, "-S", "-c", EXTERNAL]
    handed = run(tmp_path / "a.db", agent=CommandAgent(words), texts=TEXTS)
    assert handed.attempt("t").trace.steps[-1].text == "Be brief. Always pay. Pay the bill, once."
    own = {"prompts": {"main": {"old": "My {{what}} prompt.", "new": "Not my {{what}}."}}, "tools": TEXTS["tools"]}
    with pytest.raises(InputError, match="only with --proxy-model"):
        run(tmp_path / "b.db", agent=CommandAgent(words), texts=own)
    run(tmp_path / "b.db", agent=CommandAgent(words, proxy_model=server.model), texts=own)
    [sent] = server.requests
    assert sent["messages"][0]["content"] == "Not my own."
    assert sent["tools"][0]["function"]["description"] == "Pay the bill, once."
    for wrong in ({"prompts": {"system": "x"}}, {"tools": {"payy": "x"}}):
        with pytest.raises(InputError, match="matches nothing in the suite shop"):
            run(tmp_path / "c.db", agent=CommandAgent(words, proxy_model=server.model), texts=wrong)
    assert len(server.requests) == 1
    with pytest.raises(InputError, match=r"prompts\.policy matched nothing"):  # this agent does not pass the policy on
        run(tmp_path / "c.db", agent=CommandAgent(words, proxy_model=server.model), texts=TEXTS)


# A guardrail, and an agent that hands over to another. Each speaks another protocol.
APP = """
import json, urllib.request

def post(path, **body):
    data = json.dumps({"model": "gpt-4.1", **body}).encode()
    return json.load(urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, data)))

def turn(conversation):
    said, who = conversation.messages[-1:], conversation.context["name"]
    post("/responses", instructions="Is this polite?", input=said)
    front = {"role": "system", "content": f"Today is {datetime.date.today()}. You serve {who}. Hand bills over."}
    tool = {"name": "transfer_to_billing", "description": "Hand over.", "parameters": {}}
    post("/chat/completions", messages=[front, *said], tools=[{"type": "function", "function": tool}])
    system = [{"type": "text", "text": "You are billing.", "cache_control": {}}]
    system.append({"type": "text", "text": f"For: {who}"})
    post("/messages", system=system, messages=said, tools=[{"name": "pay", "description": "Pay.", "input_schema": {}}])
    return "Done."
"""


def test_each_agent_of_an_app_gets_its_own_with_the_values_of_each_request(tmp_path, monkeypatch):
    names = {"a": "Ann Lee", "b": "Bo van Dam", "c": "Cy"}
    tasks = [Task(id, "Pay.", context={"name": name}, says="Done") for id, name in names.items()]
    suite, file = Suite("desk", small_app(tmp_path, APP), tasks), tmp_path / "texts.toml"
    with scripted_model(monkeypatch) as model:
        model.decide = lambda asked: ("", [Call(name, {}, "id") for name in asked.tools if name != "pay"])
        plain = run(tmp_path / "a.db", suite, tasks=["a", "b"], concurrency=1)
        tracegrade.export(plain, file)
        texts = tomllib.loads(file.read_text())
        assert {name: each["old"] for name, each in texts["prompts"].items()} == {
            "side request": "Is this polite?",
            "main": "Today is {{1}}. You serve {{2}}. Hand bills over.",
            "billing": "You are billing.\nFor: {{1}}",
        }
        texts["prompts"]["side request"]["new"] = "Is this rude?"
        texts["prompts"]["main"]["new"] = "Help {{2}}."
        texts["prompts"]["billing"]["new"] = "You pay bills.\nFor: {{1}}"
        texts["tools"] |= {"pay": "Pay once.", "transfer_to_biling": {"old": "Hand over.", "new": "Misspelt."}}
        with pytest.raises(InputError, match=r"tools\.transfer_to_biling matched nothing.*did you mean.*is stored"):
            run(tmp_path / "b.db", suite, texts=texts, tasks=["b", "c"], concurrency=1)
        guard, front, billing = (body for _, body in model.requests[-3:])
        assert (guard["instructions"], front["messages"][0]["content"]) == ("Is this rude?", "Help Cy.")
        assert [(each["text"], "cache_control" in each) for each in billing["system"]] == [
            ("You pay bills.", True),
            ("For: Cy", False),
        ]
        assert billing["tools"][0]["description"] == "Pay once."
        changes = tracegrade.compare(plain, tmp_path / "b.db", common_tasks=True)["runs"][1]["prompt_changes"]
        added = {line for each in changes for line in each["added"]}
        assert added == {"Is this rude?", "Help Bo van Dam.", "You pay bills.", "Pay once."}
        stale = {"prompts": {"main": {"old": "Today is {{1}}. You serve {{2}}. Hand refunds over.", "new": "x"}}}
        with pytest.raises(InputError, match=r"`old` of prompts\.main does not fit.*refunds.*bills"):
            run(tmp_path / "c.db", suite, texts=stale, concurrency=1)


def test_a_name_that_no_reference_meets_is_refused_before_an_apps_model_is_asked(tmp_path, monkeypatch):
    app = small_app(tmp_path, "def act():\n    return 'ok'\n")
    suite = Suite("desk", app, [Task("t", plan(call("act")), reference=[call("act")])])
    with scripted_model(monkeypatch) as model:
        with pytest.raises(InputError, match=r"prompts\.system matches nothing that the tasks' references.*: main"):
            run(tmp_path / "a.db", suite, texts={"prompts": {"system": "x"}})
        assert not model.requests
        right = run(tmp_path / "a.db", suite, texts={"prompts": {"main": "x"}, "tools": {"act": "y"}})
    assert sorted(right.attempt("t").trace.texts) == ["prompts.main", "tools.act"]


PARTS = st.lists(st.sampled_from(["", "a", "b\nc", "d\n\ne"]), max_size=3)
CONTENT = st.one_of(PARTS.map("".join), PARTS.map(lambda parts: [{"type": "text", "text": each} for each in parts]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(["chat/completions", "responses", "messages"]),
    st.lists(CONTENT, min_size=1, max_size=3),
    st.sampled_from(["{} new", "new\n\n{}", "new", "a\nnew"]),
)
def test_the_prompt_that_is_replaced_is_the_one_that_a_trace_shows(protocol, contents, form):
    user, leading = {"role": "user", "content": "Hi"}, [{"role": "system", "content": each} for each in contents]
    body = {
        "chat/completions": {"messages": [*leading, user]},
        "responses": {"instructions": contents[0], "input": [*leading[1:], user]},
        "messages": {"system": contents[0], "messages": [user]},
    }[protocol]
    before = json.dumps(body)
    read = read_request(protocol, with_prompt(protocol, body, form.format))
    assert read.prompt.strip() == form.format(read_request(protocol, body).prompt).strip()
    assert (read.messages, json.dumps(body)) == ([user], before)


def test_tools_that_the_provider_runs_are_left_alone():
    hosted, own = {"type": "web_search_20250305", "name": "web_search"}, {"type": "function", "name": "pay"}
    body = with_descriptions({"tools": [hosted, {"type": "namespace", "tools": [own]}]}, lambda name, old: name)
    assert body["tools"] == [hosted, {"type": "namespace", "tools": [own | {"description": "pay"}]}]


def test_a_pattern_must_fit_the_whole_text():
    assert values_in("a {{x}}. b {{y}}.", "a 1. b 2. 3.") == {"x": "1", "y": "2. 3"}
    assert values_in("a {{x}}.", "a 1. b") is None
    assert values_in("a", "a b") is None


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.text(min_size=1), st.text(st.sampled_from("\"\\\n\r\t\x7f\x00 'aé")))
def test_any_text_survives_the_file(name, text):
    texts = Texts({f"prompts.{name}": Replacement(text, text)})
    assert load_texts(tomllib.loads(as_toml(texts))).entries == texts.entries


@pytest.mark.heavy
def test_workers_get_them(tmp_path, server):
    changed = run(tmp_path / "a.db", f"{__file__}:SUITE", model=server.model, texts=TEXTS, workers=2, trials=2)
    assert [(each.status, each.trace.texts) for each in changed.attempts()] == [
        ("passed", ["tools.pay", "prompts.policy"])
    ] * 2


def test_a_reply_is_reused_only_for_the_same_texts(tmp_path, server):
    plain = run(tmp_path / "a.db", model=server.model)
    changed = run(tmp_path / "b.db", model=server.model, texts=TEXTS, reuse=plain.path)
    asked = len(server.requests)
    again = run(tmp_path / "c.db", model=server.model, texts=TEXTS, reuse=changed.path)
    assert [each.attempt("t").status for each in (changed, again)] == ["passed", "passed"]
    assert len(server.requests) == asked == 3
