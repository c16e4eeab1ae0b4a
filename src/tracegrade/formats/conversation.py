"""What the readers of message lists share: finding the list, adding a reply part by part, and naming the result."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from .._util.documents import shaped, within
from ..errors import InputError
from ..models.prices import Listing, find_listing
from ..trace import Call, Step, Usage
from .control_flow import awaits_approval, not_run_notice, was_not_run
from .otel.operations import count
from .transcript import LoggedRequest, Transcript, exchange_in, ids_of, labels_of, usage_in

Record = dict[str, Any]

_LISTS = ("messages", "history", "chat_history", "message_history", "all_messages", "conversation", "contents")
# What clients and routers write before the name of a model that is sold at its maker's price, or at Bedrock's.
_ROUTE = re.compile(r"^(.*[/:](?=gemini-)|models/|(openai|anthropic|azure):|azure/|bedrock[/:](converse/)?|arn:.*/)")
_ON_BEDROCK = re.compile(r"[a-z-]+\.[a-z]")
_BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com"  # only names the price list; nothing is requested
_UNASKED = "Some tool replies answer a call that is cut off or not written as one. They are kept as system messages."


class Conversation(Transcript):
    """A transcript that is built part by part, and that knows the models that replied."""

    def __init__(self) -> None:
        super().__init__()
        self.models: Counter[str] = Counter()
        self.built_in: list[str] = []  # tools that the provider runs, which no list of schemas names
        self._open: Step | None = None
        self._answered: dict[str, Call] = {}
        self._notes: list[str] = []

    def add_each(self, messages: Iterable[Any], add: Callable[["Conversation", Record], object]) -> None:
        """Add each message with a format's own function. An error names the message."""
        for number, message in enumerate(messages, 1):
            with within(f"message {number}"):
                add(self, shaped(message, Record))

    def tell(self, text: str, *, by_user: bool) -> None:
        self.end_reply()
        super().tell(text, by_user=by_user)

    def reply(self) -> Step:
        """The reply that is being added, or else a new one."""
        self._open = self._open or self.step()
        return self._open

    def end_reply(self) -> None:
        """Make the model's next part begin a new step."""
        self._open = None

    def say(self, text: str, separator: str = "\n") -> None:
        """Add words to the reply."""
        step = self.reply()
        step.text = separator.join(filter(None, (step.text, text)))

    def think(self, text: str) -> None:
        """Add reasoning to the reply."""
        step = self.reply()
        step.reasoning = "\n".join(filter(None, (step.reasoning, text))) or None

    def ask(self, tool: Any, arguments: Any, id: Any = None, *, built_in: bool = False) -> Call:
        """Add a call to the reply."""
        self.reply()
        call = self.call(shaped(tool or "", str), arguments, None if id is None else str(id))
        self.built_in += [call.tool] * built_in
        return call

    def account(self, step: Step, model: Any, usage: Usage | None, stop: Any = None, tier: str | None = None) -> None:
        """Record who wrote a step, what it cost and why it stopped."""
        if model := model if isinstance(model, str) else None:
            self.models[model] += 1
        step.usage = priced(usage, model, tier) if usage else step.usage
        if isinstance(stop, str):
            step.stop_reason, step.flags = stop, ["truncated"] * (stop.lower() in ("length", "max_tokens"))

    def result(self, id: Any, reply: str, failed: bool | None = None, *, tool: Any = None, ran: bool = True) -> None:
        """Give a reply to its call, found by id or else by the tool's name. A further reply is added to the first."""
        id = "" if id is None else str(id)
        if awaits_approval(reply):
            return
        if not self.steps:
            self.unasked_result(reply)
            return
        earlier = self._put_first(id, tool)
        call = self._answered[id] = self.answer(id, reply, failed)
        if earlier and earlier != reply:
            call.result = f"{earlier}\n{reply}"
        if not ran or was_not_run(reply):
            call.result, call.error = None, None if call.error == "tool_error" else call.error
            super().tell(not_run_notice(call.tool, reply), by_user=False)

    def unasked_result(self, reply: str) -> None:
        """Keep a tool's reply whose call is not in the record, since the agent saw its values."""
        self._notes = [_UNASKED]
        super().tell(f"A tool replied: {reply}", by_user=False)

    def _put_first(self, id: str, tool: Any) -> str | None:
        """Make the right call the first that `answer` finds. Returns its reply so far."""
        for calls in reversed(self._waiting):
            if fitting := [call for call in calls if call.id == id or not (id and call.id)]:
                named = next((call for call in fitting if call.tool == tool), fitting[0])
                calls.sort(key=lambda call: call is not named)
                return None
        if id and (call := self._answered.get(id)):
            call.error = None if call.error == "tool_error" else call.error
            self._waiting[-1].append(call)
            return call.result
        return None

    def imported(self, format: str, record: Record, schemas: list[Record] | None = None) -> LoggedRequest:
        """The conversation as an attempt, with the task and the outcome that its record states."""
        if self._notes and not self.steps:
            raise InputError("it holds a tool's reply, but no call and no reply of the agent")
        task, trial, recorded = labels_of(record)
        if schemas:
            built_in = sorted(set(self.built_in) - {str(each["function"].get("name")) for each in schemas})
            recorded.schemas = [*schemas, *({"type": "function", "function": {"name": name}} for name in built_in)]
        model = max(self.models, key=self.models.__getitem__, default=None)
        traces = [self.trace(task, trial, recorded)]
        notes = self._notes + self.notes_on_skipped()
        return LoggedRequest(format, format, model, traces, {}, 1, notes=notes, ids=ids_of(record))


