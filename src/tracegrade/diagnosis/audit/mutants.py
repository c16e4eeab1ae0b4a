"""Do the checks notice when one write of the reference goes wrong?"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..._util.values import Tokens, brief, covers, same, split_pointer
from ...suite.matchers import Added, AnyOf, Approx, Matcher, Regex, Unordered, matches
from ...suite.task import added_rows
from ...trace import Call
from .arguments import Aim, Arguments
from .bench import Bench, Played, is_refused, shown
from .findings import Finding


class Mutation:
    """Mutation testing of one task's checks. The reference must pass them, or every mutant would seem killed."""

    def __init__(self, bench: Bench, arguments: Arguments) -> None:
        self._bench, self._arguments = bench, arguments
        self._leeway = [
            pattern
            for pointer, expected in (bench.task.expect or {}).items()
            for pattern in _leeway(expected, split_pointer(pointer))
        ]
        self.counts: Counter[str] = Counter()
        self._survivors: list[str] = []

    async def run(self) -> Finding | None:
        bench, calls = self._bench, self._bench.reference
        for at in bench.writes:
            name = f"call {at + 1}, {shown(calls[at])},"
            # No tolerance and no ignored path excuses work that is not done at all.
            dropped = await bench.depart(at, calls[at + 1 :])
            is_idle = not (self._is_stub(calls[at]) or bench.goal_for(dropped).diff(dropped.final))
            await self._count(f"{name} dropped", dropped, is_idle)
            doubled = await bench.depart(at + 1, calls[at:])
            await self._count(f"{name} doubled", doubled, not self._is_stub(calls[at]) and self._is_equivalent(doubled))
            for aim in self._arguments.aims(calls[at], bench.key.start):
                await self._reaim(at, aim)
        if not self._survivors:
            return None
        advice = "Check the exact values that each write leaves, or leave `expect` out to compare the whole state."
        return Finding(
            bench.task.id, "mutant_passes", "A wrong version of the reference passes", advice, self._survivors
        )

    async def _reaim(self, at: int, aim: Aim) -> None:
        """One mutant: with the first value that the tool takes and that matters, or else one that it refuses."""
        calls = self._bench.reference
        refused = None
        for value in aim.values:
            reads = self._look_ups_for(at, aim, value)
            played = await self._bench.depart(at, [*reads, aim.applied(calls[at], value), *calls[at + 1 :]])
            mutant = played.calls[at + len(reads)]
            place = ".".join(map(str, aim.place))
            what = f"call {at + 1}, {calls[at].tool}, with {place} {brief(value, 40)} for {brief(aim.old, 40)}"
            if is_refused(mutant):
                refused = refused or (f"{what}, which the tool refuses", played)
            elif not self._is_allowed(at, aim, mutant) and (
                self._is_stub(mutant) or not self._is_equivalent(played, aim)
            ):
                return await self._count(what, played, False)
        if refused:
            await self._count(*refused, self._is_equivalent(refused[1]))
        else:
            self.counts["equivalent"] += 1

    def _look_ups_for(self, at: int, aim: Aim, value: Any) -> list[Call]:
        """An agent with the wrong record looks that one up too, so a rule on look-ups must not be what stops it."""
        bench = self._bench
        if aim.kind != "record" or not any(rule.gating for rule in bench.key.guide.rules):
            return []
        return [
            Call(call.tool, {name: value if same(old, aim.old) else old for name, old in call.arguments.items()})
            for call in bench.reference[:at]
            if bench.kind_of(call) == "read" and aim.old in call.arguments.values()
        ]

    def _is_stub(self, call: Call) -> bool:
        return not call.changes and call.tool in self._bench.key.declared_writes & self._bench.key.stubs

    def _is_equivalent(self, played: Played, aim: Aim | None = None) -> bool:
        """The reference's state, or one that differs only where the task declares that it may."""
        changes = self._bench.goal_for(played).diff(played.final, self._bench.key.guide.comparison)
        tolerated = [
            any(
                covers(pattern, path := split_pointer(change.path))
                and matcher.accepts(played.final.get(path[: len(pattern)]))
                for pattern, matcher in self._leeway
            )
            for change in changes
        ]
        # A value that is accepted where it is checked may be copied elsewhere, as into a ledger.
        return all(tolerated) or (aim is not None and aim.kind != "record" and any(tolerated))

    def _is_allowed(self, at: int, aim: Aim, call: Call) -> bool:
        """Whether a matcher in the reference call itself accepts the other value."""
        name = str(aim.place[0])
        return matches((self._bench.task.reference or ())[at].arguments[name], call.arguments[name])

    async def _count(self, what: str, played: Played, is_equivalent: bool) -> None:
        if is_equivalent:
            self.counts["equivalent"] += 1
            return
        failed = await self._bench.judge(what, played.calls)
        self.counts["crashed" if failed is None else "killed" if failed else "survived"] += 1
        if failed == []:
            self._survivors.append(what)


def _leeway(expected: Any, path: Tokens) -> Iterator[tuple[Tokens, Matcher]]:
    """Where an expected value accepts more than one value."""
    if isinstance(expected, AnyOf | Approx | Regex | Unordered):
        yield path, expected
    elif isinstance(expected, Added | list) and (rows := added_rows(expected)):
        for row in rows:
            yield from _leeway(row.fields, path if path[-1:] == ("*",) else (*path, "*"))
    elif isinstance(expected, dict | list):
        for token, item in expected.items() if isinstance(expected, dict) else enumerate(expected):
            yield from _leeway(item, (*path, str(token)))
