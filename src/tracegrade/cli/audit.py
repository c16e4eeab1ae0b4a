"""`tracegrade audit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from . import _options as options
from ._output import FAILED, INCONCLUSIVE, gc_slowed, print_json, stdout_to_stderr


@gc_slowed()
def audit(
    suite: Annotated[str, Argument(metavar="SUITE", help="A suite's file or name.", show_default=False)],
    data: options.Data = None,
    task: Annotated[list[str] | None, Option(metavar="ID", help="Only this task id or pattern; repeatable.")] = None,
    tag: Annotated[list[str] | None, Option(metavar="NAME", help="Only tasks with this tag; repeatable.")] = None,
    traffic: Annotated[
        Path | None, Option(metavar="RUN", help="Imported production traces: list their calls that no task has.")
    ] = None,
    unconfined: options.Unconfined = False,
    as_json: options.AsJson = False,
) -> None:
    """Look for mistakes in a suite, without a model: exit 1 if there are any, 3 if tasks could not be run."""
    from ..api import audit as api

    with stdout_to_stderr():
        document = api.audit(suite, data=data, tasks=task or (), tags=tag or (), traffic=traffic)
    if as_json:
        print_json(document)
    else:
        from ..report.diagnosis import audit_blocks
        from ..report.terminal import make_console, print_blocks

        print_blocks(make_console(), audit_blocks(document))
    raise Exit({"faulty": FAILED, "inconclusive": INCONCLUSIVE, "sound": 0}[document["verdict"]])
