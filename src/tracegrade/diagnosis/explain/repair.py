"""The search for the fewest edits after which a replay passes."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

from ..._util.values import MISSING, same
from ...trace import Call
from .candidates import candidate_edits, distance
from .case import Case
from .edits import KINDS, Edit, EditKind, compatible, edited
from .replayer import Replayer

DEFAULT_BUDGET = 1000
_CLASHES_PER_REPLAY = 200  # sets of edits that clash are not replayed, but listing them takes time too


class Repair(NamedTuple):
    edits: list[Edit] | None
    is_exhaustive: bool  # no smaller repair is among the candidates; without edits, none at all is


async def find_repair(case: Case, replayer: Replayer, budget: int) -> Repair:
    """Sets of edits are tried by size, and within a size in the order that wins ties."""
    search = _Search(case, replayer, budget)
    if case.has_script:
        # The script is no call of an agent's, and each replay runs the task's tests, so only this is worth trying.
        changed = [at for at, item in enumerate(case.items) if item.call.changes and item.call.actor == "agent"]
        found = await search.first_of((Edit("drop", case.items[at].step, at),) for at in reversed(changed))
        return Repair(found, not search.is_spent)
    edits = candidate_edits(case)
    likely = [edit for edit in edits if edit.is_likely]
    most = len({edit.position for edit in likely} - {None}) + sum(edit.kind == "insert" for edit in likely)
    fallback = None
    for size in range(1, max(most, 1) + 1):
        if size == 3:
            fallback = await search.by_alignment(likely)
        found = await search.first_of(_sets_of(edits if size == 1 else likely, size))
        if found or (fallback and size >= len(fallback)):
            return Repair(await search.trimmed(found or fallback or []), True)
        if search.is_spent:
            fallback = fallback or await search.by_alignment(likely)
            return Repair(fallback and await search.trimmed(fallback), False)
    if len(likely) == len(edits):
        return Repair(None, True)
    for size in range(2, len(edits) + 1):
        if (found := await search.first_of(_sets_of(edits, size))) or search.is_spent:
            return Repair(found and await search.trimmed(found), bool(found))
    return Repair(None, True)


def _sets_of(edits: Sequence[Edit], size: int) -> Iterator[tuple[Edit, ...]]:
    by_kind = {kind: [edit for edit in edits if edit.kind == kind] for kind in KINDS}

    def choose(wanted: list[tuple[EditKind, int]]) -> Iterator[tuple[Edit, ...]]:
        if not wanted:
            yield ()
            return
        for first in combinations(by_kind[wanted[0][0]], wanted[0][1]):
            yield from (first + rest for rest in choose(wanted[1:]))

    for kinds in combinations_with_replacement(KINDS, size):
        counts = Counter(kinds)
        if all(len(by_kind[kind]) >= count for kind, count in counts.items()):
            yield from choose(list(counts.items()))


class _Search:
    def __init__(self, case: Case, replayer: Replayer, budget: int) -> None:
        self._case, self._replayer = case, replayer
        self._left: float = budget
        self.is_spent = False

    async def works(self, edits: Sequence[Edit]) -> bool:
        items = edited(self._case.attempt.trace, self._case.items, edits)
        return await self._replayer.passes(items) and await self._replayer.verify(items)

    async def first_of(self, sets: Iterator[tuple[Edit, ...]]) -> list[Edit] | None:
        for edits in sets:
            if self._left <= 0:
                self.is_spent = True
                return None
            is_compatible = compatible(edits)
            self._left -= 1 if is_compatible else 1 / _CLASHES_PER_REPLAY
            if is_compatible and await self.works(edits):
                return list(edits)
        return None

    async def by_alignment(self, candidates: Sequence[Edit]) -> list[Edit] | None:
        """Turn the agent's writes into the reference's, then take back each edit that is not needed."""
        items = self._case.items

        def cost(edit: Edit) -> tuple[int, int]:
            made = None if edit.position is None else items[edit.position].call
            return KINDS.index(edit.kind), distance(made, edit.call) if made and edit.call else 0

        edits: list[Edit] = []
        for edit in sorted(candidates, key=cost):
            is_stray = edit.kind == "drop" and edit.position not in self._case.matched
            if (is_stray or edit.source is not None) and compatible([*edits, edit]):
                edits.append(edit)
        if not edits or not await self.works(edits):
            return None
        for edit in list(edits):
            if await self.works(fewer := [each for each in edits if each is not edit]):
                edits = fewer
        return edits

    async def trimmed(self, edits: list[Edit]) -> list[Edit]:
        """In the order of the trace, and with each of the agent's own arguments put back that did no harm."""
        for index, edit in enumerate(edits):
            if edit.kind != "change_arguments" or edit.position is None:
                continue
            for name, own in self._case.items[edit.position].call.arguments.items():
                call = edits[index].call
                assert call is not None
                if distance(call, self._case.items[edit.position].call) > 1 and not same(
                    own, call.arguments.get(name, MISSING)
                ):
                    milder = dataclasses.replace(edit, call=Call(call.tool, {**call.arguments, name: own}))
                    if await self.works([*edits[:index], milder, *edits[index + 1 :]]):
                        edits[index] = milder
        return sorted(edits, key=lambda edit: (edit.step, edit.source or 0))
