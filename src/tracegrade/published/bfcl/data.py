"""Finds and reads BFCL's data files, and converts its function descriptions to tools."""

import importlib.util
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import Struct, field

from ..._util.documents import shaped, within
from ..._util.values import digest
from ...environments.tools import Tool
from ...errors import InputError
from ...suite.task import Task
from ...trace import ToolInfo, ToolKind
from ..bridge import Bridge
from ..collector import TaskCollector, field_of, json_lines
from .cards import INSTALL

T = TypeVar("T")

SINGLE_TURN_CATEGORIES = (
    *("simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance"),
    *("live_simple", "live_multiple", "live_parallel", "live_parallel_multiple", "live_irrelevance", "live_relevance"),
)
MULTI_TURN_CATEGORIES = ("multi_turn_base", "multi_turn_miss_func", "multi_turn_miss_param", "multi_turn_long_context")
PYTHON_VARIABLE = "TRACEGRADE_BFCL_PYTHON"

_EARLIER_NAMES = {
    "simple": "simple_python",
    "multiple_function": "multiple",
    "parallel_function": "parallel",
    "parallel_multiple_function": "parallel_multiple",
    "relevance": "irrelevance",
}
_BELOW = ("", "data", "bfcl_eval/data", "berkeley-function-call-leaderboard/bfcl_eval/data")
_FILE = re.compile(r"BFCL_v(\d+)_(\w+)\.json(\.(gz|xz|bz2|zst))?")
_ID = re.compile(r"([a-z_]+)_(\d[\d-]*)")

_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "list": "array", "bool": "boolean"}
_JSON_TYPES |= {name: name for name in ("object", "array", "number", "integer", "boolean")}


class QuestionMessage(Struct):
    """One message of a question."""

    role: Literal["system", "user", "assistant"]
    content: str


def split_id(id: str) -> tuple[str, str]:
    """The category, and the id as v4 spells it."""
    if not (found := _ID.fullmatch(id)):
        return "", id
    category = _EARLIER_NAMES.get(found[1], found[1])
    return category, f"{category}_{found[2]}"


def new_bridge() -> Bridge:
    """A bridge to the installed bfcl-eval package."""
    script = Path(__file__).with_name("services_child.py")
    # The trading service writes times in the local zone.
    return Bridge(script, variable=PYTHON_VARIABLE, install=INSTALL, variables={"TZ": "UTC"})


def data_folder(given: Path | None) -> Path:
    """The folder of data files, at or below `given`, or else in the installed package."""
    root = given or _installed_package()
    for folder in (root / below for below in _BELOW):
        if folder.is_dir() and category_files(folder):
            return folder
    raise InputError(f"{root} holds no BFCL data: expected files such as bfcl_eval/data/BFCL_v4_simple_python.json")


def _installed_package() -> Path:
    if os.environ.get(PYTHON_VARIABLE):
        bridge = new_bridge()
        try:
            return Path(bridge.call("package_folder"))
        finally:
            bridge.close()
    spec = importlib.util.find_spec("bfcl_eval")
    if spec is None or not spec.submodule_search_locations:
        raise InputError(f"BFCL's data comes from --data DIR (bfcl_eval/data) or from the package bfcl-eval. {INSTALL}")
    return Path(next(iter(spec.submodule_search_locations)))


def category_files(folder: Path) -> dict[str, Path]:
    """Each category's file in the folder, of the newest version that is there."""
    try:
        names = [found for path in folder.iterdir() if (found := _FILE.fullmatch(path.name))]
    except OSError as error:
        raise InputError(f"{folder}: cannot be read: {error.strerror}") from None
    names.sort(key=lambda found: (int(found[1]), not found[3]))
    return {_EARLIER_NAMES.get(found[2], found[2]): folder / found[0] for found in names}


def files_of(folder: Path, categories: tuple[str, ...]) -> dict[str, Path]:
    """The files of these categories. Raises InputError if there is none."""
    files = category_files(folder)
    if not (found := {category: files[category] for category in categories if category in files}):
        raise InputError(f"{folder} holds none of this suite's categories: {', '.join(categories)}")
    return found


