"""Where a value came from: the message in which it first appeared, and whose that was."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ..._util.values import MISSING, is_number, same, scalars, shorten
from ...grading.evidence import mentions
from ...trace import Call, Message, Trace

Speaker = Literal["user", "tool", "agent", "policy", "nobody"]

_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{1,2}:\d{2}(:\d{2})?")
_AMOUNT = re.compile(r"\D{0,4}[\d,.]+( ?[A-Z]{3})?")


class Passage(NamedTuple):
    """One message of the conversation as a chat transcript has it: each tool reply is a message too."""

    source: Speaker
    message: int | None = None  # counted from 1
    step: int | None = None
    turn: int | None = None
    text: str = ""
    call: Call | None = None


def passages(trace: Trace) -> Iterator[Passage]:
    number = 0
    for event in trace.events:
        number += 1
        if isinstance(event, Message):
            yield Passage("policy" if event.role == "system" else "user", number, None, event.turn, event.text)
            number += len(event.calls)
            continue
        written = [event.text, *(json.dumps(list(scalars(call.arguments)), ensure_ascii=False) for call in event.calls)]
        yield Passage("agent", number, event.index, event.turn, " ".join(filter(None, written)))
        for call in event.calls:
            number += 1
            yield Passage("tool", number, event.index, event.turn, call.result or "", call)


def first_appearance(trace: Trace, value: Any, before_step: int) -> Passage:
    """The policy speaks of many values in general, so it counts only when nobody else has named this one."""
    in_policy = None
    for passage in passages(trace):
        if passage.step == before_step:
            break
        if _holds(passage, value):
            if passage.source != "policy":
                return passage
            in_policy = in_policy or passage
    return in_policy or Passage("nobody")


def _holds(passage: Passage, value: Any) -> bool:
    """A number is not given by the digits of a date, or of a street address in a tool's reply."""
    if not is_number(value):
        return mentions(passage.text.casefold(), value)
    if passage.call and (fields := fields_of(passage.text)):
        return any(same(found, value) or _is_amount(found, value) for _, found in fields)
    return mentions(_DATE_OR_TIME.sub(" ", passage.text).casefold(), value)


def _is_amount(found: Any, value: Any) -> bool:
    return isinstance(found, str) and bool(_AMOUNT.fullmatch(found)) and mentions(found, value)


def unlike(call: Call, other: Call) -> Iterator[tuple[str, Any]]:
    """Each argument's values that the other call's same argument lacks."""
    for name, argument in call.arguments.items():
        theirs = list(scalars(other.arguments.get(name, MISSING)))
        yield from ((name, value) for value in scalars(argument) if not any(same(value, each) for each in theirs))


def origin_json(name: str | None, value: Any, passage: Passage) -> dict[str, Any]:
    at = max(0, passage.text.casefold().find(str(value).casefold().removesuffix(".0")) - 60)
    return {
        "argument": name,
        "value": value,
        "source": passage.source,
        "message": passage.message,
        "step": passage.step,
        "turn": passage.turn,
        "tool": passage.call.tool if passage.call else None,
        "excerpt": "…" * (at > 0) + shorten(passage.text[at:], 160) or None,
    }


def fields_of(reply: str) -> list[tuple[str, Any]]:
    """The plain values of a JSON reply, each with the name that it stands under."""

    def walk(node: Any, name: str | None) -> Iterator[tuple[str, Any]]:
        if isinstance(node, dict):
            for key, item in node.items():
                yield from walk(item, key)
        elif isinstance(node, list):
            for item in node:
                yield from walk(item, name)
        elif name is not None:
            yield from ((name, value) for value in scalars(node))

    try:
        return list(walk(json.loads(reply), None))
    except (ValueError, RecursionError):
        return []


def field_holding(reply: str, value: Any) -> str | None:
    return next((name for name, found in fields_of(reply) if same(found, value)), None)
