"""Repeats the reference in new sessions, to find nondeterminism and state that leaks between attempts."""

import datetime
import itertools
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ...trace import Call
from ..replay import first_divergence
from .findings import Finding
from .scripted import TaskRunner, format_call

REPEATS = 4  # before the other probes, and again after them
REPEATS_TO_EXPLAIN = 16  # once a difference has shown

_NUMBER = re.compile(r"\d{1,30}(?:\.\d+)?")
_TIME_OF_DAY = re.compile(r"\d\d:\d\d(?::\d\d)?")
_DAY = 86_400


class Instability(NamedTuple):
    """A reference that did not give the same result each time."""

    finding: Finding
    in_state: bool  # and by more than is compared by kind, so that two states cannot be compared


async def repeat_reference(runner: TaskRunner) -> Instability | None:
    """None if the repeats agree, or differ only in ids and times that no check depends on."""
    replayed = [await runner.run(runner.reference) for _ in range(REPEATS)]
    runs = [each.calls for each in replayed]
    case = next(filter(None, (_divergence(runner, run) for run in runs)), None)
    if case is None:
        return None
    replayed += [await runner.run(runner.reference) for _ in range(REPEATS_TO_EXPLAIN)]
    runs = [each.calls for each in replayed]
    at = next(at for at in range(len(runner.reference)) if any(_divergence(runner, run[: at + 1]) for run in runs))
    seen = [_observed(run[at]) for run in (runner.reference, *runs)]
    in_state = any(runner.goal_for(each).diff(each.final, runner.key.grading.comparison) for each in replayed)
    if _is_carried_over(seen):
        return Instability(_leak(runner, case), in_state)
    # Ids and times that differ are no fault, unless a check names one.
    verdicts = {bool(await runner.grade("a repeat", run)) for run in (runner.reference, *runs[:REPEATS])}
    endings = {tuple(call.error for call in run) for run in runs}
    return (
        Instability(_nondeterminism(runner, case), in_state)
        if in_state or len(verdicts) > 1 or len(endings) > 1
        else None
    )


async def stable_lookups(runner: TaskRunner, lookups: Sequence[Call]) -> list[Call]:
    """The lookups that give the same reply again when nothing was written in between."""
    return [call for call in lookups if (await runner.run([call])).calls[0].result == call.result]


async def changed_lookups(runner: TaskRunner, lookups: Sequence[Call]) -> Finding | None:
    """Repeat the stable lookups after other attempts have written. A changed reply is a leak."""
    for call in lookups:
        if (now := (await runner.run([call])).calls[0]).result == call.result:
            continue
        later = [(await runner.run([call])).calls[0].result for _ in range(REPEATS_TO_EXPLAIN)]
        if set(later) == {now.result} and not _follows_the_clock([call.result or "", now.result or ""]):
            return _leak(
                runner, f"{format_call(call)} answers differently in a fresh session after another attempt's writes"
            )
    return None


def _divergence(runner: TaskRunner, run: Sequence[Call], *, replies: bool = True) -> str | None:
    recorded = list(enumerate(runner.reference[: len(run)], 1))
    return first_divergence(recorded, run, runner.key.grading, replies=replies)


def _observed(call: Call) -> str:
    return f"{call.result} {msgspec.json.encode(call.changes).decode()}"


def _is_carried_over(seen: Sequence[str]) -> bool:
    """Whether the results suggest leaked state: none recurs, and they settle, grow or count up. Random ones do not."""
    stretches = [text for text, _ in itertools.groupby(seen)]
    if len(stretches) > len(set(stretches)) or _follows_the_clock(seen):
        return False
    recent = seen[-REPEATS_TO_EXPLAIN // 2 :]
    if len(set(recent)) == 1 or all(len(old) < len(new) for old, new in itertools.pairwise(recent)):
        return True
    numbers = [list(map(float, _NUMBER.findall(text))) for text in recent]
    if len({_NUMBER.sub("", text) for text in recent}) > 1 or len(set(map(len, numbers))) > 1:
        return False
    columns = zip(*numbers, strict=True)
    return all(len({round(abs(new - old), 6) for old, new in itertools.pairwise(each)}) == 1 for each in columns)


def _follows_the_clock(seen: Sequence[str]) -> bool:
    """Whether a part that varies is a time of day, today's date, or the Unix time in seconds or a fraction of them."""
    now, today = time.time(), datetime.date.today().strftime("%Y%m%d")

    def times(text: str) -> tuple[str, ...]:
        stamps = [
            number
            for number in _NUMBER.findall(text)
            if number.startswith(today) or any(abs(float(number) / 1000**unit - now) < _DAY for unit in range(4))
        ]
        return (*_TIME_OF_DAY.findall(text), *stamps)

    return len(set(map(times, seen))) > 1


def _leak(runner: TaskRunner, case: str) -> Finding:
    advice = "Keep all that tools remember, counters too, in the state: not in a global, a closure or a file."
    return Finding(runner.task.id, "state_leaks", "A fresh session depends on earlier attempts", advice, [case])


def _nondeterminism(runner: TaskRunner, case: str) -> Finding:
    advice = "Take random values and the time from a ToolContext parameter, which replays."
    return Finding(runner.task.id, "nondeterministic", "The reference does not repeat", advice, [case])
