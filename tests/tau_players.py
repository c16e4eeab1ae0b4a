"""Scripted players for tau2's suites, and a way to make calls without one."""

import asyncio
import hashlib
import json

from tracegrade import Model, evaluate
from tracegrade.environments.execution import execute
from tracegrade.testing import MockServer, completion, in_order
from tracegrade.trace import Call

STOP = "###STOP###"


def play(suite, actions, task=None):
    """The calls, answered, and the state that they leave."""

    async def run():
        start = await suite.environment.start_state(task and task.state)
        session, calls = await suite.environment.open(start), [Call(name, arguments) for name, arguments in actions]
        for call in calls:
            await execute(session, suite.environment.tools, call, None)
        return calls, start.apply(change for call in calls for change in call.changes)

    return asyncio.run(run())


def state_hash(state):
    return hashlib.sha256(json.dumps(state.get(), sort_keys=True).encode()).hexdigest()


def script(moves):
    """Each move is a text, a list of calls, or a whole reply. The last is repeated."""
    replies = [
        move if isinstance(move, dict) else completion(move) if isinstance(move, str) else completion(calls=move)
        for move in moves
    ]
    return MockServer(in_order(*replies))


def converse(suite, task, out, *, user, agent, **options):
    """One attempt. Gives it, and the requests to the user's model and to the agent's."""
    with script(user) as customer, script(["unused"] if callable(agent) else agent) as server:
        player = {"agent": agent} if callable(agent) else {"model": Model("openai/agent", base_url=server.url)}
        user_model = Model("openai/user", base_url=customer.url)
        run = evaluate(
            suite, **player, user_model=user_model, tasks=[task], trials=1, preflight=False, out=out, **options
        )
    return run.attempt(task), customer.requests, server.requests


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]
