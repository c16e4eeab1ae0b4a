"""`tracegrade init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ._output import command_line


def init(folder: Annotated[Path, Argument(metavar="DIR", help="Where to write it.", show_default=False)]) -> None:
    """Write a small working suite and agent to edit."""
    from ..api.init import init_suite
    from ..report.terminal import make_console, say

    console = make_console()
    for path in init_suite(folder):
        say(console, f"Wrote {path}")
    suite, agent = folder / "suite.py", f"{folder / 'agent.py'}:agent"
    say(console, f"\nWith no key:  {command_line('run', suite, '--agent', agent)}")
    say(console, f"With a model: {command_line('run', suite, '--model', 'openai/gpt-4.1-mini')}")
