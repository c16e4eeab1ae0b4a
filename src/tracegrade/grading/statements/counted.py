"""A count as a message says it, for the checks of counts. English only."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .given import Given, Source
from .wording import Sentence, Wording

MAX_MEMBERS = 500
_WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
COUNT_WORDS = frozenset(_WORDS[1:])
NUMBER = rf"(?:\d{{1,3}}|{'|'.join(_WORDS)})"
_ENDS_IN_A_NUMBER = re.compile(rf"(?<![\w.$]){NUMBER}\Z")
_WORD = re.compile(r"[\w-]+")
WHOLE = re.compile(
    r"(?:\bthere (?:are|is)|\b(?:have|has|contains?|includes?|found|see|shows?|offer|total of|here are)|\d\)? with) "
    r"(?:currently |now |only |a total of |the following |the )*\Z"
)
_AS_FIELD = re.compile(r"[\s•-]*(?:[a-z ]{3,24}: )?")  # "- Baggage: 2 bags"
_NARROWED = re.compile(r"(?:on|in|for|at|from|under|with|among|of|before|after) (?!your |our |total|\w+ #?\w*\d\w{3})")
PLANNED = re.compile(
    r"\b(?:can|may|will|ll|shall|would|could|allow\w*|entitle\w*|free|add\w*|new|want|need|limit|each|per)\b"
)


def stem(word: str) -> str:
    return word[:-3] + "y" if word.endswith("ies") else word.removesuffix("s")


def value_of(number: str) -> int:
    return int(number) if number.isdecimal() else _WORDS.index(number) + 1


class Count(NamedTuple):
    """A count as said: "there are" (before) 3 "available flights" (phrase) "on Monday" (after)."""

    value: int
    phrase: list[str]
    before: str
    after: str
    sentence: Sentence
    message: Wording

    @property
    def noun(self) -> str:
        return stem(self.phrase[-1])

    @property
    def is_field(self) -> bool:
        """Whether it opens a line of a summary, or follows that line's label."""
        return bool(self.before and _AS_FIELD.fullmatch(self.before))

    @property
    def is_whole(self) -> bool:
        """Whether it is said as a fact about all of them."""
        is_field = self.is_field and not PLANNED.search(self.sentence.lower)
        return bool(is_field or WHOLE.search(self.before)) and not _NARROWED.match(self.sentence.lower)

    def is_in(self, sources: Iterable[Source]) -> bool:
        noun = self.noun.removesuffix("y")
        return any(self.value in numbers for each in sources for numbers in _numbers_before(noun, each.lower))

    def numbers_for(self, texts: Iterable[str]) -> list[int]:
        """The numbers that lower-case texts give for the same noun."""
        return [numbers[0] for text in texts for numbers in _numbers_before(self.noun[:-1], text)]


def _numbers_before(noun: str, text: str) -> Iterator[list[int]]:
    """For each word that begins with the noun, the numbers among the four words before it, if there are any."""
    at = text.find(f" {noun}")
    while at >= 0:
        numbers = []
        for word in reversed(text[max(at - 100, 0) : at].split(" ")[-4:]):
            if found := _ENDS_IN_A_NUMBER.search(word):
                numbers.append(value_of(found[0]))
            if not _WORD.fullmatch(word):
                break
        if numbers:
            yield numbers
        at = text.find(f" {noun}", at + 1)


def fields_of(count: Count, given: Given) -> list[tuple[str, float]]:
    """The whole numbers in fields that are named after what is counted, as "total_bags" is."""
    found = []
    for source in given.replies:
        for record in source.reply.records[:MAX_MEMBERS] if count.noun in source.lower else ():
            for key, value in record.numbers:
                name = f"{record.path.rpartition('/')[2] if record.parent and not record.ids else ''} {key}"
                if value % 1 == 0 and count.noun in name.lower():
                    found.append((key, value))
    return found
