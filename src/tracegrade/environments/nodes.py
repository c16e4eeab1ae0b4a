"""How a state is held: immutable trees in which a new version shares everything it did not change.

Small values are plain dicts and lists that nobody mutates. A large container is a `LargeDict` or `LargeList`: a shared
base plus this version's edits, so that changing one entry never copies the rest.
"""

import ast
import contextlib
import json
import marshal
import math
import operator
from abc import ABCMeta
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from .._util.values import (
    CLASS,
    ENUM,
    INFINITY,
    KEYS,
    MARKERS,
    MAX_DEPTH,
    MISSING,
    ORDER,
    SET,
    TAG,
    TYPED,
    Tokens,
    is_typed,
    join_pointer,
    to_record,
    to_typed,
)

LARGE = 512  # in values held; below this, copying whole is cheaper than tracking


class _Concrete(ABCMeta):
    """States are walked with `isinstance`, which takes several times as long for an abstract class's subclass."""

    __instancecheck__ = type.__instancecheck__


class LargeDict(Mapping[str, Any], metaclass=_Concrete):
    """An immutable mapping: a base that versions share, and this version's edits."""

    __slots__ = ("base", "edits", "size")

    def __init__(self, base: dict[str, Any], edits: dict[str, Any], size: int) -> None:
        self.base, self.edits, self.size = base, edits, size  # an edit of MISSING removes its key

    def __getitem__(self, key: str) -> Any:
        value = self.edits[key] if key in self.edits else self.base[key]
        if value is MISSING:
            raise KeyError(key)
        return value

    def get(self, key: str, default: Any = None) -> Any:
        value = self.edits[key] if key in self.edits else self.base.get(key, MISSING)
        return default if value is MISSING else value

    def __contains__(self, key: Any) -> bool:
        return self.get(key, MISSING) is not MISSING

    def __iter__(self) -> Iterator[str]:
        edits = self.edits
        if not edits:
            yield from self.base
            return
        yield from (key for key in self.base if edits.get(key) is not MISSING)
        yield from (key for key, value in edits.items() if value is not MISSING and key not in self.base)

    def __len__(self) -> int:
        return self.size

    def edited(self, edits: Mapping[str, Any]) -> "LargeDict":
        base, earlier, size = self.base, self.edits, self.size
        merged = {**earlier, **edits}
        for key, value in edits.items():
            if earlier.get(key) is MISSING:
                # A key that comes back goes last, as in a dict. That is rare enough to pay for with a new base.
                entries = {name: each for name, each in {**self, **edits}.items() if each is not MISSING}
                return LargeDict(entries, {}, len(entries))
            size += (value is not MISSING) - (key in earlier or key in base)
            if value is MISSING and key not in base:
                del merged[key]
        return LargeDict(base, merged, size)


class LargeList(Sequence[Any], metaclass=_Concrete):
    """An immutable list: a base that versions share, and this version's edits."""

    __slots__ = ("base", "edits", "size")

    def __init__(self, base: list[Any], edits: dict[int, Any], size: int) -> None:
        self.base, self.edits, self.size = base, edits, size  # edits past the base are appended rows

    def __getitem__(self, index: Any) -> Any:
        return self.edits[index] if index in self.edits else self.base[index]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self.size))

    def __len__(self) -> int:
        return self.size

    def edited(self, edits: Mapping[int, Any]) -> "LargeList":
        return LargeList(self.base, {**self.edits, **edits}, max(self.size, max(edits, default=-1) + 1))


OBJECTS = (dict, LargeDict)
ARRAYS = (list, LargeList)
_CONTAINERS = (dict, list, LargeDict, LargeList)
_PLAIN = frozenset({str, int, bool, type(None)})
_TEXT = frozenset({str})
_TAG_BYTES = TAG.encode()
_LITERAL = "literal"  # the type of keys that Python reads back from their text, such as numbers and tuples
_TUPLE = "tuple"  # of keys such as (room, date), which are written as JSON

_classes: dict[str, type] = {}  # of the enums, dataclasses and models that have been recorded


def is_container(node: Any) -> bool:
    return isinstance(node, _CONTAINERS) and not is_typed(node)


