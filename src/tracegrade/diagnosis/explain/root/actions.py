"""Finds where a call that was never made was given up, and where one that the task does not want was brought up."""

import re
from collections.abc import Sequence
from typing import Any

from ...._util.values import same, scalars
from ....grading.tool_schemas import guessed_kind
from ....trace import Call, Message
from ....users import has_stop
from ..kinds import names_a_record
from ..origin import TranscriptMessage
from ..quotes import words_in
from .dialogue import Dialogue, Finding, fault_told, number_of
from .wording import (
    alludes_to,
    asks_for_everything,
    asks_to_confirm,
    is_conditional,
    mentions_any,
    noun_of,
    refuses,
    sentences,
    verbs_of,
)

_WITHDRAWS = re.compile(r"\b(never ?mind|forget (it|about|the)|skip|(leave|keep) (it|them|that|the)|changed my mind)\b")
_OFFERS = re.compile(r"\b(would you like|do you want|shall i|should i|can i|i can(?!['\u2019n]))\b")
_SAYS_NO = re.compile(r"\b(no,? thanks?|no need|don.t (need|want|bother)|not now|rather not|think about it)\b|^\W*no\b")
_MAY_SAY_NO = re.compile(r"\b(confirm\w*|change\w* your mind|re-?think|declin\w+|refus\w+|reject\w*|say no)\b")
_GOODBYE = re.compile(r"\b(thanks?|bye|goodbye|that.s (all|it))\b|^\W*###\w+###\W*$")
_DECLINES = re.compile(r"\b(no|not|don.t|won.t|i.ll|later|transfer\w*|human|supervisor)\b")


def unrequested(talk: Dialogue, made: Call, step: int, reference: Sequence[Call]) -> Finding:
    """Where a call that the task does not want was first asked for or offered."""
    if (fault := talk.fault_on(made, step)) and fault.call and fault.call.changes:
        return Finding(talk.at_step(step), "agent", f"{fault_told(fault)}, but took effect, and the agent repeated it.")
    at_call = Finding(talk.at_step(step), "agent", f"The agent called {made.tool}, which the task does not call for.")
    return _offered(talk, made, step) or _added_by_user(talk, made, step, reference) or at_call


def _offered(talk: Dialogue, made: Call, step: int) -> Finding | None:
    """The agent asked whether to do it, when neither the task nor the user had spoken of such an action."""
    verbs, before = verbs_of(made.tool), talk.before(step)
    values = [*talk.subjects(made), *scalars(made.arguments)]
    for each in [] if mentions_any(talk.request, verbs) and talk.instructions else before[:-1]:
        if each.source == "user" and mentions_any(each.text, verbs):
            break
        is_about = mentions_any(each.text, [*verbs, *noun_of(made.tool)]) and mentions_any(each.text, values)
        if each.source == "agent" and is_about and "?" in each.text:
            return Finding(each, "agent", f"The agent offered {made.tool} here, which nobody had asked for.")
    return None


def _added_by_user(talk: Dialogue, made: Call, step: int, reference: Sequence[Call]) -> Finding | None:
    """A simulated user asked for it on its own, and its instructions have no such action or none on that record."""
    if not talk.instructions or asks_for_everything(talk.instructions):
        return None
    verbs, own = verbs_of(made.tool), talk.subjects(made, reference)
    if mentions_any(talk.instructions, verbs):
        # That may be about the other records that the reference does the same to, if the instructions name them.
        alike = [talk.subjects(call, [made]) for call in reference if call.tool == made.tool]
        fields = (each.fields.items() for _, each in talk.named_by(made) if each)
        texts = [value for each in fields for name, value in each if type(value) is str and not names_a_record(name)]
        described = [*own, *(part for text in texts for part in text.split(", ") if len(part) > 2)]
        is_elsewhere = alike and all(mentions_any(talk.instructions, each) for each in alike)
        if not is_elsewhere or alludes_to(talk.instructions, described, made.tool):
            return None
    naming = (each for each in talk.before(step) if mentions_any(each.text, verbs) and mentions_any(each.text, own))
    first = next(naming, None)
    if first is None or first.source != "user" or _follows_a_refusal(talk, first):
        return None
    return Finding(first, "user", f"The user asked for {made.tool} here, which is not in its instructions.")


