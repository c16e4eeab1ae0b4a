"""The rows that must be written to turn one state into another."""

from collections.abc import Iterable, Iterator, Mapping

from ..._util.values import MISSING, join_pointer, split_pointer
from ..nodes import OBJECTS
from ..state import State
from .backend import Edits
from .tables import RowEdit, TableSchema


def edits_between(old: State, new: State, tables: Mapping[str, TableSchema]) -> Edits:
    """Raises ValueError for what does not fit the tables."""
    keys: dict[str, dict[str, None]] = {}
    for change in old.diff(new):
        name, *rest = split_pointer(change.path)
        if name not in tables:
            raise ValueError(f"there is no table {name!r}; there are: {', '.join(tables)}")
        if not rest:
            gone = change.op == "remove"
            raise ValueError(f"table {name} is gone" if gone else f"table {name} must be a dict of rows by key")
        keys.setdefault(name, {})[rest[0]] = None
    return {name: list(_edits(tables[name], each, old, new)) for name, each in keys.items()}


def _edits(table: TableSchema, keys: Iterable[str], old: State, new: State) -> Iterator[RowEdit]:
    for key in keys:
        path = (table.name, key)
        row = new.get(path)
        if row is not MISSING:
            if not isinstance(row, OBJECTS):
                raise ValueError(f"{join_pointer(path)} must be a row: a dict of values by column")
            if unknown := row.keys() - set(table.columns):
                raise ValueError(f"table {table.name} has no column {', '.join(sorted(unknown))}")
            row = table.key_values(key) | dict(row)
        yield RowEdit(key, old.get(path), row)
