"""Puts a task's outcome into a person's terms, and reduces it to a shape by which outcomes are grouped."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from .._util.values import (
    ABSENT,
    MARKERS,
    MISSING,
    Tokens,
    brief,
    is_number,
    join_pointer,
    same,
    shorten,
    split_pointer,
    to_typed,
)
from ..environments.nodes import ARRAYS, OBJECTS
from ..environments.state import State
from ..grading.row_names import row_name
from ..suite.located import WrittenNumber, as_text
from ..trace import Change
from .says import REFUSAL, is_affirmation

_MONEY = re.compile(r"amount|total|price|refund|cost|fee|balance|credit|charge|paid|due|tax|discount", re.IGNORECASE)
_FIELD = re.compile(r"[^\W\d]+")
_FRACTION_OF_SECOND = re.compile(r"(?<=\d\d:\d\d:\d\d)\.\d+")
_WIDTH = 200  # of one value
_MOST_RECORDS = 3
_MOST_ROWS = 50_000  # of a table that is indexed

RowIndex = dict[str, Tokens | None]  # by a text, the one row that holds it; None if several do


@dataclass
class Description:
    """An outcome in words.

    `effect` names what changes, without rows or values. `shape` adds the tools that fail and, where nothing changes,
    the last call. `texts` has the text that each place is given, and `records` the rows concerned, as they start.
    """

    changes: list[str] = field(default_factory=list)
    says: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    tool_errors: list[str] = field(default_factory=list)
    reply: str | None = None
    trials: int | None = None
    records: list[str] = field(default_factory=list)
    effect: str = ""
    shape: str = ""
    acts: bool = False  # whether it changes anything, or may
    texts: dict[str, str] = field(default_factory=dict)
    arguments: list[tuple[str, str, Any]] = field(default_factory=list)  # tool, name and value


def items(value: Any) -> list[Any]:
    """A task file gives one item where it could give a list."""
    return [] if value is None else value if isinstance(value, list) else [value]


def follows_reference(outcome: Mapping[str, Any]) -> bool:
    """Whether only running its reference shows what changes. A recorded outcome has `says` only if nothing does."""
    is_answer = outcome.get("says") and outcome.get("trials")
    return bool(outcome.get("reference")) and not outcome.get("expect") and not is_answer


def index_rows(state: State) -> RowIndex:
    """Finds the row that an argument such as an order's number names. A row's key wins over other rows' fields."""
    by_key: RowIndex = {}
    by_field: RowIndex = {}
    for table, rows in state.root.items() if isinstance(state.root, OBJECTS) else ():
        entries = rows.items() if isinstance(rows, OBJECTS) else enumerate(rows) if isinstance(rows, ARRAYS) else ()
        for key, row in itertools.islice(entries, _MOST_ROWS):
            if isinstance(row, OBJECTS):
                path = (table, str(key))
                if isinstance(key, str) and not key.isdecimal():
                    by_key.setdefault(key, path)
                for text in {each for each in row.values() if isinstance(each, str) and len(each) <= _WIDTH}:
                    by_field[text] = None if text in by_field else path
    return by_field | by_key