def rows(path: Path, shape: type[T]) -> Iterator[T]:
    """Each row of a JSON Lines file."""
    for place, read in json_lines(path):
        document = read()
        with within(place):
            row = shaped(document, shape)
        yield row


class AnswerFile:
    """The file under possible_answer/ that goes with a file of questions. It is read on first use."""

    def __init__(self, questions: Path, category: str) -> None:
        folder = questions.parent / "possible_answer"
        self._path = (category_files(folder) if folder.is_dir() else {}).get(category, folder / questions.name)
        self._unreadable = ""

    @cached_property
    def _by_id(self) -> dict[str, tuple[str, Any]]:
        answers = {}
        for place, read in json_lines(self._path):
            try:
                row = read()
            except InputError as error:
                self._unreadable = f" ({error})"
            else:
                answers[str(field_of(row, "id"))] = place, field_of(row, "ground_truth")
        return answers

    def to(self, id: str, shape: type[T]) -> T:
        """The ground truth for one question."""
        if id not in self._by_id:
            raise InputError(f"{self._path} has no answer to {id}{self._unreadable}")
        place, answer = self._by_id[id]
        with within(f"{place}: ground_truth"):
            return shaped(answer, shape)


def read_tasks(
    files: Mapping[str, Path], shape: type[T], collector: TaskCollector, build: Callable[[T, str, AnswerFile], Task]
) -> list[Task]:
    """The selected tasks of each category's file. `build` gets a row, its category and its answers."""
    tasks = []
    for category, path in files.items():
        answers, is_empty = AnswerFile(path, category), True
        for place, read in json_lines(path):
            is_empty = False
            with collector.entry(place) as entry:
                entry.tags = [category]
                id = field_of(document := read(), "id")
                if entry.is_selected(split_id(id)[1] if isinstance(id, str) else None):
                    with within(place):
                        tasks.append(build(shaped(document, shape), category, answers))
        if is_empty:
            raise InputError(f"{path}: the file is empty")
    return tasks


class Parameters(Struct):
    """A function's parameters, in BFCL's dialect of JSON Schema."""

    properties: dict[str, dict[str, Any]] = {}
    required: list[str] = []


class BfclFunction(Struct):
    """A function as BFCL describes it."""

    name: str
    description: str = ""
    parameters: Parameters = field(default_factory=Parameters)

    @property
    def wire_name(self) -> str:
        """Its name as a tool."""
        return wire_name(self.name)

    def as_tool(self, kind: ToolKind | None, run: Callable[..., Any]) -> Tool:
        """The function as a tool that takes any arguments, since upstream checks none against the schema."""
        description = f"{self.description} Its values follow Python 3.".lstrip()  # upstream names the language too
        properties = {name: _json_schema(each) for name, each in self.parameters.properties.items()}
        schema = {"type": "object", "properties": properties, "required": self.parameters.required}
        return _DescribedTool(self.wire_name, description, schema, ToolInfo(kind), dict, run)


class _DescribedTool(Tool):
    @property
    def digest(self) -> str:
        """The schema's digest alone: thousands of these tools share their code, which is slow to hash."""
        return digest(self.schema)


def wire_name(name: str) -> str:
    """A function's name as a tool's name, in which providers allow no dot."""
    return name.replace(".", "_")


def _json_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    declared = str(schema.get("type"))
    converted = {**schema, "type": _JSON_TYPES.get(declared, "string")}
    if declared == "float":  # the checker wants 1.0 in a list of floats, and "number" alone does not say so
        converted["format"] = "float"
        converted["description"] = f"{schema.get('description', '')} Give a float.".lstrip()
    if isinstance(schema.get("properties"), dict):
        converted["properties"] = {name: _json_schema(each) for name, each in schema["properties"].items()}
    if "items" in schema:
        converted["items"] = _json_schema(schema["items"])
    return converted
