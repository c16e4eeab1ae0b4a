"""The root of a failed attempt: the earliest message at which one of its mistakes began."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from ...._util.values import MISSING, is_number, same, scalars
from ....metrics.totals import Ratio, ratio
from ....suite.task import Task
from ....trace import Attempt, Call
from ..case import Edit, FailedAttempt, begins_at
from ..departures import Departure, instructions_of
from ..kinds import MistakeKind, kind_of_edit
from ..mistakes import Mistake
from ..records import Records, differences
from .actions import made_impossible, never_made, offer_turned_down, unrequested
from .answers import of_answers
from .choices import wrong_values
from .dialogue import Dialogue, Finding, Party, number_of
from .open_tasks import unknowable
from .wording import mentions_any

_MOST_EDITS = 8  # the first of a long repair; later ones seldom begin earlier


class Root(TypedDict):
    """Where a failure began, and whose fault it was.

    `message` counts from 1, as `broke_at_message` does. A user's message has no `step`. `source` is there only if a
    judge chose it.
    """

    message: int
    step: int | None
    party: Party
    kind: MistakeKind
    source: NotRequired[Literal["judge"]]


class PartyShare(TypedDict):
    """The `share` of the explained attempts whose root is this party's."""

    party: Party
    share: Ratio


class Repair(NamedTuple):
    """What replay found. `edits` is None if no repair passed, and `schemas` are those of the tools."""

    case: FailedAttempt
    edits: Sequence[Edit] | None
    schemas: Sequence[dict[str, Any]] = ()


class Beginning(NamedTuple):
    """Where a mistake of this kind, with this tool, began."""

    finding: Finding
    kind: MistakeKind
    tool: str | None = None


def share_by_party(explanations: Iterable[Mapping[str, Any]]) -> list[PartyShare]:
    """The largest share first. The root of an unexplained failure is a guess, and counts only if a judge chose it."""
    counts = Counter(
        root["party"]
        for each in explanations
        if (root := each["root"]) and ("source" in root or "unexplained" not in (each["cause"], root["kind"]))
    )
    return [{"party": party, "share": ratio(count, counts.total())} for party, count in counts.most_common()]


def as_root(finding: Finding, kind: MistakeKind) -> Root:
    return {"message": finding.at.message or 0, "step": finding.at.step, "party": finding.party, "kind": kind}


def find_root(
    attempt: Attempt, mistakes: Sequence[Mistake], task: Task | None = None, repair: Repair | None = None
) -> Beginning | None:
    """The earliest of the messages at which the mistakes began. None for an empty trace."""
    trace = attempt.trace
    if not trace.events:
        return None
    records = Records(trace, repair.case.key.start if repair else None)
    talk = Dialogue(attempt, records, instructions_of(trace, task))
    found = list(_of_calls(talk, repair)) if repair else []
    if any(each["kind"] == "wrong statement" for each in mistakes):
        checks = [check for check in attempt.grade.checks if check.kind == "said"]
        found += [Beginning(each, "wrong statement") for each in of_answers(talk, checks, is_alone=not found)]
    first = mistakes[0]
    if was_cut_short := first["kind"] == "crash or limit":  # what it had yet to do is no mistake of its own
        found = [each for each in found if each.kind != "stopped early" or each.finding.party == "environment"]
    if was_cut_short or not found:
        found.append(Beginning(_without_edits(talk, first), first["kind"], first["tool"]))
    earliest = min(found, key=lambda each: (number_of(each.finding.at), each.finding.party != "agent"))
    earlier = (each for each in talk.departures if each.message < number_of(earliest.finding.at))
    misled = next((_blamed(talk, each) for each in earlier if _misled(talk, each)), None)
    return earliest._replace(finding=misled or earliest.finding)


def _of_calls(talk: Dialogue, repair: Repair) -> Iterator[Beginning]:
    case = repair.case
    reference = [call for call in case.reference if case.is_write(call)] or list(case.passing_writes)
    for call in reference if talk.trace.divergences else ():  # where the file's environment refused what ours allows
        tries = [each for _, each in talk.replies if each.tool == call.tool and same(each.arguments, call.arguments)]
        if tries and all(each.error for each in tries) and (finding := made_impossible(talk, call, reference)):
            yield Beginning(finding, "wrong order of actions", call.tool)
    edits = _likely_edits(case) if repair.edits is None else sorted(repair.edits, key=lambda edit: edit.step)
    for edit in islice(edits, _MOST_EDITS):
        made = None if edit.position is None else case.items[edit.position].call
        kind = kind_of_edit(case, edit)
        subject = edit.call if kind == "stopped early" else made or edit.call
        for finding in _of_edit(talk, repair, edit, made, reference):
            yield Beginning(finding, kind, subject.tool if subject else None)


