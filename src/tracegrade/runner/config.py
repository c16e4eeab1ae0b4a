"""`RunConfig`: every option of a run. To add one, add a field here, a flag in `cli/run.py`, and the code that reads it.

`evaluate` takes its parameters from these fields, and workers are sent them all.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._util.values import is_number
from ..agents.base import Agent
from ..agents.limits import Limits
from ..agents.texts import TextsSpec
from ..errors import InputError
from ..models.base import Model, Price
from ..store.run import StrPath
from ..suite.faults import Fault
from ..suite.suite import Suite
from .gate import GateSpec
from .shards import parse_shard
from .state import Progress

AgentSpec = Callable[..., Any] | str | Agent

MAX_WORKERS = 256


@dataclass(frozen=True)
class RunConfig:
    """The options of a run, as the user gave them. `resolve` turns them into a `RunContext`.

    Args:
        suite: a `Suite`, or what `load_suite` takes.
        model: a `Model`, or its name, as in "openai/gpt-4.1", to run in the built-in tool loop.
        agent: `def agent(conversation, tools) -> str`, "file.py:function", a `CommandAgent` or an `HttpAgent`.
        texts: a TOML file, or a dict, of system prompts and tool descriptions to use in place of the agent's own.
        user_model: the model of simulated users; by default the agent's own model.
        judge: the model that grades each task's `rubric`.
        judge_steps: have the judge grade the agent's messages too.
        calibration: a file that `calibrate` wrote for this judge.
        trials: attempts at each task.
        concurrency: attempts in flight at once, over all workers.
        workers: how many processes on this machine run the attempts; with 1, this one does.
        cluster: the address of a Dask scheduler, to run the attempts on its workers.
        shard: "I/N", to run only the Ith of N parts, which `merge` joins.
        tasks: ids or shell-style patterns of the tasks to run.
        tags: run only tasks that have one of these.
        limits: each attempt's budgets.
        faults: to inject into every task, besides its own.
        fault_rate: the share of each task's trials that get faults; by default all for a task's own, half for these.
        seed: decides which trials and calls those are, and the order of a run with a `gate`.
        max_run_cost: start no more attempts once the run has spent this many US dollars.
        price: your own prices for the agent's tokens.
        gpus: how many GPUs serve the model, to report GPU-seconds.
        out: the run file; by default a new one under runs/.
        label: a name for this run, which `history` shows beside its git commit.
        resume: finish the missing and errored attempts of `out`.
        reuse: an earlier run, or a folder of runs, whose model replies answer the requests that have not changed.
        preflight: whether to probe the model before the run; by default only if its first reply calls no tool.
        gate: a gate file or dict. The attempts then run in a random order, and stop once its verdict is settled.
        data: the folder of a published suite's data.
        on_progress: called at the start and after each attempt.
    """

    suite: Suite | StrPath
    _: KW_ONLY
    model: Model | str | None = None
    agent: AgentSpec | None = None
    texts: TextsSpec | None = None
    user_model: Model | str | None = None
    judge: Model | str | None = None
    judge_steps: bool = False
    calibration: StrPath | None = None
    trials: int = 3
    concurrency: int = 8
    workers: int = 1
    cluster: str | None = None
    shard: str | tuple[int, int] | None = None
    tasks: Sequence[str] = ()
    tags: Sequence[str] = ()
    limits: Limits | None = None
    faults: Sequence[Fault | str] = ()
    fault_rate: float | None = None
    seed: int = 0
    max_run_cost: float | None = None
    price: Price | None = None
    gpus: float | None = None
    out: StrPath | None = None
    label: str | None = None
    resume: bool = False
    reuse: StrPath | None = None
    preflight: bool | None = None
    gate: GateSpec | None = None
    data: StrPath | None = None
    on_progress: Callable[[Progress], None] | None = None

    def __post_init__(self) -> None:
        """Checks what can be checked without loading anything."""
        for name in ("tasks", "tags", "faults"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str | Fault) else tuple(given or ()))
        check_counts(trials=self.trials, concurrency=self.concurrency, workers=self.workers)
        check_amounts(max_run_cost=self.max_run_cost, gpus=self.gpus)
        if self.workers > MAX_WORKERS:
            raise InputError(f"--workers is at most {MAX_WORKERS}, not {self.workers}")
        if self.cluster is not None and not (isinstance(self.cluster, str) and self.cluster.strip()):
            raise InputError("--cluster takes a Dask scheduler's address, as in tcp://10.0.0.5:8786")
        if self.cluster is not None and self.workers > 1:
            raise InputError("give either --workers or --cluster, which uses all of the cluster's workers")
        if parse_shard(self.shard) and self.gate is not None:
            raise InputError(
                "--gate cannot decide on one shard: run the shards, `merge` them, and `gate` the merged run"
            )
        if not isinstance(self.label, str | None):
            raise InputError(f"label must be text, not {self.label!r}")
        if self.resume and self.out is None:
            raise InputError("--resume needs --out, the run file to finish")
        if self.calibration is not None and self.judge is None:
            raise InputError("--calibration needs --judge")

    @property
    def uses_workers(self) -> bool:
        """Whether the attempts run in other processes."""
        return self.workers > 1 or self.cluster is not None


def check_counts(**counts: object) -> None:
    """Refuse any that is not a whole number of 1 or more."""
    for name, count in counts.items():
        if not (isinstance(count, int) and count >= 1):
            raise InputError(f"{name} must be a whole number of 1 or more, not {count!r}")


def check_amounts(**amounts: Any) -> None:
    """Refuse any that is neither None nor a finite number above 0."""
    for name, amount in amounts.items():
        if amount is not None and not (is_number(amount) and 0 < amount < float("inf")):
            raise InputError(f"{name} must be a number above 0, not {amount!r}")
