"""What all servers have in common: hooks reset and read them, and a call's changes lie between two readings."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from ..._util.secrets import scrub
from ..._util.values import brief, is_number, split_pointer
from ...errors import InfrastructureError, InputError
from ...trace import Change
from ..base import BaseEnvironment, Reply, Session
from ..diff import Comparison
from ..state import State
from ..tools import Tool, code_digest
from .hooks import Handle, Hook, accepts, check_hooks, run_hook


class ServerError(Exception):
    """The server's own code failed on a call. Like an exception in a Python tool, the agent may have caused it."""


class Link(ABC):
    """One session's way to the server."""

    @abstractmethod
    async def call(self, tool: str, arguments: dict[str, Any]) -> Reply:
        """Raises ToolError for a refusal, ServerError for a crash, and InfrastructureError for an outage."""

    @abstractmethod
    def handle(self) -> Handle: ...

    @abstractmethod
    async def close(self) -> None: ...


class RemoteEnvironment(BaseEnvironment):
    start_needs_reset = True

    def __init__(
        self,
        *,
        reset: Hook | None,
        read_state: Hook,
        replayable: bool,
        isolated: bool,
        timeout: float,
        secrets: Sequence[str],
        identity: dict[str, str],
    ) -> None:
        if not (isinstance(replayable, bool) and isinstance(isolated, bool)):
            raise InputError("replayable and isolated must be True or False")
        if not (is_number(timeout) and 0 < timeout < math.inf):
            raise InputError(f"timeout must be a number above 0, not {timeout!r}")
        check_hooks(reset, read_state, isolated=isolated)
        super().__init__(replayable=replayable)
        self.isolated = isolated
        self._reset, self._read_state, self._timeout = reset, read_state, timeout
        self._reset_takes_state = reset is not None and accepts(reset, 2)
        self._secrets, self._identity = tuple(secrets), identity
        self._base: State | None = None

    @abstractmethod
    async def _connect(self) -> Link: ...

    @property
    def config(self) -> dict[str, Any]:
        hooks = {"reset": self._reset, "read_state": self._read_state}
        return self._identity | {name: code_digest(hook, with_values=False) for name, hook in hooks.items() if hook}

    @property
    def secrets(self) -> Sequence[str]:
        return self._secrets

    def tool(self, function: Any = None, /, **options: Any) -> Any:
        raise InputError("this environment's tools are the server's; describe them with tool_options=")

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        if overrides and not self._reset_takes_state:
            raise ValueError("the reset hook cannot set a task's own state; write it as def reset(server, state)")
        if self._base is None:
            try:
                self._base = await self._first_state()
            except InfrastructureError as error:
                raise self._cannot_start(error) from None
        return self._base.overridden(overrides)

    async def open(self, start: State) -> "RemoteSession":
        is_usual = not (await self.start_state(None)).diff(start)
        link = await self._connect()
        try:
            found = await self._restore(link, None if is_usual else start.open())
            if difference := _first_difference(start, found):
                raise InfrastructureError(f"reset did not restore the start state: {difference}")
        except BaseException:
            await link.close()
            raise
        return RemoteSession(self, link, found)

    def _cannot_start(self, error: InfrastructureError) -> InputError:
        return InputError(scrub(f"the environment cannot be started: {error}"))

    async def _first_state(self) -> State:
        link = await self._connect()
        try:
            return await self._restore(link, None)
        finally:
            await link.close()

    async def _restore(self, link: Link, wanted: Any) -> State:
        if self._reset is not None:
            await run_hook("reset", self._reset, self._timeout, link.handle(), *[wanted] * self._reset_takes_state)
        return await self._read(link)

    async def _read(self, link: Link) -> State:
        data = await run_hook("read_state", self._read_state, self._timeout, link.handle())
        if not isinstance(data, dict | list):
            raise InfrastructureError(f"read_state must return a dict or a list, not {type(data).__name__}")
        try:
            return State.of(data)
        except ValueError as error:
            raise InfrastructureError(f"what read_state returned cannot be recorded: {error}") from None


class RemoteSession(Session):
    silence_is_outage = True

    def __init__(self, environment: RemoteEnvironment, link: Link, state: State) -> None:
        super().__init__(environment)
        self._read, self._link, self._state = environment._read, link, state
        self._changes: list[Change] = []
        self._is_up_to_date = False  # the latest call was followed by a reading

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        self._changes, self._is_up_to_date = [], False
        try:
            reply = await self._link.call(tool.name, arguments)
        except InfrastructureError:
            raise
        except Exception:
            await self._observe()
            raise
        await self._observe()
        return reply._replace(changes=self._changes)

    async def changes_despite_error(self) -> list[Change]:
        return self._changes

    async def close(self) -> None:
        task = asyncio.current_task()
        try:
            # The outcome is graded on the recorded changes, so one that came later would give a wrong grade.
            is_worth_a_look = self._is_up_to_date and not (task and task.cancelling())
            if is_worth_a_look and (difference := _first_difference(self._state, await self._read(self._link))):
                raise InfrastructureError(
                    f"the state changed after the last call: {difference}. "
                    "Have read_state wait for background work, and keep other users off the backend"
                )
        finally:
            await self._link.close()

    async def _observe(self) -> None:
        state = await self._read(self._link)
        self._changes, self._state, self._is_up_to_date = self._state.diff(state), state, True


def _first_difference(wanted: State, found: State) -> str | None:
    change = next(Comparison().diff(wanted.root, found.root), None)
    if change is None:
        return None
    path = split_pointer(change.path)
    return f"{change.path or 'it'} is {brief(found.get(path))}, not {brief(wanted.get(path))}"
