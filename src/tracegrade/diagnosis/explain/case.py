"""A failed attempt as a list of calls, and the edits that the repair search applies to that list."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from ..._util.values import MISSING, same, scalars
from ...grading.answer_key import AnswerKey
from ...grading.evidence import mentions
from ...grading.matching import NO_INFO, match_calls, same_call
from ...suite.matchers import example_of
from ...trace import Attempt, Call, Event, Message, Step, Trace

EditKind = Literal["change_arguments", "replace", "drop", "move", "insert"]  # in the order that wins a tie
KINDS: tuple[EditKind, ...] = get_args(EditKind)
MOST_EDITS_TO_IMPROVE = 6  # the sets of edits below a larger repair are too many to try
_FAREWELL = re.compile(r"\b(thanks?|bye|goodbye|cheers|that.s (all|it)|that is all)\b", re.IGNORECASE)
_ASKING = re.compile(r"[?\d]|\b(yes|yeah|sure|please|go ahead|proceed|confirm|do it|also|but)\b", re.IGNORECASE)


class ReplayCall(NamedTuple):
    """A call in a sequence to replay."""

    call: Call
    step: int
    event: int  # the index of the event that it belongs to, or stands before
    may_write: bool  # the search runs only these; a read cannot change the outcome
    must_succeed: bool = False
    is_new: bool = False  # changed, replaced or inserted
    is_own_step: bool = False  # moved or inserted, so a step of its own
    was: Call | None = None  # the call that it replaces, whose ids later calls pass on


@dataclass(frozen=True, eq=False)
class Edit:
    """One change to an attempt's calls."""

    kind: EditKind
    step: int  # of the edited call; for an insert, the step that the call goes before
    position: int | None = None  # of the edited call
    call: Call | None = None  # the new call
    before: int | None = None  # the position that a moved or inserted call goes before
    source: int | None = None  # which of the missing calls it supplies
    is_write: bool = True
    is_likely: bool = True  # False for a reordering past unrelated calls, which is tried only on its own
    turn: int | None = None  # that a moved or inserted call goes into, where the checks can tell turns apart
    event: int | None = None  # with `turn`, the index of the event that it goes into or before


class Place(NamedTuple):
    """Where a call can be put: before the call at `position`, in or before an event."""

    position: int
    event: int
    step: int
    turn: int


def distance(call: Call, other: Call) -> int:
    """The number of arguments in which two calls differ."""
    names = {*call.arguments, *other.arguments}
    return sum(not same(call.arguments.get(name, MISSING), other.arguments.get(name, MISSING)) for name in names)


def compatible(edits: Sequence[Edit]) -> bool:
    """Whether no two edits touch the same call or supply the same missing one."""
    positions = [edit.position for edit in edits if edit.position is not None]
    sources = [edit.source for edit in edits if edit.source is not None]
    return len(set(positions)) == len(positions) and len(set(sources)) == len(sources)


def edited(trace: Trace, items: Sequence[ReplayCall], edits: Sequence[Edit]) -> list[ReplayCall]:
    """The calls with the edits applied."""
    by_position = {edit.position: edit for edit in edits}
    arriving: dict[int | None, list[Edit]] = {}
    for edit in sorted(edits, key=lambda edit: (edit.event is None, edit.event, edit.source or 0)):
        arriving.setdefault(edit.before, []).append(edit)
    result = []
    for position in range(len(items) + 1):
        for edit in arriving.get(position, ()):
            call = edit.call or items[edit.position or 0].call
            if (event := edit.event) is None:
                event = items[position].event if position < len(items) else _end_of(trace)
            must_succeed = not (edit.call and edit.call.error)  # a reference call may be meant to fail
            result.append(ReplayCall(call, edit.step, event, edit.is_write, must_succeed, edit.kind == "insert", True))
        if position == len(items):
            break
        if position not in by_position:
            result.append(items[position])
        elif (new := by_position[position].call) is not None:
            is_write = by_position[position].is_write
            old = items[position]
            result.append(
                old._replace(call=new, may_write=is_write, must_succeed=not new.error, is_new=True, was=old.call)
            )
    return result


