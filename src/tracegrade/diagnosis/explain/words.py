"""Where an attempt went wrong in what it said."""

import re
from collections.abc import Iterator
from typing import Any

from ..._util.values import normalise_numbers, scalars
from ...grading.evidence import Evidence, mentions
from ...trace import CheckResult, Step, Trace
from .origin import fields_of

_TOKEN = re.compile(r"\w+(?:[.-]\w+)*")


def misspoke_at(trace: Trace, check: CheckResult) -> tuple[int | None, Any]:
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
        if names:
            yield from ((reply.index, rival) for rival in rivals if mentions(said, rival))
        elif any(map(str.isdigit, _text(right))):
            alike = (token for token in _TOKEN.findall(said.replace(",", "")) if _shape(token) == _shape(_text(right)))
            for token in alike:
                value = normalise_numbers(float(token)) if re.fullmatch(r"\d{1,15}(\.\d+)?", token) else token
                if evidence.source_of(value, reply.index) is None:
                    yield reply.index, value


def _text(value: Any) -> str:
    return str(normalise_numbers(value)).casefold()


def _shape(text: str) -> str:
    return re.sub(r"\.9+$", ".9", re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", text)))
