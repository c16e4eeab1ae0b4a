"""Values of one record that are said of another."""

import itertools
import re
from collections.abc import Iterable, Iterator

from ..._util.values import shorten
from .given import Given
from .replies import Record
from .wording import Amount, Sentence, Wording

_MAX_PASSAGES = 100  # in one message
_STATUS = re.compile(r"(?: is (?:still|currently)|status(?::| is)) [\"']?([a-z]+)")
_CONDITION = re.compile(r"\b(?:if|whether|unless|once|while|when|only|other|check|but)\b")
_FLAT = re.compile(r"(?:[^{}]++|\{[^{}]*+\})*+")  # the rest of an object, if those within it hold no others
# A value that is to be put in the record, or that is worked out, need not be in it.
_CHANGE = re.compile(
    r"\b(?:new|instead|same|match|exchang|replac|chang|updat|switch|swap|mov|upgrad|difference|not\b)|[→=\u00d7+]|->"
)


def misattributed(message: Wording, given: Given) -> Iterator[tuple[str, str]]:
    """Values that only other records of the same kind hold, where the named record has another in that field."""
    has_status = not message.words.isdisjoint(("status", "still", "currently")) and _STATUS.search(message.lower)
    if len(message.ids) + len(message.money) + bool(has_status) < 2:
        return
    money: dict[Sentence, list[Amount]] = {}
    for amount, sentence in message.money:
        money.setdefault(sentence, []).append(amount)
    for passage in itertools.islice(_passages(message), _MAX_PASSAGES):
        if has_status and (wrong := _other_status(passage, given)):
            yield wrong
        words = list(dict.fromkeys(token[0] for sentence in passage for token in sentence.tokens))
        values: dict[str | float, str] = {each.lower(): each for each in words}
        values |= {each.values[0]: each.written for sentence in passage for each in money.get(sentence, ())}
        if not 1 < len(values) < 12 or any(_CHANGE.search(each.lower) for each in passage):
            continue
        if any(_stand_together(token[0].lower(), values, given) for token in passage[0].tokens):
            continue
        here = {word: found for word in words if (found := given.records_named(word.lower()))}
        keys = [own[0].ids[0][0] for own in here.values()]
        for word, own in here.items():
            if keys.count(own[0].ids[0][0]) > 1 or word not in passage[0].text:
                continue
            held = _fields(own)
            for value, written in values.items():
                is_own = any(value in each or value == round(sum(_numbers(each)), 2) for each in held.values())
                if not is_own and (other := _sibling_with(value, own, held, set(values), given)):
                    yield written, f"gives {written} for {word}, but it is the {other[0]} of {other[1]}"


def _other_status(passage: list[Sentence], given: Given) -> tuple[str, str] | None:
    """A status that another record has, said of one whose last reply gives a different one. English only."""
    text = " ".join(each.lower for each in passage)
    if len(said := _STATUS.findall(text)) != 1 or _CHANGE.search(text) or _CONDITION.search(text):
        return None
    named = {token[0]: given.records_named(token[0].lower()) for each in passage for token in each.tokens}
    statuses = {word: found[-1].fields.get("status") for word, found in named.items() if found}
    if len(statuses) != 1:
        return None
    ((word, status),) = statuses.items()
    if not isinstance(status, str) or said[0] in status.lower() or word not in passage[0].text:
        return None
    # A later call on the record may have changed it.
    last = next((call for call in reversed(given.calls) if word.lower() in str(call.arguments).lower()), None)
    if last and status not in (last.result or ""):
        return None
    others = (each.fields.get("status") for source in given.replies for each in source.reply.records)
    is_a_status = any(isinstance(each, str) and each.lower() == said[0] for each in others)
    return (said[0], f"says that {word} is {said[0]}, but its status is {shorten(status, 60)}") if is_a_status else None


def _stand_together(word: str, values: Iterable[str | float], given: Given) -> bool:
    """A quick test that spares reading the records: whether one object in a reply holds the id and all the values."""
    needles = [each if isinstance(each, str) else f": {each:g}" for each in values]
    for source in given.replies:
        text = source.lower
        if (start := text.rfind(word)) >= 0:
            if text.count("{", 0, start) == 1 and text.startswith("{"):
                span = text
            else:
                span = (_FLAT.match(text, text.rfind("{", 0, start) + 1) or [""])[0]
            if all(each in span for each in needles):
                return True
    return False


def _passages(message: Wording) -> Iterator[list[Sentence]]:
    """Each sentence that holds an id, with the lines that are indented beneath it."""
    end = 0
    for number in message.lines_with(message.ids):
        if number < end:
            continue
        if not (sentences := message.sentences_of(number)):
            continue
        *others, last = sentences
        yield from ([each] for each in others if each.tokens)
        if last.tokens:
            end, lines = number + 1, message.lines
            while end < len(lines) and (not lines[end] or _indent(lines[end]) > _indent(lines[number])):
                end += 1
            yield [last, *(each for below in range(number + 1, end) for each in message.sentences_of(below))]


def _indent(line: str) -> int:
    return len(line[:16]) - len(line[:16].lstrip())


def _numbers(values: set[str | float]) -> list[float]:
    return [each for each in values if not isinstance(each, str)]


def _fields(records: list[Record]) -> dict[tuple[str, str], set[str | float]]:
    found: dict[tuple[str, str], set[str | float]] = {}
    for record in records:
        for each in record.family():
            pairs: list[tuple[str, str | float]] = [*each.ids, *each.numbers]
            for key, value in pairs:
                found.setdefault((each.path, key), set()).add(value)
    return found


def _sibling_with(
    value: str | float,
    own: list[Record],
    held: dict[tuple[str, str], set[str | float]],
    said: set[str | float],
    given: Given,
) -> tuple[str, str] | None:
    """The field that holds the value and the id of its record, if every record that holds it is a sibling."""
    if isinstance(value, str):
        holders = [(each, key) for each in given.records_with(value) for key, held_id in each.ids if held_id == value]
    else:
        holders = [each for source in given.replies for each in source.reply.by_number.get(value, ())[:8]]
    paths, found = {each.path for each in own}, None
    for holder, key in holders:
        instead = held.get((holder.path, key))
        sibling: Record | None = holder
        while sibling and sibling.path not in paths:
            sibling = sibling.parent
        if not (instead and sibling and sibling.ids) or instead & said or sibling.ids[0][1] in said:
            return None
        is_shared = holder is not sibling and not holder.is_listed and isinstance(value, str)  # such as an address
        if is_shared or (not isinstance(value, str) and value < 20 and value % 1 == 0):
            return None
        found = key, sibling.name
    in_prose = (value in (each.words if isinstance(value, str) else each.numbers) for each in given.prose())
    return None if not found or any(in_prose) else found
