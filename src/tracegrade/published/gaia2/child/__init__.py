"""What the bridge calls. This folder runs under the upstream package's interpreter, and imports nothing above it."""

import hashlib
import json
from importlib.metadata import version
from typing import Any

from .oracle import oracle_calls
from .package import describe_tool, has_file_contents, is_agent_tool, is_file_system
from .simulation import SECONDS_PER_CALL, Simulation

_simulations: dict[str, Simulation] = {}


def settings() -> dict[str, Any]:
    """What a run stores about the installed package."""
    return {
        "package": version("meta-agents-research-environments"),
        "seconds_per_call": SECONDS_PER_CALL,
        "file_contents": has_file_contents(),
    }


def outline(scenario: str) -> dict[str, Any]:
    """A scenario's prompt, tools, reference calls and notes, found by running its oracle."""
    simulation = Simulation(scenario)
    if simulation.ended:
        raise ValueError("nothing is ever said to the agent")
    notes = []
    if not has_file_contents() and any(map(is_file_system, simulation.apps.values())):
        notes.append("DEMO_FS_PATH is not set, so files have no contents: an attempt that reads one is errored.")
    reference = oracle_calls(simulation)
    if simulation.has_attachments:
        notes.append("Some messages of the user have attachments, which the agent is not shown.")
    return {
        "prompt": simulation.opening,
        "tools": [describe_tool(tool) for tool in simulation.scenario.get_tools() if is_agent_tool(tool)],
        "reference": reference,
        "notes": notes,
    }


def start_states(scenario: str) -> dict[str, tuple[str, Any]]:
    """Each app's start state, as (digest, state)."""
    simulation = Simulation(scenario)
    states = simulation.states(simulation.apps)
    return {name: (hashlib.sha256(json.dumps(state).encode()).hexdigest(), state) for name, state in states.items()}


def begin(handle: str, scenario: str) -> None:
    """Start a simulation, which later requests name by `handle`."""
    _simulations[handle] = Simulation(scenario)


def call(handle: str, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Make one call in a simulation, and return its reply and the states that it may have changed."""
    if handle not in _simulations:
        raise RuntimeError("the scenario was lost when the package's process ended")
    simulation = _simulations[handle]
    answer = simulation.call(tool, arguments)
    states = simulation.states(answer.touched)
    return {
        "text": answer.text,
        "failed": answer.failed,
        "incoming": answer.incoming,
        "states": states,
        "ended": simulation.ended,
    }


def end(handle: str) -> None:
    """Discard a simulation."""
    _simulations.pop(handle, None)


def judge(scenario: str, calls: list[tuple[str, dict[str, Any]]], answers: dict[str, str]) -> dict[str, Any]:
    """Replay the calls before upstream's judge. Model questions missing from `answers` are listed and assumed yes."""
    simulation = Simulation(scenario, answers)
    for tool, arguments in calls:
        if simulation.ended or simulation.judge.failure:
            break
        if simulation.tool(tool):
            simulation.call(tool, arguments)
    return {
        "failure": simulation.judge.conclude(simulation.env),
        "questions": list(simulation.judge.questions.values()),
    }
