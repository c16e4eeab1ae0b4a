"""The OpenAI Agents SDK."""

import copy
import dataclasses
import functools
import os
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from typing import Any

from agents import Agent, AgentBase, FunctionTool, Handoff, Model, ModelResponse, RunConfig, RunHooks, Runner
from agents import RunContextWrapper as Context
from agents.models import get_default_model
from agents.run_internal import run_loop
from agents.tool_context import ToolContext
from agents.tracing.provider import DefaultTraceProvider
from agents.tracing.traces import NoOpTrace, Trace

from ...environments.tools import Tool
from ...errors import InputError
from ..sdk_requests import current_requests
from ..stepping import ModelReply
from ..toolbox import as_call
from .adapter import Adapter, FrameworkAttempt, TokenCounts, as_text, flags_for, paused_for
from .guard import ToolGuard, current_guard
from .identity import AgentDigest, source_of

_COPY_INFO = "_tracegrade_copy_info"
_RUN_NOTHING_THEMSELVES = ("tool_search", "programmatic_tool_calling")


class OpenAIAgents(Adapter):
    """The adapter that `from_openai_agents` returns."""

    framework = "OpenAI Agents SDK"

    def __init__(
        self, agent: Any, context: Callable[..., Any] | None, run_config: Any, allow: Collection[str], add_tools: bool
    ) -> None:
        super().__init__(context, "context", allow)
        if not isinstance(agent, Agent):
            raise InputError(f"from_openai_agents takes an agents.Agent, not {type(agent).__name__}")
        if not (run_config is None or isinstance(run_config, RunConfig)):
            raise InputError(f"run_config must be an agents.RunConfig, not {type(run_config).__name__}")
        self._agent, self._config = agent, run_config or RunConfig()
        self._add_tools = add_tools

    def identify(self, tools: Mapping[str, Tool]) -> AgentDigest:
        return AgentDigest(
            [self._agent, self._config, self._add_tools, source_of(self._make_context)], _parts_of, self._model_of
        )

    async def take_turn(self, attempt: FrameworkAttempt) -> str:
        items = [item for message in attempt.begin_turn() for item in _as_items(message)]
        agent = attempt.agent or _AgentCopies(attempt, self._add_tools).copy_of(self._agent)
        is_untraced = self._config.tracing_disabled or not _wants_traces()
        config = dataclasses.replace(self._config, tracing_disabled=is_untraced)
        result = await Runner.run(
            agent,
            [*(attempt.history or ()), *items],
            context=attempt.context,
            max_turns=None,
            hooks=_ReplyRecorder(attempt, self._model_of),
            run_config=config,
        )
        attempt.count_delegated(result.context_wrapper.usage.input_tokens, result.context_wrapper.usage.output_tokens)
        if result.interruptions:
            raise paused_for(f"approval of {result.interruptions[0].name}")
        attempt.history, attempt.agent = result.to_input_list(), result.last_agent
        return as_text(result.final_output)

    def _model_of(self, agent: Any) -> str | None:
        if not isinstance(agent, Agent):
            return None
        model = self._config.model or agent.model or get_default_model()
        return str(getattr(model, "model", type(model).__name__) if isinstance(model, Model) else model)


@dataclasses.dataclass
class _CopyInfo:
    """Stored on each copy of an agent: the task's tools to add, and the tools in its latest request."""

    added: Mapping[str, Tool]  # it gets those that it lacks
    tool_names: Collection[str] = ()  # in its latest request


