"""Puts a repair into sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

from ..._util.values import MISSING, brief, is_number, normalise_numbers, same, scalars, shorten
from ...grading.tool_schemas import words_of
from ...trace import Call, CheckResult, Trace
from ..prompts import PromptEdit
from .case import Edit, FailedAttempt, begins_at
from .kinds import changed_arguments, kind_of_edit, names_a_person
from .mistakes import SHOWN_FIELDS, Mistake, as_number, fault_met
from .origin import TranscriptMessage, field_holding, fields_of, first_appearance
from .records import Difference, RecordComparison, differences

_MOST_LISTED = 4  # calls, records or values in one sentence
_CALL_WIDTH = 170
_MOST_LINES = 3  # of a changed prompt


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:].rstrip(".") + "."


def _goes_earlier(case: FailedAttempt, edit: Edit) -> bool:
    """Whether a move is to an earlier place. A move before the very next call puts it ahead of its own step."""
    if edit.event is not None:
        return (edit.event, edit.before) <= (case.items[edit.position or 0].event, edit.position)
    return (edit.before or 0) <= (edit.position or 0) + 1


def what_happened(case: FailedAttempt, edits: Sequence[Edit], mistakes: Sequence[Mistake]) -> list[str]:
    """Sentences on what the agent did wrong. There is a mistake for each edit, and they are sorted by `begins_at`."""
    sentences: list[str] = []
    pairs = zip(edits, mistakes, strict=True)
    for (is_missing, step), group in groupby(pairs, lambda pair: (_is_missing(*pair), begins_at(case, pair[0]))):
        members = list(group)
        if is_missing:
            sentences += _of_missing_calls(case, [edit for edit, _ in members], step)
            sentences += evidence(*(mistake for _, mistake in members))
            continue
        for edit, mistake in members:
            sentences += [*_of_call_made(case, edit, mistake), *evidence(mistake)]
    return list(dict.fromkeys(sentences))


def _is_missing(edit: Edit, mistake: Mistake) -> bool:
    return edit.kind == "insert" or (edit.kind == "replace" and mistake["kind"] == "stopped early")


def _of_missing_calls(case: FailedAttempt, edits: Sequence[Edit], step: int) -> Iterator[str]:
    shown = Counter(_shown(edit.call) for edit in edits if edit.call)
    calls = _first_few([f"{count} calls of " * (count > 1) + text for text, count in shown.items()])
    if edits[0].source is None and edits[0].kind == "insert":
        yield f"A rule asks for {calls} before step {step}."
    else:
        verb, pronoun = ("was", "it") if len(edits) == 1 else ("were", "them")
        yield f"{calls} {verb} never done; the agent left {pronoun} at step {step}."
    for edit in edits:
        if item := fault_met(case, edit):
            yield f"Its try at step {item.step} met an injected {item.call.injected}."
    tools = {edit.call.tool for edit in edits if edit.call}
    last_tries = {item.call.tool: item for item in case.items if item.call.tool in tools}
    for item in last_tries.values():
        if item.call.error and not item.call.injected:
            yield f"Its try of {item.call.tool} at step {item.step} failed ({_failure(item.call)})."


def _of_call_made(case: FailedAttempt, edit: Edit, mistake: Mistake) -> Iterator[str]:
    assert edit.position is not None
    made = case.items[edit.position].call
    if edit.kind == "change_arguments" and edit.call:
        yield from _wrong_arguments(case.attempt.trace, edit.step, made, edit.call, mistake)
    elif edit.call:
        failed = f", which failed ({_failure(made)})" if made.error else ""
        yield f"Step {edit.step} called {_shown(made)}{failed}, where {edit.call.tool} was needed."
    elif edit.kind == "move":
        is_late = _goes_earlier(case, edit)
        yield f"Step {edit.step} called {_shown(made)} too {'late' if is_late else 'early'}."
    else:
        yield f"Step {edit.step} called {_shown(made)}, {_why_unneeded(case, edit.position)}."


def evidence(*mistakes: Mistake) -> Iterator[str]:
    """Sentences on the records and quotes of one mistake, or of several calls that are missing together."""
    records = [each for mistake in mistakes for each in mistake["records"]]
    yield from _compared(records) if mistakes[0]["arguments"] else _concerned(records)
    for speaker, most in (("user", 1 + min(len(mistakes), 2)), ("agent", 1)):
        quotes = {
            each["text"]: each for mistake in mistakes for each in mistake["quotes"] if each["speaker"] == speaker
        }
        shown = sorted(list(quotes.values())[:most], key=lambda each: each["message"] or 0)
        for (turn, step), same_message in groupby(shown, lambda each: (each["turn"], each["step"])):
            when = f"in turn {turn}" if step is None else f"at step {step}"
            yield f"The {speaker} said {when}: “{' … '.join(each['text'] for each in same_message)}”"


def _compared(records: Sequence[RecordComparison]) -> Iterator[str]:
    for each in [each for each in records if each["chosen"] and each["needed"]][:_MOST_LISTED]:
        assert each["needed"] is not None
        unread = ", which it had not looked up" if each["needed"]["step"] is None else ""
        yield f"It chose {_record(each, 'chosen')}; needed {_record(each, 'needed')}{unread}."
    if left_out := [_record(each, "needed", briefly=True) for each in records if not each["chosen"]]:
        yield f"It left out {_first_few(left_out)}."
    if extra := [_record(each, "chosen", briefly=True) for each in records if not each["needed"]]:
        yield f"It should not have included {_first_few(extra)}."


def _concerned(records: Sequence[RecordComparison]) -> Iterator[str]:
    """Of the records that a whole call was about: their names, or else what the policy may ask of them."""
    records = [each for each in records if not names_a_person(each["argument"])]
    if names := [
        side["name"] for each in records for side in (each["chosen"], each["needed"]) if side and side["name"]
    ]:
        yield f"That concerns {_first_few(names)}."
    elif described := [_record(each, "chosen" if each["chosen"] else "needed") for each in records if each["fields"]]:
        yield f"That concerns {described[0]}."


def _record(comparison: Any, side: str, *, briefly: bool = False) -> str:
    """As in `"7706" (Keyboard: backlight white)`. With `briefly`, a record that has a name goes by that alone."""
    record = comparison[side]
    fields = [] if briefly and record["name"] else comparison["fields"][:SHOWN_FIELDS]
    values = (f"{each['name'].rpartition('.')[2]} {_plainly(each[side])}" for each in fields if each[side] is not None)
    about = ": ".join(filter(None, [record["name"], ", ".join(values)]))
    return f"{_value(record['id'])} ({about})" if about else _value(record["id"])


def _plainly(value: Any) -> str:
    if not (isinstance(value, str) and value):
        return brief(normalise_numbers(value), 60)
    return f"[{shorten(value, 60)}]" if "," in value else shorten(value, 60)


def where_due(trace: Trace, check: CheckResult) -> Iterator[str]:
    """Where the agent had read a value that it should have said."""
    wanted = list(scalars(check.expected.get("says"))) if isinstance(check.expected, dict) else []
    if len(wanted) == 1 and len(str(wanted[0])) > 2:
        found = first_appearance(trace, value := as_number(wanted[0]), len(trace.steps) + 1)
        if found.call and (name := field_holding(found.text, value)):
            yield f"That is the field {name}, which it read at step {found.step}."


def changed_since(baseline: str, changes: Sequence[PromptEdit]) -> str:
    """What changed in the prompt and tools of the agent that erred, since a run in which the task passed."""
    phrases = []
    for change in changes[:_MOST_LINES]:
        owner = f"{change['agent']}'s" if change["agent"] else "the agent's"
        place = f"the {change['part']} of {change['tool']}" if change["tool"] else f"{owner} {change['part']}"
        removed, added = (_lines(change["removed"]), _lines(change["added"]))
        how = f"went from {removed} to {added}" if removed and added else f"lost {removed}" if removed else ""
        phrases.append(f"{place} {how or f'gained {added}'}")
    more = f" ({len(changes) - len(phrases):,} more changes are in --json)" * (len(changes) > len(phrases))
    what = f"Since then, {'; '.join(phrases)}{more}.".replace(".”.", ".”")
    what = what if phrases else "The recorded prompt and tools of this agent are the same."
    return f"The task passed in {baseline}. {what}"


def _lines(lines: Sequence[str]) -> str:
    more = f" and {len(lines) - _MOST_LINES:,} more lines" * (len(lines) > _MOST_LINES)
    return f"“{' '.join(shorten(line, 200) for line in lines[:_MOST_LINES])}”{more}" if lines else ""


def remedy(case: FailedAttempt, edits: Sequence[Edit]) -> str:
    """The edits as the first half of a sentence."""
    phrases = []
    for edit in edits:
        if edit.position is None:
            continue
        made, at = case.items[edit.position].call, f" at step {edit.step}" if len(edits) > 1 else ""
        if edit.kind == "change_arguments" and edit.call:
            names = changed_arguments(made, edit.call)
            shown = _arguments(edit.call, names)
            phrases.append(f"with {shown if len(shown) <= 100 else f'the right {_listed(names)}'}{at}")
        elif edit.call and kind_of_edit(case, edit) == "stopped early":
            phrases.append(f"with the missing call in place of {made.tool} at step {edit.step}")
        elif edit.call:
            phrases.append(f"with {_shown(edit.call)}{at} instead")
        elif edit.kind == "move":
            phrases.append(f"with the call{at} moved {destination(case, edit)}")
        else:
            phrases.append(f"without the call{at}" if at else "without that call")
    if inserts := [edit for edit in edits if edit.kind == "insert"]:
        early = [edit.step for edit in inserts if edit.step < begins_at(case, edit)]
        timing = f" before step {min(early)}" if early else ""
        phrases.append(f"with the missing call{'s' * (len(inserts) > 1)}{timing}")
    text = _listed(phrases)
    return text[0].upper() + text[1:] + "," * (len(phrases) > 1)


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _first_few(parts: Sequence[str]) -> str:
    parts = list(dict.fromkeys(parts))
    return _listed([*parts[:_MOST_LISTED], *[f"{len(parts) - _MOST_LISTED:,} more"] * (len(parts) > _MOST_LISTED)])


def destination(case: FailedAttempt, edit: Edit) -> str:
    assert edit.before is not None and edit.position is not None
    if edit.turn is not None and edit.turn != case.turn_of(case.items[edit.position]):
        return f"to turn {edit.turn}"
    other = case.items[edit.before if _goes_earlier(case, edit) else edit.before - 1]
    place = f"step {other.step}" if other.step != edit.step else f"{other.call.tool} in the same step"
    return f"{'before' if _goes_earlier(case, edit) else 'after'} {place}"


def _wrong_arguments(trace: Trace, step: int, made: Call, new: Call, mistake: Mistake) -> Iterator[str]:
    """Records are described by `evidence`. Of any other value, this says where the wrong and the right one stood."""
    names = changed_arguments(made, new)
    kept = [name for name in made.arguments if name not in names][:1]
    subject = f"Step {step} called " + (f"{made.tool}({_arguments(made, kept)})" if kept else made.tool)
    failed = f", which failed ({_failure(made)})" if made.error else ""
    ids = [side["id"] for each in mistake["records"] for side in (each["chosen"], each["needed"]) if side]
    places = differences(made, new)
    of_records = [each for each in places if each.chosen in ids or each.needed in ids]
    # A record that is left out or one too many takes the rest of its entry with it.
    entries = tuple(each.path.rpartition("]")[0] + "]" for each in of_records if MISSING in (each.chosen, each.needed))
    values = [each for each in places if each not in of_records and not each.path.startswith(entries)]
    if made.raw_arguments is not None:
        yield f"{subject} with arguments that are not valid JSON{failed}."
    elif len(values) == 1 and not ids and values[0].path in made.arguments:
        known = _source(trace, values[0], values[0].needed, step)
        where = known and _where_known(known, values[0].needed)
        yield f"{subject} with {_arguments(made, names)}{failed}{f'; {where}' if where else ''}."
    else:
        yield f"{subject} with the wrong {_listed(names)}{failed}."
        if values:
            yield f"It gave {_first_few([_contrast(each) for each in values])}."
    if values and not ids and made.raw_arguments is None:
        if source := _source(trace, values[0], values[0].chosen, step):
            yield _where_from(source, values[0].chosen)
        yield from _gap(trace, values[0], step)


def _contrast(place: Difference) -> str:
    if place.chosen is MISSING:
        return f"no {place.path} (needed {_value(place.needed)})"
    return f"{place.path}={_value(place.chosen)} (needed {'none' if place.needed is MISSING else _value(place.needed)})"


def _source(trace: Trace, place: Difference, value: Any, step: int) -> TranscriptMessage | None:
    """Where a value first stood. None for a small whole number, which stands in many places by chance."""
    if not (isinstance(value, str) or is_number(value)):
        return None
    found = first_appearance(trace, value, step)
    if not (is_number(value) and abs(value) <= 10 and value == int(value)):
        return found
    field = field_holding(found.text, value) if found.call else None
    return found if field and words_of(field) == words_of(place.name) else None


def _gap(trace: Trace, place: Difference, step: int) -> Iterator[str]:
    """Names the field by which an amount is off, such as a shipping fee, if there is just one."""
    chosen, needed = as_number(place.chosen), as_number(place.needed)
    if not all(is_number(each) and abs(each) < 1e15 for each in (chosen, needed)):
        return
    if (gap := round(abs(chosen - needed), 6)) in (0, 1, 2):  # some field holds these by chance
        return
    read = [(each.index, call) for each in trace.steps[: step - 1] for call in each.calls if not call.error]
    fields = {name: at for at, call in read for name, value in fields_of(call.result or "") if as_number(value) == gap}
    if len(fields) == 1 and gap not in (chosen, needed):
        [(name, at)] = fields.items()
        how = "much" if chosen > needed else "little"
        yield f"That is {_value(gap)} too {how}, as much as the field {name} read at step {at}."


def _failure(call: Call) -> str:
    return shorten((call.result or "no reply").removeprefix("Error: "), 100)


def _where_known(passage: TranscriptMessage, value: Any) -> str | None:
    if passage.source == "user":
        return f"the user gave {_value(value)} in turn {passage.turn}"
    if passage.source == "policy" and isinstance(value, str):
        return f"the policy names {_value(value)}"
    if passage.source != "tool":
        return None
    if name := field_holding(passage.text, value):
        return f"the field {name}, read at step {passage.step}, is {_value(value)}"
    return f"step {passage.step} had read {_value(value)}"


def _where_from(passage: TranscriptMessage, value: Any) -> str:
    shown = _value(value)
    if passage.call:
        name = field_holding(passage.text, value)
        place = f"the field {name} in the reply" if name else "in the reply"
        return f"The value {shown} is {place} of {passage.call.tool} at step {passage.step}."
    how = "made it up or worked it out" if any(map(str.isdigit, shown)) else "chose it itself"
    return {
        "user": f"The value {shown} is the user's, from turn {passage.turn}.",
        "agent": f"The agent itself first wrote {shown}, at step {passage.step}.",
        "policy": f"Only the policy names {shown}.",
        "nobody": f"Nobody had given {shown}: the agent {how}.",
    }[passage.source]


def _why_unneeded(case: FailedAttempt, position: int) -> str:
    call = case.items[position].call
    for earlier in reversed(case.items[:position]):
        if earlier.call.changes and earlier.call.tool == call.tool and same(earlier.call.arguments, call.arguments):
            unaware = ", though it reported a failure" if earlier.call.injected else ""
            return f"which step {earlier.step} had already done{unaware}"
    return "which the task does not call for"


def _value(value: Any) -> str:
    return brief(normalise_numbers(value), 100)


def _arguments(call: Call, names: Sequence[str]) -> str:
    return ", ".join(
        f"{name}={_value(call.arguments[name])}" if name in call.arguments else f"no {name}" for name in names
    )


def _shown(call: Call) -> str:
    """A long call is cut after a whole argument."""
    names = list(call.arguments)
    widths = accumulate(len(_arguments(call, [name])) for name in names)
    kept = names[: max(1, sum(width <= _CALL_WIDTH for width in widths))]
    return f"{call.tool}({_arguments(call, kept)}{', …' * (len(kept) < len(names))})"
