"""Counts that the tools' replies contradict. English only."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..tool_schemas import words_of
from .given import Given, Source
from .replies import Collection
from .wording import Sentence, Wording

_WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
_NUMBER = rf"(?:\d{{1,3}}|{'|'.join(_WORDS)})"
_COUNT = re.compile(rf"(?<![^\s(])({_NUMBER})(?= ((?:[a-z][a-z-]*+ ?){{1,4}}))")
_DIGITS_HINT = re.compile(r"\d(?<![\w.:,$-]\d)\d{0,2} [a-z]")
_BREAK = re.compile(
    "of|for|to|in|on|at|and|or|with|from|by|is|are|was|were|has|have|that|which|per|each|as|the|your?|will"
)
_UNITS = re.compile("second|minute|hour|day|night|week|month|year|time|step|dollar|cent|percent|point")
_CHOICES = frozenset({"option", "variant", "choice", "type", "version", "model", "result", "alternative"})
_PARTIAL = re.compile(
    r"(?:\b(?:up to|least|most|than|over|about|around|first|last|top|next|other|another|additional|remaining|extra|"
    r"add|adding|remove|these|those|to|or|and|option|step|size|flight|suite|of|if|per|maximum|max) |[-x\u00d7+=] )\Z"
)
_WHOLE = re.compile(
    r"(?:\bthere (?:are|is)|\b(?:have|has|contains?|includes?|found|see|shows?|offer|total of|here are)) "
    r"(?:currently |now |only |a total of |the following |the )*\Z"
)
_AS_FIELD = re.compile(r"[\s•-]*(?:[a-z ]{3,24}: )?")  # "- Baggage: 2 bags"
_UNNARROWED = re.compile(
    r"(?: (?:currently|available|in total|total|listed))*"
    r"(?: ?(?:[.,:;!(]|$)| (?:on file|in stock|(?:in|on|under|for|associated with) (?:your|our|this|the) "
    r"(?:\w+ )?(?:account|profile|store|shop|system|catalog\w*|order|booking|reservation|cart)\b))"
)
_PLANNED = re.compile(r"\b(?:can|may|will|would|could|allow\w*|entitle\w*|free|add\w*|new|want|need|limit|each|per)\b")
_SOME = re.compile(
    r"\b(?:some|few|top|best|cheapest|including|among|please|need|confirm|which|but|only one|follow these)\b"
)
_PLAIN = frozenset({"available", "different", "total", "currently", "separate", "distinct", "checked", "saved"})
_NUMBERED = re.compile(r"(?:#+ )?(?:[A-Z][a-z]+ )?(\d{1,2})[.):]")
_CODE = r"#?[a-z_-]*+\d[\w-]*+"
_IN_LINE = re.compile(rf"[a-z ]*: {_CODE}(?:, {_CODE})*,? and {_CODE}\.?")
_ANY_COUNT_KEY = re.compile("count|quantity|qty|size|num|total")
_MAX_MEMBERS = 500
_MAX_COUNTS = 12  # in one message


def _stem(word: str) -> str:
    return word[:-3] + "y" if word.endswith("ies") else word.removesuffix("s")


def _value(number: str) -> int:
    return int(number) if number.isdecimal() else _WORDS.index(number) + 1


class _Count(NamedTuple):
    """A count as said: "there are" (before) 3 "available flights" (phrase) "on Monday" (after)."""

    value: int
    phrase: list[str]
    before: str
    after: str
    sentence: Sentence

    @property
    def noun(self) -> str:
        return _stem(self.phrase[-1])

    @property
    def is_whole(self) -> bool:
        """Whether it is said as a fact about all of them."""
        is_field = _AS_FIELD.fullmatch(self.before) and self.before and not _PLANNED.search(self.sentence.lower)
        return bool(is_field or _WHOLE.search(self.before))

    def is_in(self, sources: Iterable[Source]) -> bool:
        word = _WORDS[self.value - 1] if 0 < self.value <= len(_WORDS) else self.value
        noun = self.noun[:-1] if self.noun.endswith("y") else self.noun
        stated = re.compile(rf"(?<![\w.])(?:{self.value}|{word})(?: [\w-]+){{0,3}} {re.escape(noun)}")
        return any(noun in each.lower and stated.search(each.lower) for each in sources)


def miscounted(message: Wording, given: Given) -> Iterator[tuple[str, str]]:
    """Counts that differ from the list that they introduce, from a reply's list, or from a reply's field."""
    checked = 0
    hints = {f"{word} " for word in message.words.intersection(_WORDS)}
    hints.update(_DIGITS_HINT.findall(message.lower) if message.has_digit else ())
    for sentence in message.sentences_with(hints) if given.is_small else ():
        matches = list(_COUNT.finditer(sentence.lower))
        for found in matches:
            phrase = _noun_phrase(found[2].split())
            before = sentence.lower[max(found.start() - 40, 0) : found.start()]
            if not phrase or (_PARTIAL.search(before) and not before.endswith("total of ")) or sentence.is_example:
                continue
            if (checked := checked + 1) > _MAX_COUNTS:
                return
            written = f"{found[1]} {' '.join(phrase)}"
            after = sentence.lower[found.start() + len(written) :][:200]
            count = _Count(_value(found[1]), phrase, before, after, sentence)
            listed = _listed(message.lines[sentence.line + 1 :]) if sentence.text.endswith(":") else _in_line(after)
            if count.value == listed:
                continue
            introduces = (
                len(matches) == 1 and (_WHOLE.search(before) or after == ":") and not _SOME.search(sentence.lower)
            )
            if listed > 1 and introduces and not _agrees_with_a_list(count, given):
                yield written, f'says "{written}", but goes on to list {listed}'
            elif not count.is_in(given.from_user) and (reason := _by_lists(count, given) or _by_fields(count, given)):
                yield written, f'says "{written}", but {reason}'


def _noun_phrase(words: list[str]) -> list[str]:
    """The words up to the noun that is counted."""
    for position, word in enumerate(words):
        if _BREAK.fullmatch(word):
            break
        if len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us")):
            return [] if _UNITS.fullmatch(_stem(word)) else words[: position + 1]
    return []


def _listed(lines: list[str]) -> int:
    """The length of the numbered list that begins here; 0 if there is none, or if another follows."""
    first = next((line for line in lines if line.strip()), "")
    numbers = [int(found[1]) for line in lines if (found := _NUMBERED.match(line))]
    return len(numbers) if _NUMBERED.match(first) and numbers == list(range(1, len(numbers) + 1)) else 0


def _in_line(after: str) -> int:
    """The length of a list of ids such as ": A1, B2 and C3"; 0 if none follows."""
    return len(re.findall(_CODE, after)) if _IN_LINE.fullmatch(after) else 0


def _lists_of(count: _Count, given: Given) -> list[Collection]:
    """The lists of what is counted; only those whose owner the sentence names, if it names any."""
    words = _CHOICES if count.noun in _CHOICES else (count.noun[:-1],)
    replies = [
        each for each in dict.fromkeys(given.replies) if any(word in each.lower or word in each.tool for word in words)
    ]
    lists = [each for source in replies for each in source.reply.collections[:200] if _is_of(count.noun, each)]
    # A record that was read twice has one list.
    lists = list(
        {
            (each.name, each.owner.name if each.owner and each.owner.ids else at, len(each.members)): each
            for at, each in enumerate(lists)
        }.values()
    )
    return [each for each in lists if _is_named(each, count.sentence)] or lists


def _agrees_with_a_list(count: _Count, given: Given) -> bool:
    """Then the message may show only a part, or group them."""
    return any(count.value in (len(each.members), _available(each)) for each in _lists_of(count, given))


def _by_lists(count: _Count, given: Given) -> str | None:
    if not (lists := _lists_of(count, given)) or _is_in_a_field(count, given):
        return None
    last, sizes = lists[-1], [len(each.members) for each in lists]
    own_words = {word for each in lists for word in _owner_words(each)}
    is_plain = all(word in _PLAIN or word in own_words for word in count.phrase[:-1])
    is_of_all = count.is_whole and is_plain and bool(_UNNARROWED.match(count.after))
    if count.is_in(given.replies) or (not is_of_all and count.is_in(given.policies)):
        return None
    available = [number for each in lists if (number := _available(each)) is not None]
    if is_of_all and available and "available" in (*count.phrase, *count.after.replace(".", " ").split()[:2]):
        is_right = count.value in (*available, sum(available))
        return None if is_right else f"the reply's list of {last.name} has {available[-1]} that are available"
    quantities = list(map(_quantity, lists))
    if count.value in (*sizes, sum(sizes), *quantities, sum(quantities)):
        return None
    if is_of_all and not any(count.value in _parts(each) for each in lists) and count.noun not in _CHOICES:
        return f"the reply's list of {last.name} has {sizes[-1]}"
    # Any smaller number may count a part. Options may be the agent's own.
    is_too_many = count.value > max(sum(sizes), sum(quantities)) and (
        count.noun not in _CHOICES or _is_named(last, count.sentence)
    )
    return (
        f"the reply's list of {last.name} has {sizes[-1]}"
        if is_too_many and not _PLANNED.search(count.before[-24:])
        else None
    )


def _fields_of(count: _Count, given: Given) -> list[tuple[str, float]]:
    """The whole numbers in fields that are named after what is counted, as "total_bags" is."""
    found = []
    for source in given.replies:
        for record in source.reply.records[:_MAX_MEMBERS] if count.noun in source.lower else ():
            for key, value in record.numbers:
                name = f"{record.path.rpartition('/')[2] if record.parent and not record.ids else ''} {key}"
                if value % 1 == 0 and count.noun in name.lower():
                    found.append((key, value))
    return found


def _is_in_a_field(count: _Count, given: Given) -> bool:
    """Whether a reply gives the number under the noun, as its total, or as the quantity of a record so named."""
    for source in given.replies:
        for record, key in source.reply.by_number.get(count.value, ())[:20]:
            is_about = not record.parent or not record.is_listed or count.noun in str(record.fields).lower()
            if count.noun in key.lower() or (is_about and _ANY_COUNT_KEY.search(key.lower())):
                return True
    return False


def _quantity(collection: Collection) -> int:
    """How many things the members stand for."""
    members = [each if isinstance(each, dict) else {} for each in collection.members]
    numbers = [each.get("quantity", each.get("qty", 1)) for each in members]
    return sum(each if type(each) is int else 1 for each in numbers)


def _by_fields(count: _Count, given: Given) -> str | None:
    if not count.is_whole or _PLANNED.search(count.sentence.lower) or not _UNNARROWED.match(count.after):
        return None
    fields = _fields_of(count, given) if _PLAIN.issuperset(count.phrase[:-1]) else []
    values = [value for _, value in fields]
    if not fields or count.value in (*values, sum(values)) or _is_in_a_field(count, given):
        return None
    # The number may be one that is being asked for, or what is left of an allowance.
    if any(count.noun in each.lower for each in given.from_user) or count.is_in(given.replies):
        return None
    is_difference = any(value + count.value in values for value in values if value)
    return None if is_difference else f"{fields[-1][0]} is {fields[-1][1]:g}"


def _is_of(noun: str, collection: Collection) -> bool:
    names = {_stem(word) for word in words_of(collection.name)}
    if noun in names or (noun in _CHOICES and not names.isdisjoint(_CHOICES)):
        return True
    return not names.isdisjoint(_CHOICES) and noun in _owner_words(collection)


def _owner_words(collection: Collection) -> list[str]:
    fields = collection.owner.fields if collection.owner else {}
    name = fields.get("name") or fields.get("title")
    return [_stem(word) for word in name.lower().split()] if isinstance(name, str) else []


def _is_named(collection: Collection, sentence: Sentence) -> bool:
    owner, words = collection.owner, _owner_words(collection)
    is_by_id = owner is not None and bool(owner.ids) and owner.ids[0][1] in sentence.lower
    return is_by_id or (bool(words) and all(word in sentence.lower for word in words))


def _available(collection: Collection) -> int | None:
    """How many members are marked as available; None if they have no such mark."""
    members = collection.members[:_MAX_MEMBERS]
    keys = (key for each in members[:1] if isinstance(each, dict) for key in each)
    key = next((key for key in keys if re.fullmatch("(?:is_?)?(?:available|in_?stock)", str(key).lower())), None)
    return None if key is None else sum(isinstance(each, dict) and bool(each.get(key)) for each in members)


def _parts(collection: Collection) -> set[int]:
    """The sizes of the groups of members that share a field's value, and the numbers of such values."""
    members = [each for each in collection.members[:_MAX_MEMBERS] if isinstance(each, dict)]
    groups = Counter((key, value) for each in members for key, value in each.items() if isinstance(value, str | bool))
    return {*groups.values(), *Counter(key for key, _ in groups).values()}
