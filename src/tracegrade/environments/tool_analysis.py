"""What a tool's code can do with the state. The answers only save work: in doubt, a tool is taken to do anything."""

import ast
import contextlib
import dis
import functools
import inspect
import itertools
import logging
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .._util.threads import parse_source
from .._util.values import TYPED
from ..errors import InfrastructureError, ToolError, is_user_code

_REFLECTION = frozenset({"eval", "exec", "globals", "locals", "vars", "sys", "gc", "inspect", "importlib", "builtins"})
_KEEPING = frozenset({"IMPORT_NAME", "STORE_GLOBAL", "STORE_ATTR"})
_METHODS = frozenset({"get", "setdefault", "append", "pop", "keys", "values", "items"})
_COMPUTING = frozenset(
    {"bisect", "builtins", "calendar", "collections", "copy", "datetime", "decimal", "difflib", "fractions", "heapq"}
    | {"functools", "hashlib", "itertools", "json", "math", "operator", "re", "statistics", "string", "uuid"}
)
_MOST_HOPS = 4
_MOST_HELPERS = 200
_CONSTANTS: tuple[type, ...] = (str, int, float, type(None), re.Pattern, logging.Logger, *TYPED)


def is_self_contained(value: Any, seen: set[Any] | None = None, *, only_computing: bool = False) -> bool:
    """Whether a function reaches nothing but its arguments, constants, the standard library and functions like it.

    Such a tool keeps no part of the state between calls, and cannot write to the data that the environment was given.
    With `only_computing`, it must use no files, processes, network or shared random source either.
    """
    is_allowed = _is_for_computing if only_computing else _is_standard
    if isinstance(value, _CONSTANTS) or value is ToolError or value is InfrastructureError:
        return True
    if isinstance(value, tuple | frozenset):
        return all(is_self_contained(item, seen, only_computing=only_computing) for item in value)
    if isinstance(value, ModuleType):
        return is_allowed(value.__name__)
    if inspect.isbuiltin(value):
        return isinstance(value.__self__, ModuleType) and is_allowed(value.__self__.__name__)
    if isinstance(value, type):
        return is_allowed(value.__module__)
    if type(value) is not FunctionType:
        return False
    seen = set() if seen is None else seen
    if value in seen or (not value.__closure__ and is_allowed(value.__globals__.get("__name__", ""))):
        return True
    seen.add(value)
    codes = list(_codes(value.__code__))
    names = {name for code in codes for name in code.co_names}
    if names & _REFLECTION or any(name.startswith("__") for name in names) or value.__dict__:
        return False
    if only_computing and names & {"open", "input", "print"}:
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
    return all(is_self_contained(each, seen, only_computing=only_computing) for each in reached)


def _is_for_computing(module: str) -> bool:
    return module.lstrip("_").partition(".")[0] in _COMPUTING and _is_standard(module)


def _is_standard(module: str) -> bool:
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names and not is_user_code(getattr(sys.modules.get(top), "__file__", None) or "<")


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def reached_from(function: Callable[..., Any]) -> Iterator[tuple[CodeType, list[Any]]]:
    """The user's code that a function may run, each part with the outside values that it uses.

    That is its own, its decorators', and that of the functions and methods which those name.
    """
    waiting: list[Any] = [function]
    seen: set[FunctionType] = set()
    objects: dict[int, Any] = {}  # a method may name another one, on `self`
    while waiting and len(seen) < _MOST_HELPERS:
        each = waiting.pop()
        if inspect.ismethod(each):
            objects[id(each.__self__)], each = each.__self__, each.__func__
        if isinstance(each, functools.partial | staticmethod | classmethod):
            waiting.append(each.func if isinstance(each, functools.partial) else each.__func__)
        elif callable(each) and id(each) not in objects and "__wrapped__" in getattr(each, "__dict__", ()):
            objects[id(each)] = each
            waiting.append(each.__wrapped__)
        if not isinstance(each, FunctionType) or each in seen or not is_user_code(each.__code__.co_filename):
            continue
        seen.add(each)
        for code in _codes(each.__code__):
            values = [each.__globals__[name] for name in code.co_names if name in each.__globals__]
            for cell in each.__closure__ or ():
                with contextlib.suppress(ValueError):  # not yet assigned
                    values.append(cell.cell_contents)
            holders = [vars(value) for value in values if isinstance(value, ModuleType)]
            values += [holder[name] for holder in holders for name in code.co_names if name in holder]
            objects |= {id(value): value for value in values if isinstance(value, type) or _is_users(type(value))}
            for value in list(objects.values()):
                members = [inspect.getattr_static(value, name, None) for name in code.co_names]
                objects |= {id(member): member for member in members if _is_users(type(member))}
                values += [member for member in members if member is not None]
            waiting += values
            yield code, values


