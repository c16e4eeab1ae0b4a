"""Going on from the middle of an attempt."""

import itertools
import json

import pytest
from command import SUITE, json_from, tracegrade
from shop import LOOK, make_shop, refund, refund_task, scripted

from tracegrade import (
    InputError,
    Limits,
    Model,
    Suite,
    ToolContext,
    call,
    evaluate,
    fork,
    grade,
    import_traces,
    summarize,
    summarize_fork,
)
from tracegrade.metrics.estimators import wilson_interval
from tracegrade.testing import MockServer, Response, completion, in_order
from tracegrade.trace import Message

DONE = completion("Done.")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shop_suite(task=None, shop=None, **options):
    return Suite("shop", shop or make_shop(), [task or refund_task()], **options)


def failed_run(suite, *steps, **options):
    return evaluate(suite, agent=scripted(*(steps or (LOOK, refund(9)))), trials=1, **options)


def statuses(run):
    return [attempt.status for attempt in run.attempts()]


def said(run):
    return [each.text for each in run.attempt("refund").trace.events if isinstance(each, Message)]


def refunds_in_turn(turn, amount):
    def agent(conversation, tools):
        if sum(message["role"] == "user" for message in conversation.messages) == turn:
            tools.issue_refund(order_id="A1", amount=amount)
        return "Anything else?"

    return agent


def test_the_runs_own_model_gets_the_same_request_again_and_only_new_spend_counts():
    suite, look = shop_suite(policy="Be exact."), completion(calls=[LOOK])
    look["choices"][0]["message"]["reasoning_content"] = "Look first."
    with MockServer(in_order(look, completion(calls=[refund(9)]), DONE)) as server:
        run = evaluate(suite, model=Model("openai/m", base_url=server.url, temperature=0.3, max_tokens=99), trials=1)
        before = run.path.read_bytes()
        server.handler = in_order(completion(calls=[refund()]), DONE, completion(calls=[refund(9)]), DONE)
        forked = fork(run, "refund", at=2, trials=2, concurrency=1, suite=suite)
        assert server.requests[3] == server.requests[5] == server.requests[1]
        fork(run, "refund", at=2, trials=1, suite=suite, settings={"temperature": 1})
        assert server.requests[-1] == {**server.requests[1], "temperature": 1}
    trace = forked.attempt("refund").trace
    assert trace.events[:3] == run.attempt("refund").trace.events[:3]
    assert (trace.usage.input, len(trace.steps), statuses(forked)) == (200, 3, ["passed", "failed"])
    assert (summarize_fork(forked)["pass_rate"]["value"], summarize_fork(forked)["notes"]) == (0.5, [])
    assert "a fork, not a whole run" in summarize(forked)["notes"][0]
    assert statuses(grade(forked, suite)) == ["passed", "failed"]
    assert run.path.read_bytes() == before


@pytest.mark.parametrize(("at", "amount"), [(1, 25), (2, 15), (3, 6)])
def test_the_state_is_that_before_the_step(at, amount):
    suite = shop_suite()
    run = failed_run(suite, refund(10), refund(9))
    assert statuses(fork(run, "refund", at=at, trials=2, agent=scripted(refund(amount)), suite=suite)) == ["passed"] * 2


def test_seeded_tools_go_on_where_they_were():
    shop = make_shop()

    @shop.tool
    def roll(state, context: ToolContext) -> float:
        """Draw a number."""
        return context.random.random()

    suite = shop_suite(shop=shop)
    run = failed_run(suite, ("roll", {}), ("roll", {}))
    forked = fork(run, "refund", at=2, trials=1, agent=scripted(("roll", {})), suite=suite)
    old, new = ([each.result for each in one.attempt("refund").trace.calls] for one in (run, forked))
    assert new == old and old[0] != old[1]


@pytest.mark.parametrize("at", [1, 2])
def test_scripted_replies_still_to_come_are_each_said_once(at):
    suite = shop_suite(refund_task(replies=["Yes.", "Thanks."]))
    run = evaluate(suite, agent=refunds_in_turn(2, 9), trials=1)
    forked = fork(run, "refund", at=at, trials=1, agent=refunds_in_turn(2, 25), suite=suite)
    assert (said(forked), statuses(forked)) == (said(run), ["passed"])


