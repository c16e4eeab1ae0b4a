"""Gathering the records of many files into one run. The traces wait on disk, so that memory does not grow with them."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from .._util.values import shorten
from ..errors import InputError
from ..suite.suite import Suite
from ..trace import Message, Recorded, ToolInfo, Trace
from .agent_logs.joining import StoredSession, whole_sessions
from .agent_logs.session import SessionLog
from .base import Imported
from .bfcl import has_own_answers
from .discovery import FileOrigin, TraceFinder
from .otel.reading import ImportedSpans, import_conversations
from .reading import FileRecord
from .replaying import TaskFinder
from .spool import Spool, SpooledTrace, dialogue_of, marks_of
from .transcript import LoggedRequest, usage_of_steps

_NOTES_SHOWN = 20
REPEATS = "Repeats of a task"  # begins the note on them


@dataclass(slots=True, eq=False)
class _Request:
    """A logged request that a later one may continue."""

    entry: SpooledTrace
    ids: dict[str, str]
    passed: bool | None
    replies: list[bytes]  # the marks of its reply, and of those that it replaced

    def may_lead_to(self, ids: dict[str, str], outcome: Recorded) -> bool:
        if any(ids.get(key, value) != value for key, value in self.ids.items()):
            return False
        # An outcome ends an attempt, unless the log repeats it on each request of a named one.
        is_repeated = (self.ids, self.passed, self.entry.reward) == (ids, outcome.passed, outcome.reward)
        return self.passed is None or (is_repeated and _names_task(ids))


@dataclass
class _Part:
    """Records in a row from one file, with one format, suite and agent."""

    origin: FileOrigin
    about: Imported  # without its traces
    entries: list[SpooledTrace] = field(default_factory=list)
    content: Any = field(default_factory=hashlib.sha256)
    spans: list[int] = field(default_factory=list)  # where they are in the spool
    session: StoredSession | None = None
    trace_ids: set[str] = field(default_factory=set)
    openings: dict[str, int | None] = field(default_factory=dict)  # by conversation, a hash of the user's first words

    @property
    def is_tau(self) -> bool:
        return self.about.format.startswith("tau")


class TraceCollector:
    """Gathers imported records into one run's tasks and trials. Call `add` for each record, and then `finish`."""

    def __init__(self, spool: Spool, suite: Suite | None, *, may_overlap: bool = False) -> None:
        self._may_overlap = may_overlap
        self._spool, self._tasks = spool, TaskFinder(suite) if suite else None
        self._named_suite = suite and suite.name
        self._of_other_suites: dict[str, list[str]] = {}
        self.needed_suites: set[str] = set()  # by files that hold replies alone
        self._parts: list[_Part] = []
        self._stems: dict[FileOrigin, str] = {}
        self._stem_uses: Counter[str] = Counter()
        self._so_far: dict[bytes, list[_Request]] = {}
        self._answered: dict[bytes, _Request] = {}  # by their history, the requests that continued one with a call id
        self._regenerated = 0
        self._idle_sessions: list[str] = []
        self._failures: set[SpooledTrace] = set()
        self._planned = 1
        self.entries: list[SpooledTrace] = []
        self.origins: list[dict[str, str]] = []
        self.notes: list[str] = []
        self.tools: dict[str, ToolInfo] = {}
        self.unattempted: list[str] = []
        self.suite = ""
        self.agent: str | None = None
        self.user: str | None = None

    def add(self, origin: FileOrigin, record: FileRecord) -> None:
        """Spool a record's traces, and join each logged request to the one that it continues."""
        imported = record.imported
        traces, imported.traces = imported.traces, []
        if imported.needs_suite:
            if not traces:
                self.notes += imported.notes
                return
            if self._named_suite not in (None, imported.suite):
                self._of_other_suites.setdefault(imported.suite, []).append(origin.name)
                return
            self.needed_suites.add(imported.suite)
        if isinstance(imported, SessionLog) and not traces:
            self._idle_sessions.append(origin.name)
            self.notes += imported.notes[: max(0, _NOTES_SHOWN - len(self.notes))]
            return
        part = self._parts[-1] if self._parts else None
        if part and not part.session and (part.origin, _kind(part.about)) == (origin, _kind(imported)):
            part.about.tools |= imported.tools
            part.about.trials = max(part.about.trials, imported.trials)
            part.about.unattempted += imported.unattempted
            part.about.notes += [note for note in imported.notes if note not in part.about.notes[:_NOTES_SHOWN]]
        else:
            self._parts.append(part := _Part(origin, imported))
        part.content.update(msgspec.json.encode(traces))
        if isinstance(imported, ImportedSpans):
            part.spans.append(self._spool.put(imported.spans))
            part.trace_ids |= {span.trace for span in imported.spans}
            part.openings |= {trace.task: _opening(trace) for trace in traces}
            imported.spans = []
        if isinstance(imported, SessionLog) and imported.session:
            part.session = StoredSession.of(imported.session, self._spool.put(imported.session))
            imported.session = None
        for position, trace in enumerate(traces, 1):
            recorded = trace.recorded = trace.recorded or Recorded()
            own_id, time = trace.task, trace.started_at
            marks = marks_of(trace) if imported.may_continue else []
            ids, failed = (imported.ids, imported.failed) if isinstance(imported, LoggedRequest) else ({}, False)
            replaced = None if failed else self._replace_reply(trace, marks, ids, recorded)
            earlier = replaced or self._take_over(trace, marks if failed else marks[:-1], ids, recorded)
            numbers = [record.number, position if len(traces) > 1 else None]
            name = trace.task
            if earlier:
                if ids.keys() - {"trial"} <= earlier.ids.keys() or "task" in earlier.ids:
                    name = earlier.entry.name
                trace.trial, ids = trace.trial or earlier.entry.trial, earlier.ids | ids
            trace.task = name = name or "-".join([self._stem(origin), *map(str, filter(None, numbers))])
            is_settled = imported.needs_suite or has_own_answers(trace)
            task = (self._tasks and not is_settled and self._tasks.match(trace)) or name
            entry = SpooledTrace(
                self._spool.put(trace), name, task, trace.trial, recorded.reward, recorded.passed is not None
            )
            entry.needs_suite, entry.origin, entry.time = imported.needs_suite, origin, time
            _identify(entry, imported, own_id, ids)
            part.entries.append(entry)
            if failed:
                self._failures.add(entry)
            if marks:
                with_calls = zip(marks, dialogue_of(trace), strict=True)
                entry.first_call = next((mark for mark, each in with_calls if any(c.id for c in each.calls)), None)
                request = _Request(entry, ids, recorded.passed, [marks[-1], *(replaced.replies if replaced else ())])
                for reply in request.replies:
                    self._so_far.setdefault(reply, []).append(request)
                if earlier and not failed and entry.first_call in marks[:-1]:
                    self._answered[marks[-2]] = request

    def _stem(self, origin: FileOrigin) -> str:
        if origin not in self._stems:
            self._stem_uses[origin.stem] += 1
            uses = self._stem_uses[origin.stem]
            self._stems[origin] = origin.stem if uses == 1 else f"{origin.stem}~{uses}"
        return self._stems[origin]

    def _replace_reply(
        self, trace: Trace, marks: list[bytes], ids: dict[str, str], outcome: Recorded
    ) -> _Request | None:
        """Find the request that this one sends again in mid-conversation. Of the first reply, only its tokens count."""
        if len(marks) < 2 or self._so_far.get(marks[-2]) or (earlier := self._answered.get(marks[-2])) is None:
            return None
        if earlier.entry.is_continued or not earlier.may_lead_to(ids, outcome):
            return None
        discarded = self._spool.get(earlier.entry.offset).steps[-1]
        trace.steps[-1].usage = usage_of_steps([discarded, trace.steps[-1]])
        self._regenerated += 1
        return self._join(trace, earlier)

    def _take_over(self, trace: Trace, history: list[bytes], ids: dict[str, str], outcome: Recorded) -> _Request | None:
        """Find the earlier request that this one continues and copy its usage, so that each step counts once."""
        for waiting in filter(None, map(self._so_far.get, reversed(history))):
            same = (each for each in waiting if each.ids == ids and (ids or each.entry.name == trace.task))
            if earlier := next((each for each in chain(same, waiting) if each.may_lead_to(ids, outcome)), None):
                break
        else:
            return None
        return self._join(trace, earlier)

    def _join(self, trace: Trace, earlier: _Request) -> _Request:
        for reply in earlier.replies:
            self._so_far[reply].remove(earlier)
        earlier.entry.is_continued = True
        before = self._spool.get(earlier.entry.offset)
        trace.started_at = before.started_at or trace.started_at
        for old, new in zip(before.steps, trace.steps, strict=False):
            new.usage, new.flags = new.usage or old.usage, new.flags or old.flags
        trace.usage = usage_of_steps(trace.steps)
        return earlier

    def finish(self, finder: TraceFinder) -> None:
        """Drop duplicate files, join split traces, name the suite and the agent, and number the trials."""
        parts = list(self._distinct([part for part in self._parts if part.origin.path not in finder.used]))
        parts = self._with_whole_sessions(self._with_whole_traces(parts, finder.scratch))
        self._note_requests([entry for part in parts for entry in part.entries])
        for part in parts:
            part.entries = [entry for entry in part.entries if not entry.is_continued]
            self.entries += part.entries
            self.tools |= part.about.tools
            self.unattempted += part.about.unattempted
        others = [origin.name for origin in finder.ignored if origin.path not in finder.used]
        for suite, files in self._of_other_suites.items():
            self.notes.append(f"Answers that need --suite {suite} are left out: {listed(files)}.")
        if len(self.needed_suites) > 1:
            raise InputError(f"the files answer {' and '.join(sorted(self.needed_suites))}: choose one with --suite")
        if not self.entries:
            if finder.skipped:
                raise InputError(f"no record could be read; the first of {finder.skipped:,}: {finder.first_skipped[0]}")
            raise InputError(
                "no traces were found"
                + f" in {listed(others)}" * bool(others)
                + "".join(f". {note.rstrip('.')}" for note in self.notes[:3])
            )
        self.suite = self._one_name(_with_known_api(parts), "suite") or ""
        self.agent, self.user = self._one_name(parts, "agent"), parts[0].about.user
        self._number_trials(parts)
        notes = list(dict.fromkeys(note for part in parts for note in part.about.notes))
        self.notes += notes[:_NOTES_SHOWN]
        if len(notes) > _NOTES_SHOWN:
            self.notes.append(f"{len(notes) - _NOTES_SHOWN:,} more notes on the files are left out.")
        rewards = (entry.reward for part in parts if not part.is_tau for entry in part.entries)
        if partial := sum(reward is not None and min(abs(reward), abs(reward - 1)) > 1e-6 for reward in rewards):
            self.notes.append(f"Some rewards ({partial:,}) are neither 0 nor 1. Only 1 is a pass.")
        if others:
            self.notes.append(f"Files of no known trace format were skipped ({len(others):,}): {listed(others)}.")
        if finder.skipped:
            shown = "; ".join(shorten(each, 300) for each in finder.first_skipped)
            self.notes.append(f"Bad records were skipped ({finder.skipped:,}), and count in no figure: {shown}.")

    def _with_whole_traces(self, parts: list[_Part], scratch: Path) -> list[_Part]:
        """A collector starts a new file at any span, so files that share a trace or a conversation are read as one.

        A conversation that opens with the same words in each of its files was run again, and those are its trials.
        """
        openings: dict[str, set[int | None]] = {}
        for name, opening in chain.from_iterable(part.openings.items() for part in parts):
            openings.setdefault(name, set()).add(opening)
        continued = {name for name, found in openings.items() if len(found) > 1 or None in found}
        groups = {index: [index] for index in range(len(parts))}
        holders: dict[str, int] = {}
        for index, part in enumerate(parts):
            for other in {
                holders.setdefault(trace, index) for trace in part.trace_ids | (part.openings.keys() & continued)
            }:
                if groups[other] is not groups[index]:
                    groups |= dict.fromkeys(members := sorted(groups[other] + groups[index]), members)
        whole = []
        for index, members in groups.items():
            if len(members) == 1:
                whole.append(parts[index])
            elif index == members[0]:
                stored = (self._spool.get(offset) for member in members for offset in parts[member].spans)
                self._parts = []
                for joined in import_conversations(chain.from_iterable(stored), scratch):
                    self.add(parts[index].origin, FileRecord(None, joined))
                whole += self._parts
        return whole

    def _with_whole_sessions(self, parts: list[_Part]) -> list[_Part]:
        """Join the files of a coding agent's session, so that each reply is in one attempt."""
        sessions = {part.session: part for part in parts if part.session}
        whole: dict[StoredSession | None, list[_Part]] = {}
        for stored, changed in whole_sessions(list(sessions), self._spool.get):
            part = sessions[stored]
            self._parts = whole[stored] = [] if changed else [part]
            if changed:
                self.add(part.origin, FileRecord(None, changed.imported(part.about.format, part.origin.name)))
        if joined := [part.origin.name for stored, part in sessions.items() if stored not in whole]:
            self.notes.append(
                f"Logs that are a part of another session ({len(joined):,}) count there: {listed(joined)}."
            )
        if idle := self._idle_sessions:
            self.notes.append(f"Logs in which the agent never replied ({len(idle):,}) are left out: {listed(idle)}.")
        return [each for part in parts for each in (whole.get(part.session, ()) if part.session else [part])]

    def _note_requests(self, entries: list[SpooledTrace]) -> None:
        failures = [entry for entry in entries if entry in self._failures]
        retried = sum(entry.is_continued for entry in failures)
        if continued := sum(entry.is_continued for entry in entries) - retried - self._regenerated:
            self.notes.append(f"Requests that later ones continue ({continued:,}) count as a part of those.")
        if self._regenerated:
            self.notes.append(f"Replies that were regenerated ({self._regenerated:,}) count only in the tokens.")
        if retried:
            self.notes.append(f"Requests that got only an error and were sent again ({retried:,}) are left out.")
        if last := [entry.name for entry in failures if not entry.is_continued]:
            self.notes.append(f"Some attempts ({len(last):,}) end in a request that got only an error: {listed(last)}.")
        kept = [entry for entry in entries if entry.first_call and not entry.is_continued]
        uses = Counter(entry.first_call for entry in kept)
        if forks := [entry.name for entry in kept if uses[entry.first_call] > 1]:
            self.notes.append(
                f"Some attempts ({len(forks):,}) share a call id and all before it, as branches of a conversation do. "
                f"Each holds the calls before the branch: {listed(forks)}."
            )

    def _distinct(self, parts: list[_Part]) -> Iterator[_Part]:
        by_file: dict[int, list[_Part]] = {}
        for part in parts:
            by_file.setdefault(id(part.origin), []).append(part)
        seen: dict[str, str] = {}
        copies = []
        for first, *rest in by_file.values():
            for part in rest:
                first.content.update(part.content.digest())
            origin, content = first.origin, first.content.hexdigest()
            if content not in seen:
                seen[content] = origin.name
                self.origins.append({"file": origin.name, "format": first.about.format, "digest": content[:16]})
                yield from (first, *rest)
            elif origin.was_named and not self._may_overlap:
                raise InputError(f"{origin.shown} holds the same attempts as {seen[content]}, which would count twice")
            else:
                copies.append(origin.name)
        if copies:
            self.notes.append(f"Copies of other files were skipped ({len(copies):,}): {listed(copies)}.")

    def _one_name(self, parts: list[_Part], what: str) -> str | None:
        """The run's suite or agent name. Logs may mix models, but scored attempts at one task must share one."""
        first, owners = getattr(parts[0].about, what), dict[str, str]()
        for part in parts:
            name = getattr(part.about, what)
            other = first if part.is_tau or parts[0].is_tau else name
            for entry in part.entries:
                if name and (entry.is_scored or entry.needs_suite) and owners.setdefault(entry.task, name) != name:
                    other = owners[entry.task]
            if other != name:
                raise InputError(
                    f"{part.origin.shown} is of the {what} {name}, the first file of {other}: "
                    f"a run has one {what}, so import them apart"
                )
        names = list(dict.fromkeys(filter(None, (getattr(part.about, what) for part in parts))))
        if len(names) > 1:
            self.notes.append(f"The figures mix traces of {len(names)} {what}s: {listed(names)}.")
        return f"{len(names)} {what}s" if len(names) > 1 else next(iter(names), None)

    def _number_trials(self, parts: list[_Part]) -> None:
        taken: set[tuple[str, int]] = set()
        free: Counter[str] = Counter()
        repeats = 0
        for part in parts:
            planned = part.about.trials
            is_whole_run = part.is_tau or (planned > 1 and part.about.format != "ATIF")  # ATIF: a file per attempt
            if is_whole_run and any((entry.task, entry.trial) in taken for entry in part.entries):
                self.notes.append(
                    f"{part.origin.name} repeats tasks of an earlier file, so its trials count from {self._planned}."
                )
                for entry in part.entries:
                    entry.trial += self._planned
                planned += self._planned
            for entry in part.entries:
                if (entry.task, entry.trial) in taken:
                    entry.trial, repeats = free[entry.task], repeats + 1
                taken.add((entry.task, entry.trial))
                free[entry.task] = max(free[entry.task], entry.trial + 1)
            self._planned = max(self._planned, planned)
        if repeats:
            self.notes.append(f"{REPEATS} ({repeats:,}) are numbered as its next trials, in file order.")

    def close_gaps(self) -> int:
        """Make the trial numbers run from 0, and give the number of trials."""
        numbers = sorted({entry.trial for entry in self.entries})
        trials = max(self._planned, len(numbers))
        if numbers[-1] >= trials:
            self.notes.append(f"The trial numbers ({numbers[0]} to {numbers[-1]}) are renumbered from 0, in order.")
            ranks = {number: rank for rank, number in enumerate(numbers)}
            for entry in self.entries:
                entry.trial = ranks[entry.trial]
        return trials


