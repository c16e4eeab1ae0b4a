"""Copies of a state that cost what a call touches, and the recording of what a call did to a copy.

A view stands for a large container, and copies only the entries that are asked for by key. For anything else it makes
the real container and hands the work to that. It is no dict or list, so it is only for code that is known not to pass
it on (see `tool_analysis`).
"""

import operator
from collections.abc import Callable, Container, Iterator
from marshal import dumps
from typing import Any

from .._util.values import MARKERS, MISSING, Tokens, is_typed
from .nodes import ARRAYS, LARGE, OBJECTS, LargeDict, LargeList, freeze, restore, with_text_keys

_MANY_ROWS = LARGE // 8  # from which a dict that grows call by call counts as large


class View:
    """A lazy copy of a large dict or list."""

    def __init__(self, node: Any, open_entry: Callable[[Any, Any], Any] = lambda _, entry: restore(entry)) -> None:
        self.node, self._open_entry = node, open_entry
        self.opened: dict[Any, Any] = {}  # by key or index; new ones too
        self.size = len(node)
        self.real: Any = None

    def _has(self, key: Any) -> bool:
        """Whether the entry is there and can be reached without the real container."""
        if self.real is not None:
            return False
        if type(self.node) is LargeList:
            return type(key) is int and -self.size <= key < self.size
        return type(key) is str and (key in self.opened or key in self.node)

    def _lacks(self, key: Any) -> bool:
        return self.real is None and type(self.node) is LargeDict and type(key) is str and not self._has(key)

    def whole(self) -> Any:
        if self.real is None:
            if type(self.node) is LargeList:
                self.real = [self._entry(index) for index in range(self.size)]
            else:
                self.real = {key: self._entry(key) for key in (*self.node, *self.opened)}
        return self.real

    def _entry(self, key: Any) -> Any:
        if key not in self.opened:
            self.opened[key] = self._open_entry(key, self.node[key])
        return self.opened[key]

    def __getitem__(self, key: Any) -> Any:
        if self._has(key):
            return self._entry(key if type(key) is str else key % self.size)
        if self._lacks(key):
            raise KeyError(key)
        return self.whole()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._has(key):
            self.opened[key if type(key) is str else key % self.size] = value
        elif self._lacks(key):
            self.opened[key], self.size = value, self.size + 1
        else:
            self.whole()[key] = value

    def __delitem__(self, key: Any) -> None:
        del self.whole()[key]

    def __contains__(self, key: Any) -> bool:
        return not self._lacks(key) and ((type(key) is str and self._has(key)) or key in self.whole())

    def __len__(self) -> int:
        return self.size if self.real is None else len(self.real)

    def __iter__(self) -> Any:
        return iter(self.whole())

    def __getattr__(self, name: str) -> Any:
        if self.real is None and name in (("append",) if type(self.node) is LargeList else ("get", "setdefault")):
            return getattr(self, f"_{name}")
        return getattr(self.whole(), name)

    def _append(self, value: Any, /) -> None:
        if self.real is None:
            self.opened[self.size], self.size = value, self.size + 1
        else:
            self.real.append(value)

    def _get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def _setdefault(self, key: Any, default: Any = None, /) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(real := self.whole()), (real,)


class SearchView(View):
    """A view for tools that are known to loop over it only to read. A search that ends early copies no more."""

    def items(self) -> Any:
        if self.real is not None or self.size > len(self.node):
            return iter(self.whole().items())
        return ((key, self._entry(key)) for key in self.node)

    def values(self) -> Iterator[Any]:
        return (value for _, value in self.items())


class ReadView(View):
    """A view for tools that are known to change nothing. Its entries are the record's own, so nothing is copied."""

    def _entry(self, key: Any) -> Any:
        entry = self.node[key]
        return entry if type(entry) is dict else restore(entry)

    def items(self) -> Any:
        entries = {**self.node.base, **self.node.edits}.items() if self.node.edits else self.node.base.items()
        return ((key, each if type(each) is dict else restore(each)) for key, each in entries if each is not MISSING)

    def values(self) -> Iterator[Any]:
        return (value for _, value in self.items())


def view_of(root: Any, whole: Container[Any] = (), kind: type[View] = View) -> Any:
    """A large state as a view. So are the large containers at its top, except under the keys in `whole`."""

    def open_entry(key: Any, node: Any) -> Any:
        return kind(node) if key not in whole and _can_be_viewed(node) else restore(node)

    return View(root, open_entry) if _can_be_viewed(root) else restore(root)


def _can_be_viewed(node: Any) -> bool:
    return type(node) is LargeList or (type(node) is LargeDict and not any(key in node for key in MARKERS))


def record_copy(value: Any, original: Any, path: Tokens = ()) -> Any:
    """The node that a copy has become. It shares what did not change, and is the original itself if nothing did."""
    kind = type(value)
    if kind is str or kind is int:
        return original if kind is type(original) and value == original else value
    if kind is View or kind is SearchView:
        if value.real is not None:
            return record_copy(value.real, value.node, path)
        return _edited(value.node, value.opened.items(), path)
    if kind is ReadView:
        return value.node
    if original is MISSING:
        return freeze(value, path)
    if type(original) not in (LargeDict, LargeList) and _is_identical(value, original):
        return original
    if isinstance(value, dict) and isinstance(original, OBJECTS) and not is_typed(original):
        entries = with_text_keys(value, path)
        if type(original) is LargeDict and list(entries)[: len(original)] == list(original):
            return _edited(original, entries.items(), path)
        nodes = {key: record_copy(item, original.get(key, MISSING), (*path, key)) for key, item in entries.items()}
        if type(original) is LargeDict or not {LargeDict, LargeList}.isdisjoint(map(type, nodes.values())):
            return LargeDict(nodes, {}, len(nodes))
        is_unchanged = all(map(operator.is_, nodes.values(), original.values())) and list(nodes) == list(original)
        if is_unchanged:
            return original
        return LargeDict(nodes, {}, len(nodes)) if len(nodes) > _MANY_ROWS else nodes
    if kind is list and type(original) is LargeList and len(value) >= len(original):
        return _edited(original, enumerate(value), path)
    node = freeze(value, path)
    return original if _is_identical(node, original) else node


def _edited(node: Any, entries: Any, path: Tokens) -> Any:
    edits, is_list = {}, isinstance(node, ARRAYS)
    for key, value in entries:
        original = (node[key] if key < node.size else MISSING) if is_list else node.get(key, MISSING)
        if value is not original and (settled := record_copy(value, original, (*path, str(key)))) is not original:
            edits[key] = settled
    return node.edited(edits) if edits else node


def _is_identical(value: Any, node: Any) -> bool:
    try:
        # Version 2 has no back-references, so equal bytes mean equal values of equal types, in the same order.
        return dumps(value, 2) == dumps(node, 2)
    except ValueError:
        return False
