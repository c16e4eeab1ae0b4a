"""Loading a suite from a Python file, or from a task file beside one."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from .._util import plugins
from .._util.files import is_file, read_text
from .._util.values import brief
from ..environments.base import BaseEnvironment
from ..errors import InputError
from .csv_files import parse_table
from .json_files import parse_json, parse_json_lines
from .located import LineError, LocatedDict, as_text, at_line, plain
from .python_files import find_instance, find_named, load_module, split_name
from .schema import FORMAT_VERSION, SUITE_SETTINGS, check_against_schema
from .specs import settings_from, task_from
from .suite import Suite, validate
from .task import Task


def _parse_yaml(text: str) -> Any:
    from .yaml_files import parse_yaml  # its parser is slow to import

    return parse_yaml(text)


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".json": parse_json,
    ".jsonl": parse_json_lines,
    ".csv": parse_table,
    ".tsv": parse_table,
}
ByName = Callable[[str, Path | None], Suite | None]  # a named suite, or None for one of ENVIRONMENTS

ENVIRONMENTS = plugins.Registry("environment", {}, plugins.function)


class LoadedEnvironment(NamedTuple):
    """An environment, with the default settings and the checks that come with it."""

    environment: BaseEnvironment
    settings: dict[str, Any]
    namespace: Mapping[str, Any]  # where checks are looked up


def load_suite_file(spec: str, by_name: ByName | None = None, data: Path | None = None) -> Suite:
    """The suite in `file.py`, `file.py:name` or a task file, checked against its tools."""
    path, name = split_name(spec)
    return _python_suite(path, name) if path.suffix == ".py" else _task_file_suite(path, by_name, data)


def load_environment(spec: str, data: Path | None, by_name: ByName | None) -> LoadedEnvironment:
    """The environment in `file.py`, `file.py:name` or a named suite or plug-in."""
    path, name = split_name(spec)
    if by_name and not path.suffix:
        suite = by_name(spec, data)
        return (
            LoadedEnvironment(suite.environment, _settings_of(suite), {})
            if suite
            else _installed_environment(spec, data)
        )
    module = load_module(path)
    return LoadedEnvironment(*_environment_in(module, name), vars(module))


def _installed_environment(name: str, data: Path | None) -> LoadedEnvironment:
    make = ENVIRONMENTS.load(name)
    with ENVIRONMENTS.blamed(name):
        if not isinstance(environment := make(data), BaseEnvironment):
            raise TypeError(f"it returned a {type(environment).__name__}, not an environment")
    return LoadedEnvironment(environment, {}, vars(sys.modules[make.__module__]))


def read_settings(path: Path) -> tuple[str, Path | None, dict[str, Any], dict[str, Any]]:
    """A task file's arguments for `load_environment`, and its suite settings, both as written and as read."""
    with _in_file(path):
        record, contents = _read(path)
        written = {key: plain(record[key]) for key in SUITE_SETTINGS if key in contents}
        return *_environment_of(path, record, contents), written, {key: contents[key] for key in written}


def read_records(path: Path) -> list[LocatedDict]:
    """A task file's tasks as they are written, checked only against the schema."""
    with _in_file(path):
        return list(_read(path)[1]["tasks"])


def load_tasks(path: str | os.PathLike[str]) -> list[Task]:
    """The tasks of a YAML, JSON, JSON Lines or CSV file, for `Suite(name, environment, tasks=load_tasks(...))`.

    A relative path is looked for beside the calling file, then in the working directory. The names under `checks`
    are looked up in the calling file.
    """
    namespace = sys._getframe(1).f_globals
    beside = Path(namespace.get("__file__") or "").parent / path
    file = beside if beside.exists() else Path(path)
    with _in_file(file):
        record, contents = _read(file)
        for key in SUITE_SETTINGS:
            if key in contents:
                raise LineError(record.line_of(key), f"load_tasks() reads only tasks; pass {key} to Suite(...) instead")
        return _tasks(file, contents["tasks"], namespace)


def _python_suite(path: Path, name: str | None) -> Suite:
    suite: Suite | None = find_instance(load_module(path), name, Suite, "Suite")
    if suite is None:
        raise InputError(f"{path} defines no Suite; add suite = Suite(name, environment, tasks=[...])")
    return _validated(suite, str(path))


def _task_file_suite(path: Path, by_name: ByName | None, data: Path | None) -> Suite:
    with _in_file(path):
        record, contents = _read(path)
        spec, own_data = _environment_of(path, record, contents)
        file = split_name(spec)[0]
        with nullcontext() if file.suffix else at_line(record.line_of("environment"), "environment: "):
            environment, settings, namespace = load_environment(spec, data or own_data, by_name)
        tasks = _tasks(path, contents["tasks"], namespace)
    settings |= {key: contents[key] for key in SUITE_SETTINGS if key in contents}
    suite = Suite(contents.get("name", path.stem), environment, tasks, **settings)
    return _validated(suite, f"{path}:{record.line_of('rules')}" if "rules" in contents else str(file))


