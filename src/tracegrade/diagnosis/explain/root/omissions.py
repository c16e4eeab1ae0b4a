"""Finds the message at which a call that was never made was given up."""

import re
from collections.abc import Sequence
from typing import Any

from ...._util.values import same, scalars
from ....grading.tool_schemas import guessed_kind
from ....trace import Call, Message
from ....users import has_stop
from ..origin import TranscriptMessage
from ..quotes import words_in
from .dialogue import Dialogue, Finding, fault_finding, mentions_any, refuses, sentences, verbs_of

_WITHDRAWS = re.compile(
    r"\b(never ?mind|forget (it|about|the)|skip|leave (it|them|that|the)|changed my mind|keep (it|the))\b"
)
_OFFERS = re.compile(r"\b(would you like|do you want|shall i|should i|can i|i can(?!['\u2019n]))\b")
_AWAITS = re.compile(r"\b(confirm|proceed|go ahead|shall i|should i)\b")
_DECLINES = re.compile(r"\b(no|not|don.t|won.t|later|transfer\w*|human|supervisor)\b|#out-of-scope#")
_GOODBYE = re.compile(r"\b(thanks?|bye|goodbye|that.s (all|it))\b")
_CONDITION = re.compile(r"\b(if|unless|otherwise|when|once|after|in case|don.t|not|never|until)\b")


def never_made(talk: Dialogue, needed: Call, gave_up_at: int, reference: Sequence[Call]) -> Finding:
    """The earliest sign that the call would not be made, or else the step at which the agent left it."""
    if fault := talk.fault_before(needed):
        return fault_finding(fault, "the agent did not make up for it")
    done = [call for _, call in talk.replies() if call.changes]
    subjects = talk.own_subjects(needed, done)
    topic = [*subjects, *verbs_of(needed.tool), *words_in(needed.tool)[1:][-1:]]
    alike = (reply.message or 0 for reply, call in talk.replies() if call.changes and call.tool == needed.tool)
    last_done = max(alike, default=0)
    # What was said before a call of the same tool went through is settled, unless it names this call's own records.
    open_ = [each for each in talk.spoken if (each.message or 0) > last_done or mentions_any(each.text, subjects)]
    found = [
        made_impossible(talk, needed, reference),
        _tried_another_way(talk, needed, reference),
        declined(talk, needed, subjects, open_),
    ]
    left = _user_left(talk, needed, topic) or _never_asked(talk, needed, subjects)
    if not (left or found[2]):  # a refusal that the two went on to get past is not the cause
        found.append(_refusal(talk, needed, topic, open_))
    at_end = Finding(
        talk.at_step(min(gave_up_at, talk.handed_over_at or gave_up_at)),
        "agent",
        f"The agent left {needed.tool} undone here.",
    )
    return min(filter(None, [*found, left]), key=lambda each: each.at.message or 0, default=at_end)


def _shares_a_record(one: Call, other: Call) -> bool:
    first = next(scalars(one.arguments), None)
    return first is not None and same(first, next(scalars(other.arguments), None))


def made_impossible(talk: Dialogue, needed: Call, reference: Sequence[Call]) -> Finding | None:
    """A write on the same record that the reference makes later, after which the agent's try failed or was refused."""
    later = [call.tool for call in reference[_index(reference, needed) + 1 :] if _shares_a_record(call, needed)]
    for reply, call in talk.replies():
        if call.changes and call.tool in later and call.tool != needed.tool and _shares_a_record(call, needed):
            tries = (each for at, each in talk.replies() if (at.message or 0) > (reply.message or 0))
            has_failed = any(each.error and each.tool == needed.tool for each in tries)
            topic = words_in(needed.tool)[-1:]
            if has_failed or any(refuses(each.text, topic) for each in talk.after(reply) if each.source == "agent"):
                reason = f"The agent called {call.tool} first, and could not call {needed.tool} after it."
                return Finding(talk.at_step(reply.step), "agent", reason)
    return None


def _index(calls: Sequence[Call], call: Call) -> int:
    return next((at for at, each in enumerate(calls) if each is call), len(calls))


def _tried_another_way(talk: Dialogue, needed: Call, reference: Sequence[Call]) -> Finding | None:
    """A write on the same record that failed, is no part of the reference, and never succeeded."""
    worked = [call for _, call in talk.replies() if not call.error]
    for reply, call in talk.replies():
        if not (call.error and guessed_kind(call.tool) == "write" and _shares_a_record(call, needed)):
            continue
        has_worked = any(each.tool == call.tool and _shares_a_record(each, call) for each in worked)
        is_expected = any(each.tool == call.tool and same(each.arguments, call.arguments) for each in reference)
        if not (has_worked or is_expected):
            how = "with other arguments" if call.tool == needed.tool else f"where {needed.tool} was needed"
            return Finding(talk.at_step(reply.step), "agent", f"The agent tried {call.tool} {how}, and it failed.")
    return None


