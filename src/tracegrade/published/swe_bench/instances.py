"""Reads the instances of any of the three variants, and the settings of their repositories."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from itertools import chain, starmap
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ..._util.documents import file_chunks, parquet_rows, shaped, within
from ..._util.files import read_text
from ..._util.json_text import parse_json
from ...errors import InputError
from ...suite.located import LineError
from ...suite.yaml_files import parse_yaml
from ..collector import Row, TaskCollector, as_row, field_of, json_lines

Variant = Literal["verified", "pro", "live"]

_ROW_FILE = re.compile(r"(?!\.).*\.(jsonl(\.(gz|xz|bz2|zst))?|parquet)", re.IGNORECASE)
_OTHER_NAMES = {
    "FAIL_TO_PASS": "fail_to_pass",
    "PASS_TO_PASS": "pass_to_pass",
    "docker_image": "image",
    "parser": "log_parser",
}
_NAME_LISTS = ("fail_to_pass", "pass_to_pass", "selected_test_files_to_run")
_COMMAND_LISTS = ("rebuild_cmds", "test_cmds", "print_cmds")
_SHAPES = {
    "instance_id": (r"\w[\w.+-]*", "letters, digits and . _ + -"),
    "repo": (r"\w[\w.-]*/[.-]*\w[\w.-]*", "owner/name"),
    "base_commit": (r"[0-9a-fA-F]{7,40}", "a commit's hash"),
}
_NEEDED: dict[Variant, tuple[str, ...]] = {
    "verified": ("test_patch",),
    "pro": ("selected_test_files_to_run",),
    "live": ("test_cmds", "log_parser"),
}

REPOSITORIES_FILE = "repositories.yaml"
UPSTREAM = "upstream"

Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]+\Z")]
Name = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]


class InstanceRow(msgspec.Struct, frozen=True, omit_defaults=True):
    """One instance, with the columns of all three variants."""

    instance_id: str
    repo: str
    base_commit: str
    problem_statement: str
    patch: str
    fail_to_pass: list[str]
    pass_to_pass: list[str]
    test_patch: str = ""
    version: str = ""
    difficulty: str = ""
    image: str = ""
    log_parser: str = ""
    # Pro
    requirements: str = ""
    interface: str = ""
    before_repo_set_cmd: str = ""
    selected_test_files_to_run: list[str] = []
    dockerhub_tag: str = ""
    # Live
    rebuild_cmds: list[str] = []
    test_cmds: list[str] = []
    print_cmds: list[str] = []


_COLUMNS = (*InstanceRow.__struct_fields__, *_OTHER_NAMES)


def row_files(data: Path) -> list[Path]:
    """The file itself, or the one in a folder or in its `data` folder. The shards of one split count as one."""
    if not data.is_dir():
        return [data]
    for folder in filter(Path.is_dir, (data, data / "data")):
        files = sorted(path for path in folder.iterdir() if _ROW_FILE.fullmatch(path.name) and path.is_file())
        files = [path for path in files if not path.name.endswith("predictions.jsonl")]
        if len({re.sub(r"-\d+-of-\d+", "", path.name) for path in files}) > 1:
            raise InputError(f"{folder} holds {', '.join(path.name for path in files[:8])}: give one as --data")
        if files:
            return files
    raise InputError(f"{data} holds no .jsonl or .parquet file of instances")


def read_rows(files: list[Path], variant: Variant, collector: TaskCollector) -> list[InstanceRow]:
    """Read and validate the selected instances of a variant."""
    rows: dict[str, InstanceRow] = {}
    is_empty = True
    for place, read in chain.from_iterable(map(_records, files)):
        is_empty = False
        with collector.entry(place) as entry:
            record = read()
            tags = tags_of(field_of(record, "repo"), field_of(record, "difficulty"))
            if entry.is_selected(field_of(record, "instance_id"), tags or None):
                with within(place):
                    row = _row_of(record, variant)
                    # Upstream's Live files repeat a few rows.
                    if rows.setdefault(row.instance_id, row) != row:
                        raise InputError(f"an earlier, different row has the instance_id {row.instance_id} too")
    if is_empty:
        raise InputError(f"{files[0]} holds no instances")
    return list(rows.values())


def tags_of(repo: object, difficulty: object) -> list[str]:
    """An instance's tags."""
    return [tag for tag in (repo, difficulty) if isinstance(tag, str) and tag.strip()]


def _records(path: Path) -> Iterator[Row]:
    with within(path):
        is_parquet = path.suffix.lower() == ".parquet" or next(file_chunks(path), b"").startswith(b"PAR1")
    return starmap(as_row, parquet_rows(path, 64, _COLUMNS)) if is_parquet else json_lines(path)


