"""The scripts and parsers that come with Pro and Live rows. They are other people's code, and run only in a sandbox."""

import contextlib
import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from ..._util.files import read_text
from ..._util.json_text import parse_json
from ...errors import InfrastructureError, InputError
from .checkout import Checkout, InstanceRuntime
from .instances import InstanceRow
from .logs import PASSING, Statuses, pytest_cut_names

FOLDER = "run_scripts"
MAX_LOG_BYTES = 200_000_000

_SECONDS_TO_PARSE = 300
_PYTHON = '"$(command -v python || command -v python3)"'
_LIVE_CALLER = """\
import io, json, sys
scope = {}
exec(io.open(sys.argv[1], encoding="utf-8").read(), scope)
found = scope["parser"](io.open(sys.argv[2], encoding="utf-8").read())
with open(sys.argv[3], "w") as out:
    json.dump(found, out)
"""


class ProScripts(NamedTuple):
    """The test script and the log parser of a Pro instance."""

    run: str
    parser: str


class ParserFailed(Exception):
    """The row's parser gave no statuses for this log."""


def pro_scripts(folder: Path, row: InstanceRow) -> ProScripts:
    """Read a Pro instance's scripts. Raises InputError."""
    paths = [folder / row.instance_id / name for name in ("run_script.sh", "parser.py")]
    if missing := [path for path in paths if not path.is_file()]:
        raise InputError(f"{missing[0]}: no such file; put {FOLDER} of scaleapi/SWE-bench_Pro-os beside the rows")
    return ProScripts(*map(read_text, paths))


def pro_set_up(row: InstanceRow) -> tuple[str, list[str], str]:
    """The last line of `before_repo_set_cmd`: a commit and the test files to take from it, or else a command."""
    line = row.before_repo_set_cmd.strip().rpartition("\n")[2].strip()
    if found := re.fullmatch(r"git checkout +([0-9a-f]{7,40}) +-- +([^;&|]+)", line):
        with contextlib.suppress(ValueError):
            return found[1], shlex.split(found[2]), ""
    return "", [], line


def live_script(row: InstanceRow, log: str) -> str:
    """A Live instance's commands as one script, which goes on when a command fails."""
    tests, prints = "\n".join(row.test_cmds), "\n".join(row.print_cmds).strip()
    return "\n".join([*row.rebuild_cmds, tests if prints else "", f"{{ {prints or tests}\n}} >{log} 2>&1\n"])


def pro_statuses(runtime: InstanceRuntime, parser: str, output: str, errors: str) -> Statuses:
    """Each test's status, by a Pro instance's own parser."""
    document = _parsed(runtime, {"parser.py": parser, "stdout.log": output, "stderr.log": errors})
    try:
        pairs = [(str(test["name"]), str(test["status"])) for test in document["tests"]]
    except (TypeError, KeyError):
        raise ParserFailed("it did not give a list of tests, each with a name and a status") from None
    return dict(sorted(pairs, key=lambda pair: pair[1] == "PASSED"))  # as upstream, one pass is enough


def live_statuses(runtime: InstanceRuntime, log: str) -> Statuses:
    """Each test's status, by a Live instance's own parser."""
    if runtime.row.log_parser.strip().lower() == "pytest":
        found = pytest_cut_names(log).items()
        return {name: "PASSED" if status in PASSING else _live_status(status, "FAILED") for name, status in found}
    document = _parsed(runtime, {"caller.py": _LIVE_CALLER, "parser.txt": runtime.row.log_parser, "test.log": log})
    if not isinstance(document, dict):
        raise ParserFailed("it did not map names to statuses")
    return {name: _live_status(str(status), "SKIPPED") for name, status in document.items()}


def _live_status(status: str, otherwise: str) -> str:
    words = {"fail": "FAILED", "pass": "PASSED", "skip": "SKIPPED"}
    return next((known for word, known in words.items() if word in status.lower()), otherwise)


def _parsed(runtime: InstanceRuntime, files: dict[str, str]) -> Any:
    """Run the first file on the others, in a sandbox that has none of the agent's files."""
    with contextlib.closing(Checkout(runtime, _SECONDS_TO_PARSE)) as empty:
        empty.prepare()
        (folder := empty.temporary / "parsing").mkdir()
        for name, text in files.items():
            (folder / name).write_bytes(text.encode(errors="replace"))
        arguments = " ".join(f'"$TMPDIR/parsing/{name}"' for name in (*files, "output.json"))
        finished = empty.run(f"{_PYTHON} {arguments}")
        try:
            return parse_json(read_output(folder / "output.json"))
        except ValueError:
            raise ParserFailed(f"{finished.ending}: {finished.output.strip()[-300:]}") from None


def read_output(path: Path) -> str:
    """Read a file that a sandbox left in its temporary folder. A link or a missing file reads as empty."""
    try:
        if path.resolve() != path or not path.is_file():
            return ""
        with path.open("rb") as file:
            return file.read(MAX_LOG_BYTES).decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    except (PermissionError, RuntimeError):  # the latter for a loop of links
        return ""
    except OSError as error:
        raise InfrastructureError(f"the tests' log cannot be read: {error}") from None
