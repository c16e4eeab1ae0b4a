"""The kinds of mistake, by which the debugging queue groups failures."""

import re
from functools import lru_cache
from typing import Any, Literal

from ..._util.values import MISSING, is_number, same, split_pointer
from ...grading.tool_schemas import words_of
from ...trace import Call
from .case import Edit, FailedAttempt
from .origin import differing_values

MistakeKind = Literal[
    "wrong record",
    "wrong amount",
    "wrong value",  # an argument that is neither: text, a date, a choice from a list
    "wrong order of actions",
    "stopped early",
    "unrequested action",
    "wrong statement",
    "the user",
    "the task",
    "the environment",
    "crash or limit",
    "unexplained",
]

_ID_WORDS = frozenset({"id", "ids", "uuid", "key", "sku", "ref", "reference", "number", "no", "email", "account"})
_PEOPLE = ("user", "customer", "client", "patient", "member", "guest", "employee", "student", "caller")
_CONTACT_WORDS = frozenset({"phone", "telephone", "mobile", "zip", "postcode"})
_NUMBER = re.compile(r"[-+$€£]?\d[\d,]*(\.\d+)?")
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[/.]\d\d?[/.]\d{2,4}|\d\d?:\d\d.*")
_LONGEST_AMOUNT = 7  # digits, where a number is written as text


def kind_of_edit(case: FailedAttempt, edit: Edit) -> MistakeKind:
    """The kind of mistake that one edit of a repair puts right."""
    if edit.position is None:
        # A call that only a rule asks for is a check that had to come first.
        return "wrong order of actions" if edit.source is None else "stopped early"
    made = case.items[edit.position].call
    if edit.kind == "move":
        return "wrong order of actions"
    if edit.call is None:
        return "unrequested action"
    if edit.kind == "replace":
        has_acted = made.changes or (made.error and case.items[edit.position].may_write)
        return "unrequested action" if has_acted else "stopped early"
    return kind_of_arguments(made, edit.call)


def changed_arguments(made: Call, new: Call) -> list[str]:
    names = {**made.arguments, **new.arguments}
    return [name for name in names if not same(made.arguments.get(name, MISSING), new.arguments.get(name, MISSING))]


def kind_of_arguments(made: Call, needed: Call) -> MistakeKind:
    """A wrong record comes first, since a wrong amount usually follows from it."""
    paths = (change.path for call in (made, needed) for change in call.changes or ())
    keys = {token for path in paths for token in split_pointer(path)[1:2]}
    values = [*differing_values(made, needed), *differing_values(needed, made)]
    kinds = {_kind_of_value(name, value, keys) for name, value in values}
    if not values:  # the same values, in another order or another number of times
        kinds = {"wrong record" for name in changed_arguments(made, needed) if names_a_record(name)}
    ranked: tuple[MistakeKind, ...] = ("wrong record", "wrong amount")
    return next((kind for kind in ranked if kind in kinds), "wrong value")


@lru_cache(maxsize=1024)
def names_a_record(name: str) -> bool:
    """Whether an argument or a field is, by its name, an id: `order_id` and `flightNumber`, not `number_of_bags`."""
    return not _ID_WORDS.isdisjoint(list(words_of(name))[-1:])


def names_a_person(name: str) -> bool:
    """Whether an id is of the sort that people give only to be identified."""
    return name.lower().startswith(_PEOPLE)


def _kind_of_value(name: str, value: Any, keys: set[str]) -> MistakeKind:
    if _CONTACT_WORDS.intersection(words := words_of(name)) and "id" not in words and value not in keys:
        return "wrong value"
    if is_number(value):
        return "wrong record" if names_a_record(name) and value == int(value) else "wrong amount"
    if names_a_record(name):
        return "wrong record"
    if _DATE_OR_TIME.fullmatch(value):
        return "wrong value"
    if _NUMBER.fullmatch(value) and not (value.isdigit() and len(value) > _LONGEST_AMOUNT):
        return "wrong value" if "code" in words else "wrong amount"
    is_id = value in keys or (" " not in value and any(map(str.isdigit, value)))
    return "wrong record" if is_id else "wrong value"
