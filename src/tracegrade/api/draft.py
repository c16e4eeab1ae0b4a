"""`tracegrade draft`: draft tasks from attempts, logs or tickets."""

import contextlib
import dataclasses
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from .._util.files import is_sqlite
from .._util.threads import run_blocking
from ..diagnosis.audit.probes import AuditResult
from ..drafting.attempts import drafts_of_run
from ..drafting.drafts import Draft, make_ids_unique, merge_duplicates
from ..drafting.finishing import Finisher
from ..drafting.recording import Recording
from ..drafting.recording import record as record_tickets
from ..drafting.redaction import NOT_LOOKED_FOR, Redactor
from ..drafting.task_files import ExistingFile, task_file, task_spec
from ..drafting.tickets import drafts_of_tickets
from ..errors import InfrastructureError, InputError
from ..runner.config import RunConfig
from ..runner.resolve import new_run_path, resolve
from ..runner.run import execute_run
from ..runner.suites import StrPath, named_suite, suite_of
from ..store.differences import join_differences
from ..store.new_files import create_atomically
from ..store.run import Run, read_info
from ..suite.loading import LoadedEnvironment, load_environment, read_settings
from ..suite.python_files import split_name
from ..suite.suite import Suite
from .audit import audit
from .import_ import import_traces

_RESUME = "To finish the recording, run the same command again, with a higher --max-run-cost if that stopped it"
_ARCHIVES = (".gz", ".xz", ".bz2", ".zst", ".zip", ".tar", ".tgz", ".eval")
# Keys that logs and spans have, and tickets do not.
_TRACE_KEY = re.compile(
    rb'"role"\s*:\s*"(user|human|assistant|system)"|"(span_?id|resource_?spans|tool_calls|simulations|observations)"\s*:',
    re.IGNORECASE,
)


class RecordingResult(TypedDict):
    """The run that holds the recorded attempts, their cost in US dollars if known, and whether all were made."""

    run: str
    attempts: int
    cost: float | None
    complete: bool


class DraftResult(TypedDict):
    """What `draft` returns, and `draft --json` prints.

    `read` counts the attempts or tickets, `tasks` the tasks that were written, `merged` the duplicates, and `known`
    those that the file already had. Of the tasks, `skeletons` have no check and `unscored` say what they need;
    `disagreeing` are those of the latter whose trials disagree. `free_text` lists the arguments whose wording is not
    compared. `replaced` counts the personal values that were replaced, by kind, and `not_looked_for` lists the kinds
    that are not detected. `audit` is that of a new file, or None if it cannot be run yet or is for an app.
    """

    source: str
    out: str
    read: int
    tasks: int
    skeletons: int
    unscored: int
    disagreeing: int
    merged: int
    known: int
    left_out: dict[str, int]
    columns: dict[str, str]
    unused_columns: list[str]
    free_text: list[str]
    replaced: dict[str, int]
    not_looked_for: list[str]
    notes: list[str]
    recording: RecordingResult | None
    audit: AuditResult | None


