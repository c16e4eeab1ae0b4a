"""Sets the record that an agent chose beside the one that was needed, on the fields that differ."""

import ast
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple, TypedDict

from ..._util.json_text import parse_json
from ..._util.values import MISSING, plain, same, scalars, shorten
from ...environments.state import State
from ...grading.evidence import mentions
from ...grading.tool_schemas import words_of
from ...trace import Call, Trace
from .kinds import changed_arguments, names_a_record

_NAMES = ("name", "title", "subject", "label")
_VARIANTS = ("variants", "variations", "options", "versions", "editions", "skus", "sizes")
_MOST_FIELDS = 24


class RecordName(TypedDict):
    """A record, with the `step` at which the agent had read it: None if it had not."""

    id: str | int
    name: str | None
    step: int | None


class FieldValues(TypedDict):
    """One field of two records. Nested fields are named as in `options.color`."""

    name: str
    chosen: Any
    needed: Any


class RecordComparison(TypedDict):
    """The record that an argument named and the one that it should have named, with the fields that differ.

    A record that was left out has no `chosen`, and one too many has no `needed`; `fields` then describes the other.
    """

    argument: str
    chosen: RecordName | None
    needed: RecordName | None
    fields: list[FieldValues]


class Difference(NamedTuple):
    """One place in which two calls' arguments differ. A side that has nothing there is MISSING."""

    argument: str
    path: str  # such as passengers[0].dob
    name: str  # the last key of the path
    chosen: Any
    needed: Any


class Record(NamedTuple):
    name: str | None
    fields: dict[str, Any]
    step: int | None


def differences(made: Call | None, needed: Call | None) -> list[Difference]:
    """The innermost differences. With one call alone, every value of it."""
    made, needed = made or Call("", {}), needed or Call("", {})
    return [
        Difference(name, *found)
        for name in changed_arguments(made, needed)
        for found in _differences(name, name, *(plain(call.arguments.get(name, MISSING)) for call in (made, needed)))
    ]


def _differences(path: str, name: str, chosen: Any, needed: Any) -> Iterator[tuple[str, str, Any, Any]]:
    present = [side for side in (chosen, needed) if side is not MISSING]
    if all(isinstance(side, dict) and side for side in present):
        one: dict[str, Any] = {} if chosen is MISSING else chosen
        other: dict[str, Any] = {} if needed is MISSING else needed
        for key in {**one, **other}:
            if not same(one.get(key, MISSING), other.get(key, MISSING)):
                yield from _differences(f"{path}.{key}", key, one.get(key, MISSING), other.get(key, MISSING))
    elif all(isinstance(side, list) for side in present):
        extra, lacking = [], list(enumerate([] if needed is MISSING else needed))
        for at, item in enumerate([] if chosen is MISSING else chosen):
            if twin := next((pair for pair in lacking if same(pair[1], item)), None):
                lacking.remove(twin)
            else:
                extra.append((at, item))
        if not (extra or lacking):  # only their order differs
            yield path, name, chosen, needed
        for first, second in zip_longest(extra, lacking, fillvalue=(None, MISSING)):
            yield from _differences(f"{path}[{second[0] if first[0] is None else first[0]}]", name, first[1], second[1])
    else:
        yield path, name, chosen, needed


class Records:
    """Finds a record by its id: in the replies that the agent had read, the start state, or the reference's replies."""

    def __init__(self, trace: Trace, start: State | None = None, reference: Sequence[Call] = ()) -> None:
        self.trace, self._start, self._reference = trace, start, reference
        self._found: dict[tuple[str, Any, int], Record | None] = {}

    def find(self, argument: str, id: Any, before_step: int) -> Record | None:
        """None if the value is no id, or nothing is known of it."""
        if not (type(id) is str and id) and not (type(id) is int and names_a_record(argument)):
            return None
        if (key := (argument, id, before_step)) not in self._found:
            read = [(step.index, call) for step in self.trace.steps[: before_step - 1] for call in step.calls]
            record = _in_replies(read, argument, id)
            if record is None:
                record = self._in_state(argument, id)
                record = record or _in_replies([(None, call) for call in self._reference], argument, id)
                record = record and record._replace(step=next((at for at, call in read if _shows(call, id)), None))
            self._found[key] = record
        return self._found[key]

    def _in_state(self, argument: str, id: Any) -> Record | None:
        """A row of one of the state's tables, by its key. A whole number is a key in many, so the name must fit."""
        if self._start is None:
            return None
        stem = next(iter(words_of(argument)), "")[:4]
        for (table,) in self._start.expand(("*",)):
            if str(id).isdigit() and len(str(id)) < 5 and not (stem and stem in table.lower()):
                continue
            row = plain(self._start.get((table, str(id))))
            if isinstance(row, dict) and (not str(id).isdigit() or len(str(id)) >= 5 or _has(row, id)):
                return Record(_name_of(row), _flat(row), None)
        return None

    def compare(self, difference: Difference, step: int) -> RecordComparison | None:
        """None unless a side of the difference names a record that is known."""
        sides = (difference.chosen, difference.needed)
        chosen, needed = (self.find(difference.name, id, step) for id in sides)
        if not (chosen or needed) or not all(side is MISSING or type(side) in (str, int) for side in sides):
            return None
        one, other = (record.fields if record else {} for record in (chosen, needed))
        names = [name for name in {**one, **other} if not same(one.get(name), other.get(name))]
        shared = [name for name in names if name in one and name in other]
        if chosen and needed and (chosen.step is None) != (needed.step is None):
            names = shared  # a reply and a row name different fields
        own_names = {record.name for record in (chosen, needed) if record}
        fields: list[FieldValues] = [
            {"name": name, "chosen": one.get(name), "needed": other.get(name)}
            for name in sorted(names, key=lambda name: name not in shared)
            if not names_a_record(name) and one.get(name, other.get(name)) not in (*sides, *own_names)
        ]
        named: list[RecordName | None] = [
            None if id is MISSING else {"id": id, "name": record and record.name, "step": record and record.step}
            for id, record in zip(sides, (chosen, needed), strict=True)
        ]
        return {
            "argument": difference.argument,
            "chosen": named[0],
            "needed": named[1],
            "fields": fields[:_MOST_FIELDS],
        }


