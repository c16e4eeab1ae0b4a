"""Tells an app's own bookkeeping, such as a chat log or an audit trail, from what its tools do as their job."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from .._util.values import MISSING, Tokens, covers, join_pointer, scalars, split_pointer
from ..environments.diff import EXACT, is_content_key
from ..environments.nodes import ARRAYS
from ..environments.sql.tables import nth_key
from ..environments.state import State
from ..grading.tool_schemas import guessed_kind, words_of
from ..trace import Call, Change
from .folder import FILES
from .tracker import APP_CODE, Tracker, is_hand_off

_LOG_NAME = re.compile(r"audit|logs?|events?|history|traces?|usage|activity|access|calls|views")
_REPORTS = re.compile(r"escalate|notify|alert|flag|report|record|log|page|forward|request|raise|mark|file")
_REFUSAL = re.compile(r"\b(no|not|cannot|can't|unknown|invalid|denied|sorry|failed|already|must)\b", re.IGNORECASE)


@dataclass
class Logs:
    """The places that an app writes to whatever its model does."""

    ignored: set[Tokens] = field(default_factory=set)  # no tool writes there as its job
    # Tools add entries to these as their job. None stands for any tool but a look-up.
    shared: dict[Tokens, set[str] | None] = field(default_factory=dict)
    later: set[Tokens] = field(default_factory=set)  # those of them that a tool may add to after it has returned
    stubs: set[str] = field(default_factory=set)  # may be writes that only a log shows, so their calls are compared
    reads: Collection[str] = ()  # look-ups whose names do not say so

    @property
    def notes(self) -> Iterator[str]:
        for places, rule in (
            (self.ignored, "that is compared only where `expect` names it"),
            (self.shared, "only what its tools do there is recorded"),
        ):
            if places:
                names = ", ".join(sorted(map(join_pointer, places)))
                yield f"The app writes to {names} whatever the model does, so {rule}."
        if unsure := sorted(tool for tool in self.stubs if guessed_kind(tool) != "write"):
            yield (
                f"Only a log shows what {', '.join(unsure)} did, so such calls must match the reference's. "
                f'If one only looks something up, name it in the App, as in reads=["{unsure[0]}"].'
            )


def find_logs(
    always: set[Tokens],
    calls: Sequence[Call],
    reads: Collection[str],
    *,
    delegates: Collection[str] = (),
    untried: Collection[str] = (),
) -> Logs:
    """`always` is what every conversation writes to, and each call has the changes that were made while it ran.

    A tool that writes only to logs counts as a write, unless it is known to look something up or to start an agent.
    """
    by_reads = _written_by_reads(always, [call for call in calls if is_read(call.tool, reads)])
    places = always | by_reads
    others = [call for call in calls if not is_read(call.tool, reads)]
    writers = {call.tool for call in others for change in call.changes or () if not _within(places, change)}
    edited, jobs, stubs = set[Tokens](), defaultdict[Tokens, set[str]](set), set[str]()
    if by_reads:
        stubs = {tool for tool in untried if not (is_read(tool, reads) or is_hand_off(tool))}
    for call in others:
        acts = call.tool not in writers and _acts(call)
        may_act = acts or not (call.tool in writers or call.tool in delegates or is_hand_off(call.tool))
        for change in call.changes or ():
            for log in _within(places, change):
                is_audit = _mentions(change, call.id) or (
                    _mentions(change, call.tool) and (call.tool in writers or log in by_reads)
                )
                if is_audit or (place_of(change) in by_reads and not acts):
                    stubs |= {call.tool} if may_act else set()
                elif _is_entry(change, log):
                    jobs[log].add(call.tool)
                else:
                    edited.add(log)
                    stubs |= {call.tool} if may_act else set()  # it may only undo what the app wrote
    shared = {log: tools if log in by_reads else None for log, tools in jobs.items()} | dict.fromkeys(edited)
    return Logs(ignored=places - shared.keys(), shared=shared, stubs=stubs, reads=reads)


class SharedLogs:
    """Leaves the app's own entries out of one attempt's changes, so that the number of turns changes no verdict."""

    def __init__(self, logs: Logs, start: State, tracker: Tracker) -> None:
        self._logs, self._tracker = logs, tracker
        self._places = sorted(logs.shared, key=len)  # a table before its columns
        self._left_out: dict[Tokens, set[str]] = defaultdict(set)  # keys, or indexes in the whole list
        self._whole = self._kept = start

    def filter(self, changes: list[Change]) -> list[Change]:
        if not self._places:
            return changes
        kept = []
        for change in changes:
            self._whole = self._whole.apply([change])
            for each in self._filter(change):
                self._kept = self._kept.apply([each])
                kept.append(each)
        return kept

    def _filter(self, change: Change) -> list[Change]:
        path = split_pointer(change.path)
        if (log := next((log for log in self._places if covers(log, path)), None)) is None:
            return [change]
        if "*" in log or (path == log and not isinstance(change.after, dict | list) and change.op != "remove"):
            return self._edited_value(change, path[: len(log)]) if self._is_a_job(log) else []
        left_out, node = self._left_out[log], self._whole.node(log)
        is_list, key = isinstance(node, ARRAYS), "".join(path[len(log) :][:1])
        is_new = _is_entry(change, log) and not (is_list and int(key) < len(node) - 1)
        if is_new and not self._is_a_job(log):
            left_out.add(key)
            return []
        if not key or (is_list and not is_new):  # rearranged, so that the entries can no longer be told apart
            left_out.clear()
            before, after = self._kept.get(log), self._whole.get(log)
            return [Change("replace", join_pointer(log), before, after)] if key else [change]
        if is_list:
            return [msgspec.structs.replace(change, path=join_pointer((*log, str(int(key) - len(left_out)))))]
        if is_new:
            left_out.discard(key)
        if key not in left_out:
            return [self._renumbered(change, log, key)]
        if (entry := self._whole.get((*log, key))) is MISSING or not self._is_a_job(log):
            return []
        left_out.discard(key)  # the app added this entry, and a tool has now edited it
        return [Change("add", join_pointer((*log, key)), after=entry)]

    def _edited_value(self, change: Change, path: Tokens) -> list[Change]:
        """A tool's change to a counter, a column or a file that the app changes too."""
        before, after = self._kept.get(path), self._whole.get(path)
        is_appended = isinstance(after, str) and isinstance(change.before, str) and after.startswith(change.before)
        if is_appended and change.before and isinstance(kept := "" if before is MISSING else before, str):
            after = kept + after.removeprefix(change.before)
        return list(EXACT.diff(before, after, path))

    def _renumbered(self, change: Change, log: Tokens, key: str) -> Change:
        """Identical rows without a key are numbered, and those that were left out must not count."""
        if not is_content_key(key, change.after if change.op == "add" else change.before):
            return change
        digest, count = key.partition("#")[0], 0
        while self._kept.node((*log, nth_key(digest, count + 1))) is not MISSING:
            count += 1
        return msgspec.structs.replace(change, path=join_pointer((*log, nth_key(digest, count + (change.op == "add")))))

    def _is_a_job(self, log: Tokens) -> bool:
        tools, reads = self._logs.shared[log], self._logs.reads
        earlier = self._tracker.calls_of_turn if log in self._logs.later else ()
        if any(not (call.error or is_read(call.tool, reads)) for call in earlier):
            return True
        running = self._tracker.running_tools()
        return any(not is_read(tool, reads) if tools is None else tool in tools for tool in running)


