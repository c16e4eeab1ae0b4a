"""Finds a domain's files below whichever folder the user named, and reads its tasks."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from ..._util.documents import read_json, shaped, within
from ..._util.files import read_text
from ...errors import InputError
from ...suite.task import Task
from ..collector import Row, TaskCollector, as_row, field_of
from .rules import Criteria

_LEVELS = ("domains", "tau2", "tau2/domains", "data/tau2/domains", "")
_PACKED = ("", ".xz", ".gz")


def present(folder: Path, name: str) -> Path | None:
    """The path of a file or folder by upstream's name, or None. Data files may be compressed."""
    endings = ("",) if name.endswith(".md") else _PACKED
    return next((path for ending in endings if (path := folder / f"{name}{ending}").exists()), None)


def required(folder: Path, name: str) -> Path:
    """As `present`, but a missing file still gets a path, so that its reader reports it."""
    return present(folder, name) or folder / name  # whose reader then says that it is missing


def domain_folder(data: Path, domain: str, *needs: str) -> Path:
    """Find a domain's folder at or below `data`. Each need is a file's name, or several joined by "or"."""
    folder = next((each for level in _LEVELS if (each := data / level / domain).is_dir()), data)
    if missing := [need for need in needs if not any(present(folder, name) for name in need.split(" or "))]:
        raise InputError(f"{folder} does not hold tau2-bench's {domain} domain: it has no {', '.join(missing)}")
    return folder


def user_guidelines(folder: Path, *, with_tools: bool) -> str | None:
    """The simulated user's guidelines, which upstream keeps beside `domains/`, if the data has them."""
    name = "simulation_guidelines_tools.md" if with_tools else "simulation_guidelines.md"
    paths = [parent / "user_simulator" / name for parent in folder.resolve().parents[:2]]
    return next((text_of(path) for path in paths if path.is_file()), None)


def text_of(path: Path) -> str:
    """Read a text file that must not be empty."""
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    return text


class Instructions(Struct):
    """The parts of a customer's instructions."""

    reason_for_call: str
    domain: str | None = None
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str | None = None


class UserScenario(Struct):
    """What the simulated customer is told."""

    instructions: str | Instructions
    persona: str | None = None


class Assertion(Struct):
    """A predicate of the upstream environment that must hold at the end."""

    env_type: Literal["assistant", "user"]
    func_name: str
    arguments: dict[str, Any] = {}
    assert_value: bool = True


class TaskCriteria(Criteria):
    """A task's criteria, with its assertions on the final state."""

    env_assertions: list[Assertion] | None = None

    @property
    def compares_databases(self) -> bool:
        """Upstream grants the point where a task has neither actions nor assertions, as opposed to empty lists."""
        return "DB" in self.basis and not (self.actions is None and self.env_assertions is None)


class Tau2Task(Struct):
    """A tau2 task, as far as it is read."""

    id: str | int
    user_scenario: UserScenario
    evaluation_criteria: TaskCriteria
    initial_state: dict[str, Any] | None = None
    user_tools: list[str] | None = None  # None is all of the domain's


def task_rows(path: Path) -> list[Row]:
    """The records of tasks.json."""
    document = read_json(path)
    with within(path):
        records = shaped(document, list[Any])
    if not records:
        raise InputError(f"{path}: it has no tasks")
    return [as_row(f"{path}: record {number}", record) for number, record in enumerate(records, 1)]


def read_tasks(
    rows: Iterable[Row], splits: Mapping[str, set[str]], collector: TaskCollector, build: Callable[[Tau2Task], Task]
) -> list[Task]:
    """Build the selected tasks."""
    tasks = []
    for place, read in rows:
        with collector.entry(place) as entry:
            id = field_of(record := read(), "id")
            if entry.is_selected(id, None if id is None else splits_of(str(id), splits)):
                with within(place):
                    tasks.append(build(shaped(record, Tau2Task)))
    return tasks


def splits_of(id: str, splits: Mapping[str, set[str]]) -> list[str]:
    """The splits that hold a task, which are its tags."""
    return [split for split, ids in splits.items() if id in ids]


def read_splits(folder: Path) -> dict[str, set[str]]:
    """The task ids of each split. Early revisions have none."""
    if (path := present(folder, "split_tasks.json")) is None:
        return {}
    document = read_json(path)
    with within(path):
        return {split: set(map(str, ids)) for split, ids in shaped(document, dict[str, list[str | int]]).items()}
