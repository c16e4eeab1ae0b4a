"""Stand-ins for sensitive values: one for each value, of the same shape, and unlike any real one that was seen."""

import itertools
import re
from collections import Counter
from typing import Any, get_args

from .._util.secrets import scrub
from .._util.values import join_pointer, split_pointer
from .sensitive import Finder, Found, Kind, field_of, is_searched, passes_luhn, texts_in


class Replacer:
    """Let `finder` learn all the data before anything is replaced."""

    def __init__(self) -> None:
        self.finder = Finder()
        self._stand_ins: dict[tuple[Kind, str], str] = {}
        self._issued: set[str] = set()
        self._numbers: Counter[Kind] = Counter()

    def values_in(self, value: Any, field: str = "") -> set[str]:
        """The real ones, not stand-ins."""
        found = (each for text, name in texts_in(value, field) for each in self.finder.find(text, name))
        return {each.value for each in found} - self._issued

    def counts_in(self, value: Any) -> dict[str, int]:
        """How many different stand-ins of each kind it holds."""
        found = {each.value for text, name in texts_in(value) for each in self.finder.find(text, name)}
        text = "\n".join(text for text, _ in texts_in(value))
        found |= set(re.findall(r"redacted-key-\d+", text))
        found |= {digits[-7:] for digits in re.findall(r"\d{10,}", text)}
        kinds = Counter(kind for (kind, _), stand_in in self._stand_ins.items() if stand_in in found)
        return {kind: kinds[kind] for kind in get_args(Kind)}

    def replace(self, value: Any, field: str = "") -> Any:
        if isinstance(value, dict):
            return {
                self._key(key): self.replace(item, field_of(key.rpartition("/")[2], field))
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.replace(item, field) for item in value]
        return type(value)(self._text(str(value), field)) if is_searched(value, field) else value

    def pointer(self, pointer: str) -> str:
        return join_pointer(self._text(token, "") for token in split_pointer(pointer))

    def _key(self, key: str) -> str:
        return self.pointer(key) if key.startswith("/") else self._text(key, "")

    def _text(self, text: str, field: str) -> str:
        parts, done = [], 0
        for found in self.finder.find(text, field):
            if found.value not in self._issued:
                new = self._stand_in(found)
                is_number = found.kind in ("phone", "card")
                parts += [
                    text[done : found.start],
                    _in_layout(text[found.start : found.end], new) if is_number else new,
                ]
                done = found.end
        return scrub("".join([*parts, text[done:]]))

    def _stand_in(self, found: Found) -> str:
        if (found.kind, found.value) not in self._stand_ins:
            for number in itertools.count(self._numbers[found.kind] + 1):
                if (new := _made_up(found, number)) not in self.finder.seen and new != found.value:
                    break
            self._numbers[found.kind] = number
            self._stand_ins[found.kind, found.value] = new
            self._issued.add(new)
        return self._stand_ins[found.kind, found.value]


def _made_up(found: Found, number: int) -> str:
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
