"""The suite `gaia2`: a task for each scenario, decided by upstream's judge."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..._util.threads import in_thread
from ..._util.values import normalise_numbers
from ...diagnosis.replay import calls_to_replay
from ...environments.memory import Environment
from ...environments.state import State
from ...grading.answer_key import looks_like_error
from ...suite.calls import ReferenceCall
from ...suite.checks import Check, Scored
from ...suite.options import Ask, TaskOptions
from ...suite.suite import Suite
from ...suite.task import Task
from ...trace import Grade, Trace
from ..bridge import Bridge
from ..collector import TaskCollector
from .environment import MESSAGE_TOOL, ScenarioEnvironment, ScenarioUser, start_bridge, stop_when_ended, unsent_reply
from .scenarios import Scenario, read_scenarios

_NAME = "gaia2"
_SECONDS = 1800  # attempts queue for one process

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


@dataclass(frozen=True)
class ScenarioJudge:
    """Decides the outcome by replaying an attempt's calls before upstream's judge, with our judge as its model."""

    bridge: Bridge
    scenario: Scenario

    @property
    def as_check(self) -> Check:
        """The task's check. It leaves the questions on free text unchecked."""
        identity = {"scenario": self.scenario.digest}
        return Check(_NAME, self._check, ((),), ("trace",), identity, timeout=_SECONDS, decides=True)

    def _check(self, start: State, final: State, trace: Trace) -> Scored:
        ruling = self._ruling(trace, {})
        unchecked = dict.fromkeys(question["subject"] for question in ruling["questions"])
        return Scored(ruling["failure"] is None, _in_words(ruling), unchecked=list(unchecked))

    async def judging(self, trace: Trace, grade: Grade, ask: Ask) -> None:
        """Have the judge answer the questions on free text, and update the grade."""
        if not grade.unchecked or trace.ending != "finished":
            return
        answers: dict[str, str] = {}
        while (ruling := await in_thread(self._ruling, trace, answers))["questions"]:
            for question in ruling["questions"]:
                markers = question["markers"]
                reply = await ask(question["instructions"], question["data"], partial(_readable, markers))
                answers[question["key"]] = reply
                if not (markers and markers[0] in reply):
                    break  # the later questions assumed another answer
        for check in grade.checks:
            if check.kind == "python":
                check.passed, check.message = ruling["failure"] is None, _in_words(ruling)
        grade.unchecked = []
        grade.status = "passed" if all(check.passed for check in grade.checks) else "failed"

    def _ruling(self, trace: Trace, answers: Mapping[str, str]) -> Any:
        calls = [call for _, call in calls_to_replay(trace)]
        if trace.ending == "finished" and (reply := unsent_reply(trace)):
            calls.append(reply)
        moves = [(call.tool, normalise_numbers(call.arguments)) for call in calls]
        return self.bridge.call("judge", scenario=self.scenario.text, calls=moves, answers=answers)


def _readable(markers: list[str], reply: str) -> str:
    if not reply.strip():
        raise ValueError("it is empty")
    if markers and not any(marker in reply for marker in markers):
        raise ValueError(f"it holds neither {' nor '.join(markers)}")
    return reply


def _in_words(ruling: Mapping[str, Any]) -> str:
    if ruling["failure"] is not None:
        return f"Gaia2's judge rejects {ruling['failure']}"
    return "Gaia2's judge accepts every turn" + (", if the free text is right" if ruling["questions"] else "")


def load(data: Path, collector: TaskCollector) -> Suite:
    """Load `gaia2`."""
    scenarios = read_scenarios(data, collector)
    bridge = start_bridge()
    config = bridge.call("settings")
    frozen: dict[str, Any] = {}
    tasks = [ScenarioTask(ScenarioEnvironment(bridge, scenario, config, frozen)) for scenario in scenarios]
    return collector.suite(Environment(), tasks, policy=POLICY)


class ScenarioTask(Task):
    """A task whose prompt and reference come from running the scenario's oracle, on first use."""

    def __init__(self, apps: ScenarioEnvironment) -> None:
        scenario, judge = apps.scenario, ScenarioJudge(apps.bridge, apps.scenario)
        # Events change the state during any call, and reading mail marks it. Step grades must not see writes in those.
        ignore = ("/apps", "/ended")
        super().__init__(scenario.id, scenario.id, checks=[judge.as_check], ignore=ignore, tags=scenario.tags)
        del self.prompt, self.reference  # for the properties to show
        self._apps = apps
        self.options = TaskOptions(
            reads_allowed=True,
            errors_inherited=True,
            environment=apps,
            limits={"max_steps": MAX_STEPS},
            stop=stop_when_ended,
            user=ScenarioUser,
            judging=judge.judging,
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
