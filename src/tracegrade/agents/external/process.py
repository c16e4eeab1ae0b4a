"""Runs a program in a process group of its own, which does not outlive it."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from ..._util.processes import ProcessGroup

_STDERR_KEPT = 16 * 2**10
_GRACE_SECONDS = 2


class Finished(NamedTuple):
    """A program's exit code and output."""

    code: int | None  # negative for a signal; None if it was stopped for writing too much
    stdout: bytes
    stderr: bytes  # its end


class _OutputCollector(asyncio.SubprocessProtocol):
    """`Process.wait` would wait for the pipes too, which a child left in the background holds open."""

    def __init__(self, max_bytes: int) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.exited, self.done, self.drained = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.wrote_too_much = False
        self._max_bytes = max_bytes

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.stderr = (self.stderr + data)[-_STDERR_KEPT:]
        elif self.wrote_too_much or len(self.stdout) + len(data) > self._max_bytes:
            self.wrote_too_much = True
            self.done.set()
        else:
            self.stdout += data

    def process_exited(self) -> None:
        self.exited.set()
        self.done.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def run_process(
    words: Sequence[str], variables: Mapping[str, str], stdin: bytes, max_bytes: int, folder: str | None = None
) -> Finished:
    """Raises OSError if the program cannot be started."""
    group = ProcessGroup()
    starting = asyncio.ensure_future(
        asyncio.get_running_loop().subprocess_exec(
            lambda: _OutputCollector(max_bytes),
            *words,
            cwd=folder,
            env={**variables, **group.variables},
            start_new_session=True,
        )
    )
    try:
        # Cancelled while it starts a program, asyncio waits for pipes that the program's children keep open.
        transport, watcher = await asyncio.shield(starting)
    except BaseException:
        try:
            with contextlib.suppress(Exception), contextlib.closing((await starting)[0]) as started:
                group.started(started.get_pid())
        finally:
            group.end()
        raise
    group.started(transport.get_pid())
    with contextlib.closing(transport):
        try:
            pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            pipe.write(stdin)
            pipe.write_eof()
            await watcher.done.wait()
        finally:
            await _stop_group(group, watcher)
    code = None if watcher.wrote_too_much else transport.get_returncode()
    return Finished(code, bytes(watcher.stdout), bytes(watcher.stderr))


async def _stop_group(group: ProcessGroup, watcher: _OutputCollector) -> None:
    is_cut_off = not watcher.exited.is_set()
    try:
        if is_cut_off:  # a chance to stop what it started elsewhere, such as a container
            group.terminate()
            await _wait_briefly(watcher.exited)
    finally:
        group.end(with_strays=is_cut_off)
    await _wait_briefly(watcher.drained)


async def _wait_briefly(event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_GRACE_SECONDS):
            await event.wait()
