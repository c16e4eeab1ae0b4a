"""A task: what the user asks, and how to tell that it was done."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from .._util.values import is_number, join_pointer
from ..environments.tools import code_digest
from ..errors import InputError, is_user_code
from .calls import ReferenceCall
from .checks import Check, check, pointers
from .faults import Fault, as_fault
from .matchers import Absent, Added, AnyOf, Matcher, Unordered, checked, example_of, is_returned_in, spec_of
from .options import DEFAULT_OPTIONS, TaskOptions
from .rules import Rule

UNREVIEWED = "unreviewed"  # the tag of a drafted task, until someone has read it

_NO_CONTEXT: Mapping[str, Any] = {}  # shared, since a suite may have a million tasks


@dataclass(frozen=True)
class SimulatedUser:
    """A user played by a model.

    Args:
        instructions: who the user is, what they want and what they know.
        guidelines: how to play any user, in place of the built-in text. It must ask for `###STOP###` at the end.
    """

    instructions: str
    guidelines: str | None = None


class Outcome:
    """One way for an attempt to end, for `Task(rejected=...)`. The arguments are as for `Task`.

    An attempt ends this way if its changes are those in `expect` and no others, and it says all of `says`.
    The calls in `reference` are compared only where neither of those shows their effect.
    """

    def __init__(
        self,
        *,
        reference: Sequence[ReferenceCall] = (),
        expect: Mapping[str, Any] | None = None,
        ignore: Sequence[str] = (),
        says: Any = (),
    ) -> None:
        self.reference = listed("reference", reference, ReferenceCall, "call(...)")
        self.expect = _expectations(expect or {})
        self.ignore = tuple(map(join_pointer, pointers(ignore)))
        self.says = _phrases("says", says)

    def spec(self) -> dict[str, Any]:
        calls = [each.spec() for each in self.reference]
        return {
            "reference": calls,
            "expect": spec_of(self.expect),
            "ignore": [*self.ignore],
            "says": spec_of(self.says),
        }


class Task:
    """One job for the agent. It needs a `prompt` or a `user`, and at least one check.

    Args:
        prompt: the user's first message.
        replies: the user's later messages, one after each answer of the agent.
        user: a `SimulatedUser`, its instructions as text, or a function from the messages so far to the user's next
            message (None to end the conversation).
        context: JSON data that the agent's code is given and the model is not, such as who is signed in.
        reference: calls that solve the task. An empty list means that no tool is called for.
        expect: JSON Pointers to values or matchers. Without it, the goal is the state that `reference` produces.
        checks: Python checks; see `check`.
        says: text, numbers or matchers, each of which some message of the agent must hold.
        never_says: what no message of the agent may hold.
        rejected: outcomes that are known to be wrong. An attempt that ends in one of them fails.
        needs: what the task still lacks. Until this is removed, an attempt that fails no check is unscored.
        rubric: statements for a judge. Without a judge they are listed as unchecked.
        rules: path rules, besides the suite's.
        state: changes to the environment's state for this task.
        ignore: paths whose changes do not matter, besides the suite's.
        unordered: paths of lists whose order does not matter, besides the suite's.
        faults: calls that go wrong on purpose; see `Fault`.
        tags: labels to filter and report by.
        options: a benchmark's own rules for running and scoring the task; see `tracegrade.extend.TaskOptions`.
    """

    def __init__(
        self,
        id: str,
        prompt: str | None = None,
        *,
        replies: Sequence[str] = (),
        user: SimulatedUser | str | Callable[..., Any] | None = None,
        context: Mapping[str, Any] | None = None,
        reference: Sequence[ReferenceCall] | None = None,
        expect: Mapping[str, Any] | None = None,
        checks: Sequence[Check | Callable[..., Any]] = (),
        says: Any = (),
        never_says: Any = (),
        rejected: Sequence[Outcome] = (),
        needs: str | None = None,
        rubric: Sequence[str] = (),
        rules: Sequence[Rule] = (),
        state: Mapping[str, Any] | None = None,
        ignore: Sequence[str] = (),
        unordered: Sequence[str] = (),
        faults: Sequence[Fault | str] = (),
        tags: Sequence[str] = (),
        options: TaskOptions = DEFAULT_OPTIONS,
    ) -> None:
        if not isinstance(id, str | int) or isinstance(id, bool) or not str(id).strip():
            raise InputError(f"a task needs an id as text, not {id!r}")
        self.id = str(id)
        self.defined_at = _caller()  # FILE:LINE, for messages, and to keep that file from the agent
        self.options = options
        try:
            self.prompt = prompt
            self.replies = texts("replies", replies)
            self.user = SimulatedUser(user) if isinstance(user, str) else user
            self.context = _NO_CONTEXT if context is None else _context(context)
            self.reference = None if reference is None else listed("reference", reference, ReferenceCall, "call(...)")
            self.expect = None if expect is None else _expectations(expect)
            self.checks = tuple(each if isinstance(each, Check) else check(each) for each in _sequence(checks))
            if self.expect is None and any(each.decides for each in self.checks):
                self.expect = {}
            self.says = _phrases("says", says)
            self.never_says = _phrases("never_says", never_says)
            self.rejected: tuple[Outcome, ...] = listed("rejected", rejected, Outcome, "Outcome(...)")
            self.needs = None if needs is None else texts("needs", [needs])[0]
            self.rubric = texts("rubric", rubric)
            self.rules = listed("rules", rules, Rule, "rules such as never_call(...)")
            self.state = state
            self.ignore = tuple(map(join_pointer, pointers(ignore)))
            self.unordered = tuple(map(join_pointer, pointers(unordered)))
            self.faults = tuple(map(as_fault, _sequence(faults)))
            self.tags = tuple(dict.fromkeys(texts("tags", tags)))
            self._validate()
        except InputError as error:
            raise InputError(f"task {self.id!r}: {error}") from None

    def __repr__(self) -> str:
        return f"Task({self.id!r})"

    @property
    def checks_state(self) -> bool:
        """False while it waits for a goal, since it is then unknown which changes are wanted."""
        return not self.needs or self.expect is not None or self.reference is not None

    def _validate(self) -> None:
        if self.prompt is None and self.user is None:
            raise InputError("it needs a prompt, or a user to open the conversation")
        if self.prompt is not None and not (isinstance(self.prompt, str) and self.prompt.strip()):
            raise InputError(f"the prompt must be text that is not empty, not {self.prompt!r}")
        if self.user is not None and self.replies:
            raise InputError("give either replies or a user, not both")
        if not (self.user is None or isinstance(self.user, SimulatedUser) or callable(self.user)):
            raise InputError(f"user must be instructions, a SimulatedUser or a function, not {self.user!r}")
        if not (self.state is None or isinstance(self.state, Mapping)):
            raise InputError("state must be a dict of changes to the environment's state")
        if is_returned_in([self.expect, *self.says, *self.never_says]):
            raise InputError("returned() can only be an argument of a reference call")
        for step in self.reference or ():
            example_of(dict(step.arguments))
        scores = [name for each in self.checks for name in each.min_scores]
        if len(set(scores)) < len(scores):
            raise InputError(f"two of its checks return a score named {max(scores, key=scores.count)!r}")
        can_fail = any(not each.only_measures for each in self.checks)
        if self.expect or can_fail or self.says or self.never_says or self.rubric or self.needs:
            return
        if self.expect is not None and self.reference:
            raise InputError("expect is empty, so nothing would be checked; leave it out to use the reference's state")
        if self.reference is None and self.rejected:
            self.needs = "the right outcome, since only wrong ones are known"
        elif self.reference is None and not any(rule.gating for rule in self.rules):
            problem = "it is a skeleton and cannot be scored" if UNREVIEWED in self.tags else "it has no check"
            problem += " that can fail, since min_score=0 only measures" * bool(self.checks)
            raise InputError(f"{problem}: give expect, a reference (an empty one if no tool is needed) or says")


def located(task: Task, problem: str) -> InputError:
    """An error about a task that names where it was written."""
    return InputError(f"{task.defined_at + ': ' if task.defined_at else ''}task {task.id!r}: {problem}")


def conversation_spec(task: Task) -> dict[str, Any]:
    """What the user says, as JSON, for the task's digest."""
    user: Any = task.user
    if isinstance(user, SimulatedUser):
        user = {"instructions": user.instructions}
    elif user is not None:
        user = {"code": code_digest(user)}
    spec = {"prompt": task.prompt, "replies": list(task.replies), "user": user}
    return spec | {"context": task.context} if task.context else spec


