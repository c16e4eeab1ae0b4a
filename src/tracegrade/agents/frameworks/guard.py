"""Keeps production's tools from running during an attempt, in whichever agent holds them.

An agent that a tool starts is out of the adapter's reach, so each framework is hooked where it finds or runs tools.
The hooks ask for the current guard, and change nothing outside an attempt.
"""

import contextlib
import functools
import importlib
import threading
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal

from ...errors import InputError

if TYPE_CHECKING:
    from .adapter import FrameworkAttempt

_current: "ContextVar[FrameworkAttempt | Literal['suite'] | None]" = ContextVar("attempt", default=None)
_taking_turns: "set[FrameworkAttempt]" = set()


class ToolGuard:
    """Decides whether one of the agent's own tools is replaced, allowed to run, or stops the run."""

    def __init__(self, attempt: "FrameworkAttempt | None", candidates: Sequence["FrameworkAttempt"]) -> None:
        """In a thread that has lost its context there is no `attempt`: it may belong to any of the `suspects`."""
        self._attempt, self._candidates = attempt, candidates

    def replacing(self, name: str) -> "FrameworkAttempt | None":
        """The attempt whose task has a tool to run in place of this one."""
        return self._attempt if self._attempt and name in self._attempt.tools else None

    def allows(self, name: str) -> bool:
        return all(name in each.allowed and name not in each.tools for each in self._candidates)

    def check(self, name: str) -> None:
        """Just before one of the agent's own tools runs. Stops the run unless the user has listed it."""
        if not self.allows(name):
            raise self.stop(name)

    def stop(self, name: str) -> InputError:
        if not any(name in each.tools for each in self._candidates):
            advice = f"give the suite a tool of that name, or, if it is harmless, add allow=[{name!r}] to the adapter"
        elif self._attempt:
            advice = "it cannot be replaced where it is, so make it one of the agent's ordinary tools"
        else:
            advice = "its thread has lost the attempt, so start it with asyncio.to_thread or copy_context().run"
        return self._refusal(f"the agent was stopped before it ran its own {name} for real: {advice}")

    def check_hosted(self, name: str) -> None:
        """Before a request offers a tool that the provider or the framework runs, and that cannot be replaced."""
        if not all(name in each.allowed for each in self._candidates):
            raise self._refusal(
                f"the agent's built-in tool {name} would run for real and cannot be replaced: remove it, or, if it "
                f"is safe to run, add allow=[{name!r}] to the adapter"
            )

    def _refusal(self, reason: str) -> InputError:
        for attempt in self._candidates:  # kept, since a framework may turn the error into a reply to the model
            attempt.refusal = attempt.refusal or reason
        return InputError(reason)


def current_guard() -> ToolGuard | None:
    """The guard for the calling code, or None outside an attempt."""
    if (attempt := _current.get()) is not None:
        return None if attempt == "suite" else ToolGuard(attempt, [attempt])
    candidates, thread = list(_taking_turns), threading.current_thread()
    is_ours = thread is threading.main_thread() or thread.name == "tracegrade-worker"
    if not candidates or is_ours or any(thread is each.run_thread for each in candidates):
        return None
    return ToolGuard(None, candidates)


@contextlib.contextmanager
def guarding(attempt: "FrameworkAttempt") -> Iterator[None]:
    token = _current.set(attempt)
    _taking_turns.add(attempt)
    try:
        yield
    finally:
        _taking_turns.discard(attempt)
        _current.reset(token)


def enter_suite() -> None:
    """Turn the guard off for the rest of this asyncio task, since a suite's tool may itself use a framework."""
    _current.set("suite")


@functools.cache
def hook_frameworks() -> None:
    """All that are installed, since a tool may import one and start an agent in it. Importing sets the hooks."""
    for name in ("langchain_tools", "openai_agents", "pydantic_ai"):
        with contextlib.suppress(ImportError, AttributeError):  # it is missing, or too old to have the hooked name
            importlib.import_module(f".{name}", __package__)
