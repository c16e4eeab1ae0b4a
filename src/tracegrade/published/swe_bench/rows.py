"""Instances, from a JSON Lines or Parquet file in any of the three variants' layouts."""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from ..._util.documents import (
    MAX_LINE_BYTES,
    as_utf8,
    decode_json,
    decompressed,
    file_chunks,
    lines_of,
    parquet_rows,
    shaped,
    within,
    within_limit,
)
from ..._util.json_text import parse_json
from ...errors import InputError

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


class Row(msgspec.Struct, frozen=True, omit_defaults=True):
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


_COLUMNS = (*Row.__struct_fields__, *_OTHER_NAMES)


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


def read_rows(files: list[Path], variant: Variant) -> list[Row]:
    rows: dict[str, Row] = {}
    for path in files:
        for place, record in parquet_rows(path, 64, _COLUMNS) if _is_parquet(path) else _json_records(path):
            with within(place):
                row = _row_of(record, variant)
                # Upstream's Live files repeat a few rows.
                if rows.setdefault(row.instance_id, row) != row:
                    raise InputError(f"an earlier, different row has the instance_id {row.instance_id} too")
    if not rows:
        raise InputError(f"{files[0]} holds no instances")
    return list(rows.values())


def _is_parquet(path: Path) -> bool:
    with within(path):
        return path.suffix.lower() == ".parquet" or next(file_chunks(path), b"").startswith(b"PAR1")


def _json_records(path: Path) -> Iterator[tuple[str, Any]]:
    with within(path):
        lines = list(lines_of(as_utf8(within_limit(decompressed(file_chunks(path)))), MAX_LINE_BYTES))
    for number, line in lines:
        if line is None:
            raise InputError(f"{path}:{number}: the line is over the limit of {MAX_LINE_BYTES // 2**20} MiB")
        yield f"{path}:{number}", decode_json(line, path, number)


def _row_of(record: Any, variant: Variant) -> Row:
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
    row = shaped(fields, Row)
    for name, (pattern, meaning) in _SHAPES.items():
        if not re.fullmatch(pattern, getattr(row, name)):
            raise InputError(f"{name} must be {meaning}, not {getattr(row, name)[:80]!r}")
    for name in ("problem_statement", "patch"):
        if not getattr(row, name).strip():
            raise InputError(f"{row.instance_id} has an empty {name}")
    if not (row.fail_to_pass or row.pass_to_pass):
        raise InputError(f"{row.instance_id} names no tests, so any patch would resolve it")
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
