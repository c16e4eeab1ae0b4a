"""Reads an app's source, without running it, for its environment variables, its entry point and its database."""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .._util.files import is_sqlite, read_text
from .._util.threads import parse_source
from ..errors import InputError

MAX_FILES = 20_000
_MAX_BYTES = 2**20  # a larger source file is generated, and is passed over
_SKIPPED = {"node_modules", "__pycache__", "site-packages", "tests", "test", "dist", "build", "migrations", "runs"}
_ENV_EXAMPLE = re.compile(r"\.?env[.-](example|sample|template|dist)|(example|sample)\.env")
_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts")
_JS_VARIABLE = re.compile(
    r"""process\.env(?:\.(\w+)|\[["'](\w+)["']\])(?P<optional>\s*(?:\|\||\?\?|[=!]==?|&&)\s*(?:["'`](?P<default>[^"'`]*))?)?"""
)
_JS_FUNCTION = re.compile(
    r"export\s+(?:(?:async\s+)?function\s+(\w+)\s*|const\s+(\w+)\s*=\s*(?:async\s*)?)\(([^(){}]*)\)"
)
_ENTRY_NAME = re.compile(r"handle|chat|reply|respond|answer|ask|run|turn|process|converse|invoke|send")
_USES_MODEL = re.compile(r"openai|anthropic|langgraph|langchain|pydantic_ai|litellm|from agents|completions", re.I)
HISTORY = re.compile(r"(chat_?|message_?)?history|messages|msgs|conversation|transcript", re.I)
TEXT = re.compile(r"(user_?|customer_?)?(message|msg|text|question|prompt|query|input|utterance)(_?text)?", re.I)


@dataclass
class Variable:
    """An environment variable that the app reads."""

    name: str
    place: str  # file:line
    is_required: bool = False
    default: str = ""  # in the code
    example: str = ""  # in a file such as .env.example


@dataclass
class EntryPoint:
    """Something that looks as if it takes a user's message to the app's agent."""

    file: Path
    name: str
    kind: str  # function, javascript, or an agent object's framework: langgraph, agents or pydantic_ai
    score: float
    parameters: list[str] = field(default_factory=list)  # those that it needs, and those for the messages
    is_async: bool = False
    result: str = "{}"  # how to get the reply from what it returns
    owner: tuple[str, list[str]] | None = None  # for a method: its class, and what the constructor needs
    calls: set[str] = field(default_factory=set)


@dataclass
class Findings:
    variables: dict[str, Variable] = field(default_factory=dict)
    entry_points: list[EntryPoint] = field(default_factory=list)  # the likeliest first
    databases: list[Path] = field(default_factory=list)  # SQLite files and scripts, the likeliest first
    python: Path | None = None  # a virtual environment


def scan(root: Path) -> Findings:
    """It never opens .env, which holds real credentials."""
    found = Findings()
    for path in _files(root, found):
        with contextlib.suppress(
            OSError, InputError, SyntaxError, ValueError, RecursionError
        ):  # what cannot be read tells nothing
            _read(path, path.relative_to(root), found)
    for entry in found.entry_points:  # an inner function is called by the outer one
        entry.score -= 3 * any(entry.name in other.calls for other in found.entry_points if other is not entry)
    found.entry_points.sort(key=lambda entry: -entry.score)
    found.databases.sort(key=lambda path: (not re.search("stag|test|dev", path.name), path.suffix == ".sql"))
    return found


def _files(root: Path, found: Findings) -> list[Path]:
    files: list[Path] = []
    for folder, folders, names in os.walk(root):
        if "pyvenv.cfg" in names:
            found.python, folders[:] = found.python or Path(folder), []
            continue
        folders[:] = sorted(
            name for name in folders if name == ".venv" or not (name.startswith(".") or name in _SKIPPED)
        )
        files += (Path(folder, name) for name in sorted(names) if not re.match(r"test_|(evals|entry)\.(py|mjs)$", name))
        if len(files) > MAX_FILES:
            raise InputError(f"{root} holds more than {MAX_FILES:,} files: give the folder of the app alone")
    return [path for path in files if path.is_file()]


