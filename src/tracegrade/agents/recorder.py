"""The recorder, through which every kind of agent acts during an attempt."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NoReturn

from .._util.activity import Activity
from .._util.threads import is_callers_loop_awaited
from ..environments.base import Reply, Session
from ..environments.execution import execute, refuse
from ..environments.tools import Tool
from ..errors import InfrastructureError, describe
from ..models.endings import Problem, ending_for
from ..suite.faults import as_fault
from ..suite.options import DEFAULT_OPTIONS, TaskOptions
from ..trace import NO_USAGE, Call, CallError, Ending, Event, Message, ReusedUsage, Step, Trace, Usage
from .injection import Injector
from .limits import AttemptLimits
from .model_calls import ModelCalls
from .texts import Texts

_UNANSWERED = "The attempt ended before this call was answered."
_BUDGET_CHECKS = 20  # how often within its time budget an attempt is checked for a silent server


def after_one_reply(trace: Trace) -> tuple[Ending, None] | None:
    """A `TaskOptions.stop` for tasks that score the model's first reply, whose calls have no results to act on."""
    return ("finished", None) if trace.calls else None


class AttemptOver(BaseException):
    """Unwinds an agent whose attempt has ended. Not an Exception, so that its retry loops cannot swallow it."""


class _Silence:
    """How long an attempt has done nothing but wait for a server."""

    def __init__(self) -> None:
        self.seconds = self._since = self._longest_before = 0.0
        self._seen: object = None

    def observe(self, waits: Collection[object], progress: int, now: float) -> None:
        if not waits or (waits, progress) != self._seen:
            self._longest_before = max(self._longest_before, self.seconds)
            self._seen, self._since = (waits, progress), now
        self.seconds = now - self._since

    def is_outage(self, budget: float) -> bool:
        """Whether the wait is far longer than this attempt's usual ones.

        A looping agent is also waiting when time runs out.
        """
        usual = self._longest_before + budget / _BUDGET_CHECKS
        return self.seconds > min(budget / 2, max(budget / 4, 2 * usual))


