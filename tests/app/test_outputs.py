"""What becomes of an app's run: exports, the diff of its prompts, and trying it by hand."""

import datetime
import json
import urllib.request

import atif
import pytest
from app_model import in_order, plan, shop
from command import tracegrade as command

import tracegrade
from tracegrade import Suite, Task, call
from tracegrade.app.conversations import IncompleteHistory, as_chat

HAND_OFF = call("transfer_to_billing")


def refund(number="A1", amount=5):
    return call("refund", number=number, amount=amount, reason="broken")


def exported(run, name, **options):
    result = tracegrade.export(run, path := run.path.with_name(name), **options)
    return result, [json.loads(line) for line in path.read_text().splitlines()]


def outline(messages):
    def said(message):
        calls = [each["function"]["name"] for each in message.get("tool_calls", ())]
        return (calls[0] if calls else message["role"]) + "?" * (message.get("weight") == 0)

    return " ".join(map(said, messages))


@pytest.fixture
def run(tmp_path, model, out):
    """A guardrail, a sub-agent that writes, and a hand-off; one task passes and one fails."""
    clerk = call("ask_clerk", request=plan(refund("A2"), say="Internal note."))
    options = {"reference": [clerk, refund("A2"), HAND_OFF, refund()], "context": {"screened": True}}
    tasks = [Task(str(amount), plan(clerk, HAND_OFF, refund(amount=amount)), **options) for amount in (5, 6)]
    run = tracegrade.evaluate(suite := Suite("shop", shop(tmp_path), tasks), out=out, trials=1)
    run.suite = suite
    return run


def test_chat_lines_are_each_agents_conversation_as_its_model_saw_it(run, model):
    result, lines = exported(run, "train.chat.jsonl")
    assert [(line["messages"][0]["content"], outline(line["messages"])) for line in lines] == [
        ("You are the front desk.", "system user ask_clerk tool transfer_to_billing"),
        ("You are the clerk desk.", "system user refund tool assistant"),
        ("You are the billing desk.", "system user ask_clerk? tool transfer_to_billing? tool refund tool assistant"),
    ]
    sent = [([each["content"] for each in body["messages"]], body.get("tools")) for _, body in model.requests]
    for line in lines:
        shown = [each["content"] for each in line["messages"][:-1]]
        assert any(shown == texts and len(line["tools"]) == len(offered) for texts, offered in sent)
    assert lines[1]["messages"][-1]["content"] == "Internal note."
    assert (result["left_out"], len(result["notes"])) == ({"failed": 1}, 1) and "Side requests" in result["notes"][0]


def test_a_preference_pair_has_the_prompt_and_tools_of_the_agent_that_erred(run):
    _, [pair] = exported(run, "train.preferences.jsonl", suite=run.suite)
    assert pair["input"]["messages"][0] == {"role": "system", "content": "You are the billing desk."}
    assert [tool["function"]["name"] for tool in pair["input"]["tools"]] == ["look_up", "refund"]
    assert json.loads(pair["preferred_output"][0]["tool_calls"][0]["function"]["arguments"])["amount"] == 5


@pytest.mark.parametrize("name", ["run.atif", "run.otlp.json"])
def test_a_trace_format_keeps_the_agents(run, tmp_path, name):
    tracegrade.export(run, tmp_path / name)
    back = tracegrade.import_traces(tmp_path / name, out=tmp_path / "back.db")
    assert exported(back, "back.chat.jsonl")[1] == exported(run, "own.chat.jsonl")[1]
    own, copy = ([(s.agent, s.started_by, s.text) for s in each.attempt("5").trace.steps] for each in (run, back))
    assert own == copy
    if name == "run.atif":
        document = atif.Trajectory.model_validate_json(min((tmp_path / name).iterdir()).read_text())
        [clerk] = document.subagent_trajectories
        assert [step.source for step in clerk.steps] == ["system", "user", "agent", "agent"]
        assert (clerk.steps[0].message, clerk.steps[-1].message) == ("You are the clerk desk.", "Internal note.")
        prompts = [step.message for step in document.steps if step.source == "system"]
        assert prompts == ["You are the front desk.", "You are the billing desk."]
    else:
        spans = json.loads((tmp_path / name).read_text())["resourceSpans"][0]["scopeSpans"][0]["spans"]
        names = {span["spanId"]: span["name"] for span in spans}
        parents = {
            names[span["parentSpanId"]] for span in spans if "clerk desk" in json.dumps(span) and span["kind"] == 3
        }
        assert parents == {"execute_tool ask_clerk"}


