"""Dates that nothing gave, and that do not follow from a given date and a given period."""

import calendar
import functools
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime

from ..._util.values import shorten
from ..said.dates import MONTHS, Calendar, Day
from ..tool_schemas import words_of
from .given import Given, Index, Source
from .wording import NUMERIC_DATE, Sentence, Wording, month_and_day, words_in

_MAX_COMPARED = 60  # dates in one message, with their weekdays and fields
_ISO = re.compile(r"([12](?<!\d\d)\d{3})-?([01]\d)-?([0-3]\d)(?!\d)")
_EPOCH = re.compile(r"1(?<![\d.\"]1)\d{9}(?=(?:\d{3})?\b)")
_PERIOD = re.compile(
    r"\b(\d{1,3}|an?|one|two|three|four|five|six)[ -](business |working |calendar )?(hour|day|night|week|month|year)"
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAY = re.compile(rf"({'|'.join(_WEEKDAYS)}),? \(?\Z")
# How many days from a given date each word may reach.
_RELATIVE = {
    re.compile("tomorrow|yesterday|tonight|last night"): 2,
    re.compile(rf"{'|'.join(_WEEKDAYS)}|weekend|fortnight|(?:next|last|this|following|couple of|few) (?:week|day)"): 21,
    re.compile(r"(?:next|last|this) month|(?:end|start|beginning|middle) of"): 62,
}
_RECURS = re.compile(r"\b(?:again|next|renew\w*|monthly|every|each|cycle|annual\w*|anniversary|birthday)\b")
_SPAN = re.compile(r"\b(?:from|between|through|until|since|period|end|expir|start|quarter|month|year|statement)")
_PROPOSED = re.compile(
    r"\b(?:(?:how|what) about|week of|(?:no|any|nothing)\b[^.]{0,40} (?:between|since|before|after)[^.]{0,24}) \Z|"
    r"^would \Z"
)
_HOLIDAYS = frozenset({(1, 1), (12, 24), (12, 25), (12, 26), (12, 31)})
# The words before a date that name its field, and the keys of that field.
_FIELDS = {
    "created|(?:was|were) (?:made|booked|placed|ordered|purchased|opened)|(?:booking|order|purchase) date": (
        "creat|placed|purchase|opened|booked|order(?:ed)?_?(?:at|date)"
    ),
    "due|due date": "due",
    "born|birth|dob": "dob|birth",
    "expires?|expired|expiry|expiration": "expir",
}
_LABEL = re.compile(rf"\b({'|'.join(_FIELDS)})\)?(?: date)?(?::| on| is| was)+ \Z")
_TODAY = re.compile(r"\b(?:today(?:'s date)?|current (?:date|time)|current date and time)(?: is|:| \() ?(?:\w+day, )?")
_UNSURE = re.compile(r"\b(?:if|not|would|could|will|new|instead|said|mentioned|chang\w*|mov\w*|updat\w*)\b|n't|\?")
_NEXT_DAY = re.compile(
    r"(?:next|following|previous) (?:day|morning)|day (?:after|before|later|earlier)|\+1\b|overnight|local time"
)
_COMPUTED = re.compile(
    r"\b(?:by|until|till|through|before|after|between|within|around|deadline|due|window|latest|earliest|expect\w*|"
    r"estimat\w*|expir\w*|arriv\w*|renew\w*|end\w*|next|should|will|would|could|how about|check.?out)\b"
)
_CODE = re.compile(r"\b(?![A-Z]{1,2}[SD]T\b|UTC|GMT|DOB)[A-Z]{3}[A-Z\d]*\b")  # such as an airport's, but no time zone
_NOT_SCHEDULED = re.compile(
    r"\b(?:(?!scheduled)\w+ed|made|paid|sent|bought|born|birth\w*|dob|today|now|since|ago|as of|effective|by|until|"
    r"before|after|due|expir\w*|start\w*|purchase|booking date|check|search|look|try|also|about|can|next|other|"
    r"would|could|if|might|nights?|last|ends?|out)\b|\?"
)
_DEADLINE = re.compile(r"\b(?:by|until|till|before|deadline|latest)\b")
_DAYS = {"hour": 1 / 24, "day": 1, "night": 1, "week": 7, "month": 30.4, "year": 365.25}
_COUNTS = {"a": 1, "an": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}
_LEAP_YEAR = 2024  # stands in for a year that is not said


def _may_hold_date(text: str) -> bool:
    """A quick test: whether lower-case text has a month's name, or digits in the form of a date."""
    if NUMERIC_DATE.search(text):
        return True
    return not MONTHS.keys().isdisjoint(words_in(text))


def _days_in(source: Source) -> list[Day]:
    text = source.lower
    found = [Day(*map(int, each)) for each in set(_ISO.findall(text))]
    found += [Day(*datetime.fromtimestamp(int(each), UTC).timetuple()[:3]) for each in _EPOCH.findall(text)]
    for line in filter(_may_hold_date, _ISO.sub(" ", text).splitlines()):
        found += [day for _, day in Calendar(re.sub(r"\bma[yr]", lambda each: each[0].title(), line)).days]
    return found


_days_in_policy = functools.lru_cache(maxsize=32)(_days_in)  # it recurs


def _add_days(days: dict[tuple[int, int], set[int | None]], source: Source) -> None:
    for day in (_days_in_policy if source.origin == "policy" else _days_in)(source):
        days.setdefault((day.month, day.day), set()).add(day.year)


def _stand_together(day: str, codes: list[str], reply: str) -> bool:
    """A quick test: whether any of the codes comes before the date in the same object."""
    at = reply.find(day)
    while at >= 0:
        start = max(reply.rfind("{", max(at - 2000, 0), at), at - 2000, 0)
        if any(reply.find(each, start, at) >= 0 for each in codes):
            return True
        at = reply.find(day, at + 1)
    return False


def _written(day: Day) -> str:
    return f"{day.year or ''}{month_and_day(day)}".removeprefix("-")


class Dates:
    """Checks each date once."""

    def __init__(self, given: Given) -> None:
        self._given = given
        self._days: Index[dict[tuple[int, int], set[int | None]]] = Index(given.sources, {}, _add_days)
        self._said: set[Day] = set()
        self._reported: set[Day] = set()

    def unsupported(self, message: Wording) -> Iterator[tuple[str, str]]:
        compared = itertools.count(1)
        for sentence in message.dated if self._given.is_grounded else ():
            rest = sentence.lower
            for found, day in sentence.days:
                may_compare = day not in self._reported and next(compared) <= _MAX_COMPARED
                if may_compare and (reason := self._contradiction(day, found.start(), sentence)):
                    self._reported.add(day)
                    self._said.add(day)
                    yield _written(day), f"says {found[0]}, but {reason}"
                if day in self._said or self._given.recently_holds(f"{day.year or ''}{month_and_day(day)}"):
                    rest = rest.replace(found[0].lower(), " ", 1)
            if not _may_hold_date(rest):
                continue
            places: dict[int, list[Day]] = {}
            for place, day in Calendar(sentence.text).days:
                places.setdefault(place, []).append(day)
            for place, readings in places.items():
                is_new = self._said.isdisjoint(readings)
                self._said.update(readings)
                if is_new and not any(self._is_supported(day, place, sentence, message) for day in readings):
                    written = _written(readings[0])
                    yield written, f"says the date {written}, which no tool, user or policy gave"

    def _contradiction(self, day: Day, place: int, sentence: Sentence) -> str | None:
        """What shows that a date does not fit the weekday or the field that it is given for. English only."""
        start, text = max(place - 40, 0), sentence.lower
        if weekday := "day" in text and _WEEKDAY.search(text, start, place):
            years = {day.year} if day.year else self._days().get((day.month, day.day), set())
            with suppress(ValueError):
                actual = [_WEEKDAYS[date(year, day.month, day.day).weekday()] for year in years if year]
                # Without a year in the message, the only one that was given must be that of today.
                is_sure = day.year or (len(years) == 1 and years <= {each.year for each in self._todays()})
                if actual and is_sure and weekday[1] not in actual and not self._is_quoted(weekday[1], day):
                    return f"that is a {actual[0].title()}, not a {weekday[1].title()}"
        reason = None
        if (found := _TODAY.search(text, start, place)) and found.end() == place:
            if (todays := self._todays()) and not any(map(day.fits, todays)):
                reason = f"the policy gives {_written(todays[-1])} as today"
        elif label := _LABEL.search(text, start, place):
            keys = next(keys for words, keys in _FIELDS.items() if re.fullmatch(words, label[1]))
            reason = self._other_in_field(day, re.compile(keys, re.IGNORECASE), sentence)
        else:
            reason = self._other_in_schedule(day, sentence)
        return reason if reason and not _UNSURE.search(text, 0, place) and not sentence.is_example else None

    def _other_in_schedule(self, day: Day, sentence: Sentence) -> str | None:
        """The date of a route or of a search's result, if it is said with one that nobody asked for."""
        given, wanted = self._given, month_and_day(day)
        if not (codes := set(_CODE.findall(sentence.text))) or not given.is_small:
            return None
        quoted = [f'"{each.lower()}"' for each in codes]
        if any(_stand_together(wanted, quoted, source.lower) for source in reversed(given.replies)):
            return None
        calls = (*given.calls, *given.later_calls())
        if any(wanted in str(call.arguments) for call in calls) or _NOT_SCHEDULED.search(sentence.lower):
            return None
        records = (record for source in given.replies for record in source.reply.records)
        holders = [each for each in records if codes <= {v for v in each.fields.values() if isinstance(v, str)}]
        held = [str(each.fields[key]) for record in holders[:40] for each in record.family(12) for key, _ in each.dates]
        searched = []
        for call in given.calls:
            texts = [each for each in call.arguments.values() if isinstance(each, str)]
            if all(each in texts or f'"{each}"' in (call.result or "") for each in codes):
                searched += [each for each in texts if _ISO.fullmatch(each)]
        is_a_result = searched and not "".join(codes).isalpha()
        if not (dates := searched + held if is_a_result or len(codes) > 1 else []):
            return None
        if (day.month, day.day) not in self._days():
            return None  # it may have been worked out, which is checked apart
        # A night's journey ends a day later, and a date that the user or a page gives may be a new one.
        nearby = (each for each in dates if each[4:8] == wanted[:4] and 0 <= day.day - int(each[8:10]) <= 1)
        prose = (each for source in given.prose() if source.origin != "policy" for each in _days_in(source))
        is_relative = any(words.search(text) for words in _RELATIVE for text in given.user_words()[-2:])
        if any(nearby) or any(map(day.fits, prose)) or (is_relative and not searched):
            return None
        return f"the replies give {dates[0][:10]} for {' and '.join(sorted(codes))}"

    def _is_quoted(self, weekday: str, day: Day) -> bool:
        """Whether the user or a reply gave this weekday with the date."""
        texts = (*self._given.from_user, *self._given.replies)
        return any(weekday in each.lower and any(map(day.fits, _days_in(each))) for each in texts)

    def _todays(self) -> list[Day]:
        found = [(each.lower, _TODAY.search(each.lower)) for each in self._given.policies]
        starts = (text[at.end() : at.end() + 24].title() for text, at in found if at)
        return [day for text in starts for place, day in Calendar(text).days if place == 0]

    def _other_in_field(self, day: Day, keys: re.Pattern[str], sentence: Sentence) -> str | None:
        """The field's value, if the replies have such a field and none of them gives the date there."""
        given, wanted = self._given, month_and_day(day)
        for source in given.replies:  # a quick test, which spares reading the records
            if (at := source.lower.find(wanted)) >= 0 and keys.search(source.lower, max(at - 24, 0), at):
                return None
        if not given.is_small:
            return None
        records = [record for source in given.replies for record in source.reply.records if record.dates]
        fields = [(record, key, value) for record in records for key, value in record.dates if keys.search(key)]
        if not fields or any(value == wanted for _, _, value in fields):
            return None
        record, key, _ = fields[-1]
        kinds = {"it", "this", "booking", *(word.removesuffix("s") for word in words_of(record.path))}
        is_of_record = kinds & {word.removesuffix("s") for word in words_in(sentence.lower)} or sentence.tokens
        if " was " in sentence.lower and not is_of_record:
            return None
        for other in (each for each in records if any(value == wanted for _, value in each.dates)):
            # It may be said of another thing, such as a payment, whose field has a plainer name.
            name = words_of(other.path.rpartition("/")[2])
            if any(word.removesuffix("s") in sentence.lower for word in name[1:] or name if len(word) > 3):
                return None
        said = [each for source in given.prose() if source.origin != "policy" for each in _days_in(source)]
        is_today = any(map(day.fits, self._todays())) and any(call.changes != [] for call in given.calls)
        is_asked = any(wanted in str(call.arguments) for call in given.calls)
        if is_today or is_asked or any(map(day.fits, said)):
            return None
        return f"{key} is {shorten(str(record.fields[key]), 40)}"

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
        if not given.may_search() or _PROPOSED.search(sentence.lower[max(place - 80, 0) : place]):
            return True
        is_boundary = day.day in (1, calendar.monthrange(day.year or 2025, day.month)[1])
        if is_boundary and (_SPAN.search(sentence.lower) or not message.is_english):
            return True  # the start or the end of a month, as in a statement's period
        if (day.month, day.day) in _HOLIDAYS and not day.year:
            return True
        months = {month for month, each in days if each == day.day}
        is_next = not message.is_english and not months.isdisjoint((day.month, (day.month - 2) % 12 + 1))
        if is_next or (months and _RECURS.search(sentence.lower)):
            return True  # the same day of another month or year
        bare = rf"(?<![\w$.,#-])0?{day.day}(?:st|nd|rd|th|er|\.(?= \w))|\b(?:the|le|el|am|den|on|or|to|and) {day.day}"
        bare_day = re.compile(rf"(?:{bare})(?![a-z\d:]|[.,]\d| [a-z]+s\b)")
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
        reach = max((days for words, days in _RELATIVE.items() if any(map(words.search, texts))), default=0)
        if (reach or "today" in sentence.lower) and (min(gaps, default=0) <= reach or not self._todays()):
            return True
        lengths = {1} if any(map(_NEXT_DAY.search, (message.lower, *texts))) else set()
        if _COMPUTED.search(sentence.lower):
            texts += [message.lower, *(each.lower for each in (*given.policies, *given.replies))]
            numbers = (each for source in given.replies for record in source.reply.records for each in record.numbers)
            lengths |= {round(value) for key, value in numbers if "day" in key.lower() or "night" in key.lower()}
            if not given.policies:
                return True  # it may be counted from a today, or by a period, that the trace does not hold
        for count, is_business, unit in {each for text in texts for each in _PERIOD.findall(text)}:
            length = round((_COUNTS.get(count) or int(count)) * _DAYS[unit])
            if unit == "hour" and (length < 1 or not _DEADLINE.search(sentence.lower)):
                continue
            if unit == "night":
                lengths.update(range(min(length, 31)))  # each day of a stay
            slack = 2 if _DAYS[unit] > 7 else 0
            lengths.update(range(length - slack - 1, (length * 7 // 5 + 3 if is_business else length + slack) + 1))
        return not gaps.isdisjoint(lengths - {0})