def _end_of(trace: Trace) -> int:
    """Where a call after all others goes: before the closing words, if there are any."""
    last = max((index for index, event in enumerate(trace.events) if isinstance(event, Step)), default=None)
    is_after_calls = last is not None and not any(event.calls for event in trace.events[last:])
    return last if last is not None and is_after_calls else len(trace.events)


def as_trace(trace: Trace, items: Sequence[ReplayCall], calls: Sequence[Call]) -> Trace:
    """The trace that these items would have made. `calls` holds the result of each."""
    by_event: dict[int, list[tuple[ReplayCall, Call]]] = {}
    for item, call in zip(items, calls, strict=True):
        by_event.setdefault(item.event, []).append((item, call))
    events: list[Event] = []
    for index, event in enumerate([*trace.events, None]):
        events += _split(event, by_event.get(index, []), trace.events[min(index, len(trace.events) - 1)].turn)
    for number, step in enumerate((event for event in events if isinstance(event, Step)), 1):
        step.index = number
    return Trace(trace.task, trace.trial, events)


def _split(event: Event | None, placed: list[tuple[ReplayCall, Call]], turn: int) -> Iterator[Event]:
    for is_own_step, group in groupby(placed, lambda pair: pair[0].is_own_step):
        calls = [call for _, call in group]
        if is_own_step or event is None:
            yield from (Step(0, turn, calls=[call]) for call in calls)
        else:
            yield msgspec.structs.replace(event, calls=calls)
            event = None
    if event is not None:
        yield msgspec.structs.replace(event, calls=[])


@dataclass
class FailedAttempt:
    """A failed attempt, with its calls matched to the reference's."""

    attempt: Attempt
    key: AnswerKey
    items: list[ReplayCall]  # every call, the user's too, with what the unedited replay made of it
    passing_writes: Sequence[Call] = ()  # of a trial that passed; used where there is no reference

    @property
    def has_script(self) -> bool:
        """Whether the reference is a whole solution that is not the agent's to call, such as a hidden patch."""
        task = self.key.task
        return task.options.reference_is_script and any(call.actor != "agent" for call in task.reference or ())

    @cached_property
    def matched(self) -> dict[int, int]:
        """Maps the position of each call that ran to the index of the reference call that it matches."""
        return self.matched_before(len(self.items))

    def matched_before(self, end: int, *, answered_only: bool = False) -> dict[int, int]:
        ran = [
            position
            for position, item in enumerate(self.items[:end])
            if item.call.reached_the_tool and not (answered_only and item.call.error and not item.call.changes)
            if not self.came_too_early(item.call)
        ]
        pairs = match_calls([self.items[at].call for at in ran], self.key.grading.reference or [], self.key.grading)
        return {ran[at]: index for at, index in pairs.items()}

    def came_too_early(self, call: Call) -> bool:
        """Whether an app refused a write that it takes only in a later turn, as when the user must confirm it."""
        later = (each for each in self.reference if each.tool == call.tool and each.turn > call.turn > 0)
        return not call.changes and any(each.changes for each in later)

    @cached_property
    def reference(self) -> list[Call]:
        """The reference as runnable calls, with the changes that each made when the reference ran."""
        return [
            each.ran or Call(each.call.tool, example_of(dict(each.call.arguments)))
            for each in self.key.grading.reference or ()
        ]

    @cached_property
    def missing_writes(self) -> list[Call]:
        """The writes of the reference, or of a passing trial, that the agent did not make."""
        if self.key.grading.reference is not None:
            made = set(self.matched.values())
            return [call for index, call in enumerate(self.reference) if self.is_write(call) and index not in made]
        made_calls = [item.call for item in self.items if item.call.changes]
        missing = []
        for write in self.passing_writes:
            twin = next((call for call in made_calls if same_call(call, write, self.key.grading)), None)
            if twin is None:
                missing.append(write)
            else:
                made_calls.remove(twin)
        return missing

    @cached_property
    def strays(self) -> list[int]:
        """The positions of the agent's writes that match no reference call."""
        own = (at for at, item in enumerate(self.items) if item.call.changes and item.call.actor == "agent")
        return [at for at in own if at not in self.matched]

    def is_write(self, call: Call) -> bool:
        """Whether a call counts toward the outcome: by what it changed, or as a declared write that changes nothing."""
        return bool(call.changes) or (call.tool in self.key.declared_writes and not call.error)

    def values_of(self, call: Call) -> set[Any]:
        """Its arguments' values, apart from free text."""
        free_text = self.key.grading.tools.get(call.tool, NO_INFO).free_text
        return set(scalars([value for name, value in call.arguments.items() if name not in free_text]))

    def turn_of(self, item: ReplayCall) -> int:
        return self.attempt.trace.events[item.event].turn

    def place_of(self, position: int) -> Place:
        """The place just before a call."""
        item = self.items[position]
        return Place(position, item.event, item.step, self.turn_of(item))

    def end_of_turn(self, turn: int) -> Place:
        """The place after a turn's calls. A turn that the attempt never reached is one more event, as in `Replayer`."""
        trace = self.attempt.trace
        event = sum(each.turn <= turn for each in trace.events) - 1 + max(0, turn - trace.events[-1].turn)
        step = max((each.index for each in trace.steps if each.turn <= turn), default=1)
        return Place(sum(item.event <= event for item in self.items), event, step, turn)

    def insertion(self, index: int, place: Place) -> Edit:
        """The edit that puts a reference call, a read too, into a turn."""
        wanted = self.reference[index]
        call = Call(wanted.tool, wanted.arguments, result=wanted.result, error=wanted.error, changes=wanted.changes)
        return Edit(
            "insert",
            place.step,
            None,
            call,
            place.position,
            index,
            self.is_write(wanted),
            True,
            place.turn,
            place.event,
        )

    def gave_up_at(self, missing: Call) -> int:
        """The step to blame for a call that was never made.

        That is the agent's last real reply or, if it moved on to a later request, its last step on this one.
        """
        trace = self.attempt.trace
        steps = trace.steps
        writes = [(step.turn, call) for step in steps for call in step.calls if call.changes]

        def turns_that_speak_of(call: Call, others: Sequence[Call]) -> list[int]:
            own = {value for value in self.values_of(call) if isinstance(value, str)}
            own -= {value for other in others if other is not call for value in self.values_of(other)}
            return [event.turn for event in trace.events if any(_speaks_of(event, value) for value in own)]

        made = [call for _, call in writes]
        last_turn = max(turns_that_speak_of(missing, made), default=None)
        if last_turn is None:
            return self._last_real_reply()
        for turn, call in writes:
            if min(turns_that_speak_of(call, [*made, missing]), default=0) > last_turn:
                return max((step.index for step in steps if step.turn <= last_turn), default=len(steps))
            last_turn = max(last_turn, turn)
        return self._last_real_reply()

    def _last_real_reply(self) -> int:
        """The last step before the thanks and goodbyes."""
        trace = self.attempt.trace
        steps = trace.steps
        asked = [event.turn for event in trace.events if isinstance(event, Message) and not _is_farewell(event.text)]
        last_turn = max([*asked, *(step.turn for step in steps if step.calls)], default=1)
        return max((step.index for step in steps if step.turn <= last_turn), default=max(1, len(steps)))


