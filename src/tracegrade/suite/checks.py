"""Checks written in Python, and finding values in the text of a trace."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any, overload

from .._util.threads import is_async
from .._util.values import Tokens, join_pointer, split_pointer
from ..environments.tools import code_digest
from ..errors import InputError

_SCORE_NAME = re.compile(r"[\w-]+")  # it is written in flags and gate files
_LARGEST_SCORE = 1e100  # sums and squares of scores stay finite
_NUMBER = r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d{1,300}(?:\.\d+)?|\.\d+"
_NUMBER_IN_TEXT = re.compile(rf"(?<![\w.])([-\u2212][$€£¥]?)?(?<!\d,(?=\d{{3}}\b))({_NUMBER})")
_FIRST_UNSPACED = "\u0e00"  # from Thai on, scripts are taken to put no spaces between words


@dataclass(frozen=True)
class Check:
    """A function that decides whether an attempt passed. `check()` makes one from a user's function."""

    name: str
    function: Callable[..., Any]
    covers: tuple[Tokens, ...]
    extras: tuple[str, ...]  # which of `before` and `trace` the function asks for
    # For the checks that environments make, such as a query or a test command:
    identity: Any = None  # JSON that stands for the check in its task's digest. The function then takes two States
    timeout: float = 0  # seconds that it may take beyond the usual limit
    decides: bool = False  # it stands in for `expect`, so the state need not be the one that the reference leaves
    min_scores: Mapping[str, float] = field(default_factory=dict, hash=False)  # each score's name and its pass mark

    def spec(self) -> dict[str, Any]:
        code = code_digest(self.function) if self.identity is None else self.identity
        spec = {"check": self.name, "covers": list(map(join_pointer, self.covers)), "code": code}
        return spec | {"min_score": dict(self.min_scores)} if self.min_scores else spec

    @property
    def only_measures(self) -> bool:
        """Whether every score that it could return passes."""
        return bool(self.min_scores) and not any(self.min_scores.values())

    def verdict(self, returned: Any, detail: str = "") -> "Scored":
        """What the function's return value means. Raises ValueError, saying what was wanted, if it means nothing."""
        if isinstance(returned, Scored):
            return returned
        if is_bool(returned):
            message = f"check {self.name} {'passed' if returned else 'failed'}{detail}"
            return Scored(bool(returned), message, dict.fromkeys(self.min_scores, float(returned)))
        if not self.min_scores:
            is_score = isinstance(returned, Real | Decimal | Mapping)
            raise ValueError("True or False" + ", or be declared with check(min_score=...) to return scores" * is_score)
        names = list(self.min_scores)
        given = returned if isinstance(returned, Mapping) else {names[0]: returned}
        if given.keys() != set(names) or not all(is_bool(each) or _is_share(each) for each in given.values()):
            named = f"a dict of scores from 0 to 1, for the names in min_score: {', '.join(names)}"
            raise ValueError("a score from 0 to 1" if len(names) == 1 and given is not returned else named)
        scores = {name: round(float(given[name]), 12) for name in names}
        missed = [
            f"{name} is {scores[name]:.12g}, below {least:.12g}"
            for name, least in self.min_scores.items()
            if scores[name] < least
        ]
        return Scored(not missed, f"check {self.name} {'failed: ' + '; '.join(missed) if missed else 'passed'}", scores)


@dataclass(frozen=True)
class Scored:
    """What a check returns to give its own verdict, message and scores.

    Args:
        scores: numbers on any scale, by name. They are reported, and decide nothing. None is unknown.
        unchecked: statements that only a judge can settle. `passed` supposes that they hold.
    """

    passed: bool
    message: str
    scores: Mapping[str, float | None] = field(default_factory=dict)
    unchecked: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (is_bool(self.passed) and isinstance(self.message, str)):
            raise TypeError(f"Scored takes True or False, then a message, not {self.passed!r} and {self.message!r}")
        for name, score in self.scores.items():
            if not (isinstance(name, str) and (score is None or abs(float(score)) <= _LARGEST_SCORE)):
                raise ValueError(f"a score needs a name and a finite number, not {name!r} and {score!r}")


MinScore = float | Mapping[str, float] | None


@overload
def check(
    function: Callable[..., Any], /, *, covers: Iterable[str] = (), name: str | None = None, min_score: MinScore = None
) -> Check: ...
@overload
def check(
    *, covers: Iterable[str] = (), name: str | None = None, min_score: MinScore = None
) -> Callable[[Callable[..., Any]], Check]: ...
def check(
    function: Any = None, /, *, covers: Iterable[str] = (), name: str | None = None, min_score: MinScore = None
) -> Any:
    """A Python check on the final state, as a call or a decorator.

    The function takes the state, and `before` (the start state) and `trace` if it names them. It returns True or
    False; a failed `assert` is False with that message.

    Args:
        covers: the paths whose changes the check accounts for.
        min_score: lets the function return a score from 0 to 1, which passes if it is at least this. The score is
            named after the check. For several scores, give a dict of names and minimums, and return a dict with the
            same names. A minimum of 0 only measures. False or a failed `assert` fails, and scores 0; True scores 1.
    """
    if function is None:
        return lambda function: check(function, covers=covers, name=name, min_score=min_score)
    if not callable(function) or is_async(function):
        raise InputError(f"a check must be a plain function of the state, not {function!r}")
    name = name or getattr(function, "__name__", "check")
    signature = inspect.signature(function)
    extras = tuple(extra for extra in list(signature.parameters)[1:] if extra in ("before", "trace"))
    try:
        signature.bind(None, **dict.fromkeys(extras))
    except TypeError:
        raise InputError(f"check {name} must take the state, and optionally `before` and `trace`") from None
    min_scores = {} if min_score is None else _min_scores(name, min_score)
    return Check(name, function, pointers(covers), extras, min_scores=min_scores)


def _min_scores(check_name: str, given: float | Mapping[str, float]) -> dict[str, float]:
    named = given if isinstance(given, Mapping) else {check_name: given}
    if not named or not all(map(_is_share, named.values())):
        raise InputError(f"check {check_name}: min_score is a number from 0 to 1, or a dict of them, not {given!r}")
    for name in named:
        if not (isinstance(name, str) and _SCORE_NAME.fullmatch(name)):
            raise InputError(f"a score is named with letters, digits, _ and -, not {name!r}; name the check or score")
    return {name: float(least) for name, least in named.items()}


def is_bool(value: Any) -> bool:
    return type(value).__name__ in ("bool", "bool_")  # NumPy's too


def _is_share(value: Any) -> bool:
    return isinstance(value, Real | Decimal) and not is_bool(value) and 0 <= round(float(value), 12) <= 1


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


def is_success(reward: float | None) -> bool | None:
    """Whether a reward is a pass, or None if there is none. Partial credit is not a pass."""
    if reward is None:
        return None
    if not math.isfinite(reward):
        raise InputError(f"its reward is {reward}; use a number, or null if it is unknown")
    return 1 - 1e-6 <= reward <= 1 + 1e-6
