"""Sums that a message writes out, as in "$12 x 3 + $5 = $41" or "$41 ($36 + $5)"."""

import math
import re
from collections.abc import Iterator

from .wording import Amount, Sentence

_MAX_NUMERALS = 24
# Between two numbers: a few words for the first one's unit, and then signs.
_GAP = re.compile(
    r"(?:/[a-z]+|(?: (?!x )[a-z]+){0,3}| \([A-Za-z ]+\))(?P<close>\)?)(?: (?P<sign>[-+=x*\u00d7]) (?P<open>\(?))?"
)
_OTHER_SIGN = re.compile(r"[+*/%\u00d7\u00f7\u2212\\]|\b(?:x|plus|minus|times|less)\b|\S - ")
_FACTOR = r"(?:[MN]|\([MN](?:[-+][MN])+\))"
_SUM = rf"{_FACTOR}(?:[-+*]{_FACTOR})+"
_EQUATION = re.compile(
    rf"(?<![^|=])(?P<sum>{_SUM})=(?P<result>[MN])(?![^|])|(?<![^|])(?P<first>M)\[(?P<reason>{_SUM})\)"
)


def written_sums(sentence: Sentence) -> Iterator[tuple[Amount, float]]:
    """Each result of a sum of money, with what its terms come to."""
    numerals = sentence.numerals
    if not 2 < len(numerals) <= _MAX_NUMERALS:
        return
    form = _form(sentence)
    places = {found.start(): each for found, each in zip(re.finditer("[MN]", form), numerals, strict=True)}
    for found in _EQUATION.finditer(form):
        group, result = ("sum", "result") if found["sum"] else ("reason", "first")
        terms = [places[at] for at in range(*found.span(group)) if at in places]
        # A dash may also part a label from its price, and a number without a currency may be no amount.
        parts = re.split("[-+]", re.sub(r"\(.*?\)", "M", found[group]))
        if all("M" in each for each in parts) or "M" not in found[group]:
            value = _value(found[group], iter(terms))
            if value >= 0 or found["sum"]:
                yield places[found.start(result)], abs(value)


def _form(sentence: Sentence) -> str:
    """M for money, N for another number, the signs between them, | for other words and ? for other arithmetic."""
    text, form, end = sentence.text, "", 0
    for each in sentence.numerals:
        gap = text[end : each.start]
        found = _GAP.fullmatch(gap) if form else None
        if found and found["sign"]:
            form += found["close"] + re.sub("[x\u00d7]", "*", found["sign"]) + found["open"]
        else:
            form += "[" if form and gap == " (" else _break(gap if form else gap.lstrip(" -*"))
        form, end = form + ("M" if each.is_money else "N"), each.end
    return form + _break(text[end:])


def _break(gap: str) -> str:
    unit = _GAP.match(gap)
    rest = gap[unit.end("close") :] if unit else gap
    return (unit["close"] if unit else "") + ("?" if _OTHER_SIGN.search(f".{rest}") or gap.endswith("-") else "|")


def _value(form: str, terms: Iterator[Amount]) -> float:
    total = 0.0
    for sign, product in re.findall(r"([-+]?)((?:[MN*]|\(.*?\))+)", form):
        factors = re.findall(r"[MN]|\(.*?\)", product)
        value = math.prod(_value(each[1:-1], terms) if len(each) > 1 else next(terms).values[0] for each in factors)
        total += -value if sign == "-" else value
    return total
