"""Turning a `RunConfig` into a `RunContext`. `run`, `fork` and every worker do so here."""

import dataclasses
import datetime
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from ..agents.base import Agent
from ..agents.function import FunctionAgent
from ..agents.limits import Limits, limits_for
from ..agents.tool_loop import ToolLoop
from ..diagnosis.calibration import load_calibration
from ..errors import InputError
from ..models.base import ANY_MODEL, LITELLM_LOCATION, Client, Model, Price
from ..models.connect import connect
from ..store.run import Run
from ..suite.faults import as_fault
from ..suite.suite import Selection, Suite, fault_problem, select
from ..suite.task import SimulatedUser, Task
from ..users import agent_tools, user_tools
from .baseline import latest_run
from .config import AgentSpec, RunConfig
from .context import Prefix, RunContext
from .faults import FaultPlan
from .gate import load_gate
from .grading import make_judge
from .reuse import ReusedRun
from .shards import parse_shard
from .suites import load_selected
from .texts import resolve_texts

_given_out: set[Path] = set()  # new runs' paths: runs that start together must differ before either file exists


def resolve(config: RunConfig, prefix: Prefix | None = None) -> RunContext:
    """Load the suite, select its tasks, and make the agent and the clients. Nothing is sent or written yet.

    With a `prefix`, the run is a fork: its one task and its faults are those of the attempt that it continues.
    """
    suite = load_selected(config.suite, config.data, Selection(config.tasks, config.tags))
    tasks = [prefix.key.task] if prefix else select(suite, config.tasks, config.tags)
    model = as_model(config.model)
    agent = _make_agent(suite, model, config.agent, config.price)
    user_client = None if prefix and prefix.is_last_turn else _connect_user(config, suite, tasks)
    judge = make_judge(config.judge, config.judge_steps)
    gate = None if config.gate is None else load_gate(config.gate)
    calibration = gate.calibration if gate and judge and config.calibration is None else config.calibration
    if config.preflight and (model is None or model.name == ANY_MODEL):
        raise InputError("--preflight applies to --model only")
    out = new_run_path(suite.name) if config.out is None else Path(config.out)
    context = RunContext(
        config=config,
        suite=suite,
        tasks=tasks,
        agent=agent,
        user_client=user_client,
        judge=judge,
        limits=config.limits or Limits(),
        faults=None if prefix else _plan_faults(config, suite, tasks),
        shard=parse_shard(config.shard),
        gate=gate,
        calibration=None if calibration is None else load_calibration(calibration),
        out=out,
        prefix=prefix,
        texts=resolve_texts(config.texts, suite, agent),
        reused=_reused_run(config, suite.name, agent.label, tasks, out),
    )
    _check_priced(context)
    return context


def as_model(model: Model | str | None) -> Model | None:
    """A model's name stands for that model with default settings."""
    return Model(model) if isinstance(model, str) else model


def same_provider(first: str, second: str) -> bool:
    """Whether the models of these names may share a server and a key. A key never goes to another provider."""
    return _provider_of(first) == _provider_of(second)


def _provider_of(model: str) -> list[str]:
    return model.replace("openai-responses/", "openai/").split("/")[: 2 if model.startswith("litellm/") else 1]


def new_run_path(name: str, folder: Path = Path("runs")) -> Path:
    """An unused path made of the name and the time."""
    stem = re.sub(r"[^\w.-]+", "-", name)[:60].strip("-.") + datetime.datetime.now().strftime("-%Y%m%d-%H%M%S")
    paths = (folder / f"{stem}{f'-{number}' if number > 1 else ''}.db" for number in itertools.count(1))
    path = next(path for path in paths if not (path.exists() or path.absolute() in _given_out))
    _given_out.add(path.absolute())
    return path


def _make_agent(suite: Suite, model: Model | None, agent: AgentSpec | None, price: Price | None) -> Agent:
    made: Agent
    if suite.environment.is_app and isinstance(agent, Agent) and agent.config.get("by_hand"):
        made = agent
    elif suite.environment.is_app:
        from ..app.agent import app_agent

        made = app_agent(suite, model, agent, price)
    elif model is not None and agent is None:
        model = dataclasses.replace(model, price=price or model.price)
        made = ToolLoop(model.name, connect(model))
    elif agent is not None and model is None:
        made = agent if isinstance(agent, Agent) else FunctionAgent(agent, price, agent_tools(suite.environment.tools))
    else:
        raise InputError("give either --model, as in openai/gpt-4.1, or --agent, as in agent.py:agent")
    if price and made is agent and getattr(agent, "price", None) != price:
        raise InputError(f"give the price to {type(agent).__name__} itself")
    return made


def _reused_run(config: RunConfig, suite: str, agent: str, tasks: Sequence[Task], out: Path) -> ReusedRun | None:
    if config.reuse is None:
        return None
    path = Path(config.reuse)
    if not path.is_dir():
        return ReusedRun(Run(path))
    latest = latest_run(path, suite, agent, [task.id for task in tasks], config.trials, out, config.texts is not None)
    return ReusedRun(latest) if latest else None


def _connect_user(config: RunConfig, suite: Suite, tasks: Sequence[Task]) -> Client | None:
    simulated = next((task for task in tasks if isinstance(task.user, SimulatedUser)), None)
    if simulated is None:
        return None
    if user_model := as_model(config.user_model):
        return connect(user_model)
    if (model := as_model(config.model)) is None or model.name == ANY_MODEL:
        raise InputError(f"task {simulated.id!r} has a simulated user: name its model with --user-model")
    # The same model on the same server, without the settings that are under test.
    untuned = dataclasses.replace(
        model, temperature=None, max_tokens=None, reasoning_effort=None, parallel_calls=None, extra_body={}
    )
    if model.name.startswith("litellm/"):
        location = {name: value for name, value in model.extra_body.items() if name in LITELLM_LOCATION}
        untuned = dataclasses.replace(untuned, extra_body=location)
    elif model.reasoning_effort == "none" and re.match("openai/.*gpt", model.name):
        environments = (task.options.environment or suite.environment for task in tasks)
        if any(user_tools(each.tools) for each in environments):  # which Chat Completions takes only with this effort
            untuned = dataclasses.replace(untuned, reasoning_effort="none")
    return connect(dataclasses.replace(untuned, price=config.price or model.price))


def _plan_faults(config: RunConfig, suite: Suite, tasks: Sequence[Task]) -> FaultPlan | None:
    faults = list(map(as_fault, config.faults))
    if problem := fault_problem(suite, faults):
        raise InputError(problem)
    if faults or any(task.faults for task in tasks):
        return FaultPlan(faults, config.fault_rate, config.seed, config.trials)
    if config.fault_rate is not None:
        raise InputError("--fault-rate needs a fault: give --fault, or faults in a task")
    return None


def _check_priced(context: RunContext) -> None:
    agent, judge, max_run_cost = context.agent, context.judge, context.config.max_run_cost
    if context.suite.environment.is_app and (max_run_cost or limits_for(context.limits).max_cost):
        agent.require_prices()
    if max_run_cost and judge and not judge.client.priced:
        raise InputError("no price is known for the judge, so --max-run-cost cannot be held: give --judge-price")
    if (
        isinstance(agent, ToolLoop)
        and not agent.client.priced
        and (max_run_cost or limits_for(context.limits).max_cost)
    ):
        raise InputError(f"no price is known for {agent.label}, so a money budget cannot be held: give --price")
