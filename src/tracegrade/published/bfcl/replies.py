"""Reads the calls in a model's reply as BFCL stores it: from function calling, or written as Python or JSON text.

The text is parsed, and never run.
"""

import ast
import json
import math
import operator
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple

from ..._util.json_text import parse_json, repair_surrogates
from ..._util.values import MAX_DEPTH, brief
from ...environments.execution import refuse
from ...errors import InputError
from ...models.replies import has_call_in_text
from ...trace import Call, Step
from .data import BfclFunction, wire_name

MAX_CHARACTERS = 2**20
_MAX_BITS = 4096  # of an integer that arithmetic gives
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitXor: operator.xor,
}
_UNREADABLE = (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError)

Markup = Literal["python", "fenced_python", "tags", "json", "json_or_parts", "fenced_json", "llama"]

_FAMILIES: dict[str, Markup] = {  # names as upstream's folders have them
    r"Qwen_Qwen.*-FC": "tags",
    r"Salesforce_(Llama-)?xLAM-2-.*": "json_or_parts",
    r"BitAgent_BitAgent-Bounty-.*": "json",
    r"MadeAgents_Hammer2.*": "fenced_json",
    r"meta-llama_Llama-3\.1-.*-FC": "llama",
    r"meta-llama_Llama-(3\.[23]|4)-.*-FC": "python",
    r"gemini-(?!.*-FC).*": "fenced_python",
}

WIRE = "bfcl"  # the key in `Step.wire`


class PythonCall(NamedTuple):
    """A call that was written as Python."""

    name: str
    arguments: dict[Any, Any]  # Python values, such as tuples


def prompted_calls(reply: str) -> list[PythonCall]:
    """The calls in a reply of the form `[f(a=1), g()]`, or none. As upstream, it ignores unnamed arguments."""
    text = reply.strip("`\n ")
    text = "[" * (not text.startswith("[")) + text
    try:
        body = _parse(text + "]" * (not text.endswith("]")))
        if not isinstance(body, ast.List | ast.Tuple):
            return []
        calls = [_call(each) for each in body.elts if isinstance(each, ast.Call)]
    except _UNREADABLE:
        return []
    return calls if len(calls) == len(body.elts) else []


def literal_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """A reference call's name, and its unnamed and named arguments. Raises ValueError."""
    try:
        call = _parse(text.strip())
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and all(each.arg for each in call.keywords):
            named = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
            return call.func.id, list(map(ast.literal_eval, call.args)), named
    except _UNREADABLE:
        pass
    raise ValueError("it is not a call with literal arguments")


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_CHARACTERS:
        raise ValueError("too long")
    with warnings.catch_warnings(action="ignore"):  # about escapes such as \d
        return ast.parse(text, mode="eval").body


