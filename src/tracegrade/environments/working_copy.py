"""The Python objects that tools work on, including what their record omits: shared parts, tuples, subclasses."""

import copy
import datetime
import io
import pickle
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from datetime import UTC
from decimal import Decimal
from types import FunctionType
from typing import Any
from uuid import UUID

from .._util.values import KEYS, Tokens
from .nodes import key_from_text, set_field, with_text_keys
from .views import View

_SCALARS = frozenset({str, int, float, bool, type(None), bytes, Decimal, UUID, datetime.date, datetime.timedelta})
_TIMES = frozenset({datetime.datetime, datetime.time})
_TEXT = frozenset({str})


def is_restorable(value: Any) -> bool:
    """Whether restoring the value's record gives a value that no code could tell from it."""
    pending, seen = [value], set()
    for each in pending:
        kind = type(each)
        if kind is dict and _TEXT.issuperset(map(type, each)):
            parts = each.values()
        elif kind is list:
            parts = each
        elif kind is View:
            parts = each.opened.values() if each.real is None else [each.real]
        elif kind in _SCALARS or (kind in _TIMES and (each.tzinfo is None or each.tzinfo is UTC) and not each.fold):
            continue
        else:
            return False
        if id(each) in seen:  # a shared part
            return False
        seen.add(id(each))
        for part in parts:
            if type(part) not in _SCALARS:
                pending.append(part)
    return True


def _kept(index: int) -> Any:
    """A placeholder in the pickle, which the unpickler replaces by a look-up of kept classes and functions."""
    raise NotImplementedError


class _Pickler(pickle.Pickler):
    kept: list[Any]

    def reducer_override(self, value: Any) -> Any:
        if value is _kept or not isinstance(value, type | FunctionType):
            return NotImplemented
        self.kept.append(value)
        return _kept, (len(self.kept) - 1,)


class _Unpickler(pickle.Unpickler):
    kept: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        return self.kept.__getitem__ if module == __name__ else super().find_class(module, name)


class DeepCopy:
    """A deep copy that is quick to make, compare and copy again. It never leaves the process.

    Classes and functions are kept as they are, so local ones work, as in `defaultdict(lambda: 0)`.
    """

    def __init__(self, value: Any, *, can_put_back: bool = False) -> None:
        pickler = _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        self._kept = pickler.kept = []
        try:
            pickler.dump(value)
        except Exception as error:
            raise ValueError(f"it cannot be copied: {error}") from None
        self._packed = buffer.getvalue()
        self._pickler = pickler if can_put_back else None  # its memo holds the objects that were copied

    def is_identical(self, other: "DeepCopy") -> bool:
        """True means that the values are equal. False does not mean that they differ."""
        return self._packed == other._packed and self._kept == other._kept

    def holds(self, kind: type) -> bool:
        """Whether an instance of this class, which is not a built-in one, may be among what was copied."""
        return any(isinstance(each, type) and issubclass(each, kind) for each in self._kept)

    def load(self) -> Any:
        return self._unpickler().load()

    def without_objects(self) -> "DeepCopy":
        """The copy alone, which does not keep the original objects alive."""
        saved = copy.copy(self)
        saved._pickler = None
        return saved

    def put_back(self) -> None:
        """Give the objects that were copied their old contents, so that references to them stay good."""
        assert self._pickler is not None
        (unpickler := self._unpickler()).load()
        copies: dict[int, Any] = unpickler.memo.copy()
        pairs = [(value, copies[index]) for index, value in self._pickler.memo.copy().values()]
        originals = {id(old): value for value, old in pairs}

        def original(old: Any) -> Any:
            return originals.get(id(old), old)

        for value, old in pairs:
            if isinstance(value, dict):
                value.clear()
                for key, item in old.items():
                    value[original(key)] = original(item)
            elif isinstance(value, list | deque | set):
                value.clear()
                (value.update if isinstance(value, set) else value.extend)(map(original, old))
            elif is_dataclass(value) and not isinstance(value, type):
                for name in (field.name for field in fields(old) if hasattr(old, field.name)):
                    object.__setattr__(value, name, original(getattr(old, name)))
            elif hasattr(type(value), "model_construct"):
                object.__setattr__(value, "__dict__", {name: original(item) for name, item in vars(old).items()})
                if (private := getattr(old, "__pydantic_private__", None)) is not None:
                    restored = {name: original(item) for name, item in private.items()}
                    object.__setattr__(value, "__pydantic_private__", restored)

    def _unpickler(self) -> pickle.Unpickler:
        unpickler = _Unpickler(io.BytesIO(self._packed))
        unpickler.kept = self._kept
        return unpickler


def with_settings(value: Any, settings: Iterable[tuple[Tokens, Any]]) -> Any:
    """The value with a task's overrides. Each changes one place, as in the record, even in a part that is shared."""
    pending: dict[str, list[tuple[Tokens, Any]]] = {}
    for path, setting in settings:
        if path:
            pending.setdefault(path[0], []).append((path[1:], setting))
        else:
            value, pending = setting, {}
    if not pending:
        return value
    if isinstance(value, tuple):
        items = with_settings(list(value), [((key, *path), each) for key in pending for path, each in pending[key]])
        return getattr(value, "_make", tuple)(items)
    value = copy.copy(value)
    if isinstance(value, list | deque):
        for token, inner in pending.items():
            if int(token) == len(value):
                value.append(None)
            value[int(token)] = with_settings(value[int(token)], inner)
    elif isinstance(value, Mapping):
        _set_entries(value, pending)
    else:
        for token, inner in pending.items():
            set_field(value, token, with_settings(getattr(value, token, None), inner))
    return value


def _set_entries(entries: Any, pending: dict[str, list[tuple[Tokens, Any]]]) -> None:
    keys = dict(with_text_keys({key: key for key in entries}, ()))
    kinds = pending.pop(KEYS)[-1][1] if KEYS in pending else keys.get(KEYS)
    for token, inner in pending.items():
        key = keys[token] if token in keys else key_from_text(token, kinds)
        entries[key] = with_settings(entries.get(key), inner)
