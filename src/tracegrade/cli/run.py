"""`tracegrade run`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ..errors import InputError
from . import _options as options
from ._output import INTERRUPTED, complain, finish_with_report, users_prints_on_stderr

_FAULT_HELP = "Inject error, timeout, rate_limit or lost_reply into the Nth call; repeatable."
_SUITE_HELP = "file.py, file.py:name, a task file, demo, or a name that `suites` lists."


def run(
    suite: Annotated[str, Argument(metavar="SUITE", help=_SUITE_HELP, show_default=False)],
    model: options.ModelName = None,
    agent: options.Agent = None,
    agent_command: options.AgentCommand = None,
    agent_url: options.AgentUrl = None,
    proxy_model: options.ProxyModel = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The run file. [default: a new one in runs/]")] = None,
    resume: Annotated[bool, Option("--resume", help="Finish the missing and errored attempts of --out.")] = False,
    gate: Annotated[Path | None, Option(metavar="FILE", help="Gate rules; stop once they are settled.")] = None,
    trials: Annotated[int, Option(metavar="N", help="Passes over all tasks.")] = 3,
    concurrency: options.Concurrency = 8,
    workers: Annotated[int, Option(metavar="N", help="Processes that share those attempts.")] = 1,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler, whose workers do.")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Only the Ith of N parts; see `merge`.")] = None,
    task: Annotated[list[str] | None, Option(metavar="ID", help="Only this id or pattern; repeatable.")] = None,
    tag: Annotated[list[str] | None, Option(metavar="NAME", help="Only tasks with this tag; repeatable.")] = None,
    data: options.Data = None,
    max_steps: Annotated[int | None, Option(metavar="N", help="An attempt's steps. [default: 100]")] = None,
    max_seconds: Annotated[float | None, Option(metavar="SECONDS", help="An attempt's time. [default: 1800]")] = None,
    max_cost: Annotated[float | None, Option(metavar="USD", help="An attempt's budget of money.")] = None,
    max_run_cost: Annotated[float | None, Option(metavar="USD", help="Start no attempt after this spend.")] = None,
    tool_timeout: Annotated[float | None, Option(metavar="SECONDS", help="One call's time. [default: 120]")] = None,
    fault: Annotated[list[str] | None, Option(metavar="KIND[:TOOL][@N]", help=_FAULT_HELP)] = None,
    fault_rate: Annotated[float | None, Option(metavar="X", help="The share of trials that get faults.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Decides where faults fall, and a gated run's order.")] = 0,
    base_url: options.BaseUrl = None,
    api_key_env: options.KeyVariable = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    max_tokens_field: options.MaxTokensField = None,
    reasoning_effort: options.Effort = None,
    parallel_calls: options.ParallelCalls = None,
    stream: options.Stream = None,
    preflight: options.Preflight = None,
    extra_body: options.ExtraBody = None,
    header: options.Headers = None,
    price: options.Prices = None,
    max_retries: options.MaxRetries = None,
    request_timeout: options.RequestTimeout = None,
    requests_per_minute: options.RequestRate = None,
    tokens_per_minute: options.TokenRate = None,
    user_model: options.UserModel = None,
    user_base_url: options.UserBaseUrl = None,
    user_api_key_env: options.UserKeyVariable = None,
    judge: options.Judge = None,
    judge_base_url: options.JudgeBaseUrl = None,
    judge_api_key_env: options.JudgeKeyVariable = None,
    judge_price: options.JudgePrices = None,
    judge_steps: options.JudgeSteps = False,
    calibration: options.Calibration = None,
    gpus: options.Gpus = None,
    unconfined: options.Unconfined = False,
    as_json: options.AsJson = False,
) -> None:
    """Run a suite with a model or your own agent, and grade every attempt."""
    players = options.agent_options(locals()) | options.judge_options(locals())
    if (requests_per_minute or tokens_per_minute) and not (model or proxy_model or user_model or judge):
        raise InputError("a rate cap holds only for requests that tracegrade makes, and your own agent makes its own")

    from ..agents.limits import Limits
    from ..api.gate import gate as apply_gate
    from ..api.report import lazy_summary
    from ..api.run import evaluate
    from ..report.progress import ProgressDisplay
    from ..report.terminal import make_console
    from ..runner.resolve import new_run_path
    from ..runner.suites import load_suite

    budgets: dict[str, Any] = {
        "max_steps": max_steps,
        "max_seconds": max_seconds,
        "max_cost": max_cost,
        "tool_timeout": tool_timeout,
    }
    limits = Limits(**{name: value for name, value in budgets.items() if value is not None})
    with users_prints_on_stderr():
        loaded = load_suite(suite, data)
        if loaded.environment.is_app and (base_url or api_key_env or header) and not model:
            raise InputError(
                "an App's requests go to OPENAI_BASE_URL or ANTHROPIC_BASE_URL, with those providers' keys: "
                "set the variables, or add --model to use --base-url, --api-key-env or --header"
            )
        out = out if out or resume else new_run_path(loaded.name)
        try:
            with ProgressDisplay(make_console(stderr=True)) as display:
                stored = evaluate(
                    loaded,
                    **players,
                    trials=trials,
                    concurrency=concurrency,
                    workers=workers,
                    cluster=cluster,
                    shard=shard,
                    data=data,
                    tasks=task or (),
                    tags=tag or (),
                    limits=limits,
                    faults=fault or (),
                    fault_rate=fault_rate,
                    seed=seed,
                    max_run_cost=max_run_cost,
                    gpus=gpus,
                    calibration=calibration,
                    out=out,
                    resume=resume,
                    preflight=preflight,
                    gate=gate,
                    on_progress=display,
                )
        except KeyboardInterrupt:
            kept = f" Finished attempts are kept: add --out {out} --resume to go on." if out and out.exists() else ""
            complain(f"Interrupted.{kept}")
            raise Exit(INTERRUPTED) from None
    decision = apply_gate(stored, gate) if gate else None
    summary = lazy_summary(stored, brief=not as_json)
    finish_with_report(summary, as_json=as_json, must_be_whole=True, decision=decision)