def _row_of(record: Any, variant: Variant) -> InstanceRow:
    if not isinstance(record, dict):
        raise InputError("each row must be an object, one instance to a line")
    fields = {_OTHER_NAMES.get(name, name): value for name, value in record.items() if value is not None}
    for name in (*_NAME_LISTS, *_COMMAND_LISTS):
        if isinstance(text := fields.get(name), str):
            listed = _list_in(text)
            if listed is None and name in _NAME_LISTS:
                raise InputError(f"{name} must be a list of texts, or such a list written as text")
            fields[name] = [text] if listed is None else listed
    if isinstance(fields.get("version"), int | float):
        fields["version"] = str(fields["version"])
    if not isinstance(fields.get("difficulty"), str):  # Live's is the size of the fix, which makes no tag
        fields.pop("difficulty", None)
    row = shaped(fields, InstanceRow)
    for name, (pattern, meaning) in _SHAPES.items():
        if not re.fullmatch(pattern, getattr(row, name)):
            raise InputError(f"{name} must be {meaning}, not {getattr(row, name)[:80]!r}")
    for name in ("problem_statement", "patch"):
        if not getattr(row, name).strip():
            raise InputError(f"{row.instance_id} has an empty {name}")
    if not row.fail_to_pass:
        raise InputError(f"{row.instance_id} names no tests in FAIL_TO_PASS, so a patch that fixes nothing resolves it")
    own = "pro" if row.selected_test_files_to_run else "live" if row.test_cmds else variant
    if own != variant:
        raise InputError(f"{row.instance_id} is a row of swe-bench-{own}, which is scored by another rule")
    if missing := [name for name in _NEEDED[variant] if not getattr(row, name)]:
        raise InputError(f"{row.instance_id} has no {missing[0]}, which a row of swe-bench-{variant} needs")
    return row


def _list_in(text: str) -> list[Any] | None:
    """Lists come as JSON text, and in Pro also as Python literals."""
    for parse in (parse_json, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                value = parse(text.strip() or "[]")
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return value if isinstance(value, list) else None
    return None


class RepositorySettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One repository's settings in `repositories.yaml`."""

    source: Text = ""
    python: Text = ""
    image: Annotated[str, msgspec.Meta(pattern=r"\A\w[^\s\x00]*\Z")] = ""
    setup: Text = ""
    test_command: Text = ""
    readable: list[Text] = []
    variables: dict[Name, Text | int] = {}
    timeout: Annotated[float, msgspec.Meta(gt=0, le=10**6)] | None = None
    memory_mb: Annotated[int, msgspec.Meta(ge=16)] = 8192


def beside(folder: Path, name: str) -> Path:
    """A path in the rows' folder or, since upstream keeps its rows one level down, in the folder above."""
    return next((path for path in (folder / name, folder.parent / name) if path.exists()), folder / name)


class RepositoryConfig:
    """`repositories.yaml`, which says where each instance's source and its Python or image are."""

    def __init__(self, folder: Path, variant: Variant) -> None:
        self.path, self._variant = beside(folder, REPOSITORIES_FILE), variant
        self._entries = self._read() if self.path.exists() else {}

    def of(self, row: InstanceRow) -> RepositorySettings:
        """An instance's settings, with absolute paths that all exist."""
        settings: dict[str, Any] = {}
        for key in ("*", row.repo, f"{row.repo}@{row.version}", row.instance_id):
            if {"python", "image"} & (entry := self._entries.get(key, {})).keys():
                settings |= {"python": "", "image": ""}
            settings |= entry
        repository = RepositorySettings(**settings)
        if not (repository.source and (repository.python or repository.image)):
            raise InputError(
                f"{row.instance_id} has no {'python or image' if repository.source else 'source'}. "
                f"In {self.path}, write "
                f"`{row.repo}: {{source: CLONE_FOLDER_OR_ARCHIVE, python: ENVIRONMENT_FOLDER}}`, "
                "or choose other tasks with --task or --tag"
            )
        return msgspec.structs.replace(
            repository,
            source=self._existing("source", repository.source, row),
            python=repository.python and self._existing("python", repository.python, row),
            readable=[self._existing("readable path", path, row) for path in repository.readable],
            image=self._upstream_image(row) if repository.image == UPSTREAM else _filled(repository.image, row),
        )

    def _existing(self, what: str, given: str, row: InstanceRow) -> str:
        path = os.path.normpath(self.path.parent / os.path.expanduser(_filled(given, row)))  # noqa: PTH111
        if not os.path.exists(path):  # noqa: PTH110 (Path raises for a name that is too long)
            raise InputError(f"{self.path}: the {what} of {row.instance_id}, {path}, does not exist")
        return path

    def _upstream_image(self, row: InstanceRow) -> str:
        name = f"sweb.eval.x86_64.{row.instance_id.replace('__', '_1776_').lower()}"
        usual = {
            "verified": f"swebench/{name}",
            "live": f"starryzhang/{name}",
            "pro": row.dockerhub_tag and f"jefzda/sweap-images:{row.dockerhub_tag}",
        }
        if not re.fullmatch(r"\w[^\s\x00]*", image := row.image or usual[self._variant]):
            raise InputError(f"{self.path}: the row of {row.instance_id} names no image; give the image's own name")
        return image

    def _read(self) -> dict[str, dict[str, Any]]:
        try:
            document = parse_yaml(read_text(self.path)) or {}
        except LineError as error:
            raise InputError(f"{self.path}:{error.line}: {error}") from None
        if not isinstance(document, dict):
            raise InputError(f"{self.path} must map repositories, as in sympy/sympy, to their settings")
        entries = {}
        for key, entry in document.items():
            with within(f"{self.path}: {key}"):
                repository = shaped(dict(entry) if isinstance(entry, dict) else entry, RepositorySettings)
                if repository.python and repository.image:
                    raise InputError("give python or image, not both")
            entries[key] = {name: getattr(repository, name) for name in entry}
        return entries


def _filled(text: str, row: InstanceRow) -> str:
    owner, _, name = row.repo.partition("/")
    values = {"owner": owner, "name": name, "version": row.version, "instance_id": row.instance_id}
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)
