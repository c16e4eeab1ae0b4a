"""What every loader shares: it builds only the selected tasks, and a bad one does not stop the others."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .._util.documents import (
    MAX_LINE_BYTES,
    as_utf8,
    decode_json,
    decompressed,
    file_chunks,
    lines_of,
    within,
    within_limit,
)
from ..environments.base import BaseEnvironment, Session
from ..environments.state import State
from ..errors import InfrastructureError, InputError
from ..suite.checks import Check, Scored
from ..suite.options import TaskOptions
from ..suite.suite import Selection, Suite, selected_ids
from ..suite.task import Task
from .left_out import UNUSABLE

Row = tuple[str, Callable[[], Any]]  # its place, and a function that reads it or raises InputError


@dataclass
class Entry:
    """One task of the data while it is read. Until it has an id, it goes by its file and line."""

    selection: Selection
    id: str
    tags: Sequence[str] | None = None  # None while they are unknown
    has_id: bool = False
    problem: str | None = None

    def is_selected(self, id: object, tags: Sequence[str] | None = None) -> bool:
        """Note what is known of the task so far, and say whether to go on reading it."""
        if type(id) in (str, int) and str(id).strip():
            self.id, self.has_id = str(id), True
        self.tags = self.tags if tags is None else tags
        return self.selection.allows(self.id if self.has_id else None, self.tags)


class TaskCollector:
    """Keeps track of a published suite's tasks while a loader reads them, and makes the suite.

    An unusable task stays in the suite, and each attempt at it is errored. So reports count it, and no gate passes
    for want of it.
    """

    def __init__(self, name: str, selection: Selection | None = None) -> None:
        self.name, self._selection = name, selection or Selection()
        self._listed: dict[str, Sequence[str]] = {}  # the tags of every task in the data
        self._unusable: dict[str, Entry] = {}

    @contextlib.contextmanager
    def entry(self, place: object) -> Iterator[Entry]:
        """Read one task inside this. An InputError makes it unusable."""
        entry = Entry(self._selection, Path(str(place)).name)
        try:
            yield entry
        except InputError as error:
            entry.problem = str(error)
            while not entry.has_id and entry.id in self._unusable:  # files of one name, in different folders
                entry.id += "+"
            self._unusable.setdefault(entry.id, entry)
        if entry.has_id or entry.problem:
            self._listed[entry.id] = [*self._listed.get(entry.id, ()), *(entry.tags or ())]

    def require_usable(self, loaded: Collection[str]) -> None:
        """Raise InputError if a filter fits no task, or if none of the selected tasks is usable."""
        selection = self._selection
        has_usable = any(id not in self._unusable for id in loaded)
        if not self._listed:
            raise InputError(f"suite {self.name!r} has no tasks")
        if not (selection.is_exact and has_usable):
            try:
                selected_ids(self.name, self._listed, selection.patterns, selection.tags)
            except InputError as error:
                if unread := [each for each in self._unusable.values() if not each.has_id or each.tags is None]:
                    raise InputError(f"{error} (it may be among the unusable ones: {unread[0].problem})") from None
                raise
        if not has_usable:
            first, *others = self._selected_unusable() or self._unusable.values()
            raise InputError(f"{first.problem}" + f" (and {len(others):,} more tasks are unusable)" * bool(others))

    def suite(self, environment: BaseEnvironment, tasks: Sequence[Task], **settings: Any) -> Suite:
        """The suite of the tasks that were built, followed by the selected ones that are unusable."""
        uses = Counter(task.id for task in tasks)
        for task in tasks:
            if uses[task.id] > 1:
                problem = f"duplicate task id: {uses[task.id]} tasks are called {task.id!r}"
                self._unusable.setdefault(task.id, Entry(self._selection, task.id, task.tags, True, problem))
        self.require_usable(uses)
        kept = {task.id: task for task in tasks if task.id not in self._unusable}
        kept |= {entry.id: _unusable_task(entry, environment) for entry in self._selected_unusable()}
        suite = Suite(self.name, environment, kept.values(), **settings)
        suite.not_loaded = {id: tags for id, tags in self._listed.items() if id not in kept}
        return suite

    def _selected_unusable(self) -> list[Entry]:
        return [entry for entry in self._unusable.values() if self._selection.allows(entry.id, entry.tags)]


class _UnusableEnvironment(BaseEnvironment):
    """Opens no session. It starts in the suite's own state, so that the run stores nothing for it."""

    def __init__(self, shared: BaseEnvironment, problem: str) -> None:
        super().__init__(replayable=True)
        self._shared, self.unavailable = shared, f"the task is unusable: {problem}"

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        return await self._shared.start_state(None)

    async def open(self, start: State) -> Session:
        raise InfrastructureError(self.unavailable)

    def score(self, start: State, final: State) -> Scored:
        raise InfrastructureError(self.unavailable)


def _unusable_task(entry: Entry, shared: BaseEnvironment) -> Task:
    environment = _UnusableEnvironment(shared, str(entry.problem))
    # One whose tags could not be read may have the chosen ones, so it counts there.
    tags = entry.selection.tags if entry.tags is None else entry.tags
    check = Check(UNUSABLE, environment.score, ((),), (), UNUSABLE, decides=True)
    task = Task(entry.id, "This task could not be loaded.", checks=[check], tags=[*tags, UNUSABLE])
    task.options = TaskOptions(environment=environment, reads_allowed=True)
    return task


def json_lines(path: Path, *, is_limited: bool = True) -> Iterator[Row]:
    """The rows of a JSON Lines file. A fault in a line is raised only when that row is read."""
    with within(path):
        chunks = decompressed(file_chunks(path))
        for number, line in lines_of(as_utf8(within_limit(chunks) if is_limited else chunks), MAX_LINE_BYTES):
            yield f"{path}:{number}", partial(_decoded, line, path, number)


def _decoded(line: bytes | None, path: Path, number: int) -> Any:
    if line is None:
        raise InputError(f"{path}:{number}: the line is longer than the limit of {MAX_LINE_BYTES // 2**20} MiB")
    return decode_json(line, path, number)


def as_row(place: str, record: Any) -> Row:
    """A record that has been read already."""
    return place, lambda: record


def field_of(record: Any, name: str) -> Any:
    """A field of a record whose shape has not been checked yet, or None."""
    return record.get(name) if isinstance(record, dict) else None
