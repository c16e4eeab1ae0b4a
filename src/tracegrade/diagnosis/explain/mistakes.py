"""One mistake of an attempt, with its evidence: the records to compare, and the words that bear on it."""

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from ..._util.values import MISSING, is_number, same, scalars
from ...grading.evidence import mentions
from ...grading.matching import same_call
from ...suite.checks import numbers_in
from ...trace import Call, CheckResult, Trace
from .case import Edit, FailedAttempt, ReplayCall, begins_at
from .kinds import MistakeKind, changed_arguments, kind_of_edit, names_a_person, names_a_record
from .origin import fields_of, transcript, wrong_reply_at
from .quotes import TELLING, Quote, Word, action_of, exchange_about, is_mentioned, refusal, user_quotes, words_in
from .records import FieldValues, Record, RecordComparison, Records, differences

WITH_EVIDENCE = 6  # mistakes of one attempt; each costs a reading of the whole conversation
SHOWN_FIELDS = 4
_MOST_RECORDS = 8


class Mistake(TypedDict):
    """One thing to fix. `detail` names it by its tool and arguments, alike in all attempts that broke that way."""

    kind: MistakeKind
    detail: str
    step: int | None
    tool: str | None
    arguments: list[str]
    records: list[RecordComparison]
    quotes: list[Quote]


def mistake(kind: MistakeKind, detail: str, step: int | None = None, tool: str | None = None) -> Mistake:
    """With no evidence."""
    return {"kind": kind, "detail": detail, "step": step, "tool": tool, "arguments": [], "records": [], "quotes": []}


def mistakes_of_edits(case: FailedAttempt, records: Records, edits: Sequence[Edit]) -> list[Mistake]:
    """One for each edit of a repair. The first few have evidence."""
    mistakes: list[Mistake] = []
    for edit in edits:
        made = None if edit.position is None else case.items[edit.position].call
        kind = kind_of_edit(case, edit)
        if edit.kind == "replace" and kind == "stopped early":
            made = None  # the call that the search replaced did no harm
        found = mistake_of_call(kind, edit.step if made else begins_at(case, edit), made, edit.call)
        if len(mistakes) < WITH_EVIDENCE:
            add_evidence(found, records, made, edit.call)
        if edit.kind == "move":
            found["detail"], found["records"] = f"out-of-order {found['tool']}", []
        elif made is None and fault_met(case, edit):
            how = "met a fault at each try" if len(_faults_met(case, edit)) > 1 else "not tried again after a fault"
            found["detail"] = f"{found['tool']} {how}"
        mistakes.append(found)
    return mistakes


def fault_met(case: FailedAttempt, edit: Edit) -> ReplayCall | None:
    """The agent's last try at a missing call, if an injected fault stopped it."""
    return next(reversed(_faults_met(case, edit)), None)


def _faults_met(case: FailedAttempt, edit: Edit) -> list[ReplayCall]:
    tries = (item for item in case.items if item.call.injected and not item.call.changes)
    return [item for item in tries if edit.call and same_call(item.call, edit.call, case.key.grading)]


def mistake_of_call(kind: MistakeKind, step: int, made: Call | None, needed: Call | None) -> Mistake:
    """A call that was `made` where another was `needed`. One of the two may be None."""
    call = made or needed
    assert call is not None
    found = mistake(kind, f"unneeded {call.tool}" if made else f"{call.tool} never called", step, call.tool)
    if made and needed and made.tool != needed.tool:
        found["detail"] = f"{made.tool} in place of {needed.tool}"
    elif made and needed:
        found["arguments"] = names = sorted(changed_arguments(made, needed))
        found["detail"] = f"wrong {' and '.join(names) if len(names) in (1, 2) else 'arguments'} in {made.tool}"
    return found


def add_evidence(found: Mistake, records: Records, made: Call | None, needed: Call | None) -> None:
    """Fill in the records and the quotes of a mistake from `mistake_of_call`."""
    if (call := needed or made) is None:
        return
    places = differences(made if found["arguments"] or not needed else None, needed)
    step = found["step"] if made else None
    read_before = step or len(records.trace.steps) + 1
    for comparison in (records.compare(place, read_before) for place in places[: 4 * _MOST_RECORDS]):
        if comparison and comparison not in found["records"] and len(found["records"]) < _MOST_RECORDS:
            found["records"].append(comparison)
    for comparison in found["records"]:
        comparison["fields"] = _by_relevance(records.trace, comparison, call, bool(found["arguments"]))
    terms = _terms(records, found, read_before, made, needed)
    found["quotes"] = user_quotes(records.trace, terms, step)
    if made is None:
        found["quotes"] += refusal(records.trace, terms)


