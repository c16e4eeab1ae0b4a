"""An imported file's own verdicts, and how a replay's compare with them."""

from collections.abc import Iterable
from typing import TypedDict

from ..trace import Tally
from .totals import Ratio, ratio
from .traffic import DayMetrics

_STEP_METRICS = ("step_score", "tool_call_precision", "argument_accuracy")


class RecordedRates(TypedDict):
    """What an imported file itself says of its attempts."""

    passed: Ratio
    state_matched: Ratio
    actions_matched: Ratio


class EvidenceOnly(TypedDict):
    """Imported attempts whose steps were graded with no reference, and the `metrics` that this weakens."""

    attempts: int
    calls: int
    calls_graded: int
    metrics: list[str]


class Disagreement(TypedDict):
    """An attempt that a file and its replay grade differently, `on` "state", "outcome" or both."""

    task: str
    trial: int
    on: list[str]
    recorded: dict[str, bool | None]
    replayed: dict[str, bool | None]
    reason: str | None


class ReplayAgreement(TypedDict):
    """How often a replay agrees with the file's own verdicts."""

    state_agreement: Ratio
    outcome_agreement: Ratio
    disagreements: list[Disagreement]


class ImportMetrics(TypedDict, total=False):
    """Keys that only an imported run has; `replay` only if it was imported with a suite.

    The days of `by_day` begin in `timezone`. A run of an earlier release has neither key.
    """

    recorded: RecordedRates
    evidence_only: EvidenceOnly
    replay: ReplayAgreement
    by_day: list[DayMetrics]
    timezone: str


class RecordedResults:
    """Counts an imported file's verdicts and, if it was `replayed`, how often the replay agrees."""

    def __init__(self, *, replayed: bool) -> None:
        self._replayed = replayed
        self._passes, self._states, self._actions = [0, 0], [0, 0], [0, 0]
        self._agreements = {"state": [0, 0], "outcome": [0, 0]}
        self._disagreements: list[Disagreement] = []
        self._evidence_only = EvidenceOnly(attempts=0, calls=0, calls_graded=0, metrics=[])

    def add(self, tallies: Iterable[Tally]) -> None:
        for tally in tallies:
            if tally.evidence_only:
                self._evidence_only["attempts"] += 1
                self._evidence_only["calls"] += tally.calls
                self._evidence_only["calls_graded"] += tally.calls_graded
            _count(self._passes, tally.recorded_passed)
            _count(self._states, tally.recorded_state)
            if tally.recorded_actions:
                self._actions[0] += tally.recorded_actions[0]
                self._actions[1] += tally.recorded_actions[1]
            if self._replayed and tally.state_observed:
                self._compare(tally)

    def _compare(self, tally: Tally) -> None:
        status = tally.labelled.was if tally.labelled else tally.status
        pairs = {
            "state": (tally.recorded_state, tally.state_passed),
            "outcome": (tally.recorded_passed, None if status == "unscored" else status == "passed"),
        }
        differing = []
        for name, (recorded, found) in pairs.items():
            if recorded is not None and found is not None:
                _count(self._agreements[name], recorded == found)
                differing += [name] * (recorded != found)
        if differing:
            self._disagreements.append(
                {
                    "task": tally.task,
                    "trial": tally.trial,
                    "on": differing,
                    "recorded": {name: pair[0] for name, pair in pairs.items()},
                    "replayed": {name: pair[1] for name, pair in pairs.items()},
                    "reason": tally.reason,
                }
            )

    def to_json(self) -> ImportMetrics:
        evidence = self._evidence_only
        results: ImportMetrics = {
            "recorded": {
                "passed": ratio(*self._passes),
                "state_matched": ratio(*self._states),
                "actions_matched": ratio(*self._actions),
            },
            "evidence_only": {**evidence, "metrics": list(_STEP_METRICS) if evidence["calls"] else []},
        }
        if self._replayed:
            results["replay"] = {
                "state_agreement": ratio(*self._agreements["state"]),
                "outcome_agreement": ratio(*self._agreements["outcome"]),
                "disagreements": self._disagreements,
            }
        return results


def _count(counts: list[int], verdict: bool | None) -> None:
    if verdict is not None:
        counts[0] += verdict
        counts[1] += 1