def _read(path: Path, relative: Path, found: Findings) -> None:
    if path.suffix in (".db", ".sqlite", ".sqlite3"):
        found.databases += [path] * is_sqlite(path)
        return
    is_example = _ENV_EXAMPLE.fullmatch(path.name)
    if not (is_example or path.suffix in (".py", ".sql", *_SCRIPTS)) or path.stat().st_size > _MAX_BYTES:
        return
    text = read_text(path)

    def note(name: str, line: int, is_required: bool = False, default: object = None) -> Variable:
        variable = found.variables.setdefault(name, Variable(name, f"{relative}:{line}"))
        variable.is_required |= is_required
        variable.default = variable.default or (default if isinstance(default, str) else "")
        return variable

    if is_example:
        for number, line in enumerate(text.splitlines(), 1):
            if given := re.match(r"\s*(?:export\s+)?(\w+)\s*=\s*[\"']?([^\s\"'#]*)", line):
                note(given[1], number).example = given[2]
    elif path.suffix == ".sql":
        found.databases += [path] * bool(re.search(r"create\s+table", text, re.IGNORECASE))
    elif path.suffix == ".py":
        with warnings.catch_warnings(action="ignore"):
            tree = parse_source(text)
        for read in (*_environ_reads(tree), *_settings_fields(tree)):
            note(*read)
        found.entry_points += _python_entry_points(path, tree, text)
    else:
        for used in _JS_VARIABLE.finditer(text):
            note(used[1] or used[2], text.count("\n", 0, used.start()) + 1, not used["optional"], used["default"])
        for taken in re.finditer(r"\{([^{}]*)\}\s*=\s*process\.env\b", text):
            for name, default in re.findall(r"(?:^|,)\s*(\w+)([^,]*)", taken[1]):
                note(name, text.count("\n", 0, taken.start()) + 1, "=" not in default)
        for function in _JS_FUNCTION.finditer(text):
            name, parameters = function[1] or function[2], re.findall(r"(?:^|,)\s*(\w+)", function[3])
            if score := _score(name, parameters, text):
                found.entry_points.append(EntryPoint(path, name, "javascript", score, parameters))


_Read = tuple[str, int, bool, object]  # a variable's name, its line, whether it is required, and its default


def _constant(node: ast.AST | None) -> object:
    return node.value if isinstance(node, ast.Constant) else None


def _last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _environ_reads(tree: ast.AST) -> Iterator[_Read]:
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(value=value, slice=ast.Constant(value=str(name)), ctx=ast.Load()):
                if _last_name(value) == "environ":
                    yield name, node.lineno, True, None
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *rest]):
                owner = _last_name(function.value) if isinstance(function, ast.Attribute) else ""
                if _last_name(function) == "getenv" or owner == "environ":
                    default = next(iter([*rest, *(each.value for each in node.keywords)]), None)
                    yield name, node.lineno, False, _constant(default)


def _settings_fields(tree: ast.AST) -> Iterator[_Read]:
    """Of pydantic-settings classes."""
    bases = {"BaseSettings"}
    for node in ast.walk(tree):
        if not (isinstance(node, ast.ClassDef) and bases & set(map(_last_name, node.bases))):
            continue
        bases.add(node.name)
        prefix = re.search(r"""env_prefix['"]?\s*[=:]\s*['"](\w*)""", ast.unparse(node))
        for item in node.body:
            if not isinstance(item, ast.AnnAssign) or re.match("_|model_config$", name := _last_name(item.target)):
                continue
            name, default = (prefix[1] if prefix else "") + name, item.value
            if isinstance(default, ast.Call) and _last_name(default.func) == "Field":
                options = {each.arg: each.value for each in default.keywords}
                name = str(_constant(options.get("validation_alias") or options.get("alias")) or name)
                default = next(iter(default.args), options.get("default") or options.get("default_factory"))
            yield name.upper(), item.lineno, default is None or _constant(default) is ..., _constant(default)


