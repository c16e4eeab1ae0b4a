"""`tracegrade improve`: search for better prompts and tool descriptions, and test them on other tasks."""

import dataclasses
import functools
import importlib.util
import json
import random
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from .._util.secrets import remember, scrub, scrubbed
from .._util.threads import run_blocking
from ..agents.texts import POLICY, Texts, load_texts
from ..diagnosis.answers import Answers
from ..diagnosis.explain.attempt import AttemptExplanation
from ..diagnosis.prompts import PromptChange, text_change
from ..diagnosis.search import Proposal, Result, Search
from ..diagnosis.texts import as_toml, texts_of_run
from ..errors import InputError, describe
from ..models.base import Model
from ..models.client import CUT_OFF
from ..models.connect import connect
from ..runner.config import RunConfig, check_counts
from ..runner.resolve import resolve
from ..runner.run import execute_run
from ..runner.suites import StrPath
from ..runner.texts import require_replaceable, takes_policy
from ..runner.workers.config import refuse_run_in_worker
from ..store.new_files import create_atomically, require_new
from ..store.run import Run, read_info
from ..store.schema import STOPPED
from ..suite.suite import Suite
from ..suite.task import Task
from ..trace import NO_USAGE, Message, Usage
from .compare import RunComparison, compare
from .explain import explain
from .report import lazy_summary

_FEWEST_TASKS = 4
_NOT_FOR_A_SEARCH = ("resume", "shard", "gate", "max_run_cost", "reuse")


class ImproveResult(TypedDict):
    """What `improve` returns, and `improve --json` prints.

    `comparison` is of the texts in `out` against the starting ones, on `held_out_tasks`. It is None, and `changes` is
    empty, if no proposal did better in the search. `attempts` of the `budget` were made. `cost` is that of the
    attempts, and of a proposer that is a model, in US dollars; None if some of it is unknown.
    """

    suite: str
    out: str
    verdict: Literal["better", "worse", "no detectable gain", "inconclusive"]
    changes: list[PromptChange]
    comparison: RunComparison | None
    search_tasks: list[str]
    held_out_tasks: list[str]
    passed_at_start: int
    proposals: list[Proposal]
    budget: int
    attempts: int
    cost: float | None
    notes: list[str]


def improve(
    suite: Suite | StrPath,
    *,
    proposer: Model | str | Callable[[str], str],
    budget: int,
    out: StrPath,
    proposals: int = 20,
    **options: Any,
) -> ImproveResult:
    """Search half of the tasks for better prompts and tool descriptions, and test the best on the other half.

    Needs the `gepa` extra. Returns the document that `improve --json` prints.

    Args:
        proposer: the model that writes new texts, or a function from a request to its reply.
        budget: the most attempts to make in all, the final comparison included. An attempt is one task, run once.
        out: a new file for the best texts, as `texts` takes it. The two compared runs are stored beside it.
        proposals: the most requests to the proposer.
        options: those of `evaluate`, such as `model`. `trials` applies to the final comparison, and `seed` to the
            split too. With `texts`, the search starts from that file, and changes only the texts in it.
    """
    refuse_run_in_worker()
    check_counts(budget=budget, proposals=proposals)
    if stray := [name for name in _NOT_FOR_A_SEARCH if options.get(name)]:
        raise InputError(f"improve makes many runs, so it does not take {stray[0]}")
    if importlib.util.find_spec("gepa") is None:
        raise InputError("improve needs gepa: run `pip install '.[gepa]'` in a clone of tracegrade")
    out = Path(out)
    before, after = (out.with_name(f"{out.stem}.{name}.db") for name in ("before", "after"))
    for path in (out, before, after):
        require_new(path)
    out.parent.mkdir(parents=True, exist_ok=True)
    context = resolve(config := RunConfig(suite, **options))
    run_blocking(context.close())
    require_replaceable(context.agent)
    searched, held_out = _split(context.tasks, config.seed)
    reserved = _reserve(budget, len(searched), len(held_out), config.trials)
    runs, ask = _Runs(dataclasses.replace(config, suite=context.suite, tags=()), context.suite), _Proposer(proposer)
    given = None if config.texts is None else load_texts(config.texts)

    with tempfile.TemporaryDirectory(prefix="tracegrade-improve-") as folder:
        first = runs.search(Path(folder), given, searched)
        start = given or texts_of_run(runs.made[0])
        if not takes_policy(context.suite):
            start = Texts({key: entry for key, entry in start.entries.items() if key != POLICY})
        if not start.entries:
            raise InputError(f"the tasks of {context.suite.name} share no prompt and no tool: name some with --texts")
        answers = Answers(context.suite, read_info(runs.made[0]).tools, _shown(runs.made[0], start))
        search = Search(start, first, functools.partial(runs.search, Path(folder)), ask, answers.quoted_in)
        try:
            proposed = search.run(budget - reserved - len(searched), proposals, config.seed)
        finally:  # what was paid for is kept, even if the search is interrupted
            if best := search.best:
                _write(best, out)
    if search.error and not proposed:
        raise InputError(f"the proposer failed: {scrub(describe(search.error))}")

    comparison = None
    if best:
        try:
            comparison = compare(runs.held_out(before, given, held_out), runs.held_out(after, best, held_out))
        except InputError as error:
            raise InputError(f"the best texts are in {out}, but they could not be tested: {error}") from None
    else:
        _write(start, out)
    notes = [f"The search ended early, as the proposer failed: {describe(search.error)}"] if search.error else []
    if runs.undecided:
        notes.append(f"{runs.undecided} of the search's attempts errored or were unscored, and counted as not passed.")
    found = comparison["verdict"] if comparison else "no detectable difference"
    changed = {key: each.new for key, each in (best or start).entries.items() if each.new != start.entries[key].new}
    result: ImproveResult = {
        "suite": context.suite.name,
        "out": str(out),
        "verdict": "no detectable gain" if found == "no detectable difference" else found,
        "changes": [text_change(key, start.entries[key].new, new, len(held_out)) for key, new in changed.items()],
        "comparison": comparison,
        "search_tasks": searched,
        "held_out_tasks": held_out,
        "passed_at_start": sum(each.attempt.status == "passed" for each in first.values()),
        "proposals": proposed,
        "budget": budget,
        "attempts": runs.attempts,
        "cost": (Usage(cost=runs.cost) + ask.usage).cost,
        "notes": notes + (comparison["warnings"] if comparison else []),
    }
    return scrubbed(result)