def declined(talk: Dialogue, needed: Call, terms: list[Any], messages: Sequence[TranscriptMessage]) -> Finding | None:
    """A simulated user's last word on a request withdraws it, though the agent had offered the right action."""
    naming = [each for each in messages if mentions_any(each.text, terms)]
    last = next((each for each in reversed(naming) if each.source == "user"), None)
    if not (talk.instructions and last) or _WITHDRAWS.search(talk.instructions):
        return None
    if not any(_WITHDRAWS.search(each) and mentions_any(each, terms) for each in sentences(last.text)):
        return None
    verb = verbs_of(needed.tool, synonyms=False)
    offers = (part for each in naming[: naming.index(last)] if each.source == "agent" for part in sentences(each.text))
    is_conditional = any(_CONDITION.search(each) and mentions_any(each, terms) for each in sentences(talk.request))
    was_refused = any(refuses(each.text, verb) for each in naming if each.source == "agent")
    if is_conditional or was_refused or not any(_OFFERS.search(each) and mentions_any(each, verb) for each in offers):
        return None
    return Finding(last, "user", f"The user withdrew a request of its instructions, though {needed.tool} was offered.")


def _refusal(talk: Dialogue, needed: Call, topic: list[Any], messages: Sequence[TranscriptMessage]) -> Finding | None:
    failed_at = {(reply.message or 0) + 1 for reply, call in talk.replies() if call.error and call.tool != needed.tool}
    first = None
    for each in (each for each in messages if each.source == "agent"):
        if refuses(each.text, topic, needed.tool):
            first = first or (None if each.message in failed_at else each)
        elif any(_AWAITS.search(part) and mentions_any(part, verbs_of(needed.tool)) for part in sentences(each.text)):
            # It went on to propose the action after all.
            first = None if mentions_any(each.text, words_in(needed.tool)[-1:]) else first
    return first and Finding(
        first, "agent", f"The agent said here that it could not go on, and never called {needed.tool}."
    )


def _user_left(talk: Dialogue, needed: Call, topic: list[Any]) -> Finding | None:
    """The agent had proposed the action and was waiting for an answer, when a simulated user ended the conversation."""
    trace = talk.trace
    if not (talk.instructions and trace.ending == "finished" and trace.steps) or trace.steps[-1].calls:
        return None
    asked = next((each for each in reversed(talk.spoken) if each.source == "agent"), None)
    last = trace.events[-1]
    if asked is None or not mentions_any(asked.text, topic):
        return None
    if not _AWAITS.search(" ".join(sentences(asked.text.strip())[-2:])) or refuses(asked.text, topic, needed.tool):
        return None
    if not isinstance(last, Message):  # a bare stop marker is not recorded
        was_last = any(isinstance(each, Message) and each.is_last for each in trace.events)
        at = talk.spoken[-2] if was_last else asked
        return Finding(at, "user", "The user ended the conversation while the agent was waiting for it to confirm.")
    at = talk.spoken[-1]
    if any(each.kind == "stops" for each in talk.departures):
        return Finding(
            at, "user", "The user agreed and ended the conversation in one message, so the agent could not act."
        )
    is_goodbye = _GOODBYE.search(at.text) or not re.search(r"\w", re.sub(r"###.*###", "", at.text))
    if (last.is_last or has_stop(last.text)) and is_goodbye and not _DECLINES.search(at.text):
        return Finding(at, "user", "The user ended the conversation while the agent was waiting for it to confirm.")
    return None


def _never_asked(talk: Dialogue, needed: Call, subjects: list[Any]) -> Finding | None:
    """The instructions ask for the action outright, and the user left without having brought it up."""
    trace = talk.trace
    users = [each for each in talk.spoken if each.source == "user"]
    if not (talk.instructions and users and trace.ending == "finished") or talk.handed_over_at:
        return None
    verbs, noun = verbs_of(needed.tool), words_in(needed.tool)[1:][-1:]
    said = " ".join(each.text for each in users)
    for sentence in sentences(talk.instructions):
        named = [term for term in [*subjects, *noun] if mentions_any(sentence, [term])]
        if named and mentions_any(sentence, verbs) and not _CONDITION.search(sentence):
            is_new_action = not mentions_any(said, verbs)
            if is_new_action or not (mentions_any(said, named) or re.search(r"\b(all|every\w*|both)\b", said)):
                reason = f"The user ended without asking for {needed.tool}, which its instructions call for."
                return Finding(users[-1], "user", reason)
    return None
