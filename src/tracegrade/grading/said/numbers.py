"""The numbers in plain text, by value."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from decimal import Context, Decimal

_MAX_LENGTH = 400
_EXACT = Context(prec=2 * _MAX_LENGTH)

CURRENCY_SIGN = "[$\u00a2-\u00a5\u09f3\u0e3f\u20a0-\u20c0]"
_CODES = """USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|NZD|SGD|HKD|KRW|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|TRY|RUB|ZAR\
|AED|SAR|THB|IDR|MYR|PHP|VND|NGN|KES|Rs|Rp|RM|Ksh|Kr|kr|Fr"""
CURRENCY_CODES = _CODES.split("|")
_CODE = f"(?:{_CODES})"
CURRENCY = rf"(?:[A-Z]{{0,3}}{CURRENCY_SIGN}|{_CODE}\.?)"
_SCALES = {"k": 3, "thousand": 3, "lakh": 5, "lakhs": 5, "million": 6, "crore": 7, "crores": 7, "billion": 9, "bn": 9}
_SCALES |= {"千": 3, "万": 4, "萬": 4, "만": 4, "亿": 8, "億": 8, "억": 8}
_MONEY_SCALES = {"m": 6, "mm": 6, "mn": 6, "b": 9}  # without a currency, these are units

_NUMERAL = re.compile(
    r"(?P<digits>(?:\d++|(?<![\w.)\]])(?=\.\d))(?:[.,'_]\d++| \d{3}(?!\d))*+)"
    r"(?:[eE](?P<exponent>[-+]?\d{1,2})(?!\w)|(?P<fraction> ?[¼-¾\u2150-\u215e])"
    r"|(?P<scale>[kK](?![A-Za-z])| ?(?i:thousand|lakhs?|[mb]illion|crores?|bn)\b| ?[千万萬亿億만억](?![克米瓦卡])))?"
)
_WITH_POINT = re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' _]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?")
_WITH_COMMA = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?")
_DECIMAL_COMMA = re.compile(r"\d,\d\d(?![,.]?\d)")
_MONEY_SCALE = re.compile(rf"(?i:{'|'.join(_MONEY_SCALES)})\b")
_EUROPEAN_UNIT = re.compile(r" ?(?:[€₺₫₽]|(?:EUR|[Ee]uros?|kr|zł|Kč|TL|lei)\b)|,-")
_LIST_NUMBER = re.compile(r"^ ?(?:#+ )?\d{1,2}[.)] (?=\S)", re.MULTILINE)
_UUID = re.compile(r"\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b", re.IGNORECASE)
_ID_GOES_ON = re.compile(r"(?![xX]\d)[A-Za-z]++\d")
# In "step 1/2" and "3/4 tests", the slash means "out of".
_FRACTIONS = {
    "1/2": "½",
    "1/3": "⅓",
    "2/3": "⅔",
    "1/4": "¼",
    "3/4": "¾",
    "1/8": "⅛",
    "3/8": "⅜",
    "5/8": "⅝",
    "7/8": "⅞",
}
_FRACTION = re.compile(
    r"(?<![\w/.,])(?:(?P<counted>(?i:step|page|part|attempt|try|question|scored?|rated):? )|(?P<whole>\d++ ))?"
    rf"(?P<fraction>{'|'.join(_FRACTIONS)})(?![\d/]|[.,]\d)(?(whole)|(?! [a-z]{{2,}}[^\Ws]s\b))"
)
_SPACED_LIST = re.compile(r"[1-9]\d\d(?: [1-9]\d\d)+")
_DEGREES = re.compile(r" ?(?:°|degrees)")

# These look at what stands before a number.
_UNIT = re.compile(rf"(?:(?<![A-Za-z]){CURRENCY} ?|(?<![A-Za-z])[xX]|[Nn]\.?º)\Z")
_LETTER = re.compile("[A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f]\\Z")
_JOINING_DASH = re.compile(
    rf"(?:[A-Za-z\u00c0-\u06ff\d%)/\x00+-]|\d ?(?:{CURRENCY_SIGN}|[^\x00-\x7f\W]{{1,2}}|°))[-\u2212]\Z"
)
_MINUS = re.compile(r"(?:[-\u2212]|(?<![\d)] )\u2212 |[负負]|マイナス|(?i:\bnegative) )\Z")
_SIGN_HINT = re.compile("[-\u2212(负負ス]|(?i:minus|negative)")
_AS_VALUE = re.compile(rf"(?:[:=|]|\b(?:is|was|of|at|to|now)|{CURRENCY}) ?\Z")
_NOTHING_TO_SUBTRACT_FROM = re.compile(
    r"\b(?:it's|that's|be|been|are|were|about|around|equals|shows|reads|reach(?:e[sd])?|hits?|from|have|has) \Z", re.I
)
_PLURAL = re.compile(r"[A-Za-z]{2}[^\Wsu]s(?: are|:)? \Z|\bIDs:? \Z")


def numbers_in(text: str, in_doubt: bool) -> Iterator[Decimal]:
    """`in_doubt` adds the readings that are possible and not likely."""
    if not in_doubt and len(_LIST_NUMBER.findall(text)) > 1:
        text = _LIST_NUMBER.sub("\n", text)
    text = _UUID.sub("\n", text)
    if "/" in text:
        text = _FRACTION.sub(_as_one_number, text) + (f"\n{text}" if in_doubt else "")
    uses_commas = bool(_DECIMAL_COMMA.search(text))
    for found in _NUMERAL.finditer(text):
        start, end = found.span()
        before, after, digits = text[max(start - 24, 0) : start], text[end : end + 12], found["digits"]
        unit = _UNIT.search(before)
        if (not unit and _LETTER.search(before)) or _ID_GOES_ON.match(after):
            digits = digits.partition(" ")[2]  # an id, but "A1 250" still holds 250
            before = " "
        if not digits or len(digits) > _MAX_LENGTH:
            continue
        if before.endswith("[") and after.startswith("]"):
            digits = digits.replace(",", ";")
        values = _values(digits, before, after, uses_commas, in_doubt)
        power = int(found["exponent"] or 0) or _SCALES.get((found["scale"] or "").strip().lower(), 0)
        if (scale := _MONEY_SCALE.match(after)) and re.search(rf"{CURRENCY} ?\Z", before):
            power = _MONEY_SCALES[scale[0].lower()]
        for value in values:
            scaled = _scaled(value, found["fraction"], power, in_doubt)
            for sign in _signs(before, unit, digits, after, in_doubt):
                yield from (each.copy_negate() if sign < 0 else each for each in scaled)


def _as_one_number(found: re.Match[str]) -> str:
    return found[0] if found["counted"] else (found["whole"] or "0") + _FRACTIONS[found["fraction"]]


def _is_list(digits: str, before: str, after: str) -> bool:
    """Whether spaces part numbers, as in "rooms 101 205" or "101 102", and do not group the thousands of one."""
    if not _SPACED_LIST.fullmatch(digits) or _UNIT.search(before) or re.match(f" ?{CURRENCY}", after):
        return False
    numbers = list(map(int, digits.split()))
    return bool(_PLURAL.search(before)) or all(0 < high - low < 10 for low, high in itertools.pairwise(numbers))


def _values(digits: str, before: str, after: str, uses_commas: bool, in_doubt: bool) -> list[Decimal]:
    point = [Decimal(re.sub("[,' _]", "", digits))] if _WITH_POINT.fullmatch(digits) else []
    comma = [Decimal(re.sub("[.' ]", "", digits).replace(",", "."))] if _WITH_COMMA.fullmatch(digits) else []
    is_european = bool(_EUROPEAN_UNIT.match(after))
    values = point or comma
    if point and comma and point != comma:  # 1.250 or 1,250
        if "," in digits:
            may_be_decimal = uses_commas or (in_doubt and not (digits.endswith("000") or before.endswith(("$", "£"))))
            values = point + comma if may_be_decimal else point
        elif (is_european or uses_commas) and not in_doubt:
            values = comma
        elif in_doubt or before.rstrip().endswith(("€", "EUR", "R$", "Rp", "₺")):
            values = point + comma
    # What is no number may be several with nothing but a space or a comma between them.
    separator = next((each for each in " ;,_'" if each in digits), None)
    may_be_several = in_doubt and not is_european and (separator == " " or not point)
    if separator and (not values or may_be_several or _is_list(digits, before, after)):
        for part in digits.split(separator):
            values = values + _values(part, "", "", uses_commas, in_doubt)
    return values


def _signs(before: str, unit: re.Match[str] | None, digits: str, after: str, in_doubt: bool) -> tuple[int, ...]:
    if not (_SIGN_HINT.search(before) or after.startswith("-")):
        return (1,)
    if before.endswith("-") and _UNIT.search(before[:-1]) and not re.search(r"\d ?\D{1,3}-\Z", before):
        return (-1,) if re.search(f"{CURRENCY_SIGN}| -", before[-2:]) else (1, -1)  # $-5; but RM-5 may be an id
    before = before[: unit.start()] if unit else before
    if _MINUS.search(before) and not _JOINING_DASH.search(before):
        may_be_other = re.search(r"(?:(?:\A|\n) ?|\d )-\Z", before)  # a bullet, or a loosely typed range
        return (1, -1) if in_doubt and may_be_other else (-1,)
    if before.lower().endswith("minus "):  # which also subtracts a positive amount
        lead = before[:-6]
        is_alone = re.search(r"(?:\A|[.!?] |\n)\Z", lead) and re.match(r"[.!]?(?:\n|\Z)|[.!] ", after)
        is_sign = is_alone or _AS_VALUE.search(lead) or _NOTHING_TO_SUBTRACT_FROM.search(lead) or _DEGREES.match(after)
        return (-1,) if is_sign and not in_doubt else (1, -1)
    is_money = bool(unit or re.search(r"[.,]\d\d\Z|,\d{3}\Z", digits) or re.match(f" ?{CURRENCY}", after))
    if before.endswith("(") and re.match(rf"(?: ?{CURRENCY})?\)", after):  # an accountant's negative, or an aside
        if _AS_VALUE.search(before[:-1]):
            return (-1,) if is_money and not in_doubt else (1, -1)
        return (1, -1) if is_money and (in_doubt or not before[:-1].strip()) else (1,)
    return (1, -1) if is_money and re.match(r"-(?:\.?\s|\.?\Z)", after) else (1,)


def _scaled(value: Decimal, fraction: str | None, power: int, in_doubt: bool) -> list[Decimal]:
    if fraction:
        return [_EXACT.add(value, Decimal(str(unicodedata.numeric(fraction[-1]))))]
    return [value.scaleb(power, _EXACT), *([value] if in_doubt and power else [])]
