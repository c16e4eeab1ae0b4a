"""The repair search: list the candidate edits, then find the fewest after which a replay passes."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from typing import Any, NamedTuple

from ..._util.values import MISSING, Tokens, is_number, same, split_pointer
from ...grading.matching import NO_INFO, call_key, same_call
from ...grading.writes import paths_of, touch
from ...suite.matchers import example_of
from ...suite.rules import RequireBefore
from ...trace import Call, CheckResult
from .case import KINDS, MOST_EDITS_TO_IMPROVE, Edit, EditKind, FailedAttempt, compatible, distance, edited
from .replayer import Replayer
from .turns import TurnSearch

DEFAULT_BUDGET = 1000
_SINGLE_EDITS_IF_LONG = 24
_CLASHES_PER_REPLAY = 200  # sets of edits that clash are not replayed, but listing them takes time too


class Repair(NamedTuple):
    """The result of a search. `edits` is None if no repair was found."""

    edits: list[Edit] | None
    is_exhaustive: bool  # no smaller repair is among the candidates; without edits, none at all is


async def find_repair(case: FailedAttempt, replayer: Replayer, budget: int) -> Repair:
    """Sets of edits are tried by size, and within a size in the order that wins ties."""
    search = _Search(case, replayer, budget)
    if case.has_script:
        # The script is no call of an agent's, and each replay runs the task's tests, so only this is worth trying.
        changed = [at for at, item in enumerate(case.items) if item.call.changes and item.call.actor == "agent"]
        found = await search.first_of((Edit("drop", case.items[at].step, at),) for at in reversed(changed))
        return Repair(found, not search.is_out_of_budget)
    if goals := case.key.task.options.turn_goals:
        by_turn = TurnSearch(case, replayer, goals, budget)
        if (found := await by_turn.run()) and await search.works(found):
            return Repair(await search.trimmed(found), by_turn.is_exhaustive)
        return Repair(None, replayer.replays < budget)
    if len(case.strays) > MOST_EDITS_TO_IMPROVE and (long := await search.of_many_strays()):
        return long
    edits = candidate_edits(case)
    edits += _across_turns(case) if replayer.checks_read_trace else ()
    likely = [edit for edit in edits if edit.is_likely]
    most = len({edit.position for edit in likely} - {None}) + sum(edit.kind == "insert" for edit in likely)
    fallback = None
    for size in range(1, max(most, 1) + 1):
        if size == 3:
            fallback = await search.from_reference(likely)
        found = await search.first_of(_sets_of(edits if size == 1 else likely, size))
        if found or (fallback and size >= len(fallback)):
            return Repair(await search.trimmed(found or fallback or []), True)
        if search.is_out_of_budget:
            fallback = fallback or await search.from_reference(likely)
            return Repair(fallback and await search.trimmed(fallback), False)
    if len(likely) == len(edits):
        return Repair(None, True)
    for size in range(2, len(edits) + 1):
        if (found := await search.first_of(_sets_of(edits, size))) or search.is_out_of_budget:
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
    """Tries sets of edits, and counts the replays against the budget."""

    def __init__(self, case: FailedAttempt, replayer: Replayer, budget: int) -> None:
        self._case, self._replayer = case, replayer
        self._left: float = budget
        self.is_out_of_budget = False

    async def works(self, edits: Sequence[Edit]) -> bool:
        items = edited(self._case.attempt.trace, self._case.items, edits)
        return await self._replayer.passes(items) and await self._replayer.verify(items)

    async def first_of(self, sets: Iterator[tuple[Edit, ...]]) -> list[Edit] | None:
        for edits in sets:
            if self._left <= 0:
                self.is_out_of_budget = True
                return None
            is_compatible = compatible(edits)
            self._left -= 1 if is_compatible else 1 / _CLASHES_PER_REPLAY
            if is_compatible and await self.works(edits):
                return list(edits)
        return None

    async def from_reference(self, candidates: Sequence[Edit]) -> list[Edit] | None:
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

    async def of_many_strays(self) -> Repair | None:
        """A large repair, at a cost that grows with the attempt. None if the usual search may find a small one."""
        grading = self._case.key.grading
        candidates = [edit for edit in candidate_edits(self._case, moves=False) if edit.is_likely]
        edits = await self.from_reference(candidates) or []
        # Writes that undo each other, or add up to the goal, can only be left alone together.
        for record in dict.fromkeys(map(self._record_of, edits)):
            fewer = [edit for edit in edits if self._record_of(edit) != record]
            if 0 < len(fewer) < len(edits) - 1 and await self.works(fewer):
                edits = fewer
        if len(edits) <= MOST_EDITS_TO_IMPROVE:
            return None
        # One edit may still do, as where the agent reaches the goal in many small writes and makes one too many.
        distinct = {
            (call_key(self._case.items[edit.position].call, grading), edit.call and call_key(edit.call, grading)): edit
            for edit in reversed(candidates)
            if edit.position is not None and edit.kind != "replace"
        }
        latest = sorted(distinct.values(), key=lambda edit: -edit.step)[:_SINGLE_EDITS_IF_LONG]
        single = await self.first_of(_sets_of(latest, 1))
        return Repair(await self.trimmed(single or edits), bool(single))

    def _record_of(self, edit: Edit) -> Tokens:
        call = edit.call if edit.position is None else self._case.items[edit.position].call
        return split_pointer(call.changes[0].path)[:2] if call and call.changes else ()

    async def trimmed(self, edits: list[Edit]) -> list[Edit]:
        """Undo each changed argument that the repair does not need, and sort the edits by step."""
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


def candidate_edits(case: FailedAttempt, *, moves: bool = True) -> list[Edit]:
    """Later steps come first, as they win a tie."""
    edits = [*_of_calls_made(case, moves), *_of_calls_missing(case), *_for_gating_rules(case)]
    return sorted(edits, key=lambda edit: -edit.step if edit.kind != "insert" else 0)


def _of_calls_made(case: FailedAttempt, moves: bool) -> Iterator[Edit]:
    grading = case.key.grading
    writes = [at for at, item in enumerate(case.items) if item.may_write and item.call.actor == "agent"]
    for position, item in reversed(list(enumerate(case.items))):
        call = item.call
        if call.actor != "agent" or not (position in writes or call.error or call.injected):
            continue
        went_through = bool(call.changes) or (position in writes and not call.error)
        # Of two equal calls, which one counts as the reference's is arbitrary.
        twins = (same_call(case.items[at].call, call, grading) for at in writes if at not in case.matched)
        if position not in case.matched or any(twins):
            yield from _toward_missing_writes(case, position, went_through)
            for arguments in _toward_expected_values(case, call):
                yield Edit("change_arguments", item.step, position, Call(call.tool, arguments))
        elif went_through and distance(call, example := case.reference[case.matched[position]]):
            # It matches by a matcher or free text, and the checks may be stricter than those.
            yield Edit("change_arguments", item.step, position, Call(call.tool, example.arguments))
        if went_through:
            yield Edit("drop", item.step, position)
        if moves and position in writes and (went_through or position in case.matched):
            # The nearest places first; to go after a later call is to go before the one that follows it.
            for other in sorted(writes, key=lambda other: abs(other - position))[1:]:
                likely = _related(case, call, case.items[other].call)
                yield Edit("move", item.step, position, before=other + (other > position), is_likely=likely)


def _toward_missing_writes(case: FailedAttempt, position: int, went_through: bool) -> Iterator[Edit]:
    item = case.items[position]
    call = item.call
    same_tool = [each for each in [*case.reference, *case.missing_writes] if each.tool == call.tool]
    for source, wanted in sorted(enumerate(case.missing_writes), key=lambda pair: distance(call, pair[1])):
        if wanted.tool == call.tool:
            # A try that changed nothing was a try at the write most like it, and at no other.
            is_a_try = not call.injected and distance(call, wanted) == min(distance(call, each) for each in same_tool)
            if (went_through or is_a_try) and not case.came_too_early(call):
                free_text = case.key.grading.tools.get(call.tool, NO_INFO).free_text
                own_words = {
                    name: call.arguments[name] for name in free_text if isinstance(call.arguments.get(name), str)
                }
                new = Call(call.tool, {**wanted.arguments, **own_words})
                yield Edit("change_arguments", item.step, position, new, source=source)
                if distance(new, wanted):
                    yield Edit(
                        "change_arguments", item.step, position, Call(call.tool, wanted.arguments), source=source
                    )
        elif went_through or _failed_in_place_of(case, position, wanted):
            yield Edit("replace", item.step, position, Call(wanted.tool, wanted.arguments), source=source)


def _failed_in_place_of(case: FailedAttempt, position: int, wanted: Call) -> bool:
    """Whether a failed call is more like the missing write than like any write that went through after it."""
    item = case.items[position]
    if item.call.injected or not item.call.error or not (item.may_write or item.call.error == "unknown_tool"):
        return False
    own = case.values_of(item.call)
    later = [each.call for each in case.items[position:] if each.call.changes]
    shared = len(own & case.values_of(wanted))
    return all(len(own & case.values_of(call)) < shared for call in later)


def _toward_expected_values(case: FailedAttempt, call: Call) -> Iterator[dict[str, Any]]:
    """Arguments read off the failed checks themselves, for a task with no reference or an agent on its own route."""
    failed = [check for check in case.attempt.grade.checks if check.on_state and not check.passed and check.paths]
    own = [check for check in failed if touch(map(split_pointer, check.paths), paths_of(call.changes))]
    for check in own:
        for name, value in call.arguments.items():
            for better in _better_values(value, check, failed):
                if not same(better, value):
                    yield {**call.arguments, name: better}


def _better_values(value: Any, check: CheckResult, failed: list[CheckResult]) -> Iterator[Any]:
    if check.kind == "side_effect":
        # The wrong record: take the id from the place where a change is still awaited.
        stray = split_pointer(check.paths[0])
        for other in (other for other in failed if other.kind == "state"):
            tokens = zip(stray, split_pointer(other.paths[0]), strict=False)
            yield from (awaited for token, awaited in tokens if token == value)
        return
    if isinstance(check.expected, dict) and isinstance(fields := check.expected.get("$added"), dict):
        rows = [row for row in check.actual if isinstance(row, dict)]
        wanted = (_example(fields[name]) for row in rows for name in fields if same(row.get(name), value))
        yield from (each for each in wanted if each is not MISSING)
        return
    expected = _example(check.expected)
    if expected is MISSING or same(value, expected):
        return
    if same(value, check.actual):
        yield expected
    elif is_number(value) and is_number(expected) and is_number(check.actual):
        gap = expected - check.actual
        yield from (better for better in (round(value + gap, 9), round(value - gap, 9)) if better * value > 0)


def _example(spec: Any) -> Any:
    """A value that satisfies an expectation as a grade stores it, or MISSING."""
    name = next(iter(spec), "") if isinstance(spec, dict) else ""
    if name == "$any_of":
        return _example(spec[name][0])
    if name in ("$approx", "$unordered"):
        return spec[name]
    return spec.get("example", MISSING) if name.startswith("$") else spec


def _of_calls_missing(case: FailedAttempt) -> Iterator[Edit]:
    writes = [position for position, item in enumerate(case.items) if item.may_write]
    for source, wanted in enumerate(case.missing_writes):
        call = Call(wanted.tool, wanted.arguments, result=wanted.result, changes=wanted.changes)
        gave_up = case.gave_up_at(wanted)
        there = sum(item.step <= gave_up for item in case.items)
        yield Edit("insert", gave_up, call=call, before=there, source=source)
        for before in [len(case.items), *reversed(writes)]:
            at_end = before == len(case.items)
            if before != there:
                step = len(case.attempt.trace.steps) if at_end else case.items[before].step
                likely = at_end or _related(case, wanted, case.items[before].call)
                yield Edit("insert", step, call=call, before=before, source=source, is_likely=likely)


def _across_turns(case: FailedAttempt) -> Iterator[Edit]:
    """A check that reads the trace may want a call in a certain turn, and may want a read."""
    places = [case.end_of_turn(turn) for turn in range(case.attempt.trace.events[-1].turn, 0, -1)]
    made = set(case.matched.values())
    missing = [index for index in range(len(case.reference)) if index not in made]
    missing.sort(key=lambda index: not case.is_write(case.reference[index]))  # so that writes keep their `source`
    for source, index in enumerate(missing):
        yield from (dataclasses.replace(case.insertion(index, place), source=source) for place in places)
    for position in case.matched:
        item = case.items[position]
        for before, event, _, turn in places if item.call.actor == "agent" else ():
            if turn != case.turn_of(item):
                yield Edit("move", item.step, position, before=before, is_write=item.may_write, turn=turn, event=event)


def _for_gating_rules(case: FailedAttempt) -> Iterator[Edit]:
    own = [position for position, item in enumerate(case.items) if item.call.actor == "agent"]
    calls = case.key.grading.calls_for_rules(case.attempt.trace)
    for rule in (rule for rule in case.key.grading.rules if rule.gating):
        for at in (each.position for each in rule.check(calls, case.attempt.trace) if not each.crashed):
            position, (step, call) = own[at], calls[at]
            if not call.changes:
                yield Edit("drop", step, position)
            if not isinstance(rule, RequireBefore):
                continue
            is_write = case.key.grading.tools.get(rule.first.tool, NO_INFO).kind == "write"
            for other in own:
                later = case.items[other]
                if later.call.tool == rule.first.tool and later.step >= step:
                    yield Edit("move", later.step, other, before=position, is_write=is_write)
            shared = {name: call.arguments[name] for name in rule.same if name in call.arguments}
            examples = [each.arguments for each in case.reference if each.tool == rule.first.tool]
            for arguments in examples or [example_of(dict(rule.first.arguments))]:
                first = Call(rule.first.tool, {**arguments, **shared})
                yield Edit("insert", step, call=first, before=position, is_write=is_write)


def _related(case: FailedAttempt, first: Call, second: Call) -> bool:
    """Whether their order could matter, as far as their arguments and changes show."""
    # Rows added to one container get their places, and often their ids, by their order.
    records = [
        [split_pointer(change.path)[: 1 if change.op == "add" else 2] for change in call.changes or ()]
        for call in (first, second)
    ]
    return bool(case.values_of(first) & case.values_of(second)) or touch(*records) or not first.arguments
