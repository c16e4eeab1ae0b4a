"""What a tool's code can do with the state. The answers only save work: in doubt, a tool is taken to do anything."""

import ast
import dis
import functools
import inspect
import logging
import re
import sys
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..errors import InfrastructureError, ToolError, is_user_code
from ..values import TYPED

_REFLECTION = frozenset({"eval", "exec", "globals", "locals", "vars", "sys", "gc", "inspect", "importlib", "builtins"})
_KEEPING = frozenset({"IMPORT_NAME", "STORE_GLOBAL", "STORE_ATTR"})
_METHODS = frozenset({"get", "setdefault", "append", "pop", "keys", "values", "items"})
_CONSTANTS: tuple[type, ...] = (str, int, float, type(None), re.Pattern, logging.Logger, *TYPED)


def is_self_contained(value: Any, seen: set[Any] | None = None) -> bool:
    """Whether a function reaches nothing but its arguments, constants, the standard library and functions like it.

    Such a tool keeps no part of the state between calls, and cannot write to the data that the environment was given.
    """
    if isinstance(value, _CONSTANTS) or value is ToolError or value is InfrastructureError:
        return True
    if isinstance(value, tuple | frozenset):
        return all(is_self_contained(item, seen) for item in value)
    if isinstance(value, ModuleType):
        return _is_standard(value.__name__)
    if inspect.isbuiltin(value):
        return isinstance(value.__self__, ModuleType) and _is_standard(value.__self__.__name__)
    if isinstance(value, type):
        return _is_standard(value.__module__)
    if type(value) is not FunctionType:
        return False
    seen = set() if seen is None else seen
    if value in seen or (not value.__closure__ and _is_standard(value.__globals__.get("__name__", ""))):
        return True
    seen.add(value)
    codes = list(_codes(value.__code__))
    names = {name for code in codes for name in code.co_names}
    if names & _REFLECTION or any(name.startswith("__") for name in names) or value.__dict__:
        return False
    for step in (step for code in codes for step in dis.get_instructions(code)):
        if step.opname in _KEEPING or (step.opname == "STORE_DEREF" and step.argval in value.__code__.co_freevars):
            return False
    try:
        reached = [cell.cell_contents for cell in value.__closure__ or ()]
    except ValueError:
        return False
    reached += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    reached += [value.__globals__[name] for name in names if name in value.__globals__]
    return all(is_self_contained(each, seen) for each in reached)


def _is_standard(module: str) -> bool:
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names and not is_user_code(getattr(sys.modules.get(top), "__file__", None) or "<")


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@functools.lru_cache(maxsize=1024)
def keys_passed_on(function: FunctionType, parameter: str | None = None) -> frozenset[str] | None:
    """The keys at the top of the state whose values a tool may pass on. None if that may be any, or the state itself.

    The other values it only indexes, searches, measures, loops over or calls a method of, so they can be views.
    The state is the first parameter, unless another is named.
    """
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body[0]
    except (OSError, SyntaxError, IndexError):
        return None
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef) or not function.__code__.co_argcount:
        return None
    names = {name for code in _codes(function.__code__) for name in code.co_names}
    if definition.name != function.__code__.co_name or "len" in function.__globals__ or names & _REFLECTION:
        return None
    parents = {inner: outer for outer in ast.walk(definition) for inner in ast.iter_child_nodes(outer)}

    def uses(name: str) -> list[ast.Name]:
        return [node for node in parents if isinstance(node, ast.Name) and node.id == name]

    def stays(node: ast.expr, may_be_named: bool = True) -> bool:
        match parents[node]:
            case _ if not isinstance(getattr(node, "ctx", None), ast.Load):
                return not isinstance(parents[node], ast.AugAssign)
            case ast.Subscript(value=value) | ast.For(iter=value) | ast.comprehension(iter=value):
                return value is node
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[value]):
                return value is node
            case ast.Call(func=ast.Name(id="len")):
                return True
            case ast.Attribute(attr=method) if method in _METHODS:
                return isinstance(call := parents[parents[node]], ast.Call) and call.func is parents[node]
            case ast.Assign(targets=[ast.Name(id=name)]) if may_be_named:
                return all(stays(use, False) for use in uses(name))
        return False

    passed_on = set()
    for use in uses(parameter or function.__code__.co_varnames[0]):
        entry = parents[use]
        if not (isinstance(entry, ast.Subscript) and entry.value is use):
            if not (isinstance(entry, ast.Compare) and stays(use, False)):
                return None
        elif not (isinstance(entry.slice, ast.Constant) and isinstance(entry.slice.value, str)):
            return None
        elif not stays(entry):
            passed_on.add(entry.slice.value)
    return frozenset(passed_on)
