"""`tracegrade run`."""

import dataclasses
import datetime
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .._util.threads import run_blocking
from .._util.values import is_number
from ..agents.recorder import Limits
from ..diagnosis.calibration import load_calibration
from ..errors import InputError
from ..models.base import Model, Price
from ..runner.execution import Plan, execute_run
from ..runner.faults import FaultPlan
from ..runner.judging import make_judge
from ..runner.resolve import AgentSpec as AgentSpec
from ..runner.resolve import check_priced as check_priced
from ..runner.resolve import make_context as make_context
from ..runner.scheduler import Progress
from ..runner.shards import parse_shard, refuse_gated_shard
from ..runner.stored_settings import players_from
from ..runner.suites import StrPath, load_suite, source_from
from ..runner.workers.setup import check_workers, make_worker_config, plain_model
from ..runner.workers.sources import Recipe, agent_source, suite_source
from ..store.run import Run
from ..suite.faults import Fault, as_fault
from ..suite.suite import Suite, fault_problem, select
from .gate import GateSpec, load_gate


def evaluate(
    suite: Suite | StrPath,
    *,
    model: Model | str | None = None,
    agent: AgentSpec | None = None,
    user_model: Model | str | None = None,
    judge: Model | str | None = None,
    judge_steps: bool = False,
    calibration: StrPath | None = None,
    trials: int = 3,
    concurrency: int = 8,
    workers: int = 1,
    cluster: str | None = None,
    shard: str | tuple[int, int] | None = None,
    tasks: Sequence[str] = (),
    tags: Sequence[str] = (),
    limits: Limits | None = None,
    faults: Sequence[Fault | str] = (),
    fault_rate: float | None = None,
    seed: int = 0,
    max_run_cost: float | None = None,
    price: Price | None = None,
    gpus: float | None = None,
    out: StrPath | None = None,
    resume: bool = False,
    preflight: bool | None = None,
    gate: GateSpec | None = None,
    data: StrPath | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Run:
    """Run a suite with a model in the built-in tool loop, or with your own agent, and grade every attempt.

    Args:
        suite: a `Suite`, or what `load_suite` takes, with `data` for a published one.
        agent: `def agent(conversation, tools) -> str`, "file.py:function", a `CommandAgent` or an `HttpAgent`.
        user_model: plays simulated users; by default the agent's own model.
        judge: decides each task's `rubric`; with `judge_steps`, it also grades the agent's messages.
        calibration: a file that `calibrate` wrote for this judge.
        concurrency: attempts in flight at once, over all workers.
        workers: how many processes on this machine play the attempts; with 1, this one does.
        cluster: the address of a Dask scheduler, whose workers play them.
        shard: "I/N", to run only the Ith of N parts, which `merge` joins.
        tasks: ids or shell-style patterns of the tasks to run.
        tags: run only tasks that have one of these.
        faults: to inject into every task, besides its own.
        fault_rate: the share of each task's trials that get faults; by default all for a task's own, half for these.
        seed: decides which trials and calls those are, and the order of a run with a `gate`.
        max_run_cost: start no more attempts once the run has spent this many US dollars.
        price: your own prices for the agent's tokens.
        gpus: how many GPUs serve the model, to report GPU-seconds.
        out: the run file; by default a new one under runs/.
        resume: finish the missing and errored attempts of `out`.
        preflight: whether to probe the model before the run; by default only if its first reply gives cause.
        gate: a gate file or dict. The attempts then run in a random order, and stop once its verdict is settled.
        on_progress: called at the start and after each attempt.
    """
    counts = {"trials": trials, "concurrency": concurrency, "workers": workers}
    check_numbers(counts, {"max_run_cost": max_run_cost, "gpus": gpus})
    check_workers(workers, cluster)
    part = parse_shard(shard)
    refuse_gated_shard(part, has_gate=gate is not None)
    if resume and out is None:
        raise InputError("--resume needs --out, the run file to finish")
    loaded = load_suite(suite, data)
    chosen = select(loaded, *([each] if isinstance(each, str) else each for each in (tasks, tags)))
    context = make_context(loaded, chosen, model=model, agent=agent, user_model=user_model, limits=limits, price=price)
    context = dataclasses.replace(context, judge=make_judge(judge, judge_steps))
    rules = None if gate is None else load_gate(gate)
    if rules and judge and calibration is None:
        calibration = rules.calibration
    if calibration is not None and judge is None:
        raise InputError("--calibration needs --judge")
    check_priced(context, max_run_cost)
    if preflight and model is None:
        raise InputError("--preflight applies to --model only")
    injected = [as_fault(each) for each in ([faults] if isinstance(faults, str | Fault) else faults)]
    if problem := fault_problem(loaded, injected):
        raise InputError(problem)
    if injected or any(task.faults for task in chosen):
        context = dataclasses.replace(context, faults=FaultPlan(injected, fault_rate, seed, trials))
    elif fault_rate is not None:
        raise InputError("--fault-rate needs a fault: give --fault, or faults in a task")
    worker_config = None
    if workers > 1 or cluster is not None:
        source, folder = suite_source(loaded, data)
        agent_session, proxy_model = agent_source(agent)
        recipe = Recipe(
            suite=source,
            data=folder,
            tasks=[task.id for task in chosen],
            trials=trials,
            agent=agent_session,
            proxy_model=plain_model(proxy_model),
            model=plain_model(model),
            user_model=plain_model(user_model),
            judge=plain_model(judge),
            judge_steps=judge_steps,
            limits=context.limits,
            price=price,
            faults=context.faults,
        )
        worker_config = make_worker_config(recipe, context, chosen, workers, cluster)
    path = new_run_path(loaded.name) if out is None else Path(out)
    plan = Plan(
        tasks=chosen,
        trials=trials,
        concurrency=concurrency,
        worker_config=worker_config,
        shard=part,
        out=path,
        resume=resume,
        preflight=preflight,
        gate=rules.on if rules else None,
        seed=seed,
        source=source_from(loaded, path),
        players=players_from(agent, model, user_model, judge, path),
        max_run_cost=max_run_cost,
        gpus=gpus,
        calibration=None if calibration is None else load_calibration(calibration),
        on_progress=on_progress,
    )
    return run_blocking(execute_run(context, plan))


def new_run_path(name: str, folder: Path = Path("runs")) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", name)[:60].strip("-.") + datetime.datetime.now().strftime("-%Y%m%d-%H%M%S")
    paths = (folder / f"{stem}{f'-{number}' if number > 1 else ''}.db" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def check_numbers(counts: dict[str, Any], amounts: dict[str, Any]) -> None:
    for name, count in counts.items():
        if not (isinstance(count, int) and count >= 1):
            raise InputError(f"{name} must be a whole number of 1 or more, not {count!r}")
    for name, amount in amounts.items():
        if amount is not None and not (is_number(amount) and 0 < amount < float("inf")):
            raise InputError(f"{name} must be a number above 0, not {amount!r}")