def test_each_protocol_becomes_the_same_messages():
    anthropic = [
        {"role": "assistant", "content": [{"type": "thinking"}, {"type": "text", "text": "One moment."}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "a", "content": [{"text": "ok", "type": "text"}]}],
        },
    ]
    responses = [
        {"type": "reasoning"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "One moment."}]},
        {"type": "function_call", "id": "fc", "call_id": "a", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "ok"},
    ]
    made = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    chat = [
        {"role": "assistant", "content": "One moment.", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "a", "content": "ok"},
    ]
    assert as_chat(anthropic) == as_chat(responses) == as_chat(chat) == chat
    with pytest.raises(IncompleteHistory, match="image"):
        as_chat([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}])


def test_a_history_cut_between_a_call_and_its_result_is_left_out(tmp_path, model, out):
    model.decide = in_order(refund())
    task = Task("t", "Refund A1.", reference=[refund()], context={"habit": "cuts"})
    run = tracegrade.evaluate(Suite("shop", shop(tmp_path, "habits.py:turn"), [task]), out=out, trials=1)
    result, lines = exported(run, "train.chat.jsonl")
    assert (result["left_out"], lines) == ({"the app sent a result without its call": 1}, [])


def test_compare_shows_a_changed_rule_once_and_no_dates_or_names(tmp_path, model):
    model.decide = in_order()
    names = ("Ana", "Bo", "Cy")
    tasks = [Task(name, "Hello.", reference=[], context={"habit": "", "name": name}) for name in names]
    rules = {"a": "2026-03-01. Refund {name} within 30 days.", "b": "2026-03-09. Refund {name} within 60 days ```."}
    for name, rule in rules.items():
        app = shop(
            tmp_path, "habits.py:turn", env={"RULE": f"Today is {rule}"}, now=datetime.datetime.fromisoformat(rule[:10])
        )
        tracegrade.evaluate(Suite("shop", app, tasks), out=tmp_path / f"{name}.db", trials=2, concurrency=1)
    before, after = tracegrade.compare(tmp_path / "a.db", tmp_path / "b.db")["runs"]
    [change] = after["prompt_changes"]
    assert (before["prompt_changes"], change["agent"], change["part"], change["tasks"]) == ([], "main", "prompt", 3)
    assert "- Refund Ana within 30 days.\n" in command("compare", "a.db", "b.db", cwd=tmp_path).stdout
    markdown = command("compare", "a.db", "b.db", "--markdown", cwd=tmp_path).stdout
    assert "````diff\n@@ main, prompt (3 tasks) @@\n- Refund Ana within 30 days.\n+ Refund Ana within 60" in markdown


def test_compare_shows_a_changed_date_in_a_rule_and_not_the_clocks(tmp_path, model):
    model.decide = in_order()
    task = Task("t", "Hello.", reference=[], context={"habit": "", "name": "Ana"})
    for name, today, end in (("a", 1, "2026-05-01"), ("b", 9, "2026-06-01")):
        rule = f"Today is Mar. {today}, 2026 ({today}/3/2026), and the sale began on 2026-03-01. It ends on {end}."
        app = shop(tmp_path, "habits.py:turn", env={"RULE": rule}, now=datetime.datetime(2026, 3, today))
        tracegrade.evaluate(Suite("shop", app, [task]), out=tmp_path / f"{name}.db", trials=1)
    [change] = tracegrade.compare(tmp_path / "a.db", tmp_path / "b.db")["runs"][1]["prompt_changes"]
    assert (change["removed"], change["added"]) == (["It ends on 2026-05-01."], ["It ends on 2026-06-01."])


def test_a_person_takes_the_place_of_the_model(tmp_path):
    def ask(url, method, **params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        with urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"})) as reply:
            return json.load(reply)["result"]

    def on_turn(request):
        url = request["mcp_url"]
        for made in (HAND_OFF, refund()):
            offered.append({tool["name"] for tool in ask(url, "tools/list")["tools"]})
            results.append(ask(url, "tools/call", name=made.tool, arguments=made.arguments)["content"][0]["text"])
        return "Done."

    offered, results = [], []
    task = Task("t", "Refund A1.", expect={"/orders/A1/refunded": 5}, ignore=["/refunds", "/bank"])
    attempt = tracegrade.serve(Suite("shop", shop(tmp_path, free_text=[]), [task]), "t", on_turn)
    assert (attempt["status"], results) == ("passed", ["Transferred.", "Refunded."])
    assert ["refund" in each for each in offered] == [False, True]
