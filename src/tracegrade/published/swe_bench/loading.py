"""The three suites."""

import contextlib
from pathlib import Path

import msgspec

from ..._util.values import digest
from ...errors import InputError
from ...suite.calls import ReferenceCall
from ...suite.checks import Check
from ...suite.options import TaskOptions
from ...suite.suite import Suite
from ...suite.task import Task
from .checkout import SECONDS_TO_BUILD
from .environment import SECONDS_FOR_A_COMMAND, RepositoryEnvironment, reference_of
from .rows import Row, Variant, read_rows, row_files
from .scripts import pro_scripts
from .testing import seconds_for
from .verdict import Resolved

POLICY = f"""\
The user will give you an issue from a software project, whose repository is your workspace. Change its code so that \
the issue is resolved, and reply without a tool call when you are done.

Your changes are tested afterwards on a clean copy, with tests that you do not see. What you change in tests or in \
their configuration is left out. There is no network, and a command may take {SECONDS_FOR_A_COMMAND} seconds."""

_OPTIONS = TaskOptions(
    # The first call also waits for the checkout and its build.
    limits={"max_steps": 250, "max_seconds": 3600, "tool_timeout": SECONDS_TO_BUILD + 2 * SECONDS_FOR_A_COMMAND},
    forgiven=frozenset({"max_steps", "max_seconds", "max_cost", "max_errors", "truncated", "context_overflow"}),
    reference_is_script=True,
)


def load_verified(data: Path) -> Suite:
    return _load(data, "verified")


def load_pro(data: Path) -> Suite:
    return _load(data, "pro")


def load_live(data: Path) -> Suite:
    return _load(data, "live")


def _load(data: Path, variant: Variant) -> Suite:
    files = row_files(data.absolute())
    rows = read_rows(files, variant)
    environment = RepositoryEnvironment(rows, variant, files)
    tasks = [_task(environment, row, variant) for row in rows]
    return Suite(f"swe-bench-{variant}", environment, tasks, policy=POLICY)


def _task(environment: RepositoryEnvironment, row: Row, variant: Variant) -> Task:
    identity, seconds = [digest(msgspec.to_builtins(row))], 0.0
    with contextlib.suppress(InputError):  # which is raised again if this task is chosen
        identity += [digest(pro_scripts(environment.scripts, row))] if variant == "pro" else []
        seconds = seconds_for(environment.stage(row))
    patience = 2 * (seconds + 2 * SECONDS_TO_BUILD)  # for the attempt's patch, and for the reference
    check = Check("resolved", Resolved(environment, row, variant), (("patch",),), (), identity, patience, decides=True)
    task = Task(
        row.instance_id,
        _prompt(row),
        # Not the agent's call: it serves `audit`, and no step is graded by its likeness to the reference.
        reference=[ReferenceCall("apply_patch", {"patch": reference_of(row)}, actor="user")],
        checks=[check],
        state={"instance": row.instance_id},
        tags=[tag for tag in (row.repo, row.difficulty) if tag.strip()],
    )
    task.options = _OPTIONS
    return task


def _prompt(row: Row) -> str:
    extras = {"Requirements": row.requirements, "New interfaces introduced": row.interface}
    return "\n\n".join(
        [row.problem_statement, *(f"{title}:\n{text}" for title, text in extras.items() if text.strip())]
    )
