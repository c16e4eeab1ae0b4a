"""Taking a run's stored attempts past its judge and its labels."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from ..grading.judge.asking import Judge
from ..grading.judge.review import Reviewer
from ..metrics.tally import tally
from ..store.reviews import read_judgements, read_labels
from ..store.run import Run, decode, read_info
from ..store.staging import Staged, count_traces, trace_batches
from ..store.writer import RunWriter, Statement
from ..suite.suite import Suite
from ..trace import Grade, Trace
from .cores import spread, usable_cores

WORTH_SPREADING = 2000  # attempts


def reviewer_of(run: Run, judge: Judge | None = None, suite: Suite | None = None) -> Reviewer:
    """Without a judge it asks nobody, and uses the verdicts that the run holds."""
    config = judge.config if judge else read_info(run).config.get("judge")
    own = {task.id: task.options.judging for task in suite.tasks if task.options.judging} if suite else {}
    return Reviewer(config, judge, read_judgements(run), read_labels(run), own)


async def review_all(
    graded: AsyncIterator[tuple[Trace, Grade]],
    judge: Judge | None,
    writer: RunWriter,
    suite: Suite | None = None,
    concurrency: int = 8,
) -> list[Statement]:
    """The statements that store the grades."""
    statements: list[Statement] = []
    await review_into(statements, graded, judge, writer, suite, concurrency)
    return statements


async def review_into(
    statements: list[Statement] | Staged,
    graded: AsyncIterator[tuple[Trace, Grade]],
    judge: Judge | None,
    writer: RunWriter,
    suite: Suite | None = None,
    concurrency: int = 8,
) -> None:
    """A judge's verdicts are committed as they come, so an interruption loses none."""
    reviewer = reviewer_of(Run(writer.path), judge, suite)
    one_at_a_time = asyncio.Lock()

    async def work() -> None:
        while True:
            async with one_at_a_time:
                if (pair := await anext(graded, None)) is None:
                    return
            trace, grade = pair
            await reviewer.review(trace, grade, lambda judgement: writer.commit(writer.judgement(judgement)))
            statements.extend(writer.grade(grade, tally(trace, grade)))
            await asyncio.sleep(0)  # or Ctrl-C would not be heard until the end

    workers = [asyncio.create_task(work()) for _ in range(concurrency if judge else 1)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)


async def grade_in_bulk(
    staged: Staged, grade_of: Callable[[Trace], Grade], writer: RunWriter, *, may_fork: bool
) -> None:
    """For a run with no judge, whose grades are a function of its traces that waits for nothing."""
    run = Run(writer.path)
    reviewer = reviewer_of(run)

    def statements_for(batch: list[str]) -> list[Statement]:
        statements = []
        for text in batch:
            trace = decode(run, text, Trace)
            grade = grade_of(trace)
            reviewer.add_records(trace, grade)
            statements += writer.grade(grade, tally(trace, grade))
        return statements

    cores = usable_cores() if may_fork and count_traces(writer) >= WORTH_SPREADING else 1
    with contextlib.closing(spread(statements_for, trace_batches(writer), cores)) as results:
        for statements in results:
            staged.extend(statements)
            await asyncio.sleep(0)
