"""`tracegrade import`: make a run from other tools' traces."""

import contextlib
import difflib
import errno
import itertools
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from .._util.documents import within
from .._util.threads import run_blocking
from .._util.values import normalise_numbers
from ..agents.limits import DEFAULT_LIMITS
from ..errors import InputError
from ..formats.bfcl import ResultsCompleter, has_own_answers
from ..formats.collecting import Spool, TraceCollector, listed
from ..formats.discovery import TraceFinder
from ..formats.outcome_tables import OutcomeTable
from ..formats.replaying import ImportGrader, can_replay, require_usable
from ..grading.answer_key import tools_of
from ..grading.attempt import grade_recorded
from ..grading.judge.model import Judge
from ..models.base import Model
from ..runner.fingerprint import new_info, record_of, task_record
from ..runner.grading import grade_stored, make_judge, open_writer, record_judge, store_grade
from ..runner.suites import StrPath, load_suite, source_from
from ..store.ownership import record_as_own
from ..store.run import Run
from ..store.schema import RunInfo, TaskRecord
from ..store.writer import RunWriter, Statement, refuse_existing
from ..suite.suite import Suite
from ..trace import Attempt, Grade, Recorded, Trace
from ..users import agent_tools


def import_traces(
    files: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    suite: Suite | StrPath | None = None,
    data: StrPath | None = None,
    outcomes: StrPath | None = None,
    skip_bad: bool = False,
    judge: Model | str | None = None,
    judge_steps: bool = False,
) -> Run:
    """Make a run from other tools' traces, and grade its steps. Attempts with no known outcome are unscored.

    Args:
        files: files, folders and archives, or "-" for standard input. The format is detected from the content.
        suite: the calls are replayed in its environment, and the outcomes come from the state that they leave.
        outcomes: a CSV or JSON Lines table of task, trial and result, which overrules the files' own outcomes.
        skip_bad: leave out records that cannot be read, and count them in the run's notes.
        judge: grades the traces' natural-language assertions again, and with `judge_steps` grades the agent's messages.
    """
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))
    out = Path(out)
    refuse_existing(out)
    if not paths:
        raise InputError("name at least one file to import")
    places = Counter(path.resolve() for path in paths)
    for path in paths:
        if places[place := path.resolve()] > 1 or any(folder in places for folder in place.parents):
            raise InputError(f"{path} is given twice, or lies in a folder that is given too, so it would count twice")
    if suite is None and data is not None:
        raise InputError("--data is the folder of a published suite: name that suite with --suite")
    loaded = None if suite is None else load_suite(suite, data)
    require_usable(loaded)
    table = None if outcomes is None else OutcomeTable(Path(outcomes))
    judged_by = make_judge(judge, judge_steps)
    with _scratch_beside(out) as scratch, Path(scratch, "traces").open("w+b") as file:
        spool, finder = Spool(file), TraceFinder(Path(scratch).resolve(), skip_bad=skip_bad)
        collection = TraceCollector(spool, loaded)
        for path in paths:
            for origin, record in finder.find(path):
                collection.add(origin, record)
        collection.finish(finder)
        if loaded is None and collection.needed_suites:
            (name,) = collection.needed_suites
            with within(f"the files hold replies alone, and are scored with --suite {name}"):
                loaded = load_suite(name)
        return run_blocking(_Import(collection, spool, table).store(loaded, out, judged_by))


@contextlib.contextmanager
def _scratch_beside(out: Path) -> Iterator[str]:
    """A temporary folder on the run's own disk, since the system's temporary folder is often kept in memory."""
    folder = next(each for each in out.absolute().parents if each.exists())
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".tracegrade-", dir=folder)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}") from None
    try:
        with scratch:
            yield scratch.name
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(f"{out} cannot be written: {error.strerror}") from None


