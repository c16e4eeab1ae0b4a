"""Running one tool call and recording its result."""

import asyncio
import functools
import json
import time
from collections import deque
from collections.abc import Mapping, Set, ValuesView
from types import FunctionType, MethodType
from typing import Any

from .._util.deadlines import Deadline
from .._util.values import normalise_numbers
from ..errors import InfrastructureError, ToolError, describe
from ..models.endings import find_outage, quoted_outage
from ..trace import Call, CallError, Change
from .base import Reply, Session
from .tool_analysis import texts_if_catching
from .tools import Tool

_FUNCTIONS = (FunctionType, MethodType, functools.partial)


def _jsonable(value: Any) -> Any:
    import pydantic_core

    if isinstance(value, Set):
        return sorted(value, key=repr)  # a set's own order changes from one process to the next
    return list(value) if isinstance(value, ValuesView | deque) else pydantic_core.to_jsonable_python(value)


_encode = json.JSONEncoder(ensure_ascii=False, default=_jsonable).encode


def reply_of(value: Any, changes: list[Change]) -> Reply:
    """A tool's return value as the text that the agent sees."""
    if isinstance(value, str):
        return Reply(str.__str__(value), changes)
    try:
        return Reply(_encode(value), changes, True)
    except TypeError:  # `json` takes no dates, UUIDs or tuples as keys
        import pydantic_core

        return Reply(_encode(pydantic_core.to_jsonable_python(value, fallback=_jsonable)), changes, True)


async def execute(session: Session, tools: Mapping[str, Tool], call: Call, timeout: float | None) -> Reply:
    """Run a call, and fill in its result, error, changes and time. Raises only InfrastructureError."""
    if session.scripts_model:
        return await session.run_scripted(call, timeout)
    call.changes = []
    tool = tools.get(call.tool)
    if tool is None:
        return refuse(call, "unknown_tool", f"Tool '{call.tool}' not found.")
    if call.raw_arguments is not None:
        return refuse(call, "invalid_arguments", "The arguments are not a valid JSON object.")
    try:
        arguments = tool.bind(normalise_numbers(call.arguments))
    except ValueError as error:
        return refuse(call, "invalid_arguments", f"Invalid arguments: {error}")
    if tool.context:
        arguments[tool.context] = session.context_for(tool)
    started = time.perf_counter()
    try:
        with Deadline(timeout) as deadline:
            reply = await session.invoke(tool, arguments)
    except ToolError as error:
        raise_if_outage(error)
        reply = refuse(call, "tool_error", str(error))
    except (InfrastructureError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        if not deadline.expired:
            raise_if_outage(error)
            reply = refuse(call, "exception", describe(error))
        else:
            reply = time_out(call, timeout, is_outage=session.silence_is_outage or deadline.was_silent)
    finally:
        call.seconds = round(time.perf_counter() - started, 6)
    if call.error:
        call.changes = await session.changes_despite_error()
        call.unrecorded = session.unrecorded
        call.lost_writes = call.error != "tool_error" and session.has_lost_writes(tool, call)
        return reply
    texts = texts_if_catching(tool.function) if isinstance(tool.function, _FUNCTIONS) else None
    words = None if texts is None else quoted_outage(reply.text)
    # The words are data if the agent gave them, the state holds them, or the tool simulates an outage.
    if (
        words
        and not any(words in each for each in (_encode(call.arguments), *(texts or ())))
        and not session.may_hold(words)
    ):
        raise InfrastructureError(reply.text)
    session.answered[tool.name] += 1
    call.result, call.changes, call.unrecorded = reply.text, reply.changes, session.unrecorded
    return reply


def raise_if_outage(error: BaseException) -> None:
    """An outage that a tool met, however it wrapped it, is not an error reply for the agent to cope with."""
    if outage := find_outage(error):
        raise InfrastructureError(describe(outage)) from None


def time_out(call: Call, timeout: float | None, *, is_outage: bool) -> Reply:
    if is_outage:
        raise InfrastructureError(f"the backend did not answer within {timeout:g} seconds") from None
    return refuse(call, "timeout", f"The tool did not answer within {timeout:g} seconds.")


def refuse(call: Call, error: CallError, message: str) -> Reply:
    """Answer a call with an error."""
    call.error, call.result, call.changes = error, f"Error: {message}", []
    return Reply(call.result, [])
