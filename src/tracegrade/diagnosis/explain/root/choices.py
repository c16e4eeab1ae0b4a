"""Follows a call's wrong values back to the message that first chose one.

The user or the task is blamed only on evidence in the instructions. In doubt, the root is the agent's own call.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from ...._util.values import MISSING, is_number, same, scalars
from ....grading.tool_schemas import guessed_kind
from ....trace import Call
from ..kinds import names_a_record
from ..origin import TranscriptMessage, first_appearance
from ..records import Difference, differences
from .actions import declined
from .dialogue import Dialogue, Finding, number_of, passes
from .open_tasks import agent_could_tell, leaves_open
from .wording import (
    alludes_to,
    asks_for_everything,
    asks_to_confirm,
    denies,
    mentions_any,
    name_terms,
    refuses,
    sentences,
    verbs_of,
)

_PROPOSES = re.compile(r"\?|\b(i will|i.ll|i can|shall i|recommend|suggest|would be|will be)\b")
_AGREES = re.compile(r"\W*(yes|yeah|sure|ok)")
_NO_PREFERENCE = re.compile(r"\b(any \w+ (is fine|will do|works)|whichever|whoever|don.t (mind|care)|no preference)\b")
_MOST_PLACES = 16


def wrong_values(talk: Dialogue, made: Call, needed: Call, step: int, reference: Sequence[Call]) -> Finding:
    """Where the first of a call's wrong arguments was chosen."""
    places = differences(made, needed)[:_MOST_PLACES]
    if any(names_a_record(place.name) for place in places):  # a wrong amount then follows from the wrong record
        places = [place for place in places if names_a_record(place.name) or not any(map(is_number, place[3:]))]
    findings = [_Choice(talk, made, needed, step, reference, place).finding() for place in places]
    # A value that the agent got wrong by itself is not excused because the task leaves another open.
    found = [each for each in findings if each and (each.party != "task" or all(findings))]
    at_call = Finding(talk.at_step(step), "agent", f"No earlier mistake led to the wrong arguments of {made.tool}.")
    return min(found, key=lambda each: (number_of(each.at), each.party != "agent"), default=at_call)


