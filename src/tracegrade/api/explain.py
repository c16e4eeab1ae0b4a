"""`tracegrade explain`: find by replay the step at which each failed attempt broke."""

from collections.abc import AsyncGenerator, AsyncIterator, Container, Iterable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import TypedDict

from .._util.cores import map_on_cores
from .._util.secrets import remember, scrubbed
from .._util.threads import run_blocking
from ..diagnosis.calibration import calibration_status, is_provisional
from ..diagnosis.explain.attempt import AttemptExplanation, explain_attempt, explain_by_verdicts
from ..diagnosis.explain.baseline import Baseline
from ..diagnosis.explain.overview import (
    CauseGroup,
    FlakyTask,
    LengthGroup,
    debugging_queue,
    success_by_length,
    trial_divergence,
)
from ..diagnosis.explain.repair import DEFAULT_BUDGET
from ..diagnosis.explain.root.finding import PartyShare, share_by_party
from ..diagnosis.explain.root.judging import RootJudge, judge_roots
from ..diagnosis.replay import can_replay_on_cores
from ..errors import InputError
from ..formats.replaying import ImportGrader
from ..grading.answer_key import AnswerKey
from ..grading.judge.model import Judge
from ..metrics.outcomes import SuccessRate, outcomes_by_task, success_rate
from ..metrics.tally import tally
from ..models.base import Model
from ..runner.baseline import baseline_for
from ..runner.grading import reviewer_of
from ..runner.restoring import Restorer
from ..runner.suites import StrPath, suite_of
from ..store.differences import join_differences, task_differences
from ..store.run import Run, read_info, read_tallies, read_task, read_tasks
from ..store.schema import RunInfo
from ..suite.suite import Suite
from ..trace import Attempt, Call, Tally
from .grade import keys_for_run, tool_timeout

_Found = tuple[list[AttemptExplanation], list[FlakyTask], Iterable[Tally]]


class ExplainResult(TypedDict):
    """What `explain` returns, and `explain --json` prints.

    `attempts` explains each failed attempt, and `queue` groups them by kind of mistake, the most frequent first.
    `by_party` is the share of them whose root is each party's.
    """

    run: str
    suite: str
    agent: str
    success_rate: SuccessRate
    provisional: bool
    attempts: list[AttemptExplanation]
    queue: list[CauseGroup]
    by_party: list[PartyShare]
    judge: RootJudge | None
    flaky: list[FlakyTask]
    by_length: list[LengthGroup]


def explain(
    run: Run | StrPath,
    task: str | None = None,
    trial: int | None = None,
    *,
    suite: Suite | StrPath | None = None,
    data: StrPath | None = None,
    budget: int = DEFAULT_BUDGET,
    baseline: Run | StrPath | None = None,
    judge: Model | str | None = None,
) -> ExplainResult:
    """Show by replay where each failed attempt broke: the document that `explain --json` prints.

    Args:
        task: only this task; with `trial`, only that attempt.
        suite: the run's suite, if it is not where the run found it, or was not loaded from a file. An import with
            no suite is explained by its step verdicts.
        budget: the most replays that the search may spend on one attempt.
        baseline: an earlier run, or a folder of runs. Where a task passed in it, the explanation shows what has
            changed in the prompt and tools of the agent that erred.
        judge: chooses each `root` among the candidates that replay leaves. Without it, no model is called.
    """
    if not (isinstance(budget, int) and budget >= 1):
        raise InputError(f"the budget must be a whole number of 1 or more, not {budget!r}")
    if trial is not None and task is None:
        raise InputError("--trial needs a task")
    opened = Run(Path(run))
    if task is not None:
        task = read_task(opened, task).id
        if trial is not None:
            opened.attempt(task, trial)
    earlier = None if baseline is None else Baseline(baseline_for(opened, baseline, common_tasks=True), opened)
    info = read_info(opened)
    chooser = None if judge is None else Judge(judge)
    if info.imported and not info.replayed and suite is None:
        tasks, found = {}, _explain_import(opened, task, trial)
    else:
        loaded = suite_of(opened, suite, data)
        tasks = {each.id: each for each in loaded.tasks}
        found = run_blocking(_explain(opened, loaded, task, trial, budget))
    remember(chooser.client.secrets if chooser else ())
    judged = run_blocking(judge_roots(chooser, found[0], opened.attempt, tasks)) if chooser else None
    result = _result(opened, *found, judged)
    if earlier:
        earlier.add_changes(result["attempts"])
    return scrubbed(result)


def _explain_import(run: Run, only: str | None, trial: int | None) -> _Found:
    explanations: list[AttemptExplanation] = []
    flaky: list[FlakyTask] = []
    for task in run.task_ids if only is None else [only]:
        attempts = list(run.attempts(task))
        flaky += filter(None, [trial_divergence(attempts)])
        explanations += filter(
            None, (explain_by_verdicts(each) for each in attempts if trial in (None, each.trace.trial))
        )
    return explanations, flaky, read_tallies(run)


async def _explain(run: Run, suite: Suite, only: str | None, trial: int | None, budget: int) -> _Found:
    explainer = Explainer(run, suite, only, trial, budget)
    return [each async for each in explainer.explanations()], explainer.flaky, explainer.tallies.values()


