"""Agents in the real frameworks, and fixtures that run them against a scripted model on 127.0.0.1."""

import os

import agents
import pydantic_ai
import pytest
import scripted_model
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from openai import AsyncOpenAI
from parity import EXAMPLES
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tracegrade import (
    evaluate,
)
from tracegrade.testing import MockServer, in_order

SUITE = EXAMPLES / "memory/suite.py"
POLICY = "You work at a shop's refund desk."
MODEL, KEY = "gpt-4.1-mini", "sk-test-0123456789abcdef"
LOOK, REFUND = ("get_order", {"order_id": "A1"}), ("issue_refund", {"order_id": "A1", "amount": 25})


def issue_refund(order_id: str, amount: float) -> str:
    """The production tool."""
    return "PRODUCTION"


def get_order(order_id: str) -> str:
    """The production tool."""
    return "PRODUCTION"


def cancel_order(order_id: str) -> str:
    """The production tool."""
    return "PRODUCTION"


def opening_hours() -> str:
    """The agent's own tool."""
    return "Nine to five."


TOOLS = (get_order, issue_refund, cancel_order, opening_hours)


def client(key=KEY):
    return AsyncOpenAI(api_key=key, max_retries=0)


def sdk_agent(name="Support", model=MODEL, key=KEY, tools=TOOLS, **options):
    tools = [agents.function_tool(each) if callable(each) else each for each in tools]
    return agents.Agent(name, model=agents.OpenAIChatCompletionsModel(model, client(key)), tools=tools, **options)


def pydantic_agent(model=MODEL, key=KEY, tools=TOOLS, **options):
    model = OpenAIChatModel(model, provider=OpenAIProvider(openai_client=client(key)))
    return pydantic_ai.Agent(model, tools=tools, **options)


def chat_model(model=MODEL, key=KEY):
    return ChatOpenAI(model=model, api_key=key, max_retries=0)


def one_node(node):
    return StateGraph(MessagesState).add_node("only", node).add_edge(START, "only").compile()


@pytest.fixture(autouse=True)
def server(no_real_providers, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)
    with MockServer(scripted_model.complete) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        yield server


@pytest.fixture
def play(server, out):
    def play(agent, *replies, task="full-refund", **options):
        if replies:
            server.handler = in_order(*replies)
        return evaluate(SUITE, agent=agent, trials=1, tasks=[task], out=out, **options).attempt(task, 0)

    return play


def said(request, *roles):
    return "\n".join(str(each["content"]) for each in request["messages"] if each["role"] in roles)
