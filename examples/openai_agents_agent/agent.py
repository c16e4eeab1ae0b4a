"""An agent written in the OpenAI Agents SDK, evaluated as it is. From the repository's root:

    pip install '.[openai-agents]'
    python examples/scripted_model.py 8000 &
    export OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_API_KEY=none
    tracegrade run examples/memory/suite.py --agent examples/openai_agents_agent/agent.py:agent

With a real key, and without OPENAI_BASE_URL, it runs on the real model.
"""

from agents import Agent, OpenAIChatCompletionsModel, function_tool
from openai import AsyncOpenAI

from tracegrade import from_openai_agents


# Production's tools. The model sees these, and the task's tools of the same names run in their place.
@function_tool
def get_order(order_id: str) -> dict:
    """Look up an order."""
    raise RuntimeError("This would have read the real database.")


@function_tool
def issue_refund(order_id: str, amount: float) -> str:
    """Refund part or all of an order."""
    raise RuntimeError("This would have moved real money.")


@function_tool
def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    raise RuntimeError("This would have cancelled a real order.")


model = OpenAIChatCompletionsModel("gpt-4.1-mini", AsyncOpenAI())
support = Agent(name="Support", instructions="Be brief.", model=model, tools=[get_order, issue_refund, cancel_order])

agent = from_openai_agents(support)
