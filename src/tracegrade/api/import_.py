"""`tracegrade import`: make a run from other tools' traces."""

import contextlib
import datetime
import difflib
import errno
import itertools
import os
import tempfile
import time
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
from ..formats.appending import Appender, Identity, identity_of
from ..formats.bfcl import ResultsCompleter, has_own_answers
from ..formats.collecting import REPEATS, TraceCollector, listed
from ..formats.discovery import TraceFinder
from ..formats.outcome_tables import OutcomeTable
from ..formats.replaying import ImportGrader, can_replay, require_usable
from ..formats.spool import Spool, SpooledTrace
from ..grading.answer_key import tools_of
from ..grading.attempt import grade_recorded
from ..grading.judge.model import Judge
from ..models.base import Model
from ..runner.fingerprint import new_info, record_of, task_record
from ..runner.grading import grade_stored, make_judge, open_writer, record_judge, reviewer_of, store_grade
from ..runner.suites import StrPath, load_suite, source_from, suite_of
from ..store.arrivals import (
    CREATE_ARRIVALS,
    Slot,
    has_arrivals,
    keep_earlier,
    last_batch,
    parse_day,
    read_timezone,
    store_arrival,
    store_timezone,
    time_zone,
)
from ..store.ownership import Ownership, record_as_own
from ..store.run import Run, read_info, rows
from ..store.schema import RunInfo, TaskRecord
from ..store.writer import RunWriter, StagedStatements, Statement, refuse_existing, task_update
from ..suite.suite import Suite
from ..trace import Attempt, Grade, Recorded, Trace
from ..users import agent_tools

_ADDED = "The last import added "  # begins the note that each `--append` replaces
_MOST_NOTES = 30


def import_traces(
    files: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    suite: Suite | StrPath | None = None,
    data: StrPath | None = None,
    outcomes: StrPath | None = None,
    skip_bad: bool = False,
    append: bool = False,
    day: datetime.date | str | None = None,
    timezone: str | None = None,
    judge: Model | str | None = None,
    judge_steps: bool = False,
) -> Run:
    """Make a run from other tools' traces, and grade its steps. Attempts with no known outcome are unscored.

    Args:
        files: files, folders and archives, or "-" for standard input. The format is detected from the content.
        suite: its rules and tool kinds apply to every trace. The calls of a trace that matches one of its tasks are
            replayed in its environment, and the outcome comes from the state that they leave.
        outcomes: a CSV or JSON Lines table of task, trial and result, which overrules the files' own outcomes.
        skip_bad: leave out records that cannot be read, and count them in the run's notes.
        append: add to the run at `out`, if there is one, the traces that it does not hold yet. A conversation that
            has grown takes the place of its shorter copy. The run's own suite is the default.
        day: the day of the traces whose files give no time. By default, today.
        timezone: where the run's days begin, such as "Europe/Berlin". By default UTC, or the run's own.
        judge: grades the traces' natural-language assertions again, and with `judge_steps` grades the agent's messages.
    """
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))
    out = Path(out)
    if not append:
        refuse_existing(out, ", or add to it with --append")
    earlier = _run_to_extend(out) if append and out.exists() else None
    timezone = timezone or (read_timezone(earlier) if earlier else "UTC")
    zone = time_zone(timezone)
    noon = None if day is None else datetime.datetime.combine(parse_day(day), datetime.time(12), zone).timestamp()
    if not paths:
        raise InputError("name at least one file to import")
    places = Counter(path.resolve() for path in paths)
    for path in paths:
        if places[place := path.resolve()] > 1 or any(folder in places for folder in place.parents):
            raise InputError(f"{path} is given twice, or lies in a folder that is given too, so it would count twice")
    if suite is None and earlier and read_info(earlier).replayed:
        suite = suite_of(earlier, None, data)
    if suite is None and data is not None:
        raise InputError("--data is the folder of a published suite: name that suite with --suite")
    loaded = None if suite is None else load_suite(suite, data)
    require_usable(loaded)
    table = None if outcomes is None else OutcomeTable(Path(outcomes))
    judged_by = make_judge(judge, judge_steps)
    with _scratch_beside(out) as scratch, Path(scratch, "traces").open("w+b") as file:
        spool, finder = Spool(file), TraceFinder(Path(scratch).resolve(), skip_bad=skip_bad)
        collection = TraceCollector(spool, loaded, may_overlap=append)
        for path in paths:
            for origin, record in finder.find(path):
                collection.add(origin, record)
        collection.finish(finder)
        if loaded is None and collection.needed_suites:
            (name,) = collection.needed_suites
            with within(f"the files hold replies alone, and are scored with --suite {name}"):
                loaded = load_suite(name)
        work = _Import(collection, spool, table, timezone, noon or time.time())
        return run_blocking(work.store(loaded, out, judged_by, append=append))


