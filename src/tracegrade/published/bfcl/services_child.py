"""Runs the simulated services of an installed bfcl-eval, behind a `Bridge`. It holds nothing between requests.

Methods are called by name with JSON values. Upstream's own runner, which evaluates text, is not used.
"""

import contextlib
import copy
import importlib
import json
import resource
from collections import Counter
from pathlib import Path
from typing import Any

_MAX_MEMORY = 2**31  # an agent may ask for ten to the power of anything

_package = importlib.import_module("bfcl_eval")
with contextlib.suppress(ValueError, OSError):
    resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))

Calls = list[tuple[str, dict[str, Any]]]


def package_folder() -> str:
    """Where the package is installed."""
    return str(Path(next(iter(_package.__path__))).resolve())


def settings() -> dict[str, Any]:
    """Upstream's constants that the suite needs."""
    importlib.import_module("mpmath")  # so that its absence shows now, and not in the middle of a run
    prompts = importlib.import_module("bfcl_eval.constants.default_prompts")
    return {
        "documents": _backends().MULTI_TURN_FUNC_DOC_FILE_MAPPING,
        "more_functions": prompts.DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC,
        "step_limit": prompts.MAXIMUM_STEP_LIMIT,
    }


def run_calls(scenario: dict[str, Any], calls: Calls) -> dict[str, Any]:
    """The last call's result, and the state that all of them leave."""
    services = _Services(scenario)
    results = [services.call(*call) for call in calls]
    text, failed = results[-1] if results else ("", False)
    return {"text": text, "failed": failed, "state": services.snapshot()}


def first_mismatch(scenario: dict[str, Any], made: list[Calls], wanted: list[Calls]) -> dict[str, Any] | None:
    """The first turn after which the state differs from the reference's, or one of its results is missing."""
    own, reference = _Services(scenario), _Services(scenario)
    results: Counter[str] = Counter()
    for turn, (calls, expected) in enumerate(zip(made, wanted, strict=False), 1):
        results.update(own.call(*call)[0] for call in calls)
        needed = [reference.call(*call)[0] for call in expected]
        if not expected:
            continue
        state, goal = own.public(), reference.public()
        for name, attributes in goal.items():
            for key, value in attributes.items():
                if _differs(given := state[name].get(key), value):
                    return {"turn": turn, "path": [name, key], "actual": _plain(given), "expected": _plain(value)}
        left = results.copy()
        for position, text in enumerate(needed):
            left[text] -= 1
            if left[text] < 0:
                return {"turn": turn, "position": position, "result": text}
    return None


def _differs(given: Any, wanted: Any) -> bool:
    try:
        return bool(given != wanted)
    except RecursionError:  # a folder that was moved into itself
        return True


def _backends() -> Any:
    return importlib.import_module("bfcl_eval.constants.executable_backend_config")


class _Services:
    def __init__(self, scenario: dict[str, Any]) -> None:
        self._by_name: dict[str, Any] = {}
        for name in scenario["classes"]:
            service = getattr(importlib.import_module(_backends().CLASS_FILE_PATH_MAPPING[name]), name)()
            if name not in _backends().STATELESS_CLASSES:
                service._load_scenario(copy.deepcopy(scenario["config"].get(name, {})), long_context=scenario["long"])
            # Long contexts are made of module constants, through which one attempt would change the next.
            self._by_name[name] = copy.deepcopy(service) if scenario["long"] else service

    def call(self, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The result as upstream words it, and whether it is an error."""
        owners = [each for each in self._by_name.values() if not name.startswith("_") and hasattr(each, name)]
        try:
            if not owners:
                raise NameError(f"there is no function {name}")
            value = getattr(owners[-1], name)(**copy.deepcopy(arguments))
            if isinstance(value, dict):
                with contextlib.suppress(TypeError, ValueError):
                    return json.dumps(value), bool(value.get("error"))
            return str(value), False
        except Exception as error:
            return f"the function raised: {error}", True

    def public(self) -> dict[str, dict[str, Any]]:
        return {name: _public(service) for name, service in self._by_name.items()}

    def snapshot(self) -> dict[str, Any]:
        state: dict[str, Any] = _plain(self.public())
        if files := self._by_name.get("GorillaFileSystem"):
            state["working_directory"] = files.pwd()["current_working_directory"]
        return state


def _public(value: Any) -> dict[str, Any]:
    return {name: item for name, item in vars(value).items() if not name.startswith("_") and name != "parent"}


def _plain(value: Any, depth: int = 0) -> Any:
    """As JSON, for reading. Verdicts compare the values themselves."""
    if depth > 40:
        return "…"
    if isinstance(value, dict):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(item, depth + 1) for item in (sorted(value, key=repr) if isinstance(value, set) else value)]
    if isinstance(value, float) and value - value != 0:
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    return _plain(_public(value), depth + 1) if hasattr(value, "__dict__") else str(value)
