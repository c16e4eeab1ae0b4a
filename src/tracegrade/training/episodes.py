"""Episodes: attempts in which the caller acts for the agent, and is told the rewards."""

import asyncio
import dataclasses
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from .._util.background import BackgroundLoop
from .._util.secrets import remember, scrub
from ..agents.base import Agent, AgentSession
from ..agents.conversation import chat_messages
from ..agents.limits import Limits, limits_for
from ..agents.recorder import Recorder
from ..agents.toolbox import as_call
from ..app.scripted import AppSession
from ..diagnosis.audit.probes import audit_suite
from ..errors import InputError
from ..grading.answer_key import AnswerKey, answer_keys
from ..models.base import Model
from ..runner.config import RunConfig
from ..runner.context import RunContext
from ..runner.executor import LocalExecutor
from ..runner.resolve import resolve
from ..runner.state import Reviews
from ..runner.suites import StrPath
from ..suite.suite import Suite, environments_of
from ..trace import PASSING, Attempt, Ending, Message, Step, Usage

ChatMessage = dict[str, Any]

# Not every trainer says when it gives up on an episode, and an open one may hold a process or a database.
MAX_IDLE_SECONDS = 3600

_LOOP = BackgroundLoop("episodes")
_OUTCOMES = {"passed": 1.0, "failed": 0.0}


@dataclass(frozen=True)
class Rewards:
    """What an episode earned.

    Attributes:
        outcome: 1 if it passed and 0 if it failed. None if it errored or nothing decided it: leave it out of training.
        steps: for each of the caller's steps, 1 if it was right, 0 if it was wrong, and None if it has no verdict.
        attempt: the trace and its grade, with the reasons.
    """

    outcome: float | None
    steps: list[float | None]
    attempt: Attempt


