"""`tracegrade serve`."""

import contextlib
import queue
import signal
import threading
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ..errors import InputError
from . import _options as options
from ._output import INCONCLUSIVE, print_json, stdout_to_stderr


def serve(
    suite: Annotated[str, Argument(metavar="SUITE", help="A suite's file or name.", show_default=False)],
    task: Annotated[str, Argument(metavar="TASK", help="A task's id.", show_default=False)],
    port: Annotated[
        int, Option(metavar="N", help="The port on 127.0.0.1. [default: a free one]", show_default=False)
    ] = 0,
    out: Annotated[Path | None, Option(metavar="RUN", help="Keep the attempt in this run file.")] = None,
    data: options.Data = None,
    user_model: Annotated[str | None, Option(metavar="PREFIX/NAME", help="The model of a simulated user.")] = None,
    user_base_url: Annotated[str | None, Option(metavar="URL", help="The server of --user-model.")] = None,
    user_api_key_env: options.UserKeyVariable = None,
    unconfined: options.Unconfined = False,
    verbose: options.Verbose = False,
    as_json: options.AsJson = False,
) -> None:
    """Serve one task's tools over MCP, to try by hand, and grade the attempt."""
    from ..api import serve as api
    from ..models.base import Model
    from ..report.attempt import print_attempt
    from ..report.terminal import make_console, say

    if not user_model and (user_base_url or user_api_key_env):
        raise InputError("--user-base-url and --user-api-key-env need --user-model")
    user = Model(user_model, base_url=user_base_url, api_key_env=user_api_key_env) if user_model else None
    terminal = _Terminal()
    with stdout_to_stderr():
        attempt = api.serve(
            suite, task, terminal.take_turn, on_call=terminal.show_call, port=port, user_model=user, out=out, data=data
        )
    if as_json:
        print_json(attempt)
    else:
        console = make_console()
        console.print()
        print_attempt(console, attempt)
        if out:
            say(console, f"\nStored in {out}")
    if attempt["status"] == "errored":
        raise Exit(INCONCLUSIVE)


class _Terminal:
    """Shows the conversation, and reads the person's replies from standard input."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._is_reading = False

    async def take_turn(self, request: dict[str, Any]) -> str | None:
        from .._util.threads import in_thread
        from ..agents.external.contract import last_said

        usual_handler = signal.signal(signal.SIGINT, self._leave)
        try:
            if not self._is_reading:
                self._is_reading = True
                threading.Thread(target=self._read, daemon=True).start()
                _say(f"MCP URL: {request['mcp_url']}", "bold")
                _say("Call the tools, then type a reply, if any, and press Enter. Ctrl-C or Ctrl-D grades at once.\n")
                if policy := last_said(request, "system"):
                    _say(f"Policy: {policy}")
            _say(f"User: {last_said(request, 'user')}", "bold")
            return await in_thread(self._lines.get)
        finally:
            signal.signal(signal.SIGINT, usual_handler)

    def show_call(self, call: dict[str, Any]) -> None:
        from .._util.values import brief, shorten

        line = f"  {call['tool']} {brief(call['arguments'], 200)} -> {shorten(call['result'], 200)}"
        _say(line, "red" if call["error"] else "")

    def _leave(self, *_: object) -> None:
        self._lines.put(None)

    def _read(self) -> None:
        # Unbuffered: Python aborts at exit if a thread still holds the lock of sys.stdin.
        with contextlib.suppress(OSError), open(0, "rb", buffering=0, closefd=False) as lines:
            for line in lines:
                self._lines.put(line.decode(errors="replace").strip())
        self._leave()


def _say(line: str, style: str = "") -> None:
    from ..report.terminal import make_console, say

    say(make_console(stderr=True), line, style)
