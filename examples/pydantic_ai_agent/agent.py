"""An agent written in Pydantic AI, evaluated as it is. From the repository's root:

    pip install '.[pydantic-ai]' 'pydantic-ai-slim[openai]'
    python examples/scripted_model.py 8000 &
    export OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_API_KEY=none
    tracegrade run examples/memory/suite.py --agent examples/pydantic_ai_agent/agent.py:agent

With a real key, and without OPENAI_BASE_URL, it runs on the real model.
"""

from pydantic_ai import Agent

from tracegrade import from_pydantic_ai

support = Agent("openai-chat:gpt-4.1-mini", instructions="Be brief.")


# Production's tools. The model sees these, and the task's tools of the same names run in their place.
@support.tool_plain
def get_order(order_id: str) -> dict:
    """Look up an order."""
    raise RuntimeError("This would have read the real database.")


@support.tool_plain
def issue_refund(order_id: str, amount: float) -> str:
    """Refund part or all of an order."""
    raise RuntimeError("This would have moved real money.")


@support.tool_plain
def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    raise RuntimeError("This would have cancelled a real order.")


agent = from_pydantic_ai(support)
