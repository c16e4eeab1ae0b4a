"""`tracegrade history`: the runs in a folder over time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, pairwise, zip_longest
from pathlib import Path
from typing import TypedDict

from ..diagnosis.calibration import JudgeCounts, calibration_status, is_provisional
from ..diagnosis.card import changes_under_test, setting_warnings
from ..diagnosis.prompts import PromptChange, prompt_changes, text_change
from ..errors import InputError
from ..metrics.comparison import PairedTest, compare_pairs
from ..metrics.summary import RollUp, batches
from ..runner.config import check_counts
from ..store.differences import replaced_texts
from ..store.folder import FoundRun, reason_of, runs_in
from ..store.run import StrPath, read_outlines, read_tallies, rows
from ..store.schema import RunInfo
from .compare import ComparedMetrics, compared_metrics
from .displayed import displayed

_FLAKY_WITHIN = 10  # runs


class RunChange(PairedTest):
    """A run against the `previous` one. The paired test is over the tasks that are the same in both.

    `changes` are to the agent, its policy and its tools. `warnings` are other settings that can move the score.
    """

    previous: str
    changes: list[str]
    prompt_changes: list[PromptChange]
    warnings: list[str]
    tasks_added: list[str]
    tasks_removed: list[str]
    tasks_edited: list[str]


class HistoryRun(ComparedMetrics):
    """One run in a history, with its metrics over all of its tasks. `change` is None for a suite's first run.

    `commit` and `dirty` are None if the run records no commit. It is `filtered` if it ran only some of the suite's
    tasks, and `provisional` if a judge that is not calibrated decided outcomes.
    """

    run: str
    agent: str
    label: str | None
    commit: str | None
    dirty: bool | None
    created_at: str
    tasks: int
    filtered: bool
    provisional: bool
    steps_per_attempt: float | None
    change: RunChange | None


class FailingTask(TypedDict):
    """A task that failed every scored attempt of its last `runs` runs, of which `since` was the first.

    `last_passed` is the run before those, or None if it never passed. It is `edited` if the task itself changed between
    the two. `reason` is that of its latest failure.
    """

    task: str
    agent: str
    since: str
    runs: int
    last_passed: str | None
    edited: bool
    reason: str | None


class FlakyHistory(TypedDict):
    """A task that both passed and failed with nothing changed, and its counts over the recent `runs` that scored it.

    `mixed_runs` had both results, and `flips` went from all of one to all of the other with no recorded change.
    """

    task: str
    agent: str
    passed: int
    scored: int
    runs: int
    mixed_runs: int
    flips: int


class SuiteHistory(TypedDict):
    """One suite's runs, oldest first. `earlier_runs` are left out of `runs`, but count for `failing` and `flaky`."""

    suite: str
    runs: list[HistoryRun]
    earlier_runs: int
    failing: list[FailingTask]
    flaky: list[FlakyHistory]


class SkippedFile(TypedDict):
    """A database in the folder that is not part of its history."""

    path: str
    reason: str


class History(TypedDict):
    """What `history` returns, and `history --json` prints."""

    folder: str
    suites: list[SuiteHistory]
    skipped: list[SkippedFile]


def history(folder: StrPath = "runs", *, last: int | None = None) -> History:
    """The runs in a folder and below it, by suite and over time: the document that `history --json` prints.

    `last` lists only that many of each suite's latest runs.
    """
    if last is not None:
        check_counts(last=last)
    return displayed("history", history_of(folder, *runs_in(Path(folder)), last))


def history_of(folder: StrPath, found: Sequence[FoundRun], skipped: dict[Path, str], last: int | None) -> History:
    """The history of the runs that were found in a folder."""
    suites: dict[str, list[_Entry]] = defaultdict(list)
    for each in found:
        try:
            entry = _Entry(each, suites.get(each.info.suite, ()))
        except InputError as error:
            skipped[each.run.path] = reason_of(error, each.run.path)
        else:
            suites[each.info.suite].append(entry)
    if not suites:
        example = "".join(f"; {path}: {reason}" for path, reason in islice(skipped.items(), 3))
        raise InputError(f"{folder} holds no whole run in a .db file{example}")
    return {
        "folder": str(folder),
        "suites": [_suite_history(name, suites[name], last) for name in sorted(suites)],
        "skipped": [{"path": str(path), "reason": skipped[path]} for path in sorted(skipped)],
    }


