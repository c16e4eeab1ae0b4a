"""An attempt's calls, and edits to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple, get_args

import msgspec

from ...trace import Call, Event, Step, Trace

EditKind = Literal["change_arguments", "replace", "drop", "move", "insert"]  # in the order that wins a tie
KINDS: tuple[EditKind, ...] = get_args(EditKind)


class Item(NamedTuple):
    """A call in a sequence to replay."""

    call: Call
    step: int
    event: int  # the index of the event that it belongs to, or stands before
    may_write: bool  # the search runs only these; a read cannot change the outcome
    must_succeed: bool = False
    is_new: bool = False  # changed, replaced or inserted
    stands_alone: bool = False  # moved or inserted, so a step of its own
    was: Call | None = None  # the call that it stands in for, whose ids later calls pass on


@dataclass(frozen=True, eq=False)
class Edit:
    kind: EditKind
    step: int  # of the edited call; for an insert, the step that the call goes before
    position: int | None = None  # of the edited call
    call: Call | None = None  # the new call
    before: int | None = None  # the position that a moved or inserted call goes before
    source: int | None = None  # which of the missing calls it supplies
    is_write: bool = True
    is_likely: bool = True  # False for a reordering past unrelated calls, which is tried only on its own


def compatible(edits: Sequence[Edit]) -> bool:
    positions = [edit.position for edit in edits if edit.position is not None]
    sources = [edit.source for edit in edits if edit.source is not None]
    return len(set(positions)) == len(positions) and len(set(sources)) == len(sources)


def edited(trace: Trace, items: Sequence[Item], edits: Sequence[Edit]) -> list[Item]:
    by_position = {edit.position: edit for edit in edits}
    arriving = sorted((edit for edit in edits if edit.before is not None), key=lambda edit: edit.source or 0)
    result = []
    for position in range(len(items) + 1):
        for edit in arriving:
            if edit.before == position:
                call = edit.call or items[edit.position or 0].call
                event = items[position].event if position < len(items) else _end_of(trace)
                result.append(Item(call, edit.step, event, edit.is_write, True, edit.kind == "insert", True))
        if position == len(items):
            break
        if position not in by_position:
            result.append(items[position])
        elif (new := by_position[position].call) is not None:
            is_write = by_position[position].is_write
            old = items[position]
            result.append(old._replace(call=new, may_write=is_write, must_succeed=True, is_new=True, was=old.call))
    return result


def _end_of(trace: Trace) -> int:
    """Where a call after all others goes: before the closing words, if there are any."""
    last = max((index for index, event in enumerate(trace.events) if isinstance(event, Step)), default=None)
    is_after_calls = last is not None and not any(event.calls for event in trace.events[last:])
    return last if last is not None and is_after_calls else len(trace.events)


def as_trace(trace: Trace, items: Sequence[Item], calls: Sequence[Call]) -> Trace:
    """The trace that these items would have made, given what each call came to."""
    by_event: dict[int, list[tuple[Item, Call]]] = {}
    for item, call in zip(items, calls, strict=True):
        by_event.setdefault(item.event, []).append((item, call))
    events: list[Event] = []
    for index, event in enumerate([*trace.events, None]):
        events += _split(event, by_event.get(index, []), trace.events[min(index, len(trace.events) - 1)].turn)
    for number, step in enumerate((event for event in events if isinstance(event, Step)), 1):
        step.index = number
    return Trace(trace.task, trace.trial, events)


def _split(event: Event | None, placed: list[tuple[Item, Call]], turn: int) -> Iterator[Event]:
    for stands_alone, group in groupby(placed, lambda pair: pair[0].stands_alone):
        calls = [call for _, call in group]
        if stands_alone or event is None:
            yield from (Step(0, turn, calls=[call]) for call in calls)
        else:
            yield msgspec.structs.replace(event, calls=calls)
            event = None
    if event is not None:
        yield msgspec.structs.replace(event, calls=[])
