"""`tracegrade review`: show what drafted tasks expect, or how a run's failed tasks ended, and record decisions."""

import contextlib
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from .._util.files import is_file, is_sqlite
from .._util.secrets import remember, scrubbed
from .._util.threads import run_blocking
from ..agents.limits import DEFAULT_LIMITS
from ..drafting.editing import Edit, TaskFile, Texts
from ..drafting.outcomes import outcomes_of
from ..drafting.review import Item, Oddity, Outcome, goal_of, grouped, is_same, is_unreviewed, outcomes_in
from ..drafting.wording import Describer, Description, follows_reference, index_rows, items
from ..environments.base import BaseEnvironment
from ..environments.state import State
from ..errors import InfrastructureError, InputError
from ..grading.answer_key import answer_keys
from ..runner.suites import StrPath, load_suite, named_suite, suite_of
from ..store.differences import join_differences
from ..store.run import Run, read_tasks
from ..suite.json_files import parse_json
from ..suite.loading import load_environment, read_settings
from ..suite.located import LocatedDict, as_text, plain
from ..suite.specs import task_from
from ..suite.suite import Suite
from ..suite.task import Task
from ..trace import Trace


class ReviewOutcome(TypedDict):
    """One way for a task to end, in words. `trials` counts the recorded attempts that ended so."""

    changes: list[str]
    says: list[str]
    calls: list[str]
    tool_errors: list[str]
    reply: str | None
    trials: int | None


class ReviewTask(TypedDict):
    """A task that waits for a decision. `odd` gives the reasons for a closer look.

    It has several `outcomes` if its trials disagreed. For a run, they are the new ones and `before` is the goal.
    `records` are the rows that it changes or names, as they are at the start.
    """

    id: str
    request: list[str]
    resolution: str | None
    odd: list[str]
    outcomes: list[ReviewOutcome]
    before: ReviewOutcome | None
    records: list[str]


class ReviewGroup(TypedDict):
    """Tasks whose outcomes have the same shape. `odd` says why the group comes early, if it does."""

    shape: str
    odd: str | None
    resolutions: dict[str, int]
    tasks: list[ReviewTask]


class ReviewResult(TypedDict):
    """What `review` returns, and `review --json` prints: the groups, odd ones first, of the tasks in `file`."""

    file: str
    run: str | None
    groups: list[ReviewGroup]
    notes: list[str]


def review(source: Run | StrPath, *, suite: Suite | StrPath | None = None, data: StrPath | None = None) -> ReviewResult:
    """What a task file's unreviewed tasks expect, or how a run's failed tasks ended. It changes nothing.

    Args:
        source: a task file, or a run of one.
        suite: where the environment is, if the task file names none. For a run, its suite; by default its own.
        data: a published suite's data folder.
    """
    return Review(source, suite, data).document()


