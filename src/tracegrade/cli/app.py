"""The `tracegrade` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Annotated

import typer

from ..errors import InputError
from ._options import with_option_groups
from ._output import BAD_INPUT, INTERRUPTED, gc_paused, print_error
from .audit import audit
from .calibrate import calibrate
from .compare import compare
from .demo import demo
from .draft import draft
from .explain import explain
from .export import export
from .fork import fork
from .gate import gate
from .grade import grade
from .history import history
from .import_ import import_
from .improve import improve
from .init import init
from .merge import merge
from .report import report
from .review import review
from .run import run
from .serve import serve
from .show import show
from .suites import suites
from .view import view

_SECONDS_TO_EXIT = 10

app = typer.Typer(
    name="tracegrade",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit codes: 0 done; 1 gate or audit failed; 2 bad input; 3 inconclusive or errored; 130 interrupted.",
)

_COMMANDS: list[Callable[..., None]] = [
    demo,
    init,
    suites,
    run,
    merge,
    import_,
    report,
    show,
    grade,
    gc_paused()(compare),
    gc_paused()(gate),
    history,
    explain,
    fork,
    improve,
    audit,
    serve,
    calibrate,
    view,
    draft,
    review,
    export,
]
for command in _COMMANDS:
    summary = (command.__doc__ or "").partition("\n")[0]  # given, or the list of commands would cut it short
    app.command(command.__name__.rstrip("_"), short_help=summary)(with_option_groups(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tracegrade {version('tracegrade')}")
        raise typer.Exit


@app.callback()
def tracegrade(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Did the agent finish the job, where did it break, and can you ship?"""


def main() -> None:
    """The entry point. Sets up signals and streams, and runs the command."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)
    sys.excepthook = _print_crash
    sys.unraisablehook = _unless_interrupted
    try:
        _dispatch()
    except SystemExit as leaving:
        # Python waits for threads that an agent left hanging. The result is out, so they get only a few seconds.
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        last_resort = threading.Timer(_SECONDS_TO_EXIT, os._exit, [leaving.code or 0])
        last_resort.daemon = True
        last_resort.start()
        raise


def _dispatch() -> None:
    try:
        app(prog_name="tracegrade")
    except InputError as error:
        print_error(f"Error: {error}")
        sys.exit(BAD_INPUT)
    except OSError as error:
        print_error(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}")
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _print_crash(kind: type[BaseException], error: BaseException, frames: object) -> None:
    import traceback

    print_error("".join(traceback.format_exception(error)).rstrip())


def _unless_interrupted(event: "sys.UnraisableHookArgs") -> None:
    """A second Ctrl-C may land in a finaliser, where Python would print it as an error."""
    if event.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(event)


def _interrupt(*_: object) -> None:
    """A CI runner's request to stop, or a closed terminal, is treated like Ctrl-C."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler):
        raise KeyboardInterrupt
    handler(signal.SIGINT, None)
