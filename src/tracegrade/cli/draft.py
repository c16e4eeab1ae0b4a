"""`tracegrade draft`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import InputError
from . import _options as options
from ._output import print_document, stdout_to_stderr


def draft(
    source: Annotated[
        Path, Argument(metavar="SOURCE", help="A run, or tickets as CSV, xlsx or JSON Lines.", show_default=False)
    ],
    out: Annotated[Path, Option(metavar="FILE.yaml", help="A new task file.", show_default=False)],
    suite: Annotated[
        str | None, Option("--suite", metavar="SUITE", help="A suite or an environment. [default: the run's own]")
    ] = None,
    data: options.Data = None,
    column: Annotated[
        list[str] | None, Option(metavar="KEY=COLUMN", help="A ticket column, as in prompt=Description; repeatable.")
    ] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Leave out and count tickets that cannot be read.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Write an editable task file from a run's attempts, or from tickets."""
    from ..api import draft as api
    from ..report.exports import draft_blocks

    columns: dict[str, str] = {}
    for each in column or ():
        key, _, name = map(str.strip, each.partition("="))
        if not name or key in columns:
            raise InputError(f"--column is written KEY=COLUMN, as in prompt=Description, once for each key: {each!r}")
        columns[key] = name
    with stdout_to_stderr():
        document = api.draft(source, out, suite=suite, data=data, columns=columns, skip_bad=skip_bad)
    print_document(document, draft_blocks, as_json=as_json)
