"""Numbers and users' text, made fit to print."""

import re
from collections.abc import Mapping
from typing import Any

from .._util.secrets import scrub

# Control characters, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Json = Mapping[str, Any]


def printable(text: str) -> str:
    """Text that cannot steer a terminal: escapes are shown, not obeyed. It holds no secret."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), scrub(text).replace("\r\n", "\n"))


def percent(value: float | None) -> str:
    if value is None:
        return "n/a"
    # Never round to all or nothing what is not.
    return "<0.1%" if 0 < value < 0.0005 else ">99.9%" if 0.9995 <= value < 1 else f"{value:.1%}"


def money(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"${value:,.2f}" if value >= 1 or value == 0 else f"${value:.{4 if value >= 0.001 else 6}f}"


def number(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def fraction(ratio: Json) -> str:
    return f"{ratio['numerator']:,}/{ratio['denominator']:,}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
