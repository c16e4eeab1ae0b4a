"""The reward file, and whether it is a pass."""

import math
from collections.abc import Mapping

from ..._util.json_text import parse_json
from ..._util.values import brief
from ...environments.shell.rooted import RootedWorkspace
from ...errors import ToolError
from ...suite.checks import is_success

_AS_JSON, _AS_TEXT = "/logs/verifier/reward.json", "/logs/verifier/reward.txt"


def read_rewards(workspace: RootedWorkspace, *, expects_json: bool) -> dict[str, float]:
    """Raises ValueError. Unless the tests name reward.json, one beside reward.txt is the tested code's doing."""
    try:
        found = [path for path in (_AS_JSON, _AS_TEXT) if workspace.holds(path)]
        if not found:
            raise ValueError(f"the tests wrote no reward to {_AS_TEXT} or reward.json")
        path = found[0 if expects_json else -1]
        return parse_rewards(path, workspace.read(path))
    except ToolError as error:
        raise ValueError(f"the reward is unreadable: {str(error).rstrip('.')}") from None


def parse_rewards(path: str, text: str) -> dict[str, float]:
    if not text.strip():
        raise ValueError(f"{path} is empty")
    is_json = path.endswith(".json")
    try:
        given = parse_json(text) if is_json else {"reward": float(text)}
        if isinstance(given, dict) and given and all(isinstance(each, int | float) for each in given.values()):
            rewards = {name: float(value) for name, value in given.items()}
            if all(map(math.isfinite, rewards.values())):
                return rewards
    except (ValueError, OverflowError):
        pass
    wanted = "names with finite numbers" if is_json else "one finite number"
    raise ValueError(f"{path} must hold {wanted}, not {brief(text.strip())}")


def deciding(rewards: Mapping[str, float]) -> list[float]:
    return [rewards["reward"]] if "reward" in rewards else list(rewards.values())


def is_pass(rewards: Mapping[str, float]) -> bool:
    return all(map(is_success, deciding(rewards)))


def in_words(rewards: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:g}" for name, value in rewards.items())