class _Import:
    """Grades the collected traces, and writes them as a run."""

    def __init__(self, collection: TraceCollector, spool: Spool, table: OutcomeTable | None) -> None:
        self._collection, self._spool = collection, spool
        self._outcomes = table.match(collection.entries, collection.notes) if table else {}
        self._overruled = 0
        self._tasks: dict[str, tuple[tuple[bool, int], TaskRecord]] = {}
        self._info = new_info(
            collection.suite,
            collection.agent or "unknown agent",
            collection.close_gaps(),
            config={"agent": {"model": collection.agent}, "user": {"model": collection.user}},
            tools=collection.tools,
            imported=collection.origins,
            notes=collection.notes,
        )

    async def store(self, suite: Suite | None, out: Path, judge: Judge | None) -> Run:
        info = self._info
        grader = ImportGrader(suite, info.tools)
        if suite:
            info.replayed, info.source = True, source_from(suite, out)
            info.tool_schemas = [tool.schema for tool in agent_tools(suite.environment.tools).values()]
            graded: Iterator[tuple[Trace, Grade]] = map(self._spool.get, await self._replay(suite, grader))
        else:
            graded = ((trace, grade_recorded(trace, info.tools)) for trace in self._traces())
        async with open_writer(judge, out) as writer:
            state = [] if (start := await grader.state_to_store()) is None else writer.state(start)
            writer.create(itertools.chain(state, self._statements(graded, writer)))
            try:
                if judge:
                    await _judge_all(info, judge, writer)
            finally:
                record_as_own(Run(out))
        return Run(out)

    def _traces(self) -> Iterator[Trace]:
        for position, entry in enumerate(self._collection.entries):
            trace: Trace = self._spool.get(entry.offset)
            trace.task, trace.trial = entry.task, entry.trial
            if position in self._outcomes:
                self._overruled += self._outcomes[position].give_to(trace)
            recorded = trace.recorded or Recorded()
            rank = (
                recorded.expected is None,
                trace.trial,
            )  # a task is described by its first trial with expected calls
            if trace.task not in self._tasks or rank < self._tasks[trace.task][0]:
                self._tasks[trace.task] = rank, self._task_record(trace.task, recorded)
            yield trace

    async def _replay(self, suite: Suite, grader: ImportGrader) -> list[int]:
        """Replay and grade each trace. Returns the results' offsets in the spool."""
        info, offsets, left, called = self._info, [], [], set()
        records: dict[str, TaskRecord] = {}
        completer = ResultsCompleter(suite, DEFAULT_LIMITS.tool_timeout)
        for entry, trace in zip(self._collection.entries, self._traces(), strict=True):
            if entry.needs_suite:
                await completer.complete(trace)
            offsets.append(self._spool.put((trace, await grader.grade(trace))))
            called |= {call.tool for call in trace.calls}
            if not (can_replay(trace) or has_own_answers(trace) or entry.needs_suite):
                left.append(trace.task)
            elif can_replay(trace) and trace.recorded and (key := grader.keys.get(trace.recorded.suite_task or "")):
                if key.task.id not in records:
                    records[key.task.id] = task_record(suite, key, await suite.environment.start_state(None))
                self._tasks[trace.task] = (False, -1), replace(records[key.task.id], id=trace.task)
        if grader.keys:
            info.suite = suite.name
        info.tools = {**info.tools, **grader.learned, **tools_of(grader.keys.values())}
        info.notes += completer.notes()
        if suite.environment.is_app and not grader.keys:  # nothing has checked the rules against the app's tools
            info.notes += _misspelt_tools(suite, called)
        if left:
            stands = "the suite's rules apply, and their recorded outcome" if suite.rules else "their recorded outcome"
            info.notes.append(
                f"{len(left)} attempts errored or name no expected calls and match no task of {suite.name} by id or "
                f"first user message; {stands} stands: {listed(list(dict.fromkeys(left)))}."
            )
        return offsets

    def _statements(self, graded: Iterator[tuple[Trace, Grade]], writer: RunWriter) -> Iterator[Statement]:
        for trace, grade in graded:
            statements = writer.trace(trace)
            store_grade(writer, statements.extend, trace, grade)
            yield from statements
        records = {task: self._task_record(task, Recorded()) for task in self._collection.unattempted}
        records |= {task: record for task, (_, record) in self._tasks.items()}
        yield from writer.tasks(records[task] for task in sorted(records, key=_numbers_first))
        if self._overruled:
            self._info.notes.append(f"The table overrules the outcome that {self._overruled:,} traces record.")
        yield from writer.info(self._info)

    def _task_record(self, task: str, recorded: Recorded) -> TaskRecord:
        reference = normalise_numbers(msgspec.to_builtins(recorded.expected))
        checks = {"says": recorded.must_say, "rubric": recorded.rubric}
        record = record_of(task, {"reference": reference, "checks": checks}, self._collection.suite)
        record.tags = recorded.tags
        return record


def _misspelt_tools(suite: Suite, called: set[str]) -> list[str]:
    """A rule on a misspelt tool is never broken."""
    named = {name for rule in suite.rules for name, _ in rule.arguments_named()}
    return [
        f"A rule names the tool {name!r}, which no trace calls; did you mean {close[0]!r}?"
        for name in sorted(named - called)
        if (close := difflib.get_close_matches(name, called - named, n=1, cutoff=0.85))
    ]


async def _judge_all(info: RunInfo, judge: Judge, writer: RunWriter) -> None:
    """Ask the judge. The run file exists by now, so an interruption loses no verdict that was paid for."""

    async def as_stored(attempt: Attempt) -> tuple[Trace, Grade]:
        return attempt.trace, attempt.grade

    statements: list[Statement] = []
    try:
        await grade_stored(list(Run(writer.path).attempts()), as_stored, writer, statements.extend, judge=judge)
    except InputError as error:
        advice = f"The import is in {writer.path}; judge it with `tracegrade grade --judge`."
        raise InputError(f"{str(error).rstrip('.')}. {advice}") from None
    record_judge(info, judge)
    writer.commit(statements + writer.info(info))


def _numbers_first(task: str) -> tuple[bool, int, str]:
    return not task.isdecimal(), len(task) if task.isdecimal() else 0, task
