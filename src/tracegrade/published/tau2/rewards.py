"""The rewards that only the bridged domains use: ENV_ASSERTION and ACTION."""

import json
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from ..._util.values import brief, normalise_numbers
from ...environments.state import State
from ...suite.checks import Check, Scored
from ...trace import Call, Trace
from .records import Assertion, TaskCriteria
from .rules import ExpectedAction
from .upstream import Setup, UpstreamEnvironment, request_for


def reward_checks(criteria: TaskCriteria, environment: UpstreamEnvironment, setup: Setup) -> list[Check]:
    made = []
    if "ENV_ASSERTION" in criteria.basis and (assertions := criteria.env_assertions):
        made.append(
            ("ENV_ASSERTION", _Assertions(assertions, environment, setup).check, msgspec.to_builtins(assertions))
        )
    if "ACTION" in criteria.basis and (actions := criteria.actions):
        made.append(("ACTION", _Actions(actions).check, msgspec.to_builtins(actions)))
    # Unless the databases are compared as well, no other change is held against an attempt.
    alone = not criteria.compares_databases
    return [
        Check(name, function, ((),) if alone else (), ("trace",), identity=identity, decides=alone)
        for name, function, identity in made
    ]


def _all_calls(trace: Trace) -> list[Call]:
    return [call for event in trace.events for call in event.calls]


class _Assertions:
    """As upstream does, replays the calls on a fresh environment and asks its predicates there."""

    def __init__(self, assertions: Sequence[Assertion], environment: UpstreamEnvironment, setup: Setup) -> None:
        self._assertions, self._environment, self._setup = assertions, environment, setup
        self._met_after = lru_cache(maxsize=64)(self._ask)

    def check(self, start: State, final: State, trace: Trace) -> Scored:
        tools = self._environment.tools
        history = [
            request_for(tools[call.tool], normalise_numbers(call.arguments))
            for call in _all_calls(trace)
            if call.changes or (call.tool in tools and tools[call.tool].info.kind == "generic" and not call.error)
        ]
        unmet = [
            f"{each.func_name} {brief(each.arguments, 200)}" + ("" if each.assert_value else ", which must be false")
            for each, met in zip(self._assertions, self._met_after(json.dumps(history)), strict=True)
            if not met
        ]
        if unmet:
            return Scored(False, f"the final state fails {'; '.join(unmet)}")
        return Scored(True, f"the final state meets {', '.join(each.func_name for each in self._assertions)}")

    def _ask(self, history: str) -> list[bool]:
        met: list[bool] = self._environment.bridge.call(
            "assertions_met",
            setup=self._setup,
            history=json.loads(history),
            assertions=msgspec.to_builtins(self._assertions),
        )
        return met


class _Actions:
    def __init__(self, actions: Sequence[ExpectedAction]) -> None:
        self._actions = actions

    def check(self, start: State, final: State, trace: Trace) -> Scored:
        calls = [call for call in _all_calls(trace) if call.raw_arguments is None]
        for action in self._actions:
            if not any(_is_match(action, call) for call in calls):
                return Scored(False, f"the expected call {action.name} {brief(action.arguments, 200)} was never made")
        return Scored(True, "every expected call was made")


def _is_match(action: ExpectedAction, call: Call) -> bool:
    """Upstream's rule. It asks neither who called nor whether the call worked, and misses an argument left out."""
    names = call.arguments if action.compare_args is None else action.compare_args
    given, wanted = (
        {name: each[name] for name in names if name in each} for each in (call.arguments, action.arguments)
    )
    return call.tool == action.name and given == wanted
