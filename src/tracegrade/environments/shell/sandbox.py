"""What every sandbox provides, and how a command in one is watched and ended."""

import contextlib
import os
import selectors
import subprocess
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..._util.processes import kill_group
from ..._util.values import shorten
from ...errors import InfrastructureError

WORKSPACE = "/workspace"
MAX_PROCESSES = 256
MAX_WRITE_MB = 1024  # to any one file, recorded or not
MAX_OUTPUT_BYTES = 20_000  # kept, half from each end
MAX_FLOOD_BYTES = 100_000_000

_SECONDS_TO_START = 30
_TICK = 0.1
_STARTED = b"sandbox started\n"

# The harness holds standard input open and writes nothing, so it ends only when the harness does, however that is.
_SUPERVISOR = """\
exec 3<&0 </dev/null
(read -r _ <&3; kill -9 0) >/dev/null 2>&1 &
echo sandbox started
exec 2>/dev/null
umask 022
{limits}
"$BASH" --norc -c "$1" bash 3<&- 2>&1
exit $?"""


class CommandResult(NamedTuple):
    """How a command ended."""

    status: int | None  # None if it was stopped
    output: str
    stopped: str | None = None  # why

    @property
    def ending(self) -> str:
        return f"stopped: {self.stopped}" if self.stopped else f"exit status {self.status}"


@dataclass(frozen=True)
class Job:
    """A command, and the folders and variables that it runs with."""

    command: str
    workspace: Path
    temporary: Path
    variables: Mapping[str, str]


class Process:
    """A supervisor and all that it starts."""

    def __init__(self, arguments: Sequence[str], **options: Any) -> None:
        try:
            self.popen = subprocess.Popen(
                arguments,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )
        except OSError as error:
            raise InfrastructureError(f"the sandbox did not start: {error}") from None

    def excess(self) -> str | None:
        """The limit that its processes together are over, if any."""
        return None

    def end(self) -> None:
        """Returns once nothing is left running."""
        kill_group(self.popen.pid)
        self.popen.wait()


class Sandbox(ABC):
    """Runs each command in isolation, within limits on time, memory and output."""

    name: str
    workdir = WORKSPACE  # where a command starts

    def __init__(self, memory_mb: int) -> None:
        self.memory_mb = memory_mb

    @abstractmethod
    def start(self, job: Job) -> Process: ...

    def supervisor(self, job: Job, *limits: str) -> list[str]:
        """The arguments for bash. The command is one of them, and never part of a script."""
        limits = (*limits, "-c 0", f"-d {self.memory_mb * 1024}", f"-f {MAX_WRITE_MB * 1024}")
        script = _SUPERVISOR.format(limits="; ".join(f"ulimit {limit}" for limit in limits))
        return ["--norc", "-c", script, "bash", job.command]

    def run(self, job: Job, timeout: float, cancelled: threading.Event) -> CommandResult:
        """Blocks, since a sandbox is tied to the thread that started it."""
        process, output = self.start(job), _Output()
        with process.popen as popen:
            assert popen.stdout is not None
            pipe = popen.stdout.fileno()
            try:
                stopped = _watch(process, pipe, output, timeout, cancelled)
            finally:
                process.end()
            os.set_blocking(pipe, False)
            with contextlib.suppress(BlockingIOError):
                output.add(os.read(pipe, 1 << 20))
        if not (output.has_started or cancelled.is_set()):
            why = shorten(output.text(), 400) or f"{self.name} gave no reason"
            raise InfrastructureError(f"the sandbox did not start: {why}")
        return CommandResult(None if stopped else popen.returncode, output.text(), stopped)


class Unconfined(Sandbox):
    """No sandbox at all: only the variables and the limits on each process apply."""

    name = "unconfined"

    def start(self, job: Job) -> Process:
        variables = {"PATH": search_path(), **variables_for(job, str(job.temporary))}
        return Process(["bash", *self.supervisor(job)], cwd=job.workspace, env=variables)


def search_path() -> str:
    return f"{Path(sys.executable).parent}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def variables_for(job: Job, temporary: str = "/tmp") -> dict[str, str]:
    # Cached bytecode misses an edit made within the second that kept the file's size.
    fixed = {"LANG": "C.UTF-8", "TERM": "dumb", "TZ": "UTC", "PYTHONDONTWRITEBYTECODE": "1"}
    return {"HOME": temporary, **fixed, **job.variables, "TMPDIR": temporary}


class _Output:
    def __init__(self) -> None:
        self.has_started, self.size = False, 0
        self._kept = bytearray()

    def add(self, data: bytes) -> None:
        self._kept += data
        self.size += len(data)
        if not self.has_started and _STARTED in self._kept:
            self.has_started, self._kept = True, self._kept.partition(_STARTED)[2]
            self.size = len(self._kept)
        if len(self._kept) > MAX_OUTPUT_BYTES:
            del self._kept[MAX_OUTPUT_BYTES // 2 : -MAX_OUTPUT_BYTES // 2]

    def text(self) -> str:
        half, cut = MAX_OUTPUT_BYTES // 2, self.size - len(self._kept)
        gap = f"\n[{cut:,} bytes left out]\n".encode() if cut else b""
        return (self._kept[:half] + gap + self._kept[half:]).decode(errors="replace").replace("\0", "\ufffd")


def _watch(process: Process, pipe: int, output: _Output, timeout: float, cancelled: threading.Event) -> str | None:
    """Collect output until the command ends, or say why it must be stopped."""
    began = inspected = time.monotonic()
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while process.popen.poll() is None:
            if not selector.get_map():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.popen.wait(_TICK)
            elif selector.select(_TICK):
                began = began if output.has_started else time.monotonic()
                output.add(data := os.read(pipe, 1 << 20))
                if not data:
                    selector.unregister(pipe)
            now = time.monotonic()
            if cancelled.is_set():
                return "the call was cancelled"
            if now - began > (timeout if output.has_started else _SECONDS_TO_START):
                return f"still running after {timeout:g} seconds"
            if output.size > MAX_FLOOD_BYTES:
                return f"over {MAX_FLOOD_BYTES // 10**6} MB of output"
            if output.has_started and now - inspected > _TICK:
                inspected = now
                if excess := process.excess():
                    return excess
    return None
