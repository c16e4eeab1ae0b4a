"""The outcome: an attempt's calls are played again before upstream's judge, whose model is ours."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..._util.threads import in_thread
from ..._util.values import normalise_numbers
from ...diagnosis.replay import calls_to_replay
from ...environments.state import State
from ...suite.checks import Check, Scored
from ...suite.options import Ask
from ...trace import Grade, Trace
from ..bridge import Bridge
from .scenarios import Scenario
from .turns import unsent_reply

_NAME = "gaia2"
_SECONDS = 1800  # attempts queue for one process


@dataclass(frozen=True)
class Verdict:
    bridge: Bridge
    scenario: Scenario

    @property
    def as_check(self) -> Check:
        identity = {"scenario": self.scenario.digest}
        return Check(_NAME, self._check, ((),), ("trace",), identity, timeout=_SECONDS, decides=True)

    def _check(self, start: State, final: State, trace: Trace) -> Scored:
        ruling = self._ruling(trace, {})
        unchecked = dict.fromkeys(question["subject"] for question in ruling["questions"])
        return Scored(ruling["failure"] is None, _in_words(ruling), unchecked=list(unchecked))

    async def judging(self, trace: Trace, grade: Grade, ask: Ask) -> None:
        if not grade.unchecked or trace.ending != "finished":
            return
        answers: dict[str, str] = {}
        while (ruling := await in_thread(self._ruling, trace, answers))["questions"]:
            for question in ruling["questions"]:
                markers = question["markers"]
                reply = await ask(question["instructions"], question["data"], partial(_readable, markers))
                answers[question["key"]] = reply
                if not (markers and markers[0] in reply):
                    break  # the later questions supposed another answer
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
