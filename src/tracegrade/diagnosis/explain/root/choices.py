"""Follows a wrong value, or a call that the task does not want, back to the message that first chose it.

The user or the task is blamed only on evidence in the instructions. In doubt, the root is the agent's own call.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from ...._util.values import MISSING, same, scalars
from ....grading.tool_schemas import guessed_kind, words_of
from ....trace import Call
from ..kinds import names_a_record
from ..origin import TranscriptMessage
from ..quotes import Word, words_in
from ..records import Difference, differences
from .dialogue import Dialogue, Finding, fault_finding, mentions_any, name_terms, refuses, sentences, verbs_of
from .omissions import declined

# Words that pick out one record without naming a value of it.
_SELECTS = re.compile(
    r"\b(?!(?:inter|requ|sugg|r|t|w|b|hon|gu)est\b)\w{3,}est\b|\b(?:(?:cheap|bigg|larg|small|old|new|earli|lat|low|high|"
    r"long|short|fast|heavi|light|bright|easi|hard)er|best|most|least|less|more|max\w*|min(?:imum)?|same|similar|other|"
    r"exact\w*|original\w*|default|current\w*|recent\w*|previous\w*|last|first|second|next|only|except|under|within|"
    r"today|tomorrow|yesterday|upcoming|before|after|as many|as much|not the|instead of)\b"
)
_EVERYTHING = re.compile(r"\b(all|every\w*|each|whole|entire|as (much|many) as)\b")
_PROPOSES = re.compile(r"\?|\b(i will|i.ll|i can|shall i|recommend|suggest|would be|will be)\b")
_MOST_PLACES = 16


def wrong_values(talk: Dialogue, made: Call, needed: Call, step: int, reference: Sequence[Call]) -> Finding:
    """Where the first of a call's wrong arguments was chosen."""
    places = differences(made, needed)[:_MOST_PLACES]
    records = [place for place in places if names_a_record(place.name)]
    choices = [_Choice(talk, made, needed, step, reference, place) for place in records or places]
    found = [finding for choice in choices if (finding := choice.finding())]
    at_call = Finding(talk.at_step(step), "agent", f"No earlier mistake led to the wrong arguments of {made.tool}.")
    if len(found) < len(choices):  # one that the agent got wrong by itself is not excused by another
        found = [each for each in found if each.party != "task"]
    return min(found, key=lambda each: (each.at.message, each.party != "agent"), default=at_call)


