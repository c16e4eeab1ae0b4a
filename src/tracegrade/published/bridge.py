"""A child process that runs an upstream package, under an interpreter of its own if their pins clash with ours."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from .._util.values import shorten
from ..errors import InfrastructureError, InputError

_CHILD = Path(__file__).with_name("bridge_child.py")
_QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "PYTHONHASHSEED": "0",  # so that sets come in one order, in a run and in its replay
}


class BridgeError(InfrastructureError):
    """The child died, hung or raised. `kind` is its exception's class, if it raised one."""

    def __init__(self, message: str, kind: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind


class Bridge:
    """Calls the public functions of `script` in one child, one at a time, from any thread. It starts on first use.

    The script imports nothing of tracegrade. Arguments and results are JSON. After a crash the next call starts a new
    child, which has lost what the old one held: `generation` tells.

    Args:
        variable: the environment variable that may name the interpreter.
        install: how to get the package, for the message when the script cannot import it.
    """

    def __init__(
        self, script: Path, *, variable: str, install: str, variables: Mapping[str, str] | None = None
    ) -> None:
        self._script, self._variable, self._install, self._variables = script, variable, install, variables or {}
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        self.generation = 0

    def call(self, function: str, /, *, timeout: float = 300, **arguments: Any) -> Any:
        """Blocks. Raises InputError if the package is missing, and BridgeError for all else."""
        with self._lock:
            if self._child is None:
                self._start()
            return self._exchange({"function": function, "arguments": arguments}, timeout)

    def close(self) -> None:
        """Stop the child process. The next call starts a new one."""
        if self._child is not None:
            self._child = None
            self._end()

    def _start(self) -> None:
        named = os.environ.get(self._variable)
        python = shutil.which(named) if named else sys.executable
        if python is None:
            raise InputError(f"{self._variable} must name a Python interpreter, and {named} is none")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = subprocess.Popen(
            [python, "-c", f"import runpy; runpy.run_path({str(_CHILD)!r}, run_name='__main__')", self._script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **_QUIET, **self._variables},
            start_new_session=True,  # Ctrl-C is ours to handle; the child ends when its input does
        )
        self._end = weakref.finalize(self, _end, self._child, self._log)
        self.generation += 1
        try:
            self._exchange({"function": None}, 300)
        except BridgeError as error:
            self.close()
            raise InputError(
                f"{python} cannot load the upstream package ({error}). {self._install}; "
                f"if it is in another environment, name that one's python in {self._variable}"
            ) from None

    def _exchange(self, request: Mapping[str, Any], timeout: float) -> Any:
        child = self._child
        assert child and child.stdin and child.stdout
        question, hung = json.dumps(request).encode() + b"\n", threading.Event()

        def give_up() -> None:
            hung.set()
            child.kill()

        watchdog = threading.Timer(timeout, give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            child.stdin.write(question)
            child.stdin.flush()
            reply = json.loads(child.stdout.readline())
        except (OSError, ValueError):
            self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 2000))
            last = shorten("".join(self._log.read().decode(errors="replace").strip().splitlines()[-1:]), 300)
            self.close()
            why = f"gave no answer within {timeout:g} seconds" if hung.is_set() else f"ended: {last or 'no message'}"
            raise BridgeError(f"the upstream package's process {why}") from None
        except BaseException:  # its answer would be taken for the next call's
            self.close()
            raise
        finally:
            watchdog.cancel()
        if "error" in reply:
            raise BridgeError(f"{reply['kind']}: {reply['error']}", reply["kind"])
        return reply["result"]


def _end(child: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    child.kill()
    child.wait()
    for stream in (child.stdin, child.stdout, log):
        with contextlib.suppress(OSError):
            stream and stream.close()