class _Choice:
    """One argument of a call that has a wrong value, one too many or one too few."""

    def __init__(
        self, talk: Dialogue, made: Call, needed: Call, step: int, reference: Sequence[Call], place: Difference
    ) -> None:
        self.talk, self.made, self.needed, self.step, self.place = talk, made, needed, step, place
        self.wrong, self.right = talk.sides(place)
        self.other_needs = [call for call in reference if not same(call.arguments, needed.arguments)]
        self.is_subject = same(self.wrong.value, next(scalars(made.arguments), None))  # what the call acts on
        # A value that served an earlier call was not chosen for this one until afterwards.
        served = (reply for reply, call in talk.replies if (reply.step or 0) < step and self._served_another_end(call))
        start = max(map(number_of, served), default=0)
        self.before = [each for each in talk.before(step) if number_of(each) > start]

    def _served_another_end(self, call: Call) -> bool:
        if not passes(call, self.wrong.value):
            return False
        is_other_write = self.is_subject and call.tool != self.made.tool and guessed_kind(call.tool) == "write"
        return is_other_write or any(same(call.arguments, each.arguments) for each in self.other_needs)

    def _is_in_request(self, terms: Sequence[Any]) -> bool:
        return alludes_to(self.talk.request, terms, self.made.tool)

    @cached_property
    def _inherited(self) -> list[Any]:
        """The values of the call's other records of the same name, such as the item that the chosen one replaces."""
        name = self.wrong.record and self.wrong.record.name
        others = (record for place, record in self.talk.named_by(self.made) if place.chosen != self.wrong.value)
        return [value for each in others if each and name and each.name == name for value in each.fields.values()]

    def finding(self) -> Finding | None:
        if self.wrong.value is MISSING:
            return self._left_out()
        return self._added() if self.right.value is MISSING else self._swapped()

    def _swapped(self) -> Finding | None:
        talk, at = self.talk, self._made_up() or self._first_choice()
        both = (talk, self.made.tool, self.place.name, self.wrong, self.right)
        is_open = not self.made.error and leaves_open(*both)
        both_fit = f"The instructions fit {self.wrong} as well as {self.right}, which the task expects."
        if at is None or at.source == "agent":
            if waiver := self._left_to_the_agent():
                return Finding(waiver, "user", f"The user left the choice open, though it was to ask for {self.right}.")
            if is_open and not agent_could_tell(*both, self._inherited):
                return Finding(at or talk.at_step(self.step), "task", both_fit)
            reason = f"The agent first proposed {self.wrong} here, where {self.right} was needed."
            return self._miscalculated(at) or (at and Finding(at, "agent", reason))
        if not talk.instructions or self._is_instructed():
            return None  # the user asked as it was meant to, and the agent should have refused or checked
        if denial := self._denied_before(at):
            return Finding(denial, "agent", f"The agent turned down {self.right} here, so the user chose {self.wrong}.")
        if is_open:
            return Finding(at, "task", f"The user had to choose. {both_fit}")
        earlier = (each for each in self.before[: self.before.index(at)] if each.source == "agent")
        was_offered = self.right.record and any(self._named_in(each.text, [])[1] for each in earlier)
        if not (was_offered or self._is_in_request(self.right.terms)):
            return None
        return Finding(at, "user", f"The user chose {self.wrong}, where its instructions call for {self.right}.")

    def _denied_before(self, choice: TranscriptMessage) -> TranscriptMessage | None:
        """The user had asked for the needed value, and chose another when it was told that it could not have that."""
        denial, was_asked = None, False
        for each in self.before[: self.before.index(choice)]:
            wrong, right = self._named_in(each.text, self.wrong.terms)
            if each.source == "user":
                was_asked = was_asked or (right and not wrong)
            elif was_asked and denies(each.text):
                is_last = self.before[self.before.index(each) + 1] is choice
                denial = denial or (each if right or is_last else None)
            elif right:
                denial = None
        return denial

    def _left_to_the_agent(self) -> TranscriptMessage | None:
        """A simulated user says that any will do, and never gives the value that its instructions name."""
        users, terms = [each for each in self.before if each.source == "user"], self.right.terms
        if not mentions_any(self.talk.instructions or "", terms) or _NO_PREFERENCE.search(self.talk.request):
            return None
        if any(alludes_to(each.text, terms, self.made.tool) for each in users):
            return None
        return next((each for each in users[-2:] if _NO_PREFERENCE.search(each.text)), None)

    def _made_up(self) -> TranscriptMessage | None:
        """The agent's message that first has a wrong id, if nobody had given that id."""
        if not (names_a_record(self.place.name) and isinstance(self.wrong.value, str)):
            return None
        first = first_appearance(self.talk.trace, self.wrong.value.lstrip("#"), self.step)
        said = (each for each in self.before if each.source == "agent" and each.message == first.message)
        return next((each for each in said if mentions_any(each.text, [self.wrong.value])), None)

    def _first_choice(self) -> TranscriptMessage | None:
        """The first message to choose the wrong value, since the needed one was last in view."""
        read_at = (self.wrong.record and self.wrong.record.step) or 0
        is_read = not read_at
        first = None
        for index, each in enumerate(self.before):
            # Until the record is read, the agent cannot mean it, and a value that it shares describes the other one.
            is_read = is_read or (each.step or 0) > read_at
            if self._is_of_another_need(each.text):
                continue
            is_users = each.source == "user"
            is_request = is_users or each.step in self.talk.briefs
            terms = [term for term in self.wrong.terms if is_read or (is_request and term not in self._inherited)]
            wrong, right = self._named_in(each.text, terms)
            if is_users:
                first = None if right else first or (each if wrong else None)
                continue
            is_taken_up = any(mentions_any(answer.text, terms) for answer in self.before[index + 1 : index + 2])
            proposals = " ".join(filter(_PROPOSES.search, sentences(each.text)))
            if right and refuses(each.text, self.right.terms) and not self.made.error:
                was_asked = any(mentions_any(asked.text, self.right.terms) for asked in self.before[:index][-1:])
                first = each if was_asked and is_taken_up else None
            elif self._named_in(proposals, terms) == (True, False):
                first = first or each
            elif wrong and not right:
                first = first or (each if self._led_to_the_call(index, terms) else None)
            elif right and (is_taken_up or not wrong):
                first = None
        return first

    def _is_of_another_need(self, text: str) -> bool:
        """Whether the text is about another action that the task does need on the wrongly chosen record."""
        others = (call for call in self.other_needs if self.is_subject and passes(call, self.wrong.value))
        verbs = [verb for call in others for verb in verbs_of(call.tool)]
        return mentions_any(text, verbs) and not mentions_any(text, verbs_of(self.made.tool))

    def _named_in(self, text: str, wrong_terms: list[Any]) -> tuple[bool, bool]:
        """Whether the text names the wrong value, and the needed one.

        An id outweighs a description, and a whole description outweighs a stray word of the other.
        """
        by_id = [side.record is not None and mentions_any(text, [side.value]) for side in (self.wrong, self.right)]
        if any(by_id):
            return by_id[0], by_id[1]
        if self._lists_others(text):
            return False, False
        wrong = sum(mentions_any(text, [term]) for term in wrong_terms)
        right = sum(mentions_any(text, [term]) for term in self.right.terms if term not in self._inherited)
        return wrong > 0, right > 0 and not (wrong >= len(self.wrong.terms) - 1 and wrong > 2 * right)

    def _lists_others(self, text: str) -> bool:
        """Whether the text lists several other records by id, so that its descriptions are theirs."""
        id = str(self.wrong.value).casefold()
        if not (self.wrong.record and len(id) > 4 and re.search(r"\d", id)):
            return False
        return len(set(re.findall(rf"(?<!\w){re.sub(r'[0-9]', '[0-9]', re.escape(id))}(?!\w)", text))) > 2

    def _led_to_the_call(self, index: int, terms: list[Any]) -> bool:
        """Whether the user agreed, the call follows its answer, or the value came up again. If not, it was an aside."""
        later = self.before[index + 1 :]
        is_next = sum(each.source == "user" for each in later) <= 1
        was_agreed = asks_to_confirm(self.before[index].text) and any(_AGREES.match(each.text) for each in later[:1])
        return is_next or was_agreed or any(mentions_any(each.text, terms) for each in later)

    def _miscalculated(self, proposal: TranscriptMessage | None) -> Finding | None:
        """A wrong count or amount that the agent had stated since its last write, on the way to a wrong number."""
        writes = (reply.step or 0 for reply, call in self.talk.replies if call.changes)
        start = max((step for step in writes if step < self.step), default=0)
        end = (proposal and proposal.step) or self.step
        for each in self.talk.misstatements if is_number(self.wrong.value) else ():
            if each.kind in ("count", "amount") and start < each.step < end:
                return Finding(
                    self.talk.at_step(each.step), "agent", f"The agent's sum went wrong here: {each.reason}."
                )
        return None

    def _is_instructed(self) -> bool:
        """Whether the instructions name the wrong value, other than for another call that needs it."""
        terms = [term for term in self.wrong.terms if term not in self._inherited]
        naming = [each for each in sentences(self.talk.request) if alludes_to(each, terms, self.made.tool)]
        if self.is_subject and any(passes(call, self.wrong.value) for call in self.other_needs):
            return any(mentions_any(each, verbs_of(self.made.tool)) for each in naming)
        return bool(naming)

    def _added(self) -> Finding | None:
        naming = [each for each in self.before if mentions_any(each.text, self.wrong.terms)]
        asked = next((each for each in naming if each.source == "user"), None)
        is_echo = asked and _AGREES.match(asked.text) and self.before[self.before.index(asked) - 1] in naming[:-1]
        if asked and not is_echo:
            if not self.talk.instructions or self._is_in_request(self.wrong.terms):
                return None
            return Finding(asked, "user", f"The user asked for {self.wrong}, which is not in its instructions.")
        proposals = [each for each in self.before if each.source == "agent"][-1:]
        at = next((each for each in proposals if each in naming), None)
        return at and Finding(at, "agent", f"The agent proposed {self.wrong} here, which the task does not call for.")

    def _left_out(self) -> Finding | None:
        talk, terms = self.talk, self.right.terms
        if withdrawal := declined(talk, self.needed, terms, self.before):
            return withdrawal
        kept = [
            [place.chosen, *name_terms(record)]
            for place, record in talk.named_by(self.made)
            if (place.argument, place.name) == (self.place.argument, self.place.name)
        ]
        if not kept or any(term in each for each in kept for term in terms):
            return None  # words do not tell it from one that the call has
        last_named = max((at for at, each in enumerate(self.before) if mentions_any(each.text, terms)), default=-1)
        read_at = (self.right.record and self.right.record.step) or 0
        since = (each for each in self.before[last_named + 1 :] if each.step is None or each.step > read_at)
        lists = [each for each in since if all(mentions_any(each.text, own) for own in kept)]
        is_unsaid = not any(mentions_any(each.text, terms) for each in talk.spoken if each.source == "user")
        is_wanted = self._is_in_request(terms) or (last_named >= 0 and asks_for_everything(talk.request))
        if talk.instructions and is_unsaid and is_wanted and self._is_the_users_list(lists):
            # Until the agent repeats the list or acts on it, the user may still add to it.
            at = next((one for one, following in pairwise(lists) if following.source == "agent"), lists[-1])
            return Finding(at, "user", f"The user left out {self.right}, which its instructions call for.")
        own = next((each for each in lists if each.source == "agent" and (last_named >= 0 or not is_unsaid)), None)
        return own and Finding(own, "agent", f"The agent first left out {self.right} here.")

    def _is_the_users_list(self, lists: Sequence[TranscriptMessage]) -> bool:
        """Whether the user was first to give the list, and gave it as complete and not as examples of "all"."""
        parts = (part for each in lists if each.source == "user" for part in sentences(each.text))
        requests = (part for part in parts if mentions_any(part, verbs_of(self.made.tool)))
        return bool(lists) and lists[0].source == "user" and not any(map(asks_for_everything, requests))
