"""`tracegrade view`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import _options as options


def view(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="Where the runs are.")] = Path(),
    port: Annotated[int, Option(metavar="N", help="The port on 127.0.0.1; 0 takes any free one.")] = 7447,
    gate: options.GateFile = None,
    no_explain: options.NoExplain = False,
    suite: options.SuiteToExplain = None,
    data: options.Data = None,
    review: Annotated[
        Path | None, Option(metavar="FILE", help="A task file whose drafts to accept, reject or edit in the page.")
    ] = None,
) -> None:
    """Browse, compare and label a folder's runs in a browser."""
    from ..report.viewer import server

    server.view(folder, port=port, gate=gate, explain=not no_explain, suite=suite, data=data, review=review)
