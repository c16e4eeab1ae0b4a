"""Counts that differ from what the user asked for, or from the call that they describe. English only."""

import re
from collections.abc import Iterable

from ...trace import Call, Message
from ..tool_schemas import guessed_kind
from .counted import NUMBER, Count, fields_of, value_of
from .given import Given

_BARE = re.compile(rf"(?<![\w$.:-]){NUMBER}(?=[.,!?](?! ?\d)|$| (?:of|please|instead|then|total|in|would|is)\b)")
_ALLOWANCE = re.compile(r"\b(?:can|could|may|free|more|extra|additional)\b")
_PER_HEAD = re.compile(r"\b(?:each|per|more|another)\b")
_NEW_VALUE = re.compile(r"(?:\bfrom \d+ to|\d (?:→|->)|\b(?:add|adding|added):?|: \S+ \(|\bso) ?\Z")
_NOT_ITS_OWN = re.compile(r"allow|entitle|limit|includ|up to|max|option|availab|remain|left|\b(?:if|or|per|each)\b")


def by_request(count: Count, given: Given, sizes: set[int]) -> str | None:
    """A request that is repeated with a number that neither the user gave, nor a reply, nor their sum or difference."""
    asked = count.numbers_for(given.user_words())
    if not asked or _ALLOWANCE.search(count.before + " ".join(count.phrase)):
        return None
    known = {*asked, *sizes, *(value for _, value in fields_of(count, given))}
    follows = {abs(one + sign * other) for one in asked for other in known for sign in (1, -1) if one != other}
    is_per_head = any(_PER_HEAD.search(each.lower) and count.numbers_for([each.lower]) for each in given.from_user)
    # A number that the user says again in another message is the same request.
    sums = {sum(set(asked)), *(sum(count.numbers_for([each.lower])) for each in given.from_user)}
    if _ALLOWANCE.search(count.after[:12]) or "total" in count.sentence.lower or not given.later_calls():
        sums.add(sum(asked))
    sent = {value for _, value in _arguments(count, given.later_calls())}
    if is_per_head or count.value in {*_bare(given), *known, *follows, *sums, *sent} or count.is_in(given.replies):
        return None
    return f"the user asked for {asked[-1]}"


def by_call(count: Count, given: Given) -> str | None:
    """A line of a summary that differs from the write just made, or from the one that the user then accepts."""
    if not (count.is_field or _NEW_VALUE.search(count.before)) or _ALLOWANCE.search(" ".join(count.phrase)):
        return None
    sent = _arguments(count, given.calls_of_turn())
    for event in () if sent else given.later_events():
        if isinstance(event, Message) and (count.noun in event.text.lower() or _BARE.search(event.text.lower())):
            return None  # the user may have changed the number
        if sent := _arguments(count, event.calls):
            break
    if not sent or _NOT_ITS_OWN.search(f"{count.sentence.heading} {count.before}{count.after.partition('(')[0]}"):
        return None
    values = {value for _, value in (*sent, *_arguments(count, (*given.calls, *given.later_calls())))}
    held = {value for _, value in fields_of(count, given)}
    follows = {sum(values), *(abs(one - other) for one in values for other in held | values)}
    asked = count.numbers_for(given.user_words())
    if count.before.endswith((" to ", "→ ", "-> ")):  # a new value, which is neither the old one nor the change
        held, follows = set(), set()
    if count.value in {*values, *held, *follows, *asked, *_bare(given)} or count.is_in(given.replies):
        return None
    return f"its call gives {sent[0][0]} as {sent[0][1]}"


def _bare(given: Given) -> set[int]:
    """The numbers that the user gave without a noun."""
    return {value_of(each) for source in given.from_user for each in _BARE.findall(source.lower)}


def _arguments(count: Count, calls: Iterable[Call]) -> list[tuple[str, int]]:
    """The whole numbers that writes are given in arguments named after what is counted."""
    return [
        (key, value)
        for call in calls
        for key, value in call.arguments.items()
        if type(value) is int and count.noun in key.lower() and not key.lower().endswith(("id", "number", "no"))
        if not call.error and guessed_kind(call.tool) != "read"
    ]
