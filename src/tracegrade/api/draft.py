"""`tracegrade draft`: write a task file from attempts or tickets."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from .._util.threads import run_blocking
from ..agents.limits import DEFAULT_LIMITS
from ..diagnosis.audit.probes import AuditResult
from ..drafting.attempts import drafts_of_run
from ..drafting.drafts import Draft, conflicting_ids
from ..drafting.redaction import NOT_LOOKED_FOR, Redactor
from ..drafting.replay import finish_drafts
from ..drafting.task_files import task_file, task_spec
from ..drafting.tickets import drafts_of_tickets
from ..errors import InfrastructureError, InputError
from ..runner.suites import StrPath, named_suite, suite_of
from ..store.differences import join_differences
from ..store.new_files import create_atomically, require_new
from ..store.run import Run, read_info
from ..suite.loading import LoadedEnvironment, load_environment, read_settings
from ..suite.python_files import split_name
from ..suite.suite import Suite
from .audit import audit


class DraftResult(TypedDict):
    """What `draft` returns, and `draft --json` prints.

    `read` counts the attempts or tickets, `merged` the duplicates, and `skeletons` the tasks that still need a check.
    `replaced` counts the personal values that were replaced, by kind, and `not_looked_for` lists the kinds that are
    not detected. `audit` is that of the new file, or None if it cannot be run yet.
    """

    source: str
    out: str
    read: int
    tasks: int
    skeletons: int
    merged: int
    left_out: dict[str, int]
    columns: dict[str, str]
    replaced: dict[str, int]
    not_looked_for: list[str]
    notes: list[str]
    audit: AuditResult | None


def draft(
    source: Run | StrPath,
    out: StrPath,
    *,
    suite: Suite | StrPath | None = None,
    data: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    skip_bad: bool = False,
) -> DraftResult:
    """Write an editable task file from a run's passed and unscored attempts, or from a ticket export.

    Returns what `draft --json` prints, with the audit of the new file under "audit".

    Args:
        suite: a suite, or a Python file with only an environment, to replay the calls in; by default the run's own.
        columns: for tickets, the column of each key, as in {"prompt": "Description", "id": "Key"}.
        skip_bad: leave out and count the tickets that cannot be read.
    """
    source, out = Path(source), Path(out)
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"a draft is written as YAML, so --out must end in .yaml, unlike {out}")
    require_new(out)
    left_out: Counter[str] = Counter()
    used: dict[str, str] = {}
    if _is_run(source):
        if columns or skip_bad:
            raise InputError(f"--column and --skip-bad are for tickets, and {source} is a run")
        run = Run(source)
        if suite is None and read_info(run).source:
            suite = suite_of(run, None, data)
        raw = list(drafts_of_run(run, left_out))
    else:
        raw, used = drafts_of_tickets(source, columns or {}, left_out, skip_bad=skip_bad)
    if suite is None and data is not None:
        raise InputError("--data is the folder of a published suite: name that suite with --suite")
    read = len(raw) + left_out.total()
    loaded, settings = (None, {}) if suite is None else _environment_of(suite, data, out.resolve().parent)
    redactor = Redactor()
    try:
        drafts = run_blocking(finish_drafts(raw, loaded, redactor, left_out, DEFAULT_LIMITS.tool_timeout))
    except InfrastructureError as error:
        raise InputError(f"the environment cannot be started: {error}") from None
    if not drafts:
        reasons = join_differences([f"{reason} ({times:,})" for reason, times in left_out.most_common()])
        raise InputError(f"{source} gives no task: {f'all were left out: {reasons}' if reasons else 'it is empty'}")
    policies = {each.policy for each in drafts}
    has_policy = "policy" in settings or bool(loaded and loaded.settings.get("policy"))
    if not has_policy and len(policies) == 1 and drafts[0].policy:
        settings["policy"] = drafts[0].policy
    with create_atomically(out) as path:
        path.write_text(task_file(settings, drafts), encoding="utf-8")
    skeletons = sum(each.is_skeleton for each in drafts)
    return {
        "source": str(source),
        "out": str(out),
        "read": read,
        "tasks": len(drafts),
        "skeletons": skeletons,
        "merged": sum(len(each.duplicates) for each in drafts),
        "left_out": dict(left_out.most_common()),
        "columns": used,
        "replaced": redactor.counts_in([settings, *map(task_spec, drafts)]),
        "not_looked_for": list(NOT_LOOKED_FOR),
        "notes": list(_notes(drafts, has_stage=bool(loaded), policies_differ=not has_policy and len(policies) > 1)),
        "audit": audit(out) if loaded and not skeletons else None,
    }


def _is_run(path: Path) -> bool:
    if not path.is_file():
        raise InputError(f"{path}: {'a folder; import its traces first' if path.is_dir() else 'no such file'}")
    try:
        with path.open("rb") as file:
            return file.read(15) == b"SQLite format 3"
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


def _notes(drafts: Sequence[Draft], *, has_stage: bool, policies_differ: bool) -> Iterator[str]:
    if skeletons := sum(each.is_skeleton for each in drafts):
        yield (
            f"Skeletons without a check: {skeletons:,}. The file cannot be run or audited until each has "
            "expect, a reference or says."
        )
    if not has_stage:
        yield "There is no environment, so nothing was replayed or audited. Give --suite, or add `environment: env.py`."
    if unscored := sum(each.calls is not None and not each.passed for each in drafts):
        yield f"Tasks from unscored attempts: {unscored:,}. They expect what the agent did, which may be wrong."
    if conflicts := conflicting_ids(drafts):
        yield f"These tasks ask the same as another and expect something else: {join_differences(conflicts)}."
    if policies_differ:
        yield "The attempts had different system prompts, so none was kept: add `policy`."
