"""Tracks which rows of a list are new and which call added each. Indexes shift, so it follows every call."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._util.values import MISSING, Tokens, digest, normalise_numbers, same, split_pointer
from ..environments.diff import EXACT
from ..environments.nodes import ARRAYS, OBJECTS, child, thaw
from ..environments.state import State
from ..trace import Call, Change
from .generated import is_id_name

Touched = dict[str, Any]  # a tree of the changed paths; None below a value that changed as a whole


def touched_by(changes: Iterable[Change]) -> Touched | None:
    top: Touched = {"": {}}
    for change in changes:
        *above, last = "", *split_pointer(change.path)
        node: Touched | None = top
        for token in above:
            node = node if node is None else node.setdefault(token, {})
        if node is not None:
            node[last] = None
    touched: Touched | None = top[""]
    return touched


@dataclass(slots=True)
class Lineage:
    """The history of one value in the state: which call added it, and the same for its fields or rows."""

    added_by: int | None = None  # the position of a call; None if the value was there at the start
    start_index: int = -1  # of a list's row that was
    fields: dict[str, "Lineage"] = field(default_factory=dict)
    rows: list["Lineage"] | None = None  # of a list, once it has changed
    is_arranged: bool = False  # a call moved its rows, or put one between others

    def at(self, path: Tokens) -> "Lineage":
        node = self
        for token in path:
            found = node.fields.get(token) if node.rows is None else node.rows[int(token)]
            node = found or Lineage(node.added_by)
        return node

    def lists(self, path: Tokens = ()) -> Iterator[tuple[Tokens, "Lineage"]]:
        """The lists that changed."""
        if self.rows is not None:
            yield path, self
        for token, node in self.fields.items() if self.rows is None else enumerate(self.rows):
            if node.fields or node.rows:
                yield from node.lists((*path, str(token)))

    def rows_of(self, node: Any) -> list["Lineage"]:
        if self.rows is None:
            self.rows = [Lineage(self.added_by, index) for index in range(len(node))]
        return self.rows

    def follow(self, old: Any, new: Any, changes: Sequence[tuple[Tokens, str]], call: int) -> None:
        """`changes` has the paths, from here, and the operations that lead from `old` to `new`."""
        if not all(path for path, _ in changes):
            changes = [(split_pointer(each.path), each.op) for each in EXACT.diff(old, new)]
        below: dict[str, list[tuple[Tokens, str]]] = defaultdict(list)
        for path, op in changes:
            if path:
                below[path[0]].append((path[1:], op))
        if isinstance(old, OBJECTS) and isinstance(new, OBJECTS):
            for key, inner in below.items():
                if key not in old or key not in new:
                    self.fields[key] = Lineage(call)
                else:
                    self.fields.setdefault(key, Lineage(self.added_by)).follow(old[key], new[key], inner, call)
        elif not (isinstance(old, ARRAYS) and isinstance(new, ARRAYS)):
            self.fields, self.rows = {}, None
            if isinstance(new, OBJECTS + ARRAYS):
                self.added_by = call
        elif all(len(path) == 1 and op != "replace" for path, op in changes):
            rows = self.rows_of(old)
            for (token,), op in changes:
                self.is_arranged |= op == "add" and len(changes) == 1 and 0 < int(token) < len(rows)
                rows[int(token) : int(token) + (op == "remove")] = [Lineage(call)] * (op == "add")
        elif len(old) == len(new) and all(_is_edit(child(old, at), child(new, at)) for at in below):
            for at, inner in below.items():
                self.rows_of(old)[int(at)].follow(child(old, at), child(new, at), inner, call)
        else:
            self._realign(old, new, call)

    def _realign(self, old: Any, new: Any, call: int) -> None:
        rows, was = self.rows_of(old), _surviving(list(map(thaw, old)), list(map(thaw, new)))
        self.rows = [rows[was[at]] if at in was else Lineage(call) for at in range(len(new))]
        kept = [was[at] for at in sorted(was)]
        self.is_arranged |= kept != sorted(kept)
        for at, index in was.items():
            rows[index].follow(old[index], new[at], [((), "replace")], call)


def lineage(start: State, calls: Iterable[Call]) -> Lineage:
    top, state = Lineage(), start
    for position, call in enumerate(calls):
        if call.changes:
            old, state = state, state.apply(call.changes)
            top.follow(old.root, state.root, [(split_pointer(each.path), each.op) for each in call.changes], position)
    return top


def _identity(row: Any) -> Any:
    """The value of its `id`, or else of its first field with a name like one."""
    names = [name for name in row if is_id_name(name)] if isinstance(row, OBJECTS) else []
    return thaw(row["id" if "id" in names else names[0]]) if names else MISSING


def _is_edit(old: Any, new: Any) -> bool:
    """Whether one row was changed, and not swapped for another."""
    if not (isinstance(old, OBJECTS) and isinstance(new, OBJECTS)):
        return isinstance(old, ARRAYS) and isinstance(new, ARRAYS)
    if "id" in old and "id" in new:
        return same(_identity(old), _identity(new))
    return 2 * sum(same(thaw(value), thaw(new.get(name, MISSING))) for name, value in old.items()) >= len(old)


def _surviving(old: list[Any], new: list[Any]) -> dict[int, int]:
    """The old index of each row that one call left in a list: unchanged, with the same id, or much alike."""
    was: dict[int, int] = {}
    left = dict(enumerate(old))
    marks: list[Callable[[Any], Any]] = [lambda row: row, _identity]
    for mark in marks:
        waiting: dict[str, deque[int]] = defaultdict(deque)
        for index, row in left.items():
            if (value := mark(row)) is not MISSING:
                waiting[digest(normalise_numbers(value))].append(index)
        for at, row in enumerate(new):
            if at in was or (value := mark(row)) is MISSING:
                continue
            if found := waiting.get(digest(normalise_numbers(value))):
                was[at] = found.popleft()
                del left[was[at]]
    rest = deque(left)
    for at, row in enumerate(new):
        if rest and at not in was and _is_edit(old[rest[0]], row):
            was[at] = rest.popleft()
    return was