class Recorder:
    """Records one attempt's steps in its trace, runs its calls in the session, and ends it when a budget runs out."""

    def __init__(
        self,
        trace: Trace,
        session: Session,
        tools: Mapping[str, Tool],
        limits: AttemptLimits,
        on_spend: Callable[[Trace, Usage], None],
        options: TaskOptions = DEFAULT_OPTIONS,
        texts: Texts | None = None,
    ) -> None:
        self.options, self.texts = options, texts
        self.trace, self.session, self.tools, self.limits = trace, session, tools, limits
        self.turn = max((event.turn for event in trace.events), default=0)
        self.step_count = len(trace.steps)
        self.visible_tools: dict[str, Tool] = {}  # grows in place, and only between turns
        self._update_visible_tools()
        self.over = False
        self._injector = Injector(list(map(as_fault, trace.faults)), list(trace.calls)) if trace.faults else None
        self.activity = Activity()
        self.deadline = asyncio.timeout(None)  # `_check_time` makes it expire
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._in_outage = False  # the step being asked for has failed at least once
        self._on_spend = on_spend
        self._started = self._idle_since = self._stopped_at = time.perf_counter()
        self._stops = 0
        self.progress = 0  # steps and model replies so far
        self.model_calls = ModelCalls(trace, lambda: self.seconds, self._add_model_time)
        self._silence = _Silence()
        self._timer: asyncio.TimerHandle | None = None
        if limits.max_seconds is not None:
            self._timer = self.ended.get_loop().call_later(
                limits.max_seconds / _BUDGET_CHECKS, self._check_time, limits.max_seconds
            )

    @property
    def seconds(self) -> float:
        """The attempt's time so far, without retry waits and the time that the clock was stopped."""
        return (self._stopped_at if self._stops else time.perf_counter()) - self._started

    @property
    def is_fresh_turn(self) -> bool:
        return self.turn in self.options.fresh_turns

    def visible_events(self) -> list[Event]:
        """The events that the agent is shown: all, or the opening and those since the latest fresh turn."""
        if since := max((turn for turn in self.options.fresh_turns if turn <= self.turn), default=0):
            return [event for event in self.trace.events if not 0 < event.turn < since]
        return self.trace.events

    def open_with(self, events: Iterable[Event]) -> None:
        """Add the events that a task puts before its prompt, as turn 0. A fork already has them."""
        if not self.trace.events:
            self.trace.events += events
            self.step_count = len(self.trace.steps)

    def _update_visible_tools(self) -> None:
        turn, withheld = max(self.turn, 1), self.options.withheld
        self.visible_tools.update((name, tool) for name, tool in self.tools.items() if withheld.get(name, 0) <= turn)

    def add_user_message(self, text: str, is_last: bool = False) -> None:
        """Start the next turn with a message from the user."""
        self.turn += 1
        if self.options.withheld:
            self._update_visible_tools()
        self.trace.events.append(Message("user", text, self.turn, is_last=is_last))

    def check_budgets(self, *, may_be_same_reply: bool = False) -> None:
        """Call before each step. Raises AttemptOver if a budget is spent or the task's stop condition holds.

        `may_be_same_reply` is for an agent whose model is not seen, which may make one reply's calls one at a time.
        """
        self.check_spend()
        stop = None if may_be_same_reply and self.options.stop is after_one_reply else self.options.stop
        if stop and (ending := stop(self.trace)):
            self.end(*ending)
        if self.limits.max_steps is not None and self.step_count >= self.limits.max_steps:
            self.end("max_steps", f"the agent had not finished after its budget of {self.limits.max_steps} steps")

    def check_spend(self) -> None:
        if self.over:
            raise AttemptOver
        if self.limits.max_seconds is not None and self.seconds - self.activity.blocked > self.limits.max_seconds:
            self.end_out_of_time()
        cost, budget = self.trace.usage.cost, self.limits.max_cost
        if budget is not None and cost is not None and round(cost, 12) > budget:
            self.end("max_cost", f"the agent spent ${cost:.6g}, over its budget of ${budget:g}")

    def begin(self, step: Step) -> None:
        """Number a step and add it to the trace."""
        self._in_outage = False
        self.progress += 1
        self.step_count += 1
        step.index, step.turn = self.step_count, self.turn
        now = time.perf_counter()
        step.seconds, self._idle_since = round(max(0, now - self._idle_since), 6), now
        self.trace.events.append(step)

    async def run(self, call: Call) -> Reply:
        """Run a call, with any planned fault, and fill in its result and changes."""
        if call.result is not None:  # refused already, as a call cut off at the token cap is
            return Reply(call.result, [])
        try:
            if self._injector and (fault := self._injector.instead_of(call, self.tools)):
                return fault
            reply = await execute(self.session, self.tools, call, self.limits.tool_timeout)
            return (self._injector and self._injector.after(call)) or reply
        except InfrastructureError as error:
            self.end("infrastructure_error", f"tool {call.tool}: {describe(error)}")
        except asyncio.CancelledError:
            await self._keep_changes_of(call)
            raise
        finally:
            self._idle_since = time.perf_counter()

    async def _keep_changes_of(self, call: Call) -> None:
        """Record the changes of a call that a budget cut off, if the task is scored despite that ending."""
        ending = self.trace.ending if self.ended.done() else "max_seconds" if self.deadline.expired() else None
        if ending not in self.options.forgiven or self.session.silence_is_outage:
            return
        refuse(call, "timeout", _UNANSWERED)
        try:
            call.changes = await self.session.changes_despite_error()
        except InfrastructureError as error:
            with contextlib.suppress(AttemptOver):
                self.end("infrastructure_error", None)
            # Even in place of an earlier ending, which would be scored on a state that is not known.
            self.trace.ending, self.trace.error = "infrastructure_error", f"tool {call.tool}: {describe(error)}"

    def spend(self, usage: Usage) -> None:
        self._in_outage = False
        self.progress += 1
        self.trace.usage += usage
        if isinstance(usage, ReusedUsage):
            self.trace.saved, usage = (self.trace.saved or NO_USAGE) + usage, NO_USAGE
        self._on_spend(self.trace, usage)

    def spend_on_user(self, usage: Usage) -> None:
        self.trace.user_usage += usage
        if isinstance(usage, ReusedUsage):
            self.trace.user_saved, usage = self.trace.user_saved + usage, NO_USAGE
        self._on_spend(self.trace, usage)

    def record_retry(self, seconds: float) -> None:
        """Count a retried model request, and leave the time that it took out of the attempt's."""
        self.trace.retries += 1
        self._in_outage = True
        if not self._stops:  # or the clock is stopped already
            self._exclude_time(seconds)

    @contextlib.contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """Leave the time inside the block out of the attempt's. Blocks may overlap."""
        if not self._stops:
            self._stopped_at = time.perf_counter()
        self._stops += 1
        try:
            yield
        finally:
            self._stops -= 1
            if not self._stops:
                self._exclude_time(time.perf_counter() - self._stopped_at)

    def _exclude_time(self, seconds: float) -> None:
        self._started += seconds
        self._idle_since += seconds

    def _add_model_time(self, seconds: float) -> None:
        """A reused reply takes the time that the model took for it, so it may come too late."""
        if seconds:
            self._exclude_time(-seconds)
            if self.limits.max_seconds is not None and self.seconds - self.activity.blocked > self.limits.max_seconds:
                self.end_out_of_time()

    def _check_time(self, budget: float) -> None:
        if self.over:
            return
        used = self.seconds - self.activity.blocked
        self._silence.observe(self.activity.network_waits(), self.progress, used)
        if used >= budget and not self._stops:
            self.deadline.reschedule(0)
        else:
            pause = budget / _BUDGET_CHECKS if self._stops else min(budget / _BUDGET_CHECKS, budget - used)
            self._timer = self.ended.get_loop().call_later(pause, self._check_time, budget)

    def end(self, ending: Ending, error: str | None) -> NoReturn:
        """End the attempt, and raise AttemptOver. Only the first ending is recorded."""
        if not self.over:
            self.over, self.trace.ending, self.trace.error = True, ending, error
            self.ended.set_result(None)
        raise AttemptOver

    def end_with(self, problem: Problem, detail: str) -> NoReturn:
        self.end(*ending_for(problem, detail, has_acted=self.progress > 0))

    def end_if_incomplete(self, flags: Collection[str], *, has_calls: bool) -> None:
        """End the attempt if these flags show that the model's last reply was cut off or discarded."""
        if "window_full" in flags:
            self.end("context_overflow", "the conversation filled the model's window in the middle of a reply")
        if "malformed_call" in flags and not has_calls:
            self.end_with("garbled", "the server discarded it")
        if "truncated" in flags and not has_calls:
            self.end("truncated", "the reply was cut off at the token cap")

    def end_out_of_time(self) -> NoReturn:
        if self._silence.is_outage(self.limits.max_seconds or 0):
            silent = f"{self._silence.seconds:.3g} seconds"
            self.end_with("silent", f"the time budget ran out while a server had sent nothing for {silent}")
        if is_callers_loop_awaited() and time.perf_counter() - self._idle_since > self.seconds / 2:
            self.end_with("wrong_loop", "the agent waited for the caller's loop, which stands still during a run")
        if self._in_outage:
            self.end("infrastructure_error", "the time budget ran out while a failed request was being retried")
        self.end("max_seconds", f"the agent had not finished after its budget of {self.limits.max_seconds:g} seconds")

    def close(self) -> None:
        self.over = True
        if self._timer:
            self._timer.cancel()
        self.trace.seconds = round(max(0, self.seconds), 6)
        if self.trace.started_at and (waited := int(time.time() - self.trace.started_at - self.trace.seconds)) > 1:
            self.trace.waited = waited
        for call in self.trace.calls:
            if call.result is None:
                error: CallError = "timeout" if self.trace.ending == "max_seconds" else "tool_error"
                refuse(call, error, _UNANSWERED)
