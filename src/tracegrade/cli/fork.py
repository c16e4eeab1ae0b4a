"""`tracegrade fork`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from . import _options as options
from ._output import INCONCLUSIVE, command_line, print_json, stdout_to_stderr

_CALL_HELP = "Make step N this call; repeat it for parallel calls."


def fork(
    run: options.RunFile,
    task: Annotated[str, Argument(metavar="TASK", help="A task's id.", show_default=False)],
    at: Annotated[int, Option(metavar="N", help="The first step to run again.", show_default=False)],
    *,
    trial: Annotated[int | None, Option(metavar="N", help="The trial to fork. [default: the first failed]")] = None,
    trials: Annotated[int, Option(metavar="N", help="How many attempts to continue from there.")] = 5,
    call: Annotated[list[str] | None, Option(metavar="'TOOL {JSON}'", help=_CALL_HELP)] = None,
    suite: options.SuiteOfRun = None,
    data: options.Data = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The new run file. [default: one in runs/]")] = None,
    concurrency: Annotated[int | None, Option(metavar="N", help="Attempts in flight. [default: the run's]")] = None,
    agents: options.AgentOptions,
    settings: options.ModelOptions,
    judging: options.JudgeOptions,
    unconfined: options.Unconfined = False,
    verbose: options.Verbose = False,
    as_json: options.AsJson = False,
) -> None:
    """Continue an attempt from just before one of its steps, and see how often it passes.

    Without --model or --agent, the run's own agent continues, and model options override its settings.
    """
    arguments = options.agent_arguments(agents, settings) | options.judge_arguments(judging, agents, settings)
    changes = settings.pacing if agents.model else settings.sampling | settings.server | settings.pacing

    from ..api import fork as api
    from ..report.diagnosis import fork_blocks
    from ..report.progress import ProgressDisplay
    from ..report.terminal import make_console, print_blocks, say

    with stdout_to_stderr(), ProgressDisplay(make_console(stderr=True)) as display:
        stored = api.fork(
            run,
            task,
            at=at,
            trial=trial,
            trials=trials,
            **arguments,
            settings=changes,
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