class _Choice:
    """One argument of a call that has a wrong value, one too many or one too few."""

    def __init__(
        self, talk: Dialogue, made: Call, needed: Call, step: int, reference: Sequence[Call], place: Difference
    ) -> None:
        self.talk, self.made, self.needed, self.step, self.place = talk, made, needed, step, place
        self.wrong, self.right = talk.sides(place)
        self.other_needs = [call for call in reference if not same(call.arguments, needed.arguments)]
        self._is_subject = same(self.wrong.value, next(scalars(made.arguments), None))  # what the call acts on
        # A value that served an earlier call was not chosen for this one until afterwards.
        earlier = [
            reply for reply, call in talk.replies() if (reply.step or 0) < step and self._served_another_end(call)
        ]
        start = max((reply.message or 0 for reply in earlier), default=0)
        self.before = [each for each in talk.before(step) if (each.message or 0) > start]

    def _served_another_end(self, call: Call) -> bool:
        has_value = any(same(self.wrong.value, value) for value in scalars(call.arguments))
        is_other_write = self._is_subject and call.tool != self.made.tool and guessed_kind(call.tool) == "write"
        return has_value and (is_other_write or any(same(call.arguments, each.arguments) for each in self.other_needs))

    def _alluded_to(self, text: str, terms: Sequence[Any]) -> bool:
        return _alludes_to(text, terms, self.made.tool)

    @cached_property
    def _inherited(self) -> list[Any]:
        """The values of the call's other records of the same name, such as the item that the chosen one replaces."""
        name = self.wrong.record and self.wrong.record.name
        places = [each for each in differences(self.made, None)[: 2 * _MOST_PLACES] if each.chosen != self.wrong.value]
        records = (self.talk.record(place.name, place.chosen) for place in places if name)
        return [value for record in records if record and record.name == name for value in record.fields.values()]

    def finding(self) -> Finding | None:
        if self.wrong.value is MISSING:
            return self._left_out()
        return self._added() if self.right.value is MISSING else self._swapped()

    def _swapped(self) -> Finding | None:
        at = self._first_choice()
        if at is not None and at.source == "user":
            return self._chosen_by_user(at)
        if self._is_open(by_agent=True):
            return Finding(at or self.talk.at_step(self.step), "task", self._both_fit())
        return at and Finding(
            at, "agent", f"The agent first proposed {self.wrong} here, where {self.right} was needed."
        )

    def _first_choice(self) -> TranscriptMessage | None:
        """The first message to choose the wrong value, since the needed one was last in view."""
        read_at = (self.wrong.record and self.wrong.record.step) or 0
        is_read = self.wrong.record is None
        first = None
        for index, each in enumerate(self.before):
            # Until the record is read, the agent cannot mean it, and a value that it shares describes the other one.
            is_read = is_read or (each.step or 0) > read_at
            is_own = each.source == "user"
            terms = [term for term in self.wrong.terms if is_read or (is_own and term not in self._inherited)]
            wrong, right = self._named_in(each.text, terms)
            if is_own:
                first = None if right else first or (each if wrong else None)
                continue
            is_taken_up = any(mentions_any(answer.text, terms) for answer in self.before[index + 1 :][:1])
            proposes = self._named_in(" ".join(filter(_PROPOSES.search, sentences(each.text))), terms) == (True, False)
            if right and refuses(each.text, self.right.terms) and not self.made.error:
                was_asked = any(mentions_any(asked.text, self.right.terms) for asked in self.before[:index][-1:])
                first = each if was_asked and is_taken_up else None
            elif proposes or (wrong and not right and self._led_to_the_call(index, terms)):
                first = first or each
            elif right and (is_taken_up or not wrong):
                first = None
        return first

    def _named_in(self, text: str, wrong_terms: list[Any]) -> tuple[bool, bool]:
        """Whether the text names the wrong value, and the needed one. An id outweighs a description."""
        by_id = [side.record is not None and mentions_any(text, [side.value]) for side in (self.wrong, self.right)]
        if any(by_id):
            return by_id[0], by_id[1]
        right_terms = [term for term in self.right.terms if term not in self._inherited]
        return mentions_any(text, wrong_terms), mentions_any(text, right_terms)

    def _led_to_the_call(self, index: int, terms: list[Any]) -> bool:
        """Whether the call follows the user's answer, or the value came up again. If not, it was said in passing."""
        later = self.before[index + 1 :]
        return sum(each.source == "user" for each in later) <= 1 or any(
            mentions_any(each.text, terms) for each in later
        )

    def _chosen_by_user(self, at: TranscriptMessage) -> Finding | None:
        if not self.talk.instructions or self._is_instructed():
            return None  # the user asked as it was meant to, and the agent should have refused or checked
        if self._is_open(by_agent=False):
            return Finding(at, "task", f"The user had to choose. {self._both_fit()}")
        earlier = self.before[: self.before.index(at)]
        was_offered = any(self._named_in(each.text, [])[1] for each in earlier if each.source == "agent")
        if not (was_offered or self._alluded_to(self.talk.instructions, self.right.terms)):
            return None
        return Finding(at, "user", f"The user chose {self.wrong}, where its instructions call for {self.right}.")

    def _is_instructed(self) -> bool:
        """Whether the instructions name the wrong value, other than for another call that needs it."""
        terms = [term for term in self.wrong.terms if term not in self._inherited]
        naming = [each for each in sentences(self.talk.request) if self._alluded_to(each, terms)]
        if any(same(self.wrong.value, value) for call in self.other_needs for value in scalars(call.arguments)):
            return any(not self._is_subject or mentions_any(each, verbs_of(self.made.tool)) for each in naming)
        return bool(naming)

    def _is_open(self, *, by_agent: bool) -> bool:
        """Whether the task's words fit the wrong value as well as the needed one."""
        talk, wrong, right = self.talk, self.wrong.record, self.right.record
        terms = [*self.wrong.terms, *self.right.terms]
        if self.made.error or not talk.knows_the_request or self._alluded_to(talk.request, terms):
            return False
        if not (wrong and right):
            is_words = all(isinstance(each, str) and not re.search(r"\d", each) for each in terms)
            return is_words and not (
                by_agent or wrong or right or mentions_any(talk.request, words_in(self.place.name))
            )
        fields = {name: value for name, value in right.fields.items() if not names_a_record(name)}
        differing = {name: value for name, value in fields.items() if not same(value, wrong.fields.get(name))}
        field_words = [word for name in differing for word in words_in(name.rpartition(".")[2])]
        shared = [value for name, value in fields.items() if name not in differing and isinstance(value, str)]
        topic = [*name_terms(right), *shared, *words_in(self.place.name)]
        about = [each for each in sentences(talk.request) if mentions_any(each, topic)]
        if wrong.name != right.name or mentions_any(talk.request, field_words) or _SELECTS.search(" ".join(about)):
            return False
        return not by_agent or (bool(about and differing) and not self._could_tell(differing, field_words))

    def _could_tell(self, differing: dict[str, Any], field_words: list[Word]) -> bool:
        """The agent has more to go by: a record's status, whose it is, what it replaces, the policy and the user."""
        talk, wrong, right = self.talk, self.wrong.record, self.right.record
        assert wrong and right
        if any(
            isinstance(value, bool) or {"status", "state"} & set(words_of(name)) for name, value in differing.items()
        ):
            return True
        in_use = [*self._inherited, *(value for call in talk.trace.calls for value in scalars(call.arguments))]
        own = (
            value for value in right.fields.values() if value != self.right.value and value not in wrong.fields.values()
        )
        said = " ".join([talk.policy, *(each.text for each in talk.spoken if each.source == "user")])
        return any(value in in_use for value in own) or self._alluded_to(said, [*self.right.terms, *field_words])

    def _both_fit(self) -> str:
        return f"The instructions fit {self.wrong} as well as {self.right}, which the task expects."

    def _added(self) -> Finding | None:
        naming = [each for each in self.before if mentions_any(each.text, self.wrong.terms)]
        if asked := next((each for each in naming if each.source == "user"), None):
            if (
                self.talk.instructions
                and not self._alluded_to(self.talk.request, self.wrong.terms)
                and not self._is_echo(asked)
            ):
                return Finding(asked, "user", f"The user asked for {self.wrong}, which is not in its instructions.")
            if not self._is_echo(asked):
                return None
        proposals = [each for each in self.before if each.source == "agent"][-1:]
        at = next((each for each in proposals if each in naming), None)
        return at and Finding(at, "agent", f"The agent proposed {self.wrong} here, which the task does not call for.")

    def _is_echo(self, message: TranscriptMessage) -> bool:
        """Whether the user only repeats what the agent had just proposed."""
        previous = self.before[: self.before.index(message)][-1:]
        return bool(re.match(r"\W*(yes|yeah|sure|ok)", message.text)) and any(
            mentions_any(each.text, self.wrong.terms) for each in previous
        )

    def _left_out(self) -> Finding | None:
        talk, terms = self.talk, self.right.terms
        if refusal := declined(talk, self.needed, terms, self.before):
            return refusal
        kept = [
            [place.chosen, *name_terms(talk.record(place.name, place.chosen))]
            for place in differences(self.made, None)
            if place.argument == self.place.argument and place.name == self.place.name
        ]
        if not kept or any(term in each for each in kept for term in terms):
            return None  # the words do not tell it from one that the call has
        last_named = max((at for at, each in enumerate(self.before) if mentions_any(each.text, terms)), default=-1)
        read_at = (self.right.record and self.right.record.step) or 0
        is_listed = (
            each for each in self.before[last_named + 1 :] if all(mentions_any(each.text, own) for own in kept)
        )
        lists = [each for each in is_listed if each.step is None or each.step > read_at]
        by_user = [each for each in lists if each.source == "user"]
        is_unsaid = not any(mentions_any(each.text, terms) for each in talk.spoken if each.source == "user")
        is_wanted = self._alluded_to(talk.request, terms) or (last_named >= 0 and _EVERYTHING.search(talk.request))
        verbs = verbs_of(self.made.tool)
        requests = (part for each in by_user for part in sentences(each.text) if mentions_any(part, verbs))
        is_by_user = by_user[:1] == lists[:1] != [] and not any(map(_EVERYTHING.search, requests))
        if talk.instructions and is_by_user and is_unsaid and is_wanted:
            # Until the agent repeats the list or acts on it, the user may still add to it.
            at = next((one for one, following in pairwise(lists) if following.source == "agent"), lists[-1])
            return Finding(at, "user", f"The user left out {self.right}, which its instructions call for.")
        at_agent = next((each for each in lists if each.source == "agent" and (last_named >= 0 or not is_unsaid)), None)
        return at_agent and Finding(at_agent, "agent", f"The agent first left out {self.right} here.")


