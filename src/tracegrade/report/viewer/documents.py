"""The JSON documents that the page asks for. Tables and warnings are those of the terminal, in the same words."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from ..._util.secrets import scrub
from ...api import view as viewing
from ...api.compare import compare
from ...api.explain import explain
from ...api.report import summarize
from ...environments.memory import Environment
from ...errors import InputError
from ...runner.gate import Gate
from ...runner.suites import StrPath, suite_of
from ...store.run import Run, read_state, read_tallies
from ...suite.suite import Suite
from ..blocks import Block
from ..calibration import provisional
from ..comparison import comparison_blocks
from ..formatting import Json
from ..summary import report_blocks

NOT_EXPLAINED = {"error": "explanations were turned off with --no-explain"}

_SUITES_CODE = threading.Lock()
_NOT_SENT = ("by_task", "by_tag", "config", "imported", "contamination", "replay", "run")
_LISTED = ("suite", "agent", "created_at", "trials", "tasks_planned", "attempts", "missing", "success_rate")


def run_document(
    run: Run, gate: Gate | None, gpus: float | None = None, calibration: StrPath | None = None
) -> dict[str, Any]:
    """A run's overview, and a compact index of its attempts. No trace is read."""
    summary = summarize(run, gpus=gpus, calibration=calibration)
    return {
        "summary": {key: value for key, value in summary.items() if key not in _NOT_SENT},
        "provisional": bool(provisional(summary["judge"])),
        "blocks": _blocks(report_blocks(summary | {"by_task": []})),
        "gate": gate and _decision(run, gate),
        "by_length": viewing.by_length(run),
        "tasks": [
            {key: task[key] for key in ("task", "tags", "statuses", "success_rate", "reason")}
            for task in summary["by_task"]
        ],
    }


def listing(document: Json) -> dict[str, Any]:
    """A run's line in the list of runs."""
    figures = {key: document["summary"][key] for key in (*_LISTED, "consistency", "cost_per_success")}
    return figures | {"provisional": document["provisional"], "gate": document["gate"] and document["gate"]["verdict"]}


def explanation_document(
    run: Run,
    task: str | None = None,
    trial: int | None = None,
    suite: Suite | StrPath | None = None,
    data: StrPath | None = None,
) -> dict[str, Any]:
    """The result of `explain`, or `{"error": reason}`."""
    try:
        with _SUITES_CODE:
            loaded = suite_of(run, suite, data)
        # In-memory states are independent, so their replays may overlap. Other environments may share a backend.
        with contextlib.nullcontext() if type(loaded.environment) is Environment else _SUITES_CODE:
            return dict(explain(run, task, trial, suite=loaded))
    except InputError as error:
        return {"error": scrub(str(error).replace(str(run.path), run.path.name))}


def state_document(run: Run) -> dict[str, Any]:
    """The environment's base state, or `{"error": reason}`."""
    try:
        return {"state": read_state(run).get()}
    except InputError as error:
        return {"error": str(error)}


def comparison_document(
    runs: Sequence[Run], names: Sequence[str], common_tasks: bool, calibration: StrPath | None
) -> dict[str, Any]:
    """The result of `compare` with its tables, with the runs called by `names`."""
    document = compare(*runs, common_tasks=common_tasks, calibration=calibration)
    for row, name in zip(document["runs"], names, strict=True):
        document["warnings"] = [warning.replace(row["run"], name) for warning in document["warnings"]]
        row["run"] = name
    return document | {"blocks": _blocks(comparison_blocks(document))}


def _decision(run: Run, gate: Gate) -> dict[str, Any]:
    try:
        return dict(gate.on(run)(list(read_tallies(run))))
    except InputError as error:  # one gate serves a folder, and may not fit every run in it
        return {"verdict": "not applicable", "rules": [], "warnings": [str(error)]}


def _blocks(blocks: Iterable[Block]) -> list[dict[str, Any]]:
    def plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: sorted(value) if isinstance(value, set) else value for name, value in fields}

    return [{"kind": type(block).__name__, **dataclasses.asdict(block, dict_factory=plain)} for block in blocks]