class Explainer:
    """Explains a run's failed attempts by replay. `flaky` and `tallies` are complete after the last explanation."""

    def __init__(
        self, run: Run, suite: Suite, only: str | None = None, trial: int | None = None, budget: int = DEFAULT_BUDGET
    ) -> None:
        self._run, self._suite, self._only, self._trial, self._budget = run, suite, only, trial, budget
        self._info, self._restorer = read_info(run), Restorer(run, suite)
        self._imports = ImportGrader(suite, self._info.tools, tool_timeout(self._info))
        self._is_plain_import = bool(self._info.imported) and not self._info.replayed
        self._stored_verdicts = reviewer_of(run)
        self._keys: dict[str, AnswerKey] = {}
        self.tallies = {(each.task, each.trial): each for each in read_tallies(run)}
        self.flaky: list[FlakyTask] = []

    async def explanations(self) -> AsyncGenerator[AttemptExplanation, None]:
        """Each failed attempt's explanation when it is ready, in the run's order. Scrub them before they are shown."""
        await self.prepare()
        may_fork = can_replay_on_cores(self._suite) and not self._restorer.is_needed
        async with aclosing(map_on_cores(self._explained, self._failures(), may_fork=may_fork)) as explanations:
            async for explanation in explanations:
                if explanation:
                    yield explanation

    async def prepare(self, only: Sequence[str] = ()) -> None:
        """Run the references, of all tasks or only of some. Raises InputError if the suite no longer fits the run."""
        if not self._info.imported:
            self._keys = await _unchanged_keys(self._run, self._info, self._suite, self._restorer, only)

    async def of_task(self, task: str, trials: Container[int]) -> list[AttemptExplanation]:
        """After `prepare`: the explanations of those of these trials that failed."""
        failures = await self._failures_among(await self._attempts(task), trials)
        return [found for failure in failures if (found := await self._explained(failure))]

    async def _failures(self) -> AsyncIterator[tuple[Attempt, list[Call]]]:
        with_failures = {task for (task, _), each in self.tallies.items() if is_at_fault(each, self._info)}
        for task in self._run.task_ids:
            is_chosen = self._only in (None, task)
            if not (self._is_plain_import or (is_chosen and task in with_failures)):
                continue
            attempts = await self._attempts(task)
            if is_chosen:
                self.flaky += filter(None, [trial_divergence(attempts)])
                trials = range(self._info.trials) if self._trial is None else [self._trial]
                for failure in await self._failures_among(attempts, trials):
                    yield failure

    async def _attempts(self, task: str) -> list[Attempt]:
        """An import that was not replayed is graded against the suite first."""
        attempts = list(self._run.attempts(task))
        for attempt in attempts if self._is_plain_import else ():
            attempt.grade = await self._imports.grade(attempt.trace)
            await self._stored_verdicts.review(attempt.trace, attempt.grade)
            self.tallies[task, attempt.trace.trial] = tally(attempt.trace, attempt.grade)
        return attempts

    async def _failures_among(
        self, attempts: list[Attempt], trials: Container[int]
    ) -> list[tuple[Attempt, list[Call]]]:
        """Each attempt to explain, with the writes of a trial that passed."""
        for attempt in attempts:
            await self._restorer.restore(attempt, self._keys.get(attempt.trace.task), tool_timeout(self._info))
        # A run in progress may have gained attempts since its tallies were read.
        chosen = [(each, self.tallies.get((each.trace.task, each.trace.trial))) for each in attempts]
        return [
            (attempt, passing_writes(attempts))
            for attempt, counts in chosen
            if counts and counts.trial in trials and is_at_fault(counts, self._info)
        ]

    async def _explained(self, failure: tuple[Attempt, list[Call]]) -> AttemptExplanation | None:
        attempt, writes = failure
        if attempt.status == "unscored":
            return explain_by_verdicts(attempt)
        key = self._keys.get(attempt.trace.task) or await self._imports.key(attempt.trace)
        return await explain_attempt(self._suite, key, attempt, writes, self._budget)


def _result(
    run: Run,
    explanations: list[AttemptExplanation],
    flaky: list[FlakyTask],
    tallies: Iterable[Tally],
    judge: RootJudge | None,
) -> ExplainResult:
    info, records = read_info(run), read_tasks(run)
    outcomes = outcomes_by_task(run.task_ids, info.trials, tallies)
    references = {record.id: record.spec.get("reference") for record in records}
    lengths = {task: len(reference) for task, reference in references.items() if reference is not None}
    return {
        "run": str(run.path),
        "suite": info.suite,
        "agent": info.agent,
        "success_rate": success_rate(list(outcomes.values())),
        "provisional": is_provisional(calibration_status(run)),
        "attempts": explanations,
        "queue": debugging_queue(explanations, outcomes),
        "by_party": share_by_party(explanations),
        "judge": judge,
        "flaky": flaky,
        "by_length": list(success_by_length(lengths, outcomes)),
    }


async def _unchanged_keys(
    run: Run, info: RunInfo, suite: Suite, restorer: Restorer, only: Sequence[str]
) -> dict[str, AnswerKey]:
    chosen = [read_task(run, task) for task in only]
    keys, records = await keys_for_run(run, info, suite, restorer, chosen)
    if differences := list(task_differences(chosen or read_tasks(run), records)):
        raise InputError(
            f"{run.path} was graded by other checks ({join_differences(differences)}): run `tracegrade grade` first"
        )
    return keys


def is_at_fault(counts: Tally, info: RunInfo) -> bool:
    """Whether an attempt is explained. An imported one with no known outcome is too, if one of its steps failed."""
    is_unscored_import = bool(info.imported) and counts.status == "unscored"
    return counts.status == "failed" or (is_unscored_import and counts.steps_passed < counts.steps_graded)


def passing_writes(attempts: Sequence[Attempt]) -> list[Call]:
    """The writes of the trial that passed with the fewest. One that only a label passes would repair nothing."""
    passed = (each for each in attempts if each.status == "passed" and each.grade.state_passed is not False)
    routes = [[call for call in each.trace.calls if call.changes] for each in passed]
    return min(routes, key=len, default=[])