def _score(name: str, parameters: list[str], source: str) -> float:
    """Zero unless it takes the user's words."""
    if name.startswith("_") or not any(HISTORY.fullmatch(each) or TEXT.fullmatch(each) for each in parameters):
        return 0
    takes_history = any(map(HISTORY.fullmatch, parameters))
    return 2 + 2 * bool(_ENTRY_NAME.search(name.lower())) + 2 * bool(_USES_MODEL.search(source)) + takes_history


def _python_entry_points(path: Path, tree: ast.Module, source: str) -> Iterator[EntryPoint]:
    for position, node in enumerate(tree.body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _function(path, node, source, None)
        elif isinstance(node, ast.ClassDef):
            methods = [each for each in node.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)]
            needed = next((_needed(each.args)[1:] for each in methods if each.name == "__init__"), [])
            for method in methods:
                yield from _function(path, method, source, (node.name, needed))
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) and _last_name(node.targets[0]):
            maker = node.value.func
            made_by, kind = _last_name(maker.value if isinstance(maker, ast.Subscript) else maker), ""
            if made_by in ("create_agent", "create_react_agent") or (made_by == "compile" and not node.value.args):
                kind = "langgraph"
            elif made_by == "Agent":
                kind = "pydantic_ai" if "pydantic_ai" in source else "agents" if "from agents" in source else ""
            if kind:  # below a function that wraps it; of several, the last is built from the others
                yield EntryPoint(path, _last_name(node.targets[0]), kind, 4 + position / (len(tree.body) + 1))


def _needed(arguments: ast.arguments) -> list[str]:
    named = [*arguments.posonlyargs, *arguments.args]
    optional = {each.arg for each in named[len(named) - len(arguments.defaults) :]}
    optional |= {each.arg for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if default}
    names = [each.arg for each in (*named, *arguments.kwonlyargs)]
    return [name for name in names if name not in optional or HISTORY.fullmatch(name)]


def _function(
    path: Path, node: ast.FunctionDef | ast.AsyncFunctionDef, source: str, owner: tuple[str, list[str]] | None
) -> Iterator[EntryPoint]:
    parameters = _needed(node.args)[bool(owner) :]
    if not (score := _score(node.name, parameters, source)) or "tool" in " ".join(
        map(ast.unparse, node.decorator_list)
    ):
        return
    inside, is_async = list(ast.walk(node)), isinstance(node, ast.AsyncFunctionDef)
    calls = {_last_name(each.func) for each in inside if isinstance(each, ast.Call)}
    returns = [each for each in inside if isinstance(each, ast.Return) and each.value]
    returned = max(returns, key=lambda each: each.lineno).value if returns else None
    returned = returned.value if isinstance(returned, ast.Await) else returned
    called = ast.unparse(returned.func) if isinstance(returned, ast.Call) else ""
    result = "(await {})" if is_async else "{}"
    if any(isinstance(each, ast.Yield) for each in inside):
        result = '"".join([part async for part in {}])' if is_async else '"".join({})'
    elif called.startswith("Runner."):
        result += ".final_output"
    elif called.endswith((".invoke", ".ainvoke")):
        result += '["messages"][-1].content'
    elif called.endswith((".run", ".run_sync")) and "pydantic_ai" in source:
        result += ".output"
    elif isinstance(returned, ast.Dict):
        keys = [str(key) for key in map(_constant, returned.keys) if re.search("reply|answer|resp|text|mess", str(key))]
        result += "".join(f"[{key!r}]" for key in keys[:1])
    elif is_async:
        result = "await {}"
    yield EntryPoint(path, node.name, "function", score, parameters, is_async, result, owner, calls)
