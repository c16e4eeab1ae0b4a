"""`Provider`: a model from any SDK or runtime, in one method."""

import asyncio
import dataclasses
import json
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import msgspec

from .._util.logs import logger
from .._util.secrets import REDACTED, is_secret_name, remember, scrub
from .._util.threads import call_user_code
from ..agents.conversation import chat_messages
from ..agents.toolbox import as_call
from ..errors import InfrastructureError, InputError, describe
from ..models.admission import admission_for
from ..models.base import ContextOverflow, Model, OnWait, WhileQueued
from ..models.prices import Rates
from ..models.replies import has_call_in_text, log_reply, mark_truncated
from ..trace import Event, Step, Usage

_RETRIES = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30  # seconds
_SETTINGS = ("temperature", "max_tokens", "max_tokens_field", "reasoning_effort", "parallel_calls", "stream")


@dataclasses.dataclass(frozen=True)
class Completion:
    """A model's reply.

    Args:
        calls: each tool call's name and arguments. Arguments may be the JSON text that the model wrote, valid or not.
        usage: token counts, if known. Without a `cost`, they are priced by the model's `price`.
        truncated: the reply was cut off at the token cap, so its last call is not run.
    """

    text: str = ""
    calls: Sequence[tuple[str, Mapping[str, Any] | str]] = ()
    usage: Usage | None = None
    truncated: bool = False


class Provider(ABC):
    """A source of models. Implement `complete`; time-outs, retries, rate limits and prices are added around it.

    One instance serves all the attempts of a process, concurrently.

    Attributes:
        model: the user's settings, such as `temperature` and `base_url`.
        name: the model's name without the provider's prefix.
        api_key: the value of `--api-key-env`, or else of the variable `key_variable`. It is never stored or shown.
    """

    key_variable: str | None = None
    notes: Sequence[str] = ()  # shown in the run's report

    def __init__(self, model: Model, name: str) -> None:
        self.model, self.name = dataclasses.replace(model, base_url=model.base_url or None), name
        variable = model.api_key_env or self.key_variable
        self.api_key = os.environ.get(variable or "", "").strip() or None
        if model.api_key_env and not self.api_key:
            raise InputError("api_key_env names no variable that is set. It takes the variable's name, not the key.")
        self.secrets = tuple(filter(None, [self.api_key, *model.headers.values()]))
        remember(self.secrets)

    @abstractmethod
    async def complete(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> Completion:
        """The model's next reply. Messages and tools have the shape that OpenAI's Chat Completions gives them.

        Raises:
            InfrastructureError: the request may succeed if repeated, and will be. So will one that raises
                ConnectionError or TimeoutError. Any other exception errors the attempt at once.
            ContextOverflow: the conversation does not fit the model's window.
            InputError: the key or the model's name is wrong, so the run stops.
        """

    async def close(self) -> None:  # noqa: B027
        """Release connections at the end of a run."""

    @property
    def priced(self) -> bool:
        """Whether costs are known, which money budgets need. Override it if `complete` reports them."""
        return self.model.price is not None

    @property
    def config(self) -> dict[str, Any]:
        """The settings that can change a result, as a run stores them."""
        model = self.model
        settings = {name: getattr(model, name) for name in _SETTINGS} | {
            "extra_body": _without_secrets(model.extra_body) or None,
            "headers": sorted(name.lower() for name in model.headers) or None,
            "price": model.price and dataclasses.asdict(model.price),
        }
        server = re.sub(r"(?<=://)[^/]*(?=@)|(?<=\?).+", REDACTED, model.base_url or "")
        return {"model": model.name, "base_url": server} | {
            name: value for name, value in settings.items() if value is not None
        }

    @property
    def identity(self) -> object:
        """What must be the same for `run --reuse` to reuse a reply."""
        return self.config, [each for each in self.model.headers.items() if not is_secret_name(each[0])]

    def reprice(self, usage: Usage) -> Usage:
        """A reused reply's usage. The price is part of `identity`, so it has not changed."""
        return usage

    def thread(self, tools: Sequence[dict[str, Any]], *, must_call: bool = False) -> "_Thread":
        """Start a conversation. With this, a provider has the same interface as the built-in clients."""
        return _Thread(self, list(tools))


class _Thread:
    def __init__(self, provider: Provider, tools: list[dict[str, Any]]) -> None:
        self._provider, self._tools = provider, tools
        self._messages: list[dict[str, Any]] = []

    def add(self, event: Event) -> None:
        self._messages += chat_messages([event])

    async def next_step(self, on_wait: OnWait, while_queued: WhileQueued = nullcontext) -> Step:
        model = self._provider.model
        queue = admission_for(model.base_url or model.name, model)
        retries = _RETRIES if model.max_retries is None else model.max_retries
        request, failures = json.dumps([self._messages, self._tools]), 0
        while True:
            ticket, step = await queue.enter(len(request), while_queued), None
            logger.debug("request to %s, %d bytes", model.name, len(request))
            try:
                async with asyncio.timeout(model.request_timeout):
                    # Each try gets its own copy, which the provider may change.
                    step = self._step_of(await call_user_code(self._provider.complete, *json.loads(request)))
            except (InputError, ContextOverflow):
                raise
            except Exception as error:
                problem = describe(error)
                logger.debug("request failed after %.2f s: %s", time.monotonic() - ticket.sent_at, problem)
                if failures >= retries or not isinstance(error, InfrastructureError | ConnectionError | TimeoutError):
                    raise InfrastructureError(scrub(f"{model.name}: {problem}")) from None
            finally:
                queue.leave(ticket, answered=step is not None)
            if step is not None:
                queue.count(ticket, step.usage or Usage(), step)
                log_reply(step, time.monotonic() - ticket.sent_at)
                return step
            pause, failures = min(_FIRST_PAUSE * 2 ** min(failures, 10), _LONGEST_PAUSE), failures + 1
            logger.info("retry %d in %.2f s, after %s", failures, pause, problem)
            on_wait(time.monotonic() - ticket.sent_at + pause)
            await asyncio.sleep(pause)

    def _step_of(self, reply: Completion) -> Step:
        if not isinstance(reply, Completion):
            raise TypeError(f"complete() returned a {type(reply).__name__}, not a Completion")
        calls = [
            as_call(tool, dict(given) if isinstance(given, Mapping) else given, f"call_{len(self._messages)}_{number}")
            for number, (tool, given) in enumerate(reply.calls)
        ]
        # Through JSON, so that a value of the wrong type is refused now, and not when the run is read.
        made = Step(0, 0, reply.text or "", calls, usage=reply.usage or Usage())
        step = msgspec.json.decode(msgspec.json.encode(made), type=Step)
        if step.usage and any(amount and amount < 0 for amount in msgspec.structs.astuple(step.usage)):
            raise ValueError(f"complete() reported a negative usage: {step.usage}")
        if step.usage and step.usage.cost is None and (price := self._provider.model.price):
            step.usage = msgspec.structs.replace(step.usage, cost=Rates.of(price).cost(step.usage))
        if reply.truncated:
            mark_truncated(step)
        names = [tool["function"]["name"] for tool in self._tools]
        if names and not step.calls and has_call_in_text(step.text, names):
            step.flags.append("call_in_prose")
        return step


def _without_secrets(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: REDACTED if is_secret_name(key) else _without_secrets(item) for key, item in value.items()}
    return [_without_secrets(item) for item in value] if isinstance(value, list) else value