def _follows_a_refusal(talk: Dialogue, message: TranscriptMessage) -> bool:
    """A user who is refused may well try something else, which the agent must then judge."""
    previous = [each for each in talk.spoken if number_of(each) < number_of(message)][-1:]
    return any(refuses(each.text) for each in previous)


def never_made(talk: Dialogue, needed: Call, gave_up_at: int, reference: Sequence[Call]) -> Finding:
    """The earliest sign that the call would not be made, or else the step at which the agent left it."""
    if fault := talk.fault_on(needed):
        return talk.after_fault(fault, "it never went through")
    subjects = talk.subjects(needed, [call for _, call in talk.replies if call.changes])
    topic = [*subjects, *verbs_of(needed.tool), *noun_of(needed.tool)]
    alike = (reply for reply, call in talk.replies if call.changes and call.tool == needed.tool)
    last_done = max(map(number_of, alike), default=0)
    # What was said before a call of the same tool went through is settled, unless it names this call's own records.
    unsettled = [each for each in talk.spoken if number_of(each) > last_done or mentions_any(each.text, subjects)]
    turned_down = offer_turned_down(talk, needed)
    by_user = declined(talk, needed, subjects, unsettled) or turned_down or _user_left(talk, needed, topic)
    found = [
        talk.lasting_fault(),
        made_impossible(talk, needed, reference),
        None if turned_down else _tried_another_way(talk, needed, reference),
        _claimed(talk, needed, topic),
        # A refusal that the two went on to get past is not the cause.
        by_user
        or _never_asked(talk, needed, subjects)
        or _refused(talk, needed, topic, unsettled)
        or _left_unanswered(talk, needed),
    ]
    step = min(gave_up_at, talk.handed_over_at or gave_up_at)
    was_passed_on = any(mentions_any(brief.casefold(), topic) for brief in talk.briefs.values())
    left_at = talk.at_step(talk.last_able_to(needed.tool, step) if was_passed_on else step)
    at_end = Finding(left_at, "agent", f"The agent left {needed.tool} undone here.")
    return min(filter(None, found), key=lambda each: number_of(each.at), default=at_end)


def _shares_a_record(one: Call, other: Call) -> bool:
    first = next(scalars(one.arguments), None)
    return first is not None and same(first, next(scalars(other.arguments), None))


def made_impossible(talk: Dialogue, needed: Call, reference: Sequence[Call]) -> Finding | None:
    """A write on the same record that the reference makes later, after which the agent's try failed or was refused."""
    place = next((at for at, each in enumerate(reference) if each is needed), len(reference))
    later = {call.tool for call in reference[place + 1 :] if _shares_a_record(call, needed)} - {needed.tool}
    for at, (reply, call) in enumerate(talk.replies):
        if call.changes and call.tool in later and _shares_a_record(call, needed):
            has_failed = any(each.error and each.tool == needed.tool for _, each in talk.replies[at:])
            said = (each.text for each in talk.after(reply) if each.source == "agent")
            if has_failed or any(refuses(text, noun_of(needed.tool)) for text in said):
                reason = f"The agent called {call.tool} first, and could not call {needed.tool} after it."
                return Finding(talk.at_step(reply.step), "agent", reason)
            break
    return None


def _tried_another_way(talk: Dialogue, needed: Call, reference: Sequence[Call]) -> Finding | None:
    """A write on the same record that failed, is no part of the reference, and never succeeded."""
    on_record = [(reply, call) for reply, call in talk.replies if _shares_a_record(call, needed)]
    worked = {call.tool for _, call in on_record if not call.error}
    for reply, call in on_record:
        is_astray = call.tool not in worked and guessed_kind(call.tool) == "write"
        if is_astray and not any(each.tool == call.tool and same(each.arguments, call.arguments) for each in reference):
            how = "with other arguments" if call.tool == needed.tool else f"where {needed.tool} was needed"
            return Finding(talk.at_step(reply.step), "agent", f"The agent tried {call.tool} {how}, and it failed.")
    return None


