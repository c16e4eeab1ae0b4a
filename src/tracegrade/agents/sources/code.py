"""Finds the user's Python code that a name depends on. It reads source, and imports nothing."""

import ast
import functools
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from pathlib import Path

from ..._util.secrets import is_secret_name
from ..._util.threads import parse_source
from ...errors import is_user_code

EVERYTHING = "*"
_CACHED_FILES = 128

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Import = tuple[str, int, str | None]  # a module, its leading dots, and the name taken from it
_MUTATORS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popleft", "remove", "update"}
    | {"setdefault"}
)


class Module:
    """A file's top-level statements, by the names that they define or alter."""

    def __init__(self, file: Path, source: bytes | str) -> None:
        self.file, self.tree = file, _parsed(source)
        self.used: set[ast.AST] = set()
        self.wanted: set[str] = set()
        self.imports: dict[str, list[_Import]] = defaultdict(list)
        self.statements: dict[str, list[ast.stmt]] = defaultdict(list)
        body = self.tree.body[ast.get_docstring(self.tree) is not None :]
        for statement in body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                for name, imported in _imports(statement):
                    self.imports[name].append(imported)
        functions = {each.name: each for each in body if isinstance(each, Definition)}
        for statement in body:
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                self.statements[EVERYTHING].append(statement)
                is_script = isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)
                for name in () if is_script else set(self._affected(statement, functions)):
                    self.statements[name].append(statement)

    @property
    def mutated(self) -> set[str]:
        """The names whose values any code in the file changes in place, or declares global."""
        return _mutated(self.tree)

    def _affected(self, node: ast.AST, functions: dict[str, Definition]) -> Iterator[str]:
        acting: list[ast.expr] = []  # as in `graph.add_node(...)`, `@agent.tool` and `configure(...)`
        if isinstance(node, Definition):
            yield node.name
            acting = node.decorator_list
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from (name for name, _ in _imports(node))
        elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield _root(node)
        elif isinstance(node, ast.Expr):
            acting = [node.value]
        elif not isinstance(node, ast.Lambda | ast.comprehension):
            for child in ast.iter_child_nodes(node):
                yield from self._affected(child, functions)
        for each in acting:
            if (name := _root(each)) in functions:
                yield from altered_names(functions[name])
            elif name not in self.imports or not _is_library(self.imports[name][0]):
                yield name


class Code:
    """The statements that the wanted names depend on, across the user's modules, lazy imports included."""

    def __init__(self, folder: Path) -> None:
        self.modules: dict[Path, Module] = {}
        places = [folder, *folder.parents[:2], Path.cwd(), *(Path(each).resolve() for each in sys.path)]
        self._places = [place for place in dict.fromkeys(places) if is_user_code(str(place))]
        self._pending: list[tuple[Module, str]] = []

    def module(self, file: Path, source: str | None = None) -> Module | None:
        if file not in self.modules:
            try:
                self.modules[file] = Module(file, source or file.read_bytes())
            except (OSError, SyntaxError, ValueError, RecursionError):
                return None
        return self.modules[file]

    def want(self, module: Module, what: str | ast.AST) -> None:
        if isinstance(what, str):
            self._pending.append((module, what))
        else:
            self._use(module, what)
        while self._pending:
            module, name = self._pending.pop()
            if name not in module.wanted:
                self._look_up(module, name)

    def find(self, dotted: str, near: Path, dots: int = 0) -> Path | None:
        parts = dotted.split(".") if dotted else []
        places = list(near.parents[dots - 1 : dots]) if dots else [near.parent, *self._places, *_installed(parts[0])]
        for place in places:
            target = place.joinpath(*parts)
            for file in (target / "__init__.py", target.parent / f"{target.name}.py"):
                if file.is_file() and (dots or file != near):
                    return file if is_user_code(str(file)) else None
        return None

    def _look_up(self, module: Module, name: str) -> None:
        if not module.wanted:  # a module that is imported and never named is there for its effects
            named = _named(module.tree)
            for each in module.imports.keys() - {*named, EVERYTHING} if module.file.stem != "__init__" else ():
                self._follow(module, module.imports[each], only_modules=True)
        module.wanted.add(name)
        for statement in module.statements.get(name, ()):
            self._use(module, statement)
        if name == EVERYTHING:
            self._pending += [(module, each) for each in module.imports]
        self._follow(module, module.imports.get(name, ()))
        self._follow(module, [(source, dots, name) for source, dots, _ in module.imports.get(EVERYTHING, ())])

    def _use(self, module: Module, statement: ast.AST) -> None:
        if statement in module.used:
            return
        module.used.add(statement)
        for node in ast.walk(statement):
            match node:
                case ast.Name(id=name):
                    self._pending.append((module, name))
                case ast.Import() | ast.ImportFrom():
                    self._follow(module, [imported for _, imported in _imports(node)])
                case ast.Call(args=[ast.Constant(str(name)), *_]) if last_name(node.func) == "import_module":
                    self._follow(module, [(name.lstrip("."), len(name) - len(name.lstrip(".")), None)] * bool(name))

    def _follow(self, module: Module, imports: Iterable[_Import], *, only_modules: bool = False) -> None:
        for source, dots, name in imports:
            whole = self.find(".".join(filter(None, [source, name])), module.file, dots)
            file = whole or (None if only_modules else self.find(source, module.file, dots))
            if file and (found := self.module(file)):
                self._pending.append((found, EVERYTHING if whole or not name else name))


