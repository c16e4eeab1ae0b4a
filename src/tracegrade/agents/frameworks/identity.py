"""Reads a framework's objects for what defines an agent, so that a run is not resumed with another one."""

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ..._util.secrets import is_secret_name
from ..._util.values import digest
from ...environments.tools import code_digest
from ...errors import is_user_code

_DEPTH = 30
# Other objects of libraries hold connections, caches and ids, which differ from process to process.
_IDENTIFYING_ATTRIBUTES = (
    *("model", "model_name", "models", "settings", "client", "_client", "base_url", "api_key"),
    *("system_prompt", "func", "afunc", "wrapped"),
)


class AgentDigest:
    """A digest of plain values, and of the user's functions with the constants and functions that they name.

    Args:
        parts_of: what counts of one of the framework's own objects, or None to read it as any other.
        model_name: the name, if the object is a model.
    """

    def __init__(self, root: Any, parts_of: Callable[[Any], Any], model_name: Callable[[Any], str | None]) -> None:
        self.models: list[str] = []
        self.secrets: list[str] = []
        self._parts_of, self._model_name = parts_of, model_name
        self._seen: dict[int, Any] = {}  # holds the objects, so that no id is used twice
        self.digest = digest(self._read(root, _DEPTH))
        self.functions = [each for each in self._seen.values() if isinstance(each, FunctionType)]

    def _read(self, value: Any, depth: int) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, enum.Enum) or type(value).__name__ in ("URL", "Decimal"):
            return str(value)
        if isinstance(value, set | frozenset):
            return sorted(each for each in value if isinstance(each, str))
        if depth == 0 or id(value) in self._seen:
            return None
        self._seen[id(value)] = value
        if isinstance(value, list | tuple):
            return [self._read(each, depth - 1) for each in value]
        if isinstance(value, dict):
            named = {name: value[name] for name in sorted(name for name in value if isinstance(name, str))}
            return {name: self._read(each, depth - 1) for name, each in named.items() if not self._hides(name, each)}
        if (model := self._model_name(value)) and model not in self.models:
            self.models.append(model)
        parts = self._parts_of(value)
        return [type(value).__name__, self._read(_parts(value) if parts is None else parts, depth - 1)]

    def _hides(self, name: str, value: Any) -> bool:
        """Whether the value is a secret. Those are left out, so that a new key does not change the digest."""
        text = value.get_secret_value() if type(value).__name__ == "SecretStr" else value
        if is_secret_name(name) and isinstance(text, str):
            self.secrets.append(text)
        return is_secret_name(name)


def source_of(function: Any) -> str | None:
    """For a tool, whose data changes as it runs: its own source alone."""
    return code_digest(function, with_values=False) if _is_users(function) else None


def _parts(value: Any) -> Any:
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, type):
        return [value.__name__, _class_parts(value)]
    if isinstance(value, ModuleType):
        return None
    if type(value).__module__.startswith(("openai", "anthropic")) and hasattr(value, "base_url"):
        return {name: _attribute(value, name) for name in ("base_url", "api_key")}  # its transport may be shared
    held = getattr(value, "__dict__", {})
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.compare and field.repr]
    elif isinstance(fields := getattr(type(value), "model_fields", None), Mapping):
        names = list(fields)
    else:
        names = list(held) if _class_parts(type(value)) else []
    public = [name for name in names if name != "id" and not name.startswith("_")]
    return [_class_parts(type(value)), {name: _attribute(value, name) for name in (*public, *_IDENTIFYING_ATTRIBUTES)}]


def _attribute(value: Any, name: str) -> Any:
    try:
        inspect.getattr_static(value, name)  # a proxy would make up any name
        return getattr(value, name)
    except Exception:
        return None


def _class_parts(kind: type) -> dict[str, Any]:
    """Empty for a library's class."""
    if not _is_users(kind):
        return {}
    members = {
        name: member
        for name, member in vars(kind).items()
        if isinstance(member, str) or (isinstance(member, FunctionType) and _is_users(member))
    }
    annotations = {name: getattr(each, "__name__", None) for name, each in inspect.get_annotations(kind).items()}
    return {**members, "__annotations__": annotations, "__module__": None}


def _function_parts(function: FunctionType) -> Any:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    if not _is_users(function):
        return values
    names = set(_names_in(function.__code__))
    values |= {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    for name, module in list(values.items()):
        if isinstance(module, ModuleType) and _is_users(module):  # as in prompts.SYSTEM
            values[name] = {each: vars(module)[each] for each in names & vars(module).keys()}
    return [source_of(function), values, function.__defaults__, function.__kwdefaults__]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_users(value: Any) -> bool:
    try:
        return is_user_code(inspect.getfile(value))
    except (TypeError, OSError):
        return False