def draft(
    source: Run | StrPath,
    out: StrPath,
    *,
    suite: Suite | StrPath | None = None,
    data: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    skip_bad: bool = False,
    context: Mapping[str, str] | None = None,
    record: bool = False,
    keep_policy: bool = False,
    keep_personal_data: bool = False,
    **options: Any,
) -> DraftResult:
    """Draft tasks from a run's passed and unscored attempts, from logs, or from a ticket export.

    Args:
        out: a YAML task file. If it exists, only the requests that it lacks are added.
        suite: a suite, or a Python file with only an environment or an `App`, to replay the calls in; by default
            that of `out`, or the run's own.
        columns: for tickets, the column of each key, as in {"prompt": "Description", "id": "Key"}.
        skip_bad: leave out and count the tickets or log records that cannot be read.
        context: for each key of the tasks' context, a ticket's column, a log's field or a span's attribute.
        record: run the agent on each ticket, and draft what it does as the goal. An unfinished recording is resumed.
        keep_policy: make the logs' system prompt the tasks' `policy`, for an agent that has no prompt of its own.
        keep_personal_data: write e-mail addresses, phone numbers and card numbers as they are.
        options: with `record`, options of `evaluate`, such as `agent`, `trials`, `limits` and `max_run_cost`.
    """
    source, out, context = Path(source), Path(out), context or {}
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"a draft is written as YAML, so --out must end in .yaml, unlike {out}")
    if options and not record:
        raise InputError(f"--{next(iter(options)).replace('_', '-')} applies to --record only")
    existing = ExistingFile(out) if out.exists() else None
    left_out: Counter[str] = Counter()
    used, unused = dict[str, str](), list[str]()
    with _as_run(source, is_tickets=bool(columns) or record, skip_bad=skip_bad) as run:
        if suite is None and run and read_info(run).source and not (existing and existing.names_environment):
            suite = suite_of(run, None, data)
        loaded, settings = _environment_for(out, existing, suite, data)
        if record and not loaded:
            raise InputError("--record needs --suite, the app or the environment to run the tickets in")
        is_app = bool(loaded and loaded.environment.is_app)
        if keep_policy and is_app:
            raise InputError("--keep-policy does not apply to an App, which has its own prompts")
        if run:
            raw = drafts_of_run(run, loaded.environment.tools if loaded else None, context, left_out)
            keep_policy |= not (is_app or read_info(run).imported)
        else:
            raw, used, unused = drafts_of_tickets(
                source, columns or {}, context, left_out, skip_bad=skip_bad, record=record
            )
    read = len(raw) + left_out.total()
    redactor = Redactor(keeps_personal_data=keep_personal_data)
    finisher = Finisher(loaded, redactor, left_out)

    async def execute(tasks: Suite, path: Path) -> Run:
        resolved = resolve(RunConfig(tasks, **options, out=path, resume=path.exists()))
        return await execute_run(dataclasses.replace(resolved, task_by_task=True))

    async def finish() -> tuple[list[Draft], int, Recording | None]:
        await finisher.learn(raw)
        every, recording = raw if run else merge_duplicates(raw), None
        make_ids_unique([] if run else every)
        matcher = finisher
        if existing and keep_personal_data:  # the file may hold stand-ins all the same
            await (matcher := Finisher(loaded, Redactor(), left_out)).learn(raw)
        new = matcher.new_among(every, existing.tasks if existing else [])
        known = sum(1 + len(each.duplicates) for each in every) - sum(1 + len(each.duplicates) for each in new)
        if record and loaded and new:
            recording = await record_tickets(every, new, loaded, out, execute, left_out)
            await finisher.learn(new := recording.drafts)
        return await finisher.finish(new, existing.free_text if existing else set()), known, recording

    try:
        drafts, known, recording = run_blocking(finish())
    except InfrastructureError as error:
        raise InputError(f"the environment cannot be started: {error}") from None
    except InputError as error:
        if is_app and not context and "KeyError" in str(error):
            raise InputError(f"{error}. If the app reads a task's context, give --context KEY=FIELD") from None
        raise
    left_out = Counter({redactor.replace(reason): times for reason, times in left_out.items()})
    if not (drafts or known):
        reasons = join_differences([f"{reason} ({times:,})" for reason, times in left_out.most_common()])
        problem = f"{source} gives no task: {f'all were left out: {reasons}' if reasons else 'it is empty'}"
        raise InputError(problem + f". {_RESUME}" * bool(recording and not recording.is_complete))
    make_ids_unique(drafts, [each["id"] for each in existing.tasks] if existing else [])
    notes = list(_notes(drafts, loaded, recording))
    policies = {each.policy for each in drafts}
    if any(policies) and not (existing or is_app or "policy" in settings or (loaded and loaded.settings.get("policy"))):
        if not keep_policy:
            notes.append("The logs' system prompt was not kept. If the agent has none of its own, give --keep-policy.")
        elif len(policies) > 1:
            notes.append("The attempts had different system prompts, so none was kept: add `policy`.")
        else:
            settings["policy"] = drafts[0].policy
    if existing is None:
        with create_atomically(out) as path:
            path.write_text(task_file(settings, drafts, keeps_personal_data=keep_personal_data), encoding="utf-8")
    elif drafts:
        existing.add(drafts)
    specs, skeletons = list(map(task_spec, drafts)), sum(each.is_skeleton for each in drafts)
    return {
        "source": str(source),
        "out": str(out),
        "read": read,
        "tasks": len(drafts),
        "skeletons": skeletons,
        "unscored": sum("needs" in each for each in specs),
        "disagreeing": sum(len(each.outcomes) > 1 for each in drafts),
        "merged": sum(len(each.duplicates) for each in drafts),
        "known": known,
        "left_out": dict(left_out.most_common()),
        "columns": used,
        "unused_columns": unused,
        "free_text": finisher.free_text,
        "replaced": redactor.counts_in([settings, *specs]),
        "not_looked_for": list(NOT_LOOKED_FOR),
        "notes": notes,
        "recording": _closed(recording, out.stem) if recording else None,
        "audit": audit(out) if loaded and not (skeletons or existing or is_app) else None,
    }


