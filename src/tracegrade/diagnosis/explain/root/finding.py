"""The root of a failed attempt: the earliest message at which one of its mistakes began."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from ...._util.values import MISSING, is_number, plain, same, scalars
from ....metrics.totals import Ratio, ratio
from ....suite.task import Task
from ....trace import Attempt, Call, CheckResult
from ..case import Edit, FailedAttempt, begins_at
from ..departures import Departure, instructions_of
from ..kinds import MistakeKind, kind_of_edit
from ..mistakes import Mistake
from ..origin import field_holding, first_appearance, wrong_reply_at
from ..quotes import Word, words_in
from ..records import Records, differences
from .choices import unrequested, wrong_values
from .dialogue import Dialogue, Finding, Party, fault_finding, is_fault, mentions_any, sentences
from .omissions import made_impossible, never_made

_ASKS = re.compile(r"\b(to know|tell me|how (many|much)|what|which|total)\b")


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


def share_by_party(roots: Iterable[Root | None]) -> list[PartyShare]:
    """The largest share first."""
    counts = Counter(root["party"] for root in roots if root)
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
    talk = Dialogue(Records(trace, repair.case.key.start if repair else None), instructions_of(trace, task))
    found = list(_of_calls(talk, repair)) if repair else []
    if any(each["kind"] == "wrong statement" for each in mistakes):
        checks = [check for check in attempt.grade.checks if check.kind == "said"]
        due = [value for check in checks for value in scalars(check.expected)]
        said = [_of_words(talk, check, due, is_alone=not found) for check in checks if not check.passed]
        found += [Beginning(finding, "wrong statement") for finding in said if finding]
    first = mistakes[0]
    if was_cut_short := first["kind"] == "crash or limit":  # what it had yet to do is no mistake of its own
        found = [each for each in found if each.kind != "stopped early" or each.finding.party == "environment"]
    if was_cut_short or not found:
        found.append(Beginning(_at_its_step(talk, attempt, first), first["kind"], first["tool"]))
    earliest = min(found, key=lambda each: (each.finding.at.message or 0, each.finding.party != "agent"))
    misled = (_misled(talk, each) for each in talk.departures if each.message < (earliest.finding.at.message or 0))
    return earliest._replace(finding=next(filter(None, misled), earliest.finding))


def _of_calls(talk: Dialogue, repair: Repair) -> Iterator[Beginning]:
    case = repair.case
    reference = [call for call in case.reference if case.is_write(call)] or list(case.passing_writes)
    for call in reference if talk.trace.divergences else ():  # where the file's environment refused what ours allows
        tries = [each for _, each in talk.replies() if each.tool == call.tool and same(each.arguments, call.arguments)]
        if tries and all(each.error for each in tries) and (finding := made_impossible(talk, call, reference)):
            yield Beginning(finding, "wrong order of actions", call.tool)
    for edit in _likely_edits(case) if repair.edits is None else repair.edits:
        made = None if edit.position is None else case.items[edit.position].call
        kind = kind_of_edit(case, edit)
        tool = edit.call if kind == "stopped early" else made or edit.call
        for finding in _of_edit(talk, repair, edit, made, reference):
            yield Beginning(finding, kind, tool and tool.tool)


def _of_edit(
    talk: Dialogue, repair: Repair, edit: Edit, made: Call | None, reference: Sequence[Call]
) -> Iterator[Finding]:
    case, needed, step = repair.case, edit.call, begins_at(repair.case, edit)
    if kind_of_edit(case, edit) == "wrong order of actions":
        what = f"called {made.tool} out of order" if made else "skipped a call that a rule asks for"
        yield Finding(talk.at_step(step), "agent", f"The agent {what}.")
    elif made and needed and made.tool == needed.tool:
        finding = wrong_values(talk, made, needed, step, reference)
        yield _given_by_user(talk, made, needed, finding) or _unknowable(talk, repair, made, needed, finding) or finding
    else:
        is_wrong = made is not None and kind_of_edit(case, edit) == "unrequested action"
        if made and is_wrong:
            yield unrequested(talk, made, step, reference)
        if needed:
            finding = never_made(talk, needed, step if is_wrong else case.gave_up_at(needed), reference)
            yield _unknowable(talk, repair, None, needed, finding) or finding


def _likely_edits(case: FailedAttempt) -> Iterator[Edit]:
    """With no repair to go by, each write that the reference lacks is paired with the most alike that is missing."""
    if case.key.grading.reference is None or case.has_script:
        return
    missing = dict(enumerate(case.missing_writes))
    for position, item in enumerate(case.items):
        if item.call.changes and item.call.actor == "agent" and position not in case.matched:
            alike = [at for at, call in missing.items() if call.tool == item.call.tool]
            at = min(alike, key=lambda at: len(differences(item.call, missing[at])), default=None)
            yield Edit(
                "drop" if at is None else "change_arguments",
                item.step,
                position,
                missing.pop(at or 0) if alike else None,
            )
    yield from (Edit("insert", 0, call=call, source=at) for at, call in missing.items())


def _is_value(written: str, value: Any) -> bool:
    """Whether a departure's value, as the user wrote it, is this value of a call."""
    if is_number(value):
        return mentions_any(written.casefold(), [value])
    text = str(value).casefold().lstrip("#")
    return text == written.casefold().lstrip("$€£") or (written.count("-") > 0 and text.endswith(written))


