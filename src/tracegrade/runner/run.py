"""A whole run: make or reopen its file, find what is left to do, and do it."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import msgspec

from .._util.json_text import encode
from .._util.processes import ending_subprocesses_if_killed
from .._util.secrets import remember, scrub, scrub_json
from ..agents.function import FunctionAgent
from ..agents.limits import limits_for
from ..agents.tool_loop import ToolLoop
from ..errors import InputError, RunPaused
from ..grading.answer_key import AnswerKey, answer_keys, tools_of
from ..store.differences import config_differences, join_differences, task_differences
from ..store.ownership import Ownership, record_as_own
from ..store.run import Run, read_info, read_tallies, read_tasks
from ..store.schema import STOPPED, RunInfo, TaskRecord
from ..store.writer import RunWriter, Statement, refuse_existing
from .config import RunConfig
from .context import RunContext
from .executor import LocalExecutor
from .fingerprint import configuration, new_info, task_record
from .gate import GateWatcher, Settled, random_order
from .grading import grade_stored
from .preflight import NO_CALLS, SMALL_RUN, needs_tools
from .restoring import Restorer
from .revision import revision
from .scheduler import Scheduler
from .shards import shard_differences
from .state import RunState, Slot
from .stored_settings import stored_settings
from .suites import source_from
from .texts import UNMATCHED, described, refuse_unknown_names, unmatched
from .workers.config import worker_config_for
from .workers.links import Launcher, LocalLauncher
from .workers.pool import Pool
from .workers.supervisor import Supervisor


async def execute_run(context: RunContext) -> Run:
    """Run and grade every attempt that the run file lacks. Closes the context."""
    config, prefix, out = context.config, context.prefix, context.out
    remember(context.secrets)
    try:
        supervisor = Supervisor(worker_config_for(context), _launcher(config)) if config.uses_workers else None
        if not config.resume:
            refuse_existing(out, ", or finish it with --resume")
        timeout = limits_for(context.limits).tool_timeout
        keys = {prefix.key.task.id: prefix.key} if prefix else await answer_keys(context.suite, context.tasks, timeout)
        if context.texts and context.agent.has_proxy and context.needs_all_texts and not prefix:
            refuse_unknown_names(context.texts, context.suite, context.tasks)
        with RunWriter(out) as writer:
            is_new = not (config.resume and out.exists())
            owner = (prefix.original if prefix else None) if is_new else Ownership(Run(out))
            info, base = _new_info(context, keys), await context.suite.environment.start_state(None)
            records: Iterable[TaskRecord] = (task_record(context.suite, key, base) for key in keys.values())
            if supervisor:
                records = list(records)  # otherwise they are read once, and need not all be held
                supervisor.expect(info.config, records)
            if is_new:
                state = writer.state(context.suite.environment.stored_state(base))
                calibration = writer.calibration(context.calibration)
                writer.create(chain(writer.info(info), writer.tasks(records), state, calibration))
            else:
                _refuse_changes(Run(out), info, records)
                writer.commit(writer.info(_resumed_info(Run(out), info)))
                await _grade_unfinished(context, keys, writer)
            record_as_own(run := Run(out), owner, finished=False)
            try:
                await _run_remaining(context, keys, writer, supervisor, is_new=is_new)
            finally:
                record_as_own(run, owner)
    except InputError as error:
        raise InputError(scrub(str(error))) from None
    finally:
        await context.close()
    return Run(out)


def _launcher(config: RunConfig) -> Launcher:
    if config.cluster is None:
        return LocalLauncher(config.workers)
    from .workers.cluster import ClusterLauncher

    return ClusterLauncher(config.cluster)


def _new_info(context: RunContext, keys: Mapping[str, AnswerKey]) -> RunInfo:
    config, suite, prefix = context.config, context.suite, context.prefix
    imported = list(prefix.original.info.imported) if prefix else []
    commit, dirty = revision(context)
    return new_info(
        suite.name,
        context.agent.label,
        config.trials,
        config=configuration(context, list(keys.values())),
        tools=tools_of(keys.values()),
        tool_schemas=[tool.schema for tool in described(context.texts, suite.environment.tools).values()],
        source=source_from(suite, context.out),
        players=stored_settings(config, context.out),
        imported=imported,
        replayed=bool(imported),
        notes=list(prefix.notes) if prefix else [],
        gpus=config.gpus,
        order_seed=config.seed if context.gate else None,
        shard=context.shard.stored if context.shard else None,
        label=config.label or None,
        logs_model_calls=not prefix,
        commit=commit,
        dirty=dirty,
        filtered=len(keys) < len(suite.tasks) + len(suite.not_loaded),
    )


def _resumed_info(run: Run, now: RunInfo) -> RunInfo:
    info = read_info(run)
    info.label = now.label or info.label
    if info.commit and (now.dirty or now.commit != info.commit) and not info.dirty:
        finished = sum(tally.status != "errored" for tally in read_tallies(run))
        info.dirty = finished < len(run.task_ids) * info.trials  # the rest will come from other code
    return info


async def _grade_unfinished(context: RunContext, keys: Mapping[str, AnswerKey], writer: RunWriter) -> None:
    """A stored trace that was never graded, or whose check or judge failed, needs grading, not another attempt."""
    restorer = Restorer(Run(context.out), context.suite)
    writer.commit(writer.abandon_in_flight() + writer.calibration(context.calibration))
    unfinished = "status IS NULL OR status = 'errored' OR json_extract(tally, '$.judge_failed')"
    # `grade` may since have graded a trace without the judge, or an earlier release may have passed it without one.
    unfinished += " OR json_extract(tally, '$.unchecked')" + ("" if context.judge else " AND status = 'passed'")
    statements: list[Statement] = []
    await grade_stored(
        writer.stored_traces(unfinished),
        restorer.grader(keys),
        writer,
        statements.extend,
        judge=context.judge,
        suite=context.suite,
        concurrency=context.config.concurrency,
    )
    writer.commit(statements)


def _refuse_changes(run: Run, info: RunInfo, records: Iterable[TaskRecord]) -> None:
    stored = read_info(run)
    if stored.imported:
        raise InputError(f"{run.path} was imported, so it cannot be resumed")
    config = msgspec.json.decode(scrub_json(encode(info.config).decode()))
    differences = [*config_differences(stored.config, config), *task_differences(read_tasks(run), records)]
    differences += shard_differences(stored.shard, info.shard)
    if differences:
        raise InputError(f"{run.path} cannot be resumed with a changed configuration: {join_differences(differences)}")


async def _run_remaining(
    context: RunContext,
    keys: Mapping[str, AnswerKey],
    writer: RunWriter,
    supervisor: Supervisor | None,
    *,
    is_new: bool,
) -> None:
    config, run, shard = context.config, Run(context.out), context.shard
    state = RunState(keys, config.trials, shard.size(len(keys), config.trials) if shard else len(keys) * config.trials)
    progress = state.progress
    earlier = list(read_tallies(run)) if context.gate else None
    state.load(run, read_tallies(run) if earlier is None else earlier)
    expects_calls = None
    if config.preflight is not False and isinstance(context.agent, ToolLoop):
        is_large = len(keys) * config.trials > SMALL_RUN and any(map(needs_tools, keys.values()))
        expects_calls = is_large and not state.has_called
    left = progress.planned - progress.done
    supervisor = supervisor if left else None
    executor = Pool(supervisor) if supervisor else LocalExecutor(context, keys, expects_calls)
    scheduler = Scheduler(executor, writer, state, config.on_progress, config.max_run_cost)
    notes = []
    is_settled = False
    try:
        if context.gate:
            watcher = GateWatcher(context.gate.on(run), earlier or (), progress.planned)
            scheduler.on_tally = watcher.add
            watcher.check()
        most_workers = min(config.concurrency, left)
        async with supervisor.running(most_workers, expects_calls) if supervisor else contextlib.nullcontext():
            if config.preflight:
                await executor.probe()
            slots = filter(state.is_open, _slots(context, list(keys), read_info(run).order_seed))
            is_own_code = isinstance(context.agent, FunctionAgent) and not supervisor
            with ending_subprocesses_if_killed() if is_own_code else contextlib.nullcontext():
                await scheduler.run(slots, config.concurrency if context.suite.environment.isolated else 1)
    except Settled:
        is_settled = progress.done < progress.planned
        cut = f"the run was cut short at {progress.done} of {progress.planned} attempts, once its gate was settled"
        notes += [f"{STOPPED}{cut}. Its figures are rough; --resume without --gate finishes it."] * is_settled
    except RunPaused as pause:
        advice = "" if context.prefix else " Finish the run with --resume."
        notes.append(f"{STOPPED}{str(pause).rstrip('.')}.{advice}")
    except InputError as error:
        if is_new and (not scheduler.has_spent or executor.awaits_preflight):
            writer.discard()  # it holds nothing, and would be in the way of the corrected command
            raise
        advice = "" if context.prefix else "; use --resume"
        raise InputError(f"{str(error).rstrip('.')}. Finished attempts are in {context.out}{advice}.") from None
    notes += _warnings(context, state, (supervisor or scheduler).longest_stall)
    if isinstance(context.agent, ToolLoop) and not context.prefix and state.never_called:
        notes.insert(0, NO_CALLS)
    unused = unmatched(context.texts, run) if context.texts and context.needs_all_texts and not context.prefix else None
    notes += [f"{unused} (in shard {shard.stored[0]}; another may use it)" if shard else unused] if unused else []
    info = read_info(run)
    kept = [note for note in info.notes if not note.startswith((STOPPED, NO_CALLS, UNMATCHED))]
    info.notes = list(dict.fromkeys([*kept, *context.notes, *executor.notes, *notes]))
    info.cut_short = is_settled
    writer.commit(writer.info(info))
    if unused and not shard and (is_settled or progress.done == progress.planned):  # or the rest may yet use it
        raise InputError(f"{unused.rstrip('.')} (the run is stored in {context.out})")


def _warnings(context: RunContext, state: RunState, longest_stall: float) -> Iterator[str]:
    """What makes the run's times or spend less certain."""
    limits, max_run_cost = limits_for(context.limits), context.config.max_run_cost
    if context.config.reuse is not None and not context.reused:
        yield f"{os.fspath(context.config.reuse)} holds no run of this suite to reuse, so every reply was asked for."
    elif context.reused and not (context.agent.has_proxy or isinstance(context.agent, ToolLoop)):
        yield (
            "The agent asks its model itself, so none of its replies are reused or counted as asked for. To reuse "
            "them, evaluate it as an App, or give an external agent --proxy-model."
        )
    if longest_stall > min(5, (limits.max_seconds or 10) / 2):
        whose = "A worker's" if context.config.uses_workers else "All"
        yield (
            f"{whose} attempts stood still for {longest_stall:.1f} s, which counts in their time. "
            "An async tool or agent may be blocking: a plain function runs in a thread of its own."
        )
    if (max_run_cost or limits.max_cost) and state.has_unknown_cost:
        yield "Some attempts' cost is unknown, so the money budget could not be held to for them."
    if max_run_cost and state.has_unpriced_user:
        yield "The simulated user's cost is unknown, so --max-run-cost leaves it out."


def _slots(context: RunContext, tasks: Sequence[str], order_seed: int | None) -> Iterable[Slot]:
    trials = context.config.trials
    if context.shard:
        return context.shard.slots(tasks, trials)
    if order_seed is not None:
        return random_order(tasks, trials, order_seed)
    if context.task_by_task:
        return ((task, trial) for task in tasks for trial in range(trials))
    # Without a gate, trial by trial, so that an interrupted run has whole trials and not whole tasks.
    return ((task, trial) for trial in range(trials) for task in tasks)
