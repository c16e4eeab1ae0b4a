"""Imports the upstream package, makes it deterministic, and describes its apps' tools."""

import functools
import hashlib
import importlib
import logging
import os
import sys
import time
import typing
import uuid
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace, UnionType
from typing import Any

MESSAGE_TOOL = "AgentUserInterface__send_message_to_user"
WAIT_TOOL = "SystemApp__wait_for_notification"
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "object", type(None): "null"}


def _module(name: str) -> Any:
    return importlib.import_module(f"are.simulation.{name}")


logging.disable(logging.CRITICAL)
preprocessing = _module("scenarios.scenario_imported_from_json.utils")
environment = _module("environment")
importer = _module("data_handler.importer")
judge_configs = _module("validation.configs")
judge_rules = _module("validation.constants")
judgment = _module("validation.judgment")
notifications = _module("notification_system")
runner_config = _module("scenarios.config")
tool_utils = _module("tool_utils")
types = _module("types")
utils = _module("utils")


class ClockAndIds:
    """The deterministic clock and id counters of the current scenario."""

    current: "ClockAndIds"

    def __init__(self) -> None:
        self.now: Callable[[], float] = lambda: 0.0
        self.drawn: Counter[str] = Counter()  # by module, so that one app's ids do not depend on the use of another


def _next_id(module: str) -> uuid.UUID:
    drawn = ClockAndIds.current.drawn
    drawn[module] += 1
    return uuid.UUID(bytes=hashlib.sha256(f"{module}/{drawn[module]}".encode()).digest()[:16], version=4)


def has_file_contents() -> bool:
    """Whether the dataset's files are on this machine."""
    return Path(os.environ["DEMO_FS_PATH"]).is_dir()


def _make_deterministic() -> None:
    """Replace the wall clock and random ids in upstream's apps, so that a scenario can be replayed."""
    _module("time_manager").time = SimpleNamespace(time=lambda: 0.0)  # only offsets move the simulated clock
    for name, module in list(sys.modules.items()):
        if name.startswith("are.simulation.apps."):
            names = vars(module)
            if names.get("uuid") is uuid:
                names["uuid"] = SimpleNamespace(**{**vars(uuid), "uuid4": functools.partial(_next_id, name)})
            if names.get("time") is time:
                names["time"] = SimpleNamespace(**{**vars(time), "time": lambda: ClockAndIds.current.now()})


def _cache_prompts() -> None:
    """Each new judge renders the same examples for every tool, which takes seconds."""
    prompts = _module("validation.utils.llm_utils")
    prompts.jinja_format = functools.lru_cache(maxsize=1024)(prompts.jinja_format)


_make_deterministic()
_cache_prompts()


def is_agent_tool(tool: Any) -> bool:
    """Whether the agent gets this tool. As upstream, it has none to fetch the user's messages, which are pushed."""
    return bool(tool.app_name != "AgentUserInterface" or tool.name == MESSAGE_TOOL)


def is_file_system(app: Any) -> bool:
    """Whether the app is a file system, which keeps real files in a temporary folder."""
    return hasattr(app, "tmpdir")


def lacks_contents(tool: Any) -> bool:
    """Whether it reads files whose contents are not here."""
    reads = is_file_system(tool.class_instance) and tool.func_name in ("cat", "read_document")
    return reads and not has_file_contents()


def checkers_of(tool: Any) -> dict[str, str] | None:
    """The arguments that the judge compares, and how. None for a tool that it does not know."""
    name = f"{type(tool.class_instance).__name__}__{tool.func_name}"
    checkers = judge_rules.TOOL_ARG_CHECKER_TYPE_REGISTRY.get(name)
    return None if checkers is None else {argument: checker.value for argument, checker in checkers.items()}


def arguments_of(tool: Any) -> dict[str, Any]:
    """A tool's declared arguments, by name."""
    return {argument.name: argument for argument in tool.args if argument.name != "kwargs"}


def describe_tool(tool: Any) -> dict[str, Any]:
    """A tool's schema, and what the step grader needs to know about it."""
    arguments = arguments_of(tool)
    checkers = {name: checker for name, checker in (checkers_of(tool) or {}).items() if name in arguments}
    properties = {name: _property(argument) for name, argument in arguments.items()}
    required = [name for name, argument in arguments.items() if not argument.has_default]
    return {
        "name": tool.name,
        "description": tool_utils.AppToolAdapter(tool).description,
        "parameters": {"type": "object", "properties": properties, "required": required},
        "kind": _kind(tool),
        "free_text": [
            name for name, how in checkers.items() if how == "llm_checker" and properties[name].get("type") != "object"
        ],
        "unordered": [name for name, how in checkers.items() if "list" in how],
        "replies_vary": is_file_system(tool.class_instance),  # they hold real files' times
    }


def _kind(tool: Any) -> str:
    if tool.name in (MESSAGE_TOOL, WAIT_TOOL) or lacks_contents(tool):
        return "generic"  # no write, yet not harmless: `audit` adds reads to the reference and expects a pass
    return "write" if tool.write_operation and tool.func_name != "get_quotation" else "read"  # as the judge counts


def _property(argument: Any) -> dict[str, Any]:
    schema = _schema(argument.type_obj)
    if argument.description:
        schema["description"] = argument.description
    if argument.has_default:
        schema["default"] = utils.make_serializable(argument.default)
    return schema


def _schema(annotation: Any) -> dict[str, Any]:
    origin, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        return {"anyOf": [_schema(part) for part in parts]}
    if origin is list:
        return {"type": "array", "items": _schema(parts[0]) if parts else {}}
    return {"type": _JSON_TYPES[origin]} if origin in _JSON_TYPES else {}
