"""Path rules: what the agent must or must not do on its way. They mark steps, and may fail an attempt."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, overload

from .._util import values
from .._util.threads import is_async
from ..environments.tools import code_digest
from ..errors import InputError, describe
from ..trace import Call, Event, Recorded, Step, Trace, Violation
from .calls import ReferenceCall, call
from .checks import is_bool
from .matchers import has_fields

StepCall = tuple[int, Call]  # a step's index, and one of its calls


@dataclass(frozen=True)
class Rule(ABC):
    """A constraint on the agent's calls. Breaking a `gating` one fails the attempt."""

    target: ReferenceCall
    gating: bool
    checks_calls: ClassVar[bool] = True

    @abstractmethod
    def violations(self, calls: Sequence[StepCall]) -> Iterator[int]:
        """The positions of the calls that break the rule."""

    @abstractmethod
    def spec(self) -> dict[str, Any]:
        """The rule as it is written in a task file."""

    def check(self, calls: Sequence[StepCall], trace: Trace | None = None) -> Iterator[Violation]:
        """The violations in full. `trace` is the one that the calls are from, if there is one."""
        return (Violation(str(self), calls[at][0], at, gating=self.gating) for at in self.violations(calls))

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


RuleFunction = Callable[[Call, Trace], Any]


@dataclass(frozen=True)
class PythonRule(Rule):
    """A user's function of a call and what came before. A `target` that names no tool stands for every call."""

    name: str
    function: RuleFunction

    def violations(self, calls: Sequence[StepCall]) -> Iterator[int]:
        return (each.position for each in self.check(calls) if not each.crashed)

    def check(self, calls: Sequence[StepCall], trace: Trace | None = None) -> Iterator[Violation]:
        if not (positions := self._targets(calls) if self.target.tool else range(len(calls))):
            return
        events: list[Event] = trace.events if trace else [Step(step, 1, calls=[made]) for step, made in calls]
        # Copies, so that the function cannot change what is graded and stored.
        events = copy.deepcopy(events)
        recorded = Recorded(fields=dict(trace.recorded.fields) if trace and trace.recorded else {})
        task, trial = (trace.task, trace.trial) if trace else ("", 0)
        starts = {event.index: at for at, event in reversed(list(enumerate(events))) if isinstance(event, Step)}
        for position in positions:
            step, made = calls[position]
            before = Trace(task, trial, events[: starts[step]], recorded=recorded)
            if problem := self._problem(copy.deepcopy(made), before):
                yield Violation(self.name, step, position, values.shorten(problem[0], 300), problem[1], self.gating)

    def _problem(self, made: Call, before: Trace) -> tuple[str, bool] | None:
        """None if the call keeps the rule. Otherwise a message, and whether the function crashed."""
        try:
            kept = self.function(made, before)
        except AssertionError as error:
            return str(error), False
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return describe(error), True
        if not is_bool(kept):
            return f"it returned {values.brief(kept)}, and must return True or False", True
        return None if kept else ("", False)

    def arguments_named(self) -> list[tuple[str, Iterable[str]]]:
        return super().arguments_named() if self.target.tool else []

    def spec(self) -> dict[str, Any]:
        tool = self.target.spec() if self.target.tool else None
        return {"rule": self.name, "tool": tool, "code": code_digest(self.function), "gating": self.gating}

    def __str__(self) -> str:
        return self.name


@overload
def rule(function: RuleFunction, /, *, tool: Any = None, name: str | None = None, gating: bool = False) -> Rule: ...
@overload
def rule(*, tool: Any = None, name: str | None = None, gating: bool = False) -> Callable[[RuleFunction], Rule]: ...
def rule(function: Any = None, /, *, tool: Any = None, name: str | None = None, gating: bool = False) -> Any:
    """A path rule written in Python, as a call or a decorator.

    The function takes a `Call` and `before`, a `Trace` of the messages and steps before the call's own step. It
    returns True if the call keeps the rule. False or a failed `assert` breaks it. Anything else is a crash, which
    leaves the call ungraded, and errors the attempt if the rule is `gating`.

    Args:
        tool: a name or a `call(...)`: only such calls are checked. By default, all are.
        name: what reports call the rule. By default, the function's name.
    """
    if function is None:
        return lambda function: rule(function, tool=tool, name=name, gating=gating)
    if not callable(function) or is_async(function):
        advice = f'; name a tool as in rule(tool="{function}")' * isinstance(function, str)
        raise InputError(f"a rule must be a plain function of a call and what came before, not {function!r}{advice}")
    name = name or getattr(function, "__name__", "rule")
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise InputError(f"the rule {name} must take two arguments: the call, and the trace before it") from None
    return PythonRule(ReferenceCall("") if tool is None else _pattern(tool), gating, name, function)


def rule_functions(rules: Iterable[Rule]) -> list[RuleFunction]:
    """The user's code among these rules."""
    return [each.function for each in rules if isinstance(each, PythonRule)]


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
