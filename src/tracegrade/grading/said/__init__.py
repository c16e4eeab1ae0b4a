"""Whether a reply says something, as a person would read it."""

import functools
import re
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from ..._util.values import same
from ...suite.matchers import AnyOf, Approx, Matcher, Regex
from .dates import Calendar
from .numbers import numbers_in
from .text import decoded, folded, has_phrase, is_long_id, link_targets, plain, rendered, unstyled

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,300})(\.[0-9]+)?")
_NOT_NUMERAL = re.compile(r"[^\d¼-¾\u2150-\u215e]+")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


def is_said(wanted: Any, text: str, *, in_doubt: bool = False) -> bool:
    """`in_doubt` also counts what the text may be taken to say, and what is in it without being displayed."""
    if isinstance(wanted, AnyOf):
        return any(is_said(option, text, in_doubt=in_doubt) for option in wanted.options)
    if isinstance(wanted, Matcher) and not isinstance(wanted, Approx):
        return wanted.accepts(text) or (
            in_doubt and isinstance(wanted, Regex) and wanted.accepts(plain(rendered(text)))
        )
    reply = _reply(text, in_doubt)
    if isinstance(wanted, Approx):
        return any(wanted.accepts(float(number)) for number in reply.numbers)
    if isinstance(wanted, date | time):
        return any(calendar.holds(wanted) for calendar in reply.calendars)
    if isinstance(wanted, int | float | Decimal) or (isinstance(wanted, str) and _NUMBER.fullmatch(wanted)):
        return reply.has_number(wanted)
    return reply.has_text(str(wanted)) or reply.has_date_or_time(str(wanted))


class _Reply:
    def __init__(self, text: str, in_doubt: bool) -> None:
        self._text, self._in_doubt = text, in_doubt
        shown = rendered(text)
        # An invisible character may join two words, or part them.
        forms = [plain(shown)]
        if in_doubt:
            forms += [plain(shown, " "), plain(unstyled(text)), plain(decoded(shown))]
        self._forms = list(dict.fromkeys(forms))

    @functools.cached_property
    def calendars(self) -> list[Calendar]:
        return list(map(Calendar, self._forms))

    @functools.cached_property
    def numbers(self) -> set[Decimal]:
        return {number for calendar in self.calendars for number in numbers_in(calendar.rest, self._in_doubt)}

    @functools.cached_property
    def _folded(self) -> list[str]:
        return [folded(form) for form in (*self._forms, plain(link_targets(self._text))) if form]

    @functools.cached_property
    def _digits(self) -> list[str]:
        return [_NOT_NUMERAL.sub("", form) for form in self._forms]

    def has_number(self, wanted: float | Decimal | str) -> bool:
        exact = Decimal(str(wanted))
        digits = "".join(map(str, exact.as_tuple().digits)).strip("0")
        # Reading dates and numbers is slow, and most replies lack the very digits.
        is_absent = not any(digits in each or not each.isascii() for each in self._digits)
        if is_absent and len(digits) < 9 and "/" not in self._text:
            return False
        if exact in self.numbers:
            return True
        if isinstance(wanted, float):
            return any(same(wanted, float(number)) for number in self.numbers if abs(number) < 2**53)
        return str(wanted).isdecimal() and is_long_id(str(wanted)) and self.has_text(str(wanted))

    def has_text(self, wanted: str) -> bool:
        # Markup in the phrase is meant as it is written.
        has_markup = "*" in wanted or rendered(wanted) != wanted
        forms = [*self._folded, folded(plain(self._text))] if has_markup else self._folded
        phrase = folded(plain(wanted))
        return any(has_phrase(form, phrase, self._in_doubt) for form in forms)

    def has_date_or_time(self, wanted: str) -> bool:
        """Task files have only text for these."""
        if _ISO_DATE.fullmatch(wanted):
            with suppress(ValueError):
                moment = (date if len(wanted) == 10 else datetime).fromisoformat(wanted)
                return any(calendar.holds(moment) for calendar in self.calendars)
        if not re.search(r"\d", wanted) or not (written := Calendar(plain(wanted))).is_all:
            return False
        if len(written.days) == 1 and not written.clocks:
            return any(day.fits(written.days[0][1]) for each in self.calendars for _, day in each.days)
        if len({place for place, _ in written.clocks}) == 1 and not written.days:
            return any(clock.fits(written.clocks[0][1]) for each in self.calendars for _, clock in each.clocks)
        return False


_reply = functools.lru_cache(maxsize=64)(_Reply)
