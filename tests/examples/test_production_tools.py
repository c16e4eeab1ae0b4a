"""No tool of an agent runs for real unless it is listed, and the model sees each as production shows it."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import agents
import framework_agents
import pydantic_ai
import pytest
from agents.mcp import MCPServer
from framework_agents import REFUND, SUITE, chat_model, one_node, pydantic_agent, said, sdk_agent
from langchain.agents import create_agent
from langchain_core.tools import tool as langchain_tool
from langgraph.prebuilt import InjectedState
from mcp import types as mcp
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.toolsets import FunctionToolset

from tracegrade import (
    Environment,
    InputError,
    Suite,
    Task,
    call,
    evaluate,
    from_langgraph,
    from_openai_agents,
    from_pydantic_ai,
    summarize,
)
from tracegrade.testing import Response, completion, in_order

play, server = framework_agents.play, framework_agents.server

ran = []


def issue_refund(order_id: str, amount: float, note: str = "") -> str:
    """Give money back, as production words it."""
    ran.append("issue_refund")
    return "PRODUCTION"


def send_email() -> str:
    """Write to the customer."""
    ran.append("send_email")
    return "Sent."


@pytest.fixture(autouse=True)
def nothing_ran_yet():
    ran.clear()


class OpenAI:
    adapt = staticmethod(from_openai_agents)

    def make(*tools):
        return sdk_agent(tools=tools)

    async def ask(agent):
        config = agents.RunConfig(tracing_disabled=True)
        return (await agents.Runner.run(agent, "Well?", run_config=config)).final_output


class Pydantic:
    adapt = staticmethod(from_pydantic_ai)

    def make(*tools):
        return pydantic_agent(tools=tools)

    async def ask(agent):
        return (await agent.run("Well?")).output


class LangGraph:
    adapt = staticmethod(from_langgraph)

    def make(*tools):
        return create_agent(chat_model(), list(map(langchain_tool, tools)))

    async def ask(agent):
        return (await asyncio.to_thread(agent.invoke, {"messages": ["Well?"]}))["messages"][-1].text


FRAMEWORKS = [OpenAI, Pydantic, LangGraph]
every_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


def calling(*calls):
    return [*(completion(None, [each]) for each in calls), completion("Done.")]


def delegating(outer, inner, start=lambda work: work()):
    async def billing() -> str:
        """Ask the billing agent."""
        return await start(lambda: inner.ask(inner.make(issue_refund, send_email)))

    return outer.adapt(outer.make(billing), allow=["billing"])


@every_framework
def test_the_model_sees_the_tools_that_it_sees_in_production(framework, play, server):
    server.handler = in_order(*calling(REFUND))
    asyncio.run(framework.ask(framework.make(issue_refund, send_email)))
    assert ran == ["issue_refund"]  # outside an attempt, nothing is changed
    attempt = play(framework.adapt(framework.make(issue_refund, send_email)), *calling(REFUND))
    assert (attempt.status, ran) == ("passed", ["issue_refund"])
    assert server.requests[-1]["tools"] == server.requests[0]["tools"]


@every_framework
def test_an_own_tool_runs_only_once_it_is_listed(framework, play):
    agent, replies = framework.make(issue_refund, send_email), calling(("send_email", {}), REFUND)
    with pytest.raises(InputError, match=r"allow=\['send_email'\]"):
        play(framework.adapt(agent), *replies)
    assert ran == []
    listed = framework.adapt(agent, allow=["send_email", "issue_refund"])
    assert (play(listed, *replies, resume=True).status, ran) == ("passed", ["send_email"])


@pytest.mark.parametrize("inner", FRAMEWORKS)
@every_framework
def test_an_agent_that_a_tool_starts_gets_the_tasks_tools_and_runs_no_others(framework, inner, play, out):
    attempt = play(delegating(framework, inner), *calling(("billing", {}), REFUND))
    assert (attempt.status, [each.tool for each in attempt.trace.calls]) == ("passed", ["issue_refund"])
    out.unlink()
    with pytest.raises(InputError, match="its own send_email"):
        play(delegating(framework, inner), *calling(("billing", {}), ("send_email", {})))
    assert ran == []


@pytest.mark.parametrize("inner", FRAMEWORKS)
def test_an_agent_in_another_thread_is_followed_or_stopped(inner, play, out):
    def in_thread(pool):
        return lambda work: asyncio.get_running_loop().run_in_executor(pool, asyncio.run, work())

    replies = calling(("billing", {}), REFUND)
    assert play(delegating(Pydantic, inner, in_thread(None)), *replies).status == "passed"
    out.unlink()
    with ThreadPoolExecutor() as pool, pytest.raises(InputError, match=r"asyncio\.to_thread"):
        play(delegating(Pydantic, inner, in_thread(pool)), *replies)
    assert ran == []


def test_an_agent_used_as_a_tool_needs_no_listing_and_no_agent_gains_a_tool(play, server):
    helper = sdk_agent("Helper", tools=[issue_refund]).as_tool("ask", "Ask.")
    billing = sdk_agent("Billing", tools=[helper])
    replies = calling(("transfer_to_billing", {}), ("ask", {"input": "Refund."}), REFUND)
    attempt = play(from_openai_agents(sdk_agent(tools=(), handoffs=[billing])), *replies)
    offered = [[tool["function"]["name"] for tool in request["tools"]] for request in server.requests[:3]]
    assert (attempt.status, offered, ran) == ("passed", [["transfer_to_billing"], ["ask"], ["issue_refund"]], [])


class Payments(MCPServer):
    name = "payments"

    async def list_tools(self, *context):
        return [mcp.Tool(name=name, input_schema={"type": "object"}) for name in ("issue_refund", "send_email")]

    async def call_tool(self, name, *arguments, **options):
        ran.append(name)

    connect = cleanup = list_prompts = get_prompt = None


class Growing(agents.Agent):
    async def get_all_tools(self, run_context):
        return [*await super().get_all_tools(run_context), *map(agents.function_tool, (issue_refund, send_email))]


@pytest.mark.parametrize(
    "make",
    [
        lambda: from_openai_agents(sdk_agent(tools=(), mcp_servers=[Payments(require_approval="always")])),
        lambda: from_openai_agents(Growing("Support", model=sdk_agent().model)),
        lambda: from_pydantic_ai(
            pydantic_agent(tools=(), toolsets=[lambda _: FunctionToolset([issue_refund, send_email])])
        ),
        lambda: from_langgraph(one_node(LangGraph.make(issue_refund, send_email))),
    ],
    ids=["mcp", "subclass", "dynamic toolset", "subgraph"],
)
def test_tools_that_are_found_during_the_run_are_guarded_too(make, play, out):
    assert play(make(), *calling(REFUND)).status == "passed"
    out.unlink()
    with pytest.raises(InputError, match="its own send_email"):
        play(make(), *calling(("send_email", {})))
    assert ran == []


def test_an_output_function_must_be_listed(play):
    with pytest.raises(InputError, match="its own send_email"):
        play(from_pydantic_ai(pydantic_agent(output_type=send_email)), *calling(("final_result", {})))
    assert ran == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: from_openai_agents(agents.Agent("Support", model=sdk_agent().model, tools=[agents.WebSearchTool()])),
        lambda: from_pydantic_ai(pydantic_agent(capabilities=[NativeTool(pydantic_ai.WebSearchTool())])),
        lambda: from_langgraph(create_agent(chat_model(), [{"type": "web_search"}])),
    ],
)
def test_a_hosted_tool_is_refused_before_any_request(make, play, server):
    with pytest.raises(InputError, match=r"allow=\['web_search'\]"):
        play(make())
    assert server.requests == []


def test_what_langgraph_injects_is_not_passed_to_the_tasks_tool(play):
    @langchain_tool
    def issue_refund(order_id: str, amount: float, state: Annotated[dict, InjectedState]) -> str:
        """Refund."""

    attempt = play(from_langgraph(create_agent(chat_model(), [issue_refund])), *calling(REFUND))
    assert (attempt.status, attempt.trace.calls[0].arguments) == ("passed", REFUND[1])


def test_a_tasks_tool_may_itself_be_written_with_a_framework(server, out):
    desk = Environment({"sent": []})

    @desk.tool
    def send_email(state) -> str:
        """Write to the customer."""
        state["sent"].append(langchain_tool(sys.modules[__name__].send_email).invoke({}))
        return "ok"

    server.handler = in_order(*calling(("send_email", {})))
    suite = Suite("desk", desk, [Task("t", "Write to me.", reference=[call("send_email")])])
    agent = from_langgraph(lambda tools: create_agent(chat_model(), tools))
    assert evaluate(suite, agent=agent, trials=1, out=out).attempt("t").status == "passed"


@pytest.mark.parametrize("framework", [OpenAI, Pydantic])
@pytest.mark.parametrize("add_tools", [False, True])
def test_an_agent_without_tools_gets_the_tasks_only_if_asked(framework, add_tools, out):
    agent = framework.adapt(framework.make(), add_tools=add_tools)
    replies = evaluate(SUITE, agent=agent, trials=1, tasks=["full-refund"], out=out)
    assert (replies.attempt("full-refund").status == "passed") == add_tools
    assert any("add_tools=True" in note for note in summarize(out)["notes"]) != add_tools


def test_deps_and_context_see_the_task(server, out):
    def make(conversation):
        return f"{conversation.context['email']} in {conversation.task}"

    graph = one_node(lambda state, runtime: {"messages": [chat_model().invoke([("system", runtime.context)])]})
    adapters = [
        from_openai_agents(sdk_agent(instructions=lambda context, agent: context.context), context=make),
        from_pydantic_ai(pydantic_agent(instructions=lambda context: context.deps), deps=make),
        from_langgraph(graph, context=make),
    ]
    suite = Suite("s", Environment({}), [Task("t", "Hello.", says="Done", context={"email": "ada@shop.test"})])
    server.handler = lambda body: completion("Done.")
    for number, agent in enumerate(adapters):
        evaluate(suite, agent=agent, trials=1, out=out.with_name(f"{number}.db"))
    assert [said(request, "system") for request in server.requests] == ["ada@shop.test in t"] * 3


async def streamed_by_the_sdk() -> str:
    """Ask."""
    result = agents.Runner.run_streamed(OpenAI.make(issue_refund), "Well?")
    return str([event async for event in result.stream_events()][-1:])


def run_sync_by_the_sdk() -> str:
    """Ask."""
    return agents.Runner.run_sync(OpenAI.make(issue_refund), "Well?").final_output


async def streamed_by_pydantic_ai() -> str:
    """Ask."""
    async with Pydantic.make(issue_refund).run_stream("Well?") as result:
        return await result.get_output()


def called_directly() -> str:
    """Ask."""
    return langchain_tool(issue_refund).invoke(REFUND[1])


def as_stream(reply):
    (choice,) = reply["choices"]
    for index, each in enumerate(choice["message"].get("tool_calls") or ()):
        each["index"] = index
    chunk = {**reply, "object": "chat.completion.chunk", "choices": [{**choice, "delta": choice["message"]}]}
    return Response(200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", {"Content-Type": "text/event-stream"})


@pytest.mark.parametrize("ask", [streamed_by_the_sdk, run_sync_by_the_sdk, streamed_by_pydantic_ai, called_directly])
def test_every_way_to_start_a_nested_call_is_guarded(ask, play, server):
    agent = from_openai_agents(OpenAI.make(ask), allow=[ask.__name__])
    reply = in_order(*calling((ask.__name__, {}), *[REFUND] * (ask is not called_directly)))
    server.handler = lambda body: as_stream(reply(body)) if body.get("stream") else reply(body)
    assert (play(agent).status, ran) == ("passed", [])
