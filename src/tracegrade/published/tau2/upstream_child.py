"""Runs tau2's own environments. This is a bridge's script: it imports nothing of tracegrade.

A `setup` says how an environment starts, and a `history` lists the calls that have changed it since. So any
environment can be built again, and those kept here only save time.
"""

import json
import os
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

_paths: Any = import_module("tau2.utils.utils")
if os.environ.get("TAU2_DATA_DIR"):  # NVIDIA's package does not read the variable
    _paths.DATA_DIR = Path(os.environ["TAU2_DATA_DIR"])
_tasks = import_module("tau2.data_model.tasks")
_messages = import_module("tau2.data_model.message")

_MOST_KEPT = 64
_kept: dict[int, tuple[Any, int]] = {}  # by session: its environment, and the length of its history

Setup = dict[str, Any]
Calls = list[dict[str, Any]]


def package(domain: str) -> dict[str, Any]:
    """The package's version and data folder. Raises ModuleNotFoundError if it lacks the domain."""
    import_module(f"tau2.domains.{domain}.environment")
    names = metadata.packages_distributions().get("tau2", [])
    return {"data": str(_paths.DATA_DIR), "version": f"{names[0]} {metadata.version(names[0])}" if names else "tau2"}


def describe(setup: Setup) -> dict[str, Any]:
    """The domain's policy, and each side's tools."""
    environment = _build(setup, [])
    return {
        "policy": environment.get_policy(),
        "agent": _tool_specs(environment.tools, environment.get_tools()),
        "user": _tool_specs(environment.user_tools, environment.get_user_tools()),
    }


def start(setup: Setup) -> Any:
    """The databases at the start."""
    return _databases(_build(setup, []))


def call(session: int, setup: Setup, history: Calls, made: dict[str, Any], is_read: bool) -> dict[str, Any]:
    """Make one call. `databases` is None if they are unchanged. A call is `remembered` if it belongs in the history."""
    environment, length = _kept.pop(session, (None, None))
    if length != len(history):
        environment = _build(setup, history)
    before, reply = _databases(environment), _answer(environment, made)
    after = _databases(environment)
    remembered = after != before or not is_read
    _kept[session] = environment, len(history) + remembered
    if len(_kept) > _MOST_KEPT:
        del _kept[next(iter(_kept))]
    return reply | {"databases": None if after == before else after, "remembered": remembered}


def run_calls(setup: Setup, calls: Calls) -> list[dict[str, Any]]:
    """Make the calls on a fresh environment, and return their replies."""
    environment = _build(setup, [])
    return [_answer(environment, each) for each in calls]


def assertions_met(setup: Setup, history: Calls, assertions: list[dict[str, Any]]) -> list[bool]:
    """Whether each assertion holds after the calls."""
    environment = _build(setup, history)
    return [
        environment.run_env_assertion(_tasks.EnvAssertion(**each), raise_assertion_error=False) for each in assertions
    ]


def _build(setup: Setup, history: Calls) -> Any:
    options = {name: set(value) if isinstance(value, list) else value for name, value in setup["options"].items()}
    environment = import_module(f"tau2.domains.{setup['domain']}.environment").get_environment(**options)
    initial = _tasks.InitialState.model_validate(setup["initial_state"])
    environment.set_state(initial.initialization_data, initial.initialization_actions, [])
    for made in history:
        _answer(environment, made)
    return environment


def _answer(environment: Any, made: dict[str, Any]) -> dict[str, Any]:
    reply = environment.get_response(_messages.ToolCall(id="call", **made))
    environment.sync_tools()  # as upstream's loop does, after a failed call too
    return {"text": reply.content or "", "error": bool(reply.error)}


def _databases(environment: Any) -> str:
    """As JSON text, which tells 1 from 1.0 as upstream's hash does. In banking both sides share one."""
    databases = {"agent": environment.tools.db.model_dump()}
    if environment.user_tools.db is not environment.tools.db:
        databases["user"] = environment.user_tools.db.model_dump()
    return json.dumps(databases, default=str)


def _tool_specs(toolkit: Any, tools: list[Any]) -> list[dict[str, Any]]:
    return [tool.openai_schema["function"] | {"kind": toolkit.tool_type(tool.name).value} for tool in tools]
