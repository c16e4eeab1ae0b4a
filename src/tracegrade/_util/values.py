"""JSON values: pointers, equality, digests and short renderings.

A value that JSON has no type for is recorded as a dict of one key, such as `{"$py:Decimal": "24.70"}`. Such a typed
value is a leaf: no pointer leads into it.
"""

import base64
import datetime
import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, Final
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from .secrets import scrub

Tokens = tuple[str, ...]

MAX_DEPTH: Final = 100
ROUNDING_NOISE: Final = 1e-12
NOISE_AT_ZERO: Final = 1e-9  # what is left of 0.3 - 0.1 - 0.2 is relative to nothing

TAG: Final = "$py:"
SET: Final = "$py:set"  # holds the members, sorted
ENUM: Final = "$py:enum"  # holds the name of the class, and the member's value
KEYS: Final = "$py:keys"  # beside a dict's entries: the type of its keys, where they are not text
CLASS: Final = "$py:class"  # beside the fields of a dataclass or a pydantic model
ORDER: Final = "$py:order"  # beside an OrderedDict's entries: its keys, once a tool has rearranged them
INFINITY: Final = "$py:float"  # holds "inf" or "-inf"
MARKERS: Final = frozenset({KEYS, CLASS, ORDER})
ABSENT: Final = {"$absent": True}  # MISSING, as task files and stored checks write it

_LONGEST_SECRET = 4000
_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class _Missing:
    def __repr__(self) -> str:
        return "(absent)"


MISSING: Final[Any] = _Missing()


def _write_datetime(value: datetime.datetime) -> str:
    zone = getattr(value.tzinfo, "key", None)
    return datetime.datetime.isoformat(value) + (f"[{zone}]" if zone else "")


def _read_datetime(text: str) -> datetime.datetime:
    stamp, _, zone = text.partition("[")
    value = datetime.datetime.fromisoformat(stamp)
    return value.astimezone(ZoneInfo(zone[:-1])) if zone else value


def _write_timedelta(value: datetime.timedelta) -> Any:
    return msgspec.to_builtins(datetime.timedelta(value.days, value.seconds, value.microseconds))


# How each type is written as text, and read back. A datetime is also a date, so it comes first.
_AS_TEXT: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    Decimal: (str, Decimal),
    datetime.datetime: (_write_datetime, _read_datetime),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: (datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.timedelta: (_write_timedelta, lambda text: msgspec.convert(text, datetime.timedelta)),
    UUID: (str, UUID),
    Path: (str, Path),
    bytes: (lambda value: base64.b64encode(value).decode(), lambda text: base64.b64decode(text, validate=True)),
}
TYPED: Final = tuple(_AS_TEXT)
_READERS = {TAG + kind.__name__: read for kind, (_, read) in _AS_TEXT.items()} | {INFINITY: float}
_TAGS = frozenset({*_READERS, SET, ENUM})


def is_typed(node: Any) -> bool:
    """Whether this is the record of a typed value. A tag with content that does not fit it is someone's own data."""
    if type(node) is not dict or len(node) != 1 or _TAGS.isdisjoint(node):
        return False
    [(tag, content)] = node.items()
    if tag in (SET, ENUM):
        return isinstance(content, list) and (tag == SET or (len(content) == 2 and isinstance(content[0], str)))
    if not isinstance(content, str) or (tag == INFINITY and content not in ("inf", "-inf")):
        return False
    try:
        _READERS[tag](content)
    except (ValueError, ArithmeticError, LookupError, OSError):  # the last two for a time zone
        return False
    return True


