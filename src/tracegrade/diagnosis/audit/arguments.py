"""Wrong values for a call's arguments, from which mutants are made."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from ..._util.values import is_number, same, scalars, split_pointer
from ...environments.nodes import ARRAYS, OBJECTS
from ...environments.state import State
from ...suite.matchers import example_of
from ...suite.suite import Suite
from ...trace import Call

MAX_VALUES = 3  # from each source of records
MAX_CHOICES = 8
MAX_ITEMS = 3  # of a list argument

ArgumentPath = tuple[str | int, ...]


class Perturbation(NamedTuple):
    """One way to get an argument wrong. Its values are tried in order, until one makes a difference."""

    kind: Literal["record", "amount", "choice"]
    place: ArgumentPath
    old: Any
    values: list[Any]

    def applied(self, call: Call, value: Any) -> Call:
        arguments = copy.deepcopy(call.arguments)
        holder: Any = arguments
        for token in self.place[:-1]:
            holder = holder[token]
        holder[self.place[-1]] = value
        return Call(call.tool, arguments, actor=call.actor)


class ArgumentValues:
    """Finds other plausible values for arguments, in the start state, the references and the tools' schemas."""

    def __init__(self, suite: Suite, base: State) -> None:
        self._tools = suite.environment.tools
        self.seen: dict[str, list[Any]] = defaultdict(list)  # by argument name, in any task's reference
        self._texts: dict[str, dict[str, None]] = defaultdict(dict)
        sharing = (task for task in suite.tasks if task.options.environment in (None, suite.environment))
        for step in (step for task in sharing for step in task.reference or ()):
            for name, value in example_of(dict(step.arguments)).items():
                self.seen[name].append(value)
                for place, leaf in _leaves(value, (name,)):
                    if isinstance(leaf, str) and name not in self._tools[step.tool].info.free_text:
                        self._texts[_name_at(place)][leaf] = None
        self._siblings: dict[str, Iterable[Any]] = {}
        self._index(base.root, {text for texts in self._texts.values() for text in texts})

    def _index(self, node: Any, wanted: set[str]) -> None:
        """Find each value as a key of a table, or in a column of a list of rows."""
        if isinstance(node, OBJECTS):
            for key, child in node.items():
                if key in wanted:
                    self._siblings.setdefault(key, node)
                self._index(child, wanted)
        elif isinstance(node, ARRAYS):
            rows = [row for row in node if isinstance(row, OBJECTS)]
            for name in dict.fromkeys(name for row in rows for name in row):
                column = [row[name] for row in rows if isinstance(row.get(name), str)]
                for value in wanted.intersection(column) if len(set(column)) > 1 else ():
                    self._siblings.setdefault(value, column)
            for row in node:
                self._index(row, wanted)

    def perturbations(self, call: Call, start: State) -> Iterator[Perturbation]:
        """Each way to get one argument of the call wrong. Free text is left alone."""
        tool = self._tools[call.tool]
        for name, argument in call.arguments.items():
            for place, old in () if name in tool.info.free_text else _leaves(argument, (name,)):
                if choices := _choices(tool.parameters, tool.parameters, place):
                    others = [choice for choice in choices if not same(choice, old)]
                    yield from (Perturbation("choice", place, old, [other]) for other in others[:MAX_CHOICES])
                elif isinstance(old, bool):
                    yield Perturbation("choice", place, old, [not old])
                elif is_number(old):
                    # The larger steps get past a declared tolerance.
                    half = old // 2 if isinstance(old, int) else round(old / 2, 2)
                    yield Perturbation("amount", place, old, [round(old + 1, 9), round(old + abs(old) + 10, 9)])
                    yield Perturbation("amount", place, old, [round(old - 1, 9), *([half] if half < old else [])])
                elif isinstance(old, str) and (records := self._other_records(call, place, old, start)):
                    yield Perturbation("record", place, old, records)

    def _other_records(self, call: Call, place: ArgumentPath, old: str, start: State) -> list[str]:
        paths = [split_pointer(change.path) for change in call.changes or ()]
        tables = [start.node(path[: path.index(old)]) for path in paths if old in path]
        siblings = next((table for table in tables if isinstance(table, OBJECTS)), self._siblings.get(old, ()))
        found = [
            value
            for source in (siblings, self._texts[_name_at(place)])
            for value in itertools.islice((each for each in source if each != old), MAX_VALUES)
        ]
        return list(dict.fromkeys(found))


def records_named(call: Call) -> set[tuple[str, ...]]:
    """The records that a call changed and that its arguments name."""
    names = {str(value) for value in scalars(call.arguments)}
    paths = [split_pointer(change.path) for change in call.changes or ()]
    return {path[: at + 1] for path in paths for at, token in enumerate(path) if token in names}


def _name_at(place: ArgumentPath) -> str:
    return next(token for token in reversed(place) if isinstance(token, str))


def _leaves(value: Any, place: ArgumentPath) -> Iterator[tuple[ArgumentPath, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*place, key))
    elif isinstance(value, list):
        for index, item in enumerate(value[:MAX_ITEMS]):
            yield from _leaves(item, (*place, index))
    else:
        yield place, value


def _choices(root: Mapping[str, Any], schema: Any, place: ArgumentPath) -> list[Any]:
    """The values of the enum that a JSON Schema has at this place, if any."""
    if not isinstance(schema, Mapping):
        return []
    if "$ref" in schema:
        return _choices(root, root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), place)
    if options := [option for word in ("anyOf", "oneOf", "allOf") for option in schema.get(word, ())]:
        return [choice for option in options for choice in _choices(root, option, place)]
    if not place:
        return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))
    inner = schema.get("items") if isinstance(place[0], int) else schema.get("properties", {}).get(place[0])
    return _choices(root, inner, place[1:])