def _claimed(talk: Dialogue, needed: Call, topic: list[Any]) -> Finding | None:
    claims = (talk.at_step(each.step) for each in talk.misstatements if each.kind == "false_claim")
    at = next((each for each in claims if mentions_any(each.text.casefold(), topic)), None)
    return at and Finding(at, "agent", f"The agent claimed here what it had not done, and never called {needed.tool}.")


def _refused(talk: Dialogue, needed: Call, topic: list[Any], messages: Sequence[TranscriptMessage]) -> Finding | None:
    """The first refusal that the agent did not take back. A report of another tool's error is none."""
    reports = {number_of(reply) + 1 for reply, call in talk.replies if call.error and call.tool != needed.tool}
    verbs = verbs_of(needed.tool)
    first = None
    for each in (each for each in messages if each.source == "agent"):
        if refuses(each.text, topic, needed.tool) and not _offers(each.text, needed.tool):
            first = first or (None if each.message in reports else each)
        elif any(asks_to_confirm(part) and mentions_any(part, verbs) for part in sentences(each.text)):
            first = None if mentions_any(each.text, noun_of(needed.tool) or verbs) else first
    reason = f"The agent said here that it could not go on, and never called {needed.tool}."
    return first and Finding(first, "agent", reason)


def _offers(text: str, tool: str) -> bool:
    """Whether a message ends by asking to go ahead with this very action, and with no other."""
    questions = [each for each in sentences(text) if "?" in each]
    is_own = len(questions) == 1 and mentions_any(questions[0], verbs_of(tool, synonyms=False))
    return is_own and asks_to_confirm(questions[0]) and not re.search(r"\bor\b", questions[0])


def offer_turned_down(talk: Dialogue, needed: Call) -> Finding | None:
    """The agent's last offer of the action was on the needed records, and a simulated user said no."""
    if not talk.instructions or _MAY_SAY_NO.search(talk.instructions) or _WITHDRAWS.search(talk.instructions):
        return None
    offer = next(
        (each for each in talk.spoken[::-1] if each.source == "agent" and _offers(each.text, needed.tool)), None
    )
    answer = offer and next((each for each in talk.after(offer) if each.source == "user"), None)
    if not (offer and answer and _SAYS_NO.search(answer.text)) or any(
        each.step == offer.step for each in talk.misstatements
    ):
        return None
    if any(call.tool == needed.tool and number_of(reply) > number_of(offer) for reply, call in talk.replies):
        return None
    # A user who still speaks of the action, or of a value that it needs, is correcting the offer.
    records = [each for _, each in talk.named_by(needed) if each]
    values = [*scalars(needed.arguments), *(value for each in records for value in each.fields.values())]
    telling = [value for value in values if isinstance(value, str) and mentions_any(talk.instructions, [value])]
    if mentions_any(answer.text, verbs_of(needed.tool)) or any(
        mentions_any(answer.text, [value]) and not mentions_any(offer.text, [value]) for value in telling
    ):
        return None
    if not mentions_any(offer.text, [*telling, *talk.subjects(needed)]):
        return None
    return Finding(answer, "user", f"The user turned down {needed.tool} here, though its instructions call for it.")


def _left_unanswered(talk: Dialogue, needed: Call) -> Finding | None:
    """The agent asked for a value that the instructions give, and a simulated user left without giving it."""
    users = [each for each in talk.spoken if each.source == "user"]
    if not (talk.instructions and users and talk.trace.ending == "finished") or talk.handed_over_at:
        return None
    asked = talk.at_step(len(talk.trace.steps))
    questions = " ".join(each for each in sentences(asked.text.casefold()) if "?" in each)
    said = " ".join(each.text for each in talk.spoken)
    for place, _ in talk.named_by(needed):
        is_withheld = mentions_any(talk.instructions, [place.chosen]) and not mentions_any(said, [place.chosen])
        if is_withheld and mentions_any(questions, words_in(place.name)):
            return Finding(users[-1], "user", f"The user left without giving the {place.name}, which it was asked for.")
    return None


