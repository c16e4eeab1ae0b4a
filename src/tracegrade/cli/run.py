"""`tracegrade run`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ..errors import InputError
from . import _options as options
from ._output import INTERRUPTED, finish_with_report, print_error, stdout_to_stderr

if TYPE_CHECKING:
    from ..suite.suite import Suite

_FAULT_HELP = "Inject error, timeout, rate_limit or lost_reply into the Nth call; repeatable."
_SUITE_HELP = "file.py, file.py:name, a task file, demo, or a name that `suites` lists."


@dataclass(frozen=True)
class RunOptions:
    """Options that go to the field of `RunConfig` with the same name."""

    out: Annotated[Path | None, Option(metavar="RUN", help="The run file. [default: a new one in runs/]")] = None
    label: Annotated[str | None, Option(metavar="TEXT", help="A name for this run, shown by `history`.")] = None
    resume: Annotated[bool, Option("--resume", help="Finish the missing and errored attempts of --out.")] = False
    reuse: Annotated[
        Path | None, Option(metavar="RUN", help="Answer unchanged model requests from this run, or a folder's latest.")
    ] = None
    gate: Annotated[
        Path | None, Option(metavar="FILE", help="Gate rules in TOML; the run stops once their verdict is settled.")
    ] = None
    texts: Annotated[
        Path | None, Option(metavar="FILE", help="Prompts and tool descriptions in TOML, in place of the agent's own.")
    ] = None
    trials: Annotated[int, Option(metavar="N", help="Attempts at each task.")] = 3
    concurrency: Annotated[int, Option(metavar="N", help="Attempts in flight at once.")] = 8
    workers: Annotated[int, Option(metavar="N", help="Run attempts in this many processes.")] = 1
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run attempts on the Dask cluster at this address.")
    ] = None
    shard: Annotated[str | None, Option(metavar="I/N", help="Run only the Ith of N parts; see `merge`.")] = None
    tasks: Annotated[
        list[str] | None, Option("--task", metavar="ID", help="Only this task id or pattern; repeatable.")
    ] = None
    tags: Annotated[list[str] | None, Option("--tag", metavar="NAME", help="Only tasks with this tag; repeatable.")] = (
        None
    )
    data: options.Data = None
    max_run_cost: Annotated[
        float | None, Option(metavar="USD", help="Start no more attempts once the run has spent this.")
    ] = None
    faults: Annotated[list[str] | None, Option("--fault", metavar="KIND[:TOOL][@N]", help=_FAULT_HELP)] = None
    fault_rate: Annotated[float | None, Option(metavar="X", help="The share of trials that get faults.")] = None
    seed: Annotated[int, Option(metavar="N", help="The seed for injected faults and for a gated run's order.")] = 0
    preflight: Annotated[
        bool | None,
        Option("--preflight/--no-preflight", help="Test the model first. [default: if its first reply calls no tool]"),
    ] = None
    calibration: options.Calibration = None
    gpus: options.Gpus = None


@dataclass(frozen=True)
class LimitOptions:
    """The fields of `Limits`."""

    max_steps: Annotated[int | None, Option(metavar="N", help="The most steps in an attempt. [default: 100]")] = None
    max_seconds: Annotated[
        float | None, Option(metavar="SECONDS", help="The time limit of an attempt. [default: 1800]")
    ] = None
    max_cost: Annotated[float | None, Option(metavar="USD", help="The most that one attempt may spend.")] = None
    tool_timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="The time limit of a tool call. [default: 120]")
    ] = None


def run(
    suite: Annotated[str, Argument(metavar="SUITE", help=_SUITE_HELP, show_default=False)],
    agents: options.AgentOptions,
    given: RunOptions,
    budgets: LimitOptions,
    settings: options.ModelOptions,
    judging: options.JudgeOptions,
    unconfined: options.Unconfined = False,
    verbose: options.Verbose = False,
    as_json: options.AsJson = False,
) -> None:
    """Run a suite with a model or your own agent, and grade every attempt."""
    from ..api.gate import gate as apply_gate
    from ..api.report import lazy_summary
    from ..api.run import evaluate
    from ..report.progress import ProgressDisplay
    from ..report.terminal import make_console
    from ..runner.resolve import new_run_path

    with stdout_to_stderr():
        loaded, arguments = load_for_run(suite, given.data, agents, budgets, settings, judging, given.tasks, given.tags)
        arguments |= options.without_none(**vars(given))
        out = arguments["out"] = given.out if given.out or given.resume else new_run_path(loaded.name)
        try:
            with ProgressDisplay(make_console(stderr=True)) as display:
                stored = evaluate(loaded, **arguments, on_progress=display)
        except KeyboardInterrupt:
            kept = f" Finished attempts are kept: add --out {out} --resume to continue." if out and out.exists() else ""
            print_error(f"Interrupted.{kept}")
            raise Exit(INTERRUPTED) from None
    decision = apply_gate(stored, given.gate) if given.gate else None
    summary = lazy_summary(stored, brief=not as_json)
    finish_with_report(summary, as_json=as_json, require_complete=True, decision=decision)


def load_for_run(
    suite: str,
    data: Path | None,
    agents: options.AgentOptions,
    budgets: LimitOptions,
    settings: options.ModelOptions,
    judging: options.JudgeOptions,
    tasks: list[str] | None = None,
    tags: list[str] | None = None,
) -> tuple["Suite", dict[str, Any]]:
    """The suite, and the arguments of `evaluate` that these options stand for."""
    if not agents.model and (stray := list(settings.sampling)):
        raise InputError(f"--{stray[0].replace('_', '-')} applies to --model only")
    arguments = options.agent_arguments(agents, settings) | options.judge_arguments(judging, agents, settings)

    from ..agents.limits import Limits
    from ..models.base import ANY_MODEL, Model
    from ..runner.suites import load_selected
    from ..suite.suite import Selection

    arguments["limits"] = Limits(**options.without_none(**vars(budgets)))
    loaded = load_selected(suite, data, Selection(tasks or (), tags or ()))
    has_model = agents.model or agents.proxy_model or agents.user_model or judging.judge
    if loaded.environment.is_app:
        if not agents.model and (own := settings.server | settings.pacing):
            arguments["model"] = Model(ANY_MODEL, **own)
    elif (settings.requests_per_minute or settings.tokens_per_minute) and not has_model:
        raise InputError("a rate cap holds only for requests that tracegrade makes, and your own agent makes its own")
    return loaded, arguments
