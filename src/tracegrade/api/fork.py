"""`tracegrade fork`: continue an attempt from one of its steps."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from .._util.secrets import MARKER
from .._util.threads import run_blocking
from .._util.values import digest, normalise_numbers
from ..agents.limits import Limits, limits_for
from ..agents.texts import POLICY
from ..diagnosis.fork import Continuations, Rewind, continuations, edited_call, events_before, policy_of, with_policy
from ..diagnosis.replay import ToolCall
from ..errors import InputError
from ..formats.replaying import can_replay, difference, key_for_import, same_reply
from ..grading.answer_key import AnswerKey, answer_keys
from ..grading.attempt import grade_without_blocking
from ..models.base import Model, Price
from ..runner.config import AgentSpec, RunConfig, check_counts
from ..runner.context import Prefix, RunContext
from ..runner.fingerprint import configuration, task_record
from ..runner.resolve import as_model, new_run_path, resolve, same_provider
from ..runner.restoring import UNAVAILABLE, Restorer
from ..runner.run import execute_run
from ..runner.state import Progress
from ..runner.stored_settings import (
    RUN_SETTINGS,
    check_settings,
    server_settings,
    stored_agent,
    stored_model,
    stored_numbers,
    with_stored_pacing,
)
from ..runner.suites import StrPath, suite_of
from ..store.differences import config_differences, join_differences, task_differences
from ..store.ownership import Ownership
from ..store.run import Run, read_info, read_tallies, read_task
from ..store.schema import RunInfo
from ..store.writer import refuse_existing
from ..suite.calls import ReferenceCall
from ..suite.suite import Suite, suite_for
from ..suite.task import SimulatedUser
from ..trace import Attempt, Message, Recorded, Status, Trace
from ..users import until_stop

CallSpec = str | ReferenceCall

_OF_THE_AGENT = ("agent.", "the agent ")  # how `config_differences` words its settings and its code


class OriginalAttempt(TypedDict):
    """How the forked attempt ended."""

    status: Status
    reason: str | None
    steps: int


class ForkOrigin(TypedDict):
    """The attempt that was forked, the step `at` which, and the `calls` that were put in that step's place."""

    run: str
    task: str
    trial: int
    at: int
    calls: list[ToolCall]
    original: OriginalAttempt


class ForkSummary(Continuations):
    """What `summarize_fork` returns, and `fork --json` prints."""

    run: str
    suite: str
    agent: str
    fork: ForkOrigin
    notes: list[str]


