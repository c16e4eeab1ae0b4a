"""The words by which people speak of records, values and actions. All text is in lower case, and the verbs English."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...._util.values import MISSING, is_number, same, shorten
from ....grading.tool_schemas import words_of
from ..kinds import names_a_record
from ..quotes import EMPTY_VERBS, NOT_AFTER_A_TITLE, Word, is_mentioned, words_in
from ..records import Record

_SENTENCE_END = re.compile(rf"(?<=[.!?]){NOT_AFTER_A_TITLE}\s+|\n+")
_REFUSAL = re.compile(
    r"\b(?:can|could|do|does|wo|is|am|are|was)(?:n?['\u2019]t| ?not)\b"
    r"|\b(?:unable|unfortunately|ineligible|can only|only allows?|not (?:able|allowed|eligible|possible|permitted))\b"
)
_NONE_LEFT = re.compile(r"\b(?:there (?:is|are) no|(?:has|have) no|fully booked|sold out|out of stock|unavailable)\b")
_NO_REFUSAL = re.compile(r"hesitate|\bif you\b|\bor not\b|\bonce\b|\bafter (this|that)\b|\?")
_AWAITS = re.compile(r"\b(confirm|proceed|go ahead|shall i|should i)\b")
_CONDITION = re.compile(r"\b(if|unless|otherwise|when|once|after|in case|don.t|not|never|until)\b")
_EVERYTHING = re.compile(r"\b(all|every\w*|each|whole|entire|as (much|many) as)\b")
_CHANGES = (
    ("chang", "modif", "updat", "edit", "switch", "swap", "exchang", "replac", "upgrad", "downgrad", "adjust", "mov"),
    ("return", "refund", "money back", "send back"),
    ("cancel", "delet", "remov"),
)
_SYNONYMS = (*_CHANGES, ("book", "buy", "purchas", "schedul", "creat"), ("pay", "settl", "charg"))
_VAGUE = frozenset({"yes", "none", "true", "false", "other", "new", "set"})
_NUMBER_WORDS = ("no|zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


class Count(NamedTuple):
    """A small number, which is mentioned only as a price or beside a word for what it counts."""

    number: int
    noun: str


class Side(NamedTuple):
    """The chosen or the needed value of an argument. `terms` tell it from the other side."""

    value: Any
    record: Record | None
    terms: list[Any]

    def __str__(self) -> str:
        shown = f'"{shorten(self.value)}"' if isinstance(self.value, str) else str(self.value)
        return f"{shown} ({self.record.name})" if self.record and self.record.name else shown


def side_of(name: str, value: Any, record: Record | None, other: Record | None) -> Side:
    """The value of the argument `name`, with its record and that of the other side, where they have one."""
    if value is MISSING or isinstance(value, list | dict):
        return Side(value, None, [])
    terms = [] if str(value).isalpha() and len(str(value)) < 3 else [value]  # "US" and "IN" are also words
    if is_number(value) and value in range(len(_NUMBER_WORDS)):
        terms = [Count(int(value), "".join(words_of(name)[-1:])[:3] or "#")]
    terms += [term for term in name_terms(record) if term not in name_terms(other)]
    for field, own in record.fields.items() if record and other else ():
        theirs = other.fields.get(field) if other else None
        is_code = "." in field and isinstance(own, str) and own.isdigit()  # users give a zip code to be identified
        if (
            theirs is not None
            and not is_code
            and not same(own, theirs)
            and not names_a_record(field)
            and "status" not in field
        ):
            terms += [_shortest(each, theirs) for each in sorted(_members(own) - _members(theirs), key=str)]
    return Side(value, record, terms)


def _shortest(term: Any, rival: Any) -> Any:
    """Between "Dr Okafor" and "Dr Lind", people choose by the one word that differs."""
    words = term.split() if isinstance(term, str) else []
    own = [word for word in words if word not in str(rival).split()]
    return own[0] if len(own) == 1 and own[0].istitle() and own[0].isalpha() and len(own[0]) > 3 else term


def _members(value: Any) -> set[Any]:
    """The values of a field that are worth looking for in a message. A list is given as its members' names."""
    if isinstance(value, str):
        return {part for part in value.split(", ") if len(part) > 2 and part.casefold() not in _VAGUE}
    return {value} if is_number(value) and abs(value) >= len(_NUMBER_WORDS) else set()


