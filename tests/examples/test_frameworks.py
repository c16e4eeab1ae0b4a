"""Agents in the real frameworks, against a scripted model on 127.0.0.1."""

import asyncio
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import agents
import framework_agents
import pydantic_ai
import pytest
from command import json_from
from framework_agents import (
    KEY,
    LOOK,
    MODEL,
    POLICY,
    REFUND,
    SUITE,
    TOOLS,
    chat_model,
    one_node,
    opening_hours,
    pydantic_agent,
    said,
    sdk_agent,
)
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRetryMiddleware
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from parity import EXAMPLES, assert_same_grades

from tracegrade import (
    InputError,
    Limits,
    evaluate,
    fork,
    from_langgraph,
    from_openai_agents,
    from_pydantic_ai,
    summarize_fork,
)
from tracegrade.testing import HANG_UP, Response, completion

play, server = framework_agents.play, framework_agents.server

EXAMPLE_AGENTS = [
    f"{EXAMPLES}/openai_agents_agent/agent.py:agent",
    f"{EXAMPLES}/pydantic_ai_agent/agent.py:agent",
    f"{EXAMPLES}/langgraph_agent/agent.py:agent",
    f"{EXAMPLES}/langgraph_agent/agent.py:by_hand",
]


def in_openai_agents(instructions="Be brief.", **model):
    return from_openai_agents(sdk_agent(instructions=instructions, **model), allow=["opening_hours"])


def in_pydantic_ai(instructions="Be brief.", **model):
    return from_pydantic_ai(pydantic_agent(system_prompt=instructions, **model), allow=["opening_hours"])


def in_langgraph(instructions="Be brief.", model=MODEL, key=KEY, **options):
    own = [langchain_tool(each) for each in TOOLS]
    graph = create_agent(chat_model(model, key), own, system_prompt=instructions, **options)
    return from_langgraph(graph, allow=["opening_hours"])


every_framework = pytest.mark.parametrize("make", [in_openai_agents, in_pydantic_ai, in_langgraph])


def fresh(agent, folder):
    """A file is imported once, and an example's client keeps the address of the first test's server."""
    path, _, name = agent.rpartition(":")
    copy = folder / f"{Path(path).parent.name}/agent.py"
    copy.parent.mkdir()
    return f"{shutil.copy(path, copy)}:{name}"


def calls_by_step(attempt):
    return [[call.tool for call in step.calls] for step in attempt.trace.steps]


@pytest.mark.parametrize("agent", EXAMPLE_AGENTS, ids=lambda agent: agent.removeprefix(f"{EXAMPLES}/"))
def test_each_example_gets_the_same_grades(agent, server, out):
    run = evaluate(SUITE, agent=fresh(agent, out.parent), trials=1, out=out)
    assert_same_grades(out)
    assert len(server.requests) == sum(len(each.trace.steps) for each in run.attempts())
    for request in server.requests:
        instructions = said(request, "system", "developer")
        assert (instructions.count(POLICY), instructions.count("Be brief.")) == (1, 1)


