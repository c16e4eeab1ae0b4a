"""Recognising the conversations that a run already holds, so that overlapping exports count each of them once.

docs/reference/importing.md has the rules. The run keeps an `Identity` for each attempt, so no stored trace is read,
unless it has grown.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct

from ..errors import InputError
from ..store.arrivals import Slot, read_identities
from ..store.run import Run
from ..trace import Recorded, Trace, Usage
from .continuing import continued
from .spool import Spool, SpooledTrace, dialogue_of, marks_of
from .transcript import usage_of_steps

_MARK = 8  # bytes


class Identity(Struct, array_like=True, gc=False):
    """Digests by which a conversation is known again. They hold none of its text."""

    marks: bytes  # one for each event: of the conversation up to there, and of what tells it from one like it
    record: bytes  # of the record's own id and time, which may change as the conversation grows
    size: int  # replies and outcome: with the same marks, the larger is the later copy
    period: tuple[float, float] | None = None  # of a conversation made of spans, which may go on in another file
    name: bytes = b""  # of such a conversation

    @property
    def last(self) -> bytes:
        return self.marks[-_MARK:]

    def earlier(self) -> Iterator[bytes]:
        """The marks before the last, latest first."""
        return (self.marks[at : at + _MARK] for at in range(len(self.marks) - 2 * _MARK, -1, -_MARK))


def identity_of(entry: SpooledTrace, trace: Trace) -> Identity:
    """The identity of a trace as its file has it."""
    if entry.is_session:  # a running one grows in the middle too, where its sub-agents' steps are
        parts = sum(1 + len(event.text) + len(event.calls) for event in trace.events)
        known = [*(call.result for call in trace.calls), *(step.usage for step in trace.steps), trace.usage.tokens]
        return Identity(_digest(entry.conversation), b"", parts + sum(each is not None for each in known))
    recorded, marks, has_call_id = trace.recorded or Recorded(), [], False
    fields = None if entry.is_request else recorded.fields  # a request's are its own
    for mark, event in zip(marks_of(trace), dialogue_of(trace), strict=True):
        has_call_id = has_call_id or any(call.id for call in event.calls)
        # Many conversations open with the same words, so words alone never show that one continues another.
        lineage = [entry.conversation, trace.trial] if entry.conversation else has_call_id or [trace.started_at, fields]
        marks.append(_digest(mark, lineage))
    own = [] if entry.conversation else [entry.own_id, recorded.fields, [call.result for call in trace.calls]]
    size = sum(call.result is not None for call in trace.calls) + (recorded.passed is not None)
    identity = Identity(b"".join(marks) or _digest(entry.conversation), _digest(entry.time, own), size)
    if entry.period:
        identity.period, identity.name = entry.period, _digest(entry.conversation)
    return identity


def _digest(*parts: Any) -> bytes:
    return hashlib.blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=_MARK).digest()


@dataclass(slots=True, eq=False)
class _Known:
    """A conversation of the run, or one that this import adds."""

    identity: Identity
    slot: Slot | None = None  # where the run holds it
    entry: SpooledTrace | None = None  # the copy to store, if this import has a new or longer one
    used_by: int = -1  # the file that last had a copy of it


class Appender:
    """Decides which of the collected traces are new to a run, which have grown, and which it holds already."""

    def __init__(self, run: Run | None, spool: Spool) -> None:
        self._run, self._spool = run, spool
        self._by_last: dict[bytes, list[_Known]] = defaultdict(list)
        self._by_earlier: dict[bytes, list[_Known]] = defaultdict(list)
        self._by_record: dict[bytes, list[_Known]] = defaultdict(list)
        self._by_name: dict[bytes, list[_Known]] = defaultdict(list)
        self._trials: Counter[str] = Counter()  # by task, the next free one
        self._kept: dict[_Known, None] = {}
        self.identities: dict[SpooledTrace, Identity] = {}  # of those to store
        self.grown: set[Slot] = set()
        self.repeats = 0

    def select(self, entries: list[SpooledTrace]) -> list[SpooledTrace]:
        """The entries to store, each with its task and trial in the run."""
        identities = {entry: identity_of(entry, self._spool.get(entry.offset)) for entry in entries}
        self._load(list(identities.values()))
        for file, (_, group) in enumerate(groupby(entries, lambda entry: id(entry.origin))):
            # Copies first, or a longer conversation with the same opening could take a copy's place.
            for entry in [entry for entry in group if not self._is_copy(entry, identities[entry], file)]:
                self._add(entry, identities[entry], file)
        for known in self._kept:
            assert known.entry is not None
            if known.slot:
                self.grown.add(known.slot)
            known.entry.task, known.entry.trial = known.slot or self._free_slot(known.entry)
            self.identities[known.entry] = known.identity
        return list(self.identities)

    def _load(self, new: list[Identity]) -> None:
        """Only the run's conversations that share a mark with a new one are kept in memory."""
        lasts, names = {each.last for each in new}, {each.name for each in new if each.name}
        marks = lasts.union(mark for each in new for mark in each.earlier())
        decoder = msgspec.msgpack.Decoder(Identity)
        for task, trial, stored in read_identities(self._run) if self._run else ():
            self._trials[task] = max(self._trials[task], trial + 1)
            try:
                identity = decoder.decode(stored)
            except (msgspec.DecodeError, TypeError) as error:
                raise InputError(f"{self._run and self._run.path}: the run file is damaged: {error}") from None
            if identity.last in marks or identity.name in names or not lasts.isdisjoint(identity.earlier()):
                self._index(_Known(identity, (task, trial)))

    def _index(self, known: _Known) -> None:
        identity = known.identity
        if identity.period:
            self._by_name[identity.name].append(known)
            return
        self._by_last[identity.last].append(known)
        self._by_record[identity.last + identity.record].append(known)
        for mark in identity.earlier():
            self._by_earlier[mark].append(known)

    def _take(self, found: Iterator[_Known], entry: SpooledTrace, file: int) -> _Known | None:
        """Two records of one file are two conversations, unless they bear the id of one."""
        may_repeat = bool(entry.conversation) and not entry.is_task
        if known := next((each for each in found if may_repeat or each.used_by != file), None):
            known.used_by = file
        return known

    def _is_copy(self, entry: SpooledTrace, identity: Identity, file: int) -> bool:
        if identity.period:
            return False
        same = self._by_record.get(identity.last + identity.record, ())
        known = self._take((each for each in same if each.identity.size >= identity.size), entry, file)
        self.repeats += known is not None
        return known is not None

    def _add(self, entry: SpooledTrace, identity: Identity, file: int) -> None:
        if identity.period:
            return self._add_spans(entry, identity)
        if self._is_copy(entry, identity, file):  # of a record earlier in this file
            return None
        shorter = (
            each
            for mark in (identity.last, *identity.earlier())
            for each in self._by_last.get(mark, ())
            if each.identity.last == mark and (mark != identity.last or each.identity.size < identity.size)
        )
        fuller = (each for each in self._by_last.get(identity.last, ()) if each.identity.size > identity.size)
        if known := self._take(shorter, entry, file):
            trace = self._spool.get(entry.offset)
            self._replace(
                known, entry, identity, trace if entry.is_session else _with_usage_of(self._trace_of(known), trace)
            )
        elif self._take(iter(self._by_earlier.get(identity.last, ())), entry, file) or self._take(fuller, entry, file):
            self.repeats += 1
        else:
            self._keep(_Known(identity, None, entry, file))
        return None

    def _add_spans(self, entry: SpooledTrace, identity: Identity) -> None:
        """A file may hold any stretch of a conversation, so its times say how it relates to what is known."""
        assert identity.period
        start, end = identity.period
        for known in self._by_name.get(identity.name, ()):
            assert known.identity.period
            first, last = known.identity.period
            if end < first:  # an earlier part, which would renumber the steps that labels refer to
                continue
            trace = self._spool.get(entry.offset)
            is_whole = start == first and known.identity.last in (identity.last, *identity.earlier())
            if is_whole and end >= last and (end > last or identity.size > known.identity.size):
                self._replace(known, entry, identity, trace)
            elif end > last:
                entry.period = first, end
                joined = continued(self._trace_of(known), trace, overlaps=start < last)
                self._replace(known, entry, identity_of(entry, joined), joined)
            else:
                self.repeats += 1
            return
        self._keep(_Known(identity, None, entry))

    def _keep(self, known: _Known) -> None:
        self._kept[known] = None
        self._index(known)

    def _replace(self, known: _Known, entry: SpooledTrace, identity: Identity, trace: Trace) -> None:
        self.repeats += known.entry is not None
        entry.offset = self._spool.put(trace)
        known.identity, known.entry = identity, entry
        self._keep(known)

    def _trace_of(self, known: _Known) -> Trace:
        if known.entry:
            trace: Trace = self._spool.get(known.entry.offset)
            return trace
        assert self._run and known.slot
        return self._run.attempt(*known.slot).trace

    def _free_slot(self, entry: SpooledTrace) -> Slot:
        """A conversation is no further trial of another, which would leave that trial missing for every other task."""
        task, number = entry.task, 1
        if not entry.is_task and self._trials[task]:
            task = entry.name
            while self._trials[task]:
                task = f"{entry.name}~{(number := number + 1)}"
        self._trials[task] += 1
        return task, self._trials[task] - 1


def _with_usage_of(earlier: Trace, trace: Trace) -> Trace:
    """In a log of requests, only the earlier export has the usage of the earlier steps."""
    for old, new in zip(earlier.steps, trace.steps, strict=False):
        new.usage = new.usage or old.usage
    if trace.usage == Usage():
        trace.usage = usage_of_steps(trace.steps)
    trace.started_at = min(filter(None, (earlier.started_at, trace.started_at)), default=None)
    return trace
