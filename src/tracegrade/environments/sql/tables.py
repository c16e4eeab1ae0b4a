"""How the rows of a table appear in the state."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

from ..._util.values import MISSING, digest, is_typed, normalise_numbers, plain

Row = dict[str, Any]
Rows = Mapping[str, Any]  # by key


@dataclass(frozen=True)
class TableSchema:
    """The columns and primary key of a table."""

    name: str  # in the state
    sql_name: str
    columns: tuple[str, ...]
    key: tuple[str, ...]
    generated: frozenset[str]

    def key_of(self, row: Row) -> str:
        """Without a primary key a row is known by its content, so that the order of inserts does not matter."""
        parts = [plain(row[column]) if is_typed(row[column]) else row[column] for column in self.key]
        if not parts or None in parts:
            return digest(normalise_numbers(row))
        texts = [part if isinstance(part, str) else json.dumps(normalise_numbers(part)) for part in parts]
        if len(texts) == 1:
            return texts[0]
        return ",".join(text.replace("%", "%25").replace(",", "%2C") for text in texts)

    def key_values(self, key: str) -> Row:
        """The key's columns as text, which the database converts. Empty if the key does not fit."""
        texts = [key] if len(self.key) == 1 else list(map(unquote, key.split(",")))
        return dict(zip(self.key, texts, strict=True)) if len(texts) == len(self.key) else {}

    def keys_of(self, rows: Iterable[Row]) -> Iterator[str]:
        seen: Counter[str] = Counter()
        for key in map(self.key_of, rows):
            seen[key] += 1
            yield nth_key(key, seen[key])

    def keyed(self, rows: list[Row]) -> dict[str, Row]:
        return dict(zip(self.keys_of(rows), rows, strict=True))

    def keys_like(self, row: Row, known: Rows) -> list[str]:
        """The keys under which this row, and any twins of it, are known."""
        key, keys = self.key_of(row), list[str]()
        while (next_key := nth_key(key, len(keys) + 1)) in known and not (keys and self.key):
            keys.append(next_key)
        return keys


class RowEdit(NamedTuple):
    """A row to insert, update or delete."""

    key: str
    old: Any  # MISSING for a new row
    new: Any  # MISSING for a deleted one

    @property
    def changed(self) -> Row:
        """The columns to set. The others keep what is stored, which JSON may only approximate."""
        old = {} if self.old is MISSING else self.old
        return {
            column: value
            for column, value in self.new.items()
            if column not in old or json.dumps(value) != json.dumps(old[column])
        }


def nth_key(key: str, number: int) -> str:
    return key if number == 1 else f"{key}#{number}"


def quoted(*names: str) -> str:
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)
