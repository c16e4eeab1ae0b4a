"""Dates that nothing gave, and that do not follow from a given date and a given period."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime

from ..said.dates import MONTHS, Calendar, Day
from .given import Given, Index, Source
from .wording import Sentence, Wording, words_in

_ISO = re.compile(r"([12](?<!\d\d)\d{3})-?([01]\d)-?([0-3]\d)(?!\d)")
_EPOCH = re.compile(r"1(?<![\d.\"]1)\d{9}(?=(?:\d{3})?\b)")
_NUMERIC = re.compile(r"\d(?:/\d|[-.]\d\d?[-.]\d| ?[月월])")
# The two usual forms, which are looked up without the cost of reading every form.
_USUAL = re.compile(r"([12]\d{3})-(\d\d)-(\d\d)|([A-Z][a-z]{2,8}) (\d\d?)\b(?:, ([12]\d{3}))?(?![-:]|, \d)")
_PERIOD = re.compile(r"\b(\d{1,3}|an?|one|two|three)[ -](business |working |calendar )?(day|night|week|month|year)")
_RELATIVE = re.compile(
    r"(?<!you )(?<!with )today|tomorrow|yesterday|tonight|(?:mon|tues|wednes|thurs|fri|satur|sun)day|weekend|"
    r"(?:next|last|this) (?:week|month)|(?:end|start|beginning) of"
)
_NEXT_DAY = re.compile(
    r"(?:next|following|previous) (?:day|morning)|day (?:after|before|later|earlier)|\+1\b|overnight|local time"
)
_COMPUTED = re.compile(
    r"\b(?:by|until|till|through|before|after|between|within|around|deadline|due|window|latest|earliest|expect\w*|"
    r"estimat\w*|expir\w*|arriv\w*|renew\w*|end\w*|next|should|will|would|could|how about|check.?out)\b"
)
_DAYS = {"day": 1, "night": 1, "week": 7, "month": 30.4, "year": 365.25}
_COUNTS = {"a": 1, "an": 1, "one": 1, "two": 2, "three": 3}
_LEAP_YEAR = 2024  # stands in for a year that is not said


def _may_hold_date(text: str) -> bool:
    """A quick test: whether lower-case text has a month's name, or digits in the form of a date."""
    if _NUMERIC.search(text):
        return True
    return not MONTHS.keys().isdisjoint(words_in(text))


@functools.lru_cache(maxsize=32)  # a policy recurs
def _days_in(source: Source) -> list[Day]:
    text = source.lower
    found = [Day(*map(int, each)) for each in set(_ISO.findall(text))]
    found += [Day(*datetime.fromtimestamp(int(each), UTC).timetuple()[:3]) for each in _EPOCH.findall(text)]
    for line in filter(_may_hold_date, _ISO.sub(" ", text).splitlines()):
        found += [day for _, day in Calendar(re.sub(r"\bma[yr]", lambda each: each[0].title(), line)).days]
    return found


def _add_days(days: dict[tuple[int, int], set[int | None]], source: Source) -> None:
    for day in _days_in(source):
        days.setdefault((day.month, day.day), set()).add(day.year)


class Dates:
    """Checks each date once."""

    def __init__(self, given: Given) -> None:
        self._given = given
        self._days: Index[dict[tuple[int, int], set[int | None]]] = Index(given.sources, {}, _add_days)
        self._said: set[Day] = set()

    def unsupported(self, message: Wording) -> Iterator[tuple[str, str]]:
        hints = {*(MONTHS.keys() & message.words), *_NUMERIC.findall(message.lower)}
        for sentence in message.sentences_with(hints) if self._given.is_grounded else ():
            if not _may_hold_date(_USUAL.sub(self._without_given, sentence.text).lower()):
                continue
            places: dict[int, list[Day]] = {}
            for place, day in Calendar(sentence.text).days:
                places.setdefault(place, []).append(day)
            for place, readings in places.items():
                is_new = self._said.isdisjoint(readings)
                self._said.update(readings)
                if is_new and not any(self._is_supported(day, place, sentence, message) for day in readings):
                    day = readings[0]
                    written = f"{day.year or '-'}-{day.month:02}-{day.day:02}".removeprefix("--")
                    yield written, f"says the date {written}, which no tool, user or policy gave"

    def _without_given(self, found: re.Match[str]) -> str:
        month = int(found[2]) if found[2] else MONTHS.get(found[4].lower())
        written = f"{found[1] or found[6] or ''}-{month or 0:02}-{int(found[3] or found[5]):02}"
        return " " if month and self._given.recently_holds(written) else found[0]

    def _is_supported(self, day: Day, place: int, sentence: Sentence, message: Wording) -> bool:
        given, days = self._given, self._days()
        years = days.get((day.month, day.day), ())
        if years and (day.year is None or None in years or day.year in years):
            return True
        is_in_a_name = (
            sentence.text[place - 1 : place] in ("-", "_", "/") and sentence.text[place - 2 : place - 1].isalnum()
        )
        if (
            not days
            or is_in_a_name
            or sentence.is_example
            or re.match(r"\d\d?\.\d\d?\.\d\d?\b", sentence.text[place : place + 9])
        ):
            return True  # the last may be a version
        if not given.may_search():
            return True
        bare_day = re.compile(rf"(?<![\w$.,#-])0?{day.day}(?:st|nd|rd|th|er)?(?![a-z\d:]|[.,]\d)")
        if not years and any(bare_day.search(each.lower) for each in given.from_user):
            return True  # "the 24th"
        return self._follows(day, sentence, message)

    def _follows(self, day: Day, sentence: Sentence, message: Wording) -> bool:
        given = self._given
        known = [Day(year, *key) for key, years in self._days().items() for year in years]
        if given.started_at:
            known.append(Day(*datetime.fromtimestamp(given.started_at, UTC).timetuple()[:3]))
        gaps = set()
        for other in known:
            with suppress(ValueError):
                one = date(day.year or other.year or _LEAP_YEAR, day.month, day.day)
                gaps.add(abs((one - date(other.year or one.year, other.month, other.day)).days))
        if not message.is_english:  # its periods and weekdays cannot be read
            return min(gaps, default=0) <= 31 or not gaps.isdisjoint(given.numbers())
        texts = [sentence.lower, *(each.lower for each in given.from_user)]
        if any(map(_RELATIVE.search, texts)) and (min(gaps, default=0) <= 31 or not given.policies):
            return True
        lengths = {1} if any(map(_NEXT_DAY.search, (message.lower, *texts))) else set()
        if _COMPUTED.search(sentence.lower):
            texts += [message.lower, *(each.lower for each in (*given.policies, *given.replies))]
            numbers = (each for source in given.replies for record in source.reply.records for each in record.numbers)
            lengths |= {1, *(round(value) for key, value in numbers if "day" in key.lower() or "night" in key.lower())}
            if not given.policies:
                return True  # it may be counted from a today, or by a period, that the trace does not hold
        for count, is_business, unit in {each for text in texts for each in _PERIOD.findall(text)}:
            length = round((_COUNTS.get(count) or int(count)) * _DAYS[unit])
            slack = 2 if _DAYS[unit] > 7 else 0
            lengths.update(range(length - slack - 1, (length * 7 // 5 + 3 if is_business else length + slack) + 1))
        return not gaps.isdisjoint(lengths - {0})
