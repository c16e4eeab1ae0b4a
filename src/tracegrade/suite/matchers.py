"""Values that stand for a set of acceptable values, in `expect`, in reference arguments and in what was said."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from .._util.patterns import PatternTimeout, search
from .._util.values import (
    ABSENT,
    MARKERS,
    MISSING,
    SET,
    TYPED,
    assign,
    brief,
    is_number,
    is_typed,
    normalise_numbers,
    plain,
    same,
    shorten,
    to_record,
    to_typed,
)
from ..environments.nodes import freeze, thaw, with_text_keys
from ..errors import InputError

PLAIN = frozenset({str, int, bool, type(None)})  # asked first, since `isinstance` is slow on an abstract class


class Matcher(ABC):
    """An expected value that accepts more than one actual value."""

    @abstractmethod
    def accepts(self, value: Any) -> bool:
        """The value is MISSING where the path or argument does not exist."""

    @abstractmethod
    def spec(self) -> dict[str, Any]:
        """The matcher as it is written in a task file."""

    def example(self) -> Any:
        """The value to use when a reference call is run."""
        raise InputError(f"{self.spec()} gives no value with which to run the reference call")


def matches(expected: Any, value: Any) -> bool:
    """Whether a value is as expected. Matchers may stand at any depth."""
    if type(expected) in PLAIN:
        return same(expected, value)
    if isinstance(expected, Matcher):
        return expected.accepts(value)
    if is_typed(expected) or is_typed(value):
        return same(expected, value)
    if isinstance(expected, dict):
        return isinstance(value, dict) and value.keys() - expected.keys() <= MARKERS and has_fields(expected, value)
    if isinstance(expected, list):
        return isinstance(value, list) and len(value) == len(expected) and all(map(matches, expected, value))
    return same(expected, value)


def has_fields(fields: Mapping[str, Any], row: Mapping[str, Any]) -> bool:
    return all(matches(expected, row.get(key, MISSING)) for key, expected in fields.items() if key not in MARKERS)


def matches_in_any_order(expected: Any, value: Any) -> bool:
    if not (isinstance(expected, list) and isinstance(value, list) and len(expected) == len(value)):
        return False
    options = [[index for index, item in enumerate(value) if matches(wanted, item)] for wanted in expected]
    return len(assign(range(len(expected)), options.__getitem__)) == len(expected)


def checked(expected: Any) -> Any:
    """A private copy of an expected value, which may hold matchers and whatever a state can."""
    if type(expected) in PLAIN or isinstance(expected, (Matcher, *TYPED)):
        return expected
    if isinstance(expected, list | tuple):
        return [checked(item) for item in expected]
    if callable(expected):
        raise InputError(f"{getattr(expected, '__name__', expected)} is a function: call a matcher, or use check()")
    try:
        if isinstance(expected, Mapping):
            return {key: checked(item) for key, item in with_text_keys(expected, ()).items()}
        record = thaw(freeze(expected))
    except ValueError as error:
        raise InputError(f"{expected!r} cannot be compared with a state: {error}") from None
    return to_typed(record)


def spec_of(expected: Any) -> Any:
    """An expected value as JSON, as a task file writes it."""
    if type(expected) in PLAIN:
        return expected
    if _is_flat(expected):
        return dict(expected)
    if isinstance(expected, Matcher):
        return expected.spec()
    if isinstance(expected, dict):
        return {key: spec_of(item) for key, item in expected.items()}
    if isinstance(expected, list | tuple):
        return [spec_of(item) for item in expected]
    return to_record(expected) if isinstance(expected, TYPED) else normalise_numbers(expected)


def in_words(expected: Any, width: int = 80) -> str:
    """An expected value for a sentence."""
    if type(expected) in PLAIN:
        return brief(expected, width)
    if isinstance(expected, AnyOf):
        options = [in_words(option, width) for option in expected.options]
        return " or ".join(options if len(options) <= 4 else [*options[:3], f"{len(options) - 3} alternatives"])
    if isinstance(expected, Approx):
        return f"{brief(expected.value)} (within {expected.tolerance:g})"
    if isinstance(expected, Regex):
        like = "" if expected.sample is None else f" like {brief(expected.sample, width)}"
        return f"text{like} that matches /{shorten(expected.pattern.pattern, width)}/"
    if isinstance(expected, Unordered):
        return f"{in_words(expected.items, width)} in any order"
    if expected is MISSING or isinstance(expected, Absent):
        return "none"
    return brief(next(iter(expected.spec().values())) if isinstance(expected, Matcher) else spec_of(expected), width)


def _is_flat(expected: Any) -> bool:
    return type(expected) is dict and PLAIN.issuperset(map(type, expected.values()))


class _DecimalArgument(Decimal):
    """For a parameter that is a Decimal too. It is sent as text, since a JSON number would turn 24.70 into 24.7."""


def keep_decimals(arguments: Any, bound: Any) -> None:
    """Mark the Decimals in a reference call's arguments that reach the tool as Decimals, as `bound` shows."""
    for key, item in arguments.items() if isinstance(arguments, dict) else enumerate(arguments):
        if type(item) in (Decimal, dict, list):
            try:
                taken = bound[key] if isinstance(bound, dict | list | tuple) else getattr(bound, str(key))
            except (LookupError, AttributeError, TypeError):
                continue
            if type(item) is not Decimal:
                keep_decimals(item, taken)
            elif isinstance(taken, Decimal):
                arguments[key] = _DecimalArgument(item)


