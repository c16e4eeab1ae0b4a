"""Cuts an attempt before a step, restores the state there, and counts how its continuations end."""

import json
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from .._util.values import normalise_numbers
from ..environments.base import Session
from ..environments.tools import Tool
from ..errors import InfrastructureError, InputError
from ..grading.answer_key import AnswerKey, renaming_for, replay, replay_in
from ..metrics.estimators import Proportion, proportion
from ..metrics.totals import AttemptCounts, totals_of
from ..suite.calls import ReferenceCall
from ..suite.suite import Suite, suggestion
from ..trace import Call, Event, Message, Status, Step, Tally, Trace, total_usage
from .replay import calls_to_replay, first_divergence, what_varies


def events_before(trace: Trace, at: int) -> list[Event]:
    """The events before step `at`. Raises InputError if the attempt cannot be forked there."""
    steps = trace.steps
    where = f"task {trace.task!r}, trial {trace.trial}"
    own = [step.index for step in steps if step.turn]  # turn 0 holds the greeting
    if type(at) is not int or at not in own:
        span = f"steps {own[0]} to {own[-1]}" if len(own) > 1 else f"step {own[0]} only" if own else "no step"
        why = "is the fixed greeting" if type(at) is int and 1 <= at <= len(steps) else "is not in the trace"
        raise InputError(f"step {at!r} {why}: {where} can be forked at {span}")
    cut = next(place for place, event in enumerate(trace.events) if isinstance(event, Step) and event.index == at)
    return trace.events[:cut]


def policy_of(events: Sequence[Event]) -> str | None:
    return events[0].text if events and isinstance(events[0], Message) and events[0].role == "system" else None


def with_policy(events: Sequence[Event], policy: str | None) -> list[Event]:
    rest = events if policy_of(events) is None else events[1:]
    return [Message("system", policy), *rest] if policy else list(rest)


def edited_call(given: str | ReferenceCall, tools: Mapping[str, Tool]) -> Call:
    """A call written `TOOL {"json": "arguments"}` or `call(...)`, provided that its tool would accept it."""
    if isinstance(given, ReferenceCall):
        name, arguments = given.tool, dict(given.arguments)
    else:
        name, brace, rest = str(given).partition("{")
        try:
            name, arguments = name.strip(), json.loads(brace + rest or "{}")
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"""--call is written 'TOOL {{"name": "value"}}', and its JSON is broken: {error}"""
            ) from None
    if name not in tools:
        raise InputError(f"--call names the unknown tool {name!r}{suggestion(name, tools)}")
    try:
        tools[name].bind(normalise_numbers(json.loads(json.dumps(arguments))))
    except (ValueError, TypeError) as error:
        raise InputError(f"--call has invalid arguments for {name}: {error}") from None
    return Call(name, arguments)


@dataclass(frozen=True)
class Rewind:
    """Restores the state before a step. It runs the calls again, so that seeded tools continue their sequence."""

    suite: Suite
    key: AnswerKey
    calls: Sequence[tuple[int, Call]]
    timeout: float | None
    replies: bool  # whether replies must match exactly; those recorded by another harness need not
    varying: set[tuple[int, str]] = field(default_factory=set)  # filled by `rehearse`

    @classmethod
    def to(cls, at: int, trace: Trace, suite: Suite, key: AnswerKey, timeout: float | None) -> "Rewind":
        calls, is_live = calls_to_replay(trace, at), trace.recorded is None
        if not is_live:  # a tool such as `think` needs no environment
            calls = [(step, call) for step, call in calls if not _needs_no_environment(call, suite, key)]
        return cls(suite, key, calls, timeout, is_live)

    async def rehearse(self) -> list[Call]:
        """Check that the state can be restored, before any model is called. Returns the replayed calls."""
        recorded = [call for _, call in self.calls]
        replayed, _ = await replay(self.suite, self.key.task, self.key.start, recorded, self.timeout)
        if replayed:
            self.varying.update(await what_varies(self.suite, self.key, replayed, self.timeout))
        if divergence := self._divergence(replayed):
            raise InputError(f"the attempt does not replay, so it cannot be forked here: {divergence}")
        return replayed

    async def restore(self, session: Session, trace: Trace) -> None:
        """Replay the calls in `session`, and update `trace` with the ids and times that they get now."""
        recorded, names = [call for _, call in self.calls], renaming_for(self.key.start)
        replayed = await replay_in(session, recorded, names, self.timeout)
        if divergence := self._divergence(replayed):
            raise InfrastructureError(divergence)
        waiting = deque(zip(recorded, replayed, strict=True))
        for event in trace.events:
            event.text = names.text(event.text) if names else event.text
            for call in event.calls:
                if not (waiting and call == waiting[0][0]):
                    continue
                _, new = waiting.popleft()
                if isinstance(event, Step) and call.arguments != new.arguments:
                    event.wire = None  # it holds the call as the provider sent it
                call.arguments, call.changes = new.arguments, new.changes
                if self.replies and not call.injected and not self.key.grading.tools[call.tool].replies_vary:
                    call.result = new.result
                elif names and call.result:
                    call.result = names.text(call.result)

    def _divergence(self, replayed: Sequence[Call]) -> str | None:
        return first_divergence(self.calls, replayed, self.key.grading, replies=self.replies, varying=self.varying)


def _needs_no_environment(call: Call, suite: Suite, key: AnswerKey) -> bool:
    info = key.grading.tools.get(call.tool)
    return call.tool not in suite.environment.tools and info is not None and info.kind == "generic"


class ForkAttemptCounts(AttemptCounts):
    """A fork's attempts by status, and those that have not run."""

    missing: int


class ForkTrial(TypedDict):
    """How one continuation ended. `steps` counts from the start of the original attempt."""

    trial: int
    status: Status
    steps: int
    reason: str | None


class Continuations(TypedDict):
    """The outcomes of a fork's attempts. `cost` and `user_cost` count from the fork, in US dollars."""

    attempts: ForkAttemptCounts
    pass_rate: Proportion
    unchecked: int
    cost: float | None
    user_cost: float | None
    trials: list[ForkTrial]


def continuations(tallies: Iterable[Tally], planned: int) -> Continuations:
    ended = list(tallies)
    totals = totals_of(ended)
    return {
        "attempts": {**totals.attempts(planned), "missing": planned - len(ended)},
        "pass_rate": proportion(totals.passed, totals.passed + totals.failed),
        "unchecked": totals.unscored,
        "cost": total_usage(each.usage for each in ended).cost,
        "user_cost": total_usage(each.user_usage for each in ended).cost,
        "trials": [
            {"trial": each.trial, "status": each.status, "steps": each.steps, "reason": each.reason} for each in ended
        ],
    }
