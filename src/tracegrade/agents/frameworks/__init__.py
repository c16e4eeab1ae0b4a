"""Agents written in a framework, as function agents. A framework is imported only when it is asked for."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ...errors import InputError
from .adapter import Adapter


def from_openai_agents(
    agent: Any,
    *,
    context: Callable[..., Any] | None = None,
    run_config: Any = None,
    allow: Collection[str] = (),
    add_tools: bool = False,
) -> Adapter:
    """An `Agent` of the OpenAI Agents SDK, with the task's tools in place of its own of the same names.

    Args:
        context: makes the run context, once per attempt. It may take the `Conversation`.
        run_config: the `RunConfig` that the agent runs with in production.
        allow: the names of the agent's own tools that may run for real. Any other stops the run before it runs.
        add_tools: also give the agent those of the task's tools that it lacks.
    """
    with _needing("openai-agents"):
        from .openai_agents import OpenAIAgents
    return OpenAIAgents(agent, context, run_config, allow, add_tools)


def from_langgraph(build: Any, *, context: Callable[..., Any] | None = None, allow: Collection[str] = ()) -> Adapter:
    """A LangGraph graph whose state has `messages`, with the task's tools in place of its own of the same names.

    Args:
        build: the compiled graph, or a function that makes it from the task's tools, once per attempt.
        context: makes the runtime context, once per attempt. It may take the `Conversation`.
        allow: the names of the agent's own tools that may run for real. Any other stops the run before it runs.
    """
    with _needing("langgraph"):
        from .langgraph import LangGraph
    return LangGraph(build, context, allow)


def from_pydantic_ai(
    agent: Any, *, deps: Callable[..., Any] | None = None, allow: Collection[str] = (), add_tools: bool = False
) -> Adapter:
    """A Pydantic AI `Agent`, with the task's tools in place of its own of the same names.

    Args:
        deps: makes the agent's dependencies, once per attempt. It may take the `Conversation`.
        allow: the names of the agent's own tools that may run for real. Any other stops the run before it runs.
        add_tools: also give the agent those of the task's tools that it lacks.
    """
    with _needing("pydantic-ai"):
        from .pydantic_ai import PydanticAI
    return PydanticAI(agent, deps, allow, add_tools)


@contextlib.contextmanager
def _needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        advice = f"run pip install '.[{extra}]' in a clone of tracegrade"
        raise InputError(f"{extra} is missing or too old ({error}): {advice}") from None
