"""What all remote environments share: the address, the user's hooks, and sessions.

Hooks reset the backend and read its state. A call's changes are the difference between two readings.
"""

import asyncio
import inspect
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ..._util.secrets import remember, scrub
from ..._util.threads import call_user_code
from ..._util.values import brief, is_number, split_pointer
from ...errors import InfrastructureError, InputError, describe
from ...trace import Change
from ..base import BaseEnvironment, Reply, Session
from ..diff import Comparison
from ..state import State
from ..tools import Tool, code_digest

HEADER_VALUE = re.compile(r"[\t -~]*")

SECONDS_FOR_LATE_WRITES = 1.0

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_MEDIA_TYPE_HEADERS = ("accept", "content-type")

Hook = Callable[..., Any]


class Address:
    """A server's URL, and the credentials that go to it."""

    def __init__(self, url: str, headers: Mapping[str, str] | None) -> None:
        try:
            parts = urlsplit(url if isinstance(url, str) else "")
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_usable = False
        if not is_usable or re.search(r"\s", url):
            raise InputError("the server's URL must look like http://127.0.0.1:8000/path")
        if "@" in parts.netloc:
            raise InputError("the server's URL must hold no user name or password; give them in headers=")
        self.url = url
        self.shown = parts._replace(query="", fragment="").geturl()
        self.headers = {name: value.strip() for name, value in text_mapping("headers", headers).items()}
        for name, value in self.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and HEADER_VALUE.fullmatch(value)):
                raise InputError(f"the header {name.partition(':')[0]!r} holds a character that cannot be sent")
        values = [value for name, value in self.headers.items() if name.lower() not in _MEDIA_TYPE_HEADERS]
        values += [value.partition(" ")[2] for value in values]  # the token of "Bearer TOKEN"
        self.secrets = [value for value in (*values, *(value for _, value in parse_qsl(parts.query))) if value]
        remember(self.secrets)


def text_mapping(option: str, given: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{option} must be a dict of names and values")
    for name, value in (given or {}).items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise InputError(f"{option}: {name!r} must have text as its value, not {type(value).__name__}")
    return dict(given or {})


class Handle:
    """What a hook reaches the server through. A plain hook gets values from it, and an async one awaitables."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._is_revoked = False

    def _run(self, request: Coroutine[Any, Any, Any]) -> Any:
        if self._is_revoked:  # a hook that wakes after its time-out must not reach into a later attempt
            request.close()
            raise InfrastructureError("the hook that was given this server has ended")
        future = asyncio.run_coroutine_threadsafe(request, self._loop)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            return asyncio.wrap_future(future)
        return future.result()


def accepts(hook: Hook, count: int) -> bool:
    """Whether it can be called with this many arguments."""
    try:
        inspect.signature(hook).bind(*[None] * count)
    except (TypeError, ValueError):
        return False
    return True


def check_hooks(reset: Hook | None, read_state: Hook, *, isolated: bool) -> None:
    if not accepts(read_state, 1):
        raise InputError("read_state must be a function, as in def read_state(server), that returns JSON data")
    if not (isolated if reset is None else accepts(reset, 1) or accepts(reset, 2)):
        raise InputError("reset must be a function, as in def reset(server) or def reset(server, state)")


async def run_hook(name: str, hook: Hook, timeout: float, handle: Handle, *arguments: Any) -> Any:
    """Whatever goes wrong in a hook is an InfrastructureError, and so never held against the agent."""
    deadline = asyncio.timeout(timeout)
    try:
        async with deadline:
            return await call_user_code(hook, handle, *arguments)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        if deadline.expired():
            raise InfrastructureError(f"{name} did not finish within {timeout:g} seconds") from None
        cause = str(error) if isinstance(error, InfrastructureError) else describe(error)
        raise InfrastructureError(f"{name} failed: {cause}") from None
    finally:
        handle._is_revoked = True


class ServerError(Exception):
    """The server's own code failed on a call. Like an exception in a Python tool, the agent may have caused it."""


class ServerLink(ABC):
    """One session's connection to the server."""

    @abstractmethod
    async def call(self, tool: str, arguments: dict[str, Any]) -> Reply:
        """Raises ToolError for a refusal, ServerError for a crash, and InfrastructureError for an outage."""

    @abstractmethod
    def handle(self) -> Handle: ...

    @abstractmethod
    async def close(self) -> None: ...


class RemoteEnvironment(BaseEnvironment):
    """An environment whose tools and state are on a server."""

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
    async def _connect(self) -> ServerLink: ...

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

    async def _restore(self, link: ServerLink, wanted: Any) -> State:
        if self._reset is not None:
            await run_hook("reset", self._reset, self._timeout, link.handle(), *[wanted] * self._reset_takes_state)
        return await self._read(link)

    async def _read(self, link: ServerLink) -> State:
        data = await run_hook("read_state", self._read_state, self._timeout, link.handle())
        if not isinstance(data, dict | list):
            raise InfrastructureError(f"read_state must return a dict or a list, not {type(data).__name__}")
        try:
            return State.of(data)
        except ValueError as error:
            raise InfrastructureError(f"what read_state returned cannot be recorded: {error}") from None


class RemoteSession(Session):
    """Makes an attempt's calls on the server, and reads the state after each."""

    silence_is_outage = True

    def __init__(self, environment: RemoteEnvironment, link: ServerLink, state: State) -> None:
        super().__init__(environment)
        self._read, self._link, self._state = environment._read, link, state
        self._changes: list[Change] = []
        self._is_up_to_date = False  # the latest call was followed by a reading
        self._settled_at = 0.0  # until then, a call that showed no effect may yet have one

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
        if not self._changes and tool.info.kind in (("write", None) if self.task else ("write",)):
            self._settled_at = time.monotonic() + SECONDS_FOR_LATE_WRITES
        return reply._replace(changes=self._changes)

    async def changes_despite_error(self) -> list[Change]:
        return self._changes

    async def close(self) -> None:
        task = asyncio.current_task()
        try:
            # The outcome is graded on the recorded changes, so one that came later would give a wrong grade.
            is_worth_a_look = self._is_up_to_date and not (task and task.cancelling())
            if is_worth_a_look:
                await asyncio.sleep(max(0, self._settled_at - time.monotonic()))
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