@pytest.mark.heavy
def test_another_process_resumes_the_same_agents(out, tmp_path):
    runs = {fresh(agent, tmp_path): str(tmp_path / f"{number}.db") for number, agent in enumerate(EXAMPLE_AGENTS[:3])}
    for agent, path in runs.items():
        evaluate(SUITE, agent=agent, trials=1, tasks=["no-tool"], out=path)
    code = f"""
import tracegrade
for agent, path in {runs}.items():
    run = tracegrade.evaluate({str(SUITE)!r}, agent=agent, trials=1, tasks=["no-tool"], out=path, resume=True)
    print(tracegrade.summarize(run)["agent"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    frameworks = ["OpenAI Agents SDK", "Pydantic AI", "LangGraph"]
    assert done.stdout.splitlines() == [f"agent.py:agent ({each}, {MODEL})" for each in frameworks], done.stderr


def test_the_command_fails_an_attempt_at_its_step_budget_without_a_traceback(tmp_path):
    options = ["--agent", EXAMPLE_AGENTS[3], "--trials", 1, "--max-steps", 2]
    assert json_from("run", SUITE, *options, cwd=tmp_path)["attempts"]["failed"] == 7


@every_framework
def test_a_reply_is_one_step_with_its_text_and_the_tasks_tools_replace_the_agents(make, play, server):
    replies = [completion("One moment.", [LOOK, ("opening_hours", {}), REFUND]), completion("Done.")]
    attempt = play(make(), *replies)
    assert attempt.status == "passed"
    assert calls_by_step(attempt) == [["get_order", "issue_refund"], []]
    assert [step.text for step in attempt.trace.steps] == ["One moment.", "Done."]
    assert all(call.id.startswith("call_") for call in attempt.trace.calls)
    results = said(server.requests[1], "tool")
    assert "Nine to five." in results and "PRODUCTION" not in results
    offered = sorted(tool["function"]["name"] for tool in server.requests[0]["tools"])
    assert offered == ["cancel_order", "get_order", "issue_refund", "opening_hours"]


@every_framework
def test_later_turns_keep_what_only_the_framework_saw(make, play, server):
    replies = [completion(None, [("opening_hours", {})]), completion("Shall I?"), completion("Done.")]
    attempt = play(make(), *replies, task="confirm-first")
    assert calls_by_step(attempt) == [[], [], []]
    roles = [each["role"] for each in server.requests[-1]["messages"] if each["role"] != "system"]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]


@every_framework
@pytest.mark.parametrize(("task", "at"), [("two-orders", 2), ("confirm-first", 3), ("confirm-first", 4)])
@pytest.mark.sampled
def test_a_fork_sends_what_the_original_sent(make, task, at, play, server, out, tmp_path):
    play(make(), task=task)
    original = server.requests[at - 1]
    server.requests.clear()
    forked = fork(out, task, at=at, trials=1, agent=make(), out=tmp_path / "fork.db")
    assert summarize_fork(forked)["pass_rate"]["value"] == 1

    def gist(request):
        return [(each["role"], each.get("content"), each.get("tool_calls")) for each in request["messages"]]

    assert gist(server.requests[0]) == gist(original)


@every_framework
def test_cached_and_reasoning_tokens_are_counted_and_priced(make, play):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    usage |= {"prompt_tokens_details": {"cached_tokens": 600}, "completion_tokens_details": {"reasoning_tokens": 30}}
    spent = play(make(), {**completion("Yes.", usage=usage), "model": MODEL}).trace.usage
    assert (spent.input, spent.cache_read, spent.output, spent.reasoning) == (400, 600, 70, 30)
    assert spent.cost == pytest.approx((400 * 0.4 + 600 * 0.1 + 100 * 1.6) / 1e6)


@every_framework
def test_one_reply_without_usage_makes_the_spend_unknown(make, play):
    replies = [{**each, "model": MODEL} for each in (completion(None, [LOOK], usage=None), completion("Done."))]
    spent = play(make(), *replies).trace.usage
    assert (spent.tokens, spent.cost) == (None, None)


@every_framework
def test_schema_violations_are_neither_coerced_nor_limited(make, play, server):
    wrong = [{"order_id": "A1", "amount": "25"}, {"order_id": "A1"}, {**REFUND[1], "config": 1, "self": 2}]
    attempt = play(make(), *(completion(None, [("issue_refund", each)]) for each in wrong), completion("Sorry."))
    assert [(call.arguments, call.error) for call in attempt.trace.calls] == [(w, "invalid_arguments") for w in wrong]
    assert said(server.requests[-1], "tool") == "\n".join(call.result for call in attempt.trace.calls)


@every_framework
@pytest.mark.parametrize("bad", [("wire_money", {"to": "me"}), ("issue_refund", '{"order_id": "A1", "amo')])
def test_a_call_that_the_framework_turns_away_is_recorded_once(make, bad, play):
    attempt = play(make(), completion(None, [bad]), completion("Sorry."))
    (call,) = attempt.trace.calls
    assert (call.tool, call.raw_arguments or call.arguments) == bad
    assert attempt.status == "failed"
    assert attempt.grade.steps[0].calls[0].verdict == ("wrong_tool" if bad[0] == "wire_money" else "wrong_arguments")


@every_framework
@pytest.mark.parametrize(("call", "steps"), [(LOOK, 52), (("opening_hours", {}), 3)])
@pytest.mark.sampled
def test_only_the_step_budget_ends_a_loop(make, call, steps, play, server, caplog):
    server.handler = lambda body: completion(None, [call])
    attempt = play(make(), limits=Limits(max_steps=steps))
    assert (attempt.status, attempt.trace.ending, len(attempt.trace.steps)) == ("failed", "max_steps", steps)
    assert not caplog.records


@every_framework
@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Response(503, {"error": {"message": "down"}}), "errored"),
        (Response(429, {"error": {"message": "slow down"}}), "errored"),
        (HANG_UP, "errored"),
        (Response(200, {"error": {"message": "upstream is down", "code": 502}}), "errored"),
        (Response(200, "<html>Gateway</html>", {"Content-Type": "text/html"}), "errored"),
        (Response(400, {"error": {"message": "context too long"}}), "failed"),
    ],
)
@pytest.mark.sampled
def test_an_outage_is_errored_and_a_bad_request_failed(make, reply, status, play):
    attempt = play(make(), completion(None, [LOOK]), reply)
    assert attempt.status == status, attempt.trace.error


@every_framework
def test_a_wrong_key_stops_the_run_and_is_not_shown(make, play):
    with pytest.raises(InputError, match="refused its key") as raised:
        play(make(), Response(401, {"error": {"message": f"Incorrect key {KEY}"}}))
    assert KEY not in str(raised.value)


def test_a_missing_key_stops_the_run(play, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(InputError, match="no key"):
        play(from_openai_agents(agents.Agent("Support", model=MODEL)))


@every_framework
def test_resuming_refuses_another_model_or_instructions_but_not_another_key(make, play):
    play(make())
    assert play(make(key="sk-another-0123456789"), resume=True).status == "passed"
    with pytest.raises(InputError, match=r"gpt-4\.1-nano"):
        play(make(model="gpt-4.1-nano"), resume=True)
    with pytest.raises(InputError, match="the agent code changed"):
        play(make("Be chatty."), resume=True)


@every_framework
def test_one_agent_serves_two_runs(make, play, out):
    agent = make()
    assert play(agent).status == "passed"
    assert play(agent, resume=True).status == "passed"
    out.unlink()
    attempt = play(agent)
    assert attempt.status == "passed", attempt.trace.error


def test_resuming_sees_a_constant_that_a_nodes_helper_reads(play, tmp_path):
    source = (EXAMPLES / "langgraph_agent/agent.py").read_text().replace('("system", "Be brief.")', "prompt()")
    path = tmp_path / "agent.py"
    path.write_text(f"{source}\nPROMPT = 'Be brief.'\ndef prompt(): return 'system', PROMPT\n")
    play(f"{path}:by_hand")
    path.write_text(path.read_text().replace("PROMPT = 'Be brief.'", "PROMPT = 'Be chatty.'"))
    with pytest.raises(InputError, match="the agent code changed"):
        play(f"{path}:by_hand", resume=True)


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff])
def test_an_agent_that_is_handed_off_to_gets_the_tools_and_keeps_the_conversation(wrap, play, server):
    billing = sdk_agent("Billing", instructions="You are billing.", model_settings=agents.ModelSettings(top_p=0.5))
    triage = sdk_agent("Triage", tools=(), handoffs=[wrap(billing)])
    billing.handoffs.append(triage)
    replies = [completion(None, [("transfer_to_billing", {})]), completion(None, [REFUND]), completion("Done.")]
    attempt = play(from_openai_agents(triage), *replies, task="confirm-first")
    assert calls_by_step(attempt) == [[], ["issue_refund"], [], []]
    last = server.requests[-1]
    assert (said(last, "system"), last["top_p"]) == (f"You are billing.\n\n{POLICY}", 0.5)
    assert "PRODUCTION" not in said(last, "tool")
    assert (triage.tools, billing.instructions) == ([], "You are billing.")


def test_an_agent_used_as_a_tool_is_counted(play):
    manager = from_openai_agents(sdk_agent(tools=[sdk_agent("Helper").as_tool("ask", "Ask.")]))
    spent = play(manager, completion(None, [("ask", {"input": "Well?"})]), completion("Yes.")).trace.usage
    assert (spent.tokens, spent.cost) == (330, None)


def test_the_run_config_applies(play):
    config = agents.RunConfig(tool_not_found_behavior="return_error_to_model")
    replies = [completion(None, [("wire_money", {})]), completion(None, [REFUND]), completion("Done.")]
    attempt = play(from_openai_agents(sdk_agent(), run_config=config), *replies)
    assert (attempt.status, calls_by_step(attempt)) == ("passed", [["wire_money"], ["issue_refund"], []])


@pytest.mark.parametrize(("asked", "is_own"), [(False, True), (True, True), (False, False), (True, False)])
def test_the_sdk_traces_only_when_asked(asked, is_own, play, monkeypatch):
    seen = []

    class Kept(agents.TracingProcessor):
        on_trace_start = on_trace_end = on_span_start = on_span_end = seen.append
        shutdown = force_flush = lambda *details: None

    async def consult() -> str:
        return (await agents.Runner.run(sdk_agent("Inner"), "Well?")).final_output

    agents.set_trace_processors([Kept()])  # in place of the exporter
    if asked:
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "0")
    play(
        from_openai_agents(sdk_agent(tools=[consult]), allow=["consult"])
        if is_own
        else from_pydantic_ai(pydantic_ai.Agent("openai-chat:m", tools=[consult]), allow=["consult"]),
        completion(None, [("consult", {})]),
        completion("Yes."),
    )
    assert bool(seen) == asked


def test_pydantic_ai_gets_its_deps_and_answers_in_json(play, server):
    @dataclass
    class Answer:
        refunded: float

    agent = pydantic_agent(output_type=Answer, instructions=lambda ctx: f"The customer is {ctx.deps}.")
    replies = [completion(None, [REFUND]), completion(None, [("final_result", {"refunded": 25})])]
    attempt = play(from_pydantic_ai(agent, deps=lambda: "Ada"), *replies)
    assert calls_by_step(attempt) == [["issue_refund"], []]
    assert json.loads(attempt.trace.steps[-1].text) == {"refunded": 25}
    assert "The customer is Ada." in said(server.requests[0], "system")


def test_a_graph_with_a_shared_checkpointer_repeats_and_mixes_nothing(out):
    evaluate(SUITE, agent=in_langgraph(checkpointer=InMemorySaver()), trials=2, out=out)
    assert_same_grades(out)


def test_an_outage_that_middleware_swallows_is_errored(play):
    agent = in_langgraph(middleware=[ModelRetryMiddleware(max_retries=0)])
    assert play(agent, Response(503, {"error": {"message": "down"}})).status == "errored"


def test_an_interrupt_stops_the_run(play):
    agent = in_langgraph(middleware=[HumanInTheLoopMiddleware({"issue_refund": True})], checkpointer=InMemorySaver())
    with pytest.raises(InputError, match="paused"):
        play(agent)


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_made_one_after_another_are_still_one_step(is_async, play):
    model = chat_model()

    def build(tools):
        by_name = {tool.name: tool for tool in tools}

        def in_a_thread(state):
            results = [by_name[call["name"]].invoke(call) for call in model.invoke(state["messages"]).tool_calls]
            return {"messages": [model.invoke([*state["messages"], *results])]}

        async def blocking_the_loop(state):
            for call in model.invoke(state["messages"]).tool_calls:
                await by_name[call["name"]].ainvoke(call)
                await asyncio.sleep(0.01)
            return {"messages": [model.invoke(state["messages"])]}

        return one_node(blocking_the_loop if is_async else in_a_thread)

    attempt = play(from_langgraph(build), completion(None, [LOOK, REFUND]), completion("Done."))
    assert (attempt.status, calls_by_step(attempt)) == ("passed", [["get_order", "issue_refund"], []])


def test_attempts_may_share_a_graph_that_holds_the_tasks_tools(out):
    graphs = []

    def build(tools):
        graphs.append(create_agent(chat_model(), tools))
        return graphs[0]

    evaluate(SUITE, agent=from_langgraph(build), trials=1, out=out)
    assert_same_grades(out)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: from_openai_agents("Support"), "takes an agents.Agent"),
        (lambda: from_pydantic_ai(sdk_agent()), "takes a pydantic_ai.Agent"),
        (lambda: from_pydantic_ai(pydantic_agent(), deps="Ada"), "deps must be a function"),
        (lambda: from_pydantic_ai(pydantic_agent(), allow=[opening_hours]), "names of tools"),
        (lambda: from_pydantic_ai(pydantic_ai.Agent()), "cannot run this agent"),
        (lambda: from_langgraph("graph"), "takes a compiled graph"),
        (lambda: from_langgraph(lambda tools: StateGraph(MessagesState)), "must return a compiled graph"),
        (lambda: from_langgraph(lambda: None), "could not be built"),
        (lambda: sdk_agent(), "from_openai_agents"),
    ],
)
def test_bad_input_is_named(make, message, play):
    with pytest.raises(InputError, match=message):
        play(make())


def test_a_missing_framework_names_its_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "tracegrade.agents.frameworks.pydantic_ai", raising=False)
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    with pytest.raises(InputError, match=r"pip install '\.\[pydantic-ai\]'"):
        from_pydantic_ai(None)
