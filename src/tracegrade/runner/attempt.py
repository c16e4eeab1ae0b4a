"""One attempt: a fresh session, and turns until the user is done or a budget is."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..agents.base import Agent, AgentSession
from ..agents.recorder import AttemptOver, Limits, Recorder, limits_for
from ..environments.base import BaseEnvironment, Session
from ..environments.state import State
from ..errors import InfrastructureError, InputError, RunPaused, describe
from ..grading.judge.asking import Judge
from ..models.base import Client
from ..suite.suite import Suite, environments_of, suite_for
from ..suite.task import SimulatedUser, Task
from ..trace import ERRORED_ENDINGS, NO_USAGE, Message, Step, Trace, Usage
from ..users.base import User, Utterance
from ..users.scripted import FunctionUser, ScriptedUser
from ..users.simulated import ModelUser
from ..users.tools import agent_tools
from .faults import FaultPlan
from .prefix import Prefix


@dataclass(frozen=True)
class RunContext:
    """Who plays in every attempt of a run, and within what limits."""

    suite: Suite
    agent: Agent
    user_client: Client | None
    limits: Limits
    prefix: Prefix | None = None  # in a fork, what every attempt goes on from
    faults: FaultPlan | None = None
    judge: Judge | None = None

    @property
    def secrets(self) -> list[str]:
        user_secrets = self.user_client.secrets if self.user_client else ()
        judge_secrets = self.judge.client.secrets if self.judge else ()
        return [*self.agent.secrets, *user_secrets, *judge_secrets, *self.suite.environment.secrets]

    @property
    def notes(self) -> list[str]:
        user_notes = self.user_client.notes if self.user_client else ()
        judge_notes = self.judge.notes if self.judge else ()
        environments = environments_of(self.suite, self.suite.tasks)
        own = [*self.agent.notes, *dict.fromkeys(note for each in environments for note in each.notes)]
        return [*own, *(f"Simulated user: {note}" for note in user_notes), *judge_notes]

    async def close(self) -> None:
        await self.agent.close()
        if self.user_client:
            await self.user_client.close()
        if self.judge:
            await self.judge.client.close()


def new_trace(suite: Suite, task: Task, trial: int) -> Trace:
    trace = Trace(task.id, trial, usage=NO_USAGE, started_at=round(time.time(), 3))
    if suite.policy:
        trace.events.append(Message("system", suite.policy))
    if suite.greeting:
        trace.events.append(Step(1, 0, suite.greeting, usage=NO_USAGE))
    return trace


async def run_attempt(
    context: RunContext, task: Task, start: State, trace: Trace, on_spend: Callable[[Trace, Usage], None]
) -> None:
    """Go on with the trace to its end. Raises only for what must stop the whole run."""
    environment = suite_for(context.suite, task).environment
    try:
        session = await _open(context, environment, task, start, trace)
    except Exception as error:
        trace.ending, trace.error, trace.seconds = "setup_error", f"set-up failed: {describe(error)}", 0
        return
    limits = limits_for(context.limits, task.options.limits)
    recorder = Recorder(trace, session, agent_tools(environment.tools), limits, on_spend, task.options)
    try:
        agent_session = context.agent.join(recorder)
        try:
            with contextlib.suppress(AttemptOver):
                await _converse_within_limits(
                    task, _user(context, task, recorder), agent_session, recorder, context.prefix
                )
        finally:
            recorder.over = True
            await agent_session.close()
    finally:
        recorder.close()
        try:
            await session.close()
        except Exception as error:
            if trace.ending not in ERRORED_ENDINGS:
                trace.ending, trace.error = "setup_error", f"clean-up failed: {describe(error)}"


async def _open(context: RunContext, environment: BaseEnvironment, task: Task, start: State, trace: Trace) -> Session:
    session = await environment.open(start)
    session.task = task
    if context.prefix and not session.plays_model:
        try:
            await context.prefix.restore(session, trace)
        except BaseException:
            await session.close()
            raise
    return session


async def _converse_within_limits(
    task: Task, user: User, agent_session: AgentSession, recorder: Recorder, prefix: Prefix | None
) -> None:
    try:
        async with recorder.deadline:
            await _converse(task, user, agent_session, recorder, prefix)
    except TimeoutError:
        recorder.end_out_of_time()
    except InfrastructureError as error:
        recorder.end("infrastructure_error", str(error))


async def _converse(
    task: Task, user: User, agent_session: AgentSession, recorder: Recorder, prefix: Prefix | None
) -> None:
    if prefix:
        said = await _finish_turn(user, agent_session, recorder, prefix.is_last_turn, prefix)
    elif (said := Utterance(task.prompt) if task.prompt else await _listen(user, recorder)) is None:
        recorder.end("user_error", "the user hung up before saying anything")
    while said is not None:
        recorder.hear(said.text, said.is_last)
        said = await _finish_turn(user, agent_session, recorder, said.is_last)


async def _finish_turn(
    user: User, agent_session: AgentSession, recorder: Recorder, is_last: bool, prefix: Prefix | None = None
) -> Utterance | None:
    """Gives what the user says next."""
    if prefix:
        await prefix.make_calls(recorder)
    await agent_session.take_turn()
    recorder.check_spend()
    return None if is_last else await _listen(user, recorder)


async def _listen(user: User, recorder: Recorder) -> Utterance | None:
    with recorder.clock_stopped():
        try:
            return await user.speak(recorder.trace)
        except InputError as error:
            raise InputError(f"the simulated user: {error}") from None
        except RunPaused:
            raise
        except (Exception, SystemExit) as error:
            recorder.end("user_error", f"the simulated user failed: {describe(error)}")


def _user(context: RunContext, task: Task, recorder: Recorder) -> User:
    if context.prefix and context.prefix.is_last_turn:
        return ScriptedUser(task.replies)
    if task.options.user:
        own: User = task.options.user(recorder, context.user_client)
        return own
    if task.user is None:
        return ScriptedUser(task.replies)
    if not isinstance(task.user, SimulatedUser):
        return FunctionUser(task.user, context.limits.tool_timeout)
    assert context.user_client is not None  # checked before the run starts
    return ModelUser(task.user, context.user_client, recorder.spend_on_user)
