"""The shape of a tau2 task, as far as it is read."""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from ..._util.documents import read_json, shaped, within
from ...errors import InputError
from .folders import present
from .rules import Criteria


class Instructions(Struct):
    reason_for_call: str
    domain: str | None = None
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str | None = None


class Scenario(Struct):
    instructions: str | Instructions
    persona: str | None = None


class Assertion(Struct):
    env_type: Literal["assistant", "user"]
    func_name: str
    arguments: dict[str, Any] = {}
    assert_value: bool = True


class TaskCriteria(Criteria):
    env_assertions: list[Assertion] | None = None

    @property
    def compares_databases(self) -> bool:
        """Upstream grants the point where a task has neither actions nor assertions, as opposed to empty lists."""
        return "DB" in self.basis and not (self.actions is None and self.env_assertions is None)


class TaskRecord(Struct):
    id: str | int
    user_scenario: Scenario
    evaluation_criteria: TaskCriteria
    initial_state: dict[str, Any] | None = None
    user_tools: list[str] | None = None  # None is all of the domain's


Placed = tuple[str, TaskRecord]  # with where it was read, for messages


def read_tasks(path: Path) -> list[Placed]:
    document = read_json(path)
    with within(path):
        records = shaped(document, list[Any])
    if not records:
        raise InputError(f"{path}: it has no tasks")
    return [placed(f"{path}: record {number}", record) for number, record in enumerate(records, 1)]


def placed(place: str, record: Any) -> Placed:
    with within(place):
        return place, shaped(record, TaskRecord)


def read_splits(folder: Path) -> dict[str, set[str]]:
    """Early revisions have no splits."""
    if (path := present(folder, "split_tasks.json")) is None:
        return {}
    document = read_json(path)
    with within(path):
        return {split: set(map(str, ids)) for split, ids in shaped(document, dict[str, list[str | int]]).items()}
