"""A suite as a taskset of the `verifiers` package, with the harness that runs its episodes."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import openai
import verifiers.v1 as vf
from verifiers.v1.harnesses.utils.compaction import is_context_overflow
from verifiers.v1.runtimes import ProgramResult, SubprocessConfig

from .._util.threads import in_thread
from ..errors import InfrastructureError
from .episodes import Episode, TrainingEnvironment

__all__ = ["SuiteEnv", "SuiteHarness", "SuiteTaskset"]


@functools.cache
def _environment(suite: str, options: str) -> TrainingEnvironment:
    """One for each process, since verifiers sends only a task's data to its workers."""
    return TrainingEnvironment(suite, **json.loads(options))


class SuiteConfig(vf.TasksetConfig):  # type: ignore[misc]
    """`options` are further arguments of `TrainingEnvironment`, such as `user_model`."""

    suite: str = "suite.py"
    options: dict[str, Any] = {}  # noqa: RUF012


class SuiteData(vf.TaskData):  # type: ignore[misc]
    suite: str
    options: str  # as JSON


class SuiteTask(vf.Task[SuiteData]):  # type: ignore[misc]
    @vf.reward(weight=1.0)  # type: ignore[untyped-decorator]
    async def outcome(self, trace: vf.Trace) -> float:
        result = trace.info["tracegrade"]
        if result["outcome"] is None:  # verifiers then records an error, where 0 would blame the policy
            raise InfrastructureError(f"the episode is {result['status']}: {result['reason']}")
        return float(result["outcome"])


class SuiteTaskset(vf.Taskset[SuiteTask, SuiteConfig]):  # type: ignore[misc]
    """The tasks that `TrainingEnvironment` serves."""

    def load(self) -> Iterator[SuiteTask]:
        suite, options = self.config.suite, json.dumps(self.config.options)
        for task in _environment(suite, options).tasks:
            # The prompt is only a name: the conversation comes from the episode.
            yield SuiteTask(SuiteData(id=task, name=task, prompt=task, suite=suite, options=options), self.config.task)


class SuiteHarness(vf.Harness[vf.HarnessConfig]):  # type: ignore[misc]
    """Asks the policy for each step of an episode, and leaves the rewards in `trace.info["tracegrade"]`."""

    EXECUTES_CODE = NEEDS_CONTAINER = False

    async def launch(
        self, ctx: Any, trace: vf.Trace, runtime: Any, endpoint: str, secret: str, mcp_urls: Any, data: SuiteData
    ) -> ProgramResult:
        episode = await (await in_thread(_environment, data.suite, data.options)).astart(data.id)
        try:
            async with openai.AsyncOpenAI(base_url=endpoint, api_key=secret, timeout=None) as client:
                await _converse(episode, client, ctx.model)
        except openai.APIStatusError as error:
            # verifiers enforces its own limits by refusing a request.
            if trace.stop_condition is None and not is_context_overflow(error):
                raise
        finally:
            rewards = await episode.afinish(truncated=True)
            grade = rewards.attempt.grade
            trace.info["tracegrade"] = {
                "outcome": rewards.outcome,
                "step_rewards": rewards.steps,
                "status": grade.status,
                "reason": grade.reason,
            }
        return ProgramResult(0, "", "")


async def _converse(episode: Episode, client: openai.AsyncOpenAI, model: str) -> None:
    messages: list[Any] = episode.messages
    while not episode.done:
        tools: Any = episode.tools or openai.omit
        choice = (await client.chat.completions.create(model=model, messages=messages, tools=tools)).choices[0]
        if choice.finish_reason == "length":
            return
        # The reply goes back as it was sampled, so that a trainer sees one sequence of tokens.
        messages.append(choice.message.model_dump(exclude_none=True))
        messages += await episode.astep(messages[-1])
        if len(episode.messages) < len(messages):  # the task began a new conversation
            messages = episode.messages


class SuiteEnvConfig(vf.EnvConfig):  # type: ignore[misc]
    agent: vf.AgentConfig = vf.AgentConfig(runtime=SubprocessConfig())


class SuiteEnv(vf.Env[SuiteEnvConfig]):  # type: ignore[misc]
    """Runs on this machine by default, since the harness needs no sandbox."""

    async def run(self, task: SuiteTask, agents: Any) -> None:
        await agents.agent.run(task)
