"""A conversation as its two speakers had it, and the words by which they speak of records and actions."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ...._util.values import MISSING, is_number, same, scalars
from ....grading.said import is_said
from ....grading.tool_schemas import words_of
from ....trace import Call, Trace
from ..departures import Departure, find_departures
from ..kinds import names_a_record
from ..origin import TranscriptMessage, transcript
from ..quotes import Word, is_mentioned, words_in
from ..records import Difference, Record, Records, differences

Party = Literal["agent", "user", "task", "environment"]

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_REFUSAL = re.compile(
    r"\b(?:can|could|do|does|wo|is|am|are|was)(?:n?['\u2019]t| ?not)\b"
    r"|\b(?:unable|unfortunately|ineligible|can only|only allows?)\b"
    r"|\bnot (?:able|allowed|eligible|possible|permitted)\b"
)
_NO_REFUSAL = re.compile(r"hesitate|\bif you\b|\bor not\b|\bonce\b|\bafter (this|that)\b|\?")
_SYNONYMS = (
    ("chang", "modif", "updat", "edit", "switch", "swap", "exchang", "replac", "upgrad", "downgrad", "adjust", "mov"),
    ("return", "refund", "money back", "send back"),
    ("cancel", "delet", "remov"),
    ("book", "buy", "purchas", "schedul", "creat"),
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_VAGUE = frozenset({"yes", "no", "none", "true", "false", "other", "new", "set"})
_SMALL = 12  # a whole number up to this says nothing without the word that it counts
_MOST_PLACES = 32


class Finding(NamedTuple):
    """A message at which a mistake began, with whose fault it was and a sentence on why."""

    at: TranscriptMessage
    party: Party
    reason: str


class Count(NamedTuple):
    """A small number, which is mentioned only beside a word for what it counts."""

    number: int
    words: tuple[str, ...]


class Side(NamedTuple):
    """The chosen or the needed value of an argument. `terms` tell it from the other side."""

    value: Any
    record: Record | None
    terms: list[Any]

    def __str__(self) -> str:
        name = self.record and self.record.name
        return f"{name} {self.value}" if name else str(self.value)


def mentions_any(text: str, terms: Iterable[Any]) -> bool:
    return any(_mentions(text, term) for term in terms)


def _mentions(text: str, term: Any) -> bool:
    if isinstance(term, str) and _DATE.fullmatch(term):
        return is_said(term, text)
    if not isinstance(term, Count):
        return is_mentioned(text, term)
    number = (
        rf"(?<![\w.$-])(?:{term.number}{'|no|zero' * (term.number == 0)}{'|one' * (term.number == 1)})(?![\w-]|\.\d)"
    )
    noun = rf"\b(?:{'|'.join(term.words)})\w*"
    return bool(term.words) and bool(re.search(rf"{number}(?: \w+){{0,2}} {noun}|{noun}[*: ]+{number}", text))


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def refuses(text: str, terms: Sequence[Any], tool: str | None = None) -> bool:
    """Whether a sentence says that something cannot be done or found, and mentions one of the terms.

    With `tool`, it must not be about some other action than that tool's.
    """
    found = (each for each in sentences(text) if _REFUSAL.search(each) and not _NO_REFUSAL.search(each))
    return any(mentions_any(each, terms) and not (tool and _is_of_another_action(each, tool)) for each in found)


def _is_of_another_action(sentence: str, tool: str) -> bool:
    verbs = (Word(stem) for group in _SYNONYMS[:3] for stem in group)
    return mentions_any(sentence, verbs) and not mentions_any(sentence, verbs_of(tool))


def verbs_of(tool: str, *, synonyms: bool = True) -> list[Word]:
    """The words for a tool's action. Its name is taken to begin with the verb."""
    verb = words_in(tool.rsplit("__", 1)[-1])[:1]
    groups = (group for group in _SYNONYMS if synonyms and verb and verb[0].stem.startswith(group))
    return [*verb, *(Word(stem) for group in groups for stem in group)]


def name_terms(record: Record | None) -> list[str]:
    """A record's name, and its last word: people call a "Mechanical Keyboard" a keyboard."""
    name = (record and record.name) or ""
    last = name.rpartition(" ")[2].removesuffix("s")
    return [name, name.replace(" ", ""), *([last] if len(last) > 3 else [])] if name else []


