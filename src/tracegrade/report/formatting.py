"""Formats numbers and users' text for printing. An unknown value is never shown as 0."""

import re
from collections.abc import Mapping
from typing import Any

from .._util.secrets import scrub

# Control characters, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Json = Mapping[str, Any]


def printable(text: str) -> str:
    """Text that is safe in a terminal: control characters are escaped and secrets are redacted."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), scrub(text).replace("\r\n", "\n"))


def percent(value: float | None) -> str:
    """A rate as a percentage, or "n/a"."""
    if value is None:
        return "n/a"
    # Never round a rate to 0% or 100% unless it is exactly that.
    return "<0.1%" if 0 < value < 0.0005 else ">99.9%" if 0.9995 <= value < 1 else f"{value:.1%}"


def money(value: float | None) -> str:
    """An amount in dollars, with more decimals for small amounts."""
    if value is None:
        return "unknown"
    return f"${value:,.2f}" if value >= 1 or value == 0 else f"${value:.{4 if value >= 0.001 else 6}f}"


def number(value: float | None) -> str:
    """A number with fewer decimals the larger it is."""
    if value is None:
        return "unknown"
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def count(amount: float | None, noun: str) -> str:
    """An amount with its noun, as in "1 task", "2 tasks" or "1.5 turns"."""
    shown = f"{amount:,}" if isinstance(amount, int) else number(amount)
    return f"{shown} {noun}{'' if shown == '1' else 's'}"


def fraction(ratio: Json) -> str:
    """A ratio's counts, as in "3/4"."""
    return f"{ratio['numerator']:,}/{ratio['denominator']:,}"


def duration(seconds: float) -> str:
    """Seconds as m:ss or h:mm:ss."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def some_of(names: list[str], most: int = 20) -> str:
    """Join the first `most` names, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
