"""Pydantic AI."""

import copy
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, RunContext, ToolDefinition, UsageLimits, UserError
from pydantic_ai import Tool as OwnTool
from pydantic_ai import messages as parts
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapModelRequestHandler
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

from ...environments.tools import Tool
from ...errors import InputError
from ..stepping import ModelReply
from ..toolbox import as_call
from .adapter import Adapter, FrameworkAttempt, TokenCounts, as_text, flags_for, paused_for
from .guard import ToolGuard, current_guard
from .identity import AgentDigest, source_of

_UNREADABLE = "unreadable arguments"
_REPLACED = "tracegrade_replaced"
_RUN_NOTHING_THEMSELVES = ("tool_search", "tool-search", "capability-load")
# Most have no public accessor.
_DEFINING_ATTRIBUTES = (
    *("model", "model_settings", "output_type", "end_strategy", "toolsets", "_root_capability", "_output_validators"),
    *("_instructions", "_system_prompts", "_system_prompt_functions", "_max_tool_retries", "_max_output_retries"),
)


class PydanticAI(Adapter):
    """The adapter that `from_pydantic_ai` returns."""

    framework = "Pydantic AI"

    def __init__(self, agent: Any, deps: Callable[..., Any] | None, allow: Collection[str], add_tools: bool) -> None:
        super().__init__(deps, "deps", allow)
        if not isinstance(agent, AbstractAgent):
            raise InputError(f"from_pydantic_ai takes a pydantic_ai.Agent, not {type(agent).__name__}")
        self._agent, self._add_tools = agent, add_tools

    def identify(self, tools: Mapping[str, Tool]) -> AgentDigest:
        return AgentDigest([self._agent, self._add_tools, source_of(self._make_context)], _parts_of, _model_name)

    async def take_turn(self, attempt: FrameworkAttempt) -> str:
        messages = attempt.begin_turn()
        prompt = messages.pop()["content"] if messages and messages[-1]["role"] == "user" else None
        history = [*(attempt.history or ()), *_as_history(messages)]
        try:
            # Given a history, Pydantic AI takes it to hold the system prompt.
            is_foreign = history and attempt.history is None
            if is_foreign and (system := await self._agent.system_prompt_parts(deps=attempt.context, prompt=prompt)):
                history.insert(0, parts.ModelRequest(system))
            result = await self._agent.run(
                prompt,
                message_history=history,
                instructions=attempt.policy,
                deps=attempt.context,
                usage_limits=UsageLimits(request_limit=None),
                capabilities=[
                    _ReplyRecorder(attempt),
                    _Guarded(ToolGuard(attempt, [attempt]), attempt.tools if self._add_tools else {}),
                ],
                infer_name=False,
            )
        except UserError as error:
            raise InputError(f"Pydantic AI cannot run this agent: {error}") from None
        attempt.count_delegated(result.usage.input_tokens, result.usage.output_tokens)
        if isinstance(result.output, DeferredToolRequests):
            raise paused_for("the approval or the result of a deferred tool")
        attempt.history = result.all_messages()
        return as_text(result.output)


@dataclass
class _ReplyRecorder(AbstractCapability[Any]):
    attempt: FrameworkAttempt

    def get_ordering(self) -> CapabilityOrdering:
        """Next to the model and the tools, so that the agent's own capabilities work on top as they always do."""
        return CapabilityOrdering(position="innermost")

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> parts.ModelResponse:
        self.attempt.count_delegated(ctx.usage.input_tokens, ctx.usage.output_tokens)
        response = await handler(request_context)
        parameters, usage = request_context.model_request_parameters, response.usage
        reply = ModelReply(
            response.text or "",
            response.thinking or None,
            [as_call(call.tool_name, call.args, call.tool_call_id) for call in response.tool_calls],
            [tool.name for tool in (*parameters.function_tools, *parameters.output_tools)],
            flags_for(response.finish_reason, (response.provider_details or {}).get("finish_reason")),
        )
        tokens = TokenCounts(
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
            usage.output_reasoning_tokens or usage.details.get("reasoning_tokens", 0),
            usage.cache_write_1h_tokens,
        )
        self.attempt.replied(reply, tokens, response.model_name)
        return response