class _Entry:
    """A run's results, and the run that it follows."""

    def __init__(self, found: FoundRun, earlier: Sequence["_Entry"]) -> None:
        self.run, self.info, self.path = found.run, found.info, str(found.run.path)
        self.digests = {task.id: task.digest for task in read_outlines(self.run)}
        roll_up, judged = RollUp(dict.fromkeys(self.digests, ()), self.info.trials), JudgeCounts()
        self.sampled: set[str] = set()  # the tasks with an attempt that was not wholly reused
        for batch in batches(read_tallies(self.run)):
            if any(tally.task not in self.digests or not 0 <= tally.trial < self.info.trials for tally in batch):
                raise InputError("the run file is damaged: it holds an attempt that it did not plan")
            roll_up.add(batch)
            self.sampled |= {tally.task for tally in batch if not (tally.reuse and tally.reuse.is_whole)}
            judged.add(batch if "judge" in self.info.config else ())
        if not self.digests:
            raise InputError("the run has no tasks")
        self.outcomes, self.metrics = roll_up.outcomes, compared_metrics(roll_up.overall())
        self.reasons = {row["task"]: row["reason"] for row in roll_up.brief_task_rows() if row["reason"]}
        self.provisional = is_provisional(calibration_status(self.run, None, judged))
        rate = self.metrics["success_rate"]
        self.is_whole = not (self.info.filtered or self.metrics["missing"]) and rate["scored"] * 2 >= rate["planned"]
        # Agents that take turns in one folder each follow their own runs. A new one follows whichever ran last.
        self.series = self.info.agent, self.info.config.get("faults"), bool(self.info.imported)
        # A wording that was tried with --texts is no part of the agent's own history.
        self.has_texts = self.info.has_texts
        earlier = [each for each in earlier if self.has_texts or not each.has_texts]
        own = (each for each in reversed(earlier) if each.series == self.series)
        self.parent: _Entry | None = next(own, None) or next(
            (each for each in reversed(earlier) if each.series[1:] == self.series[1:]), None
        )

    def lineage(self) -> Iterator["_Entry"]:
        """This run and those before it, newest first."""
        entry: _Entry | None = self
        while entry:
            yield entry
            entry = entry.parent

    def has_code_of(self, other: "_Entry") -> bool:
        mine, theirs = self.info, other.info
        return bool(mine.commit) and mine.commit == theirs.commit and not (mine.dirty or theirs.dirty)

    @property
    def replaces_parent(self) -> bool:
        """Another agent does not, if it was tried on a few tasks, or beside the first on one commit."""
        if (parent := self.parent) is None:
            return False
        is_same_agent = (self.series, self.has_texts) == (parent.series, parent.has_texts)
        return is_same_agent or (self.is_whole and not self.has_code_of(parent))

    @cached_property
    def prompts(self) -> dict[str, set[int]]:
        """By task, hashes of what an app's agents were shown. Most neighbours agree, and need no slower comparison."""
        hashes = defaultdict(set)
        for task, agents in rows(self.run, "SELECT task, json_extract(trace, '$.agents') FROM traces"):
            hashes[task].add(hash(agents))
        return hashes

    @cached_property
    def previous(self) -> "_Entry | None":
        """A run of a few tasks, or one that was interrupted, says little about what changed."""
        return self.parent and next((each for each in self.parent.lineage() if each.is_whole), self.parent)

    @cached_property
    def change(self) -> RunChange | None:
        if (before := self.previous) is None:
            return None
        old, new = before.digests, self.digests
        shared = [task for task in new if old.get(task) == new[task]]
        warnings, prompts = list(setting_warnings(before.info, self.info)), []
        try:
            if not self.info.is_app:
                prompts = _text_changes(before.info, self.info, len(new))
            elif any(before.prompts.get(task) != self.prompts.get(task) for task in shared):
                prompts = prompt_changes(before.run, self.run, shared)
        except InputError as error:
            warnings.append(f"the prompts are not compared: {error}")
        return {
            "previous": before.path,
            **compare_pairs([{task: each.outcomes[task] for task in shared} for each in (before, self)])[0, 1],
            "changes": changes_under_test(before.info, self.info),
            "prompt_changes": prompts,
            "warnings": warnings,
            "tasks_added": [] if before.info.filtered else [task for task in new if task not in old],
            "tasks_removed": [] if self.info.filtered else [task for task in old if task not in new],
            "tasks_edited": [task for task in new if old.get(task, new[task]) != new[task]],
        }

    def row(self) -> HistoryRun:
        info, metrics = self.info, self.metrics
        finished = metrics["attempts"]["planned"] - metrics["missing"]
        return {
            "run": self.path,
            "agent": info.agent,
            "label": info.label,
            "commit": info.commit,
            "dirty": info.dirty if info.commit else None,
            "created_at": info.created_at,
            "tasks": len(self.digests),
            "filtered": info.filtered,
            "provisional": self.provisional,
            **metrics,
            "steps_per_attempt": metrics["steps"] / finished if finished else None,
            "change": self.change,
        }


