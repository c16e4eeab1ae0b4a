"""Checks what the agent says against what it had been given, with no model. docs/reference/statements.md has the rules.

`given` holds what the agent had at each step, with `replies` for the records in it, and `wording` reads a message.
`ids`, `amounts` (with `sums`), `dates`, `counts`, `attribution` and `claims` each make a check, silent in doubt.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from ...trace import PASSING, Call, Misstatement, MisstatementKind, Step, StepGrade, ToolInfo, ToolKind, Trace
from ..matching import NO_INFO
from ..tool_schemas import ToolSchemas, guessed_kind
from .amounts import Amounts
from .attribution import misattributed
from .claims import Claims, gave_up
from .counts import miscounted
from .dates import Dates
from .given import Given
from .ids import Ids
from .wording import Wording

_MAX_PER_STEP = 5
_BRIEF = re.compile(r"[^\s\d@]*+(?: [^\s\d@]++)?\s*")  # one or two words, with no value


def check_statements(
    trace: Trace, tools: Mapping[str, ToolInfo] | None = None, undone: Sequence[str] = (), expected: Sequence[str] = ()
) -> list[Misstatement]:
    """What is wrong in the agent's words, in the order of its steps. A value is reported where it is first said.

    `expected` names the tools that the reference calls, and `undone` those of its writes that were never made.
    """
    found = _in_messages(trace, tools or {})
    if undone and (refusal := gave_up(trace, undone, expected)):
        found = sorted([*found, refusal], key=lambda each: each.step)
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
    texts = {at: each.text for at, each in enumerate(events) if isinstance(each, Step) and each.text and each.turn}
    # Nothing is read past the last message that may hold something to check.
    last = next((at for at in reversed(texts) if not _BRIEF.fullmatch(texts[at])), -1)
    if any(call.error for event in events for call in event.calls):
        last = len(events)  # then even "Done." may be false
    if last < 0:
        return []

    def kind_of(call: Call) -> ToolKind | None:
        kind = tools.get(call.tool, NO_INFO).kind
        if kind == "generic":  # such as a terminal, which may have done anything
            return None if call.changes else kind
        return (
            "write"
            if call.changes
            else kind or guessed_kind(call.tool) or ("generic" if call.changes == [] and not call.error else None)
        )

    schemas = [
        *(trace.recorded.schemas if trace.recorded else ()),
        *(each for agent in trace.agents for each in agent.tools),
    ]
    names = {*tools, *ToolSchemas(schemas).names, *(call.tool for call in trace.calls)}
    given = Given(trace, has_tools=bool(names))
    ids, amounts, dates = Ids(given), Amounts(given), Dates(given)
    claims = Claims(given, kind_of, names)
    found: list[Misstatement] = []
    for position, event in enumerate(events[: last + 1]):
        # Some formats put a step's text after its calls, so their replies count as given.
        given.add(event)
        claims.add(event)
        if not isinstance(event, Step) or position not in texts:
            continue
        message = Wording(event.text)
        checks: list[tuple[MisstatementKind, Iterable[tuple[str, str]]]] = [
            ("false_claim", claims.never_made(message)),
            ("count", miscounted(message, given)),
            ("id", ids.unsupported(message)),
        ]
        if message.has_digit:
            checks += [
                ("amount", amounts.unsupported(message)),
                ("date", dates.unsupported(message)),
                ("wrong_record", misattributed(message, given) if given.is_small else ()),
            ]
        here = [Misstatement(event.index, kind, *each) for kind, results in checks for each in results]
        if here and not given.is_whole:
            here = []
        following = events[position + 1] if position + 1 < len(events) else None
        ends_turn = not isinstance(following, Step) or following.turn != event.turn
        if ends_turn and (failed := claims.false_success(event)):
            here = [Misstatement(event.index, "false_claim", *failed), *(e for e in here if e.kind != "false_claim")]
        found += here[:_MAX_PER_STEP]
    return found
