"""What came of running a task's reference, kept small enough for a suite of any size.

A solution is kept and not made again, since its tools may be slow or give new ids each time. Only those last made or
opened are held as objects; the others are a few hundred compressed bytes each.
"""

import pickle
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from .._util.values import MISSING, shorten, split_pointer
from ..environments.diff import Comparison
from ..environments.state import State
from ..suite.calls import ReferenceCall
from ..suite.matchers import Returned, example_of, is_returned_in
from ..suite.task import Task
from ..trace import Call, Change
from .generated import has_digit, is_distinctive, words_in
from .reference import Expected, Reference
from .variation import Variation

MOST_OPEN = 1024


@dataclass(slots=True)
class Opened:
    start: State
    goal: State | None
    reference: Reference
    wanted: dict[Comparison, list[Change]] = field(default_factory=dict)  # from the start to the goal


class Shelf:
    """The open solutions of one environment. `base` is its state, where a task's start is that with its overrides."""

    def __init__(self, base: State | None) -> None:
        self.base = base
        self._open: deque[Solution] = deque()

    def start_of(self, task: Task) -> State:
        assert self.base is not None
        return self.base.overridden(task.state)

    def add(self, solution: "Solution") -> None:
        self._open.append(solution)
        if len(self._open) > MOST_OPEN:
            self._open.popleft().close()


class Solution(Sequence[Expected]):
    """A task's start, its reference calls with their results, and the goal. `ran` is None if they were not run."""

    __slots__ = ("_opened", "_packed", "_shelf", "_start", "_task", "variation")

    def __init__(self, task: Task, start: State, ran: Sequence[Call] | None, goal: State | None, shelf: Shelf) -> None:
        self._task, self._shelf = task, shelf
        self._start = None if shelf.base and task.state else start
        self.variation: Variation | None = None
        self._packed: bytes | None = None
        self._opened: Opened | None = None
        self._open(start, ran, goal)

    @property
    def start(self) -> State:
        return self._start or self.opened.start

    @property
    def opened(self) -> Opened:
        if opened := self._opened:
            return opened
        start = self._start or self._shelf.start_of(self._task)
        if self._packed is None:
            return self._open(start, None, None)
        ran = runnable(self._task.reference or ())
        for call, (result, error, changes) in zip(ran, pickle.loads(zlib.decompress(self._packed, -12)), strict=True):
            call.result, call.error, call.changes = result, error, [Change(*change) for change in changes]
        return self._open(start, ran, start.apply(change for call in ran for change in call.changes or ()))

    def close(self) -> None:
        if (opened := self._opened) and opened.goal and self._packed is None:
            results = [
                (ran.result, ran.error, [(each.op, each.path, each.before, each.after) for each in ran.changes or ()])
                for expected in opened.reference
                if (ran := expected.ran)
            ]
            packer = zlib.compressobj(6, zlib.DEFLATED, -12, 4)  # a small window, which is quick to set up
            self._packed = packer.compress(pickle.dumps(results)) + packer.flush()
        self._opened = None

    def __len__(self) -> int:
        return len(self._task.reference or ())

    def __iter__(self) -> Iterator[Expected]:
        return iter(self.opened.reference)

    def __getitem__(self, index: Any) -> Any:
        return self.opened.reference[index]

    def _open(self, start: State, ran: Sequence[Call] | None, goal: State | None) -> Opened:
        calls = self._task.reference or ()
        if ran is not None and any(is_returned_in(each.arguments) for each in calls):
            calls = tuple(filled_in(each, ran[:at]) for at, each in enumerate(calls))
            for each, made in zip(runnable(calls), ran, strict=True):
                made.arguments = each.arguments
        reference = Reference(map(Expected, calls) if ran is None else map(Expected, calls, ran))
        self._opened = opened = Opened(start, goal, reference)
        self._shelf.add(self)
        return opened


def arranged(reference: Sequence[Expected] | None) -> Reference:
    if type(reference) is Solution:
        return reference.opened.reference
    return reference if type(reference) is Reference else Reference(reference or ())


def filled_in(call: ReferenceCall, earlier: Sequence[Call]) -> ReferenceCall:
    """With each `returned(...)` replaced by its value. Raises ValueError if there is none."""

    def fill(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: fill(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(fill, value))
        if not isinstance(value, Returned):
            return value
        if value.call > len(earlier):
            raise ValueError(f"returned({value.call}) names no earlier call")
        return _returned_by(earlier[value.call - 1], value)

    return replace(call, arguments=fill(dict(call.arguments)))


def _returned_by(call: Call, wanted: Returned) -> Any:
    text = call.result or ""
    try:
        reply = msgspec.json.decode(text)
    except msgspec.DecodeError:
        reply = text
    if wanted.pointer is not None:
        found = [value] if (value := State(reply).get(split_pointer(wanted.pointer))) is not MISSING else []
    elif isinstance(reply, dict | list) or " " in text:
        words = words_in(reply) - words_in(call.arguments)
        found = list(filter(is_distinctive, words)) or list(filter(has_digit, words))
    else:
        found = [reply if type(reply) is int else text]
    if call.error or len(found) != 1:
        advice = f"nothing at {wanted.pointer}" if wanted.pointer else 'no one id; name it, as in returned(1, "/id")'
        raise ValueError(f"the reply of call {wanted.call}, {shorten(text)}, holds {advice}")
    return found[0]


def runnable(reference: Iterable[ReferenceCall]) -> list[Call]:
    return [Call(step.tool, example_of(dict(step.arguments)), actor=step.actor) for step in reference]
