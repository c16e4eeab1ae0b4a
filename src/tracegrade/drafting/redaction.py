"""Finds sensitive values in drafts and in the environment's state, and replaces them with placeholders."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

from .._util.secrets import find_secrets, is_secret_name, scrub
from .._util.values import Tokens, join_pointer, split_pointer
from ..environments.state import State

SensitiveKind = Literal["email", "phone", "card", "key"]

NOT_LOOKED_FOR = ("names", "postal addresses", "dates of birth", "bank accounts", "national ids", "IP addresses")

_EMAIL = re.compile(r"(?<![\w.+%-])\w[\w.+%'-]{0,63}(?:@|%40)(?:[^\W_][\w-]{0,62}\.){1,8}[^\W\d_]{2,24}(?![^\W_])")
# Beyond the scrubber's rules, since people write a key into a message in words: "my token is ...".
_NAMED_KEY = re.compile(
    r"""(?:\bbearer\s+|(?:api[ _-]?key|secret|access[ _-]?(?:key|token)|\btoken|password)["']?(?:\s+is:?\s|\s*[:=])"""
    r"""\s*["']?)((?=[^\s"',;&]{0,200}\d)[^\s"',;&]{7,}[^\s"',;&.)])""",
    re.IGNORECASE,
)
_PASSWORD = re.compile(r"""password["']?\s*[:=]\s*["']?([^\s"',;&@]{5,}[^\s"',;&@.)])""", re.I)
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


class SensitiveValue(NamedTuple):
    """A sensitive value, and its position in a text."""

    start: int
    end: int
    kind: SensitiveKind
    value: str  # the same for every spelling


def digits_of(text: str) -> str:
    """The text's digits alone."""
    return re.sub(r"\D", "", text)


def passes_luhn(digits: str) -> bool:
    """Whether the digits have a card number's checksum."""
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
    """The field name to search by. A generic key such as `number` takes its parent's name as a prefix."""
    return f"{parent}_number" if parent and key in ("number", "value") else key


def is_searched(value: Any, field: str) -> bool:
    """Whether to search a value: any text, but a number only in a card or phone field."""
    return isinstance(value, str) or (type(value) is int and bool(re.search("card|phone|mobile", field.lower())))


def _snake_case(field: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]", "_", field).lower()


class SensitiveFinder:
    """Finds e-mail addresses, phone numbers, card numbers and keys, and tells them from ids and amounts."""

    def __init__(self, *, only_keys: bool = False) -> None:
        self._only_keys = only_keys
        self._ids: set[str] = set()
        self._phones: set[str] = set()
        self._keys: set[str] = set()
        self.seen: set[str] = set()

    def learn(self, value: Any) -> None:
        """Note the ids, phone numbers and keys that field names reveal, so that they are recognised anywhere else."""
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

    def find(self, text: str, field: str = "") -> list[SensitiveValue]:
        """The sensitive values in a text, in order and without overlaps."""
        kept: list[SensitiveValue] = []
        for found in sorted(self._candidates(text, field), key=lambda each: (each.start, -each.end)):
            if not kept or found.start >= kept[-1].end:
                kept.append(found)
        return kept

    def _candidates(self, text: str, field: str) -> Iterator[SensitiveValue]:
        if len(text) < 6:
            return
        for key in self._keys:
            if key in text:
                spans = re.finditer(rf"(?<!\w){re.escape(key)}(?!\w)", text)
                yield from (SensitiveValue(*match.span(), "key", key) for match in spans)
        yield from (SensitiveValue(start, end, "key", text[start:end]) for start, end in find_secrets(text))
        yield from (SensitiveValue(*match.span(1), "key", match[1]) for match in _NAMED_KEY.finditer(text))
        yield from (SensitiveValue(*match.span(1), "key", match[1]) for match in _PASSWORD.finditer(text))
        if self._only_keys:
            return
        if "@" in text or "%40" in text:
            yield from (SensitiveValue(*match.span(), "email", match[0].lower()) for match in _EMAIL.finditer(text))
        if len(digits_of(text)) >= 7 and (not _ID_FIELD.search(name := _snake_case(field)) or text.startswith("+")):
            yield from self._numbers(text, is_phone_field=bool(_PHONE_FIELD.search(name)))

    def _numbers(self, text: str, *, is_phone_field: bool) -> Iterator[SensitiveValue]:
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
                        yield SensitiveValue(*match.span(), "card", digits)
                elif not _NOT_A_PHONE.fullmatch(match[0]) and (
                    pattern is _PHONE or is_called_phone or (len(digits) >= 10 and digits[-7:] in self._phones)
                ):
                    # The last seven digits are the same with and without a country code.
                    yield SensitiveValue(*match.span(), "phone", digits[-7:])


class Redactor:
    """Replaces each sensitive value with one placeholder of the same shape, unlike any real value that was seen.

    Call `finder.learn` on all the data before replacing anything.
    """

    def __init__(self, *, keeps_personal_data: bool = False) -> None:
        self.finder = SensitiveFinder(only_keys=keeps_personal_data)
        self._placeholders: dict[tuple[SensitiveKind, str], str] = {}
        self._issued: set[str] = set()
        self._numbers: Counter[SensitiveKind] = Counter()

    def values_in(self, value: Any, field: str = "") -> set[str]:
        """The sensitive values that it contains, placeholders aside."""
        found = (each for text, name in texts_in(value, field) for each in self.finder.find(text, name))
        return {each.value for each in found} - self._issued

    def keep(self, value: Any) -> None:
        """Never replace the sensitive values that it contains: they are placeholders already, or meant to stay."""
        self._issued |= self.values_in(value)

    def masked(self, value: Any, field: str = "") -> Any:
        """A copy with the name of its kind in place of each sensitive value or placeholder."""
        if isinstance(value, dict):
            return {self.masked(key): self.masked(item, key.rpartition("/")[2]) for key, item in value.items()}
        if isinstance(value, list):
            return [self.masked(item, field) for item in value]
        if not is_searched(value, field):
            return value
        text = re.sub(r"redacted-key-\d+", "<key>", str(value))
        for found in reversed(self.finder.find(text, field)):
            text = f"{text[: found.start]}<{found.kind}>{text[found.end :]}"
        return text

    def counts_in(self, value: Any) -> dict[str, int]:
        """How many distinct placeholders of each kind it contains."""
        found = {each.value for text, name in texts_in(value) for each in self.finder.find(text, name)}
        text = "\n".join(text for text, _ in texts_in(value))
        found |= set(re.findall(r"redacted-key-\d+", text))
        found |= {digits[-7:] for digits in re.findall(r"\d{10,}", text)}
        kinds = Counter(kind for (kind, _), placeholder in self._placeholders.items() if placeholder in found)
        return {kind: kinds[kind] for kind in get_args(SensitiveKind)}

    def replace(self, value: Any, field: str = "") -> Any:
        """A copy of the value with placeholders in its texts and keys."""
        if isinstance(value, dict):
            return {
                self._key(key): self.replace(item, field_of(key.rpartition("/")[2], field))
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.replace(item, field) for item in value]
        return type(value)(self._text(str(value), field)) if is_searched(value, field) else value

    def pointer(self, pointer: str) -> str:
        """A JSON pointer with placeholders in its segments."""
        return join_pointer(self._text(token, "") for token in split_pointer(pointer))

    def _key(self, key: str) -> str:
        return self.pointer(key) if key.startswith("/") else self._text(key, "")

    def _text(self, text: str, field: str) -> str:
        parts, done = [], 0
        for found in self.finder.find(text, field):
            if found.value not in self._issued:
                new = self._placeholder(found)
                is_number = found.kind in ("phone", "card")
                parts += [
                    text[done : found.start],
                    _in_layout(text[found.start : found.end], new) if is_number else new,
                ]
                done = found.end
        return scrub("".join([*parts, text[done:]]))

    def _placeholder(self, found: SensitiveValue) -> str:
        if (found.kind, found.value) not in self._placeholders:
            for number in itertools.count(self._numbers[found.kind] + 1):
                if (new := _made_up(found, number)) not in self.finder.seen and new != found.value:
                    break
            self._numbers[found.kind] = number
            self._placeholders[found.kind, found.value] = new
            self._issued.add(new)
        return self._placeholders[found.kind, found.value]


def _made_up(found: SensitiveValue, number: int) -> str:
    if found.kind == "email":
        return f"person{number}@example.com"
    if found.kind == "key":
        return f"redacted-key-{number}"
    if found.kind == "phone":
        return str(5550099 + number)
    # The brand and the last four digits stay, since people and tools name a card by them.
    brand, middle, last = found.value[:2], str(number).zfill(len(found.value) - 7), found.value[-4:]
    return next(card for digit in range(10) if passes_luhn(card := f"{brand}{middle}{digit}{last}"))


def _in_layout(written: str, digits: str) -> str:
    """The number as it was written, ending in these digits."""
    new = list(digits)
    return "".join(reversed([new.pop() if new and each.isdecimal() else each for each in reversed(written)]))


class SensitiveIndex:
    """An index of where each sensitive value occurs in the environment's state."""

    def __init__(self, base: State, redactor: Redactor) -> None:
        self._base, self._redactor = base, redactor
        self._places: defaultdict[str, list[tuple[Tokens, str]]] = defaultdict(list)
        self._index(base.get(), (), "")

    def _index(self, value: Any, path: Tokens, field: str) -> None:
        if isinstance(value, list):
            for index, item in enumerate(value):
                self._index(item, (*path, str(index)), field)
            return
        for found in () if isinstance(value, dict) else self._in(value, field):
            self._places[found].append((path, field))
        for key, item in value.items() if isinstance(value, dict) else ():
            # A key cannot be renamed, so its row is copied. To set the whole table would put every row in the file.
            for found in self._in(key, ""):
                self._places[found].append(((*path, key), key))
            self._index(item, (*path, key), key)

    def _in(self, value: Any, field: str) -> set[str]:
        return self._redactor.values_in(value, field)

    def overrides(self, values: set[str]) -> dict[str, Any]:
        """State overrides that replace these values, and any other sensitive value that the overrides would contain."""
        places: dict[Tokens, str] = {}
        waiting, done = set(values), set[str]()
        while waiting:
            done.add(value := waiting.pop())
            for path, field in self._places.get(value, ()):
                if path and path not in places:
                    places[path] = field
                    waiting |= self._in(self._base.get(path), field) - done
        outermost = [path for path in places if not any(path[:end] in places for end in range(len(path)))]
        return {
            self._redactor.pointer(join_pointer(path)): self._redactor.replace(self._base.get(path), places[path])
            for path in sorted(outermost)
        }