@dataclass
class _Guarded(AbstractCapability[Any]):
    """Part of every run that starts during an attempt."""

    guard: ToolGuard
    added: Mapping[str, Tool]  # the agent gets those that it lacks

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _WithTaskTools(toolset, self.guard, self.added)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> parts.ModelResponse:
        for tool in request_context.model_request_parameters.native_tools:
            if tool.kind not in _RUN_NOTHING_THEMSELVES:
                self.guard.check_hosted(tool.kind)
        return await handler(request_context)

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: parts.ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        """Here too, since another capability's toolset may lie around ours and add tools."""
        if _REPLACED not in (tool_def.metadata or ()) and tool_def.tool_kind not in _RUN_NOTHING_THEMSELVES:
            self.guard.check(tool_def.name)
        return args

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        """An output function is a tool that ends the run."""
        if output_context.has_function:
            self.guard.check(output_context.function_name or "output")
        return output


def _guarded(start_run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(start_run)
    def guarded(*arguments: Any, capabilities: Any = None, **options: Any) -> Any:
        if (guard := current_guard()) and not any(isinstance(each, _Guarded) for each in capabilities or ()):
            capabilities = [*(capabilities or ()), _Guarded(guard, {})]
        return start_run(*arguments, capabilities=capabilities, **options)

    return guarded


Agent.iter = _guarded(Agent.iter)  # type: ignore[method-assign]  # every way to run an agent comes here


@dataclass
class _WithTaskTools(WrapperToolset[Any]):
    guard: ToolGuard
    added: Mapping[str, Tool]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = dict(await super().get_tools(ctx))
        for name in (name for name in self.added if name not in tools):
            schema, description = copy.deepcopy(self.added[name].parameters), self.added[name].description
            definition = ToolDefinition(name=name, description=description, parameters_json_schema=schema, strict=False)
            tools[name] = ToolsetTool(toolset=self, tool_def=definition, max_retries=1, args_validator=_Unchecked())
        for name, tool in tools.items():
            if attempt := self.guard.replacing(name):
                attempt.has_task_tool = True
                metadata = {**(tool.tool_def.metadata or {}), _REPLACED: True}
                definition = replace(tool.tool_def, kind="function", timeout=None, metadata=metadata)
                tools[name] = replace(tool, tool_def=definition, args_validator=_Unchecked(), args_validator_func=None)
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if attempt := self.guard.replacing(name):
            return await attempt.call(name, tool_args.get(_UNREADABLE, tool_args), ctx.tool_call_id)
        if tool.tool_def.tool_kind not in _RUN_NOTHING_THEMSELVES:
            self.guard.check(name)
        return await super().call_tool(name, tool_args, ctx, tool)


class _Unchecked:
    """Lets any arguments through to the task's own validation, neither coerced nor counted against the retries."""

    def validate_python(self, input: Any, **options: Any) -> dict[str, Any]:
        call = as_call("", input)
        return call.arguments if call.raw_arguments is None else {_UNREADABLE: call.raw_arguments}

    validate_json = validate_python


def _as_history(messages: list[dict[str, Any]]) -> list[parts.ModelMessage]:
    history: list[parts.ModelMessage] = []
    names: dict[str, str] = {}
    for message in messages:
        text = message["content"]
        if message["role"] == "user":
            history.append(parts.ModelRequest([parts.UserPromptPart(text)]))
        elif message["role"] == "tool":
            id = message["tool_call_id"]
            results = history.pop().parts if isinstance(history[-1], parts.ModelRequest) else ()
            history.append(parts.ModelRequest([*results, parts.ToolReturnPart(names[id], text, id)]))
        else:
            calls = [
                parts.ToolCallPart(call["function"]["name"], call["function"]["arguments"], call["id"])
                for call in message.get("tool_calls", ())
            ]
            names |= {call.tool_call_id: call.tool_name for call in calls}
            history.append(parts.ModelResponse([*([] if text is None else [parts.TextPart(text)]), *calls]))
    return history


def _parts_of(value: Any) -> Any:
    if isinstance(value, AbstractAgent):
        return {name: getattr(value, name, None) for name in (*_DEFINING_ATTRIBUTES, "wrapped")}
    if isinstance(value, FunctionToolset):
        return [value.tools, getattr(value, "_instructions", None)]
    if isinstance(value, OwnTool):
        return [value.name, value.description, source_of(value.function)]
    return None


def _model_name(value: Any) -> str | None:
    model = value.model if isinstance(value, AbstractAgent) else None
    return model.model_name if isinstance(model, Model) else model
