"""The differences between two versions of a state, at the cost of what differs."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .._util.values import (
    MARKERS,
    MISSING,
    ORDER,
    Tokens,
    covers,
    digest,
    is_typed,
    join_pointer,
    normalise_numbers,
    same,
)
from ..trace import Change
from .nodes import ARRAYS, OBJECTS, LargeDict, LargeList, thaw


@dataclass(frozen=True)
class Comparison:
    """What counts as a difference."""

    ignore: tuple[Tokens, ...] = ()
    unordered: tuple[Tokens, ...] = ()
    exact: bool = False  # tell 33 from 33.0, and forgive no rounding noise
    verbatim: bool = False  # also tell how values are recorded apart: a date from its text, Decimal 1.0 from 1.00

    def ignores(self, path: Tokens) -> bool:
        return any(covers(pattern, path) for pattern in self.ignore)

    def is_unordered(self, path: Tokens) -> bool:
        return any(len(pattern) == len(path) and covers(pattern, path) for pattern in self.unordered)

    def equal(self, old: Any, new: Any, path: Tokens) -> bool:
        return old is new or next(self.diff(old, new, path), None) is None

    def changes(self, old: Any, new: Any) -> list[Change]:
        """The same as `diff`, but quicker where only dicts and plain values differ."""
        found: list[Change] = []
        if self.ignore:
            found += self.diff(old, new)
        elif old is not new:
            self._collect(old, new, (), found)
        return found

    def _collect(self, old: Any, new: Any, path: Tokens, found: list[Change]) -> None:
        kind = type(old)
        if kind is not type(new):
            found += self.diff(old, new, path)
        elif kind is dict and self.verbatim and old.keys() == new.keys() and not is_typed(old):
            for key, before in old.items():
                if before is not (after := new[key]):
                    self._collect(before, after, (*path, key), found)
        elif kind is not str and kind is not int:
            found += self.diff(old, new, path)
        elif old != new:
            found.append(Change("replace", join_pointer(path), old, new))

    def diff(self, old: Any, new: Any, path: Tokens = ()) -> Iterator[Change]:
        if old is new or (self.ignore and self.ignores(path)):
            return
        if old is MISSING:
            yield Change("add", join_pointer(path), after=thaw(new))
        elif new is MISSING:
            yield Change("remove", join_pointer(path), before=thaw(old))
        elif is_typed(old) or is_typed(new):
            before, after = thaw(old), thaw(new)
            if not (repr(before) == repr(after) if self.verbatim else same(before, after)):
                yield Change("replace", join_pointer(path), before, after)
        elif isinstance(old, OBJECTS) and isinstance(new, OBJECTS):
            keys = _keys_that_may_differ(old, new)
            for key in self._without_twins(list(keys), old, new, path) if self.ignore else keys:
                before, after = old.get(key, MISSING), new.get(key, MISSING)
                if before is not after and (self.verbatim or key not in MARKERS or key == ORDER):
                    yield from self.diff(before, after, (*path, key))
        elif isinstance(old, ARRAYS) and isinstance(new, ARRAYS):
            yield from (self._diff_unordered if self.is_unordered(path) else self._diff_ordered)(old, new, path)
        elif not ((type(old) is type(new) and old == new) or (not self.exact and same(old, new))):
            yield Change("replace", join_pointer(path), thaw(old), thaw(new))

    def _without_twins(self, keys: list[str], old: Any, new: Any, path: Tokens) -> list[str]:
        """Leaves out rows that are known by their content, and whose keys differ only because ignored columns do."""
        sides: dict[str, tuple[list[str], list[str]]] = {}
        for key in keys:
            if len(key) >= 16 and (key in old) != (key in new):
                row = thaw(new[key] if key in new else old[key])
                if isinstance(row, dict) and is_content_key(key, row):
                    kept = {name: value for name, value in row.items() if not self.ignores((*path, key, name))}
                    sides.setdefault(digest(normalise_numbers(kept)), ([], []))[key in new].append(key)
        twins = {key for gone, added in sides.values() for pair in zip(gone, added, strict=False) for key in pair}
        return [key for key in keys if key not in twins]

    def _diff_ordered(self, old: Any, new: Any, path: Tokens) -> Iterator[Change]:
        if isinstance(old, LargeList) and isinstance(new, LargeList) and old.base is new.base and len(old) <= len(new):
            for index in sorted({*old.edits, *new.edits}):
                yield from self.diff(old[index] if index < len(old) else MISSING, new[index], (*path, str(index)))
            return
        start, old_end, new_end = 0, len(old), len(new)
        if old_end != new_end:
            # Set equal ends aside, so that one row put in or taken out is one change.
            while start < min(old_end, new_end) and self.equal(old[start], new[start], (*path, str(start))):
                start += 1
            while start < min(old_end, new_end) and self.equal(
                old[old_end - 1], new[new_end - 1], (*path, str(new_end - 1))
            ):
                old_end, new_end = old_end - 1, new_end - 1
        for index in range(start, new_end):
            yield from self.diff(old[index] if index < old_end else MISSING, new[index], (*path, str(index)))
        for index in reversed(range(new_end, old_end)):
            yield from self.diff(old[index], MISSING, (*path, str(index)))

    def _diff_unordered(self, old: Any, new: Any, path: Tokens) -> Iterator[Change]:
        """Rows that found no equal partner. One that stayed in its place is compared field by field."""
        left, right = _unshared(old, new), _unshared(new, old)
        alike: dict[str, list[int]] = {}  # rows that are written the same are tried first, which spares a search
        for index in reversed(left):
            alike.setdefault(repr(thaw(left[index])), []).append(index)
        for index in list(right):
            row_path = (*path, str(index))
            equals = alike.get(repr(thaw(right[index])), [])
            while equals and equals[-1] not in left:
                equals.pop()
            partners = itertools.chain([index] * (index in left), equals[-1:], left)
            partner = next((other for other in partners if self.equal(old[other], new[index], row_path)), None)
            if partner is not None:
                del left[partner], right[index]
        for index in sorted({*left, *right}):
            yield from self.diff(left.get(index, MISSING), right.get(index, MISSING), (*path, str(index)))


EXACT = Comparison(exact=True, verbatim=True)


def is_content_key(key: str, row: Any) -> bool:
    """A row of a table without a primary key is known by its digest, which says nothing more than the row."""
    return len(key) >= 16 and key[16:17] in ("", "#") and key[:16] == digest(normalise_numbers(row))


def _keys_that_may_differ(old: Any, new: Any) -> Iterable[str]:
    if isinstance(old, LargeDict) and isinstance(new, LargeDict) and old.base is new.base:
        return {**old.edits, **new.edits}
    return dict.fromkeys([*old, *new])


def _unshared(rows: Any, others: Any) -> dict[int, Any]:
    """The rows, by index, that are not the very same objects as rows of the other list."""
    shared = Counter(map(id, others))
    unshared = {}
    for index, row in enumerate(rows):
        shared[id(row)] -= 1
        if shared[id(row)] < 0:
            unshared[index] = row
    return unshared
