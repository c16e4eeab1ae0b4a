"""`tracegrade suites`."""

from typing import Annotated

from typer import Argument

from . import _options as options
from ._output import print_document


def suites(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Only this suite.", show_default=False)] = None,
    as_json: options.AsJson = False,
    markdown: options.AsMarkdown = False,
) -> None:
    """List the published suites and those of plug-ins, with what each needs and its known weaknesses."""
    from ..api.suites import list_suites
    from ..report.cards import suite_blocks

    print_document(list_suites(name), suite_blocks, as_json=as_json, markdown=markdown)