class Review:
    """A review in progress. Each decision is saved in the task file at once."""

    def __init__(self, source: Run | StrPath, suite: Suite | StrPath | None, data: StrPath | None) -> None:
        self._path, self._suite, self._data = Path(source), suite, data
        self._run = Run(source) if is_run(self._path) else None
        self._notes: list[str] = []
        self._new: dict[str, list[Outcome]] = {}
        self._passed: Counter[str] = Counter()
        if self._run:
            self._suite = suite_of(self._run, suite, data)
            self._read_run(self._run, self._suite)
        elif self._path.suffix == ".py":
            raise InputError(f"{self._path} is Python, which review cannot rewrite: give a task file, or a run of one")
        self.reload()

    def reload(self) -> None:
        """Read the task file, and group what still waits in it."""
        file = TaskFile(self._path)
        self.notes = list(self._notes)
        environment = self._environment()
        self._loaded = self._load_suite(environment)
        environment = self._loaded.environment if self._loaded else environment
        found = run_blocking(self._items(file.records, environment))
        self.file, self.groups = file, grouped(found, environment.tools if environment else {})
        self.decided: dict[str, str] = {}
        self._history: list[tuple[list[str], Texts]] = []

    def decide(self, word: str, edits: Mapping[str, Edit]) -> None:
        """Save the edits, and note their tasks as decided with this word."""
        self._history.append((list(edits), self.file.edit(edits)))
        self.decided |= dict.fromkeys(edits, word)

    def rewrite(self, task: str, text: str) -> None:
        """Replace a task's text, and read the file again. An edit after which it cannot be read is taken back."""
        file = self.file
        former = file.rewrite(task, text)
        try:
            self.reload()
        except InputError:
            file.restore(former)
            raise

    def undo(self) -> list[str]:
        """Take back the last decision. Returns its tasks."""
        if not self._history:
            raise InputError("There is no decision to take back")
        self.file.restore(self._history[-1][1])
        tasks, _ = self._history.pop()
        for task in tasks:
            del self.decided[task]
        return tasks

    def document(self) -> ReviewResult:
        groups = [group_document(group) for group in self.groups]
        run = str(self._run.path) if self._run else None
        result: ReviewResult = {"file": str(self._path), "run": run, "groups": groups, "notes": self.notes}
        return scrubbed(result)

    def _environment(self) -> BaseEnvironment | None:
        """Without one, outcomes are shown without their old values."""
        suite, data = self._suite, None if self._data is None else Path(self._data)
        if isinstance(suite, Suite):
            environment = suite.environment
        elif suite is not None:
            environment = load_environment(str(suite), data, named_suite).environment
        else:
            try:
                spec, own_data, *_ = read_settings(self._path)
            except InputError as error:
                self.notes.append(f"Old values and the names of rows are not shown, since {error}. Give --suite.")
                return None
            environment = load_environment(spec, data or own_data, named_suite).environment
        remember(environment.secrets)
        return environment

    def _load_suite(self, environment: BaseEnvironment | None) -> Suite | None:
        """None if the tasks cannot be run yet. The suite only adds detail: an app's tools, and references' effects."""
        with contextlib.suppress(InputError):
            return load_suite(self._suite or self._path, self._data) if environment else None
        return None

    async def _describe(self, record: LocatedDict, outcome: Outcome, describer: Describer) -> Description:
        suite, effects = self._loaded, None
        if suite and suite.environment.replayable and follows_reference(outcome):
            kept = {key: record.get(key) for key in ("id", "prompt", "replies", "user", "context", "state", "ignore")}
            with contextlib.suppress(InputError):  # a run or an audit reports it
                task = task_from(parse_json(json.dumps(kept | {"reference": outcome["reference"]})), {})
                effects = (await answer_keys(suite, [task], DEFAULT_LIMITS.tool_timeout, strict=False))[task.id].wanted
        return describer.describe(outcome, effects)

    async def _items(self, records: Sequence[LocatedDict], environment: BaseEnvironment | None) -> list[Item]:
        services = [service.name for service in getattr(environment, "services", ())]
        if self._loaded and environment and not environment.tools and any(each.get("resolution") for each in records):
            with contextlib.suppress(InputError):  # an app's tools are learnt by starting it
                await environment.survey(self._loaded, DEFAULT_LIMITS.tool_timeout)
        writes = [name for name, tool in environment.tools.items() if tool.info.kind == "write"] if environment else []
        index = index_rows(await self._start(LocatedDict(1), environment))
        found, unchanged = [], []
        for record in records:
            task = as_text(record["id"])
            known = [*items(record.get("rejected")), *[goal_of(record)] * (not record.get("needs"))]
            new = [each for each in self._new.get(task, ()) if not any(is_same(each, old) for old in known if old)]
            unchanged += [task] * (task in self._new and not new)
            outcomes = new or outcomes_in(record)
            is_pending = bool(new) if self._run else is_unreviewed(record)
            if not (is_pending or record.get("resolution") or record.get("expect")):
                continue  # of too little use as a peer to be worth running its reference
            describer = Describer(await self._start(record, environment), services, writes, index)
            described = [await self._describe(record, each, describer) for each in outcomes]
            item = Item(record, outcomes, described, passed=self._passed[task], is_pending=is_pending)
            if new:
                no_goal = Description(["no goal yet"], shape="no goal")
                item.before = await self._describe(record, goal_of(record), describer) if goal_of(record) else no_goal
            found.append(item)
        if unchanged:
            why = "their outcome is already the goal or already rejected, so any failure has another cause"
            self.notes.append(f"Left out, since {why}: {join_differences(unchanged)}.")
        return found

    async def _start(self, record: LocatedDict, environment: BaseEnvironment | None) -> State:
        if environment is None or environment.is_only_for_runs:
            return State.of({})
        try:
            return await environment.start_state(plain(record.get("state")))
        except ValueError as error:
            raise InputError(
                f"{self._path}:{record.line}: task {as_text(record.get('id'))!r}: state: {error}"
            ) from None
        except InfrastructureError as error:
            raise InputError(f"the environment cannot be started: {error}") from None

    def _read_run(self, run: Run, suite: Suite) -> None:
        """Find the task file, and the outcomes of the attempts that failed or whose task has no goal."""
        tasks = {task.id: task for task in suite.tasks}
        files = {id: (task.defined_at or "").rpartition(":")[0] for id, task in tasks.items()}
        files = {id: file for id, file in files.items() if file and not file.endswith(".py")}
        if not files:
            raise InputError(f"the tasks of {run.path} are written in Python, and review rewrites only task files")
        asked = {record.id: record.spec.get("prompt", {}) for record in read_tasks(run)}
        traces: dict[str, list[Trace]] = defaultdict(list)
        for attempt in run.attempts():
            task = tasks.get(attempt.trace.task)
            if attempt.status == "failed" and (labelling := attempt.grade.labelling) and labelling.decides:
                continue  # a person has already rejected this outcome
            status = attempt.grade.unlabelled_status  # a label does not change the task, which is under review
            self._passed[attempt.trace.task] += status == "passed"
            if status == "failed" or (status == "unscored" and task and task.needs):
                traces[attempt.trace.task].append(attempt.trace)
        file = Counter(files[id] for id in traces if id in files) or Counter(files.values())
        self._path = Path(file.most_common(1)[0][0])

        def leave_out(why: str, ids: list[str]) -> None:
            self._notes += [f"Left out, since {why}: {join_differences(ids)}."] * bool(ids)
            for id in ids:
                del traces[id]

        leave_out(f"they are not in {self._path}", [id for id in traces if Path(files.get(id, "")) != self._path])
        leave_out("their request has changed since the run", [id for id in traces if not _asks(tasks[id], asked[id])])
        if traces:
            self._new = {id: [*each] for id, each in run_blocking(outcomes_of(suite, traces)).items() if each}
        leave_out("no failed attempt finished and could be replayed", [id for id in traces if id not in self._new])