def _text_changes(before: RunInfo, after: RunInfo, tasks: int) -> list[PromptChange]:
    """Between runs that are not of an app, whose tasks all have the suite's policy and tools."""
    old, new = (
        {"prompts.policy": info.config.get("policy")}
        | {f"tools.{each['function']['name']}": each["function"].get("description") for each in info.tool_schemas}
        | {key: text["new"] for key, text in replaced_texts(info.config.get("texts")).items()}
        for info in (before, after)
    )
    changes = [text_change(key, old[key] or "", new[key] or "", tasks) for key in new if key in old]
    return [change for change in changes if change["removed"] or change["added"]]


def _suite_history(suite: str, entries: list[_Entry], last: int | None) -> SuiteHistory:
    followed = {each.parent for each in entries if each.replaces_parent}
    newest = {each.series: each for each in entries}
    followed |= {each for each in entries if each.has_texts and each is not newest[each.series]}
    failing: list[FailingTask] = []
    flaky: list[FlakyHistory] = []
    for latest in (each for each in entries if each not in followed):
        lineage = list(latest.lineage())
        agent = (
            latest.info.agent + " with --texts" * latest.has_texts + " with injected faults" * bool(latest.series[1])
        )
        for task in _current_tasks(lineage):
            scored = [each for each in lineage if task in each.outcomes and each.outcomes[task].scored]
            if scored and not scored[0].outcomes[task].passed:
                failing.append(_failing(task, agent, scored))
            if scored and (found := _flaky(task, agent, scored)):
                flaky.append(found)
    shown = entries[-last:] if last else entries
    return {
        "suite": suite,
        "runs": [each.row() for each in shown],
        "earlier_runs": len(entries) - len(shown),
        "failing": sorted(failing, key=lambda each: (each["last_passed"] is None, each["runs"])),
        "flaky": sorted(flaky, key=lambda each: -(each["mixed_runs"] + each["flips"])),
    }


def _current_tasks(lineage: list[_Entry]) -> dict[str, str]:
    """Those of the agent's latest run of the whole suite, and of its runs since."""
    tasks: dict[str, str] = {}
    for each in lineage:
        if each.series != lineage[0].series:
            break
        tasks = each.digests | tasks
        if not each.info.filtered:
            break
    return tasks


def _failing(task: str, agent: str, scored: list[_Entry]) -> FailingTask:
    """`scored` are the runs that have a result for the task, newest first."""
    runs = next((at for at, each in enumerate(scored) if each.outcomes[task].passed), len(scored))
    since, passed = scored[runs - 1], scored[runs] if runs < len(scored) else None
    return {
        "task": task,
        "agent": agent,
        "since": since.path,
        "runs": runs,
        "last_passed": passed.path if passed else None,
        "edited": passed is not None and passed.digests[task] != since.digests[task],
        "reason": scored[0].reasons.get(task),
    }


def _flaky(task: str, agent: str, scored: list[_Entry]) -> FlakyHistory | None:
    """Over the agent's recent runs of the task as it is now."""
    latest = scored[0]
    same = [each for each in scored if each.series == latest.series and each.digests[task] == latest.digests[task]]
    # A run that reused every reply, with the same results, is no new sample.
    samples = [
        each
        for each, before in zip_longest(same, same[1:])
        if task in each.sampled or not before or before.outcomes[task].statuses != each.outcomes[task].statuses
    ][:_FLAKY_WITHIN]
    recent = same[: same.index(samples[-1]) + 1]
    outcomes = [each.outcomes[task] for each in samples]
    mixed = sum(bool(each.passed and each.failed) for each in outcomes)
    flips = [
        (after, before)
        for (after, now), (before, then) in pairwise((each, each.outcomes[task]) for each in recent)
        if ((now.passed, then.failed) == (0, 0) or (now.failed, then.passed) == (0, 0)) and _is_unchanged(before, after)
    ]
    # Not every change to the code is recorded, so across commits a break and its fix do not count as flaky.
    on_one_commit = any(after.has_code_of(before) for after, before in flips)
    if not (mixed or on_one_commit or len(flips) > 2):
        return None
    return {
        "task": task,
        "agent": agent,
        "passed": sum(each.passed for each in outcomes),
        "scored": sum(each.scored for each in outcomes),
        "runs": len(samples),
        "mixed_runs": mixed,
        "flips": len(flips),
    }


def _is_unchanged(before: _Entry, after: _Entry) -> bool:
    change = after.change if after.previous is before else None
    return change is not None and not (change["changes"] or change["prompt_changes"] or change["warnings"])
