"""Values of one record that are said of another."""

import itertools
import re
from collections.abc import Iterable, Iterator

from ..._util.values import shorten
from .given import Given
from .replies import Record
from .wording import Sentence, Wording, month_and_day, usual_days

_MAX_IDS = 200  # in one message
_MAX_SENTENCES = 20  # in one line
_MAX_LINES = 400
_MEASURE = re.compile(r"\d{1,4}-?[a-z]{2,}|\d{4}-\d\d-.*")
_STATUS = re.compile(r"(?: is (?:still|currently)|status(?::| is)) [\"']?([a-z]+)")
_CONDITION = re.compile(r"\b(?:if|whether|unless|once|while|when|only|other|check|but)\b")
_WORKED_OUT = re.compile(r"\b(?:(?:by|until|before|after|since|today|can|could|would)\b|expect|estimat|arriv|ends?\b)")
_FLAT = re.compile(r"(?:[^{}]++|\{[^{}]*+\})*+")  # the rest of an object, if those within it hold no others
# A value that is to be put in the record, or that is worked out, need not be in it.
_CHANGE = re.compile(
    r"\b(?:new|instead|same|match|exchang|replac|chang|updat|switch|swap|mov|upgrad|difference|not\b)|[=\u00d7+]|"
    r"\d\)? ?(?:→|->)|(?:→|->) ?\W?\d"
)


Value = str | float  # an id, an amount, or a date as -MM-DD


def record_ids(message: Wording, given: Given) -> list[str]:
    """The words of a message that may name a record, in lower case."""
    return [each for each in message.ids[:_MAX_IDS] if not _MEASURE.fullmatch(each) and given.may_name_a_record(each)]


def misattributed(message: Wording, ids: list[str], given: Given) -> Iterator[tuple[str, str]]:
    """Values that only other records of the same kind hold, where the named record has another in that field."""
    has_status = not message.words.isdisjoint(("status", "still", "currently")) and _STATUS.search(message.lower)
    if len(ids) + len(message.money) + len(message.dated) + bool(has_status) < 2:
        return
    said: dict[Sentence, dict[Value, str]] = {}  # amounts and dates, each as it is written
    for amount, sentence in message.money:
        said.setdefault(sentence, {})[amount.values[0]] = amount.written
    for sentence in message.dated:
        if sentence.days and not _WORKED_OUT.search(sentence.lower):
            said.setdefault(sentence, {}).update((month_and_day(day), found[0]) for found, day in sentence.days)
    for first, end in _blocks(message, ids, said, given, has_status=bool(has_status)):
        for passage in _passages(message, first, end):
            if has_status and (wrong := _other_status(passage, given)):
                yield wrong
            words = list(dict.fromkeys(token[0] for sentence in passage for token in sentence.tokens))
            values: dict[Value, str] = {each.lower(): each for each in words}
            for sentence in passage:
                values |= said.get(sentence, {})
            if 1 < len(values) < 12 and not any(_CHANGE.search(each.lower) for each in passage):
                yield from _of_others(passage[0], words, values, given)


def _of_others(first: Sentence, words: list[str], values: dict[Value, str], given: Given) -> Iterator[tuple[str, str]]:
    if any(_stand_together(token[0].lower(), values, given) for token in first.tokens):
        return
    here = {word: found for word in words if (found := given.records_named(word.lower()))}
    keys = [own[0].ids[0][0] for own in here.values()]
    for word, own in here.items():
        if keys.count(own[0].ids[0][0]) > 1 or word not in first.text:
            continue
        held = _fields(own)
        for value, written in values.items():
            if any(value in each or value == round(sum(_numbers(each)), 2) for each in held.values()):
                continue
            if isinstance(value, str) and value.startswith("-"):
                other = _other_with_date(value, own, set(values), given)
            else:
                other = _sibling_with(value, own, held, set(values), given)
            if other:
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


