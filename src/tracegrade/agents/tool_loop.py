"""The built-in agent: a model that is asked for steps until it answers without a call."""

from collections.abc import Sequence

from ..models.base import Client, ContextOverflow, GarbledReply, Rejected
from ..trace import Usage
from .base import Agent, AgentSession
from .model_calls import LoggedClient
from .recorder import Recorder


class ToolLoop(Agent):
    """The agent of `--model`: it sends the conversation, runs the calls in the reply, and repeats."""

    takes_texts = True

    def __init__(self, name: str, client: Client) -> None:
        self.label, self.client = name, client
        self.config, self.secrets = client.config, client.secrets

    @property
    def notes(self) -> Sequence[str]:
        return self.client.notes

    def new_session(self, recorder: Recorder) -> AgentSession:
        return _Loop(self.client, recorder)

    async def close(self) -> None:
        await self.client.close()


class _Loop(AgentSession):
    def __init__(self, client: Client, recorder: Recorder) -> None:
        self._client = LoggedClient(client, recorder.model_calls, lambda: recorder.step_count + 1)
        self._recorder = recorder
        self._start_thread()

    def _start_thread(self) -> None:
        self._thread = self._client.thread([tool.schema for tool in self._recorder.visible_tools.values()])
        self._tool_count = len(self._recorder.visible_tools)
        self._sent = 0  # events already in the thread

    async def take_turn(self) -> None:
        recorder = self._recorder
        if len(recorder.visible_tools) != self._tool_count or recorder.is_fresh_turn:
            self._start_thread()
        while True:
            recorder.check_budgets()
            for event in recorder.trace.events[self._sent :] if self._sent else recorder.visible_events():
                self._thread.add(event)
            self._sent = len(recorder.trace.events)
            try:
                step = await self._thread.next_step(recorder.record_retry, recorder.clock_stopped)
            except ContextOverflow as error:
                recorder.end_with("overflow", str(error))
            except GarbledReply as error:
                recorder.end_with("garbled", str(error))
            except Rejected as error:
                recorder.end_with(error.kind, str(error))
            recorder.begin(step)
            recorder.spend(step.usage or Usage())
            for call in step.calls:
                await recorder.run(call)
            if step.flags:
                recorder.end_if_incomplete(step.flags, has_calls=bool(step.calls))
            if not step.calls and step.stop_reason != "pause_turn":
                return
