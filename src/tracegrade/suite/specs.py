"""Builds tasks, calls, rules and matchers from a task file's data, once the schema has accepted it.

It is the reverse of their `spec()` methods.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from .._util.values import brief
from ..errors import InputError
from . import matchers
from .calls import ReferenceCall
from .checks import Check, check, pointers
from .located import LocatedDict, as_text, at_line, plain
from .rules import Rule, at_most, never_call, require_before
from .schema import MATCHER_KEY, OUTCOME_KEYS, SUITE_SETTINGS, TASK_KEYS
from .suite import suggestion
from .task import Outcome, SimulatedUser, Task

_is_matcher_key = re.compile(MATCHER_KEY).match
_MATCHERS: dict[str, Callable[..., matchers.Matcher]] = {
    "$any_of": lambda options: matchers.any_of(*options),
    "$approx": matchers.approx,
    "$unordered": matchers.unordered,
    "$absent": lambda _: matchers.absent(),
    "$returned": matchers.returned,
    "$added": matchers.added,
}


def task_from(record: LocatedDict, namespace: Mapping[str, Any]) -> Task:
    """The names under `checks` are looked up in `namespace`."""
    readers = _READERS | {"checks": lambda value: [_check(name, namespace) for name in _texts(value)]}
    with at_line(record.line):
        with at_line(record.line, f"task {as_text(record['id'])!r}: "):
            arguments = _read(record, TASK_KEYS, readers)
        if record.get("candidates"):
            arguments.setdefault("needs", "a choice among its candidates")
        return Task(**arguments)


def settings_from(record: LocatedDict) -> dict[str, Any]:
    """The top-level keys that are arguments of `Suite`."""
    return _read(record, SUITE_SETTINGS, _READERS)


def _read(record: LocatedDict, keys: Mapping[str, Any], readers: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
    """A null counts as left out, and a key without a reader holds text."""
    values = {}
    for key in keys:
        if record.get(key) is not None:
            with at_line(record.line_of(key), f"{key}: "):
                values[key] = readers.get(key, as_text)(record[key])
    return values


def _expected(value: Any) -> Any:
    """A value in which matchers may stand at any depth."""
    if isinstance(value, list):
        return [_expected(item) for item in value]
    if not isinstance(value, LocatedDict):
        return plain(value)
    if name := next(filter(_is_matcher_key, value), None):
        with at_line(value.line_of(name)):
            return _matcher(name, value)
    return {plain(key[key.startswith("$$") :]): _expected(item) for key, item in value.items()}


def _matcher(name: str, record: LocatedDict) -> matchers.Matcher:
    if name != "$regex":
        options = {key: plain(value) for key, value in record.items() if key != name}
        return _MATCHERS[name](_expected(record[name]), **options)
    try:
        return matchers.regex(as_text(record[name]), example=as_text(record.get("example")))
    except ValueError as error:  # `re` has no error of its own for this
        raise InputError(f"{brief(record[name], 40)} is not a valid pattern: {error}") from None


def _call(value: str | LocatedDict) -> ReferenceCall:
    if isinstance(value, str):
        return ReferenceCall(value)
    with at_line(value.line):
        if not isinstance(value.get("tool"), str):
            [(tool, arguments)] = value.items()
            return ReferenceCall(tool, _expected(arguments) or {})
        arguments = _expected(value.get("arguments")) or {}
        compare = None if value.get("compare") is None else tuple(_texts(value["compare"]))
        if unknown := [name for name in compare or () if name not in arguments]:
            raise InputError(f"compare names {unknown[0]!r}, which the call lacks{suggestion(unknown[0], arguments)}")
        return ReferenceCall(value["tool"], arguments, value.get("error", False), compare, value.get("actor", "agent"))


def _rule(record: LocatedDict) -> Rule:
    gating = record.get("gating", False)
    with at_line(record.line):
        if "never_call" in record:
            return never_call(_call(record["never_call"]), gating=gating)
        if "at_most" in record:
            return at_most(_call(record["at_most"]), record["times"], gating=gating)
        first, then = map(_call, record["require_before"])
        return require_before(first, then, same=_texts(record.get("same", [])), gating=gating)


def _user(value: Any) -> SimulatedUser:
    if isinstance(value, LocatedDict):
        return SimulatedUser(as_text(value["instructions"]), as_text(value.get("guidelines")))
    return SimulatedUser(as_text(value))


def _check(name: str, namespace: Mapping[str, Any]) -> Check:
    found = {each.name: each for each in namespace.values() if isinstance(each, Check)}
    found |= {key: each for key, each in namespace.items() if isinstance(each, Check)}
    if name in found:
        return found[name]
    if callable(namespace.get(name)):
        return check(namespace[name], name=name)
    raise InputError(f"{namespace.get('__file__', 'the Python code')} defines no {name!r}{suggestion(name, found)}")


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _texts(value: Any) -> list[str]:
    return [as_text(item) for item in _items(value)]


def _pointers(value: Any) -> list[str]:
    pointers(texts := _texts(value))
    return texts


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("replies", "rubric", "faults", "answer_key", "benchmark_urls"), _texts),
    **dict.fromkeys(("expect", "says", "never_says"), _expected),
    **dict.fromkeys(("ignore", "unordered"), _pointers),
    **dict.fromkeys(("context", "state"), plain),
    "user": _user,
    "rejected": lambda value: [Outcome(**_read(each, OUTCOME_KEYS, _READERS)) for each in _items(value)],
    "reference": lambda value: [_call(each) for each in _items(value)],
    "rules": lambda value: [_rule(each) for each in _items(value)],
    "tags": lambda value: [tag.strip() for tag in _texts(value)],
}
