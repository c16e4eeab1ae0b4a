"""An agent's sources: pairs of a name and a digest, for each file that it depends on and for its settings."""

import ast
import contextlib
import enum
import functools
import hashlib
import inspect
import linecache
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from types import FunctionType, MethodType
from typing import Any

from ..._util.secrets import is_secret_name
from ..._util.values import digest
from ...errors import is_user_code
from .code import EVERYTHING, Code, Definition, Module, altered_names, assignments, last_name, text_of
from .data_files import MAY_NAME_FILES, files_named, is_project_folder, names_in_code, names_in_text

Sources = list[list[str]]

SETTINGS = "settings"  # the values that an agent object holds

_MAX_BYTES = 4 * 2**20  # read of each file
_DEPTH = 12
_SETTING_VARIABLE = re.compile(r"\w*(MODEL|PROMPT|INSTRUCTION|TEMPERATURE|EFFORT)\w*(?<!URL)(?<!HOST)(?<!PORT)")
_SETTING = re.compile(r"_?(model(_name)?|(system_)?prompts?|instructions|template|temperature)")
_VARYING = re.compile(
    r"time(_ns)?|now|utcnow|today|monotonic|perf_counter|uuid\d|getpid|gethostname|mk[ds]temp|\w*Temporary\w+|"
    r"u?random|rand(int|range)|token_(hex|urlsafe|bytes)"
)


def sources_of_file(file: Path, name: str = EVERYTHING) -> Sources:
    """Of a name in a Python file, or of the whole file."""
    reader = _Reader(file.resolve().parent)
    reader.read(file.resolve(), name)
    return reader.sources()


def sources_of_object(agent: object, functions: Iterable[object] = ()) -> Sources:
    """Of a function, a partial or an instance, with the values that it holds; of `functions`, only the code."""
    reader = _Reader(Path.cwd())
    settings = reader.read_value(agent, _DEPTH)
    for function in functions:
        reader.read_value(function, _DEPTH)
    return [*reader.sources(), [SETTINGS, digest(settings)]]


