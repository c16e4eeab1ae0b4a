"""`tracegrade show`."""

from typing import Annotated

from typer import Argument, Option

from . import _options as options
from ._output import print_json


def show(
    run: options.RunFile,
    task: Annotated[str, Argument(metavar="TASK", help="A task's id.", show_default=False)],
    trial: Annotated[int | None, Option(metavar="N", help="The trial, from 0. [default: the first]")] = None,
    full: Annotated[bool, Option("--full", help="Print long values in full, and the model's reasoning.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Print one trace: steps, verdicts, state changes and checks."""
    from ..api import show as api

    attempt = api.show(run, task, trial)
    if as_json:
        print_json(attempt)
    else:
        from ..report.attempt import print_attempt
        from ..report.terminal import make_console

        print_attempt(make_console(), attempt, full=full)
