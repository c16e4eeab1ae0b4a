"""The fields of an ATIF document that are read. Every 1.x version fits, since versions only add fields."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ...trace import ToolInfo

Count = Annotated[int, Meta(ge=0, le=10**12)]
Dollars = Annotated[float, Meta(ge=0, le=1e12)]
Extra = dict[str, Any] | None

OWN_KEY = "tracegrade"  # under `extra`: what an export holds that ATIF has no field for


class AtifToolCall(Struct):
    """One call in a step."""

    function_name: str
    tool_call_id: str | None = None
    arguments: Any = None
    extra: Extra = None


class SubagentReference(Struct):
    """Where a sub-agent's trajectory is: in this document, or in another file."""

    trajectory_id: str | None = None
    trajectory_path: str | None = None
    session_id: str | None = None


class ObservationResult(Struct):
    """A tool's reply, or other output that the agent saw."""

    source_call_id: str | None = None
    content: Any = None
    subagent_trajectory_ref: list[SubagentReference] | None = None
    extra: Extra = None


class Observation(Struct):
    """What the agent saw after a step."""

    results: list[ObservationResult] = []


class Metrics(Struct):
    """One step's tokens and cost."""

    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    cached_tokens: Count | None = None
    cost_usd: Dollars | None = None
    extra: Extra = None


class FinalMetrics(Struct):
    """The totals that a document states."""

    total_prompt_tokens: Count | None = None
    total_completion_tokens: Count | None = None
    total_cached_tokens: Count | None = None
    total_cost_usd: Dollars | None = None
    total_steps: Count | None = None


class AtifStep(Struct):
    """One ATIF step, which may be the agent's, the user's or the system's."""

    source: Literal["system", "user", "agent"]
    message: Any = None
    timestamp: str | None = None
    model_name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[AtifToolCall] | None = None
    observation: Observation | None = None
    metrics: Metrics | None = None
    is_copied_context: bool | None = None
    llm_call_count: Count | None = None
    extra: Extra = None

    @property
    def results(self) -> list[ObservationResult]:
        return self.observation.results if self.observation else []


class AtifAgent(Struct):
    """The agent's name, model and tools."""

    name: str | None = None
    model_name: str | None = None
    tool_definitions: list[Any] | None = None


class Trajectory(Struct):
    """An ATIF document."""

    agent: AtifAgent
    steps: list[AtifStep]
    schema_version: str | None = None
    session_id: str | None = None
    trajectory_id: str | None = None
    final_metrics: FinalMetrics | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: "list[Trajectory] | None" = None
    extra: Extra = None


class ExportMetadata(Struct, omit_defaults=True):
    """What an export keeps under the root's `extra.tracegrade`."""

    version: Literal[1]
    suite: str
    agent: str
    trials: Annotated[int, Meta(ge=1, le=10**6)]
    trace: dict[str, Any]  # without its events
    grade: dict[str, Any]
    tags: list[str] = []
    tools: dict[str, ToolInfo] = {}
    user: str | None = None
    unattempted: list[str] = []  # in a run's first file only
