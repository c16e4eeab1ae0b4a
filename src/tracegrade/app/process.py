"""The app's process: a Python entry point behind `child.py`, or any command that speaks the JSON contract."""

import asyncio
import contextlib
import os
import re
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._util.json_text import decode, encode
from .._util.processes import ProcessGroup, kill_group
from ..agents.external.contract import MAX_REPLY_BYTES, AgentFailed, AgentOutage, Request, read_answer
from ..agents.external.process import run_process
from ..errors import InputError

START_SECONDS = 300

_STOP_SECONDS = 10
_OUTAGE_CODE = 75  # EX_TEMPFAIL
_MISSING_SETTING = re.compile(r"^(KeyError|ValidationError)|None|[A-Z]{2,}_[A-Z]{2,}")


class AppProcess(ABC):
    """The process that runs an app's turns, for one attempt at a time."""

    obstacle: str | None = None  # why the app must be imported again for each attempt
    code: str | None = None  # a digest of the app's own modules
    unfinished: str | None = None  # background work that a turn could not wait for

    async def start(self) -> bool:
        """Get ready for an attempt. True if the app was imported for this and later attempts to share."""
        return False

    @abstractmethod
    async def turn(self, request: Request) -> str:
        """The app's reply. Raises AgentFailed or AgentOutage, or InputError where the run must stop."""

    async def end_attempt(self) -> None:  # noqa: B027
        """Once this returns, nothing of the attempt is running."""

    def close(self) -> None:  # noqa: B027
        """End the process for good."""


class CommandProcess(AppProcess):
    """An app that is a command, which is started once for each turn."""

    def __init__(self, words: Sequence[str], variables: Mapping[str, str], folder: Path) -> None:
        self._words, self._variables, self._folder = words, variables, folder

    async def turn(self, request: Request) -> str:
        try:
            code, stdout, stderr = await run_process(
                self._words, self._variables, encode(request) + b"\n", MAX_REPLY_BYTES, str(self._folder)
            )
        except OSError as error:
            raise InputError(f"cannot start the app {self._words[0]}: {error.strerror}") from None
        if code is None:
            raise AgentFailed(f"the app printed more than {MAX_REPLY_BYTES:,} bytes")
        if code:
            kind = AgentOutage if code == _OUTAGE_CODE else AgentFailed
            raise kind(_ended(code), (stderr.strip() or stdout[-16_000:]).decode(errors="replace"))
        try:
            return read_answer(stdout).reply
        except ValueError as error:
            raise AgentFailed(f"the app's answer is unusable: {error}") from None


@dataclass
class Preloads:
    """What one process of an app has learnt, and every later one can import before it forks."""

    lazy: dict[str, None] = field(default_factory=dict)  # modules and models that attempts had to load
    libraries: dict[str, Any] | None = None  # of an app that cannot be forked once it is imported
    obstacle: str | None = None  # why it cannot
    starts_differ: bool = False  # so that what an import reads of one task's state must not serve another