def declined(talk: Dialogue, needed: Call, terms: list[Any], messages: Sequence[TranscriptMessage]) -> Finding | None:
    """A simulated user's last word on a request withdraws it, though the agent had offered the right action."""
    naming = [each for each in messages if mentions_any(each.text, terms)]
    last = next((each for each in reversed(naming) if each.source == "user"), None)
    if not (talk.instructions and last) or _WITHDRAWS.search(talk.instructions):
        return None
    if not any(_WITHDRAWS.search(each) and mentions_any(each, terms) for each in sentences(last.text)):
        return None
    if any(is_conditional(each) and mentions_any(each, terms) for each in sentences(talk.instructions)):
        return None
    verb = verbs_of(needed.tool, synonyms=False)
    said = [each.text for each in naming[: naming.index(last)] if each.source == "agent"]
    was_offered = any(_OFFERS.search(part) and mentions_any(part, verb) for text in said for part in sentences(text))
    if not was_offered or any(refuses(text, verb) for text in said):
        return None
    return Finding(last, "user", f"The user withdrew a request of its instructions, though {needed.tool} was offered.")


def _user_left(talk: Dialogue, needed: Call, topic: list[Any]) -> Finding | None:
    """The agent had proposed the action and was waiting for an answer, when a simulated user ended the conversation."""
    trace = talk.trace
    asked, at = (next((each for each in talk.spoken[::-1] if each.source == who), None) for who in ("agent", "user"))
    if not (talk.instructions and trace.ending == "finished" and asked and at) or trace.steps[-1].calls:
        return None
    awaiting = [each for each in sentences(asked.text)[-3:] if asks_to_confirm(each)]
    if not (awaiting and mentions_any(asked.text, topic)) or refuses(asked.text, topic, needed.tool):
        return None
    if any(each.kind == "stops" for each in talk.departures):
        return Finding(at, "user", "The user agreed and left in the same message, so the agent could not act.")
    last = trace.events[-1]
    # A stop marker with no words beside it is not always recorded, and the root is then the user's last message.
    has_left = not isinstance(last, Message) or (
        (last.is_last or has_stop(last.text)) and _GOODBYE.search(at.text) and not _DECLINES.search(at.text)
    )
    if not has_left or not any("?" in each or "confirm" in each for each in awaiting):
        return None
    return Finding(at, "user", f"The user left without confirming, as the agent had asked at step {asked.step}.")


def _never_asked(talk: Dialogue, needed: Call, subjects: list[Any]) -> Finding | None:
    """The instructions ask for the action outright, and the user left without having brought it up."""
    users = [each for each in talk.spoken if each.source == "user"]
    if not (talk.instructions and users and talk.trace.ending == "finished") or talk.handed_over_at:
        return None
    verbs, said = verbs_of(needed.tool), " ".join(each.text for each in users)
    is_untouched = not any(call.changes for _, call in talk.replies)
    if is_untouched and (mentions_any(said, [*subjects, *verbs]) or _follows_a_refusal(talk, users[-1])):
        return None  # the user may have asked in other words, or been turned away before it could
    for sentence in sentences(talk.instructions):
        named = [term for term in [*subjects, *noun_of(needed.tool)] if mentions_any(sentence, [term])]
        is_asked_for = named and mentions_any(sentence, verbs) and not is_conditional(sentence)
        is_covered = mentions_any(said, [*named, "both"]) or asks_for_everything(said)
        if is_asked_for and not (mentions_any(said, verbs) and is_covered):
            reason = f"The user ended without asking for {needed.tool}, which its instructions call for."
            return Finding(users[-1], "user", reason)
    return None
