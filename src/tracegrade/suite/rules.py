"""Path rules: what the agent must or must not do on its way. They mark steps, and may fail an attempt."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._util import values
from ..errors import InputError
from ..trace import Call
from .calls import ReferenceCall, call
from .matchers import has_fields

StepCall = tuple[int, Call]  # a step's index, and one of its calls


@dataclass(frozen=True)
class Rule(ABC):
    """A constraint on the agent's calls. Breaking a `gating` one fails the attempt."""

    target: ReferenceCall
    gating: bool

    @abstractmethod
    def violations(self, calls: Sequence[StepCall]) -> Iterator[int]:
        """The positions of the calls that break the rule."""

    @abstractmethod
    def spec(self) -> dict[str, Any]:
        """The rule as it is written in a task file."""

    def arguments_named(self) -> list[tuple[str, Iterable[str]]]:
        return [(self.target.tool, self.target.arguments)]

    def _targets(self, calls: Sequence[StepCall]) -> list[int]:
        return [position for position, (_, made) in enumerate(calls) if _fits(self.target, made)]


@dataclass(frozen=True)
class RequireBefore(Rule):
    first: ReferenceCall
    same: tuple[str, ...]

    def violations(self, calls: Sequence[StepCall]) -> Iterator[int]:
        for position in self._targets(calls):
            step, made = calls[position]
            # A call in the same step does not count: the agent had not seen its answer.
            if not any(earlier_step < step and self._is_prerequisite(earlier, made) for earlier_step, earlier in calls):
                yield position

    def _is_prerequisite(self, earlier: Call, made: Call) -> bool:
        return (
            earlier.error is None
            and _fits(self.first, earlier)
            and all(values.same(earlier.arguments.get(name), made.arguments.get(name)) for name in self.same)
        )

    def arguments_named(self) -> list[tuple[str, Iterable[str]]]:
        return [(each.tool, [*each.arguments, *self.same]) for each in (self.first, self.target)]

    def spec(self) -> dict[str, Any]:
        calls = [self.first.spec(), self.target.spec()]
        return {"require_before": calls, "same": list(self.same), "gating": self.gating}

    def __str__(self) -> str:
        same = f" with the same {' and '.join(self.same)}" if self.same else ""
        return f"call {_name(self.first)}{same} before {_name(self.target)}"


@dataclass(frozen=True)
class AtMost(Rule):
    times: int

    def violations(self, calls: Sequence[StepCall]) -> Iterator[int]:
        # Trying again after an injected fault is no further call, though trying at all breaks a ban.
        counted = [at for at in self._targets(calls) if not self.times or calls[at][1].injected in (None, "lost_reply")]
        yield from counted[self.times :]

    def spec(self) -> dict[str, Any]:
        return {"at_most": self.target.spec(), "times": self.times, "gating": self.gating}

    def __str__(self) -> str:
        if self.times == 0:
            return f"never call {_name(self.target)}"
        return f"call {_name(self.target)} at most {'once' if self.times == 1 else f'{self.times} times'}"


def require_before(first: Any, then: Any, *, same: Iterable[str] = (), gating: bool = False) -> Rule:
    """`first` must have been answered before `then` is called, with equal values for the arguments in `same`.

    Here and in the other rules, a tool is a name, or a `call(...)` that narrows it to certain arguments.
    """
    return RequireBefore(_pattern(then), gating, _pattern(first), (same,) if isinstance(same, str) else tuple(same))


def never_call(tool: Any, *, gating: bool = False) -> Rule:
    """The tool must not be called, even if the call fails."""
    return at_most(tool, 0, gating=gating)


def at_most(tool: Any, times: int, *, gating: bool = False) -> Rule:
    """The tool may be called this many times, failed calls included."""
    if not isinstance(times, int) or isinstance(times, bool) or times < 0:
        raise InputError(f"at_most() needs a count of 0 or more, not {times!r}")
    return AtMost(_pattern(tool), gating, times)


def _pattern(tool: Any) -> ReferenceCall:
    return tool if isinstance(tool, ReferenceCall) else call(tool)


def _fits(pattern: ReferenceCall, made: Call) -> bool:
    return made.tool == pattern.tool and has_fields(pattern.arguments, made.arguments)


def _name(pattern: ReferenceCall) -> str:
    return f"{pattern.tool} with {values.brief(pattern.spec()['arguments'])}" if pattern.arguments else pattern.tool