def _call(node: ast.Call) -> PythonCall:
    names, target = list[str](), node.func
    while isinstance(target, ast.Attribute):
        names.insert(0, target.attr)
        target = target.value
    if isinstance(target, ast.Name):
        names.insert(0, target.id)
    return PythonCall(".".join(names), {each.arg: _value(each.value) for each in node.keywords})


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value):
            return "..." if value is Ellipsis else value
        case ast.UnaryOp(operand=ast.Constant(int() | float() | complex() as number)):
            return -number  # whatever the operator, as upstream reads it
        case ast.List(items):
            return list(map(_value, items))
        case ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.Dict(keys, values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.BinOp():
            return _computed(node)
        case ast.Call(keywords=[_, *_]):
            return dict([_call(node)])
        case ast.Subscript(value, index):
            return f"{ast.unparse(value)}[{ast.unparse(index)}]"
        case ast.Name() | ast.Call():
            return ast.unparse(node)
    raise ValueError("not a value")


def _computed(node: ast.expr) -> Any:
    """Bounded arithmetic on literals, where upstream evaluates anything."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_computed(node.operand)
    if not isinstance(node, ast.BinOp):
        return ast.literal_eval(node)
    left, right, kind = _computed(node.left), _computed(node.right), type(node.op)
    if isinstance(left, int | float) and isinstance(right, int | float):
        bits = (left.bit_length() - 1) * right if kind is ast.Pow and isinstance(left, int) else 0
        is_allowed = kind in _ARITHMETIC and bits <= _MAX_BITS
    elif kind is ast.Mult:
        count, repeated = (left, right) if isinstance(left, int) else (right, left)
        is_allowed = isinstance(count, int) and len(repr(repeated)) * count <= 10_000
    else:
        is_allowed = kind is ast.Add
    if not is_allowed:
        raise ValueError("not plain arithmetic")
    result = _ARITHMETIC[kind](left, right)
    if isinstance(result, int) and result.bit_length() > _MAX_BITS:
        raise ValueError("too large")
    return result


def markup_of(model: str) -> Markup | None:
    """How a model writes calls as text, judged by its name as upstream does. None if it uses function calling."""
    usual: Markup | None = None if "FC" in model.split("-") else "python"
    return next((markup for names, markup in _FAMILIES.items() if re.fullmatch(names, model)), usual)


def without_fence(text: str) -> str:
    """The text without Gemini's code fence."""
    return text.replace("```tool_code\n", "").replace("\n```", "")


def json_calls(text: str, markup: Markup) -> list[tuple[str, dict[str, Any]]]:
    """Each call's name and arguments. There are none if one value is not a call."""
    if len(text) > MAX_CHARACTERS:
        return []
    key = "parameters" if markup == "llama" else "arguments"
    values = [each if isinstance(each, dict) else {} for each in _json_values(text, markup)]
    calls = [(each.get("name"), each.get(key)) for each in values]
    read = [(name, given) for name, given in calls if isinstance(name, str) and isinstance(given, dict)]
    return read if len(read) == len(calls) else []


def _json_values(text: str, markup: Markup) -> list[Any]:
    if markup == "tags":  # a block that is not JSON is skipped, and the others count
        blocks = (each.partition("<tool_call>\n")[2] for each in text.split("\n</tool_call>")[:-1])
        return [value for value in map(_json, blocks) if value is not None]
    if markup == "fenced_json":
        whole = _json(text.replace("```", ""))
        return whole if isinstance(whole, list) else []
    if markup == "llama":
        text = text.replace("<|python_tag|>", "")
        whole = None if ";" in text else _literal(text)
    else:
        whole = _json(text)
    if whole is None and markup != "json":
        return list(map(_json, text.split(";")))
    return list(whole) if isinstance(whole, list | tuple) else [whole]


def _json(text: str) -> Any:
    try:
        return parse_json(text)
    except (ValueError, RecursionError):
        return None


def _literal(text: str) -> Any:
    """Upstream evaluates this text as Python, so `True` is read and `true` is not."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return []


def holds_calls(result: Any) -> bool:
    """Whether a stored reply came through a function-calling interface."""
    return isinstance(result, list) and any(isinstance(each, dict) for each in result)


def step_of(result: Any, markup: Markup | None) -> Step:
    """A stored reply as a step, with names as the model wrote them. `markup` is for calls written as text."""
    if isinstance(result, dict):
        result = [result]
    if isinstance(result, list):
        if not all(isinstance(each, str | dict) for each in result):
            raise InputError(f"result must be text or a list of calls, not {brief(result)}")
        text = "\n\n".join(each for each in result if isinstance(each, str))
        return Step(0, 0, text, [_stored_call(each) for each in result if each and isinstance(each, dict)])
    if not (result is None or isinstance(result, str)):
        raise InputError(f"result must be text or a list of calls, not {brief(result)}")
    text = without_fence(result or "") if markup == "fenced_python" else result or ""
    written: Sequence[tuple[str, dict[str, Any]]] = []
    if markup:
        written = prompted_calls(text) if markup in ("python", "fenced_python") else json_calls(text, markup)
    calls = [Call(_as_json(name), _as_json(arguments)) for name, arguments in written]
    return Step(0, 0, text, calls, wire={WIRE: {"prompted": True}} if calls else None)


def _stored_call(stored: dict[str, Any]) -> Call:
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


def has_flag(step: Step, name: str) -> bool:
    """Whether the step has this flag among its BFCL details."""
    return bool((step.wire or {}).get(WIRE, {}).get(name))


def use_tool_names(step: Step, functions: Sequence[BfclFunction]) -> None:
    """Convert a stored step's function names to tool names. A prompted model saw the dots, and must write them."""
    names = {function.name for function in functions}
    for call in step.calls:
        if call.tool in names:
            call.tool = wire_name(call.tool)
        elif has_flag(step, "prompted"):
            refuse(call, "unknown_tool", f"Tool '{call.tool}' not found.")
    if not step.calls and tries_to_call(step.text, functions):
        step.flags.append("call_in_prose")


def arguments_as_written(step: Step) -> list[dict[str, Any]]:
    """Each call's arguments as Python values. A trace holds JSON, but the checker tells a tuple from a list."""
    written = prompted_calls(step.text) if has_flag(step, "prompted") else []
    if len(written) != len(step.calls):
        return [call.arguments for call in step.calls]
    return [
        each.arguments if repr(_as_json(each.arguments)) == repr(call.arguments) else call.arguments
        for each, call in zip(written, step.calls, strict=True)
    ]


def tries_to_call(text: str, functions: Collection[BfclFunction]) -> bool:
    """Whether text that gave no call was meant as one."""
    names = {name for function in functions for name in (function.name, function.wire_name)}
    if has_call_in_text(text, names):
        return True
    any_name = "|".join(map(re.escape, names)) or "(?!)"
    return bool(re.search(rf"(?:\A[\s`]*(?:python\s+)?|\[\s*)(?:{any_name})\(|\A[\s`]*\[[\w.]+\(\w+\s*=", text))