@pytest.mark.parametrize(("reply", "asked"), [("Yes. ###STOP###", 0), ("Yes.", 1)])
def test_a_simulated_user_is_asked_again_unless_it_had_left(reply, asked):
    suite = shop_suite(refund_task(user="You want a refund."))
    with MockServer(in_order(completion(reply), completion("###STOP###"))) as server:
        run = evaluate(suite, agent=refunds_in_turn(2, 9), user_model=Model("openai/u", base_url=server.url), trials=1)
        for _ in range(2):  # a fork can be forked
            server.requests.clear()
            run = fork(run, "refund", at=2, trials=1, agent=refunds_in_turn(2, 25), suite=suite)
            assert (len(server.requests), statuses(run)) == (asked, ["passed"])
            assert said(run) == ["Refund order A1 in full.", "Yes."]


def test_the_prefix_counts_toward_the_step_budget():
    suite = shop_suite()
    run = failed_run(suite, limits=Limits(max_steps=3))
    forked = fork(run, "refund", at=2, trials=1, agent=scripted(LOOK, refund()), suite=suite)
    assert forked.attempt("refund").trace.ending == "max_steps"


def test_given_calls_become_the_step():
    suite = shop_suite()
    calls = [call("issue_refund", order_id="A1", amount=20), 'issue_refund {"order_id": "A1", "amount": 5}']
    forked = fork(failed_run(suite), "refund", at=2, trials=2, agent=scripted(), call=calls, suite=suite)
    assert statuses(forked) == ["passed"] * 2
    assert [len(step.calls) for step in forked.attempt("refund", 1).trace.steps] == [1, 2, 0]


def test_the_present_policy_is_used_and_named():
    run = failed_run(shop_suite(policy="Old."))
    forked = fork(run, "refund", at=2, trials=1, agent=scripted(), suite=shop_suite(policy="New."))
    assert said(forked) == ["New.", "Refund order A1 in full."]
    assert any("policy differs" in note for note in summarize_fork(forked)["notes"])


def test_the_default_trial_is_the_first_that_failed():
    def agent(conversation, tools):
        tools.issue_refund(order_id="A1", amount=25 - conversation.trial)

    suite = shop_suite()
    forked = fork(evaluate(suite, agent=agent), "refund", at=1, trials=1, agent=agent, suite=suite)
    assert summarize_fork(forked)["fork"]["trial"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": 1}, "fixed greeting"),
        ({"at": 0}, "steps 2 to 4"),
        ({"at": 5}, "not in the trace"),
        ({"call": "refund {}"}, "unknown tool"),
        ({"call": "issue_refund {oops"}, "JSON is broken"),
        ({"call": 'issue_refund {"order_id": "A1"}'}, "invalid arguments"),
        ({"agent": None}, "give --agent or --model"),
        ({"settings": {"temperature": 1}}, "applies to a model"),
        ({"suite": shop_suite(refund_task(prompt="Other."))}, "changed its prompt"),
        ({"suite": shop_suite(refund_task(expect={"/log": []}), make_shop(replayable=False))}, "safe to replay"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(options, message, out):
    suite = shop_suite(greeting="Hello.")
    with pytest.raises(InputError, match=message):
        fork(failed_run(suite), "refund", **{"at": 2, "agent": scripted(), "suite": suite, "out": out, **options})
    assert not out.exists()


def test_a_prefix_that_does_not_replay_is_refused_before_any_model_call():
    shop, replies = make_shop(), iter(["as recorded"])
    shop.tool(name="receipt")(lambda state: next(replies, "since changed"))
    suite = shop_suite(shop=shop)
    run = failed_run(suite, ("receipt", {}))
    with MockServer(in_order(DONE)) as server, pytest.raises(InputError, match="at step 1, receipt"):
        fork(run, "refund", at=2, model=Model("openai/m", base_url=server.url), suite=suite)
    assert server.requests == []


def test_a_replay_that_diverges_only_later_errors_the_attempt():
    shop, calls = make_shop(), itertools.count()

    @shop.tool
    def drifting(state) -> bool:
        """Answer otherwise from the fourth call on."""
        return next(calls) < 3

    suite = shop_suite(shop=shop)
    forked = fork(failed_run(suite, ("drifting", {})), "refund", at=2, trials=1, agent=scripted(), suite=suite)
    assert (statuses(forked), summarize_fork(forked)["pass_rate"]["value"]) == (["errored"], None)


def test_headers_must_be_given_again_and_the_keys_variable_is_remembered(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "shop-key-1234567890")
    suite, headers = shop_suite(), {"X-Team": "team-1234567890"}
    with MockServer(in_order(DONE)) as server:
        model = Model("openai/m", base_url=server.url, api_key_env="SHOP_KEY", headers=headers)
        run = evaluate(suite, model=model, trials=1)
        with pytest.raises(InputError, match="--header 'x-team"):
            fork(run, "refund", at=1, suite=suite)
        fork(run, "refund", at=1, trials=1, suite=suite, settings={"headers": headers})
    assert server.headers[1]["Authorization"] == "Bearer shop-key-1234567890"


def imported(tmp_path, suite):
    function = {"name": "issue_refund", "arguments": json.dumps(refund(9)[1])}
    traj = [
        {"role": "user", "content": "Refund A1."},
        {"role": "assistant", "content": "Sure?"},
        {"role": "user", "content": "Yes."},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "c", "content": "ok"},
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "###STOP###"},
    ]
    task = {"actions": [{"name": "issue_refund", "kwargs": refund()[1]}]}
    path = tmp_path / "results.json"
    path.write_text(json.dumps([{"task_id": 0, "trial": 0, "reward": 0, "info": {"task": task}, "traj": traj}]))
    return import_traces(path, tmp_path / "imported.db", suite=suite)


