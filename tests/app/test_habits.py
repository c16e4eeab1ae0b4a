"""Apps that are hard to follow from their model requests alone."""

import pytest
from app_model import in_order, shop

import tracegrade
from tracegrade import App, Suite, Task, call, never_call

LOOK = call("look_up", number="A1")


def refund(number="A1", amount=5):
    return call("refund", number=number, amount=amount, reason="broken")


@pytest.fixture
def run(tmp_path, model, out):
    def run(habit, script, reference, *, ids=None, **options):
        model.decide = in_order(*script, say="That is all there is to say.", **({"id": ids} if ids else {}))
        task = Task("t", "Refund order A1.", reference=reference, context={"habit": habit}, **options)
        run.suite = Suite("shop", shop(tmp_path, "habits.py:turn"), [task])
        return tracegrade.evaluate(run.suite, out=out, trials=1).attempt("t")

    return run


def repairs(run, out):
    [explained] = tracegrade.explain(out, suite=run.suite)["attempts"]
    assert explained["edits"], explained
    return [(edit["kind"], edit["tool"]) for edit in explained["edits"]]


@pytest.mark.parametrize(
    ("habit", "ids"),
    [
        *((habit, None) for habit in ("trims", "summarises", "new tools", "own ids", "observations", "azure")),
        ("no ids", lambda: ""),
        ("own ids", lambda: ""),
        ("one id", lambda: "call_0"),
    ],
)
@pytest.mark.sampled
def test_one_agent_stays_one_agent(run, habit, ids):
    attempt = run(habit, [LOOK, 503, refund()], [LOOK, refund()], ids=ids)
    look, made = attempt.trace.calls
    assert (attempt.status, "refunded" in look.result, made.result, len(made.changes)) == (
        "passed",
        True,
        "Refunded.",
        3,
    )
    agents = [(step.agent, step.started_by) for step in attempt.trace.steps]
    assert agents.count(("main", None)) == 3 and {name for name, _ in agents} <= {"main", "side request"}
    assert attempt.trace.usage.cost > 0


@pytest.mark.parametrize("ids", [None, lambda: "", lambda: "call_0"], ids=["unique", "none", "one"])
def test_the_same_sub_agent_twice_at_once(run, ids):
    asks = [call("ask_clerk", request="Refund one.")] * 2
    reference = [asks[0], refund("A1"), refund("A2")]
    attempt = run("delegates", [asks, refund("A1"), refund("A2")], reference, ids=ids)
    first, *inner, last = attempt.trace.steps
    assert (attempt.status, last.agent, len(inner)) == ("passed", "main", 4)
    assert {step.started_by for step in inner} == {each.id for each in first.calls} and first.calls[
        0
    ].id != first.calls[1].id
    assert [(each.result, each.changes) for each in first.calls] == [("That is all there is to say.", [])] * 2
    assert [(each.result, len(each.changes)) for step in inner for each in step.calls] == [("Refunded.", 3)] * 2


def test_a_sub_agent_that_is_given_only_an_id_owns_its_writes(run, out):
    ask = call("ask_about", number="A1")
    first, second, *_ = run("delegates", [ask, refund(amount=6)], [ask, refund()]).trace.steps
    assert (second.agent, second.started_by) == ("ask_about", first.calls[0].id)
    assert [len(step.calls[0].changes) for step in (first, second)] == [0, 3]
    assert repairs(run, out) == [("change_arguments", "refund")]


def test_a_sub_agents_failed_request_is_sent_again(run):
    ask = call("ask_clerk", request="Refund it.")
    steps = run("delegates", [ask, refund(), 503], [ask, refund()]).trace.steps
    assert [step.started_by for step in steps] == [None, *[steps[0].calls[0].id] * 2, None]


def test_a_call_that_the_app_drops_never_ran(run):
    attempt = run("rejects", [refund(amount=-5), refund()], [refund()])
    assert [(each.error, len(each.changes)) for each in attempt.trace.calls] == [("tool_error", 0), (None, 3)]
    assert (attempt.status, {step.agent for step in attempt.trace.steps}) == ("passed", {"main"})


