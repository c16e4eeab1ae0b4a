"""Counts of what one named record holds, and of the records of one type. English only."""

import re

from ..tool_schemas import words_of
from .counted import MAX_MEMBERS, PLANNED, Count, stem
from .given import Given

_IN_STOCK = re.compile(r" (?:available|left|remaining|at \W\d)")
_AFTER_AN_ID = re.compile(r"(\w*\d\w*)(?: \(|: )\Z")
_HAS = re.compile(r"\b(?:you have|saved:) \Z")
_ALL_OF_THEM = re.compile(r"[:.,]| on file| (?:in|on) your (?:profile|account)(?! that)")
_SPENT = re.compile(r"expired|inactive|closed|: ?(?:false|0(?:\.0+)?[,}])")
_TYPE_KEYS = ("type", "source", "kind", "category")


def by_record(count: Count, given: Given) -> str | None:
    """A count such as "3 seats left" that differs from the field of the record named beside or above it."""
    lines, at = count.message.lower_lines, count.sentence.line
    is_labelled = count.is_field and "available" in count.before and not count.after.strip(". ")
    if not (is_labelled or _IN_STOCK.match(count.after)) or re.search(r"\b(?:after|would|will|if)\b", lines[at]):
        return None
    named = []
    for line in reversed(lines[max(at - 12, 0) : at + 1]):
        words = [word for word in count.message.ids[:40] if word in line]
        if named := [found for word in words if (found := given.records_named(word))]:
            break
        if line[:1].isalpha() and line is not lines[at]:
            return None  # the record above belongs to another passage
    if len(named) != 1 or any(call.changes for call in given.calls_of_turn()):
        return None
    fields = [
        (key, value)
        for record in named[0]
        for each in record.family(12)
        for key, value in each.numbers
        if count.noun in f"{each.path.rpartition('/')[2] if not each.is_listed else ''} {key}".lower()
    ]
    # The field may hold what was taken, or the whole, from which the rest is worked out.
    if not fields or count.value == sum(value for _, value in fields):
        return None
    if not any(re.search("availab|left|remain|free|stock", str(each.fields).lower()) for each in named[0]):
        return None
    fields = [each for each in fields if all(word in lines[at] for word in words_of(each[0]))] or fields
    if any(count.value == value for _, value in fields) or count.is_in(given.from_user):
        return None
    return f"{fields[-1][0]} of {named[0][0].name} is {fields[-1][1]:g}"


def by_owner(count: Count, given: Given) -> str | None:
    """A count that follows an id, as in "A1042 (3 items)", and exceeds that record's list."""
    if len(count.phrase) > 1 or not (found := _AFTER_AN_ID.search(count.before)):
        return None
    owners = given.records_named(found[1])
    lists = [value for each in owners for key, value in each.fields.items() if stem(str(key)) == count.noun]
    if not lists or any(type(each) is not list or "q" in "".join(map(_keys, each[:1])) for each in lists):
        return None  # a member with a quantity stands for several
    is_too_many = count.value > max(map(len, lists)) and not PLANNED.search(count.sentence.lower)
    return f"{owners[-1].name} has {len(lists[-1])}" if is_too_many else None


def _keys(member: object) -> str:
    return " ".join(str(key).lower() for key in member) if isinstance(member, dict) else ""


def by_type(count: Count, given: Given) -> str | None:
    """A count such as "you have two gift cards", where a list gives each member's type."""
    if not _HAS.search(count.before):
        return None
    kind = "_".join([*count.phrase[:-1], count.noun])
    if not given.replies_hold(f'"{kind}"'):
        return None
    sizes = [
        sum(isinstance(one, dict) and kind in map(one.get, _TYPE_KEYS) for one in each.members[:MAX_MEMBERS])
        for source in given.replies
        if f'"{kind}"' in source.lower
        for each in source.reply.collections[:200]
    ]
    if not any(sizes) or count.value in sizes or count.value == sum(sizes):
        return None
    may_be_spent = any(_SPENT.search(each.lower) for each in given.replies if f'"{kind}"' in each.lower)
    is_wrong = count.value > sum(sizes) or (_ALL_OF_THEM.match(count.after) and not may_be_spent)
    return f"the reply lists {max(sizes)}" if is_wrong else None
