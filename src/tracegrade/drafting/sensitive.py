"""Finding e-mail addresses, phone numbers, card numbers and keys, and telling them from ids and amounts."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from .._util.secrets import is_secret_name

Kind = Literal["email", "phone", "card", "key"]

NOT_LOOKED_FOR = ("names", "postal addresses", "dates of birth", "bank accounts", "national ids", "IP addresses")

_EMAIL = re.compile(r"(?<![\w.+%-])\w[\w.+%'-]{0,63}(?:@|%40)(?:[^\W_][\w-]{0,62}\.){1,8}[^\W\d_]{2,24}(?![^\W_])")
_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=:,\\-]*?-----END [A-Z ]*PRIVATE KEY-----"
    r"|(?<![\w-])(?:"
    r"(?:sk-|nvapi-|glpat-|xox[a-z]-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|whsec_)(?=[\w-]*[\dA-Z])[\w-]{16,}"
    r"|hf_[A-Za-z\d]{30,}|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
)
_NAMED_KEY = re.compile(
    r"""(?:\bbearer\s+|(?:api[ _-]?key|secret|access[ _-]?(?:key|token)|\btoken|password)["']?(?:\s+is:?\s|\s*[:=])"""
    r"""\s*["']?)((?=[^\s"',;&]{0,200}\d)[^\s"',;&]{7,}[^\s"',;&.)])""",
    re.IGNORECASE,
)
_PASSWORD = re.compile(
    r"""(?:://[^:/\s]+:(?=[^@\s/]+@)|password["']?\s*[:=]\s*["']?)([^\s"',;&@]{5,}[^\s"',;&@.)])""", re.I
)
_START, _END = r"(?<![\w#$€£¥+])(?<!\w[-/])(?<!\d[.,])", r"(?!\w|[.,-]\d)"
_CARD = re.compile(
    rf"(?:{_START}|(?<=[Cc]ard[#-]))(?=[2-6])"
    r"(?:\d{13,19}|\d{4}(?:[ \xa0.-]\d{4}){3}|\d{4}[ \xa0-]\d{6}[ \xa0-]\d{4,5})"
    rf"(?:{_END}|(?=,\d\d/))"
)
_PHONE = re.compile(
    rf"(?:{_START}|(?<=[Tt]el#)|(?<=-\d{{4}}/))(?:\+[1-9]\d{{0,2}}(?:[ \xa0.-]?\(\d{{1,4}}\))?(?:[ \xa0.-]?\d){{6,12}}"
    r"|(?:1[ .-]?)?(?:\(\d{3}\) ?|\d{3}[ .\u2013-])\d{3}[ .\u2013-]\d{4}"
    r"|\(?0[1-9]\d{0,3}\)?[ /-]\d{3,4}[ -]?\d{3,4}"
    rf"|0[1-9](?:[ .]\d\d){{4}})(?:{_END}|(?=x\d))"
)
_DIGITS = re.compile(rf"{_START}\d(?:[ -]?\d){{6,14}}{_END}")
_NOT_A_PHONE = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d-\d\d-\d{4}.*|\+\d+\.\d\d|\+\d{1,3}(\.\d{3})+")
_FILLER = r"(?:[\s:#.]|\b(?:number|no|is|was|me|us|at|on|to)\b)*$"
_AFTER_PHONE_WORD = re.compile(
    rf"\b(?:(?:tele)?phone|tel|mobile|cell|fax|call(?= +(?:me|us|at|on))|reach|my number){_FILLER}", re.I
)
_AFTER_ID_WORD = re.compile(
    r"\b(?:id|order|invoice|ticket|item|product|tracking|ref|reference|sku|serial|imei|amount|total|balance"
    r"|account|confirmation|booking|case|po|code)s?"
    r"(?:[\s:#]|\b(?:number|no\.?|is)(?!\w))*$",
    re.IGNORECASE,
)
_ID_FIELD = re.compile(
    r"(^|_)(ids?|sku|code|amount|total|price|balance"
    r"|(order|invoice|tracking|serial|account|confirmation|booking|reference|ticket|case)(_number|_no)?)$"
)
_PHONE_FIELD = re.compile(r"(^|_)((tele)?phone|tel|mobile|fax|msisdn)s?(_numbers?|_no)?$")
_NOT_SECRET_FIELD = re.compile(r"idempotency|page|cursor|issue|ticket|project|sort|partition|cache|object|^key$")


class Found(NamedTuple):
    start: int
    end: int
    kind: Kind
    value: str  # the same for every spelling


def digits_of(text: str) -> str:
    return re.sub(r"\D", "", text)


def passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(int(digit) * (1 + at % 2), 10)) for at, digit in enumerate(reversed(digits)))
    return sum(doubled) % 10 == 0


