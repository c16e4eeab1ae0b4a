"""Child processes that end when this process does, even if it is killed.

This file is also the program of the reaper: a process that is told of each group through a pipe, and ends those that
are left when the pipe closes. So it imports only the standard library.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

_MARK = "TRACEGRADE_PROCESS_MARK"
_SECONDS_AFTER_SIGTERM = 1


class ProcessGroup:
    """A child and all that it starts.

    Start the child in a new session with `variables` in its environment, pass its id to `started`, and call `end`.
    On Linux the variables identify the descendants that leave the group.

    Args:
        seconds_to_leave: for a child that notices this process's death and cleans up, the time that it gets.
    """

    def __init__(self, seconds_to_leave: float = 0) -> None:
        self._mark, self._id, self._seconds = os.urandom(12).hex(), 0, seconds_to_leave
        self.variables = {_MARK: self._mark}
        self.started(0)  # in case this process dies before it learns the id

    def started(self, id: int) -> None:
        self._id = id
        _reaper.tell(f"{self._mark} {id} {self._seconds}")

    def terminate(self) -> None:
        _signal(self._id, [], signal.SIGTERM)

    def end(self, *, with_strays: bool = True) -> None:
        """Kill the group. Finding the strays, which left it, takes a look at every process."""
        if self._mark and sys.platform != "win32":
            _signal(self._id, _marked(self._mark) if with_strays else [], signal.SIGKILL)
            _reaper.tell(self._mark)
        self._mark, self._id = "", 0  # the id may soon be another's


@contextlib.contextmanager
def ending_subprocesses_if_killed() -> Iterator[None]:
    """If this process dies inside the block, end the programs that any code started in it. Only on Linux."""
    if sys.platform != "linux" or _MARK in os.environ:  # they inherit a mark that is watched already
        yield
        return
    group = ProcessGroup()
    os.environ.update(group.variables)
    try:
        yield
    finally:
        os.environ.pop(_MARK, None)
        group.end(with_strays=False)


class _Reaper:
    def __init__(self) -> None:
        self._pipe: int | None = None
        self._lock = threading.Lock()

    def tell(self, line: str) -> None:
        if sys.platform == "win32":
            return
        with self._lock, contextlib.suppress(OSError):
            if self._pipe is None:
                self._pipe = self._start()
            os.write(self._pipe, f"{line}\n".encode())

    def forget(self) -> None:
        """In a fork, which would otherwise keep the pipe open after its parent's death."""
        if self._pipe is not None:
            os.close(self._pipe)
        self._pipe, self._lock = None, threading.Lock()

    @staticmethod
    def _start() -> int:
        theirs, ours = os.pipe()
        silence = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        try:
            # Unmarked and in a group of its own, so that what ends this process does not end the reaper.
            os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-S", __file__],
                {name: value for name, value in os.environ.items() if name != _MARK},
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs, 0), *silence],
                setpgroup=0,
            )
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        return ours


def kill_group(leader: int) -> None:
    """Kill a process group, if it is still there."""
    _signal(leader, [], signal.SIGKILL)


def _marked(mark: str) -> list[int]:
    found, variable = [], f"{_MARK}={mark}".encode()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if variable in (process / "environ").read_bytes():
                found.append(int(process.name))
    return found


def _signal(group: int, strays: Iterable[int], number: int) -> None:
    for target in filter(None, [-group, *strays]):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(target, number)


def _wait_for(leader: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    with contextlib.suppress(ProcessLookupError, PermissionError):
        while time.monotonic() < deadline:
            if leader:
                os.kill(leader, 0)
            time.sleep(0.05)


def _end_orphans(mark: str, group: int, seconds_to_leave: float) -> None:
    _wait_for(group, seconds_to_leave)
    _signal(group, [] if group else _marked(mark), signal.SIGTERM)  # a chance to stop a container, say
    _wait_for(group, _SECONDS_AFTER_SIGTERM)
    _signal(group, _marked(mark), signal.SIGKILL)


def _reap() -> None:
    groups = {}
    for line in sys.stdin:
        match line.split():
            case [mark, group, seconds]:
                groups[mark] = mark, int(group), float(seconds)
            case [mark]:
                groups.pop(mark, None)
    for each in groups.values():
        threading.Thread(target=_end_orphans, args=each).start()


_reaper = _Reaper()
if __name__ == "__main__":
    _reap()
elif sys.platform != "win32":
    os.register_at_fork(after_in_child=_reaper.forget)
