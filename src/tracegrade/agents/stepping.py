"""Turns the calls of an agent that drives itself into steps. Everything here runs on the event loop."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from .._util.values import normalise_numbers
from ..environments.base import Reply
from ..trace import Call, Step, Usage
from .recorder import AttemptOver, Recorder


@dataclass
class ModelReply:
    """One reply of the agent's model, where a framework or a proxy lets us see it."""

    text: str = ""
    reasoning: str | None = None
    calls: Sequence[Call] = ()  # as asked for; they are recorded when the agent makes them
    own_tools: Collection[str] = ()  # the agent's tools that are not the task's, such as hand-offs
    flags: list[str] = field(default_factory=list)


class Stepper:
    """Groups calls into steps: one for each model reply if replies are seen, or else for calls that overlap in time."""

    def __init__(self, recorder: Recorder, linger: float = 0) -> None:
        """`linger` is how many seconds calls that were sent together may take to arrive."""
        self._recorder, self._linger = recorder, linger
        self._reply: ModelReply | None = None
        self._step: Step | None = None  # the step that further calls join
        self._running: asyncio.Task[None] | None = None
        self._answers: dict[int, Reply] = {}  # by id of the call
        self._unassigned: Usage | None = None  # counted since the last step
        self._has_counted = False

    def count(self, usage: Usage) -> None:
        """Add usage to the next step. Raises AttemptOver once a budget is spent."""
        if not self._recorder.over:
            self._has_counted = True
            self._unassigned = usage if self._unassigned is None else self._unassigned + usage
            self._recorder.spend(usage)
        self._recorder.check_spend()

    async def model_replied(self, reply: ModelReply, usage: Usage) -> None:
        """Calls made from now until the next reply are one step."""
        try:
            await self._close_reply(is_final=False)
        finally:
            self.count(usage)  # it was paid for, even if the step before it was the last allowed
        self._reply = reply

    async def submit(self, calls: list[Call]) -> list[Reply]:
        """Record and run calls. Raises AttemptOver once the attempt has ended."""
        self._recorder.check_spend()
        if self._step is None:
            self._step = self._begin(self._reply.text if self._reply else "")
        self._step.calls += calls
        if self._running is None:
            self._running = asyncio.create_task(self._run_calls(self._step))
        await asyncio.shield(self._running)
        return [self._answers[id(call)] for call in calls]

    async def finish_turn(self, text: str) -> None:
        """Record the agent's reply to the user as a step."""
        await self._close_reply(is_final=True)
        self._begin(text)
        if self._reply:
            self._recorder.end_if_incomplete(self._reply.flags, has_calls=bool(self._reply.calls))
        self._reply = None

    async def close(self) -> None:
        if running := self._running:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
        if not self._has_counted:
            self._recorder.trace.usage = Usage()

    async def record_refused_calls(self) -> None:
        """Before a crash of the agent is recorded: the call that it could not make may be the cause."""
        await self._close_reply(is_final=True)
        if self._reply:
            self._recorder.end_if_incomplete(self._reply.flags, has_calls=bool(self._reply.calls))

    def _begin(self, text: str) -> Step:
        self._recorder.check_budgets(may_be_same_reply=self._reply is None and self._unassigned is None)
        step = Step(0, 0, text, usage=self._unassigned)
        if self._reply:
            step.reasoning, step.flags = self._reply.reasoning, self._reply.flags
        self._unassigned = None
        self._recorder.begin(step)
        return step

    async def _run_calls(self, step: Step) -> None:
        try:
            await asyncio.sleep(0 if self._reply else self._linger)  # calls sent with the first may be on their way
            while call := next((call for call in step.calls if id(call) not in self._answers), None):
                self._answers[id(call)] = await self._recorder.run(call)
        finally:
            self._running = None
            if self._reply is None:
                self._step = None

    async def _close_reply(self, *, is_final: bool) -> None:
        if self._running:  # calls that the agent started and did not wait for
            await asyncio.shield(self._running)
        if self._recorder.over:
            raise AttemptOver
        if (reply := self._reply) is None:
            return
        if refused := self._refused_by_the_agent(reply):
            await self.submit(refused)
        if self._step is None and is_final:
            return  # this reply is the agent's answer
        if self._step is None:
            # Its words went to no user, so they must not count as said.
            self._begin("").reasoning = "\n\n".join(filter(None, [reply.reasoning, reply.text])) or None
        self._reply = self._step = None

    def _refused_by_the_agent(self, reply: ModelReply) -> list[Call]:
        """Malformed calls that the agent's own code turned away. Recording them runs no tool."""
        made = [call.tool for call in (self._step.calls if self._step else ()) if self._is_malformed(call)]
        refused = []
        for call in reply.calls:
            if call.tool in reply.own_tools or not self._is_malformed(call):
                continue
            if call.tool in made:
                made.remove(call.tool)
            else:
                refused.append(Call(call.tool, call.arguments, call.id, raw_arguments=call.raw_arguments))
        return refused

    def _is_malformed(self, call: Call) -> bool:
        if call.tool not in self._recorder.tools or call.raw_arguments is not None:
            return True
        try:
            self._recorder.tools[call.tool].bind(normalise_numbers(call.arguments))
        except ValueError:
            return True
        return False