def _is_farewell(text: str) -> bool:
    return len(text) < 200 and bool(_FAREWELL.search(text)) and not _ASKING.search(text)


def _speaks_of(event: Message | Step, value: str) -> bool:
    if isinstance(event, Message) and event.role == "system":
        return False
    return mentions(event.text.casefold(), value) or any(value in scalars(call.arguments) for call in event.calls)


def begins_at(case: FailedAttempt, edit: Edit) -> int:
    """The first step that the edit affects."""
    if edit.turn is not None:
        return min(edit.step, case.end_of_turn(edit.turn).step, *(item.step for item in case.items[edit.before :][:1]))
    if edit.kind == "insert" and edit.source is not None:
        return case.gave_up_at(case.missing_writes[edit.source])
    if edit.kind == "move" and edit.before is not None and edit.before < len(case.items):
        return min(edit.step, case.items[edit.before].step)
    return edit.step


def in_order(case: FailedAttempt, edits: Sequence[Edit]) -> list[Edit]:
    """By the step at which each begins, except that calls that go to one place in a turn keep their order there."""

    def rank(edit: Edit) -> tuple[int, int]:
        if edit.turn is None:
            return begins_at(case, edit), 0
        together = (each for each in edits if (each.before, each.turn) == (edit.before, edit.turn))
        return min(begins_at(case, each) for each in together), edit.source or 0

    return sorted(edits, key=rank)
