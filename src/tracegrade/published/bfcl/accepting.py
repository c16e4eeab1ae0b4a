"""Whether one call's arguments are among the accepted ones, by BFCL's rules for Python, quirks included."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..._util.values import MISSING, brief, shorten
from ...suite.matchers import Matcher
from .functions import Function

_TYPES: dict[str, type] = {"integer": int, "float": float, "boolean": bool, "array": list, "tuple": list, "dict": dict}
_LOOSE = str.maketrans("'", '"', " ,./-_*^")
_OPTIONAL = ""  # among the accepted values: it may be left out


@dataclass(frozen=True)
class Accepted(Matcher):
    """What one parameter may be."""

    options: list[Any]
    schema: Mapping[str, Any] | None  # None where the answer names a parameter that the function lacks
    is_required: bool

    def accepts(self, value: Any) -> bool:
        return self.fault(value) is None

    def spec(self) -> dict[str, Any]:
        return {"$accepted": self.options}

    def example(self) -> Any:
        values = [_instance(option) for option in self.options if option != _OPTIONAL]
        candidates: list[Any] = [*values, MISSING, *self.options, []]
        return next(filter(self.accepts, candidates), candidates[0])

    def fault(self, value: Any) -> str | None:
        """To follow the parameter's name."""
        if value is MISSING:
            return None if _OPTIONAL in self.options and not self.is_required else "is missing"
        if self.schema is None:
            return "is no parameter of the function"
        declared = str(self.schema.get("type"))
        wanted, inner = _TYPES.get(declared, str), self._item_type()
        if declared == "tuple" and type(value) is tuple:
            value = list(value)
        elif declared == "float" and type(value) is int and abs(value) < 1e308:
            value = float(value)
        answered = _first_type(self.options)
        if type(value) not in (wanted, answered):
            return f"is {_shown(value)}, of type {type(value).__name__} and not {declared}"
        if type(value) is list and inner and not self._items_fit(value, inner):
            return f"is {_shown(value)}, whose items are not all of type {inner.__name__}"
        # An answer of another type than the declared one stands for a variable, and is compared exactly.
        if answered not in (None, wanted):
            is_accepted = value in self.options
        else:
            is_accepted = any(_equals(value, option, inner) for option in self.options)
        if is_accepted:
            return None
        shown = [brief(option, 100) for option in self.options if option != _OPTIONAL][:4]
        return f"is {_shown(value)}, and must be {' or '.join(shown + ['left out'] * self.accepts(MISSING))}"

    def _item_type(self) -> type | None:
        if not self.schema or self.schema.get("type") not in ("array", "tuple"):
            return None
        items = self.schema.get("items")
        return _TYPES.get(str(items.get("type")), str) if isinstance(items, dict) else None

    def _items_fit(self, items: list[Any], inner: type) -> bool:
        return any(
            not isinstance(option, list) or all(type(item) in (inner, _first_type(option)) for item in items)
            for option in self.options
        )


@dataclass(frozen=True)
class Wanted:
    """One expected call."""

    tool: str
    parameters: dict[str, Accepted]
    function: Function | None  # None where the answer names a function that is not on offer

    @classmethod
    def of(cls, tool: str, function: Function | None, answer: Mapping[str, list[Any]]) -> "Wanted":
        schemas, required = (function.parameters.properties, function.parameters.required) if function else ({}, [])
        accepted = {name: Accepted(options, schemas.get(name), name in required) for name, options in answer.items()}
        return cls(tool, accepted, function)

    def faults(self, arguments: Mapping[str, Any]) -> Iterator[str]:
        if self.function is None:
            yield "the answer names a function that is not on offer"
            return
        declared = self.function.parameters
        for name in dict.fromkeys([*arguments, *self.parameters, *declared.required]):
            if name in self.parameters:
                fault = self.parameters[name].fault(arguments.get(name, MISSING))
            elif name not in arguments:
                fault = "is missing"
            else:
                fault = "must be left out" if name in declared.properties else "is no parameter of the function"
            if fault:
                yield f"{shorten(str(name), 60)} {fault}"


def _shown(value: Any) -> str:
    try:
        return brief(value, 100)
    except (TypeError, ValueError):  # a prompted reply may hold what JSON cannot
        return "a value with no JSON form"


def _first_type(options: list[Any]) -> type | None:
    return next((type(option) for option in options if option != _OPTIONAL), None)


def _loose(value: Any) -> Any:
    return value.translate(_LOOSE).lower() if isinstance(value, str) else value


def _members(value: Any) -> list[Any] | None:
    """Upstream walks through whatever stands in a list's place, so that "" is the empty list."""
    return list(value) if isinstance(value, list | str | dict) else None


def _equals(value: Any, option: Any, inner: type | None) -> bool:
    if isinstance(value, dict):
        return _fits(value, option)
    if not isinstance(value, list):
        return bool(_loose(value) == _loose(option))
    members = _members(option)
    if members is None or len(members) != len(value):
        return False
    if inner is dict:
        return all(map(_fits, value, members))
    return list(map(_loose, value)) == list(map(_loose, members))


def _fits(value: Any, option: Any) -> bool:
    """In an accepted dict, each key has accepted values of its own."""
    if not (isinstance(value, dict) and isinstance(option, dict) and value.keys() <= option.keys()):
        return False
    return all(
        _loose(value[key]) in map(_loose, _members(accepted) or ())
        if key in value
        else isinstance(accepted, list | str | dict) and _OPTIONAL in accepted
        for key, accepted in option.items()
    )


def _instance(option: Any) -> Any:
    """A value that an accepted one admits."""
    if isinstance(option, list):
        return list(map(_instance, option))
    if not (isinstance(option, dict) and all(isinstance(each, list) for each in option.values())):
        return option
    given = {key: [each for each in accepted if each != _OPTIONAL] for key, accepted in option.items()}
    return {key: values[0] for key, values in given.items() if values}
