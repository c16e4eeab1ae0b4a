"""The task's tools as LangChain tools, and the hooks that keep LangChain from running any others."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook

from ...environments.tools import Tool
from ...errors import InputError
from .guard import current_guard

_OTHER_FUNCTION_KEYS = ("function_declarations", "functionDeclarations", "toolSpec", "cachePoint")  # Gemini, Bedrock


class TaskTool(BaseTool):
    """With a JSON Schema for `args_schema`, LangChain neither checks nor coerces the arguments."""

    attempt: Any = None

    @classmethod
    def of(cls, tool: Tool, attempt: Any) -> "TaskTool":
        schema = copy.deepcopy(tool.parameters)
        return cls(name=tool.name, description=tool.description, args_schema=schema, attempt=attempt)

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[Any, dict[str, Any]]:
        """Not as keywords, where an argument called `config` or `self` would clash with LangChain's own."""
        return (tool_input, tool_call_id), {}

    def _run(self, arguments: Any, id: str | None) -> Any:
        return self._attempt().start_call(self.name, arguments, id).result()

    async def _arun(self, arguments: Any, id: str | None) -> Any:
        return await self._attempt().call(self.name, arguments, id)

    def _attempt(self) -> Any:
        guard = current_guard()  # a graph that is kept holds the tools of the attempt that built it
        if (attempt := (guard and guard.replacing(self.name)) or self.attempt) is None:
            raise InputError(f"{self.name} was called outside an attempt: `build` must only build the graph")
        return attempt


def _what_runs(tool: BaseTool, arguments: Any) -> tuple[BaseTool, Any]:
    """Production's tool stays in the graph, so the model sees it as it is. Only its call goes elsewhere."""
    guard = current_guard()
    if guard is None or isinstance(tool, TaskTool):
        return tool, arguments
    if (attempt := guard.replacing(tool.name)) is None:
        guard.check(tool.name)
        return tool, arguments
    replacement = attempt.tools[tool.name]
    wanted = list(replacement.parameters.get("properties", ()))
    if isinstance(arguments, dict):
        written = tool._filter_injected_args(arguments)
        arguments = {name: value for name, value in arguments.items() if name in written or name in wanted}
    elif wanted:  # a tool with one parameter may be given its bare value
        arguments = {wanted[0]: arguments}
    return TaskTool.of(replacement, attempt), arguments


def _guarded_run(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def guarded(self: BaseTool, tool_input: Any, *rest: Any, **options: Any) -> Any:
        return run(*_what_runs(self, tool_input), *rest, **options)

    return guarded


def _guarded_arun(arun: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(arun)
    async def guarded(self: BaseTool, tool_input: Any, *rest: Any, **options: Any) -> Any:
        return await arun(*_what_runs(self, tool_input), *rest, **options)

    return guarded


class _HostedToolCheck(BaseCallbackHandler):
    raise_error = run_inline = True

    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        if guard := current_guard():
            for name in _hosted_tools(details.get("invocation_params") or {}):
                guard.check_hosted(name)


def _hosted_tools(request: dict[str, Any]) -> Iterator[str]:
    for tool in (*(request.get("tools") or ()), *(request.get("mcp_servers") or ())):
        if not isinstance(tool, dict):
            continue
        if tool.get("type", "function") not in ("function", "custom", "namespace", "tool_search"):
            yield tool.get("name") or tool["type"]
        elif not tool.keys() & {"type", "name", "function", *_OTHER_FUNCTION_KEYS}:
            yield from (name for name, settings in tool.items() if settings is not None)  # {"google_search": {}}


BaseTool.run = _guarded_run(BaseTool.run)  # type: ignore[method-assign]
BaseTool.arun = _guarded_arun(BaseTool.arun)  # type: ignore[method-assign]
register_configure_hook(ContextVar("hosted_tool_check", default=_HostedToolCheck()), inheritable=True)  # noqa: B039
