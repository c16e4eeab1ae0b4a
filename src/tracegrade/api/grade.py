"""`tracegrade grade`: grade a run's stored traces again."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .._util.threads import run_blocking
from ..agents.limits import Limits, limits_for
from ..diagnosis.calibration import load_calibration
from ..diagnosis.replay import can_replay_on_cores, checks_only_compute
from ..environments.memory import Environment
from ..environments.state import State
from ..errors import InputError
from ..formats.replaying import ImportGrader, require_usable
from ..grading.answer_key import AnswerKey, answer_keys, tools_of
from ..grading.attempt import grade_without_blocking
from ..grading.judge.model import Judge
from ..models.base import Model
from ..runner.fingerprint import check_sources, task_record
from ..runner.grading import grade_in_bulk, grade_stored, make_judge, open_writer, record_judge
from ..runner.restoring import Restorer
from ..runner.suites import StrPath, source_from, suite_of
from ..store.differences import join_differences, task_differences
from ..store.ownership import Ownership, record_as_own
from ..store.run import Run, decode, rows
from ..store.schema import RunInfo, TaskRecord
from ..store.writer import RunWriter, StagedStatements, task_update
from ..suite.suite import Suite
from ..trace import Calibration, Grade, Trace


def grade(
    run: Run | StrPath,
    suite: Suite | StrPath | None = None,
    *,
    data: StrPath | None = None,
    judge: Model | str | None = None,
    judge_steps: bool = False,
    calibration: StrPath | None = None,
) -> Run:
    """Grade a run's stored traces again, in place, without calling the agent.

    The checks, references and rules are those of the suite as it is now. Its prompts and start states must not have
    changed, since the traces were made with the old ones.

    Args:
        judge: is asked for the verdicts that the run does not hold yet. Without it, the stored ones are used.
        judge_steps: the judge also grades the agent's messages.
        calibration: a file that `calibrate` wrote, to store in the run.
    """
    opened = Run(Path(run))
    owner = Ownership(opened)
    info = owner.info
    if calibration is not None and judge is None and "judge" not in info.config:
        raise InputError("--calibration needs --judge")
    known = None if calibration is None else load_calibration(calibration)
    loaded = None if info.imported and not info.replayed and suite is None else suite_of(opened, suite, data)
    if loaded and loaded.source:
        info.source = source_from(loaded, opened.path)
    run_blocking(_regrade(opened, info, loaded, make_judge(judge, judge_steps), known))
    record_as_own(opened, owner)
    return opened


def tool_timeout(info: RunInfo) -> float | None:
    """The time limit for a tool call that the run was made with."""
    return limits_for(Limits(**info.config.get("limits", {}))).tool_timeout


async def keys_for_run(
    run: Run, info: RunInfo, suite: Suite, restorer: Restorer, only: Sequence[TaskRecord] = ()
) -> tuple[dict[str, AnswerKey], list[TaskRecord]]:
    """The answer keys and task records of the suite as it is now. Refuses changed prompts or start states."""
    keys, base = await _keys_and_base(run, info, suite, restorer, [each.id for each in only])
    records = list(_current_records(run, suite, keys, base, restorer, only))
    restorer.require_secrets_of_tasks()
    return keys, records


async def _keys_and_base(
    run: Run, info: RunInfo, suite: Suite, restorer: Restorer, only: Sequence[str] = ()
) -> tuple[dict[str, AnswerKey], State]:
    by_id = {task.id: task for task in suite.tasks}
    if suite.environment.replayable:
        base, starts = restorer.base(await suite.environment.start_state(None)), None
    else:  # it must not even be reset, and the run holds the states that its attempts began in
        base = restorer.base(None)
        starts = {record.id: base.apply(restorer.task(record).start) for record in _stored_records(run)}
    tasks = [by_id[id] for id in only or run.task_ids if id in by_id]
    return await answer_keys(suite, tasks, tool_timeout(info), starts=starts), base


def _stored_records(run: Run) -> Iterator[TaskRecord]:
    return (decode(run, text, TaskRecord) for (text,) in rows(run, "SELECT record FROM tasks ORDER BY position"))


def _current_records(
    run: Run,
    suite: Suite,
    keys: Mapping[str, AnswerKey],
    base: State,
    restorer: Restorer,
    only: Sequence[TaskRecord] = (),
) -> Iterator[TaskRecord]:
    """The tasks' records as they are now. After the last, raises if a prompt or a start state has changed."""
    differences: list[str] = []
    for stored in only or _stored_records(run):
        now = [task_record(suite, keys[stored.id], base)] if stored.id in keys else []
        differences += task_differences([stored], now, parts=("prompt", "state"))
        yield from (restorer.task(stored, record) for record in now)
    if differences:
        restorer.require_secrets_of_tasks()
        raise InputError(f"the traces in {run.path} do not fit the suite as it is now: {join_differences(differences)}")