def text_of(module: Module) -> list[str]:
    """The used part of a module, without comments or layout."""
    imports = [f"{name} {module.imports[name]}" for name in module.wanted & module.imports.keys()]
    return sorted(imports) + [ast.unparse(each) for each in sorted(module.used, key=attrgetter("lineno", "col_offset"))]


def altered_names(tree: ast.AST, *, by_assignment: bool = True) -> set[str]:
    """The variables and attributes that this code changes after they are made."""
    names: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Attribute(value=holder, attr=method)) if method in _MUTATORS:
                names.add(last_name(holder))
            case ast.AugAssign(target=target):
                names.add(last_name(target))
            case ast.Global() | ast.Nonlocal():
                names.update(node.names)
            case ast.Subscript(ctx=ast.Store() | ast.Del()) if by_assignment:
                names.add(last_name(node))
            case ast.FunctionDef() | ast.AsyncFunctionDef() if by_assignment and "init__" not in node.name:
                attributes = (each for each in ast.walk(node) if isinstance(each, ast.Attribute))
                names.update(each.attr for each in attributes if isinstance(each.ctx, ast.Store))
    return names


def assignments(tree: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                yield from zip(map(last_name, targets), values, strict=False)
            case ast.Assign():
                yield from ((last_name(target), node.value) for target in node.targets)
            case ast.AnnAssign(value=ast.expr() as value):
                yield last_name(node.target), value


def last_name(node: ast.AST) -> str:
    """`b` for `b`, `a.b` and `a.b[c]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, _Import]]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            yield alias.asname or alias.name.partition(".")[0], (alias.name, 0, None)
        else:
            yield alias.asname or alias.name, (node.module or "", node.level, alias.name)


def _origin(package: str) -> str | None:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    return spec.origin if spec else None


def _installed(package: str) -> list[Path]:
    """The folder that holds a package of the user's which is installed as editable."""
    origin = Path(_origin(package) or "")
    return [origin.parents[1]] if origin.name == "__init__.py" and is_user_code(str(origin)) else []


def _is_library(imported: _Import) -> bool:
    package = imported[0].partition(".")[0]
    return not imported[1] and (package in sys.stdlib_module_names or not is_user_code(_origin(package) or ""))


# A run reads each file for its agent and again for its suite, and `improve` makes many runs in one process.
@functools.lru_cache(_CACHED_FILES)
def _parsed(source: bytes | str) -> ast.Module:
    return _without_secrets(parse_source(source))


@functools.lru_cache(_CACHED_FILES)
def _mutated(tree: ast.Module) -> set[str]:
    return altered_names(tree, by_assignment=False)


@functools.lru_cache(_CACHED_FILES)
def _named(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _without_secrets(tree: ast.Module) -> ast.Module:
    """Blank the secrets in the code, so that a new key does not change the digest."""
    keywords = ((node.arg or "", node.value) for node in ast.walk(tree) if isinstance(node, ast.keyword))
    for name, value in (*assignments(tree), *keywords):
        is_word = isinstance(value, ast.Constant) and isinstance(value.value, str) and " " not in value.value
        if is_word and is_secret_name(name):
            vars(value)["value"] = ""
    return tree
