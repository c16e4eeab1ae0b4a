"""Parses the dates and times that tools write, and compares them relative to when they were written."""

import contextlib
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

DAY = 86_400

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? "
_TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
ISO_DATE = r"\d{4}-\d\d-\d\d(?!\d)"
TIME = (
    rf"(?:{ISO_DATE}(?:[T ]{_TIME_OF_DAY}(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
    rf"|\b(?:{_WEEKDAY})?(?:{_MONTH} +\d\d?,? (?:{_TIME_OF_DAY} )?\d{{4}}|\d\d? {_MONTH} \d{{4}})"
    rf"|\d{{4}}/\d\d/\d\d|\d\d?[/.]\d\d?[/.]\d{{4}}|{_TIME_OF_DAY}(?: ?[AP]M)?)(?!\d)"
)
_IS_TIME = re.compile(TIME).fullmatch
_IS_UNIX_TIME = re.compile(r"[1-3]\d{9}(?:\d{3}){0,3}(?:\.\d+)?").fullmatch
_IS_JULIAN_DAY = re.compile(r"246\d{4}\.\d+").fullmatch  # as SQLite's julianday() gives, until 2050
_JULIAN_EPOCH = 2440587.5
_DATES = ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_FORMATS = (*_DATES, "%b %d %H:%M:%S %Y", "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")


class Period(NamedTuple):
    """When calls ran, in Unix time."""

    start: float
    end: float


class ParsedTime(NamedTuple):
    """One way to read a time: a text may be local or UTC, and day-first or month-first."""

    seconds: float
    resolution: float
    daily: bool = False  # a time of day, without a date


@lru_cache(maxsize=4096)
def readings(word: str) -> tuple[ParsedTime, ...]:
    """Each way to parse the word as a date or time; empty if it is neither."""
    if _IS_UNIX_TIME(word):
        return (ParsedTime(float(word) / 10 ** (len(word.partition(".")[0]) - 10), 1),)
    if _IS_JULIAN_DAY(word):
        return (ParsedTime((float(word) - _JULIAN_EPOCH) * DAY, DAY if word.endswith(".5") else 1),)
    if not _IS_TIME(word):
        return ()
    resolution = 1 if re.search(r"\d:\d\d:\d", word) else 60 if ":" in word else DAY
    text = re.sub(f"^{_WEEKDAY}|,", "", word)
    found = []
    for form in ("",) if re.match(ISO_DATE, word) else _FORMATS:
        with contextlib.suppress(ValueError, OverflowError, OSError):
            moment = datetime.strptime(text, form) if form else datetime.fromisoformat(word)
            daily = bool(form) and "%Y" not in form
            moment = datetime.combine(datetime.now(), moment.time()) if daily else moment
            zones = [moment] if moment.tzinfo else [moment, moment.replace(tzinfo=UTC)]
            found += [ParsedTime(each.timestamp(), resolution, daily) for each in zones]
    return tuple(dict.fromkeys(found))


def is_now(word: str, period: Period) -> bool:
    return any(_overlap(_offsets(each, period), (0, 0), each.daily) for each in readings(word))


def equally_far(first: str, first_period: Period, second: str, second_period: Period) -> bool:
    """Whether both times are the same distance from when they were written, such as 30 days later."""
    for one in readings(first):
        for other in readings(second):
            if one.resolution == other.resolution == DAY:
                if _days_ahead(one, first_period) & _days_ahead(other, second_period):
                    return True
            elif _overlap(_offsets(one, first_period), _offsets(other, second_period), one.daily and other.daily):
                return True
    return False


def _offsets(reading: ParsedTime, period: Period) -> tuple[float, float]:
    return reading.seconds - period.end, reading.seconds + reading.resolution - period.start


def _days_ahead(date: ParsedTime, period: Period) -> set[float]:
    return {(moment - date.seconds) // DAY for moment in period}


def _overlap(first: tuple[float, float], second: tuple[float, float], daily: bool) -> bool:
    low, high = first[0] - second[1], first[1] - second[0]
    return low + (-low % DAY) <= high if daily else low <= 0 <= high
