"""`tracegrade explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import _options as options
from ._output import gc_slowed, print_json, stdout_to_stderr


@gc_slowed()
def explain(
    run: options.RunFile,
    task: Annotated[str | None, Argument(metavar="[TASK]", help="Only this task.", show_default=False)] = None,
    trial: Annotated[int | None, Option(metavar="N", help="Only this trial of that task.")] = None,
    everything: Annotated[bool, Option("--all", help="Show every failed attempt, not a few for each cause.")] = False,
    budget: Annotated[int, Option(metavar="N", help="The most replays to spend on one attempt.")] = 1000,
    baseline: Annotated[
        Path | None,
        Option(metavar="RUN|DIR", help="Where a task passed in this run, show how the prompt and tools have changed."),
    ] = None,
    judge: Annotated[
        str | None,
        Option(metavar="PREFIX/NAME", help="A model that chooses where each failure began, and whose it was."),
    ] = None,
    judge_base_url: Annotated[str | None, Option(metavar="URL", help="The judge's server.")] = None,
    judge_api_key_env: Annotated[
        str | None, Option(metavar="NAME", help="The variable that holds the judge's API key.")
    ] = None,
    judge_price: Annotated[
        str | None, Option(metavar="input=X,output=Y", help="The judge's prices, in dollars per million tokens.")
    ] = None,
    suite: options.SuiteOfRun = None,
    data: options.Data = None,
    unconfined: options.Unconfined = False,
    as_json: options.AsJson = False,
) -> None:
    """Show by replay where each failed attempt broke, and what to fix first."""
    from ..api import explain as api
    from ..report.diagnosis import explanation_blocks
    from ..report.terminal import make_console, print_blocks

    model = options.judge_arguments(options.JudgeOptions(judge, judge_base_url, judge_api_key_env, judge_price)).get(
        "judge"
    )
    with stdout_to_stderr():
        document = api.explain(run, task, trial, suite=suite, data=data, budget=budget, baseline=baseline, judge=model)
    if as_json:
        print_json(document)
    else:
        print_blocks(make_console(), explanation_blocks(document, everything=everything or task is not None))