def checks_spec(task: Task) -> dict[str, Any]:
    """What decides the outcome, as JSON, for the task's digest."""
    return {
        "expect": spec_of(task.expect),
        "checks": [each.spec() for each in task.checks],
        "says": spec_of(task.says),
        "never_says": spec_of(task.never_says),
        "rubric": list(task.rubric),
        "rejected": [each.spec() for each in task.rejected],
        "needs": task.needs is not None,
    }


def listed(name: str, items: Any, kind: type, example: str) -> tuple[Any, ...]:
    items = _sequence(items)
    for item in items:
        if not isinstance(item, kind):
            raise InputError(f"{name} must be a list of {example}, but holds {item!r}")
    return tuple(items)


def _sequence(items: Any) -> list[Any]:
    """A lone item counts as a list of one."""
    if isinstance(items, set | frozenset):
        return sorted(items, key=repr)
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str | Mapping) else [items]


def texts(name: str, items: Any) -> tuple[str, ...]:
    given = listed(name, items, str, "texts")
    if not all(text.strip() for text in given):
        raise InputError(f"{name} holds an empty text")
    return given


def _context(context: Any) -> dict[str, Any]:
    """A private copy, as JSON gives it back: the agent may be in another process."""
    if not isinstance(context, Mapping):
        raise InputError(f"context must be a dict, as in {{'email': 'ana@example.com'}}, not {context!r}")
    try:
        copy: dict[str, Any] = json.loads(json.dumps(dict(context), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"context must be JSON data: {error}") from None
    return copy


def _phrases(name: str, items: Any) -> tuple[Any, ...]:
    phrases = tuple(map(checked, _sequence(items)))
    for phrase in phrases:
        if isinstance(phrase, AnyOf):
            _phrases(name, phrase.options)
        elif isinstance(phrase, Absent | Added | Unordered) or not (
            isinstance(phrase, Matcher | date | time | UUID)
            or is_number(phrase)
            or (isinstance(phrase, Decimal) and phrase.is_finite())
            or (isinstance(phrase, str) and phrase.strip())
        ):
            kinds = "text, numbers, dates, times, UUIDs, regex, approx and any_of"
            raise InputError(f"{name} takes {kinds}, not {spec_of(phrase)!r}")
    return phrases


def _expectations(expect: Any) -> dict[str, Any]:
    if not isinstance(expect, Mapping):
        raise InputError("expect must map JSON Pointers to values, as in {'/orders/A1/refunded': 25}")
    pointers(list(expect))
    expectations: dict[str, Any] = checked(expect)
    for pointer, expected in expectations.items():
        rows = added_rows(expected)
        if "'$added'" in repr(spec_of([row.fields for row in rows] if rows else expected)):
            raise InputError(f"at {pointer}, added() must be the whole expected value, or one of a list of added()")
    return expectations


def added_rows(expected: Any) -> list[Added]:
    """The `added` matchers of an expected value that is one, or a list of them."""
    rows = expected if isinstance(expected, list) else [expected]
    return rows if all(isinstance(row, Added) for row in rows) else []


def _caller() -> str | None:
    frame = sys._getframe(2)
    file = frame.f_code.co_filename
    return sys.intern(f"{file}:{frame.f_lineno}") if is_user_code(file) else None
