"""LangGraph, and the LangChain agents that are built on it."""

import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode

from ..._util.threads import in_thread
from ...environments.tools import Tool
from ...errors import InputError, describe
from ...models.endings import find_outage
from ..stepping import ModelReply
from ..toolbox import as_call
from .adapter import Adapter, FrameworkAttempt, TokenCounts, as_text, flags_for, paused_for
from .identity import AgentDigest, source_of
from .langchain_tools import TaskTool

Graph = CompiledStateGraph[Any, Any, Any, Any]

_NO_RECURSION_LIMIT = 10**9
_IGNORED_MODEL_FIELDS = ("metadata", "profile", "tags", "callbacks", "rate_limiter", "max_retries")


class LangGraph(Adapter):
    """The adapter that `from_langgraph` returns."""

    framework = "LangGraph"

    def __init__(self, build: Any, context: Callable[..., Any] | None, allow: Collection[str]) -> None:
        super().__init__(context, "context", allow)
        if not (callable(build) or isinstance(build, CompiledStateGraph)):
            raise InputError(
                f"from_langgraph takes a compiled graph, or a function from tools to one, not {type(build).__name__}"
            )
        self._build = build

    def identify(self, tools: Mapping[str, Tool]) -> AgentDigest:
        graph = self._graph([TaskTool.of(tool, None) for tool in tools.values()])
        return AgentDigest([graph, self._build, source_of(self._make_context)], _parts_of, _model_name)

    async def take_turn(self, attempt: FrameworkAttempt) -> str:
        messages = attempt.begin_turn()
        if attempt.agent is None:
            attempt.has_task_tool = True  # `build` is handed them all
            graph = await in_thread(self._graph, [TaskTool.of(tool, attempt) for tool in attempt.tools.values()])
            attempt.agent = graph, str(uuid.uuid4())
            if attempt.policy:
                messages.insert(0, {"role": "system", "content": attempt.policy})
        graph, thread = attempt.agent
        watcher = _ReplyRecorder(attempt, {name for node in _tool_nodes(graph) for name in node.tools_by_name})
        config = RunnableConfig(
            callbacks=[watcher], recursion_limit=_NO_RECURSION_LIMIT, configurable={"thread_id": thread}
        )
        earlier = () if graph.checkpointer else attempt.history or ()  # a checkpointer has them already
        try:
            state = await graph.ainvoke(
                {"messages": [*earlier, *convert_to_messages(messages)]}, config, context=attempt.context
            )
        finally:
            if swallowed := watcher.outage:  # by middleware, say, which then apologises to the user
                raise swallowed
        if state.get("__interrupt__") or (graph.checkpointer and (await graph.aget_state(config)).next):
            raise paused_for("an answer to an interrupt")
        attempt.history = convert_to_messages(state["messages"])
        if state.get("structured_response") is not None:
            return as_text(state["structured_response"])
        return next((str(last.text) for last in attempt.history[-1:] if last.type in ("ai", "tool")), "")

    def _graph(self, tools: list[TaskTool]) -> Graph:
        try:
            graph = self._build(tools) if callable(self._build) else self._build
        except Exception as error:
            if find_outage(error) and tools and tools[0].attempt:
                raise
            raise InputError(f"the graph could not be built: {describe(error)}") from None
        if not isinstance(graph, CompiledStateGraph):
            raise InputError(f"the function given to from_langgraph must return a compiled graph, not {graph!r}")
        if "messages" not in graph.output_channels:
            raise InputError("the graph's state must have `messages`, as MessagesState does")
        return graph


class _ReplyRecorder(BaseCallbackHandler):
    """Synchronous, since a node may call its model from a thread, or block the event loop with it."""

    raise_error = run_inline = True

    def __init__(self, attempt: FrameworkAttempt, own_tools: set[str]) -> None:
        self.outage: BaseException | None = None  # of the last request
        self._attempt, self._own_tools = attempt, own_tools
        self._requests: dict[uuid.UUID, tuple[str | None, set[str]]] = {}  # the model, and the tools in the request

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: uuid.UUID, **details: Any) -> None:
        self._attempt.stop_if_over()
        requested = set(_names_in((details.get("invocation_params") or {}).get("tools")))
        self._requests[run_id] = (details.get("metadata") or {}).get("ls_model_name"), requested

    def on_llm_error(self, error: BaseException, **details: Any) -> None:
        self.outage = find_outage(error)

    def on_llm_end(self, response: LLMResult, *, run_id: uuid.UUID, **details: Any) -> None:
        self.outage = None
        model, requested = self._requests.pop(run_id, (None, set()))
        first = response.generations[0][0]
        message = getattr(first, "message", None) or AIMessage(first.text)
        thoughts = [block.get("reasoning") for block in message.content_blocks if block["type"] == "reasoning"]
        about = {**(first.generation_info or {}), **message.response_metadata}
        calls = [*message.tool_calls, *message.invalid_tool_calls]
        reply = ModelReply(
            str(message.text),
            "\n\n".join(str(each) for each in thoughts if each) or None,
            [as_call(str(call["name"]), call["args"], call["id"]) for call in calls],
            self._own_tools | requested,
            flags_for(about.get("finish_reason"), about.get("stop_reason")),
        )
        tokens = _tokens(message.usage_metadata or {})
        self._attempt.replied(reply, tokens, about.get("model_name") or model)


def _tokens(usage: Mapping[str, Any]) -> TokenCounts:
    details = {**usage.get("input_token_details", {}), **usage.get("output_token_details", {})}

    def part(name: str) -> int:
        return sum(count or 0 for key, count in details.items() if key.endswith(name))  # or "flex_cache_read"

    long_lived = part("ephemeral_1h_input_tokens")
    written = max(part("cache_creation"), part("ephemeral_5m_input_tokens") + long_lived)
    totals = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    return TokenCounts(*totals, part("cache_read"), written, part("reasoning"), long_lived)


def _names_in(requested: Any) -> Iterator[str]:
    """Each provider nests a tool's name in its own way."""
    if isinstance(requested, dict) and isinstance(requested.get("name"), str):
        yield requested["name"]
    elif isinstance(requested, dict | list):
        for each in requested.values() if isinstance(requested, dict) else requested:
            yield from _names_in(each)


def _tool_nodes(graph: Graph) -> Iterator[ToolNode]:
    for each in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
        yield from (node.bound for node in getattr(each, "nodes", {}).values() if isinstance(node.bound, ToolNode))


def _parts_of(value: Any) -> Any:
    if isinstance(value, CompiledStateGraph):
        builder = value.builder
        nodes = {name: node.runnable for name, node in builder.nodes.items()}
        return [nodes, sorted(builder.edges), dict(builder.branches)]
    if isinstance(value, TaskTool):
        return []  # the suite's tools are compared apart from the agent
    if isinstance(value, BaseChatModel):
        return {name: each for name, each in value if name not in _IGNORED_MODEL_FIELDS}
    if isinstance(value, ToolNode):
        return value.tools_by_name
    if isinstance(value, BaseTool):
        function = getattr(value, "func", None) or getattr(value, "coroutine", None)
        return [value.name, value.description, source_of(function)]
    return None


def _model_name(value: Any) -> str | None:
    return value._get_ls_params().get("ls_model_name") if isinstance(value, BaseChatModel) else None
