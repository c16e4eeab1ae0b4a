"""Checks what the agent says against what it had been given, with no model. docs/reference/statements.md has the rules.

`given` holds what the agent had at each step, with `replies` for the records in it, and `wording` reads a message.
`ids`, `amounts` (with `arithmetic` and `sums`), `dates`, `counts` (with `allowances`, `holdings`, `listings` and
`requests`), `attribution`, `fields` and `claims` each make a check, silent in doubt.
"""

from collections.abc import Iterable, Mapping, Sequence

from ...trace import PASSING, Call, Misstatement, MisstatementKind, Step, StepGrade, ToolInfo, ToolKind, Trace
from ..lazy import lazy
from ..matching import NO_INFO
from ..tool_schemas import ToolSchemas, guessed_kind
from .amounts import Amounts
from .attribution import misattributed, record_ids
from .claims import CLAIM_WORDS, Claims, claimed_all, gave_up
from .counted import COUNT_WORDS
from .counts import miscounted
from .dates import Dates
from .fields import misread
from .given import Given
from .ids import Ids
from .wording import Wording

_MAX_PER_STEP = 5


def check_statements(
    trace: Trace, tools: Mapping[str, ToolInfo] | None = None, undone: Sequence[str] = (), expected: Sequence[str] = ()
) -> list[Misstatement]:
    """What is wrong in the agent's words, in the order of its steps. A value is reported where it is first said.

    `expected` names the tools that the reference calls, and `undone` those of its writes that were never made.
    """
    found = _in_messages(trace, tools or {})
    if undone:
        found += filter(None, (check(trace, undone, expected) for check in (gave_up, claimed_all)))
        found.sort(key=lambda each: each.step)
    return found


def mark_misstatements(grades: list[StepGrade], found: Iterable[Misstatement]) -> None:
    """Fail the steps that said them. A step that fails already keeps its verdict."""
    for each in found:
        grade = grades[each.step - 1]
        grade.misstatements = [*grade.misstatements, each]
        if grade.verdict in (None, "ungraded", *PASSING):
            grade.verdict, grade.reason = "wrong", each.reason
            grade.source = "reference" if each.kind == "gave_up" else "rule"


def _in_messages(trace: Trace, tools: Mapping[str, ToolInfo]) -> list[Misstatement]:
    events = trace.events
    checks = _Checks(trace, tools)
    found: list[Misstatement] = []
    has_failure = False
    for position, event in enumerate(events):
        for call in event.calls:
            has_failure = has_failure or bool(call.error)
        if not isinstance(event, Step) or not event.text or not event.turn:
            continue
        message = Wording(event.text)
        here = checks.of(message, event, position) if checks.may_find(message) else []
        following = events[position + 1] if has_failure and position + 1 < len(events) else None
        ends_turn = not isinstance(following, Step) or following.turn != event.turn
        if has_failure and ends_turn and (failed := checks.false_success(event, position)):
            here = [Misstatement(event.index, "false_claim", *failed), *(e for e in here if e.kind != "false_claim")]
        found += here[:_MAX_PER_STEP]
    return found


class _Checks:
    """The checks of one trace. Its events are read only as far as the last message that holds something to check."""

    def __init__(self, trace: Trace, tools: Mapping[str, ToolInfo]) -> None:
        self._trace, self._tools, self._read = trace, tools, 0

    @lazy
    def _names(self) -> set[str]:
        trace = self._trace
        schemas = [
            *(trace.recorded.schemas if trace.recorded else ()),
            *(each for agent in trace.agents for each in agent.tools),
        ]
        return {*self._tools, *ToolSchemas(schemas).names, *(call.tool for call in trace.calls)}

    @lazy
    def _given(self) -> Given:
        return Given(self._trace, has_tools=bool(self._names))

    @lazy
    def _values(self) -> tuple[Ids, Amounts, Dates]:
        return Ids(self._given), Amounts(self._given), Dates(self._given)

    @lazy
    def _claims(self) -> Claims:
        kinds = {name: self._tools.get(name, NO_INFO).kind or guessed_kind(name) for name in self._names}
        return Claims(self._given, self._kind_of, kinds)

    def may_find(self, message: Wording) -> bool:
        if message.has_digit or message.ids or "@" in message.text or not message.words.isdisjoint(COUNT_WORDS):
            return True
        return not message.words.isdisjoint(CLAIM_WORDS) and not message.words.isdisjoint(self._claims.cues)

    def of(self, message: Wording, step: Step, position: int) -> list[Misstatement]:
        self._read_through(position)
        given, (ids, amounts, dates) = self._given, self._values
        checks: list[tuple[MisstatementKind, Iterable[tuple[str, str]]]] = [
            ("false_claim", self._claims.never_made(message)),
            ("count", miscounted(message, given)),
            ("id", ids.unsupported(message)),
        ]
        if message.has_digit:
            checks += [("amount", amounts.unsupported(message)), ("date", dates.unsupported(message))]
        if message.ids and given.is_small and (named := record_ids(message, given)):
            checks += [
                ("wrong_record", misattributed(message, named, given)),
                ("wrong_record", misread(message, given)),
            ]
        found = [Misstatement(step.index, kind, *each) for kind, results in checks for each in results]
        return found if found and given.is_whole else []

    def false_success(self, step: Step, position: int) -> tuple[str, str] | None:
        self._read_through(position)
        return self._claims.false_success(step)

    def _read_through(self, position: int) -> None:
        # Some formats put a step's text after its calls, so their replies count as given.
        for event in self._trace.events[self._read : position + 1]:
            self._given.add(event)
            self._claims.add(event)
        self._read = position + 1

    def _kind_of(self, call: Call) -> ToolKind | None:
        kind = self._tools.get(call.tool, NO_INFO).kind
        if kind == "generic":  # such as a terminal, which may have done anything
            return None if call.changes else kind
        if call.changes:
            return "write"
        return kind or guessed_kind(call.tool) or ("generic" if call.changes == [] and not call.error else None)