class Describer:
    """Describes outcomes that begin in `start`.

    `services` are the parts of the state that are not tables, and `writes` the tools that are declared to write.
    """

    def __init__(self, start: State, services: Collection[str], writes: Collection[str], index: RowIndex) -> None:
        self._start, self._services, self._writes, self._index = start, services, writes, index

    def describe(self, outcome: Mapping[str, Any], effects: Sequence[Change] | None = None) -> Description:
        """`effects` are what its reference changes, for an outcome that has no `expect`."""
        found = Description(reply=as_text(outcome.get("reply")), trials=outcome.get("trials"))
        found.tool_errors = [as_text(each) for each in items(outcome.get("tool_errors"))]
        found.says = [self._value(each, quoted=True) for each in items(outcome.get("says"))]
        tools, failing = [], [each.partition(":")[0] for each in found.tool_errors]
        for tool, arguments, fails in map(_call, items(outcome.get("reference"))):
            found.calls.append(f"{tool}({self._fields(arguments)})" + " fails" * fails)
            found.arguments += [(tool, name, value) for name, value in arguments.items()]
            tools.append(tool)
            failing += [tool] * fails
        places: list[str] = []
        rows: dict[str, list[str]] = {}
        concerned: list[Tokens | None] = []
        for pointer, value in [*(outcome.get("expect") or {}).items(), *map(self._expected, effects or ())]:
            try:
                path = split_pointer(pointer)
            except ValueError:  # which loading the suite reports
                path = (pointer,)
            concerned.append(path[:2] if len(path) > 2 else None)
            for row, words, place, values in self._changes(path, value):
                rows.setdefault(row, []).append(words)
                places.append(place)
                found.texts |= {name: each for name, each in values.items() if isinstance(each, str)}
        found.changes = [f"{row}: {'; '.join(words)}" for row, words in rows.items()]
        unseen = [tool for tool in dict.fromkeys(tools) if tool in self._writes and tool not in failing]
        is_unknown = effects is None and follows_reference(outcome)
        found.acts = bool(rows or unseen or is_unknown)
        if not rows:
            words = f"calls {', '.join(unseen)}" if unseen else "nothing changes"
            found.changes = [words := "whatever its calls change" if is_unknown else words]
            refuses = any(isinstance(e, Mapping) and e.get("$regex") == REFUSAL for e in items(outcome.get("says")))
            places = [f"{words}, and the agent refuses" if refuses else words]
        counted = [place + f" ({times} times)" * (times > 1) for place, times in Counter(places).items()]
        found.effect = "; ".join(sorted(counted))
        last = "" if rows or failing else f", after {tools[-1]}" if tools else ", with no call"
        found.shape = "; ".join([found.effect + last, *(f"{tool} fails" for tool in sorted({*failing}))])
        concerned += [self._index.get(value) for _, _, value in found.arguments if isinstance(value, str)]
        found.records = self._records(concerned)
        return found

    def _records(self, paths: Sequence[Tokens | None]) -> list[str]:
        """What a reader needs to judge an outcome, such as the total and the date of an order that is refunded."""
        found = []
        for path in dict.fromkeys(filter(None, paths)):
            if "*" not in path and isinstance(self._start.node(path), OBJECTS):
                row = self._row(path)[0]
                names = (path[1], row.partition(" ")[2])
                fields = {name: value for name, value in self._start.get(path).items() if value not in names}
                found.append(_FRACTION_OF_SECOND.sub("", f"{row}: {self._fields(fields)}"))
        return found[:_MOST_RECORDS]

    def _expected(self, change: Change) -> tuple[str, Any]:
        path = split_pointer(change.path)
        if change.op == "add" and (isinstance(change.after, dict) or isinstance(self._start.node(path[:-1]), ARRAYS)):
            return join_pointer(path[:-1]), {"$added": change.after}
        return change.path, dict(ABSENT) if change.op == "remove" else change.after

    def _changes(self, path: Tokens, value: Any) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
        """Each change as its row's name, its words, its shape and its values by place."""
        row, rest = self._row(path)
        place = " ".join(self._general(path))
        if (added := items(value)) and all(isinstance(each, dict) and "$added" in each for each in added):
            for each in added:
                label, words, shape, values = self._added(" ".join([row, *rest]), place, path, each["$added"])
                times = each.get("count", 1)
                yield (
                    label,
                    words + f" ({times} times)" * (times != 1),
                    shape + f" ({times} times)" * (times != 1),
                    values,
                )
            return
        old = MISSING if "*" in path else self._start.get(path)
        if value == ABSENT:
            yield row, " ".join([*rest, "removed"]), f"{place} removed", {}
        elif (
            isinstance(old, dict) and isinstance(value, dict) and not _is_matcher(value) and old.keys() == value.keys()
        ):
            for name in (name for name in value if not same(old[name], value[name])):
                yield from self._changes((*path, name), value[name])
        else:
            name = "".join(path[-1:])
            before = "" if old is MISSING else f"{self._value(old, name)} "
            words = f"{before}-> {self._value(value, name, like=old)}"
            yield row, " ".join([*rest, words]), f"{place} changes", {place: value}

    def _added(self, label: str, place: str, path: Tokens, new: Any) -> tuple[str, str, str, dict[str, Any]]:
        words = self._fields(new) if isinstance(new, dict) and not _is_matcher(new) else self._value(new)
        if not (path and path[0] in self._services):
            return f"new in {label}", words or "one row", f"new in {place}", dict(_leaves(place, new))
        shape = f"sent to {place}"
        if isinstance(new, dict) and isinstance(new.get("method"), str) and isinstance(new.get("path"), str):
            body = [self._fields(each) if isinstance(each, dict) else self._value(each) for each in _sent(new)]
            words, label = " ".join([new["method"], new["path"], *(f"with {each}" for each in body)]), path[0]
            route = "/".join(each if re.fullmatch(r"v\d+|\D*", each) else "*" for each in new["path"].split("/"))
            shape = f"{new['method']} {route} sent to {path[0]}"
        return f"sent to {label}", words or "one request", shape, dict(_leaves(place, new))

    def _row(self, path: Tokens) -> tuple[str, Tokens]:
        """A name for the row that holds the path, and the rest of the path."""
        size = 2 if len(path) > 2 or isinstance(self._start.node(path[:2]), OBJECTS) else 1
        named = row_name(join_pointer(path), self._start, self._start) if size == 2 and path else None
        return named or " ".join(path[:size]) or "the state", path[size:]

    def _general(self, path: Tokens) -> Iterator[str]:
        """The path without the keys of rows: those that look like ids, or whose neighbours are records too."""
        for at, token in enumerate(path):
            holder = self._start.node(path[:at])
            is_table = isinstance(holder, OBJECTS) and _has_like_rows(holder)
            if not at or (
                _FIELD.match(token) and not is_table and (at == len(path) - 1 > 1 or _FIELD.fullmatch(token))
            ):
                yield token

    def _fields(self, fields: Mapping[str, Any]) -> str:
        return ", ".join(f"{name} {self._value(value, name)}" for name, value in fields.items() if name not in MARKERS)

    def _value(self, value: Any, name: str = "", *, like: Any = None, quoted: bool = False) -> str:
        value = to_typed(value)
        if isinstance(value, dict):
            return self._matcher(value, name) if _is_matcher(value) else f"({self._fields(value)})"
        if isinstance(value, ARRAYS):
            return shorten("[" + ", ".join(self._value(each, name) for each in value) + "]", 2 * _WIDTH)
        if isinstance(value, str):
            if row := self._row_with_key(value):
                return f"of {row}"
            return value if re.fullmatch(r"[\w.@#:/+-]{1,80}", value) and not quoted else brief(value, _WIDTH)
        if not is_number(value):
            return brief(value, _WIDTH)
        text = value.text if isinstance(value, WrittenNumber) else str(value)
        is_money = _MONEY.search(name) or isinstance(to_typed(like), Decimal)
        return f"{text}0" if is_money and re.fullmatch(r"-?\d+\.\d", text) else text

    def _matcher(self, value: Mapping[str, Any], name: str) -> str:
        match value:
            case {"$regex": r"\S"}:
                return "(any text)"
            case {"$regex": pattern} if pattern == REFUSAL:
                return "that it cannot or will not, in any words"
            case {"$regex": str(pattern), "example": status} if is_affirmation(pattern):
                return self._value(status, name, quoted=True)
            case {"$regex": pattern}:
                example = value.get("example")
                return f"text like {brief(example, _WIDTH)}" if example else f"text that fits /{pattern}/"
            case {"$any_of": [*options]}:
                shown = [self._value(each, name, quoted=True) for each in options[:4]]
                return " or ".join(shown) + f" or {len(options) - 4} more" * (len(options) > 4)
            case {"$approx": number}:
                return f"about {self._value(number, name)}"
            case {"$unordered": each}:
                return f"{self._value(each, name)} in any order"
            case {"$returned": call}:
                return f"what call {call} returned"
        return brief(value, _WIDTH)

    def _row_with_key(self, key: str) -> str | None:
        tables = self._start.root if isinstance(self._start.root, OBJECTS) and len(key) >= 32 else ()
        names = (row_name(join_pointer((table, key)), self._start, self._start) for table in tables)
        return next(filter(None, names), None)


