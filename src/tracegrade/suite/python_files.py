"""Loading suites, environments and agents from users' Python files."""

import contextlib
import functools
import importlib.util
import os
import sys
import traceback
from contextvars import ContextVar
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from .._util.files import is_file, stamp
from .._util.values import digest
from ..errors import InputError, is_user_code
from .suite import suggestion

_imported: dict[Path, tuple[ModuleType, bytes | None]] = {}  # the user's modules, with their source at the time
_data_files: dict[Path, str] = {}  # what they read while they were imported, with its stamp at the time
_opened: ContextVar[list[str] | None] = ContextVar("opened", default=None)


def split_name(spec: str) -> tuple[Path, str | None]:
    """`file.py:name` as its two parts. The name is optional."""
    path, colon, name = spec.rpartition(":")
    if colon and path.endswith(".py"):
        return Path(path), name
    return Path(spec), None


def load_module(path: Path) -> ModuleType:
    """Import a file once, as `import` would. Any failure is one line, with file and line.

    Its folder, the root of its package and the working directory become importable. After an edit to it, or to a
    module that it imported, it is imported afresh.
    """
    if not is_file(path):
        raise InputError(f"{path}: no such file")
    file = path.resolve()
    root = next(folder for folder in file.parents if not (folder / "__init__.py").is_file() or not folder.name)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    for folder in dict.fromkeys([root, file.parent]):
        with contextlib.suppress(ValueError):
            sys.path.remove(str(folder))
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    _forget_if_edited()
    _free_module_names([file.parent, root])
    known = set(sys.modules)
    opened: list[str] = []
    token = _opened.set(opened)
    try:
        return _import(file, _names_of(file, root))
    except SyntaxError as error:
        raise InputError(f"{error.filename or path}:{error.lineno or 1}: {type(error).__name__}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        raise _with_line(error, str(file)) from None
    finally:
        _opened.reset(token)
        for each in {Path(name).absolute() for name in opened if not name.endswith((".py", ".pyc"))}:
            if is_file(each) and is_user_code(str(each)) and each.parts[1] not in ("proc", "sys"):
                _data_files.setdefault(each, stamp(each))
        for name in sys.modules.keys() - known:
            if (source := _file_of(sys.modules[name])) and is_user_code(str(source)):
                _imported.setdefault(source, (sys.modules[name], _contents(source)))


def imported_files() -> list[Path]:
    """The user's Python files that `load_module` has imported, directly or not, and their data files, if noted."""
    return [*_imported, *_data_files]


@functools.cache
def note_data_files() -> None:
    """From now on, an edit to a file that a module read while it was imported counts as an edit to the module.

    An audit hook slows the whole process a little and cannot be removed, so only a server asks for this.
    """

    def note(event: str, given: tuple[Any, ...]) -> None:
        if event not in ("open", "sqlite3.connect") or (opened := _opened.get()) is None:
            return
        if isinstance(given[0], str | bytes | os.PathLike):
            name = os.fsdecode(given[0])
            if event == "sqlite3.connect":
                opened.append(name.removeprefix("file:").partition("?")[0])
            elif not given[2] & (os.O_WRONLY | os.O_RDWR):
                opened.append(name)

    sys.addaudithook(note)


def _names_of(file: Path, root: Path) -> list[str]:
    """Each name by which an `import` could reach the file, its own first."""
    target = file.parent if file.name == "__init__.py" else file.with_suffix("")
    bases = [base for base in (root, target.parent, Path.cwd()) if base in target.parents]
    paths = dict.fromkeys(target.relative_to(base).parts for base in bases)
    names = [
        ".".join(parts) for parts in paths if parts[0] not in sys.stdlib_module_names and "." not in "".join(parts)
    ]
    return [name for name in names if _leads_to(name.partition(".")[0], file)]


def _leads_to(name: str, file: Path) -> bool:
    """Whether a top-level name is that of the file or of a folder above it, and not that of another module."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # a script, which has no spec
        return False
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    return any(Path(place).resolve() in (file, *file.parents) for place in places)


def _import(file: Path, names: list[str]) -> ModuleType:
    for name in names:
        if package := name.rpartition(".")[0]:
            importlib.import_module(package)  # which may import the file
    module = _imported[file][0] if file in _imported else _found(file)
    is_new = module is None
    if module is None:
        name = names[0] if names else f"_tracegrade_{digest(str(file))}"
        spec = importlib.util.spec_from_file_location(name, file, loader=SourceFileLoader(name, str(file)))
        assert spec is not None
        module = importlib.util.module_from_spec(spec)
    names = [name for name in dict.fromkeys([module.__name__, *names]) if name not in sys.modules]
    sys.modules.update(dict.fromkeys(names, module))
    source = file.read_bytes()
    try:
        if is_new:  # Compiled afresh: cached bytecode misses an edit made within the second that kept the file's size.
            exec(compile(source, str(file), "exec", dont_inherit=True), module.__dict__)
    except BaseException:
        for name in names:
            sys.modules.pop(name, None)
        raise
    for package, _, name in (name.rpartition(".") for name in names if "." in name):
        vars(sys.modules[package]).setdefault(name, module)
    _imported.setdefault(file, (module, source))
    return module


def _found(file: Path) -> ModuleType | None:
    return next((each for each in list(sys.modules.values()) if _file_of(each, file.name) == file), None)


def _file_of(module: object, ending: str = ".py") -> Path | None:
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return Path(file).resolve() if isinstance(file, str) and file.endswith(ending) else None


def _contents(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None


def _forget_if_edited() -> None:
    """All are forgotten together, since any of them may hold objects of the edited one."""
    edited = [file for file, (_, source) in _imported.items() if _contents(file) not in (source, None)]
    for file in edited:
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(str(file))).unlink()
    if edited or any(stamp(file) != then for file, then in _data_files.items()):
        ours = {id(module) for module, _ in _imported.values()}
        for name in [name for name, module in sys.modules.items() if id(module) in ours and name != "__main__"]:
            package, _, attribute = name.rpartition(".")
            module, holder = sys.modules.pop(name), getattr(sys.modules.get(package), "__dict__", {})
            if holder.get(attribute) is module:
                del holder[attribute]
        _imported.clear()
        _data_files.clear()


def _free_module_names(folders: list[Path]) -> None:
    """Two suites may each have a `helpers.py`: the one from another folder gives up the name."""
    ours = {id(module): file for file, (module, _) in _imported.items()}
    for name, module in list(sys.modules.items()):
        if (file := ours.get(id(module))) and name != "__main__":
            top = name.partition(".")[0]
            places = (place for folder in folders for place in (folder / f"{top}.py", folder / top / "__init__.py"))
            rival = next(filter(Path.is_file, places), None)
            if rival and rival.resolve() != file and not (rival.stem == "__init__" and rival.parent in file.parents):
                del sys.modules[name]
    for file, (module, _) in _imported.items():
        if file.parent in folders and module.__name__ == file.stem:
            sys.modules.setdefault(file.stem, module)


def _with_line(error: BaseException, filename: str) -> InputError:
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    text = " ".join(text.splitlines())
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == filename or is_user_code(frame.filename)
    ]
    if any(text.startswith(f"{frame.filename}:") for frame in frames):
        return InputError(text)
    return InputError(f"{frames[-1].filename}:{frames[-1].lineno}: {text}" if frames else f"{filename}: {text}")


def find_named(module: ModuleType, name: str) -> Any:
    if not hasattr(module, name):
        public = [each for each in vars(module) if not each.startswith("_")]
        raise InputError(f"{module.__file__} defines no {name!r}{suggestion(name, public)}")
    return getattr(module, name)


def find_instance(module: ModuleType, name: str | None, kind: type, label: str) -> Any:
    """The named object, or else the module's only one of a kind. None if it has none."""
    if name is not None:
        found = find_named(module, name)
        if not isinstance(found, kind):
            raise InputError(f"{module.__file__}: {name} is of type {type(found).__name__}, not {label}")
        return found
    candidates = {id(value): key for key, value in vars(module).items() if isinstance(value, kind)}
    if len(candidates) > 1:
        names = list(candidates.values())
        example = f"{Path(module.__file__ or '').name}:{names[0]}"
        raise InputError(f"{module.__file__} defines more than one {label} ({', '.join(names)}); name one: {example}")
    return next((getattr(module, key) for key in candidates.values()), None)
