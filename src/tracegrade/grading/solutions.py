"""The result of running a task's reference, indexed for matching calls and cached for suites of any size.

A reference is not run again for each attempt, since its tools may be slow or give new ids each time. Only the most
recently loaded solutions are held as objects; the others are a few hundred compressed bytes each.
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
from .lazy import lazy
from .variation import Variation

MAX_LOADED = 1024


class Expected:
    """A reference call, and its result if it was run."""

    __slots__ = ("call", "changes", "exactly", "meets_error", "ran")

    def __init__(self, call: ReferenceCall, ran: Call | None = None) -> None:
        self.call, self.ran = call, ran
        self.changes = None if ran is None else ran.changes
        self.meets_error = call.error_expected if ran is None else ran.error is not None
        self.exactly = call.arguments if _equality_is_enough(call.arguments.values()) else None


def _equality_is_enough(values: Iterable[Any]) -> bool:
    """Not for matchers, nor for 0 and 1, which Python takes to equal false and true."""
    for value in values:
        kind = type(value)
        if kind is dict or kind is list:
            if not _equality_is_enough(value.values() if kind is dict else value):
                return False
        elif kind is not str and (kind not in (int, float) or value in (0, 1)):
            return False
    return True


class CallIndex:
    """The reference's calls of one tool, indexed by `name`, the argument that best tells them apart."""

    __slots__ = ("by_first_change", "by_value", "indexes", "name")

    def __init__(self, reference: Sequence[Expected], indexes: list[int]) -> None:
        self.indexes = indexes
        self.name: str | None = None
        self.by_value: dict[str | int, list[int]] = {}
        self.by_first_change: dict[str, list[int]] = {}
        calls = [reference[index].call for index in indexes]
        for name in calls[0].arguments:
            if all(call.compare is None and type(call.arguments.get(name)) in (str, int) for call in calls):
                by_value: dict[str | int, list[int]] = {}
                for index, call in zip(indexes, calls, strict=True):
                    by_value.setdefault(call.arguments[name], []).append(index)
                if len(by_value) > len(self.by_value):
                    self.name, self.by_value = name, by_value
        for index in indexes:
            if changes := reference[index].changes:
                self.by_first_change.setdefault(changes[0].path, []).append(index)


class Reference(list[Expected]):
    """A task's reference calls, with indexes for matching. It must not be changed once it is made."""

    @lazy
    def of_agent(self) -> "Reference":
        return Reference([expected for expected in self if expected.call.actor == "agent"])

    @lazy
    def by_tool(self) -> dict[str, CallIndex]:
        places: dict[str, list[int]] = {}
        for index, expected in enumerate(self):
            places.setdefault(expected.call.tool, []).append(index)
        return {tool: CallIndex(self, indexes) for tool, indexes in places.items()}


@dataclass(slots=True)
class LoadedSolution:
    """A solution as objects, ready for grading."""

    start: State
    goal: State | None
    reference: Reference
    wanted: dict[Comparison, list[Change]] = field(default_factory=dict)  # from the start to the goal


class ReferenceCache:
    """Keeps the most recently loaded solutions of one environment, and unloads the others.

    `base` is the environment's state, if each task's start can be rebuilt from it and the task's overrides.
    """

    def __init__(self, base: State | None) -> None:
        self.base = base
        self._solutions: deque[Solution] = deque()

    def start_of(self, task: Task) -> State:
        assert self.base is not None
        return self.base.overridden(task.state)

    def add(self, solution: "Solution") -> None:
        self._solutions.append(solution)
        if len(self._solutions) > MAX_LOADED:
            self._solutions.popleft().unload()


class Solution(Sequence[Expected]):
    """A task's start, its reference calls with their results, and the goal. `ran` is None if they were not run."""

    __slots__ = ("_cache", "_loaded", "_packed", "_start", "_task", "variation")

    def __init__(
        self, task: Task, start: State, ran: Sequence[Call] | None, goal: State | None, cache: ReferenceCache
    ) -> None:
        self._task, self._cache = task, cache
        self._start = None if cache.base and task.state else start
        self.variation: Variation | None = None
        self._packed: bytes | None = None
        self._loaded: LoadedSolution | None = None
        self._load(start, ran, goal)

    @property
    def start(self) -> State:
        return self._start or self.loaded.start

    @property
    def loaded(self) -> LoadedSolution:
        if loaded := self._loaded:
            return loaded
        start = self._start or self._cache.start_of(self._task)
        if self._packed is None:
            return self._load(start, None, None)
        ran = runnable(self._task.reference or ())
        for call, (result, error, changes) in zip(ran, pickle.loads(zlib.decompress(self._packed, -12)), strict=True):
            call.result, call.error, call.changes = result, error, [Change(*change) for change in changes]
        return self._load(start, ran, start.apply(change for call in ran for change in call.changes or ()))

    def unload(self) -> None:
        """Keep only the compressed results, from which `loaded` rebuilds the rest."""
        if (loaded := self._loaded) and loaded.goal and self._packed is None:
            results = [
                (ran.result, ran.error, [(each.op, each.path, each.before, each.after) for each in ran.changes or ()])
                for expected in loaded.reference
                if (ran := expected.ran)
            ]
            packer = zlib.compressobj(6, zlib.DEFLATED, -12, 4)  # a small window, which is quick to set up
            self._packed = packer.compress(pickle.dumps(results)) + packer.flush()
        self._loaded = None

    def __len__(self) -> int:
        return len(self._task.reference or ())

    def __iter__(self) -> Iterator[Expected]:
        return iter(self.loaded.reference)

    def __getitem__(self, index: Any) -> Any:
        return self.loaded.reference[index]

    def _load(self, start: State, ran: Sequence[Call] | None, goal: State | None) -> LoadedSolution:
        calls = self._task.reference or ()
        if ran is not None and any(is_returned_in(each.arguments) for each in calls):
            calls = tuple(filled_in(each, ran[:at]) for at, each in enumerate(calls))
            for each, made in zip(runnable(calls), ran, strict=True):
                made.arguments = each.arguments
        reference = Reference(map(Expected, calls) if ran is None else map(Expected, calls, ran))
        self._loaded = loaded = LoadedSolution(start, goal, reference)
        self._cache.add(self)
        return loaded


def indexed(reference: Sequence[Expected] | None) -> Reference:
    if type(reference) is Solution:
        return reference.loaded.reference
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
    """The reference as calls that can be run: each matcher is replaced by an example."""
    return [Call(step.tool, example_of(dict(step.arguments)), actor=step.actor) for step in reference]