def _at_departure(talk: Dialogue, departure: Departure) -> Finding:
    return Finding(next(each for each in talk.messages if each.message == departure.message), "user", departure.reason)


def _given_by_user(talk: Dialogue, made: Call, needed: Call, finding: Finding) -> Finding | None:
    """The wrong value is one that the user had no way to know."""
    wrong = [place.chosen for place in differences(made, needed) if place.chosen is not MISSING]
    for each in talk.departures:
        is_first = each.message <= (finding.at.message or 0) and not _corrected(talk, each)
        if is_first and each.value and any(_is_value(each.value, value) for value in wrong):
            return _at_departure(talk, each)
    return None


def _corrected(talk: Dialogue, departure: Departure) -> bool:
    """Whether the user went on to give the value of its instructions, while the agent could still use it."""
    uses = [reply.message or 0 for reply, call in talk.replies() if call.changes and _passes(call, departure.value)]
    later = (each for each in talk.spoken if departure.message < (each.message or 0) < min(uses, default=10**9))
    return any(each.source == "user" and mentions_any(each.text, [departure.instead_of]) for each in later)


def _passes(call: Call, written: str | None) -> bool:
    return written is not None and any(_is_value(written, value) for value in scalars(call.arguments))


def _misled(talk: Dialogue, departure: Departure) -> Finding | None:
    """The user gave another value than its instructions, the agent looked that up, and it never got the right one."""
    calls = [call for _, call in talk.replies()]
    was_used = any(_passes(call, departure.value) for call in calls)
    if departure.instead_of is None or not was_used or any(_passes(call, departure.instead_of) for call in calls):
        return None
    return None if _corrected(talk, departure) else _at_departure(talk, departure)


def _unknowable(talk: Dialogue, repair: Repair, made: Call | None, needed: Call, finding: Finding) -> Finding | None:
    """The task expects a label or a code that is in nothing which the agent could read.

    Numbers, dates and proper names can be worked out or known, so they never count.
    """
    case = repair.case
    free_text = case.key.grading.tools[needed.tool].free_text if needed.tool in case.key.grading.tools else ()
    places = [place for place in differences(made, needed) if place.argument not in free_text]
    labels = [place for place in places if isinstance(place.needed, str) and _LABEL.fullmatch(place.needed)]
    if (
        finding.party != "agent"
        or case.passing_writes
        or not talk.knows_the_request
        or not labels
        or (made and len(labels) < len(places))
    ):
        return None
    earlier = case.reference[: next((at for at, call in enumerate(case.reference) if call is needed), 0)]
    texts = [talk.request, json.dumps([*repair.schemas, *(agent.tools for agent in talk.trace.agents)], default=str)]
    texts += [each.text for each in talk.messages if each.source != "agent"] + [call.result or "" for call in earlier]
    readable = "\n".join(texts).casefold().replace("_", " ")
    unknown = [place for place in labels if not mentions_any(readable, _parts(place.needed))]
    if made is None and not (
        "?" in finding.at.text
        and any(mentions_any(finding.at.text.casefold(), words_in(each.name)) for each in unknown)
    ):
        return None  # it left the call for some other reason than that it had to ask
    if not unknown or (made and len(unknown) < len(labels)):
        return None
    stored = "\n".join(value for value in scalars(plain(case.key.start.get())) if isinstance(value, str)).casefold()
    if any(place.needed.casefold() in stored for place in unknown):
        return None
    place = unknown[0]
    reason = f'The task expects {place.name}="{place.needed}", which is in no message, policy, tool schema or record.'
    return Finding(finding.at, "task", reason)


