"""Where in a conversation a value first appears."""

import re
from collections import defaultdict
from typing import Any

from msgspec import Struct

from .._util.values import is_number, same, scalars
from ..suite.checks import has_phrase, numbers_in
from ..trace import Call, Message, Trace
from .lazy import lazy

_FEW_TEXTS = 64  # up to here, reading them all costs less than an index
_RUN = re.compile(r"[a-z]+|[0-9]+")
_GROUPED = re.compile(r"[0-9]{1,3}(?:,[0-9]{3})+")


def mentions(text: str, value: Any) -> bool:
    """Whether lower-cased text holds the value as a whole: "A1" is not in "A12", nor 5 in "25"."""
    needle = needle_of(value)
    if not needle or needle not in text:
        return False
    if is_number(value):
        return abs(value) < 1e15 and any(same(value, found) for found in numbers_in(text))
    return has_phrase(text, needle)


def needle_of(value: Any) -> str:
    """A substring of every text that mentions the value, for a quick first test. Numbers may have commas."""
    return value.casefold().strip() if isinstance(value, str) or not is_number(value) else str(int(abs(value)))[-3:]


class Given(Struct):
    """Text that the agent was given."""

    after_step: int
    text: str  # lower-cased
    source: Message | Call


class Evidence:
    """Finds the message or tool result that first gave the agent a value, and the step that first used it."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._first: dict[Any, Given | None] = {}

    @lazy
    def given(self) -> list[Given]:
        given, step, prompts = [], 0, self._trace.prompts()
        for event in self._trace.events:
            if isinstance(event, Message):
                given.append(Given(step, event.text.casefold(), event))
                continue
            if prompt := prompts.get(event.index):
                given.append(Given(step, prompt.casefold(), Message("system", prompt, event.turn)))
            step = event.index
            # An error reply often echoes the bad value, which is no evidence for it.
            for call in event.calls:
                if call.result and not call.error:
                    given.append(Given(step, call.result.casefold(), call))
        return given

    def source_of(self, value: Any, step: int) -> Message | Call | None:
        """The first message or tool result that held the value, if the agent had it before this step."""
        if value not in self._first:
            needle = needle_of(value)
            holding = (each for each in self._may_hold(value) if needle in each.text and mentions(each.text, value))
            self._first[value] = next(holding, None)
        first = self._first[value]
        return first.source if first is not None and first.after_step < step else None

    def _may_hold(self, value: Any) -> list[Given]:
        if len(self.given) <= _FEW_TEXTS or (is_number(value) and not 1 <= abs(value) < 1e15):
            return self.given
        runs = _RUN.findall(str(int(abs(value))) if is_number(value) else needle_of(value))
        return min((self._by_run.get(run.lstrip("0"), []) for run in runs), key=len, default=self.given)

    @lazy
    def _by_run(self) -> dict[str, list[Given]]:
        """The texts that hold each run of letters or of digits."""
        found = defaultdict(list)
        for each in self.given:
            for run in {
                run.replace(",", "").lstrip("0") for form in (_RUN, _GROUPED) for run in form.findall(each.text)
            }:
                found[run].append(each)
        return found

    @lazy
    def _first_uses(self) -> dict[int, int]:
        """By the identity of a value's source."""
        return {id(self.source_of(value, step)): step for step, _, value in reversed(self._passed)}

    def first_use_of(self, call: Call, step: int) -> int | None:
        """The first step that passes on a value which only the result of this call, made at `step`, had given."""
        if len(self._passed) > _FEW_TEXTS:
            return self._first_uses.get(id(call))
        text = (call.result or "").casefold()
        for later, needle, value in self._passed:
            if later > step and needle in text and self.source_of(value, later) is call:
                return later
        return None

    @lazy
    def _passed(self) -> list[tuple[int, str, Any]]:
        """The values in the agent's calls, each with its step and its needle."""
        return [
            (step.index, needle_of(value), value)
            for step in self._trace.steps
            for call in step.calls
            for value in scalars(call.arguments)
            if len(str(value)) > 1
        ]
