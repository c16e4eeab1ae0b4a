"""Mutation testing: drops, doubles or alters each write of the reference, and expects the checks to fail."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..._util.values import Tokens, brief, covers, same, split_pointer
from ...suite.matchers import Added, AnyOf, Approx, Matcher, Regex, Unordered, matches
from ...suite.task import added_rows
from ...trace import Call
from .arguments import ArgumentValues, Perturbation
from .findings import Finding
from .scripted import Replayed, TaskRunner, format_call, is_refused


class Mutation:
    """Mutation testing of one task's checks. The reference must pass them, or every mutant would seem killed."""

    def __init__(self, runner: TaskRunner, arguments: ArgumentValues) -> None:
        self._runner, self._arguments = runner, arguments
        self._tolerances = [
            pattern
            for pointer, expected in (runner.task.expect or {}).items()
            for pattern in _tolerances(expected, split_pointer(pointer))
        ]
        self.counts: Counter[str] = Counter()
        self._survivors: list[str] = []

    async def run(self) -> Finding | None:
        runner, calls = self._runner, self._runner.reference
        for at in runner.writes:
            name = f"call {at + 1}, {format_call(calls[at])},"
            # No tolerance and no ignored path excuses work that is not done at all.
            dropped = await runner.branch_at(at, calls[at + 1 :])
            is_idle = not (self._is_stub(calls[at]) or runner.goal_for(dropped).diff(dropped.final))
            await self._count(f"{name} dropped", dropped, is_idle)
            doubled = await runner.branch_at(at + 1, calls[at:])
            await self._count(f"{name} doubled", doubled, not self._is_stub(calls[at]) and self._is_equivalent(doubled))
            for perturbation in self._arguments.perturbations(calls[at], runner.key.start):
                await self._try_perturbation(at, perturbation)
        if not self._survivors:
            return None
        advice = "Check the exact values that each write leaves, or leave `expect` out to compare the whole state."
        return Finding(
            runner.task.id, "mutant_passes", "A wrong version of the reference passes", advice, self._survivors
        )

    async def _try_perturbation(self, at: int, perturbation: Perturbation) -> None:
        """One mutant: with the first value that the tool takes and that matters, or else one that it refuses."""
        calls = self._runner.reference
        refused = None
        for value in perturbation.values:
            reads = self._lookups_for(at, perturbation, value)
            replayed = await self._runner.branch_at(
                at, [*reads, perturbation.applied(calls[at], value), *calls[at + 1 :]]
            )
            mutant = replayed.calls[at + len(reads)]
            place = ".".join(map(str, perturbation.place))
            what = f"call {at + 1}, {calls[at].tool}, with {place} {brief(value, 40)} for {brief(perturbation.old, 40)}"
            if is_refused(mutant):
                refused = refused or (f"{what}, which the tool refuses", replayed)
            elif not self._is_allowed(at, perturbation, mutant) and (
                self._is_stub(mutant) or not self._is_equivalent(replayed, perturbation)
            ):
                return await self._count(what, replayed, False)
        if refused:
            await self._count(*refused, self._is_equivalent(refused[1]))
        else:
            self.counts["equivalent"] += 1

    def _lookups_for(self, at: int, perturbation: Perturbation, value: Any) -> list[Call]:
        """An agent with the wrong record looks that one up too, so a rule on look-ups must not be what stops it."""
        runner = self._runner
        if perturbation.kind != "record" or not any(rule.gating for rule in runner.key.grading.rules):
            return []
        return [
            Call(
                call.tool, {name: value if same(old, perturbation.old) else old for name, old in call.arguments.items()}
            )
            for call in runner.reference[:at]
            if runner.kind_of(call) == "read" and perturbation.old in call.arguments.values()
        ]

    def _is_stub(self, call: Call) -> bool:
        return not call.changes and call.tool in self._runner.key.declared_writes & self._runner.key.stubs

    def _is_equivalent(self, replayed: Replayed, perturbation: Perturbation | None = None) -> bool:
        """The reference's state, or one that differs only where the task declares that it may."""
        changes = self._runner.goal_for(replayed).diff(replayed.final, self._runner.key.grading.comparison)
        tolerated = [
            any(
                covers(pattern, path := split_pointer(change.path))
                and matcher.accepts(replayed.final.get(path[: len(pattern)]))
                for pattern, matcher in self._tolerances
            )
            for change in changes
        ]
        # A value that is accepted where it is checked may be copied elsewhere, as into a ledger.
        return all(tolerated) or (perturbation is not None and perturbation.kind != "record" and any(tolerated))

    def _is_allowed(self, at: int, perturbation: Perturbation, call: Call) -> bool:
        """Whether a matcher in the reference call itself accepts the other value."""
        name = str(perturbation.place[0])
        return matches((self._runner.task.reference or ())[at].arguments[name], call.arguments[name])

    async def _count(self, what: str, replayed: Replayed, is_equivalent: bool) -> None:
        if is_equivalent:
            self.counts["equivalent"] += 1
            return
        failed = await self._runner.grade(what, replayed.calls)
        self.counts["crashed" if failed is None else "killed" if failed else "survived"] += 1
        if failed == []:
            self._survivors.append(what)


def _tolerances(expected: Any, path: Tokens) -> Iterator[tuple[Tokens, Matcher]]:
    """Where an expected value accepts more than one value."""
    if isinstance(expected, AnyOf | Approx | Regex | Unordered):
        yield path, expected
    elif isinstance(expected, Added | list) and (rows := added_rows(expected)):
        for row in rows:
            yield from _tolerances(row.fields, path if path[-1:] == ("*",) else (*path, "*"))
    elif isinstance(expected, dict | list):
        for token, item in expected.items() if isinstance(expected, dict) else enumerate(expected):
            yield from _tolerances(item, (*path, str(token)))