def _run_to_extend(path: Path) -> Run:
    run = Run(path)
    if not (info := read_info(run)).imported or "fork" in info.config:
        raise InputError(f"{path} was not made by `import`, so no traces are added to it: choose another --out")
    if not has_arrivals(run):
        raise InputError(
            f"{path} is from a release that did not record which traces a run holds: import its files into a new run"
        )
    return run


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

    def __init__(
        self, collection: TraceCollector, spool: Spool, table: OutcomeTable | None, timezone: str, now: float
    ) -> None:
        self._collection, self._spool, self._now = collection, spool, now
        self._entries, self._timezone = collection.entries, timezone
        outcomes = table.match(self._entries, collection.notes) if table else {}
        self._outcomes = {self._entries[position]: outcome for position, outcome in outcomes.items()}
        self._identities: dict[SpooledTrace, Identity] = {}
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

    async def store(self, suite: Suite | None, out: Path, judge: Judge | None, *, append: bool) -> Run:
        # The lock is taken first, so that two imports at once cannot both find a trace new.
        async with open_writer(judge, out) as writer:
            run = _run_to_extend(out) if append and out.exists() else None
            owner = Ownership(run) if run else None
            grown = self._keep_new(run, owner) if append else set()
            info = self._info
            grader = ImportGrader(suite, info.tools)
            if suite:
                info.replayed, info.source = True, source_from(suite, out) or info.source
                offsets = await self._replay(suite, grader, append)
                schemas = [tool.schema for tool in agent_tools(suite.environment.tools).values()]
                info.tool_schemas = schemas or info.tool_schemas
                graded: Iterator[tuple[Trace, Grade]] = map(self._spool.get, offsets)
            else:
                graded = ((trace, grade_recorded(trace, info.tools)) for trace in self._traces())
            meta = [] if (start := await grader.state_to_store()) is None else writer.state(start)
            meta.append(store_timezone(self._timezone))
            if run:
                await self._extend(run, writer, graded, meta, grown, suite)
            else:
                writer.create(itertools.chain([CREATE_ARRIVALS], meta, self._statements(graded, writer)))
            try:
                if judge:
                    await _judge_all(info, judge, writer, {(entry.task, entry.trial) for entry in self._entries})
            finally:
                record_as_own(Run(out), owner)
        return Run(out)

    def _keep_new(self, run: Run | None, owner: Ownership | None) -> set[Slot]:
        """Leave out the traces that the run holds, and take over its settings. Returns the attempts that have grown."""
        appender, new = Appender(run, self._spool), self._info
        self._entries = appender.select(self._entries)
        self._identities = appender.identities
        trials = max((entry.trial + 1 for entry in self._entries), default=1)
        new.trials, new.notes = trials, [note for note in new.notes if not note.startswith(REPEATS)]
        if owner:
            info = self._info = replace(owner.info, trials=max(owner.info.trials, trials))
            info.tools = {**new.tools, **info.tools}
            info.notes = [note for note in info.notes if not note.startswith(_ADDED)]
            if self._entries:
                info.imported = [*info.imported, *(each for each in new.imported if each not in info.imported)]
                if self._collection.agent not in (None, info.agent):
                    info.notes.append(f"Some of the traces that were added are of {new.agent}, not {info.agent}.")
            info.notes = [*info.notes, *new.notes]
        added, grown = len(self._entries) - len(appender.grown), len(appender.grown)
        longer = f", and replaced {grown:,} that had grown" * bool(grown)
        repeats = f" It left out {appender.repeats:,} that the run holds already." * bool(appender.repeats)
        self._info.notes.append(f"{_ADDED}{added:,} attempt{'s' * (added != 1)}{longer}.{repeats}")
        return appender.grown

    async def _extend(
        self,
        run: Run,
        writer: RunWriter,
        graded: Iterator[tuple[Trace, Grade]],
        meta: list[Statement],
        grown: set[Slot],
        suite: Suite | None,
    ) -> None:
        """Add everything in one commit, so that an interruption leaves the run as it was."""
        info, batch = self._info, last_batch(run) + 1
        reviewer = reviewer_of(run, None, suite) if grown else None
        with StagedStatements(run.path) as staged:
            staged.extend(meta + keep_earlier(sorted(grown)))
            for position, (trace, grade) in enumerate(graded):
                if reviewer and (trace.task, trace.trial) in grown:  # its labels, and the verdicts that still fit
                    await reviewer.review(trace, grade)
                staged.extend(self._attempt(self._entries[position], trace, grade, batch, writer))
            stored = {task: digest for task, digest in rows(run, "SELECT id, digest FROM tasks") if task in self._tasks}
            records = [self._tasks[task][1] for task in sorted(self._tasks, key=_numbers_first)]
            (first,) = next(rows(run, "SELECT coalesce(max(position), -1) + 1 FROM tasks"))
            staged.extend(writer.tasks((record for record in records if record.id not in stored), first))
            of_suite = [record for record in records if "prompt" in record.spec]
            if changed := [record for record in of_suite if stored.get(record.id, record.digest) != record.digest]:
                staged.extend(map(task_update, changed))
                info.notes.append("Some tasks have changed since their earlier attempts were graded: `grade` the run.")
            self._note_overruled()
            info.notes = list(dict.fromkeys(reversed(info.notes)))[:_MOST_NOTES][::-1]
            staged.extend(writer.info(info))
            writer.commit(staged)

    def _traces(self) -> Iterator[Trace]:
        for entry in self._entries:
            trace: Trace = self._spool.get(entry.offset)
            if entry not in self._identities:
                self._identities[entry] = identity_of(entry, trace)
            trace.task, trace.trial = entry.task, entry.trial
            if entry in self._outcomes:
                self._overruled += self._outcomes[entry].give_to(trace)
            recorded = trace.recorded or Recorded()
            rank = (
                recorded.expected is None,
                trace.trial,
            )  # a task is described by its first trial with expected calls
            if trace.task not in self._tasks or rank < self._tasks[trace.task][0]:
                self._tasks[trace.task] = rank, self._task_record(trace.task, recorded)
            yield trace

    async def _replay(self, suite: Suite, grader: ImportGrader, is_appending: bool) -> list[int]:
        """Replay and grade each trace. Returns the results' offsets in the spool."""
        info, offsets, left, called = self._info, [], [], set()
        records: dict[str, TaskRecord] = {}
        completer = ResultsCompleter(suite, DEFAULT_LIMITS.tool_timeout)
        for entry, trace in zip(self._entries, self._traces(), strict=True):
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
        if left and not is_appending:  # in production traffic, few traces match a task
            stands = "the suite's rules apply, and their recorded outcome" if suite.rules else "their recorded outcome"
            info.notes.append(
                f"{len(left)} attempts errored or name no expected calls and match no task of {suite.name} by id or "
                f"first user message; {stands} stands: {listed(list(dict.fromkeys(left)))}."
            )
        return offsets

    def _statements(self, graded: Iterator[tuple[Trace, Grade]], writer: RunWriter) -> Iterator[Statement]:
        for position, (trace, grade) in enumerate(graded):
            yield from self._attempt(self._entries[position], trace, grade, 0, writer)
        records = {task: self._task_record(task, Recorded()) for task in self._collection.unattempted}
        records |= {task: record for task, (_, record) in self._tasks.items()}
        yield from writer.tasks(records[task] for task in sorted(records, key=_numbers_first))
        self._note_overruled()
        yield from writer.info(self._info)

    def _attempt(
        self, entry: SpooledTrace, trace: Trace, grade: Grade, batch: int, writer: RunWriter
    ) -> list[Statement]:
        statements = writer.trace(trace)
        store_grade(writer, statements.extend, trace, grade)
        own = entry.period[1] if entry.period else entry.time and entry.time + (trace.seconds or 0)
        identity = msgspec.msgpack.encode(self._identities.pop(entry))
        return [*statements, store_arrival((trace.task, trace.trial), batch, own or self._now, bool(own), identity)]

    def _note_overruled(self) -> None:
        if self._overruled:
            self._info.notes.append(f"The table overrules the outcome that {self._overruled:,} traces record.")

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


async def _judge_all(info: RunInfo, judge: Judge, writer: RunWriter, slots: set[Slot]) -> None:
    """Ask the judge. The run file exists by now, so an interruption loses no verdict that was paid for."""

    async def as_stored(attempt: Attempt) -> tuple[Trace, Grade]:
        return attempt.trace, attempt.grade

    statements: list[Statement] = []
    run = Run(writer.path)
    tasks = {task for task, _ in slots}
    attempts = (
        each
        for task in run.task_ids
        if task in tasks
        for each in list(run.attempts(task))
        if (task, each.trace.trial) in slots
    )
    try:
        await grade_stored(attempts, as_stored, writer, statements.extend, judge=judge)
    except InputError as error:
        advice = f"The import is in {writer.path}; judge it with `tracegrade grade --judge`."
        raise InputError(f"{str(error).rstrip('.')}. {advice}") from None
    record_judge(info, judge)
    writer.commit(statements + writer.info(info))


def _numbers_first(task: str) -> tuple[bool, int, str]:
    return not task.isdecimal(), len(task) if task.isdecimal() else 0, task
