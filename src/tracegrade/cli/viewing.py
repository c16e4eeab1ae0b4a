"""The view command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options

GateFile = Annotated[Path | None, Option("--gate", metavar="FILE", help="A gate's rules in TOML, to show its verdict.")]
NoExplain = Annotated[bool, Option("--no-explain", help="Load no suite, which is code, and so explain no failure.")]
SuiteToExplain = Annotated[
    str | None, Option("--suite", metavar="FILE", help="The suite that explains failures. [default: your run's own]")
]


def view(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="Where the runs are.")] = Path(),
    port: Annotated[int, Option(metavar="N", help="The port on 127.0.0.1; 0 takes any free one.")] = 7447,
    gate: GateFile = None,
    no_explain: NoExplain = False,
    suite: SuiteToExplain = None,
    data: options.Data = None,
) -> None:
    """Browse, compare and label a folder's runs in a browser."""
    from ..report.viewer import server

    server.view(folder, port=port, gate=gate, explain=not no_explain, suite=suite, data=data)
