"""Sums that a message writes out, as in "$12 x 3 + $5 = $41", "$41 ($36 + $5)", or a list with its total."""

import math
import re
from collections.abc import Callable, Iterator

from .wording import Amount, Sentence, Wording

_MAX_NUMERALS = 24
_MAX_LINES = 200
_TOTAL = re.compile(r"( *[-*•] )total: ")
_TERM = re.compile(r"(?!.*(?:total|discount|refund|credit|paid|each|per\b))[^:]+: [^\w\s-]?[\d.,]+ ?\S{0,3} *")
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


def wrong_terms(message: Wording, is_given: Callable[[float], bool]) -> Iterator[tuple[Amount, float]]:
    """An entry of a list that nothing gave, where the list's total calls for an amount that was given."""
    if "total" not in message.words:
        return
    by_line: dict[int, list[Amount]] = {}
    for amount, sentence in message.money:
        by_line.setdefault(sentence.line, []).append(amount)
    lines = message.lower_lines
    for last in [at for at, each in by_line.items() if len(each) == 1][:_MAX_LINES]:
        if not (total := _TOTAL.match(lines[last])):
            continue
        first = last
        while first > max(last - _MAX_NUMERALS, 0) and lines[first - 1].startswith(total[1]):
            first -= 1
        entries = range(first, last)
        terms = [by_line[at][0] for at in entries if len(by_line.get(at, ())) == 1 and _TERM.fullmatch(lines[at])]
        gap = round(by_line[last][0].values[0] - sum(each.values[0] for each in terms), 2)
        if len(terms) < 2 or len(terms) < len(entries) or abs(gap) < 1:
            continue
        others = [each for each in terms if each.values[0] and not is_given(each.values[0])]
        if len(others) == 1 and (needed := round(others[0].values[0] + gap, 2)) > 20:
            # A gap that was given is an entry left out, such as a fee.
            is_left_out = abs(gap) >= 10 and is_given(abs(gap))
            if is_given(needed) and not is_left_out:
                yield others[0], needed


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
