"""`tracegrade review`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, getchar

from ..errors import InputError
from . import _options as options
from ._output import print_json, stdout_to_stderr


def review(
    source: Annotated[
        Path, Argument(metavar="SOURCE", help="A task file, or a run whose tasks failed.", show_default=False)
    ],
    suite: Annotated[
        str | None, Option("--suite", metavar="SUITE", help="A suite or an environment. [default: the source's own]")
    ] = None,
    data: options.Data = None,
    as_json: options.AsJson = False,
) -> None:
    """Accept or reject what drafted tasks expect, or a run's new outcomes, with one key each."""
    from ..api.review import Review
    from ..report.review import ReviewScreen
    from ..report.terminal import make_console, say

    with stdout_to_stderr():
        opened = Review(source, suite, data)
    if as_json:
        return print_json(opened.document())
    console = make_console()
    if not opened.groups:
        for line in [f"Nothing in {source} waits for review.", *opened.notes]:
            say(console, line)
        return None
    opened.file.require_editable()
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("review reads keys from a terminal, and there is none; --json prints what it would show")
    return ReviewScreen(opened, console, getchar).run()
