"""Checks written in Python, and finding values in the text of a trace."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from .._util.threads import is_async
from .._util.values import Tokens, join_pointer, split_pointer
from ..environments.tools import code_digest
from ..errors import InputError

_NUMBER = r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d{1,300}(?:\.\d+)?|\.\d+"
_NUMBER_IN_TEXT = re.compile(rf"(?<![\w.])([-\u2212][$€£¥]?)?(?<!\d,(?=\d{{3}}\b))({_NUMBER})")
_FIRST_UNSPACED = "\u0e00"  # from Thai on, scripts are taken to put no spaces between words


@dataclass(frozen=True)
class Check:
    name: str
    function: Callable[..., Any]
    covers: tuple[Tokens, ...]
    extras: tuple[str, ...]  # which of `before` and `trace` the function asks for
    # For the checks that environments make, such as a query or a test command:
    identity: Any = None  # JSON that stands for the check in its task's digest. The function then takes two States
    timeout: float = 0  # seconds that it may take beyond the usual limit
    decides: bool = False  # it stands in for `expect`, so the state need not be the very one that the reference leaves

    def spec(self) -> dict[str, Any]:
        code = code_digest(self.function) if self.identity is None else self.identity
        return {"check": self.name, "covers": list(map(join_pointer, self.covers)), "code": code}


@dataclass(frozen=True)
class Scored:
    """What a published suite's check may return in place of True or False."""

    passed: bool
    message: str
    scores: Mapping[str, float | None] = field(default_factory=dict)  # its own figures, to average; None is unknown
    unchecked: Sequence[str] = ()  # what only a judge can settle; `passed` supposes that it is met


@overload
def check(function: Callable[..., Any], /, *, covers: Iterable[str] = (), name: str | None = None) -> Check: ...
@overload
def check(*, covers: Iterable[str] = (), name: str | None = None) -> Callable[[Callable[..., Any]], Check]: ...
def check(function: Any = None, /, *, covers: Iterable[str] = (), name: str | None = None) -> Any:
    """A Python check on the final state, as a call or a decorator.

    The function takes the state, and `before` (the start state) and `trace` if it names them. It returns True or
    False; a failed `assert` is False with that message. `covers` lists the paths whose changes it vouches for.
    """
    if function is None:
        return lambda function: check(function, covers=covers, name=name)
    if not callable(function) or is_async(function):
        raise InputError(f"a check must be a plain function of the state, not {function!r}")
    name = name or getattr(function, "__name__", "check")
    signature = inspect.signature(function)
    extras = tuple(extra for extra in list(signature.parameters)[1:] if extra in ("before", "trace"))
    try:
        signature.bind(None, **dict.fromkeys(extras))
    except TypeError:
        raise InputError(f"check {name} must take the state, and optionally `before` and `trace`") from None
    return Check(name, function, pointers(covers), extras)


def pointers(texts: Iterable[str]) -> tuple[Tokens, ...]:
    try:
        return tuple(map(split_pointer, [texts] if isinstance(texts, str) else texts))
    except ValueError as error:
        raise InputError(str(error)) from None


def has_phrase(text: str, phrase: str) -> bool:
    """As whole words: "a1" is not in "a12", nor "no" in "now". Scripts that use no spaces have no such edges."""
    start = text.find(phrase)
    while start >= 0:
        end = start + len(phrase)
        runs_in = start > 0 and _in_word(text[start - 1]) and _in_word(phrase[0])
        if not (runs_in or (_in_word(text[end : end + 1]) and _in_word(phrase[-1]))):
            return True
        start = text.find(phrase, start + 1)
    return False


def _in_word(character: str) -> bool:
    return character.isalnum() and character < _FIRST_UNSPACED


def numbers_in(text: str) -> list[float]:
    """A dash may be a minus or punctuation, so "-5" gives both 5 and -5."""
    numbers = []
    for dash, digits in _NUMBER_IN_TEXT.findall(text):
        number = float(digits.replace(",", ""))
        numbers += [number, -number] if dash else [number]
    return numbers
