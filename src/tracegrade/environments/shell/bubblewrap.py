"""The sandbox on Linux: new namespaces for each command, made by bubblewrap."""

import contextlib
import os
import re
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from ...errors import InfrastructureError
from .mounts import SYSTEM_FOLDERS, Mount
from .sandbox import MAX_PROCESSES, WORKSPACE, Job, Process, Sandbox, search_path, variables_for

_MAX_THREADS = 2048
_OWN_MEMORY = re.compile(rb"^Rss(?:Anon|Shmem):\s*(\d+) kB", re.MULTILINE)


class Bubblewrap(Sandbox):
    """New Linux namespaces for each command."""

    name = "bubblewrap"

    def __init__(self, memory_mb: int, mounts: Sequence[Mount]) -> None:
        super().__init__(memory_mb)
        program = shutil.which("bwrap")
        if program is None:
            raise InfrastructureError("bubblewrap (bwrap) is not installed")
        self._program, self._mounts = program, mounts

    def start(self, job: Job) -> Process:
        variables = {"PATH": search_path(), **variables_for(job)}
        # Before Linux 5.14 this limit counts the user's threads outside the sandbox too.
        is_counted_apart = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)
        arguments = [
            *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--hostname", "sandbox"),
            # With the supervisor as process 1, the kernel ends every other process before bwrap returns.
            *("--as-pid-1", "--die-with-parent", "--new-session"),
            *self._file_system(job),
            *(part for name, value in variables.items() for part in ("--setenv", name, value)),
            *("--chdir", self.workdir, "/bin/bash", *self.supervisor(job, *[f"-u {_MAX_THREADS}"] * is_counted_apart)),
        ]
        return _Namespace(self._program, arguments, self.memory_mb)

    def _file_system(self, job: Job) -> list[str]:
        own = ["--bind", str(job.workspace), WORKSPACE]
        return ["--bind", str(job.temporary), "/tmp", *self._system(), *own, "--remount-ro", "/"]

    def _system(self) -> list[str]:
        arguments = []
        for folder in filter(Path.is_symlink, SYSTEM_FOLDERS):
            arguments += ["--symlink", str(folder.readlink()), str(folder)]
        sealed = ["/dev"]  # like the root, these are memory, which nothing would limit
        for place, source, is_cover in self._mounts:
            if is_cover and source.is_dir():
                arguments += ["--tmpfs", str(place)]
                sealed.append(str(place))
            else:
                arguments += ["--ro-bind", os.devnull if is_cover else str(source), str(place)]
        arguments += ["--proc", "/proc", "--dev", "/dev", "--size", str(self.memory_mb << 18), "--tmpfs", "/dev/shm"]
        return arguments + [part for place in sealed for part in ("--remount-ro", place)]


class _Namespace(Process):
    def __init__(self, program: str, arguments: Sequence[str], memory_mb: int) -> None:
        self._memory_mb = memory_mb
        reading, writing = os.pipe()
        with os.fdopen(reading, "rb") as info:
            try:
                super().__init__([program, "--info-fd", str(writing), *arguments], env={}, cwd="/", pass_fds=[writing])
            finally:
                os.close(writing)
            found = next(filter(None, (re.search(rb'"child-pid": (\d+)', line) for line in info)), None)
            if found:  # bwrap dies if the rest has nowhere to go
                next((line for line in info if line.startswith(b"}")), None)
        self._first = int(found[1]) if found else None

    def excess(self) -> str | None:
        """Resource limits hold for each process alone, and the one on their number does not bind root."""
        kilobytes = 0
        with contextlib.suppress(OSError):
            processes = [each for each in Path(f"/proc/{self._first}/root/proc").iterdir() if each.name.isdigit()]
            if len(processes) > MAX_PROCESSES:
                return f"over {MAX_PROCESSES} processes"
            for process in processes:
                with contextlib.suppress(OSError):
                    kilobytes += sum(map(int, _OWN_MEMORY.findall((process / "status").read_bytes())))
        return f"over {self._memory_mb} MB of memory" if kilobytes > self._memory_mb * 1024 else None

    def end(self) -> None:
        if self._first and self.popen.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._first, signal.SIGKILL)
            self.popen.wait()
        if self.popen.poll() is None:
            super().end()