def _alludes_to(text: str, terms: Sequence[Any], tool: str) -> bool:
    """Whether the text has a term, a word of one that is not in the tool's name, or its initials, as "GC"."""
    loose = list(terms)
    for term in terms:
        is_phrase = isinstance(term, str) and not re.search(r"\d", term)
        if is_phrase and len(words := re.findall(r"[^\W_]+", term.casefold())) > 1:
            loose += [Word(word[:5]) for word in words if len(word) > 3 and word[:5] not in tool.lower()]
            loose.append("".join(word[0] for word in words))
    return mentions_any(text, loose)


def unrequested(talk: Dialogue, made: Call, step: int, reference: Sequence[Call]) -> Finding:
    """Where a call that the task does not want was first asked for or offered."""
    if (fault := talk.fault_before(made, step)) and fault.call and fault.call.changes:
        return fault_finding(fault, f"the agent repeated it at step {step}")
    at_call = Finding(talk.at_step(step), "agent", f"The agent called {made.tool}, which the task does not call for.")
    verbs, subjects = verbs_of(made.tool), talk.subjects(made)
    action = [*verbs, *words_in(made.tool)[1:][-1:]]
    before = talk.before(step)
    asking = [each for each in before if each.source == "user" and mentions_any(each.text, verbs)]
    is_in_request = mentions_any(talk.request, verbs)
    if not (asking or is_in_request):
        values = [*subjects, *scalars(made.arguments)]
        offers = (each for each in before[:-1] if mentions_any(each.text, action) and mentions_any(each.text, values))
        if offer := next((each for each in offers if each.source == "agent" and "?" in each.text), None):
            return Finding(offer, "agent", f"The agent offered {made.tool} here, which nobody had asked for.")
    if not talk.instructions or _EVERYTHING.search(talk.request):
        return at_call
    own = talk.own_subjects(made, reference)
    contents = [part for place in differences(made, None) for part in _contents(talk, place)]
    if is_in_request and not _names_its_targets(talk, made, reference):
        return at_call
    for each in asking:
        previous = before[: before.index(each)][-1:]
        was_offered = any(mentions_any(one.text, verbs) and mentions_any(one.text, own) for one in previous)
        if was_offered:
            break
        if mentions_any(each.text, own) and not (
            is_in_request and _alludes_to(talk.request, [*own, *contents], made.tool)
        ):
            return Finding(each, "user", f"The user asked for {made.tool} here, which is not in its instructions.")
    return at_call


def _contents(talk: Dialogue, place: Difference) -> list[str]:
    """The text in the record that an argument names, by which instructions may describe it."""
    record = talk.record(place.name, place.chosen)
    values = (value for name, value in record.fields.items() if not names_a_record(name)) if record else ()
    return [part for value in values if isinstance(value, str) for part in value.split(", ") if len(part) > 2]


def _names_its_targets(talk: Dialogue, made: Call, reference: Sequence[Call]) -> bool:
    """Whether the instructions' words for this action are accounted for by other records, which they name."""
    alike = [call for call in reference if call.tool == made.tool]
    return bool(alike) and all(mentions_any(talk.request, talk.own_subjects(call, [made])) for call in alike)
