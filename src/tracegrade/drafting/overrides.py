"""Putting stand-ins into a task's start state, so that its reference still finds what it looks for."""

from collections import defaultdict
from typing import Any

from .._util.values import Tokens, join_pointer
from ..environments.state import State
from .replacing import Replacer


class SensitivePlaces:
    """Where the environment's state holds each sensitive value."""

    def __init__(self, base: State, replacer: Replacer) -> None:
        self._base, self._replacer = base, replacer
        self._places: defaultdict[str, list[tuple[Tokens, str]]] = defaultdict(list)
        self._index(base.get(), (), "")

    def _index(self, value: Any, path: Tokens, field: str) -> None:
        if isinstance(value, list):
            for index, item in enumerate(value):
                self._index(item, (*path, str(index)), field)
            return
        # A key cannot be renamed, so what holds it is set whole.
        for found in self._replacer.values_in(list(value)) if isinstance(value, dict) else self._in(value, field):
            self._places[found].append((path, field))
        for key, item in value.items() if isinstance(value, dict) else ():
            self._index(item, (*path, key), key)

    def _in(self, value: Any, field: str) -> set[str]:
        return self._replacer.values_in(value, field)

    def overrides(self, values: set[str]) -> dict[str, Any]:
        """For these values, and for all others that the overrides themselves would show."""
        places: dict[Tokens, str] = {}
        waiting, done = set(values), set[str]()
        while waiting:
            done.add(value := waiting.pop())
            for path, field in self._places.get(value, ()):
                if path and path not in places:
                    places[path] = field
                    waiting |= self._in(self._base.get(path), field) - done
        outermost = [path for path in places if not any(path[:end] in places for end in range(len(path)))]
        return {
            self._replacer.pointer(join_pointer(path)): self._replacer.replace(self._base.get(path), places[path])
            for path in sorted(outermost)
        }
