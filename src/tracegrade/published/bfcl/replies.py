"""A model's reply as BFCL stores it, made into a step, and the calls that the checker reads from a step."""

import json
import math
import re
from collections.abc import Collection, Sequence
from typing import Any

from ..._util.json_text import parse_json, repair_surrogates
from ..._util.values import MAX_DEPTH, brief
from ...environments.execution import refuse
from ...errors import InputError
from ...models.replies import has_call_in_text
from ...trace import Call, Step
from .functions import Function, wire_name
from .markups import Markup, json_calls, without_fence
from .python_calls import prompted_calls

WIRE = "bfcl"  # the key in `Step.wire`


def holds_calls(result: Any) -> bool:
    """Whether a stored reply came through a function-calling interface."""
    return isinstance(result, list) and any(isinstance(each, dict) for each in result)


def step_of(result: Any, markup: Markup | None) -> Step:
    """With the names as the model wrote them. `markup` is for a model that writes its calls as text."""
    if isinstance(result, dict):
        result = [result]
    if isinstance(result, list):
        if not all(isinstance(each, str | dict) for each in result):
            raise InputError(f"result must be text or a list of calls, not {brief(result)}")
        text = "\n\n".join(each for each in result if isinstance(each, str))
        return Step(0, 0, text, [_call(each) for each in result if each and isinstance(each, dict)])
    if not (result is None or isinstance(result, str)):
        raise InputError(f"result must be text or a list of calls, not {brief(result)}")
    text = without_fence(result or "") if markup == "fenced_python" else result or ""
    written: Sequence[tuple[str, dict[str, Any]]] = []
    if markup:
        written = prompted_calls(text) if markup in ("python", "fenced_python") else json_calls(text, markup)
    calls = [Call(_as_json(name), _as_json(arguments)) for name, arguments in written]
    return Step(0, 0, text, calls, wire={WIRE: {"prompted": True}} if calls else None)


def _call(stored: dict[str, Any]) -> Call:
    name: object
    if len(stored) == 1:
        ((name, given),) = stored.items()
    else:  # as a few of upstream's handlers store it
        name, given = stored.get("name", stored.get("tool_name")), stored.get("arguments", stored.get("parameters"))
    if not isinstance(name, str):
        raise InputError(f"a call must map a function's name to its arguments, unlike {brief(stored)}")
    try:
        arguments = parse_json(given) if isinstance(given, str) else given
    except ValueError:
        arguments = None
    if isinstance(arguments, dict):
        return Call(name, _as_json(arguments))
    return Call(name, {}, raw_arguments=given if isinstance(given, str) else json.dumps(given))


def _as_json(value: Any, depth: int = 0) -> Any:
    if depth >= MAX_DEPTH:
        return "…"
    if isinstance(value, dict):
        return {_as_json(str(key)): _as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item, depth + 1) for item in value]
    if isinstance(value, str):
        return repair_surrogates(value)
    if isinstance(value, int) and value.bit_length() > 4096:
        return hex(value)
    is_plain = value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else repr(value)


def mark(step: Step, name: str) -> bool:
    return bool((step.wire or {}).get(WIRE, {}).get(name))


def adopt_names(step: Step, functions: Sequence[Function]) -> None:
    """Give a stored step's calls the names that a run offers. A prompted model saw the dots, and must write them."""
    names = {function.name for function in functions}
    for call in step.calls:
        if call.tool in names:
            call.tool = wire_name(call.tool)
        elif mark(step, "prompted"):
            refuse(call, "unknown_tool", f"Tool '{call.tool}' not found.")
    if not step.calls and tries_to_call(step.text, functions):
        step.flags.append("call_in_prose")


def arguments_as_written(step: Step) -> list[dict[str, Any]]:
    """For each call. A trace holds JSON, but the checker tells a prompted tuple from a list."""
    written = prompted_calls(step.text) if mark(step, "prompted") else []
    if len(written) != len(step.calls):
        return [call.arguments for call in step.calls]
    return [
        each.arguments if repr(_as_json(each.arguments)) == repr(call.arguments) else call.arguments
        for each, call in zip(written, step.calls, strict=True)
    ]


def tries_to_call(text: str, functions: Collection[Function]) -> bool:
    """Whether text that gave no call was meant as one."""
    names = {name for function in functions for name in (function.name, function.wire_name)}
    if has_call_in_text(text, names):
        return True
    any_name = "|".join(map(re.escape, names)) or "(?!)"
    return bool(re.search(rf"(?:\A[\s`]*(?:python\s+)?|\[\s*)(?:{any_name})\(|\A[\s`]*\[[\w.]+\(\w+\s*=", text))