class TrainingEnvironment:
    """Serves a suite's tasks as episodes. It audits them first, and refuses those whose reward can be had wrongly.

    Any number of episodes may be open at once, from any thread. Where they would share one backend, each waits for the
    one before it to end. Use it in a `with` block, or call `close`.

    Args:
        suite: a `Suite`, or what `load_suite` takes.
        user_model: the model of simulated users.
        judge: the model that grades each task's `rubric`.
        tasks: ids or shell-style patterns of the tasks to serve.
        tags: serve only tasks that have one of these.
        limits: each episode's budgets. Time spent waiting for the caller does not count.
        data: the folder of a published suite's data.

    Attributes:
        tasks: the ids of the tasks that are served.
        refused: for each of the others, why.
        unaudited: served tasks on which no mutant could be tried, as when there is no reference, and why.
    """

    def __init__(
        self,
        suite: Suite | StrPath,
        *,
        user_model: Model | str | None = None,
        judge: Model | str | None = None,
        tasks: Sequence[str] = (),
        tags: Sequence[str] = (),
        limits: Limits | None = None,
        data: StrPath | None = None,
    ) -> None:
        config = RunConfig(
            suite, agent=_Caller(), user_model=user_model, judge=judge, tasks=tasks, tags=tags, limits=limits, data=data
        )
        self._context = resolve(config)
        self._running: set[asyncio.Task[Attempt]] = set()
        self._trials: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self._is_shared = not all(each.isolated for each in environments_of(self._context.suite, self._context.tasks))
        self._backend, self._is_closed = asyncio.Lock(), False
        self._latest = threading.local()  # each thread's episode from `start`
        self.refused: dict[str, str] = {}
        self.unaudited: dict[str, str] = {}
        remember(self._context.secrets)
        try:
            self._keys = _LOOP.submit(self._audit()).result()
        except BaseException:
            self.close()
            raise
        self.tasks = list(self._keys)

    async def _audit(self) -> dict[str, AnswerKey]:
        context = self._context
        timeout = limits_for(context.limits).tool_timeout
        audit = await audit_suite(context.suite, context.tasks, timeout)
        for task in context.tasks:
            if task.needs:
                self.refused[task.id] = "It is not scored here, so nothing would earn the reward."
            elif task.rubric and not context.judge:
                self.refused[task.id] = "It has a rubric, and there is no judge."
        for finding in audit["findings"]:
            is_left_to_judge = finding.get("judge_could_fail") and context.judge
            if finding["kind"] in ("idle_passes", "mutant_passes", "reference_fails") and not is_left_to_judge:
                self.refused.setdefault(finding["task"], scrub(finding["message"]))
        served = [task for task in context.tasks if task.id not in self.refused]
        if not served:
            task_id, why = next(iter(self.refused.items()))
            raise InputError(f"no task of {context.suite.name} can be served. Task {task_id!r}: {why}")
        for each in audit["skipped"]:
            self.unaudited |= {id: each["reason"] for id in each["tasks"] if id not in self.refused}
        return await answer_keys(context.suite, served, timeout)

    def start(self, task: str) -> "Episode":
        """Start an episode of a task, from a fresh state. It is ready for the first step."""
        if self._is_shared and (earlier := getattr(self._latest, "episode", None)) and not earlier.done:
            # This thread would wait for itself.
            raise InputError(f"this suite's episodes share one backend: finish that of task {earlier.task!r} first")
        episode = self._latest.episode = _LOOP.submit(self._start(task)).result()
        return episode

    async def astart(self, task: str) -> "Episode":
        """`start`, without blocking the caller's event loop."""
        return await _LOOP.run(self._start(task))

    async def _start(self, task: str) -> "Episode":
        if task not in self._keys:
            why = self.refused.get(task, "No such task was selected from the suite.")
            raise InputError(f"task {task!r} is not served. {why}")
        if self._is_shared:
            await self._backend.acquire()
        if self._is_closed:
            self._release_backend()
            raise InputError("this training environment is closed")
        episode = Episode(self._context, self._keys[task], next(self._trials[task]))
        self._running.add(episode._attempt)
        episode._attempt.add_done_callback(self._running.discard)
        episode._attempt.add_done_callback(lambda attempt: self._release_backend())
        try:
            await episode._wait_for_turn()
        except asyncio.CancelledError:  # nobody could finish it
            episode._attempt.cancel()
            raise
        return episode

    def _release_backend(self) -> None:
        if self._is_shared:
            self._backend.release()

    def close(self) -> None:
        """End the open episodes, and close the models' connections."""
        _LOOP.submit(self._close()).result()

    async def _close(self) -> None:
        self._is_closed = True
        for attempt in self._running:
            attempt.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        await self._context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Episode:
    """One attempt at a task, made by `TrainingEnvironment.start`. It is run and graded exactly as in a run.

    Attributes:
        task: the task's id.
    """

    def __init__(self, context: RunContext, key: AnswerKey, trial: int) -> None:
        self.task, self._caller, self._lock = key.task.id, _Caller(), asyncio.Lock()
        executor = LocalExecutor(dataclasses.replace(context, agent=self._caller), {self.task: key}, None)

        async def attempt() -> Attempt:
            trace = await executor.run((self.task, trial), lambda trace, usage: None)
            return Attempt(trace, await executor.grade((self.task, trial), trace, Reviews(), lambda judgement: None))

        self._attempt = asyncio.create_task(attempt())

    @property
    def done(self) -> bool:
        """Whether the user has left, a budget is spent, or the episode has errored."""
        return self._attempt.done()

    @property
    def messages(self) -> list[ChatMessage]:
        """The conversation so far, as Chat Completions messages."""
        recorder = self._caller.recorder
        return chat_messages(recorder.visible_events()) if recorder else []

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The tools on offer now, as Chat Completions takes them."""
        recorder = self._caller.recorder
        return [tool.schema for tool in recorder.visible_tools.values()] if recorder else []

    def call(self, tool: str, arguments: Mapping[str, Any] | str | None = None) -> str:
        """Take a step of one call, and return the tool's reply. A wrong call gets an error reply, as in a run."""
        step = Step(0, 0, calls=[as_call(tool, arguments)])
        _LOOP.submit(self._step(step)).result()
        return step.calls[0].result or ""

    def step(self, message: Mapping[str, Any] | str) -> list[ChatMessage]:
        """Take a step, and return the messages that follow it: the tools' replies, or the user's.

        `message` is an assistant message of Chat Completions, or just its text. One without calls ends the turn.
        """
        return _LOOP.submit(self._step(_as_step(message))).result()

    async def astep(self, message: Mapping[str, Any] | str) -> list[ChatMessage]:
        """`step`, without blocking the caller's event loop."""
        return await _LOOP.run(self._step(_as_step(message)))

    def finish(self, *, truncated: bool = False) -> Rewards:
        """Return the rewards.

        In an episode that is not done, this ends the turn. The episode fails if that leaves a message of the user's
        unanswered, or if it was `truncated`.
        """
        return _LOOP.submit(self._finish(truncated)).result()

    async def afinish(self, *, truncated: bool = False) -> Rewards:
        """`finish`, without blocking the caller's event loop."""
        return await _LOOP.run(self._finish(truncated))

    async def _step(self, step: Step) -> list[ChatMessage]:
        async with self._lock:
            await self._wait_for_turn()  # a step whose caller was cancelled may still be running
            if (recorder := self._caller.recorder) is None or self.done:
                raise InputError(f"this episode of task {self.task!r} is done: get its rewards with finish()")
            start = len(recorder.trace.events)
            self._caller.act(step)
            await self._wait_for_turn()
            return chat_messages(recorder.trace.events[start:])[1:]

    async def _wait_for_turn(self) -> None:
        either: list[asyncio.Future[Any]] = [self._caller.is_waiting, self._attempt]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self.done:
            self._attempt.result()  # raises what would stop a run, such as a wrong key

    async def _finish(self, truncated: bool) -> Rewards:
        async with self._lock:
            self._caller.act("truncated" if truncated else "finished")
            attempt = await asyncio.shield(self._attempt)
        grades = dict(enumerate(attempt.grade.steps, 1))
        verdicts = [grades[step.index].verdict if grades else None for step in attempt.trace.steps if step.turn]
        steps = [None if verdict in (None, "ungraded") else float(verdict in PASSING) for verdict in verdicts]
        return Rewards(_OUTCOMES.get(attempt.status), steps, attempt)


