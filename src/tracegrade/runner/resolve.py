"""Who plays in a run, from the arguments that name them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from ..agents.base import Agent
from ..agents.function import FunctionAgent
from ..agents.recorder import Limits
from ..agents.tool_loop import ToolLoop
from ..errors import InputError
from ..models.base import Model, Price
from ..models.connect import connect
from ..suite.suite import Suite
from ..suite.task import SimulatedUser, Task
from ..users.tools import agent_tools
from .attempt import RunContext

AgentSpec = Callable[..., Any] | str | Agent


def make_context(
    suite: Suite,
    tasks: Sequence[Task],
    *,
    model: Model | str | None,
    agent: AgentSpec | None,
    user_model: Model | str | None,
    limits: Limits | None,
    price: Price | None,
) -> RunContext:
    model, user_model = (Model(each) if isinstance(each, str) else each for each in (model, user_model))
    agent_session: Agent
    if suite.environment.is_app:
        from ..app.agent import app_agent

        agent_session = app_agent(suite, model, agent, price)
    elif model is not None and agent is None:
        model = dataclasses.replace(model, price=price or model.price)
        agent_session = ToolLoop(model.name, connect(model))
    elif agent is not None and model is None:
        agent_session = (
            agent if isinstance(agent, Agent) else FunctionAgent(agent, price, agent_tools(suite.environment.tools))
        )
    else:
        raise InputError("give either --model, as in openai/gpt-4.1, or --agent, as in agent.py:agent")
    if price and agent_session is agent and getattr(agent, "price", None) != price:
        raise InputError(f"give the price to {type(agent).__name__} itself")
    simulated = next((task for task in tasks if isinstance(task.user, SimulatedUser)), None)
    if simulated and user_model is None:
        if model is None:
            raise InputError(f"task {simulated.id!r} has a simulated user: name a model to play it with --user-model")
        # The same model on the same server, without the settings that are under test.
        user_model = dataclasses.replace(
            model, temperature=None, max_tokens=None, reasoning_effort=None, parallel_calls=None, extra_body={}
        )
    return RunContext(
        suite, agent_session, connect(user_model) if simulated and user_model else None, limits or Limits()
    )


def check_priced(context: RunContext, max_run_cost: float | None) -> None:
    if max_run_cost and context.judge and not context.judge.client.priced:
        raise InputError("no price is known for the judge, so --max-run-cost cannot be held: give --judge-price")
    is_unpriced = isinstance(context.agent, ToolLoop) and not context.agent.client.priced
    if is_unpriced and (max_run_cost or context.limits.max_cost):
        raise InputError(f"no price is known for {context.agent.label}, so a money budget cannot be held: give --price")
