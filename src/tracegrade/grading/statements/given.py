"""What the agent had been given up to a step. Each index reads a text once, and only when it is first needed."""

import functools
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, Literal, TypeVar

from ...trace import Call, Message, Step, Trace
from ..lazy import lazy
from ..said.numbers import CURRENCY_CODES
from .replies import Record, Reply, asked_id
from .wording import Wording, plain_text, values_of

T = TypeVar("T")
Origin = Literal["policy", "user", "reply", "other"]

_RECENT = 32  # texts that are searched before an index is built
_SHORT = 25_000  # characters of a text that is searched, or whose reading is cached
_MAX_REPLIES = 32
_MAX_CHARACTERS = 300_000  # of the recent replies, whose records are read
_MAX_SEARCHES = 40  # of everything given, for a value that no index holds
_WORD = re.compile(r"[a-z\d]++(?:[_-][a-z\d]++)*+")
# A number that is joined to a name is part of an id, unless the name is a currency's: HAT045, but EUR45.
_NOT_A_CURRENCY = "".join(f"(?<!{each.lower()})" for each in CURRENCY_CODES)
_NUMBER = re.compile(
    rf"(?=\d)(?:\d{{4}}-\d\d-\d\d|\d\d:\d\d(?::\d\d)?|(?<=[a-wyz_]){_NOT_A_CURRENCY}\d++(?![.,]\d)"
    r"|(\d++(?:[.,']\d++| \d{3}(?!\d))*+))"
)
_ID_KEY = re.compile(r"(?:id|number|no|code|ref|reference|sku)\\?[\"']: ?\Z")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_UNSEEN = re.compile(
    r"\[(?:input_)?(?:image|image_url|audio|file|document|pdf|video)\]|data:image/|\"image(?:_url)?\"[,:] ?[{}\"]"
)


class Source:
    """One text that the agent was given."""

    def __init__(self, origin: Origin, text: str, tool: str, asked: tuple[str, str] | None) -> None:
        self.origin, self.text, self.tool, self.asked = origin, text, tool, asked

    @lazy
    def lower(self) -> str:
        text = self.text
        if "\\" in text:  # in JSON, an escape would join the word after it
            text = re.sub(r"\\(?:u([\da-f]{4})|[nrt])", lambda each: chr(int(each[1] or "20", 16)), text)
        return plain_text(text).lower()

    @lazy
    def words(self) -> set[str]:
        return set(_WORD.findall(self.lower))

    @lazy
    def numbers(self) -> set[float]:
        """Not the parts of dates, times and ids."""
        return {value for each in set(_NUMBER.findall(self.lower)) if each for value in _readings(each)}

    @lazy
    def wording(self) -> Wording:
        return Wording(self.text)

    @lazy
    def reply(self) -> Reply:
        return Reply(self.tool, self.text if self.origin == "reply" else "", self.asked)

    @lazy
    def squeezed(self) -> str:
        return _NOT_ALPHANUMERIC.sub("", self.lower)

    @lazy
    def hides_something(self) -> bool:
        """Whether it stands for a picture or a file, which the agent saw and the trace does not hold."""
        return self.origin in ("user", "reply") and bool(_UNSEEN.search(self.text))


_shared_source = functools.lru_cache(maxsize=128)(Source)  # policies and replies recur from one attempt to the next


class Index(Generic[T]):
    """Something built from the sources, and brought up to date when it is called."""

    def __init__(self, sources: list[Source], empty: T, add: Callable[[T, Source], object]) -> None:
        self._sources, self._value, self._add, self._read = sources, empty, add, 0

    def __call__(self) -> T:
        for source in self._sources[self._read :]:
            self._add(self._value, source)
        self._read = len(self._sources)
        return self._value


