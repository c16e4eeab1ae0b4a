"""`tracegrade report --html`: a run's report as one HTML file that works offline."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

from ...api import view as viewing
from ...errors import InputError
from ...runner.baseline import baseline_for
from ...runner.gate import GateSpec, load_gate
from ...runner.suites import StrPath
from ...store.locking import RunLock
from ...store.run import Run, read_info
from ...suite.suite import Suite
from ..formatting import Json
from . import documents
from .explanations import SuiteChoice, whole_document
from .page import MARK, embedded, render_page

_MOST_TRACES = 2000
_STATE_SHARE = 0.25  # of the size limit

_AttemptKey = tuple[str, str, int]  # a run's name, a task and a trial


class OmittedAttempt(TypedDict):
    """An attempt whose trace did not fit in an HTML report. `run` is the name of its run file."""

    run: str
    task: str
    trial: int


class HtmlReport(TypedDict):
    """What `html_report` returns. `not_explained` is the reason, if the suite could not explain the failures."""

    path: str
    left_out: list[OmittedAttempt]
    not_explained: str | None


def html_report(
    run: Run | StrPath,
    path: StrPath,
    *,
    gate: GateSpec | None = None,
    baseline: Run | StrPath | None = None,
    common_tasks: bool = False,
    explain: bool = True,
    suite: Suite | StrPath | None = None,
    data: StrPath | None = None,
    gpus: float | None = None,
    calibration: StrPath | None = None,
    max_megabytes: float = 25,
) -> HtmlReport:
    """Write a run's report as one HTML file that works offline.

    Args:
        gate: a gate file in TOML, or its contents as a dict, whose verdict heads the page.
        baseline: a run to compare with, or a folder to choose one from. It replaces the gate's, which is the default.
        common_tasks: compare only the tasks that are the same in both runs.
        explain: whether to load the run's suite, which is code, to show where each failure broke.
        suite: with `data` for a published one. By default the run's own, if you made the run on this machine.
        gpus, calibration: as for `summarize`.
        max_megabytes: the room for traces and state. Failures go in first, and at most 2,000 traces.
    """
    if not (isinstance(max_megabytes, int | float) and max_megabytes >= 0):
        raise InputError(f"max_megabytes must be a number of 0 or more, not {max_megabytes!r}")
    opened, out = Run(Path(run)), Path(path)
    _refuse_other_files(out)
    name = opened.path.name
    runs = {name: opened}
    overrides = {
        "baseline": baseline and Path(baseline),
        "common_tasks": common_tasks or None,
        "calibration": calibration,
    }
    rules = None if gate is None else load_gate(gate, overrides)
    common_tasks = rules.common_tasks if rules else common_tasks
    calibration = calibration or (rules.calibration if rules else None)
    baseline = baseline or (rules.baseline if rules else None)
    index = _run_document(opened, gpus, calibration)
    index["gate"] = documents.gate_document(opened, rules) if rules else None
    indexes, parts, flipped = {name: index}, [], set()
    if baseline is not None:
        before = baseline_for(opened, baseline, common_tasks)
        names = [before.path.name if before.path.name != name else f"baseline/{name}", name]
        runs[names[0]], indexes[names[0]] = before, _run_document(before, gpus, calibration)
        index["baseline"] = {"run": names[0], "common_tasks": common_tasks}
        comparison = documents.comparison_document([before, opened], names, common_tasks, calibration)
        parts.append(embedded(["compare-common" if common_tasks else "compare", *names], comparison))
        flipped = {*comparison["fixed"], *comparison["regressed"]}
    choice, earlier = SuiteChoice(explain, suite, data), list(runs)[-1]
    room, not_explained = max_megabytes * 1e6, None
    for key, each in runs.items():
        state_key = ["state", key, indexes[key]["summary"]["created_at"]]
        state = embedded(state_key, documents.state_document(each))
        if len(state.encode()) > room * _STATE_SHARE:
            state = embedded(state_key, {"error": "it is too large for this file; `tracegrade view` shows it"})
        room -= len(state.encode())
        explained = whole_document(each, choice, None if key == earlier else runs[earlier], earlier)
        if explain and key == name and (suite or read_info(each).source):
            not_explained = explained.get("error")
        parts += [state, embedded(["run", key], indexes[key]), embedded(["explain", key], explained)]
        parts.append(embedded(["tools", key], documents.tools_document(each)))
    slots = _by_importance(indexes, name, flipped)
    traces = dict(_traces(runs, slots, room))
    for key, task in dict.fromkeys(slot[:2] for slot in traces):
        parts.append(embedded(["closest", key, task], viewing.closest_passes(runs[key], task)))
    listed = [{"name": key, **documents.listing(index)} for key, index in indexes.items()]
    limit = f"{_MOST_TRACES:,} traces and {max_megabytes:g} MB"
    parts.append(embedded(["runs"], {"runs": listed, "limit": limit}))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(render_page([*parts, *traces.values()]).encode())
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}") from None
    left_out = [OmittedAttempt(run=slot[0], task=slot[1], trial=slot[2]) for slot in slots if slot not in traces]
    return {"path": str(out), "left_out": left_out, "not_explained": not_explained}


def _run_document(run: Run, gpus: float | None, calibration: StrPath | None) -> dict[str, Any]:
    return documents.run_document(run, is_running=RunLock(run.path).is_held(), gpus=gpus, calibration=calibration)


def _by_importance(indexes: Mapping[str, Json], main: str, flipped: set[str]) -> list[_AttemptKey]:
    """Order attempts for inclusion: one per status of each failing or flipped task, other failures, then the rest."""
    ranks: dict[_AttemptKey, tuple[bool, bool, bool]] = {}
    for name, index in indexes.items():
        for task in index["tasks"]:
            statuses = task["statuses"]
            matters = task["task"] in flipped or (name == main and bool({"failed", "errored"} & set(statuses)))
            for trial, status in enumerate(statuses):
                if status:
                    is_example = matters and statuses.index(status) == trial
                    ranks[name, task["task"], trial] = (
                        not is_example,
                        name != main,
                        not is_example and status == "passed",
                    )
    return sorted(ranks, key=ranks.__getitem__)


def _traces(runs: Mapping[str, Run], slots: list[_AttemptKey], room: float) -> Iterator[tuple[_AttemptKey, str]]:
    for name, task, trial in slots[:_MOST_TRACES]:
        part = embedded(["attempt", name, task, str(trial)], documents.attempt_document(runs[name], task, trial))
        if (size := len(part.encode())) <= room:
            room -= size
            yield (name, task, trial), part


def _refuse_other_files(path: Path) -> None:
    """Allow an earlier report to be overwritten, but no other file, such as a run named by mistake."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if MARK.encode() not in file.read(200):
                raise InputError(f"{path} exists and is not a tracegrade report, so it is not overwritten")
