"""Finding a suite from its name or file, and again from a run."""

import os
from pathlib import Path

from ..errors import InputError
from ..published.catalog import PUBLISHED, SUITES, load_published
from ..store.ownership import Ownership
from ..store.run import Run, read_info
from ..suite.loading import ENVIRONMENTS, load_suite_file
from ..suite.python_files import split_name
from ..suite.suite import Selection, Suite, validate

StrPath = str | os.PathLike[str]

DEMO = "demo"


def load_suite(suite: Suite | StrPath, data: StrPath | None = None) -> Suite:
    """A suite from `file.py`, `file.py:name`, a task file, "demo", or a published suite's name with its `data`."""
    return load_selected(suite, data, Selection())


def load_selected(suite: Suite | StrPath, data: StrPath | None, selection: Selection) -> Suite:
    """As `load_suite`, but a published suite may lack the tasks that are not selected."""
    if isinstance(suite, Suite):
        if suite.source.get("name") not in PUBLISHED:  # those are sound, and some build a task's tools only on use
            validate(suite)
        return suite
    spec = os.fspath(suite)
    path, name = split_name(spec)
    if spec != DEMO and not path.suffix and spec in SUITES:
        loaded = load_published(spec, None if data is None else Path(data), selection)
        loaded.source = {"name": spec} | ({} if data is None else {"path": str(Path(data).resolve())})
    elif spec == DEMO:
        from ..demo.tasks import support_desk

        loaded = support_desk()
        loaded.source = {"name": spec}
    elif not path.suffix and not path.exists():
        names = ", ".join([DEMO, *SUITES.names()])
        raise InputError(f"{spec} is neither a file nor the name of a suite; the names are {names}")
    else:
        loaded = load_suite_file(spec, named_suite, None if data is None else Path(data))
        loaded.source = {"path": str(path.resolve())} | ({"object": name} if name else {})
    return loaded


def named_suite(name: str, data: StrPath | None) -> Suite | None:
    """The suite that a task file names as its environment. None if that is the name of a plug-in's environment."""
    if name not in (DEMO, *PUBLISHED) and name in ENVIRONMENTS:
        return None
    if name != DEMO and name not in SUITES:
        names = ", ".join([DEMO, *SUITES.names(), *ENVIRONMENTS.names()])
        raise InputError(f"{name} is neither a Python file, as in env.py or env.py:name, nor one of {names}")
    return load_suite(name, data)


def source_from(suite: Suite, run: Path) -> dict[str, str]:
    """With the path from the run file too, for when both have moved together, as in another checkout."""
    source = dict(suite.source)
    if "path" in source and Path(source["path"]).anchor == run.resolve().anchor:
        source["relative"] = os.path.relpath(source["path"], run.resolve().parent)
    return source


def suite_of(run: Run, suite: Suite | StrPath | None, data: StrPath | None) -> Suite:
    """The given suite, or else the one that the run was made with, if it is the user's own run."""
    info = read_info(run)
    selection = Selection(run.task_ids, is_exact=True) if info.filtered and not info.imported else Selection()
    if suite is not None:
        return load_selected(suite, data, selection)
    if info.source == {"name": DEMO}:  # our own code, which touches nothing but its state in memory
        return load_suite(DEMO)
    owner = Ownership(run)
    source = owner.info.source
    if not source:
        raise InputError(f"{run.path} does not name a suite that can be loaded: give --suite, or suite= in Python")
    if "name" in source:
        advice = "give --suite and --data" if "path" in source else "give --suite"
        owner.require(f"the suite that it names ({source['name']}) is not loaded", advice)
        if data is None and "path" in source:
            data = owner.find(source, "suite", "--data")
        return load_selected(source["name"], data, selection)
    path = owner.find(source, "suite", "--suite")
    return load_suite(f"{path}:{source['object']}" if "object" in source else path, data)
