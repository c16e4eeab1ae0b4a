"""Logs an attempt's model calls so that a later run can reuse them, and answers from an earlier attempt's log.

A request is stored as a digest alone. Whatever it takes to see past generated ids is done by the run that reuses it.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Protocol

import msgspec

from .._util.json_text import encode
from .._util.secrets import scrub_json
from ..models.base import Client, ContextOverflow, GarbledReply, OnWait, Thread, WhileQueued
from ..trace import Call, Event, Message, ModelCall, ReusedUsage, Step, Trace, Usage

_FAILURES = {"overflow": ContextOverflow, "garbled": GarbledReply}
_KEY_LENGTH = 16


def request_key(request: bytes) -> str:
    return hashlib.sha256(_redacted(request)).hexdigest()[:_KEY_LENGTH]


def _redacted(text: bytes) -> bytes:
    """The run file holds the rest of a request, so a digest of a short secret would let guesses at it be checked."""
    return scrub_json(text.decode()).encode()


class EarlierAttempt(Protocol):
    """The same task and trial in the run that is reused."""

    def take(self, request: bytes, model: str) -> ModelCall | None:
        """The call that made the same request, with this attempt's ids in its reply. Each is given once."""


class ModelCalls:
    """One attempt's log. `clock` reads the attempt's time, and `advance` adds to it."""

    def __init__(self, trace: Trace, clock: Callable[[], float], advance: Callable[[float], None]) -> None:
        self.earlier: EarlierAttempt | None = None
        self.clock = clock
        self._trace, self._advance = trace, advance
        self._counted: list[tuple[float, float]] = []  # spans of the earlier attempt's time

    def add(self, key: str, seconds: float, reply: Any, asked_at: float | None = None) -> None:
        """Log a call that has just been answered."""
        self._trace.model_calls.append(ModelCall(key, round(self.clock(), 3), round(seconds, 4), reply, asked_at))

    def drop_replies(self) -> None:
        """Keep the calls so far from being reused."""
        for call in self._trace.model_calls:
            call.reply = None

    def count_time(self, reused: ModelCall) -> None:
        """Add the time that the model took to the attempt's. Requests that overlapped then overlap now."""
        start, end = reused.end - reused.seconds, reused.end
        apart = [span for span in self._counted if span[1] <= start or span[0] >= end]
        joined = [span for span in self._counted if span not in apart]
        whole = min(start, *(span[0] for span in joined), end), max(start, *(span[1] for span in joined), end)
        self._counted = [*apart, whole]
        self._advance(whole[1] - whole[0] - sum(last - first for first, last in joined))


class LoggedClient:
    """A `Client` for one attempt's agent or simulated user, whose threads log and reuse their calls."""

    def __init__(self, client: Client, log: ModelCalls, step_number: Callable[[], int] | None = None) -> None:
        """With `step_number`, each reply becomes that step of the trace, and so is not stored a second time."""
        self._client, self.log, self.step_number = client, log, step_number

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def thread(self, tools: Sequence[dict[str, Any]], *, must_call: bool = False) -> Thread:
        opening = encode([self._client.identity, self.step_number is None, tools, must_call])
        return _LoggedThread(self._client.thread(tools, must_call=must_call), self, opening)


class _LoggedThread:
    def __init__(self, thread: Thread, client: LoggedClient, opening: bytes) -> None:
        self._thread, self._client, self._log = thread, client, client.log
        self._digest = hashlib.sha256(_redacted(opening))
        self._request = [opening]  # kept up only while reusing

    def add(self, event: Event) -> None:
        self._thread.add(event)
        calls = [(call.id, call.tool, call.arguments, call.result) for call in event.calls]
        own = event.role if isinstance(event, Message) else (event.reasoning, event.stop_reason, event.wire)
        self._digest.update(_redacted(part := encode((own, event.text, calls))))
        if self._log.earlier:
            self._request.append(part)

    async def next_step(self, on_wait: OnWait, while_queued: WhileQueued = nullcontext) -> Step:
        log, key = self._log, self._digest.hexdigest()[:_KEY_LENGTH]
        if log.earlier and (found := log.earlier.take(b"".join(self._request), self._client.config["model"])):
            return self._reuse(key, found)
        started = log.clock()  # which stands still while a user speaks, and leaves out retries
        try:
            step = await self._thread.next_step(on_wait, while_queued)
        except (ContextOverflow, GarbledReply) as error:
            # Asking again would give a second chance to the attempts that failed, and to no others.
            kind = "overflow" if isinstance(error, ContextOverflow) else "garbled"
            log.add(key, log.clock() - started, {"failure": kind, "message": str(error)})
            raise
        log.add(key, log.clock() - started, self._stored(step))
        return step

    def _reuse(self, key: str, found: ModelCall) -> Step:
        self._log.count_time(found)
        if "failure" in found.reply:
            self._log.add(key, found.seconds, found.reply, found.asked_at)
            raise _FAILURES[found.reply["failure"]](found.reply["message"])
        step = msgspec.convert(found.reply, Step)
        step.usage = ReusedUsage.of(self._client.reprice(step.usage or Usage()))
        self._log.add(key, found.seconds, self._stored(step), found.asked_at)
        return step

    def _stored(self, step: Step) -> Any:
        return self._client.step_number() if self._client.step_number else msgspec.to_builtins(step)


def as_replied(step: Step) -> dict[str, Any]:
    """A step of a trace as the model gave it, before its calls were run."""
    calls = [Call(call.tool, call.arguments, call.id, raw_arguments=call.raw_arguments) for call in step.calls]
    if calls and "truncated" in step.flags:
        calls[-1] = step.calls[-1]  # it came already refused
    flags = [flag for flag in step.flags if flag != "reply_cut"]  # nothing breaks off this time
    replied: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(step, calls=calls, flags=flags))
    return replied