def is_read(tool: str, reads: Collection[str]) -> bool:
    return tool != APP_CODE and (tool in reads or guessed_kind(tool) == "read" or tool.startswith("transfer_to_"))


def place_of(change: Change) -> Tokens:
    """The table, list or folder that gained an entry; else the column, or the one value, that changed."""
    path = split_pointer(change.path)
    is_entry = change.op == "add" and len(path) > 1
    if path[0] == FILES:
        return path[:-1] if is_entry and len(path) > 2 else path
    if len(path) > 2 and not is_entry:
        return path[0], "*", path[2]
    return path[:-1] if is_entry else path


def _written_by_reads(always: set[Tokens], look_ups: Sequence[Call]) -> set[Tokens]:
    readers: dict[Tokens, set[str]] = defaultdict(set)
    found: set[Tokens] = set()
    for call in look_ups:
        for change in call.changes or ():
            readers[place := place_of(change)].add(call.tool)
            is_named = any(map(_LOG_NAME.fullmatch, words_of(" ".join(place))))
            if place in always or is_named or len(readers[place]) > 1 or _mentions(change, call.tool):
                found.add(place)
    return found


def _acts(call: Call) -> bool:
    """Whether its name says that it does something, and its reply does not say that it did not."""
    is_write = guessed_kind(call.tool) == "write" or any(map(_REPORTS.fullmatch, words_of(call.tool)[:1]))
    return is_write and not (call.error or _REFUSAL.search(call.result or ""))


def _within(places: set[Tokens], change: Change) -> list[Tokens]:
    place = place_of(change)
    return [log for log in places if place[: len(log)] == log]


def _is_entry(change: Change, log: Tokens) -> bool:
    return change.op == "add" and split_pointer(change.path)[:-1] == log


def _mentions(change: Change, word: str | None) -> bool:
    pattern = re.compile(rf"\b{re.escape(word or '')}\b")
    return bool(word) and any(pattern.search(each) for each in scalars([change.after]) if isinstance(each, str))
