"""The speed of `explain`, `audit` and `grade --suite` against another build of tracegrade, on public retail data.

    python benchmarks/replay_speed.py OTHER/bin/tracegrade [--rounds 3] [--only explain audit grade]

Whole commands are timed, start-up included, and the two builds take turns. Each build works on runs that it imported
itself. A row gives the medians over the rounds, summed over the four runs; the audit has one round. CPU includes child
processes. The results must agree in what replay decides; wording may differ. Exits with 1 if they do not agree.
"""

import argparse
import json
import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from public_data import RETAIL, RETAIL_RUNS, require_data

SUITE = ["--suite", "tau2-retail", "--data", RETAIL]


class Build:
    def __init__(self, command, folder):
        self.command, self.folder = command, folder
        folder.mkdir()
        # Both builds start from compiled bytecode, as an installed package does.
        self._variables = {**os.environ, "PYTHONPYCACHEPREFIX": str(folder), "XDG_STATE_HOME": str(folder)}
        self._variables.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(self, *arguments):
        """The command's JSON, and its wall and CPU seconds."""
        before, started = cpu_of_children(), time.perf_counter()
        command = [*self.command, *map(str, arguments), "--json"]
        done = subprocess.run(command, cwd=self.folder, env=self._variables, capture_output=True, text=True)
        seconds = time.perf_counter() - started, cpu_of_children() - before
        if done.returncode not in (0, 1):  # the audit finds faults
            sys.exit(f"{shlex.join(command)} ended with {done.returncode}:\n{done.stderr}")
        return json.loads(done.stdout), seconds


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def of_explain(document):
    def edits(attempt):
        parts = "kind", "step", "position", "before_position", "tool", "arguments"
        return [[edit.get(part) for part in parts] for edit in attempt["edits"] or ()]

    return {
        f"task {each['task']}": [each["failure"], edits(each), each["point_of_no_return"], each["exhaustive"]]
        for each in document["attempts"]
    }


def of_audit(document):
    findings = {f"task {each['task']}, {each['kind']}": each["cases"] for each in document["findings"]}
    return findings | {key: document[key] for key in ("tasks", "mutants", "idle_floor", "refusal_floor", "skipped")}


def of_grade(document):
    return {f"task {each['task']}": each["statuses"] for each in document["by_task"]}


def compare(name, builds, commands, decided, rounds):
    """Print a row for these commands, and return whether the builds agree."""
    totals, differences = [[0, 0] for _ in builds], []
    for arguments in commands:
        timed = [[build.run(*arguments) for build in builds] for _ in range(rounds)]
        for total, own in zip(totals, zip(*timed, strict=True), strict=True):
            for kind in (0, 1):
                total[kind] += statistics.median(seconds[kind] for _, seconds in own)
        other, this = (decided(document) for document, _ in timed[-1])
        differences += [f"{arguments[1]}: {key}" for key in {**other, **this} if other.get(key) != this.get(key)]
    cells = [f"{old:7.2f} {new:6.2f} {old / new:5.1f}x" for old, new in zip(*totals, strict=True)]
    print(f"{name:14}{cells[0]}  {cells[1]}  {'differ' if differences else 'agree'}", flush=True)
    for difference in differences:
        print(f"    {difference}")
    return not differences


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", help="the other build's command")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=["explain", "audit", "grade"])
    options = parser.parse_args()
    require_data()
    other = shlex.split(options.other)
    other[0] = os.path.abspath(other[0]) if os.sep in other[0] else other[0]  # noqa: PTH100
    runs = [f"{file.name.removesuffix('.json.xz')}.db" for file in RETAIL_RUNS]
    jobs = {
        "explain": ([["explain", run, *SUITE] for run in runs], of_explain, options.rounds),
        "audit": ([["audit", *SUITE[1:]]], of_audit, 1),
        "grade": ([["grade", run, *SUITE] for run in runs], of_grade, options.rounds),
    }
    with tempfile.TemporaryDirectory() as folder:
        builds = Build(other, Path(folder, "other")), Build([sys.executable, "-m", "tracegrade"], Path(folder, "this"))
        for build in builds:
            for file, run in zip(RETAIL_RUNS, runs, strict=True):
                build.run("import", file, "--out", run, *SUITE)
            for warm_up in (jobs["explain"][0][0], jobs["grade"][0][0], ["audit", *SUITE[1:], "--task", "0"]):
                build.run(*warm_up)
        print(f"{'':14}{'Wall seconds':^21}  {'CPU seconds':^21}\n{'':14}" + "  other   this  ratio  " * 2 + "Results")
        agree = [compare(name, builds, *job) for name, job in jobs.items() if name in (options.only or jobs)]
    sys.exit(0 if all(agree) else 1)


if __name__ == "__main__":
    main()
