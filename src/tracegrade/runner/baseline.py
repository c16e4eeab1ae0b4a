"""Choosing one run from a folder: a baseline, or a run to reuse."""

import contextlib
import shutil
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from .._util.git import ancestors, is_shallow
from ..diagnosis.card import changes_under_test, setting_warnings
from ..errors import InputError
from ..store.differences import shared_tasks, task_differences
from ..store.folder import FoundRun, runs_in
from ..store.ownership import Ownership
from ..store.run import Run, StrPath, read_tasks, rows
from ..store.schema import TaskRecord

_INSTEAD = "or name a run file in place of the folder"
_ELSEWHERE = "not on an ancestor commit"


def baseline_for(run: Run, given: Run | StrPath, common_tasks: bool = False) -> Run:
    """The given run, or from a folder its latest run that is comparable with `run` and on an ancestor of its commit.

    Runs of the same agent and settings come first. A clean run is held to an earlier one of its own commit only if no
    ancestor has any, so that running a commit twice does not hide its regression. `--texts` counts as an edit.
    """
    folder = Path(given)
    if not folder.is_dir():
        return Run(folder)
    own, tasks = FoundRun.of(run), read_tasks(run)
    repository, distances = _ancestry(own, folder)
    found, skipped = runs_in(folder)
    passed_over = Counter({"not whole, readable runs": len(skipped)})
    ranks: dict[FoundRun, tuple[float, ...]] = {}
    for position, each in enumerate(found):
        if each.identity == own.identity or each.run.path.resolve() == run.path.resolve():
            continue
        try:
            shared, reason = _shared_with(each, own, tasks, distances, common_tasks)
        except InputError:
            shared, reason = 0, "not whole, readable runs"
        if reason:
            passed_over[reason] += 1
            continue
        distance = distances[each.info.commit or ""]
        ranks[each] = (
            each.info.agent != own.info.agent,
            any(setting_warnings(each.info, own.info)),
            shared * 2 <= len(tasks),  # such as a run of one task, made while debugging
            each.info.filtered and not own.info.filtered,
            _is_rerun(own, each),
            distance,
            -shared,
            len(changes_under_test(each.info, own.info)),  # a commit may also have been tried with other settings
            each.info.has_texts,
            each.info.trials < own.info.trials,
            -position,
        )
    is_cut_off = passed_over[_ELSEWHERE] > 0 and is_shallow(repository)
    best = min(ranks, key=ranks.__getitem__, default=None)
    if best and not (is_cut_off and _is_rerun(own, best)):
        return best.run
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in passed_over.most_common() if count)
    message = f"{folder} has no baseline for {run.path}. "
    message += f"Passed over, as {reasons}." if reasons else "It holds no other run."
    if is_cut_off:
        message += (
            " This clone is shallow, so git does not know the earlier commits: run `git fetch --unshallow`, or set "
            "`fetch-depth: 0` for actions/checkout."
        )
    raise InputError(message)


def _is_rerun(own: FoundRun, other: FoundRun) -> bool:
    """Whether `own` has neither edits nor texts that set it apart from another run of its commit."""
    return other.info.commit == own.info.commit and not own.info.dirty and own.info.has_texts == other.info.has_texts


def _shared_with(
    other: FoundRun, own: FoundRun, tasks: list[TaskRecord], distances: Mapping[str, int], common_tasks: bool
) -> tuple[int, str | None]:
    """How many tasks are the same in both runs, or else why the other cannot be the baseline."""
    info = other.info
    if info.suite != own.info.suite:
        return 0, "of another suite"
    if info.commit not in distances:
        return 0, _ELSEWHERE if info.commit else "with no commit recorded"
    if info.dirty:
        return 0, "made with uncommitted changes"
    if other.info.has_texts and not own.info.has_texts:
        return 0, "made with --texts"
    if _is_rerun(own, other) and other.started > own.started:
        return 0, "made later on the same commit"
    theirs = read_tasks(other.run)
    ((graded, scored),) = rows(other.run, "SELECT count(*), total(status IN ('passed', 'failed')) FROM grades")
    if graded < len(theirs) * info.trials:
        return 0, "unfinished"
    if scored * 2 < graded:
        return 0, "mostly errored or unscored"
    if not (shared := len(shared_tasks(theirs, tasks))):
        return 0, "with no task in common"
    if not common_tasks and any(task_differences(theirs, tasks)):
        return 0, "with tasks that differ, which --common-tasks accepts"
    return shared, None


def _ancestry(own: FoundRun, folder: Path) -> tuple[Path, dict[str, int]]:
    """A folder in the run's repository, and how far back each commit is from the run's."""
    path, commit = own.run.path, own.info.commit
    if not shutil.which("git"):
        raise InputError(f"choosing a baseline from {folder} needs git: install it, {_INSTEAD}")
    if not commit:
        raise InputError(
            f"{path} records no git commit, so no baseline can be chosen for it from {folder}: "
            f"run the suite in a git repository that has a commit, {_INSTEAD}"
        )
    places = [Path(), folder, path.parent]
    if Ownership(own.run).is_own:
        sources = (own.info.players.get("agent", {}), own.info.source)
        places += [Path(source["path"]).parent for source in sources if "path" in source]
    known = {place: commits for place in dict.fromkeys(places) if (commits := ancestors(place, commit))}
    if not known:
        raise InputError(
            f"{path} was made at commit {commit[:12]}, which git does not find here: "
            f"run this in a clone that has it, {_INSTEAD}"
        )
    deepest = max(known, key=lambda place: len(known[place]))
    return deepest, {each: distance for distance, each in enumerate(known[deepest])}


def latest_run(
    folder: Path, suite: str, agent: str, tasks: Collection[str], trials: int, out: Path, has_texts: bool = False
) -> Run | None:
    """The folder's run whose replies a new run, to be stored in `out`, is most likely to reuse. None if it has none.

    Any run of the suite is valid for that, so this needs no git, and takes unfinished runs and dirty trees too.
    """
    history, wanted = set(ancestors(Path(), "HEAD") or ()), set(tasks)
    ranks: dict[Run, tuple[int, ...]] = {}
    for position, each in enumerate(runs_in(folder)[0]):
        if each.info.suite == suite and each.info.logs_model_calls and each.run.path.resolve() != out.resolve():
            with contextlib.suppress(InputError):
                stored = rows(each.run, "SELECT task FROM grades WHERE trial < ? AND status != 'errored'", trials)
                if held := sum(task in wanted for (task,) in stored):
                    is_large = held * 2 > len(wanted) * trials
                    is_alike = each.info.agent == agent, is_large, has_texts or not each.info.has_texts
                    ranks[each.run] = (*is_alike, each.info.commit in history, position)
    return max(ranks, key=ranks.__getitem__, default=None)
