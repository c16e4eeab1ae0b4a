import asyncio
import threading

import openai
import pytest
from shop import LOOK, make_shop, refund, refund_task, scripted

from tracegrade import ErrorReply, InfrastructureError, InputError, Limits, Price, Suite, evaluate, show, summarize
from tracegrade.testing import MockServer, Response


def run_once(out, agent, task=None, shop=None, **options):
    task = task or refund_task()
    run = evaluate(
        Suite("shop", shop or make_shop(), [task], policy="Be kind."), agent=agent, trials=1, out=out, **options
    )
    return show(run, task.id)


def test_every_way_to_call_a_tool_gives_its_value(out):
    results = []

    def agent(conversation, tools):
        results.extend(
            [tools["get_order"](order_id="A1"), tools.get_order("A1"), tools.call("get_order", order_id="A1")]
        )
        results.extend([tools.call("get_order", '{"order_id": "A1"}'), tools.get_order(order_id="A9"), tools["nope"]()])
        results.append([schema["function"]["name"] for schema in tools.schemas] == list(tools))
        return "Done."

    run_once(out, agent)
    assert [result["total"] for result in results[:4]] == [25] * 4
    assert results[4:] == ["Error: No such order", "Error: Tool 'nope' not found.", True]
    assert isinstance(results[4], ErrorReply)


def test_calls_awaited_together_are_one_step(out):
    async def agent(conversation, tools):
        first, second = await asyncio.gather(tools.get_order(order_id="A1"), tools.get_order(order_id="A2"))
        await tools.issue_refund(order_id="A1", amount=first["total"])
        return f"{second['total']}"

    shown = run_once(out, agent)
    assert (shown["status"], [len(step["calls"]) for step in shown["steps"]]) == ("passed", [2, 1, 0])
    assert shown["steps"][-1]["text"] == "40"


def test_turns_share_memory_and_attempts_share_nothing(out):
    seen = []

    def agent(conversation, tools):
        conversation.memory["turns"] = conversation.memory.get("turns", 0) + 1
        order = tools.get_order(order_id="A1")
        seen.append((conversation.memory["turns"], order["refunded"], [each["role"] for each in conversation.messages]))
        order["total"] = 0
        if conversation.messages[-1]["content"] == "Yes, go ahead.":
            tools.issue_refund(order_id="A1", amount=25)
        return "Sure?"

    suite = Suite("shop", make_shop(), [refund_task(replies=["Yes, go ahead."])], policy="Be kind.")
    run = evaluate(suite, agent=agent, trials=3, concurrency=1, out=out)
    second_turn = ["system", "user", "assistant", "tool", "assistant", "user"]
    assert seen == [(1, 0, ["system", "user"]), (2, 0, second_turn)] * 3
    assert [step["turn"] for step in show(run, "refund")["steps"]] == [1, 1, 2, 2, 2]
    assert [run.state_at("refund", 2, step)["orders"]["A1"]["refunded"] for step in (0, 3, 4, None)] == [0, 0, 25, 25]


def test_a_function_can_play_the_user(out):
    def user(messages):
        return "Refund A1." if not messages else "Thanks." if len(messages) == 2 else None

    shown = run_once(out, scripted(), refund_task(prompt=None, user=user))
    assert [message["text"] for message in shown["messages"]] == ["Be kind.", "Refund A1.", "Thanks."]


def raising(error):
    def agent(conversation, tools):
        tools.parallel([refund()])
        raise error

    return agent


@pytest.mark.parametrize("error", [ValueError("bug"), SystemExit(1), TimeoutError(), StopIteration()])
def test_an_exception_in_the_agents_code_fails_it_even_with_the_goal_reached(out, error):
    shown = run_once(out, raising(error))
    assert (shown["status"], shown["ending"], shown["state_passed"]) == ("failed", "agent_error", True)
    assert type(error).__name__ in shown["reason"]


@pytest.mark.parametrize("error", [InfrastructureError("down"), ConnectionResetError("down")])
def test_an_outage_in_the_agent_errors_the_attempt(out, error):
    assert run_once(out, raising(error))["status"] == "errored"


@pytest.mark.parametrize(("status", "expected"), [(503, "errored"), (429, "errored"), (400, "errored")])
def test_a_real_sdks_first_request_that_fails_errors_the_attempt(out, status, expected):
    with MockServer(lambda body: Response(status, {"error": {"message": "no"}})) as server:

        def agent(conversation, tools):
            client = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)
            return client.chat.completions.create(model="m", messages=conversation.messages)

        assert run_once(out, agent)["status"] == expected


def test_an_outage_in_a_tool_errors_the_attempt_whatever_the_agent_catches(out):
    shop = make_shop()

    @shop.tool
    def database(state):
        raise InfrastructureError("connection lost")

    def agent(conversation, tools):
        try:
            tools.database()
        except BaseException:
            return "All fine."

    shown = run_once(out, agent, shop=shop)
    assert (shown["status"], "connection lost" in shown["reason"]) == ("errored", True)


def test_a_reply_that_is_no_text_fails(out):
    assert "returned a dict" in run_once(out, lambda conversation, tools: {"text": "hi"})["reason"]


