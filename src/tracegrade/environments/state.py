"""One immutable version of an environment's state."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from types import FunctionType
from typing import Any

from .._util.values import (
    MISSING,
    Tokens,
    digest,
    is_typed,
    join_pointer,
    normalise_numbers,
    split_pointer,
    untag_enums,
)
from ..trace import Change
from .diff import EXACT, Comparison
from .nodes import OBJECTS, LargeDict, LargeList, child, child_tokens, freeze, restore, thaw, with_text_keys, with_value
from .tool_analysis import keys_passed_on
from .views import view_of
from .working_copy import DeepCopy, is_restorable, with_settings


class State:
    """An immutable version of the state. Versions share what they have in common, so a change costs only its size."""

    # For a start state whose Python objects have more to them than their record, such as parts that are shared.
    make_objects: Callable[[], Any] | None = None

    def __init__(self, root: Any) -> None:
        self.root = root

    @classmethod
    def of(cls, data: Any) -> "State":
        return cls(freeze(data))

    def node(self, path: Tokens) -> Any:
        """The stored value at a path, or MISSING. It must not be changed."""
        node = self.root
        for token in path:
            node = child(node, token)
        return node

    def get(self, path: Tokens = ()) -> Any:
        """A plain copy of the value at a path, or MISSING."""
        return thaw(self.node(path))

    def expand(self, pattern: Tokens) -> list[Tokens]:
        """The paths that a pattern names, with each `*` replaced by the keys or indexes that are there."""
        paths: list[Tokens] = [()]
        for token in pattern:
            paths = [
                (*path, each) for path in paths for each in (child_tokens(self.node(path)) if token == "*" else [token])
            ]
        return paths

    def apply(self, changes: Iterable[Change]) -> "State":
        root = self.root
        own: dict[int, Any] = {}
        for change in changes:
            path = split_pointer(change.path)
            value = MISSING if change.op == "remove" else freeze(change.after, path)
            root = with_value(root, path, value, change.op == "add", own)
        return self if root is self.root else State(root)

    def diff(self, other: "State", comparison: Comparison = EXACT) -> list[Change]:
        return comparison.changes(self.root, other.root)

    def open(self) -> Any:
        """A copy for a check or a tool, in which typed values have their types."""
        return restore(self.root)

    def open_for(self, function: Callable[..., Any], parameter: str | None = None) -> Any:
        """A copy for one call of a function. It leaves out what the function's code shows that it will not touch."""
        if type(self.root) not in (LargeDict, LargeList) or type(function) is not FunctionType:
            return self.open()
        whole = keys_passed_on(function, parameter)
        return self.open() if whole is None else view_of(self.root, whole)

    def overridden(self, overrides: Mapping[str, Any] | None) -> "State":
        """Keys that are JSON Pointers replace the value there; other keys are merged in, dict by dict."""
        root = self.root
        own: dict[int, Any] = {}
        for path, setting in (settings := list(self._settings(overrides))):
            try:
                root = with_value(root, path, freeze(setting, path), own=own)
            except LookupError:
                raise ValueError(f"{join_pointer(path)} has no parent in the environment's state") from None
        if not settings:
            return self
        state = State(root)
        if self.make_objects or not is_restorable([setting for _, setting in settings]):
            saved = DeepCopy(settings)
            state.make_objects = lambda: with_settings((self.make_objects or self.open)(), saved.load())
        return state

    def _settings(self, overrides: Mapping[str, Any] | None) -> Iterator[tuple[Tokens, Any]]:
        """Each value that the overrides set, and its path."""
        for key, value in (overrides or {}).items():
            if isinstance(key, str) and key.startswith("/"):
                yield split_pointer(key), value
            else:
                yield from self._merged((), {key: value})

    def _merged(self, path: Tokens, value: Any) -> Iterator[tuple[Tokens, Any]]:
        node = self.node(path)
        if (
            not (isinstance(value, Mapping) and value and isinstance(node, OBJECTS))
            or is_typed(node)
            or is_typed(value)
        ):
            yield path, value
            return
        for key, item in with_text_keys(value, path).items():
            yield from self._merged((*path, key), item)

    @cached_property
    def digest(self) -> str:
        return digest(normalise_numbers(untag_enums(self.get())))