def _of_edit(
    talk: Dialogue, repair: Repair, edit: Edit, made: Call | None, reference: Sequence[Call]
) -> Iterator[Finding]:
    case, needed = repair.case, edit.call
    kind, step = kind_of_edit(case, edit), begins_at(case, edit)
    if kind == "wrong order of actions":
        what = f"called {made.tool} out of order" if made else "skipped a call that a rule asks for"
        yield Finding(talk.at_step(step), "agent", f"The agent {what}.")
    elif made and needed and made.tool == needed.tool:
        finding = wrong_values(talk, made, needed, step, reference)
        by_user = _given_by_user(talk, made, needed, finding)
        yield by_user or unknowable(talk, case, repair.schemas, made, needed, finding) or finding
    else:
        # A try that failed did no harm if the agent then offered the right action.
        was_made_good = made and made.error and needed and offer_turned_down(talk, needed)
        if made and kind == "unrequested action" and not was_made_good:
            yield unrequested(talk, made, step, reference)
        if needed:
            left_at = step if kind == "unrequested action" else case.gave_up_at(needed)
            finding = never_made(talk, needed, left_at, reference)
            yield unknowable(talk, case, repair.schemas, None, needed, finding) or finding


def _likely_edits(case: FailedAttempt) -> Iterator[Edit]:
    """With no repair to go by, each write that the reference lacks is paired with the most alike that is missing."""
    if case.key.grading.reference is None or case.has_script:
        return
    missing = dict(enumerate(case.missing_writes))
    for position, item in enumerate(case.items):
        if item.call.changes and item.call.actor == "agent" and position not in case.matched:
            alike = {
                at: len(differences(item.call, call)) for at, call in missing.items() if call.tool == item.call.tool
            }
            needed = missing.pop(min(alike, key=alike.__getitem__)) if alike else None
            yield Edit("change_arguments" if needed else "drop", item.step, position, needed)
    yield from (Edit("insert", 0, call=call, source=at) for at, call in missing.items())


def _without_edits(talk: Dialogue, mistake: Mistake) -> Finding:
    """Of a mistake that is known only by its step, or not even by that."""
    step = mistake["step"]
    fault = talk.lasting_fault()
    if fault and (step is None or (fault.at.step or 0) <= step):
        return fault
    stops = (each for each in talk.departures if each.kind == "stops")
    if mistake["kind"] in ("stopped early", "unexplained") and (stop := next(stops, None)):
        return _blamed(talk, stop)
    if step is None:
        return Finding(talk.at_step(len(talk.trace.steps)), "agent", "No mistake was found before the last step.")
    return Finding(talk.at_step(step), "agent", f"The agent's first mistake is here: {mistake['detail']}.")


def _blamed(talk: Dialogue, departure: Departure) -> Finding:
    return Finding(talk.at_message(departure.message), "user", departure.reason)


def _is_value(written: str | None, value: Any) -> bool:
    """Whether a departure's value, as it was written, is this value of a call. A date may lack its year."""
    if written is None or value is MISSING:
        return False
    if is_number(value):
        return mentions_any(written.casefold(), [value])
    text = str(value).casefold().lstrip("#")
    return text == written.casefold().lstrip("$€£") or ("-" in written and text.endswith(written))


def _uses(call: Call, written: str | None) -> bool:
    return any(_is_value(written, value) for value in scalars(call.arguments))


def _given_by_user(talk: Dialogue, made: Call, needed: Call, finding: Finding) -> Finding | None:
    """The user made up the wrong value. An amount may be a demand to refuse, unless it replaces the right one."""
    places = differences(made, needed)
    for each in talk.departures:
        given = [place for place in places if _is_value(each.value, place.chosen)]
        is_astray = any(not is_number(place.chosen) or _is_value(each.instead_of, place.needed) for place in given)
        if is_astray and each.message <= number_of(finding.at) and not _was_corrected(talk, each):
            return _blamed(talk, each)
    return None


def _was_corrected(talk: Dialogue, departure: Departure) -> bool:
    """Whether the user gave the value of its instructions too, while the agent could still use it."""
    writes = (reply for reply, call in talk.replies if call.changes and _uses(call, departure.value))
    end = number_of(next(writes, talk.messages[-1]))
    since = (each for each in talk.spoken if each.source == "user" and departure.message <= number_of(each) <= end)
    return any(mentions_any(each.text, [departure.instead_of]) for each in since)


def _misled(talk: Dialogue, departure: Departure) -> bool:
    """Whether the user gave another id than its instructions, the agent used that, and it never had the right one."""
    if departure.instead_of is None or departure.instead_of[0] in "$€£" or _was_corrected(talk, departure):
        return False
    calls = [call for _, call in talk.replies]
    was_used = any(_uses(call, departure.value) for call in calls)
    return was_used and not any(_uses(call, departure.instead_of) for call in calls)