def test_a_looping_agent_fails_at_its_step_budget_and_is_not_run_again(out):
    starts = []

    def agent(conversation, tools):
        starts.append(1)
        while True:
            try:
                tools.parallel([LOOK])
            except Exception:
                continue

    for resume in (False, True):
        shown = run_once(out, agent, limits=Limits(max_steps=4), resume=resume)
    assert (shown["status"], shown["ending"], len(shown["steps"]), starts) == ("failed", "max_steps", 4, [1])


def test_a_budget_that_is_just_enough_passes(out):
    assert run_once(out, scripted(LOOK, refund()), limits=Limits(max_steps=3))["status"] == "passed"


def test_a_hanging_agent_fails_at_its_time_budget(out):
    release = threading.Event()
    shown = run_once(out, lambda conversation, tools: release.wait(), limits=Limits(max_seconds=0.2))
    release.set()
    assert (shown["status"], shown["ending"]) == ("failed", "max_seconds")


def test_blocked_tools_stall_no_other_attempt(out):
    """The barrier opens only when 60 tools block at once, more than any default thread pool holds."""
    shop, barrier = make_shop(), threading.Barrier(60)
    shop.tool(name="wait")(lambda state: barrier.wait(60) >= 0)
    suite = Suite("shop", shop, [refund_task()])
    summary = summarize(evaluate(suite, agent=scripted(("wait", {}), refund()), trials=60, concurrency=60, out=out))
    assert (summary["attempts"]["passed"], summary["tool_errors"]) == (60, 0)


def test_a_hung_tool_times_out_and_its_late_write_is_lost(out):
    shop, release, written = make_shop(), threading.Event(), threading.Event()

    @shop.tool
    def hang(state):
        release.wait(60)
        state["orders"]["A2"]["refunded"] = 1
        written.set()

    def agent(conversation, tools):
        reply = tools.hang()
        release.set()
        written.wait(60)
        tools.parallel([refund()])
        return reply

    shown = run_once(out, agent, shop=shop, limits=Limits(tool_timeout=1))
    assert (shown["status"], shown["steps"][0]["calls"][0]["error"]) == ("errored", "timeout")


def spending(**usage):
    def agent(conversation, tools):
        conversation.report_usage(1000, 100, cache_read_tokens=400, reasoning_tokens=30, **usage)
        return scripted(refund())(conversation, tools)

    return agent


def test_reported_usage_goes_into_disjoint_buckets_and_is_priced(out):
    usage = run_once(out, spending(), price=Price(2, 10, cache_read=1))["usage"]
    assert [usage[key] for key in ("input", "cache_read", "output", "reasoning", "tokens")] == [600, 400, 70, 30, 1100]
    assert usage["cost"] == pytest.approx((600 * 2 + 400 + 100 * 10) / 1e6)


def test_usage_that_is_not_reported_or_not_priced_is_unknown(tmp_path):
    assert run_once(tmp_path / "a.db", scripted(refund()))["usage"]["tokens"] is None
    assert run_once(tmp_path / "b.db", spending())["usage"]["cost"] is None


def test_an_attempt_over_its_money_budget_fails(out):
    shown = run_once(out, spending(cost=0.5), limits=Limits(max_cost=0.4))
    assert (shown["ending"], shown["usage"]["cost"]) == ("max_cost", 0.5)


def test_a_run_over_its_money_budget_stops_and_can_be_resumed(out):
    options = {"agent": spending(cost=1), "trials": 5, "concurrency": 1, "out": out}
    suite = Suite("shop", make_shop(), [refund_task()])
    stopped = summarize(evaluate(suite, max_run_cost=2, **options))
    assert (stopped["missing"], "budget of $2" in stopped["notes"][0]) == (3, True)
    finished = summarize(evaluate(suite, resume=True, **options))
    assert (finished["missing"], finished["notes"]) == (0, [])


def test_filters_choose_tasks_by_pattern_and_tag(out):
    tasks = [refund_task("a1", tags=["x"]), refund_task("a2"), refund_task("b1", tags=["x"])]
    run = evaluate(Suite("shop", make_shop(), tasks), agent=scripted(), tasks=["a*"], tags=["x"], out=out)
    assert (run.task_ids, summarize(run)["trials"]) == (["a1"], 3)


def test_evaluate_works_inside_a_running_loop(out):
    async def notebook():
        return run_once(out, scripted(refund()))

    assert asyncio.run(notebook())["status"] == "passed"


def test_an_agent_with_the_wrong_signature_is_bad_input(out):
    with pytest.raises(InputError, match="conversation, tools"):
        run_once(out, lambda prompt: "hi")


def test_changes_to_the_messages_do_not_reach_later_turns(out):
    seen = []

    def agent(conversation, tools):
        seen.append([each["content"] for each in conversation.messages])
        if len(seen) == 2:
            conversation.messages[0]["content"] = "Be rude."
        conversation.messages.append({"role": "user", "content": "Mine."})
        return "Hm."

    run_once(out, agent, refund_task(replies=["Well?", "So?", "Bye."]))
    assert [each[:1] + each[2:] for each in seen[2:]] == [
        ["Be kind.", "Hm.", "Well?", "Hm.", "So?"],
        ["Be kind.", "Hm.", "Well?", "Hm.", "So?", "Hm.", "Bye."],
    ]
