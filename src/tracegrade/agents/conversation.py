"""The conversation that a function agent is given."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._util.values import is_number
from ..environments.nodes import thaw
from ..models.base import Price
from ..trace import Event, Message, Trace, Usage


class Conversation:
    """One attempt, as its agent sees it.

    Attributes:
        messages: the conversation up to the start of this turn, as Chat Completions messages: the policy, the user's
            messages, and the agent's earlier calls, their results and its replies. The list is the agent's to change.
        context: the task's `context`, such as who is signed in; an empty dict if it has none.
        memory: an empty dict at first, kept from turn to turn of this attempt.
        task: the task's id.
        trial: the trial's number, from 0.
    """

    def __init__(self, trace: Trace, price: Price | None, report: Callable[[Usage], None]) -> None:
        self.messages: list[dict[str, Any]] = []
        self.context: dict[str, Any] = {}
        self.memory: dict[str, Any] = {}
        self.task, self.trial = trace.task, trace.trial
        self._price, self._report = price, report

    def report_usage(
        self,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        *,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        model: str | None = None,
        cost: float | None = None,
    ) -> None:
        """Count a model call toward the next step.

        `input_tokens` includes the cached ones and `output_tokens` the reasoning ones, as OpenAI reports them. The
        cost, in US dollars, is `cost` if given, else from the run's own prices, else from the name of the `model`.
        """
        tokens = (input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens)
        self._report(self._priced(tokens, model, cost))

    def _priced(
        self, tokens: tuple[int | None, ...], model: str | None, cost: float | None = None, *, cache_write_1h: int = 0
    ) -> Usage:
        """The tokens are in the order of `report_usage`. `cache_write_1h` is a part of the cache writes."""
        from ..models.prices import cost_of

        amounts = (*tokens, cost)
        if not all(amount is None or (is_number(amount) and 0 <= amount < 1e15) for amount in amounts):
            raise ValueError(f"report_usage takes numbers of 0 or more, not {amounts}")
        total_in, total_out, read, write, reasoning = (None if each is None else int(each) for each in amounts[:5])
        fresh = None if total_in is None else total_in - (read or 0) - (write or 0)
        visible = None if total_out is None else total_out - (reasoning or 0)
        if (fresh or 0) < 0 or (visible or 0) < 0:
            raise ValueError("input_tokens must include the cached tokens, and output_tokens the reasoning tokens")
        long_lived = min(cache_write_1h, write or 0)
        buckets = (fresh, visible, read, write and write - long_lived, long_lived or None, reasoning)
        if cost is None and (model or self._price):
            cost = cost_of(Usage(*buckets), model or "", self._price)
        return Usage(*buckets, None if cost is None else float(cost))


class MessageCache:
    """The messages for each turn. Those of earlier turns are made only once, unless the agent has changed them."""

    def __init__(self) -> None:
        self._events: Sequence[Event] = ()
        self._count = 0
        self._given: list[dict[str, Any]] = []
        self._private: list[dict[str, Any]] = []

    def messages(self, events: Sequence[Event]) -> list[dict[str, Any]]:
        if events is not self._events or self._given != self._private:
            self._events, self._count, self._given, self._private = events, 0, [], []
        new = chat_messages(events[self._count :])
        self._count = len(events)
        self._given += new
        self._private += (thaw(each) if "tool_calls" in each else each.copy() for each in new)
        return self._given.copy()


def chat_messages(events: Iterable[Event]) -> list[dict[str, Any]]:
    """The events as Chat Completions messages."""
    messages: list[dict[str, Any]] = []
    for event in events:
        if isinstance(event, Message):
            if event.text or not event.calls:  # the user's own calls are not shown
                messages.append({"role": event.role, "content": event.text})
        elif event.calls:
            ids = [call.id or f"call_{event.index}_{number}" for number, call in enumerate(event.calls, 1)]
            requests = [
                {"id": id, "type": "function", "function": {"name": call.tool, "arguments": json.dumps(call.arguments)}}
                for id, call in zip(ids, event.calls, strict=True)
            ]
            messages.append({"role": "assistant", "content": event.text or None, "tool_calls": requests})
            for id, call in zip(ids, event.calls, strict=True):
                messages.append({"role": "tool", "tool_call_id": id, "content": call.result})
        else:
            messages.append({"role": "assistant", "content": event.text})
    return messages
