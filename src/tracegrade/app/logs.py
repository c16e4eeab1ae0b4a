"""Tells an app's own bookkeeping, such as a chat log or an audit trail, from what its tools do as their job."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from .._util.values import MISSING, Tokens, join_pointer, scalars, split_pointer
from ..environments.diff import is_content_key
from ..environments.nodes import ARRAYS
from ..environments.sql.tables import nth_key
from ..environments.state import State
from ..grading.tool_schemas import guessed_kind, words_of
from ..trace import Call, Change
from .folder import FILES
from .tracker import APP_CODE

_LOG_NAME = re.compile(r"audit|logs?|events?|history|traces?|usage|activity|access|calls|views")
_REPORTS = re.compile(r"escalate|notify|alert|flag|report|record|log|page|forward|request|raise|mark|file")
_REFUSAL = re.compile(r"\b(no|not|cannot|can't|unknown|invalid|denied|sorry|failed|already|must)\b", re.IGNORECASE)


@dataclass
class Logs:
    """The places that an app writes to whatever its model does."""

    ignored: set[Tokens] = field(default_factory=set)  # no tool writes there as its job
    # Tools add entries to these as their job. None stands for any tool but a look-up.
    shared: dict[Tokens, set[str] | None] = field(default_factory=dict)
    stubs: set[str] = field(default_factory=set)  # writes that leave only an audit entry, so their calls are compared

    @property
    def notes(self) -> Iterator[str]:
        for places, rule in (
            (self.ignored, "that is compared only where `expect` names it"),
            (self.shared, "only the entries that its tools add there are recorded"),
        ):
            if places:
                names = ", ".join(sorted(map(join_pointer, places)))
                yield f"The app writes to {names} whatever the model does, so {rule}."


def find_logs(always: set[Tokens], calls: Sequence[Call]) -> Logs:
    """`always` is what every conversation writes to, and each call has the changes that were made while it ran."""
    by_reads = _written_by_reads(always, calls)
    places = always | by_reads
    others = [call for call in calls if not is_read(call.tool)]
    writers = {call.tool for call in others for change in call.changes or () if not _within(places, change)}
    edited, jobs, stubs = set[Tokens](), defaultdict[Tokens, set[str]](set), set[str]()
    for call in others:
        acts = call.tool not in writers and _acts(call)
        for change in call.changes or ():
            for log in _within(places, change):
                is_audit = _mentions(change, call.id) or (
                    _mentions(change, call.tool) and (call.tool in writers or log in by_reads)
                )
                if is_audit or (place_of(change) in by_reads and not acts):
                    stubs |= {call.tool} if acts else set()
                elif _is_entry(change, log):
                    jobs[log].add(call.tool)
                else:
                    edited.add(log)
    shared = {log: tools if log in by_reads else None for log, tools in jobs.items() if log not in edited}
    return Logs(places - edited - shared.keys(), shared, stubs)


class SharedLogs:
    """Leaves the app's own entries out of one attempt's changes, so that the number of turns changes no verdict."""

    def __init__(self, logs: Logs, start: State, running_tools: Callable[[], Iterable[str]]) -> None:
        self._places, self._running_tools = logs.shared, running_tools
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
        if (log := next((log for log in self._places if path[: len(log)] == log), None)) is None:
            return [change]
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
        return [] if key in left_out else [self._renumbered(change, log, key)]

    def _renumbered(self, change: Change, log: Tokens, key: str) -> Change:
        """Identical rows without a key are numbered, and those that were left out must not count."""
        if not is_content_key(key, change.after if change.op == "add" else change.before):
            return change
        digest, count = key.partition("#")[0], 0
        while self._kept.node((*log, nth_key(digest, count + 1))) is not MISSING:
            count += 1
        return msgspec.structs.replace(change, path=join_pointer((*log, nth_key(digest, count + (change.op == "add")))))

    def _is_a_job(self, log: Tokens) -> bool:
        tools = self._places[log]
        return any(not is_read(tool) if tools is None else tool in tools for tool in self._running_tools())


def is_read(tool: str) -> bool:
    return tool != APP_CODE and (guessed_kind(tool) == "read" or tool.startswith("transfer_to_"))


def place_of(change: Change) -> Tokens:
    """The table, list or folder that gained an entry; else the column, or the one value, that changed."""
    path = split_pointer(change.path)
    is_entry = change.op == "add" and len(path) > 1
    if path[0] == FILES:
        return path[:-1] if is_entry and len(path) > 2 else path
    if len(path) > 2 and not is_entry:
        return path[0], "*", path[2]
    return path[:-1] if is_entry else path


def _written_by_reads(always: set[Tokens], calls: Sequence[Call]) -> set[Tokens]:
    readers: dict[Tokens, set[str]] = defaultdict(set)
    found: set[Tokens] = set()
    for call in (call for call in calls if is_read(call.tool)):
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
