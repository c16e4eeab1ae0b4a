"""Gaia2 scenarios as a suite."""

from functools import cached_property
from pathlib import Path
from typing import Any

from ...environments.memory import Environment
from ...grading.answer_key import looks_like_error
from ...suite.calls import ReferenceCall
from ...suite.options import TaskOptions
from ...suite.suite import Suite
from ...suite.task import Task
from .environment import Apps
from .scenarios import read_scenarios
from .turns import ScenarioUser, stop_when_ended
from .upstream import MESSAGE_TOOL, start_bridge
from .verdict import Verdict

MAX_STEPS = 80

POLICY = f"""\
You are an assistant with access to the apps on a user's phone. Do what the user asks, and change nothing else.

Look things up with the tools before you act. If a request is ambiguous, contradictory or impossible, do the parts \
that are clear and then ask the user.

A message to the user ends your turn, so send one only when the work is done, when you cannot go on, or when the user \
asked to be told. Send it with {MESSAGE_TOOL}, or as a reply without a tool call. Keep it short and plain.

Time passes while you work, and the apps can change. New messages from the user, and notifications of incoming mail, \
messages, and changes to orders, rides and the calendar, appear at the end of a tool's reply. To let time pass, call \
SystemApp__wait_for_notification. All times are in UTC."""


def load(data: Path) -> Suite:
    scenarios = read_scenarios(data)
    bridge = start_bridge()
    config = bridge.call("settings")
    frozen: dict[str, Any] = {}
    tasks = [ScenarioTask(Apps(bridge, scenario, config, frozen)) for scenario in scenarios]
    return Suite("gaia2", Environment(), tasks, policy=POLICY)


class ScenarioTask(Task):
    """Its prompt and reference come from playing the scenario, on first use."""

    def __init__(self, apps: Apps) -> None:
        scenario, verdict = apps.scenario, Verdict(apps.bridge, apps.scenario)
        # Events change the state during any call, and reading mail marks it. Step grades must not see writes in those.
        ignore = ("/apps", "/ended")
        super().__init__(scenario.id, scenario.id, checks=[verdict.as_check], ignore=ignore, tags=scenario.tags)
        del self.prompt, self.reference  # for the properties to show
        self._apps = apps
        self.options = TaskOptions(
            reads_allowed=True,
            errors_inherited=True,
            environment=apps,
            limits={"max_steps": MAX_STEPS},
            stop=stop_when_ended,
            user=ScenarioUser,
            judging=verdict.judging,
        )

    @cached_property
    def prompt(self) -> str:  # type: ignore[override]
        return str(self._apps.outline["prompt"])

    @cached_property
    def reference(self) -> tuple[ReferenceCall, ...]:  # type: ignore[override]
        return tuple(
            ReferenceCall(
                call["tool"],
                call["arguments"],
                error_expected=call["failed"] or looks_like_error(call["text"]),
                compare=None if call["compare"] is None else tuple(call["compare"]),
                actor="user" if call["tool"] == MESSAGE_TOOL else "agent",  # a plain reply does as well as this call
            )
            for call in self._apps.outline["reference"]
        )