def freeze(value: Any, path: Tokens = ()) -> Any:
    """A private record of a value, as nodes. Raises ValueError, naming the place, for what cannot be recorded."""
    return value if type(value) in _PLAIN else _freeze(value, path)[0]


def _freeze(value: Any, path: Tokens) -> tuple[Any, int]:
    kind = type(value)
    if kind is str:
        return value, 1 + len(value) // 64
    if kind in _PLAIN or (kind is float and math.isfinite(value)):
        return value, 1
    if len(path) > MAX_DEPTH:
        raise ValueError(f"{join_pointer(path[:3])}/… is nested more than {MAX_DEPTH} levels deep, or contains itself")
    weight = 1
    if is_typed(value):
        return thaw(value), 1
    if kind is dict or isinstance(value, Mapping):
        entries = {}
        for key, item in with_text_keys(value, path).items():
            if type(item) is str:  # the most common value, for which a call would double the time
                entries[key], item_weight = item, 1 + len(item) // 64
            else:
                entries[key], item_weight = _freeze(item, (*path, key))
            weight += item_weight
        return (LargeDict(entries, {}, len(entries)) if weight > LARGE else entries), weight
    if isinstance(value, list | tuple | deque | LargeList):
        rows = []
        for index, item in enumerate(value):
            row, item_weight = _freeze(item, (*path, str(index)))
            rows.append(row)
            weight += item_weight
        return (LargeList(rows, {}, len(rows)) if weight > LARGE else rows), weight
    return _freeze(_as_json(value, path), path)


def _as_json(value: Any, path: Tokens) -> Any:
    if isinstance(value, Enum):
        return {ENUM: [_name_of(type(value)), thaw(freeze(value.value, path))]}
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and not math.isnan(value):
        return float(value) if math.isfinite(value) else {INFINITY: str(float(value))}
    if isinstance(value, TYPED):
        return to_record(value)
    if isinstance(value, set | frozenset):
        return {SET: sorted((thaw(freeze(member, path)) for member in value), key=repr)}
    if is_dataclass(value) and not isinstance(value, type):
        declared = {field.name: getattr(value, field.name) for field in fields(value) if hasattr(value, field.name)}
        return {**declared, **getattr(value, "__dict__", {}), CLASS: _name_of(type(value))}
    if hasattr(type(value), "model_construct"):  # a pydantic model
        private = {name: item for name, item in vars(value).items() if name.startswith("_")}
        return {
            **dict(value),
            **private,
            **(getattr(value, "__pydantic_private__", None) or {}),
            CLASS: _name_of(type(value)),
        }
    found = value if isinstance(value, float) else f"a {type(value).__name__}"
    raise ValueError(
        f"{join_pointer(path) or 'the value'} is {found}; use dicts, lists, sets, text, numbers, booleans, "
        "None, Decimals, dates, times, UUIDs, paths, enums, dataclasses and pydantic models"
    )


def with_text_keys(value: Mapping[Any, Any], path: Tokens) -> Mapping[str, Any]:
    """Keys of other types are written as text, so that a pointer can name them, and their types are noted."""
    if _TEXT.issuperset(map(type, value)):
        return value
    entries, kinds = {}, {}
    for key, item in value.items():
        token, kind = _key_as_text(key, path)
        if token in entries:
            raise ValueError(f"two keys in {join_pointer(path) or 'the top level'} are both written {token!r}")
        entries[token] = item
        if kind:
            kinds[token] = kind
    if kinds:
        is_uniform = len(kinds) == len(entries) and len(set(kinds.values())) == 1
        entries[KEYS] = next(iter(kinds.values())) if is_uniform else kinds
    return entries


def _key_as_text(key: Any, path: Tokens) -> tuple[str, str | None]:
    if isinstance(key, str):
        return str.__str__(key), None
    if isinstance(key, Enum):
        return key.name, _name_of(type(key))
    if isinstance(key, TYPED):
        [(tag, text)] = to_record(key).items()
        return text, tag
    with contextlib.suppress(ValueError, SyntaxError):
        if type(key) is int or ast.literal_eval(repr(key)) == key:
            return repr(key), _LITERAL
    if type(key) is tuple:
        return json.dumps(thaw(freeze(key, path)), ensure_ascii=False), _TUPLE
    raise ValueError(f"the key {key!r} in {join_pointer(path) or 'the top level'} cannot be written as text")


