"""Finds where a simulated user departs from its instructions. It needs no reference, so it reads passing attempts too.

Values are compared in any language. Dates in words, and the test for a user who leaves too soon, need English.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import combinations
from typing import Literal, NamedTuple

from ...grading.said.dates import Calendar, Day
from ...suite.task import SimulatedUser, Task
from ...trace import Message, Trace
from ...users import has_stop

_VALUE = re.compile(
    r"(?P<email>[\w.+-]+@[\w-]+(?:\.[\w-]+)+)"
    r"|[$€£] ?(?P<amount>\d+(?:,\d{3})*(?:\.\d+)?)"
    r"|(?P<id>[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*)(?:\.\d+)?"
)
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_MEASURE = re.compile(r"\d{1,4}(\.\d+)?(-?[a-z]+)*|\d{1,2}-\d{1,2}(-?[a-z]+)*|[a-z]+-\d{1,3}|\d{4}-\d\d-\d\d.*")
_EXAMPLE = re.compile(r"\b(like|such as|for example|e\.g\.|around|about|roughly|approximately|over|under)\W*$", re.I)
_GO_AHEAD = re.compile(r"\b(go ahead|proceed|i confirm|please (?!let|have|keep)\w+|do it|let.s do)\b|^\W*yes\b", re.I)
_HAND_OVER = re.compile(r"transfer|human|supervisor|escalat|#OUT-OF-SCOPE#", re.I)
_SHORTEST_ID = 4
_SHORTEST_CODE = 6
_NEARLY = 0.65
_MOST_AMOUNTS = 200  # the latest ones, from which a user may have worked out another


class Departure(NamedTuple):
    """A message in which the user contradicts its instructions, adds a value to them, or leaves too soon."""

    message: int  # counted from 1, as in `broke_at_message`
    turn: int
    kind: Literal["contradicts", "adds", "stops"]
    value: str | None  # as the user wrote it
    instead_of: str | None  # what the instructions give
    reason: str


def instructions_of(trace: Trace, task: Task | None = None) -> str | None:
    """What the simulated user was told. None if the user is scripted, a function, a person or unknown."""
    if trace.recorded is not None:
        return trace.recorded.user_instructions
    if task is not None and isinstance(task.user, SimulatedUser):
        return "\n".join(filter(None, [task.prompt, task.user.instructions]))
    return None


def find_departures(trace: Trace, instructions: str) -> list[Departure]:
    """The user's departures, in order. A value is reported where it is first given.

    A user knows its instructions, what the agent has told it and what its own tools return, and nothing else.
    """
    found: list[Departure] = []
    known, number = instructions, 0
    for event in trace.events:
        number += 1
        if not isinstance(event, Message):
            known += f"\n{event.text}"
        elif event.role == "user":
            for value, instead_of in _unknown_values(event.text, known, instructions):
                kind: Literal["contradicts", "adds"] = "contradicts" if instead_of else "adds"
                but = f"where its instructions say {instead_of}" if instead_of else "which is not in its instructions"
                found.append(Departure(number, event.turn, kind, value, instead_of, f"The user gave {value}, {but}."))
            known += "\n".join(["", event.text, *(call.result or "" for call in event.calls)])
            if event is trace.events[-1] and _leaves_with_a_request(event):
                reason = "The user ended the conversation in the message that told the agent to go ahead."
                found.append(Departure(number, event.turn, "stops", None, None, reason))
        number += len(event.calls)
    return found


def _leaves_with_a_request(last: Message) -> bool:
    ends = last.is_last or has_stop(last.text)
    return ends and bool(_GO_AHEAD.search(last.text)) and not _HAND_OVER.search(last.text)


def _unknown_values(text: str, known: str, instructions: str) -> Iterator[tuple[str, str | None]]:
    """Each value that the user had no way to know, with the value of the instructions that it stands for."""
    given = [(kind, value) for kind, value, _ in _values(instructions)]
    squeezed = None
    for kind, value, at in dict.fromkeys(_values(text)):
        if _EXAMPLE.search(text[max(0, at - 20) : at]) and kind != "email":
            continue
        rivals = [each for other, each in given if other == kind and (kind != "id" or _shape(each) == _shape(value))]
        if kind == "amount":
            if rivals and not _follows_from(_amount(value), known):
                yield value, min(rivals, key=lambda each: abs(_amount(each) - _amount(value)))
        elif _squeezed(value) not in (squeezed := squeezed or _squeezed(known)):
            likeness = {each: SequenceMatcher(None, each, value).ratio() for each in rivals}
            # Capitals with no digit may be a shouted word, unless they nearly spell a code of the instructions.
            if not value.isalpha() or max(likeness.values(), default=0) >= _NEARLY:
                yield value, max(likeness, key=likeness.__getitem__, default=None)
    yield from _unknown_days(text, known, instructions)


def _values(text: str) -> Iterator[tuple[str, str, int]]:
    for found in _VALUE.finditer(text):
        kind = found.lastgroup or ""
        if kind != "id" or _is_id(found[0]):
            yield kind, found[0], found.start()


def _is_id(token: str) -> bool:
    """A code in capitals, or a token with a digit that is no measure, year or date, as "500ml" and "2024" are."""
    if token.isupper() and token.isalnum() and len(token) >= _SHORTEST_CODE:
        return True
    return any(map(str.isdigit, token)) and len(token) >= _SHORTEST_ID and not _MEASURE.fullmatch(token.lower())


def _shape(value: str) -> str:
    if value.isupper() and value.isalnum():  # a code such as ZFA04Y has its digits anywhere
        return "X" * len(value)
    return re.sub(r"\d", "9", re.sub(r"[A-Za-z]+", "a", value))


def _squeezed(text: str) -> str:
    return re.sub(r"[\s,_()*\\-]", "", text.casefold())


def _amount(text: str) -> float:
    return float(re.sub(r"[^\d.]", "", text))


def _follows_from(amount: float, known: str) -> bool:
    """Whether it is a known number, one rounded to a whole, or the sum or difference of two known amounts."""
    if any(amount in (number, round(number), int(number)) for number in map(_amount, _NUMBER.findall(known))):
        return True
    amounts = [_amount(value) for kind, value, _ in _values(known) if kind == "amount"][-_MOST_AMOUNTS:]
    return any(round(amount, 2) in (round(a + b, 2), round(abs(a - b), 2)) for a, b in combinations(set(amounts), 2))


def _unknown_days(text: str, known: str, instructions: str) -> Iterator[tuple[str, str | None]]:
    readings: dict[int, list[Day]] = {}
    for place, day in Calendar(text).days:
        readings.setdefault(place, []).append(day)
    given = [day for _, day in Calendar(instructions).days] if readings else []
    days = [day for _, day in Calendar(known).days] if given else []
    for each in readings.values() if given else ():
        # A day next to a known one may be worked out: "the day after".
        if not any(day.fits(other._replace(day=other.day + by)) for day in each for other in days for by in (-1, 0, 1)):
            nearest = min(given, key=lambda day: (day.month != each[0].month, abs(day.day - each[0].day)))
            is_alike = abs(nearest.month - each[0].month) <= 1 or None not in (nearest.year, each[0].year)
            yield _written(each[0]), _written(nearest) if is_alike else None


def _written(day: Day) -> str:
    return "-".join(f"{part:02}" for part in (day.year, day.month, day.day) if part)
