"""The JSON documents that the page asks for. Tables and warnings are those of the terminal, in the same words."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._util.values import shorten
from ...api import view as viewing
from ...api.compare import compare
from ...api.history import history_of
from ...api.report import summarize
from ...errors import InputError
from ...runner.gate import Gate
from ...runner.suites import StrPath
from ...store.arrivals import Slot, read_arrivals
from ...store.folder import runs_in
from ...store.run import Run, read_state, read_tallies
from ...trace import ERRORED_ENDINGS, Tally
from ..blocks import Block
from ..calibration import provisional
from ..comparison import comparison_blocks, prompt_lines
from ..formatting import Json, count
from ..history import caveats, task_tables, what_changed
from ..summary import RULE_WIDTH, report_blocks
from .exits import command_failure
from .markdown import markdown_tree

_NOT_SENT = ("by_task", "by_tag", "config", "imported", "contamination", "replay", "run")
_MOST_IN_HISTORY = 100
_IN_HISTORY = ("agent", "label", "commit", "dirty", "created_at", "success_rate", "cost_per_success")
_LISTED = ("suite", "agent", "created_at", "trials", "tasks_planned", "attempts", "missing", "success_rate")


def run_document(
    run: Run, *, is_running: bool, gpus: float | None = None, calibration: StrPath | None = None
) -> dict[str, Any]:
    """A run's overview, and a compact index of its attempts. No trace is read. Callers add the gate and baseline."""
    summary = summarize(run, gpus=gpus, calibration=calibration)
    tallies = list(read_tallies(run))
    faults: defaultdict[str, dict[int, str]] = defaultdict(dict)
    labels: defaultdict[str, dict[str, list[int]]] = defaultdict(lambda: {"labelled": [], "unlabelled": []})
    for tally in tallies:
        effect = tally.labelled
        if effect:
            labels[tally.task]["labelled"].append(tally.trial)
        if tally.ending not in ERRORED_ENDINGS and not (effect and effect.decides and not effect.is_outdated):
            labels[tally.task]["unlabelled"].append(tally.trial)
        if fault := _first_fault(tally):
            faults[tally.task][tally.trial] = fault
    return {
        "summary": {key: value for key, value in summary.items() if key not in _NOT_SENT},
        "progress": _progress(summary, is_running),
        "provisional": bool(provisional(summary["judge"])),
        "blocks": _blocks(report_blocks(summary | {"by_task": []})),
        "is_import": bool(summary["imported"]),
        "gate": None,
        "baseline": None,
        "groups": _groups(run, tallies),
        "by_length": viewing.by_length(run, tallies),
        "tasks": [
            {key: task[key] for key in ("task", "tags", "statuses", "success_rate")}
            | {"faults": faults[task["task"]]}
            | labels[task["task"]]
            for task in summary["by_task"]
        ],
    }


def tools_document(run: Run) -> dict[str, Any]:
    """For each tool, the attempts that called it. They have a key of their own, since a tool may be named "error"."""
    return {"tools": viewing.attempts_by_tool(run)}


def gate_document(run: Run, gate: Gate) -> dict[str, Any]:
    """The gate's decision. Raises InputError if the gate does not fit the run."""
    return dict(gate.on(run)(list(read_tallies(run))))


def listing(document: Json) -> dict[str, Any]:
    """A run's line in the list of runs."""
    figures = {key: document["summary"][key] for key in (*_LISTED, "consistency", "cost_per_success")}
    marks = {key: document[key] for key in ("progress", "provisional")}
    return figures | marks | {"gate": document["gate"] and document["gate"]["verdict"]}


def attempt_document(run: Run, task: str, trial: int) -> dict[str, Any]:
    """An attempt in its context, with each message's `markdown` and each command's `failure`, where there is one."""
    attempt = viewing.show_in_context(run, task, trial)
    for event in (*attempt["messages"], *attempt["steps"]):
        if tree := markdown_tree(event["text"]):
            event["markdown"] = tree
        for call in event["calls"]:
            if failure := command_failure(call["result"] or ""):
                call["failure"] = failure
    return attempt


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


def history_document(folder: Path, names: Mapping[Path, str]) -> dict[str, Any]:
    """The result of `history` for these runs of the folder, with what changed in the terminal's words."""

    def name(path: str) -> str:
        return names[Path(path).resolve()]

    def row(run: Json) -> dict[str, Any]:
        change = run["change"] and {
            "previous": name(run["change"]["previous"]),
            "verdict": run["change"]["verdict"],
            "notes": list(what_changed(run["change"])),
            "diff": list(prompt_lines(run["change"]["prompt_changes"])),
        }
        own = {"name": name(run["run"]), "caveats": list(caveats(run)), "change": change}
        return own | {key: run[key] for key in _IN_HISTORY}

    found = history_of(folder, *runs_in(folder, names), _MOST_IN_HISTORY)
    suites = [
        {**suite, "runs": list(map(row, suite["runs"])), "blocks": _blocks(task_tables(suite, name))}
        for suite in found["suites"]
    ]
    return {
        "suites": [{key: suite[key] for key in ("suite", "runs", "earlier_runs", "blocks")} for suite in suites],
        "skipped": [f"{name(each['path'])}: {each['reason']}" for each in found["skipped"]],
    }


def _progress(summary: Json, is_running: bool) -> dict[str, Any]:
    part = summary.get("shard") or {"planned": summary["attempts"]["planned"], "missing": summary["missing"]}
    is_stopped = part["missing"] and not (summary["imported"] or summary["cut_short"])
    state = "running" if is_running else "stopped" if is_stopped else "finished"
    return {"state": state, "done": part["planned"] - part["missing"], "planned": part["planned"]}


def _groups(run: Run, tallies: Iterable[Tally]) -> dict[str, list[tuple[str, list[Slot]]]]:
    """The attempts of each day and of each broken rule, under the names that the report's tables give them."""
    days, rules = defaultdict(list), defaultdict(list)
    for slot, arrival in read_arrivals(run).items():
        days[arrival.day].append(slot)
    for tally in tallies:
        for rule in tally.broken_rules or ():
            rules[shorten(rule, RULE_WIDTH)].append((tally.task, tally.trial))
    return {"day": sorted(days.items(), reverse=True), "broken": sorted(rules.items())}


def _first_fault(tally: Tally) -> str:
    """Why an attempt did not pass. With no outcome, what went wrong in its steps."""
    if tally.status != "unscored":
        return shorten(tally.reason or "", 300)
    found = {"faulty step": tally.steps_graded - tally.steps_passed, "tool error": tally.tool_errors}
    counts = ", ".join(count(times, noun) for noun, times in found.items() if times)
    return shorten(
        "; ".join(filter(None, [*(f"broke the rule: {each}" for each in tally.broken_rules or ()), counts])), 300
    )


def _blocks(blocks: Iterable[Block]) -> list[dict[str, Any]]:
    def plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: sorted(value) if isinstance(value, set) else value for name, value in fields}

    return [{"kind": type(block).__name__, **dataclasses.asdict(block, dict_factory=plain)} for block in blocks]