class Given:
    """The policy, the user's words, the tools' replies and the agent's own arguments, as a trace is read in order."""

    def __init__(self, trace: Trace, has_tools: bool) -> None:
        self.sources: list[Source] = []
        self.replies: deque[Source] = deque(maxlen=_MAX_REPLIES)
        self.has_tools = has_tools
        self._recent: deque[Source] = deque(maxlen=_RECENT)
        self.from_user: deque[Source] = deque(maxlen=12)
        self.policies: deque[Source] = deque(maxlen=4)
        self.calls: deque[Call] = deque(maxlen=24)
        self.started_at = trace.started_at
        self.is_small = True  # whether the recent texts may be gone through for each message
        self._has_gap = False
        self._size = 0
        self._searches = 0
        self._names: set[str] = set()
        self._prompts = trace.prompts()
        self._trace = trace
        self._relayed = {(each.started_by, each.text.strip()) for each in trace.steps if each.started_by}
        self._calls_read = self._events_read = 0
        self.words: Index[set[str]] = Index(self.sources, set(), lambda all_, each: all_.update(each.words))
        self.numbers: Index[set[float]] = Index(self.sources, set(), lambda all_, each: all_.update(each.numbers))
        self._hiding: Index[set[bool]] = Index(self.sources, set(), lambda all_, each: all_.add(each.hides_something))
        if recorded := trace.recorded:
            self._add("policy", recorded.policy)
            self._add_json(recorded.fields)
            self._add_json(recorded.schemas)
        for agent in trace.agents:
            self._add_json(agent.tools)

    def add(self, event: Message | Step) -> None:
        self._events_read += 1
        if isinstance(event, Message):
            self._add("policy" if event.role == "system" else "user", event.text)
        else:
            if self._prompts:
                self._add("policy", self._prompts.get(event.index, ""))
            if event.exchange:
                self._has_gap |= event.exchange.is_partial
                self._add_json(event.exchange.messages)
        for call in event.calls:
            # A wrong argument is the call's fault, and saying it again is no second one.
            self._add_json(call.arguments)
            if not self.is_relayed(call):
                self._add("reply", call.result or "", call.tool, asked_id(call.arguments))
            self._has_gap |= call.result is None and call.error is None
            self.calls.append(call)
            self._calls_read += 1

    def is_relayed(self, call: Call) -> bool:
        """Whether its reply is a sub-agent's message. That is checked where it is said, and cannot support itself."""
        return bool(self._relayed and call.result) and (call.id, (call.result or "").strip()) in self._relayed

    @property
    def is_whole(self) -> bool:
        """False once the agent has seen something that the trace does not hold."""
        return not self._has_gap and True not in self._hiding()

    def holds(self, word: str) -> bool:
        """Whether a lower-case word was given."""
        return self.recently_holds(word) or word in self.words()

    def may_hold(self, word: str) -> bool:
        """Whether it was given with its parts joined in another way, or as a part of a longer word."""
        squeezed = _NOT_ALPHANUMERIC.sub("", word)
        return not self.may_search() or any(squeezed in each.squeezed for each in self.sources)

    def recently_holds(self, text: str) -> bool:
        """A quick test that spares most attempts an index."""
        for each in self._recent:  # noqa: SIM110, as a generator takes twice as long
            if text in each.lower:
                return True
        return False

    def replies_hold(self, text: str) -> bool:
        return any(text in each.lower for each in reversed(self.replies))

    def recently_holds_number(self, value: float) -> bool:
        """A quick test too: whether it is the value of a field in JSON."""
        needle = f": {int(value) if value % 1 == 0 else value}"
        return self.recently_holds(needle + ",") or self.recently_holds(needle + "}")

    def holds_number(self, value: float) -> bool:
        """Whether it was given in any form. In a short trace, only the texts that hold its last digits are read."""
        if len(self.sources) > 2 * _RECENT:
            return value in self.numbers()
        digits = str(int(value))[-3:]
        return any(digits in each.lower and value in each.numbers for each in self.sources)

    def may_name_a_record(self, word: str) -> bool:
        """A quick test too: whether a lower-case word ends a text in a reply or an argument, or is an id's number."""
        if word not in self._names:
            for each in reversed(self.replies):
                text = each.lower
                at = text.find(word)
                while at >= 0 and not (
                    text[at + len(word) : at + len(word) + 1] in "\"'\\" or _ID_KEY.search(text, max(at - 16, 0), at)
                ):
                    at = text.find(word, at + 1)
                if at >= 0 or (each.asked and word in each.asked[1].lower()):
                    self._names.add(word)
                    break
        return word in self._names

    def records_with(self, word: str) -> list[Record]:
        """The records in recent replies that hold a lower-case id in any field."""
        holding = (
            each for each in self.replies if word in each.lower or (each.asked and word in each.asked[1].lower())
        )
        return [record for each in holding for record in each.reply.by_id.get(word, ())[:8]]

    def records_named(self, word: str) -> list[Record]:
        """Those of them whose first id it is."""
        return [each for each in self.records_with(word) if each.ids[0][1] == word]

    @property
    def is_grounded(self) -> bool:
        """Whether the agent is meant to speak from what it is given, and not from what it knows."""
        return bool(self.replies or (self.policies and self.has_tools))

    @lazy
    def _all_calls(self) -> list[Call]:
        return [call for event in self._trace.events for call in event.calls]

    def later_calls(self) -> list[Call]:
        return self._all_calls[self._calls_read : self._calls_read + _MAX_REPLIES]

    def later_events(self) -> list[Message | Step]:
        return self._trace.events[self._events_read : self._events_read + _RECENT]

    def own_words(self) -> list[str]:
        """The agent's recent messages in lower case, with the one that is being checked."""
        events = self._trace.events[max(self._events_read - _RECENT, 0) : self._events_read]
        return [each.text[:_SHORT].lower() for each in events if isinstance(each, Step)]

    def user_words(self) -> list[str]:
        return [each.lower for each in self.from_user]

    def calls_of_turn(self) -> list[Call]:
        """The recent calls since the user last spoke."""
        events = self._trace.events[max(self._events_read - _RECENT, 0) : self._events_read]
        return [call for each in events if each.turn == events[-1].turn for call in each.calls]

    def later_replies(self) -> list[Source]:
        """The next replies. They support nothing that is said now, but may show it to be wrong."""
        replies = ((call, call.result) for call in self.later_calls() if call.result and len(call.result) < _SHORT)
        return [_shared_source("reply", text, call.tool, asked_id(call.arguments)) for call, text in replies]

    def may_have_changed(self, record: Record) -> bool:
        """Whether the last call that names it is not the one that returned it."""
        word = record.root.ids[0][1] if record.root.ids else ""
        last = next((call for call in reversed(self.calls) if word in str(call.arguments).lower()), None)
        return bool(last and last.tool != record.path.partition("/")[0])

    def may_search(self) -> bool:
        """Counts one more search of everything given. Their number is limited, to keep the cost linear."""
        self._searches += 1
        return self._searches <= _MAX_SEARCHES

    def prose(self) -> Iterator[Source]:
        """The recent texts that are more than records."""
        yield from self.policies
        yield from self.from_user
        yield from (each for each in self.replies if not each.reply.records or each.reply.has_prose)

    def _add(self, origin: Origin, text: str, tool: str = "", asked: tuple[str, str] | None = None) -> None:
        if not text:
            return
        is_shared = origin in ("policy", "reply") and len(text) < _SHORT
        source = (_shared_source if is_shared else Source)(origin, text, tool, asked)
        self.sources.append(source)
        if len(text) < _SHORT:
            self._recent.appendleft(source)
        texts = self.replies if origin == "reply" else self.from_user if origin == "user" else self.policies
        self._size += len(text) - (len(texts[0].text) if len(texts) == texts.maxlen else 0)
        self.is_small = self._size < _MAX_CHARACTERS
        texts.append(source)

    def _add_json(self, value: object) -> None:
        if value:
            self.sources.append(_Json(value))


class _Json(Source):
    def __init__(self, value: object) -> None:
        self.origin, self.tool, self.asked, self._value = "other", "", None, value

    @lazy
    def text(self) -> str:
        return json.dumps(self._value, ensure_ascii=False, default=str)


def _readings(numeral: str) -> list[float]:
    """Commas and spaces may also part several numbers, as in a row of CSV."""
    if numeral.isdecimal():
        return [float(numeral)] if len(numeral) < 25 else []
    return [value for part in (numeral, *re.split("[, ]", numeral)) for value in values_of(part)]