def _is_users(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in sys.stdlib_module_names and is_user_code(
        getattr(sys.modules.get(kind.__module__), "__file__", None) or "<"
    )


@functools.lru_cache(maxsize=1024)
def texts_if_catching(function: Callable[..., Any]) -> frozenset[str] | None:
    """The texts written in a tool's code, its helpers' included. None if none of that code catches exceptions."""
    reached = list(reached_from(function))
    steps = (itertools.pairwise(dis.get_instructions(code)) for code, _ in reached)
    # `with` and `finally` handle exceptions too, but only to pass them on. A bare `except` drops its exception at once.
    if not any(
        one.opname in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")
        or (one.opname, other.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        for one, other in itertools.chain.from_iterable(steps)
    ):
        return None
    constants = [each for code, values in reached for each in (*code.co_consts, *values)]
    constants += [item for each in constants if type(each) is dict for item in each.values()]
    constants += [item for each in constants if type(each) in (tuple, list) for item in each]
    return frozenset(each for each in constants if isinstance(each, str))


@functools.lru_cache(maxsize=1024)
def keys_passed_on(function: FunctionType, parameter: str | None = None) -> frozenset[str] | None:
    """The keys at the top of the state whose values a tool may pass on. None if that may be any, or the state itself.

    The other values it only indexes, searches, measures, loops over or calls a method of, so they can be views.
    The state is the first parameter, unless another is named.
    """
    code = function.__code__
    if not code.co_argcount or (source := _Source.of(function)) is None:
        return None
    return source.keys_passed_on(parameter or code.co_varnames[0], _MOST_HOPS)


class _Source:
    """A function's syntax tree. `hops` is how many more aliases and helper functions may be followed."""

    def __init__(self, function: FunctionType, definition: ast.AST) -> None:
        self._function = function
        self._parents = {inner: outer for outer in ast.walk(definition) for inner in ast.iter_child_nodes(outer)}

    @classmethod
    def of(cls, function: FunctionType) -> "_Source | None":
        try:
            definition = parse_source(textwrap.dedent(inspect.getsource(function.__code__))).body[0]
        except (OSError, SyntaxError, IndexError):
            return None
        if getattr(definition, "name", None) != function.__code__.co_name or "len" in function.__globals__:
            return None
        is_reflective = any(_REFLECTION.intersection(code.co_names) for code in _codes(function.__code__))
        return None if is_reflective else cls(function, definition)

    def keys_passed_on(self, state: str, hops: int) -> frozenset[str] | None:
        passed_on: set[str] = set()
        for use in self._uses(state):
            match outer := self._parents[use]:
                case ast.Subscript(value=value, slice=ast.Constant(value=str(key))) if value is use:
                    if not self._stays(outer, hops):
                        passed_on.add(key)
                case ast.Compare() if self._stays(use, hops):
                    pass
                case _:
                    helper = self._helper(use) if hops else None
                    if helper is None or (keys := helper[0].keys_passed_on(helper[1], hops - 1)) is None:
                        return None
                    passed_on |= keys
        return frozenset(passed_on)

    def _uses(self, name: str) -> list[ast.Name]:
        return [node for node in self._parents if isinstance(node, ast.Name) and node.id == name]

    def _stays(self, node: ast.expr, hops: int) -> bool:
        """Whether this expression's value is only used in ways that a view can serve."""
        match outer := self._parents[node]:
            case _ if not isinstance(getattr(node, "ctx", None), ast.Load):
                return not isinstance(outer, ast.AugAssign)
            case ast.Subscript(value=value) | ast.For(iter=value) | ast.comprehension(iter=value):
                return value is node
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[value]):
                return value is node
            case ast.Call(func=ast.Name(id="len")):
                return True
            case ast.Attribute(attr=method) if method in _METHODS:
                return isinstance(call := self._parents[outer], ast.Call) and call.func is outer
            case ast.Assign(targets=[ast.Name(id=name)]):
                source = self
            case _:
                if (helper := self._helper(node)) is None:
                    return False
                source, name = helper
        return hops > 0 and all(source._stays(use, hops - 1) for use in source._uses(name))

    def _helper(self, argument: ast.expr) -> "tuple[_Source, str] | None":
        """The module's own function to which this argument is passed, and the parameter that receives it."""
        call = self._parents[argument]
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and argument in call.args):
            return None
        name, at = call.func.id, call.args.index(argument)
        helper = self._function.__globals__.get(name)
        if type(helper) is not FunctionType or at >= helper.__code__.co_argcount:
            return None
        codes = _codes(self._function.__code__)
        is_shadowed = any(name in code.co_varnames + code.co_cellvars + code.co_freevars for code in codes)
        if is_shadowed or any(isinstance(each, ast.Starred) for each in call.args):
            return None
        source = _Source.of(helper)
        return None if source is None else (source, helper.__code__.co_varnames[at])
