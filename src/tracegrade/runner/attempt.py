"""One attempt: a fresh environment session, and turns until the user is done or a limit is reached."""

import contextlib
import time
from collections.abc import Callable
from typing import cast

from ..agents.base import AgentSession
from ..agents.limits import limits_for
from ..agents.model_calls import LoggedClient
from ..agents.recorder import AttemptOver, Recorder
from ..environments.base import BaseEnvironment, Session
from ..environments.state import State
from ..errors import InfrastructureError, InputError, RunPaused, describe
from ..grading.answer_key import AnswerKey
from ..models.base import Client
from ..suite.suite import Suite, suite_for
from ..suite.task import SimulatedUser, Task
from ..trace import ERRORED_ENDINGS, NO_USAGE, Message, Step, Trace, Usage
from ..users import FunctionUser, ModelUser, ScriptedUser, User, Utterance
from .context import Prefix, RunContext
from .texts import described, give_policy


def new_trace(suite: Suite, task: Task, trial: int) -> Trace:
    """A trace that holds only the suite's policy and greeting."""
    trace = Trace(task.id, trial, usage=NO_USAGE, started_at=round(time.time(), 3))
    if suite.policy:
        trace.events.append(Message("system", suite.policy))
    if suite.greeting:
        trace.events.append(Step(1, 0, suite.greeting, usage=NO_USAGE))
    return trace


async def run_attempt(
    context: RunContext, key: AnswerKey, trace: Trace, on_spend: Callable[[Trace, Usage], None]
) -> None:
    """Run the conversation to its end, recording it in `trace`. Raises only for what must stop the whole run."""
    task, start = key.task, key.start
    environment = suite_for(context.suite, task).environment
    earlier = None
    if context.reused:
        trace.saved, earlier = NO_USAGE, context.reused.attempt(trace, key)
    try:
        session = await _open_session(context, environment, task, start, trace)
    except Exception as error:
        trace.ending, trace.error, trace.seconds = "setup_error", f"set-up failed: {describe(error)}", 0
        return
    limits = limits_for(context.limits, task.options.limits)
    tools = described(None if context.agent.has_proxy else context.texts, environment.tools, trace)
    if context.texts:
        give_policy(context.texts, context.suite, context.agent, trace)
    recorder = Recorder(trace, session, tools, limits, on_spend, task.options, context.texts)
    recorder.model_calls.earlier = earlier
    try:
        agent = context.agent.new_session(recorder)
        try:
            with contextlib.suppress(AttemptOver):
                await _converse_within_limits(
                    task, _make_user(context, task, recorder), agent, recorder, context.prefix
                )
        finally:
            recorder.over = True
            await agent.close()
    finally:
        recorder.close()
        try:
            await session.close()
        except Exception as error:
            if trace.ending not in ERRORED_ENDINGS:
                trace.ending, trace.error = "setup_error", f"clean-up failed: {describe(error)}"


async def _open_session(
    context: RunContext, environment: BaseEnvironment, task: Task, start: State, trace: Trace
) -> Session:
    session = await environment.open(start)
    session.task = task
    if context.prefix and not session.scripts_model:
        try:
            await context.prefix.restore(session, trace)
        except BaseException:
            await session.close()
            raise
    return session


async def _converse_within_limits(
    task: Task, user: User, agent: AgentSession, recorder: Recorder, prefix: Prefix | None
) -> None:
    try:
        async with recorder.deadline:
            await _converse(task, user, agent, recorder, prefix)
    except TimeoutError:
        recorder.end_out_of_time()
    except InfrastructureError as error:
        recorder.end("infrastructure_error", str(error))


async def _converse(task: Task, user: User, agent: AgentSession, recorder: Recorder, prefix: Prefix | None) -> None:
    if prefix:
        said = await _finish_turn(user, agent, recorder, prefix.is_last_turn, prefix)
    elif (said := Utterance(task.prompt) if task.prompt else await _next_user_message(user, recorder)) is None:
        recorder.end("user_error", "the user hung up before saying anything")
    while said is not None:
        recorder.add_user_message(said.text, said.is_last)
        said = await _finish_turn(user, agent, recorder, said.is_last)


async def _finish_turn(
    user: User, agent: AgentSession, recorder: Recorder, is_last: bool, prefix: Prefix | None = None
) -> Utterance | None:
    """Let the agent finish its turn, and return what the user says next."""
    if prefix:
        await prefix.make_calls(recorder)
    await agent.take_turn()
    recorder.check_spend()
    return None if is_last else await _next_user_message(user, recorder)


async def _next_user_message(user: User, recorder: Recorder) -> Utterance | None:
    with recorder.clock_stopped():
        try:
            return await user.speak(recorder.trace)
        except InputError as error:
            raise InputError(f"the simulated user: {error}") from None
        except RunPaused:
            raise
        except (Exception, SystemExit) as error:
            recorder.end("user_error", f"the simulated user failed: {describe(error)}")


def _make_user(context: RunContext, task: Task, recorder: Recorder) -> User:
    if context.prefix and context.prefix.is_last_turn:
        return ScriptedUser(task.replies)
    client = cast(Client | None, context.user_client and LoggedClient(context.user_client, recorder.model_calls))
    if task.options.user:
        own: User = task.options.user(recorder, client)
        return own
    if task.user is None:
        return ScriptedUser(task.replies)
    if not isinstance(task.user, SimulatedUser):
        return FunctionUser(task.user, limits_for(context.limits).tool_timeout)
    assert client is not None  # checked before the run starts
    return ModelUser(task.user, client, recorder.spend_on_user)