def sources_of_command(words: Sequence[str]) -> Sources:
    """Of the scripts and prompts that a command names, and of what those import or name."""
    reader = _Reader(Path.cwd())
    for before, word in zip(["", *words], words, strict=False):
        reader.names |= {word.rpartition("=")[2], *(names_in_text(word) if before == "-c" else ())}
        if before == "-m" and re.fullmatch(r"\w+(\.\w+)*", word):
            near = Path.cwd() / "_"
            if file := reader.code.find(f"{word}.__main__", near) or reader.code.find(word, near):
                reader.read(file)
    # Not the interpreter, whose updates make no new agent.
    if os.sep in words[0] and (program := shutil.which(words[0])) and not re.match(r"python|node", Path(program).name):
        reader.read(Path(program).resolve())
    return reader.sources()


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.code = Code(folder)
        self.names: set[str] = set()  # texts that may be paths
        self._folder: Path | None = None  # of the first file
        self._files: dict[Path, str] = {}
        self._seen: dict[int, object] = {}

    def read(self, file: Path, name: str = EVERYTHING) -> None:
        self._folder = self._folder or file.parent
        if file in self._files:
            return
        with contextlib.suppress(OSError), file.open("rb") as opened:
            content = opened.read(_MAX_BYTES).replace(b"\r\n", b"\n")
            is_python = file.suffix == ".py" or re.match(rb"#!.*python", content)
            if is_python and (module := self.code.module(file)):
                self.code.want(module, name)
                return
            size = file.stat().st_size if opened.read(1) else 0
            self._files[file] = digest([hashlib.sha256(content).hexdigest(), size])
            if file.suffix in MAY_NAME_FILES or content.startswith(b"#!"):
                for other in sorted(files_named(names_in_text(content.decode("latin-1")), [file.parent, Path.cwd()])):
                    self.read(other)

    def sources(self) -> Sources:
        for file in sorted(files_named(self.names, [Path.cwd()])):
            self.read(file)
        modules = [module for module in self.code.modules.values() if module.wanted or module.used]
        names = self.names | names_in_code(statement for module in modules for statement in module.used)
        variables = {name: os.environ.get(name, "") for name in names if name.isupper() and _is_setting(name)}
        above = (folder for module in modules for folder in module.file.parents[1:3] if is_project_folder(folder))
        folders = {Path.cwd(), *(module.file.parent for module in modules), *above}
        for file in sorted(files_named({*names, *variables.values()}, folders)):
            if file not in self.code.modules:
                self.read(file)
        digests = {file: digest(text) for file, module in self.code.modules.items() if (text := text_of(module))}
        found = {self._name(file): value for file, value in (self._files | digests).items()}
        found |= {f"${name}": digest(value) for name, value in variables.items() if not os.path.isfile(value)}  # noqa: PTH113
        return sorted(map(list, found.items()))

    def _name(self, file: Path) -> str:
        """The same in another checkout."""
        if not file.is_file():
            return "code"  # a notebook's cell
        folder = self._folder or Path.cwd()
        return Path(os.path.relpath(file, folder)).as_posix() if file.anchor == folder.anchor else file.name

    def read_value(self, value: Any, depth: int) -> Any:
        """The plain values in an object, without those that change as it runs or differ in each process."""
        if isinstance(value, str | PurePath):
            self.names.add(text := str(value))
            return (
                None if text.startswith((os.sep, "http://127.0.0.1", "http://localhost")) and " " not in text else text
            )
        if value is None or isinstance(value, int | float | enum.Enum):
            return repr(value)
        if depth == 0 or id(value) in self._seen:
            return None
        self._seen[id(value)] = value
        if isinstance(value, list | tuple):
            return [self.read_value(each, depth - 1) for each in value]
        if isinstance(value, dict):
            names = sorted(name for name in value if isinstance(name, str) and not is_secret_name(name))
            return {name: self.read_value(value[name], depth - 1) for name in names}
        return self.read_value(self._parts(value), depth - 1)

    def _parts(self, value: Any) -> Any:
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        held = getattr(value, "__dict__", {})
        if isinstance(value, type):
            methods = [each for kind in value.__mro__ for each in vars(kind).values() if inspect.isfunction(each)]
            return [each for each in methods if is_user_code(each.__code__.co_filename) or _is_cell(each)]
        classes = [found for kind in type(value).__mro__ if (found := self._class(kind))]
        if not (classes or type(value).__module__ == "__main__" or type(value).__name__.endswith("Namespace")):
            # Most of a library's object is connections and caches.
            return {name: each for name, each in held.items() if name == "__wrapped__" or _SETTING.fullmatch(name)}
        state = {name for each in classes for name in altered_names(each) | _varying(each)}
        slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
        return [type(value), {name: each for name, each in {**held, **slots}.items() if name not in state}]

    def _class(self, kind: type) -> ast.AST | None:
        with contextlib.suppress(TypeError, OSError):
            if is_user_code(file := inspect.getfile(kind)) and (module := self._module(file)):
                for node in ast.walk(module.tree):
                    if isinstance(node, ast.ClassDef) and node.name == kind.__name__:
                        self.code.want(module, node)
                        return node
        return None

    def _function_parts(self, function: FunctionType) -> Any:
        code, values = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                values[name] = cell.cell_contents
        module = self._module(code.co_filename) if is_user_code(code.co_filename) or _is_cell(function) else None
        found = module and _definition(module, code.co_firstlineno)
        if not (module and found):  # a library's decorator
            return [each for each in values.values() if isinstance(each, FunctionType)]
        node, outer = found
        for each in (node, *(value for name, value in assignments(outer) if name in values)):
            self.code.want(module, each)
        named = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} & function.__globals__.keys()
        # In a file, the source of a global container stands for it. Tools and hooks may fill it as they run.
        kinds = object if _is_cell(function) or function.__module__ == "__main__" else str | int | float | FunctionType
        shared = {name: function.__globals__[name] for name in named - module.mutated}
        values = {name: each for name, each in shared.items() if isinstance(each, kinds)} | values
        constants = [each for each in module.tree.body if not isinstance(each, Definition)]
        state = altered_names(node) | altered_names(outer, by_assignment=False) | _varying(*constants, outer)
        values = {name: each for name, each in values.items() if name not in state}
        return [values, function.__defaults__, function.__kwdefaults__]

    def _module(self, filename: str) -> Module | None:
        file = Path(filename).resolve()
        self._folder = self._folder or file.parent
        return self.code.module(file, None if file.is_file() else "".join(linecache.getlines(filename)))


def _is_setting(variable: str) -> bool:
    return _SETTING_VARIABLE.fullmatch(variable) is not None and not is_secret_name(variable)


def _is_cell(function: FunctionType) -> bool:
    return function.__module__ == "__main__" and not Path(function.__code__.co_filename).is_file()


def _definition(module: Module, line: int) -> tuple[ast.AST, ast.AST] | None:
    """The function that starts at a line, and the top-level statement around it."""
    for outer in module.tree.body:
        for node in ast.walk(outer) if line <= (outer.end_lineno or line) else ():
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                first = getattr(node, "decorator_list", None) or [node]
                if first[0].lineno == line:
                    return node, outer
    return None


def _varying(*trees: ast.AST) -> set[str]:
    """The names whose values come from the clock, from chance or from the process."""
    names: set[str] = set()
    for name, value in (pair for tree in trees for pair in assignments(tree)):
        for node in ast.walk(value):
            is_source = isinstance(node, ast.Attribute | ast.Name) and _VARYING.fullmatch(last_name(node))
            if is_source or (last_name(node) or None) in names:
                names.add(name)
    return names