def messages_of(document: Any, *more_keys: str) -> list[Any]:
    """The list of messages: the document itself, or a field of it or of its logged request. Empty if there is none."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    request = exchange_in(document)[0]
    return next((request[key] for key in (*more_keys, *_LISTS) if isinstance(request.get(key), list)), [])


def record_of(document: Any) -> Record:
    """The fields beside the messages."""
    return document if isinstance(document, dict) else {}


def section(record: Any, *keys: str) -> Record:
    """The first of these fields that holds an object, or an empty one."""
    return next((record[key] for key in keys if isinstance(record_of(record).get(key), dict)), {})


def parts_in(messages: list[Any], key: str) -> Iterable[Record]:
    """The objects that these messages list under a key. It never raises, so it may be used to recognise a format."""
    lists = (message.get(key) for message in messages if isinstance(message, dict) and "role" in message)
    return (part for parts in lists if isinstance(parts, list) for part in parts if isinstance(part, dict))


def unknown_role(role: Any, known: str) -> InputError:
    """The error for a message whose author the format does not have."""
    return InputError(f"the role {str(role)[:40]!r} is not {known}")


def counted(
    prompt: Any, completion: Any, total: Any = None, *, read: Any = 0, written: Any = 0, hour: Any = 0, thought: Any = 0
) -> Usage | None:
    """Usage from counts that include their cached and reasoning tokens, unless the total shows that they do not."""
    prompt, completion, total, read, written, hour, thought = map(
        count, (prompt, completion, total, read, written, hour, thought)
    )
    details = {"cached_tokens": read or None, "cache_write_tokens": written or None}
    usage = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total or None}
    usage |= {"prompt_tokens_details": details, "reasoning_tokens": thought or None}
    return usage_in({"usage": usage | {"cache_creation": {"ephemeral_1h_input_tokens": hour or None}}})


def priced(usage: Usage, model: str | None, tier: str | None = None) -> Usage:
    """One request's usage at the model's list price in that service tier, unless the file states its cost."""
    if usage.cost is not None or usage.tokens is None or not model:
        return usage
    listing = listing_of(model)
    return replace(usage, cost=listing.cost(usage, tier)) if listing else usage


def listing_of(model: str) -> Listing | None:
    """The prices of a model, by the name that a log gives it."""
    name = _ROUTE.sub("", model.removeprefix("litellm_proxy/"))
    return find_listing(name) or (find_listing(name, _BEDROCK) if _ON_BEDROCK.match(name) else None)
