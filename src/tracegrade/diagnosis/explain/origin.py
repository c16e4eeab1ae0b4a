"""Traces a wrong value, in a call or in a reply, back to the message in which it first appeared."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypedDict

from ..._util.values import MISSING, is_number, normalise_numbers, same, scalars, shorten
from ...grading.evidence import Evidence, mentions
from ...trace import Call, CheckResult, Message, Step, Trace

Speaker = Literal["user", "tool", "agent", "policy", "nobody"]

_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{1,2}:\d{2}(:\d{2})?")
_AMOUNT = re.compile(r"\D{0,4}[\d,.]+( ?[A-Z]{3})?")
_TOKEN = re.compile(r"\w+(?:[.-]\w+)*")


class ValueOrigin(TypedDict):
    """Where a wrong value first appeared: whose message it was in, and that message's number, counted from 1."""

    argument: str | None
    value: Any
    source: Speaker
    message: int | None
    step: int | None
    turn: int | None
    tool: str | None
    excerpt: str | None


class TranscriptMessage(NamedTuple):
    """One message of the conversation as a chat transcript has it: each tool reply is a message too."""

    source: Speaker
    message: int | None = None  # counted from 1
    step: int | None = None
    turn: int | None = None
    text: str = ""
    call: Call | None = None


def transcript(trace: Trace) -> Iterator[TranscriptMessage]:
    number, prompts = 0, trace.prompts()
    for event in trace.events:
        number += 1
        if isinstance(event, Message):
            yield TranscriptMessage(
                "policy" if event.role == "system" else "user", number, None, event.turn, event.text
            )
            number += len(event.calls)
            continue
        if event.index in prompts:
            yield TranscriptMessage("policy", None, None, event.turn, prompts[event.index])
        written = [event.text, *(json.dumps(list(scalars(call.arguments)), ensure_ascii=False) for call in event.calls)]
        yield TranscriptMessage("agent", number, event.index, event.turn, " ".join(filter(None, written)))
        for call in event.calls:
            number += 1
            yield TranscriptMessage("tool", number, event.index, event.turn, call.result or "", call)


def first_appearance(trace: Trace, value: Any, before_step: int) -> TranscriptMessage:
    """The first message before a step that holds the value. The policy counts only if no other message does."""
    in_policy = None
    for passage in transcript(trace):
        if passage.step == before_step:
            break
        if _holds(passage, value):
            if passage.source != "policy":
                return passage
            in_policy = in_policy or passage
    return in_policy or TranscriptMessage("nobody")


def _holds(passage: TranscriptMessage, value: Any) -> bool:
    """Whether the message holds the value. Digits inside a date, or inside text in a tool's reply, are not a number."""
    if not is_number(value):
        return mentions(passage.text.casefold(), value)
    if passage.call and (fields := fields_of(passage.text)):
        return any(same(found, value) or _is_amount(found, value) for _, found in fields)
    return mentions(_DATE_OR_TIME.sub(" ", passage.text).casefold(), value)


def _is_amount(found: Any, value: Any) -> bool:
    return isinstance(found, str) and bool(_AMOUNT.fullmatch(found)) and mentions(found, value)


def differing_values(call: Call, other: Call) -> Iterator[tuple[str, Any]]:
    """The argument values of `call` that the same argument of `other` lacks, each with the argument's name."""
    for name, argument in call.arguments.items():
        theirs = list(scalars(other.arguments.get(name, MISSING)))
        yield from ((name, value) for value in scalars(argument) if not any(same(value, each) for each in theirs))


def origin_json(name: str | None, value: Any, passage: TranscriptMessage) -> ValueOrigin:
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
    """The scalar values of a JSON reply, each with its key."""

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
    fields = fields_of(reply)
    return next((name for name, at in fields if same(at, value) or (is_number(value) and _is_amount(at, value))), None)


def wrong_reply_at(trace: Trace, check: CheckResult) -> tuple[int | None, Any]:
    """The step, and the wrong answer that it gave in place of the expected one, if there is one.

    Without a wrong answer, it is the first reply after the right one had been read, or else the last step.
    """
    if check.step is not None:
        return check.step, None
    steps = trace.steps
    wanted = list(scalars(check.expected))
    replies = [step for step in steps if step.turn and step.text]
    if len(wanted) == 1 and (found := next(_wrong_answers(trace, replies, wanted[0]), None)):
        return found
    results = [(step.index, (call.result or "").casefold()) for step in steps for call in step.calls if not call.error]
    read_at = next((index for index, text in results if any(mentions(text, value) for value in wanted)), len(steps))
    return next((step.index for step in replies if step.index > read_at and not step.calls), len(steps) or None), None


def _wrong_answers(trace: Trace, replies: list[Step], right: Any) -> Iterator[tuple[int, Any]]:
    """A value of the same kind as the right one: read from the same field, or like it in shape and worked out."""
    fields = [field for call in trace.calls for field in fields_of(call.result or "")]
    names = {name for name, value in fields if _text(value) == _text(right)}
    rivals = [value for name, value in fields if name in names and _text(value) != _text(right)]
    evidence = Evidence(trace)
    for reply in replies:
        said = reply.text.casefold()
        yield from ((reply.index, rival) for rival in rivals if mentions(said, rival))
        if not rivals and any(map(str.isdigit, _text(right))):
            alike = (token for token in _TOKEN.findall(said.replace(",", "")) if _shape(token) == _shape(_text(right)))
            for token in alike:
                value = normalise_numbers(float(token)) if re.fullmatch(r"\d{1,15}(\.\d+)?", token) else token
                if evidence.source_of(value, reply.index) is None:
                    yield reply.index, value


def _text(value: Any) -> str:
    return str(normalise_numbers(value)).casefold()


def _shape(text: str) -> str:
    return re.sub(r"\.9+$", ".9", re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", text)))
