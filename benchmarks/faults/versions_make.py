"""Makes the run files of a format version, with the tracegrade that is on the path, and notes what it reads in them.

    python -m faults.versions_make FOLDER

FOLDER is tests/store/format_N, with a copy of the last version's suite.py. A run records where its suite is, so mount
the folder somewhere neutral first.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from judging import by_keyword, judge_at

import tracegrade
from tracegrade.testing import MockServer

ARCHIVE = "runs.tar.xz"
RUNS = ("judged.db", "killed.db", "imported.db")
RUN = ["run", "suite.py", "--agent", "suite.py:agent", "--trials", "2", "--concurrency", "1"]

_LABELS = (
    "task,trial,step,criterion,label\nweek,0,,It says thanks.,pass\nnew,0,,It says sorry.,pass\nweek,0,1,,redundant\n"
)


def contents(path):
    """All that a run says through the public functions."""
    run, report = tracegrade.open_run(path), tracegrade.summarize(path)
    attempts = [(each.trace.task, each.trace.trial, len(each.trace.steps)) for each in run.attempts()]
    found = {"report": {key: value for key, value in report.items() if key not in ("run", "format_version")}}
    for task, trial, steps in attempts:
        found[f"show {task} {trial}"] = tracegrade.show(run, task, trial)
        if not report["imported"]:
            found[f"states {task} {trial}"] = [run.state_at(task, trial, step) for step in range(steps + 1)]
    return json.loads(json.dumps(found))


def _make_killed():
    """With an attempt that was run again, one that is errored and one in flight, all still in the -wal."""
    for more, outage, hang, tokens in (([], "week/0", "new/0", 440), (["--resume"], "week/1", "new/1", 1100)):
        variables = {**os.environ, "LIBRARY_OUTAGE": outage, "LIBRARY_HANG": hang}
        command = [sys.executable, "-m", "tracegrade", *RUN, "--out", "killed.db", *more]
        with subprocess.Popen(command, env=variables) as process:
            while not Path("killed.db").exists() or _tokens("killed.db") < tokens:
                time.sleep(0.1)
            time.sleep(1)
            process.kill()


def _tokens(path):
    return tracegrade.summarize(path)["spend"]["total"]["tokens"] or 0


def main():
    with MockServer(by_keyword) as server:
        tracegrade.evaluate("suite.py", agent="suite.py:agent", trials=2, judge=judge_at(server), out="judged.db")
    labels, traces = Path("labels.csv"), Path("traces.jsonl")
    labels.write_text(_LABELS)
    tracegrade.calibrate("judged.db", labels)
    tracegrade.export("judged.db", traces, format="otlp")
    tracegrade.import_traces(traces, "imported.db")
    _make_killed()
    for name in RUNS:
        Path(name).with_suffix(".json").write_text(json.dumps(contents(name), separators=(",", ":")) + "\n")
    kept = sorted([*Path().glob("*.db"), *Path().glob("*.db-wal"), *Path().glob("*.json")])
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in kept:
            member = tarfile.TarInfo(path.name)  # with no owner or time
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))
    for leftover in (*kept, labels, traces, Path("killed.db.lock"), Path("killed.db-shm")):
        leftover.unlink()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    main()