class PythonProcess(AppProcess):
    """A Python app, run by `child.py`. It is tied to no event loop, since one command may run several in turn."""

    def __init__(
        self,
        python: str,
        settings: Mapping[str, Any],
        variables: Mapping[str, str],
        folder: Path,
        log: Path,
        preloads: Preloads,
    ) -> None:
        self._python, self._settings, self._variables = python, settings, variables
        self._folder, self._log, self._preloads = folder, log, preloads
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket
        self._group: ProcessGroup
        self._received = bytearray()
        self._warmed = 0
        self._libraries: dict[str, Any] | None = None
        self._can_fork = self._is_forked = False
        self._fork: int | None = None

    async def start(self) -> bool:
        is_new = self._process is None or self._process.poll() is not None
        try:
            async with asyncio.timeout(START_SECONDS):
                await self._start_process() if is_new else os.truncate(self._log, 0)
                if self._can_fork and self.obstacle:
                    await self._start_fork()
        except TimeoutError:
            raise InputError(f"the app was still being imported after {START_SECONDS} seconds") from None
        except AgentFailed as failure:
            raise InputError(f"{failure.summary} while it was imported: {failure.detail[-600:]}") from None
        return is_new and self.obstacle is None

    async def turn(self, request: Request) -> str:
        if self._process is None:  # a replay goes on after a crash
            await self.start()
        if self._can_fork and not self._is_forked:
            await self._start_fork()
        await self._send(turn=request)
        message = await self._receive()
        self._preloads.lazy.update(dict.fromkeys(message["warm"]))
        self.unfinished = next(iter(message["unfinished"]), self.unfinished)
        if "error" in message:
            raise (AgentOutage if message["is_outage"] else AgentFailed)("the app raised", message["error"])
        return str(message["reply"])

    async def _start_process(self) -> None:
        self.close()
        self._spawn()
        libraries = self._libraries or self._preloads.libraries
        await self._send(
            settings={**self._settings, "libraries": libraries, "starts_differ": self._preloads.starts_differ}
        )
        message = await self._imported()
        self._can_fork = message["obstacle"] is None
        self.obstacle = message["obstacle"] or (self._preloads.obstacle if libraries else None)
        if not self._can_fork:
            self._libraries, self._preloads.obstacle = message["libraries"], self.obstacle
            if not message["libraries"]["variables"]:  # which may hold this instance's own addresses
                self._preloads.libraries = self._libraries

    async def _start_fork(self) -> None:
        lazy = self._preloads.lazy
        self._is_forked, names, self._warmed = True, list(lazy)[self._warmed :], len(lazy)
        await self._send(fork=names)
        self._fork = (await self._receive())["pid"]
        if self.obstacle:
            await self._imported()

    async def _imported(self) -> dict[str, Any]:
        message = await self._receive()
        if "error" in message:
            advice = (
                " App(python=...) names the interpreter that has its packages."
                if message["error"].startswith("ModuleNotFoundError")
                else " The app gets only the variables that App(env=...) names, and .env files read as empty."
                if _MISSING_SETTING.search(message["error"])
                else ""
            )
            raise InputError(f"importing the app failed: {message['error']}.{advice}")
        self.code = message["code"] or self.code
        return message

    async def end_attempt(self) -> None:
        if self._fork:
            kill_group(self._fork)
            with contextlib.suppress(AgentFailed, TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS):
                    while True:
                        await self._receive()
        if self._is_forked or not self._can_fork:
            self.close()

    def close(self) -> None:
        process, self._process = self._process, None
        if self._fork:
            kill_group(self._fork)
        self._is_forked, self._fork, self._warmed = False, None, 0
        if process:
            self._group.end()
            process.wait()
            self._socket.close()
            self._received.clear()

    def _spawn(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        self._log.write_bytes(b"")
        self._group = ProcessGroup()
        words = [self._python, "-u", str(Path(__file__).with_name("child.py")), str(theirs.fileno())]
        with theirs, self._log.open("ab") as log:
            try:
                self._process = subprocess.Popen(
                    words,
                    env={**self._variables, **self._group.variables},
                    cwd=self._folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                self._socket.close()
                self._group.end()
                raise InputError(f"cannot start {self._python}: {error.strerror}") from None
        self._group.started(self._process.pid)

    async def _send(self, **message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # the next read says how it ended
            await asyncio.get_running_loop().sock_sendall(self._socket, b"\n" + encode(message) + b"\n")

    async def _receive(self) -> dict[str, Any]:
        """Raises AgentFailed if the process, or its fork, has ended."""
        message = None
        while not isinstance(message, dict):
            message = decode(line) if (line := await self._line()) else None
        if "exited" in message:
            self._is_forked, self._fork = False, None
            raise AgentFailed(_ended(message["exited"]), self._output())
        return message

    async def _line(self) -> bytes:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched, chunk = len(self._received), b""
            with contextlib.suppress(ConnectionError):
                chunk = await asyncio.get_running_loop().sock_recv(self._socket, 2**16)
            if not chunk:
                process = self._process
                self.close()
                raise AgentFailed(_ended(process.returncode if process else 0), self._output())
            self._received += chunk
        line = bytes(self._received[:end])
        del self._received[: end + 1]
        return line

    def _output(self) -> str:
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - 16_000))
            return log.read().decode(errors="replace").strip()


def _ended(code: int) -> str:
    return f"the app exited with code {code}" if code >= 0 else f"the app was ended by signal {-code}"
