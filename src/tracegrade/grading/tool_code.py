"""Reads a tool's code for what a few runs cannot show: whether it may write or use random values, and its errors."""

import ast
import contextlib
import dis
import inspect
import random
import re
import textwrap
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

from .._util.threads import parse_source
from ..environments.tool_analysis import reached_from
from ..environments.tools import Tool
from ..errors import is_user_code

_STORES = frozenset({"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE", "STORE_ATTR"})
_MUTATORS = frozenset(
    {"append", "extend", "insert", "add", "update", "setdefault", "remove", "discard", "pop", "clear", "sort"}
    | {"execute", "executemany", "write", "write_text", "write_bytes"}
)
_RANDOM_SOURCES = frozenset({"random", "secrets", "urandom"})
_BASE64 = frozenset({"b64encode", "standard_b64encode", "encodebytes", "b2a_base64"})
_CLOCKS = frozenset({"utcnow", "today", "time", "time_ns", "localtime", "gmtime"})
_SQL_CLOCK = re.compile(r"'now'|\bnow\(\)|\bcurrent_(date|timestamp)\b", re.IGNORECASE)


def may_be_random(tool: Tool) -> bool:
    """Whether it may take random values. Two runs can agree on one with few outcomes."""
    function = getattr(tool.function, "__func__", tool.function)
    return isinstance(function, FunctionType) and _may_be_random(function)


def may_read_clock(tool: Tool) -> bool:
    """Whether it may read the real clock. A ToolContext's `now` is the same every day."""
    names = _CLOCKS if tool.context else _CLOCKS | {"now"}
    return any(
        names.intersection(code.co_names)
        or any(isinstance(each, str) and _SQL_CLOCK.search(each) for each in code.co_consts)
        for code, _ in reached_from(inspect.unwrap(tool.function))
    )


def may_write(tool: Tool) -> bool:
    """False for a stub: it never uses the state, or stores nothing anywhere."""
    function = inspect.unwrap(tool.function)
    if not isinstance(function, FunctionType) or not is_user_code(function.__code__.co_filename):
        return True
    own = function.__code__
    uses_state = not own.co_argcount or any(
        own.co_varnames[0] in (each.argval if isinstance(each.argval, tuple) else (each.argval,))
        for each in dis.get_instructions(own)
        if each.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "MAKE_CELL", "STORE_FAST_LOAD"))
    )
    return uses_state and any(
        _MUTATORS.intersection(code.co_names) or any(each.opname in _STORES for each in dis.get_instructions(code))
        for code, _ in reached_from(function)
    )


def error_messages(tool: Tool, gap: str) -> list[str]:
    """The texts that its code raises as `ToolError` or returns as "Error: ...", with `gap` for what is filled in."""
    found: dict[str, None] = {}
    for code, _ in reached_from(inspect.unwrap(tool.function)):
        with contextlib.suppress(OSError, SyntaxError):  # no source, or a lambda in the middle of a statement
            for node in ast.walk(parse_source(textwrap.dedent(inspect.getsource(code)))):
                match node:
                    case ast.Raise(exc=ast.Call(func=kind, args=[first])) if ast.unparse(kind).endswith("ToolError"):
                        found[_template(first, gap)] = None
                    case ast.Return(value=ast.expr() as value) if _template(value, gap).lower().startswith("error:"):
                        found[_template(value, gap)] = None
    return [" ".join(each.split()) for each in found if each.strip(f"{gap} ")]


def _template(node: ast.expr, gap: str) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(_template(part, gap) for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else gap


@lru_cache(maxsize=1024)
def _may_be_random(function: Callable[..., Any]) -> bool:
    for code, values in reached_from(inspect.unwrap(function)):
        # A ToolContext's `random` is seeded, and so the same in every run.
        imported = {each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME"}
        # Two ids in Base64 can agree in where they have signs, which a third has elsewhere.
        is_base64 = not _BASE64.isdisjoint(code.co_names)
        if is_base64 or _RANDOM_SOURCES & imported or any(map(_is_random_source, values)):
            return True
    return False


def _is_random_source(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__.rpartition(".")[2] in _RANDOM_SOURCES
    owner = value.__self__ if inspect.ismethod(value) or inspect.isbuiltin(value) else value
    return isinstance(owner, random.Random) or (isinstance(value, FunctionType) and value.__module__ == "secrets")
