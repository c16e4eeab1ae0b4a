"""What a release promises to keep: public names, signatures, flags, JSON keys, stored keys and digests.

    PYTHONPATH=tests:examples RELEASE/bin/python tests/snapshot.py

records them in tests/release/ from the release that the interpreter holds, with runs of the demo and of three examples.
Only public names are used here, so that it works with any release.
"""

import contextlib
import inspect
import json
import shutil
import sqlite3
import tarfile
import tempfile
from pathlib import Path

import typer.main
from bfcl_data import data_folder
from scripted_model import complete
from shared_data import SHARED

import tracegrade
from tracegrade.cli.app import app
from tracegrade.testing import MockServer, completion

ROOT = Path(__file__).resolve().parents[1]
RECORDED = ROOT / "tests" / "release"
EXAMPLES = ("memory", "sqlite", "shell")
PUBLISHED = {
    "tau2-retail": lambda folder: SHARED / "suites" / "tau2",
    "tau2-airline": lambda folder: SHARED / "suites" / "tau2",
    "bfcl": data_folder,
    "harbor": lambda folder: ROOT / "examples" / "harbor",
}

# The manual shows these classes' members, but never makes one.
_HANDED_OUT = {"Conversation": ["report_usage"], "Tools": ["call", "parallel", "schemas"]}
_HANDED_OUT["Run"] = ["attempt", "attempts", "state_at", "task_ids"]
# Below these keys, the keys are the user's data.
_DATA = {"arguments", "before", "after", "expect", "tools", "tool_schemas", "state", "wire", "by_tool", "by_tag"}


def signatures():
    """For each public name, its positional parameters in order, and the defaults that are plain values."""
    found = {}
    for name in tracegrade.__all__:
        value = getattr(tracegrade, name)
        if name in _HANDED_OUT:
            found |= {f"{name}.{member}": _signature(getattr(value, member)) for member in _HANDED_OUT[name]}
        else:
            found[name] = _signature(value)
    return found


def _signature(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return {}
    described = {}
    for position, each in enumerate(parameters):
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            described[each.name] = {} if each.kind is each.KEYWORD_ONLY else {"position": position}
            if isinstance(each.default, str | int | float):
                described[each.name]["default"] = each.default
    return described


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: sorted(flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-")
        for name, command in commands.items()
    }


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    paths = {f"{path}.{key}" for key in value}
    return paths.union(*(key_paths(item, f"{path}.{key}") for key, item in value.items() if key not in _DATA))


def json_keys(baseline, run, suite):
    failed = next(attempt for attempt in run.attempts() if attempt.status == "failed").trace
    documents = {
        "report": tracegrade.summarize(run),
        "show": tracegrade.show(run, failed.task, failed.trial),
        "explain": tracegrade.explain(run),
        "compare": tracegrade.compare(baseline, run),
        "gate": tracegrade.gate(run, min_success=0.9, baseline=baseline.path),
        "audit": tracegrade.audit(suite),
        "suites": tracegrade.list_suites(),
    }
    return {name: sorted(key_paths(json.loads(json.dumps(document)))) for name, document in documents.items()}


def stored_keys(run):
    """Each table's columns, and the keys of the JSON in them."""
    paths = set()
    with contextlib.closing(sqlite3.connect(run.path)) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            rows = database.execute(f"SELECT * FROM {table}")
            columns = [f"{table}.{column}" for column, *_ in rows.description]
            paths.update(columns)
            for row in rows:
                for column, cell in zip(columns, row, strict=True):
                    if isinstance(cell, str) and cell.startswith("{") and row[0] != "state":
                        paths |= key_paths(json.loads(cell), column)
    return sorted(paths)


def digests(run):
    """The suite's digest covers every task's."""
    summary = tracegrade.summarize(run)
    return {"suite": summary["suite_digest"], "tools": summary["config"]["tools"]}


def published_digests(name, folder):
    """From one shard of many, since a shard's file names all the tasks."""
    with MockServer(lambda body: completion("###STOP###")) as server:
        model = tracegrade.Model("openai/scripted", base_url=server.url)
        data = PUBLISHED[name](folder)
        shard = "1/50" if name.startswith("tau2") else None
        options = {"trials": 1, "shard": shard, "preflight": False, "out": folder / f"{name}.db"}
        return digests(tracegrade.evaluate(name, data=data, model=model, **options))


def run_example(name, folder, out):
    suite = folder / name / "suite.py"
    if name == "shell":
        return tracegrade.evaluate(suite, agent=f"{folder}/shell/agent.py:agent", trials=1, out=out)
    with MockServer(complete) as server:
        model = tracegrade.Model("openai/scripted", base_url=server.url)
        return tracegrade.evaluate(suite, model=model, trials=2, out=out)


def statuses(run):
    return {row["task"]: row["statuses"] for row in tracegrade.summarize(run)["by_task"]}


def record(folder):
    for name in EXAMPLES:
        shutil.copytree(ROOT / "examples" / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "examples" / "refunds.yaml", folder)
    runs = tracegrade.run_demo(folder, trials=2)
    runs |= {name: run_example(name, folder, folder / f"{name}.db") for name in EXAMPLES}
    snapshot = {
        "signatures": signatures(),
        "flags": flags(),
        "json_keys": json_keys(runs["steady"], runs["erratic"], folder / "memory" / "suite.py"),
        "stored_keys": stored_keys(runs["erratic"]),
        "statuses": {name: statuses(run) for name, run in runs.items()},
        "digests": {name: digests(run) for name, run in runs.items()},
    }
    with tarfile.open(RECORDED / "runs.tar.xz", "w:xz") as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts and not path.name.endswith(("-wal", "-shm")):
                archive.add(path, path.relative_to(folder))
    snapshot["digests"] |= {name: published_digests(name, folder) for name in PUBLISHED}
    (RECORDED / "snapshot.json").write_text(json.dumps(snapshot, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
