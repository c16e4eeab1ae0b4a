"""Names a row whose key is a UUID by something that a person knows it by, such as an order's number."""

import re
from collections.abc import Mapping
from typing import Any

from .._util.values import split_pointer
from ..environments.nodes import OBJECTS
from ..environments.state import State

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_NAMING = re.compile(r"(^|_)(number|no|code|sku|slug|email|username|name|title)$|^ref(erence)?$", re.IGNORECASE)
_MAX_CHARACTERS = 40


def row_name(pointer: str, start: State, final: State) -> str | None:
    """As "orders A1000". A row with no name of its own is known by one that it refers to: "refunds of orders A1000"."""
    table, key = (*split_pointer(pointer), "", "")[:2]
    if not _UUID.fullmatch(key):
        return None
    state = next((each for each in (start, final) if isinstance(each.node((table, key)), OBJECTS)), None)
    if state is None:
        return None
    if name := _own_name(state, table, key):
        return name
    for value in state.get((table, key)).values():
        if isinstance(value, str) and value != key and _UUID.fullmatch(value):
            for other in start.root:
                if isinstance(start.node((other, value)), OBJECTS) and (name := _own_name(start, other, value)):
                    return f"{table} of {name}"
    return None


def _own_name(state: State, table: str, key: str) -> str | None:
    rows: Mapping[str, Any] = state.node((table,))
    for column, value in state.get((table, key)).items():
        is_short = isinstance(value, str | int) and 0 < len(str(value)) <= _MAX_CHARACTERS
        if is_short and _NAMING.search(column) and not _UUID.fullmatch(str(value)):
            others = (rows.get(other) for other in rows if other != key)
            if not any(isinstance(row, OBJECTS) and row.get(column) == value for row in others):
                return f"{table} {value}"
    return None