def _shows(call: Call, id: str | int) -> bool:
    """Whether a call looked a record up, or gave it in a reply that is not JSON."""
    if call.error or call.changes or not call.result:
        return False
    return id in scalars(call.arguments) or (_parsed(call.result) is None and mentions(call.result.casefold(), id))


def _in_replies(calls: Sequence[tuple[int | None, Call]], argument: str, id: str | int) -> Record | None:
    """What a look-up gave counts for more than what a write left."""
    candidates = []
    for step, call in calls:
        if call.error or not call.result or not (str(id) in call.result or json.dumps(id) in call.result):
            continue
        for rank, name, node in _holders(_parsed(call.result), argument, id, None, None):
            candidates += [((not call.changes, rank, len(node)), name, node, step)] * (rank > 0)
    if not candidates:
        return None
    _, name, node, step = max(candidates, key=lambda each: each[0])
    return Record(name, _flat(node), step)


@lru_cache(maxsize=64)
def _parsed(reply: str) -> Any:
    """None unless it is JSON, or Python's `str` of a dict, which some frameworks send."""
    try:
        is_python = reply.startswith(("{'", "[{'"))
        return parse_json(json.dumps(ast.literal_eval(reply)) if is_python else reply, strict=True)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _holders(
    node: Any, argument: str, id: Any, key: str | None, name: str | None
) -> Iterator[tuple[int, str | None, dict[str, Any]]]:
    """The objects that hold the id, ranked by how sure it is that they are its record and do not just refer to it."""
    if isinstance(node, list):
        for item in node:
            yield from _holders(item, argument, id, None, name)
    elif isinstance(node, dict):
        own_name = _name_of(node)
        name, fields = own_name or name, node.items() if id in node.values() else ()
        ids = [field for field, value in fields if names_a_record(field) and isinstance(value, (str, int))]
        holding = [field for field in ids if same(node[field], id)]
        stem = {word.removesuffix("s") for word in words_of(argument)} if holding else set()
        if key == str(id):
            yield 3, name, node
        elif any(set(words_of(field)) <= stem | {"id"} for field in holding):
            is_own = holding[0] == ids[0] or (holding[0].lower() == "id" and type(id) is str)
            yield 2 if is_own else int("id" not in node and own_name is not None), name, node
        elif holding[:1] == ids[:1] != [] and type(id) is str:
            yield 1, name, node
        for field, value in node.items():
            if isinstance(value, dict | list):
                # A variant goes by the name of its product, but an appointment does not go by its patient's.
                is_variant = not own_name or str(field).lower().endswith(_VARIANTS)
                yield from _holders(value, argument, id, field, name if is_variant else None)


def _has(row: dict[str, Any], id: Any) -> bool:
    return any(names_a_record(name) and str(value) == str(id) for name, value in row.items())


def _name_of(node: dict[str, Any]) -> str | None:
    return next((shorten(node[key], 60) for key in _NAMES if isinstance(node.get(key), str)), None)


def _flat(node: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A record's plain fields. A list is given by its members' names; a table of other records is left out."""
    fields: dict[str, Any] = {}
    for key, value in node.items():
        if isinstance(value, list):
            names = [_name_of(item) if isinstance(item, dict) else item for item in value]
            if names and all(isinstance(name, str) for name in names):
                fields[prefix + key] = shorten(", ".join(map(str, names)), 200)
        elif not isinstance(value, dict):
            fields[prefix + key] = shorten(value, 200) if isinstance(value, str) else value
        elif not any(isinstance(item, dict) for item in value.values()):
            fields |= _flat(value, f"{prefix}{key}.")
    return fields
