"""An environment whose state is Python data in memory."""

import asyncio
import contextlib
import datetime
import inspect
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from types import FunctionType
from typing import Any

from .._util.threads import in_thread, is_async
from .._util.values import MISSING, scalars
from ..errors import InfrastructureError, InputError, ToolError
from ..trace import Call, Change
from .base import BaseEnvironment, Reply, Session
from .diff import EXACT
from .execution import reply_of
from .nodes import freeze, thaw, with_orders
from .state import State
from .tool_analysis import is_self_contained
from .tools import Tool
from .views import ReadView, SearchView, record_copy, view_of
from .working_copy import DeepCopy, is_restorable

_MOST_RECENT_CALLS = 2000


class Environment(BaseEnvironment):
    """A state, and the tools that read and change it. Every attempt gets its own copy.

    Args:
        state: JSON data, Decimals, dates, times, UUIDs, paths, sets, enums, dataclasses and pydantic models.
        replayable: False if the tools have effects beyond the state, such as sending mail. The reference is then
            never run, so each task needs `expect`, and nothing is ever replayed.
        seed: of the random source in a `ToolContext`.
        now: the time in a `ToolContext`; by default 2026-01-01 09:00 UTC.
    """

    tools_take_views = False  # for a published suite whose tools are known to be self-contained and to go by key

    def __init__(
        self, state: Any = None, *, replayable: bool = True, seed: int = 0, now: datetime.datetime | None = None
    ) -> None:
        super().__init__(replayable=replayable, seed=seed, now=now)
        given = {} if state is None else state
        try:
            self.initial_state = State.of(given)
            self.initial_state.make_objects = None if is_restorable(given) else DeepCopy(given).load
        except ValueError as error:
            raise InputError(f"the environment's state cannot be recorded: {error}") from None
        self._initial = _InitialData(given)
        # Our own tools for a published suite. Each ends at once, depends only on the state and its arguments, and
        # changes the state only if its kind is "write".
        self.trusted: list[Callable[..., Any]] = []
        self._recent: dict[tuple[str, str, State], tuple[Reply, State]] = {}
        self._self_contained: dict[Callable[..., Any], bool] = {}

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        self._initial.forget()
        return self.initial_state.overridden(overrides)

    async def open(self, start: State) -> "MemorySession":
        return MemorySession(self, start)

    def is_self_contained(self, tool: Tool) -> bool:
        if self.tools_take_views or type(tool.function) is not FunctionType:
            return self.tools_take_views
        if tool.function not in self._self_contained:
            self._self_contained[tool.function] = is_self_contained(tool.function)
        return self._self_contained[tool.function]

    def copy_for(self, tool: Tool, state: State) -> Any:
        """A copy of the state for one call of a self-contained tool."""
        return view_of(state.root, kind=SearchView) if self.tools_take_views else state.open_for(tool.function)

    def call_trusted(self, tool: Tool, arguments: dict[str, Any], state: State) -> tuple[Reply, State]:
        """A trusted tool's reply, and the state that it leaves. It needs no thread, and a read needs no copy.

        A recent call in the same state is not run again, so replays that begin alike share that work.
        """
        if (known := self._recent.get(key := (tool.name, repr(arguments), state))) is None:
            objects = view_of(state.root, kind=SearchView if tool.info.kind == "write" else ReadView)
            value = tool.function(objects, **arguments)
            with _recording():
                root = record_copy(objects, state.root)
            known = reply_of(value, EXACT.changes(state.root, root)), state if root is state.root else State(root)
            if len(self._recent) >= _MOST_RECENT_CALLS:
                self._recent = {}
            self._recent[key] = known
        reply, after = known
        return Reply(reply.text, reply.changes[:], reply.is_json), after

    @property
    def can_be_forked(self) -> bool:
        is_plain = type(self) is Environment and self.replayable and not self.initial_state.make_objects
        untrusted = (tool.function for tool in self.tools.values() if tool.function not in self.trusted)
        return is_plain and all(is_self_contained(function, only_computing=True) for function in untrusted)

    def can_drop(self, objects: Any) -> bool:
        """Whether the record of what a tool worked on is enough to make it again."""
        return self.tools_take_views or is_restorable(objects)