class Dialogue:
    """The messages that the user and the agent saw, in lower case. `instructions` are those of a simulated user."""

    def __init__(self, records: Records, instructions: str | None) -> None:
        self.records = records
        self.trace: Trace = records.trace
        self.instructions = instructions and instructions.casefold()
        self.departures: list[Departure] = find_departures(self.trace, instructions) if instructions else []
        self.messages = list(transcript(self.trace))
        said = {step.index: step.text for step in self.trace.steps}
        spoken = (each for each in self.messages if each.source in ("user", "agent"))
        self.spoken = [
            each._replace(text=text.casefold())
            for each in spoken
            if (text := each.text if each.step is None else said[each.step]).strip()
        ]

    @cached_property
    def policy(self) -> str:
        return "\n".join(each.text for each in self.messages if each.source == "policy").casefold()

    @cached_property
    def request(self) -> str:
        """What the task asks for: a simulated user's instructions, or else the user's own words."""
        return self.instructions or "\n".join(each.text for each in self.spoken if each.source == "user")

    @cached_property
    def knows_the_request(self) -> bool:
        """False for an import whose user may have had instructions that the file does not give."""
        recorded = self.trace.recorded
        return bool(self.instructions or recorded is None or recorded.suite_task)

    @cached_property
    def handed_over_at(self) -> int | None:
        """The step that passed the user to a person, which ends a conversation whatever is left to ask."""
        return next(
            (reply.step for reply, call in self.replies() if re.search("human|escalat", call.tool.lower())), None
        )

    def at_step(self, step: int | None) -> TranscriptMessage:
        """The agent's message at a step, or else the last message."""
        own = (each for each in self.messages if each.source == "agent" and each.step == step)
        return next(own, None) or (self.messages or [TranscriptMessage("nobody")])[-1]

    def before(self, step: int) -> list[TranscriptMessage]:
        end = self.at_step(step).message or 0
        return [each for each in self.spoken if (each.message or 0) < end]

    def after(self, message: TranscriptMessage) -> list[TranscriptMessage]:
        return [each for each in self.spoken if (each.message or 0) > (message.message or 0)]

    def replies(self) -> Iterator[tuple[TranscriptMessage, Call]]:
        """The agent's calls, each with the message that holds its reply."""
        return ((each, each.call) for each in self.messages if each.call)

    def record(self, name: str, value: Any) -> Record | None:
        return self.records.find(name, value, len(self.messages))

    def sides(self, place: Difference) -> tuple[Side, Side]:
        """The chosen value and the needed one."""
        chosen, needed = (self.record(place.name, value) for value in (place.chosen, place.needed))
        return self._side(place.name, place.chosen, chosen, needed), self._side(
            place.name, place.needed, needed, chosen
        )

    def _side(self, name: str, value: Any, record: Record | None, other: Record | None) -> Side:
        if value is MISSING or isinstance(value, list | dict):
            return Side(value, None, [])
        terms = [value]
        if type(value) is int and abs(value) <= _SMALL:
            terms = [Count(value, tuple(word[:3] for word in words_of(name)[-1:]))]
        if record and (other is None or record.name != other.name):
            terms += [term for term in name_terms(record) if term not in name_terms(other)]
        for field, own in record.fields.items() if record and other else ():
            theirs = other.fields.get(field) if other else None
            if theirs is not None and not same(own, theirs) and not names_a_record(field) and "status" not in field:
                terms += _members(own) - _members(theirs)
        return Side(value, record, terms)

    def subjects(self, call: Call) -> list[Any]:
        """The ids that a call names, and the names of their records."""
        terms: list[Any] = []
        for place in differences(call, None)[:_MOST_PLACES]:
            record = self.record(place.name, place.chosen)
            if record or (names_a_record(place.name) and not isinstance(place.chosen, list | dict)):
                terms += [place.chosen, *name_terms(record)]
        return terms

    def own_subjects(self, call: Call, others: Iterable[Call]) -> list[Any]:
        """Those that none of the other calls has, as all may have the user's id."""
        shared = [term for other in others for term in self.subjects(other)]
        return [term for term in self.subjects(call) if term not in shared]

    def fault_before(self, call: Call, step: int | None = None) -> TranscriptMessage | None:
        """The first reply in which a try at this call met an injected fault, a crash or a time-out."""
        own = [value for value in scalars(call.arguments) if " " not in str(value)]  # no two tries word prose alike
        for reply, tried in self.replies():
            is_earlier = tried.tool == call.tool and (step is None or (reply.step or 0) < step)
            if is_earlier and is_fault(tried) and all(passes(tried, value) for value in own):
                return reply
        return None


def is_fault(call: Call) -> bool:
    """Whether the call failed through no doing of the agent's."""
    return bool(call.injected) or call.error in ("exception", "timeout")


def passes(call: Call, value: Any) -> bool:
    return any(same(value, each) for each in scalars(call.arguments))


def _members(value: Any) -> set[Any]:
    """The values of a field that are worth looking for in a message. A list is given as its members' names."""
    if isinstance(value, str):
        return {part for part in value.split(", ") if len(part) > 2 and part.casefold() not in _VAGUE}
    return {value} if is_number(value) and abs(value) > _SMALL else set()


def fault_finding(reply: TranscriptMessage, consequence: str) -> Finding:
    call = reply.call
    assert call is not None
    what = f"met an injected {call.injected.replace('_', ' ')}" if call.injected else "crashed"
    what = "timed out" if call.error == "timeout" and not call.injected else what
    return Finding(reply, "environment", f"The call of {call.tool} at step {reply.step} {what}, and {consequence}.")
