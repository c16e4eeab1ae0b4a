"""Running a task's own grader, in a fresh sandbox on a copy of the final files."""

import contextlib
import json
import math
import os
import shlex
import stat
import sys
from collections.abc import Callable
from typing import Any

from ..._util.values import shorten
from ...environments.shell.tree import Tree
from ...environments.shell.workspace import Workspace
from ...errors import InfrastructureError

OpenWorkspace = Callable[[Tree], Workspace]

_MAX_RESULT_BYTES = 1_000_000

# Isolated mode keeps the agent's files off the import path. The request is gone before any of them can be run.
_DRIVER = """\
import json, os
request = os.path.join(os.environ["TMPDIR"], "request.json")
with open(request, encoding="utf-8") as file:
    job = json.load(file)
os.remove(request)
try:
    names = {}
    exec(compile(job["code"], "grader", "exec"), names)
    marks = names["grade"](job["transcript"], os.getcwd())
    result = {"marks": {str(name): float(mark) for name, mark in marks.items() if isinstance(mark, (int, float))}}
except Exception as error:
    result = {"error": f"{type(error).__name__}: {error}", "lacks_module": isinstance(error, ModuleNotFoundError)}
with open(os.path.join(os.environ["TMPDIR"], job["result"]), "w", encoding="utf-8") as file:
    json.dump(result, file)
"""


class GraderFailed(Exception):
    """It crashed, hung or gave no marks."""


def run_grader(code: str, files: Tree, transcript: list[dict[str, Any]], opener: OpenWorkspace) -> dict[str, float]:
    """Each criterion's mark."""
    name = os.urandom(8).hex()
    with contextlib.closing(opener(files)) as workspace:
        request = {"code": code, "transcript": transcript, "result": name}
        (workspace.temporary / "request.json").write_text(json.dumps(request), encoding="utf-8")
        finished = workspace.run(shlex.join([sys.executable, "-I", "-X", "utf8", "-c", _DRIVER]))
        path = workspace.temporary / name
        try:
            status = path.lstat()
            if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_RESULT_BYTES:
                raise ValueError
            result = json.loads(path.read_bytes())
        except (OSError, ValueError):
            raise GraderFailed(f"gave no result [{finished.ending}]") from None
    if result.get("lacks_module"):
        raise InfrastructureError(f"the grader needs a package that this Python lacks: {result['error']}")
    if "error" in result:
        raise GraderFailed(f"raised {shorten(result['error'], 300)}")
    marks: dict[str, float] = result["marks"]
    if not all(map(math.isfinite, marks.values())):
        raise GraderFailed("gave a mark that is no finite number")
    if not marks:
        raise GraderFailed("gave no marks")
    return marks
