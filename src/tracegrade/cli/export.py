"""`tracegrade export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from . import _options as options
from ._output import print_document, stdout_to_stderr


def export(
    run: options.RunFile,
    out: Annotated[Path, Option(metavar="PATH", help="A new file; for atif, a new folder.", show_default=False)],
    format: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="atif, otlp, csv, jsonl, parquet, chat, preferences, swe-bench or texts. [default: from --out]",
        ),
    ] = None,
    table: Annotated[
        str | None, Option(metavar="NAME", help="attempts, steps or calls, for a flat table. [default: attempts]")
    ] = None,
    trial: Annotated[
        int | None, Option(metavar="N", help="For swe-bench: the trial whose patches are written. [default: 0]")
    ] = None,
    suite: Annotated[
        str | None, Option("--suite", metavar="SUITE", help="For preferences: the suite. [default: the run's own]")
    ] = None,
    data: options.Data = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a run as traces, as a flat table, as training data or as SWE-bench predictions, or its texts."""
    from ..api import export as api
    from ..report.exports import export_blocks

    with stdout_to_stderr():
        document = api.export(run, out, format=format, table=table, trial=trial, suite=suite, data=data)
    print_document(document, export_blocks, as_json=as_json)