def _stand_together(word: str, values: Iterable[Value], given: Given) -> bool:
    """A quick test that spares reading the records: whether one object in a reply holds the id and all the values."""
    needles = [each if isinstance(each, str) else f": {each:.12g}" for each in values]
    for source in reversed(given.replies):
        text = source.lower
        if (start := text.rfind(word)) >= 0:
            if text.count("{", 0, start) == 1 and text.startswith("{"):
                span = text
            else:
                span = (_FLAT.match(text, text.rfind("{", 0, start) + 1) or [""])[0]
            if all(each in span for each in needles):
                return True
    return False


def _blocks(
    message: Wording, ids: list[str], said: dict[Sentence, dict[Value, str]], given: Given, has_status: bool
) -> Iterator[tuple[int, int]]:
    """Each line that holds an id, with those indented beneath it, unless a quick test shows that its values agree."""
    lines = message.lower_lines
    by_line: dict[int, list[Value]] = {}
    for sentence, written in said.items():
        by_line.setdefault(sentence.line, []).extend(written)
    end = 0
    for first in itertools.islice(message.lines_with(ids), _MAX_LINES):
        if first < end:
            continue
        end, indent = first + 1, _indent(lines[first])
        while end < len(lines) and (not lines[end] or _indent(lines[end]) > indent):
            end += 1
        text = "\n".join(lines[first:end])
        words = [each for each in ids if each in text]
        values = [*words, *(each for number in range(first, end) for each in by_line.get(number, ()))]
        # An amount that no reply holds, such as a sum, is no other record's.
        values = [each for each in values if isinstance(each, str) or given.replies_hold(f"{each:.12g}")]
        is_a_list = len(values) == len(words) and len({(len(each), each[0].isalpha()) for each in words}) == 1
        if (has_status and _STATUS.search(text)) or not (
            len(values) < 2
            or (is_a_list and len(words) > 2)
            or any(_stand_together(each, values, given) for each in words[:4])
        ):
            yield first, end


def _passages(message: Wording, first: int, end: int) -> Iterator[list[Sentence]]:
    """The sentences of the first line that hold an id, the last of them with the lines beneath it."""
    sentences = message.sentences_of(first)
    yield from ([each] for each in sentences[:-1][:_MAX_SENTENCES] if each.tokens)
    if sentences and sentences[-1].tokens:
        yield [sentences[-1], *(each for number in range(first + 1, end) for each in message.sentences_of(number))]


def _indent(line: str) -> int:
    return len(line[:16]) - len(line[:16].lstrip())


def _numbers(values: set[Value]) -> list[float]:
    return [each for each in values if not isinstance(each, str)]


def _fields(records: list[Record]) -> dict[tuple[str, str], set[Value]]:
    found: dict[tuple[str, str], set[Value]] = {}
    for record in records:
        for each in record.family():
            pairs: list[tuple[str, Value]] = [*each.ids, *each.numbers, *each.dates]
            for key, value in pairs:
                found.setdefault((each.path, key), set()).add(value)
    return found


def _other_with_date(day: str, own: list[Record], said: set[Value], given: Given) -> tuple[str, str] | None:
    """The field that holds the date and the id of its record, if only other records of the same kind hold it."""
    dates = {value for record in own for each in record.family() for _, value in each.dates}
    # A night's journey or a time zone may move it by a day.
    if (
        not dates
        or dates & said
        or any(each[:3] == day[:3] and abs(int(each[4:]) - int(day[4:])) < 2 for each in dates)
    ):
        return None
    records = (each for source in given.replies if day in source.lower for each in source.reply.records)
    holders = [(each, key) for each in records for key, value in each.dates if value == day][:16]
    kinds, outer = {each.root.path for each in own}, {each.parent for each in own}
    for holder, _ in holders:
        if holder.root.path not in kinds or holder in outer or any(value in said for _, value in holder.ids):
            return None
    # It may be today, or a new date that the user or a call gives.
    asked = [str(call.arguments) for call in given.calls]
    asked += [month_and_day(other) for each in given.prose() for _, other in usual_days(each.text)]
    if not holders or any(day in each for each in asked):
        return None
    holder, key = holders[0]
    named = holder if holder.ids else holder.root
    return (key, named.name) if named.ids else None


def _sibling_with(
    value: Value,
    own: list[Record],
    held: dict[tuple[str, str], set[Value]],
    said: set[Value],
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