def _closed(recording: Recording, name: str) -> RecordingResult:
    """A complete run is renamed once its tasks are written, so that the next recording starts afresh."""
    run = recording.run.rename(new_run_path(name, recording.run.parent)) if recording.is_complete else recording.run
    return {"run": str(run), "attempts": recording.attempts, "cost": recording.cost, "complete": recording.is_complete}


@contextlib.contextmanager
def _as_run(source: Path, *, is_tickets: bool, skip_bad: bool) -> Iterator[Run | None]:
    """The source itself, or a temporary import of its logs. None for tickets."""
    if _is_run(source):
        if is_tickets or skip_bad:
            raise InputError(f"--column, --record and --skip-bad are for tickets, and {source} is a run")
        yield Run(source)
    elif source.is_file() and (is_tickets or not _holds_traces(source)):
        yield None
    elif is_tickets:
        raise InputError(f"{source} is a folder, and tickets are read from one file")
    else:
        with tempfile.TemporaryDirectory(prefix="tracegrade-") as folder:
            yield import_traces(source, Path(folder, "logs.db"), skip_bad=skip_bad)


def _holds_traces(path: Path) -> bool:
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".numbers"):
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in _ARCHIVES or bool(_TRACE_KEY.search(file.read(2**16)))


def _environment_for(
    out: Path, existing: ExistingFile | None, suite: Suite | StrPath | None, data: StrPath | None
) -> tuple[LoadedEnvironment | None, dict[str, Any]]:
    """That of `suite`, which must be the one that `out` names, if it names one."""
    folder = out.resolve().parent
    if existing and existing.names_environment:
        loaded, settings = _environment_of(out, data, folder)
        own = settings["environment"]
        if suite and (given := _environment_of(suite, data, folder)[1]["environment"]) != own:
            raise InputError(f"{out} holds tasks for {own}, not {given}: leave out --suite, or choose another --out")
        return loaded, settings
    if suite is None and data is not None:
        raise InputError("--data is the folder of a published suite: name that suite with --suite")
    return (None, {}) if suite is None else _environment_of(suite, data, folder)


def _is_run(path: Path) -> bool:
    if path.is_dir():
        return False
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return is_sqlite(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def _environment_of(
    suite: Suite | StrPath, data: StrPath | None, folder: Path
) -> tuple[LoadedEnvironment, dict[str, Any]]:
    """The environment, and the keys by which a task file in `folder` finds it."""
    if isinstance(suite, Suite):
        source = suite.source
        if not source:
            raise InputError("a task file must name its environment, so give the suite as the path of its file")
        if "name" in source:
            suite, data = source["name"], source.get("path")
        else:
            suite = ":".join(filter(None, [source["path"], source.get("object")]))
    spec, settings = os.fspath(suite), dict[str, Any]()
    inherited: dict[str, Any] = {}
    if split_name(spec)[0].suffix not in ("", ".py"):
        spec, own_data, settings, inherited = read_settings(Path(spec))
        data = data or own_data
    loaded = load_environment(spec, None if data is None else Path(data), named_suite)
    loaded.settings.update(inherited)
    path, name = split_name(spec)
    if path.suffix:
        return loaded, {"environment": ":".join(filter(None, [_path_from(folder, path), name])), **settings}
    return loaded, {"environment": spec, **({"data": _path_from(folder, Path(data))} if data else {}), **settings}


def _path_from(folder: Path, path: Path) -> str:
    """The path relative to the folder if both are in one project, and likely to move together; else absolute."""
    path = path.resolve()
    is_near = path.parts[:2] == folder.parts[:2]
    return Path(os.path.relpath(path, folder) if is_near else path).as_posix()


def _notes(drafts: Sequence[Draft], loaded: LoadedEnvironment | None, recording: Recording | None) -> Iterator[str]:
    if recording and not recording.is_complete:
        yield f"{_RESUME}."
    if skeletons := sum(each.is_skeleton for each in drafts):
        yield (
            f"Skeletons without a check: {skeletons:,}. The file cannot be run or audited until each has "
            "expect, a reference or says. With --record, these are drafted from what the agent does."
        )
    if not loaded:
        yield "There is no environment, so nothing was replayed or audited. Give --suite, or add `environment: env.py`."
    if unscored := sum(bool(each.outcomes) and not each.passed for each in drafts):
        yield f"Tasks from unscored attempts: {unscored:,}. They expect what the agent did, which may be wrong."
    if disagreeing := [each.id for each in drafts if len(each.outcomes) > 1]:
        yield f"Not scored until one of their candidates is chosen: {join_differences(disagreeing)}."
    if lacking := [each.id for each in drafts if len(each.outcomes) < 2 and "needs" in task_spec(each)]:
        yield f"Not scored until they are given what `needs` names: {join_differences(lacking)}."
