"""A field that is said to be empty and is not, and a value given for a thing that its record lacks. English only."""

import re
from collections.abc import Iterator

from ..._util.values import shorten
from ..tool_schemas import words_of
from .given import Given
from .replies import Record
from .wording import Sentence, Wording

_MAX_SENTENCES = 12  # in one message
_DENIAL = re.compile(
    r"(?:(?:does|do)(?: not|n't) (?:have|include|show) (?:an? |any )?|(?:has|have|there is|there's|there are) no )"
    r"([a-z]++(?: [a-z]++){0,2}?)(?=[.,;]|$| (?:because|as|since|and|yet|so|on file|associated|assigned|listed)\b)"
)
_UNSURE = re.compile(r"\b(?:if|unless|whether|would|will|may|might|when|once|other|new|i|we)\b|\?")
_BELONGS = re.compile(
    r"\b(?:for|of) (?:the|your) ([a-z][a-z -]{2,40}?) is:? [\"`#]*(\w[\w-]*)|"
    r"\b(?:the|your) ([a-z][a-z -]{2,40}?) (?:is|are|was|were) (?:in|part of) (?:[a-z]+ )?#?(\w[\w-]*)"
)
_OF_A_VALUE = frozenset({"id", "ids", "number", "no", "code", "is", "has"})
_EMPTY = frozenset({"", "no", "none", "null", "false", "n/a", "na", "-", "0", "unknown", "pending", "tbd"})


def misread(message: Wording, given: Given) -> Iterator[tuple[str, str]]:
    hints = [each for each in (" no ", "not have", "n't have", "t include", "t show") if each in message.lower]
    for sentence in message.sentences_with(hints)[:_MAX_SENTENCES]:
        found = _DENIAL.search(sentence.lower)
        if found and not _UNSURE.search(sentence.lower) and (reason := _denied(found[1], sentence, given)):
            yield found[1], f'says "{found[0]}", but {reason}'
    hints = [each for each in (" for the ", " for your ", " part of ", " is in ") if each in message.lower]
    for sentence in message.sentences_with(hints)[:_MAX_SENTENCES]:
        if (found := _BELONGS.search(sentence.lower)) and len(sentence.tokens) == 1:
            token, phrase = sentence.tokens[0][0], found[1] or found[3]
            if token.lower() == (found[2] or found[4]) and (reason := _elsewhere(phrase, token.lower(), given)):
                yield token, f"gives {token} for the {reason}"


def _denied(phrase: str, sentence: Sentence, given: Given) -> str | None:
    """The field of that name in the one record that the sentence names, if it has a value."""
    named = [found[-1] for each in sentence.tokens if (found := given.records_named(each[0].lower()))]
    if len(named) != 1 or given.may_have_changed(named[0]):
        return None
    said = _stems(phrase)
    for record in named[0].family():
        for key, value in record.fields.items():
            words = _stems(str(key))
            # "No travel insurance" denies a flag named insurance, but "no direct flights" denies no list of flights.
            is_flag = record is named[0] and (value is True or value == "yes")
            is_meant = words == said or (is_flag and said[-len(words) :] == words)
            if words and is_meant and value and str(value).lower() not in _EMPTY:
                return f"the {key} of {named[0].name} is {shorten(str(value), 60)}"
    return None


def _stems(name: str) -> list[str]:
    return [word.removesuffix("s") for word in words_of(name) if word not in _OF_A_VALUE]


def _elsewhere(phrase: str, word: str, given: Given) -> str | None:
    """The thing that the phrase names and the record that lists it, if the record with the id does not list it."""
    things = [each.removesuffix("s") for each in phrase.split()]
    holders = [_listing(each) for each in given.records_with(word)]
    if not holders or not holders[0].ids or any(each.ids[:1] != holders[0].ids[:1] for each in holders):
        return None
    own = " ".join(str(each.fields).lower() for each in holders)
    paths = {part.path for each in holders for part in each.family() if part is not each and part.title}
    if any(len(each) > 3 and each in own for each in things):
        return None
    for source in (*given.replies, *given.later_replies()) if paths else ():
        for record in source.reply.records:
            title = [each.removesuffix("s") for each in record.title.split()]
            if (
                record.path in paths
                and title
                and title[-1] in things
                and record.parent
                and (other := _listing(record.parent)).ids
            ):
                return f"{record.title}, but {holders[0].name} has none; {other.name} has one"
    return None


def _listing(record: Record) -> Record:
    """The nearest record, from this one outwards, that lists named things; or else the outermost."""
    return record if not record.parent or any(each.title for each in record.children) else _listing(record.parent)
