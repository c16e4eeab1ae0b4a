"""Puts a repair into sentences."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from ..._util.values import brief, normalise_numbers, same, shorten
from ...grading.matching import same_call
from ...trace import Call
from .case import Edit, FailedAttempt, ReplayCall, begins_at
from .kinds import changed_arguments
from .origin import TranscriptMessage, differing_values, field_holding, first_appearance


def cause_of(case: FailedAttempt, edit: Edit) -> str:
    """A short name for the mistake, which is the same for attempts that broke in the same way."""
    made = None if edit.position is None else case.items[edit.position].call
    if made is None:
        how = "not tried again after a fault" if _fault_met(case, edit) else "never called"
        return f"{edit.call.tool if edit.call else ''} {how}"
    if edit.call is None:
        return f"{'unneeded' if edit.kind == 'drop' else 'out-of-order'} {made.tool}"
    if edit.kind == "replace":
        return f"{made.tool} in place of {edit.call.tool}"
    names = sorted(changed_arguments(made, edit.call))
    return f"wrong {' and '.join(names) if len(names) <= 2 else 'arguments'} in {made.tool}"


def _fault_met(case: FailedAttempt, edit: Edit) -> ReplayCall | None:
    tries = (item for item in reversed(case.items) if item.call.injected and not item.call.changes)
    return next((item for item in tries if edit.call and same_call(item.call, edit.call, case.key.grading)), None)


def _goes_earlier(edit: Edit) -> bool:
    """Whether a move is to an earlier place. A move before the very next call puts it ahead of its own step."""
    return (edit.before or 0) <= (edit.position or 0) + 1


def what_happened(case: FailedAttempt, edits: Sequence[Edit]) -> Iterator[str]:
    """Sentences on what the agent did wrong. The edits must be sorted by `begins_at`."""
    for (is_insert, step), group in groupby(edits, lambda edit: (edit.kind == "insert", begins_at(case, edit))):
        members = list(group)
        if not is_insert:
            yield from (sentence for edit in members for sentence in _of_call_made(case, edit))
            continue
        calls = _listed([_shown(edit.call) for edit in members if edit.call])
        if members[0].source is None:
            yield f"A rule asks for {calls} before step {step}."
        else:
            verb, pronoun = ("was", "it") if len(members) == 1 else ("were", "them")
            yield f"{calls} {verb} never done; the agent left {pronoun} at step {step}."
        for item in filter(None, (_fault_met(case, edit) for edit in members)):
            yield f"Its try at step {item.step} met an injected {item.call.injected}."


def _of_call_made(case: FailedAttempt, edit: Edit) -> Iterator[str]:
    assert edit.position is not None
    made = case.items[edit.position].call
    if edit.kind == "change_arguments" and edit.call:
        yield from _wrong_arguments(case, edit.step, made, edit.call)
    elif edit.call:
        yield f"Step {edit.step} called {_shown(made)}, where {edit.call.tool} was needed."
    elif edit.kind == "move":
        is_late = _goes_earlier(edit)
        yield f"Step {edit.step} called {_shown(made)} too {'late' if is_late else 'early'}."
    else:
        yield f"Step {edit.step} called {_shown(made)}, {_why_unneeded(case, edit.position)}."


def remedy(case: FailedAttempt, edits: Sequence[Edit]) -> str:
    """The edits as the first half of a sentence."""
    phrases = []
    for edit in edits:
        if edit.position is None:
            continue
        made, at = case.items[edit.position].call, f" at step {edit.step}" if len(edits) > 1 else ""
        if edit.kind == "change_arguments" and edit.call:
            phrases.append(f"with {_arguments(edit.call, changed_arguments(made, edit.call))}{at}")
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


def destination(case: FailedAttempt, edit: Edit) -> str:
    assert edit.before is not None and edit.position is not None
    other = case.items[edit.before if _goes_earlier(edit) else edit.before - 1]
    place = f"step {other.step}" if other.step != edit.step else f"{other.call.tool} in the same step"
    return f"{'before' if _goes_earlier(edit) else 'after'} {place}"


def _wrong_arguments(case: FailedAttempt, step: int, made: Call, new: Call) -> Iterator[str]:
    trace = case.attempt.trace
    names = changed_arguments(made, new)
    kept = [name for name in made.arguments if name not in names][:1]
    subject = f"{made.tool}({_arguments(made, kept)})" if kept else made.tool
    given = "arguments that are not valid JSON" if made.raw_arguments is not None else _arguments(made, names)
    sentence = f"Step {step} called {subject} with {given}"
    if made.error:
        sentence += f", which failed ({shorten((made.result or '').removeprefix('Error: '), 100)})"
    name, wrong = next(differing_values(made, new), (None, None))
    right = next((value for argument, value in differing_values(new, made) if name in (None, argument)), None)
    if right is not None and (known := _where_known(first_appearance(trace, right, step), right)):
        sentence += f"; {known}"
    yield sentence + "."
    if wrong is not None:
        yield _where_from(first_appearance(trace, wrong, step), wrong)


def _where_known(passage: TranscriptMessage, value: Any) -> str | None:
    if passage.source == "user":
        return f"the user gave {_value(value)} in turn {passage.turn}"
    if passage.source != "tool":
        return None
    if name := field_holding(passage.text, value):
        return f"the field {name}, read at step {passage.step}, is {_value(value)}"
    return f"step {passage.step} had read {_value(value)}"


def _where_from(passage: TranscriptMessage, value: Any) -> str:
    shown = _value(value)
    if passage.call:
        name = field_holding(passage.text, value)
        place = f"the field {name} in the reply" if name else "the reply"
        return f"The agent took {shown} from {place} of {passage.call.tool} at step {passage.step}."
    return {
        "user": f"The value {shown} is the user's, from turn {passage.turn}.",
        "agent": f"The agent itself first wrote {shown}, at step {passage.step}.",
        "policy": f"Only the policy names {shown}.",
        "nobody": f"Nobody had given {shown}: the agent made it up or worked it out.",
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
    return f"{call.tool}({shorten(_arguments(call, list(call.arguments)), 200)})"