def _write(texts: Texts, out: Path) -> None:
    with create_atomically(out) as path:
        path.write_text(scrub(as_toml(texts)), encoding="utf-8")


def _split(tasks: Sequence[Task], seed: int) -> tuple[list[str], list[str]]:
    """Two halves, with each set of tags divided evenly between them."""
    if len(tasks) < _FEWEST_TASKS:
        raise InputError(f"improve needs {_FEWEST_TASKS} tasks or more, to hold out half of them; it has {len(tasks)}")
    shuffled = random.Random(seed).sample(sorted(tasks, key=lambda task: task.id), len(tasks))
    ids = [task.id for task in sorted(shuffled, key=lambda task: sorted(task.tags))]
    return sorted(ids[::2]), sorted(ids[1::2])


def _reserve(budget: int, searched: int, held_out: int, trials: int) -> int:
    """The attempts of the final comparison."""
    reserved = 2 * held_out * trials
    if budget < (least := reserved + 2 * searched):
        raise InputError(
            f"a budget of {budget} attempts is too small; the least is {least}. The comparison takes {reserved} "
            f"(2 runs of {held_out} held-out tasks, --trials {trials}), the starting texts take {searched}, and each "
            f"proposal up to {searched}"
        )
    return reserved


def _shown(run: Run, texts: Texts) -> str:
    of_app = [each.tools for attempt in run.attempts() for each in attempt.trace.agents]
    distinct = {json.dumps(each, ensure_ascii=False) for each in of_app or [read_info(run).tool_schemas]}
    return "\n".join([*distinct, *(each.new for each in texts.entries.values())])


class _Runs:
    """Makes the runs, and counts their attempts and cost."""

    def __init__(self, config: RunConfig, suite: Suite) -> None:
        self._config, self._suite = config, suite
        self.made: list[Run] = []
        self.attempts = self.undecided = 0
        self.cost: float | None = 0.0

    def search(self, folder: Path, texts: Texts | None, tasks: Sequence[str]) -> Mapping[str, Result]:
        run = self._run(folder / f"{len(self.made)}.db", texts, tasks, trials=1)
        attempts = {each.trace.task: each for each in run.attempts()}
        if stopped := [note for note in read_info(run).notes if note.startswith(STOPPED)]:
            raise InputError(stopped[0].removesuffix(" Finish the run with --resume."))
        undecided = [each for each in attempts.values() if each.status not in ("passed", "failed")]
        if len(self.made) == 1 and len(undecided) == len(tasks):
            why = undecided[0].grade.reason or undecided[0].status
            raise InputError(f"no attempt passed or failed, so there is nothing to search by; the first: {why}")
        self.undecided += len(undecided)

        @functools.cache
        def explained() -> dict[str, AttemptExplanation]:  # all at once, as each call runs every task's reference
            return {each["task"]: each for each in explain(run, suite=self._suite)["attempts"]}

        return {task: Result(attempts[task], functools.partial(lambda id: explained()[id], task)) for task in tasks}

    def held_out(self, out: Path, texts: Texts | None, tasks: Sequence[str]) -> Run:
        return self._run(out, texts, tasks, self._config.trials)

    def _run(self, out: Path, texts: Texts | None, tasks: Sequence[str], trials: int) -> Run:
        document = texts.document if texts else None
        config = dataclasses.replace(self._config, out=out, texts=document, tasks=tasks, trials=trials)
        config = dataclasses.replace(config, preflight=False) if self.made else config
        # Part of a suite need not reach every agent, so only the first run must use all of the user's texts.
        run = run_blocking(execute_run(dataclasses.replace(resolve(config), needs_all_texts=not self.made)))
        self.made.append(run)
        self.attempts += len(tasks) * trials
        cost = lazy_summary(run, brief=True)["spend"]["total"]["cost"]
        self.cost = None if cost is None or self.cost is None else self.cost + cost
        return run


class _Proposer:
    """Asks for a new text, and counts what that costs."""

    def __init__(self, given: Model | str | Callable[[str], str]) -> None:
        self._given = Model(given) if isinstance(given, str) else given
        self.usage = NO_USAGE
        if isinstance(self._given, Model):  # a wrong name or a missing key shows before any attempt is paid for
            remember((client := connect(self._given)).secrets)
            run_blocking(client.close())

    def __call__(self, request: str) -> str:
        if isinstance(self._given, Model):
            return run_blocking(self._ask(self._given, request))
        if not isinstance(reply := self._given(request), str):
            raise TypeError(f"it must return text, not {type(reply).__name__}")
        return reply

    async def _ask(self, model: Model, request: str) -> str:
        client = connect(model)
        try:
            thread = client.thread([])
            thread.add(Message("user", request))
            step = await thread.next_step(lambda seconds: None)
        finally:
            await client.close()
        self.usage += step.usage or Usage()
        return "" if step.stop_reason in CUT_OFF else step.text
