"""`tracegrade history`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import _options as options
from ._output import print_document

_RUNS_SHOWN = 20


def history(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder of runs.")] = Path("runs"),
    last: Annotated[
        int | None,
        Option(metavar="N", help=f"List each suite's latest N runs. [default: {_RUNS_SHOWN}; all with --json]"),
    ] = None,
    as_json: options.AsJson = False,
    markdown: options.AsMarkdown = False,
) -> None:
    """Show a folder's runs over time: what changed, since when tasks fail, and which are flaky."""
    from ..api import history as api
    from ..report.history import history_blocks

    document = api.history(folder, last=_RUNS_SHOWN if last is None and not as_json else last)
    print_document(document, history_blocks, as_json=as_json, markdown=markdown)
