"""Running users' regular expressions under a time limit.

`re` can be interrupted only by a signal, and only the main thread gets signals. Other threads therefore search in a
child process, which runs this file as a script. The `regex` package has a time-out, but reads some patterns
differently.
"""

import atexit
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, Final, TypeVar

T = TypeVar("T")

MAX_CPU_SECONDS: Final = 1.0


class PatternTimeout(Exception):
    """A pattern gave no answer, so the text is known neither to match nor to differ."""


def search(pattern: re.Pattern[str], text: str) -> bool:
    """Whether the pattern is found. Raises PatternTimeout."""
    key = hash((pattern, text))
    if key not in _timed_out:
        on_main_thread = threading.current_thread() is threading.main_thread()
        found = _search_here(pattern, text) if on_main_thread else _child.search(pattern, text)
        if found is not None:
            return found
        _timed_out.add(key)
    raise PatternTimeout(
        f"the pattern /{pattern.pattern}/ was cut off after {MAX_CPU_SECONDS:g} s of CPU on a text of {len(text):,} "
        "characters; rewrite it so that it backtracks less"
    )


def time_limited(function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    """Call a function that runs patterns. On the main thread, it raises PatternTimeout at the limit."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "setitimer"):
        return function(*arguments, **keywords)
    signal.signal(signal.SIGVTALRM, _interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CPU_SECONDS)
    try:
        return function(*arguments, **keywords)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _interrupt(*_: object) -> None:
    raise PatternTimeout(f"a pattern was cut off after {MAX_CPU_SECONDS:g} s of CPU")


def _search_here(pattern: re.Pattern[str], text: str) -> bool | None:
    try:
        return time_limited(pattern.search, text) is not None
    except PatternTimeout:
        return None


class _Child:
    """Started at its first search. It ends when its input is closed, as it is when this process dies."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def search(self, pattern: re.Pattern[str], text: str) -> bool | None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                command = [sys.executable, "-I", "-S", "-W", "ignore", __file__]
                pipe = subprocess.PIPE
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
            assert self._process.stdin and self._process.stdout
            pickle.dump((pattern, str.__str__(text)), self._process.stdin)
            self._process.stdin.flush()
            found: bool | None = pickle.load(self._process.stdout)
            return found

    def close(self) -> None:
        if self._process is not None:
            with self._process:
                self._process.kill()


_timed_out: set[int] = set()  # `explain` and `audit` ask the same again in every replay
_child = _Child()
atexit.register(_child.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_child.forget)

if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        os.write(1, pickle.dumps(_search_here(*pickle.load(sys.stdin.buffer))))
