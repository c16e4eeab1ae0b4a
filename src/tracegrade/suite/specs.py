"""Tasks, calls, rules and matchers from the data that a task file holds: the reverse of their `spec()` methods."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from .._util.values import brief
from ..errors import InputError
from . import matchers
from .calls import ReferenceCall
from .checks import Check, check, pointers
from .records import Misread, Record, as_text, at_line, plain
from .rules import Rule, at_most, never_call, require_before
from .suite import suggestion
from .task import SimulatedUser, Task

_MATCHER_OPTIONS = {
    "$any_of": (),
    "$approx": ("tolerance",),
    "$regex": ("example",),
    "$unordered": (),
    "$absent": (),
    "$returned": ("at",),
    "$added": ("count",),
}
_RULE_OPTIONS = {"never_call": ("gating",), "at_most": ("times", "gating"), "require_before": ("same", "gating")}
_CALL_KEYS = ("tool", "arguments", "error", "compare", "actor")
_RESERVED = re.compile(r"\$[A-Za-z]")


def expected_from(value: Any) -> Any:
    """A value in which matchers may stand at any depth."""
    if isinstance(value, list):
        return [expected_from(item) for item in value]
    if not isinstance(value, Record):
        return plain(value)
    # Every such key is kept for matchers, so that a misspelt one is never compared as data.
    if name := next(filter(_RESERVED.match, value), None):
        with at_line(value.line_of(name)):
            return _matcher(name, value)
    return {plain(key[key.startswith("$$") :]): expected_from(item) for key, item in value.items()}


def _matcher(name: str, record: Record) -> matchers.Matcher:
    if name not in _MATCHER_OPTIONS:
        raise InputError(
            f"unknown matcher {name!r} (as a plain key, write ${name}){suggestion(name, _MATCHER_OPTIONS)}"
        )
    _only(record, [name, *_MATCHER_OPTIONS[name]], name)
    if name == "$regex":
        try:
            return matchers.regex(as_text(record[name]), example=as_text(record.get("example")))
        except (OverflowError, RecursionError, ValueError) as error:  # `re` has no error of its own for these
            raise InputError(f"{brief(record[name], 40)} is not a valid pattern: {error}") from None
    value = expected_from(record[name])
    options = {key: plain(record[key]) for key in _MATCHER_OPTIONS[name] if key in record}
    if name == "$approx":
        return matchers.approx(value, **options)
    if name == "$added":
        return matchers.added(value, **options)
    if name == "$returned":
        return matchers.returned(value, **options)
    if name == "$absent":
        if value is not True:
            raise InputError("$absent takes only true")
        return matchers.absent()
    if not isinstance(value, list):
        raise InputError(f"{name} takes a list, not {brief(record[name])}")
    return matchers.any_of(*value) if name == "$any_of" else matchers.unordered(value)


def _only(record: Record, keys: Collection[str], holder: str) -> None:
    for key in record:
        if key not in keys:
            raise Misread(record.line_of(key), f"{holder} cannot have {key!r} beside it{suggestion(key, keys)}")


def call_from(value: Any) -> ReferenceCall:
    if isinstance(value, str):
        return ReferenceCall(value)
    if isinstance(value, Record) and len(value) == 1 and not isinstance(value.get("tool"), str):
        [(tool, arguments)] = value.items()
        with at_line(value.line):
            return ReferenceCall(tool, _arguments(tool, arguments))
    if not (isinstance(value, Record) and isinstance(value.get("tool"), str)):
        raise InputError(
            f"a call is written {{NAME: {{...}}}} or {{tool: NAME, arguments: {{...}}}}, not {brief(value)}"
        )
    with at_line(value.line):
        value.allow_only(_CALL_KEYS)
        arguments = _arguments(value["tool"], value.get("arguments"))
        compare = None if value.get("compare") is None else tuple(texts_from(value["compare"]))
        if unknown := [name for name in compare or () if name not in arguments]:
            raise InputError(f"compare names {unknown[0]!r}, which the call lacks{suggestion(unknown[0], arguments)}")
        if (actor := value.get("actor", "agent")) not in ("agent", "user"):
            raise InputError(f"actor is agent or user, not {brief(actor)}")
        return ReferenceCall(value["tool"], arguments, _flag(value, "error"), compare, actor)


def _arguments(tool: str, value: Any) -> dict[str, Any]:
    arguments = {} if value is None else expected_from(value)
    if not isinstance(arguments, dict):
        raise InputError(f"the arguments of {tool} must map names to values, not {brief(value)}")
    return arguments


def _flag(record: Record, key: str) -> bool:
    value = record.get(key, False)
    if not isinstance(value, bool):
        raise Misread(record.line_of(key), f"{key} is true or false, not {brief(value)}")
    return value


def rules_from(value: Any) -> list[Rule]:
    return [_rule(each) for each in _items(value)]


def _rule(value: Any) -> Rule:
    if not isinstance(value, Record) or not value:
        raise InputError(f"a rule is written as in {{never_call: NAME}}, not {brief(value)}")
    with at_line(value.line):
        name = next((key for key in value if key in _RULE_OPTIONS), None)
        if name is None:
            first = next(iter(value))
            raise InputError(f"unknown rule {first!r}{suggestion(first, _RULE_OPTIONS)}")
        value.allow_only([name, *_RULE_OPTIONS[name]])
        target, gating = value[name], _flag(value, "gating")
        if name == "never_call":
            return never_call(call_from(target), gating=gating)
        if name == "at_most":
            if "times" not in value:
                raise InputError("at_most needs times, as in {at_most: NAME, times: 1}")
            return at_most(call_from(target), plain(value["times"]), gating=gating)
        if not (isinstance(target, list) and len(target) == 2):
            raise InputError(f"require_before takes a list of two calls, not {brief(target)}")
        first_call, then = map(call_from, target)
        return require_before(first_call, then, same=texts_from(value.get("same", [])), gating=gating)


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def text_from(value: Any) -> str:
    text = as_text(value)
    if not isinstance(text, str):
        raise InputError(f"{brief(value)} is not text; put it in quotes")
    return text


def texts_from(value: Any) -> list[str]:
    return [text_from(item) for item in _items(value)]


def pointers_from(value: Any) -> list[str]:
    pointers(texts := texts_from(value))
    return texts


def _user(value: Any) -> SimulatedUser:
    if not isinstance(value, Record):
        return SimulatedUser(text_from(value))
    value.allow_only(("instructions", "guidelines"))
    if value.get("instructions") is None:
        raise InputError("it needs instructions")
    guidelines = value.get("guidelines")
    return SimulatedUser(text_from(value["instructions"]), None if guidelines is None else text_from(guidelines))


def _check(name: str, namespace: Mapping[str, Any]) -> Check:
    found = {each.name: each for each in namespace.values() if isinstance(each, Check)}
    found |= {key: each for key, each in namespace.items() if isinstance(each, Check)}
    if name in found:
        return found[name]
    if callable(namespace.get(name)):
        return check(namespace[name], name=name)
    raise InputError(f"{namespace.get('__file__', 'the Python code')} defines no {name!r}{suggestion(name, found)}")


_READERS: dict[str, Callable[[Any], Any]] = {
    "id": text_from,
    "prompt": text_from,
    "replies": texts_from,
    "user": _user,
    "context": plain,
    "reference": lambda value: [call_from(each) for each in _items(value)],
    "expect": expected_from,
    "checks": texts_from,
    "says": expected_from,
    "never_says": expected_from,
    "rubric": texts_from,
    "rules": rules_from,
    "state": plain,
    "ignore": pointers_from,
    "unordered": pointers_from,
    "faults": texts_from,
    "tags": lambda value: [tag.strip() for tag in texts_from(value)],
}
TASK_KEYS = _READERS.keys()


def read_keys(record: Record, readers: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
    """Each key's value through its reader. A null counts as left out."""
    record.allow_only(readers)
    values = {}
    for key, reader in readers.items():
        if record.get(key) is not None:
            with at_line(record.line_of(key), f"{key}: "):
                values[key] = reader(record[key])
    return values


def task_from(record: Record, namespace: Mapping[str, Any]) -> Task:
    """The names under `checks` are looked up in `namespace`."""
    readers = _READERS | {"checks": lambda value: [_check(name, namespace) for name in texts_from(value)]}
    with at_line(record.line):
        label = "" if record.get("id") is None else f"task {as_text(record['id'])!r}: "
        with at_line(record.line, label):
            arguments = read_keys(record, readers)
        if "id" not in arguments:
            raise InputError("a task needs an id")
        return Task(**arguments)
