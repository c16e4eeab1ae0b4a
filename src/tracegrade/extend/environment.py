"""`BackendEnvironment`: an environment whose state lives in a store, a simulator or any other object."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from .._util.threads import call_user_code, in_thread
from ..environments.base import BaseEnvironment, Reply, Session
from ..environments.execution import reply_of
from ..environments.state import State
from ..environments.tools import Tool
from ..errors import InfrastructureError, InputError, describe
from ..trace import Change

B = TypeVar("B")
T = TypeVar("T")


class BackendEnvironment(BaseEnvironment, Generic[B]):
    """Implement `create` and `read`. Each attempt gets its own backend, which is its tools' first argument.

    The state is read after every call, so checks, step grades and replays work as in any environment. A backend is
    never used by two calls at once, but they may come on different threads. A tool that fails is not rolled back.

    Args:
        state: the start state, as JSON data. A task's `state` is merged into it.
        replayable: False if the tools have effects beyond the backend.
    """

    def __init__(self, state: Any, *, replayable: bool = True) -> None:
        super().__init__(replayable=replayable)
        try:
            self._start = State.of(state)
        except ValueError as error:
            raise InputError(f"the environment's state cannot be recorded: {error}") from None

    @abstractmethod
    def create(self, state: Any) -> B:
        """A new backend that holds this state, and shares nothing with any other."""

    @abstractmethod
    def read(self, backend: B) -> Any:
        """The backend's state now, in the shape that `create` takes."""

    def destroy(self, backend: B) -> None:
        """Release the backend when its attempt is over."""

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        # Read back, so that defaults which the backend fills in are not taken for the first call's changes.
        session = await self.open(self._start.overridden(overrides))
        try:
            return await session.read()
        finally:
            await session.close()

    async def open(self, start: State) -> "_BackendSession":
        return _BackendSession(self, await _managing(self.create, start.open()), start)


class _BackendSession(Session):
    environment: BackendEnvironment[Any]
    silence_is_outage = True  # a tool that timed out may still be writing, so the final state is unknown

    def __init__(self, environment: BackendEnvironment[Any], backend: Any, state: State) -> None:
        super().__init__(environment)
        self._backend, self._state = backend, state

    async def read(self) -> State:
        return await _managing(lambda backend: State.of(self.environment.read(backend)), self._backend)

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        reply = reply_of(await call_user_code(tool.function, self._backend, **arguments), [])
        return reply._replace(changes=await self._changes())

    async def changes_despite_error(self) -> list[Change]:
        return await self._changes()

    async def close(self) -> None:
        await _managing(self.environment.destroy, self._backend)

    async def _changes(self) -> list[Change]:
        before, self._state = self._state, await self.read()
        return before.diff(self._state)


async def _managing(method: Callable[[Any], T], argument: Any) -> T:
    """A failure to create, read or destroy a backend is not the agent's."""
    try:
        return await in_thread(method, argument)
    except InputError:
        raise
    except Exception as error:
        raise InfrastructureError(f"the environment's backend failed: {describe(error)}") from None