def _as_step(message: Mapping[str, Any] | str) -> Step:
    if isinstance(message, str):
        return Step(0, 0, message)
    try:
        requests = [(each["function"], each.get("id")) for each in message.get("tool_calls") or ()]
        calls = [as_call(function["name"], function.get("arguments"), id) for function, id in requests]
        content = message.get("content") or ""
        return Step(0, 0, content if isinstance(content, str) else "".join(part["text"] for part in content), calls)
    except (AttributeError, KeyError, TypeError):
        raise InputError("a step is text, or an assistant message of Chat Completions as a dict") from None


class _Caller(Agent, AgentSession):
    """The agent of one episode, which waits for the caller's steps."""

    label, config = "episode", {"by_hand": True}

    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self.is_waiting: asyncio.Future[None] = _LOOP.loop.create_future()
        self._actions: asyncio.Queue[Step | Ending] = asyncio.Queue()
        self._prompt, self._has_left = "", False

    def new_session(self, recorder: Recorder) -> AgentSession:
        self.recorder = recorder
        return self

    def act(self, action: Step | Ending) -> None:
        self.is_waiting = _LOOP.loop.create_future()
        self._actions.put_nowait(action)

    async def take_turn(self) -> None:
        recorder = self.recorder
        assert recorder
        steps_before = recorder.step_count
        while not self._has_left:
            recorder.check_budgets()
            if isinstance(recorder.session, AppSession):
                await self._follow_app(recorder, recorder.session)
            if (step := await self._next_step(recorder)) is None:
                self._has_left = True
                break
            recorder.begin(step)
            recorder.spend(Usage())  # unknown, where no spend would read as free
            for call in step.calls:
                call.turn = recorder.turn if recorder.session.scripts_model else 0
                await recorder.run(call)
            if not step.calls:
                return
        if recorder.step_count == steps_before:
            recorder.end("truncated", "the episode was finished with a message of the user's unanswered")

    async def _follow_app(self, recorder: Recorder, session: AppSession) -> None:
        """The caller is the model of each of an app's agents, so it is shown the prompt of the one that is asking."""
        if is_first := not recorder.step_count:
            await session.learn_first_tools()
        recorder.visible_tools.update(session.app.tools)
        if (prompt := session.waiting_prompt) and prompt != self._prompt:
            events, self._prompt = recorder.trace.events, prompt
            events.insert(0 if is_first else len(events), Message("system", prompt, 0 if is_first else recorder.turn))

    async def _next_step(self, recorder: Recorder) -> Step | None:
        """None if the caller has finished."""
        self.is_waiting.set_result(None)
        try:
            with recorder.clock_stopped():
                action = await asyncio.wait_for(self._actions.get(), MAX_IDLE_SECONDS)
        except TimeoutError:
            recorder.end("infrastructure_error", f"no step came for {MAX_IDLE_SECONDS:g} seconds")
        if isinstance(action, Step):
            return action
        if action == "truncated":
            recorder.end(action, "the episode was cut off before the agent had finished")
        return None
