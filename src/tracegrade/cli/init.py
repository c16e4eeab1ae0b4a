"""`tracegrade init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import InputError
from ._output import command_line


def init(
    folder: Annotated[
        Path | None, Argument(metavar="DIR", help="Where to write it. With --app, by default here.", show_default=False)
    ] = None,
    app: Annotated[
        Path | None, Option(metavar="DIR", help="An existing app's source, to write evals.py and entry.py for.")
    ] = None,
) -> None:
    """Write a suite for your existing app, or a small working suite and agent to edit."""
    from ..api.init import init_app, init_suite
    from ..report.terminal import make_console, say

    console = make_console()
    if app is not None:
        written = init_app(app, folder or ".")
        say(console, f"Wrote {' and '.join(map(str, written['files']))}")
        sections = {
            "Guessed from the source; check them": written["guesses"],
            "Still to fill in, in evals.py": written["missing"],
        }
        for title, lines in sections.items():
            if lines:
                say(console, f"\n{title}", "bold")
            for line in lines:
                say(console, f"  {line}")
        return say(console, f"\nThen, with the key of the app's model set: {command_line('run', written['files'][0])}")
    if folder is None:
        raise InputError("give a folder to write a small suite in, or --app with the folder of an existing app")
    for path in init_suite(folder):
        say(console, f"Wrote {path}")
    suite, agent = folder / "suite.py", f"{folder / 'agent.py'}:agent"
    say(console, f"\nWith no key:  {command_line('run', suite, '--agent', agent)}")
    say(console, f"With a model: {command_line('run', suite, '--model', 'openai/gpt-4.1-mini')}")
