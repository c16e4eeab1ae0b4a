"""`tracegrade compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from . import _options as options
from ._output import INCONCLUSIVE, print_document

_RUNS_HELP = "Runs of one suite. A may be a folder, for its latest run on an ancestor of B's commit."


def compare(
    runs: Annotated[list[Path], Argument(metavar="A B [C...]", help=_RUNS_HELP, show_default=False)],
    common_tasks: options.CommonTasks = False,
    calibration: options.Calibration = None,
    as_json: options.AsJson = False,
    markdown: options.AsMarkdown = False,
) -> None:
    """Compare runs of one suite, task by task."""
    from ..api import compare as api
    from ..report.comparison import comparison_blocks

    document = api.compare(*runs, common_tasks=common_tasks, calibration=calibration)
    print_document(document, comparison_blocks, as_json=as_json, markdown=markdown)
    if any(pair["verdict"] == "inconclusive" for pair in document["pairs"]):
        raise Exit(INCONCLUSIVE)
