"""The suites `tau2-telecom` and `tau2-telecom-full`."""

from pathlib import Path

from ..._util.documents import within
from ...suite.suite import Suite
from .bridged import bridged_tasks, open_package
from .domain import suite_of
from .folders import required, text_of
from .records import read_splits, read_tasks
from .upstream import UpstreamEnvironment

_FOR_THE_PACKAGE = ("db.toml", "user_db.toml", "main_policy.md", "tech_support_manual.md")


def load(data: Path | None) -> Suite:
    """The split that upstream runs and reports by default."""
    return _load("tau2-telecom", data, "base")


def load_full(data: Path | None) -> Suite:
    return _load("tau2-telecom-full", data, None)


def _load(name: str, data: Path | None, split: str | None) -> Suite:
    package, folder = open_package("telecom", data, ("tasks.json", *_FOR_THE_PACKAGE), _stage)
    environment = UpstreamEnvironment(package, {})
    records = read_tasks(path := required(folder, "tasks.json"))
    # Before there were splits, tasks.json held just the base tasks.
    if split and (ids := read_splits(folder).get(split)) is not None:
        records = [(place, record) for place, record in records if str(record.id) in ids]
    tasks = bridged_tasks(records, folder, environment)
    with within(path):
        return suite_of(name, environment, tasks, environment.policy)


def _stage(folder: Path, staged: Path) -> None:
    for name in _FOR_THE_PACKAGE:
        (staged / name).write_text(text_of(folder / name), encoding="utf-8")