class _AgentCopies:
    """Copies of the user's agents for one attempt. The originals stay as they are."""

    def __init__(self, attempt: FrameworkAttempt, add_tools: bool) -> None:
        self._attempt, self._add_tools = attempt, add_tools
        self._copies: dict[int, tuple[Agent[Any], Agent[Any]]] = {}  # by id, with the original

    def copy_of(self, original: Agent[Any]) -> Agent[Any]:
        if id(original) in self._copies:
            return self._copies[id(original)][1]
        agent, policy = copy.copy(original), self._attempt.policy
        self._copies[id(original)] = self._copies[id(agent)] = original, agent

        async def instructions(context: Context[Any], _: Agent[Any]) -> str:
            own = await original.get_system_prompt(context) or ""
            return own if str(policy) in own else f"{own}\n\n{policy}".lstrip()

        setattr(agent, _COPY_INFO, _CopyInfo(self._attempt.tools if self._add_tools else {}))
        agent.tools = list(original.tools)
        agent.handoffs = [
            self.copy_of(each) if isinstance(each, Agent) else self._redirected(each) for each in original.handoffs
        ]
        if policy:
            agent.instructions = instructions
        return agent

    def _redirected(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def invoke(context: Context[Any], arguments: str) -> Agent[Any]:
            return self.copy_of(await handoff.on_invoke_handoff(context, arguments))

        return dataclasses.replace(handoff, on_invoke_handoff=invoke)


_FindTools = Callable[[Any, Context[Any]], Awaitable[list[Any]]]


def _guarded(find_tools: _FindTools) -> _FindTools:
    """The SDK asks for an agent's tools before each request, those of MCP servers included."""

    @functools.wraps(find_tools)
    async def guarded(agent: Any, /, run_context: Context[Any]) -> list[Any]:
        tools = await find_tools(agent, run_context)
        if (guard := current_guard()) is None:
            return tools
        if info := getattr(agent, _COPY_INFO, None):
            held = {tool.name for tool in (*tools, *agent.tools)}  # one that is not enabled stays so
            tools = [*tools, *(_declared(tool) for name, tool in info.added.items() if name not in held)]
            info.tool_names = {tool.name for tool in tools}
        return [_made_safe(tool, guard) for tool in tools]

    return guarded


def _declared(tool: Tool) -> FunctionTool:
    async def never(context: ToolContext[Any], arguments: str) -> None:
        raise InputError(f"{tool.name} was called outside its attempt")

    # Strict mode would rewrite the schema, making optional arguments required.
    return FunctionTool(tool.name, tool.description, copy.deepcopy(tool.parameters), never, strict_json_schema=False)


def _made_safe(tool: Any, guard: ToolGuard) -> Any:
    """A copy that the model cannot tell from production's tool."""
    if not isinstance(tool, FunctionTool):
        if tool.name not in _RUN_NOTHING_THEMSELVES:
            guard.check_hosted(tool.name)
        return tool
    attempt = guard.replacing(tool.name)
    if attempt is None and (tool._is_agent_tool or guard.allows(tool.name)):
        return tool  # an agent that is used as a tool is guarded in its turn

    async def invoke(context: ToolContext[Any], arguments: str) -> str:
        if attempt is None:
            raise guard.stop(tool.name)
        return await attempt.call(tool.name, arguments, context.tool_call_id)

    if attempt:
        attempt.has_task_tool = True
    safe = copy.copy(tool)
    safe.on_invoke_tool, safe.needs_approval, safe.timeout_seconds = invoke, False, None
    safe._output_type_adapter = safe.custom_data_extractor = safe._mcp_tool_binding = None
    return safe


def _wants_traces() -> bool:
    """The SDK sends traces to OpenAI by default, so only an explicit "do not disable" is consent."""
    return os.environ.get("OPENAI_AGENTS_DISABLE_TRACING", "").lower() in ("0", "false")


def _untraced(create_trace: Callable[..., Trace]) -> Callable[..., Trace]:
    """For a trace that starts during an attempt, as when another framework's tool runs an agent of this one."""

    @functools.wraps(create_trace)
    def untraced(*arguments: Any, **options: Any) -> Trace:
        if current_guard() and not _wants_traces():
            return NoOpTrace()  # type: ignore[no-untyped-call]
        return create_trace(*arguments, **options)

    return untraced


DefaultTraceProvider.create_trace = _untraced(DefaultTraceProvider.create_trace)  # type: ignore[method-assign]
AgentBase.get_all_tools = _guarded(AgentBase.get_all_tools)  # type: ignore[method-assign, assignment]
run_loop.get_all_tools = _guarded(run_loop.get_all_tools)  # type: ignore[assignment]  # for a subclass that adds some


class _ReplyRecorder(RunHooks[Any]):
    def __init__(self, attempt: FrameworkAttempt, model_of: Callable[[Agent[Any]], str | None]) -> None:
        self._attempt, self._model_of = attempt, model_of

    async def on_llm_start(
        self, context: Context[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        self._attempt.count_delegated(context.usage.input_tokens, context.usage.output_tokens)

    async def on_llm_end(self, context: Context[Any], agent: Agent[Any], response: ModelResponse) -> None:
        texts, thoughts, calls = [], [], []
        for item in response.output:
            if item.type == "message":
                texts += [part.text if part.type == "output_text" else part.refusal for part in item.content]
            elif item.type == "reasoning":
                thoughts += [part.text for part in item.content or item.summary]
            elif item.type == "function_call":
                calls.append(as_call(item.name, item.arguments, item.call_id))
        own = {
            *(tool.name for tool in agent.tools),
            *getattr(agent, _COPY_INFO).tool_names,
            *map(_handoff_name, agent.handoffs),
        }
        usage = response.usage
        tokens = TokenCounts(
            usage.input_tokens,
            usage.output_tokens,
            usage.input_tokens_details.cached_tokens or 0,
            getattr(usage.input_tokens_details, "cache_write_tokens", 0) or 0,
            usage.output_tokens_details.reasoning_tokens or 0,
        )
        reply = ModelReply("".join(texts), "\n\n".join(thoughts) or None, calls, own)
        if requests := current_requests():  # the SDK drops the finish reason
            reply.flags = flags_for(*requests.finish_reasons)
        self._attempt.replied(reply, tokens, self._model_of(agent))


def _handoff_name(handoff: Agent[Any] | Handoff[Any, Any]) -> str:
    return handoff.tool_name if isinstance(handoff, Handoff) else Handoff.default_tool_name(handoff)


def _target(handoff: Agent[Any] | Handoff[Any, Any]) -> Any:
    return handoff._agent_ref and handoff._agent_ref() if isinstance(handoff, Handoff) else handoff


def _parts_of(value: Any) -> Any:
    if isinstance(value, FunctionTool):
        function = getattr(value, "__wrapped__", value.on_invoke_tool)
        return [value.name, value.description, value.params_json_schema, source_of(function), value._agent_instance]
    if isinstance(value, Handoff):
        return [value.tool_name, value.tool_description, value.input_filter, _target(value)]
    if isinstance(value, RunConfig):
        return {name: each for name, each in vars(value).items() if not name.startswith(("trac", "group_id"))}
    return None


def _as_items(message: dict[str, Any]) -> Iterator[Any]:
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        return
    if message["content"] is not None:
        yield {"role": message["role"], "content": message["content"]}
    for call in message.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}
