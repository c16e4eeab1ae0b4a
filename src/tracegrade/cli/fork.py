"""`tracegrade fork`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from . import _options as options
from ._output import INCONCLUSIVE, command_line, print_json, users_prints_on_stderr

_CALL_HELP = "Make step N this call; repeat it for parallel calls."


def fork(
    run: options.RunFile,
    task: Annotated[str, Argument(metavar="TASK", help="A task's id.", show_default=False)],
    at: Annotated[int, Option(metavar="N", help="The first step to take anew.", show_default=False)],
    trial: Annotated[int | None, Option(metavar="N", help="The trial to fork. [default: the first failed]")] = None,
    trials: Annotated[int, Option(metavar="N", help="How often to go on from there.")] = 5,
    model: options.ModelName = None,
    agent: options.Agent = None,
    agent_command: options.AgentCommand = None,
    agent_url: options.AgentUrl = None,
    proxy_model: options.ProxyModel = None,
    call: Annotated[list[str] | None, Option(metavar="'TOOL {JSON}'", help=_CALL_HELP)] = None,
    suite: Annotated[str | None, Option(metavar="FILE", help="The suite. [default: the run's own]")] = None,
    data: options.Data = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The new run file. [default: one in runs/]")] = None,
    concurrency: Annotated[int | None, Option(metavar="N", help="Attempts in flight. [default: the run's]")] = None,
    base_url: options.BaseUrl = None,
    api_key_env: options.KeyVariable = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    max_tokens_field: options.MaxTokensField = None,
    reasoning_effort: options.Effort = None,
    parallel_calls: options.ParallelCalls = None,
    stream: options.Stream = None,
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
    unconfined: options.Unconfined = False,
    as_json: options.AsJson = False,
) -> None:
    """Go on live from before a step of an attempt, and see how often it passes.

    Without --model or --agent, the run's own goes on, and model options change single settings of it.
    """
    players = options.agent_changes(locals()) | options.judge_options(locals())

    from ..api import fork as api
    from ..report.diagnosis import fork_blocks
    from ..report.progress import ProgressDisplay
    from ..report.terminal import make_console, print_blocks, say

    with users_prints_on_stderr(), ProgressDisplay(make_console(stderr=True)) as display:
        stored = api.fork(
            run,
            task,
            at=at,
            trial=trial,
            trials=trials,
            **players,
            call=call,
            concurrency=concurrency,
            suite=suite,
            data=data,
            out=out,
            on_progress=display,
        )
    summary = api.summarize_fork(stored)
    if as_json:
        print_json(summary)
    else:
        console = make_console()
        print_blocks(console, fork_blocks(summary))
        say(console, f"\nStored in {stored.path}")
        for status, number in {each["status"]: each["trial"] for each in reversed(summary["trials"])}.items():
            say(console, f"See one that {status}: {command_line('show', stored.path, task, '--trial', number)}")
    if summary["attempts"]["errored"] or summary["attempts"]["missing"]:
        raise Exit(INCONCLUSIVE)