def test_an_import_goes_on_with_the_user_of_the_same_task(tmp_path):
    suite = shop_suite(refund_task("0", user=lambda messages: "Yes." if len(messages) < 3 else None))
    run = imported(tmp_path, suite)
    assert statuses(fork(run, "0", at=1, trials=1, agent=refunds_in_turn(2, 25), suite=suite)) == ["passed"]
    with pytest.raises(InputError, match="give --model"):
        fork(run, "0", at=1, suite=suite)


def test_an_import_keeps_its_own_goal_and_never_gets_another_tasks_user(tmp_path):
    suite = shop_suite(refund_task("0", user="Other.", reference=[call("issue_refund", order_id="A2", amount=40)]))
    run = imported(tmp_path, suite)
    with pytest.raises(InputError, match="fork at step 2 or later"):
        fork(run, "0", at=1, agent=scripted(), suite=suite)
    forked = fork(run, "0", at=2, trials=1, agent=scripted(refund()), suite=suite)
    assert "ends with the turn of step 2" in summarize_fork(forked)["notes"][0]
    assert statuses(forked) == statuses(grade(forked, suite)) == ["passed"]


@pytest.mark.parametrize(("passes", "low", "high"), [(0, 0, 0.4345), (4, 0.3755, 0.9638), (5, 0.5655, 1)])
def test_the_interval_is_wilsons(passes, low, high):
    assert wilson_interval(passes, 5) == pytest.approx((low, high), abs=1e-4)


def test_the_command_reloads_the_agent_and_keeps_errored_attempts_out_of_the_rate(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    tracegrade("run", "suite.py", "--agent", "suite.py:agent", "--trials", 1, "--out", "a.db", cwd=tmp_path)
    printed = tracegrade("fork", "a.db", "half", "--at", 1, cwd=tmp_path).stdout
    assert "0/5 passed; 95% interval 0.0% to 43.4%" in printed
    with MockServer(in_order(Response(503), DONE)) as server:
        model = ("--model", "openai/m", "--base-url", server.url, "--max-retries", 0)
        edit = ("--call", 'issue_refund {"order_id": "A1", "amount": 12.5}')
        summary = json_from("fork", "a.db", "half", "--at", 1, *model, *edit, cwd=tmp_path, code=3)
    assert summary["attempts"] == {"planned": 5, "passed": 4, "failed": 0, "errored": 1, "unscored": 0, "missing": 0}
    assert (summary["pass_rate"]["value"], summary["fork"]["original"]["status"]) == (1, "failed")