def _validated(suite: Suite, rules_at: str) -> Suite:
    try:
        validate(suite)
    except InputError as error:
        if str(error).startswith(("suite ", "task ")):  # it names no file yet
            raise InputError(f"{rules_at}: {error}") from None
        raise
    return suite


@contextmanager
def _in_file(path: Path) -> Iterator[None]:
    try:
        yield
    except LineError as error:
        raise InputError(f"{path}:{error.line}: {error}") from None


def _read(path: Path) -> tuple[LocatedDict, dict[str, Any]]:
    """The file's top-level mapping, for its lines, and what its keys hold."""
    if path.suffix.lower() not in _PARSERS:
        if not path.exists():
            raise InputError(f"{path}: no such file")
        kinds = ", ".join(_PARSERS)
        raise InputError(f"{path}: a suite is a .py file or a task file ({kinds}); save a spreadsheet as .csv")
    record = _PARSERS[path.suffix.lower()](read_text(path))
    if not isinstance(record, LocatedDict):
        tasks, record = record, LocatedDict(1)
        record.add("tasks", tasks, 1)
    # First, since a newer file is likely to have keys that are unknown here.
    _check_version(record)
    if "id" in record and "tasks" not in record:
        raise LineError(record.line, "this is a task on its own; put it in a list, or name a JSON Lines file .jsonl")
    check_against_schema(record)
    if not record.get("tasks"):
        raise LineError(record.line_of("tasks"), "the file has no tasks")
    with at_line(record.line):
        names = {key: as_text(record[key]) for key in ("name", "environment", "data") if record.get(key) is not None}
    return record, names | settings_from(record) | {"tasks": record["tasks"]}


def _check_version(record: LocatedDict) -> None:
    version = record.get("version")
    if version is None or str(version) in (f"{FORMAT_VERSION}", f"{FORMAT_VERSION}.0"):
        return
    if str(version).replace(".", "", 1).isdecimal() and float(str(version)) > FORMAT_VERSION:
        problem = f"the file is in format version {version}, and this tracegrade reads {FORMAT_VERSION}; upgrade it"
    else:
        problem = f"version is that of the file format, {FORMAT_VERSION}, not {brief(version)}"
    raise LineError(record.line_of("version"), problem)


def _tasks(path: Path, records: list[LocatedDict], namespace: Mapping[str, Any]) -> list[Task]:
    tasks = [task_from(record, namespace) for record in records]
    for task, record in zip(tasks, records, strict=True):
        task.defined_at = f"{path}:{record.line}"
    return tasks


def _environment_of(path: Path, record: LocatedDict, contents: Mapping[str, Any]) -> tuple[str, Path | None]:
    named, data = contents.get("environment"), contents.get("data")
    if named and not split_name(named)[0].suffix:
        return named, None if data is None else path.parent / data
    if data is not None:
        raise LineError(record.line_of("data"), "data is the folder of a published suite: name that under environment")
    with at_line(record.line_of("environment")):
        file, name = _environment_file(path, named)
    return f"{file}:{name}" if name else str(file), None


def _settings_of(suite: Suite) -> dict[str, Any]:
    return {key: getattr(suite, key) for key in (*SUITE_SETTINGS, "exact_numbers")}


def _environment_file(path: Path, named: str | None) -> tuple[Path, str | None]:
    if named is not None:
        file, name = split_name(named)
        if file.suffix != ".py":
            raise InputError(f"environment must name a Python file, as in env.py or env.py:name, not {named!r}")
        if not is_file(path.parent / file):
            raise InputError(f"environment: there is no file {path.parent / file}")
        return path.parent / file, name
    names = dict.fromkeys([f"{path.stem}.py", "environment.py", "env.py", "suite.py"])
    for each in names:
        if is_file(path.with_name(each)):
            return path.with_name(each), None
    raise InputError(f"the tasks need an environment, and none of these files is beside them: {', '.join(names)}")


def _environment_in(module: ModuleType, name: str | None) -> tuple[BaseEnvironment, dict[str, Any]]:
    """The environment, and the settings of the suite that it was found in, if any."""
    found = find_instance(module, None, Suite, "Suite") if name is None else find_named(module, name)
    if isinstance(found, Suite):
        return found.environment, _settings_of(found)
    environment = find_instance(module, name, BaseEnvironment, "Environment")
    if environment is None:
        raise InputError(f"{module.__file__} defines no Environment for the tasks to run in")
    return environment, {}