def key_from_text(token: str, kinds: Any) -> Any:
    """`kinds` is what `with_text_keys` noted, if anything."""
    kind = kinds.get(token) if isinstance(kinds, Mapping) else kinds
    if kind is None:
        return token
    if kind == _LITERAL:
        return int(token) if token.isdecimal() else ast.literal_eval(token)
    if kind == _TUPLE:
        return _hashable(restore(json.loads(token)))
    return to_typed({kind: token}) if kind.startswith(TAG) else _class_named(kind)[token]


def _name_of(kind: type) -> str:
    _classes[kind.__qualname__] = kind
    return kind.__qualname__


def _class_named(name: str) -> Any:
    """A class that has been recorded here, or else the only one of that name which is loaded. Nothing is imported."""
    if name not in _classes:
        found, waiting = set(), [object]
        while waiting:
            waiting += type.__subclasses__(kind := waiting.pop())
            is_recordable = issubclass(kind, Enum) or is_dataclass(kind) or "__pydantic_fields__" in vars(kind)
            if is_recordable and kind.__qualname__ == name:
                found.add(kind)
        if len(found) != 1:
            raise ValueError(f"the state holds a {name}, and {len(found)} classes of that name are loaded")
        _classes[name] = found.pop()
    return _classes[name]


def restore(node: Any) -> Any:
    """A copy for the user's code, in which recorded values have their types again."""
    kind = type(node)
    if kind in _PLAIN or kind is float:
        return node
    if kind is dict or kind is list:
        try:
            packed = marshal.dumps(node, 2)
        except ValueError:  # it holds a large container
            packed = _TAG_BYTES
        if _TAG_BYTES not in packed:
            return marshal.loads(packed)
    if isinstance(node, ARRAYS):
        return list(map(restore, node))
    if not isinstance(node, OBJECTS):
        return node
    if is_typed(node):
        if ENUM in node:
            members, value = _class_named(node[ENUM][0]), restore(node[ENUM][1])
            return members(_hashable(value) if isinstance(value, list) and not _has_lists(members) else value)
        return {_hashable(restore(member)) for member in node[SET]} if SET in node else to_typed(node)
    entries = {key: restore(item) for key, item in node.items()}
    kinds = entries.pop(KEYS, None)
    if order := entries.pop(ORDER, None):
        return OrderedDict((key_from_text(token, kinds), entries[token]) for token in order if token in entries)
    if kinds:
        return {key_from_text(token, kinds): item for token, item in entries.items()}
    if name := entries.pop(CLASS, None):
        if hasattr(kind := _class_named(name), "model_construct"):
            private = {name: entries.pop(name) for name in list(entries) if name.startswith("_")}
            model = kind.model_construct(**entries)
            for name, item in private.items():
                set_field(model, name, item)
            return model
        instance = object.__new__(kind)
        for field, item in entries.items():
            object.__setattr__(instance, field, item)
        return instance
    return entries


def set_field(instance: Any, name: str, value: Any) -> None:
    """Of a dataclass or a pydantic model, frozen or not."""
    if name in getattr(instance, "__private_attributes__", ()):
        instance.__pydantic_private__[name] = value
    else:
        object.__setattr__(instance, name, value)


