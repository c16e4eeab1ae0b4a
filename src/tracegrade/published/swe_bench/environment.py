"""The environment: a shell on an instance's checkout. Its state is `{"instance": id, "patch": {path: diff}}`."""

import contextlib
import dataclasses
import shutil
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec

from ..._util.folders import sweep
from ..._util.threads import in_thread
from ...environments.base import BaseEnvironment, Reply, Session
from ...environments.diff import EXACT
from ...environments.execution import reply_of
from ...environments.shell import tools
from ...environments.shell.environment import UNCONFINED
from ...environments.shell.session import ShellSession
from ...environments.shell.tree import PathTest
from ...environments.shell.workspace import Workspace
from ...environments.state import State
from ...environments.tools import Tool
from ...errors import InfrastructureError, InputError, ToolError
from ...trace import Change
from .checkout import Checkout, InstanceRuntime, is_unconfined
from .git import GitRefused, history_of
from .instances import InstanceRow, RepositoryConfig, Variant, beside
from .patches import by_file
from .scripts import FOLDER, pro_scripts

SECONDS_FOR_A_COMMAND = 300


def reference_of(row: InstanceRow) -> str:
    """The reference fix as the argument of `apply_patch`."""
    return f"The reference fix of {row.instance_id}\n{row.patch}"


def apply_patch(workspace: Checkout, patch: str) -> str:
    """Apply a unified diff, as `git apply` takes it, with paths from the repository's top."""
    try:
        is_exact = workspace.store.apply(patch)
    except GitRefused as refusal:
        raise ToolError(f"The patch does not apply: {refusal}") from None
    return "Applied." if is_exact else "Applied, though not all of its context matched."


class RepositoryEnvironment(BaseEnvironment):
    """A shell on an instance's checkout, which exists only from an attempt's first call to its last."""

    def __init__(self, rows: Sequence[InstanceRow], variant: Variant, files: Sequence[Path]) -> None:
        super().__init__(replayable=True)
        self._rows, self._variant, self._folder = {row.instance_id: row for row in rows}, variant, files[0].parent
        self.scripts = beside(self._folder, FOLDER)
        self._hidden = [*files, self.scripts]
        self._repositories = RepositoryConfig(self._folder, variant)
        self._tried: set[bool] = set()
        self._unproven: set[str] = set()
        self.tool(kind="generic")(tools.run_command)
        self.tool(kind="read")(tools.read_file)
        for function in (tools.write_file, tools.edit_file, apply_patch):
            self.tool(kind="write")(function)
        terminal = self.tools["run_command"]
        info = msgspec.structs.replace(terminal.info, replies_vary=True)
        self.tools["run_command"] = dataclasses.replace(terminal, info=info)

    def runtime(self, row: InstanceRow) -> InstanceRuntime:
        """Where this instance's commands run."""
        return InstanceRuntime(
            row, self._variant, self._repositories.of(row), self._hidden, self._repositories.path.parent
        )

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        if overrides:
            if overrides.keys() != {"instance"} or overrides["instance"] not in list(self._rows):
                raise ValueError("it must be {'instance': ID}, with the id of one of the rows")
            await in_thread(self._refuse_if_unready, self._rows[overrides["instance"]])
        return State.of({"instance": None, "patch": {}, **(overrides or {})})

    async def open(self, start: State) -> Session:
        if (instance := start.get(("instance",))) is None:
            raise InfrastructureError("the task names no instance")
        return _Session(self, self.runtime(self._rows[instance]))

    @property
    def config(self) -> dict[str, Any]:
        """What a run stores. The repositories' settings are left out, so that they can be fixed and the run resumed."""
        return {"sandbox": "unconfined"} if is_unconfined() else {}

    @property
    def notes(self) -> Sequence[str]:
        notes = ["Commands ran unconfined: they could reach the network, the repository's history and the answers."]
        notes *= is_unconfined()
        if self._unproven:
            notes.append(
                f"The source of {', '.join(sorted(self._unproven))} is a folder or an archive, which may differ from "
                "the base commit."
            )
        return notes

    def _refuse_if_unready(self, row: InstanceRow) -> None:
        """Raise InputError for any problem that shows without a checkout, before anything is run or stored."""
        runtime = self.runtime(row)
        if self._variant == "pro":
            pro_scripts(self.scripts, row)
        if history_of(Path(runtime.repository.source)) is None:
            self._unproven.add(row.repo)
        if (has_image := bool(runtime.repository.image)) in self._tried:
            return
        if sys.platform == "win32" or not shutil.which("git"):
            raise InputError("SWE-bench needs git, and Linux or macOS; on Windows, use WSL 2")
        if is_unconfined() and self._variant != "verified":
            raise InputError(f"these rows' own scripts run only in a sandbox: drop --unconfined, or unset {UNCONFINED}")
        sweep()
        try:
            with contextlib.closing(Workspace({}, runtime.sandbox(), 30, {})) as trial:
                trial.run("true")
        except InfrastructureError as error:
            need = f"the image {runtime.repository.image}" if has_image else "bubblewrap 0.8 or later"
            raise InputError(f"{row.instance_id} needs {need}: {error}") from None
        self._tried.add(has_image)


class _Recorded(Checkout):
    """A checkout that reports its changes as changes to the patch."""

    reported: Mapping[str, str] = {}

    def take_changes(self, is_unrecorded: PathTest) -> list[Change]:
        try:
            before, self.reported = self.reported, self.patch()
        except OSError as error:
            raise InfrastructureError(f"the checkout cannot be read: {error}") from None
        return _changes(before, self.reported)


class _Session(Session):
    def __init__(self, environment: BaseEnvironment, runtime: InstanceRuntime) -> None:
        super().__init__(environment)
        self._runtime = runtime
        self._shell: ShellSession | None = None
        self._checkout: _Recorded | None = None
        self._has_reference = False
        self._starting = threading.Lock()
        self._is_closed = False

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        row = self._runtime.row
        # Every task's reference is replayed when a run starts, and that must not cost a checkout each.
        if not (self._checkout or self._has_reference) and arguments == {"patch": reference_of(row)}:
            self._has_reference = True
            return reply_of("Applied.", _changes({}, by_file(row.patch)))
        if self._shell is None:
            self.silence_is_outage = True  # a slow checkout is not the agent's doing
            await in_thread(self._start)
            self.silence_is_outage = False
        return await cast(ShellSession, self._shell).invoke(tool, arguments)

    async def changes_despite_error(self) -> list[Change]:
        return await self._shell.changes_despite_error() if self._shell else []

    async def close(self) -> None:
        self._is_closed = True
        if self._shell:
            await self._shell.close()
        elif self._checkout:
            await in_thread(self._abandon, self._checkout)

    def _start(self) -> None:
        with self._starting:
            if self._is_closed or self._checkout:
                raise InfrastructureError(f"{self._runtime.row.repo} was not checked out")
            self._checkout = checkout = _Recorded(self._runtime, SECONDS_FOR_A_COMMAND)
            checkout.begin()
            if self._has_reference:
                try:
                    checkout.store.apply(self._runtime.row.patch)
                except GitRefused as refusal:
                    raise InfrastructureError(f"the reference fix does not apply: {refusal}") from None
                checkout.reported = by_file(self._runtime.row.patch)
            self._shell = ShellSession(self.environment, checkout, lambda path: False)

    def _abandon(self, checkout: Checkout) -> None:
        checkout.cancelled.set()
        with self._starting:
            checkout.close()


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[Change]:
    return list(EXACT.diff(dict(before), dict(after), ("patch",)))
