"""`tracegrade export`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypedDict

from ..diagnosis.calibration import calibration_status
from ..diagnosis.texts import as_toml, texts_of_run
from ..errors import InputError
from ..formats.exporting.predictions import write_predictions
from ..formats.exporting.tables import TABLES, write_csv, write_json_lines, write_parquet
from ..formats.exporting.training import SIDE_REQUESTS, Json, chat_lines, preference_lines
from ..runner.suites import StrPath, suite_of
from ..store.new_files import create_atomically
from ..store.run import Run, read_info
from ..suite.suite import Suite
from .explain import explain

_FLAT = ("csv", "jsonl", "parquet")
_FORMATS = ("atif", "otlp", *_FLAT, "chat", "preferences", "swe-bench", "texts")
_ENDINGS = {
    ".atif": "atif",
    ".otlp.json": "otlp",
    ".chat.jsonl": "chat",
    ".preferences.jsonl": "preferences",
    "predictions.jsonl": "swe-bench",
    "predictions.json": "swe-bench",
    ".toml": "texts",
    **{f".{name}": name for name in _FLAT},
}


class ExportResult(TypedDict):
    """What `export` returns, and `export --json` prints. `left_out` counts what was not `written`, by reason."""

    run: str
    out: str
    format: str
    table: str | None
    written: int
    left_out: dict[str, int]
    notes: list[str]


def export(
    run: Run | StrPath,
    out: StrPath,
    *,
    format: str | None = None,
    table: str | None = None,
    trial: int | None = None,
    suite: Suite | StrPath | None = None,
    data: StrPath | None = None,
) -> ExportResult:
    """Write a run in another format. Returns what `export --json` prints: how much was written, and what was left out.

    Args:
        out: a new file, or for "atif" a new folder.
        format: "atif", "otlp", "csv", "jsonl", "parquet", "chat", "preferences", "swe-bench" or "texts"; by default
            from the name's ending.
        table: for csv, jsonl and parquet: "attempts" (the default), "steps" or "calls".
        trial: for "swe-bench", whose file holds one patch for each instance: which trial's; 0 by default.
        suite: for "preferences": the run's suite, if it is not where the run found it.
    """
    out = Path(out)
    format = _format_of(out, format)
    if table is not None and format not in _FLAT:
        raise InputError(f"--table is for {', '.join(_FLAT)}, not for {format}")
    if format != "preferences" and not (suite is None and data is None):
        raise InputError(f"--suite and --data are for preferences, not for {format}")
    if trial is not None and format != "swe-bench":
        raise InputError(f"--trial is for swe-bench, not for {format}")
    if table not in (None, *TABLES):
        raise InputError(f"there is no table {table!r}; there are: {', '.join(TABLES)}")
    opened = Run(Path(run))
    table = (table or "attempts") if format in _FLAT else None
    left_out: Counter[str] = Counter()
    notes: list[str] = []
    with create_atomically(out) as path:
        if table:
            written = _write_table(opened, format, table, path)
        elif format == "chat":
            is_provisional = bool((judge := calibration_status(opened)) and judge["provisional"])
            lines = chat_lines(opened, left_out, judge_is_provisional=is_provisional)
            written = write_json_lines(_noting_missing_tools(lines, notes), path)
            if side := left_out.pop(SIDE_REQUESTS, 0):
                notes.append(f"Side requests, such as a guardrail's, are not graded and were left out: {side:,}.")
        elif format == "preferences":
            lines = preference_lines(opened, explain(opened, suite=suite_of(opened, suite, data))["attempts"], left_out)
            written = write_json_lines(_noting_missing_tools(lines, notes), path)
        elif format == "texts":
            written = len((texts := texts_of_run(opened)).entries)
            path.write_text(as_toml(texts), encoding="utf-8")
        elif format == "swe-bench":
            as_lines = out.suffix.lower() != ".json"
            written = write_predictions(opened, path, trial=trial or 0, as_lines=as_lines, left_out=left_out)
            if as_lines and (name := read_info(opened).suite) in ("swe-bench-pro", "swe-bench-live"):
                notes.append(f"The harness of {name} does not read JSON Lines: for it, give a name that ends in .json.")
        else:
            written = _write_traces(opened, format, path)
    return {
        "run": str(opened.path),
        "out": str(out),
        "format": format,
        "table": table,
        "written": written,
        "left_out": dict(left_out.most_common()),
        "notes": notes,
    }


def _format_of(out: Path, given: str | None) -> str:
    format = given or next((name for ending, name in _ENDINGS.items() if out.name.lower().endswith(ending)), None)
    if format is None or format not in _FORMATS:
        problem = f"there is no format {given!r}" if given else f"the name {out} does not tell the format"
        raise InputError(f"{problem}: give --format, one of {', '.join(_FORMATS)}")
    return format


def _write_table(run: Run, format: str, name: str, path: Path) -> int:
    table = TABLES[name]
    if format == "jsonl":
        return write_json_lines(table.rows(run), path)
    return (write_csv if format == "csv" else write_parquet)(table.rows(run), table.columns, path)


def _write_traces(run: Run, format: str, path: Path) -> int:
    if format == "otlp":
        from ..formats.otel.writing import write_otlp

        with path.open("w", encoding="utf-8") as file:
            return write_otlp(run, file)
    from ..formats.atif.writing import write_atif

    path.mkdir()
    return write_atif(run, path)


def _noting_missing_tools(lines: Iterable[Json], notes: list[str]) -> Iterator[Json]:
    missing = 0
    for line in lines:
        given = line.get("input", line)
        missing += "tools" not in given and (given is not line or any("tool_calls" in m for m in line["messages"]))
        yield line
    if missing:
        notes.append(
            f"No tools are listed in {missing:,} of the lines: the run has no schemas. Import it with --suite."
        )
