"""A conversation as its two speakers had it, which the rules for a root read."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ...._util.values import same, scalars
from ....trace import Attempt, Call
from ..departures import find_departures
from ..kinds import names_a_record
from ..origin import TranscriptMessage, transcript
from ..records import Difference, Record, Records, differences
from .wording import Side, name_terms, side_of

Party = Literal["agent", "user", "task", "environment"]

_MOST_PLACES = 32  # of one call's arguments
_MOST_OTHERS = 20
_TO_A_PERSON = re.compile("human|escalat", re.IGNORECASE)


class Finding(NamedTuple):
    """A message at which a mistake began, with whose fault it was and a sentence on why."""

    at: TranscriptMessage
    party: Party
    reason: str


def number_of(message: TranscriptMessage) -> int:
    """An app's prompt has no number, and comes before all that it bears on."""
    return message.message or 0


def passes(call: Call, value: Any) -> bool:
    return any(same(value, each) for each in scalars(call.arguments))


class Dialogue:
    """`spoken` are the messages that the user and the agent saw, in lower case, and `replies` those of the tools.

    `instructions` are a simulated user's. `briefs` are the requests to sub-agents, by step, and count as spoken.
    """

    def __init__(self, attempt: Attempt, records: Records, instructions: str | None) -> None:
        self.trace = trace = attempt.trace
        self.instructions = instructions and instructions.casefold()
        self.departures = find_departures(trace, instructions) if instructions else []
        self.misstatements = [each for grade in attempt.grade.steps for each in grade.misstatements]
        self.messages = list(transcript(trace))
        self.replies = [(each, each.call) for each in self.messages if each.call]
        said = {step.index: step.text for step in trace.steps}  # a transcript adds the arguments of the step's calls
        started = {step.started_by for step in trace.steps} - {None}
        self.briefs = {
            step.index: " ".join(map(str, scalars([call.arguments for call in step.calls if call.id in started])))
            for step in trace.steps
            if any(call.id in started for call in step.calls)
        }
        said |= {index: f"{said[index]}\n{brief}" for index, brief in self.briefs.items()}
        self.spoken = [
            each._replace(text=text.casefold())
            for each in self.messages
            if each.source in ("user", "agent") and (text := said.get(each.step or 0, each.text)).strip()
        ]
        self._records = records
        self._found: dict[tuple[str, str], Record | None] = {}

    @cached_property
    def policy(self) -> str:
        return "\n".join(each.text for each in self.messages if each.source == "policy").casefold()

    @cached_property
    def request(self) -> str:
        """What the task asks for: a simulated user's instructions, or else the user's own words."""
        return self.instructions or "\n".join(each.text for each in self.spoken if each.source == "user")

    @property
    def knows_the_request(self) -> bool:
        """False for an import whose user may have had instructions that the file does not give."""
        recorded = self.trace.recorded
        return bool(self.instructions or recorded is None or recorded.suite_task)

    @cached_property
    def handed_over_at(self) -> int | None:
        """The step that passed the user to a person, which ends a conversation whatever is left to ask."""
        return next((reply.step for reply, call in self.replies if _TO_A_PERSON.search(call.tool)), None)

    def last_able_to(self, tool: str, step: int) -> int:
        """In an app, the last step of this step's turn whose agent had the tool, as a sub-agent may. Else this step."""
        earlier = self.trace.steps[:step]
        for each in reversed(earlier):
            if each.turn == earlier[-1].turn and each.exchange:
                tools = self.trace.agents[each.exchange.agent].tools
                if any(offered.get("function", {}).get("name") == tool for offered in tools):
                    return each.index
        return step

    def at_step(self, step: int | None) -> TranscriptMessage:
        """The agent's message at a step, or else the last message."""
        own = (each for each in self.messages if each.source == "agent" and each.step == step)
        return next(own, self.messages[-1])

    def at_message(self, number: int) -> TranscriptMessage:
        return next(each for each in self.messages if each.message == number)

    def before(self, step: int) -> list[TranscriptMessage]:
        end = number_of(self.at_step(step))
        return [each for each in self.spoken if number_of(each) < end]

    def after(self, message: TranscriptMessage) -> list[TranscriptMessage]:
        return [each for each in self.spoken if number_of(each) > number_of(message)]

    def record(self, name: str, value: Any) -> Record | None:
        if (key := (name, repr(value))) not in self._found:
            self._found[key] = self._records.find(name, value, len(self.messages))
        return self._found[key]

    def sides(self, place: Difference) -> tuple[Side, Side]:
        """The chosen value and the needed one."""
        chosen, needed = (self.record(place.name, value) for value in (place.chosen, place.needed))
        wrong, right = (
            side_of(place.name, place.chosen, chosen, needed),
            side_of(place.name, place.needed, needed, chosen),
        )
        if needed and wrong.terms and not chosen:  # an id of nothing: to describe the needed record does not correct it
            right = right._replace(terms=right.terms[:1])
        return wrong, right

    def named_by(self, call: Call) -> list[tuple[Difference, Record | None]]:
        """Each value of a call's arguments, with its record if it is a known id."""
        return [(place, self.record(place.name, place.chosen)) for place in differences(call, None)[:_MOST_PLACES]]

    def subjects(self, call: Call, others: Sequence[Call] = ()) -> list[Any]:
        """The ids that a call names and the names of their records, less those that the other calls have too."""
        shared = [term for other in others[-_MOST_OTHERS:] for term in self.subjects(other)]
        ids = ((place.chosen, record) for place, record in self.named_by(call) if record or names_a_record(place.name))
        return [term for id, record in ids for term in (id, *name_terms(record)) if term not in shared]

    def fault_on(self, call: Call, before_step: int | None = None) -> TranscriptMessage | None:
        """The first reply in which a try at this call met an injected fault, a crash or a time-out."""
        own = [value for value in scalars(call.arguments) if " " not in str(value)]  # no two tries word prose alike
        for reply, tried in self.replies:
            is_earlier = tried.tool == call.tool and (before_step is None or (reply.step or 0) < before_step)
            if is_earlier and _is_fault(tried) and all(passes(tried, value) for value in own):
                return reply
        return None

    def lasting_fault(self) -> Finding | None:
        """A fault after which no call went through, so that the agent never got past it."""
        first = None
        for reply, call in self.replies:
            if _is_fault(call):
                first = first or reply
            elif not (call.error or _TO_A_PERSON.search(call.tool)):
                first = None
        return first and self.after_fault(first, "no later call went through")

    def after_fault(self, reply: TranscriptMessage, consequence: str) -> Finding:
        """A fault that may pass is the environment's only if the agent tried again, or had no step left to."""
        call, step = reply.call, reply.step or 0
        assert call is not None
        may_pass = call.injected or call.error == "timeout"
        was_retried = any(each.tool == call.tool and (later.step or 0) > step for later, each in self.replies)
        if may_pass and not was_retried and step < len(self.trace.steps):
            return Finding(self.at_step(step + 1), "agent", f"{fault_told(reply)}, and the agent did not try again.")
        return Finding(reply, "environment", f"{fault_told(reply)}, and {consequence}.")


def _is_fault(call: Call) -> bool:
    return bool(call.injected) or call.error in ("exception", "timeout")


def fault_told(reply: TranscriptMessage) -> str:
    call = reply.call
    assert call is not None
    own = "timed out" if call.error == "timeout" else "crashed"
    what = f"met an injected {call.injected.replace('_', ' ')}" if call.injected else own
    return f"The call of {call.tool} at step {reply.step} {what}"