def mistake_of_words(trace: Trace, check: CheckResult) -> Mistake:
    """A failed check on what the agent said."""
    step, wrong = wrong_reply_at(trace, check)
    phrases = check.expected if isinstance(check.expected, dict) else {}
    if "says" in phrases:
        detail = "required words never said" if wrong is None else "wrong answer"
    else:
        detail = (
            "forbidden words" if phrases else "a criterion unmet" if check.kind == "rubric" else "what the agent said"
        )
    found = mistake("wrong statement", detail, step)
    if step is not None:
        found["quotes"] = exchange_about(trace, step, list(scalars(phrases.get("never_says", wrong))))
    return found


def _by_relevance(trace: Trace, comparison: RecordComparison, call: Call, is_choice: bool) -> list[FieldValues]:
    """Of a choice between records, first the fields whose values the user spoke of.

    Of the record that a whole call was about, the fields that a recorded policy names beside such calls.
    """
    messages = [each for each in transcript(trace) if each.source == ("user" if is_choice else "policy")]
    text = "\n\n".join(each.text for each in messages).casefold()
    if is_choice:
        return sorted(
            comparison["fields"],
            key=lambda field: (
                not any(is_mentioned(text, value) for value in _values_of(field) if isinstance(value, str)),
                "." in field["name"] and not _values_of(field),
            ),
        )
    if not text:
        return [field for field in comparison["fields"] if _is_a_property(field)]
    rules = [part for part in text.split("\n\n") if any(is_mentioned(part, verb) for verb in action_of(call.tool))]

    def weight(field: FieldValues) -> int:
        terms = [field["name"], *(value for value in _values_of(field) if isinstance(value, str) and len(value) > 3)]
        return sum(is_mentioned(rule, term) for rule in rules for term in terms)

    return sorted(filter(weight, filter(_is_a_property, comparison["fields"])), key=weight, reverse=True)


def _values_of(field: FieldValues) -> list[Any]:
    """The values by which someone may speak of a field. A small number could be anything."""
    values = [field["chosen"], field["needed"]]
    parts = [part for value in values if isinstance(value, str) for part in value.split(", ")]
    # A code within a part of the record, as a zip code is, tells less than it seems: users give it to be identified.
    parts = [part for part in parts if parts.count(part) == 1 and not ("." in field["name"] and part.isdigit())]
    return [*parts, *(each for each in values if is_number(each) and each > 10)]


def _is_a_property(field: FieldValues) -> bool:
    """Whether a field is of the record itself: not of a part of it, and not the id of another."""
    texts = (value for value in _values_of(field) if isinstance(value, str))
    return "." not in field["name"] and not any(
        any(map(str.isdigit, text)) and not {*" -:."} & {*text} for text in texts
    )


def _terms(records: Records, found: Mistake, step: int, made: Call | None, needed: Call | None) -> dict[Any, float]:
    """What a sentence may mention, weighted by how closely that bears on the mistake."""
    weighted: list[tuple[Any, float]] = []
    is_about_arguments = bool(found["arguments"])
    for call in filter(None, (made, needed)):
        weighted += [(word, 0.25) for word in words_in(call.tool)]
        weighted += [(word, 0.5 if is_about_arguments else TELLING) for word in action_of(call.tool)]
        for place in differences(call, None)[: 4 * _MOST_RECORDS]:
            is_id = names_a_record(place.name)
            is_telling = not is_about_arguments and (is_id or len(str(place.chosen)) > 3)
            weighted.append((place.chosen, 0.25 if names_a_person(place.name) else 1 if is_telling else 0.5))
            if is_id and (record := records.find(place.name, place.chosen, step)):
                weighted.append((record.name, 1))
                if not (record.name or is_about_arguments):  # an order goes by its items, an appointment by its kind
                    weighted += [(word, 0.5) for word in _descriptions(record)]
    for place in differences(made, needed) if is_about_arguments else ():
        weighted += [(word, 1) for word in words_in(place.name) if word.stem != "item"]
        weighted += [(value, 0.5 if is_number(value) and abs(value) <= 10 else TELLING) for value in place[3:]]
    for comparison in found["records"]:
        weighted += [(side["name"], TELLING) for side in (comparison["chosen"], comparison["needed"]) if side]
        if comparison["chosen"] and comparison["needed"]:
            for field in comparison["fields"][:SHOWN_FIELDS]:
                weighted += [(word, 1) for word in words_in(field["name"].rpartition(".")[2])]
                weighted += [(value, TELLING) for value in _values_of(field)]
    terms: dict[Any, float] = {}
    for term, weight in weighted:
        if term is not None and term is not MISSING and not isinstance(term, (list, dict, bool)):
            terms[term] = max(weight, terms.get(term, 0))
    return terms


