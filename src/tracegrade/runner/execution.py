"""A whole run: make or reopen its file, find what is left to do, and do it."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec

from .._util.secrets import remember, scrub, scrub_json
from ..agents.tool_loop import ToolLoop
from ..errors import InputError, RunPaused
from ..grading.answer_key import AnswerKey, answer_keys, tools_of
from ..grading.attempt import grade_without_blocking
from ..store.differences import config_differences, in_brief, task_differences
from ..store.ownership import Ownership, record_as_own
from ..store.run import Run, read_info, read_tallies, read_tasks
from ..store.schema import STOPPED, RunInfo, TaskRecord, encode
from ..store.writer import RunWriter, refuse_existing
from ..suite.task import Task
from ..trace import Calibration, Grade, Trace
from ..users.tools import agent_tools
from .attempt import RunContext
from .executor import LocalExecutor, Slot
from .fingerprint import configuration, new_info, task_record
from .order import random_order
from .preflight import NO_CALLS, SMALL_RUN, needs_tools
from .restoring import Restorer
from .reviewing import review_all
from .scheduler import Scheduler
from .shards import Shard, shard_differences
from .state import Progress, RunState
from .stopping import Decide, GateWatcher, Settled
from .workers.identity import identity_of
from .workers.links import WorkerConfig
from .workers.messages import Identity
from .workers.pool import Pool
from .workers.supervisor import Supervisor


@dataclass(frozen=True, kw_only=True)
class Plan:
    tasks: Sequence[Task]
    trials: int
    concurrency: int
    out: Path
    worker_config: WorkerConfig | None = None  # the workers, if attempts are not played in this process
    shard: Shard | None = None
    resume: bool = False
    source: Mapping[str, str]
    players: Mapping[str, dict[str, str]] = field(default_factory=dict)
    keys: Mapping[str, AnswerKey] | None = None  # the tasks' answer keys, if they are made already
    imported: Sequence[dict[str, str]] = ()  # the files that a fork's prefix and goal came from
    forked_from: Ownership | None = None  # a fork holds part of that run, so it is the user's own only if that is
    max_run_cost: float | None = None
    gpus: float | None = None
    preflight: bool | None = False  # None probes only if the first reply gives cause
    gate: Callable[[Run], Decide] | None = None
    seed: int = 0
    calibration: Calibration | None = None
    on_progress: Callable[[Progress], None] | None = None


async def execute_run(context: RunContext, plan: Plan) -> Run:
    remember(context.secrets)
    try:
        if not plan.resume:
            refuse_existing(plan.out, ", or finish it with --resume")
        keys = plan.keys or await answer_keys(context.suite, plan.tasks, context.limits.tool_timeout)
        with RunWriter(plan.out) as writer:
            is_new = not (plan.resume and plan.out.exists())
            owner = plan.forked_from if is_new else Ownership(Run(plan.out))
            identity = await _prepare_file(context, plan, keys, writer, is_new)
            record_as_own(run := Run(plan.out), owner, finished=False)
            try:
                await _run_remaining(context, plan, keys, writer, is_new, identity)
            finally:
                record_as_own(run, owner)
    except InputError as error:
        raise InputError(scrub(str(error))) from None
    finally:
        await context.close()
    return Run(plan.out)


async def _prepare_file(
    context: RunContext, plan: Plan, keys: Mapping[str, AnswerKey], writer: RunWriter, is_new: bool
) -> Identity | None:
    """Gives what the workers must match, if there are any."""
    suite = context.suite
    base = await suite.environment.start_state(None)
    records: Iterable[TaskRecord] = (task_record(suite, key, base) for key in keys.values())
    if plan.worker_config:  # otherwise they are read once, and need not all be held
        records = list(records)
    settings = {"concurrency": plan.concurrency, "max_run_cost": plan.max_run_cost}  # for a fork
    info = new_info(
        suite.name,
        context.agent.label,
        plan.trials,
        config=configuration(context, list(keys.values()), plan.trials),
        tools=tools_of(keys.values()),
        tool_schemas=[tool.schema for tool in agent_tools(suite.environment.tools).values()],
        source=dict(plan.source),
        players={**plan.players, "run": {name: str(value) for name, value in settings.items() if value}},
        imported=list(plan.imported),
        replayed=bool(plan.imported),
        notes=list(context.prefix.notes) if context.prefix else [],
        gpus=plan.gpus,
        order_seed=plan.seed if plan.gate else None,
        shard=plan.shard.stored if plan.shard else None,
    )
    identity = identity_of(info.config, records, plan.worker_config.files) if plan.worker_config else None
    if is_new:
        state = writer.state(suite.environment.stored_state(base))
        writer.create(chain(writer.info(info), writer.tasks(records), state, writer.calibration(plan.calibration)))
        return identity
    _refuse_changes(Run(plan.out), info, records)
    restorer = Restorer(Run(plan.out), suite)
    writer.commit(writer.abandon_in_flight() + writer.calibration(plan.calibration))

    # A trace that was never graded, or whose check or judge failed, needs grading, not another paid attempt.
    async def graded() -> AsyncIterator[tuple[Trace, Grade]]:
        unfinished = "status IS NULL OR status = 'errored' OR json_extract(tally, '$.judge_failed')"
        if context.judge:  # `grade` without the judge may have been first to a trace that the run left ungraded
            unfinished += " OR json_extract(tally, '$.unchecked')"
        for trace in writer.stored_traces(unfinished):
            yield await restorer.regraded(trace, partial(grade_without_blocking, key=keys[trace.task]))

    writer.commit(await review_all(graded(), context.judge, writer, context.suite, plan.concurrency))
    return identity


def _refuse_changes(run: Run, info: RunInfo, records: Iterable[TaskRecord]) -> None:
    stored = read_info(run)
    if stored.imported:
        raise InputError(f"{run.path} was imported, so it cannot be resumed")
    config = msgspec.json.decode(scrub_json(encode(info.config).decode()))
    differences = [*config_differences(stored.config, config), *task_differences(read_tasks(run), records)]
    differences += shard_differences(stored.shard, info.shard)
    if differences:
        raise InputError(f"{run.path} cannot be resumed with a changed configuration: {in_brief(differences)}")


async def _run_remaining(
    context: RunContext,
    plan: Plan,
    keys: Mapping[str, AnswerKey],
    writer: RunWriter,
    is_new: bool,
    identity: Identity | None,
) -> None:
    run, shard = Run(plan.out), plan.shard
    run_state = RunState(keys, plan.trials, shard.size(len(keys), plan.trials) if shard else len(keys) * plan.trials)
    progress = run_state.progress
    earlier = list(read_tallies(run)) if plan.gate else None
    run_state.take_over(run, read_tallies(run) if earlier is None else earlier)
    expects_calls = None
    if plan.preflight is not False and isinstance(context.agent, ToolLoop):
        is_large = len(keys) * plan.trials > SMALL_RUN and any(map(needs_tools, keys.values()))
        expects_calls = is_large and not run_state.has_called
    left = progress.planned - progress.done
    supervisor = (
        Supervisor(plan.worker_config, identity, expects_calls) if plan.worker_config and identity and left else None
    )
    executor = Pool(supervisor) if supervisor else LocalExecutor(context, keys, expects_calls)
    scheduler = Scheduler(executor, writer, run_state, plan.on_progress, plan.max_run_cost)
    notes = []
    is_settled = False
    try:
        if plan.gate:
            watcher = GateWatcher(plan.gate(run), earlier or (), progress.planned)
            scheduler.on_tally = watcher.add
            watcher.look()
        async with supervisor.at_work(min(plan.concurrency, left)) if supervisor else contextlib.nullcontext():
            if plan.preflight:
                await executor.probe()
            slots = filter(run_state.is_open, _slots(plan, list(keys), read_info(run).order_seed))
            await scheduler.run(slots, plan.concurrency if context.suite.environment.isolated else 1)
    except Settled:
        is_settled = progress.done < progress.planned
        cut = f"the run was cut short at {progress.done} of {progress.planned} attempts, once its gate was settled"
        notes += [f"{STOPPED}{cut}. Its figures are rough; --resume without --gate finishes it."] * is_settled
    except RunPaused as pause:
        advice = "" if context.prefix else " Finish the run with --resume."
        notes.append(f"{STOPPED}{str(pause).rstrip('.')}.{advice}")
    except InputError as error:
        if is_new and (not scheduler.has_spent or executor.is_unproven):
            writer.discard()  # it holds nothing, and would be in the way of the corrected command
            raise
        advice = "" if context.prefix else "; use --resume"
        raise InputError(f"{str(error).rstrip('.')}. Finished attempts are in {plan.out}{advice}.") from None
    if (stall := (supervisor or scheduler).longest_stall) > min(5, (context.limits.max_seconds or 10) / 2):
        whose = "A worker's" if supervisor else "All"
        notes.append(
            f"{whose} attempts stood still for {stall:.1f} s, which counts in their time. "
            "An async tool or agent may be blocking: a plain function runs in a thread of its own."
        )
    if (plan.max_run_cost or context.limits.max_cost) and run_state.has_unknown_cost:
        notes.append("Some attempts' cost is unknown, so the money budget could not be held to for them.")
    if plan.max_run_cost and run_state.has_unpriced_user:
        notes.append("The simulated user's cost is unknown, so --max-run-cost leaves it out.")
    if isinstance(context.agent, ToolLoop) and not context.prefix and run_state.never_called:
        notes.insert(0, NO_CALLS)
    info = read_info(run)
    kept = [note for note in info.notes if not note.startswith((STOPPED, NO_CALLS))]
    info.notes = list(dict.fromkeys([*kept, *context.notes, *executor.notes, *notes]))
    info.cut_short = is_settled
    writer.commit(writer.info(info))


def _slots(plan: Plan, tasks: Sequence[str], order_seed: int | None) -> Iterable[Slot]:
    if plan.shard:
        return plan.shard.slots(tasks, plan.trials)
    if order_seed is not None:
        return random_order(tasks, plan.trials, order_seed)
    # Without a gate, trial by trial, so that an interrupted run has whole trials and not whole tasks.
    return ((task, trial) for trial in range(plan.trials) for task in tasks)
