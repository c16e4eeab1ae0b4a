"""Grading attempts, asking the judge, and storing the result: the path that every command which writes grades takes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from typing import TypeVar

from .._util.cores import map_on_cores
from .._util.logs import current_attempt
from .._util.secrets import remember, scrub
from ..errors import InputError
from ..grading.judge.model import Judge
from ..grading.judge.review import Reviewer
from ..metrics.tally import tally
from ..models.base import Model
from ..store.run import Run, decode, read_info, read_judgements, read_labels
from ..store.schema import RunInfo
from ..store.writer import RunWriter, StagedStatements, Statement, trace_batches
from ..suite.suite import Suite
from ..trace import Grade, Tally, Trace

T = TypeVar("T")


def store_grade(writer: RunWriter, write: Callable[[list[Statement]], object], trace: Trace, grade: Grade) -> Tally:
    """Tally a graded attempt, and pass `write` the statements that store the grade with its tally."""
    counts = tally(trace, grade)
    write(writer.grade(grade, counts))
    return counts


def make_judge(model: Model | str | None, steps: bool) -> Judge | None:
    """The judge for these options, if one is named."""
    if model is None and steps:
        raise InputError("--judge-steps needs --judge")
    return None if model is None else Judge(model, steps=steps)


@contextlib.asynccontextmanager
async def open_writer(judge: Judge | None, path: Path) -> AsyncIterator[RunWriter]:
    """A writer that keeps the judge's key out of the file and out of errors. The judge is closed afterwards."""
    remember(judge.client.secrets if judge else ())
    try:
        with RunWriter(path) as writer:
            yield writer
    except InputError as error:
        raise InputError(scrub(str(error))) from None
    finally:
        if judge:
            await judge.client.close()


def record_judge(info: RunInfo, judge: Judge) -> None:
    """Record the judge's settings and notes in a run's info."""
    info.config["judge"] = judge.config
    info.notes = list(dict.fromkeys([*info.notes, *judge.notes]))


def reviewer_of(run: Run, judge: Judge | None = None, suite: Suite | None = None) -> Reviewer:
    """A reviewer with the run's stored verdicts and labels. Without a judge it uses only those."""
    config = judge.config if judge else read_info(run).config.get("judge")
    own = {task.id: task.options.judging for task in suite.tasks if task.options.judging} if suite else {}
    return Reviewer(config, judge, read_judgements(run), read_labels(run), own)


async def grade_stored(
    attempts: Iterable[T],
    grade_of: Callable[[T], Awaitable[tuple[Trace, Grade]]],
    writer: RunWriter,
    write: Callable[[list[Statement]], object],
    *,
    judge: Judge | None,
    suite: Suite | None = None,
    concurrency: int = 8,
) -> None:
    """Grade stored attempts one at a time, add the judge's verdicts and the labels, and pass each to `store_grade`.

    The judge is asked about several at once. Its verdicts are committed as they come, so an interruption loses none.
    """
    waiting = iter(attempts)
    reviewer = reviewer_of(Run(writer.path), judge, suite)
    one_at_a_time = asyncio.Lock()

    async def work() -> None:
        while True:
            async with one_at_a_time:
                if (attempt := next(waiting, None)) is None:
                    return
                trace, grade = await grade_of(attempt)
            current_attempt.set((trace.task, trace.trial))
            await reviewer.review(trace, grade, lambda judgement: writer.commit(writer.judgement(judgement)))
            store_grade(writer, write, trace, grade)
            await asyncio.sleep(0)  # or Ctrl-C would have no effect until the end

    workers = [asyncio.create_task(work()) for _ in range(concurrency if judge else 1)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)


async def grade_in_bulk(
    staged: StagedStatements,
    grade_of: Callable[[Trace], Awaitable[Grade]],
    writer: RunWriter,
    *,
    may_fork: bool,
    changes_traces: bool = False,
) -> None:
    """A quicker `grade_stored`, for a run with no judge. It may use several cores."""
    run = Run(writer.path)
    reviewer = reviewer_of(run)

    async def statements_for(batch: list[str]) -> list[Statement]:
        statements: list[Statement] = []
        for text in batch:
            trace = decode(run, text, Trace)
            grade = await grade_of(trace)
            statements += writer.trace(trace) if changes_traces else []
            reviewer.add_records(trace, grade)
            store_grade(writer, statements.extend, trace, grade)
        return statements

    async with contextlib.aclosing(map_on_cores(statements_for, trace_batches(writer), may_fork=may_fork)) as results:
        async for statements in results:
            staged.extend(statements)
