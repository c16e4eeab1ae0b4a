"""`tracegrade merge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import _options as options
from ._output import finish_with_report


def merge(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Files written with --shard.", show_default=False)],
    out: Annotated[Path, Option(metavar="RUN", help="The merged run, a new file.", show_default=False)],
    as_json: options.AsJson = False,
) -> None:
    """Join the shards of one run; exit 3 if attempts are missing or errored."""
    from ..api import merge as api
    from ..api.report import lazy_summary

    merged = api.merge(*runs, out=out)
    finish_with_report(lazy_summary(merged, brief=not as_json), as_json=as_json, require_complete=True)