def name_terms(record: Record | None) -> list[str]:
    """A record's name, and its last word: people call a "Mechanical Keyboard" a keyboard."""
    name = (record and record.name) or ""
    last = name.rpartition(" ")[2].removesuffix("s")
    return list(dict.fromkeys([name, name.replace(" ", ""), *[last] * (len(last) > 3)])) if name else []


def verbs_of(tool: str, *, synonyms: bool = True) -> list[Word]:
    """The words for a tool's action. Its name is taken to begin with the verb, unless that is as in issue_refund."""
    name = tool.rsplit("__", 1)[-1]
    verb = (noun_of(name) if EMPTY_VERBS.intersection(words_of(name)[:1]) else []) or words_in(name)[:1]
    groups = (group for group in _SYNONYMS if synonyms and verb and verb[0].stem.startswith(group))
    return [*verb, *(Word(stem) for group in groups for stem in group)]


def noun_of(tool: str) -> list[Word]:
    """What a tool acts on, if its name says: the last word after the verb."""
    return words_in(tool.rsplit("__", 1)[-1])[1:][-1:]


def mentions_any(text: str, terms: Iterable[Any]) -> bool:
    return any(_mentions(text, term) for term in terms)


def _mentions(text: str, term: Any) -> bool:
    if not isinstance(term, Count):
        return is_mentioned(text, term)
    number = rf"(?<![\w.-])(?:{term.number}(?:\.00)?|{_NUMBER_WORDS[term.number]})(?![\w-]|[.,]\d)"
    noun = rf"\b{term.noun}\w*"
    return bool(re.search(rf"{number}(?: \w+){{0,2}} {noun}|{noun}[*: ]+{number}|[$€£]{number}", text))


def alludes_to(text: str, terms: Sequence[Any], tool: str) -> bool:
    """Whether the text has a term, a word of one that is not in the tool's name, or its initials, as "GC"."""
    loose = list(terms)
    for term in terms:
        is_phrase = isinstance(term, str) and not re.search(r"\d", term)
        if is_phrase and len(words := re.findall(r"[^\W_]+", term.casefold())) > 1:
            loose += [Word(word[:5]) for word in words if len(word) > 3 and word[:5] not in tool.lower()]
            loose.append("".join(word[0] for word in words))
    return mentions_any(text, loose)


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text.strip())


def is_conditional(sentence: str) -> bool:
    """Whether an instruction holds only in some case, or forbids."""
    return bool(_CONDITION.search(sentence))


def asks_for_everything(text: str) -> bool:
    return bool(_EVERYTHING.search(text))


def refuses(text: str, terms: Sequence[Any] | None = None, tool: str | None = None) -> bool:
    """Whether a sentence says that something cannot be done or found, and mentions one of the terms, if given.

    With `tool`, it must not be about some other action than that tool's.
    """
    found = (each for each in sentences(text) if _REFUSAL.search(each) and not _NO_REFUSAL.search(each))
    about = (each for each in found if terms is None or mentions_any(each, terms))
    return any(not (tool and _is_of_another_action(each, tool)) for each in about)


def denies(text: str) -> bool:
    """Whether a sentence refuses, or says that what was asked for is not to be had."""
    return refuses(text) or any(_NONE_LEFT.search(each) and not _NO_REFUSAL.search(each) for each in sentences(text))


def asks_to_confirm(text: str) -> bool:
    return bool(_AWAITS.search(text))


def _is_of_another_action(sentence: str, tool: str) -> bool:
    verbs = (Word(stem) for group in _CHANGES for stem in group)
    return mentions_any(sentence, verbs) and not mentions_any(sentence, verbs_of(tool))
