"""The simulated customer and the limits on a conversation, both as upstream has them."""

import copy
import textwrap
from collections.abc import Mapping, Sequence

from ...agents.recorder import Recorder
from ...environments.execution import execute
from ...environments.tools import Tool
from ...errors import InfrastructureError
from ...models.base import Client
from ...trace import Call, Ending, Event, Message, Step, Trace, Usage
from ...users import User, Utterance, has_stop
from .data import UserScenario

MAX_STEPS = 200
MAX_ERRORS = 10


def steps_taken(trace: Trace) -> int:
    """Steps as upstream counts them: each message of either side but the greeting, and each round of tool replies."""
    return sum(
        2 if event.calls else 1
        for event in trace.events
        if (event.turn > 0 if isinstance(event, Step) else event.role == "user")
    )


def limit_reached(trace: Trace) -> tuple[Ending, str] | None:
    """The ending, if one of upstream's limits is reached. The user's errors count, but injected faults do not."""
    errors = sum(bool(call.error) and not call.injected for event in trace.events for call in event.calls)
    if errors >= MAX_ERRORS:
        return "max_errors", f"the conversation reached tau2-bench's limit of {MAX_ERRORS} tool errors"
    if steps_taken(trace) >= MAX_STEPS:
        return "max_steps", f"the conversation reached tau2-bench's limit of {MAX_STEPS} steps, the user's included"
    return None


def customer_prompt(guidelines: str, scenario: UserScenario) -> str:
    """The simulated customer's prompt, laid out exactly as upstream's, since its behaviour depends on the layout."""
    given = scenario.instructions
    if not isinstance(given, str):
        details = {
            "Reason for call": given.reason_for_call,
            "Known info": given.known_info,
            "Unknown info": given.unknown_info,
            "Task instructions": given.task_instructions,
        }
        given = (f"Domain: {given.domain}\n" if given.domain else "") + _sections(details)
    return f"{guidelines}\n\n<scenario>\n{_sections({'Persona': scenario.persona, 'Instructions': given})}\n</scenario>"


def _sections(texts: Mapping[str, str | None]) -> str:
    return "\n".join(f"{title}:\n" + textwrap.indent(text, "\t") for title, text in texts.items() if text is not None)


class SimulatedCustomer(User):
    """The simulated customer. It calls its own tools until it has something to say. A stop marker ends the attempt."""

    def __init__(self, prompt: str, tools: Mapping[str, Tool], recorder: Recorder, client: Client) -> None:
        self._tools, self._recorder = tools, recorder
        self._thread = client.thread([tool.schema for tool in tools.values()])
        self._thread.add(Message("system", prompt))
        self._seen = 0  # events that the thread holds

    async def speak(self, trace: Trace) -> Utterance | None:
        self._catch_up(trace.events[self._seen :])
        while (step := await self._next_step(trace)).calls:
            await self._make_calls(step, trace)
        self._thread.add(step)
        self._seen = len(trace.events) + 1  # these words are the next event
        if not has_stop(step.text):
            return Utterance(step.text)
        if self._recorder.turn:
            self._recorder.add_user_message(step.text, is_last=True)
            self._keep_limits(trace)  # upstream counts the farewell too
        return None

    def _catch_up(self, events: Sequence[Event]) -> None:
        """Add the events that the customer has not seen. It does not see text that accompanies the agent's calls."""
        heard: list[str] = []
        for event in events:
            if isinstance(event, Step):
                heard += [] if event.calls else [event.text]
            elif event.role == "user":
                if heard:
                    self._hear(heard)
                self._thread.add(Step(0, 0, event.text, event.calls))
                heard = []
        self._hear(heard)

    def _hear(self, texts: Sequence[str]) -> None:
        self._thread.add(Message("user", "\n\n".join(filter(str.strip, texts)) or "(no reply)"))

    async def _next_step(self, trace: Trace) -> Step:
        self._keep_limits(trace)
        step = await self._thread.next_step(lambda seconds: None)
        self._recorder.spend_on_user(step.usage or Usage())
        if step.stop_reason == "truncated" or not (step.calls or step.text.strip()):
            raise InfrastructureError("its reply was empty, or cut off at the token cap")
        return step

    async def _make_calls(self, step: Step, trace: Trace) -> None:
        made: list[Call] = []
        trace.events.append(Message("user", "", self._recorder.turn, made))
        for call in step.calls:
            call.actor = "user"
            await execute(self._recorder.session, self._tools, call, self._recorder.limits.tool_timeout)
            made.append(copy.copy(call))
        self._thread.add(step)

    def _keep_limits(self, trace: Trace) -> None:
        if ending := limit_reached(trace):
            self._recorder.end(*ending)