def example_of(expected: Any) -> Any:
    """A concrete value that is as expected, to run a reference call with."""
    if _is_flat(expected):
        return dict(expected)
    if isinstance(expected, Matcher):
        return example_of(expected.example())
    if is_typed(expected) or isinstance(expected, TYPED):
        return str(expected) if type(expected) is _DecimalArgument else plain(expected)
    if isinstance(expected, dict):
        examples = ((key, example_of(item)) for key, item in expected.items() if key not in MARKERS)
        return {key: value for key, value in examples if value is not MISSING}
    return [example_of(item) for item in expected] if isinstance(expected, list) else expected


@dataclass(frozen=True)
class AnyOf(Matcher):
    options: list[Any]

    def accepts(self, value: Any) -> bool:
        return any(matches(option, value) for option in self.options)

    def spec(self) -> dict[str, Any]:
        return {"$any_of": spec_of(self.options)}

    def example(self) -> Any:
        return self.options[0]


@dataclass(frozen=True)
class Approx(Matcher):
    value: float
    tolerance: float

    def accepts(self, value: Any) -> bool:
        if isinstance(value := to_typed(value), Decimal) and value.is_finite():
            value = float(value)
        if not is_number(value) or abs(value) > 1e308:
            return False
        low, high = self.value - self.tolerance, self.value + self.tolerance
        return bool(low <= value <= high) or same(value, low) or same(value, high)

    def spec(self) -> dict[str, Any]:
        return {"$approx": spec_of(self.value), "tolerance": spec_of(self.tolerance)}

    def example(self) -> Any:
        return self.value


@dataclass(frozen=True)
class Regex(Matcher):
    pattern: re.Pattern[str]
    sample: str | None

    def accepts(self, value: Any) -> bool:
        value = plain(value) if is_typed(value) else value
        return isinstance(value, str) and search(self.pattern, value)

    def spec(self) -> dict[str, Any]:
        return {"$regex": self.pattern.pattern} | ({} if self.sample is None else {"example": self.sample})

    def example(self) -> Any:
        if self.sample is None:
            raise InputError(f"regex({self.pattern.pattern!r}) in a reference call needs example=, a value to run with")
        return self.sample


@dataclass(frozen=True)
class Unordered(Matcher):
    items: list[Any]

    def accepts(self, value: Any) -> bool:
        return matches_in_any_order(self.items, value.get(SET) if is_typed(value) else value)

    def spec(self) -> dict[str, Any]:
        return {"$unordered": spec_of(self.items)}

    def example(self) -> Any:
        return self.items


