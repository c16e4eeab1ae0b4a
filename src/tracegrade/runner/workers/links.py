"""Starting workers, and the connection to one that is a process on this machine."""

import asyncio
import contextlib
import os
import sys
from dataclasses import dataclass
from typing import Protocol, cast

from ..._util.processes import ProcessGroup
from ...errors import InputError

SECONDS_TO_CLEAN_UP = 5  # for a worker that was told to end
SECONDS_WITHOUT_WORKERS = 60  # for which a cluster is waited for
_SECONDS_TO_DRAIN = 0.5
_MOST_SECONDS_STOPPED = 5  # by a signal


class Link(Protocol):
    """The connection to one worker."""

    name: str

    def send(self, data: bytes) -> None: ...

    async def receive(self) -> bytes:
        """What has arrived, in order. Empty once the worker is gone."""

    def kill(self) -> None:
        """For a worker that no longer answers."""

    async def close(self) -> None:
        """End the worker, if it is still there."""


class Launcher(Protocol):
    """Starts workers, on this machine or on a cluster."""

    can_grow: bool  # whether workers may join beyond those that `open` counted

    async def open(self) -> int:
        """How many workers there are."""

    async def launch(self) -> Link | None:
        """A new worker, or None if there is no room for one now."""

    def ban(self, link: Link) -> None:
        """Start no other worker like this one."""

    async def close(self) -> None: ...


@dataclass
class LocalLauncher:
    """Starts up to `count` workers as child processes."""

    count: int
    can_grow: bool = False
    _is_banned: bool = False

    async def open(self) -> int:
        return self.count

    async def launch(self) -> Link | None:
        return None if self._is_banned else await start_process()

    def ban(self, link: Link) -> None:
        self._is_banned = True

    async def close(self) -> None:
        pass


async def start_process() -> "ProcessLink":
    """Start a worker on this machine."""
    # With this process's import path. In a session of its own, so that Ctrl-C reaches only the writer.
    code = "import sys; sys.path[:] = sys.argv[2:]; from tracegrade.runner.workers.worker import main; main()"
    words = [sys.executable, "-c", code, "tracegrade-worker", *map(str, sys.path)]
    group = ProcessGroup(SECONDS_TO_CLEAN_UP + 1)
    try:
        _, link = await asyncio.get_running_loop().subprocess_exec(
            lambda: ProcessLink(group), *words, stderr=None, env=os.environ | group.variables, start_new_session=True
        )
    except OSError as error:
        group.end()
        raise InputError(f"a worker cannot be started: {error}") from None
    return link


class ProcessLink(asyncio.SubprocessProtocol):
    """Over the worker's standard input and output. It ends when its input does, and so when this process dies."""

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group
        self._arrived: list[bytes] = []
        self._has_data, self._has_exited = asyncio.Event(), asyncio.Event()
        self._is_over = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._input = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))
        self.name = f"process {self._process.get_pid()}"
        self._group.started(self._process.get_pid())
        if hasattr(os, "waitid"):
            self._kill_if_stopped(0)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._arrived.append(data)
        self._has_data.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._end()

    def process_exited(self) -> None:
        self._has_exited.set()
        self._group.end(with_strays=self._process.get_returncode() != 0)
        # A process that it forked may hold the pipe open.
        asyncio.get_running_loop().call_later(_SECONDS_TO_DRAIN, self._end)

    def send(self, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(data)

    async def wait_for_data(self) -> None:
        while not (self._arrived or self._is_over):
            self._has_data.clear()
            await self._has_data.wait()

    async def receive(self) -> bytes:
        await self.wait_for_data()
        arrived, self._arrived = self._arrived, []
        return b"".join(arrived)

    def kill(self) -> None:
        self._group.end()
        self._process.close()

    async def close(self) -> None:
        with contextlib.closing(self._process), contextlib.suppress(TimeoutError):  # closing kills it
            self._input.close()
            await asyncio.wait_for(self._has_exited.wait(), SECONDS_TO_CLEAN_UP + 1)

    def _kill_if_stopped(self, seconds: int) -> None:
        if seconds >= _MOST_SECONDS_STOPPED:
            self.kill()
        elif not self._has_exited.is_set():
            with contextlib.suppress(ChildProcessError):
                is_stopped = os.waitid(os.P_PID, self._process.get_pid(), os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
                asyncio.get_running_loop().call_later(1, self._kill_if_stopped, seconds + 1 if is_stopped else 0)

    def _end(self) -> None:
        self._is_over = True
        self._has_data.set()
