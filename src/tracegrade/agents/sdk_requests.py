"""Sees the requests that an agent in this process makes with the `openai` and `anthropic` packages.

The agent or its framework may hide what came of one: an outage, why the reply ended, its tokens, a wait before a retry.
The wrappers change no request, and do nothing outside an attempt.
"""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

_FINISH_FIELDS = ("finish_reason", "native_finish_reason")

_current: contextvars.ContextVar["Requests | None"] = contextvars.ContextVar("sdk_requests", default=None)
_unwrapped = {"openai._base_client", "anthropic._base_client"}


class Requests:
    """What came of the requests of one turn."""

    def __init__(self, on_retry: Callable[[float], object]) -> None:
        self.on_retry = on_retry
        self.error: Exception | None = None  # what the latest one met
        self.finish_reasons: list[object] = []  # of the latest Chat Completions reply
        self.input_tokens = self.output_tokens = 0

    def answered(self, reply: Any) -> None:
        self.error = None
        with contextlib.suppress(AttributeError, TypeError):  # a stream, a raw response, or a reply with no usage
            choices = getattr(reply, "choices", ())
            self.finish_reasons = [getattr(each, name, None) for each in choices for name in _FINISH_FIELDS]
            usage = reply.usage
            self.output_tokens += usage.completion_tokens if choices else usage.output_tokens
            self.input_tokens += usage.prompt_tokens if choices else usage.input_tokens


def watch_requests(requests: Requests | None) -> None:
    """For the rest of this asyncio task, and in the tasks and threads that it starts."""
    _current.set(requests)
    for name in [name for name in _unwrapped if name in sys.modules]:
        if hasattr(module := sys.modules[name], "AsyncAPIClient"):  # or another thread is still importing it
            _unwrapped.discard(name)
            _wrap(module)


def current_requests() -> Requests | None:
    return _current.get()


@contextlib.contextmanager
def _noted() -> Iterator[Callable[[Any], None]]:
    requests = _current.get()
    try:
        yield requests.answered if requests else lambda reply: None
    except Exception as error:
        if requests:
            requests.error = error
        raise


def _wrap(module: Any) -> None:
    send, send_async = module.SyncAPIClient.request, module.AsyncAPIClient.request
    pause_for: Any = getattr(module.BaseClient, "_calculate_retry_timeout", None)

    @functools.wraps(send)
    def request(*args: Any, **kwargs: Any) -> Any:
        with _noted() as answered:
            answered(reply := send(*args, **kwargs))
        return reply

    @functools.wraps(send_async)
    async def request_async(*args: Any, **kwargs: Any) -> Any:
        with _noted() as answered:
            answered(reply := await send_async(*args, **kwargs))
        return reply

    def calculate_retry_timeout(*args: Any, **kwargs: Any) -> Any:
        seconds = pause_for(*args, **kwargs)
        if requests := _current.get():
            requests.on_retry(seconds)
        return seconds

    module.SyncAPIClient.request, module.AsyncAPIClient.request = request, request_async
    if pause_for:
        module.BaseClient._calculate_retry_timeout = calculate_retry_timeout