@dataclass(frozen=True)
class Absent(Matcher):
    def accepts(self, value: Any) -> bool:
        return value is MISSING

    def spec(self) -> dict[str, Any]:
        return dict(ABSENT)

    def example(self) -> Any:
        return MISSING


@dataclass(frozen=True)
class Added(Matcher):
    """Accepts one new row. The outcome grader finds the new rows and counts them."""

    fields: Any
    count: int

    def accepts(self, value: Any) -> bool:
        if isinstance(self.fields, dict):
            return isinstance(value, dict) and has_fields(self.fields, value)
        return matches(self.fields, value)

    def spec(self) -> dict[str, Any]:
        return {"$added": spec_of(self.fields), "count": self.count}


@dataclass(frozen=True)
class Returned(Matcher):
    """In a reference call, a value that an earlier one returned. It is filled in when the reference is run."""

    call: int
    pointer: str | None

    def accepts(self, value: Any) -> bool:
        return value is not MISSING  # only asked where the reference may not be run

    def spec(self) -> dict[str, Any]:
        return {"$returned": self.call} | ({} if self.pointer is None else {"at": self.pointer})

    def example(self) -> Any:
        return f"(returned by call {self.call})"


def is_returned_in(expected: Any) -> bool:
    if isinstance(expected, dict | list):
        return any(map(is_returned_in, expected.values() if isinstance(expected, dict) else expected))
    return type(expected) is Returned


def returned(call: int, at: str | None = None) -> Matcher:
    """As an argument of a reference call: the id that an earlier call of the reference, counted from 1, returned.

    `at` is a JSON Pointer into that reply. Without it, the reply must be the id, or hold one word that can be it.
    """
    if type(call) is not int or call < 1 or not (at is None or (isinstance(at, str) and at.startswith("/"))):
        raise InputError(
            f"returned() needs the number of a call, from 1, and perhaps a pointer, not {call!r} and {at!r}"
        )
    return Returned(call, at)


def any_of(*options: Any) -> Matcher:
    """Any one of these values or matchers. A reference call runs with the first."""
    if not options:
        raise InputError("any_of() needs at least one option")
    return AnyOf(checked(options))


def approx(value: float | Decimal, tolerance: float | Decimal = 0.005) -> Matcher:
    """A number within `tolerance` of `value`, ends included. The default is half a cent."""
    value, tolerance = (float(each) if isinstance(each, Decimal) else each for each in (value, tolerance))
    if not (is_number(checked(value)) and is_number(checked(tolerance)) and tolerance >= 0):
        raise InputError(f"approx() needs a number and a tolerance of 0 or more, not {value!r} and {tolerance!r}")
    return Approx(value, tolerance)


def regex(pattern: str, *, example: str | None = None) -> Matcher:
    """Text in which the pattern is found. In a reference call, `example` is the value to run with."""
    if not isinstance(pattern, str) or not pattern:
        raise InputError(f"regex() needs a pattern as text, not {pattern!r}")
    try:
        matcher = Regex(re.compile(pattern), example)
        fits_example = example is None or matcher.accepts(example)
    except (re.error, OverflowError, RecursionError, PatternTimeout) as error:
        raise InputError(f"regex({pattern!r}) is not a valid pattern: {error}") from None
    if not fits_example:
        raise InputError(f"regex({pattern!r}) does not match its own example {example!r}")
    return matcher


def unordered(items: Iterable[Any]) -> Matcher:
    """A list of exactly these items in any order. Repeats count."""
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise InputError(f"unordered() needs a list, not {items!r}")
    return Unordered(checked(sorted(items, key=repr) if isinstance(items, set | frozenset) else list(items)))


def absent() -> Matcher:
    """The path, field or argument does not exist. A null value does exist."""
    return Absent()


def added(fields: Any, count: int = 1) -> Matcher:
    """Exactly `count` new rows with these fields in a dict or list, whatever their ids and other fields."""
    if not isinstance(count, int) or isinstance(count, bool) or count < 0:
        raise InputError(f"added() needs a count of 0 or more, not {count!r}")
    return Added(checked(fields), count)
