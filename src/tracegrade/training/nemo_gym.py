"""A suite as a NeMo Gym resources server, for Gym's `gymnasium_agent`."""

import json
from pathlib import Path
from typing import Any

from nemo_gym.base_resources_server import BaseResourcesServerConfig
from nemo_gym.openai_utils import NeMoGymResponse
from pydantic import PrivateAttr
from resources_servers.gymnasium.base import GymnasiumServer, extract_text

from ..errors import InfrastructureError, InputError
from .episodes import ChatMessage, Episode, TrainingEnvironment


class SuiteServerConfig(BaseResourcesServerConfig):  # type: ignore[misc]
    """`options` are further arguments of `TrainingEnvironment`, such as `user_model`."""

    suite: str
    options: dict[str, Any] = {}  # noqa: RUF012


class SuiteServer(GymnasiumServer):  # type: ignore[misc]
    """Runs an episode for each row of `write_dataset`. The reward is the outcome, and comes with the last step."""

    config: SuiteServerConfig
    _environment: TrainingEnvironment = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        self._environment = TrainingEnvironment(self.config.suite, **self.config.options)

    async def reset(self, metadata: dict[str, Any], session_id: str | None = None) -> tuple[str, dict[str, Any]]:
        episode = self.session_state[session_id] = await self._environment.astart(metadata["tracegrade_task"])
        if episode.done:
            raise InfrastructureError((await episode.afinish()).attempt.grade.reason)
        return episode.messages[-1]["content"], {}

    async def step(
        self, action: NeMoGymResponse, metadata: dict[str, Any], session_id: str | None = None
    ) -> tuple[str | None, float, bool, bool, dict[str, Any]]:
        episode: Episode = self.session_state[session_id]
        if not (is_cut_off := action.incomplete_details is not None):
            replies = await episode.astep(_as_message(action))
            if not episode.done:
                outputs = [
                    {"call_id": each["tool_call_id"], "output": each["content"]}
                    for each in replies
                    if each["role"] == "tool"
                ]
                words = "\n\n".join(each["content"] for each in replies if each["role"] != "tool")
                return words or None, 0.0, False, False, {"tool_outputs": outputs}
        rewards = await episode.afinish(truncated=is_cut_off)
        grade = rewards.attempt.grade
        if rewards.outcome is None:  # Gym has no unknown reward, and 0 would blame the policy
            await self.close_session(session_id)
            raise InfrastructureError(f"the episode is {grade.status}: {grade.reason}")
        has_finished = rewards.attempt.trace.ending == "finished"
        info = {"step_rewards": rewards.steps, "reason": grade.reason}
        return None, rewards.outcome, has_finished, not has_finished, info


def _as_message(response: NeMoGymResponse) -> ChatMessage:
    calls = [
        {"id": item.call_id, "function": {"name": item.name, "arguments": item.arguments}}
        for item in response.output
        if item.type == "function_call"
    ]
    return {"content": extract_text(response), "tool_calls": calls}


def write_dataset(environment: TrainingEnvironment, path: str | Path) -> None:
    """Write a row for each served task: its tools, and what comes before the user's first message."""
    rows = []
    for task in environment.tasks:
        options = environment._keys[task].task.options
        if options.withheld or options.fresh_turns:
            raise InputError(f"task {task!r} changes its tools or history between turns, which NeMo Gym cannot do")
        episode = environment.start(task)
        if episode.done:
            raise InputError(f"task {task!r} did not start: {episode.finish().attempt.grade.reason}")
        tools = [{"type": "function", "strict": False, **tool["function"]} for tool in episode.tools]
        request = {"input": episode.messages[:-1], "tools": tools}
        rows.append(json.dumps({"tracegrade_task": task, "responses_create_params": request}) + "\n")
        episode.finish(truncated=True)
    Path(path).write_text("".join(rows), encoding="utf-8")
