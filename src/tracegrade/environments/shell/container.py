"""The sandbox from an image: a container for each command, run by Podman or Docker."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ...errors import InfrastructureError
from .mounts import Mount
from .sandbox import MAX_PROCESSES, WORKSPACE, Job, Process, Sandbox, variables_for

_SECONDS_TO_REMOVE = 20


def find_engine() -> str:
    engine = shutil.which("podman") or shutil.which("docker")
    if engine is None:
        raise InfrastructureError("image= needs Podman or Docker, and neither is installed")
    return engine


class Container(Sandbox):
    """A container for each command."""

    def __init__(self, memory_mb: int, mounts: Sequence[Mount], engine: str, image: str) -> None:
        super().__init__(memory_mb)
        self.name = Path(engine).name
        self._mounts, self._engine, self._image = mounts, engine, image

    def start(self, job: Job) -> Process:
        name = f"tracegrade-{os.urandom(8).hex()}"
        return _Running(self.command_line(job, name), [self._engine, "rm", "--force", name])

    def command_line(self, job: Job, name: str) -> list[str]:
        arguments = [
            *(self._engine, "run", "--rm", "--interactive", f"--name={name}", "--pull=never", "--hostname=sandbox"),
            *("--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
            *(f"--memory={self.memory_mb}m", f"--memory-swap={self.memory_mb}m", f"--pids-limit={MAX_PROCESSES}"),
            f"--user={os.getuid()}:{os.getgid()}",
        ]
        if self.name == "podman":
            arguments += ["--http-proxy=false", *["--userns=keep-id"] * (os.getuid() != 0)]
        arguments += [_volume(source, place, "rw") for place, source in self._writable(job).items()]
        for place, source, is_cover in self._mounts:
            if is_cover and source.is_dir():
                arguments.append(f"--tmpfs={place}:ro" + ",notmpcopyup" * (self.name == "podman"))
            else:
                arguments.append(_volume(os.devnull if is_cover else source, place, "ro"))
        arguments += [f"--env={variable}={value}" for variable, value in variables_for(job).items()]
        return [*arguments, f"--workdir={self.workdir}", "--entrypoint=bash", self._image, *self.supervisor(job)]

    def _writable(self, job: Job) -> dict[str, Path]:
        return {WORKSPACE: job.workspace, "/tmp": job.temporary}


def _volume(source: Path | str, place: Path | str, access: str) -> str:
    if ":" in f"{source}{place}":
        raise InfrastructureError(f"{source} cannot be mounted in a container, since its path holds a colon")
    return f"--volume={source}:{place}:{access}"


class _Running(Process):
    def __init__(self, arguments: Sequence[str], removal: Sequence[str]) -> None:
        super().__init__(arguments)
        self._removal = removal

    def end(self) -> None:
        if self.popen.poll() is None:  # killing the client would leave the container running
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run(self._removal, capture_output=True, timeout=_SECONDS_TO_REMOVE, check=False)
            super().end()
