"""Parsing and writing JSON that came from outside: bounded in depth, and tolerant of broken Unicode."""

import json
from typing import Any

import msgspec

from .values import MAX_DEPTH

_MAX_BODY_DEPTH = 400  # room for a protocol's wrapping around a value, and well within Python's limit on recursion


def repair_surrogates(text: str) -> str:
    """Replace each half of a surrogate pair, which models sometimes write and UTF-8 cannot hold, with "?"."""
    return text.encode(errors="replace").decode()


def encode(value: Any) -> bytes:
    """A value or record as JSON in UTF-8."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return _repaired(msgspec.to_builtins(value, enc_hook=msgspec.json.decode)).encode()  # the hook is for `Raw`


def parse_json(text: str | bytes, *, max_depth: int = MAX_DEPTH, strict: bool = False) -> Any:
    """Parse JSON. Unless `strict`, NaN and Infinity are read, and surrogates are repaired.

    Raises:
        ValueError: the JSON is broken, or nested more than `max_depth` levels deep.
    """
    try:
        try:
            value = msgspec.json.decode(text)
        except (msgspec.DecodeError, ValueError) as error:
            if strict:
                raise ValueError(str(error)) from None
            value = json.loads(_repaired(json.loads(text)))  # slower, but it accepts more and its errors name a line
        if len(text) <= 2 * max_depth or not _is_deeper(value, text, max_depth):
            return value
    except RecursionError:
        pass
    raise ValueError(f"nested more than {max_depth} levels deep")


def decode(body: bytes) -> Any:
    """The value in an HTTP body or a message, or None if it is not JSON or is nested too deeply."""
    try:
        # A reply that ends inside a character is still the model's reply, and not an outage.
        return parse_json(body.decode(errors="replace").removeprefix("\ufeff"), max_depth=_MAX_BODY_DEPTH)
    except ValueError:
        return None


def _repaired(value: Any) -> str:
    return repair_surrogates(json.dumps(value, ensure_ascii=False))


def _is_deeper(value: Any, text: str | bytes, max_depth: int) -> bool:
    brackets = text.count("{") + text.count("[") if isinstance(text, str) else text.count(b"{") + text.count(b"[")
    if brackets <= max_depth:
        return False
    level = [value]
    for _ in range(max_depth + 1):
        nested = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        if not (level := [item for items in nested for item in items]):
            return False
    return True
