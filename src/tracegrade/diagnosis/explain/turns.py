"""The repair search for a goal that is checked after every turn: each failing turn gets its fewest edits, in order."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import combinations

from ...grading.matching import differing_arguments, same_call
from ...suite.options import TurnGoals
from ...trace import Call
from .case import KINDS, MOST_EDITS_TO_IMPROVE, Edit, EditKind, FailedAttempt, distance, edited
from .replayer import Replayer

_Pair = tuple[int | None, int | None]  # the position of an agent's call, and the index of a reference call


class TurnSearch:
    """Rewriting a turn into the reference's fixes it, so the search looks for the needed part of that rewrite."""

    def __init__(self, case: FailedAttempt, replayer: Replayer, goals: TurnGoals, budget: int) -> None:
        self._case, self._replayer, self._turns = case, replayer, goals.reference_turns
        self._last_replay = replayer.replays + budget
        self.is_exhaustive = True

    async def run(self) -> list[Edit] | None:
        """Edits after which every turn's goal holds."""
        edits: list[Edit] = []
        for turn in sorted(set(self._turns)):
            if await self._holds(edits, turn):
                continue
            # An earlier turn may have passed and yet left something wrong that its goal does not cover.
            for first in range(turn, 0, -1):
                kept = [edit for edit in edits if self._turn_of(edit) < first]
                rewrite = [edit for each in range(first, turn + 1) for edit in self._rewrite(each)]
                if found := await self._fewest(kept, rewrite, turn):
                    edits = kept + found
                    break
            else:
                return None
        return await self._merged(edits)

    async def _holds(self, edits: Sequence[Edit], turn: int) -> bool:
        if self._replayer.replays >= self._last_replay:
            self.is_exhaustive = False
            return False
        return await self._replayer.passes(edited(self._case.attempt.trace, self._case.items, edits), through=turn)

    async def _fewest(self, kept: list[Edit], rewrite: list[Edit], turn: int) -> list[Edit] | None:
        """The fewest edits of a rewrite that make the goals hold up to this turn."""
        likely = sorted((e for e in rewrite if e.is_likely), key=lambda edit: (KINDS.index(edit.kind), -edit.step))
        for edit in likely:
            if await self._holds([*kept, edit], turn):
                return [edit]
        if not await self._holds(kept + rewrite, turn):
            return None
        needed = rewrite
        for edit in rewrite:
            if await self._holds(kept + (fewer := [each for each in needed if each is not edit]), turn):
                needed = fewer
        if len(needed) > MOST_EDITS_TO_IMPROVE:
            self.is_exhaustive = False
            return needed
        # The agent's own route may be as good as the reference's, which shows only when all of it is left alone.
        last = (self._replayer.replays + self._last_replay) // 2  # later turns need replays too
        for edits in (each for size in range(2, len(needed)) for each in combinations(likely, size)):
            if self._replayer.replays >= last:
                self.is_exhaustive = False
                break
            if await self._holds([*kept, *edits], turn):
                return list(edits)
        return needed

    def _rewrite(self, turn: int) -> Iterator[Edit]:
        """The edits that turn the agent's calls in this turn into the reference's."""
        case = self._case
        pairs = self._aligned(turn)
        for at, (position, index) in enumerate(pairs):
            if index is None:
                assert position is not None
                if (made := case.items[position].call).reached_the_tool:
                    yield Edit("drop", case.items[position].step, position, is_likely=bool(made.changes or made.error))
            elif position is None:
                before = next((later for later, _ in pairs[at:] if later is not None), None)
                yield case.insertion(index, case.end_of_turn(turn) if before is None else case.place_of(before))
            elif not self._is_as_in_reference(position, index):
                yield self._changed(position, index)

    def _changed(self, position: int, index: int) -> Edit:
        item, wanted = self._case.items[position], self._case.reference[index]
        kind: EditKind = "change_arguments" if item.call.tool == wanted.tool else "replace"
        new = Call(wanted.tool, wanted.arguments, error=wanted.error)
        return Edit(kind, item.step, position, new, source=index, is_write=self._case.is_write(wanted))

    def _aligned(self, turn: int) -> list[_Pair]:
        """The agent's calls of a turn beside the reference's, both in order, with as many as possible alike."""
        case = self._case
        own = [at for at, item in enumerate(case.items) if item.call.actor == "agent" and case.turn_of(item) == turn]
        wanted = [index for index, each in enumerate(self._turns) if each == turn]
        best: list[tuple[float, list[_Pair]]] = [
            (0, [(None, each) for each in wanted[:n]]) for n in range(len(wanted) + 1)
        ]
        for position in own:
            above, best = best, [(0, [*best[0][1], (position, None)])]
            for n, index in enumerate(wanted):
                options = [
                    (best[n][0], [*best[n][1], (None, index)]),
                    (above[n + 1][0], [*above[n + 1][1], (position, None)]),
                ]
                if likeness := self._likeness(position, index):
                    options.append((above[n][0] + likeness, [*above[n][1], (position, index)]))
                best.append(max(options, key=lambda option: option[0]))
        return best[-1][1]

    def _likeness(self, position: int, index: int) -> float:
        made, wanted = self._case.items[position].call, self._case.reference[index]
        if made.tool != wanted.tool:
            return 0
        by_arguments = 3 if self._is_as_in_reference(position, index) else 1 + 1 / (2 + distance(made, wanted))
        return by_arguments + (not made.error) / 2

    def _is_as_in_reference(self, position: int, index: int) -> bool:
        made, grading = self._case.items[position].call, self._case.key.grading
        return made.reached_the_tool and not differing_arguments(made, (grading.reference or ())[index], grading)

    def _turn_of(self, edit: Edit) -> int:
        return edit.turn or self._case.turn_of(self._case.items[edit.position or 0])

    async def _merged(self, edits: list[Edit]) -> list[Edit]:
        """Where it passes too, an inserted call becomes an edit of a call that the agent made in its place."""
        for kind in ("move", "change_arguments", "replace"):
            for insert in [edit for edit in edits if edit.kind == "insert"]:
                for merged in (each for each in self._in_place_of(insert, edits) if each.kind == kind):
                    others = [edit for edit in edits if edit is not insert and edit.position != merged.position]
                    if await self._holds([*others, merged], max(self._turns)):
                        edits = [*others, merged]
                        break
        return edits

    def _in_place_of(self, insert: Edit, edits: Sequence[Edit]) -> Iterator[Edit]:
        case, wanted, kinds = self._case, insert.call, {edit.position: edit.kind for edit in edits}
        assert wanted is not None and insert.before is not None
        for position, item in enumerate(case.items):
            made, is_dropped = item.call, kinds.get(position) == "drop"
            is_alike = made.tool == wanted.tool or case.values_of(made) & case.values_of(wanted)
            if made.reached_the_tool and same_call(made, wanted, case.key.grading):
                if is_dropped or (position >= insert.before and position not in kinds):
                    yield dataclasses.replace(insert, kind="move", step=item.step, position=position, call=None)
            elif is_dropped and case.turn_of(item) == insert.turn and is_alike:
                yield self._changed(position, insert.source or 0)
