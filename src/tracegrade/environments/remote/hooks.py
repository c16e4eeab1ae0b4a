"""Running the user's functions that reset a backend and read its state."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from ..._util.threads import call_user_code
from ...errors import InfrastructureError, InputError, describe

Hook = Callable[..., Any]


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
