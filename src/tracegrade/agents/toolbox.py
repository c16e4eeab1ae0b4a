"""The recording tools that a user's own agent is handed."""

import asyncio
import copy
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..environments.base import Reply
from ..environments.nodes import freeze, thaw
from ..environments.tools import Tool
from ..trace import Call
from .recorder import AttemptOver
from .stepping import Stepper

_STOPS_IGNORED = 100


class ErrorReply(str):
    """What a call returns when it fails: text that starts with "Error:", ready to be shown to a model."""


class Tools:
    """The task's tools. Calls are recorded; in an async agent they are awaited.

    `tools["get_order"](order_id="A1")`, `tools.get_order(order_id="A1")` and `tools.call("get_order", {...})` do the
    same. Each returns the tool's value as JSON data, or an `ErrorReply`. Calls awaited together are one step.
    """

    def __init__(self, tools: Mapping[str, Tool], stepper: Stepper, is_over: Callable[[], bool]) -> None:
        self._tools, self._stepper, self._is_over = tools, stepper, is_over
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._calls_refused = 0

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """The tools as Chat Completions takes them."""
        return [copy.deepcopy(tool.schema) for tool in self._tools.values()]

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None, /, **named: Any) -> Any:
        """One call. The arguments may also be JSON text, just as a model wrote it."""
        if named:
            arguments = {**arguments, **named} if isinstance(arguments, Mapping) else named
        return self._run([as_call(name, arguments)], lambda values: values[0])

    def parallel(self, calls: Iterable[tuple[str, Mapping[str, Any] | str | None]]) -> Any:
        """Several calls, each a name and its arguments, as one step. Returns their results in order."""
        return self._run([as_call(name, arguments) for name, arguments in calls], list)

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """Any name gives a callable, so that a call of a tool that does not exist is recorded and graded."""
        tool = self._tools.get(name)
        order = list(tool.parameters.get("properties", ())) if tool else []

        def recording(*values: Any, **named: Any) -> Any:
            names = [*order, *(f"argument {number}" for number in range(len(order) + 1, len(values) + 1))]
            return self.call(name, dict(zip(names, values, strict=False), **named))

        recording.__name__, recording.__doc__ = str(name), tool.description if tool else None
        return recording

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in self._tools:
            raise AttributeError(f"there is no tool {name!r}; there are: {', '.join(vars(self).get('_tools', ()))}")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)

    def _run(self, calls: list[Call], shape: Callable[[list[Any]], Any]) -> Any:
        on_loop = threading.get_ident() == self._loop_thread
        if self._is_over():
            self._calls_refused += 1
            if self._calls_refused < _STOPS_IGNORED:
                raise AttemptOver
            # This agent swallows the signal to stop, and would spin for ever.
            return self._loop.create_future() if on_loop else threading.Event().wait()

        async def results() -> Any:
            replies = await self._stepper.submit(calls) if calls else []
            return shape(list(map(_value, calls, replies)))

        if on_loop:
            return results()
        return asyncio.run_coroutine_threadsafe(results(), self._loop).result()


def _value(call: Call, reply: Reply) -> Any:
    if call.error:
        return ErrorReply(reply.text)
    return json.loads(reply.text) if reply.is_json else reply.text


def as_call(name: str, arguments: Any, id: str | None = None) -> Call:
    """A call with a copy of the arguments, which may be JSON text. Unreadable ones are kept in `raw_arguments`."""
    import pydantic_core

    try:
        if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
            data = {}
        else:
            data = json.loads(arguments) if isinstance(arguments, str) else pydantic_core.to_jsonable_python(arguments)
        if isinstance(data, dict):
            return Call(str(name), thaw(freeze(data)), id or "")
    except (ValueError, RecursionError):
        pass
    return Call(str(name), {}, id or "", raw_arguments=arguments if isinstance(arguments, str) else repr(arguments))