class _InitialData:
    """The objects that the environment was made from. A write to them is in no attempt's record, and outlasts it."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self._before: DeepCopy | None = None
        self._was_written = False

    def forget(self) -> None:
        """Between runs, the user's own code may change them."""
        self._before = None

    def watch(self) -> Callable[[], None]:
        """Call this before a tool runs, and what it returns afterwards."""
        self._before = before = self._before or DeepCopy(self._data)

        def check() -> None:
            try:
                if not (self._was_written or DeepCopy(self._data).is_identical(before)):
                    self._was_written = bool(EXACT.changes(freeze(before.load()), freeze(self._data)))
            except (ValueError, RuntimeError):
                self._was_written = True
            if self._was_written:
                raise InfrastructureError(
                    "a tool changed the data that Environment was given, which all attempts share. "
                    "Change the tool's first parameter instead: that is the attempt's own copy"
                )

        return check


class MemorySession(Session):
    """Tools work on Python objects that last as long as the session, and `state` is the record of those.

    While the record describes them completely, and no tool could have kept a part, the objects are dropped
    after each call. That is what makes a large state cheap.
    """

    environment: Environment

    def __init__(self, environment: Environment, state: State) -> None:
        super().__init__(environment)
        self.state = state
        self._objects: Any = MISSING
        self._make_objects = state.make_objects  # as the last call left them; None while restoring the record will do
        self._saved: DeepCopy | None = None  # of the objects, after the last call
        self._unrecorded: Any = MISSING  # what the call that just failed was working on

    def branch(self) -> "MemorySession":
        copy = MemorySession(self.environment, self.state)
        copy._make_objects = self._make_objects
        copy.answered.update(self.answered)
        return copy

    def needs_no_objects(self, tool: Tool) -> bool:
        """Whether a copy made from the record for this one call is as good as objects that last."""
        return self._objects is MISSING and not self._make_objects and self.environment.is_self_contained(tool)

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        if self.needs_no_objects(tool):
            if tool.function in self.environment.trusted:
                reply, self.state = self.environment.call_trusted(tool, arguments, self.state)
                return reply
            objects = self.environment.copy_for(tool, self.state)
            return await self.finish(objects, _call(tool, objects, arguments))
        if self._objects is MISSING:
            self._objects = (self._make_objects or self.state.open)()
            self._saved = DeepCopy(self._objects, can_put_back=True)
        check_initial_data = self.environment._initial.watch()
        try:
            return await self.finish(self._objects, _call(tool, self._objects, arguments))
        finally:
            check_initial_data()

    async def finish(self, objects: Any, value: Awaitable[Any]) -> Reply:
        """Wait for a tool that is working on `objects`, and record what it did."""
        try:
            reply = reply_of(await value, [])
        except ToolError:
            if objects is self._objects and self._saved:
                self._saved.put_back()
            raise
        except BaseException as error:
            self._unrecorded = objects
            if isinstance(error, asyncio.CancelledError):
                self._objects = MISSING  # the tool's thread may still be writing to them
            raise
        return Reply(reply.text, self._record(objects), reply.is_json)

    async def changes_despite_error(self) -> list[Change]:
        objects, self._unrecorded = self._unrecorded, MISSING
        return [] if objects is MISSING else self.record_failed(objects)

    def has_lost_writes(self, tool: Tool, call: Call) -> bool:
        # An async tool is stopped, whereas a thread goes on, on objects that are no longer the state.
        return call.error == "timeout" and not (is_async(tool.function) or self.environment.tools_take_views)

    def may_hold(self, text: str) -> bool:
        return any(text in str(value) for value in scalars(thaw(self.state.root)))

    def record_failed(self, objects: Any) -> list[Change]:
        """What a tool wrote before it crashed or ran out of time stays, except in a published suite."""
        return [] if self.environment.tools_take_views else self._record(objects)

    def _record(self, objects: Any) -> list[Change]:
        with _recording():
            if objects is self._objects or self._make_objects or not self.environment.can_drop(objects):
                before, self._saved = self._saved, DeepCopy(objects, can_put_back=objects is self._objects)
                if before and before.is_identical(self._saved):
                    return []
                self._make_objects = self._saved.without_objects().load
            root = record_copy(objects, self.state.root)
            if self._saved and self._saved.holds(OrderedDict):
                root = with_orders(objects, self.state.root, root)
        changes = EXACT.changes(self.state.root, root)
        if root is not self.state.root:
            self.state = State(root)
        return changes


@contextlib.contextmanager
def _recording() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError) as error:
        raise InfrastructureError(f"the state that it left cannot be recorded: {error}") from None


async def _call(tool: Tool, objects: Any, arguments: dict[str, Any]) -> Any:
    if is_async(tool.function):
        value = tool.function(objects, **arguments)
    else:
        value = await in_thread(tool.function, objects, **arguments)
    return await value if type(value) is not str and inspect.isawaitable(value) else value
