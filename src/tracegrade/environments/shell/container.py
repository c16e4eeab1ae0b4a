"""The sandbox from an image: a container for each command, run by Podman or Docker."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...errors import InfrastructureError, InputError
from .mounts import Mount
from .sandbox import MAX_PROCESSES, WORKSPACE, Job, Process, Sandbox, variables_for

ENGINE = "TRACEGRADE_CONTAINER_ENGINE"

_SECONDS_TO_ANSWER = 20


def find_engine() -> str:
    if chosen := os.environ.get(ENGINE):
        if (engine := shutil.which(chosen)) is None:
            raise InputError(f"{ENGINE} is {chosen!r}, and there is no such program: give podman, docker or a path")
        return engine
    engine = shutil.which("podman") or shutil.which("docker")
    if engine is None:
        raise InfrastructureError("image= needs Podman or Docker, and neither is installed")
    return engine


class EngineSetup(NamedTuple):
    """What decides who owns a container's files, and whether it may open them."""

    is_podman: bool
    is_rootless: bool = False
    has_selinux: bool = False
    remaps_users: bool = False  # Docker's userns-remap


def read_setup(engine: str) -> EngineSetup:
    """Asks the engine, since `docker` may be Podman's alias. One that cannot say fails later, with its own message."""
    command = [engine, "info", "--format", "{{json .}}"]
    try:
        info = json.loads(subprocess.run(command, capture_output=True, timeout=_SECONDS_TO_ANSWER, check=True).stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        return EngineSetup(
            Path(engine).name == "podman", is_rootless=Path(engine).name == "podman" and os.getuid() != 0
        )
    if "host" in info:
        security = info["host"].get("security", {})
        return EngineSetup(True, bool(security.get("rootless")), bool(security.get("selinuxEnabled")))
    options = {option.partition(",")[0] for option in info.get("SecurityOptions") or ()}
    return EngineSetup(False, "name=rootless" in options, "name=selinux" in options, "name=userns" in options)


class Container(Sandbox):
    """A container for each command."""

    def __init__(self, memory_mb: int, mounts: Sequence[Mount], engine: str, image: str) -> None:
        super().__init__(memory_mb)
        self.name = Path(engine).name
        self._mounts, self._engine, self._image = mounts, engine, image

    @cached_property
    def setup(self) -> EngineSetup:
        return read_setup(self._engine)

    def start(self, job: Job) -> Process:
        name = f"tracegrade-{os.urandom(8).hex()}"
        return _Running(self.command_line(job, name), [self._engine, "rm", "--force", name])

    def command_line(self, job: Job, name: str) -> list[str]:
        arguments = [
            *(self._engine, "run", "--rm", "--interactive", f"--name={name}", "--pull=never", "--hostname=sandbox"),
            *("--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
            *(f"--memory={self.memory_mb}m", f"--memory-swap={self.memory_mb}m", f"--pids-limit={MAX_PROCESSES}"),
            *self._user_options(),
            *["--http-proxy=false"] * self.setup.is_podman,
        ]
        access = "rw"
        if self.setup.has_selinux and self._mounts:
            arguments.append("--security-opt=label=disable")  # relabelling the user's own files would outlast the run
        elif self.setup.has_selinux:
            access = "rw,z"
        arguments += [_volume(source, place, access) for place, source in self._writable(job).items()]
        for place, source, is_cover in self._mounts:
            if is_cover and source.is_dir():
                arguments.append(f"--tmpfs={place}:ro" + ",notmpcopyup" * self.setup.is_podman)
            else:
                arguments.append(_volume(os.devnull if is_cover else source, place, "ro"))
        arguments += [f"--env={variable}={value}" for variable, value in variables_for(job).items()]
        return [*arguments, f"--workdir={self.workdir}", "--entrypoint=bash", self._image, *self.supervisor(job)]

    def _user_options(self) -> list[str]:
        """Commands run as whoever is this user on the host, so that both can change the workspace."""
        setup, own = self.setup, f"--user={os.getuid()}:{os.getgid()}"
        if setup.is_rootless:
            return [own, "--userns=keep-id"] if setup.is_podman else ["--user=0:0"]
        return [own, "--userns=host"] if setup.remaps_users else [own]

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
                subprocess.run(self._removal, capture_output=True, timeout=_SECONDS_TO_ANSWER, check=False)
            super().end()