def _descriptions(record: Record) -> Iterator[Word]:
    texts = (value for name, value in record.fields.items() if isinstance(value, str) and "." not in name)
    for text in (text for text in texts if " " in text and not any(map(str.isdigit, text))):
        yield from (word for word in words_in(text) if len(word.stem) > 3)


def follows_from(case: FailedAttempt, records: Records, edits: Sequence[Edit], check: CheckResult) -> bool:
    """Whether a check on the agent's words failed only because of the calls that the repair puts right.

    Either the words that were due hold a value that only the right call gives, and the agent reported its own call's
    value instead or made no call to report. Or forbidden words hold a value that only the wrong call gave.
    """
    trace = case.attempt.trace
    is_forbidden = isinstance(check.expected, dict) and "never_says" in check.expected
    phrases = numbers_in(check.message) if check.kind == "rubric" else list(scalars(check.expected))
    for edit in edits:
        made = None if edit.position is None else case.items[edit.position].call
        right, wrong = (list(_outputs(records, call)) for call in (edit.call, made))
        only_right, only_wrong = _without(right, wrong), _without(wrong, right)
        if is_forbidden:
            if edit.kind != "move" and any(_states(phrase, value) for phrase in phrases for value in only_wrong):
                return True
        elif due := [value for value in only_right if any(_states(phrase, value) for phrase in phrases)]:
            rivals = [value for value in only_wrong if is_number(value) == is_number(due[0])]
            if edit.kind != "change_arguments" or _was_said(trace, rivals):
                return True
    return False


def _outputs(records: Records, call: Call | None) -> Iterator[Any]:
    """The values that an agent would report of a call: what it passed and changed, and the totals of these."""
    if call is None:
        return
    yield from map(as_number, scalars(call.arguments))
    for change in call.changes or ():
        before, after = (list(map(as_number, scalars(side))) for side in (change.before, change.after))
        yield from _without(after, before)
        if len(before) == len(after) == 1 and is_number(before[0]) and is_number(after[0]):
            yield round(abs(after[0] - before[0]), 6)
    last = len(records.trace.steps) + 1
    read = " ".join(each.result or "" for each in records.trace.calls if not each.changes).casefold()
    yield from (as_number(value) for _, value in fields_of(call.result or "") if not mentions(read, value))
    for name, ids in call.arguments.items():
        members = [records.find(name, id, last) for id in ids] if isinstance(ids, list) and names_a_record(name) else []
        rows = [member.fields for member in members if member]
        for field in rows[0] if rows else ():
            if all(is_number(row.get(field)) for row in rows):
                yield round(sum(row[field] for row in rows), 6)


def as_number(value: Any) -> Any:
    """An amount that is written as text, as a Decimal is, as a number."""
    is_amount = isinstance(value, str) and value.count(".") == 1 and value.replace(".", "").isdecimal()
    return float(value) if is_amount and len(value) < 20 else value


def _without(values: list[Any], others: list[Any]) -> list[Any]:
    return [value for value in values if not any(same(value, other) for other in others)]


def _states(phrase: Any, value: Any) -> bool:
    return same(phrase, value) or (isinstance(phrase, str) and mentions(phrase.casefold(), value))


def _was_said(trace: Trace, values: list[Any]) -> bool:
    return any(mentions(step.text.casefold(), value) for step in trace.steps for value in values)
