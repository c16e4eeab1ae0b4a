"""The same shop on real frameworks and clients. The task's context chooses one."""

import agents
import anthropic
import openai
import pydantic
import pydantic_ai
import store
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI


async def with_agents_sdk(messages, protocol, stream, on_server=False):
    kind = agents.OpenAIChatCompletionsModel if protocol == "chat" else agents.OpenAIResponsesModel
    model = kind("gpt-4.1", openai.AsyncOpenAI())
    billing = agents.Agent("billing", instructions="Refund.", model=model, tools=[agents.function_tool(store.refund)])
    tools = [agents.function_tool(store.look_up)]
    front = agents.Agent("front", instructions="Help.", model=model, tools=tools, handoffs=[billing])
    if not stream:
        return (await agents.Runner.run(front, messages, auto_previous_response_id=on_server)).final_output
    result = agents.Runner.run_streamed(front, messages, auto_previous_response_id=on_server)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def with_anthropic(messages, stream):
    client, functions = anthropic.AsyncAnthropic(), {"look_up": store.look_up, "refund": store.refund}
    fields = {"number": {"type": "string"}, "reason": {"type": "string"}}
    tools = [{"name": name, "input_schema": {"type": "object", "properties": fields}} for name in functions]
    while True:
        asked = {
            "model": "claude-sonnet-4-5",
            "max_tokens": 99,
            "system": "Help.",
            "messages": messages,
            "tools": tools,
        }
        if stream:
            async with client.messages.stream(**asked) as events:
                reply = await events.get_final_message()
        else:
            reply = await client.messages.create(**asked)
        results = []
        for use in (block for block in reply.content if block.type == "tool_use"):
            try:
                result = {"content": functions[use.name](**use.input)}
            except LookupError as error:
                result = {"content": str(error), "is_error": True}
            results.append({"type": "tool_result", "tool_use_id": use.id, **result})
        if not results:
            return reply.content[0].text
        messages = [*messages, {"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


class Answer(pydantic.BaseModel):
    text: str


async def with_pydantic_ai(messages):
    def look_up(number: str) -> str:
        try:
            return store.look_up(number)
        except LookupError as error:
            raise pydantic_ai.ModelRetry(str(error)) from None

    agent = pydantic_ai.Agent("openai-chat:gpt-4.1", tools=[look_up, store.refund], output_type=Answer)
    return (await agent.run(messages[-1]["content"])).output.text


async def with_langgraph(messages):
    @wrap_tool_call
    async def report_errors(request, handler):
        try:
            return await handler(request)
        except LookupError as error:
            return ToolMessage(f"Error: {error!r}\n Please fix your mistakes.", tool_call_id=request.tool_call["id"])

    graph = create_agent(ChatOpenAI(model="gpt-4.1"), [store.look_up, store.refund], middleware=[report_errors])
    return (await graph.ainvoke({"messages": messages}))["messages"][-1].content


async def turn(conversation):
    options = dict(conversation.context)
    return await globals()[f"with_{options.pop('kind')}"](conversation.messages, **options)