_LABEL = re.compile(r"[a-z]{3,}(?:[ _-][a-z]+){0,3}|[A-Z]{2,}[_-]?\d+")


def _parts(label: str) -> list[Any]:
    """A code counts only whole. Any word of a label is a hint."""
    return (
        [label]
        if not label.islower()
        else [label, *(Word(word.stem[:5]) for word in words_in(label) if len(word.stem) > 2)]
    )


def _of_words(talk: Dialogue, check: CheckResult, due: list[Any], *, is_alone: bool) -> Finding | None:
    """A wrong or missing answer. Beside a wrong call it counts only if it is plainly the answer to a question."""
    trace = talk.trace
    step, wrong = wrong_reply_at(trace, check)
    if step is None:
        return None
    if check.step is not None:
        return Finding(talk.at_step(step), "agent", "The agent said here what it must not say.")
    wanted = next(scalars(check.expected), None)
    if wrong is not None and not any(str(wrong) == str(each) for each in due):  # it may be another answer that was due
        if not (is_alone or _answers_a_question(talk, step, wrong)):
            return None
        return Finding(talk.at_step(step), "agent", f"The agent first gave {wrong} here, where {wanted} was due.")
    read = first_appearance(trace, wanted, len(trace.steps) + 1) if wanted is not None else None
    name = read and read.call and field_holding(read.text, wanted)
    words = words_in(name or "")
    questions = (each for each in talk.spoken if each.source == "user" and mentions_any(each.text, words[:1]))
    if (question := next(questions, None)) and read:
        replies = (
            each for each in talk.after(question) if each.source == "agent" and (each.step or 0) > (read.step or 0)
        )
        if answer := next((each for each in replies if mentions_any(each.text, words[:1])), None):
            return Finding(answer, "agent", f"The agent answered here without the {name} that it had read.")
    return (
        Finding(talk.at_step(step), "agent", "The agent's reply here lacks what it had to say.") if is_alone else None
    )


def _answers_a_question(talk: Dialogue, step: int, value: Any) -> bool:
    """Whether the sentence that gives the value shares a word with a question of the user's."""
    asked = (part for each in talk.before(step) if each.source == "user" for part in sentences(each.text))
    words = {word for part in asked if _ASKS.search(part) for word in re.findall(r"[^\W\d]{5,}", part)}
    giving = (part for part in sentences(talk.at_step(step).text.casefold()) if mentions_any(part, [value]))
    return any(mentions_any(part, words) for part in giving)


def _at_its_step(talk: Dialogue, attempt: Attempt, mistake: Mistake) -> Finding:
    """A mistake that no edit describes. A fault that the agent never got past is the environment's."""
    replies = list(talk.replies())
    for at, (reply, call) in enumerate(replies):
        if is_fault(call):
            tries = [each for _, each in replies[at:] if each.tool == call.tool]
            if all(each.error and not each.changes for each in tries) and (len(tries) > 1 or call is replies[-1][1]):
                return fault_finding(reply, "no later try went through")
    if stop := next(
        (each for each in talk.departures if each.kind == "stops" and mistake["kind"] == "stopped early"), None
    ):
        return _at_departure(talk, stop)
    step = mistake["step"] or len(attempt.trace.steps)
    reason = (
        f"The agent's first mistake is here: {mistake['detail']}."
        if mistake["step"]
        else "No earlier mistake was found."
    )
    return Finding(talk.at_step(step), "agent", reason)
