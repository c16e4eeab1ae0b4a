"""Runs of every format version open whole, and a newer one is refused by every command, and left as it is."""

import contextlib
import csv
import io
import json
import shutil
import sqlite3
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tracegrade import InputError, summarize
from tracegrade.cli.app import app
from tracegrade.store.schema import FORMAT_VERSION

from .stage import COMMAND, PATIENCE
from .versions_make import ARCHIVE, RUN, RUNS, contents

FIXTURES = Path(__file__).resolve().parents[2] / "tests" / "store"

ON_A_NEWER_RUN = [
    *(["report", "newer.db"], ["report", "newer.db", "--html", "new.html"], ["show", "newer.db", "week"]),
    *(["grade", "newer.db"], ["explain", "newer.db"], ["fork", "newer.db", "week", "--at", "1"]),
    *(["compare", "judged.db", "newer.db"], ["gate", "newer.db", "--min-success", "0.5"]),
    *(["gate", "judged.db", "--baseline", "newer.db"], ["merge", "newer.db", "judged.db", "--out", "new.db"]),
    *(["calibrate", "newer.db"], ["calibrate", "newer.db", "--sample", "new.csv"]),
    *(["export", "newer.db", "--out", "new.csv"], ["draft", "newer.db", "--out", "new.yaml"]),
    *(["review", "newer.db", "--json"], [*RUN, "--out", "newer.db", "--resume"]),
    ["history", "later"],
]


def check(seed, size):
    """The short form calls the commands in this process."""
    command = _in_this_process if size == "short" else _in_a_process
    for version in range(1, FORMAT_VERSION + 1):
        with unpacked(version):
            _opens_whole(version, command)
    with unpacked(FORMAT_VERSION):
        _refuses_newer(command)
    refusals = f"{len(ON_A_NEWER_RUN)} command lines refuse a newer one"
    return f"{len(RUNS)} runs of each format version up to {FORMAT_VERSION} open whole; {refusals}"


@contextlib.contextmanager
def unpacked(version):
    fixture = FIXTURES / f"format_{version}"
    assert (fixture / ARCHIVE).is_file(), f"format version {version} has no fixture: see versions_make.py"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), tarfile.open(fixture / ARCHIVE) as archive:
        for member in archive:
            Path(member.name).write_bytes(archive.extractfile(member).read())
        shutil.copy(fixture / "suite.py", folder)
        yield


def _opens_whole(version, command):
    for name in RUNS:
        assert _execute(name, "PRAGMA user_version", "ro") == [(version,)]
        then = json.loads(Path(name).with_suffix(".json").read_text())
        _assert_holds(contents(name), then, name)
        code = 3 if then["report"]["attempts"]["errored"] else 0
        for arguments in (["report", name], ["show", name, "week"], ["report", name, "--html", f"{name}.html"]):
            assert command(arguments)[0] in (0, code), arguments
        assert command(["export", name, "--out", f"{name}.csv"])[0] == 0
        with Path(f"{name}.csv").open(newline="") as table:
            assert len(list(csv.DictReader(table))) == sum(key.startswith("show") for key in then)
        assert command(["export", name, "--out", f"{name}.atif", "--format", "atif"])[0] == 0
        if name == "killed.db":
            shutil.copy(name, "resumed.db")
            shutil.copy(f"{name}-wal", "resumed.db-wal")
        # With no judge at hand, equal outcomes show that its verdicts were found again, and the labels too.
        suite = [] if name == "imported.db" else ["--suite", "suite.py"]  # with one, an import would be replayed
        assert command(["grade", name, *suite])[0] == code
        now = contents(name)
        if unjudged := then["report"]["unchecked"]["passed"]:  # the kill came before the judge
            assert now["report"]["attempts"]["unscored"] == unjudged
            then = {key: {"steps": shown["steps"]} for key, shown in then.items() if key.startswith("show")}
        if labelled := [key for key, shown in now.items() if "labelling" in shown]:  # on criteria, which now count
            assert [now[key]["labelling"]["was"] for key in labelled] == [then[key]["status"] for key in labelled]
            changed = {"report", *labelled}
            then = {key: shown for key, shown in then.items() if key not in changed} | {
                key: {"steps": then[key]["steps"]} for key in labelled
            }
            for shown in then.values():
                if isinstance(shown, dict):
                    shown.pop("trials", None)
        _assert_holds(now, then, f"{name}, graded again")
    labels = json.loads(command(["calibrate", "judged.db", "--json"])[1])["labels"]
    assert (labels["stored"], labels["judged"]) == (3, 2)
    assert command([*RUN, "--out", "resumed.db", "--resume"])[0] == 0
    assert command([*RUN, "--out", "today.db"])[0] == 0
    resumed, today = summarize("resumed.db"), summarize("today.db")
    for key in ("attempts", "verdicts", "step_score", "suite_digest", "cost_per_success"):
        assert resumed[key] == today[key], key
    assert (resumed["reruns"], resumed["spend"]["abandoned"]["tokens"]) == (4, 440)


def _assert_holds(now, then, place):
    """Keys may have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            assert key in now, f"{place}: {key} is gone"
            _assert_holds(now[key], value, f"{place}/{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for index, pair in enumerate(zip(now, then, strict=True)):
            _assert_holds(*pair, f"{place}/{index}")
    else:
        is_close = isinstance(then, float) and isinstance(now, float) and abs(now - then) <= 1e-9
        assert now == then or is_close, f"{place} was {then!r}, and is now {now!r}"


def _refuses_newer(command):
    newer = Path(shutil.copy("judged.db", "newer.db"))
    _execute(newer, f"ALTER TABLE meta RENAME TO other; PRAGMA user_version = {FORMAT_VERSION + 1}", "rw")
    Path("later").mkdir()
    shutil.copy(newer, "later")
    content, files = newer.read_bytes(), sorted(Path().glob("new*"))
    for arguments in ON_A_NEWER_RUN:
        code, said = command(arguments)
        assert (code, f"format version {FORMAT_VERSION + 1}" in said, "upgrade" in said) == (2, True, True), said
        assert (newer.read_bytes(), sorted(Path().glob("new*"))) == (content, files), arguments


def _execute(path, script, mode):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode={mode}", uri=True, isolation_level=None)) as connection:
        return [connection.execute(statement).fetchall() for statement in script.split(";")][-1]


def _in_a_process(arguments):
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=PATIENCE)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout + done.stderr


def _in_this_process(arguments):
    with contextlib.redirect_stdout(io.StringIO()) as said, contextlib.redirect_stderr(said):
        try:
            app(arguments, prog_name="tracegrade")
        except InputError as error:
            return 2, str(error)
        except SystemExit as leaving:
            return leaving.code, said.getvalue()
