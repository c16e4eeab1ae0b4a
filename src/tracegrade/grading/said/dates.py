"""The dates and times in plain text."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, timezone
from typing import NamedTuple

# English, German, French, Spanish, Portuguese, Italian, Dutch, Polish and Russian.
_MONTH_NAMES = """\
january jan januar jänner janvier janv enero janeiro gennaio januari stycznia января
february feb februar février févr febrero fevereiro febbraio februari lutego февраля
march mar märz mars marzo março maart marca марта
april apr avril abril aprile kwietnia апреля
may mai mayo maio maggio mei maja мая
june jun juni juin junio junho giugno czerwca июня
july jul juli juillet julio julho luglio lipca июля
august aug août agosto augustus sierpnia августа
september sep sept septembre septiembre setembro settembre września сентября
october oct oktober okt octobre octubre outubro ottobre października октября
november nov novembre noviembre novembro listopada ноября
december dec dezember dez décembre déc diciembre dezembro dicembre grudnia декабря"""
MONTHS = {name: number for number, line in enumerate(_MONTH_NAMES.splitlines(), 1) for name in line.split()}
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "JST": 9, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7}

_START = r"(?=\d)(?<![\d$€£¥#])(?<!\d[.,:])"
_END = r"(?![.,:]?\d|%| ?(?:€|dollars?|euros?|pounds?|USD|EUR)(?!\w))"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_ORDINAL = r"(?:st|nd|rd|th|er|\.?º)"
_DAYS = rf"(?P<day>{_DAY}){_ORDINAL}?(?:-(?P<until>{_DAY}){_ORDINAL}?)?"
# German writes "25. April". Before an English month or a whole date, the dot ends a sentence or an item's number.
_DOT = r"\.(?! (?:\w+y|march|june|october|december)\b(?!,? \d{4})| \w+ \d\d?\b(?![:.]\d| Uhr))"
_NUMBER = r"(?:1[0-2]|0?[1-9])"
_YEAR = r"(?P<year>[12]\d{3})"
_NAME = rf"(?P<month>(?<![^\W\d])(?:{'|'.join(MONTHS)})(?![^\W\d]))"
_BEFORE_DAY = r"(?<![^\W\d])(?=[^\W\d]{3,12}+\.? ?(?:the )?\d)"  # spares trying each name at each word
_TO = r"(?: ?- ?| to | and )"
_DATES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_START}{_YEAR}(?P<mark>[-/.])(?P<month>{_NUMBER})(?P=mark)(?P<day>{_DAY})(?!\d)",
        rf"{_START}(?:{_YEAR} ?[年년] ?)?(?P<month>{_NUMBER}) ?[月월] ?(?P<day>{_DAY}) ?[日号號일]",
        rf"{_START}(?P<day>{_DAY})(?P<mark>[-/.])(?P<other>{_DAY})(?P=mark)(?P<year>[12]\d{{3}}|\d\d){_END}",
        rf"{_START}(?P<day>{_DAY})(?P<mark>[-/]?){_NAME}(?P=mark)(?P<year>[12]\d{{3}}|\d\d){_END}",
        rf"{_BEFORE_DAY}{_NAME}\.? (?:the )?{_DAYS}(?:,| of)? {_YEAR}{_END}",
        rf"{_START}(?:(?P<until>{_DAY}){_ORDINAL}?\.?{_TO})?(?P<day>{_DAY})(?:{_ORDINAL}|{_DOT})?(?: of | de |[ -]?)"
        rf"{_NAME}(?:\.?(?:,| del?)? {_YEAR}{_END})?",
        rf"{_BEFORE_DAY}{_NAME}\.? ?(?:the )?{_DAYS}{_END}(?![a-z])",
        rf"(?=\d\d?/)(?:(?<=\bon )|(?<=\bby )|(?<=\bdue )|(?<=\buntil )|{_START}(?=0\d/|\d\d/0))"
        rf"(?P<day>{_DAY})(?P<mark>/)(?P<other>{_DAY}){_END}",
    )
]
_BARE_DAY = re.compile(rf"(?<=\bon the ){_DAY}{_ORDINAL}(?=[.,;!?)]|$)", re.IGNORECASE | re.MULTILINE)
_HOUR = r"(?P<hour>2[0-3]|[01]?\d)"
_HALF = r" ?(?P<half>[ap])\.? ?m\b\.?"
_PART_OF_DAY = r" in the (?P<part>morning|afternoon|evening)\b"
_ZONE = (
    rf"(?: ?\(?(?-i:(?P<zone>{'|'.join(_ZONES)}))\b)?"
    r"(?P<offset>(?(zone)[-+]|(?(second) ?[-+]|\+))(?:1[0-4]|0?\d)(?::?[0-5]\d)?(?![\d:]))?"
)
_UNTIL = r"(?: ?- ?| to | until | and )(?P<last>1?\d)(?::\d\d)? ?(?P<last_half>[ap])\.? ?m\b"
_TIMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_START}{_HOUR}(?::(?P<minute>[0-5]\d)|(?=-| to ))(?={_UNTIL})",  # the start of "2-4 pm"
        rf"{_START}{_HOUR}:(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:\.\d{{1,9}})?)?(?!\d)"
        rf"(?:{_HALF}|{_PART_OF_DAY})?{_ZONE}",
        rf"{_START}{_HOUR}(?:\.(?P<minute>[0-5]\d))?(?P<second>)(?:{_HALF}| (?P<full>Uhr|uur)\b| o'clock){_ZONE}",
        rf"{_START}{_HOUR}(?P<full> ?h ?)(?P<minute>[0-5]\d)\b",
        rf"(?P<half>午前|午後|上午|早上|下午|晚上|오전|오후)? ?{_START}{_HOUR} ?"
        r"(?:[時时시](?![間间간])|点(?(half)|(?=[\d半钟])))"
        r"(?: ?(?P<minute>[0-5]?\d) ?[分분]|(?P<thirty>半))?",
        r"\b(?:12 )?(?P<word>noon|midday|midnight)\b",
    )
]
# Most replies hold neither, and these are much cheaper to look for.
_WORD = re.compile(r"[^\W\d]+")
_DATE_HINT = re.compile(r"\d(?:/\d|[-.]\d\d?[-.]\d| ?[月월])")
_TIME_HINT = re.compile(r"\d(?::\d| ?(?:[ap]\.? ?m|[hu時时시点]|o'))|noon|mid[dn]")
_AFTERNOON = ("p", "afternoon", "evening", "午後", "下午", "晚上", "오후")
_BLANK = "\0"  # which plain text never holds


class Day(NamedTuple):
    """A date as written, which may lack its year."""

    year: int | None
    month: int
    day: int

    def fits(self, other: "Day") -> bool:
        return self[1:] == other[1:] and (self.year == other.year or None in (self.year, other.year))


class Clock(NamedTuple):
    """A time of day as written, which may lack its seconds and its time zone."""

    hour: int
    minute: int
    second: int | None
    offset: timedelta | None

    def fits(self, other: "Clock") -> bool:
        shift = timedelta() if self.offset is None or other.offset is None else self.offset - other.offset
        minutes = (self.hour - other.hour) * 60 + self.minute - other.minute - shift // timedelta(minutes=1)
        return minutes % 1440 == 0 and (self.second == other.second or None in (self.second, other.second))


class Calendar:
    """Each possible reading of each date and time in a text, with where it stands."""

    def __init__(self, text: str) -> None:
        self.days: list[tuple[int, Day]] = []
        self.clocks: list[tuple[int, Clock]] = []
        self._years: list[str] = []
        lower = text.lower()
        may_hold_date = _DATE_HINT.search(text) or not MONTHS.keys().isdisjoint(_WORD.findall(lower))
        for pattern in _DATES if may_hold_date else ():
            text = pattern.sub(self._take_date, text)
        for pattern in _TIMES if _TIME_HINT.search(lower) else ():
            text = pattern.sub(self._take_time, text)
        self.is_all = not text.strip(_BLANK + " Tt,")
        # A year is still a number, but a day, a month or an hour is none.
        self.rest = "\n".join([_BARE_DAY.sub(_BLANK, text), *self._years])

    def holds(self, wanted: date | time) -> bool:
        if isinstance(wanted, datetime):
            is_midnight = wanted.time() == time() and not self.clocks
            return (is_midnight and self.holds(wanted.date())) or any(
                _is_moment(wanted, *each) for each in self.pairs()
            )
        if isinstance(wanted, date):
            return any(day.fits(Day(wanted.year, wanted.month, wanted.day)) for _, day in self.days)
        return any(clock.fits(_clock_of(wanted)) for _, clock in self.clocks)

    def pairs(self) -> Iterator[tuple[Day, Clock]]:
        """Each time with the date that it belongs to: the one before it, unless the text begins with a time."""
        days: dict[int, list[Day]] = {}
        for place, day in self.days:
            days.setdefault(place, []).append(day)
        found = sorted([*days.items(), *self.clocks], key=lambda each: each[0])
        current: list[Day] = []
        for _, each in found[::-1] if found and isinstance(found[0][1], Clock) else found:
            if isinstance(each, Clock):
                yield from ((day, each) for day in current)
            elif isinstance(each, list):
                current = each

    def _take_date(self, found: re.Match[str]) -> str:
        parts = found.groupdict()
        name, written_year, day = parts.get("month"), parts.get("year"), int(parts["day"])
        if name in ("may", "march", "mar") and not written_year and not re.search(r"\d[a-z]{2}\b", found[0]):
            return found[0]  # "the 25 may take a week"
        year = int(written_year) + (2000 if len(written_year) == 2 else 0) if written_year else None
        if name:
            month = int(name) if name.isdecimal() else MONTHS.get(name.lower(), 0)
            readings = [(month, int(each)) for each in (day, parts.get("until")) if each]
        else:  # with slashes or hyphens, either may be the month
            other = int(parts["other"])
            readings = [(other, day)] if parts["mark"] == "." and other <= 12 else [(other, day), (day, other)]
        days = [(found.start(), Day(year, *reading)) for reading in readings if 0 < reading[0] <= 12]
        if not days:
            return found[0]
        self.days += days
        self._years += [written_year] if written_year and len(written_year) == 4 else []
        return _BLANK * len(found[0])

    def _take_time(self, found: re.Match[str]) -> str:
        parts = found.groupdict()
        if word := parts.get("word"):
            hours = [0 if word.lower() == "midnight" else 12]
        elif (hour := int(parts["hour"])) <= 12 and (half := parts.get("half") or parts.get("part")):
            hours = [hour % 12 + (12 if half.lower() in _AFTERNOON else 0)]
        elif 0 < hour <= 12 and parts["hour"][0] != "0" and parts.get("last"):  # "11-1 pm" starts in the morning
            is_afternoon = (parts["last_half"].lower() == "p") == (hour % 12 <= int(parts["last"]) % 12)
            hours = [hour % 12 + 12 * is_afternoon]
            hours += [(hours[0] + 12) % 24] if hour == int(parts["last"]) and not parts["minute"] else []
        else:  # a bare 2:30 may be in the afternoon
            is_full = parts.get("full") or parts.get("second") or parts["hour"][0] == "0" or hour > 11
            hours = [hour] if is_full else [hour, hour + 12]
        minute = 30 if parts.get("thirty") else int(parts.get("minute") or 0)
        second = int(parts["second"]) if parts.get("second") else None
        offset = timedelta(hours=_ZONES[parts["zone"]]) if parts.get("zone") else None
        if written := parts.get("offset"):
            digits = written.strip(" +-").replace(":", "")
            whole, minutes = (digits[:-2], digits[-2:]) if len(digits) > 2 else (digits, "0")
            offset = timedelta(hours=int(whole), minutes=int(minutes)) * (-1 if "-" in written else 1)
        self.clocks += [(found.start(), Clock(each, minute, second, offset)) for each in hours]
        return _BLANK * len(found[0])


def _clock_of(moment: datetime | time) -> Clock:
    return Clock(moment.hour, moment.minute, moment.second, moment.utcoffset())


def _is_moment(wanted: datetime, day: Day, clock: Clock) -> bool:
    if clock.offset is not None and wanted.tzinfo is not None:
        wanted = wanted.astimezone(timezone(clock.offset))
    return day.fits(Day(wanted.year, wanted.month, wanted.day)) and clock.fits(_clock_of(wanted))