def _has_like_rows(holder: Any) -> bool:
    """Whether its first entries are records with the same fields."""
    rows = [holder[key] for key, _ in zip(holder, range(2), strict=False)]
    return len(rows) == 2 and all(isinstance(row, OBJECTS) for row in rows) and set(rows[0]) == set(rows[1])


def _is_matcher(value: Mapping[str, Any]) -> bool:
    return any(re.match(r"\$[A-Za-z]", key) for key in value)


def _sent(request: Mapping[str, Any]) -> list[Any]:
    return [value for name, value in request.items() if name not in ("method", "path") and value]


def _leaves(place: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield place, value
    elif not _is_matcher(value):
        for name, each in value.items():
            yield from _leaves(f"{place} {name}", each)


def _call(spec: Any) -> tuple[str, dict[str, Any], bool]:
    """The tool, the arguments that count, and whether it meets an error."""
    if isinstance(spec, str):
        return spec, {}, False
    if not isinstance(spec.get("tool"), str):
        [(tool, arguments)] = spec.items()
        return tool, arguments or {}, False
    arguments = spec.get("arguments") or {}
    counted = arguments if spec.get("compare") is None else items(spec["compare"])
    return spec["tool"], {name: arguments[name] for name in counted if name in arguments}, bool(spec.get("error"))
