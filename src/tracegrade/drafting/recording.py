"""Runs the agent on tickets, so that what it does can be drafted as their goals."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._util.values import digest, shorten
from ..errors import InputError
from ..store.run import Run, read_abandoned, read_info, read_tasks
from ..suite.loading import LoadedEnvironment
from ..suite.suite import Suite
from ..trace import ERRORED_ENDINGS, Trace, total_usage
from .drafts import Draft
from .finishing import task_of


class Recording(NamedTuple):
    """The drafts whose trials all ran, the run that holds the attempts, and what the agent spent on them."""

    drafts: list[Draft]
    run: Path
    attempts: int
    cost: float | None
    is_complete: bool


async def record(
    tickets: Sequence[Draft],
    new: Sequence[Draft],
    loaded: LoadedEnvironment,
    out: Path,
    execute: Callable[[Suite, Path], Awaitable[Run]],
    left_out: Counter[str],
) -> Recording:
    """Record the `new` ones among `tickets`, for the task file `out`. `execute` makes or resumes a run.

    Until it is complete, the run is named after the tickets, so that the same command resumes it.
    """
    folder = out.parent / "runs"
    path = folder / f"{out.stem}-{digest([[each.id, each.request] for each in tickets])[:8]}-unfinished.db"
    resume = path.exists()
    planned = {each.id for each in (read_tasks(Run(path)) if resume else ())} | {each.id for each in new}
    tasks = [task_of(each) for each in tickets if each.id in planned]
    suite = Suite(out.stem, loaded.environment, tasks, **loaded.settings)
    try:
        run = await execute(suite, path)
    except InputError as error:
        if not resume:
            raise
        raise InputError(f"{str(error).rstrip('.')}. To record afresh, delete {path}") from None
    traces: dict[str, list[Trace]] = defaultdict(list)
    for attempt in run.attempts():
        traces[attempt.trace.task].append(attempt.trace)
    done, planned_trials = [], read_info(run).trials
    for draft in new:
        trials = sorted(traces[draft.id], key=lambda trace: trace.trial)
        errored = next((each for each in trials if each.ending in ERRORED_ENDINGS), None)
        if errored or len(trials) < planned_trials:
            cause = _cause(errored) if errored else "the run stopped first"
            left_out[f"not recorded yet: {cause}"] += 1 + len(draft.duplicates)
            continue
        draft.traces = [each for each in trials if each.ending == "finished"]
        if stopped := [each for each in trials if each.ending != "finished"]:
            draft.notes.append(f"{len(stopped)} of {len(trials)} trials did not finish: {_cause(stopped[0])}")
            draft.needs = None if draft.traces else "an outcome, since no trial finished"
        done.append(draft)
    made = [trace for each in traces.values() for trace in each]
    cost = total_usage([*(trace.usage for trace in made), *(usage for usage, _ in read_abandoned(run))]).cost
    recording = Recording(done, path, len(made), cost, len(done) == len(new))
    if done and not any(each.traces for each in done):
        failed = path.replace(path.with_name(f"{out.stem}-failed.db"))  # to resume it would try nothing again
        raise InputError(f"no attempt finished (see {failed}): {_cause(traces[done[0].id][0])}")
    return recording


def _cause(trace: Trace) -> str:
    return shorten(trace.error or trace.ending, 200)