def fork(
    run: Run | StrPath,
    task: str,
    *,
    at: int,
    trial: int | None = None,
    trials: int = 5,
    model: Model | str | None = None,
    agent: AgentSpec | None = None,
    call: CallSpec | Sequence[CallSpec] | None = None,
    settings: Mapping[str, Any] | None = None,
    user_model: Model | str | None = None,
    price: Price | None = None,
    judge: Model | str | None = None,
    judge_steps: bool = False,
    concurrency: int | None = 8,
    suite: Suite | StrPath | None = None,
    data: StrPath | None = None,
    out: StrPath | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Run:
    """Restore an attempt to just before step `at`, and continue it `trials` times. `summarize_fork` reads the result.

    Args:
        trial: the attempt to fork; by default the task's first failed one, or else its first.
        model: continues in place of the run's own model or agent, as does `agent`.
        call: makes step `at` this call, or these parallel ones: `call(...)`, or 'TOOL {"json": "arguments"}'.
        settings: fields of `Model` to change, such as {"temperature": 0}.
        user_model: the model of a simulated user; by default the run's own.
        judge: decides the task's rubric; by default the run's own.
        concurrency: attempts in flight at once; None for the run's own number.
        suite: by default the run's own, as it is now.
        out: the new run file; by default one under runs/.
    """
    opened = Run(Path(run))
    info, original = read_info(opened), _attempt_to_fork(opened, task, trial)
    stored_options = stored_numbers(info.players.get("run", {}), RUN_SETTINGS)
    concurrency = stored_options.get("concurrency", 8) if concurrency is None else concurrency
    check_counts(trials=trials, concurrency=concurrency)
    trace = original.trace
    events_before(trace, at)  # refuses a step that cannot be forked, before the suite is loaded
    if info.imported and not (info.replayed and can_replay(trace)):
        why = "errored or names no expected calls" if info.replayed else "was imported without --suite"
        raise InputError(f"this attempt {why}, so it has no state to restore")
    loaded = suite_of(opened, suite, data)
    own = next((suite_for(loaded, each) for each in loaded.tasks if each.id == trace.task), loaded)
    if not own.environment.replayable:
        raise InputError(f"the environment of {loaded.name} is not declared safe to replay, so it cannot be forked")
    path = new_run_path(f"{loaded.name}-fork") if out is None else Path(out)
    refuse_existing(path)
    given = [call] if isinstance(call, CallSpec) else call or ()
    limits = Limits(**info.config.get("limits", {}))
    key, rewind, notes = run_blocking(_prepare(opened, info, original, at, loaded, limits_for(limits).tool_timeout))
    calls = [edited_call(each, own.environment.tools) for each in given]  # an app's tools are known only now

    is_last_turn = any(
        isinstance(each, Message) and each.is_last and each.turn == trace.steps[at - 1].turn for each in trace.events
    )
    needs_user = isinstance(key.task.user, SimulatedUser) and not is_last_turn
    given_config = RunConfig(
        loaded,
        model=model,
        agent=agent,
        texts=info.config.get("texts"),
        user_model=user_model,
        price=price,
        judge=judge,
        judge_steps=judge_steps,
        trials=trials,
        concurrency=concurrency,
        limits=limits,
        max_run_cost=stored_options.get("max_run_cost"),
        gpus=info.gpus if model is None and agent is None else None,
        out=path,
        preflight=False,
        on_progress=on_progress,
    )
    owner = Ownership(opened)
    has_rubric = key.task.rubric or key.task.options.judging or (trace.recorded and trace.recorded.rubric)
    config = _with_stored_agent(given_config, opened, settings or {}, needs_user=needs_user)
    config = _with_stored_judge(config, owner, (settings or {}) if model is None else {}, has_rubric=bool(has_rubric))
    recorded = trace.recorded
    origin = {"run": str(opened.path), "task": trace.task, "trial": trace.trial, "at": at}
    prefix = Prefix(
        key=key,
        original=owner,
        events=with_policy(events_before(original.trace, at), loaded.policy),
        restore=rewind.restore,
        calls=calls,
        is_last_turn=is_last_turn,
        faults=trace.faults,
        # Only what was expected: the imported verdicts are about the original attempt.
        recorded=recorded and Recorded(expected=recorded.expected, must_say=recorded.must_say, rubric=recorded.rubric),
        config={
            **origin,
            "calls": [{"tool": each.tool, "arguments": each.arguments} for each in calls],
            "original": {"status": original.status, "reason": original.grade.reason, "steps": len(trace.steps)},
        },
    )
    context = resolve(config, prefix)
    notes = [_fork_note(origin), *notes, *_notes_on_changes(info, trace, at, context, key)]
    return run_blocking(execute_run(dataclasses.replace(context, prefix=dataclasses.replace(prefix, notes=notes))))


def summarize_fork(run: Run | StrPath) -> ForkSummary:
    """The pass rate from a fork's step on, beside the original's outcome: the document that `fork --json` prints."""
    opened = Run(Path(run))
    info = read_info(opened)
    if "fork" not in info.config:
        raise InputError(f"{opened.path} is a whole run, not a fork")
    return {
        "run": str(opened.path),
        "suite": info.suite,
        "agent": info.agent,
        "fork": info.config["fork"],
        **continuations(read_tallies(opened), info.trials),
        "notes": [note for note in info.notes if note != _fork_note(info.config["fork"])],
    }


def _attempt_to_fork(run: Run, task: str, trial: int | None) -> Attempt:
    if trial is None:
        ranked = ((attempt.status != "failed", attempt.trace.trial) for attempt in run.attempts(task))
        _, trial = min(ranked, default=(True, 0))
    return run.attempt(task, trial)


async def _prepare(
    run: Run, info: RunInfo, original: Attempt, at: int, suite: Suite, timeout: float | None
) -> tuple[AnswerKey, Rewind, list[str]]:
    """The task's answer key, how to restore its state, and notes. Also restores the secrets in `original`."""
    trace, notes, restorer = original.trace, list[str](), Restorer(run, suite)
    if info.imported:
        key = await key_for_import(suite, trace, info.tools, timeout)
        notes.append(await _find_user(key, trace, at, suite, timeout))
    else:
        keys = await answer_keys(suite, [task for task in suite.tasks if task.id == trace.task], timeout)
        base = restorer.base(await suite.environment.start_state(None))
        stored = read_task(run, trace.task)
        records = [restorer.task(stored, task_record(suite, each, base)) for each in keys.values()]
        restorer.require_secrets_of_tasks()
        if differences := list(task_differences([stored], records, parts=("prompt", "state"))):
            raise InputError(f"the attempt does not fit the suite as it is now: {join_differences(differences)}")
        key = keys[trace.task]
    missing = await restorer.restore(original, key, timeout)
    trace = original.trace
    status = (await grade_without_blocking(trace, key)).status
    stored_status = original.grade.unlabelled_status
    if missing and (status != stored_status or MARKER.search(str(trace.changes(at - 1)))):
        raise InputError(f"the attempt cannot be forked without {missing}, which {UNAVAILABLE}")
    rewind = Rewind.to(at, trace, suite_for(suite, key.task), key, timeout)
    for (step, old), new in zip(rewind.calls, await rewind.rehearse(), strict=True):
        if not (rewind.replies or same_reply(old, new)):
            where = f"at step {step}, {old.tool} {difference(old, new)}"
            raise InputError(f"the attempt does not replay, so it cannot be forked here: {where}")
    if status != original.status:
        how = "stored" if original.status == stored_status else "labelled"
        notes.append(f"The original is {how} as {original.status}; by the present checks, used here, it {status}.")
    return key, rewind, notes


async def _find_user(key: AnswerKey, trace: Trace, at: int, suite: Suite, timeout: float | None) -> str:
    """Give an imported task the suite's user. An id is not enough: tasks differ between versions of a suite."""
    same_id = [task for task in suite.tasks if task.id == trace.task and task.user and task.reference is not None]
    same_task = (await answer_keys(suite, same_id, timeout, strict=False)).get(trace.task)
    if same_task and _writes(same_task) == _writes(key):
        key.task.user = same_task.task.user
        return (
            f"The user is that of the suite's task {trace.task!r}, whose instructions may differ from the original's."
        )
    missing = f"no task {trace.task!r} with a user and the same reference writes"
    turn = trace.steps[at - 1].turn
    later = [each for each in trace.events if isinstance(each, Message) and each.role == "user" and each.turn > turn]
    # Cut off before the user's later words, an attempt would fail through no fault of the agent.
    if needed := [each.turn for each in later if each.calls or until_stop(each.text)]:
        step = next((step.index for step in trace.steps if step.turn >= needed[-1]), None)
        advice = f": fork at step {step} or later" if step else ""
        raise InputError(
            f"the user speaks again after step {at}, and {suite.name} has {missing} to simulate that{advice}"
        )
    return f"The suite has {missing}, so each attempt ends with the turn of step {at}."


def _writes(key: AnswerKey) -> list[str]:
    named = {name for name, info in key.grading.tools.items() if info.kind == "write"}
    writes = [each.call for each in key.grading.reference or () if each.changes or each.call.tool in named]
    return sorted(digest([each.tool, normalise_numbers(each.spec()["arguments"])]) for each in writes)


def _with_stored_agent(config: RunConfig, run: Run, settings: Mapping[str, Any], *, needs_user: bool) -> RunConfig:
    """Fill in the run's own agent and simulated user, wherever none is given."""
    model, agent, user, price = as_model(config.model), config.agent, as_model(config.user_model), config.price
    info = (owner := Ownership(run)).info
    own, own_user = info.config.get("agent", {}), info.config.get("user", {})
    is_own = model is None and agent is None
    check_settings(settings, has_model=model is not None or (is_own and "model" in own))
    if model is not None:
        model = dataclasses.replace(with_stored_pacing(model, info.players.get("agent", {})), **settings)
    elif is_own and "function" in own:
        agent = stored_agent(owner)
        price = price or (Price(**own["price"]) if "price" in own else None)
    elif is_own and "base_url" in own:
        model = stored_model(owner, "agent", settings, "its model")
        if user and user.base_url is None and same_provider(model.name, user.name):
            server: dict[str, Any] = {"base_url": model.base_url, "headers": model.headers}
            user = dataclasses.replace(user, **server, api_key_env=user.api_key_env or model.api_key_env)
    elif is_own and "app" in own:  # the suite names it
        price = price or (Price(**own["price"]) if "price" in own else None)
    elif is_own and own.keys() & {"command", "url", "by_hand"}:
        # A run file may come from anyone, so a command in it is never run unasked.
        flag = "--agent-url" if "url" in own else "--agent-command"
        proxy = " and --proxy-model" if "proxy" in own else ""
        raise InputError(f"the run's agent ({info.agent}) is not started from a run file: give {flag}{proxy}")
    elif is_own:
        raise InputError(f"{run.path} was imported, so it has no agent to continue with: give --model or --agent")
    if user is not None:
        user = with_stored_pacing(user, info.players.get("user", {}))
    if needs_user and user is None and "base_url" in own_user:
        shares = model is None or (is_own and own["base_url"] == own_user["base_url"])
        whose = "the simulated user's model" + ("" if shares else ", named with --user-model,")
        user = stored_model(owner, "user", server_settings(settings if shares else {}), whose)
    return dataclasses.replace(config, model=model, agent=agent, user_model=user, price=price)


def _with_stored_judge(
    config: RunConfig, owner: Ownership, settings: Mapping[str, Any], *, has_rubric: bool
) -> RunConfig:
    """Fill in the run's own judge, if one is needed. The agent's `settings` apply to it if they share a server."""
    judge, stored = config.judge, owner.info.config.get("judge", {})
    if judge is None and "base_url" in stored and (has_rubric or stored.get("steps")):
        shares = stored["base_url"] == owner.info.config.get("agent", {}).get("base_url")
        judge = stored_model(
            owner, "judge", server_settings(settings if shares else {}), "the judge, named with --judge,"
        )
    return dataclasses.replace(
        config, judge=judge, judge_steps=config.judge_steps or bool(judge and stored.get("steps"))
    )


def _fork_note(origin: Mapping[str, Any]) -> str:
    return (
        f"This is a fork, not a whole run: every attempt goes on from before step {origin['at']} of task "
        f"{origin['task']!r}, trial {origin['trial']}, in {origin['run']}. Steps count from the start; spend and "
        "seconds from the fork."
    )


def _notes_on_changes(info: RunInfo, trace: Trace, at: int, context: RunContext, key: AnswerKey) -> Iterator[str]:
    now = configuration(context, [key])
    if "guidelines" in (old_user := info.config.get("user", {})) and "user" in now:
        now["user"]["guidelines"] = old_user["guidelines"]  # a digest over all the run's tasks, not this one
    compared = [name for name in ("agent", "tools", "user") if name in now and "tools" in info.config]
    changed = [each for name in compared for each in config_differences(info.config.get(name, {}), now[name], name)]
    if context.agent.label != info.agent:
        changed = [f"the agent was {info.agent}", *(each for each in changed if not each.startswith(_OF_THE_AGENT))]
    if changed:
        yield f"Unlike the original: {join_differences(changed)}."
    policy = context.suite.policy or ""
    is_new_policy = (policy_of(trace.events) or "") != (
        context.texts.replace(POLICY, policy) if context.texts else policy
    )
    if is_new_policy and info.imported and policy_of(trace.events) is None:
        yield "The imported trace holds no policy; the suite's is used."
    elif is_new_policy:
        yield "The policy differs from the recorded one; the present one is used."
    if (changed or is_new_policy) and any(step.wire for step in trace.steps[: at - 1] if step.reasoning is not None):
        yield "The earlier steps' reasoning goes back unaltered; a provider may drop or refuse it after such a change."
