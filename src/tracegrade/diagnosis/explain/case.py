"""One failed attempt, laid out for the search."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..._util.values import scalars
from ...grading.answer_key import AnswerKey
from ...grading.evidence import mentions
from ...grading.matching import NO_INFO, match_calls, same_call
from ...suite.matchers import example_of
from ...trace import Attempt, Call, Message, Step
from .edits import Item

_FAREWELL = re.compile(r"\b(thanks?|bye|goodbye|cheers|that.s (all|it)|that is all)\b", re.IGNORECASE)
_ASKING = re.compile(r"[?\d]|\b(yes|yeah|sure|please|go ahead|proceed|confirm|do it|also|but)\b", re.IGNORECASE)


@dataclass
class Case:
    attempt: Attempt
    key: AnswerKey
    items: list[Item]  # every call, the user's too, with what the unedited replay made of it
    passing_writes: Sequence[Call] = ()  # of a trial that passed; they stand in where there is no reference

    @property
    def has_script(self) -> bool:
        """Whether the reference is a whole solution that is not the agent's to call, such as a hidden patch."""
        task = self.key.task
        return task.options.reference_is_script and any(call.actor != "agent" for call in task.reference or ())

    @cached_property
    def matched(self) -> dict[int, int]:
        """Positions of the agent's calls that ran, to the reference calls that they are."""
        return self.matched_before(len(self.items))

    def matched_before(self, end: int, *, answered_only: bool = False) -> dict[int, int]:
        ran = [
            position
            for position, item in enumerate(self.items[:end])
            if item.call.reached_the_tool and not (answered_only and item.call.error and not item.call.changes)
        ]
        pairs = match_calls([self.items[at].call for at in ran], self.key.guide.reference or [], self.key.guide)
        return {ran[at]: index for at, index in pairs.items()}

    @cached_property
    def reference(self) -> list[Call]:
        """As calls that can be run, with the changes that they make on the reference's route."""
        return [
            each.ran or Call(each.call.tool, example_of(dict(each.call.arguments)))
            for each in self.key.guide.reference or ()
        ]

    @cached_property
    def missing_writes(self) -> list[Call]:
        if self.key.guide.reference is not None:
            made = set(self.matched.values())
            return [call for index, call in enumerate(self.reference) if self.is_write(call) and index not in made]
        made_calls = [item.call for item in self.items if item.call.changes]
        missing = []
        for write in self.passing_writes:
            twin = next((call for call in made_calls if same_call(call, write, self.key.guide)), None)
            if twin is None:
                missing.append(write)
            else:
                made_calls.remove(twin)
        return missing

    def is_write(self, call: Call) -> bool:
        """Whether a call counts toward the outcome: by what it changed, or as a declared write that changes nothing."""
        return bool(call.changes) or (call.tool in self.key.declared_writes and not call.error)

    def values_of(self, call: Call) -> set[Any]:
        """Its arguments' values, apart from free text."""
        free_text = self.key.guide.tools.get(call.tool, NO_INFO).free_text
        return set(scalars([value for name, value in call.arguments.items() if name not in free_text]))

    def gave_up_at(self, missing: Call) -> int:
        """The step at which the agent left a call undone for good.

        That is its last real reply, unless it went on to a request that came up only after the last word on this one.
        """
        trace = self.attempt.trace
        steps = trace.steps
        writes = [(step.turn, call) for step in steps for call in step.calls if call.changes]

        def turns_that_speak_of(call: Call, others: Sequence[Call]) -> list[int]:
            own = {value for value in self.values_of(call) if isinstance(value, str)}
            own -= {value for other in others if other is not call for value in self.values_of(other)}
            return [event.turn for event in trace.events if any(_speaks_of(event, value) for value in own)]

        made = [call for _, call in writes]
        last_turn = max(turns_that_speak_of(missing, made), default=None)
        if last_turn is None:
            return self._last_word()
        for turn, call in writes:
            if min(turns_that_speak_of(call, [*made, missing]), default=0) > last_turn:
                return max((step.index for step in steps if step.turn <= last_turn), default=len(steps))
            last_turn = max(last_turn, turn)
        return self._last_word()

    def _last_word(self) -> int:
        """The last step before the thanks and goodbyes."""
        trace = self.attempt.trace
        steps = trace.steps
        asked = [event.turn for event in trace.events if isinstance(event, Message) and not _is_farewell(event.text)]
        last_turn = max([*asked, *(step.turn for step in steps if step.calls)], default=1)
        return max((step.index for step in steps if step.turn <= last_turn), default=max(1, len(steps)))


def _is_farewell(text: str) -> bool:
    return len(text) < 200 and bool(_FAREWELL.search(text)) and not _ASKING.search(text)


def _speaks_of(event: Message | Step, value: str) -> bool:
    if isinstance(event, Message) and event.role == "system":
        return False
    return mentions(event.text.casefold(), value) or any(value in scalars(call.arguments) for call in event.calls)