def with_orders(value: Any, old: Any, new: Any) -> Any:
    """`new`, the record of `value`, with a note of the order of each OrderedDict that is no longer that of its keys'
    first insertion. Rows that were only added leave no note, so independent calls may still come in any order.
    """
    if not (is_container(old) and is_container(new)):
        return new
    if isinstance(new, ARRAYS):
        rows = [with_orders(item, child(old, str(at)), new[at]) for at, item in enumerate(value)]
        return new if all(map(operator.is_, rows, new)) else LargeList(rows, {}, len(rows))
    entries = with_text_keys(value, ()) if isinstance(value, Mapping) else _as_json(value, ())
    nodes = {key: with_orders(item, child(old, key), new[key]) for key, item in entries.items()}
    if isinstance(value, OrderedDict) and isinstance(old, OBJECTS):
        order = list(child_tokens(nodes))
        nodes = {key: nodes[key] for key in (*old, *nodes) if key in nodes}
        if order != list(child_tokens(nodes)):
            nodes[ORDER] = order
    is_unchanged = list(nodes) == list(new) and all(map(operator.is_, nodes.values(), new.values()))
    return new if is_unchanged else LargeDict(nodes, {}, len(nodes))


def _has_lists(members: Any) -> bool:
    return any(isinstance(member.value, list) for member in members)


def _hashable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return frozenset(value) if isinstance(value, set) else value


def thaw(node: Any) -> Any:
    """A plain copy that the caller may keep and change."""
    if type(node) in _PLAIN:
        return node
    if isinstance(node, OBJECTS):
        return {key: thaw(value) for key, value in node.items()}
    if isinstance(node, ARRAYS):
        return [thaw(value) for value in node]
    return node


def child(node: Any, token: str) -> Any:
    """The entry that one token of a JSON Pointer names, or MISSING."""
    if type(node) is dict or isinstance(node, OBJECTS):
        return node.get(token, MISSING)
    if isinstance(node, ARRAYS) and token.isascii() and token.isdigit() and int(token) < len(node):
        return node[int(token)]
    return MISSING


def child_tokens(node: Any) -> Iterator[str]:
    if isinstance(node, OBJECTS):
        return iter(()) if is_typed(node) else (key for key in node if key not in MARKERS)
    return map(str, range(len(node) if isinstance(node, ARRAYS) else 0))


def with_value(node: Any, path: Tokens, value: Any, insert: bool = False, own: dict[int, Any] | None = None) -> Any:
    """A new version with `value` at `path`. MISSING removes; `insert` shifts a list's later rows.

    `own` gathers the containers made on the way, by id. Nobody else has those yet, so later calls change them in place.
    """
    if not path:
        return value
    token, rest = path[0], path[1:]
    if rest:
        if (current := child(node, token)) is MISSING:
            raise LookupError(token)
        value, insert = with_value(current, rest, value, insert, own), False
    if not is_container(node):
        raise LookupError(token)
    own = {} if own is None else own
    if id(node) not in own:
        node = (
            type(node)(node.base, dict(node.edits), node.size) if type(node) in (LargeDict, LargeList) else node.copy()
        )
        own[id(node)] = node
    if isinstance(node, ARRAYS):
        _set_row(node, token, value, insert, own)
    elif type(node) is LargeDict:
        if value is not MISSING and node.edits.get(token) is MISSING:
            # A key that comes back goes last, as in a dict. That is rare enough to pay for with a new base.
            node.base, node.edits = dict(node.items()), {}
        node.size += (value is not MISSING) - (node.get(token, MISSING) is not MISSING)
        node.edits[token] = value
        if value is MISSING and token not in node.base:
            del node.edits[token]
    elif value is MISSING:
        node.pop(token, None)
    else:
        node[token] = value
    if type(node) in (dict, list) and (type(value) in (LargeDict, LargeList) or len(node) > LARGE):
        node = LargeDict(node, {}, len(node)) if type(node) is dict else LargeList(node, {}, len(node))
        own[id(node)] = node
    return node


def _set_row(node: Any, token: str, value: Any, insert: bool, own: dict[int, Any]) -> None:
    if not token.isdigit() or (index := int(token)) > len(node):
        raise LookupError(token)
    rows = node
    if type(node) is LargeList:
        if id(node.base) not in own or node.edits:
            if value is not MISSING and not (insert and index < node.size):
                node.edits[index], node.size = value, max(node.size, index + 1)
                return
            node.base, node.edits = list(node), {}
            own[id(node.base)] = node.base
        rows = node.base
    rows[index : index + (not insert)] = [] if value is MISSING else [value]
    if type(node) is LargeList:
        node.size = len(rows)