def is_run(path: Path) -> bool:
    """Whether it is a run file, and not a task file."""
    if not is_file(path):
        raise InputError(f"{path}: {'a folder, not a task file or a run' if path.is_dir() else 'no such file'}")
    return is_sqlite(path)


def _asks(task: Task, stored: Mapping[str, Any]) -> bool:
    now = scrubbed({"prompt": task.prompt, "replies": list(task.replies), "context": task.context})
    return all((value or None) == (stored.get(key) or None) for key, value in now.items())


def group_document(group: Sequence[Item]) -> ReviewGroup:
    return {
        "shape": group[0].shape,
        "odd": next((oddity.value for oddity in Oddity if oddity in group[0].odd), None),
        "resolutions": dict(Counter(each.resolution for each in group if each.resolution).most_common()),
        "tasks": [_task_document(each) for each in group],
    }


def _task_document(item: Item) -> ReviewTask:
    user = item.record.get("user")
    turns = [item.record.get("prompt"), *items(item.record.get("replies"))]
    turns.append(user.get("instructions") if isinstance(user, dict) else user)
    return {
        "id": item.id,
        "request": [as_text(each) for each in turns if each is not None],
        "resolution": item.resolution,
        "odd": [item.odd[oddity] for oddity in Oddity if oddity in item.odd],
        "outcomes": [_outcome_document(each) for each in item.described],
        "before": _outcome_document(item.before) if item.before else None,
        "records": list(dict.fromkeys(row for each in item.described for row in each.records)),
    }


def _outcome_document(outcome: Description) -> ReviewOutcome:
    return {
        "changes": outcome.changes,
        "says": outcome.says,
        "calls": outcome.calls,
        "tool_errors": outcome.tool_errors,
        "reply": outcome.reply,
        "trials": outcome.trials,
    }
