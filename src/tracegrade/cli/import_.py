"""`tracegrade import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import _options as options
from ._output import finish_with_report, stdout_to_stderr


def import_(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Files, folders, or - for stdin.", show_default=False)
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The run file to make, or to add to.", show_default=False)],
    *,
    append: Annotated[bool, Option("--append", help="Add the traces that the run does not hold yet.")] = False,
    suite: Annotated[
        str | None, Option(metavar="NAME", help="Apply its rules, and replay traces of its tasks.")
    ] = None,
    data: options.Data = None,
    unconfined: options.Unconfined = False,
    outcomes: Annotated[Path | None, Option(metavar="TABLE", help="CSV or JSON Lines: task, trial, result.")] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Leave out bad records, and count them.")] = False,
    day: Annotated[
        str | None, Option(metavar="DATE", help="The day of traces that have no time. [default: today]")
    ] = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help="Where days begin. [default: UTC]")] = None,
    judging: options.JudgeOptions,
    verbose: options.Verbose = False,
    as_json: options.AsJson = False,
) -> None:
    """Grade traces that other tools wrote. The format is detected from the content."""
    from ..api.import_ import import_traces
    from ..api.report import summarize

    with stdout_to_stderr():
        stored = import_traces(
            files,
            out,
            suite=suite,
            data=data,
            outcomes=outcomes,
            skip_bad=skip_bad,
            append=append,
            day=day,
            timezone=timezone,
            **options.judge_arguments(judging),
        )
    finish_with_report(summarize(stored), as_json=as_json, require_complete=False)