async def _regrade(
    run: Run, info: RunInfo, suite: Suite | None, judge: Judge | None, calibration: Calibration | None
) -> None:
    async with open_writer(judge, run.path) as writer:
        # Everything waits for one commit, so an interruption leaves the old grades whole.
        with StagedStatements(run.path) as staged:
            staged.extend(writer.calibration(calibration))
            if suite and not info.imported:
                await _regrade_live(run, info, suite, judge, writer, staged)
                if "check_sources" in info.config:
                    info.config["check_sources"] = check_sources(suite)
            else:
                await _regrade_imported(info, suite, judge, writer, staged)
            if judge:
                record_judge(info, judge)
            staged.extend(writer.info(info))
            writer.commit(staged)


async def _regrade_live(
    run: Run, info: RunInfo, suite: Suite, judge: Judge | None, writer: RunWriter, staged: StagedStatements
) -> None:
    restorer = Restorer(run, suite)
    keys, base = await _keys_and_base(run, info, suite, restorer)
    staged.extend(task_update(record) for record in _current_records(run, suite, keys, base, restorer))
    info.tools = tools_of(keys.values())
    info.notes = list(dict.fromkeys([*info.notes, *suite.environment.notes]))

    if judge or "judge" in info.config or restorer.is_needed:
        await grade_stored(
            writer.stored_traces(), restorer.grader(keys), writer, staged.extend, judge=judge, suite=suite
        )
        info.notes = restorer.updated_notes(info.notes)
    else:
        # No tool runs here, so it does not matter what the tools reach.
        may_fork = all(type(key.task.options.environment or suite.environment) is Environment for key in keys.values())
        may_fork = may_fork and checks_only_compute(suite, [key.task for key in keys.values()])
        await grade_in_bulk(
            staged, lambda each: grade_without_blocking(each, keys[each.task]), writer, may_fork=may_fork
        )


async def _regrade_imported(
    info: RunInfo, suite: Suite | None, judge: Judge | None, writer: RunWriter, staged: StagedStatements
) -> None:
    require_usable(suite)
    restorer = Restorer(Run(writer.path), suite) if suite and info.replayed else None
    info.replayed = suite is not None
    grader = ImportGrader(suite, info.tools)
    grade_of = grader.grade

    async def regrade(stored: Trace) -> tuple[Trace, Grade]:
        trace, grade = await restorer.regraded(stored, grade_of) if restorer else (stored, await grade_of(stored))
        staged.extend(writer.trace(trace) if suite else [])
        return trace, grade

    if judge or "judge" in info.config or (restorer and restorer.is_needed):
        await grade_stored(writer.stored_traces(), regrade, writer, staged.extend, judge=judge, suite=suite)
    else:
        may_fork = suite is None or can_replay_on_cores(suite)
        await grade_in_bulk(staged, grade_of, writer, may_fork=may_fork, changes_traces=suite is not None)
    if (state := await grader.state_to_store()) is not None:
        staged.extend(writer.state(state))