def texts_in(value: Any, field: str = "") -> Iterator[tuple[str, str]]:
    """Every text in a value, keys too, each with the name of its field."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key, ""
            yield from texts_in(item, field_of(key, field))
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, field)
    elif is_searched(value, field):
        yield str(value), field


def field_of(key: str, parent: str) -> str:
    """`number` says little by itself; inside `card` or `phone` it says a lot."""
    return f"{parent}_number" if parent and key in ("number", "value") else key


def is_searched(value: Any, field: str) -> bool:
    """A number is an amount or an id, unless its field says otherwise."""
    return isinstance(value, str) or (type(value) is int and bool(re.search("card|phone|mobile", field.lower())))


def _snake_case(field: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]", "_", field).lower()


class Finder:
    """What one place shows about a value, as by its field's name, holds wherever the value turns up."""

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._phones: set[str] = set()
        self._keys: set[str] = set()
        self.seen: set[str] = set()

    def learn(self, value: Any) -> None:
        for text, field in texts_in(value):
            if len(text) < 6:
                continue
            name = _snake_case(field)
            if _ID_FIELD.search(name):
                self._ids.add(text.lstrip("#"))
            elif is_secret_name(name) and not _NOT_SECRET_FIELD.search(name):
                self._keys.update([text] * (len(text) >= 16 or "password" in name))
            for found in self.find(text, field):
                self.seen.add(found.value)
                if found.kind == "phone":
                    self._phones.add(found.value)
                elif found.kind == "key":
                    self._keys.add(found.value)

    def find(self, text: str, field: str = "") -> list[Found]:
        """In order, and without overlaps."""
        kept: list[Found] = []
        for found in sorted(self._candidates(text, field), key=lambda each: (each.start, -each.end)):
            if not kept or found.start >= kept[-1].end:
                kept.append(found)
        return kept

    def _candidates(self, text: str, field: str) -> Iterator[Found]:
        if len(text) < 6:
            return
        for key in self._keys:
            if key in text:
                spans = re.finditer(rf"(?<!\w){re.escape(key)}(?!\w)", text)
                yield from (Found(*match.span(), "key", key) for match in spans)
        yield from (Found(*match.span(), "key", match[0]) for match in _KEY.finditer(text))
        yield from (Found(*match.span(1), "key", match[1]) for match in _NAMED_KEY.finditer(text))
        yield from (Found(*match.span(1), "key", match[1]) for match in _PASSWORD.finditer(text))
        if "@" in text or "%40" in text:
            yield from (Found(*match.span(), "email", match[0].lower()) for match in _EMAIL.finditer(text))
        if len(digits_of(text)) >= 7 and (not _ID_FIELD.search(name := _snake_case(field)) or text.startswith("+")):
            yield from self._numbers(text, is_phone_field=bool(_PHONE_FIELD.search(name)))

    def _numbers(self, text: str, *, is_phone_field: bool) -> Iterator[Found]:
        for pattern in (_CARD, _PHONE, _DIGITS):
            for match in pattern.finditer(text):
                digits, before = digits_of(match[0]), text[max(0, match.start() - 40) : match.start()]
                is_called_phone = is_phone_field or _AFTER_PHONE_WORD.search(before)
                # Ids are not written with a country code, nor spaced in fours.
                is_no_id = is_called_phone or match[0].startswith("+") or (pattern is _CARD and " " in match[0])
                if not is_no_id and (match[0] in self._ids or _AFTER_ID_WORD.search(before)):
                    continue
                if pattern is _CARD:
                    if passes_luhn(digits):
                        yield Found(*match.span(), "card", digits)
                elif not _NOT_A_PHONE.fullmatch(match[0]) and (
                    pattern is _PHONE or is_called_phone or (len(digits) >= 10 and digits[-7:] in self._phones)
                ):
                    # The last seven digits are the same with and without a country code.
                    yield Found(*match.span(), "phone", digits[-7:])