def _with_known_api(parts: list[_Part]) -> list[_Part]:
    """A conversation without calls looks like OpenAI's in most APIs, so it does not show a second source."""
    if not all(isinstance(part.about, LoggedRequest) for part in parts):
        return parts
    return [part for part in parts if part.about.suite != "openai-chat"] or parts


def _identify(entry: SpooledTrace, imported: Imported, own_id: str, ids: dict[str, str]) -> None:
    """Note what tells this conversation from others, whatever its file is called."""
    entry.own_id = entry.conversation = own_id
    entry.is_request = imported.may_continue
    if isinstance(imported, LoggedRequest):
        if _names_task(ids) or imported.may_continue:  # a request's own id holds for that request alone
            entry.conversation = "/".join(ids[key] for key in sorted(ids.keys() - {"trial"}))
        entry.is_task = bool(own_id and ids.keys() & {"task", "trial"})
    elif entry.time and own_id in imported.ends:
        entry.period = entry.time, imported.ends[own_id]
    elif isinstance(imported, SessionLog):
        entry.is_session = bool(own_id)
    else:
        entry.is_task = bool(own_id)
        if entry.origin and own_id == Path(entry.origin.stem).name:
            entry.own_id = entry.conversation = ""


def _kind(imported: Imported) -> tuple[str, str, str | None]:
    return imported.format, imported.suite, imported.agent


def _names_task(ids: dict[str, str]) -> bool:
    return bool(ids.keys() - {"trial"})


def _opening(trace: Trace) -> int | None:
    said = (event.text for event in trace.events if isinstance(event, Message) and event.role == "user")
    return next(map(hash, filter(None, said)), None)


def listed(names: list[str], most: int = 8) -> str:
    """Join the first `most` names, and count the rest."""
    return ", ".join(shorten(name, 100) for name in names[:most]) + f" and {len(names) - most:,} more" * (
        len(names) > most
    )
