"""The comparability card: the facts about a run's tasks and settings that decide what it can be compared with."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypedDict

from .._util.values import digest
from ..metrics.summary import RunMetrics
from ..store.differences import config_differences
from ..store.schema import RunInfo, TaskOutline

_WARNED = {"user": "the simulator", "judge": "the judge", "limits": "a limit", "faults": "the fault injection"}
_UNDER_TEST = ("agent", "texts", "policy", "greeting", "tools", "environment")


class ReferenceLengths(TypedDict):
    """The number of calls in the tasks' references; None if no task has one."""

    mean: float | None
    max: int | None


class VerificationCounts(TypedDict):
    """How many tasks are decided by checks, by the reference's state, by a judge, and by an imported file."""

    executable: int
    reference: int
    judge: int
    recorded: int


class ComparabilityCard(TypedDict):
    """The facts about a run's tasks and settings that decide what its numbers can be compared with."""

    tools: int | None
    reference_calls: ReferenceLengths
    steps_per_attempt: float | None
    turns_per_attempt: float | None
    stateful_tasks: int
    verification: VerificationCounts
    suite_digest: str
    simulator: str | None
    judge: str | None
    limits: dict[str, float | None] | None


class TaskStats:
    """Tags, digests and counts of a run's tasks, gathered in one pass that keeps no task's record."""

    def __init__(self, info: RunInfo, tasks: Iterable[TaskOutline]) -> None:
        self.tags: dict[str, tuple[str, ...]] = {}
        self.digests: dict[str, str] = {}
        self._info = info
        self._writers = {name for name, tool in info.tools.items() if tool.kind == "write"}
        self._lengths: list[int] = []
        self._most_tools = self._stateful = self._executable = self._by_reference = self._by_judge = 0
        shared_tags: dict[tuple[str, ...], tuple[str, ...]] = {}
        for task in tasks:
            self.tags[task.id], self.digests[task.id] = shared_tags.setdefault(task.tags, task.tags), task.digest
            self._count(task)
        self.suite_digest = digest(sorted(self.digests.items()))

    def _count(self, task: TaskOutline) -> None:
        reference, checks = task.spec.reference, task.spec.checks
        schemas = self._info.tool_schemas if task.tool_schemas is None else task.tool_schemas
        self._most_tools = max(self._most_tools, len(schemas))
        if reference is not None:
            self._lengths.append(len(reference))
            self._by_reference += "expect" not in checks
        on_state = bool(checks.get("expect") or checks.get("checks"))
        self._stateful += on_state or not self._writers.isdisjoint([call.tool for call in reference or ()])
        self._executable += on_state or bool(checks.get("says") or checks.get("never_says"))
        self._by_judge += bool(checks.get("rubric"))

    def card(self, summary: RunMetrics) -> ComparabilityCard:
        info, lengths = self._info, self._lengths
        is_recorded_only = bool(info.imported) and not info.replayed
        attempts = summary["attempts"]["planned"] - summary["missing"]
        return {
            "tools": None if is_recorded_only else self._most_tools,
            "reference_calls": {
                "mean": sum(lengths) / len(lengths) if lengths else None,
                "max": max(lengths, default=None),
            },
            "steps_per_attempt": summary["steps"] / attempts if attempts else None,
            "turns_per_attempt": summary["turns"] / attempts if attempts else None,
            "stateful_tasks": self._stateful,
            "verification": {
                "executable": 0 if is_recorded_only else self._executable,
                "reference": 0 if is_recorded_only else self._by_reference,
                "judge": self._by_judge,
                "recorded": len(self.tags) * is_recorded_only,
            },
            "suite_digest": self.suite_digest,
            "simulator": _model_of(info.config.get("user")),
            "judge": _model_of(info.config.get("judge")),
            "limits": info.config.get("limits"),
        }


def _model_of(config: Mapping[str, Any] | None) -> str | None:
    return config.get("model") if config else None


def setting_warnings(first: RunInfo, second: RunInfo) -> Iterator[str]:
    """Differences between two runs' settings that move the score though the agent is the same."""
    for key, name in _WARNED.items():
        if found := list(config_differences(first.config.get(key) or {}, second.config.get(key) or {}, key)):
            yield f"{name} differs: {'; '.join(found[:3])}"
    if first.imported and second.imported and first.replayed != second.replayed:
        yield "one run's outcomes are the recorded ones, and the other's come from a replay"


def changes_under_test(first: RunInfo, second: RunInfo) -> list[str]:
    """Differences between two runs in the agent, its policy, its tools and the environment."""
    old, new = ({key: info.config.get(key) or {} for key in _UNDER_TEST} for info in (first, second))
    return list(config_differences(old, new))