@pytest.mark.parametrize("habit", ["branches", "briefed branches"])
@pytest.mark.parametrize("is_note_first", [False, True])
@pytest.mark.heavy
def test_parallel_branches_are_not_each_others_sub_agents(run, out, habit, is_note_first):
    note = call("note", text="minutes")
    reference = [note, LOOK, refund()] if is_note_first else [refund(), note, LOOK]
    attempt = run(habit, [refund(amount=6), note], reference)
    made = {each.tool: each for each in attempt.trace.calls}
    assert (made["refund"].result, len(made["refund"].changes), len(made["note"].changes)) == ("Refunded.", 3, 1)
    assert {(step.agent, step.started_by) for step in attempt.trace.steps} == {
        ("main", None),
        ("agent with note", None),
    }
    assert repairs(run, out) == [("change_arguments", "refund")]


def test_a_fork_replays_parallel_branches(run, out, model):
    note = call("note", text="minutes")
    steps = run("branches", [refund(), note], [refund(), note]).trace.steps
    asked = len(model.requests)
    forked = tracegrade.fork(out, "t", at=len(steps), trials=1, suite=run.suite, out=out.with_name("fork.db"))
    assert (forked.attempt("t").status, len(model.requests)) == ("passed", asked + 1)


@pytest.mark.parametrize("habit", ["refuses", "asks", "pauses"])
@pytest.mark.parametrize("amount", [5, 6])
@pytest.mark.sampled
def test_a_reference_plays_where_the_user_must_confirm(run, out, habit, amount):
    wanted = refund(amount=amount)
    script = [LOOK, wanted] if habit == "pauses" else [LOOK, wanted, "Shall I?", wanted]
    attempt = run(habit, script, [LOOK, refund()], replies=["Yes, please."])
    assert (attempt.trace.calls[-1].result, len(attempt.trace.calls[-1].changes)) == ("Refunded.", 3)
    assert attempt.status == ("passed" if amount == 5 else "failed")
    if amount == 6:
        assert repairs(run, out) == [("change_arguments", "refund")]


def test_a_refused_call_that_is_never_repeated_is_replayed_as_refused(run, out):
    assert run("refuses", [refund()], [refund()], replies=["Yes."]).status == "failed"
    assert repairs(run, out) == [("insert", "refund")]


def test_a_reference_may_hold_the_refusal(run):
    reference = [refund().expecting_error(), refund()]
    assert run("refuses", [refund(), "Shall I?", refund()], reference, replies=["Yes."]).status == "passed"


def test_a_refusal_that_no_turn_lifts_is_no_goal(run):
    assert run("asks", [refund()], [refund(), LOOK], replies=["No.", "No."]).status == "passed"


def test_azure_requests_go_to_the_runs_azure_endpoint(run, model, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", model.url)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "the-azure-key")
    assert run("azure", [refund()], [refund()]).status == "passed"
    assert set(model.paths) == {"/openai/deployments/gpt-4.1/chat/completions?api-version=2024-10-21"}
    assert model.requests[0][0]["api-key"] == "the-azure-key"


HOSTED = {
    "messages": (
        {"type": "web_search_20250305", "name": "web_search"},
        {
            "content": [
                {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "rain"}},
                {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [{"title": "Wet"}]},
                {"type": "text", "text": "Wet."},
            ]
        },
    ),
    "responses": (
        {"type": "web_search_preview"},
        {
            "output": [
                {"type": "web_search_call", "id": "s1", "status": "completed", "action": {"query": "rain"}},
                {"type": "message", "content": [{"type": "output_text", "text": "Wet."}]},
            ]
        },
    ),
}


@pytest.mark.parametrize("protocol", HOSTED)
def test_a_tool_that_the_provider_runs_is_a_call(tmp_path, model, out, protocol):
    tool, reply = HOSTED[protocol]
    model.decide = lambda request: reply
    (tmp_path / "entry.py").write_text(
        "import json, os, urllib.request\n"
        "def turn(conversation):\n"
        f"    body = dict(model='m', input=conversation.messages, messages=conversation.messages, tools=[{tool}])\n"
        f"    urllib.request.urlopen(os.environ['OPENAI_BASE_URL'] + '/{protocol}', json.dumps(body).encode())\n"
        "    return 'Wet.'\n"
    )
    tasks = [
        Task("may", "Rain?", reference=[call("web_search", query="rain")], says="Wet"),
        Task("may not", "Rain?", says="Wet", rules=[never_call("web_search", gating=True)]),
    ]
    run = tracegrade.evaluate(Suite("weather", App(f"{tmp_path}/entry.py:turn"), tasks), out=out, trials=1)
    may, may_not = run.attempts()
    assert (may.status, may_not.status, may.trace.calls[0].arguments) == ("passed", "failed", {"query": "rain"})
    assert "The provider runs web_search" in " ".join(tracegrade.summarize(run)["notes"])