def to_record(value: Any) -> Any:
    """The record of a value of one of the `TYPED` types. Any other value is returned as it is."""
    for kind, (write, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return {TAG + kind.__name__: write(value)}
    return value


def to_typed(node: Any) -> Any:
    """The reverse of `to_record`. An enum's member gives its value."""
    if isinstance(node, Enum):
        return node.value
    if not is_typed(node):
        return node
    [(tag, content)] = node.items()
    if tag == ENUM:
        return to_typed(content[1])
    return node if tag == SET else _READERS[tag](content)


def plain(value: Any) -> Any:
    """As an agent would write it in JSON: a Decimal as a number where that loses nothing, a date as text, and so on."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, list):
        return list(map(plain, value))
    value = to_typed(value)
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    if isinstance(value, dict):
        if is_typed(value):
            return plain(value[SET])
        return {key: plain(item) for key, item in value.items() if key not in MARKERS}
    if isinstance(value, Decimal) and value.is_finite() and Decimal(repr(float(value))) == value:
        return normalise_numbers(float(value))
    if isinstance(value, datetime.datetime):
        return value.isoformat()
    return next(iter(to_record(value).values())) if isinstance(value, TYPED) else value


def untag_enums(value: Any) -> Any:
    """With each enum's member as its value, so that a digest does not depend on the name of a class."""
    if type(value) is dict:
        if ENUM in value and is_typed(value):
            return value[ENUM][1]
        return {key: untag_enums(item) for key, item in value.items()}
    return list(map(untag_enums, value)) if type(value) is list else value


def split_pointer(pointer: str) -> Tokens:
    if not isinstance(pointer, str) or pointer[:1] != "/":
        if pointer == "":
            return ()
        raise ValueError(f"{pointer!r} is not a JSON Pointer: it must start with '/', as in '/orders/A1/total'")
    tokens = pointer[1:].split("/")
    if "~" in pointer:
        tokens = [token.replace("~1", "/").replace("~0", "~") for token in tokens]
    return tuple(tokens)


def join_pointer(tokens: Iterable[str]) -> str:
    pointer = ""
    for token in tokens:
        pointer += "/" + (token.replace("~", "~0").replace("/", "~1") if "~" in token or "/" in token else token)
    return pointer


def overlap(pattern: Tokens, path: Tokens) -> bool:
    """Whether one lies inside the other. `*` in the pattern stands for any one key or index."""
    for wanted, token in zip(pattern, path):  # noqa: B905, SIM110 - a plain loop takes a third of the time
        if wanted != token and wanted != "*":
            return False
    return True


def covers(pattern: Tokens, path: Tokens) -> bool:
    """Whether the path is at or below the pattern."""
    return len(pattern) <= len(path) and overlap(pattern, path)


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def same(first: Any, second: Any) -> bool:
    """JSON equality: 33 equals 33.0, true is not 1, "33" is not 33, and binary rounding noise is no difference.

    A typed value, or its record, also equals what stands for it in JSON: a date its ISO text, a Decimal its number.
    """
    kind = type(first)
    if kind is type(second) and (kind is str or kind is int):
        return bool(first == second)
    if kind is dict or type(second) is dict:
        first, second = to_typed(first), to_typed(second)
        if is_typed(first) or is_typed(second):
            return _same_set(first, second) if is_typed(first) else _same_set(second, first)
    if isinstance(first, TYPED):
        return _same_typed(first, second)
    if isinstance(second, TYPED):
        return _same_typed(second, first)
    if isinstance(first, dict):
        return (
            isinstance(second, dict)
            and (first.keys() == second.keys() or first.keys() ^ second.keys() <= MARKERS)
            and all(key in MARKERS or same(value, second[key]) for key, value in first.items())
        )
    if isinstance(first, list):
        return isinstance(second, list) and len(first) == len(second) and all(map(same, first, second))
    if first == second:
        return isinstance(first, bool) == isinstance(second, bool)
    if not (is_number(first) and is_number(second)) or not (first % 1 or second % 1):
        return False
    if not (first and second):
        return bool(abs(first or second) < NOISE_AT_ZERO)
    return abs(first) < 2**53 > abs(second) and math.isclose(first, second, rel_tol=ROUNDING_NOISE)


def _same_typed(typed: Any, other: Any) -> bool:
    try:
        if isinstance(other, str):
            other = _READERS[next(iter(to_record(typed)))](other)
        elif isinstance(typed, Decimal) and isinstance(other, float):
            return same(float(typed), other)
        return not isinstance(other, bool) and (bool(typed == other) or to_record(typed) == to_record(other))
    except (ValueError, ArithmeticError, LookupError):
        return False


def _same_set(record: dict[str, Any], other: Any) -> bool:
    members = other[SET] if is_typed(other) else other
    if not isinstance(members, list):
        return False
    one, another = (
        sorted(_readable(normalise_numbers(plain(each))) for each in side) for side in (record[SET], members)
    )
    return one == another


def first_difference(first: Any, second: Any, path: Tokens = ()) -> tuple[Tokens, Any, Any]:
    """The innermost place at which two unequal values first part, and what each holds there."""
    pairs: list[tuple[str, Any, Any]] = []
    if isinstance(first, dict) and isinstance(second, dict) and not (is_typed(first) or is_typed(second)):
        pairs = [(key, first.get(key, MISSING), second.get(key, MISSING)) for key in {**first, **second}]
    elif isinstance(first, list) and isinstance(second, list) and any(isinstance(item, dict) for item in first):
        pairs = [(str(at), *pair) for at, pair in enumerate(itertools.zip_longest(first, second, fillvalue=MISSING))]
    for token, one, other in pairs:
        if not same(one, other):
            return first_difference(one, other, (*path, token))
    return path, first, second


def normalise_numbers(value: Any, depth: int = 0) -> Any:
    """A copy in which 33.0 is 33, so that a tool cannot tell the two spellings apart."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"{value} is not a JSON number")
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        if depth < MAX_DEPTH and _AS_THEY_ARE.issuperset(map(type, value.values())):
            return dict(value.items())
        return {key: normalise_numbers(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [normalise_numbers(item, depth + 1) for item in value]
    return value


def scalars(value: Any) -> Iterator[Any]:
    """Every text and number inside a value."""
    if is_typed(value) or isinstance(value, TYPED):
        yield from scalars(plain(value))
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) is str or type(item) is int:
                yield item
            else:
                yield from scalars(item)
    elif isinstance(value, str) or is_number(value):
        yield value


def digest(value: Any) -> str:
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:16]


def brief(value: Any, width: int = 80) -> str:
    """A value as one short line of JSON."""
    if type(value) is int and len(text := str(value)) <= width:
        return text
    if value is MISSING:
        return repr(value)
    text = _readable(value)
    return shorten(_without_tags(value) if TAG in text else text, width)


_readable = json.JSONEncoder(
    ensure_ascii=False, default=lambda value: to_record(value) if isinstance(value, TYPED) else repr(value)
).encode


def _without_tags(value: Any) -> str:
    """Like JSON, with typed values unquoted: {"due": 2026-01-05, "total": 24.70}."""
    value = to_typed(value)
    if isinstance(value, TYPED):
        return str(value)
    if is_typed(value):
        return "{" + ", ".join(map(_without_tags, value[SET])) + "}"
    if isinstance(value, dict):
        entries = (f"{_readable(key)}: {_without_tags(item)}" for key, item in value.items() if key not in MARKERS)
        return "{" + ", ".join(entries) + "}"
    return "[" + ", ".join(map(_without_tags, value)) + "]" if isinstance(value, list) else _readable(value)


def shorten(text: str, width: int = 80) -> str:
    if len(text) > width or not text.isprintable():  # first, since part of a secret cannot be told from other text
        text = scrub(text[: width * 4 + _LONGEST_SECRET])
    text = " ".join(text[: width * 4].split())
    return text if len(text) <= width else text[: width - 1] + "…"


def assign(left: Sequence[int], options: Callable[[int], Iterable[int]]) -> dict[int, int]:
    """A largest one-to-one assignment of `left` items to their options, by augmenting paths (Kuhn's algorithm).

    An item that has been assigned stays assigned, so earlier items win where not all can be.
    """
    holder: dict[int, int] = {}

    def place(item: int, tried: set[int]) -> bool:
        wanted = [option for option in options(item) if option not in tried]
        tried.update(wanted)
        for option in sorted(wanted, key=holder.__contains__):
            if option not in holder or place(holder[option], tried):
                holder[option] = item
                return True
        return False

    for item in left:
        place(item, set())
    return {item: option for option, item in holder.items()}
